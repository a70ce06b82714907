"""What `criteo evaluate` and `criteo compare` print."""

from typing import Any

from criteo_airflow.errors import CriteoError
from criteo_airflow.evaluation.cached import ON_A_FILE, on_raw_rows, on_test_rows
from criteo_airflow.manifests.choice import ChosenModel
from criteo_airflow.manifests.model import Difference, Estimate, Metrics
from criteo_airflow.training.differences import LABELS, auc_of, difference, sentence


def evaluate(chosen: ChosenModel, path: str, by: str | None, importance: bool) -> dict[str, Any]:
    evaluated, breakdown = on_raw_rows(chosen, path, by, importance)
    metrics = evaluated.metrics
    result = metrics.model_dump(include={"rows", "clicks", "auc"})
    result |= {"auc_interval": _interval(auc_of(evaluated))} | metrics.scalars()
    if by:
        segments = [{"value": x.value, **_figures(x.metrics)} for x in breakdown.segments]
        result |= {"by": by, "segments": segments}
    if found := breakdown.importance:
        features = [_importance(*each) for each in found.features.items()]
        features.sort(key=lambda each: (each["auc_drop"] or 0, each["log_loss_rise"]), reverse=True)
        result |= {"importance_rows": found.rows, "importance": features}
    return result


def _figures(metrics: Metrics) -> dict[str, Any]:
    return metrics.model_dump(include={"rows", "clicks", "auc", "log_loss", "calibration"})


def _interval(estimate: Estimate | None) -> list[float] | None:
    return [estimate.low, estimate.high] if estimate else None


def _importance(feature: str, change: Difference) -> dict[str, Any]:
    return {
        "feature": feature,
        "auc_drop": change.auc.value if change.auc else None,
        "auc_drop_interval": _interval(change.auc),
        "log_loss_rise": 0 - change.log_loss.value,  # never -0.0
    }


def compare(names: list[str], models: list[ChosenModel], path: str | None) -> dict[str, Any]:
    """The first minus the second, on the rows at `path` or else on their own test rows."""
    a, b = (on_raw_rows(each, path)[0] if path else on_test_rows(each) for each in models)
    if not a.has_rows_of(b):
        sizes = [f"{x.metrics.rows:,} rows with {x.metrics.clicks:,} clicks" for x in (a, b)]
        what = "labels" if a.checksums[LABELS] != b.checksums[LABELS] else "dense features"
        how = f"{names[0]} has {sizes[0]}, and {names[1]} has {sizes[1]}"
        if sizes[0] == sizes[1]:
            how = f"each has {sizes[0]}, but their {what} differ, or their order does"
        advice = "Check that both schemas have the same label." if path else ON_A_FILE
        raise CriteoError(f"The models were not tested on the same rows: {how}. {advice}")
    found = difference(a, b)
    return {
        "rows": a.metrics.rows,
        "clicks": a.metrics.clicks,
        "models": [
            {"name": name, **each.metrics.model_dump(include={"auc", "log_loss", "calibration"})}
            for name, each in zip(names, (a, b), strict=True)
        ],
        "auc_difference": found.auc.value if found.auc else None,
        "auc_interval": _interval(found.auc),
        "log_loss_difference": found.log_loss.value,
        "log_loss_interval": _interval(found.log_loss),
        "verdict": sentence(found, *names),
    }
