"""The vocab stage of a custom schema: one task per feature counts, ranks and names its values."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from criteo_airflow import progress
from criteo_airflow.manifests.parsed import joined_spans, rows_in
from criteo_airflow.manifests.plan import Plan, VocabularyPlan
from criteo_airflow.manifests.vocabulary import (
    Coverage,
    FeatureFiles,
    FeatureVocabulary,
    VocabularyManifest,
)
from criteo_airflow.readers.custom.rows import Texts
from criteo_airflow.schema import MAX_IDS, Feature
from criteo_airflow.stages.counts import partial_counts_folder
from criteo_airflow.stages.shards.sharing import SharedSpans
from criteo_airflow.stages.tasks import Output, Task, TaskResult, TaskSet, read_results
from criteo_airflow.stages.values import counting
from criteo_airflow.stages.values.files import UNKNOWN_LINE, lines_of, read_hashes
from criteo_airflow.stages.values.index import Counts, Hashes, Index
from criteo_airflow.stages.values.partitions import Summed, merging_tasks
from criteo_airflow.stages.values.rare import RareValues
from criteo_airflow.stages.values.reading import FeatureReader
from criteo_airflow.stages.vocab.geometry import may_group_values
from criteo_airflow.stages.vocab.ranking import coverage
from criteo_airflow.stages.vocab.storing import Parts, manifest_of, starting_points, write_joined
from criteo_airflow.storage.files import write_file
from criteo_airflow.storage.outputs import Work
from criteo_airflow.storage.store import Store

# A partition's distinct hashes with their counts, and its coverage.
Totals = Iterator[tuple[Hashes, Counts, list[Coverage]]]


class Counted(TaskResult):
    vocabulary: FeatureVocabulary

    @property
    def load(self) -> int:
        """The feature's distinct values."""
        return max((step.tokens for step in self.vocabulary.coverage), default=0)


def output(plan: Plan) -> Output:
    store, wanted, schema = plan.store, plan.vocabulary, plan.row_schema
    spans = SharedSpans.of(joined_spans(store, plan.days_of(wanted.days)))
    starts = starting_points(plan)
    rows, tasks, needs = rows_in(spans), [], list[TaskSet]()
    for number, feature in enumerate(schema.categorical):
        reader = FeatureReader(store, feature, number, schema.first_categorical + number)
        values: InShards | InPartitions = InShards(
            reader, spans[:0] if feature.hash_buckets else spans
        )
        may_group = may_group_values(plan.settings) and not feature.hash_buckets
        # A line adds earlier days' counts, so it needs the rare values too.
        least = 1 if wanted.append_only else feature.min_count or wanted.min_count
        if may_group and (
            merging := merging_tasks(reader, spans, partial_counts_folder(plan), least)
        ):
            values = InPartitions(store, merging.result_paths)
            needs.append(merging)
        entries = sum(map(reader.entries, spans))
        job = FeatureJob(
            store,
            wanted,
            feature,
            number,
            values,
            mean_size=sum(map(reader.text_bytes, spans)) // entries,
            # Every feature sees every row, so each is credited with its share of them.
            rows=(rows + number) // len(schema.categorical),
            previous=starts[number][0],
            earlier_counts=starts[number][1],
        )
        # By number, as a feature's name may be any text, and a task's becomes a file's.
        tasks.append(Task(f"feature_{number}", entries, job.run))

    def manifest(results: list[Counted], work: Work) -> VocabularyManifest:
        return manifest_of(plan, (result.vocabulary for result in results), work)

    folder = VocabularyManifest.folder_of(wanted.key)
    return Output(folder, tasks, Counted, manifest, needs=tuple(needs), syncs_early=True)


@dataclass(frozen=True)
class InShards:
    """A small run's values."""

    reader: FeatureReader
    spans: SharedSpans

    def totals(self) -> Totals:
        partitions = counting.partition_count(sum(map(self.reader.entries, self.spans)))
        entries = self.reader.each(self.reader.counted_hashes, self.spans)
        for hashes, counts in counting.totals(entries, partitions):
            yield hashes, counts, coverage(counts)

    def texts(self) -> Iterator[Texts]:
        yield from map(self.reader.texts, self.spans[:1])  # which often has them all
        yield from self.reader.each(self.reader.texts, self.spans[1:])


@dataclass(frozen=True)
class InPartitions:
    """A large run's values, which earlier rounds have added up."""

    store: Store
    result_paths: list[str]

    def totals(self) -> Totals:
        return self.store.ahead(
            lambda each: (*each.counted_hashes(self.store), each.coverage),
            read_results(self.store, Summed, self.result_paths),
            Summed.size,
        )

    def texts(self) -> Iterator[Texts]:
        return self.store.ahead(
            lambda each: each.counted_texts(self.store)[0],
            read_results(self.store, Summed, self.result_paths),
            Summed.size,
        )


@dataclass(frozen=True)
class FeatureJob:
    store: Store
    wanted: VocabularyPlan
    feature: Feature
    number: int  # among the categorical features
    values: InShards | InPartitions
    mean_size: int  # of a value, in bytes
    rows: int
    previous: FeatureVocabulary | None
    earlier_counts: Parts

    def run(self) -> Counted:
        key, name = self.wanted.key, f"feature_{self.number}"
        path = f"{VocabularyManifest.files_folder(key)}/{name}_vocab"
        if buckets := self.feature.hash_buckets:
            file = write_file(self.store, path, [UNKNOWN_LINE], 1 + buckets, wait=False)
            vocabulary = FeatureVocabulary(file=file, coverage=[])
        else:
            vocabulary = self._extended(path, VocabularyManifest.folder_of(key), name)
        progress.advance(self.rows)
        return Counted(files=vocabulary.stored_files(), rows=self.rows, vocabulary=vocabulary)

    def _extended(self, path: str, folder: str, name: str) -> FeatureVocabulary:
        store, previous, rare = self.store, self.previous, None
        known = read_hashes(store, previous.hashes if previous else None)
        if self.wanted.append_only:
            rare = RareValues(store, self.earlier_counts)
        new, steps = self._new_values(Index(known), rare)
        room = (self.feature.max_size or MAX_IDS) - len(known)
        new = new[:room]
        if len(new) == room:
            rare = None  # no later value can get an id, so none needs its count
        lines, added = lines_of(new, self.values.texts, self.mean_size), None
        ids, stem = len(known) + len(new), f"{folder}/added/{name}"
        if previous:
            added = FeatureFiles(
                file=write_file(store, f"{stem}_text", lines, len(new)),
                hashes=write_file(store, f"{stem}_hashes", [new], len(new), wait=False),
                running_counts=rare.write_today(f"{stem}_counts") if rare else None,
            )
            file = write_joined(store, path, [previous.file, added.file])
        else:
            file = write_file(store, path, chain([UNKNOWN_LINE], lines), 1 + ids, wait=False)
        return FeatureVocabulary(
            file=file,
            added=added,
            coverage=steps,
            hashes=write_file(store, f"{folder}/hashes/{name}", [known, new], ids, wait=False),
            running_counts=rare.write(f"{folder}/running_tallies/{name}") if rare else None,
        )

    def _new_values(self, known: Index, rare: RareValues | None) -> tuple[Hashes, list[Coverage]]:
        """Those that have reached min_count and have no id yet, in the order of their ids."""
        min_count = self.feature.min_count or self.wanted.min_count
        ranking, steps = counting.Ranking(), []
        for hashes, counts, own_steps in self.values.totals():
            steps.append(own_steps)
            if rare:
                is_new = known.ids(hashes) == 0
                hashes, counts = hashes[is_new], counts[is_new]
                counts += rare.take(hashes)
                rare.keep(hashes[counts < min_count], counts[counts < min_count])
            frequent = np.flatnonzero(counts >= min_count)
            ranking.add(hashes[frequent], counts[frequent])
            progress.advance(0)
        return ranking.take(), list(map(_sum_of, zip(*steps, strict=True)))


def _sum_of(steps: tuple[Coverage, ...]) -> Coverage:
    tokens, rows = sum(step.tokens for step in steps), sum(step.rows for step in steps)
    return Coverage(min_count=steps[0].min_count, tokens=tokens, rows=rows)
