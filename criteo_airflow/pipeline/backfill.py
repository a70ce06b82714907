"""Which days `criteo backfill` has to run, and what it prints afterwards."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import dropwhile
from typing import Any

from criteo_airflow.errors import CriteoError
from criteo_airflow.integrations.feast.lines import publish_line
from criteo_airflow.integrations.feast.repository import check_feast
from criteo_airflow.lines import availability, changes, daily_run, order, recording, summary
from criteo_airflow.lines.line import Line
from criteo_airflow.lines.line_settings import open_line, settings_in
from criteo_airflow.lines.source import Source, UnreadTimes
from criteo_airflow.pipeline.dates import draft_plan, rows_by_date
from criteo_airflow.pipeline.jobs import fetch_and_parse
from criteo_airflow.pipeline.parsing_ahead import parsing_ahead
from criteo_airflow.settings import Settings
from criteo_airflow.sources.listing import list_days
from criteo_airflow.sources.schemas import with_schema
from criteo_airflow.stages.preflight import check_store
from criteo_airflow.urls import without_secrets


class Backfill:
    """Refuses at once what would fail halfway: a gap at the source, or before the first day."""

    def __init__(self, settings: Settings) -> None:
        try:
            self._open(settings)
        except UnreadTimes as unread:
            plan = draft_plan(unread.settings, unread.parts)
            check_store(plan, unread.settings)
            fetch_and_parse(unread.settings, plan)
            rows_by_date(plan)  # which stores them
            self._open(settings)

    def _open(self, settings: Settings) -> None:
        if (line := open_line(settings, check=check_feast)) is None:
            list_days(with_schema(settings))  # says what is wrong with a source without days
            raise CriteoError(
                f"{without_secrets(settings.source)} has no day from --first-date on. Choose an "
                "earlier one."
            )
        self._settings = settings_in(line, settings)
        self._source = Source(self._settings, line.fixed.first_date)
        line = order.skip_empty(line, self._source.without_rows)
        if settings.accept_changes and not settings.redo:
            finished = line.days.keys() & self._chosen(line) & set(self._source.numbers)
            line = changes.accept_changes(line, list(map(self._source.day, finished)))
        self._line, self._numbers = line, self._chosen(line)

    def _chosen(self, line: Line) -> list[int]:
        first, held = line.fixed.first_day, self._source.numbers
        asked = self._settings.day_numbers(line.fixed.first_date)
        if asked and asked[0] < first:
            raise CriteoError(
                f"Line {line.name} starts on day {first}, so it cannot take day {asked[0]}. "
                "Start a new line with --line."
            )
        numbers = asked or range(first, max([first, *held]) + 1)
        return [number for number in numbers if number not in line.skipped]

    def days_to_run(self) -> list[int]:
        """Days at the start that are finished and unchanged need no Airflow to say so."""
        line, held = self._line, set(self._source.numbers)
        line.list_outputs()
        numbers = []
        for number in self._numbers:
            if number in held:
                numbers.append(number)
            elif self._settings.redo or not line.is_done(number):
                raise availability.missing(line, number)
        days = [self._source.day(number) for number in numbers]
        rest = list(dropwhile(lambda day: daily_run.is_unchanged(line, self._settings, day), days))
        last = max(numbers, default=0)
        lacking = set(range(line.next_day, last)) - {*numbers, *line.skipped}
        if lacking and not order.earlier_days_running(line, last):
            raise order.out_of_order(line, min(n for n in numbers if n > min(lacking)))
        return [day.number for day in rest]

    def parsing(self, number: int | None) -> AbstractContextManager[Callable[[], object]]:
        return parsing_ahead(self._settings, None if number is None else self._source.day(number))

    def finish(self) -> dict[str, Any]:
        line = self._line.again()
        if line.current:  # also if no day had to be run
            recording.expire_old_days(line, max(line.current), self._settings.keep_days)
        published = publish_line(line, self._settings, list(line.current.values()))
        left_out = {"left_out": self._source.left_out} if self._source.left_out else {}
        return summary.line_summary(line, self._numbers) | published | left_out
