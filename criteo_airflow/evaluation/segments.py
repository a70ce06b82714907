"""Metrics for each common value of a column, in bounded memory."""

from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from criteo_airflow.manifests.evaluation import Segment
from criteo_airflow.training.metrics import MAX_BINS, Evaluation

MOST_SEGMENTS = 100
COUNTED_VALUES = 50_000
LEAST_BINS = 1 << 15


class Segments:
    """A first pass finds the most common values. The rows wait in a file for the second."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._writer: Any = None
        self._counts: list[pa.Table] = []

    def add(self, table: pa.Table) -> None:
        """Its columns are `value`, `label` and `probability`."""
        self._writer = self._writer or pa.ipc.new_stream(self._file, table.schema)
        self._writer.write_table(table)
        self._counts.append(pa.Table.from_struct_array(pc.value_counts(table["value"])))
        if sum(map(len, self._counts)) > 4 * COUNTED_VALUES:
            self._counts = [self._most_common(COUNTED_VALUES)]

    def _most_common(self, most: int) -> pa.Table:
        grouped = pa.concat_tables(self._counts).group_by("values", use_threads=False)
        counts = grouped.aggregate([("counts", "sum")]).rename_columns({"counts_sum": "counts"})
        return counts.take(pc.sort_indices(counts, [("counts", "descending")])[:most])

    def finish(self, as_text: Callable[[Any], str]) -> list[Segment]:
        """The largest first, and then one for all other values, if there are any."""
        values = self._most_common(MOST_SEGMENTS)["values"].combine_chunks()
        names = [*map(as_text, values.to_pylist()), None]
        bins = max(MAX_BINS // len(names), LEAST_BINS)
        evaluations: dict[int, Evaluation] = {}
        self._writer.close()
        self._file.seek(0)
        for batch in pa.ipc.open_stream(self._file):
            numbers = pc.index_in(batch["value"], values).fill_null(len(values)).to_numpy()
            labels, probabilities = batch["label"].to_numpy(), batch["probability"].to_numpy()
            order, counts = numbers.argsort(), np.bincount(numbers)
            for number, rows in enumerate(np.split(order, counts.cumsum())):
                if len(rows):
                    evaluation = evaluations.setdefault(number, Evaluation(bins))
                    evaluation.add(labels[rows], probabilities[rows])
        no_curves: dict[str, Any] = {"roc": [], "calibration_curve": []}
        segments = (
            Segment(value=names[number], metrics=each.metrics().model_copy(update=no_curves))
            for number, each in sorted(evaluations.items())
        )
        return sorted(segments, key=lambda each: (each.value is None, -each.metrics.rows))
