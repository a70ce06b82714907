"""Old days that have been corrected or have come late, and going on without redoing later ones."""

import logging
from collections.abc import Collection
from contextlib import suppress

from criteo_airflow.errors import CriteoError
from criteo_airflow.lines.line import FEW_RECORDS, Line
from criteo_airflow.lines.source import Source
from criteo_airflow.manifests.line import Skip
from criteo_airflow.manifests.plan import Day
from criteo_airflow.settings import Settings
from criteo_airflow.settings.data import GENERATED, TERABYTE

log = logging.getLogger(__name__)

LATE = "It came after later days had been added."


def _source_of(line: Line, numbers: Collection[int]) -> Source | None:
    """None if it cannot change."""
    fixed = line.fixed
    if not numbers or fixed.source in (GENERATED, TERABYTE):
        return None
    settings = Settings().with_credentials(line.store.credentials)
    places = {"source": fixed.source, "store": line.store.url}
    return Source(settings.model_copy(update=fixed.pinned | places), fixed.first_date, numbers)


def fingerprints_at_source(line: Line, numbers: Collection[int]) -> dict[int, str]:
    """Of those days that are there now. Nothing if the source cannot change, or be listed."""
    with suppress(CriteoError, OSError):
        if source := _source_of(line, numbers):
            return {n: source.fingerprint(n) for n in source.numbers if n in numbers}
    return {}


def changed_days(line: Line, last: int) -> list[int]:
    """The days up to that one whose files are not those that a run last saw. Gone is unchanged."""
    days = {day.number: day for day in line.before(last + 1)}
    try:
        if source := _source_of(line, days):
            held = (number for number in source.numbers if number in days)
            return [n for n in held if source.day(n).key != days[n].source_key]
    except (CriteoError, OSError) as error:
        log.warning("The days at the source could not be checked for changes. %s", error)
    return []


def arrived_days(line: Line, since: int = 0) -> list[int]:
    """The skipped days, from that one on, that have come or changed since they were skipped."""
    found = fingerprints_at_source(line, {number for number in line.skipped if number >= since})
    return [number for number in found if found[number] != line.skipped[number].fingerprint]


def arrivals(line: Line, numbers: list[int]) -> str | None:
    """What to do about skipped days that have arrived."""
    if not numbers:
        return None
    first, *others = numbers
    also = f" So has day {', day '.join(map(str, others))}." * bool(others)
    text = (
        f"{line.title(first).capitalize()} is skipped in line {line.name}, but has arrived at the "
        f"source since.{also} To learn from it, run "
        f"{line.command('skip', '--day', first, '--undo')}"
    )
    if first >= _newest(line):
        return f"{text}."
    accept = line.command("backfill", "--accept-changes")
    return f"{text}, and redo the days after it. To keep those as they are, run {accept}."


def _newest(line: Line) -> int:
    return max(line.days.keys() - line.skipped.keys(), default=line.fixed.first_day)


def accept_changes(line: Line, at_source: list[Day]) -> Line:
    """Keeps every finished day as it is, so that none is stale or counts as changed.

    Only the newest is left to be redone, as no day builds on it.
    """
    keys = {day.number: day.key for day in at_source}
    finished = line.days.keys() - line.skipped.keys()
    lacking = set(range(line.fixed.first_day, _newest(line))) - finished
    fingerprints = fingerprints_at_source(line, lacking)
    with line.locked() as fresh:
        newest, identity = _newest(fresh), fresh.identity_after([])
        for number in range(line.fixed.first_day, newest + (newest in fresh.days)):
            day, skip = fresh.days.get(number), fresh.skipped.get(number)
            if day and not skip:
                key = keys.get(number, day.source_key) if number < newest else day.source_key
                if (day.follows, day.source_key) != (identity, key):
                    changes = {"follows": identity, "source_key": key, "kept": True}
                    fresh.put(number, day.model_copy(update=changes))
                    log.info("%s stays as it was learned.", line.title(number).capitalize())
                identity = day.identity
            elif not skip or fingerprints.get(number, skip.fingerprint) != skip.fingerprint:
                seen = {"fingerprint": fingerprints.get(number)}
                fresh.put(number, (skip or Skip(reason=LATE)).model_copy(update=seen))
                log.info("The line goes on without %s.", line.title(number))
    line = line.again()
    line.save_indexes(may_lack=FEW_RECORDS)
    return line
