import tracemalloc
from functools import partial

import numpy as np
import pytest
from scipy.stats import rankdata, t

from criteo_airflow.manifests.model import Difference, Estimate
from criteo_airflow.training import differences
from criteo_airflow.training.differences import SKETCH_SIZE, difference, evaluate, sentence
from criteo_airflow.training.metrics import Evaluation, log_loss
from tests.training.scores import scored


def compared(*models):
    return difference(*(evaluate([each]) for each in models))


def delong_error(labels, a, b):
    variance = 0
    for own in (labels == 1, labels == 0):
        below = [(rankdata(each)[own] - rankdata(each[own])) / (~own).sum() for each in (a, b)]
        variance += np.var(below[0] - below[1], ddof=1) / own.sum()
    return np.sqrt(variance)


@pytest.mark.parametrize(("rows", "tolerance"), [(SKETCH_SIZE, 1e-4), (300_000, 0.02)])
@pytest.mark.parametrize("order", ["as drawn", "by label", "by score"])
def test_the_intervals_are_delongs_and_the_paired_t_tests(rows, tolerance, order):
    (labels, a), (_, b) = scored(rows, 0.03, 0.9, 1), scored(rows, 0.03, 0.8, 2)
    b = b.round(2)  # many ties
    keys = {"as drawn": np.zeros(rows), "by label": labels, "by score": a - b}
    labels, a, b = (each[keys[order].argsort(kind="stable")] for each in (labels, a, b))
    in_blocks = zip(np.array_split(labels, 7), np.array_split(a, 7), strict=True)

    found = difference(evaluate(in_blocks), evaluate([(labels, b)]))

    losses, quantile = log_loss(labels, a) - log_loss(labels, b), t.ppf(0.975, labels.sum() - 1)
    errors = [(each.high - each.value) / quantile for each in (found.auc, found.log_loss)]
    expected = [delong_error(labels, a, b), losses.std() / np.sqrt(rows)]
    assert errors == pytest.approx(expected, rel=tolerance)
    assert found.log_loss.value == pytest.approx(losses.mean())


@pytest.mark.parametrize(
    ("rows", "rate", "skills"),
    [(2000, 0.25, (0.99, 0.99)), (3000, 0.03, (0.99, 0.9)), (4000, 0.005, (0.99, 0.95))],
)
def test_the_intervals_cover_about_95_percent(rows, rate, skills, monkeypatch):
    monkeypatch.setattr(differences, "SKETCH_SIZE", 1024)  # so that rows share places
    models = [partial(scored, rate=rate, skill=each, seed=n) for n, each in enumerate(skills)]
    found = [compared(*(each(rows, rows_seed=n) for each in models)) for n in range(400)]
    for name in ("auc", "log_loss"):
        estimates = [getattr(each, name) for each in found]
        truth = np.mean([each.value for each in estimates])  # both estimates are unbiased
        assert 0.92 < np.mean([each.low <= truth <= each.high for each in estimates]) < 0.98, name


def test_a_model_ties_with_itself():
    found = compared(*[scored(500, 0.2, 0.9, 1)] * 2)
    assert found.auc == found.log_loss == Estimate(value=0, low=0, high=0)
    assert "cannot be told apart" in sentence(found, "A", "B")


def test_one_click_proves_nothing_and_none_gives_no_auc():
    rising = np.linspace(0.01, 0.02, 50, dtype=np.float32)
    labels = np.float32(rising == rising.max())
    assert compared((labels, rising), (labels, rising[::-1].copy())).auc == Estimate(
        value=1, low=-1, high=1
    )
    found = compared((0 * labels, rising), (0 * labels, 2 * rising))
    assert found.auc is None and "one class" in sentence(found, "A", "B")


def test_memory_does_not_grow_with_the_rows(monkeypatch):
    monkeypatch.setattr(differences, "Evaluation", partial(Evaluation, 1 << 15))
    monkeypatch.setattr(differences, "CHUNK_ROWS", SKETCH_SIZE)

    def peak(blocks):
        tracemalloc.start()
        evaluate(scored(20_000, 0.03, 0.9, 1, n) for n in range(blocks))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(50) < peak(5) + 1_000_000


@pytest.mark.parametrize(
    ("auc", "loss", "expected"),
    [
        (0.011, 0, "is better than B: its AUC is 0.0110 higher."),
        (-0.011, 0.02, "is worse than B: its AUC is 0.0110 lower, and its log loss is 0.0200 hi"),
        (0.011, 0.02, "ranks better than B, as its AUC is 0.0110 higher, but its log loss is 0.02"),
        (0.004, -0.004, "cannot be told apart from B: the differences may be chance."),
        (0.004, -0.02, "cannot be told apart from B by AUC, but its log loss is 0.0200 lower."),
    ],
)
def test_the_sentence(auc, loss, expected):
    found = Difference(auc=Estimate.around(auc, 0.005), log_loss=Estimate.around(loss, 0.005))
    assert sentence(found, "A", "B").startswith(f"A {expected}")


def test_a_narrow_interval_has_more_decimals():
    assert str(Estimate.around(0.00003, 0.00002)) == "+0.000030 (+0.000010 to +0.000050)"
