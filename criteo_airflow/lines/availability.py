"""Waiting for a day at the source, until it is there and has stopped changing."""

from datetime import datetime, timedelta

from criteo_airflow.errors import CriteoError, NothingToDo
from criteo_airflow.lines.line import Line
from criteo_airflow.lines.source import Source
from criteo_airflow.manifests.line import DayLease, FixedSettings, now
from criteo_airflow.manifests.plan import Day
from criteo_airflow.settings import Settings
from criteo_airflow.sources.days import Incomplete
from criteo_airflow.sources.layouts import CRITEO_DAYS, CRITEO_FIRST_DATE
from criteo_airflow.storage.records import Versioned

# A day that is older than this has long arrived, unless the schedule says that it is today's.
NEW_FOR = timedelta(days=3)


class Availability(Versioned):
    """What a run has seen of its day, kept between two looks."""

    note: str = ""  # what it waits for
    fingerprint: str | None = None
    unchanged_since: datetime | None = None
    is_reported_late: bool = False
    # Once the day is complete: its files, and the line's settings that they were found with.
    day: Day | None = None
    line: FixedSettings | None = None


def require_wanted(line: Line, number: int) -> None:
    if number < line.fixed.first_day:
        raise NothingToDo(
            f"{line.date_of(number)} is before {line.title(line.fixed.first_day)}, where line "
            f"{line.name} starts."
        )
    if number in line.skipped:
        raise NothingToDo(
            f"{line.title(number).capitalize()} is skipped on purpose. To take it after all, run "
            f"{line.command('skip', '--day', number, '--undo')}."
        )


def look(
    line: Line, settings: Settings, number: int, seen: Availability, is_scheduled: bool
) -> Availability:
    source = Source(settings, line.fixed.first_date, only=[number])
    title = line.title(number)
    if number not in source.numbers:
        if reason := _why_not_expected(line, source, number):
            line.drop(number, DayLease)
            raise NothingToDo(f"{title.capitalize()} {reason}")
        note = f"{title} is not at {line.fixed.source}"
        return seen.model_copy(update={"note": note, "fingerprint": None})
    is_new = is_scheduled or now().date() - line.date_of(number) < NEW_FOR
    if (fingerprint := source.fingerprint(number)) != seen.fingerprint:
        seen = seen.model_copy(update={"fingerprint": fingerprint, "unchanged_since": now()})
    assert seen.unchanged_since
    is_settling = (
        is_new
        and not source.is_known_complete(number)
        and now() - seen.unchanged_since < timedelta(minutes=settings.settle_minutes)
    )
    try:
        source.require_complete(number)
    except Incomplete as lack:
        if not (is_scheduled or is_settling):
            raise
        return seen.model_copy(update={"note": f"{title} is incomplete: {lack.finding}"})
    if is_settling:
        note = (
            f"{title} has no _SUCCESS, and its files have not yet stayed unchanged for "
            f"{settings.settle_minutes:g} minutes"
        )
        return seen.model_copy(update={"note": note})
    return Availability(day=source.day(number), line=line.fixed)


def _why_not_expected(line: Line, source: Source, number: int) -> str | None:
    if line.is_done(number):
        return "is finished, and is no longer at the source."
    if source.is_closed:
        return f"is outside the days of {line.fixed.source}."
    last = max([source.last_named, *line.days])
    if line.fixed.first_date == CRITEO_FIRST_DATE and last < CRITEO_DAYS <= number:
        return (
            f"is outside Criteo's set, which ends on {line.date_of(CRITEO_DAYS - 1)}. For logs of "
            "your own, start a line with the --first-date of their day_0."
        )
    return None


def missing(line: Line, number: int) -> CriteoError:
    return CriteoError(
        f"{line.title(number).capitalize()} is not at {line.fixed.source}. Add it and run again. "
        f"If it will never come, run {line.command('skip', '--day', number)}."
    )
