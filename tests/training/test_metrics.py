import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from criteo_airflow.training.metrics import MAX_BINS, Evaluation


def evaluate(labels, probabilities, max_bins=MAX_BINS, click_rate=0.03):
    evaluation = Evaluation(max_bins)
    for start in range(0, len(labels), 4096):
        parts = (np.float32(each[start : start + 4096]) for each in (labels, probabilities))
        evaluation.add(*parts)
    return evaluation, evaluation.metrics(click_rate)


@pytest.mark.parametrize("max_bins", [MAX_BINS, 1 << 15])
@pytest.mark.parametrize(("rate", "spread"), [(0.03, 1), (0.003, 1), (0.003, 1e-4)])
def test_metrics_equal_scikit_learns(rate, spread, max_bins):
    random = np.random.default_rng(0)
    logits = np.log(rate) + spread * (random.standard_normal(200_000) - 0.5)
    predicted = np.float32(1 / (1 + np.exp(-logits)))
    labels = random.random(len(predicted)) < predicted
    evaluation, metrics = evaluate(labels, predicted, max_bins, rate)
    assert len(evaluation._bins) <= max_bins
    assert (metrics.rows, metrics.clicks) == (len(labels), labels.sum())
    assert metrics.auc == pytest.approx(roc_auc_score(labels, predicted), abs=1e-5)
    assert metrics.log_loss == pytest.approx(log_loss(labels, np.float64(predicted)))
    assert metrics.baseline_log_loss == pytest.approx(log_loss(labels, np.full(len(labels), rate)))
    assert metrics.normalized_entropy == metrics.log_loss / metrics.baseline_log_loss
    assert metrics.calibration == pytest.approx(predicted.sum() / labels.sum(), rel=1e-5)
    assert sum(point.rows for point in metrics.calibration_curve) == len(labels)
    assert [point.true_positive_rate for point in metrics.roc[:: len(metrics.roc) - 1]] == [0, 1]


def test_equal_predictions_count_as_half():
    assert evaluate([0, 1, 0, 1], [0.2, 0.2, 0.1, 0.9])[1].auc == 0.875


@pytest.mark.parametrize("label", [0, 1])
def test_one_class_has_a_loss_but_no_auc(label):
    _, metrics = evaluate([label] * 2, [0.0, 1.0])
    assert metrics.auc is None
    assert 7 < metrics.log_loss < 9


@pytest.mark.parametrize("label", [0, 1])
def test_the_own_baseline_of_rows_of_one_class_is_not_certain(label):
    _, metrics = evaluate([label] * 10, [abs(label - 0.05)] * 10, click_rate=None)
    assert metrics.normalized_entropy == pytest.approx(1)
