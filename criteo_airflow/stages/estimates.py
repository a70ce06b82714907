"""What a plan will cost in an empty store, from the sizes of its source files.

Tasks and files are counted by the code that cuts them. Seconds per row are measured on rows like
Criteo's, and so are bytes, unless a sample of a custom schema's rows gives them.
Requests are those that Cloud Storage gets.
"""

import math
from bisect import bisect_left, bisect_right
from itertools import chain, pairwise
from typing import Any, NamedTuple

from criteo_airflow.errors import CriteoError
from criteo_airflow.formats.catalog import FORMATS
from criteo_airflow.manifests.parsed import SHARD_ROWS
from criteo_airflow.manifests.plan import Day, Plan, SourceFile
from criteo_airflow.readers.pieces import Piece, pieces_of
from criteo_airflow.schema import COLUMN_NAMES, Feature
from criteo_airflow.sources.parallel import CONNECTIONS
from criteo_airflow.stages import costs
from criteo_airflow.stages.bottlenecks import cap_by_files, cap_by_shards
from criteo_airflow.stages.costs import Cost, Job, Round, cpu, in_turn, reads, writes
from criteo_airflow.stages.fetch import is_read_in_place, is_remote
from criteo_airflow.stages.shuffle.geometry import Exchange
from criteo_airflow.stages.sizes import TOKEN_BYTES, Profile, Sizes, is_compressed_text, peak_bytes
from criteo_airflow.stages.vocab.lookup import table_shape
from criteo_airflow.stages.vocab_costs import ParsedDay, VocabCosts
from criteo_airflow.storage.buckets import PART_SIZE
from criteo_airflow.storage.reading import BLOCK_BYTES, COLUMN_BYTES

# From 10 million generated rows, gzipped, in a local store. Reshard's depends on the format.
PARSE_NS_PER_ROW, APPLY_NS_PER_ROW = 550, 150
LOAD_NS_PER_ID = 30
CUSTOM_SCHEMA_COST = 3  # of a column, against one of Criteo's
# Apply reads and looks up a row before --keep-negatives can leave it out.
APPLY_SHARE_BEFORE_SAMPLING = 0.77

PROCESS_BYTES = 400_000_000  # Python, Beam, Numba, Arrow and the bucket's client
PARSED_SHARD_BYTES = 5_000  # its entry in a manifest, once loaded
UPLOAD_BYTES = 4 * PART_SIZE  # a part, and the copies made on its way out
TRANSFER_BYTES = 180_000_000  # what is read ahead or not yet sent, and kept by the allocator
PARSER_BYTES = 100_000_000  # a shard's columns and the reader's buffers

# Before and after its tasks, a job looks for its input and finished work, and publishes its output.
JOB_REQUESTS, HISTORY_REQUESTS = 10, 3  # the latter for each day of a history feature
DAY_REQUESTS = {"download": 5, "rebalance": 8, "vocab": 3, "apply": 2, "reshard": 0}


class Stage(NamedTuple):
    stage: str
    tasks: int
    files: int
    stored_bytes: int
    requests: int
    memory_bytes: int  # of one worker process
    cpu_hours: float
    wall_seconds: float
    waiting_seconds: float  # the part of that which is spent on the network


class Estimate:
    def __init__(self, plan: Plan, profile: Profile | None = None) -> None:
        self._plan, self._schema, self._profile = plan, plan.row_schema, profile or Profile()
        self._sources = list({day.raw_key: day for day in plan.days}.values())
        for day in self._sources:
            if not self._profile.estimate_rows(day) and day.files[0].size is None:
                raise CriteoError(
                    f"The source does not tell the size of {day.files[0].address}. Give "
                    "--max-rows-per-day to plan for that many rows."
                )
        self._sizes, self._history = Sizes(plan, self._profile), plan.exchange.history
        self._exchanges = [Exchange(*each) for each in self._sizes.ranges.items()]
        self._pieces = {day.raw_key: self._pieces_of(day) for day in self._sources}
        self._shards = {
            key: sum(_shards_of(rows) for _, rows in pieces) for key, pieces in self._pieces.items()
        }
        self._parsed_shards = sum(self._shards.values())
        self._aggregates = len(self._history.features) * len(plan.days) if self._history else 0
        self._is_local = plan.settings.runner == "local"
        self._in_bucket, self._slots = "://" in plan.settings.store, costs.slots(plan.settings)
        # Other runners' workers take one task each.
        self._at_once = self._slots if self._is_local else 1

    def summary(self) -> dict[str, Any]:
        stages = [self._fetch(), self._rebalance(), self._vocab(), self._apply(), self._reshard()]
        stored = [stage.stored_bytes for stage in stages]
        return {
            "days": len(self._plan.days),
            **{f"{each.split}_rows": each.rows for each in self._exchanges},
            **{f"{each.split}_shards": len(self._cuts(each)) - 1 for each in self._exchanges},
            "stored_bytes": sum(stored),
            "peak_stored_bytes": peak_bytes(*stored, clean=self._plan.settings.clean),
            "requests": sum(stage.requests for stage in stages),
            "worker_memory_bytes": max(stage.memory_bytes for stage in stages),
            "cpu_hours": sum(stage.cpu_hours for stage in stages),
            "tasks_at_once": self._slots,
            "wall_seconds": sum(stage.wall_seconds for stage in stages),
            "waiting_seconds": sum(stage.waiting_seconds for stage in stages),
            "stages": [stage._asdict() for stage in stages],
            "warnings": self._caps(),
        }

    def _cuts(self, exchange: Exchange) -> list[int]:
        return exchange.shard_cuts(self._plan.dataset)

    def _pieces_of(self, day: Day) -> list[tuple[Piece[SourceFile], int]]:
        """The tasks that parse the day's files, each with its rows."""
        if day.max_parsed_rows or day.files[0].size is None:
            sizes = zip(day.files, self._profile.sizes_read(day), strict=False)
            files = [file.model_copy(update={"size": size}) for file, size in sizes]
            return [(Piece(files), self._profile.day_rows(day) * day.parts)]
        # Rebalance looks into a large file to see if tasks can share it. Here its name must do.
        is_criteo = self._schema.is_criteo
        pieces = pieces_of(day.files, lambda file: is_criteo and not is_compressed_text(file))
        return [(p, sum(map(self._profile.rows_of, p.files)) // p.share.of) for p in pieces]

    def _caps(self) -> list[str]:
        pieces = [(piece, day) for day in self._sources for piece, _ in self._pieces[day.raw_key]]
        shards, partitions = self._plan.dataset.train_shards, self._exchanges[0].partitions
        if self._plan.settings.preset == "torchrec-terabyte":  # whose reader wants just so many
            shards = None
        return cap_by_files(pieces, self._slots) + cap_by_shards(shards, partitions, self._slots)

    def _stage(self, name: str, work: Job, files: int, size: int, memory: int) -> Stage:
        total, seconds = work.total, work.seconds(self._in_bucket, with_waiting=self._in_bucket)
        cpu_hours = total.busy_seconds(self._in_bucket) / 3600
        waiting = seconds - work.seconds(self._in_bucket, with_waiting=False)
        requests = round(total.requests)
        return Stage(name, work.tasks, files, size, requests, memory, cpu_hours, seconds, waiting)

    def _job(self, name: str, rounds: list[Round], files: int, size: int, memory: int) -> Stage:
        tasks = sum(map(len, rounds))
        # A task stores its result, which this machine's threads do not wait for. Elsewhere it
        # first looks whether another has failed, and reads what it is to do.
        own = Cost(requests=1) if self._is_local else in_turn(3)
        days = DAY_REQUESTS[name] * len(self._sources)
        days += HISTORY_REQUESTS * self._aggregates * (name in ("vocab", "apply"))
        start = in_turn(JOB_REQUESTS) + reads(tasks) + reads(days)
        moved = max((task.moved_bytes for task in chain(*rounds)), default=0)
        buffers = UPLOAD_BYTES + self._in_bucket * min(int(moved), TRANSFER_BYTES)
        memory += PROCESS_BYTES + min(tasks, self._at_once) * buffers
        rounds = [[task + own for task in each] for each in rounds]
        job = Job(rounds, self._slots, start, costs.LOCAL_WAITING_SHARE if self._is_local else 1)
        stage = self._stage(name, job, files, size, memory)
        seconds = stage.wall_seconds + costs.START_SECONDS[self._plan.settings.runner]
        return stage._replace(wall_seconds=seconds)

    def _cpu(self, ns_per_row: float, rows: float, is_parsing: bool = False) -> Cost:
        """As if every column cost the same."""
        columns = len(self._schema.dense_columns + self._schema.id_columns)
        columns = (
            len(self._schema.features) if is_parsing else columns + self._sizes.history_columns
        )
        factor = 1 if self._schema.is_criteo else CUSTOM_SCHEMA_COST
        return cpu(ns_per_row * rows * factor * (1 + columns) / len(COLUMN_NAMES))

    def _fetch(self) -> Stage:
        settings = self._plan.settings
        days = [day for day in self._sources if not is_read_in_place(settings.store, day)]
        copied = [size for day in days for size in self._profile.sizes_read(day)]
        tasks = [writes(1, size) + in_turn(4) for size in copied]
        at_once = self._slots if settings.download_on_workers else CONNECTIONS
        stored = len(copied), sum(copied), PROCESS_BYTES
        start = reads(DAY_REQUESTS["download"] * len(self._sources))
        stage = self._stage("download", Job([tasks], at_once, start), *stored)
        if not any(map(is_remote, days)):
            return stage
        # The source is taken to be as quick as a bucket, but one machine's link is shared.
        link = (
            sum(copied) / costs.BYTES_PER_SECOND / (at_once if settings.download_on_workers else 1)
        )
        more = max(link - stage.wall_seconds, 0)
        return stage._replace(
            wall_seconds=stage.wall_seconds + more, waiting_seconds=stage.waiting_seconds + more
        )

    def _rebalance(self) -> Stage:
        def task(piece: Piece[SourceFile], rows: int) -> Cost:
            block = COLUMN_BYTES if piece.files[0].name.endswith(".parquet") else BLOCK_BYTES
            looks = 3 * len(piece.files)  # at a file's start, its last bytes and then its version
            read = reads(looks) + reads(piece.size // block, piece.size)
            written = writes(_shards_of(rows), rows * self._profile.parsed_bytes_per_row)
            return read + self._cpu(PARSE_NS_PER_ROW, rows, is_parsing=True) + written

        tasks = [task(*each) for pieces in self._pieces.values() for each in pieces]
        size, memory = (
            self._sizes.parsed(self._sources),
            min(len(tasks), self._at_once) * PARSER_BYTES,
        )
        return self._job("rebalance", [tasks], self._parsed_shards, size, memory)

    def _vocab(self) -> Stage:
        def parsed(days: list[Day]) -> list[ParsedDay]:
            shards = (math.ceil(self._shards[day.raw_key] / day.parts) for day in days)
            return list(map(ParsedDay, map(self._profile.day_rows, days), shards))

        plan, features = self._plan, self._schema.categorical
        counted = plan.days_of(plan.vocabulary.days)
        job = VocabCosts(plan, self._profile, self._sizes)
        rounds = job.rounds(parsed(counted), parsed(plan.days))
        size = self._sizes.vocabulary(counted) + self._sizes.aggregates(plan.days)
        memory = sum(sorted(job.memory(parsed(counted)), reverse=True)[: self._at_once])
        files = sum(1 if each.hash_buckets else 2 for each in features)
        if self._schema.is_criteo:  # whose counts are kept by day
            files = len(features) * (len(counted) + 1)
        memory += self._manifest_bytes
        return self._job("vocab", rounds, files + self._aggregates, size, memory)

    @property
    def _manifest_bytes(self) -> int:
        """A worker elsewhere gets only its own task's shards."""
        return self._is_local * self._parsed_shards * PARSED_SHARD_BYTES

    def _history_table_bytes(self) -> int:
        """Two days' tables per feature: an index by hashed id, and two totals per window."""
        if (history := self._history) is None:
            return 0
        rows = sum(sorted(map(self._profile.day_rows, self._plan.days))[-max(history.windows) :])
        entries = sum(self._sizes.hashed_ids(rows, history))
        return 2 * (
            4 * history.modulus * len(history.features) + 16 * len(history.windows) * entries
        )

    def _lookup_bytes(self, feature: Feature, tokens: int) -> int:
        if not self._schema.is_criteo:  # a hash, and up to three slots
            return 0 if feature.hash_buckets else 20 * tokens
        slots, kind = table_shape(tokens, modulus := self._plan.vocabulary.modulus)
        return slots * kind.itemsize + (4 * tokens if slots < modulus else 0)

    def _apply(self) -> Stage:
        sizes, parsed = self._sizes, math.ceil(self._profile.parsed_bytes_per_row)
        read, kept = (list(chain(*each.values())) for each in (sizes.ranges_read, sizes.ranges))
        shards_per_row = self._parsed_shards / sum(map(self._profile.day_rows, self._plan.days))

        def task(read: int, kept: int) -> Cost:
            rows = APPLY_SHARE_BEFORE_SAMPLING * read + (1 - APPLY_SHARE_BEFORE_SAMPLING) * kept
            shards = reads(math.ceil(read * shards_per_row), read * parsed)
            return shards + self._cpu(APPLY_NS_PER_ROW, rows) + writes(1, kept * sizes.record_bytes)

        # Each process loads the vocabularies once.
        tasks, ids = list(map(task, read, kept)), sum(sizes.tokens)
        loading = (
            in_turn(len(sizes.tokens)) + reads(0, TOKEN_BYTES * ids) + cpu(LOAD_NS_PER_ID * ids)
        )
        for n in range(1 if self._is_local else min(len(tasks), self._slots)):
            tasks[n] += loading
        tables = sum(map(self._lookup_bytes, self._schema.categorical, sizes.tokens))
        held = max(kept) * (sizes.record_bytes + 4) + 2 * SHARD_ROWS * (parsed + sizes.record_bytes)
        # Loading a vocabulary takes 16 bytes a token, of which Arrow's allocator keeps 7.
        most = max(sizes.tokens, default=0)
        memory = tables + 7 * most + max(9 * most, min(len(tasks), self._at_once) * held)
        memory += self._manifest_bytes + self._history_table_bytes()
        return self._job("apply", [tasks], len(tasks), sizes.exchange(), memory)

    def _reshard(self) -> Stage:
        sizes, output = self._sizes, FORMATS[self._plan.dataset.format]
        ns_per_row, per_shard = output.cpu_ns_per_row, len(output.arrays) or 1
        tasks, files, partition_rows = [], 0, 0
        for exchange in self._exchanges:
            cuts, slices = self._cuts(exchange), len(exchange.slices_of_partition(0))
            partition = reads(slices, exchange.rows / exchange.partitions * sizes.record_bytes)
            for group in exchange.shard_groups(len(cuts) - 1):
                start, stop = cuts[group.start], cuts[group.stop]
                # A task reads every partition that its shards touch.
                touched = bisect_left(exchange.cuts, stop) - bisect_right(exchange.cuts, start) + 1
                written = writes(per_shard * len(group), (stop - start) * sizes.output_row_bytes)
                tasks.append(partition * touched + self._cpu(ns_per_row, stop - start) + written)
            files += per_shard * (len(cuts) - 1)
            partition_rows = max(partition_rows, *(b - a for a, b in pairwise(exchange.cuts)))
        # A test partition comes in one read, which a bucket's client copies.
        memory = min(len(tasks), self._at_once) * partition_rows * (2 * sizes.record_bytes + 4)
        return self._job("reshard", [tasks], files, sizes.dataset(), memory)


def _shards_of(rows: int) -> int:
    return max(math.ceil(rows / SHARD_ROWS), 1)
