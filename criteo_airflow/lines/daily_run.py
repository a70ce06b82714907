"""The start of a daily run: whether the day has changed or drifted, and what it builds on."""

import logging

from criteo_airflow.errors import CriteoError, NothingToDo
from criteo_airflow.lines import order, promotion
from criteo_airflow.lines.availability import require_wanted
from criteo_airflow.lines.changes import accept_changes
from criteo_airflow.lines.line import Line
from criteo_airflow.manifests.line import DayLease, LineDay
from criteo_airflow.manifests.model import EarlierModels
from criteo_airflow.manifests.parsed import spans_of
from criteo_airflow.manifests.plan import Day, Plan, plan_day
from criteo_airflow.settings import LineSettings, Settings
from criteo_airflow.stages.duplicates import FEWEST_ROWS
from criteo_airflow.stages.preflight import check_store

log = logging.getLogger(__name__)

# Stands for the previous vocabulary in the plan for fetching and parsing, which do not need it.
NOT_YET_KNOWN = "not yet known"


def is_unchanged(line: Line, settings: LineSettings, day: Day) -> bool:
    known = line.current.get(day.number)
    return bool(known and known.source_key == day.key and _may_stay(line, settings, day))


def _may_stay(line: Line, settings: LineSettings, day: Day) -> bool:
    return not settings.redo and line.is_done(day.number)


def plan_parsing(line: Line, settings: Settings, day: Day) -> Plan:
    if settings.accept_changes and not settings.redo:
        line = accept_changes(line, [day])
        require_wanted(line, day.number)
    # An earlier day that is running may yet make this one stale.
    if not order.earlier_days_running(line, day.number) and is_unchanged(line, settings, day):
        raise _unchanged(line, day)
    plan = plan_day(settings, day, NOT_YET_KNOWN)
    check_store(plan, settings)
    return plan


def model_so_far(line: Line, number: int) -> str | None:
    """The model that a day would start from, unless an earlier day is still running."""
    model = _last_accepted(line, line.before(number))
    return model if model and line.can_load(model) else None


def _unchanged(line: Line, day: Day) -> NothingToDo:
    line.drop(day.number, DayLease)
    return NothingToDo(f"{line.title(day.number).capitalize()} is finished and has not changed.")


def begin(line: Line, settings: Settings, day: Day) -> tuple[Plan, LineDay]:
    """The rest of the day's plan, and the record that it is to leave. Stops a day that drifts."""
    from criteo_airflow.lines.drift import drift_of, stop_unless_accepted
    from criteo_airflow.lines.figures import figures_of
    from criteo_airflow.lines.same_rows import ParsedRows

    number = day.number
    require_wanted(line, number)
    if line.next_day < number:
        raise order.out_of_order(line, number)
    if is_unchanged(line, settings, day):
        raise _unchanged(line, day)
    rows = ParsedRows(line.store, spans_of(line.store, day), settings.max_vocab_size)
    known = line.days.get(number)
    same = known if known and rows.are_those_of(known) else None
    if same and _may_stay(line, settings, day):
        with line.locked() as fresh:
            if fresh.days[number].key == same.key:  # else another run has redone it meanwhile
                seen = {"source_key": day.key, "fingerprint": rows.fingerprint}
                fresh.put(number, fresh.days[number].model_copy(update=seen))
        raise _unchanged(line, day)

    earlier = line.before(number)
    # A day that was kept cannot be made again as it was.
    current = same if same and number in line.current and not same.kept else None
    # Unless a new model is asked for, this only rebuilds what was lost. No later day goes stale.
    rebuilt = None if settings.redo and settings.train else current
    models = _earlier_models(line, number, rebuilt)
    if not _can_follow(line, earlier, models.previous):
        raise _needs_lost_days(line, earlier, number)
    figures = figures_of(
        line.store, rows.spans, settings.row_schema, earlier[-1] if earlier else None
    )
    if current:
        drift = current.drift
    else:
        comparable = earlier if figures.rows >= FEWEST_ROWS else []
        drift = [
            f"its rows repeat day {old.number}" for old in comparable if rows.are_those_of(old)
        ]
        drift += drift_of(figures, [each.figures for each in earlier], settings)
        stop_unless_accepted(line, settings, number, drift, same)
    if known and not same:
        log.warning("The rows of %s have changed, so it is redone.", line.title(number))

    held_out = current.held_out if current else "spread"
    vocabulary, keys = line.vocabulary_after(earlier), line.history_days(earlier)
    plan = plan_day(settings, day, vocabulary, keys, held_out=held_out)
    return plan, LineDay(
        number=number,
        date=line.date_of(number),
        key=day.key,
        source_key=day.key,
        fingerprint=rows.fingerprint,
        follows=line.identity_after(earlier),
        figures=figures,
        drift=drift,
        vocabulary=plan.vocabulary.key,
        exchange=plan.exchange.key,
        dataset=plan.dataset.key,
        held_out=held_out,
        earlier=models,
        identity=rebuilt.identity if rebuilt else None,
    )


def _earlier_models(line: Line, number: int, rebuilt: LineDay | None) -> EarlierModels:
    if rebuilt:  # the same job finds the same model, or trains it again
        previous, serving = rebuilt.earlier.previous, rebuilt.earlier.serving
        if all(map(line.can_load, filter(None, [previous, serving]))):
            return rebuilt.earlier
    previous = _last_accepted(line, line.before(number))
    return EarlierModels(previous=previous, serving=promotion.model_to_beat(line, number, previous))


def _last_accepted(line: Line, days: list[LineDay]) -> str | None:
    accepted = promotion.last_accepted(line, days)
    return accepted.model if accepted else None


def _can_follow(line: Line, days: list[LineDay], model: str | None) -> bool:
    """Whether the vocabulary and the model that the next day starts from are still there."""
    vocabulary = line.vocabulary_after(days)
    has_vocabulary = vocabulary is None or line.has_vocabulary(vocabulary)
    return has_vocabulary and (model is None or line.can_load(model))


def _needs_lost_days(line: Line, earlier: list[LineDay], number: int) -> CriteoError:
    usable = (
        n
        for n in reversed(range(len(earlier)))
        if _can_follow(line, earlier[:n], _last_accepted(line, earlier[:n]))
    )
    if (count := next(usable, None)) is None:
        assert line.fixed.snapshot
        return CriteoError(
            f"{line.title(number).capitalize()} needs model {line.fixed.snapshot.name!r}, which "
            f"line {line.name} was started from, and the store has lost it or its vocabulary. Make "
            "it again with the same `criteo run`, or start a new line with --line."
        )
    lost = earlier[count]
    why = "--keep-days has removed" if lost.expired else "the store has lost"
    return CriteoError(
        f"{line.title(number).capitalize()} needs a model or vocabulary that {why}, from day "
        f"{lost.number} on. Redo the days that lead to it, which must be at the source: "
        f"{line.how_to_run(lost.number, max(number, *line.days), redo=True)}. Or start a new line "
        f"with --line and --first-day {number}."
    )
