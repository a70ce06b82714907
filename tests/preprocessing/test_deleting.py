"""`criteo delete`, and the names and paths that `criteo status` gives."""

import glob
import tracemalloc
from pathlib import Path

import pytest
from click.testing import CliRunner

from criteo_airflow import open_dataset
from criteo_airflow.cli.main import main
from criteo_airflow.manifests.model import ModelManifest
from criteo_airflow.storage import leases, pointers
from criteo_airflow.storage.store import Store
from tests.support import released_store


@pytest.fixture
def store(tmp_path):
    """The data set and the model `first`, the model `cross`, and a line of three days."""
    return released_store(tmp_path)


def printed(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False).stdout


def test_status_gives_names_and_paths(command, store):
    status, text = command("status", store=store), printed("status", "--store", store)
    [dataset], models = status["datasets"], status["models"]
    assert [each["names"] for each in (dataset, *models)] == [
        ["first", "latest"],
        ["first"],
        ["cross", "latest"],
    ]
    for split in ("train", "test"):
        files = sorted(glob.glob(dataset[f"{split}_glob"]))  # noqa: PTH207
        assert files == open_dataset(str(store), "first").files(split)
    assert Path(dataset["vocab_dir"], "feature_0_vocab").exists() and dataset["train_glob"] in text
    for model in models:
        assert Path(model["model_dir"], "saved_model.pb").exists() and model["model_dir"] in text


def test_status_holds_no_models_curves_in_memory(command, store):
    opened = Store(str(store))
    model = ModelManifest.get(opened, command("status", store=store)["models"][0]["key"])
    for number in range(100):
        copy = model.model_copy(update={"key": f"{number:016x}", "curve": model.curve[:1] * 200})
        copy.write(opened, copy.path_of(copy.key))
    tracemalloc.start()
    assert len(command("status", store=store)["models"]) == 102
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * 30_000  # a whole manifest takes over 100 kB


def test_a_data_set_and_a_model_are_deleted_and_the_rest_stays(command, store):
    before = command("status", store=store)
    would = command("delete", store=store, dataset="first", dry_run=True)
    assert would["freed_bytes"] and command("status", store=store) == before
    assert command("delete", store=store, dataset="first") == would | {"dry_run": False}
    assert "no latest model" in printed("delete", "--store", store, "--model", "cross")

    after = command("status", store=store)
    assert (after["datasets"], after["lines"]) == ([], before["lines"])
    assert [model["names"] for model in after["models"]] == [["first"]]
    assert not (store / "criteo_balanced" / would["key"]).exists()
    assert command("verify", store=store)["removed"] == []
    assert "its latest was deleted" in command("train", store=store)["error"]
    for unknown in ("cross", "..", "../lines"):
        assert "has no model" in command("delete", store=store, model=unknown)["error"]
    assert "either" in command("delete", store=store)["error"]


def test_what_a_line_a_run_or_another_name_needs_stays(command, store):
    status, opened = command("status", store=store), Store(str(store))
    day, key = status["lines"][0]["days"][0], status["models"][0]["key"]
    model = Path(day["model_dir"]).relative_to(store).parts[1]
    assert "Line main needs" in command("delete", store=store, dataset=day["dataset"])["error"]
    assert "Line main needs" in command("delete", store=store, model=model)["error"]
    with leases.using(opened, [key]):
        assert "A run is using" in command("delete", store=store, model="first")["error"]
    assert command("status", store=store) == status

    pointers.point_at(opened, ModelManifest.get(opened, key), "best")
    assert "names best, first" in command("delete", store=store, model=key)["error"]
    assert "also named best" in printed("delete", "--store", store, "--model", "first")
    assert command("status", store=store)["models"][0]["names"] == ["best", "latest"]
    assert command("delete", store=store, model=key)["removed_names"] == ["best", "latest"]
    assert not ModelManifest.find(opened, key)
