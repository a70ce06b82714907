"""Checks everything in a store in full, and clears the way for rebuilding what is damaged."""

import json
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from criteo_airflow import progress
from criteo_airflow.errors import Damaged
from criteo_airflow.maintenance.kinds import outputs_in
from criteo_airflow.maintenance.on_workers import Findings, check_on_workers
from criteo_airflow.manifests.dataset import DatasetManifest
from criteo_airflow.manifests.model import ModelManifest
from criteo_airflow.manifests.parsed import ParsedManifest
from criteo_airflow.manifests.raw import RawManifest
from criteo_airflow.settings.running import RunnerSettings
from criteo_airflow.stages.checks import check_listing, check_output
from criteo_airflow.storage.answers import asking_once
from criteo_airflow.storage.files import damage_in
from criteo_airflow.storage.in_flight import AHEAD_BYTES
from criteo_airflow.storage.outputs import SET_ASIDE, Manifest
from criteo_airflow.storage.records import REMEDY
from criteo_airflow.storage.store import Store

log = logging.getLogger(__name__)

MOST_SHOWN = 10
RECORD_FOLDERS = ("pointers", "runs", "lines")
OUTPUTS_AT_ONCE = 16

Output = tuple[type[Manifest], str]


class Problem(NamedTuple):
    text: str
    path: str  # what has to make way for a rebuild


def verify(
    store: Store, threads: int, *, repair: bool = False, runner: RunnerSettings | None = None
) -> dict[str, Any]:
    findings = check_on_workers(store, runner) if runner and runner.runner != "local" else {}
    problems: list[Problem] = []
    checked = Counter(outputs=0, files=0, bytes=0, rows=0)
    outputs = outputs_in(store)
    # They say only how many outputs of a bucket can be checked at once.
    weights = {} if store.is_local else dict(store.map(partial(_weight, store), outputs))
    each_checked = store.map(
        lambda each: _check_output(store, *each, threads, findings), outputs, weights.__getitem__
    )
    for (kind, key), (found, counts) in zip(outputs, each_checked, strict=True):
        checked.update(counts)
        if found and repair:
            _set_aside(store, kind, key, found)
        if found and kind is DatasetManifest:
            _warn_of_models(store, key)
        problems += found
    records = list(_damaged_records(store))
    problems += records
    if problems and not repair:
        more = [f"…and {len(problems) - MOST_SHOWN} more."] * (len(problems) > MOST_SHOWN)
        raise Damaged("\n".join([*(each.text for each in problems[:MOST_SHOWN]), *more, REMEDY]))
    _remove_records(store, records)
    return dict(checked) | {"removed": [each.text for each in problems]}


def _weight(store: Store, output: Output) -> tuple[Output, int]:
    kind, key = output
    size = sum(store.sizes(kind.folder_of(key)).values())
    # Each file takes a thread, so even small outputs go only a few at a time.
    return output, max(size, AHEAD_BYTES // (1 if kind is DatasetManifest else OUTPUTS_AT_ONCE))


def _check_output(
    store: Store, kind: type[Manifest], key: str, threads: int, findings: dict[str, list[Findings]]
) -> tuple[list[Problem], dict[str, int]]:
    """The problems, and what was checked."""
    with asking_once():
        folder, path = kind.folder_of(key), kind.path_of(key)
        if path not in (sizes := store.sizes(folder)):
            return [], {}
        manifest = None
        with suppress(Damaged):
            manifest = kind.find(store, key)
        if manifest is None:
            return [_unreadable(store, path)], {}
        files, wrong_rows = manifest.stored_files(), []
        checked = {"outputs": 1, "files": len(files), "bytes": sum(file.size for file in files)}
        if isinstance(manifest, DatasetManifest):
            checked["rows"] = manifest.rows
        if folder in findings:
            problems = _found_by_workers(store, manifest, sizes, findings[folder])
            return problems, checked | ({"rows": 0} if problems else {})
        # Reading the rows takes the checksums too, but stops at the first that is wrong.
        if isinstance(manifest, DatasetManifest) and not (
            wrong_rows := _check_rows(store, manifest, checked["rows"], threads)
        ):
            return [], checked
    if damage := damage_in(store, files, sizes, threads):
        return [_problem(error, path) for path, error in damage.items()], checked | {"rows": 0}
    return wrong_rows, checked


def _check_rows(store: Store, dataset: DatasetManifest, rows: int, threads: int) -> list[Problem]:
    try:
        with progress.measure("verify", rows):
            check_output(store, dataset.key, everything=True, threads=threads)
    except Damaged as error:
        return [_problem(error, f"{dataset.folder}/receipts")]
    return []


def _found_by_workers(
    store: Store, manifest: Manifest, sizes: dict[str, int], findings: list[Findings]
) -> list[Problem]:
    if damage := [_problem(text, path) for each in findings for path, text in each.damage.items()]:
        return damage
    wrong_rows = [each.wrong_rows for each in findings if each.wrong_rows]
    if isinstance(manifest, DatasetManifest):
        try:
            check_listing(store, manifest, sizes)
        except Damaged as error:
            wrong_rows.insert(0, str(error))
    return [_problem(text, f"{manifest.folder}/receipts") for text in wrong_rows[:1]]


def _problem(error: Damaged | str, path: str) -> Problem:
    return Problem(str(error).removesuffix(f" {REMEDY}"), path)


def _warn_of_models(store: Store, dataset: str) -> None:
    """They stay, as one may be serving. Training makes them again once the data set is rebuilt."""
    with suppress(Damaged):
        for model in ModelManifest.all(store):
            if model.dataset == dataset and not model.rows_checked:
                log.warning(
                    "Model %s was trained without checksums on a data set that is now damaged. "
                    "Train it again; for a line, run `criteo backfill --redo` from its day on.",
                    model.key,
                )


def _unreadable(store: Store, path: str) -> Problem:
    return Problem(f"{store.address(path)} is empty or damaged.", path)


def _set_aside(store: Store, kind: type[Manifest], key: str, problems: list[Problem]) -> None:
    """The manifest stays under another name, which tells `clean` that this was finished work."""
    store.rename(kind.path_of(key), f"{kind.folder_of(key)}/{SET_ASIDE}")
    for _, path in problems:
        # If the source is gone, even a damaged file holds rows that exist nowhere else.
        if kind in (RawManifest, ParsedManifest) and store.exists(path):
            store.rename(path, f"{path}.damaged")
        else:
            store.remove(path)


def _damaged_records(store: Store) -> Iterator[Problem]:
    def check(path: str) -> Problem | None:
        try:
            with suppress(FileNotFoundError):  # a run has removed it since
                json.loads(store.read(path))
        except ValueError:
            return _unreadable(store, path)
        return None

    paths = (
        path
        for listed in store.map(store.listing, RECORD_FOLDERS)
        for path in listed
        if "/." not in path and (path.startswith("pointers/") or path.endswith(".json"))
    )
    return filter(None, store.map(check, paths))


def _remove_records(store: Store, records: list[Problem]) -> None:
    """Running again writes each anew, except a line's settings, which nothing else knows."""
    lasting = [each for each in records if each.path.endswith("/line.json")]
    for each in set(records) - set(lasting):
        store.remove(each.path)
    if lasting:
        raise Damaged(
            f"{lasting[0].text} Everything else was repaired. Restore that file from a backup, or "
            "move the line's folder away and start the line again with the same settings: its "
            "finished outputs are reused."
        )
