"""`--engine tft`: the vocab and apply stages, with tf.Transform counting, ranking and looking up.

Its environment can read neither shards nor stores, so hashes and ids pass through local files.
"""

import threading
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.csv
from numpy.typing import NDArray

from criteo_airflow import progress
from criteo_airflow.formats.files import copy_checked
from criteo_airflow.integrations.tft.environment import new_workspace, run_program
from criteo_airflow.manifests.parsed import Span, rows_in, spans_of
from criteo_airflow.manifests.plan import Plan, VocabularyPlan
from criteo_airflow.manifests.vocabulary import UNKNOWN_TOKEN, FeatureVocabulary, VocabularyManifest
from criteo_airflow.schema import FIRST_HASH, HASH_NAMES
from criteo_airflow.stages.counts import Counts
from criteo_airflow.stages.shards.codec import read_columns
from criteo_airflow.stages.shuffle import apply
from criteo_airflow.stages.tasks import Output, Task, TaskResult
from criteo_airflow.stages.vocab.files import write_tokens
from criteo_airflow.stages.vocab.ranking import coverage
from criteo_airflow.stages.vocab.storing import manifest_of
from criteo_airflow.storage.outputs import Work
from criteo_airflow.storage.store import Store

Words = NDArray[np.uint32]


class Analyzed(TaskResult):
    features: list[FeatureVocabulary]


def outputs(job: str, plan: Plan) -> list[Output]:
    return _vocab(plan) if job == "vocab" else apply.outputs(plan, _Transformed(plan).lookup_for)


def copy_vocabularies(store: Store, vocabulary: VocabularyManifest, workspace: Path) -> None:
    for file in vocabulary.files:
        copy_checked(store, file, workspace / Path(file.path).name)


def _save_hashes(store: Store, spans: list[Span], workspace: Path) -> None:
    """`hashes.npy` is [feature, row]."""
    with (workspace / "hashes.npy").open("wb") as file:
        shape = (len(HASH_NAMES), rows_in(spans))
        header = {"descr": "<u4", "fortran_order": True, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for span in spans:
            columns = list(read_columns(store, span))[FIRST_HASH:]
            file.write(np.column_stack([each.values[each.codes] for each in columns]).data)
            progress.advance(0)


def _analyze(store: Store, wanted: VocabularyPlan, spans: list[Span]) -> Analyzed:
    def publish(workspace: Path, name: str) -> FeatureVocabulary:
        table = pyarrow.csv.read_csv(
            workspace / "transform_fn/assets" / name,
            pyarrow.csv.ReadOptions(column_names=["count", "token"]),
            pyarrow.csv.ParseOptions(delimiter=" "),
        )
        ranked = Counts(table["token"].to_numpy(), table["count"].to_numpy())
        # Cut here rather than by the analyzer, because the coverage needs the rare tokens too.
        tokens = ranked.tokens[ranked.counts >= wanted.min_count].astype(np.int32)
        if wanted.recipe == "default":
            tokens = np.insert(tokens, 0, UNKNOWN_TOKEN)
        file = write_tokens(store, f"{VocabularyManifest.files_folder(wanted.key)}/{name}", tokens)
        return FeatureVocabulary(file=file, coverage=coverage(ranked.counts))

    with new_workspace() as folder:
        _save_hashes(store, spans, folder)
        run_program("vocab", folder, wanted.modulus)
        features = [publish(folder, f"feature_{n}_vocab") for n in range(len(HASH_NAMES))]
    progress.advance(rows_in(spans))
    files = [feature.file for feature in features]
    return Analyzed(files=files, rows=rows_in(spans), features=features)


def _vocab(plan: Plan) -> list[Output]:
    store, wanted = plan.store, plan.vocabulary
    spans = [span for day in plan.days_of(wanted.days) for span in spans_of(store, day)]
    analyze = partial(_analyze, store, wanted, spans)

    def manifest(results: list[Analyzed], work: Work) -> VocabularyManifest:
        return manifest_of(plan, results[0].features, work)

    folder = VocabularyManifest.folder_of(wanted.key)
    return [Output(folder, [Task("analyze", 1, analyze)], Analyzed, manifest)]


class _Transformed:
    """The ids of all rows. The first task that needs some has tf.Transform find them all."""

    def __init__(self, plan: Plan) -> None:
        shards = {
            s.shard.file.path: s.shard for day in plan.days for s in spans_of(plan.store, day)
        }
        self._plan = plan
        self._spans = [Span(shard, 0, shard.file.rows) for shard in shards.values()]
        cuts = pairwise([0, *accumulate(span.rows for span in self._spans)])
        self._rows = {path: slice(*cut) for path, cut in zip(shards, cuts, strict=True)}
        self._arrays: list[NDArray[Any]] = []
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Transformed, (self._plan,)

    def lookup_for(self, span: Span) -> "_ShardLookup":
        with self._lock:
            self._arrays = self._arrays or self._transform()
        hashes, ids = (each[:, self._rows[span.shard.file.path]] for each in self._arrays)
        return _ShardLookup(hashes, ids)

    def _transform(self) -> list[NDArray[Any]]:
        store = self._plan.store
        vocabulary = VocabularyManifest.get(store, self._plan.vocabulary.key)
        with new_workspace() as folder:
            _save_hashes(store, self._spans, folder)
            copy_vocabularies(store, vocabulary, folder)
            run_program("apply", folder, vocabulary.modulus)
            # A mapped file outlives its name.
            return [np.load(folder / name, "r") for name in ("hashes.npy", "ids.npy")]


class _ShardLookup:
    """Answers as `Lookup` does, from the ids that a shard's rows were given."""

    def __init__(self, hashes: Words, ids: NDArray[np.int32]) -> None:
        self._features = []
        for own_hashes, own_ids in zip(hashes, ids, strict=True):
            distinct, first_rows = np.unique(own_hashes, return_index=True)
            self._features.append((distinct, own_ids[first_rows]))

    def ids(self, feature: int, hashes: Words, counts: Words) -> tuple[Words, int]:
        distinct, ids = self._features[feature]
        found = ids[np.searchsorted(distinct, hashes)]
        return np.maximum(found, 0).astype(np.uint32), int(counts[found < 0].sum())
