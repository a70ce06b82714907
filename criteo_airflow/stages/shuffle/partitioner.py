"""One task of the apply stage, which turns a range of raw rows into a file of slices."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from criteo_airflow import progress
from criteo_airflow.manifests.dataset import SplitName
from criteo_airflow.manifests.parsed import Span, rows_in
from criteo_airflow.manifests.plan import HELD_OUT_EVERY, SplitPlan
from criteo_airflow.schema import FIRST_HASH, MISSING_DENSE
from criteo_airflow.stages.history.across_days import history_by_span
from criteo_airflow.stages.history.aggregates import hashed_ids_of
from criteo_airflow.stages.history.tables import Tables
from criteo_airflow.stages.shards.codec import (
    Codes,
    Column,
    Words,
    count_of,
)
from criteo_airflow.stages.shards.cuts import SpanReader
from criteo_airflow.stages.shuffle.geometry import Exchange, Packing
from criteo_airflow.stages.shuffle.records import pack, permutation, scatter
from criteo_airflow.stages.tasks import Shared, TaskResult
from criteo_airflow.stages.values.lookup import ValueLookup
from criteo_airflow.storage.files import checksummed, write_file
from criteo_airflow.storage.store import Store


class Ids(Protocol):
    def ids(self, feature: int, hashes: Words, counts: Words) -> tuple[Words, int]:
        """The id of each hash, and the sum of the counts of those that have none."""


class Applied(TaskResult):
    split: SplitName
    clicks: int
    unknown: list[int]


class RangeRows(NamedTuple):
    """A range's rows in the store. The split takes all, the held-out ones or the others."""

    day: int
    spans: list[Span]
    split: SplitPlan
    offset: int
    rows: int
    # With --keep-negatives: how many non-clicks the split has here, and how many of them it keeps.
    negatives: int = 0
    kept_negatives: int = 0
    day_0: int | None = None  # in days since 1970, if the rows' own dates decide their history

    def taken(self) -> Iterator[tuple[Span, NDArray[np.intp] | None]]:
        """Each span, with the places of the rows that are taken from it, or None for all."""
        if self.split.rows == "all":
            yield from ((span, None) for span in self.spans)
            return
        held_out, start = _held_out(self.offset, rows_in(self.spans)), 0
        for span in self.spans:
            first, last = np.searchsorted(held_out, [start, start + span.rows])
            places = held_out[first:last] - start
            if self.split.rows == "not held out":
                places = np.delete(np.arange(span.rows), places)
            yield span, places
            start += span.rows


@dataclass(frozen=True)
class Partitioner(Shared):
    store: Store
    folder: str
    lookup: Callable[[Span], Ids] | ValueLookup
    features: int  # categorical ones
    tables: Tables | None
    packing: Packing
    seed: int
    dense_shift: int

    @cached_property
    def spans(self) -> SpanReader:
        return SpanReader(self.store)

    def partition(self, exchange: Exchange, number: int, part: RangeRows) -> Applied:
        split, rows, clicks = exchange.split, part.rows, 0
        places = np.arange(rows, dtype=np.uint32)
        if exchange.shuffled:
            places = permutation(rows, self.seed, f"range {number}")
        records = np.empty((rows, self.packing.words), np.uint64)
        unknown = np.zeros(self.features, np.int64)
        keeps = permutation(part.negatives, self.seed, f"negatives {number}") < part.kept_negatives
        by_span = []
        if self.tables and part.day_0 is not None:
            by_span = history_by_span(self.store, self.tables, part.spans, part.day_0)
        read = self.spans.each(part.spans)
        for span, taken in part.taken():
            raw, hashes = next(read)
            if part.negatives:
                taken, keeps = _sampled(raw[0], taken, keeps)
            raw = [_only(column, taken, keep_values=bool(hashes)) for column in raw]
            size, clicks = len(raw[0].codes), clicks + count_of(raw[0], 1)
            words = np.zeros((self.packing.words, size), np.uint64)
            if by_span:
                own_rows = (np.arange(size) if taken is None else taken).astype(np.uint32)
                history: Iterable[tuple[Words, Codes]] = zip(by_span.pop(0), repeat(own_rows))
            else:
                history = self._history_columns(part.day, raw)
            if isinstance(self.lookup, ValueLookup):
                columns = self.lookup.output_columns(span.shard, raw, hashes, unknown, history)
            else:
                columns = output_columns(raw, self.lookup(span), unknown, history, self.dense_shift)
            for (values, codes), (word, shift, _) in zip(columns, self.packing.places, strict=True):
                pack(values, codes, shift, words[word])
            scatter(words, places[:size], records)
            places = places[size:]
            progress.advance(size)
        slices = (records[each.start :][: each.rows] for each in exchange.slices_of_range(number))
        chunks = (chunk for each in slices for chunk in checksummed(each.reshape(-1)))
        path = f"{self.folder}/{split}-{number:05}.slices"
        file = write_file(self.store, path, chunks, rows, wait=False)
        return Applied(
            files=[file], rows=rows, split=split, clicks=clicks, unknown=unknown.tolist()
        )

    def _history_columns(self, day: int, raw: list[Column]) -> Iterator[tuple[Words, Codes]]:
        if self.tables:
            history = self.tables.history
            for feature in history.features:
                ids, codes = hashed_ids_of(
                    [raw[n] for n in history.columns_of(feature)], history.modulus
                )
                for values in self.tables.of(feature, day).values(ids):
                    yield values, codes


def output_columns(
    raw: list[Column],
    lookup: Ids,
    unknown: NDArray[np.int64],
    history: Iterable[tuple[Words, Codes]] = (),
    dense_shift: int = 0,
) -> Iterator[tuple[Words, Codes]]:
    """Each output column, as values and every row's index into them.

    Adds the rows whose token has no id to `unknown`, by feature.
    """
    yield raw[0].values, raw[0].codes
    for values, _, codes in raw[1:FIRST_HASH]:
        known = np.where(values == MISSING_DENSE, 0, values.view(np.int32))
        yield np.maximum(known, -dense_shift).view(np.uint32) + np.uint32(dense_shift), codes
    yield from history
    for feature, (hashes, counts, codes) in enumerate(raw[FIRST_HASH:]):
        ids, lacking = lookup.ids(feature, hashes, counts)
        unknown[feature] += lacking
        yield ids, codes


def _sampled(
    labels: Column, taken: NDArray[np.intp] | None, keeps: NDArray[np.bool_]
) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """`keeps` says which of the coming non-clicks stay. Returns the rows, and the rest of it."""
    rows = np.arange(len(labels.codes)) if taken is None else taken
    stays = (labels.values == 1).take(labels.codes[rows])
    negatives = np.flatnonzero(~stays)
    stays[negatives] = keeps[: len(negatives)]
    return rows[stays], keeps[len(negatives) :]


def _only(column: Column, rows: NDArray[np.intp] | None, keep_values: bool) -> Column:
    """With few rows it is quicker to look up each row than each value, unless text goes with it."""
    if rows is None:
        return column
    codes = column.codes.take(rows)
    if len(codes) < len(column.values) and not keep_values:
        places = np.arange(len(codes), dtype=codes.dtype)
        return Column(column.values.take(codes), np.ones(len(codes), np.uint32), places)
    counts = np.bincount(codes, minlength=len(column.values)).astype(np.uint32)
    return Column(column.values, counts, codes)


def _held_out(start: int, rows: int) -> NDArray[np.intp]:
    """One row of each group, at a place that varies, as logs often repeat at a fixed period."""
    firsts = np.arange(0, rows, HELD_OUT_EVERY)
    draws = (firsts + start).astype(np.uint64)
    for _ in range(2):
        draws *= np.uint64(0x9E37_79B9_7F4A_7C15)
        draws ^= draws >> np.uint64(32)
    return firsts + (draws >> np.uint64(1)).astype(np.intp) % np.minimum(
        rows - firsts, HELD_OUT_EVERY
    )
