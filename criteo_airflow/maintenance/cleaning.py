"""Finds intermediates and abandoned work, and nothing that could not be made again."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from criteo_airflow.errors import Damaged
from criteo_airflow.maintenance.kinds import INTERMEDIATE, KINDS, Kinds, keys_of, outputs_in
from criteo_airflow.manifests.evaluation import EvaluationManifest
from criteo_airflow.manifests.model import ModelManifest
from criteo_airflow.manifests.parsed import ParsedManifest
from criteo_airflow.manifests.plan import SourceFile
from criteo_airflow.manifests.raw import RawFile, RawManifest
from criteo_airflow.sources.files import is_still_there
from criteo_airflow.stages.deleting import delete_unused
from criteo_airflow.storage import leases
from criteo_airflow.storage.answers import asking_once
from criteo_airflow.storage.files import check_each
from criteo_airflow.storage.outputs import MANIFEST, SET_ASIDE, Manifest
from criteo_airflow.storage.store import Store, age_of

# Work that was interrupted is kept this long, so that running it again goes on where it stopped.
RESUMABLE_SECONDS = 24 * 3600
# The stock trainer's attempts share one folder.
ATTEMPT = re.compile(r"[0-9a-f]{8}|stock")

Listing = dict[str, dict[str, Any]]


def clean(
    store: Store, *, dry_run: bool = False, intermediates_only: bool = False
) -> dict[str, Any]:
    """A line's day looks at the intermediates only, as the lasting outputs grow with its days."""
    kinds = INTERMEDIATE if intermediates_only else KINDS
    with asking_once():
        sizes, freed = dict(_removable(store, kinds)), Counter[str]()
    for path in delete_unused(store, list(sizes), dry_run=dry_run):
        freed[path.partition("/")[0]] += sizes[path]
    if not dry_run:
        store.remove_files(*leases.expired(store))
    return {"freed_bytes": freed.total(), "freed": dict(freed), "dry_run": dry_run}


def free(store: Store, kind: type[Manifest], keys: Iterable[str]) -> None:
    """Deletes intermediates that a run has used up, also if a kill has left only half of one."""
    folders = set(map(kind.folder_of, keys)).difference(_last_copies(store))
    delete_unused(store, sorted(folders))


def _removable(store: Store, kinds: Kinds) -> Iterator[tuple[str, int]]:
    outputs = outputs_in(store, kinds)
    store.prefetch(
        *(partial(store.read, kind.path_of(key)) for kind, key in outputs),
        *(partial(store.listing, kind.folder_of(key)) for kind, key in outputs),
    )
    for kind, key in outputs:
        with suppress(Damaged):
            kind.find(store, key)  # refuses a newer format before anything is deleted
    kept = set(_last_copies(store))
    for kind, key in outputs:
        files = store.listing(folder := kind.folder_of(key))
        for path in [] if folder in kept else _unneeded(store, kind, key, files):
            inside = [name for name in files if f"{name}/".startswith(f"{path}/")]
            yield path, sum(files.pop(name)["size"] for name in inside)
        for path, info in files.items():
            if path.endswith(".unfinished") and age_of(info) > RESUMABLE_SECONDS:
                yield path, info["size"]


def _unneeded(store: Store, kind: type[Manifest], key: str, files: Listing) -> list[str]:
    """An output's folder, some of its subfolders, or nothing."""
    folder = kind.folder_of(key)
    if _was_finished(folder, files):
        if kind is ModelManifest:
            with suppress(Damaged):
                if model := ModelManifest.find(store, key):
                    return _other_attempts(folder, files, model.attempt)
        if kind is EvaluationManifest:
            return [folder] * _has_lost_its_model(store, key)
        return [folder] * (kind in INTERMEDIATE)
    if not files or min(map(age_of, files.values())) < RESUMABLE_SECONDS:
        return []
    # Training can cost days, so the checkpoint that it would resume from never expires.
    if kind is ModelManifest and (attempt := _furthest_attempt(store, folder, files)):
        return _other_attempts(folder, files, attempt)
    return [folder]


def _has_lost_its_model(store: Store, key: str) -> bool:
    with suppress(Damaged):
        if evaluation := EvaluationManifest.find(store, key):
            model = ModelManifest.find(store, evaluation.model)
            return model is None or model.attempt != evaluation.attempt
    return False


def _other_attempts(folder: str, files: Listing, kept: str) -> list[str]:
    names = {path.split("/")[2] for path in files} - {kept}
    return [f"{folder}/{name}" for name in sorted(names) if ATTEMPT.fullmatch(name)]


def _furthest_attempt(store: Store, folder: str, files: Listing) -> str | None:
    steps = {"stock": 0} if f"{folder}/stock/checkpoint" in files else {}
    for path in files:
        if path.endswith("/checkpoint/checkpoint.json"):
            with suppress(ValueError, FileNotFoundError):
                checkpoint = json.loads(store.read(path))
                if checkpoint["file"]["path"] in files:
                    steps[path.split("/")[2]] = checkpoint["position"]["step"]
    return max(steps, key=steps.__getitem__, default=None)


def _was_finished(folder: str, files: Listing) -> bool:
    return any(f"{folder}/{name}" in files for name in (MANIFEST, SET_ASIDE))


def _last_copies(store: Store) -> Iterator[str]:
    """Folders that hold the last copy of some rows, or that a run has used as its source."""
    kinds = (RawManifest, ParsedManifest)

    def origin(key: str) -> tuple[str, Listing, list[SourceFile], bool]:
        raw, parsed = (kind.folder_of(key) for kind in kinds)
        files = store.listing(raw) | store.listing(parsed)
        if sources := _sources(store, key, files):
            return key, files, sources, is_still_there(sources, store.credentials)
        return key, files, [], not (_was_finished(raw, files) or _was_finished(parsed, files))

    keys = {key for kind in kinds for key in keys_of(store, kind)}
    for key, files, sources, is_replaceable in store.ahead(origin, keys):
        raw, parsed = (kind.folder_of(key) for kind in kinds)
        if not is_replaceable:
            yield parsed
            if any(path.startswith(f"{raw}/") for path in files) and not _is_intact(store, key):
                yield raw
        for file in sources:
            if file.address.startswith(store.address("")):
                yield "/".join(file.address.removeprefix(store.address("")).split("/")[:2])


def _sources(store: Store, key: str, files: Listing) -> list[SourceFile]:
    """Where a day came from, by any record of it that can still be read."""
    raw, parsed = RawManifest.folder_of(key), ParsedManifest.folder_of(key)
    for name in (MANIFEST, SET_ASIDE):
        with suppress(Damaged):
            if day := ParsedManifest.read(store, f"{parsed}/{name}"):
                return day.sources
        with suppress(Damaged):
            if fetched := RawManifest.read(store, f"{raw}/{name}"):
                return [file.source for file in fetched.files]
    with suppress(Damaged):
        paths = (path for path in sorted(files) if re.fullmatch(rf"{raw}/\d+\.json", path))
        return [copy.source for path in paths if (copy := RawFile.read(store, path))]
    return []


def _is_intact(store: Store, key: str) -> bool:
    """Whether a parsed day can stand in for its download: checksummed, and safe on the disk."""
    with suppress(Damaged):
        if parsed := ParsedManifest.find(store, key):
            check_each(store, parsed.stored_files(), store.sizes(parsed.folder))
            store.sync(file.path for file in parsed.stored_files())
            return True
    return False
