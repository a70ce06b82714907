"""`criteo backfill` and the commands around it, as users run them."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from criteo_airflow.manifests.runs import RunRecord
from criteo_airflow.sources.synthetic import write_days
from criteo_airflow.storage.store import Store
from tests.daily.lines import files_of, rewrite, ruinous_config, webhook, with_shuffled_labels
from tests.support import criteo, criteo_error, criteo_json, real_data

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def story(tmp_path_factory, mlflow_server):
    """Day 2 is trained badly. Day 3 has shuffled labels, which stops its first backfill."""
    folder = tmp_path_factory.mktemp("backfill")
    days = write_days(folder / "{{ 6 * 7 }}", 4, 20_000)
    rewrite(days[3], with_shuffled_labels)
    store = folder / "{{ 7 * 7 }}"
    criteo_json("preprocess", "--source", days[0].parent, "--store", store, "--days", "0-1")
    with webhook() as (alerts, variables):
        # A variable that is meant for the snapshot DAG.
        environment = os.environ | variables | {"CRITEO_RECIPE": "reference"}
        backfill = ("backfill", "--source", days[0].parent, "--store", store)
        tracker = mlflow_server.tracking_uri.replace("://", "://me:s3cret@")
        logged = {"MLFLOW_EXPERIMENT_NAME": "story"} | environment
        criteo_json(*backfill, "--days", "0-1", "--mlflow-uri", tracker, env=logged)
        criteo_json(*backfill, "--days", 2, "--config", ruinous_config(folder), env=environment)
        stopped = criteo(*backfill, env=environment)
    result = criteo_json("backfill", "--store", store, "--accept-drift")
    return SimpleNamespace(store=store, stopped=stopped, alerts=alerts, result=result)


def test_every_day_is_reported_with_the_previous_models_auc(story):
    days = story.result["days"]
    assert [(day["day"], day["rows"]) for day in days] == [*enumerate([20_000] * 4)]
    assert days[0]["auc"] is None and 0.6 < days[1]["auc"] < 1
    assert all(Path(day["model_dir"], "saved_model.pb").exists() for day in days)


def test_days_that_the_snapshot_parsed_are_reused_and_its_data_set_stays_the_latest(story):
    runs = [each for each in RunRecord.all(Store(str(story.store))) if not each.command]
    assert [run.step("plan").note[-10:] for run in runs[:3]] == ["0 to fetch"] * 2 + ["1 to fetch"]
    status = criteo_json("status", "--store", story.store)
    assert [(each["name"], each["test_rows"]) for each in status["datasets"]] == [
        ("latest", 20_000)
    ]
    assert not (story.store / "pointers" / "criteo_models").exists()


def test_a_refused_promotion_and_drift_reach_the_notifier_as_text(story):
    assert [day["promoted"] for day in story.result["days"][:3]] == [True, True, False]
    assert story.stopped.returncode and "Traceback" not in story.stopped.stderr
    refusal, drift = story.alerts
    assert refusal["kind"] == "refused promotion" and "day 2" in refusal["message"]
    assert drift["kind"] == "drift" and drift["message"] in story.stopped.stderr
    assert "previous model's AUC" in drift["message"] and "{{ 7 * 7 }}" in drift["message"]


def test_mlflow_gets_each_days_model_and_the_alias_follows_promotion(story, mlflow_server):
    runs = mlflow_server.search_runs([mlflow_server.get_experiment_by_name("story").experiment_id])
    folders = {run.info.run_id: run.data.tags["criteo.model_dir"] for run in runs}
    first, second = (day["model_dir"] for day in story.result["days"][:2])
    assert sorted(folders.values()) == sorted([first, second])
    serving = mlflow_server.get_model_version_by_alias("criteo-main", "serving")
    assert (folders[serving.run_id], serving.version) == (second, "2")
    assert not any(b"s3cret" in content for content in files_of(story.store).values())


def test_a_rerun_changes_nothing(story):
    before = files_of(story.store)
    assert criteo_json("backfill", "--store", story.store) == story.result
    assert files_of(story.store) == before


def test_one_command_sets_the_serving_model_back(story):
    days, serving = story.result["days"], story.result["serving_day"]
    before = [day for day in days if day["promoted"]][-2]
    rolled = criteo_json("rollback", "--store", story.store)
    assert rolled["serving_model_dir"] == before["model_dir"]
    assert "no model of day 9" in criteo_error("rollback", "--store", story.store, "--to-day", 9)
    criteo_json("rollback", "--store", story.store, "--to-day", serving)


def test_status_fails_when_the_serving_model_is_too_old(story):
    shown = criteo("status", "--store", story.store, "--max-age", "2h")
    assert shown.returncode == 0 and story.result["serving_model_dir"] in shown.stdout
    assert "is stale" in criteo_error("status", "--store", story.store, "--max-age", "0.1s")


def test_real_rows_make_a_line_around_a_skipped_day(tmp_path):
    flags = ["--source", real_data("terabyte"), "--store", tmp_path, "--no-train"]
    assert "--day 4" in criteo_error("backfill", *flags, "--days", "0-4")
    assert criteo_json("skip", "--store", tmp_path, "--day", "2015-02-16")["skipped_days"] == [1]
    assert [day["day"] for day in criteo_json("backfill", *flags)["days"]] == [0, 2, 3]


def test_each_command_offers_only_its_own_settings():
    daily = criteo("backfill", "--help").stdout
    assert "--keep-days" in daily and "--recipe" not in daily and "--test-days" not in daily
    assert not any("--keep-days" in criteo(each, "--help").stdout for each in ("run", "preprocess"))


def test_a_line_in_a_bucket_learns_what_a_local_one_does(five_days, s3_bucket, tmp_path):
    flags = ["--source", five_days, "--days", "0-1", "--keep-days", 1, "--clean"]
    local, remote = (criteo_json("backfill", *flags, "--store", s) for s in (tmp_path, s3_bucket))
    for name in ("vocab_sizes", "auc", "held_out_auc", "promoted"):
        assert [day[name] for day in remote["days"]] == [day[name] for day in local["days"]]
    assert remote["days"][1]["auc"] and remote["days"][1]["model_dir"].startswith(s3_bucket)
    for store in (tmp_path, s3_bucket):  # day 1 was parsed while day 0 trained, and not cleaned
        notes = [run.step("plan").note[-10:] for run in RunRecord.all(Store(str(store)))]
        assert notes == ["1 to fetch", "0 to fetch"]
