"""The reshard stage: gathers each partition, permutes it again and writes even shards."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from criteo_airflow import progress
from criteo_airflow.formats.catalog import FORMATS
from criteo_airflow.formats.layout import FileColumns
from criteo_airflow.manifests.dataset import DatasetManifest, Split
from criteo_airflow.manifests.exchange import ExchangeManifest
from criteo_airflow.manifests.plan import DatasetPlan, Plan
from criteo_airflow.manifests.vocabulary import VocabularyManifest
from criteo_airflow.stages.pending import needs_dataset
from criteo_airflow.stages.shuffle.geometry import Exchange, Packing
from criteo_airflow.stages.shuffle.records import Order, Records, permutation, unpack
from criteo_airflow.stages.tasks import Output, Shared, Task, TaskResult
from criteo_airflow.storage.files import (
    CHECKSUM_BYTES,
    StoredFile,
    read_checksummed,
    size_of,
    write_files,
)
from criteo_airflow.storage.outputs import Work
from criteo_airflow.storage.store import Store


def outputs(plan: Plan) -> list[Output]:
    if not needs_dataset(plan):
        return []
    store, folder = plan.store, DatasetManifest.folder_of(plan.dataset.key)
    applied = ExchangeManifest.get(store, plan.exchange.key)
    vocabulary = VocabularyManifest.get(store, plan.vocabulary.key)
    columns = FileColumns.of(plan.row_schema, plan.exchange.history)
    writers = _writers(plan, applied, columns)
    tasks = [task for writer in writers for task in writer.tasks()]

    def manifest(results: list[TaskResult], work: Work) -> DatasetManifest:
        written = {file.path: file for result in results for file in result.files}
        shards = {
            each.exchange.split: [[written[p] for p in each.paths(n)] for n in range(each.shards)]
            for each in writers
        }
        splits = {
            split: Split(
                **partitioned.model_dump(exclude={"ranges"}),
                shards=list(map(_as_shard, shards[split])),
            )
            for split, partitioned in applied.splits.items()
        }
        return DatasetManifest(
            key=plan.dataset.key,
            work=work,
            format=plan.dataset.format,
            recipe=plan.settings.recipe,
            modulus=vocabulary.modulus,
            min_count=vocabulary.min_count,
            seed=plan.exchange.seed,
            keep_negatives=plan.exchange.keep_negatives,
            vocabulary=vocabulary.key,
            vocab_sizes=vocabulary.sizes,
            dense_columns=columns.dense,
            row_schema=plan.row_schema,
            history=plan.exchange.history,
            days=applied.days,
            leaks=applied.leaks,
            train=splits["train"],
            validation=splits.get("validation"),
            test=splits["test"],
            shard_files={
                _as_shard(files).path: files for files in chain(*shards.values()) if len(files) > 1
            },
            stages=applied.stages | {"apply": applied.work},
        )

    return [Output(folder, tasks, TaskResult, manifest, applied.work.rows, syncs_early=True)]


def _writers(plan: Plan, applied: ExchangeManifest, columns: FileColumns) -> list["SplitWriter"]:
    writers: list[SplitWriter] = []
    shared = plan.store, plan.dataset, plan.exchange.seed, applied.bits, columns
    for split, partitioned in applied.splits.items():
        exchange = Exchange(split, [file.rows for file in partitioned.ranges])
        cuts, before = exchange.shard_cuts(plan.dataset), sum(each.shards for each in writers)
        writers.append(SplitWriter(*shared, exchange, partitioned.ranges, cuts, before))
    return writers


def _as_shard(files: list[StoredFile]) -> StoredFile:
    if len(files) == 1:
        return files[0]
    pattern = files[0].path.rpartition("_")[0] + "_*"
    return StoredFile(path=pattern, size=sum(map(size_of, files)), checksum="", rows=files[0].rows)


@dataclass(frozen=True)
class SplitWriter(Shared):
    store: Store
    dataset: DatasetPlan
    seed: int
    bits: list[int]
    columns: FileColumns
    exchange: Exchange
    ranges: list[StoredFile]
    cuts: list[int]
    shards_before: int  # in the earlier splits

    @property
    def shards(self) -> int:
        return len(self.cuts) - 1

    def tasks(self) -> Iterator[Task]:
        for group in self.exchange.shard_groups(self.shards):
            rows = self.cuts[group.stop] - self.cuts[group.start]
            yield Task(f"{self.exchange.split}-{group.start:05}", rows, partial(self.write, group))

    def paths(self, shard: int) -> list[str]:
        output, folder = FORMATS[self.dataset.format], DatasetManifest.folder_of(self.dataset.key)
        names = [f"day_{self.shards_before + shard}_{array}" for array in output.arrays]
        names = names or [f"{self.exchange.split}/part-{shard:05}-of-{self.shards:05}"]
        return [f"{folder}/{name}{output.suffix}" for name in names]

    def write(self, group: range) -> TaskResult:
        cuts, output = self.cuts, FORMATS[self.dataset.format]
        sequence = Sequence(self.store, self.seed, self.exchange, self.ranges, Packing(self.bits))
        files = []
        for n in group:
            rows = cuts[n + 1] - cuts[n]
            blocks = sequence.blocks(cuts[n], cuts[n + 1], output.block_rows)
            chunks = chain(output.headers(rows, self.columns), output.encode(blocks, self.columns))
            files += write_files(self.store, self.paths(n), chunks, rows, wait=False)
        return TaskResult(files=files, rows=cuts[group.stop] - cuts[group.start])


class Sequence:
    """A split's rows in their final order. It holds one partition at a time."""

    def __init__(
        self,
        store: Store,
        seed: int,
        exchange: Exchange,
        ranges: list[StoredFile],
        packing: Packing,
    ) -> None:
        self._store, self._seed = store, seed
        self._exchange, self._ranges, self._packing = exchange, ranges, packing
        self._held: dict[int, tuple[Records, Order]] = {}
        most_rows = int(np.diff(exchange.cuts).max())
        self._buffer = np.empty(most_rows * packing.words, np.uint64)

    def blocks(self, start: int, stop: int, block_rows: int) -> Iterator[NDArray[np.uint32]]:
        """Rows start..stop as [column, row]. Each block is overwritten by the next."""
        cuts, places = self._exchange.cuts, self._packing.places
        words = np.empty((self._packing.words, block_rows), np.uint64)
        columns = np.empty(len(places) * block_rows, np.uint32)
        while start < stop:
            partition = bisect_right(cuts, start) - 1
            records, order = self._partition(partition)
            order = order[start - cuts[partition] :][: min(stop - start, block_rows)]
            block = columns[: len(places) * len(order)].reshape(len(places), -1)
            unpack(records, order, places, words, block)
            yield block
            start += len(order)
            progress.advance(len(order))

    def _partition(self, partition: int) -> tuple[Records, Order]:
        if partition not in self._held:
            width, rows, reads = self._packing.words, 0, []
            for piece in self._exchange.slices_of_partition(partition):
                if piece.rows:
                    offset = piece.start * width * 8 + piece.number * CHECKSUM_BYTES
                    target = self._buffer[rows * width : (rows + piece.rows) * width]
                    reads.append((self._ranges[piece.range].path, offset, target))
                    rows += piece.rows
            self._store.map(
                lambda read: read_checksummed(self._store, *read),
                reads,
                lambda read: read[2].nbytes,
            )
            order = np.arange(rows, dtype=np.uint32)
            if self._exchange.shuffled:
                # This text seeds the row order, so it must not change.
                order = permutation(rows, self._seed, f"bucket {partition}")
            self._held = {partition: (self._buffer[: rows * width].reshape(rows, width), order)}
        return self._held[partition]
