"""Which model serves, and which one the next day starts from.

A promotion writes `serving.json` and then the day's record. It counts only once both are written:
whatever comes after a crash between the two sees the models that had served before it.
"""

from collections.abc import Iterable
from typing import NamedTuple

from criteo_airflow.errors import CriteoError
from criteo_airflow.lines.line import Line, with_ids_of_last
from criteo_airflow.lines.objections import objections, what_was_checked
from criteo_airflow.manifests.choice import ChosenModel, model_named
from criteo_airflow.manifests.line import LineDay, Rollback, Served, Serving
from criteo_airflow.manifests.model import ModelManifest

REMEMBERED = 100


class Decision(NamedTuple):
    is_promoted: bool
    is_refused: bool  # neither holds while a redo is still behind the serving model's day
    verdict: str


class Accepted(NamedTuple):
    day: int
    model: str


def _is_recorded(line: Line, served: Served) -> bool:
    if day := line.days.get(served.day):
        return ModelManifest.folder_of(served.model) in (*day.bulk, *day.replaced)
    return served in _at_start(line)


def _at_start(line: Line) -> list[Served]:
    """The model of the snapshot that the line was started from, if any."""
    return [line.fixed.snapshot.served] if line.fixed.snapshot else []


def _history(line: Line) -> list[Served]:
    """The models that have served, the latest last."""
    pointed_at = [*line.serving.earlier, line.serving.current] if line.serving else []
    return [served for served in pointed_at if _is_recorded(line, served)]


def now_serving(line: Line) -> Served | None:
    """None also if the serving model is no longer in the store."""
    history = _history(line)
    return history[-1] if history and line.has_model(history[-1].model) else None


def serving_model(line: Line, known: ChosenModel | None = None) -> ChosenModel:
    """If it is still the `known` one, this takes one read."""
    if (
        known
        and known.manifest
        and line.serving
        and line.serving.current.model == known.manifest.key
    ):
        return known
    if (served := now_serving(line)) is None:
        raise CriteoError(f"Line {line.name} has no serving model. See `criteo status`.")
    return model_named(line.store, served.model)._replace(line=line.name, day=served.day)


def _save(line: Line, history: list[Served], rolled_back: Iterable[str], *new: Rollback) -> None:
    if not history:
        line.store.remove(line.serving_path)
        return
    *before, current = history
    earlier = [each for each in before if each.model != current.model][-REMEMBERED:]
    serving = Serving(
        current=current,
        earlier=earlier,
        rolled_back=sorted(rolled_back),
        rollbacks=[*line.rollbacks, *new],
    )
    serving.write(line.store, line.serving_path)


def last_accepted(line: Line, days: list[LineDay]) -> Accepted | None:
    """The last model of these days that was neither refused nor rolled back."""
    served, ever_served = now_serving(line), {each.model for each in _history(line)}
    for day in with_ids_of_last(days):
        # A redo with other settings leaves two models of a day. With another vocabulary, the
        # serving one has learned from rows that the line no longer has, and has other ids.
        is_of_day = served and served.day == day.number
        if served and is_of_day and _vocabulary_of(line, served.model) == day.vocabulary:
            return Accepted(day.number, served.model)
        is_accepted = not day.refused or day.model in ever_served
        if day.model and is_accepted and day.model not in line.rolled_back:
            return Accepted(day.number, day.model)
    return next((Accepted(each.day, each.model) for each in _at_start(line)), None)


def _vocabulary_of(line: Line, model: str) -> str:
    return ModelManifest.get(line.store, model).vocabulary


def model_to_beat(line: Line, number: int, previous: str | None) -> str | None:
    """A model of a later day has trained on this one, so it is no fair comparison."""
    served = now_serving(line)
    return served.model if served and served.day <= number else previous


def decide(line: Line, number: int, model: ModelManifest, margin: float) -> Decision:
    """Moves the pointer or leaves it. The line must be locked."""
    decision, history = _judge(line, number, model, margin), _history(line) or _at_start(line)
    if decision.is_promoted:
        _save(line, [*history, _served(number, model)], line.rolled_back)
    elif history[-1:] != ([line.serving.current] if line.serving else []):
        _save(line, history, line.rolled_back)
    return decision


def _judge(line: Line, number: int, model: ModelManifest, margin: float) -> Decision:
    comparison, served = model.comparison, now_serving(line)
    assert comparison
    if model.key in line.rolled_back:
        return Decision(False, True, "It was rolled back.")
    if (
        served
        and served.day <= number
        and served.model not in (comparison.earlier.serving, model.key)
    ):
        reason = "The serving model was changed during training, so the two were not compared."
        return Decision(False, True, reason)
    if comparison.earlier.previous in line.rolled_back:
        return Decision(False, True, "The model that it started from has been rolled back.")
    if faults := objections(model.metrics, comparison, margin):
        reason = f"On the {model.metrics.rows:,} held-out rows, {'; '.join(faults)}."
        return Decision(False, True, reason)
    checked = what_was_checked(model.metrics, comparison)
    if served and served.day > number:
        later = f"The serving model is of a later day, {served.day}."
        return Decision(False, False, f"{later} {checked}")
    return Decision(True, False, checked)


def decided_before(line: Line, day: LineDay) -> Decision:
    """What a retry reports of a recorded day, whose model may not have been announced yet."""
    if day.promoted and not (line.serving and line.serving.current.model == day.model):
        return Decision(False, False, "It was promoted earlier, and another model serves now.")
    return Decision(day.promoted, day.refused, day.verdict)


def replace(line: Line, day: LineDay, model: ModelManifest, margin: float) -> Decision:
    """Gives a rebuilt model the place of the day's lost one. The line must be locked."""
    assert model.comparison
    if not day.refused and (faults := objections(model.metrics, model.comparison, margin)):
        return Decision(False, True, f"After it was rebuilt, {'; '.join(faults)}.")
    if line.serving:
        history = [
            _served(day.number, model) if each.model == day.model else each
            for each in (*line.serving.earlier, line.serving.current)
        ]
        _save(line, history, {model.key if key == day.model else key for key in line.rolled_back})
    return Decision(day.promoted, day.refused, day.verdict)


def _served(number: int, model: ModelManifest) -> Served:
    return Served(day=number, model=model.key, trained=model.created)


def roll_back(
    line: Line, to_day: int | None = None, reason: str = "", run: str | None = None
) -> Served:
    """Serves that day's model, or else the one that served before this one.

    A DAG run gives its id, so that a retry does not go back by one more model.
    """
    with line.locked() as fresh:
        before = fresh.serving.current if fresh.serving else None
        if before and run and any(each.run == run for each in fresh.rollbacks):
            return before
        history = _one_back(fresh) if to_day is None else _ending_in(fresh, to_day)
        chosen = history[-1]
        entry = Rollback(
            reason=reason,
            from_day=before.day if before else None,
            to_day=chosen.day,
            model=chosen.model,
            run=run,
        )
        changes = [] if before and before.model == chosen.model else [entry]
        _save(fresh, history, _rolled_back_by(fresh, chosen), *changes)
        return chosen


def is_to_announce(line: Line, run: str) -> bool:
    """Whether the serving model is that of a rollback which no other DAG run has announced."""
    if not line.rollbacks or (last := line.rollbacks[-1]).run not in (None, run):
        return False
    served = now_serving(line)
    return served is not None and served.model == last.model


def mark_announced(line: Line, run: str) -> None:
    with line.locked() as fresh:
        if fresh.serving and fresh.serving == line.serving and is_to_announce(fresh, run):
            *before, last = fresh.rollbacks
            marked = {"rollbacks": [*before, last.model_copy(update={"run": run})]}
            fresh.serving.model_copy(update=marked).write(line.store, line.serving_path)


def _one_back(line: Line) -> list[Served]:
    pointed_at = line.serving.earlier if line.serving else []
    earlier = [served for served in pointed_at if _is_recorded(line, served)]
    if not earlier or not line.has_model(earlier[-1].model):
        raise CriteoError(f"Line {line.name} has no model that served earlier. {_choices(line)}")
    return earlier


def _ending_in(line: Line, number: int) -> list[Served]:
    keys = {each.day: each.model for each in _at_start(line)}
    key = line.days[number].model if number in line.days else keys.get(number)
    if not (model := key and ModelManifest.find(line.store, key)):
        raise CriteoError(f"Line {line.name} has no model of day {number}. {_choices(line)}")
    return [*_history(line), _served(number, model)]


def _rolled_back_by(line: Line, chosen: Served) -> set[str]:
    """Newer models count as rolled back. Those that the chosen one learned from no longer do."""
    newer = {day.model for day in line.days.values() if day.model and day.number > chosen.day}
    if line.serving and line.serving.current.day >= chosen.day:
        newer.add(line.serving.current.model)
    rolled_back = line.rolled_back | newer
    started_from = {day.model: day.earlier.previous for day in line.days.values()}
    ancestor: str | None = chosen.model
    while ancestor:
        rolled_back.discard(ancestor)
        ancestor = started_from.get(ancestor)
    return rolled_back


def _choices(line: Line) -> str:
    kept = [str(n) for n, day in line.days.items() if day.model and line.has_model(day.model)]
    return f"--to-day can be: {', '.join(kept[-10:])}." if kept else "It has no models at all."
