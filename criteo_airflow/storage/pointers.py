"""Pointers: small files that give an output a name, and that move atomically."""

import logging
from contextlib import suppress
from functools import partial

from criteo_airflow.errors import Damaged
from criteo_airflow.storage.outputs import Manifest
from criteo_airflow.storage.records import Versioned
from criteo_airflow.storage.store import Store

log = logging.getLogger(__name__)

LATEST = "latest"


class Pointer(Versioned):
    CAN_BE_REBUILT = True

    key: str


def _folder(kind: type[Manifest]) -> str:
    return f"pointers/{kind.ROOT}"


def point_at(store: Store, manifest: Manifest, name: str | None = None) -> None:
    """Makes an output the latest of its kind, and gives it a name if there is one."""
    before = None
    if name and name != LATEST:
        with suppress(Damaged):  # it is about to be replaced
            before = follow(store, type(manifest), name)
    paths = {f"{_folder(type(manifest))}/{each}" for each in (name or LATEST, LATEST)}
    store.map(partial(Pointer(key=manifest.key).write, store), paths)
    if before and before != manifest.key:
        log.warning(
            "The name %r has moved from %s to %s.",
            name,
            manifest.folder_of(before),
            manifest.folder,
        )


def remove(store: Store, kind: type[Manifest], names: list[str]) -> None:
    store.remove_files(*(f"{_folder(kind)}/{name}" for name in names))


def follow(store: Store, kind: type[Manifest], name: str) -> str | None:
    pointer = Pointer.read(store, f"{_folder(kind)}/{name}")
    return pointer.key if pointer else None


def names(store: Store, kind: type[Manifest]) -> dict[str, list[str]]:
    """The names of each key."""
    by_key: dict[str, list[str]] = {}
    listed = [name for name in store.children(_folder(kind)) if not name.startswith(".")]
    for name, key in zip(listed, store.map(partial(follow, store, kind), listed), strict=True):
        if key:
            by_key.setdefault(key, []).append(name)
    return by_key
