"""Evaluations in the store. Nothing here loads a model."""

import numpy as np

from criteo_airflow.manifests.evaluation import Breakdown, EvaluationManifest
from criteo_airflow.manifests.model import ModelManifest
from criteo_airflow.storage.files import read_lasting, write_file
from criteo_airflow.storage.store import Store
from criteo_airflow.training.differences import Evaluated


def publish(
    store: Store,
    model: ModelManifest,
    evaluated: Evaluated,
    key: str | None = None,
    breakdown: Breakdown | None = None,
) -> None:
    """Without a key, it is the evaluation on the model's own test rows."""
    key = key or EvaluationManifest.key_for(model)
    path = f"{EvaluationManifest.folder_of(key)}/sketch.bin"
    EvaluationManifest(
        key=key,
        model=model.key,
        attempt=model.attempt,
        metrics=evaluated.metrics,
        sketch=write_file(store, path, [evaluated.sketch]),
        checksums=evaluated.checksums,
        breakdown=breakdown or Breakdown(),
    ).publish(store)


def read(store: Store, manifest: EvaluationManifest) -> Evaluated:
    sketch = np.frombuffer(read_lasting(store, manifest.sketch)).reshape(2, -1)
    return Evaluated(manifest.metrics, sketch, manifest.checksums)


def stored(store: Store, model: ModelManifest) -> Evaluated | None:
    """On the model's own test rows."""
    manifest = EvaluationManifest.find(store, EvaluationManifest.key_for(model))
    return read(store, manifest) if manifest else None
