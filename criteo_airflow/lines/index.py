"""Reads a folder of numbered records in two requests, however many it holds.

An index beside the folder has a copy of each record, under the version that its file had. A copy
counts only while the folder's listing gives that version. So an index that is behind, damaged or
absent costs requests, and never gives a wrong answer.
"""

from contextlib import suppress
from functools import cached_property
from typing import Generic, TypeVar

from criteo_airflow.errors import Damaged
from criteo_airflow.storage.records import Json, Versioned
from criteo_airflow.storage.store import Store, version_of

Kind = TypeVar("Kind", bound=Versioned)


class Index(Versioned):
    CAN_BE_REBUILT = True

    copies: dict[str, Json]  # by the file's name and version


class IndexedFolder(Generic[Kind]):
    """The folder as it was when it was first looked at."""

    def __init__(self, store: Store, folder: str, kind: type[Kind]) -> None:
        self._store, self._folder, self._kind = store, folder, kind
        self._index_path = f"{folder}.index.json"

    @cached_property
    def _versions(self) -> dict[int, str]:
        return {
            int(stem): f"{stem} {version_of(info)}"
            for path, info in sorted(self._store.listing(self._folder).items())
            if (stem := path.removeprefix(f"{self._folder}/").removesuffix(".json")).isdigit()
        }

    @cached_property
    def _copies(self) -> dict[str, Json]:
        with suppress(Damaged):
            if self._versions and (index := Index.read(self._store, self._index_path)):
                return index.copies
        return {}

    @cached_property
    def records(self) -> dict[int, Kind]:
        """By number, in order."""
        store, kind, folder = self._store, self._kind, self._folder
        read = store.map(lambda n: kind.read(store, record_path(folder, n)), self._not_indexed)
        found = dict(zip(self._not_indexed, read, strict=True))
        for number, version in self._versions.items():
            if copy := self._copies.get(version):
                found[number] = kind.from_json(copy, store, record_path(folder, number))
        return {number: record for number in self._versions if (record := found[number])}

    @cached_property
    def _not_indexed(self) -> list[int]:
        return [number for number, each in self._versions.items() if each not in self._copies]

    def save_index(self, may_lack: int) -> None:
        if len(self._not_indexed) > may_lack:
            records = self.records.items()
            copies = {self._versions[n]: record.model_dump(mode="json") for n, record in records}
            Index(copies=copies).write(self._store, self._index_path)


def record_path(folder: str, number: int) -> str:
    return f"{folder}/{number:05}.json"
