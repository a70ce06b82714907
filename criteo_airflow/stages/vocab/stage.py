"""The vocab stage of Criteo's rows: one task per feature merges the days' counts and ranks them.

In a small run, that task also counts the days that are new to the store.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from criteo_airflow import progress
from criteo_airflow.errors import Damaged, Discarded
from criteo_airflow.manifests.parsed import Span, spans_by_day
from criteo_airflow.manifests.plan import Plan, VocabularyPlan
from criteo_airflow.manifests.vocabulary import (
    UNKNOWN_TOKEN,
    CountsManifest,
    FeatureFiles,
    FeatureVocabulary,
    VocabularyManifest,
)
from criteo_airflow.schema import HASH_NAMES
from criteo_airflow.stages.counts import (
    Counter,
    Counters,
    Counts,
    partial_counts_folder,
    read_all_counts,
    read_counts,
    write_counts,
)
from criteo_airflow.stages.pending import days_to_count
from criteo_airflow.stages.shards.sharing import SharedSpans
from criteo_airflow.stages.tasks import Output, Shared, Task, TaskResult, read_results
from criteo_airflow.stages.vocab.counting import (
    Counted,
    count_days,
    counting_tasks,
    counts_path,
    distinct_in,
    result_paths_by_feature,
)
from criteo_airflow.stages.vocab.files import read_tokens, write_tokens
from criteo_airflow.stages.vocab.geometry import token_tasks
from criteo_airflow.stages.vocab.ranking import coverage, ranked
from criteo_airflow.stages.vocab.storing import Parts, manifest_of, starting_points
from criteo_airflow.storage.files import StoredFile, size_of
from criteo_airflow.storage.outputs import Work
from criteo_airflow.storage.store import Store

# A task merges so much of what it has just counted without reading it back.
KEPT_BYTES = 64 << 20


class Ranked(TaskResult):
    vocabulary: FeatureVocabulary
    counts: list[StoredFile] = Field(alias="tallies")  # per counted day, unless it is a line's

    @property
    def load(self) -> int:
        """The feature's distinct tokens."""
        return self.vocabulary.coverage[0].tokens

    @property
    def written(self) -> list[StoredFile]:
        return self.files + self.counts


def output(plan: Plan, counters: Counters) -> Output:
    store, wanted = plan.store, plan.vocabulary
    days = days_to_count(plan)
    lacking = dict(zip((day.key for day in days), spans_by_day(store, days), strict=True))
    keys = {day: CountsManifest.key_for(day, wanted.modulus) for day in wanted.days}
    known = [day for day in keys if day not in lacking]
    manifests = store.map(lambda day: CountsManifest.get(store, keys[day]), known)
    stored = dict(zip(known, manifests, strict=True))
    cuts = token_tasks(list(map(len, lacking.values())), len(HASH_NAMES))
    counting, counted, uncounted = [], {}, {}
    for day, own in zip({day.key: day for day in days}.values(), cuts, strict=True):
        if own:
            spans, folder = SharedSpans.of(lacking[day.key]), partial_counts_folder(plan)
            tasks = counting_tasks(store, counters, day, spans, own, folder, not wanted.append_only)
            counting.append(tasks)
            counted[day.key] = result_paths_by_feature(tasks, own)
        else:
            uncounted[day.key] = lacking[day.key]
    ranker = Ranker(store, wanted, stored, counted, uncounted, starting_points(plan), counters)

    def manifest(results: list[Ranked], work: Work) -> VocabularyManifest:
        new = [
            CountsManifest(key=keys[day], features=[result.counts[n] for result in results])
            for n, day in enumerate(wanted.days)
            if day in lacking and not wanted.append_only
        ]
        store.map(lambda counts: counts.publish(store), new)
        return manifest_of(plan, (result.vocabulary for result in results), work)

    return Output(
        VocabularyManifest.folder_of(wanted.key),
        feature_tasks([span for day in lacking.values() for span in day], ranker.rank),
        Ranked,
        manifest,
        needs=tuple(counting),
        syncs_early=True,
    )


def feature_tasks(spans: list[Span], work: Callable[[int], TaskResult]) -> list[Task]:
    """One task per feature, weighted by the distinct values that it has to count."""
    return [
        Task(name, distinct_in(spans, n), partial(work, n)) for n, name in enumerate(HASH_NAMES)
    ]


@dataclass(frozen=True)
class Ranker(Shared):
    """Each day is in one of the three dictionaries."""

    store: Store
    wanted: VocabularyPlan
    stored: dict[str, CountsManifest]
    counted: dict[str, list[list[str]]]  # per feature, the paths of the earlier round's results
    uncounted: dict[str, list[Span]]
    starts: list[tuple[FeatureVocabulary | None, Parts]]
    counters: Counters

    def rank(self, feature: int) -> Ranked:
        with self.counters.borrow() as counter:
            files, kept = self._counts_by_day(feature, counter)
            tokens, before = self._start(feature, counter)
            counter.add(*before)
            days = self.wanted.days
            read = read_all_counts(self.store, [files[day] for day in days if day not in kept])
            for day in days:
                counter.add(*(kept[day] if day in kept else next(read)))
            merged = counter.take()
        vocabulary = self._write(feature, tokens, before, merged)
        # Every feature sees every row, so each is credited with its share of them.
        rows = (vocabulary.coverage[0].rows - int(before.counts.sum()) + feature) // len(HASH_NAMES)
        progress.advance(0 if self.counted else rows)
        counts = [] if self.wanted.append_only else [files[day] for day in days]
        return Ranked(
            files=vocabulary.stored_files(), rows=rows, vocabulary=vocabulary, counts=counts
        )

    def _counts_by_day(
        self, feature: int, counter: Counter
    ) -> tuple[dict[str, StoredFile], dict[str, Counts]]:
        """Each day's file, which is written if it is missing, and the content of some."""
        store, kept = self.store, {}
        files = {day: counts.features[feature] for day, counts in self.stored.items()}
        groups = self._counted_groups(feature)
        files |= {day: own[0] for day, own in groups.items() if len(own) == 1}

        def new_days() -> Iterator[tuple[str, Counts]]:
            room, spans = KEPT_BYTES, list(self.uncounted.values())
            counted = count_days(store, spans, feature, counter)
            for day, counts in zip(self.uncounted, counted, strict=True):
                if (room := room - counts.size) >= 0:
                    kept[day] = counts
                yield day, counts
            for day in groups.keys() - files.keys():
                for counts in read_all_counts(store, groups[day]):
                    counter.add(*counts)
                yield day, counter.take()

        if self.wanted.append_only:  # its one day's counts mostly repeat what the line has
            return files, dict(new_days())

        def write(new: tuple[str, Counts]) -> tuple[str, StoredFile]:
            day, counts = new
            path = counts_path(day, self.wanted.modulus, feature)
            return day, write_counts(store, path, counts, wait=day not in kept)

        return files | dict(store.map(write, new_days(), lambda new: new[1].size)), kept

    def _counted_groups(self, feature: int) -> dict[str, list[StoredFile]]:
        paths = {path: day for day, own in self.counted.items() for path in own[feature]}
        results = read_results(self.store, Counted, list(paths))
        groups: dict[str, list[StoredFile]] = {day: [] for day in self.counted}
        for day, result in zip(paths.values(), results, strict=True):
            groups[day].append(result.files[result.features.index(feature)])
        return groups

    def _start(self, feature: int, counter: Counter) -> tuple[NDArray[np.int32], Counts]:
        """The tokens and counts that this vocabulary adds to."""
        previous, parts = self.starts[feature]
        if previous is None:
            first = [UNKNOWN_TOKEN] if self.wanted.recipe == "default" else []
            return np.array(first, np.int32), Counts(np.empty(0, np.uint32), np.empty(0, np.int64))
        tokens = read_tokens(self.store, previous.file)
        if not parts[0].running_counts:  # a snapshot's, which says only which tokens are frequent
            frequent = tokens[1 : parts[0].file.rows].view(np.uint32)
            counter.add(frequent, np.full(len(frequent), self.wanted.min_count))
        files = [part.running_counts for part in parts if part.running_counts]
        read = self.store.ahead(self._earlier_counts, files, size_of)
        if files == [parts[0].running_counts]:
            return tokens, next(read)
        for counts in read:
            counter.add(*counts)
        return tokens, counter.take()

    def _earlier_counts(self, file: StoredFile) -> Counts:
        try:
            return read_counts(self.store, file)
        except Discarded:
            raise Damaged(
                f"{self.store.address(file.path)}, an earlier day's counts, is damaged or gone. "
                "Run `criteo verify --repair`, then that day again."
            ) from None

    def _write(
        self, feature: int, start: NDArray[np.int32], before: Counts, merged: Counts
    ) -> FeatureVocabulary:
        store, wanted, running, added = self.store, self.wanted, None, None
        folder, name = VocabularyManifest.folder_of(wanted.key), f"feature_{feature}"
        steps = coverage(merged.counts)
        if wanted.append_only:
            running = write_counts(store, f"{folder}/running_tallies/{name}", merged)
        # The earlier tokens come first in `merged`. Those that have an id are not ranked again.
        earlier = merged.counts[: len(before.counts)]
        earlier[before.counts >= wanted.min_count] = 0
        new = ranked(merged, wanted.min_count)
        if wanted.extends:
            earlier -= before.counts
            is_counted = merged.counts > 0
            today = Counts(merged.tokens[is_counted], merged.counts[is_counted])
            added = FeatureFiles(
                file=write_tokens(store, f"{folder}/added/{name}_text", new),
                running_counts=write_counts(store, f"{folder}/added/{name}_counts", today),
            )
        path = f"{VocabularyManifest.files_folder(wanted.key)}/{name}_vocab"
        file = write_tokens(store, path, np.concatenate([start, new]))
        return FeatureVocabulary(file=file, coverage=steps, running_counts=running, added=added)
