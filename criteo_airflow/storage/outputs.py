"""Manifests: with keys, the one mechanism behind caching, resuming and concurrent runs.

An output lies in a folder named by its key. Its manifest is written last; without one, the
output does not exist.
"""

from abc import abstractmethod
from collections.abc import Callable
from datetime import UTC, datetime
from operator import itemgetter
from typing import ClassVar, Self, TypeVar

from pydantic import Field

from criteo_airflow.errors import NotReady
from criteo_airflow.storage.files import StoredFile, all_present
from criteo_airflow.storage.keys import Record
from criteo_airflow.storage.records import Versioned
from criteo_airflow.storage.store import Store

MANIFEST = "manifest.json"
SET_ASIDE = "manifest.damaged.json"  # what `verify --repair` renames it to

Summary = TypeVar("Summary")


class Work(Record):
    """What a stage cost."""

    seconds: float = 0
    rows: int = 0
    size: int = 0
    task_seconds: dict[str, float] = Field(default_factory=dict)
    # How much each task had to do: rows, or distinct tokens in vocab. Older manifests have none.
    task_loads: dict[str, int] = Field(default_factory=dict)

    def __add__(self, other: "Work") -> "Work":
        return Work(
            seconds=self.seconds + other.seconds,
            rows=self.rows + other.rows,
            size=self.size + other.size,
            task_seconds=self.task_seconds | other.task_seconds,
            task_loads=self.task_loads | other.task_loads,
        )


class Manifest(Versioned):
    """Each kind of output has a subclass, which names its top-level folder."""

    ROOT: ClassVar[str]
    CAN_BE_REBUILT = True
    # Every read of such an output is checked, and a damaged file is rebuilt, so it is not synced.
    HEALS_ON_READING: ClassVar[bool] = False

    key: str
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    work: Work = Work()

    @classmethod
    def folder_of(cls, key: str) -> str:
        return f"{cls.ROOT}/{key}"

    @classmethod
    def path_of(cls, key: str) -> str:
        return f"{cls.folder_of(key)}/{MANIFEST}"

    @property
    def folder(self) -> str:
        return self.folder_of(self.key)

    @abstractmethod
    def stored_files(self) -> list[StoredFile]:
        """The files that make up the output."""

    @classmethod
    def find(cls, store: Store, key: str) -> Self | None:
        return cls.read(store, cls.path_of(key))

    @classmethod
    def find_intact(cls, store: Store, key: str) -> Self | None:
        """Like `find`, but an output that lost a file counts as absent, and so is rebuilt."""
        manifest = cls.find(store, key)
        if manifest is None or not all_present(
            manifest.stored_files(), store.sizes(manifest.folder)
        ):
            return None
        return manifest

    @classmethod
    def get(cls, store: Store, key: str) -> Self:
        if (manifest := cls.find(store, key)) is None:
            raise NotReady(f"{store.address(cls.folder_of(key))} has no manifest yet.")
        return manifest

    @classmethod
    def all(cls, store: Store) -> list[Self]:
        """Every finished output of this kind, oldest first."""
        return cls.summaries(store, lambda manifest: manifest)

    @classmethod
    def summaries(cls, store: Store, summarize: Callable[[Self], Summary]) -> list[Summary]:
        """Like `all`, but only what `summarize` returns of each stays in memory."""

        def read(key: str) -> tuple[datetime, Summary] | None:
            found = cls.find(store, key)
            return (found.created, summarize(found)) if found else None

        dated = filter(None, store.map(read, filter(str.isalnum, store.children(cls.ROOT))))
        return [summary for _, summary in sorted(dated, key=itemgetter(0))]

    def publish(self, store: Store) -> None:
        """The files reach the disk before the manifest, and that before anything names it."""
        if not self.HEALS_ON_READING:
            store.sync(file.path for file in self.stored_files())
        store.write(self.path_of(self.key), self.model_dump_json().encode())
