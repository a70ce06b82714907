"""The model and the loop, in this process."""

import gzip
import re
import shutil

import numpy as np
import pytest

from criteo_airflow.errors import CriteoError
from criteo_airflow.manifests.dataset import select_dataset
from criteo_airflow.manifests.hyperparameters import ModelConfig
from criteo_airflow.manifests.model import ModelManifest
from criteo_airflow.pipeline import launch
from criteo_airflow.settings.data import DENSE_SHIFTS
from criteo_airflow.storage.store import Store
from criteo_airflow.training.batches import evaluation_batches
from criteo_airflow.training.quality import warnings_about
from tests.support import ROOT, criteo_json, real_data
from tests.training import in_process

pytestmark = pytest.mark.slow


def train(store, **flags):
    from criteo_airflow.settings import Settings

    return in_process.train(store, launch.plan_job(Settings(store=store.url, **flags), None)[0])


@pytest.mark.parametrize("interaction", ["dot", "cross", "multi_layer_dcn"])
def test_the_model_predicts_as_the_model_gardens(interaction):
    from official.recommendation.ranking.configs import config

    from criteo_airflow.integrations.model_garden.weights import adopt, garden_model
    from criteo_airflow.schema import Batch

    shape = ModelConfig(interaction=interaction, embedding_dim=4, bottom_mlp=[8, 4], top_mlp=[8, 1])
    sizes, random = list(range(3, 29)), np.random.default_rng(0)
    model = config.ModelConfig(vocab_sizes=sizes, size_threshold=9, **shape.model_dump())
    task = config.Task(model=model, train_data=config.DataConfig(global_batch_size=9))
    garden = garden_model(task, config.TrainerConfig())
    dense, ids = random.random((9, 13), np.float32), np.int32(random.integers(sizes, size=(9, 26)))
    inputs = {"dense_features": dense, "sparse_features": {str(n): ids[:, n] for n in range(26)}}
    garden(inputs)
    for weight in garden.trainable_weights:
        weight.assign(random.normal(0, 0.3, weight.shape))
    ours = adopt(garden, shape, sizes, 13).predict(Batch(None, dense, ids))
    assert ours.std() > 1e-3
    assert ours == pytest.approx(garden(inputs).numpy(), abs=1e-6)


@pytest.mark.parametrize("warmup", [0, 10])
def test_a_schedule_means_what_it_does_in_the_model_garden(plan, warmup):
    from official.recommendation.ranking.common import WarmUpAndPolyDecay

    given = {"learning_rate": 2, "warmup_steps": warmup, "decay_start_steps": 20, "decay_steps": 15}
    given["decay_exp"] = 2
    job, _ = plan(f"trainer: {{optimizer_config: {{lr_config: {given}}}}}", batch_size=512)
    ours, theirs = job.hyperparameters.embedding_schedule, WarmUpAndPolyDecay(512, **given)
    assert [ours.rate_at(n) for n in range(50)] == pytest.approx(
        [float(theirs(n)) for n in range(50)], rel=1e-5
    )


@pytest.mark.parametrize("recipe", ["default", "reference", "torchrec"])
def test_raw_rows_score_as_they_were_evaluated(tmp_path, days, recipe):
    from criteo_airflow.manifests.vocabulary import VocabularyManifest
    from criteo_airflow.serving.scorer import Scorer
    from criteo_airflow.settings import Settings
    from criteo_airflow.training import export, fit

    store, folder = Store(str(tmp_path / "store")), tmp_path / "model"
    flags = ["--preset", "torchrec-terabyte"] if recipe == "torchrec" else ["--recipe", recipe]
    criteo_json("preprocess", "--source", days[0].parent, "--store", store.url, *flags)
    dataset = select_dataset(store)
    model = fit.fit(store, launch.plan_job(Settings(store=store.url), None)[0], dataset, "a").model
    evaluated = model.predict(next(evaluation_batches(store, dataset, 1500)))
    vocabulary = VocabularyManifest.get(store, dataset.vocabulary)
    export.export(store, vocabulary, model, folder, (), DENSE_SHIFTS[dataset.recipe])
    scorer = Scorer(str(folder))
    assert np.concatenate(list(scorer.score_file(str(days[-1])))) == pytest.approx(
        evaluated, abs=1e-6
    )
    assert (sum(dataset.test.unknown) > 0) == (recipe == "default")

    def score(fields):
        counts = np.array([[int(each or 0) for each in fields[1:14]]])
        return float(scorer._model.score(counts, [fields[14:]])["probability"][0])

    rows = [
        line.split("\t") for line in gzip.decompress(days[-1].read_bytes()).decode().split("\n")
    ]
    assert [score(row) for row in rows[:20]] == pytest.approx(evaluated[:20], abs=1e-6)
    assert score([each.upper().lstrip("0") for each in rows[0]]) == score(rows[0])
    with pytest.raises(Exception, match="Not a hexadecimal hash"):
        score([*rows[0][:-1], "2.87E+05"])
    if recipe == "reference":
        means = [part.mean(0) for part in model.tables.by_feature]
        logit = float(model.network(np.zeros((1, 13), np.float32), np.array([means]))[0])
        assert score([""] * 14 + ["abcdef"] * 26) == pytest.approx(
            1 / (1 + np.exp(-logit)), abs=1e-6
        )


def test_diverging_fails_and_publishes_nothing(store, config):
    rates = "{embedding_optimizer: SGD, lr_config: {learning_rate: 1.0e+30}}"
    with pytest.raises(CriteoError, match="diverged"):
        train(store, config=config(f"trainer: {{optimizer_config: {rates}}}"))
    assert ModelManifest.all(store) == []


def test_one_row_trains_and_one_class_has_no_auc(tmp_path, days):
    store = Store(str(tmp_path))
    flags = ["--days", "0-1", "--max-rows-per-day", 1]
    criteo_json("preprocess", "--source", days[0].parent, "--store", store.url, *flags)
    model = train(store, model="dcn_v2", batch_size=128)
    assert (model.work.rows, model.metrics.rows, model.metrics.auc) == (1, 1, None)
    assert np.isfinite(model.metrics.log_loss)
    one_label, no_auc = warnings_about(model)
    assert "training rows have the same label" in one_label and "no AUC" in no_auc


def test_the_manuals_yaml_gives_a_good_model(tmp_path, config):
    [text] = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/training.md").read_text(), re.S)
    store = Store(str(tmp_path / "store"))
    criteo_json("preprocess", "--source", real_data("kaggle"), "--store", store.url)
    model = train(store, config=config(text))
    assert warnings_about(model) == []
    assert model.metrics.normalized_entropy < 0.9


@pytest.mark.parametrize("test_day", [4, 1])
def test_the_defaults_come_close_to_logistic_regression_on_real_rows(tmp_path, test_day):
    from scipy.sparse import hstack
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import roc_auc_score
    from sklearn.preprocessing import OneHotEncoder, scale

    lines = []
    for number, day in enumerate(sorted(range(5), key=lambda day: day == test_day)):
        path = shutil.copyfile(real_data("kaggle") / f"day_{day}.gz", tmp_path / f"day_{number}.gz")
        lines += gzip.decompress(path.read_bytes()).decode().splitlines()
    store = Store(str(tmp_path / "store"))
    cut = criteo_json("preprocess", "--source", tmp_path, "--store", store.url)["train_rows"]
    fields = np.array([[each or "0" for each in line.split("\t")] for line in lines])
    counts = scale(np.log1p(fields[:, 1:14].astype(float).clip(0)))
    features = hstack([counts, OneHotEncoder().fit_transform(fields[:, 14:])]).tocsr()
    labels = fields[:, 0] == "1"
    peer = LogisticRegression(C=0.06, max_iter=300).fit(features[:cut], labels[:cut])
    to_match = roc_auc_score(labels[cut:], peer.decision_function(features[cut:]))
    for model in ("dlrm", "dcn_v2"):
        assert train(store, model=model).metrics.auc > to_match - 0.01
