"""`criteo run` and `criteo demo`, as users run them."""

import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from criteo_airflow.manifests.runs import RunRecord
from criteo_airflow.storage.store import Store
from tests.orchestration.airflow_ui import all_ended
from tests.support import CRITEO, criteo, criteo_error, criteo_json, real_data

pytestmark = pytest.mark.slow


def rows_of(result):
    pattern = Path(result["train_glob"])
    return b"".join(file.read_bytes() for file in sorted(pattern.parent.glob(pattern.name)))


def stop_after(step, how, *args):
    with subprocess.Popen([CRITEO, *map(str, args)], stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith(f"{step}:") for line in process.stderr)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(how)
        assert process.wait(15) != 0
        assert "Traceback" not in process.stderr.read()
    assert children and all_ended(children)


@pytest.fixture(scope="module")
def expected_rows(days, tmp_path_factory):
    store = tmp_path_factory.mktemp("plain")
    return rows_of(criteo_json("preprocess", "--source", days, "--store", store))


def test_real_rows_become_a_model_from_relative_paths(tmp_path):
    source = os.path.relpath(real_data("terabyte"), tmp_path)
    own = {"AIRFLOW_HOME": str(tmp_path / "own"), "AIRFLOW__CORE__DAGS_FOLDER": "/nowhere"}
    flags = ["--source", source, "--store", "store", "--clean"]
    result = criteo_json("run", *flags, cwd=tmp_path, env=os.environ | own)

    assert 0 < result["auc"] < 1 and result["eval_rows"] == result["test_rows"]
    assert Path(result["model_dir"]).is_relative_to(tmp_path / "store")
    assert [each.name for each in tmp_path.iterdir()] == ["store"]
    assert not list(tmp_path.glob("store/criteo/*/manifest.json"))


def test_mistakes_are_reported_before_airflow_starts(tmp_path):
    for flags, cause in [(["--source", "nowhere"], "nowhere"), (["--seed", "x"], "--seed")]:
        message = criteo_error("run", *flags, cwd=tmp_path)
        assert cause in message and "Airflow" not in message


def test_a_bad_line_stops_the_run_with_its_place(tmp_path):
    for day in range(2):
        (tmp_path / f"day_{day}").write_text("1" + "\t" * 39 + f"\n{day + 1}" + "\t" * 39 + "\n")
    message = criteo_error("run", "--source", tmp_path, "--store", tmp_path / "store")
    (record,) = RunRecord.all(Store(str(tmp_path / "store")))
    assert "day_1 line 2" in message and "tried again" not in message
    assert "--max-bad-rows" in message and "::" not in message
    assert record.failure.name == "rebalance" and record.failure.note in message


def test_after_ctrl_c_kill_and_damage_the_same_command_finishes(days, expected_rows, tmp_path):
    command = ["run", "--source", days, "--store", tmp_path, "--no-train"]
    stop_after("plan", signal.SIGINT, *command)
    stop_after("vocab_sensor", signal.SIGKILL, *command)
    assert [record.state for record in RunRecord.all(Store(str(tmp_path)))] == ["failed"] * 2

    for folder in ("criteo", "criteo_balanced"):
        Store(str(tmp_path)).remove(folder)
    (day, *_) = sorted(tmp_path.glob("criteo_raw_sharded/*"))
    shard = max(day.rglob("*"), key=lambda file: file.stat().st_size)
    shard.write_bytes(shard.read_bytes()[::-1])
    done = criteo(*command, "--json")
    assert done.returncode == 0 and "Running once more" in done.stderr, done.stderr
    assert rows_of(json.loads(done.stdout)) == expected_rows
    assert done.stderr.splitlines()[-2].startswith("output_sensor:")  # and nothing of idle steps


def test_two_runs_at_once_by_flags_and_by_a_file_both_end_right(days, expected_rows, tmp_path):
    (file := tmp_path / "settings.yaml").write_text(f"source: {days}\nstore: out\ntrain: no")
    ways = ["--source", days, "--store", tmp_path / "out", "--no-train"], ["--settings", file]
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda flags: criteo_json("run", *flags), ways)
    assert first.pop("run") != second.pop("run")
    assert first == second and rows_of(first) == expected_rows and "auc" not in first


def test_the_demo_trains_in_a_bucket_that_only_the_connection_can_reach(gcs_server, gcs_bucket):
    # Without the connection, a process would find a closed port on loopback.
    extra = {"is_anonymous": True, "gcs.endpoint": gcs_server}
    environment = os.environ | {
        "STORAGE_EMULATOR_HOST": "http://127.0.0.1:9",
        "AIRFLOW_CONN_LOGS": json.dumps({"conn_type": "google_cloud_platform", "extra": extra}),
    }
    flags = ["--store", gcs_bucket, "--gcp-conn-id", "logs", "--max-rows-per-day", 300]
    result = criteo_json("demo", *flags, "--days", "0-1", env=environment)
    assert result["model_dir"].startswith(gcs_bucket) and result["eval_rows"] == 300
    assert RunRecord.find(Store(gcs_bucket), result["run"]).state == "succeeded"
