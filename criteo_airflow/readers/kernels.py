"""The one parser: cells of text or of Arrow arrays into columns of raw rows.

Cells in their usual form are read a word at a time, many at once. Any other form goes through
`cells.value_of`, which defines what is accepted.
"""

import numpy as np
from numpy.typing import NDArray

from criteo_airflow.jit import find_byte, inlined, kernel, load_word
from criteo_airflow.readers.cells import (
    DECIMAL_HASH,
    INVALID,
    TOO_LARGE,
    Bytes,
    spelling_of,
    value_of,
)
from criteo_airflow.scanning import HIGH_BITS, ONES, lowest_bit, number_of
from criteo_airflow.schema import FIRST_HASH, MAX_DENSE, MISSING_DENSE, SKIP, Columns

Word = np.uint64

MAX_ROW_BYTES = 16_384
# Readable bytes that must follow the text, because it is loaded 64 bytes at a time.
PADDING = 64
# Rows that are parsed together, a column at a time, while they are in the nearest cache.
TILE_ROWS = 128
# Which blank rows are skipped. One with every delimiter can be a row of missing values.
SKIP_NONE, SKIP_UNLESS_ROW, SKIP_ALL = range(3)

NEWLINE, RETURN, SPACE, QUOTE = b'\n\r "'


@inlined
def _in_range(word: Word, low: int, high: int) -> Word:
    """The high bit of each byte says whether that byte lies in low..high."""
    seven = word & ~HIGH_BITS
    return (seven + ONES * Word(128 - low)) & ~(seven + ONES * Word(127 - high)) & ~word & HIGH_BITS


@inlined
def _eight_hex_digits(word: Word) -> tuple[int, bool]:
    valid = _in_range(word, 48, 57) | _in_range(word | ONES * Word(32), 97, 102)
    value = (word & ONES * Word(15)) + (word >> Word(6) & ONES) * Word(9)
    value = (value << Word(4) | value >> Word(8)) & Word(0x00FF_00FF_00FF_00FF)
    value = (value << Word(8) | value >> Word(16)) & Word(0x0000_FFFF_0000_FFFF)
    value = (value << Word(16) | value >> Word(32)) & Word(0xFFFF_FFFF)
    return np.int64(value), valid == HIGH_BITS  # type: ignore[return-value]


@inlined
def _decimal_digits(word: Word, length: Word) -> tuple[int, bool]:
    """The number in a word's first `length` bytes, for a length from 1 to 8."""
    shift = (Word(64) - Word(8) * length) & Word(63)
    valid = (_in_range(word, 48, 57) ^ HIGH_BITS) << shift == 0
    return number_of(word << shift & ONES * Word(15)), valid


@kernel
def _any_cell(text: Bytes, start: int, delimiter: int, target: int) -> tuple[int, int]:
    """The value of a cell that may be quoted or padded, and the position of what ends it."""
    end, quoted = start, False
    while text[end] != NEWLINE and (quoted or text[end] != delimiter):
        quoted ^= text[end] == QUOTE
        end += 1
    stop = end
    while start < stop and (text[stop - 1] == SPACE or text[stop - 1] == RETURN):
        stop -= 1
    while start < stop and text[start] == SPACE:
        start += 1
    if stop - start >= 2 and text[start] == QUOTE and text[stop - 1] == QUOTE:
        start, stop = start + 1, stop - 1
    return value_of(text, start, stop, target), end


@kernel
def _parse_column(
    text: Bytes,
    starts: NDArray[np.int32],
    ends: NDArray[np.int32],
    stride: int,
    delimiter: int,
    target: int,
    scratch: NDArray[np.uint64],
    column: NDArray[np.uint32],
) -> int:
    """Parses every `stride`th cell, and returns how many come before the first bad one.

    A cell lies after its entry in `starts` and before its entry in `ends`. The middle loops have
    no branches, so they compile to vector instructions.
    """
    words, lengths, unusual = scratch[0], scratch[1], False
    for row in range(len(column)):
        start = starts[Word(row * stride)] + 1
        words[row], lengths[row] = load_word(text, start), ends[Word(row * stride)] - start
    if FIRST_HASH <= target < DECIMAL_HASH:
        for row in range(len(column)):
            value, valid = _eight_hex_digits(words[row])
            column[row] = value * (lengths[row] != 0)
            lengths[row] *= ~(valid & (lengths[row] == 8))
            unusual |= lengths[row] != 0
    else:
        missing = 0 if target == DECIMAL_HASH else MISSING_DENSE
        for row in range(len(column)):
            value, valid = _decimal_digits(words[row], lengths[row])
            column[row] = value if lengths[row] else missing
            lengths[row] *= ~(valid & (lengths[row] <= 8))
            unusual |= lengths[row] != 0
    for row in range(len(column) if unusual else 0):
        if lengths[row]:
            value, end = _any_cell(text, starts[row * stride] + 1, delimiter, target)
            if value < 0 or end != ends[row * stride]:
                return row
            column[row] = value
    return len(column)


@kernel
def parse_rows(
    text: Bytes,
    position: int,
    end: int,
    endings: NDArray[np.int32],
    scratch: NDArray[np.uint64],
    delimiter: int,
    targets: NDArray[np.int64],
    no_click: int,
    is_decimal: bool,
    is_trimmed: bool,
    blank_rows: int,
    columns: Columns,
    row: int,
    stop_row: int,
) -> tuple[int, int, int]:
    """Parses text into columns[:, row:stop_row] until `end`, `stop_row` or a bad row.

    `text[end - 1]` is a newline, and `scratch` is [2, TILE_ROWS]. `targets` gives the column for
    each cell of a row, `no_click` is the label that becomes 0, and `is_decimal` is said of the
    hashes. Returns the next position, the next row and the number of lines passed, even blank ones.
    """
    lines, width = 0, len(targets)
    at = np.searchsorted(endings, position - 1)
    while position < end and row < stop_row:
        rows = _regular_rows(text, endings[at:], width, min(TILE_ROWS, stop_row - row))
        columns[0, row : row + max(rows, 1)] = no_click  # for files without labels
        for cell, target in enumerate(targets):
            if target != SKIP and rows:
                starts, ends = endings[at + cell :], endings[at + cell + 1 :]
                column, form = columns[target, row : row + rows], spelling_of(target, is_decimal)
                rows = _parse_column(text, starts, ends, width, delimiter, form, scratch, column)
        good = 0
        while good < rows and _set_label(columns[0], row + good, no_click):
            good += 1
        if good:
            at, row, lines = at + good * width, row + good, lines + good
        else:
            after = _parse_row(
                text, position, delimiter, targets, is_decimal, is_trimmed, columns[:, row]
            )
            is_row = after >= 0 and _set_label(columns[0], row, no_click)
            after = after if is_row else -1
            if blank_rows == SKIP_ALL or (blank_rows == SKIP_UNLESS_ROW and not is_row):
                after_blank = _skip_blank(text, position, delimiter)
                if after_blank >= 0:
                    after, is_row = after_blank, False
            if after < 0 or after - position > MAX_ROW_BYTES:
                break
            at, row, lines = at + np.searchsorted(endings[at:], after - 1), row + is_row, lines + 1
        position = endings[at] + 1
    return position, row, lines


@inlined
def _set_label(labels: NDArray[np.uint32], row: int, no_click: int) -> bool:
    """Makes a label 0 or 1, and says whether it was one of the file's two."""
    label = labels[row]
    labels[row] = label == 1
    return (label == 1) | (label == no_click)


@inlined
def _regular_rows(text: Bytes, endings: NDArray[np.int32], width: int, most: int) -> int:
    """How many consecutive rows, after the first ending, have exactly `width` endings each."""
    most = min(most, (len(endings) - 1) // width)
    for row in range(most):
        start, last = np.int64(endings[row * width]) + 1, endings[(row + 1) * width]
        if not width < last - start < MAX_ROW_BYTES:  # too long, or perhaps blank
            return row
        while not find_byte(text, start, NEWLINE):
            start += 64
        if start + lowest_bit(find_byte(text, start, NEWLINE)) != last:
            return row
    return most


@kernel
def _parse_row(
    text: Bytes,
    position: int,
    delimiter: int,
    targets: NDArray[np.int64],
    is_decimal: bool,
    is_trimmed: bool,
    row: NDArray[np.uint32],
) -> int:
    """Cell by cell, as quotes may hide delimiters. The position after the row, or -1."""
    for cell, target in enumerate(targets):
        value, end = _any_cell(text, position, delimiter, spelling_of(target, is_decimal))
        if target != SKIP:
            if value < 0:
                return -1
            row[target] = value
        if text[end] == NEWLINE:
            if cell < len(targets) - 1:
                # Trimming leaves a whole hash at the end, and a cut seldom does.
                length = end - position - (text[max(end - 1, 0)] == RETURN)
                if not (is_trimmed and target >= FIRST_HASH and length >= 8):
                    return -1
                for absent in targets[cell + 1 :]:
                    if absent != SKIP:
                        row[absent] = 0 if absent >= FIRST_HASH else MISSING_DENSE
            return end + 1
        position = end + 1
    return -1


@inlined
def _skip_blank(text: Bytes, position: int, delimiter: int) -> int:
    while text[position] in (delimiter, SPACE, RETURN, QUOTE):
        position += 1
    return position + 1 if text[position] == NEWLINE else -1


@kernel
def parse_strings(
    text: Bytes, offsets: NDArray[np.int32], target: int, values: NDArray[np.int64]
) -> None:
    """The value of each string of an Arrow array, negative where it has none."""
    unusual = not FIRST_HASH <= target < DECIMAL_HASH or len(text) < 8
    if not unusual:
        # Apart from its loads and without a branch, this compiles to vector instructions.
        for index in range(len(values)):
            values[index] = load_word(text, min(np.int64(offsets[index]), len(text) - 8))
        for index in range(len(values)):
            length = offsets[index + 1] - offsets[index]
            value, valid = _eight_hex_digits(Word(values[index]))
            values[index] = value * (length != 0)
            unusual |= (length != 0) & ~(valid & (length == 8))
    for index in range(len(values) if unusual else 0):
        start, stop = np.int64(offsets[index]), np.int64(offsets[index + 1])
        values[index] = value_of(text, start, stop, target)


@kernel
def parse_numbers(numbers: NDArray[np.number], values: NDArray[np.int64]) -> None:
    """Like `parse_strings`, for dense values that are stored as numbers. NaN is missing."""
    for index in range(len(values)):
        number = numbers[index]
        value = np.int64(number) & 0xFFFF_FFFF if abs(number * 1.0) <= MAX_DENSE else TOO_LARGE
        value = INVALID if number != np.floor(number) else value
        values[index] = MISSING_DENSE if number != number else value


@kernel
def gather_values(
    values: NDArray[np.int64], indices: NDArray[np.int32], present: Bytes, found: NDArray[np.int64]
) -> bool:
    """Expands a dictionary, if it has every index. The index of a null can be anything."""
    for row in range(len(found)):
        index = Word(indices[row] * present[row])
        if index >= Word(len(values)):
            return False
        found[row] = values[index]
    return True


@kernel
def place_values(
    values: NDArray[np.int64],
    present: Bytes,
    missing: int,
    column: NDArray[np.uint32],
    is_bad: NDArray[np.bool_],
) -> None:
    """Fills a column with `values`, and with `missing` where `present` is 0."""
    for row in range(len(column)):
        value = values[row]
        value = value if present[row] else missing
        column[row] = value
        is_bad[row] |= value < 0
