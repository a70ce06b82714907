"""Converts one column's cells. Cell n is `text[starts[n]:ends[n]]`, whatever file it is from."""

import numpy as np
from numpy.typing import NDArray

from criteo_airflow.digits import ASCII_ZEROS, Digits, eight_digits
from criteo_airflow.jit import AHEAD, inlined, kernel, load_word, prefetch, store_word, zero_bytes
from criteo_airflow.readers.cells import Bytes, value_of
from criteo_airflow.readers.custom.faults import (
    HAS_SEPARATOR,
    MANY_ITEMS,
    NOT_FINITE,
    NOT_NUMBER,
    NOT_UTF8,
    TOO_LONG,
    Faults,
)
from criteo_airflow.readers.custom.hashing import Word, hash_text
from criteo_airflow.readers.custom.rows import ITEM_SEPARATOR
from criteo_airflow.scanning import HIGH_BITS, ONES, leading_digits, number_of
from criteo_airflow.schema import MAX_CELL_BYTES, MAX_LIST_LENGTH, MISSING_DENSE

Places = NDArray[np.int32]

SPACE, PLUS, MINUS, POINT, ZERO, EXPONENT = b" +-.0e"
_POWERS = np.array([float(10**n) for n in range(100)])
CACHED_VALUES = 500  # so few stay in the cache without being prefetched
INTEGER_BYTES = 24
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103


@inlined
def stripped(text: Bytes, start: int, stop: int) -> tuple[int, int]:
    while start < stop and text[start] == SPACE:
        start += 1
    while start < stop and text[stop - 1] == SPACE:
        stop -= 1
    return start, stop


@inlined
def _prefetch_cell(text: Bytes, starts: Places, n: int) -> None:
    """A column's cells lie a row apart, in text that is larger than a core's cache."""
    prefetch(text, np.int64(starts[Word(min(n + AHEAD, len(starts) - 1))]))


@inlined
def is_digit(text: Bytes, at: int, stop: int) -> bool:
    return at < stop and ZERO <= text[at] <= ZERO + 9


@kernel
def parse_integers(
    text: Bytes, starts: Places, ends: Places, target: int, values: NDArray[np.int64]
) -> None:
    """Labels, counts or hashes, as `value_of` reads them for that column of Criteo's rows."""
    for n in range(len(starts)):
        _prefetch_cell(text, starts, n)
        start, stop = stripped(text, np.int64(starts[n]), np.int64(ends[n]))
        if stop - start == 1 and is_digit(text, start, stop):
            values[n] = text[start] - ZERO
        else:
            values[n] = value_of(text, start, stop, target)


@inlined
def _eight_digits(text: Bytes, at: int, stop: int) -> tuple[int, int]:
    """The number that up to eight digits make, and how many there are."""
    word = Word(0)
    if at + 8 <= len(text):
        word = load_word(text, at)
    else:
        for n in range(stop - at):
            word |= Word(text[at + n]) << Word(8 * n)
    word ^= ONES * Word(ZERO)
    count = min(leading_digits(word), stop - at)
    return _number_of(word, count), count


@inlined
def _number_of(digits: Word, count: int) -> int:
    return number_of(digits << Word(32 - 4 * count) << Word(32 - 4 * count))


@inlined
def _decimal(text: Bytes, start: int, stop: int) -> float:
    """NaN unless the cell is a number such as -1, .5 or 2.5e-3."""
    if start == stop:
        return np.nan
    is_negative = text[start] == MINUS
    at = start + (is_negative | (text[start] == PLUS))
    value, digits, exponent = 0.0, 0, 0
    for in_fraction in range(2):
        count = 8
        while count == 8:
            more, count = _eight_digits(text, at, stop)
            if value < 1e20:
                value, exponent = value * _POWERS[count] + more, exponent - count * in_fraction
            else:
                exponent += count * (1 - in_fraction)
            at, digits = at + count, digits + count
        if in_fraction or at == stop or text[at] != POINT:
            break
        at += 1
    if at + 1 < stop and text[at] | 32 == EXPONENT:
        sign, power = -1 if text[at + 1] == MINUS else 1, 0
        at += 1 + (text[at + 1] == MINUS or text[at + 1] == PLUS)
        if at == stop:
            return np.nan
        while is_digit(text, at, stop):
            power, at = min(power * 10 + text[at] - ZERO, 1 << 20), at + 1
        exponent += sign * power
    if at < stop or not digits:
        return np.nan
    scale = _POWERS[min(abs(exponent), len(_POWERS) - 1)]
    size = value / scale if exponent < 0 else value * scale
    return size * (1 - 2 * is_negative)


@inlined
def _short_decimal(word: Word, size: int) -> tuple[float, bool]:
    """The quick way, without branches. It takes up to eight digits and a point, or none."""
    word ^= ONES * Word(ZERO)
    whole = min(leading_digits(word), size, 7)
    has_point = (whole < size) & (word >> Word(8 * whole) & Word(0xFF) == POINT ^ ZERO)
    before = (Word(1) << Word(8 * whole)) - Word(1)
    word, count = word & before | word >> Word(8 * has_point) & ~before, size - has_point
    value = _number_of(word, min(count, 8)) / _POWERS[Word((count - whole) * has_point & 7)]
    return value, (size <= 8) & (count > 0) & (leading_digits(word) >= count)


@kernel
def parse_numbers(
    text: Bytes, starts: Places, ends: Places, values: NDArray[np.float32], faults: Faults
) -> None:
    for n in range(len(starts)):
        _prefetch_cell(text, starts, n)
        start, stop = np.int64(starts[Word(n)]), np.int64(ends[Word(n)])
        if start + 9 <= len(text):
            sign = np.int64((text[Word(start)] == MINUS) & (start < stop))
            value, is_short = _short_decimal(load_word(text, start + sign), stop - start - sign)
            values[Word(n)] = value * (1 - 2 * sign) if is_short else np.nan
            if is_short | (start == stop):
                continue
        start, stop = stripped(text, start, stop)
        value = _decimal(text, start, stop)
        if abs(value) >= _FLOAT32_OVERFLOW:
            faults[n] = NOT_FINITE
        elif value != value and start < stop:
            word = value_of(text, start, stop, np.int64(0))  # true, false or a missing marker
            if word == 0 or word == 1:
                value = word
            elif word != MISSING_DENSE and not faults[n]:
                faults[n] = NOT_NUMBER
        values[n] = value


@kernel
def format_integers(
    values: NDArray[np.uint64], is_signed: bool, digits: Digits, text: Bytes, starts: Places
) -> None:
    """Writes each value at the end of its INTEGER_BYTES."""
    for n in range(len(values)):
        is_negative = is_signed and np.int64(values[n]) < 0
        rest, at = Word(0) - values[n] if is_negative else values[n], (n + 1) * INTEGER_BYTES
        while True:
            word = eight_digits(np.int64(rest % Word(100_000_000)), digits)
            rest, at = rest // Word(100_000_000), at - 8
            store_word(text, at, word)
            if not rest:
                break
        starts[n] = at + zero_bytes(word ^ ASCII_ZEROS | Word(1 << 56)) - is_negative
        if is_negative:
            text[starts[n]] = MINUS


@kernel
def renumber(
    indices: NDArray[np.int32],
    known: NDArray[np.uint32],
    used: NDArray[np.int32],
    numbers: NDArray[np.uint32],
) -> int:
    """Numbers the indices as they first appear, lists them in `used`, and returns how many.

    `known` has a zero for every possible index.
    """
    found = 0
    for n in range(len(indices)):
        if not known[Word(indices[n])]:
            used[found] = indices[n]
            known[Word(indices[n])] = found = found + 1
        numbers[n] = known[Word(indices[n])] - 1
    return found


@kernel
def spread(
    value_codes: NDArray[np.uint32],
    value_faults: Faults,
    indices: NDArray[np.uint32],
    codes: NDArray[np.uint32],
    faults: Faults,
) -> None:
    """Gives each row the code and the fault of its value."""
    for n in range(len(indices)):
        codes[n] = value_codes[indices[n]]
        if value_faults[indices[n]]:
            faults[n] = value_faults[indices[n]]


@kernel
def copy_cells(
    text: Bytes,
    starts: Places,
    ends: Places,
    separator: Bytes,
    copy: Bytes,
    offsets: Places,
    faults: Faults,
) -> None:
    """Lays cells end to end. With a separator they are lists, and it becomes ITEM_SEPARATOR."""
    size = offsets[0] = 0
    for n in range(len(starts)):
        at, stop, items = np.int64(starts[n]), ends[n], 1
        while at < stop:
            same = 0
            while same < len(separator) and at + same < stop and text[at + same] == separator[same]:
                same += 1
            if same and same == len(separator):
                copy[size], at, items = ITEM_SEPARATOR, at + same, items + 1
            else:
                if text[at] == ITEM_SEPARATOR and len(separator):
                    faults[n] = HAS_SEPARATOR
                copy[size], at = text[at], at + 1
            size += 1
        offsets[n + 1] = size
        if items > MAX_LIST_LENGTH:
            faults[n] = MANY_ITEMS


@inlined
def is_utf8(text: Bytes, at: int, stop: int) -> bool:
    while at < stop:
        first = text[at]
        at += 1
        if first < 0x80:
            continue
        more = 1 + (first >= 0xE0) + (first >= 0xF0)
        if not 0xC2 <= first <= 0xF4 or at + more > stop:
            return False
        # These bounds rule out overlong forms, surrogates, and what lies past U+10FFFF.
        low = 0xA0 if first == 0xE0 else 0x90 if first == 0xF0 else 0x80
        high = 0x9F if first == 0xED else 0x8F if first == 0xF4 else 0xBF
        for _ in range(more):
            if not low <= text[at] <= high:
                return False
            at, low, high = at + 1, 0x80, 0xBF
    return True


@kernel
def encode_cells(
    text: Bytes,
    starts: Places,
    ends: Places,
    cell_hashes: NDArray[np.uint64],
    slots: NDArray[np.uint32],
    hashes: NDArray[np.uint64],
    offsets: NDArray[np.int64],
    values: Bytes,
    count: int,
    codes: NDArray[np.uint32],
    faults: Faults,
) -> int:
    """Gives each cell its value's index, and returns how many values there now are.

    `slots` is an open hash table of those indexes plus 1. `values` needs 8 bytes to spare.
    """
    rows, mask = len(starts), Word(len(slots) - 1)
    for n in range(rows):
        _prefetch_cell(text, starts, n)
        cell_hashes[Word(n)] = hash_text(text, np.int64(starts[Word(n)]), np.int64(ends[Word(n)]))
    for n in range(rows):
        if count > CACHED_VALUES and n + AHEAD < rows:
            _prefetch_cell(text, starts, n)
            prefetch(slots, np.int64(cell_hashes[Word(n + AHEAD)] & mask))
            prefetch(hashes, np.int64(slots[cell_hashes[Word(n + AHEAD // 2)] & mask]) - 1)
        wanted = cell_hashes[Word(n)]
        slot = wanted & mask
        while slots[slot] and hashes[slots[slot] - Word(1)] != wanted:
            slot = (slot + Word(1)) & mask
        if not slots[slot]:
            start, size, to = np.int64(starts[n]), np.int64(ends[n] - starts[n]), offsets[count]
            done, bits = 0, np.uint64(0)
            while done < size and start + done + 8 <= len(text):
                word = load_word(text, start + done)
                store_word(values, to + done, word)
                done, bits = done + 8, bits | word
            for at in range(done, size):
                values[to + at], bits = text[start + at], HIGH_BITS
            if size > MAX_CELL_BYTES:
                faults[n] = TOO_LONG
                continue
            if bits & HIGH_BITS and not is_utf8(text, start, start + size):
                faults[n] = NOT_UTF8
                continue
            hashes[count], offsets[count + 1] = wanted, to + size
            count += 1
            slots[slot] = count
        codes[Word(n)] = slots[slot] - 1
    return count
