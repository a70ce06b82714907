"""Training and scoring as users run them: as processes."""

import gzip
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from criteo_airflow.manifests.model import ModelManifest
from criteo_airflow.storage.store import Store
from criteo_airflow.training.listing import model_rows
from tests.orchestration.airflow_ui import all_ended
from tests.support import CRITEO, criteo, criteo_error, criteo_json

pytestmark = pytest.mark.slow

FLAGS = ["--batch-size", 70, "--epochs", 20, "--embedding-learning-rate", 0.001, "--workers", 2]


def as_a_user():
    """A user's environment does not select Keras 2, as that of these tests does."""
    return {name: value for name, value in os.environ.items() if name != "TF_USE_LEGACY_KERAS"}


@pytest.fixture(scope="module")
def trained(tmp_path_factory, preprocessed):
    """A store with one model, and what `criteo train` printed."""
    folder = shutil.copytree(preprocessed, tmp_path_factory.mktemp("trained") / "store")
    flags = ["--store", folder, "--name", "first", *FLAGS]
    return Store(str(folder)), criteo_json("train", *flags, env=as_a_user())


def rows_of(day):
    return gzip.decompress(day.read_bytes()).decode().splitlines()


def test_a_moved_model_scores_unlabelled_rows_to_the_reported_metrics(trained, days, tmp_path):
    _, result = trained
    moved = shutil.copytree(result["model_dir"], tmp_path / "moved")
    labels, rows = zip(*(line.split("\t", 1) for line in rows_of(days[-1])), strict=True)
    (tmp_path / "rows").write_text("\n".join(rows))
    scores = list(map(float, criteo("score", "--model", moved, tmp_path / "rows").stdout.split()))
    assert len(scores) == result["eval_rows"] == 1500
    assert roc_auc_score(labels, scores) == pytest.approx(result["auc"], abs=1e-5)
    assert log_loss(labels, np.float32(scores)) == pytest.approx(result["log_loss"], abs=1e-6)

    fields = rows[0].split("\t")
    plain = (
        "import json, sys, tensorflow as tf; counts, hashes = json.loads(sys.argv[2]);"
        "model = tf.saved_model.load(sys.argv[1]); serve = model.signatures['serving_default'];"
        "out = serve(counts=tf.constant([counts], tf.int64), hashes=tf.constant([hashes]));"
        "print(float(out['probability'][0]))"
    )
    row = json.dumps([[int(each or 0) for each in fields[:13]], fields[13:]])
    printed = subprocess.check_output([sys.executable, "-c", plain, moved, row], env={}, cwd=moved)
    assert float(printed) == pytest.approx(scores[0], abs=1e-6)


def test_metrics_reach_tensorboard(trained):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    events = EventAccumulator(f"{trained[1]['model_dir']}/tensorboard").Reload()
    for name in ("auc", "log_loss", "baseline_log_loss", "normalized_entropy", "calibration"):
        (event,) = events.Tensors(f"test/{name}")
        assert make_ndarray(event.tensor_proto) == pytest.approx(trained[1][name])


def test_a_second_run_does_no_work(trained):
    store, result = trained
    assert criteo_json("train", "--store", store.url, *FLAGS) == result


def test_a_killed_training_ends_and_resumes_to_the_same_model(trained, store, config):
    flags = [*FLAGS, "--store", store.url, "--config", config("trainer: {checkpoint_interval: 20}")]
    with subprocess.Popen([CRITEO, "train", *map(str, flags)]) as launcher:
        while not list(Path(store.url).glob("criteo_models/*/*/checkpoint/checkpoint.json")):
            assert launcher.poll() is None
            time.sleep(0.005)
        children = psutil.Process(launcher.pid).children()
        launcher.kill()
    assert children and all_ended(children)
    assert ModelManifest.all(store) == []
    resumed = criteo_json("train", *flags)
    assert 20 <= resumed["resumed_from_step"] < resumed["steps"]
    assert resumed["log_loss"] == trained[1]["log_loss"]


def test_the_models_folder_holds_no_optimiser_state(trained):
    store, result = trained
    shipped = sorted(each.name for each in Path(result["model_dir"]).iterdir())
    assert shipped == ["fingerprint.pb", "saved_model.pb", "tensorboard", "variables"]
    model = ModelManifest.get(store, result["model_key"])
    assert store.exists(f"{model.attempt_folder}/checkpoint/checkpoint.json")


def test_the_stock_trainers_model_is_evaluated_exactly_and_listed_beside_ours(trained):
    store, own = trained
    stock = criteo_json("train", "--store", store.url, "--trainer", "stock", "--name", "theirs")
    assert stock["eval_rows"] == 1500
    assert stock["normalized_entropy"] < 1.5  # untrained weights give about 5
    first, second = model_rows(store)
    assert (first["name"], first["trainer"], first["auc"]) == ("first", "own", own["auc"])
    assert (second["name"], second["trainer"]) == ("latest, theirs", "stock")
    assert "embedding_dim" not in first


def test_training_and_scoring_work_on_a_bucket(days, s3_bucket):
    criteo_json("preprocess", "--source", days[0].parent, "--store", s3_bucket)
    result = criteo_json("train", "--store", s3_bucket)
    scores = criteo_json("score", "--model", result["model_dir"], days[-1])["probabilities"]
    labels = [line[0] for line in rows_of(days[-1])]
    assert log_loss(labels, np.float32(scores)) == pytest.approx(result["log_loss"], abs=1e-6)


def test_the_stock_trainers_weights_outlast_a_failed_export_in_a_bucket(days, s3_bucket):
    criteo_json("preprocess", "--source", days[0].parent, "--store", s3_bucket)
    first = criteo_json("train", "--store", s3_bucket, "--trainer", "stock")
    Store(s3_bucket).remove(ModelManifest.path_of(first["model_key"]))
    second = criteo_json("train", "--store", s3_bucket, "--trainer", "stock")
    assert (second["resumed_from_step"], second["auc"]) == (first["steps"], first["auc"])


def test_a_bad_model_is_warned_of_wherever_it_is_shown(store, days, tmp_path):
    flags = ["--store", store.url, "--source", days[0].parent, "--train-shards", 5]
    flags += ["--epochs", 20, "--batch-size", 500]
    ran = criteo("run", *flags, "--json")
    [worse, *_] = warnings = json.loads(ran.stdout)["warnings"]
    assert "worse than a constant" in worse and "20 epochs" in worse
    assert f"Warning: {worse}" in ran.stderr
    cached = criteo("train", *flags[:2], *flags[-4:])
    assert "in the store already" in cached.stderr and f"Warning: {worse}" in cached.stderr
    report = criteo_json("report", "--store", store.url, "--out", tmp_path / "report.html")
    assert set(warnings) <= set(report["warnings"]) and "warning" in report["status"]


def test_mistakes_get_one_message(store, days, config):
    assert "no data set 'nope'" in criteo_error("train", "--store", store.url, "--dataset", "nope")
    assert "no saved_model.pb" in criteo_error("score", "--model", store.url, days[0])
    huge = config("task: {model: {embedding_dim: 1000000000}}")
    assert "GB are free" in criteo_error("train", "--store", store.url, "--config", huge)
