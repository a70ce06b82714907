"""Permutation importance: what a model loses when one feature is shuffled among the rows."""

from collections.abc import Iterator

import numpy as np

from criteo_airflow import progress
from criteo_airflow.manifests.evaluation import Importance
from criteo_airflow.schema import Schema
from criteo_airflow.serving.scorer import BATCH_SIZE, Inputs, Scorer
from criteo_airflow.training.differences import Evaluated, difference, evaluate
from criteo_airflow.training.metrics import Floats

SAMPLE_ROWS = 100_000
SAMPLE_CELLS = 10_000_000  # wide rows have a smaller sample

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
        with progress.measure("importance", (1 + len(schema.features)) * len(labels)):
            intact = self._evaluate(labels, inputs)
            for name, places in _places(schema):
                order, shuffled = self._random.permutation(len(labels)), dict(inputs)
                for each, columns in places.items():
                    shuffled[each] = inputs[each].copy()
                    shuffled[each][:, columns] = inputs[each][order, columns]
                found[name] = difference(intact, self._evaluate(labels, shuffled))
        return Importance(rows=len(labels), features=found)

    def _evaluate(self, labels: Floats, inputs: Inputs) -> Evaluated:
        starts = range(0, len(labels), BATCH_SIZE)
        scores = self._scorer.predict([_picked(inputs, slice(n, n + BATCH_SIZE)) for n in starts])
        progress.advance(len(labels))
        return evaluate([(labels, scores)])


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


def _picked(inputs: Inputs, rows: np.ndarray | slice) -> Inputs:
    return {name: values[rows] for name, values in inputs.items()}
