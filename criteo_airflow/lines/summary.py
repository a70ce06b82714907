"""Lines as commands and reports show them."""

from collections.abc import Iterable
from datetime import timedelta
from functools import partial
from typing import Any

from criteo_airflow.errors import CriteoError
from criteo_airflow.lines.changes import arrivals, arrived_days, changed_days
from criteo_airflow.lines.expiry import keeps_whole_vocabulary
from criteo_airflow.lines.line import Line
from criteo_airflow.manifests.line import Served, now
from criteo_airflow.manifests.model import ModelManifest
from criteo_airflow.manifests.vocabulary import VocabularyManifest


def day_row(line: Line, number: int) -> dict[str, Any]:
    """`auc` is the previous model's on this day. `model_dir` is None once it has expired."""
    day = line.days[number]
    return {
        "day": number,
        "date": day.date.isoformat(),
        "state": _state(line, number),
        "rows": day.figures.rows,
        "ids": sum(day.vocab_sizes),
        "auc": day.next_day_auc,
        "held_out_auc": day.held_out_auc,
        "promoted": day.promoted,
        "rolled_back": day.model in line.rolled_back,
        "verdict": day.verdict,
        "dataset": day.dataset,
        "vocab_sizes": day.vocab_sizes,
        "vocabulary": day.vocabulary,
        "vocab_dir": _vocab_dir(line, number),
        "model_dir": _model_dir(line, day.model),
    }


def _state(line: Line, number: int) -> str:
    return "current" if number in line.current else "skipped" if number in line.skipped else "stale"


def _vocab_dir(line: Line, number: int) -> str | None:
    """An old day's ids are the first `vocab_sizes` of the newest day's, unless they differ."""
    if not keeps_whole_vocabulary(line, number):
        if number not in line.with_newest_ids:
            return None
        number = next(reversed(line.current))
    return line.store.address(VocabularyManifest.files_folder(line.days[number].vocabulary))


def _model_dir(line: Line, key: str | None) -> str | None:
    model = ModelManifest.find(line.store, key) if key else None
    return line.store.address(model.model_folder) if model else None


def line_summary(line: Line, numbers: Iterable[int] | None = None) -> dict[str, Any]:
    """Where the line stands, and the given days of it. Default: all."""
    served = line.serving.current if line.serving else None
    arrived = arrived_days(line)
    chosen = line.days if numbers is None else numbers
    return {
        "line": line.name,
        "first_day": line.fixed.first_day,
        "next_day": line.next_day,
        "stale_days": line.stale,
        "skipped_days": list(line.skipped),
        "arrived_days": arrived,
        "serving_day": served.day if served else None,
        "serving_trained": served.trained.isoformat(timespec="seconds") if served else None,
        "serving_model_dir": _model_dir(line, served.model) if served else None,
        "rollbacks": [
            {"time": each.when.isoformat(timespec="seconds")}
            | each.model_dump(include={"from_day", "to_day", "reason"})
            for each in line.rollbacks
        ],
        "to_do": " ".join(filter(None, [line.staleness, arrivals(line, arrived)])) or None,
        "days": line.store.map(partial(day_row, line), [n for n in chosen if n in line.days]),
    }


def _hours(span: timedelta) -> float:
    return round(span / timedelta(hours=1), 4)


def is_of_changed_days(line: Line, served: Served) -> bool:
    is_snapshots = line.fixed.snapshot and served == line.fixed.snapshot.served
    return not is_snapshots and served.model not in {day.model for day in line.current.values()}


def require_fresh(line: Line, max_age: timedelta) -> None:
    served = line.serving.current if line.serving else None
    if served is None or not line.has_model(served.model):
        raise CriteoError(f"Line {line.name} has no serving model. See `criteo status`.")
    stale = f"The serving model of line {line.name}, from {line.title(served.day)}, is stale"
    if (age := now() - served.trained) > max_age:
        raise CriteoError(
            f"{stale}: it was trained {_hours(age):g} hours ago, and --max-age is "
            f"{_hours(max_age):g} hours. The line's next day is {line.title(line.next_day)}."
        )
    if is_of_changed_days(line, served):
        raise CriteoError(
            f"{stale}: its days have been changed or redone since. {line.staleness or ''}".strip()
        )
    if changed := changed_days(line, served.day):
        more = f" and of {len(changed) - 1:,} later day(s)" * (len(changed) > 1)
        raise CriteoError(
            f"{stale}: the files of {line.title(changed[0])}{more} have changed at the source. "
            f"Run {line.command('backfill')}, which redoes them if their rows differ. To keep "
            "them as they were learned, add --accept-changes."
        )
