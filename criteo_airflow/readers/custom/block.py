"""Converts columns into one block of parsed rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from criteo_airflow.readers.cells import (
    AMBIGUOUS,
    DECIMAL_HASH,
    INVALID,
    MINUS_ONE,
    TOO_LARGE,
    ZERO,
)
from criteo_airflow.readers.custom import faults as fault
from criteo_airflow.readers.custom.columns import Cells, Chunk, Coded, Column, read_only
from criteo_airflow.readers.custom.dictionary import Dictionary, numbered
from criteo_airflow.readers.custom.faults import Faults, mark
from criteo_airflow.readers.custom.rows import Category, Rows
from criteo_airflow.readers.custom.times import DAY, HOUR, WEEKDAY_OF_DAY_0, local_seconds
from criteo_airflow.readers.samples import are_decimal
from criteo_airflow.schema import FIRST_HASH, MISSING_DENSE, TIME_TYPES, Feature, Schema

MAX_TEXT_BYTES = 64 << 20
MAX_CELLS = 16_000_000
# The columns of Criteo's rows whose spellings these share.
_AS_LABEL, _AS_COUNT, _AS_HASH = 0, 1, FIRST_HASH
_HEX_DIGITS = np.frombuffer(bytes(range(256)).hex().encode(), np.uint16)
_SAMPLE_HASHES = 600


class Block:
    """`convert` writes rows after those that are filled, and `commit` adds them."""

    def __init__(self, schema: Schema, rows: int, needs_label: bool, keep: Sequence[str]) -> None:
        self.size = min(rows, MAX_CELLS // max(1, len(schema.features)))
        self.filled = 0
        self._no_click: int | None = None  # the label of a row without a click, in this file
        self._hash_spelling = _AS_HASH
        self._schema, self._needs_label, self._keep = schema, needs_label, keep
        self.needs_time = needs_label or any(each.type in TIME_TYPES for each in schema.features)
        self._coded = [each for each in schema.categorical if each.type not in TIME_TYPES]
        self._labels = np.zeros(self.size, np.uint32)
        self._seconds = np.zeros(self.size, np.int64)
        self._dense = np.empty((len(schema.dense), self.size), np.float32)
        self._codes = np.empty((len(self._coded), self.size), np.uint32)
        self._dictionaries = [Dictionary(self.size) for _ in self._coded]
        self._kept: list[Any] = []
        # Of the rows that were last converted.
        self._new_cells: list[tuple[Cells | Coded, int]] = []
        self._new_kept: dict[str, Any] = {}

    @property
    def is_full(self) -> bool:
        text_bytes = sum(each.text_bytes for each in self._dictionaries)
        text_bytes += sum(each.nbytes for each in self._kept)
        return self.filled == self.size or text_bytes > MAX_TEXT_BYTES

    def start_file(self, chunk: Chunk, name: str) -> None:
        """Each file may write its labels and hashes in its own way, which its first chunk shows."""
        self._no_click = None
        if names := [each.name for each in self._coded if each.type == "hash"]:
            rows = range(min(chunk.size, _SAMPLE_HASHES // len(names) + 1))
            hashes = (chunk.columns[each].shown(row).strip() for each in names for row in rows)
            if_ids = f"{names[0]!r} holds decimal ids, not hashes. Give it the type `category`."
            is_decimal = are_decimal(hashes, name, if_ids=if_ids)
            self._hash_spelling = DECIMAL_HASH if is_decimal else _AS_HASH

    def takes(self, columns: Mapping[str, Column]) -> bool:
        """Whether the columns to keep have the types of those that it holds."""
        return not self._kept or all(
            columns[each.name][:1].as_arrow(np.zeros(1, np.uint8)).type == each.type
            for each in self._kept[0].schema
        )

    def convert(self, columns: Mapping[str, Column], count: int) -> list[tuple[str, Faults]]:
        """Returns the faults of each column that has some."""
        schema, rows = self._schema, slice(self.filled, self.filled + count)
        # Every call into NumPy lets another thread take the GIL, so all faults are in one array.
        all_faults = np.zeros((2 + len(schema.features) + len(self._keep), count), np.uint8)
        found: list[tuple[str, Faults]] = []

        def column(name: str) -> tuple[Column, Faults]:
            found.append((name, faults := all_faults[len(found)]))
            return columns[name], faults

        if self._needs_label:
            self._labels[rows] = self._clicks(*column(schema.label))
        if schema.time and self.needs_time:
            times, faults = column(schema.time.column)
            self._seconds[rows] = local_seconds(times, schema.time, faults)
        for feature, values in zip(schema.dense, self._dense, strict=True):
            numbers, faults = column(feature.name)
            if feature.type == "count":
                _counts(numbers.cells(faults), values[rows], faults)
            else:
                numbers.numbers(values[rows], faults)
        self._new_cells = []
        for feature, dictionary, codes in zip(
            self._coded, self._dictionaries, self._codes, strict=True
        ):
            texts, faults = column(feature.name)
            cells = _values(texts, feature, self._hash_spelling, faults)
            self._new_cells.append((cells, dictionary.count))
            dictionary.encode(cells, codes[rows], faults)
        for name in self._keep:
            kept, faults = column(name)
            self._new_kept[name] = kept.as_arrow(faults)
        return [each for each in found if each[1].any()] if all_faults.any() else []

    def commit(self, is_good: NDArray[np.bool_]) -> int:
        """Adds the good rows, and returns how many of them are clicks."""
        start, count = self.filled, int(np.count_nonzero(is_good))
        rows = slice(start, start + count)
        if count < len(is_good):
            good = np.flatnonzero(is_good)
            for array in (self._labels, self._seconds, self._dense):
                array[..., rows] = array[..., start + good]
            # Coding again drops the values that only bad rows had.
            for n, (cells, values_before) in enumerate(self._new_cells):
                self._dictionaries[n].truncate(values_before)
                self._dictionaries[n].encode(
                    cells[good], self._codes[n, rows], np.zeros(count, np.uint8)
                )
        if self._keep and count:
            import pyarrow as pa

            kept = pa.record_batch(self._new_kept)
            self._kept.append(kept if count == len(is_good) else kept.filter(is_good))
        self.filled += count
        return int(np.count_nonzero(self._labels[rows]))

    def rows(self) -> Rows:
        count, schema = self.filled, self._schema
        seconds = self._seconds[:count]
        coded = zip(self._dictionaries, self._codes, strict=True)
        categories = []
        for feature in schema.categorical:
            if feature.type == "hour_of_day":
                categories.append(numbered(seconds // HOUR % 24))
            elif feature.type == "day_of_week":
                categories.append(numbered((seconds // DAY + WEEKDAY_OF_DAY_0) % 7))
            else:
                dictionary, codes = next(coded)
                categories.append(Category(dictionary.values, codes[:count]))
        days = (seconds // DAY).astype(np.int32) if schema.time and self._needs_label else None
        kept = None
        if self._kept:
            import pyarrow as pa

            kept = pa.concat_batches(self._kept)
        dense = np.ascontiguousarray(self._dense[:, :count])
        return Rows(self._labels[:count], dense, categories, days, kept)

    def clear(self) -> None:
        self.filled, self._kept = 0, []
        for dictionary in self._dictionaries:
            dictionary.truncate(0)

    def _clicks(self, column: Column, faults: Faults) -> NDArray[np.bool_]:
        labels = column.cells(faults).integers(_AS_LABEL)
        is_click = labels == 1
        if self._no_click is None:
            zeros, negatives = (np.count_nonzero(labels == each) for each in (0, MINUS_ONE))
            if zeros or negatives:
                self._no_click = MINUS_ONE if negatives > zeros else 0
        if (is_wrong := ~is_click & (labels != (self._no_click or 0))).any():
            mark(faults, is_wrong & ((labels == 0) | (labels == MINUS_ONE)), fault.MIXED_LABELS)
            mark(faults, is_wrong, fault.NOT_LABEL)
        return is_click


def _counts(cells: Cells, into: NDArray[np.float32], faults: Faults) -> None:
    counts = cells.integers(_AS_COUNT)
    into[:] = np.where(counts == MISSING_DENSE, np.nan, counts.astype(np.int32))
    if counts.min() < 0:
        mark(faults, counts == INVALID, fault.NOT_COUNT)
        mark(faults, counts == TOO_LARGE, fault.LARGE_COUNT)
        mark(faults, counts == AMBIGUOUS, fault.UNCLEAR_COUNT)


def _values(column: Column, feature: Feature, hash_spelling: int, faults: Faults) -> Cells | Coded:
    if feature.type == "list":
        return column.lists(feature.separator or "|", faults)
    if feature.type == "hash":
        return _hashes(column.cells(faults), hash_spelling, faults)
    return column.category(faults)


def _hashes(cells: Cells, spelling: int, faults: Faults) -> Cells:
    """As eight lower-case digits, or none for a missing one."""
    hashes = cells.integers(spelling)
    mark(faults, hashes < 0, fault.NOT_HASH if spelling == _AS_HASH else fault.NOT_INTEGER_HASH)
    is_present = hashes > 0
    zeros = np.flatnonzero((hashes == 0) & (cells.ends > cells.starts))
    is_present[zeros] = cells.text[cells.starts[zeros]] == ZERO
    starts = np.arange(0, 8 * len(cells), 8, dtype=np.int32)
    text = _HEX_DIGITS[hashes.astype(">u4").view(np.uint8)].view(np.uint8)
    return Cells(read_only(text), starts, starts + np.int32(8) * is_present)
