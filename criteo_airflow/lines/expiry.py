"""Removes the whole vocabularies of older days, and with --keep-days their data sets and models."""

from collections.abc import Iterator

from criteo_airflow.lines.line import Line
from criteo_airflow.manifests.dataset import DatasetManifest
from criteo_airflow.manifests.model import ModelManifest
from criteo_airflow.stages.deleting import delete_unused
from criteo_airflow.stages.vocab import storing
from criteo_airflow.storage import pointers
from criteo_airflow.storage.store import Store

WHOLE_VOCABULARY_DAYS = 7


def expire(line: Line, newest: int, keep_days: int) -> None:
    """Counts back from `newest`, so that a redo keeps what its next day needs."""
    store = line.store
    kept = [day.number for day in line.before(newest + 1)][-keep_days:]
    old = [day for day in line.days.values() if day.number < min(kept)]
    for day in old:
        if not day.expired:
            line.put(day.number, day.model_copy(update={"expired": True}))
    # Days that expired earlier are looked at again: their model may have stopped serving since.
    folders = {folder for day in old for folder in (*day.bulk, *day.replaced)}
    roots = {folder.partition("/")[0] for folder in folders}
    present = {f"{root}/{key}" for root in roots for key in store.children(root)}
    delete_unused(store, sorted((folders & present) - set(_kept(store))))


def needed_by(line: Line) -> Iterator[str]:
    """Its recent days' folders, and the models that it started from, serves or would go back to."""
    yield from (folder for day in line.days.values() if not day.expired for folder in day.bulk)
    if snapshot := line.fixed.snapshot:
        yield ModelManifest.folder_of(snapshot.served.model)
    if serving := line.serving:
        for served in (serving.current, *serving.earlier[-1:]):
            yield ModelManifest.folder_of(served.model)


def _kept(store: Store) -> Iterator[str]:
    """Lines with the same settings share their outputs, and a user may have named one."""
    for line in Line.all(store):
        yield from needed_by(line)
    for kind in (DatasetManifest, ModelManifest):
        yield from map(kind.folder_of, pointers.names(store, kind))


def keeps_whole_vocabulary(line: Line, number: int) -> bool:
    is_recent = number > next(reversed(line.days)) - WHOLE_VOCABULARY_DAYS
    return is_recent and not line.days[number].expired


def shrink_vocabularies(line: Line, finished: int) -> None:
    """Spares what any line's next day reads, and the ids of recent days."""
    store, with_ids, with_counts = line.store, set[str](), set[str]()
    later = [day for day in line.current.values() if day.number > finished]
    if later and finished in line.current and not later[0].kept:
        storing.relink(store, later[0].vocabulary, line.days[finished].vocabulary)
    for each in Line.all(store):
        for days in (each.current, each.days):
            with_counts.update(day.vocabulary for day in list(days.values())[-1:])
        with_ids.update(
            d.vocabulary for n, d in each.days.items() if keeps_whole_vocabulary(each, n)
        )
        if model := each.serving and ModelManifest.find(store, each.serving.current.model):
            with_ids.add(model.vocabulary)
    storing.remove_copies(store, with_ids, with_counts)
