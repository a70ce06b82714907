"""Starts a line, or checks a run's settings against the line that exists."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from criteo_airflow.errors import CriteoError
from criteo_airflow.lines.line import FEW_RECORDS, Line
from criteo_airflow.lines.schemas import schema_file_of, with_schema_of
from criteo_airflow.lines.snapshots import NamedSnapshot, shape_of
from criteo_airflow.lines.source import Source
from criteo_airflow.manifests.line import PINNED, FixedSettings
from criteo_airflow.manifests.model import ModelManifest
from criteo_airflow.settings import Settings
from criteo_airflow.settings.data import DEFAULT_MIN_COUNT, GENERATED, TERABYTE
from criteo_airflow.settings.days import number_of
from criteo_airflow.settings.group import as_typed, variable
from criteo_airflow.sources.layouts import CRITEO_FIRST_DATE
from criteo_airflow.sources.schemas import with_schema
from criteo_airflow.storage import pointers
from criteo_airflow.storage.store import Store
from criteo_airflow.urls import without_secrets


class NoSource(CriteoError):
    """A new line was given no source."""


def open_line(
    settings: Settings,
    scheduled_run: str | None = None,
    check: Callable[[Settings, str], None] = lambda settings, line: None,
) -> Line | None:
    """Returns None until the source has a day to start with.

    A line's settings are fixed once its first day is finished. Until then a run may replace them,
    except that a scheduled run follows the run that is starting the line. `check` is given the
    settings that the line will use, and its name, before anything is saved.
    """
    if settings.train:
        settings.refuse_sweep("A line trains one model a day")
    if settings.train and settings.trainer == "stock":
        raise CriteoError(
            "--trainer stock cannot warm-start from a model. Leave it out for a line."
        )
    store = Store.of(settings)
    line = Line.find(store, settings.line)
    if line and line.days:
        settings = with_schema_of(line, settings)
        _refuse_changes(line, settings)
        check(settings.model_copy(update=line.fixed.pinned), settings.line)
        line.save_indexes(may_lack=FEW_RECORDS)
        return _at_source_of(line, settings)
    if _is_started_by_another(line, scheduled_run):
        return line
    has_source = "source" in settings.model_fields_set
    if (
        fixed := _new_settings(settings if has_source else _filled_in_from(line, settings))
    ) is None:
        return None if has_source else line
    check(settings.model_copy(update=fixed.pinned), settings.line)
    new = Line(store, settings.line, fixed)
    with new.locked():
        line = Line.find(store, settings.line)  # again, as listing the source takes a while
        if not (line and line.days):
            if line and (_agree(fixed, line.fixed) or _is_started_by_another(line, scheduled_run)):
                return line
            new.save_settings()
            return new
    return open_line(settings, scheduled_run, check)


def _agree(one: FixedSettings, other: FixedSettings) -> bool:
    return one.model_dump(exclude={"schema_file"}) == other.model_dump(exclude={"schema_file"})


def _is_started_by_another(line: Line | None, scheduled_run: str | None) -> bool:
    if not (scheduled_run and line and line.day_leases):
        return False
    return line.day_leases[min(line.day_leases)].run != scheduled_run


def _filled_in_from(line: Line | None, settings: Settings) -> Settings:
    """A run without a source carries on with an unfinished start, unless that was a trial."""
    if line is None or line.fixed.source == GENERATED:
        raise NoSource(
            f"Line {settings.line} is new, and this run names no source. Set --source, or "
            f"put `source` in the settings file, or set {variable('source')}. Airflow's "
            "Backfill dialog sends the form only if you tick 'Override parameters on existing "
            f"runs'. To try a line on made-up rows, give the source '{GENERATED}'."
        )
    fixed = line.fixed
    if settings.from_model:  # which brings the other settings
        return settings.model_copy(update={"source": fixed.source})
    values = fixed.pinned | {"source": fixed.source}
    if fixed.snapshot:
        values["from_model"] = fixed.snapshot.name
    if settings.first_date in (None, fixed.first_date):
        values |= {"first_date": fixed.first_date, "first_day": fixed.first_day}
    return settings.model_copy(
        update={name: values[name] for name in values.keys() - settings.model_fields_set}
    )


def _at_source_of(line: Line, settings: Settings) -> Line:
    """The line as this run sees it. Another source is not saved untried: it may be mistyped."""
    if "source" not in settings.model_fields_set or _address(settings.source) == line.fixed.source:
        return line
    last = line.days[max(line.days)]
    settings = settings.model_copy(update=line.fixed.pinned)
    with suppress(CriteoError):  # the run reports what is wrong with its own days
        source = Source(settings, line.fixed.first_date, only=[last.number])
        if last.number in source.numbers and source.day(last.number).key == last.source_key:
            remember_source(line, settings, last.number)
    return _moved(line, settings)


def remember_source(line: Line, settings: Settings, number: int) -> None:
    """Makes a source the line's once its day has proved good, unless that only mends an old day."""
    moved = _moved(line, settings)
    if line.days and number >= max(line.days) and moved.fixed != line.fixed:
        require_same_settings(line, settings)
        with moved.locked():
            moved.save_settings()


def _moved(line: Line, settings: Settings) -> Line:
    fixed = line.fixed.model_copy(update={"source": _address(settings.source)})
    return Line(line.store, line.name, fixed)


def require_same_settings(line: Line, settings: Settings) -> None:
    """Until a day is finished, another run may replace the settings that this one started with."""
    mixes_rows = (settings.source == GENERATED) != (line.fixed.source == GENERATED)
    if mixes_rows or _pinned(settings) != line.fixed.pinned:
        raise CriteoError(
            f"Another run has started line {line.name} with other settings meanwhile. Run again."
        )


def settings_in(line: Line, settings: Settings) -> Settings:
    """A run's settings with those that its line has fixed. Its own source may carry a login."""
    is_own = (
        "source" in settings.model_fields_set and _address(settings.source) == line.fixed.source
    )
    source = settings.source if is_own else line.fixed.source
    return settings.model_copy(update=line.fixed.pinned | {"source": source})


def _new_settings(settings: Settings) -> FixedSettings | None:
    schema_file, first_date = schema_file_of(settings), settings.first_date
    named = NamedSnapshot(Store.of(settings), settings.from_model) if settings.from_model else None
    if named:
        settings, first_date = named.settings_for(settings), first_date or named.first_date
    settings = with_schema(settings)
    source = Source(settings, first_date)
    if not source.numbers:
        return None
    learned = named.last_day(first_date, source.first_date) if named else None
    first_date = first_date or source.first_date or CRITEO_FIRST_DATE
    first_day = min(source.numbers) if learned is None else max(learned + 1, 0)
    if settings.first_day is not None:
        first_day = number_of(settings.first_day, first_date)
    if first_day < 0:
        raise CriteoError(
            f"--first-day {settings.first_day} is before day 0, {first_date}. Set --first-date."
        )
    return FixedSettings(
        source=_address(settings.source),
        first_date=first_date,
        first_day=first_day,
        pinned=_pinned(settings),
        schema_file=schema_file,
        snapshot=named.record(learned, first_day) if named else None,
    )


def _pinned(settings: Settings) -> dict[str, Any]:
    values = {name: getattr(settings, name) for name in PINNED}
    return values | {"min_count": settings.min_count or DEFAULT_MIN_COUNT}


def _address(source: str) -> str:
    if source in (GENERATED, TERABYTE) or "://" in source:
        return without_secrets(source)
    return Store(source).url


def _names_own_snapshot(line: Line, name: str) -> bool:
    """Later runs may still give the name, also once it has moved to a newer model."""
    if (snapshot := line.fixed.snapshot) is None:
        return False
    key = snapshot.served.model
    return name in (snapshot.name, key) or pointers.follow(line.store, ModelManifest, name) == key


def _refuse_changes(line: Line, settings: Settings) -> None:
    fixed = line.fixed
    has = fixed.pinned | {"first_date": fixed.first_date, "first_day": fixed.first_day}
    wants = _pinned(settings) | {"first_date": settings.first_date}
    if settings.first_day is not None:
        wants["first_day"] = line.number_of(settings.first_day)
    if GENERATED in (fixed.source, settings.source):  # other sources may move
        has["source"], wants["source"] = fixed.source, _address(settings.source)
    last = line.days[max(line.days)].model
    if model := last and ModelManifest.find(line.store, last):
        has |= shape_of(model)
        wants |= settings.model_dump(include=set(shape_of(model)))
    if settings.from_model and not _names_own_snapshot(line, settings.from_model):
        has["from_model"] = fixed.snapshot.name if fixed.snapshot else None
        wants["from_model"] = settings.from_model
    for name, wanted in wants.items():
        if name in settings.model_fields_set and wanted != has[name]:
            raise CriteoError(
                f"Line {line.name} was started with {as_typed(name, has[name])}, so it cannot go "
                f"on with {as_typed(name, wanted)}. Leave that out, or start a new line with "
                "--line."
            )
