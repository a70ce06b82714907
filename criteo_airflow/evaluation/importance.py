"""Permutation importance: what a model loses when one feature is shuffled among the rows."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from criteo_airflow import progress
from criteo_airflow.manifests.evaluation import Importance
from criteo_airflow.schema import Schema
from criteo_airflow.serving.scorer import BATCH_SIZE, Inputs, Scorer
from criteo_airflow.training.differences import difference, evaluate
from criteo_airflow.training.metrics import Floats

SAMPLE_ROWS = 50_000
SAMPLE_CELLS = 5_000_000  # wide rows have a smaller sample

# The columns of each of the model's inputs that hold a feature.
Places = dict[str, slice]


class Sample:
    """A random sample of all rows. Shuffling neighbours would hide a feature that sorts a file."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer, self._random = scorer, np.random.default_rng(0)
        width = len(scorer.schema.dense) + len(scorer.schema.id_columns)
        self._size = min(SAMPLE_ROWS, SAMPLE_CELLS // width)
        self._parts: list[Inputs] = []
        self._limit = 1.0  # a row with a higher draw can no longer be in the sample

    def add(self, labels: Floats, batches: list[Inputs]) -> None:
        draws = self._random.random(len(labels))
        rows = dict(_joined(batches), labels=labels, draws=draws)
        self._parts.append(_picked(rows, np.flatnonzero(draws < self._limit)))
        if sum(len(each["draws"]) for each in self._parts) > 2 * self._size:
            self._parts = [self._rows()]
            self._limit = self._parts[0]["draws"][-1]

    def _rows(self) -> Inputs:
        rows = _joined(self._parts)
        return _picked(rows, rows["draws"].argsort()[: self._size])

    def importance(self) -> Importance:
        inputs, schema, found = self._rows(), self._scorer.schema, {}
        labels, _ = inputs.pop("labels"), inputs.pop("draws")
        scores = self._scores(inputs, np.arange(len(labels)))
        intact = evaluate([(labels, scores)])
        with progress.measure("importance", len(schema.features) * len(labels)):
            for name, places in _places(schema):
                found[name] = difference(
                    intact, evaluate([(labels, self._shuffled(inputs, places, scores))])
                )
                progress.advance(len(labels))
        return Importance(rows=len(labels), features=found)

    def _shuffled(self, inputs: Inputs, places: Places, scores: Floats) -> Floats:
        """Only the rows that get another value are scored again."""
        order, shuffled = self._random.permutation(len(scores)), dict(inputs)
        has_changed = np.zeros(len(scores), bool)
        for name, columns in places.items():
            own = inputs[name][:, columns]
            shuffled[name] = inputs[name].copy()
            shuffled[name][:, columns] = others = own[order]
            has_changed |= (others != own).any(axis=1)
        scores = scores.copy()
        scores[has_changed] = self._scores(shuffled, np.flatnonzero(has_changed))
        return scores

    def _scores(self, inputs: Inputs, rows: NDArray[np.intp]) -> Floats:
        starts = range(0, len(rows), BATCH_SIZE)
        return self._scorer.predict([_picked(inputs, rows[n : n + BATCH_SIZE]) for n in starts])


def _places(schema: Schema) -> Iterator[tuple[str, Places]]:
    for n, feature in enumerate(schema.dense):
        yield feature.name, {"counts" if schema.is_criteo else "dense": slice(n, n + 1)}
    items = 0
    for n, feature in enumerate(schema.categorical):
        places = {"hashes": slice(n, n + 1)}
        if feature.type == "list":
            places["items"] = slice(items, items := items + feature.max_length)
        yield feature.name, places


def _joined(parts: list[Inputs]) -> Inputs:
    return {name: np.concatenate([each[name] for each in parts]) for name in parts[0]}


def _picked(inputs: Inputs, rows: NDArray[np.intp]) -> Inputs:
    return {name: values[rows] for name, values in inputs.items()}
