"""The one rule for deleting from a store: nothing goes while a live lease needs it."""

from collections.abc import Iterator
from contextlib import suppress

from criteo_airflow.errors import Damaged
from criteo_airflow.manifests.dataset import DatasetManifest
from criteo_airflow.manifests.parsed import ParsedManifest
from criteo_airflow.manifests.plan import Plan
from criteo_airflow.stages import pending
from criteo_airflow.storage import leases
from criteo_airflow.storage.outputs import MANIFEST
from criteo_airflow.storage.store import Store


def keys_in_use(store: Store) -> set[str]:
    keys: set[str] = set()
    for lease in leases.alive(store):
        keys.update(lease.keys)
        with suppress(Damaged):
            if plan := lease.plan and Plan.read(store, lease.plan):
                keys.update(keys_needed_by(plan))
    return keys


def keys_needed_by(plan: Plan) -> Iterator[str]:
    """Intermediates only until the data set is there, so that a run can clean up after itself.

    With --clean, only until the jobs that read them are done. A day's download and its parsed rows
    share a key, so a folder stands for the latter alone.
    """
    yield from (plan.vocabulary.key, plan.dataset.key)
    if DatasetManifest.find(plan.store, plan.dataset.key):
        return
    yield from filter(None, [plan.exchange.key, plan.vocabulary.extends])
    days = {day.raw_key for day in plan.days}
    with suppress(Damaged):  # then it is not known how far the run is
        if plan.settings.clean and not pending.days_to_parse(plan):
            is_read = pending.needs_exchange(plan) or pending.needs_counting(plan)
            days = set(map(ParsedManifest.folder_of, days)) if is_read else set()
    yield from days


def delete_unused(store: Store, paths: list[str], *, dry_run: bool = False) -> list[str]:
    """Deletes outputs, or parts of them, and returns those that were not in use."""
    in_use = keys_in_use(store)
    unused = [path for path in paths if in_use.isdisjoint(_key_and_folder(path))]
    if not dry_run:
        # The manifests go first, so that half an output does not exist.
        store.remove_files(*(f"{path}/{MANIFEST}" for path in unused if path.count("/") == 1))
        store.remove(*unused)
    return unused


def _key_and_folder(path: str) -> tuple[str, str]:
    root, key, *_ = path.split("/")
    return key, f"{root}/{key}"
