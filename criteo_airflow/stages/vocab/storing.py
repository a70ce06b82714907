"""How vocabularies are stored. A line's day keeps what it adds, and its whole files for a while."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial

from criteo_airflow.errors import Damaged
from criteo_airflow.manifests.plan import Plan
from criteo_airflow.manifests.vocabulary import (
    FeatureFiles,
    FeatureVocabulary,
    Kept,
    VocabularyManifest,
)
from criteo_airflow.stages.deleting import keys_in_use
from criteo_airflow.storage import leases
from criteo_airflow.storage.files import StoredFile, read_lasting, size_of, write_file
from criteo_airflow.storage.outputs import Work
from criteo_airflow.storage.records import REMEDY
from criteo_airflow.storage.store import Store

LOCK = "vocabularies"

# Of one feature: a vocabulary's whole files, and then what each later day has added.
Parts = Sequence[FeatureFiles]


def manifest_of(
    plan: Plan, features: Iterable[FeatureVocabulary], work: Work
) -> VocabularyManifest:
    return VocabularyManifest(
        key=plan.vocabulary.key,
        work=work,
        features=list(features),
        row_schema=plan.row_schema,
        **plan.vocabulary.model_dump(include={"recipe", "modulus", "min_count", "extends"}),
    )


def starting_points(plan: Plan) -> list[tuple[FeatureVocabulary | None, Parts]]:
    """Per feature, the vocabulary that the plan's extends, and the parts of its running counts."""
    if not plan.vocabulary.extends:
        return [(None, [])] * len(plan.row_schema.categorical)
    previous = whole_vocabulary(plan.store, plan.vocabulary.extends)
    return list(zip(previous.features, _parts(plan.store, previous, {"all"}), strict=True))


def _parts(store: Store, vocabulary: VocabularyManifest, enough: set[Kept]) -> list[Parts]:
    """Goes back to the nearest vocabulary that has kept enough."""
    added = []
    while vocabulary.extends and vocabulary.kept not in enough:
        added.append([feature.added for feature in vocabulary.features])
        if (earlier := VocabularyManifest.find(store, vocabulary.extends)) is None:
            raise Damaged(
                f"{store.address(vocabulary.folder_of(vocabulary.extends))}, an earlier day's "
                "vocabulary, is gone. Run `criteo backfill` to make it again."
            )
        vocabulary = earlier
    by_feature = zip(vocabulary.features, *reversed(added), strict=True)
    return [list(filter(None, parts)) for parts in by_feature]


def whole_vocabulary(store: Store, key: str) -> VocabularyManifest:
    """Its files of ids can be read. An old day's are first joined from what the days added."""
    if (vocabulary := VocabularyManifest.get(store, key)).kept != "added":
        return vocabulary
    with leases.lock(store, LOCK):
        if (vocabulary := VocabularyManifest.get(store, key)).kept == "added":
            parts = _parts(store, vocabulary, {"all", "ids"})
            for feature, own in zip(vocabulary.features, parts, strict=True):
                _restore(store, feature.file, [part.file for part in own])
                if feature.hashes:
                    _restore(store, feature.hashes, [part.hashes for part in own if part.hashes])
            vocabulary = vocabulary.model_copy(update={"kept": "ids"})
            vocabulary.publish(store)
    return vocabulary


def _restore(store: Store, file: StoredFile, parts: list[StoredFile]) -> None:
    if write_joined(store, file.path, parts).checksum != file.checksum:
        raise Damaged(f"The earlier days' files do not make {store.address(file.path)}. {REMEDY}")


def write_joined(store: Store, path: str, parts: list[StoredFile]) -> StoredFile:
    content = store.ahead(partial(read_lasting, store), parts, size_of)
    return write_file(store, path, content, sum(part.rows for part in parts))


def relink(store: Store, key: str, previous: str) -> None:
    """A lost vocabulary that is made again from moved files has the same ids, but another key."""
    with leases.lock(store, LOCK):
        own = VocabularyManifest.find(store, key)
        if own and own.extends and not VocabularyManifest.find(store, own.extends):
            own.model_copy(update={"extends": previous}).publish(store)


def remove_copies(store: Store, with_ids: Collection[str], with_counts: Collection[str]) -> None:
    """Leaves the lines' vocabularies only what they added, but for these keys and those in use."""
    keys = filter(str.isalnum, store.children(VocabularyManifest.WITH_COPIES))
    if not (unwanted := set(keys).difference(with_counts)):
        return
    with leases.lock(store, LOCK):
        for key in sorted(unwanted - keys_in_use(store)):
            _keep_only(store, key, "ids" if key in with_ids else "added")


def _keep_only(store: Store, key: str, kept: Kept) -> None:
    """The manifest changes first, and the marker goes last, so the next call ends what was cut."""
    vocabulary, folder = VocabularyManifest.find(store, key), VocabularyManifest.folder_of(key)
    if vocabulary and vocabulary.kept not in (kept, "added"):
        vocabulary.model_copy(update={"kept": kept}).publish(store)
    elif kept == "ids":
        return
    store.remove(f"{folder}/running_tallies", f"{folder}/receipts")
    if kept == "added":
        store.remove(VocabularyManifest.files_folder(key), f"{folder}/hashes")
        store.remove_files(f"{VocabularyManifest.WITH_COPIES}/{key}")
