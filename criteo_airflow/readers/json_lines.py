"""Criteo's rows from JSON Lines, by way of Arrow's record batches."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from criteo_airflow.errors import BadInput
from criteo_airflow.readers import names
from criteo_airflow.readers.batches import Where, read_batches
from criteo_airflow.readers.collector import Collector
from criteo_airflow.readers.custom.columns import Chunk, Wanted
from criteo_airflow.readers.custom.json_lines import read_json_lines
from criteo_airflow.readers.forms import Content
from criteo_airflow.readers.other_formats import refuse_other_formats
from criteo_airflow.schema import COLUMN_NAMES, Columns


def read_json_rows(content: Content, into: Collector) -> Iterator[Columns]:
    head, name = next(content.blocks), content.name
    chunks = read_json_lines(chain([head], content.blocks), name, Wanted([], other_columns=True))

    def batches() -> Iterator[tuple[Any, Where]]:
        for chunk in chunks:
            _check_keys(list(chunk.columns), head, name)
            yield from _batches(chunk, into)

    return read_batches(batches(), name, into)


def _check_keys(keys: list[str], head: bytes, name: str) -> None:
    """Keys have no order, so unknown names cannot be taken by position."""
    if names.feature_positions(keys, name) is None:
        if b"\n" not in head.strip() and not set(keys).intersection(COLUMN_NAMES):
            refuse_other_formats(head, name)
        lacking = next(each for each in COLUMN_NAMES[1:] if each not in keys)
        raise BadInput(
            f"{name}: none of the first rows has the key {lacking!r}. {names.RENAME} "
            f"{names.OWN_COLUMNS}"
        )


def _batches(chunk: Chunk, into: Collector) -> Iterator[tuple[Any, Where]]:
    """The runs of rows between the lines that are no objects."""
    unused = np.zeros(chunk.size, np.uint8)
    batch = pa.record_batch({key: each.as_arrow(unused) for key, each in chunk.columns.items()})
    start, stops = 0, [] if chunk.malformed is None else np.flatnonzero(chunk.malformed).tolist()
    for stop in [*stops, chunk.size]:
        if start < stop:
            yield batch[start:stop], lambda row, start=start: chunk.where(start + row)  # type: ignore[misc]
        if stop < chunk.size and chunk.why_malformed:
            into.reject(chunk.where(stop), chunk.why_malformed(stop), chunk.text(stop))
        start = stop + 1
