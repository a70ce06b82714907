"""Evaluates models on a data set, and compares a line's new model with the earlier ones."""

from collections.abc import Callable, Iterator

import numpy as np
import xxhash
from numpy.typing import NDArray

from criteo_airflow import progress
from criteo_airflow.manifests.dataset import DatasetManifest, SplitName
from criteo_airflow.manifests.model import Comparison, EarlierModels, Metrics, ModelManifest
from criteo_airflow.schema import Batch
from criteo_airflow.settings.data import DENSE_SHIFTS
from criteo_airflow.stages.values.files import read_hashes
from criteo_airflow.stages.values.lookup import ValueLookup
from criteo_airflow.stages.vocab.files import read_tokens
from criteo_airflow.stages.vocab.lookup import Lookup
from criteo_airflow.stages.vocab.storing import whole_vocabulary
from criteo_airflow.storage.store import Store
from criteo_airflow.training.batches import ahead, evaluation_batches
from criteo_airflow.training.differences import Evaluated, difference, evaluate
from criteo_airflow.training.fit import click_rate
from criteo_airflow.training.metrics import Evaluation, Floats
from criteo_airflow.training.model import Model
from criteo_airflow.training.threads import rows_per_call
from criteo_airflow.training.trainer import Optimizers
from criteo_airflow.training.warm_start import warm_start


class EarlierModel:
    """A finished model, as it would score the rows of a data set that was made after it."""

    def __init__(self, store: Store, key: str, dataset: DatasetManifest, threads: int = 1) -> None:
        manifest = ModelManifest.get(store, key)
        chosen, sizes = manifest.hyperparameters, manifest.vocab_sizes
        self._model = Model(chosen.model, sizes, dataset.dense_columns, dataset.row_schema, threads)
        warm_start(store, key, Optimizers(self._model, chosen))
        self._own_ids = np.concatenate(
            [np.empty(0, np.int32), *_ids_in(store, manifest.vocabulary, dataset)]
        )
        self._offsets = np.cumsum([0, *dataset.vocab_sizes])[dataset.row_schema.id_features]

    def predict(self, batch: Batch) -> Floats:
        return self._model.predict(batch._replace(ids=self._own_ids[batch.ids + self._offsets]))


def _ids_in(store: Store, key: str, dataset: DatasetManifest) -> Iterator[NDArray[np.int32]]:
    """Per feature, what each of the data set's ids is in another vocabulary: 0 if nothing.

    They are matched by token, because a day that is redone may number them differently.
    """
    other, own = (whole_vocabulary(store, each) for each in (key, dataset.vocabulary))
    if not dataset.row_schema.is_criteo:
        values = ValueLookup(store, other)
        for number, each in enumerate(dataset.row_schema.categorical):
            if each.hash_buckets:
                yield np.arange(1 + each.hash_buckets, dtype=np.int32)
            else:
                known = values.ids(number, read_hashes(store, own.features[number].hashes))
                yield np.insert(known.view(np.int32), 0, 0)
        return
    lookup = Lookup(lambda feature: read_tokens(store, other.files[feature]), other.modulus)
    for feature, file in enumerate(own.files):
        tokens = read_tokens(store, file).astype(np.uint32)
        ids = lookup.ids(feature, tokens, np.ones_like(tokens))[0].view(np.int32)
        ids[0] = 0
        yield ids


class Comparer:
    """Evaluates the earlier models before training, so that one model at a time is in memory."""

    def __init__(
        self, store: Store, dataset: DatasetManifest, earlier: EarlierModels, threads: int = 1
    ) -> None:
        self._store, self._dataset, self._earlier, self._threads = store, dataset, earlier, threads
        self._next_day: Metrics | None = None
        self._serving: Evaluated | None = None
        for key in dict.fromkeys(filter(None, (earlier.previous, earlier.serving))):
            self._evaluate(key)

    def _evaluate(self, key: str) -> None:
        model = EarlierModel(self._store, key, self._dataset, self._threads)
        if key == self._earlier.previous:
            self._next_day = self._on_whole_day(model)
        if key == self._earlier.serving:
            self._serving = evaluate_split(self._store, self._dataset, model.predict, self._threads)

    def _on_whole_day(self, model: EarlierModel) -> Metrics:
        dataset, evaluation, size = self._dataset, Evaluation(), rows_per_call(self._dataset)
        with progress.measure("evaluate the previous model", dataset.rows):
            for split in dataset.splits:
                weight = dataset.split(split).negative_weight
                for batch in evaluation_batches(self._store, dataset, size, split, self._threads):
                    evaluation.add(batch.labels, model.predict(batch), weight)
                    progress.advance(len(batch.labels))
        return evaluation.metrics(click_rate(dataset))

    def compare(self, new: Evaluated) -> Comparison:
        serving = self._serving
        return Comparison(
            earlier=self._earlier,
            next_day=self._next_day,
            serving=serving.metrics if serving else None,
            against_serving=difference(new, serving) if serving else None,
        )


def evaluate_split(
    store: Store,
    dataset: DatasetManifest,
    predict: Callable[[Batch], Floats],
    threads: int,
    split: SplitName = "test",
) -> Evaluated:
    """Dense features are checksummed too, as no vocabulary or format changes their values."""
    digests = {each: xxhash.xxh3_64() for each in dataset.row_schema.dense}

    def scored() -> Iterator[tuple[Floats, Floats]]:
        for batch in evaluation_batches(store, dataset, rows_per_call(dataset), split, threads):
            for digest, values in zip(digests.values(), batch.dense.T, strict=False):
                digest.update(values + 0)  # a contiguous copy, in which -0 is 0
            yield batch.labels, predict(batch)
            progress.advance(len(batch.labels))

    with progress.measure("evaluate", dataset.split(split).rows):
        evaluated = evaluate(ahead(scored()), click_rate(dataset))
    for each, digest in digests.items():
        name = f"{each.name} as {each.type}, {each.transform}, {DENSE_SHIFTS[dataset.recipe]}"
        evaluated.checksums[name] = digest.hexdigest()
    return evaluated
