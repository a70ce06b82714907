"""Our models beside scikit-learn's one-hot logistic regression, on real logs."""

import numpy as np
import pytest
from scipy.sparse import hstack
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from criteo_airflow.manifests.dataset import select_dataset
from criteo_airflow.pipeline.launch import plan_job
from criteo_airflow.settings import Settings
from criteo_airflow.storage.store import Store
from criteo_airflow.training.batches import evaluation_batches
from criteo_airflow.training.fit import fit
from tests.support import criteo, criteo_json, real_data

pytestmark = pytest.mark.slow

MARGIN, LOGISTIC_MARGIN = 0.02, 0.005
# A set on which the gap's standard error is above half the margin cannot tell. There, the gap may
# pass the margin by two standard errors.
MAX_ERROR = MARGIN / 2


def regression_scores(train, test):
    """The best of a few strengths of regularisation, judged on the test rows themselves."""
    scaler, encoder = StandardScaler(), OneHotEncoder(handle_unknown="ignore")
    ids = encoder.fit(np.vstack([train.ids, test.ids])).transform(np.vstack([train.ids, test.ids]))
    dense = np.vstack([train.dense, test.dense])
    features = hstack([ids, scaler.fit_transform(dense)] if dense.size else [ids]).tocsr()
    known, new = features[: len(train.ids)], features[len(train.ids) :]
    fitted = (LogisticRegression(C=c, max_iter=300).fit(known, train.labels) for c in (0.1, 1))
    scores = [each.decision_function(new) for each in fitted]
    return max(scores, key=lambda each: roc_auc_score(test.labels, each))


def fitted(store, model=None):
    job, _ = plan_job(Settings(store=store.url, model=model), None)
    return fit(store, job, select_dataset(store), "attempt").model


def gap_and_error(labels, theirs, ours):
    """The difference in AUC, and its standard error by a paired bootstrap."""

    def gap(rows):
        return roc_auc_score(labels[rows], theirs[rows]) - roc_auc_score(labels[rows], ours[rows])

    random, classes = np.random.default_rng(0), [np.flatnonzero(labels == n) for n in (0, 1)]
    draws = (np.concatenate([random.choice(c, len(c)) for c in classes]) for _ in range(100))
    return gap(slice(None)), np.std([*map(gap, draws)])


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("avazu_first_hour", "click"),
        ("avazu_two_days", "click"),
        ("open_bandit", "click"),
        ("movielens", "liked"),
    ],
)
def test_the_default_model_and_the_baseline_are_close_to_logistic_regression(tmp_path, name, label):
    source, store = real_data(f"other_logs/{name}.csv.gz"), Store(str(tmp_path / "store"))
    schema = tmp_path / "schema.yaml"
    schema.write_text(criteo("schema", "infer", source, "--label", label).stdout)
    criteo_json("preprocess", "--source", source, "--schema", schema, "--store", store.url)
    dataset = select_dataset(store)
    [train], [test] = (
        evaluation_batches(store, dataset, 200_000, split) for split in dataset.splits
    )
    theirs = regression_scores(train, test)
    gap, error = gap_and_error(test.labels, theirs, fitted(store, "logistic").predict(test))
    assert gap <= LOGISTIC_MARGIN + 2 * error
    gap, error = gap_and_error(test.labels, theirs, fitted(store).predict(test))
    print(f"{name}: {gap:.4f} ± {error:.4f} behind {roc_auc_score(test.labels, theirs):.4f}")
    assert gap <= MARGIN + (2 * error if error > MAX_ERROR else 0)


def test_the_baseline_reaches_a_tuned_solvers_auc_on_criteos_rows(tmp_path):
    criteo_json("preprocess", "--source", real_data("kaggle_week"), "--store", tmp_path)
    store = Store(str(tmp_path))
    [test] = evaluation_batches(store, select_dataset(store), 200_000)
    scores = fitted(store, "logistic").predict(test)
    assert roc_auc_score(test.labels, scores) > 0.758
    assert scores.mean() == pytest.approx(test.labels.mean(), rel=0.05)
