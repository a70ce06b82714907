"""Logging to a real MLflow server. test_backfill.py has the same from the daily DAG."""

import base64
import json
import os
import socket
import uuid
from pathlib import Path

import pytest
from click.testing import CliRunner

from criteo_airflow.cli.main import main
from criteo_airflow.integrations.mlflow import connection
from criteo_airflow.integrations.mlflow.tracking import log_models
from criteo_airflow.manifests.choice import select_model
from criteo_airflow.settings import Settings
from criteo_airflow.storage.store import Store
from criteo_airflow.training.handover import served_files
from tests.daily.lines import files_of
from tests.support import released_store

pytestmark = pytest.mark.slow

NOBODY = "http://me:s3cret@127.0.0.1:9"


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Its experiment and its line have a name that no other test uses."""
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", name := uuid.uuid4().hex)
    monkeypatch.setenv("CRITEO_LINE", name)
    folder = released_store(tmp_path)
    (folder / "lines/main").rename(folder / "lines" / name)
    return Store(str(folder))


def run(*words):
    done = CliRunner().invoke(main, [*map(str, words), "--json"], catch_exceptions=False)
    return json.loads(done.stdout), done.stderr


def runs_in(client):
    experiment = client.get_experiment_by_name(os.environ["MLFLOW_EXPERIMENT_NAME"])
    return client.search_runs([experiment.experiment_id])


def alias_in(client):
    return client.get_model_version_by_alias(f"criteo-{os.environ['CRITEO_LINE']}", "serving")


def contents(folder):
    return {path.relative_to(folder): content for path, content in files_of(folder).items()}


def test_training_survives_a_server_that_is_down_and_then_logs_once(store, mlflow_server, tmp_path):
    train = ["train", "--store", store.url, "--name", "mine", "--batch-size", 77, "--mlflow-uri"]
    result, messages = run(*train, NOBODY)
    assert "was not logged in MLflow at http://127.0.0.1:9" in messages
    assert "s3cret" not in messages
    for _ in range(2):
        again, messages = run(*train, mlflow_server.tracking_uri)
        assert again == result and "/#/experiments/" in messages

    (logged,) = runs_in(mlflow_server)
    assert (logged.info.status, logged.info.run_name) == ("FINISHED", f"mine {result['model_key']}")
    assert logged.data.params["batch_size"] == "77"
    assert all(logged.data.metrics[name] == result[name] for name in ("auc", "log_loss"))
    curve = mlflow_server.get_metric_history(logged.info.run_id, "train_loss")
    assert len(curve) == len(select_model(store, "mine").curve) > 0
    (copy := tmp_path / "copy").mkdir()
    export = mlflow_server.download_artifacts(logged.info.run_id, "model", str(copy))
    assert contents(export) == contents(result["model_dir"]) != {}


def test_every_model_of_a_sweep_is_logged(store, mlflow_server, five_days, tmp_path):
    places = ["--store", tmp_path / "swept"]
    run("preprocess", *places, "--source", five_days, "--validation-days", 1)
    (settings := tmp_path / "sweep.yaml").write_text("batch_size: [64, 128]")
    run("train", *places, "--settings", settings, "--mlflow-uri", mlflow_server.tracking_uri)
    logged = {(each.data.params["batch_size"], each.info.status) for each in runs_in(mlflow_server)}
    assert logged == {("64", "FINISHED"), ("128", "FINISHED")}


def test_a_run_that_was_cut_short_is_finished_from_a_bucket(
    store, mlflow_server, s3_bucket, tmp_path
):
    model, bucket = select_model(store, "first"), Store(s3_bucket)
    settings = Settings(store=s3_bucket, mlflow_uri=mlflow_server.tracking_uri)
    log_models(settings, model)  # whose files are not in the bucket yet
    assert [each.info.status for each in runs_in(mlflow_server)] == ["RUNNING"]
    for file in model.files:
        bucket.write(file.path, store.read(file.path))
    log_models(settings, model)

    (logged,) = runs_in(mlflow_server)
    assert logged.info.status == "FINISHED"
    assert len(mlflow_server.get_metric_history(logged.info.run_id, "auc")) == 1
    (copy := tmp_path / "copy").mkdir()
    export = mlflow_server.download_artifacts(logged.info.run_id, "model", str(copy))
    files = served_files(model).items()
    assert contents(export) == {Path(name): store.read(file.path) for name, file in files}


def test_the_alias_follows_a_rollback(store, mlflow_server, tmp_path, monkeypatch):
    from mlflow.artifacts import download_artifacts

    rollback, uri = ["rollback", "--store", store.url], mlflow_server.tracking_uri
    for flags, day, version in (([], 1, 1), (["--to-day", 2], 2, 2), (["--to-day", 1], 1, 1)):
        result, _ = run(*rollback, *flags, "--mlflow-uri", uri)
        found = alias_in(mlflow_server)
        assert (found.tags["criteo.day"], found.version) == (str(day), str(version))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    export = download_artifacts(f"models:/{found.name}@serving", dst_path=str(tmp_path / "copy"))
    graph = Path(result["serving_model_dir"], "saved_model.pb").read_bytes()
    assert Path(export, "saved_model.pb").read_bytes() == graph

    for flags in ([], ["--mlflow-uri", NOBODY]):
        result, messages = run(*rollback, "--to-day", 0, *flags)
        assert result["serving_day"] == 0 and alias_in(mlflow_server).version == "1"
        assert "@serving was not moved" in messages and "--to-day 0 --mlflow-uri URL" in messages
    assert not any(b"s3cret" in content for content in files_of(store.url).values())


def test_a_line_of_another_store_leaves_the_alias_alone(store, mlflow_server, tmp_path):
    flags = ["--mlflow-uri", mlflow_server.tracking_uri]
    run("rollback", "--store", store.url, *flags)
    trial = Path(store.url).rename(tmp_path / "trial")
    _, messages = run("rollback", "--store", trial, *flags)
    assert f"follows the line in {store.url}" in messages
    assert alias_in(mlflow_server).tags["criteo.day"] == "1"


def test_a_silent_server_gets_one_request_with_the_login(store, monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    before = dict(os.environ)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        uri = f"http://me:s3%40cret@127.0.0.1:{silent.getsockname()[1]}"
        models = (select_model(store, name) for name in ("first", "cross"))
        log_models(Settings(store=store.url, mlflow_uri=uri), *models)
        silent.setblocking(False)
        with silent.accept()[0] as first:
            assert base64.b64encode(b"me:s3@cret") in first.recv(10_000)
        with pytest.raises(BlockingIOError):
            silent.accept()
    assert "was not logged" in caplog.text and "cret" not in caplog.text
    assert os.environ == before


def test_mlflows_telemetry_is_off_whatever_the_environment_says(monkeypatch):
    from mlflow.environment_variables import MLFLOW_DISABLE_TELEMETRY

    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    seen = []
    connection.attempt(NOBODY, lambda _: seen.append(MLFLOW_DISABLE_TELEMETRY.get()), "", "")
    assert seen == [True]


@pytest.mark.parametrize("command", ["train", "rollback"])
def test_a_wrong_address_or_a_missing_extra_is_refused_before_any_work(store, command, monkeypatch):
    before, words = files_of(store.url), [command, "--store", store.url, "--mlflow-uri"]
    error = run(*words, "postgresql://me:s3cret@127.0.0.1/mlflow")[0]["error"]
    assert "does not start with http://" in error and "s3cret" not in error
    monkeypatch.setattr(connection, "find_spec", lambda _: None)
    assert "pip install '.[mlflow]'" in run(*words, NOBODY)[0]["error"]
    assert files_of(store.url) == before
