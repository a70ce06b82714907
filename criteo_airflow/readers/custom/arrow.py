"""Chunks from Parquet, Feather and Arrow's tables."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from criteo_airflow.readers.arrow_files import open_feather, open_parquet, refusing_damage
from criteo_airflow.readers.custom.columns import Cells, Chunk, Wanted, read_only
from criteo_airflow.readers.custom.faults import (
    HAS_SEPARATOR,
    LOST_DIGITS,
    NESTED,
    NOT_FINITE,
    NOT_TIME,
    Faults,
    mark,
)
from criteo_airflow.readers.custom.objects import JOINER, MAX_EXACT_FLOAT, text_of
from criteo_airflow.readers.forms import PARQUET
from criteo_airflow.storage.reading import will_read_row_groups

CHUNK_ROWS = 16_000
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def _numpy(array: Any) -> NDArray[Any]:
    return array.to_numpy(zero_copy_only=False)


def _as_bytes(array: Any, faults: Faults) -> Any:
    """Each value's text, and none for a null."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        return _as_bytes(array.dictionary_decode(), faults)
    if isinstance(kind, pa.BaseExtensionType):  # such as a UUID
        array = pa.array(map(text_of, array.to_pylist()), pa.string())
    elif pa.types.is_nested(kind):
        mark(faults, _numpy(array.is_valid()), NESTED)
        array = pa.nulls(len(array), pa.binary())
    elif pa.types.is_floating(kind):
        array = _floats_as_text(_numpy(array), faults)
    elif "binary" not in str(kind):
        array = array.cast(pa.large_string())
    array = array.cast(pa.large_binary())
    return array.fill_null(b"") if array.null_count else array


def _floats_as_text(values: NDArray[Any], faults: Faults) -> Any:
    exact = min(MAX_EXACT_FLOAT, 2 ** (np.finfo(values.dtype).nmant + 1))
    mark(faults, is_large := np.abs(values) > exact, LOST_DIGITS)
    is_absent = np.isnan(values) | is_large
    if (is_absent | (values == np.floor(values))).all():
        whole = np.where(is_absent, 0, values).astype(np.int64)
        return pa.array(whole, mask=is_absent).cast(pa.string())
    distinct, codes = np.unique(values, return_inverse=True)
    return pa.array(map(text_of, distinct), pa.string()).take(codes)


def _cells(array: Any) -> Cells:
    _, offsets, text = (array := array.cast(pa.binary())).buffers()
    offsets = np.frombuffer(offsets, np.int32, len(array) + 1, 4 * array.offset)
    places = offsets - offsets[0]
    return Cells(read_only(text or b"")[offsets[0] : offsets[-1]], places[:-1], places[1:])


@dataclass(slots=True)
class ArrowColumn:
    array: Any

    def __getitem__(self, rows: slice) -> "ArrowColumn":
        return ArrowColumn(self.array[rows])

    def cells(self, faults: Faults) -> Cells:
        return _cells(_as_bytes(self.array, faults))

    def lists(self, separator: str, faults: Faults) -> Cells:
        if not isinstance(self.array.type, _LISTS):
            return self.cells(faults).lists(separator, faults)
        lengths = _numpy(pc.list_value_length(self.array).fill_null(0))
        of_items = np.zeros(lengths.sum(), np.uint8)
        items = _as_bytes(self.array.flatten(), of_items)
        mark(of_items, _numpy(pc.match_substring(items, JOINER)), HAS_SEPARATOR)
        if of_items.any():
            np.maximum.at(faults, np.repeat(np.arange(len(lengths)), lengths), of_items)
        lists = pa.LargeListArray.from_arrays(np.append(0, np.cumsum(lengths)), items)
        joined = pc.binary_join(lists, pa.scalar(JOINER.encode(), pa.large_binary()))
        return _cells(joined).lists(JOINER, faults)

    def numbers(self, into: NDArray[np.float32], faults: Faults) -> None:
        if pa.types.is_floating(self.array.type) or pa.types.is_integer(self.array.type):
            with np.errstate(over="ignore"):
                into[:] = _numpy(self.array.cast(pa.float64(), safe=False))
            mark(faults, np.isinf(into), NOT_FINITE)
        else:
            self.cells(faults).numbers(into, faults)

    def timestamps(self, faults: Faults) -> tuple[NDArray[np.int64], bool] | None:
        array = self.array
        if pa.types.is_date(array.type):
            array = array.cast(pa.timestamp("ms"))
        if not pa.types.is_timestamp(array.type):
            return None
        mark(faults, _numpy(array.is_null()), NOT_TIME)
        ticks = _numpy(array.cast(pa.int64()).fill_null(0))
        return ticks // _PER_SECOND[array.type.unit], array.type.tz is not None

    def as_arrow(self, faults: Faults) -> Any:
        # Each batch may have a dictionary of its own.
        is_coded = pa.types.is_dictionary(self.array.type)
        return self.array.dictionary_decode() if is_coded else self.array

    def shown(self, row: int) -> str:
        try:
            return text_of(self.array[row].as_py())
        except (ValueError, OverflowError):  # Python has no such text or time.
            return self.cells(np.zeros(len(self.array), np.uint8)).shown(row)


def read_arrow_file(file: BinaryIO, form: str, name: str, wanted: Wanted) -> Iterator[Chunk]:
    with refusing_damage(name, form):
        if form == PARQUET:
            source = open_parquet(file)
            names = wanted.positions(source.schema_arrow.names, name)
            will_read_row_groups(file, source.metadata, range(source.num_row_groups), names)
            batches = source.iter_batches(CHUNK_ROWS, columns=list(names), use_threads=False)
        else:
            columns, batches = open_feather(file)
            names = wanted.positions(columns, name)
        yield from _chunks(batches, names, name)


def _chunks(batches: Iterable[Any], names: Iterable[str], name: str) -> Iterator[Chunk]:
    rows_before = 0
    for batch in batches:
        for start in range(0, len(batch), CHUNK_ROWS):
            part = batch.slice(start, CHUNK_ROWS)
            yield _chunk(part, names, name, rows_before + start)
        rows_before += len(batch)


def _chunk(batch: Any, names: Iterable[str], name: str, rows_before: int) -> Chunk:
    columns = {each: ArrowColumn(batch.column(each)) for each in names}
    return Chunk(
        len(batch),
        columns,
        lambda row: f"{name} row {rows_before + row + 1}",
        lambda row: "\t".join(column.shown(row) for column in columns.values()),
    )
