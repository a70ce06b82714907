"""What the parsers of text share: finding where cells end, and reading eight digits at once."""

import numpy as np
from numpy.typing import NDArray

from criteo_airflow.jit import count_bits, find_byte, inlined, kernel, zero_bytes

Word = np.uint64

NEWLINE = ord("\n")
ONES, HIGH_BITS = Word(0x0101_0101_0101_0101), Word(0x8080_8080_8080_8080)


@inlined
def lowest_bit(bits: Word) -> int:
    return count_bits(~bits & (bits - Word(1)))


@kernel
def find_endings(
    text: NDArray[np.uint8], end: int, delimiter: int, endings: NDArray[np.int32]
) -> int:
    """Lists -1, then the position of each delimiter and newline before `end`; returns how many.

    `endings` is as long as `text`, which goes on for 64 bytes after `end`.
    """
    endings[0], size = -1, 1
    for start in range(0, end, 64):
        bits = find_byte(text, start, delimiter) | find_byte(text, start, NEWLINE)
        bits &= ~Word(0) >> Word(max(start + 64 - end, 0))
        found = count_bits(bits)
        # In fixed steps, past the last bit too, as a loop of varying length is mispredicted.
        for step in range(0, found, 16):
            for n in range(16):
                endings[Word(size + step + n)] = start + lowest_bit(bits)
                bits &= bits - Word(1)
        size += found
    return size


@inlined
def marks_of(word: Word, byte: int) -> Word:
    """Its lowest byte that is not zero marks the first such byte of the word."""
    word ^= ONES * Word(byte)
    return (word - ONES) & ~word & HIGH_BITS


@inlined
def leading_digits(word: Word) -> int:
    """Of bytes from which "0" was taken."""
    return zero_bytes(((word & ~HIGH_BITS) + ONES * Word(128 - 10) | word) & HIGH_BITS)


@inlined
def number_of(digits: Word) -> int:
    """Each byte is from 0 to 9, and the lowest is the first digit."""
    value = digits * Word(10 << 8 | 1) >> Word(8) & Word(0x00FF_00FF_00FF_00FF)
    value = value * Word(100 << 16 | 1) >> Word(16) & Word(0x0000_FFFF_0000_FFFF)
    return np.int64(value * Word(10_000 << 32 | 1) >> Word(32))  # type: ignore[return-value]
