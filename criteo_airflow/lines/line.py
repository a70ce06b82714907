"""A line as the store has it now. Order and staleness follow from its records alone."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, timedelta
from functools import cached_property
from typing import Self

from criteo_airflow.errors import CriteoError
from criteo_airflow.lines.index import IndexedFolder, record_path
from criteo_airflow.manifests.dataset import DatasetManifest
from criteo_airflow.manifests.line import DayLease, FixedSettings, LineDay, Rollback, Serving, Skip
from criteo_airflow.manifests.model import ModelManifest
from criteo_airflow.manifests.vocabulary import VocabularyManifest
from criteo_airflow.settings.days import DayName, number_of
from criteo_airflow.storage import leases
from criteo_airflow.storage.records import Versioned
from criteo_airflow.storage.store import Store

ROOT = "lines"
FOLDERS: dict[type[Versioned], str] = {LineDay: "days", Skip: "skipped", DayLease: "claims"}
# Reading so many records one by one is not worth a write by a run that may change nothing else.
FEW_RECORDS = 8


class Line:
    """Reads each kind of record once. After a change, `again` gives the new state."""

    def __init__(self, store: Store, name: str, fixed: FixedSettings) -> None:
        self.store, self.name, self.fixed = store, name, fixed
        self._days = IndexedFolder(store, self._folder(LineDay), LineDay)
        self._skips = IndexedFolder(store, self._folder(Skip), Skip)
        self._exists: Callable[[str], bool] = store.exists

    @classmethod
    def find(cls, store: Store, name: str) -> Self | None:
        fixed = FixedSettings.read(store, f"{ROOT}/{name}/line.json")
        return cls(store, name, fixed) if fixed else None

    @classmethod
    def get(cls, store: Store, name: str) -> Self:
        if line := cls.find(store, name):
            return line
        others = ", ".join(line.name for line in cls.all(store))
        remedy = f"Choose --line among: {others}" if others else "Start it with `criteo backfill`"
        raise CriteoError(f"{store.url} has no line {name!r}. {remedy}.")

    @classmethod
    def all(cls, store: Store) -> list[Self]:
        found = store.map(lambda name: cls.find(store, name), cls.names(store))
        return [line for line in found if line]

    @staticmethod
    def names(store: Store) -> list[str]:
        return [name for name in store.children(ROOT) if not name.startswith(".")]

    def again(self) -> Self:
        return type(self)(self.store, self.name, self.fixed)

    @contextmanager
    def locked(self) -> Iterator[Self]:
        """The line as it is now, which no other process changes until the block ends."""
        with leases.lock(self.store, f"line-{self.name}"):
            yield self.again()

    def save_settings(self) -> None:
        self.fixed.write(self.store, f"{ROOT}/{self.name}/line.json")

    def put(self, number: int, record: LineDay | Skip | DayLease) -> None:
        record.write(self.store, record_path(self._folder(type(record)), number))

    def drop(self, number: int, kind: type[Skip | DayLease]) -> None:
        self.store.remove_files(record_path(self._folder(kind), number))

    def _folder(self, kind: type[Versioned]) -> str:
        return f"{ROOT}/{self.name}/{FOLDERS[kind]}"

    def save_indexes(self, may_lack: int = 0) -> None:
        """Spares later readers a request for each record. It needs no lock."""
        self._days.save_index(may_lack)
        self._skips.save_index(may_lack)

    @property
    def days(self) -> dict[int, LineDay]:
        """Every day that was ever finished, in order."""
        return self._days.records

    @property
    def skipped(self) -> dict[int, Skip]:
        return self._skips.records

    @cached_property
    def day_leases(self) -> dict[int, DayLease]:
        """Only unfinished days have one, so their index is never saved."""
        return IndexedFolder(self.store, self._folder(DayLease), DayLease).records

    @cached_property
    def serving(self) -> Serving | None:
        return Serving.read(self.store, self.serving_path)

    @property
    def rolled_back(self) -> set[str]:
        return set(self.serving.rolled_back if self.serving else ())

    @property
    def rollbacks(self) -> list[Rollback]:
        return self.serving.rollbacks if self.serving else []

    @property
    def serving_path(self) -> str:
        return f"{ROOT}/{self.name}/serving.json"

    @property
    def deployment_path(self) -> str:
        return f"{ROOT}/{self.name}/endpoint.json"

    @property
    def tracker_path(self) -> str:
        return f"{ROOT}/{self.name}/mlflow.json"

    @cached_property
    def current(self) -> dict[int, LineDay]:
        """The days from the first on that each build on the one before, as it is now."""
        current: dict[int, LineDay] = {}
        number, identity = self._unskipped_from(self.fixed.first_day), self.identity_after([])
        while (day := self.days.get(number)) and day.follows == identity:
            current[number] = day
            number, identity = self._unskipped_from(number + 1), day.identity
        return current

    @cached_property
    def with_newest_ids(self) -> set[int]:
        """The days whose ids the newest day's vocabulary files start with.

        If later days have gone stale, the newest may be too old to have those files.
        """
        days = list(self.current.values())
        newest = VocabularyManifest.find(self.store, days[-1].vocabulary) if days else None
        if newest is None or newest.kept == "added":
            return set()
        return {day.number for day in with_ids_of_last(days)}

    @property
    def stale(self) -> list[int]:
        return sorted(self.days.keys() - self.current.keys() - self.skipped.keys())

    @property
    def next_day(self) -> int:
        return self._unskipped_from(max(self.current, default=self.fixed.first_day - 1) + 1)

    def _unskipped_from(self, number: int) -> int:
        while number in self.skipped:
            number += 1
        return number

    def before(self, number: int) -> list[LineDay]:
        return [day for day in self.current.values() if day.number < number]

    def identity_after(self, days: list[LineDay]) -> str | None:
        """What the day after these builds on."""
        snapshot = self.fixed.snapshot
        return days[-1].identity if days else snapshot.served.model if snapshot else None

    def vocabulary_after(self, days: list[LineDay]) -> str | None:
        """The vocabulary that the day after these extends."""
        last = days[-1] if days else self.fixed.snapshot
        return last.vocabulary if last else None

    def history_days(self, days: Sequence[LineDay]) -> list[tuple[int, str]]:
        """The numbers and keys of these days, after those that a snapshot has counted."""
        counted = self.fixed.snapshot.history_days if self.fixed.snapshot else []
        return [*counted, *((day.number, day.key) for day in days)]

    def list_outputs(self) -> None:
        """Before asking about every day: a bucket lists a thousand files in one request."""
        if not self.store.is_local:
            roots = (kind.ROOT for kind in (VocabularyManifest, DatasetManifest, ModelManifest))
            self._exists = set().union(*self.store.map(self.store.listing, roots)).__contains__

    def has_model(self, key: str) -> bool:
        return self._exists(ModelManifest.path_of(key))

    def has_vocabulary(self, key: str) -> bool:
        return self._exists(VocabularyManifest.path_of(key))

    def can_load(self, key: str) -> bool:
        """Whether training can use this model, which takes its vocabulary too."""
        model = ModelManifest.find(self.store, key)
        return model is not None and self.has_vocabulary(model.vocabulary)

    def is_done(self, number: int) -> bool:
        """It is finished and not stale, and `criteo verify --repair` has taken nothing from it."""
        day = self.current.get(number)
        if day is None or not self.has_vocabulary(day.vocabulary):
            return False
        # Only a day that was made again can have a model with another vocabulary than its own.
        is_usable = self.can_load if day.replaced else self.has_model
        return day.expired or (
            self._exists(DatasetManifest.path_of(day.dataset))
            and (day.model is None or is_usable(day.model))
        )

    def date_of(self, number: int) -> date:
        return self.fixed.first_date + timedelta(number)

    def number_of(self, day: DayName) -> int:
        return number_of(day, self.fixed.first_date)

    def title(self, number: int) -> str:
        return f"day {number} ({self.date_of(number)})"

    def command(self, verb: str, *flags: object) -> str:
        words = ["criteo", verb, "--store", self.store.url, "--line", self.name, *flags]
        return f"`{shlex.join(map(str, words))}`"

    def how_to_run(self, first: int, last: int, *, redo: bool = False) -> str:
        """The two ways to run these days in order."""
        days = first if first == last else f"{first}-{last}"
        form = ', with "Redo" and "Override parameters on existing runs" on' * redo
        return (
            f"{self.command('backfill', '--days', days, *['--redo'] * redo)}, or in Airflow "
            f"Trigger → Backfill from {self.date_of(first)} to {self.date_of(last)} for "
            f'"All Runs"{form}'
        )

    @property
    def staleness(self) -> str | None:
        """Which days are stale, and how to redo them."""
        if not (stale := self.stale):
            return None
        days = f"Day {stale[0]} is" if len(stale) == 1 else f"Days {stale[0]}-{stale[-1]} are"
        return (
            f"{days} stale in line {self.name}, because an earlier day has changed. To redo "
            f"what is stale, run {self.how_to_run(self.next_day, stale[-1])}. To keep it as it is "
            f"and go on, run {self.command('backfill', '--accept-changes')}."
        )


def with_ids_of_last(days: list[LineDay]) -> Iterator[LineDay]:
    """Latest first, the days whose ids the last one has too.

    That is all of them, except those that were redone after a later day that was kept.
    """
    kept_since = None
    for day in reversed(days):
        if kept_since is None or day.finished <= kept_since:
            yield day
            kept_since = day.finished if day.kept else kept_since
