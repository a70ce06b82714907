"""Settings that list several values."""

import statistics
from pathlib import Path

import pytest

from criteo_airflow.errors import CriteoError
from criteo_airflow.manifests.dataset import DatasetManifest
from criteo_airflow.manifests.model import ModelManifest
from criteo_airflow.pipeline import launch
from criteo_airflow.pipeline.sweeps import Trial, ranked
from criteo_airflow.settings import Settings
from criteo_airflow.storage import pointers
from criteo_airflow.storage.store import Store
from tests.report.pages import command, report
from tests.support import criteo_json
from tests.training.in_process import train

LISTS = "model: logistic\nepochs: 1\nembedding_learning_rate: [30, 0.2]\nseed: [1, 2]\n"


@pytest.fixture(scope="module")
def swept(tmp_path_factory, days):
    """The settings file, the store, and what `criteo train` printed."""
    folder = tmp_path_factory.mktemp("swept")
    file = folder / "sweep.yaml"
    file.write_text(f"{LISTS}source: {days[0].parent}\nstore: store\nvalidation_days: 1")
    command(
        "preprocess",
        "--source",
        days[0].parent,
        "--store",
        folder / "store",
        "--validation-days",
        1,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(launch, "run_program", train)  # which spares importing TensorFlow each time
        result = command("train", "--settings", file, "--name", "best")
    return file, Store(str(folder / "store")), result


@pytest.mark.slow
def test_every_combination_is_trained_and_the_best_is_published(swept):
    _, store, result = swept
    models = {
        (each.hyperparameters.embedding_schedule.learning_rate, each.hyperparameters.seed): each
        for each in ModelManifest.all(store)
    }
    assert sorted(models) == [(0.2, 1), (0.2, 2), (30, 1), (30, 2)]
    losses = {models[0.2, seed].key: models[0.2, seed].validation.log_loss for seed in (1, 2)}
    assert len(set(losses.values())) == 2
    assert result["model_key"] == min(losses, key=losses.get)
    assert result["validation_log_loss"] == min(losses.values()) != result["log_loss"]
    assert pointers.names(store, ModelManifest) == {result["model_key"]: ["best", "latest"]}
    listed = command("status", "--store", store.url)["models"]
    assert losses.items() < {each["key"]: each["validation_log_loss"] for each in listed}.items()
    best, other = result["sweep"]
    assert [each["settings"]["embedding_learning_rate"] for each in (best, other)] == [0.2, 30]
    assert best["validation_log_loss"] == pytest.approx(statistics.mean(losses.values()))
    assert best["validation_log_loss_std"] == pytest.approx(statistics.stdev(losses.values()))


@pytest.mark.slow
def test_neither_one_lucky_seed_nor_the_test_rows_decide(swept):
    model = ModelManifest.all(swept[1])[0]

    def trial(epochs, seed, validation, test):
        own = {
            name: model.metrics.model_copy(update={"log_loss": loss})
            for name, loss in {"validation": validation, "metrics": test}.items()
        }
        return Trial({"epochs": epochs, "seed": seed}, model.model_copy(update=own))

    lucky = [trial(1, 1, 0.1, 0.1), trial(1, 2, 0.9, 0.1)]
    steady = [trial(2, 1, 0.4, 0.9), trial(2, 2, 0.4, 0.9)]
    assert ranked(lucky + steady)[0]["settings"] == {"epochs": 2}


@pytest.mark.slow
def test_the_report_shows_all_with_their_spread(swept):
    _, store, result = swept
    page = report(store.url)
    assert "2 combinations of settings, with 2 seeds each" in page.text
    assert "Spread over seeds" in page.charts
    for each in result["sweep"]:
        spread = f"{each['validation_log_loss']:.4f} ± {each['validation_log_loss_std']:.4f}"
        assert f"={each['settings']['embedding_learning_rate']} {spread}" in page.text
        assert all(model["model_key"] in page.text for model in each["models"])


@pytest.mark.slow
def test_the_dag_gives_the_same_and_trains_only_what_is_new_on_the_same_data_set(swept):
    file, store, result = swept
    flags = ["--embedding-learning-rate", 0.2, "--seed", "[1,2,3]"]

    again = criteo_json("run", "--settings", file, *flags)

    [only] = again["sweep"]
    assert only["models"][:2] == result["sweep"][0]["models"] and only["models"][2]["seed"] == 3
    assert again["validation_log_loss"] == min(m["validation_log_loss"] for m in only["models"])
    assert len(ModelManifest.all(store)) == 5 and len(DatasetManifest.all(store)) == 1


def test_what_cannot_choose_refuses_before_any_work(store, days, tmp_path):
    (file := tmp_path / "sweep.yaml").write_text(LISTS)
    source, new = ["--source", days[0].parent], tmp_path / "new"

    for words in (["train", "--store", store.url], ["plan", *source, "--store", new]):
        assert "--validation-days 1" in command(*words, "--settings", file)["error"]
    error = command("backfill", *source, "--store", new, "--settings", file)["error"]

    assert "A line trains one model a day" in error
    assert not ModelManifest.all(store) and not list(Path(new).glob("criteo*/*"))
    planned = command("plan", *source, "--store", new, "--settings", file, "--validation-days", 1)
    assert planned["models"] == 4


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"learning_rate": [0.1, -1]}, "The list of --learning-rate has -1"),
        ({"learning_rate": "[0.1, nan]"}, "The list of --learning-rate has 'nan'"),
        ({"model": "[dlrm, xgboost]"}, "The list of --model has 'xgboost'"),
        ({"seed": []}, "The list of --seed has ''"),
        ({"epochs": [1, None]}, "The list of --epochs has None"),
        ({"batch_size": "4,096"}, "--batch-size '4,096'"),
        (
            {"seed": [*range(20)], "epochs": [*range(1, 7)]},
            "120 combinations, and the limit is 100",
        ),
        ({"sweep": {"training_image": ["a", "b"]}}, "Only these settings can be lists"),
    ],
)
def test_a_list_that_cannot_work_is_refused(given, message):
    with pytest.raises(CriteoError, match=message):
        Settings.load(given)


def test_a_list_of_one_value_is_that_value():
    assert Settings.load({"epochs": [3, "3"]}) == Settings.load({"epochs": 3})
