"""What is stopped, stale, late or skipped in a line, and what to do about it."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from typing import Any

from criteo_airflow.lines.availability import NEW_FOR
from criteo_airflow.lines.changes import arrivals
from criteo_airflow.lines.line import Line
from criteo_airflow.lines.summary import is_of_changed_days
from criteo_airflow.manifests.line import now
from criteo_airflow.manifests.runs import RunRecord
from criteo_airflow.report.figures import duration, moment
from criteo_airflow.report.verdict import Tone, where_it_is, where_it_stopped
from criteo_airflow.settings.daily import WaitingSettings

# A daily model of this age has missed at least one day.
OLD = timedelta(hours=48)
NAMED_SKIPS = 3
OR_SKIP = "If it will never come, skip it."


@dataclass(frozen=True)
class Problem:
    tone: Tone
    label: str
    text: str  # may hold our messages, with their commands and flags
    quote: str = ""  # what a user has typed
    link: str | None = None  # to a run's report


def of_run(line: Line | None, run: RunRecord, link: str | None, is_late: bool) -> Problem | None:
    """None if the run has succeeded, or the line has got past its failure."""
    number = run.result.get("day") if line else None
    if run.state == "succeeded" or (line and number is not None and _is_past(line, number, run)):
        return None
    who = f"The run of {line.title(number)}" if line and number is not None else "The last run"
    if failure := run.failure:
        advice = "Once the cause is gone, clear the run or trigger it again."
        advice += " To go on without the day, skip it." * (number is not None)
        text = f"{who} {where_it_stopped(failure)}. {failure.note}\n{advice}"
        return Problem("bad", "Stopped", text, link=link)
    where, note = where_it_is(run)
    text = f"{who} {where}{': ' * bool(note)}{note.rstrip('.')}."
    if is_late:
        return Problem("bad", "Late", f"{text} Deliver the day. {OR_SKIP}", link=link)
    return Problem("idle", "Running", text, link=link)


def _is_past(line: Line, number: int, run: RunRecord) -> bool:
    day = line.days.get(number)
    return number in line.skipped or bool(run.failure and day and day.finished > run.last_moved)


def of_line(line: Line, summary: dict[str, Any], delay: timedelta) -> Iterator[Problem]:
    """`summary` is what `criteo status` shows. The schedule holds a day back by `delay`."""
    yield from _of_serving_model(line, summary, delay)
    if line.staleness:
        yield Problem("warn", "Stale", line.staleness)
    if arrived := arrivals(line, summary["arrived_days"]):
        yield Problem("warn", "Arrived", arrived)
    if line.next_day not in line.day_leases and _is_overdue(line, delay):
        text = (
            f"{line.title(line.next_day).capitalize()} is overdue, and no run has taken it up. "
            f"Unpause the DAG, or trigger it for that day. {OR_SKIP}"
        )
        yield Problem("bad", "Late", text)
    skips = list(line.skipped.items())
    for number, skip in reversed(skips[-NAMED_SKIPS:]):
        text = f"{line.title(number).capitalize()} was skipped at {moment(skip.when)}."
        yield Problem("idle", "Skipped", text, skip.reason)
    if earlier := [str(number) for number, _ in skips[:-NAMED_SKIPS]]:
        yield Problem("idle", "Skipped", f"So were these earlier days: {', '.join(earlier)}.")


def _of_serving_model(line: Line, summary: dict[str, Any], delay: timedelta) -> Iterator[Problem]:
    newest = next(reversed(line.current.values()), None)
    served = line.serving.current if line.serving else None
    if served and not summary["serving_model_dir"]:
        text = "The serving model is no longer in the store. Roll back to another day's."
        yield Problem("bad", "No model", text)
    elif served and (age := now() - served.trained) > OLD + delay:
        text = (
            f"The serving model is {duration(age.total_seconds())} old. Add the days from "
            f"{line.title(line.next_day)} on."
        )
        yield Problem("warn", "Stale", text)
    if served and not line.stale and is_of_changed_days(line, served):
        text = (
            "The serving model has learned from a day that has been skipped or changed since. "
            "Roll back, or add the next day."
        )
        yield Problem("warn", "Stale", text)
    if newest and newest.refused and newest.model != (served and served.model):
        text = (
            f"The model of {line.title(newest.number)} was not promoted. {newest.verdict} To serve "
            f"it anyway, run {line.command('rollback', '--to-day', newest.number)}."
        )
        yield Problem("warn", "Not promoted", text)
    if served and line.rollbacks and (last := line.rollbacks[-1]).model == served.model:
        before = "" if last.from_day is None else f" from day {last.from_day}"
        text = f"The line was rolled back{before} to day {last.to_day} at {moment(last.when)}."
        yield Problem("idle", "Rolled back", text, last.reason)


def _is_overdue(line: Line, delay: timedelta) -> bool:
    """Only a line that keeps up with the calendar has a time for its next day."""
    newest = next(reversed(line.current.values()), None)
    if newest is None or line.stale or newest.finished.date() - newest.date > NEW_FOR:
        return False
    ended = datetime.combine(line.date_of(line.next_day + 1), time(), UTC)
    return now() - ended > delay + timedelta(hours=WaitingSettings.load({}).late_hours)
