"""Writes eight decimal digits at once."""

import functools

import numpy as np
from numpy.typing import NDArray

from criteo_airflow.jit import inlined

Digits = NDArray[np.uint32]
Word = np.uint64

ASCII_ZEROS = Word(0x3030_3030_3030_3030)


@functools.cache
def digit_table() -> Digits:
    """The text of every four digits."""
    digits = np.arange(10_000)[:, None] // [1000, 100, 10, 1] % 10 + ord("0")
    return digits.astype(np.uint8).view(np.uint32).ravel()


@inlined
def eight_digits(value: int, digits: Digits) -> Word:
    high = Word(value) // Word(10_000)
    return Word(digits[high]) | Word(digits[Word(value) - high * Word(10_000)]) << Word(32)
