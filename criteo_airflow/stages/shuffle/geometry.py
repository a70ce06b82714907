"""How apply and reshard cut their tasks, from row counts alone. The estimates use it too.

Apply permutes a range of rows and cuts it into one slice per partition. The slices are as large
as if rows went to the partitions round-robin, going on where the previous range stopped. A
partition is its slice of every range, permuted again. The shuffled split is the partitions end
to end, and output shards are even cuts of that.
"""

from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from criteo_airflow.manifests.dataset import SplitName
from criteo_airflow.manifests.parsed import SHARD_ROWS
from criteo_airflow.manifests.plan import HELD_OUT_EVERY, DatasetPlan, SplitPlan
from criteo_airflow.stages.tasks import Shared

MIN_PARTITION_ROWS = 2 * SHARD_ROWS
# Partitions grow with the square root of the rows, to keep each read at up to this many rows.
SLICE_ROWS = 4096
DEFAULT_SHARD_ROWS = 1 << 19


def even_cuts(total: int, parts: int) -> list[int]:
    return [total * n // parts for n in range(parts + 1)]


def partition_count(rows: int) -> int:
    """A power of two, so that the cuts of power-of-two shard counts fall on its own."""
    partitions = 1
    while rows > partitions * max(MIN_PARTITION_ROWS, partitions * SLICE_ROWS):
        partitions *= 2
    return partitions


def range_rows(rows: int) -> int:
    """The rows of one apply task: about a partition, in whole parsed shards."""
    return -(-rows // partition_count(rows) // SHARD_ROWS) * SHARD_ROWS


def part_of_day(split: SplitPlan, rows: int) -> range:
    """The consecutive rows of a day from which a split takes its own."""
    return range(*(rows * percent // 100 for percent in split.percent))


def rows_taken(split: SplitPlan, part: range) -> int:
    held_out = -(-len(part) // HELD_OUT_EVERY)
    return {"all": len(part), "held out": held_out, "not held out": len(part) - held_out}[
        split.rows
    ]


class Range(NamedTuple):
    """What one apply task reads."""

    day: int  # its index among the split's days
    start: int  # within the day
    stop: int
    offset: int  # within the split's part of the day; a multiple of HELD_OUT_EVERY
    rows: int  # how many of them the split takes


def ranges_of(split: SplitPlan, day_rows: list[int]) -> list[Range]:
    """The apply tasks of a split whose days have so many rows each."""
    parts, total = [], 0
    for rows in day_rows:
        parts.append(part_of_day(split, rows)[: split.max_rows - total if split.max_rows else None])
        total += rows_taken(split, parts[-1])
    step = range_rows(total or 1) * (HELD_OUT_EVERY if split.rows == "held out" else 1)
    return [
        Range(day, own.start, own.stop, offset, taken)
        for day, part in enumerate(parts)
        for offset in range(0, len(part), step)
        if (taken := rows_taken(split, own := part[offset : offset + step]))
    ]


class Slice(NamedTuple):
    range: int
    number: int  # among its range's slices
    start: int
    rows: int


class Exchange(Shared):
    """Only training rows are shuffled. Any other range is one slice and one partition."""

    def __init__(self, split: SplitName, ranges: list[int]) -> None:
        self.split, self.shuffled = split, split == "train"
        self._starts = [0, *accumulate(ranges)]
        self.rows = self._starts[-1]
        self.cuts = (
            even_cuts(self.rows, partition_count(self.rows)) if self.shuffled else self._starts
        )
        self.partitions = len(self.cuts) - 1

    @cached_property
    def _slice_numbers(self) -> dict[int, int]:
        """Which slice of a range each partition gets. Those with an extra row come first."""
        by_size = sorted(range(self.partitions), key=lambda n: self.cuts[n] - self.cuts[n + 1])
        return {partition: number for number, partition in enumerate(by_size)}

    def _slice(self, range_: int, number: int) -> Slice:
        def rows_before(number: int) -> int:
            first, last = (
                position // self.partitions * number + min(position % self.partitions, number)
                for position in self._starts[range_ : range_ + 2]
            )
            return last - first

        start = rows_before(number)
        return Slice(range_, number, start, rows_before(number + 1) - start)

    def slices_of_range(self, range_: int) -> list[Slice]:
        if self.shuffled:
            return [self._slice(range_, number) for number in range(self.partitions)]
        return [Slice(range_, 0, 0, self._starts[range_ + 1] - self._starts[range_])]

    def slices_of_partition(self, partition: int) -> list[Slice]:
        if self.shuffled:
            return [
                self._slice(n, self._slice_numbers[partition]) for n in range(len(self._starts) - 1)
            ]
        return self.slices_of_range(partition)

    def shard_cuts(self, dataset: DatasetPlan) -> list[int]:
        """The first row of each output shard, and then the number of rows."""
        wanted = {"train": dataset.train_shards, "test": dataset.test_shards}.get(self.split)
        default = 1 << ((self.rows - 1) // DEFAULT_SHARD_ROWS).bit_length()
        return even_cuts(self.rows, wanted or default)

    def shard_groups(self, shards: int) -> list[range]:
        """The output shards of each reshard task."""
        return [range(*pair) for pair in pairwise(even_cuts(shards, min(shards, self.partitions)))]


class Packing:
    """Where each column lies in a record's 64-bit words. None straddles two."""

    def __init__(self, bits: list[int]) -> None:
        filled: list[int] = []
        self.places = np.zeros((len(bits), 3), np.uint64)  # word, shift and mask
        for column in sorted(range(len(bits)), key=lambda n: -bits[n]):
            width = max(bits[column], 1)
            word = next((n for n, used in enumerate(filled) if used + width <= 64), len(filled))
            if word == len(filled):
                filled.append(0)
            self.places[column] = word, filled[word], (1 << width) - 1
            filled[word] += width
        self.words = len(filled)
