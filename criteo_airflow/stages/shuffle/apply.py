"""The apply stage: turns tokens into ids, and cuts the rows into one slice per partition."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from criteo_airflow.errors import BadInput
from criteo_airflow.manifests.dataset import DaySummary, SplitName
from criteo_airflow.manifests.dates import EPOCH
from criteo_airflow.manifests.exchange import ExchangeManifest, PartitionedSplit
from criteo_airflow.manifests.parsed import (
    ParsedManifest,
    Span,
    Totals,
    cut,
    joined,
    parsed_by_key,
    rows_in,
)
from criteo_airflow.manifests.plan import Plan
from criteo_airflow.schema import RATE_FLAG, Schema
from criteo_airflow.stages.history.tables import Tables, aggregate_of
from criteo_airflow.stages.leaks import leaks_in
from criteo_airflow.stages.pending import needs_exchange
from criteo_airflow.stages.shards.codec import totals_of
from criteo_airflow.stages.shuffle.geometry import (
    Exchange,
    Packing,
    part_of_day,
    range_rows,
    ranges_of,
    rows_taken,
)
from criteo_airflow.stages.shuffle.negatives import with_fewer_negatives
from criteo_airflow.stages.shuffle.partitioner import Applied, Ids, Partitioner, RangeRows
from criteo_airflow.stages.tasks import Output, Task
from criteo_airflow.stages.values.lookup import ValueLookup
from criteo_airflow.stages.vocab.files import read_tokens
from criteo_airflow.stages.vocab.lookup import Lookup, Tokens
from criteo_airflow.stages.vocab.storing import whole_vocabulary
from criteo_airflow.storage.files import StoredFile
from criteo_airflow.storage.outputs import Work
from criteo_airflow.storage.reading import BLOCK_BYTES
from criteo_airflow.storage.store import Store

Parsed = dict[str, ParsedManifest]


def outputs(plan: Plan, lookup_for: Callable[[Span], Ids] | None = None) -> list[Output]:
    """`lookup_for` lets another engine give the ids."""
    if not needs_exchange(plan):
        return []
    store, folder = plan.store, ExchangeManifest.folder_of(plan.exchange.key)
    parsed = parsed_by_key(store, plan.days)
    vocabulary = whole_vocabulary(store, plan.vocabulary.key)
    schema, files, shift = plan.row_schema, vocabulary.files, plan.exchange.dense_shift
    small = [n for n, file in enumerate(files) if file.size < BLOCK_BYTES and not store.is_local]
    tokens = Lookup(partial(_tokens_of, store, files), vocabulary.modulus, together=small)
    lookup = lookup_for or partial(_for_any_span, tokens)
    stages = {
        "rebalance": sum((each.work for each in parsed.values()), Work()),
        "vocab": vocabulary.work,
    }
    limits, tables = [1, *(most + shift for most in _dense_limits(schema, parsed))], None
    if history := plan.exchange.history:
        wanted = [(feature, day) for day, _ in history.days for feature in history.features]
        found = store.map(lambda each: aggregate_of(store, history, *each), wanted)
        aggregates = {each.key: each for each in found}
        stages["history"] = sum((each.work for each in aggregates.values()), Work())
        most = len(history.days) * max(each.rows for each in aggregates.values())
        window = [min(most, RATE_FLAG), min(most, RATE_FLAG), RATE_FLAG]
        limits += window * len(history.features) * len(history.windows)
        tables = Tables(store, history)
    for feature, size in zip(schema.categorical, vocabulary.sizes, strict=True):
        limits += [size - 1] * feature.max_length
    bits = [limit.bit_length() for limit in limits]
    ids = lookup if schema.is_criteo else ValueLookup(store, vocabulary)
    partitioner = Partitioner(
        store, folder, ids, len(files), tables, Packing(bits), plan.exchange.seed, shift
    )

    ranges = {split: _ranges(plan, parsed, split) for split in plan.exchange.splits}
    read = {split: sum(each.rows for each in ranges[split]) for split in ranges}
    if (share := plan.exchange.keep_negatives) < 1:
        ranges["train"] = list(with_fewer_negatives(store, ranges["train"], share))
    rows = {split: sum(each.rows for each in ranges[split]) for split in ranges}
    tasks = [task for split in ranges for task in _tasks(partitioner, split, ranges[split])]

    def manifest(results: list[Applied], work: Work) -> ExchangeManifest:
        def partitioned(split: SplitName) -> PartitionedSplit:
            own = [result for result in results if result.split == split]
            return PartitionedSplit(
                rows_read=read[split],
                left_out=read[split] - rows[split],
                clicks=sum(result.clicks for result in own),
                unknown=np.sum([result.unknown for result in own], 0, np.int64).tolist(),
                ranges=[result.files[0] for result in own],
            )

        return ExchangeManifest(
            key=plan.exchange.key,
            work=work,
            bits=bits,
            days=_summaries(plan, parsed),
            splits={split: partitioned(split) for split in ranges},
            stages=stages,
            leaks=leaks_in(store, schema, [s for each in parsed.values() for s in each.all_spans]),
        )

    return [Output(folder, tasks, Applied, manifest, sum(rows.values()))]


def _tokens_of(store: Store, files: list[StoredFile], feature: int) -> Tokens:
    return read_tokens(store, files[feature])


def _for_any_span(lookup: Ids, _: Span) -> Ids:
    return lookup


def _dense_limits(schema: Schema, parsed: Parsed) -> list[int]:
    """The largest value of each dense column. A custom schema's are the bits of floats."""
    if schema.is_criteo:
        shards = [shard for each in parsed.values() for shard in each.shards]
        return np.max([shard.largest for shard in shards], axis=0).tolist()
    return [2**32 - 1] * len(schema.dense) + [1] * (len(schema.dense_columns) - len(schema.dense))


def _ranges(plan: Plan, parsed: Parsed, name: SplitName) -> list[RangeRows]:
    split, days = plan.exchange.splits[name], plan.days_in(name)
    # A line's day is held out by its rows' places, which a range that crosses days does not know.
    may_cross_days = days[0].by_time and split.rows == "all"
    if may_cross_days and days[0].date and not plan.exchange.history:
        shards = parsed[days[0].raw_key].first_rows(days, split.max_rows)
        return [RangeRows(days[0].number, own, split, 0, rows_in(own)) for own in _grouped(shards)]
    spans = [parsed[day.raw_key].spans(day) for day in days]
    if may_cross_days and days[0].date:
        # Day by day, so that a day's history tables serve few ranges.
        every = [span for own in spans for span in own]
        first, day_0 = days[0].number, (days[0].date - EPOCH).days - days[0].number
        return [
            RangeRows(first, joined(own), split, 0, rows_in(own), day_0=day_0)
            for own in _grouped(cut(every, 0, split.max_rows or rows_in(every)))
        ]
    for day, own in zip(days, spans, strict=True):
        if not rows_taken(split, part_of_day(split, rows_in(own))):
            raise BadInput(f"Day {day.number} has one row, too few to train on and hold some out.")
    return [
        RangeRows(days[n].number, cut(spans[n], start, stop), split, offset, rows)
        for n, start, stop, offset, rows in ranges_of(split, list(map(rows_in, spans)))
    ]


def _grouped(spans: list[Span]) -> Iterator[list[Span]]:
    """A range may cross days, so that many small ones cost no more than a few."""
    group: list[Span] = []
    most, rows = range_rows(rows_in(spans)), 0
    for span in spans:
        if rows + span.rows > most:
            yield group
            group, rows = [], 0
        group.append(span)
        rows += span.rows
    yield group


def _tasks(partitioner: Partitioner, split: SplitName, ranges: list[RangeRows]) -> list[Task]:
    exchange = Exchange(split, [each.rows for each in ranges])
    # All have the same weight, so that they run day by day and a day's history is merged once.
    return [
        Task(f"{split}-{n:05}", 1, partial(partitioner.partition, exchange, n, each))
        for n, each in enumerate(ranges)
    ]


def _totals(plan: Plan, parsed: Parsed) -> list[Totals]:
    if plan.days[0].is_from_time and not plan.days[0].max_rows:
        return [parsed[day.raw_key].dates[day.date] for day in plan.days if day.date]
    return totals_of(plan.store, [parsed[day.raw_key].spans(day) for day in plan.days])


def _summaries(plan: Plan, parsed: Parsed) -> list[DaySummary]:
    summaries = []
    # A line's one day is in two splits, and counts as the first.
    splits = {d.number: name for name in reversed(plan.exchange.splits) for d in plan.days_in(name)}
    for day, totals in zip(plan.days, _totals(plan, parsed), strict=True):
        dates = parsed[day.raw_key].dates
        summaries.append(
            DaySummary(
                number=day.number,
                date=min(dates) if len(dates) == 1 else day.date,
                split=splits[day.number],
                rows=totals.rows,
                bad_rows=parsed[day.raw_key].bad_rows if day.part == plan.days[0].part else 0,
                clicks=totals.clicks,
                missing=totals.missing,
            )
        )
    return summaries
