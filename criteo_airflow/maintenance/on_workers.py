"""Has a runner's workers read a store's files for `verify`, so that no file passes through here."""

import uuid
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from criteo_airflow import progress
from criteo_airflow.errors import Damaged
from criteo_airflow.integrations import dispatch
from criteo_airflow.maintenance.kinds import outputs_in
from criteo_airflow.manifests.dataset import DatasetManifest
from criteo_airflow.runners.remote import job_folder
from criteo_airflow.settings.running import RunnerSettings
from criteo_airflow.stages.checks import check_shard
from criteo_airflow.stages.tasks import Shared, Task, TaskResult, TaskSet, read_results, runnable
from criteo_airflow.stages.vocab.geometry import groups
from criteo_airflow.storage.files import StoredFile, damage_in, size_of
from criteo_airflow.storage.outputs import Manifest
from criteo_airflow.storage.store import Store


class Findings(TaskResult):
    damage: dict[str, str]  # what is wrong with a file's bytes, by its path
    wrong_rows: str | None = None  # in a shard whose bytes are as they were written


@dataclass(frozen=True)
class Checker(Shared):
    store: Store
    dataset: DatasetManifest | None  # if the items are its shards, and not plain files

    def files_of(self, items: list[StoredFile]) -> list[StoredFile]:
        return self.dataset.files_of(*items) if self.dataset else items

    def check(self, items: list[StoredFile], sizes: dict[str, int]) -> Findings:
        files, wrong_rows = self.files_of(items), None
        if self.dataset and all(sizes.get(file.path) == file.size for file in files):
            try:  # reading the rows takes the checksums too
                self.store.map(partial(check_shard, self.store, self.dataset), items, size_of)
                return Findings(files=[], rows=0, damage={})
            except Damaged as error:
                wrong_rows = str(error)
        damage = {path: str(error) for path, error in damage_in(self.store, files, sizes).items()}
        return Findings(files=[], rows=0, damage=damage, wrong_rows=wrong_rows)


def check_on_workers(store: Store, settings: RunnerSettings) -> dict[str, list[Findings]]:
    """By the folder of each output whose manifest can be read."""
    dispatch.check(settings, store)
    folder = job_folder(f"criteo-findings-{uuid.uuid4().hex}")
    found = store.map(lambda output: _tasks(store, *output), outputs_in(store))
    sets = {name: TaskSet(f"{folder}/{name}", tasks, Findings) for name, tasks in found if tasks}
    chosen = ((own, task) for own in sets.values() for task in own.tasks)
    try:
        with progress.measure("verify"):
            dispatch.run_pipeline("verify", [runnable(store, chosen)], settings, store)
        return {name: read_results(store, Findings, own.result_paths) for name, own in sets.items()}
    finally:
        store.remove(folder)


def _tasks(store: Store, kind: type[Manifest], key: str) -> tuple[str, list[Task]]:
    folder, manifest = kind.folder_of(key), None
    with suppress(Damaged):
        manifest = kind.find(store, key)
    if manifest is None or not (files := manifest.stored_files()):
        return folder, []
    checker = Checker(store, manifest if isinstance(manifest, DatasetManifest) else None)
    sizes, items = store.sizes(folder), checker.dataset.shards if checker.dataset else files

    def task(number: int, own: list[StoredFile]) -> Task:
        present = {f.path: sizes[f.path] for f in checker.files_of(own) if f.path in sizes}
        return Task(f"{number:05}", sum(present.values()), partial(checker.check, own, present))

    cuts = groups(len(items), sizes=list(map(size_of, items)))
    return folder, [task(number, items[cut]) for number, cut in enumerate(cuts)]
