"""Why a day's model should not be promoted, judged on its held-out rows."""

import math

from criteo_airflow.manifests.model import Comparison, Difference, Metrics
from criteo_airflow.training.quality import CALIBRATION_LIMIT, against_constant

# A difference within so many standard errors may be chance.
CALIBRATION_STANDARD_ERRORS = 3
# A badly calibrated model is refused only for one that is nearer by this factor.
NEARER_BY = 1.1


def objections(new: Metrics, comparison: Comparison, margin: float) -> list[str]:
    """Where a model is clearly worse than a constant, or than the model that it would replace."""
    others: list[tuple[str, float | None, float, Difference]] = [
        ("a constant prediction", 0.5, new.baseline_log_loss, against_constant(new))
    ]
    if (old := comparison.serving) and (against := comparison.against_serving):
        others.append(("the last accepted model", old.auc, old.log_loss, against))
    faults = []
    for name, auc, log_loss, change in others:
        # Written so that a figure which is not a number counts against the model.
        if not (change.log_loss.value <= margin * log_loss or change.log_loss.low <= 0):
            faults.append(f"its log loss is {new.log_loss:.4f} against {log_loss:.4f} for {name}")
        if change.auc and not (change.auc.value >= -margin or change.auc.high >= 0):
            faults.append(f"its AUC is {new.auc:.4f} against {auc:.4f} for {name}")
    if old and _is_worse_calibrated(new, old):
        faults.append(
            f"it predicts {new.calibration:.2f} times the real clicks, against "
            f"{old.calibration:.2f} for the last accepted model"
        )
    return faults


def what_was_checked(new: Metrics, comparison: Comparison) -> str:
    """The verdict on a model that has no objections."""
    figures = f"log loss ({new.log_loss:.4f})"
    figures += " is" if new.auc is None else f" and AUC ({new.auc:.4f}) are"
    others = "a constant prediction's" + " or the last accepted model's" * bool(comparison.serving)
    verdict = f"On the {new.rows:,} held-out rows, its {figures} not clearly worse than {others}."
    if new.calibration is None:
        return verdict
    return f"{verdict} It predicts {new.calibration:.2f} times the real clicks."


def _is_worse_calibrated(new: Metrics, old: Metrics) -> bool:
    if not (new.calibration and old.calibration):
        return False
    off, old_off = (max(ratio, 1 / ratio) for ratio in (new.calibration, old.calibration))
    predicted = new.calibration * new.clicks
    error = math.sqrt(predicted * max(1 - predicted / new.rows, 0))
    is_beyond_chance = abs(predicted - new.clicks) > CALIBRATION_STANDARD_ERRORS * error
    return is_beyond_chance and off >= max(CALIBRATION_LIMIT, NEARER_BY * old_off)
