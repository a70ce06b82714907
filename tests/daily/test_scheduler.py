"""The daily DAG under a real scheduler, on logs whose last day is yesterday."""

import json
import shutil
import subprocess
import sys
from datetime import timedelta
from types import SimpleNamespace

import pytest

from criteo_airflow.airflow.embedded.home import private_environment
from criteo_airflow.lines.summary import day_row
from criteo_airflow.manifests.line import now
from criteo_airflow.manifests.runs import RunRecord
from criteo_airflow.storage.store import Store
from tests.daily.lines import Driver, rewrite, vocabulary_files, webhook
from tests.orchestration.airflow_ui import DagRun, criteo_ui, eventually

pytestmark = pytest.mark.slow

DAG = "criteo_daily"
DATES = [str(now().date() - timedelta(4 - number)) for number in range(4)]
# What the API server does for a TriggerDagRunOperator.
AS_THE_OPERATOR = f"""
import sys
from airflow.api.common.trigger_dag import trigger_dag
from airflow.sdk.timezone import utcnow
from airflow.utils.types import DagRunTriggeredByType, DagRunType

trigger_dag(
    "{DAG}",
    run_id="operator",
    run_type=DagRunType.OPERATOR_TRIGGERED,
    triggered_by=DagRunTriggeredByType.OPERATOR,
    logical_date=utcnow(),
    conf=sys.argv[1],
)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory, five_days):
    folder = tmp_path_factory.mktemp("scheduler")

    def deliver(number):
        (day := folder / "logs" / f"day={DATES[number]}").mkdir(parents=True)
        shutil.copy(five_days / f"day_{number}.gz", day / "part-0.gz")
        return day

    def backfill(last, *flags):
        command = [sys.executable, "-m", "airflow", "backfill", "create", "--dag-id", DAG]
        dates = ["--from-date", DATES[0], "--to-date", DATES[last]]
        environment = private_environment(folder / "home")
        wait_for_backfills(airflow)
        subprocess.run([*command, *dates, *flags], env=environment, check=True)

    for number in range(3):
        (deliver(number) / "_SUCCESS").touch()
    drifted = folder / "logs" / f"day={DATES[1]}" / "part-0.gz"
    rewrite(drifted, lambda rows: rows[:200])
    with (
        webhook() as (alerts, variables),
        criteo_ui(folder, **variables, CRITEO_LATE_HOURS="0") as airflow,
    ):
        # No variable names the source, so the scheduled run has only the line to go by.
        conf = form_of(airflow) | {"source": str(folder / "logs")}
        backfill_dialog(airflow, DATES[0], DATES[2], conf, midnight="08:00", max_active_runs=1)
        driver = Driver(folder / "logs", folder / "store")
        site = SimpleNamespace(
            airflow=airflow, alerts=alerts, driver=driver, deliver=deliver, backfill=backfill
        )
        second, third = (DagRun(airflow, DAG, run["dag_run_id"]) for run in runs(site, "backfill"))
        eventually(lambda: alerts_of(site, "missing day"))
        airflow.trigger(DAG, **form_of(airflow) | {"day": DATES[0]})
        assert second.finish() == "failed"
        eventually(lambda: third.task("wait_for_previous_day")["state"] == "deferred")
        shutil.copy(five_days / "day_1.gz", drifted)
        second.clear("check_drift")
        assert third.finish() == "failed"
        third.clear("wait_for_previous_day")
        assert finished(site, "backfill") == ["success"] * 2, alerts
        yield site


def alerts_of(site, kind):
    return [each["message"] for each in site.alerts if each["kind"] == kind]


def form_of(airflow):
    params = airflow.call("GET", f"dags/{DAG}/details")["params"]
    return {name: field["value"] for name, field in params.items()}


def wait_for_backfills(airflow):
    """Airflow takes one backfill at a time, and closes a finished one only now and then."""
    path = f"backfills?dag_id={DAG}"
    eventually(lambda: all(b["completed_at"] for b in airflow.call("GET", path)["backfills"]))


def backfill_dialog(airflow, first, last, conf=None, midnight="00:00", max_active_runs=3):
    """The requests of Trigger > Backfill. Without "Override parameters", the conf is null.

    The dialog sends the browser's midnight, which is given here in UTC.
    """
    wait_for_backfills(airflow)
    airflow.call("PATCH", f"dags/{DAG}", is_paused=False)
    airflow.call(
        "POST",
        "backfills",
        dag_id=DAG,
        dag_run_conf=conf,
        drain_dag=False,
        from_date=f"{first}T{midnight}:00.000Z",
        to_date=f"{last}T{midnight}:00.000Z",
        max_active_runs=max_active_runs,
        reprocess_behavior="none",
        run_backwards=False,
        run_on_latest_version=True,
    )


def runs(site, kind):
    found = site.airflow.call("GET", f"dags/{DAG}/dagRuns?order_by=logical_date")["dag_runs"]
    return [run for run in found if run["run_type"] == kind]


def finished(site, kind):
    def states():
        found = [run["state"] for run in runs(site, kind)]
        return set(found) <= {"success", "failed"} and found

    return eventually(states)


def record_of(site, run_id):
    records = RunRecord.all(Store(str(site.driver.store)))
    return next(record for record in records if record.dag_run_id == run_id)


def test_a_backfill_from_west_of_utc_says_at_once_that_it_lacks_the_first_day(site):
    (message,) = alerts_of(site, "missing day")
    assert f"no run for day 0 ({DATES[0]})" in message and "West of UTC" in message
    assert list(site.driver.line().current)[:3] == [0, 1, 2]


def test_clearing_check_drift_takes_the_repaired_file(site):
    (message,) = alerts_of(site, "drift")
    assert "rows 200 " in message and site.driver.line().days[1].figures.rows == 1000


def test_a_waiting_day_makes_way_for_the_day_that_it_waits_for(site):
    assert f"Day 1 ({DATES[1]}) is queued" in alerts_of(site, "failure")[0]
    run = DagRun(site.airflow, DAG, runs(site, "backfill")[0]["dag_run_id"])
    waiting, working = (
        [run.task(name)["priority_weight"] for name in names]
        for names in (["wait_for_day", "wait_for_previous_day"], ["train", "clean"])
    )
    assert max(waiting) < min(working)


def test_days_that_run_at_once_get_the_vocabularies_of_a_sequential_run(site, five_days, tmp_path):
    second = record_of(site, runs(site, "backfill")[0]["dag_run_id"])
    assert second.step("rebalance").updated < site.driver.line().days[0].finished
    lines = site.driver.line(), Driver(five_days, tmp_path, train=False).add(0, 1, 2)
    for number in range(3):
        ours, expected = (vocabulary_files(day_row(line, number)["vocab_dir"]) for line in lines)
        assert ours == expected


def test_unpausing_starts_yesterday_alone_which_is_reported_late_and_waits_for_success(site):
    (run,) = runs(site, "scheduled")
    (message,) = eventually(lambda: alerts_of(site, "late day"))
    assert f"day 3 ({DATES[3]})" in message

    day = site.deliver(3)
    eventually(lambda: "no _SUCCESS" in record_of(site, run["dag_run_id"]).steps[0].note)
    eventually(lambda: site.airflow.call("GET", "pools/default_pool")["occupied_slots"] == 0)
    (day / "_SUCCESS").touch()
    assert finished(site, "scheduled") == ["success"]
    assert site.driver.line().next_day == 4 and len(alerts_of(site, "late day")) == 1
    assert site.driver.line().serving.current.day == 3
    assert DagRun(site.airflow, DAG, run["dag_run_id"]).task("wait_for_day")["try_number"] == 1


def test_a_manual_run_names_its_day_in_the_form(site):
    form = form_of(site.airflow)
    assert form["source"] is None and not form.keys() & {"recipe", "notifier", "beam_options"}
    for day, reason in [(1, "has not changed"), ("2015-02-15", "is before")]:
        run = site.airflow.trigger(DAG, **form | {"day": day})
        assert run.finish() == "success" and run.task("vocab")["state"] == "skipped"
        record = record_of(site, run.id)
        assert record.state == "succeeded" and reason in record.steps[-1].note


def test_a_run_from_an_operator_takes_its_day_and_its_moved_source_is_kept(
    site, five_days, tmp_path
):
    moved = str(shutil.copytree(site.driver.source, tmp_path / "moved"))
    # Today is not the day of the run's data interval.
    (today := tmp_path / "moved" / f"day={now().date()}").mkdir()
    shutil.copy(five_days / "day_4.gz", today / "part-0.gz")
    (today / "_SUCCESS").touch()
    conf = json.dumps({"day": 4, "source": moved})
    environment = private_environment(site.driver.store.with_name("home"))
    subprocess.run([sys.executable, "-c", AS_THE_OPERATOR, conf], env=environment, check=True)
    assert finished(site, "operator_triggered") == ["success"]
    assert record_of(site, "operator").result["day"] == 4
    assert eventually(lambda: site.driver.line().fixed.source == moved)


def test_a_backfill_that_runs_backwards_fails_with_the_forward_command(site):
    line = {"line": "backwards", "source": str(site.driver.source), "train": False}
    conf = json.dumps(line | {"grace_minutes": 0.25})
    flags = ["--run-backwards", "--max-active-runs", "1", "--reprocess-behavior", "completed"]
    site.backfill(1, *flags, "--dag-run-conf", conf)
    (run_id,) = [r["dag_run_id"] for r in runs(site, "backfill") if DATES[1] in r["logical_date"]]
    waiting = f"waiting for day 0 ({DATES[0]})"
    eventually(lambda: record_of(site, run_id).steps[-1].note == waiting)
    (message,) = eventually(lambda: alerts_of(site, "failure")[1:])
    assert f"forwards: Trigger → Backfill from {DATES[0]} to {DATES[1]}" in message


def refusal_of(site, days_ago, conf):
    """Why a backfill of one day, from the dialog, fails in its first task."""
    date = now().date() - timedelta(days_ago)
    backfill_dialog(site.airflow, date, date, conf)
    (run_id,) = [r["dag_run_id"] for r in runs(site, "backfill") if str(date) in r["logical_date"]]
    run = DagRun(site.airflow, DAG, run_id)
    assert run.finish() == "failed" and run.task("wait_for_day")["try_number"] == 1
    return eventually(lambda: record_of(site, run_id).failure).note


def test_a_backfill_refuses_a_day_that_it_cannot_take(site):
    assert "takes the day of its data interval" in refusal_of(site, 10, {"day": 1})


def test_a_conf_that_names_code_fails_at_once(site):
    run = site.airflow.trigger(DAG, beam_options="--setup_file=setup.py")
    assert run.finish() == "failed"
    failure = eventually(lambda: record_of(site, run.id).failure)
    assert failure.name == "wait_for_day" and "CRITEO_BEAM_OPTIONS" in failure.note


def test_the_dialogs_null_conf_starts_no_line_on_generated_rows(site):
    line = site.driver.store / "lines" / "main"
    hidden = line.rename(line.with_name(".hidden"))
    try:
        assert "Override parameters on existing runs" in refusal_of(site, 12, None)
        assert not line.exists()
    finally:
        hidden.rename(line)
