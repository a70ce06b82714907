"""Turns --source and --days into the days of a run."""

import logging
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta
from functools import partial

from criteo_airflow import progress
from criteo_airflow.errors import BadInput, CriteoError
from criteo_airflow.manifests.plan import Day, SourceFile, parsing_key
from criteo_airflow.settings import Settings
from criteo_airflow.settings.data import GENERATED, TERABYTE, SourceSettings
from criteo_airflow.sources import folders, generated
from criteo_airflow.sources.days import (
    DAYS_IN_A_SINGLE_FILE,
    ListedDay,
    SourceListing,
    files_of,
    refuse_incomplete,
)
from criteo_airflow.sources.layouts import CRITEO_FIRST_DATE, find_days
from criteo_airflow.sources.parallel import in_parallel
from criteo_airflow.storage import buckets
from criteo_airflow.storage.store import Store
from criteo_airflow.urls import is_web, without_secrets

log = logging.getLogger(__name__)

MOST_NAMES_SHOWN = 20
_STORE_FOLDER = re.compile(
    r"(criteo(_\w+)?|runs|pointers|lines|leases|locks|criteo_raw/[0-9a-f]{16})/"
)


def list_days(settings: Settings) -> list[Day]:
    """The chosen days in order, each checked as far as a listing allows."""
    return chosen_days(settings, list_source(settings))


def chosen_days(settings: SourceSettings, listing: SourceListing) -> list[Day]:
    if needs_time_column(settings, listing):
        days = _parts_by_time(settings, listing)
    else:
        days = days_of(settings, listing, _chosen(settings, listing))
    warn_of_left_out(listing)
    return days


def needs_time_column(settings: SourceSettings, listing: SourceListing) -> bool:
    """Whether the schema has one, and the names do not divide the rows into days."""
    is_undivided = listing.is_cut or (len(listing.days) == 1 and not settings.days)
    return is_undivided and settings.row_schema.time is not None


def _parts_by_time(settings: SourceSettings, listing: SourceListing) -> list[Day]:
    """All the rows, cut by position until their times have been read."""
    parts, day = DAYS_IN_A_SINGLE_FILE, _day(settings, listing, min(listing.days))
    [whole] = _identified(settings, [day.model_copy(update={"by_time": True, "parts": parts})])
    return [whole.part_on(None, number=n, part=n, parts=parts) for n in range(parts)]


def list_source(
    settings: Settings, first_date: date | None = None, only: Collection[int] | None = None
) -> SourceListing:
    """What the source holds now, unchecked. `first_date` is day 0's.

    With `only`, the other days' folders are not listed, and a server is not asked about them.
    """
    with progress.measure("list"):
        found = _list_source(settings, first_date, only)
    if isinstance(found, SourceFile):
        return SourceListing.cut_from(ListedDay(found.name, 0, [found], is_listed=False))
    if settings.validation_days == 0 and any(map(found.is_validation, found.days)):
        found = found.without_validation()
    left_out = {name: why for name, why in found.left_out.items() if not _is_store(settings, name)}
    return replace(found, left_out=left_out)


def _list_source(
    settings: Settings, first_date: date | None, only: Collection[int] | None
) -> SourceListing | SourceFile:
    source = settings.source
    if source == GENERATED:
        return _one_file_each(generated.files())
    if source == TERABYTE:
        from criteo_airflow.sources import hub

        return find_days(hub.folder_lister(), first_date)
    if is_web(source):
        from criteo_airflow.sources import web

        if not web.DAY.search(source):
            return web.single_file(source)
        asked = sorted(only) if only else settings.day_numbers(first_date or CRITEO_FIRST_DATE)
        return _one_file_each(web.files(source, asked))
    with buckets.explained(without_secrets(source)):
        return folders.list_source(
            source, first_date, settings.credentials, settings.row_schema, only
        )


def _is_store(settings: Settings, name: str) -> bool:
    if not name.endswith("/") or settings.source == TERABYTE:
        return False
    store = Store.of(settings).address("")
    folder = Store(settings.source, settings.credentials).address(name)
    return store == folder or bool(_STORE_FOLDER.fullmatch(folder.removeprefix(store)))


def described_left_out(listing: SourceListing) -> list[str]:
    described = [f"{name} ({why})" for name, why in listing.left_out.items()]
    more = len(described) - MOST_NAMES_SHOWN
    return described[:MOST_NAMES_SHOWN] + ([f"and {more:,} more"] if more > 0 else [])


def warn_of_left_out(listing: SourceListing) -> None:
    if listing.left_out:
        log.warning("Left out of the source: %s.", "; ".join(described_left_out(listing)))


def left_out_of(settings: Settings) -> list[str]:
    """What a folder or bucket holds besides its days, if it can still be listed."""
    if settings.source not in (GENERATED, TERABYTE) and not is_web(settings.source):
        with suppress(CriteoError, OSError):
            return described_left_out(list_source(settings))
    return []


def days_of(settings: SourceSettings, listing: SourceListing, numbers: list[int]) -> list[Day]:
    if listing.is_cut:
        [whole] = _identified(settings, [_day(settings, listing, 0)])
        return [whole.model_copy(update={"number": n, "part": n}) for n in numbers]
    return _identified(settings, [_day(settings, listing, number) for number in numbers])


def _day(settings: SourceSettings, listing: SourceListing, number: int) -> Day:
    entries = listing.days[number]
    return Day(
        number=number,
        files=files_of(number, entries),
        max_rows=settings.max_rows_per_day,
        is_test=entries[0].is_test,
        is_validation=listing.is_validation(number),
        schema_key=parsing_key(settings.row_schema),
        date=listing.first_date and listing.first_date + timedelta(number),
        parts=len(listing.days) if listing.is_cut else 1,
    )


def _identified(settings: SourceSettings, days: list[Day]) -> list[Day]:
    if not is_web(settings.source):
        return days
    from criteo_airflow.sources import web

    with progress.measure("checksum", unit="bytes"):
        return in_parallel(
            [partial(web.with_version, settings.source, settings.row_schema, day) for day in days]
        )


def _one_file_each(files: dict[int, SourceFile]) -> SourceListing:
    return SourceListing(
        {day: [ListedDay(file.name, day, [file], is_listed=False)] for day, file in files.items()}
    )


def _chosen(settings: SourceSettings, listing: SourceListing) -> list[int]:
    source = without_secrets(settings.source)
    asked = settings.day_numbers(listing.first_date or CRITEO_FIRST_DATE)
    if not listing.days and is_web(source) and not asked:
        raise CriteoError(
            f"{source} holds no days: the server has none of day_0 to day_23. Check the "
            "address, or name later days with --days."
        )
    if not listing.days and not is_web(source):
        found = f" It holds {', '.join(list(listing.left_out)[:5])}." if listing.left_out else ""
        raise CriteoError(
            f"{source} holds no days.{found} Expected day_0, day_1, ... with any extension, "
            "day=YYYY-MM-DD folders, train and test, or part-0, part-1, ... If one file holds "
            "all the rows, name the file itself. With --schema, files may have any names."
        )
    if listing.is_cut and asked and asked[-1] not in listing.days:
        raise CriteoError(
            f"{source} is a single file or table, which is cut into days 0-{max(listing.days)}, "
            f"but --days asks for day {asked[-1]}. Choose among those, or name a folder of days."
        )
    numbers = asked or [
        number
        for number in range(min(listing.days), max(listing.days) + 1)
        if number in listing.days or number not in listing.validation_days
    ]
    for number in numbers:  # before the gaps, which an unfinished download may explain
        refuse_incomplete(listing.days.get(number, []))
    if missing := [number for number in numbers if number not in listing.days]:
        names = ", ".join(listing.name_of(number) for number in missing[:5])
        more = f" and {len(missing) - 5:,} more" if len(missing) > 5 else ""
        present = _as_ranges(list(listing.days))
        choose = f"pass --days {present} to use the days that are there"
        raise BadInput(
            f"{source} is missing {names}{more}. "
            f"Add what is missing, or {choose if present else 'check the address'}."
        )
    return numbers


def _as_ranges(numbers: list[int]) -> str:
    present = set(numbers)
    firsts = sorted(number for number in present if number - 1 not in present)
    lasts = sorted(number for number in present if number + 1 not in present)
    return ",".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts, strict=True))
