"""Criteo's rows from Arrow record batches."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from criteo_airflow.errors import BadInput
from criteo_airflow.readers import kernels, names
from criteo_airflow.readers.causes import why_bad
from criteo_airflow.readers.cells import DECIMAL_HASH, INVALID, MINUS_ONE, spelling_of
from criteo_airflow.readers.collector import Collector
from criteo_airflow.readers.samples import SAMPLE_ROWS, are_decimal
from criteo_airflow.schema import FIRST_HASH, MISSING_DENSE, SKIP, Columns

Where = Callable[[int], str]  # names a row of a batch


def numbered(batches: Iterable[Any], name: str, rows_before: int) -> Iterator[tuple[Any, Where]]:
    for batch in filter(len, batches):
        yield batch, _rows_after(name, rows_before)
        rows_before += len(batch)


def _rows_after(name: str, rows_before: int) -> Where:
    return lambda row: f"{name} row {rows_before + row + 1}"


def read_batches(
    batches: Iterable[tuple[Any, Where]], name: str, into: Collector, is_usual: bool = False
) -> Iterator[Columns]:
    """The first batch shows how labels and hashes are written, unless that is known to be usual."""
    no_click, is_decimal = 0 if is_usual else None, False
    for batch, where in batches:
        targets = names.targets_by_name(batch.schema.names, name, into.needs_label)
        if no_click is None:
            is_decimal = are_decimal(first_hashes(batch, targets), name)
        _check_types(batch, targets, name, is_decimal)
        if no_click is None:
            no_click = _no_click(batch.column(targets.index(0))) if into.needs_label else 0
        yield from _parse(batch, targets, where, into, no_click, is_decimal)
        if into.has_enough:
            return


def parse_batch(
    batch: Any, targets: list[int], name: str, rows_before: int, into: Collector
) -> Iterator[Columns]:
    """A batch whose columns are known, and whose hashes are hexadecimal text."""
    return _parse(batch, targets, _rows_after(name, rows_before), into, 0, False)


def _parse(
    batch: Any, targets: list[int], where: Where, into: Collector, no_click: int, is_decimal: bool
) -> Iterator[Columns]:
    rows_before = 0
    while len(batch) and not into.has_enough:
        part = batch[: into.stop - into.filled]
        block = into.columns[:, into.filled : into.filled + len(part)]
        block[0], is_bad = 0, np.zeros(len(part), np.bool_)
        for array, target in zip(part.columns, targets, strict=True):
            if target != SKIP:
                _convert(array, spelling_of(target, is_decimal), block[target], is_bad)
        is_click = block[0] == 1
        is_bad |= ~is_click & (block[0] != no_click)
        block[0] = is_click
        bad_rows = np.flatnonzero(is_bad).tolist()
        for row in bad_rows:
            cells = [_as_text(array[row]) for array in part.columns]
            cause = why_bad(cells, targets, no_click, is_decimal)
            into.reject(where(rows_before + row), cause, "\t".join(cells))
        good = len(part) - len(bad_rows)
        if bad_rows:
            block[:, :good] = block[:, ~is_bad]
        yield from into.advance(into.filled + good)
        batch, rows_before = batch[len(part) :], rows_before + len(part)


def _as_text(cell: Any) -> str:
    cell = cell.value if isinstance(cell, pa.DictionaryScalar) and cell.is_valid else cell
    if isinstance(cell, pa.BinaryScalar) and cell.is_valid:  # a string too, which may be damaged
        return bytes(cell.as_buffer()).decode(errors="replace")
    value = cell.as_py()
    return "" if value is None or value != value else str(value)


def is_text(kind: Any) -> bool:
    return any(word in str(kind) for word in ("string", "binary"))


def first_hashes(batch: Any, targets: list[int]) -> Iterator[str]:
    for n, target in enumerate(targets):
        if target >= FIRST_HASH:
            yield from map(_as_text, batch.column(n)[:SAMPLE_ROWS])


def _check_types(batch: Any, targets: list[int], name: str, is_decimal: bool) -> None:
    for field, array, target in zip(batch.schema, batch.columns, targets, strict=True):
        if target == SKIP or array.null_count == len(array):
            continue
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        if pa.types.is_nested(kind) or pa.types.is_temporal(kind):
            raise BadInput(
                f"{name}: the column {field.name!r} holds {kind}. Export it again, with one "
                "number or one string in each row."
            )
        is_exact = pa.types.is_integer(kind) or pa.types.is_float64(kind)
        if target >= FIRST_HASH and not (is_text(kind) or (is_decimal and is_exact)):
            raise BadInput(
                f"{name}: the column {field.name!r} holds {kind}, not hexadecimal text. Its type "
                "may have been inferred; export it again from the raw logs, with hashes as text."
            )


def _no_click(labels: Any) -> int:
    """-1 if the labels are -1 and 1. Beside 0 it would rather mean that a label is unknown."""
    values = np.empty(len(labels), np.uint32)
    _convert(labels, 0, values, is_bad := np.zeros(len(labels), np.bool_))
    is_signed = not (values == 0).any() and {MINUS_ONE, 1} <= set(np.unique(values[~is_bad]))
    return MINUS_ONE if is_signed else 0


def missing_value(target: int) -> int:
    return 0 if target >= FIRST_HASH else MISSING_DENSE


def _convert(
    array: Any, target: int, column: NDArray[np.uint32], is_bad: NDArray[np.bool_]
) -> None:
    missing = missing_value(target)
    if array.null_count == len(array):
        column[:] = missing
        return
    present = _presence(array)
    if pa.types.is_dictionary(array.type):
        indices = _buffer(_typed(array.indices, pa.int32()), np.int32)
        values = np.empty(len(array), np.int64)
        if not kernels.gather_values(_values(array.dictionary, target), indices, present, values):
            # Arrow passes on a damaged Parquet page's indices unchecked.
            raise pa.ArrowInvalid("An index is outside its dictionary")
    else:
        values = _values(array, target)
    kernels.place_values(values, present, missing, column, is_bad)


def _presence(array: Any) -> NDArray[np.uint8]:
    """1 for each cell that is not null."""
    if not array.null_count:
        return np.ones(len(array), np.uint8)
    first, skipped = divmod(array.offset, 8)
    bitmap = np.frombuffer(array.buffers()[0], np.uint8)[first:]
    return np.unpackbits(bitmap, count=skipped + len(array), bitorder="little")[skipped:]


def _values(cells: Any, target: int) -> NDArray[np.int64]:
    values = np.empty(len(cells), np.int64)
    if is_text(cells.type):
        cells = _typed(cells, pa.string())
        text = read_only(cells.buffers()[2], np.uint8)
        kernels.parse_strings(text, _buffer(cells, np.int32), target, values)
    elif target == DECIMAL_HASH:
        return _low_bits(cells.fill_null(0).to_numpy())
    elif cells.type == pa.int32():
        kernels.parse_numbers(_buffer(cells, np.int32), values)
    else:
        kernels.parse_numbers(_buffer(_typed(cells, pa.float64()), np.float64), values)
    return values


def _low_bits(numbers: NDArray[Any]) -> NDArray[np.int64]:
    numbers = np.where((numbers != numbers) | (numbers == -1), 0, numbers)
    is_exact = np.full(len(numbers), True)
    if numbers.dtype.kind == "f":
        is_exact = (np.abs(numbers) <= 2**53) & (numbers == np.floor(numbers))
    return np.where(
        is_exact, np.where(is_exact, numbers, 0).astype(np.int64) & 0xFFFF_FFFF, INVALID
    )


def _typed(array: Any, kind: Any) -> Any:
    return array if array.type == kind else array.cast(kind, safe=False)


def _buffer(array: Any, dtype: type) -> NDArray[Any]:
    """An array's numbers or string offsets, without a copy."""
    return read_only(array.buffers()[1], dtype)[array.offset :]


def read_only(buffer: Any, dtype: type) -> NDArray[Any]:
    # Numba would compile a kernel twice for writable and read-only arrays.
    return np.frombuffer(memoryview(b"" if buffer is None else buffer).toreadonly(), dtype)
