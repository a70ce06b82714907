"""Chunks from Parquet, Feather and Arrow's tables."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
from numpy.typing import NDArray

from criteo_airflow.digits import digit_table
from criteo_airflow.errors import BadInput
from criteo_airflow.readers.arrow_files import (
    open_feather,
    open_parquet,
    refusing_damage,
    small_dictionaries,
)
from criteo_airflow.readers.custom import kernels
from criteo_airflow.readers.custom.columns import (
    MAX_CHUNK_CELLS,
    Cells,
    Chunk,
    Coded,
    Wanted,
    read_only,
)
from criteo_airflow.readers.custom.delimited import CHUNK_ROWS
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
from criteo_airflow.schema import MAX_CELL_BYTES
from criteo_airflow.storage.reading import will_read_row_groups

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_TEXT_OFFSETS = {
    pa.string(): np.int32,
    pa.binary(): np.int32,
    pa.large_string(): np.int64,
    pa.large_binary(): np.int64,
}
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
    elif kind not in _TEXT_OFFSETS:
        array = array.cast(pa.large_binary() if "binary" in str(kind) else pa.large_string())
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
    _, offsets, text = array.buffers()
    offsets = np.frombuffer(offsets, _TEXT_OFFSETS[array.type])[array.offset :][: len(array) + 1]
    if offsets[-1] - offsets[0] >= 2**31:
        raise BadInput(f"Some cells are far longer than the limit of {MAX_CELL_BYTES:,} bytes.")
    places = (offsets - offsets[0]).astype(np.int32, copy=False)
    return Cells(read_only(text or b"")[offsets[0] : offsets[-1]], places[:-1], places[1:])


def _integer_cells(array: Any) -> Cells:
    """Several times as fast as Arrow's cast."""
    values = _numpy(array.fill_null(0) if array.null_count else array)
    text = np.empty(len(array) * kernels.INTEGER_BYTES, np.uint8)
    ends = np.arange(1, len(array) + 1, dtype=np.int32) * np.int32(kernels.INTEGER_BYTES)
    starts, is_signed = np.empty_like(ends), values.dtype.kind == "i"
    kernels.format_integers(values.astype(np.uint64), is_signed, digit_table(), text, starts)
    if array.null_count:
        starts = np.where(_numpy(array.is_null()), ends, starts)
    return Cells(read_only(text), starts, ends)


def _coded(array: Any, faults: Faults) -> Coded:
    """The index past the dictionary's end stands for a null."""
    count, indices = len(array.dictionary), array.indices.cast(pa.int32())
    indices = _numpy(indices.fill_null(count) if indices.null_count else indices)
    used, numbers = np.empty(len(array), np.int32), np.empty(len(array), np.uint32)
    found = kernels.renumber(indices, np.zeros(count + 1, np.uint32), used, numbers)
    values = array.dictionary.take(pa.array(used[:found], mask=used[:found] == count))
    cells = ArrowColumn(values).cells(value_faults := np.zeros(found, np.uint8))
    if value_faults.any():
        np.maximum(faults, value_faults[numbers], out=faults)
    return Coded(cells, numbers)


@dataclass(slots=True)
class ArrowColumn:
    array: Any

    def __getitem__(self, rows: slice) -> "ArrowColumn":
        return ArrowColumn(self.array[rows])

    def cells(self, faults: Faults) -> Cells:
        if pa.types.is_integer(self.array.type):
            return _integer_cells(self.array)
        return _cells(_as_bytes(self.array, faults))

    def category(self, faults: Faults) -> Cells | Coded:
        is_coded = pa.types.is_dictionary(self.array.type)
        if is_coded and len(self.array.dictionary) <= len(self.array):
            return _coded(self.array, faults)
        return self.cells(faults)

    def lists(self, separator: str, faults: Faults) -> Cells:
        if not isinstance(self.array.type, _LISTS):
            return self.cells(faults).lists(separator, faults)
        lengths = _numpy(pc.list_value_length(self.array).fill_null(0))
        of_items = np.zeros(lengths.sum(), np.uint8)
        items = _as_bytes(self.array.flatten(), of_items).cast(pa.large_binary())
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
            metadata = pyarrow.parquet.read_metadata(file)
            coded = [each for each in small_dictionaries(metadata) if each in wanted.categories]
            source = open_parquet(file, metadata=metadata, read_dictionary=coded)
            names = wanted.positions(source.schema_arrow.names, name)
            will_read_row_groups(file, metadata, range(source.num_row_groups), names)
            batches = source.iter_batches(
                _chunk_rows(len(names)), columns=list(names), use_threads=False
            )
        else:
            columns, batches = open_feather(file)
            names = wanted.positions(columns, name)
        yield from _chunks(batches, names, name)


def _chunk_rows(columns: int) -> int:
    return min(CHUNK_ROWS, MAX_CHUNK_CELLS // (columns + 1) + 1)


def _check_indices(array: Any) -> None:
    """Arrow passes on a damaged Parquet page's indices unchecked."""
    if pa.types.is_dictionary(array.type) and array.null_count < len(array):
        bounds = pc.min_max(array.indices).as_py()
        if bounds["min"] < 0 or bounds["max"] >= len(array.dictionary):
            raise pa.ArrowInvalid("An index is outside its dictionary")


def _chunks(batches: Iterable[Any], names: Collection[str], name: str) -> Iterator[Chunk]:
    rows_before, size = 0, _chunk_rows(len(names))
    for batch in batches:
        for array in batch.columns:
            _check_indices(array)
        for start in range(0, len(batch), size):
            part = batch.slice(start, size)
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
