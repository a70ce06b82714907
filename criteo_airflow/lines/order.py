"""The order of the days. Any number of runs may be active, and the store alone orders them."""

from collections.abc import Callable
from datetime import datetime, timedelta

from criteo_airflow.errors import CriteoError
from criteo_airflow.lines.changes import fingerprints_at_source
from criteo_airflow.lines.line import Line
from criteo_airflow.manifests.line import DayLease, Skip, now
from criteo_airflow.manifests.runs import RunRecord
from criteo_airflow.storage import leases


def days_running(line: Line, among: Callable[[int], bool]) -> list[int]:
    taken = (n for n in line.day_leases if among(n) and n not in line.skipped)
    return [n for n in taken if leases.is_alive(line.store, line.day_leases[n].run)]


def earlier_days_running(line: Line, number: int) -> list[int]:
    return days_running(line, lambda other: other < number)


def run_of(line: Line, number: int) -> RunRecord | None:
    lease = line.day_leases.get(number)
    return RunRecord.find(line.store, lease.run) if lease else None


def awaited(line: Line, number: int, since: datetime, grace: timedelta) -> str | None:
    """What a day has to wait for, or None if it can start. Raises if waiting cannot help."""
    # Leases are read first: a day that finishes between the two reads is then in one or both.
    running = earlier_days_running(line, number)
    if line.next_day >= number:
        return line.title(max(running)) if running else None
    # No run is active between two runs of a backfill, so each finished day restarts the wait.
    last_move = max([since, *(day.finished for day in line.before(number))])
    if not running and now() - last_move >= grace:
        raise out_of_order(line, number)
    return line.title(max(set(range(line.next_day, number)) - line.skipped.keys()))


def out_of_order(line: Line, number: int) -> CriteoError:
    lacking = line.next_day
    run = run_of(line, lacking)
    if run and run.failure:
        state = f"has failed in {run.failure.name}"
    else:
        state = "is stale" if lacking in line.stale else "has not started"
    also = f" To start the line later, pass --first-day {number}." * (not line.days)
    if line.stale:
        accept = line.command("backfill", "--accept-changes")
        also = f" To keep the finished days as they are and go on, run {accept}."
    return CriteoError(
        f"{line.title(number).capitalize()} builds on {line.title(lacking)}, which {state}. Run "
        f"the days forwards: {line.how_to_run(lacking, number)}. If day {lacking} will never "
        f"come, run {line.command('skip', '--day', lacking)}.{also}"
    )


def skip(line: Line, number: int, reason: str) -> None:
    if number < line.fixed.first_day:
        raise CriteoError(
            f"Line {line.name} starts on {line.title(line.fixed.first_day)}, so it has no "
            f"{line.date_of(number)} to skip."
        )
    fingerprint = fingerprints_at_source(line, [number]).get(number)
    with line.locked():
        line.put(number, Skip(reason=reason, fingerprint=fingerprint))
        line.drop(number, DayLease)


def skip_empty(line: Line, numbers: list[int]) -> Line:
    """Skips those of these days that the line has not dealt with."""
    new = {n for n in numbers if n >= line.fixed.first_day} - {*line.days, *line.skipped}
    if not new:
        return line
    with line.locked():
        line.store.map(lambda number: line.put(number, Skip(reason="It has no rows.")), new)
    return line.again()


def unskip(line: Line, number: int) -> None:
    with line.locked() as fresh:
        if number not in fresh.skipped:
            raise CriteoError(f"Line {line.name} does not skip day {number}. See `criteo status`.")
        fresh.drop(number, Skip)
