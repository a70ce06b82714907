"""A source as a line sees it: which days it holds now, and whether more can come."""

from collections.abc import Collection
from dataclasses import replace
from datetime import date, timedelta

from criteo_airflow.errors import CriteoError
from criteo_airflow.manifests.dates import DatesManifest
from criteo_airflow.manifests.plan import Day
from criteo_airflow.settings import Settings
from criteo_airflow.settings.data import GENERATED, TERABYTE
from criteo_airflow.sources import listing
from criteo_airflow.sources.days import SourceListing, refuse_incomplete
from criteo_airflow.storage.keys import key_of
from criteo_airflow.storage.store import Store
from criteo_airflow.urls import without_secrets


class UnreadTimes(CriteoError):
    """Which days a source holds is not known until `parts` have been parsed."""

    def __init__(self, settings: Settings, parts: list[Day]) -> None:
        super().__init__(
            f"The names at {without_secrets(settings.source)} give no days, and a run waits for "
            "its day before it reads a row's time. Give each day its own file or folder, such as "
            "dt=2026-03-01/, or add the days with `criteo backfill`, which reads the times first."
        )
        self.settings, self.parts = settings, parts


class Source:
    def __init__(
        self, settings: Settings, first_date: date | None, only: Collection[int] | None = None
    ) -> None:
        """With `only`, nothing is asked about other days, so they may seem absent."""
        self._settings = settings
        asking = settings.model_copy(update={"days": None})
        self._held = held = listing.list_source(asking, first_date, only).without_validation()
        self._undivided = None  # all the rows, if only their times divide them into days
        if held.is_cut and settings.row_schema.time:
            parts = listing.chosen_days(asking, held)
            self._undivided = parts[0]
            self._held = held = _by_time(asking, held, parts, first_date)
        # A job makes a day's folder long before its first file.
        self.numbers = [
            number
            for number, parts in held.days.items()
            if any(part.files or part.unfinished for part in parts)
        ]
        # With days from the time column, a date without rows is not one that is yet to come.
        spanned = range(max(held.days, default=0) if self._undivided else 0)
        self.without_rows = [number for number in spanned if number not in held.days]
        self.last_named = max(held.days, default=0)
        self.first_date = held.first_date
        self.is_closed = held.is_cut or settings.source in (GENERATED, TERABYTE)
        self.left_out = listing.described_left_out(held)
        self._has_warned = False

    def day(self, number: int) -> Day:
        if (whole := self._undivided) and self.first_date:
            on = self.first_date + timedelta(number)
            return whole.part_on(on, number=number, part=0, parts=whole.parts)
        [day] = listing.days_of(self._settings, self._held, [number])
        if not self._has_warned:
            listing.warn_of_left_out(self._held)
            self._has_warned = True
        return day

    def require_complete(self, number: int) -> None:
        refuse_incomplete(self._held.days[number])

    def is_known_complete(self, number: int) -> bool:
        return self.is_closed or all(part.has_success_marker for part in self._held.days[number])

    def fingerprint(self, number: int) -> str:
        """Changes while a day's files are being written."""
        return key_of([file.version for part in self._held.days[number] for file in part.files])


def _by_time(
    settings: Settings, held: SourceListing, parts: list[Day], first_date: date | None
) -> SourceListing:
    if not (dates := DatesManifest.find(Store.of(settings), parts[0].raw_key)):
        raise UnreadTimes(settings, parts)
    first = first_date or min(dates.rows)
    days = {(each - first).days: held.days[0] for each in dates.rows if each >= first}
    return replace(held, days=days, first_date=first)
