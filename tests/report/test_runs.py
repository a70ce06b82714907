"""The report of a DAG run or a command, wherever it has got to."""

import re
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from criteo_airflow.airflow.reporting import report_if_over
from criteo_airflow.manifests.runs import RunRecord, Step, run_id_of
from criteo_airflow.pipeline.commands import run_one_job
from criteo_airflow.pipeline.planning import make_plan
from criteo_airflow.report.loading import latest
from criteo_airflow.report.work import stages_of
from criteo_airflow.settings import Settings
from criteo_airflow.storage.store import Store
from tests.report.pages import MARKUP, Page, command, report

pytestmark = pytest.mark.slow

BEFORE_SENSOR = ["plan", "rebalance", "vocab"]
WHOLE = [*BEFORE_SENSOR, "vocab_sensor", "apply", "reshard", "output_sensor", "publish"]


@pytest.fixture
def record(source, store):
    def record(done, last=None, state="failed", note="", dag_id="criteo_snapshot", **result):
        now = datetime.now(UTC)
        began = now - timedelta(minutes=1)
        steps = [Step(name=name, state="done", note=f"{name} says", started=began) for name in done]
        steps += [Step(name=last, state=state, note=note, started=now)] if last else []
        plan = make_plan(
            Settings.load({"source": str(source), "store": str(store), "train_shards": 5})
        )
        run = RunRecord(
            id=run_id_of(dag_id, str(now), now),
            dag_id=dag_id,
            dag_run_id=str(now),
            last_step=last if state == "done" else "publish",
            steps=steps,
            result={"dataset": plan.dataset.key} if "publish" in done else result,
        )
        plan.write(Store(str(store)), run.plan_path)
        run.save(Store(str(store)))
        return run

    return record


def test_a_failed_run_shows_how_far_it_got_and_why(store, record):
    shutil.rmtree(store / "criteo_balanced")
    record(BEFORE_SENSOR, "vocab_sensor", note=f"{MARKUP} is empty.")
    page = report(store)
    assert f"The run stopped at vocab_sensor. {MARKUP} is empty." in page.text
    assert "plan done rebalance done vocab done vocab_sensor failed" in page.text
    assert "Vocab sensor failed Output sensor not reached" in page.text
    assert "Rows parsed so far 18,000" in page.text and "Vocabulary sizes" in page.charts
    assert not page.has("img")


@pytest.mark.parametrize(
    ("state", "headline"),
    [
        ("running", "The run is at vocab_sensor."),
        ("waiting", "The run is waiting at vocab_sensor. No manifest yet."),
        ("retrying", "The run will try vocab_sensor again. No manifest yet."),
    ],
)
def test_an_unfinished_run_says_where_it_is(store, record, state, headline):
    run = record(BEFORE_SENSOR, "vocab_sensor", state, "No manifest yet.")
    assert headline in report(store).text
    report_if_over(Store(str(store)), run)
    assert not list(store.glob("runs/*/report.html"))


def test_a_run_with_nothing_to_do_says_so(store, record):
    record(["wait_for_day"], "plan", "done", "Day 3 has not changed.", "criteo_daily", day=3)
    assert "The run had nothing to do. Day 3 has not changed." in report(store).text


def test_a_run_that_has_rolled_back_says_so(store, record):
    record(["roll_back"], "deploy", "done", dag_id="criteo_daily", serving_day=3)
    page = report(store)
    assert (page.result["status"], page.result["verdict"]) == ("Succeeded", "roll_back says")
    assert "Sensors" not in page.text


def test_the_report_is_of_what_was_done_last_unless_a_run_is_named(source, store, record):
    first, second = record(BEFORE_SENSOR, "vocab_sensor"), record(WHOLE)
    page = report(store)
    assert page.result["run"] == second.id and "Vocab sensor passed vocab_sensor says" in page.text
    assert f"failed criteo_snapshot {first.id}" in page.text
    assert report(store, "--run", first.id).result["status"] == "Failed"

    again = ["preprocess", "--source", source, "--store", store, "--seed", 5]
    newer = command(*again)["dataset"]
    assert f"Data set {newer}" in report(store).text
    record(WHOLE)
    command(*again)  # it finds its data set in the store
    assert f"Data set {newer}" in report(store).text


def test_a_command_that_left_no_record_after_a_dag_run_is_still_reported(source, store, record):
    run = record(WHOLE)
    newer = command("preprocess", "--source", source, "--store", store, "--seed", 5)["dataset"]
    for folder in set(store.glob("runs/*")) - {store / run.folder}:
        shutil.rmtree(folder)
    page = report(store)
    assert page.result["run"] is None and f"Data set {newer}" in page.text


def test_it_names_the_source_and_where_the_data_set_lies(source, store):
    (folder,) = store.glob("criteo_balanced/*")
    assert f"Source {source} Data set {folder} " in report(store).text


def test_a_failed_run_shows_nothing_that_a_later_run_made(source, tmp_path):
    store, days = tmp_path / "store", shutil.copytree(source, tmp_path / "days")
    failed = RunRecord(id="2020", command="criteo preprocess", last_step="publish")
    make_plan(Settings.load({"source": str(days), "store": str(store)})).write(
        Store(str(store)), failed.plan_path
    )
    failed.stopped_by(OSError(), "The disk is full.").save(Store(str(store)))
    command("preprocess", "--source", days, "--store", store)
    page = report(store, "--run", failed.id)
    assert "No day has been parsed" in page.text and "18,000" not in page.text


def test_the_time_of_a_reused_stage_is_not_this_runs(source, store):
    again = ["preprocess", "--source", source, "--store", store, "--train-shards", 5]
    command(*again)
    page = report(store)
    assert "Every stage was reused" in page.text and "Task times" not in page.charts
    command(*again, "--seed", 5)
    assert re.search(r"were reused, [^.]* rebalance, vocab\.", report(store).text)


def test_only_the_days_that_a_run_parsed_count_as_its_work(source, tmp_path):
    store = tmp_path / "store"
    for days in ("0-1", "0-2"):
        command("preprocess", "--source", source, "--store", store, "--days", days)
    assert stages_of(latest(Store(str(store))))["rebalance"].rows == 6000


def test_commands_in_messages_are_shown_as_code(store, record):
    record(BEFORE_SENSOR, "vocab_sensor", note=f"Run `criteo verify {MARKUP}` now.")
    page = report(store)
    assert f"Run criteo verify {MARKUP} now." in page.text and not page.has("img")


def test_a_failed_command_shows_its_reason(source, store):
    error = command("preprocess", "--source", source, "--store", store, "--days", "0-7")["error"]
    page = report(store)
    assert (page.result["status"], page.result["reason"]) == ("Failed", error)
    assert "failed criteo preprocess" in page.text


def test_a_job_alone_does_not_pass_for_a_checked_data_set(source, store):
    run_one_job(
        "vocab", Settings.load({"source": str(source), "store": str(store), "min_count": 9})
    )
    page = report(store)
    assert page.result["verdict"] == "The vocab job has finished."
    assert "Output sensor not reached" in page.text and "Vocabulary sizes" in page.charts


def test_a_report_that_cannot_be_written_does_not_fail_its_run(store, record, caplog):
    run = record(WHOLE)
    file = store / run.folder / "report.html"
    file.mkdir()
    report_if_over(Store(str(store)), run)
    assert "could not be written" in caplog.text
    file.rmdir()
    report_if_over(Store(str(store)), run)
    assert (
        "Row counts, file sizes and sampled rows passed their checks."
        in Page(file.read_text()).text
    )
