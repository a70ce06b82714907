"""Which metrics keep a day's model from being promoted."""

import pytest

from criteo_airflow.lines.objections import objections
from criteo_airflow.manifests.model import (
    CalibrationPoint,
    Comparison,
    Difference,
    Estimate,
    Metrics,
)


def metrics(auc, log_loss, rows, calibration=1.0):
    return Metrics.model_construct(
        rows=rows,
        clicks=rows // 25,
        auc=auc,
        log_loss=log_loss,
        baseline_log_loss=0.17,
        calibration=calibration,
        calibration_curve=[CalibrationPoint(rows=rows, predicted=0.2, observed=0.04)],
    )


@pytest.mark.parametrize(
    ("auc", "log_loss", "rows", "objection"),
    [
        (0.797, 0.1405, 10**7, None),
        (0.79, 0.14, 10**7, "AUC is 0.7900 against 0.8000 for the last accepted"),
        (0.8, 0.142, 10**7, "log loss is 0.1420 against 0.1400 for the last accepted"),
        (0.7, 0.15, 200, None),
        (None, 0.14, 200, None),
        (0.45, 0.14, 10**7, "AUC is 0.4500 against 0.5000 for a constant"),
        (0.8, 0.2, 10**7, "against 0.1700 for a constant"),
        (0.8, float("nan"), 10**7, "log loss is nan"),
    ],
)
def test_only_a_model_that_is_clearly_worse_is_refused(auc, log_loss, rows, objection):
    against = Difference(
        auc=auc and Estimate.around(auc - 0.8, 2 / rows**0.5),
        log_loss=Estimate.around(log_loss - 0.14, 0.4 / rows**0.5),
    )
    comparison = Comparison.model_construct(
        serving=metrics(0.8, 0.14, rows), against_serving=against
    )
    found = "; ".join(objections(metrics(auc, log_loss, rows), comparison, 0.005))
    assert objection in found if objection else not found


@pytest.mark.parametrize(
    ("new", "old", "rows", "is_refused"),
    [
        (1.3, 1.0, 10**6, True),
        (0.7, 1.05, 10**6, True),
        (1.2, 1.0, 10**6, False),
        (1.3, 1.28, 10**6, False),
        (1.6, 1.0, 200, False),
    ],
)
def test_a_badly_calibrated_model_does_not_replace_a_well_calibrated_one(
    new, old, rows, is_refused
):
    level = Difference(auc=Estimate.around(0, 0.02), log_loss=Estimate.around(0, 0.02))
    comparison = Comparison.model_construct(
        serving=metrics(0.8, 0.14, rows, old), against_serving=level
    )
    found = objections(metrics(0.8, 0.14, rows, new), comparison, 0.005)
    assert ["times the real clicks" in each for each in found] == [True] * is_refused
