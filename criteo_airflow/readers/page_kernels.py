"""Parquet's page headers and its two usual encodings. Nothing in a page is trusted.

Each array of bytes goes on for PADDING bytes after `stop`.
"""

import numpy as np
from numpy.typing import NDArray

from criteo_airflow.jit import inlined, kernel, load_word, store_word
from criteo_airflow.readers.cells import Bytes

Word = np.uint64
Values = NDArray[np.uint32]

PADDING = 16
# The types of Thrift's compact protocol that a page header has.
_STOP, _TRUE, _FALSE, _INT32, _INT64, _BINARY, _STRUCT = 0, 1, 2, 5, 6, 8, 12


@inlined
def _varint(data: Bytes, position: int) -> tuple[int, int]:
    """A number of up to 63 bits, and the position after it."""
    value = 0
    for shift in range(0, 63, 7):
        byte, position = data[position], position + 1
        value |= int(np.int64(byte) & 127) << shift
        if byte < 128:
            break
    return value, position


@kernel
def read_header(data: Bytes, stop: int, fields: NDArray[np.int64]) -> int:
    """Returns a header's length, or 0 if it cannot be read.

    Field 2 goes to `fields[0x02]`, and field 1 of the struct in field 5 to `fields[0x51]`.
    """
    position, path = 0, 0
    while position < stop:
        step, kind, position = data[position] >> 4, data[position] & 15, position + 1
        if kind == _STOP:
            if path < 16:
                return position
            path >>= 4
            continue
        if not step or (path & 15) + step > 15 or path > 0xFFF:
            return 0
        path += step
        if kind == _STRUCT:
            path <<= 4
            continue
        value = np.int64(kind == _TRUE)
        if kind in (_INT32, _INT64):
            value, position = _varint(data, position)
            value = value >> 1 ^ -(value & 1)
        elif kind == _BINARY:
            length, position = _varint(data, position)
            position += min(length, stop)
        elif kind not in (_TRUE, _FALSE):
            return 0
        if path < len(fields):
            fields[path] = value
    return 0


@kernel
def decode_runs(
    data: Bytes, position: int, stop: int, width: int, dictionary: Values, values: Values
) -> bool:
    """Fills `values` from indices of `width` bits, in Parquet's RLE and bit-packed runs."""
    if width > 32 or len(dictionary) == 0 < len(values):
        return False
    mask, last, filled = Word((1 << width) - 1), Word(len(dictionary) - 1), 0
    while filled < len(values):
        if position >= stop:
            return False
        header, position = _varint(data, position)
        is_packed, length = header & 1, header >> 1
        if not 0 < length < 1 << 28:
            return False
        run = values[filled : filled + (8 * length if is_packed else length)]
        size = length * width if is_packed else width + 7 >> 3
        # Only a packed run may go on past the last value.
        if position + size > stop or len(run) < length * (1 - is_packed):
            return False
        if is_packed:
            largest = Word(0)
            for n in range(len(run)):
                bit = n * width
                index = load_word(data, position + (bit >> 3)) >> Word(bit & 7) & mask
                largest = max(largest, index)
                run[n] = dictionary[min(index, last)]
        else:
            largest = load_word(data, position) & Word((1 << 8 * size) - 1)
            run[:] = dictionary[min(largest, last)]
        if largest > last:
            return False
        position, filled = position + size, filled + len(run)
    return position >= stop


@kernel
def join_strings(data: Bytes, position: int, stop: int, offsets: NDArray[np.int32]) -> bool:
    """Moves strings that each follow their length to the start of `data`, as Arrow keeps them."""
    offsets[0] = end = 0
    for n in range(1, len(offsets)):
        length = int(np.int64(load_word(data, position)) & 0xFFFF_FFFF)
        if position + 4 + length > stop:
            return False
        if length == 8:
            store_word(data, end, load_word(data, position + 4))
        else:
            for byte in range(length):
                data[end + byte] = data[position + 4 + byte]
        position, end = position + 4 + length, end + length
        offsets[n] = end
    return position == stop


@kernel
def count_present(levels: Values) -> int:
    present = np.uint32(0)
    for row in range(len(levels)):
        present = np.uint32(present + levels[row])
    return present  # type: ignore[return-value]


@kernel
def spread(values: Values, missing: int, levels: Values) -> None:
    """Replaces each level of 1 with the next value, and each 0 with `missing`."""
    taken, last = Word(0), Word(len(values) - 1)
    for row in range(len(levels)):
        level = levels[row]
        # Without a branch, which nulls would mislead.
        levels[row] = (values[min(taken, last)] ^ missing) * level ^ missing
        taken += Word(level)
