"""The models on schemas other than Criteo's."""

import numpy as np
import pytest

from criteo_airflow.manifests.dataset import select_dataset
from criteo_airflow.models import MODELS
from criteo_airflow.pipeline.launch import plan_job
from criteo_airflow.schema import Batch, Feature, Schema
from criteo_airflow.settings import Settings
from criteo_airflow.storage.store import Store
from criteo_airflow.training import fit, program
from criteo_airflow.training.first_weights import initialize
from criteo_airflow.training.model import Model
from criteo_airflow.training.trainer import CpuTrainer, Group, Optimizers
from tests.schemas import logs
from tests.support import criteo_json
from tests.training.test_kernels import CONFIG, hyperparameters

pytestmark = pytest.mark.slow

ONLY_A_LIST = 'label: clicked\nfeatures: {tags: {type: list, separator: "|", max_length: 3}}'
ONLY_A_NUMBER = "label: clicked\nfeatures: {price: number}"


@pytest.mark.parametrize(
    ("schema", "auc"), [(logs.SCHEMA, 0.7), (ONLY_A_LIST, 0.53), (ONLY_A_NUMBER, 0.6)]
)
def test_all_models_learn_from_any_kinds_of_features(tmp_path, schema, auc):
    source = logs.write_days(tmp_path / "days", [logs.day_of_logs(n, 3000) for n in range(3)])
    (tmp_path / "schema.yaml").write_text(schema)
    store = Store(str(tmp_path / "store"))
    flags = ["--source", source, "--schema", tmp_path / "schema.yaml", "--store", store.url]
    criteo_json("preprocess", *flags)
    dataset = select_dataset(store)
    for model in MODELS:
        job, _ = plan_job(Settings(store=store.url, model=model), None)
        assert program.evaluate(store, dataset, fit.fit(store, job, dataset, "a")).metrics.auc > auc


def fitted_to(values, is_missing, labels):
    """A model of one number, and a function that predicts with it."""

    def rows(values, is_missing):
        dense = np.float32(np.column_stack([np.where(is_missing, 0, values), is_missing]))
        return Batch(np.float32(labels), dense, np.zeros((len(dense), 0), np.int32))

    model = Model(CONFIG, [], 2, Schema("label", (Feature("price", "number"),)))
    chosen, batch = hyperparameters(CONFIG, len(labels), "Adam"), rows(values, is_missing)
    chosen = chosen.model_copy(update={"label_smoothing": 0, "keep_negatives": 1})
    initialize(model, chosen, batch, 0.5)
    CpuTrainer(Optimizers(model, chosen)).learn(Group.of(0, [batch] * 150))
    return lambda values, is_missing: model.predict(rows(values, is_missing))


@pytest.mark.parametrize(("unit", "centre"), [(1, 0), (1e-30, 0), (1e30, 0), (1, 1e6)])
def test_a_numbers_unit_and_outliers_do_no_harm(unit, centre):
    random = np.random.default_rng(0)
    values, is_missing = centre + unit * random.standard_cauchy(500), random.random(500) < 0.3
    values[:2] = 3e38, -3e38
    predict = fitted_to(values, is_missing, (values > centre) & ~is_missing)
    new = [centre + 2 * unit, 3e38, centre - 2 * unit, -3e38, 0]
    assert predict(new, [0, 0, 0, 0, 1]) == pytest.approx([1, 1, 0, 0, 0], abs=0.2)


def test_a_missing_number_is_not_a_0():
    values, is_missing = np.arange(300) % 3 - 1, np.arange(300) % 2
    predict = fitted_to(values, is_missing, (values >= 0) & (is_missing == 0))
    assert predict([0, 0], [0, 1]) == pytest.approx([1, 0], abs=0.1)


def test_a_number_that_was_never_missing_counts_as_its_median_when_it_is():
    values = np.arange(100, 201)
    missing, median = fitted_to(values, np.zeros(101), values > 170)([0, 150], [1, 0])
    assert missing == median
