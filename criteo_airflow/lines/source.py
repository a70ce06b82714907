"""A source as a line sees it: which days it holds now, and whether more can come."""

from collections.abc import Collection
from datetime import date

from criteo_airflow.errors import CriteoError
from criteo_airflow.manifests.plan import Day
from criteo_airflow.settings import Settings
from criteo_airflow.settings.data import GENERATED, TERABYTE
from criteo_airflow.sources import listing
from criteo_airflow.sources.days import refuse_incomplete
from criteo_airflow.storage.keys import key_of
from criteo_airflow.urls import without_secrets


class Source:
    def __init__(
        self, settings: Settings, first_date: date | None, only: Collection[int] | None = None
    ) -> None:
        """With `only`, nothing is asked about other days, so they may seem absent."""
        self._settings = settings
        asking = settings.model_copy(update={"days": None})
        self._held = held = listing.list_source(asking, first_date, only).without_validation()
        if held.is_cut and (time := settings.row_schema.time):
            raise CriteoError(
                f"The names at {without_secrets(settings.source)} give no days, and a line cannot "
                f"take them from the column {time.column!r}: adding a day would change the files "
                "of all earlier ones. Give each day its own file or folder, such as "
                "dt=2026-03-01/, or train on all the rows at once with `criteo run`."
            )
        # A job makes a day's folder long before its first file.
        self.numbers = [
            number
            for number, parts in held.days.items()
            if any(part.files or part.unfinished for part in parts)
        ]
        self.last_named = max(held.days, default=0)
        self.first_date = held.first_date
        self.is_closed = held.is_cut or settings.source in (GENERATED, TERABYTE)
        self.left_out = listing.described_left_out(held)
        self._has_warned = False

    def day(self, number: int) -> Day:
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
