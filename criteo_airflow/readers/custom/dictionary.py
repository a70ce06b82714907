"""Gives each distinct value of a column a code, and keeps its text once."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from criteo_airflow.readers.custom import kernels
from criteo_airflow.readers.custom.columns import Cells, Coded
from criteo_airflow.readers.custom.faults import Faults
from criteo_airflow.readers.custom.hashing import texts_of
from criteo_airflow.readers.custom.rows import Category, Texts


class Dictionary:
    def __init__(self, most_values: int) -> None:
        self.count = 0
        self._slots = np.zeros(1 << (2 * most_values).bit_length(), np.uint32)
        self._hashes = np.empty(most_values, np.uint64)
        self._offsets = np.zeros(most_values + 1, np.int64)
        self._text = np.empty(0, np.uint8)

    @property
    def text_bytes(self) -> int:
        return int(self._offsets[self.count])

    @property
    def values(self) -> Texts:
        count = self.count
        return Texts(
            self._hashes[:count], self._offsets[: count + 1], self._text[: self.text_bytes]
        )

    def encode(self, cells: Cells | Coded, codes: NDArray[np.uint32], faults: Faults) -> None:
        if isinstance(cells, Coded):
            count = len(cells.values)
            value_codes, value_faults = np.zeros(count, np.uint32), np.zeros(count, np.uint8)
            self.encode(cells.values, value_codes, value_faults)
            kernels.spread(value_codes, value_faults, cells.indices, codes, faults)
            return
        used = self.text_bytes
        if len(self._text) < (room := used + len(cells.text) + 8):
            self._text, before = np.empty(2 * room, np.uint8), self._text
            self._text[:used] = before[:used]
        table = (self._slots, self._hashes, self._offsets, self._text, self.count)
        scratch = np.empty(len(cells), np.uint64)
        self.count = kernels.encode_cells(
            cells.text, cells.starts, cells.ends, scratch, *table, codes, faults
        )

    def truncate(self, count: int) -> None:
        """Forgets the later values. No earlier one had to probe past their slots."""
        if count < self.count:
            self._slots[self._slots > count if count else slice(None)] = 0
            self.count = count


def distinct(cells: Cells, faults: Faults) -> tuple[list[str], NDArray[np.uint32]]:
    """The values and each cell's index among them. Cells that are not text count as empty."""
    dictionary, codes = Dictionary(len(cells) + 1), np.zeros(len(cells), np.uint32)
    dictionary.encode(Cells.of([""]), np.zeros(1, np.uint32), np.zeros(1, np.uint8))
    dictionary.encode(cells, codes, faults)
    return decoded(dictionary.values), codes


def decoded(values: Texts) -> list[str]:
    text = values.text.tobytes()
    return [text[start:stop].decode() for start, stop in pairwise(values.offsets.tolist())]


def numbered(numbers: NDArray[np.int64]) -> Category:
    """A category of small numbers, whose values are their decimal text."""
    is_used = np.bincount(numbers) > 0
    codes = (np.cumsum(is_used) - 1).astype(np.uint32)[numbers]
    return Category(texts_of(map(str, np.flatnonzero(is_used))), codes)
