"""One attempt at a model: fit, evaluate, export, publish."""

import logging
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from criteo_airflow.manifests.dataset import DatasetManifest, SplitName
from criteo_airflow.manifests.model import Job, Metrics, ModelManifest
from criteo_airflow.process import import_tensorflow
from criteo_airflow.schema import Batch
from criteo_airflow.scratch import scratch_folder
from criteo_airflow.settings.data import DENSE_SHIFTS
from criteo_airflow.stages.vocab.storing import whole_vocabulary
from criteo_airflow.storage import leases
from criteo_airflow.storage.files import StoredFile, write_file
from criteo_airflow.storage.outputs import Work
from criteo_airflow.storage.store import Store
from criteo_airflow.training import evaluations, memory
from criteo_airflow.training.checkpoints import diverged
from criteo_airflow.training.comparison import Comparer, evaluate_split
from criteo_airflow.training.devices import gpus
from criteo_airflow.training.differences import Evaluated
from criteo_airflow.training.fit import Fitted
from criteo_airflow.training.metrics import Floats
from criteo_airflow.training.reuse import reusable_model

if TYPE_CHECKING:
    from criteo_airflow.training.history import HistoryLookup

log = logging.getLogger(__name__)

# Fits a job's model to a data set, and keeps its files in the attempt's folder.
Fit = Callable[[Store, Job, DatasetManifest, str, int], Fitted]
EXPORT = "model"  # the folder beside the checkpoint, which users ship without it


def train(store: Store, job: Job, fit: Fit, threads: int) -> ModelManifest:
    if finished := reusable_model(store, job):
        return finished
    earlier = [key for _, key in job.earlier or () if isinstance(key, str)]
    vocabulary = DatasetManifest.get(store, job.dataset).vocabulary
    with leases.using(store, [job.key, job.dataset, vocabulary, *earlier]):
        manifest, tested = _attempt(store, job, fit, threads)
        # The first attempt to finish stands, as its model_dir may be in use by now.
        with leases.lock(store, f"model-{job.key}"):
            if finished := reusable_model(store, job):
                return finished
            if job.earlier is None:  # a line's would outlast --keep-days
                evaluations.publish(store, manifest, tested)
            manifest.publish(store)
    return manifest


def _attempt(store: Store, job: Job, fit: Fit, threads: int) -> tuple[ModelManifest, Evaluated]:
    began, chosen = time.monotonic(), job.hyperparameters
    dataset = DatasetManifest.get(store, job.dataset)
    vocabulary = whole_vocabulary(store, dataset.vocabulary)
    # The stock trainer is another process, and a TPU admits only the first to import TensorFlow.
    is_own = chosen.trainer == "own"
    # Early, so that a lost aggregate wastes no training.
    history = _history_lookups(store, dataset) if is_own else None
    memory.require_fit(vocabulary, chosen, memory.free_memory())
    log.info(
        "train: %s",
        f"{chosen.model.name}, {chosen.steps:,} steps of {chosen.batch_size:,} rows, "
        f"{sum(dataset.vocab_sizes):,} ids",
    )
    attempt = uuid.uuid4().hex[:8]
    folder = f"{ModelManifest.folder_of(job.key)}/{attempt}"
    comparer = job.earlier and Comparer(store, dataset, job.earlier, threads)
    with ThreadPoolExecutor(2) as background:
        # TensorFlow takes seconds to import, on one core. On a CPU only the export needs it.
        can_overlap = is_own and threads > 1 and not gpus()
        importing = background.submit(import_tensorflow) if can_overlap else None
        fitted = fit(store, job, dataset, folder, threads)
        finishing = background.submit(fitted.finish)
        tested, state = evaluate(store, dataset, fitted), fitted.state
        validation = dataset.validation and evaluate(store, dataset, fitted, "validation").metrics
        importing.result() if importing else import_tensorflow()
        evaluated = time.monotonic()
    checkpoint_seconds = fitted.checkpoint_seconds + time.monotonic() - evaluated
    from criteo_airflow.training.export import export

    files = finishing.result()
    history = _history_lookups(store, dataset) if history is None else history
    with scratch_folder("model") as staging:
        export(store, vocabulary, fitted.model, staging, history, DENSE_SHIFTS[dataset.recipe])
        _write_tensorboard(staging / "tensorboard", fitted, tested.metrics)
        files = _upload(store, staging, f"{folder}/{EXPORT}") + files
    manifest = ModelManifest(
        key=job.key,
        work=Work(seconds=state.seconds, rows=state.rows, size=sum(f.size for f in files)),
        attempt=attempt,
        export=EXPORT,
        dataset=dataset.key,
        vocabulary=dataset.vocabulary,
        vocab_sizes=dataset.vocab_sizes,
        row_schema=dataset.row_schema,
        dataset_settings={
            **dataset.model_dump(include={"recipe", "modulus", "min_count"}),
            "history": dataset.history.title if dataset.history else "none",
            "train_rows": dataset.train.rows,
            "test_rows": dataset.test.rows,
        },
        train_rows=dataset.train.rows,
        left_out_rows=dataset.train.left_out,
        rows_checked=True,
        hyperparameters=chosen,
        devices=fitted.devices,
        resumed_from_step=fitted.start.step,
        table_bytes=fitted.model.tables.vectors.nbytes,
        seconds=fitted.start.seconds + time.monotonic() - began,
        checkpoint_seconds=checkpoint_seconds,
        metrics=tested.metrics,
        validation=validation,
        comparison=comparer.compare(tested) if comparer else None,
        curve=list(state.curve),
        files=files,
    )
    return manifest, tested


def _history_lookups(store: Store, dataset: DatasetManifest) -> list["HistoryLookup"]:
    if dataset.history is None:
        return []
    from criteo_airflow.training.history import history_lookups

    return history_lookups(store, dataset)


def evaluate(
    store: Store, dataset: DatasetManifest, fitted: Fitted, split: SplitName = "test"
) -> Evaluated:
    def predict(batch: Batch) -> Floats:
        probabilities = fitted.model.predict(batch)
        if not np.isfinite(probabilities).all():
            raise diverged(fitted.state.step)
        return probabilities

    return evaluate_split(store, dataset, predict, fitted.model.threads, split)


def _write_tensorboard(folder: Path, fitted: Fitted, metrics: Metrics) -> None:
    import tensorflow as tf

    writer = tf.summary.create_file_writer(str(folder))
    with writer.as_default():
        for point in fitted.state.curve:
            tf.summary.scalar("train/log_loss", point.loss, point.step)
        for name, value in metrics.scalars().items():
            if value is not None:
                tf.summary.scalar(f"test/{name}", value, fitted.state.step)
    writer.close()


def _upload(store: Store, staging: Path, folder: str) -> list[StoredFile]:
    def upload(path: Path) -> StoredFile:
        with path.open("rb") as file:
            chunks = iter(partial(file.read, 1 << 22), b"")
            return write_file(store, f"{folder}/{path.relative_to(staging)}", chunks)

    paths = sorted(filter(Path.is_file, staging.rglob("*")))
    return store.map(upload, paths, lambda path: path.stat().st_size)
