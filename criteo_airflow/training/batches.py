"""Streams a data set's rows as batches, in memory that does not grow with the rows.

One thread cuts the shards into pieces, while others check the next shards' checksums, decode the
pieces and shuffle the windows. Results are taken in order, so any number of threads
gives the same batches.
"""

import itertools
import math
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from criteo_airflow.errors import Damaged
from criteo_airflow.formats.layout import Piece
from criteo_airflow.formats.reader import open_shard, pieces_of
from criteo_airflow.jit import AHEAD, kernel, prefetch
from criteo_airflow.manifests.dataset import DatasetManifest, SplitName
from criteo_airflow.schema import Batch
from criteo_airflow.storage.files import StoredFile, size_of
from criteo_airflow.storage.records import REMEDY
from criteo_airflow.storage.store import Store

WINDOW_ROWS = 1 << 16
WINDOW_BYTES = 16 << 20  # wide rows have smaller windows
WINDOWS_AT_ONCE = 2

Result = TypeVar("Result")


def training_batches(
    store: Store,
    dataset: DatasetManifest,
    batch_size: int,
    seed: int,
    first_step: int = 0,
    threads: int = 1,
    steps: int | None = None,
) -> Iterator[Batch]:
    """Epoch after epoch from `first_step` on. Each has every row once, and may end short.

    The shards are shuffled already. Each epoch takes them in a new order and permutes the rows
    within windows, so that a step's batch follows from the seed and the step alone. No shard is
    fetched that only steps after the first `steps` would need.
    """
    steps_per_window = math.ceil(_window_rows(dataset) / batch_size)
    window_rows = steps_per_window * batch_size
    epoch_steps = math.ceil(dataset.train.rows / batch_size)
    first_epoch, step = divmod(first_step, epoch_steps)
    first_window, skipped = divmod(step, steps_per_window)

    def windows(first: int) -> Iterator[Piece]:
        for epoch in itertools.count(first_epoch):
            order = np.random.default_rng([seed, epoch]).permutation(len(dataset.train.shards))
            shards = [dataset.train.shards[n] for n in order]
            if steps is not None:
                if (left := steps - epoch * epoch_steps) <= 0:
                    return
                shards = _first(shards, math.ceil(left / steps_per_window) * window_rows)
            rows = _rows(store, dataset, shards, threads, first * window_rows)
            for number, parts in enumerate(_grouped(rows, window_rows), first):
                yield partial(_shuffled, parts, [seed, epoch, number + 1])
            first = 0

    for window in ahead(_in_order(windows(first_window), min(threads, WINDOWS_AT_ONCE))):
        yield from _cut(window, batch_size, skipped * batch_size)
        skipped = 0


def evaluation_batches(
    store: Store,
    dataset: DatasetManifest,
    batch_size: int,
    split: SplitName = "test",
    threads: int = 1,
) -> Iterator[Batch]:
    """Every row of a split, in order."""
    window_rows = math.ceil(_window_rows(dataset) / batch_size) * batch_size
    rows = _rows(store, dataset, dataset.split(split).shards, threads)
    for window in ahead(map(_joined, _grouped(rows, window_rows))):
        yield from _cut(window, batch_size)


def training_sample(store: Store, dataset: DatasetManifest) -> Batch:
    """The first training rows, which are a fair sample because they are shuffled."""
    rows = WINDOW_ROWS // 4
    return _joined(next(_grouped(_rows(store, dataset, _first(dataset.train.shards, rows)), rows)))


def _first(shards: list[StoredFile], rows: int) -> list[StoredFile]:
    """Those that hold the first so many rows."""
    return shards[: bisect_left(list(itertools.accumulate(each.rows for each in shards)), rows) + 1]


def _window_rows(dataset: DatasetManifest) -> int:
    return min(WINDOW_ROWS, WINDOW_BYTES // (4 * len(dataset.column_names)))


def _rows(
    store: Store,
    dataset: DatasetManifest,
    shards: list[StoredFile],
    threads: int = 1,
    skip: int = 0,
) -> Iterator[Batch]:
    first = 0
    while first < len(shards) and skip >= shards[first].rows:
        first, skip = first + 1, skip - shards[first].rows
    for rows in _checked(store, dataset, shards[first:], threads):
        if skip < len(rows.labels):
            yield _picked(rows, slice(skip, None))
        skip = max(skip - len(rows.labels), 0)


def _checked(
    store: Store, dataset: DatasetManifest, shards: list[StoredFile], threads: int
) -> Iterator[Batch]:
    limits = np.array(dataset.id_limits, np.uint32)

    def damaged(shard: StoredFile, found: str) -> Damaged:
        return Damaged(f"{store.address(shard.path)} {found}. {REMEDY}")

    def decode(shard: StoredFile, piece: Piece | None) -> tuple[StoredFile, Batch | None]:
        rows = piece() if piece else None
        # In the one table, an id out of range would silently be another feature's.
        if rows and _any_outside(rows.ids.view(np.uint32), limits):
            raise damaged(shard, "holds an id outside its vocabulary")
        return shard, rows

    # A local file is cheap to read twice. A bucket's stays in memory, so few are opened ahead.
    opened = partial(open_shard, store, dataset, hold=not store.is_local)
    files = (
        _in_order((partial(opened, shard) for shard in shards), threads)
        if store.is_local
        else store.ahead(opened, shards, size_of)
    )
    decoders = (
        partial(decode, shard, piece)
        for shard, file in zip(shards, files, strict=True)
        for piece in itertools.chain(pieces_of(store, dataset, shard, file), [None])
    )
    count = 0
    for shard, rows in _in_order(decoders, threads):
        if rows:
            count += len(rows.labels)
            yield rows
        elif count != shard.rows:
            raise damaged(shard, f"holds {count:,} rows instead of {shard.rows:,}")
        else:
            count = 0


@kernel
def _any_outside(ids: NDArray[np.uint32], limits: NDArray[np.uint32]) -> bool:
    found = False
    for row in range(len(ids)):
        for column in range(len(limits)):
            found |= ids[row, column] >= limits[column]
    return found


def _grouped(batches: Iterable[Batch], size: int) -> Iterator[list[Batch]]:
    """The same rows, `size` at a time, without copying them."""
    held: list[Batch] = []
    count = 0
    for batch in batches:
        while count + len(batch.labels) >= size:
            yield [*held, _picked(batch, slice(size - count))]
            batch = _picked(batch, slice(size - count, None))
            held, count = [], 0
        held.append(batch)
        count += len(batch.labels)
    if count:
        yield held


def _shuffled(parts: list[Batch], seed: list[int]) -> Batch:
    places = np.random.default_rng(seed).permutation(sum(len(each.labels) for each in parts))
    window = Batch._make(np.empty((len(places), *each.shape[1:]), each.dtype) for each in parts[0])
    for labels, dense, ids in parts:
        own, places = places[: len(labels)], places[len(labels) :]
        window.labels[own] = labels
        _scatter(dense.view(np.int32), own, window.dense.view(np.int32))
        _scatter(ids, own, window.ids)
    return window


@kernel
def _scatter(rows: NDArray[Any], places: NDArray[np.int64], window: NDArray[Any]) -> None:
    for row in range(len(places)):
        coming = window[places[min(row + AHEAD, len(places) - 1)]]
        for column in range(0, len(coming) + 15, 16):
            prefetch(coming, column)
        source, target = rows[row], window[places[row]]
        for column in range(len(source)):
            target[column] = source[column]


def _cut(window: Batch, size: int, first: int = 0) -> Iterator[Batch]:
    return (_picked(window, slice(n, n + size)) for n in range(first, len(window.labels), size))


def _picked(batch: Batch, rows: slice) -> Batch:
    return Batch(batch.labels[rows], batch.dense[rows], batch.ids[rows])


def _joined(batches: list[Batch]) -> Batch:
    return Batch(*map(np.concatenate, zip(*batches, strict=True)))


def _in_order(calls: Iterator[Callable[[], Result]], threads: int) -> Iterator[Result]:
    """Makes a few calls ahead. A failure is raised in its turn, also one of `calls` itself."""
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        while True:
            try:
                pending.append(pool.submit(next(calls)))
            except Exception as error:
                yield from (each.result() for each in pending)
                if isinstance(error, StopIteration):
                    return
                raise
            if len(pending) > threads:
                yield pending.popleft().result()


def ahead(batches: Iterator[Result]) -> Iterator[Result]:
    """Reads the next batch while the caller works on this one."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = reader.submit(next, batches, None)
            yield batch
