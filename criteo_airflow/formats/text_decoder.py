"""Decodes text rows quickly, as long as they have the form that our writer gives them.

One pass finds where the cells end. The second then parses cells that do not wait for each other,
eight digits at a time.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from criteo_airflow.digits import ASCII_ZEROS
from criteo_airflow.formats.decimals import (
    LETTER_E,
    MAX_BYTES,
    MINUS,
    POINT,
    ZERO,
    power,
)
from criteo_airflow.formats.layout import TEXT_SLACK, FileColumns
from criteo_airflow.formats.tsv import NEWLINE, Bytes, Word, leads_of
from criteo_airflow.jit import count_bits, find_byte, inlined, kernel, load_word, zero_bytes
from criteo_airflow.scanning import find_endings, number_of
from criteo_airflow.schema import Batch

Ends = NDArray[np.int32]

LEAST_NORMAL, LARGEST = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)
DROPPED_BITS = 29  # of a float64 that is rounded to a float32
MAX_EXPONENT = 40


@inlined
def _non_digits(digits: Word) -> Word:
    """Its lowest set bit is in the first byte that is above 9."""
    return (digits + Word(0x7676_7676_7676_7676) | digits) & Word(0x8080_8080_8080_8080)


@inlined
def _integer(text: Bytes, start: int, stop: int) -> tuple[int, Word]:
    """The value of one to eight digits, and a word that is not 0 for anything else."""
    unused = Word(8 + start - stop)
    digits = (load_word(text, start) ^ ASCII_ZEROS) << (unused << Word(3) & Word(63))
    return number_of(digits), _non_digits(digits) | unused >> Word(3)


@kernel
def _long_float(text: Bytes, start: int, stop: int) -> float:
    """Digits with a point and perhaps an exponent. NaN for anything else."""
    if stop - start > MAX_BYTES:
        return np.nan
    digits, point, end = 0, -1, start
    while end < stop and text[end] != LETTER_E:
        if ZERO <= text[end] <= ZERO + 9:
            digits = 10 * digits + np.int64(text[end]) - ZERO  # type: ignore[assignment]
        elif text[end] == POINT and point < 0:
            point = end
        else:
            return np.nan
        end += 1
    if not start < point < end - 1:
        return np.nan
    exponent = 0
    if end < stop:
        is_negative = text[end + 1] == MINUS
        exponent, is_other = _integer(text, end + 1 + is_negative, stop)
        if is_other or exponent > MAX_EXPONENT:
            return np.nan
        exponent = -exponent if is_negative else exponent
    value = digits * power(exponent + point + 1 - end)
    return value if LEAST_NORMAL <= value <= LARGEST else np.nan


@inlined
def _float(text: Bytes, start: int, stop: int) -> tuple[np.float32, Word]:
    """The nearest float32, and a word that is not 0 if it may not be that."""
    is_negative = text[Word(start)] == MINUS
    start += is_negative
    point = start + zero_bytes(_non_digits(load_word(text, start) ^ ASCII_ZEROS))
    whole, is_other = _integer(text, start, point)
    fraction, is_other_too = _integer(text, point + 1, stop)
    if point == stop and not is_other:
        value = float(whole)
    elif is_other | is_other_too | Word(text[Word(point)] ^ POINT):
        value = _long_float(text, start, stop)
    else:
        value = whole + fraction * power(point + 1 - stop)
    # The float64 is off by a few units at most, which matters only halfway between two float32s.
    from_half = np.float64(value).view(np.uint64) - Word((1 << DROPPED_BITS - 1) - 8)
    is_unsure = (from_half & Word((1 << DROPPED_BITS) - 1) < Word(16)) | np.isnan(value)
    return np.float32(-value if is_negative else value), Word(is_unsure)


@inlined
def _after_lead(text: Bytes, end: int, lead: Word) -> tuple[int, Word]:
    """Where the next value starts, and a word that is not 0 if its lead is another."""
    size = lead >> Word(56)
    differences = (load_word(text, end) ^ lead) << (Word(64) - (size << Word(3)))
    return end + np.int64(size), differences  # type: ignore[return-value]


@kernel
def _count_rows(text: Bytes, size: int) -> int:
    rows = 0
    for start in range(0, size, 64):
        rows += count_bits(find_byte(text, start, NEWLINE) << Word(max(start + 64 - size, 0)))
    return rows


@kernel
def _parse(text: Bytes, ends: Ends, leads: NDArray[np.uint64] | None, batch: Batch) -> bool:
    """`ends` is [row, column]. Without `leads`, only delimiters lie between the values."""
    labels, dense, ids = batch
    start: Any = 0
    floats = dense.shape[1]
    for row in range(len(ends)):
        stop = np.int64(ends[row, 0])
        labels[row], faults = _integer(text, start, stop)
        for column in range(1, 1 + floats):
            start, fault = stop + 1, Word(0)
            if leads is not None:
                start, fault = _after_lead(text, stop, leads[Word(column)])
            stop = np.int64(ends[row, Word(column)])
            dense[row, Word(column - 1)], is_other = _float(text, start, stop)
            faults |= fault | is_other
        for column in range(1 + floats, ends.shape[1]):
            start, fault = stop + 1, Word(0)
            if leads is not None:
                start, fault = _after_lead(text, stop, leads[Word(column)])
            stop = np.int64(ends[row, Word(column)])
            ids[row, Word(column - 1 - floats)], is_other = _integer(text, start, stop)
            faults |= fault | is_other
        if faults or text[stop] != NEWLINE:
            return False
        start = stop + 1
    return True


def decode(text: Bytes, columns: FileColumns, delimiter: str, numbered: bool) -> Batch | None:
    """None if anything is unusual, which leaves it to a general reader to parse or refuse.

    The last TEXT_SLACK bytes of `text` are not a part of it.
    """
    size, width = len(text) - TEXT_SLACK, len(columns.names)
    rows, ends = _count_rows(text, size), np.empty(len(text), np.int32)
    cells = find_endings(text, size, ord(delimiter), ends) - 1
    if cells != rows * width or text[size - 1] != NEWLINE:
        return None
    batch = Batch(
        np.empty(rows, np.float32),
        np.empty((rows, columns.dense), np.float32),
        np.empty((rows, columns.ids), np.int32),
    )
    leads = leads_of(width, delimiter, numbered) if numbered else None
    return batch if _parse(text, ends[1 : 1 + cells].reshape(rows, width), leads, batch) else None
