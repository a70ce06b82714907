"""Writes floats as decimal text, a word at a time."""

import numpy as np
from numpy.typing import NDArray

from criteo_airflow.digits import ASCII_ZEROS, Digits, eight_digits
from criteo_airflow.jit import inlined, kernel, store_word, top_zero_bytes

Bytes = NDArray[np.uint8]
Word = np.uint64

POINT, ZERO, MINUS, LETTER_E = b".0-e"
MAX_BYTES = 15  # as in -1.23456789e-38
_LOWEST = -60
_POWERS = 10.0 ** np.arange(_LOWEST, -_LOWEST)
# By a float's exponent bits: a little under half the gap to its neighbours.
_HALF_GAPS = 0.999 * 2.0 ** (np.maximum(np.arange(256), 1) - 151)


@inlined
def power(exponent: int) -> float:
    return _POWERS[Word(exponent - _LOWEST)]


@kernel
def to_decimal(floats: NDArray[np.uint32], decimals: NDArray[np.int64]) -> None:
    """Gives finite floats nine digits, of which as many end in zeros as still read back the same.

    A decimal holds them in its low half, then the power of ten of the first, and the sign.
    """
    for n in range(len(floats)):
        bits = np.uint32(floats[n] & 0x7FFF_FFFF)
        value = np.float64(bits.view(np.float32))
        binary = np.int64(np.float64(value if bits else 1.0).view(np.uint64) >> Word(52)) - 1023
        exponent = binary * 1233 >> 12
        exponent += value >= power(exponent + 1)
        scale = power(8 - exponent)
        exact = value * scale
        # Below a power of two, the gap is half as wide.
        room = _HALF_GAPS[bits >> 23] * scale * (1.0 if bits & 0x7F_FFFF else 0.5)
        rounded = np.rint(exact)
        for step, share in ((10.0, 0.1), (100.0, 0.01), (1000.0, 0.001)):
            shorter = np.rint(exact * share) * step
            rounded = shorter if abs(shorter - exact) < room else rounded
        if rounded == 1e9:
            rounded, exponent = 1e8, exponent + 1
        decimals[n] = np.int64(rounded) | exponent - _LOWEST << 32 | floats[n] >> 31 << 40


@inlined
def format_decimal(decimal: int, digits: Digits, text: Bytes, end: int) -> int:
    """Returns where the text ends. It may overwrite 8 bytes after MAX_BYTES."""
    text[Word(end)] = MINUS
    end += decimal >> 40
    exponent = (decimal >> 32 & 0xFF) + _LOWEST
    first = (decimal & 0xFFFF_FFFF) // 100_000_000
    rest = eight_digits((decimal & 0xFFFF_FFFF) - first * 100_000_000, digits)
    is_plain = -4 <= exponent < 8
    whole = max(exponent, 0) if is_plain else 0  # digits between the first and the point
    zeros = max(-exponent, 0) if is_plain else 0  # before the first digit
    start, after = end + zeros + (zeros > 0), end + zeros + whole + 2
    store_word(text, end, ASCII_ZEROS)
    text[Word(start)] = ZERO + first
    store_word(text, start + 1, rest)
    store_word(text, after, rest >> Word(8 * whole))
    text[Word(end + whole + 1)] = POINT
    end = after + max(8 - top_zero_bytes(rest ^ ASCII_ZEROS) - whole, zeros == 0)
    if not is_plain:
        text[end], text[end + 1] = LETTER_E, MINUS
        end += 3 + (exponent < 0)
        text[end - 2], text[end - 1] = ZERO + abs(exponent) // 10, ZERO + abs(exponent) % 10
    return end
