"""What is wrong with a model, beyond chance. It is judged from the model's manifest alone."""

import math

from criteo_airflow.manifests.model import (
    Z_95,
    CalibrationPoint,
    Difference,
    Estimate,
    Metrics,
    ModelManifest,
)

# A difference within so many standard errors may be chance.
STANDARD_ERRORS = 3
# The most by which predicted and real clicks may differ, as a factor.
CALIBRATION_LIMIT = 1.25
# A sure and wrong prediction costs much, not infinitely much: scikit-learn's bound for float32.
EPSILON = 2.0**-23


def warnings_about(model: ModelManifest) -> list[str]:
    metrics = model.metrics
    found = [_one_class(model), _worse_than_a_constant(model), _badly_calibrated(metrics)]
    if metrics.auc is None:
        found.append("The test rows are all of one class, so they have no AUC.")
    return [each for each in found if each]


def baseline_rate(rows: float, clicks: float) -> float:
    """The rows' click rate, kept half a row away from 0 and 1."""
    return min(max(clicks, 0.5), rows - 0.5) / rows


def _loss(observed: float, predicted: float) -> float:
    clipped = min(max(predicted, EPSILON), 1 - EPSILON)
    return -(observed * math.log(clipped) + (1 - observed) * math.log1p(-clipped))


def _one_class(model: ModelManifest) -> str | None:
    """The baseline's loss tells, so a model that has outlived its data set is judged too."""
    metrics, rows = model.metrics, model.train_rows + model.left_out_rows
    observed = metrics.clicks / metrics.rows
    for clicks in (0, rows):
        if math.isclose(metrics.baseline_log_loss, _loss(observed, baseline_rate(rows, clicks))):
            return (
                f"All {rows:,} training rows have the same label, so the model cannot have learnt "
                "what is clicked. Check the source's label column."
            )
    return None


def _worse_than_a_constant(model: ModelManifest) -> str | None:
    metrics = model.metrics
    faults = []
    if metrics.log_loss - metrics.baseline_log_loss > STANDARD_ERRORS * _loss_gap_error(metrics):
        faults.append(
            f"its log loss is {metrics.log_loss:.4f} against {metrics.baseline_log_loss:.4f}"
        )
    if metrics.auc is not None and 0.5 - metrics.auc > STANDARD_ERRORS * auc_error(metrics):
        faults.append(f"its AUC is {metrics.auc:.4f} against 0.5")
    if not faults:
        return None
    advice = "Check the labels, and the learning rates in --config."
    if model.epochs > 1:
        advice = (
            f"It trained for {model.epochs:.3g} epochs, and more than one overfits quickly: lower "
            "--epochs, or train_steps in --config."
        )
    return f"The model is worse than a constant prediction: {' and '.join(faults)}. {advice}"


def against_constant(metrics: Metrics) -> Difference:
    """The model minus the baseline."""
    loss = metrics.log_loss - metrics.baseline_log_loss
    auc = None
    if metrics.auc is not None:
        auc = Estimate.around(metrics.auc - 0.5, Z_95 * auc_error(metrics))
    return Difference(auc=auc, log_loss=Estimate.around(loss, Z_95 * _loss_gap_error(metrics)))


def auc_error(metrics: Metrics) -> float:
    """The standard error of the AUC of random scores, from the Mann-Whitney statistic."""
    pairs = metrics.clicks * (metrics.rows - metrics.clicks)
    return math.sqrt((metrics.rows + 1) / (12 * pairs))


def _loss_gap_error(metrics: Metrics) -> float:
    """The standard error of the gap to a constant's log loss, from rows of similar predictions."""
    constant, squares = baseline_rate(metrics.rows, metrics.clicks), 0.0
    for group in metrics.calibration_curve:
        for label, share in ((1, group.observed), (0, 1 - group.observed)):
            gap = _loss(label, group.predicted) - _loss(label, constant)
            squares += group.rows * share * gap**2
    # A gap that comes from the two constants' own difference must not count as certain.
    return max(math.sqrt(squares), 1) / metrics.rows


def _badly_calibrated(metrics: Metrics) -> str | None:
    groups = metrics.calibration_curve
    predicted, real = sum(each.rows * each.predicted for each in groups), metrics.clicks
    is_far = max(predicted, real) > CALIBRATION_LIMIT * min(predicted, real)
    if is_far and _differ(predicted, real):
        return (
            f"The model is badly calibrated: it predicts {predicted:,.0f} clicks for the test "
            f"rows, which have {real:,}."
        )
    # Predictions that are too sure in both directions may still have the right sum.
    wrong = [each for each in groups if _differ(*_clicks(each))]
    if sum(map(_misplaced, wrong)) > (CALIBRATION_LIMIT - 1) * max(predicted, real):
        worst = max(wrong, key=_misplaced)
        return (
            f"The model is badly calibrated: where it predicts a click rate of "
            f"{worst.predicted:.1%}, the test rows have {worst.observed:.1%}."
        )
    return None


def _clicks(group: CalibrationPoint) -> tuple[float, float]:
    return group.rows * group.predicted, group.rows * group.observed


def _misplaced(group: CalibrationPoint) -> float:
    return group.rows * abs(group.predicted - group.observed)


def _differ(predicted: float, real: float) -> bool:
    """The variance of a number of clicks is at most its mean."""
    return abs(predicted - real) > STANDARD_ERRORS * math.sqrt(max(predicted, real))
