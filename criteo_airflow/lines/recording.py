"""The end of a daily run: the last checks, promotion, and the record that adds the day."""

import logging
from collections.abc import Callable

from criteo_airflow.errors import CriteoError, NothingToDo
from criteo_airflow.lines import promotion
from criteo_airflow.lines.availability import require_wanted
from criteo_airflow.lines.expiry import expire, shrink_vocabularies
from criteo_airflow.lines.line import Line
from criteo_airflow.lines.line_settings import require_same_settings
from criteo_airflow.manifests.line import DayLease, LineDay, now
from criteo_airflow.manifests.model import ModelManifest
from criteo_airflow.manifests.vocabulary import VocabularyManifest
from criteo_airflow.settings import GuardSettings, Settings
from criteo_airflow.storage.keys import key_of

log = logging.getLogger(__name__)

# What a finished day takes from a run that made it again. Its identity and its verdict stay.
REMADE = {
    *("key", "source_key", "fingerprint", "follows", "vocabulary"),
    *("exchange", "dataset", "held_out", "kept", "expired"),
}


def finish(
    line: Line,
    settings: Settings,
    day: LineDay,
    model: str | None,
    publish: Callable[[Line, Settings, list[LineDay]], object],
) -> promotion.Decision | None:
    """Makes the last checks, promotes the model if it passes them, and records the day.

    `publish` is given the line's days up to this one, once the checks have passed. Calling this
    again changes nothing, and finishes what a crash has cut short.
    """
    _require_unchanged(line, settings, day)
    trained = ModelManifest.get(line.store, model) if model else None
    if trained and not _is_remade(line, day, model):
        day = _check_previous_model(line, settings, day, trained)
    # Before the record, because a day that is recorded is not run again.
    publish(line, settings, [*line.before(day.number), day])
    with line.locked() as fresh:
        _require_unchanged(fresh, settings, day)
        decision = _record(fresh, day, trained, settings.promotion_margin)
    line.drop(day.number, DayLease)
    expire_old_days(line, day.number, settings.keep_days)
    line = line.again()
    line.save_indexes()
    shrink_vocabularies(line, day.number)
    if line.staleness:
        log.warning("%s", line.staleness)
    return decision


def _require_unchanged(line: Line, settings: Settings, day: LineDay) -> None:
    require_wanted(line, day.number)
    require_same_settings(line, settings)
    earlier = line.before(day.number)
    if line.next_day < day.number or day.follows != line.identity_after(earlier):
        raise CriteoError(
            f"An earlier day changed while {line.title(day.number)} was running. Run "
            f"{line.how_to_run(min(line.next_day, day.number), day.number)}."
        )
    if day.identity and day.identity != line.days[day.number].identity:
        raise NothingToDo(f"Another run has redone {line.title(day.number)} meanwhile.")


def _is_remade(line: Line, day: LineDay, model: str | None) -> bool:
    """Whether the run has only rebuilt or retried what the line has recorded."""
    known = line.days.get(day.number)
    has_same_keys = known and (known.vocabulary, known.model) == (day.vocabulary, model)
    return bool(day.identity or has_same_keys)


def _check_previous_model(
    line: Line, settings: GuardSettings, day: LineDay, trained: ModelManifest
) -> LineDay:
    from criteo_airflow.lines.drift import model_drift_of, stop_unless_accepted

    assert trained.comparison
    if not (day.earlier.previous and (on_day := trained.comparison.next_day)):
        return day
    previous = ModelManifest.get(line.store, day.earlier.previous)
    drift = model_drift_of(on_day, previous, line.before(day.number), settings)
    known = line.days.get(day.number)
    same = known if known and known.fingerprint == day.fingerprint else None
    if not day.drift:  # else the day has been accepted already
        stop_unless_accepted(line, settings, day.number, drift, same)
    return day.model_copy(update={"drift": list(dict.fromkeys(day.drift + drift))})


def _record(
    line: Line, draft: LineDay, trained: ModelManifest | None, margin: float
) -> promotion.Decision | None:
    known, model = line.days.get(draft.number), trained.key if trained else None
    decision = None
    if known and _is_remade(line, draft, model):
        day = known.model_copy(update=draft.model_dump(include=REMADE))
        if trained and known.model and known.model != model and not line.can_load(known.model):
            decision = promotion.replace(line, known, trained, margin)
            day = _with_model(day, trained, decision)
        if trained:
            decision = promotion.decided_before(line.again(), day)
            if draft.identity and not decision.is_promoted and day.refused == known.refused:
                decision = None  # rebuilding has changed nothing that anyone should hear of
    else:
        finished = {
            "identity": key_of(draft.number, draft.vocabulary, model),
            "vocab_sizes": VocabularyManifest.get(line.store, draft.vocabulary).sizes,
            "finished": now(),
        }
        day = draft.model_copy(update=finished)
        if trained:
            decision = promotion.decide(line, day.number, trained, margin)
            day = _with_model(day, trained, decision)
    made = [*known.replaced, *known.bulk] if known else []
    made += [trained.folder] if trained else []
    line.put(day.number, day.model_copy(update={"replaced": sorted({*made} - {*day.bulk})}))
    return decision


def _with_model(day: LineDay, model: ModelManifest, decision: promotion.Decision) -> LineDay:
    assert model.comparison
    on_day, serving = model.comparison.next_day, model.comparison.serving
    figures = {
        "model": model.key,
        "earlier": model.comparison.earlier,
        "next_day_auc": on_day and on_day.auc,
        "next_day_log_loss": on_day and on_day.log_loss,
        "next_day_calibration": on_day and on_day.calibration,
        "held_out_auc": model.metrics.auc,
        "serving_auc": serving and serving.auc,
        "promoted": decision.is_promoted,
        "refused": decision.is_refused,
        "verdict": decision.verdict,
    }
    return day.model_copy(update=figures)


def expire_old_days(line: Line, newest: int, keep_days: int | None) -> None:
    """Keeps more days if the model that the next day starts from would go otherwise."""
    if not keep_days:
        return
    with line.locked() as fresh:
        days = fresh.before(newest + 1)
        accepted = promotion.last_accepted(fresh, days)
        if accepted and not (fresh.serving and fresh.serving.current.model == accepted.model):
            keep_days = max(keep_days, sum(day.number >= accepted.day for day in days))
        if days:
            expire(fresh, newest, keep_days)
