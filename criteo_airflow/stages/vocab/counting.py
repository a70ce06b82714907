"""Counts the tokens of Criteo's days. In a large run, that is a round of tasks of its own."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice

from criteo_airflow import progress
from criteo_airflow.manifests.parsed import Span, rows_in
from criteo_airflow.manifests.plan import Day
from criteo_airflow.manifests.vocabulary import CountsManifest
from criteo_airflow.schema import FIRST_HASH, HASH_NAMES
from criteo_airflow.stages.counts import Counter, Counters, Counts, write_counts
from criteo_airflow.stages.shards import codec
from criteo_airflow.stages.shards.sharing import SharedSpans
from criteo_airflow.stages.tasks import Task, TaskResult, TaskSet
from criteo_airflow.stages.vocab.geometry import TokenTask
from criteo_airflow.storage.store import Store


class Counted(TaskResult):
    features: list[int]  # of its files


def counts_path(day: str, modulus: int, feature: int) -> str:
    return f"{CountsManifest.folder_of(CountsManifest.key_for(day, modulus))}/feature_{feature}"


def distinct_in(spans: Iterable[Span], feature: int) -> int:
    return sum(span.shard.distinct[FIRST_HASH + feature] for span in spans)


def count_days(
    store: Store, days: list[list[Span]], feature: int, counter: Counter
) -> Iterator[Counts]:
    """The reads run ahead across days, so many small ones wait no longer than a large one."""
    read = codec.read_each_counts(store, list(chain.from_iterable(days)), FIRST_HASH + feature)
    for spans in days:
        for values, counts in islice(read, len(spans)):
            counter.add(values, counts)
            progress.advance(0)
        yield counter.take()


def counting_tasks(
    store: Store,
    counters: Counters,
    day: Day,
    spans: SharedSpans,
    cuts: list[TokenTask],
    partial_folder: str,
    may_last: bool,
) -> TaskSet:
    """If the day is one group, they may write its lasting counts. Else merging takes them."""
    key = CountsManifest.key_for(day.key, counters.modulus)
    is_whole = may_last and cuts[-1].group == 0
    folder = CountsManifest.folder_of(key) if is_whole else f"{partial_folder}/{key}"

    def task(group: int, shards: slice, features: range) -> Task:
        suffix = "" if is_whole else f"-{group:05}"
        paths = {feature: f"{folder}/feature_{feature}{suffix}" for feature in features}
        return Task(
            f"day_{day.number}-{HASH_NAMES[features[0]]}{suffix}",
            sum(distinct_in(spans[shards], feature) for feature in features),
            partial(_count, store, counters, spans[shards], paths),
        )

    return TaskSet(folder, [task(*each) for each in cuts], Counted)


def result_paths_by_feature(tasks: TaskSet, cuts: list[TokenTask]) -> list[list[str]]:
    paths = list(zip(tasks.result_paths, cuts, strict=True))
    return [[path for path, cut in paths if n in cut.features] for n in range(len(HASH_NAMES))]


def _count(store: Store, counters: Counters, spans: SharedSpans, paths: dict[int, str]) -> Counted:
    files = []
    with counters.borrow() as counter:
        for feature, path in paths.items():
            [counts] = count_days(store, [list(spans)], feature, counter)
            files.append(write_counts(store, path, counts))
            progress.advance((rows_in(spans) + feature) // len(HASH_NAMES))
    return Counted(files=files, rows=0, features=list(paths))
