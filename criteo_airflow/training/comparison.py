"""Compares a line's new model with the previous model and the serving model."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from criteo_airflow import progress
from criteo_airflow.manifests.dataset import DatasetManifest, SplitName
from criteo_airflow.manifests.model import Comparison, EarlierModels, Gap, Metrics, ModelManifest
from criteo_airflow.manifests.vocabulary import VocabularyManifest
from criteo_airflow.schema import Batch
from criteo_airflow.stages.values.files import read_hashes
from criteo_airflow.stages.values.lookup import ValueLookup
from criteo_airflow.stages.vocab.files import read_tokens
from criteo_airflow.stages.vocab.lookup import Lookup
from criteo_airflow.storage.store import Store
from criteo_airflow.training.batches import evaluation_batches
from criteo_airflow.training.metrics import Evaluation, log_loss
from criteo_airflow.training.model import Model
from criteo_airflow.training.threads import rows_per_call
from criteo_airflow.training.trainer import Optimizers
from criteo_airflow.training.warm_start import warm_start

Probabilities = NDArray[np.float32]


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

    def predict(self, batch: Batch) -> Probabilities:
        return self._model.predict(batch._replace(ids=self._own_ids[batch.ids + self._offsets]))


def _ids_in(store: Store, key: str, dataset: DatasetManifest) -> Iterator[NDArray[np.int32]]:
    """Per feature, what each of the data set's ids is in another vocabulary: 0 if nothing.

    They are matched by token, because a day that is redone may number them differently.
    """
    other, own = (VocabularyManifest.get(store, each) for each in (key, dataset.vocabulary))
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
    """Scores the earlier models before training, so that one model at a time is in memory."""

    def __init__(
        self,
        store: Store,
        dataset: DatasetManifest,
        earlier: EarlierModels,
        click_rate: float,
        threads: int = 1,
    ) -> None:
        self._store, self._dataset, self._click_rate = store, dataset, click_rate
        self._earlier, self._threads = earlier, threads
        self._next_day: Metrics | None = None
        self._held_out: dict[str | None, Probabilities] = {}
        if earlier.previous:
            self._next_day = self._on_whole_day(earlier.previous)
        if earlier.serving and earlier.serving != earlier.previous:
            serving = EarlierModel(store, earlier.serving, dataset, threads)
            self._held_out[earlier.serving] = np.concatenate(
                [*map(serving.predict, self._rows("test"))]
            )

    def _rows(self, split: SplitName) -> Iterable[Batch]:
        size = rows_per_call(self._dataset)
        return evaluation_batches(self._store, self._dataset, size, split, self._threads)

    def _on_whole_day(self, key: str) -> Metrics:
        store, dataset = self._store, self._dataset
        model, evaluation, held_out = (
            EarlierModel(store, key, dataset, self._threads),
            Evaluation(),
            [],
        )
        with progress.measure(
            "evaluate the previous model", dataset.train.rows + dataset.test.rows
        ):
            for split in dataset.splits:
                weight = dataset.split(split).negative_weight
                for batch in self._rows(split):
                    probabilities = model.predict(batch)
                    evaluation.add(batch.labels, probabilities, weight)
                    progress.advance(len(probabilities))
                    if split == "test":
                        held_out.append(probabilities)
        self._held_out[key] = np.concatenate(held_out)
        return evaluation.metrics(self._click_rate)

    def compare(self, model: Model) -> Comparison:
        """Compares the day's own model with the serving model and the baseline, row by row."""
        scored = [(batch.labels, model.predict(batch)) for batch in self._rows("test")]
        labels, new = map(np.concatenate, zip(*scored, strict=True))
        losses = log_loss(labels, new)
        serving = behind_serving = None
        if self._earlier.serving:
            evaluation = Evaluation()
            evaluation.add(labels, theirs := self._held_out[self._earlier.serving])
            serving = evaluation.metrics(self._click_rate)
            behind_serving = _gap(losses - log_loss(labels, theirs))
        return Comparison(
            earlier=self._earlier,
            next_day=self._next_day,
            serving=serving,
            behind_serving=behind_serving,
            behind_baseline=_gap(losses - log_loss(labels, self._click_rate)),
        )


def _gap(differences: NDArray[np.float64]) -> Gap:
    return Gap(mean=differences.mean(), error=differences.std() / math.sqrt(len(differences)))
