"""The DAG under a real scheduler."""

import re
import shutil
from pathlib import Path

import pendulum
import psutil
import pytest
import requests
import yaml
from playwright.sync_api import expect

from criteo_airflow.lines.line import Line
from criteo_airflow.manifests.plan import Plan
from criteo_airflow.manifests.runs import RunRecord
from criteo_airflow.storage.store import Store
from tests.browser import PATIENCE_MS, sign_in
from tests.orchestration.airflow_ui import DagRun, eventually
from tests.schemas import logs
from tests.support import criteo_error, criteo_json, released_store

pytestmark = pytest.mark.slow


def record_of(airflow, run):
    records = RunRecord.all(Store(airflow.login["store"]))
    return next(record for record in records if record.dag_run_id == run.id)


def failure_of(airflow, run):
    assert run.finish() == "failed"
    return eventually(lambda: record_of(airflow, run).failure)


@pytest.fixture(scope="module")
def run(airflow):
    """Triggered as the untouched form does it: with every field at its default."""
    form = airflow.call("GET", "dags/criteo_snapshot/details")["params"]
    run = airflow.trigger(**{name: field["value"] for name, field in form.items()})
    assert run.finish() == "success", record_of(airflow, run)
    return run


def test_every_port_is_on_loopback(airflow):
    listening = {
        connection.laddr.ip
        for process in airflow.process.children(recursive=True)
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    assert listening == {"127.0.0.1"}


def test_the_api_needs_the_login(airflow):
    assert requests.get(f"{airflow.url}/api/v2/dags").status_code == 401
    wrong = {"username": "admin", "password": "admin"}
    assert requests.post(f"{airflow.url}/auth/token", json=wrong).status_code == 401
    assert airflow.login["password"] not in Path(airflow.login["log"]).read_text()


def test_a_taken_port_or_home_is_refused(airflow, tmp_path):
    port = airflow.url.rpartition(":")[2]
    assert "another --port" in criteo_error("ui", "--port", port, "--home", tmp_path / "new")
    home = Path(airflow.login["log"]).parent
    assert "Another `criteo ui`" in criteo_error("ui", "--port", 0, "--home", home)
    assert "holds other files" in criteo_error("ui", "--port", 0, "--home", tmp_path)


def test_the_untouched_form_runs_on_generated_days(airflow, run):
    record = record_of(airflow, run)
    assert (record.state, record.result["test_rows"]) == ("succeeded", 400)
    assert record.step("vocab_sensor").note and record.step("output_sensor").note
    days = record.result["train_rows"] // 400 + 1
    for task in ("download", "upload"):
        labels = sorted(each["rendered_map_index"] for each in run.tasks(task))
        assert labels == [f"day {day}" for day in range(days)]


def test_the_data_set_is_an_asset_event_and_a_skipped_model_is_not(airflow, run):
    events = airflow.call("GET", "assets/events")["asset_events"]
    (event,) = [each for each in events if each["source_run_id"] == run.id]
    assert event["name"] == "criteo_dataset"
    assert event["extra"]["train_glob"] == record_of(airflow, run).result["train_glob"]
    assert run.task("train")["state"] == "skipped"


@pytest.mark.parametrize(
    ("sensor", "root", "data"),
    [
        ("vocab_sensor", "criteo_vocab", "feature_7_vocab"),
        ("output_sensor", "criteo_balanced", "train/*"),
    ],
)
def test_a_sensor_waits_without_a_slot_and_fails_at_once_on_damage(
    airflow, run, sensor, root, data
):
    (manifest,) = Path(airflow.login["store"], root).glob("*/manifest.json")
    file = next(manifest.parent.rglob(data))
    content = file.read_bytes()
    hidden = manifest.rename(manifest.with_name("hidden"))
    try:
        run.clear(sensor)
        eventually(lambda: run.task(sensor)["state"] == "deferred")
        eventually(lambda: airflow.call("GET", "pools/default_pool")["occupied_slots"] == 0)
        eventually(lambda: record_of(airflow, run).step(sensor).state == "waiting")
        assert record_of(airflow, run).step("publish") is None  # it was cleared too
        attempt = run.task(sensor)["try_number"]

        file.write_bytes(content[:-3])
        hidden.rename(manifest)
        failure = failure_of(airflow, run)
        assert failure.name == sensor and file.name in failure.note
        assert run.task(sensor)["try_number"] == attempt
        assert run.task("publish")["state"] == "upstream_failed"
    finally:
        file.write_bytes(content)
    run.clear(sensor)
    assert run.finish() == "success"
    assert record_of(airflow, run).state == "succeeded"


def test_a_mistake_is_not_retried_and_stays_text(airflow):
    run = airflow.trigger(source="/nowhere/{{ 6 * 7 }}")
    assert "/nowhere/{{ 6 * 7 }}" in failure_of(airflow, run).note
    assert run.task("plan")["try_number"] == 1


def test_a_storage_error_is_retried_until_it_passes(airflow, run):
    (pointer,) = Path(airflow.login["store"], "pointers").glob("criteo_balanced/*latest*")
    pointer.unlink()
    pointer.mkdir()  # which gives an error that the store does not know to be lasting
    run.clear("publish")
    eventually(lambda: record_of(airflow, run).step("publish").state == "retrying")
    pointer.rmdir()
    assert run.finish() == "success"


def test_a_conf_may_hold_a_schema_as_an_object(airflow, tmp_path):
    rows = [row for day in range(1500) for row in logs.day_of_logs(day, 1)]
    source = logs.write_csv(tmp_path / "clicks.csv", rows)
    run = airflow.trigger(source=str(source), schema=yaml.safe_load(logs.SCHEMA))
    assert run.finish() == "success", record_of(airflow, run)
    record = record_of(airflow, run)
    assert (record.step("rebalance").note, record.result["test_rows"]) == ("1,500 day(s)", 75)
    assert len(run.tasks("download")) == 1


@pytest.fixture(scope="module")
def scheduled(airflow, folder, days):
    """The first run of two copies of the daily DAG. Each has its zone's yesterday as its logs."""
    yesterdays = {
        "eu": pendulum.now("Asia/Tokyo").subtract(days=1).date(),
        "us": pendulum.now("UTC").subtract(days=1, hours=3).date(),
    }
    for name, date in yesterdays.items():
        (day := folder / f"{name}-logs" / f"day={date}").mkdir(parents=True)
        shutil.copy(days / "day_0.gz", day / "part-0.gz")
        (day / "_SUCCESS").touch()
        airflow.call("PATCH", f"dags/acme_ctr_{name}", is_paused=False)

    def first_run(dag_id):
        (run,) = eventually(lambda: airflow.call("GET", f"dags/{dag_id}/dagRuns")["dag_runs"])
        return DagRun(airflow, dag_id, run["dag_run_id"])

    runs = {name: first_run(f"acme_ctr_{name}") for name in yesterdays}
    assert [run.finish() for run in runs.values()] == ["success", "success"]
    return runs, yesterdays


def test_two_scheduled_lines_each_have_their_settings_and_their_day(airflow, folder, scheduled):
    for name, store in (("eu", folder / "eu"), ("us", folder / "store")):
        (line,) = Line.all(Store(str(store)))
        assert (line.name, list(map(line.date_of, line.days))) == (name, [scheduled[1][name]])
        assert line.days[0].figures.rows == 400 and bool(line.serving) == (name == "eu")
    assert record_of(airflow, scheduled[0]["us"]).state == "succeeded"  # before their own task


def test_a_schedule_that_leaves_out_days_adds_each_and_a_skipped_one_after_all(
    airflow, folder, days
):
    dag_id = "acme_twice_a_week"
    path, store = f"dags/{dag_id}", Store(str(folder / "twice"))
    first = eventually(lambda: airflow.call("GET", path)["next_dagrun_logical_date"])
    dates = [pendulum.parse(first).date().add(days=number) for number in range(3)]
    for number, date in enumerate(dates):
        (day := folder / "twice-logs" / f"day={date}").mkdir(parents=True)
        shutil.copy(days / f"day_{number}.gz", day / "part-0.gz")
        (day / "_SUCCESS").touch()
    airflow.call("PATCH", path, is_paused=False)
    eventually(lambda: airflow.call("GET", f"{path}/dagRuns")["total_entries"] >= 2)
    for run in airflow.call("GET", f"{path}/dagRuns")["dag_runs"]:
        assert DagRun(airflow, dag_id, run["dag_run_id"]).finish() == "success"
    line = Line.get(store, "main")
    assert list(map(line.date_of, line.days)) == dates[:2]
    next_start = pendulum.parse(airflow.call("GET", path)["next_dagrun_run_after"])
    assert next_start.date() == dates[0].add(weeks=1)

    criteo_json("skip", "--store", store.url, "--day", 2)
    assert airflow.trigger(dag_id, action="unskip", day=str(dates[2])).finish() == "success"
    assert (list(line.again().days), line.again().skipped) == ([0, 1, 2], {})


def test_each_copy_has_its_own_assets(airflow, scheduled):
    names = {asset["name"] for asset in airflow.call("GET", "assets")["assets"]}
    assert names >= {"criteo_model", "acme_ctr_eu_serving_model", "acme_ctr_us_serving_model"}
    (event,) = airflow.call("GET", "assets/events?source_dag_id=acme_ctr_eu")["asset_events"]
    assert (event["name"], event["extra"]["line"]) == ("acme_ctr_eu_serving_model", "eu")


def test_a_copy_keeps_its_own_callback_beside_the_alert_of_its_file(
    airflow, folder, alerts, scheduled
):
    run = airflow.trigger("acme_ctr_us", settings="other.yaml", ticket="theirs")
    assert failure_of(airflow, run).note == "'settings' is not a setting. Leave it out."
    (alert,) = eventually(lambda: alerts[0])  # the other DAGs name no notifier
    assert "'settings' is not a setting" in alert["message"]
    eventually((folder / "told").exists)


def test_a_copys_form_skips_a_day_and_rolls_back_and_its_asset_hears_of_each_rollback(
    airflow, tmp_path
):
    dag_id, line = "acme_ctr_us", Line.get(Store(str(released_store(tmp_path))), "main")
    airflow.call("PATCH", f"dags/{dag_id}", is_paused=False)
    fields = airflow.call("GET", f"dags/{dag_id}/details")["params"]
    form = {name: field["value"] for name, field in fields.items()}
    form |= {"store": line.store.url, "line": "main", "reason": "{{ 6 * 7 }}"}

    def announced():
        found = airflow.call("GET", f"assets/events?source_dag_id={dag_id}&order_by=timestamp")
        return [(each["name"], each["extra"]["day"]) for each in found["asset_events"]]

    run = airflow.trigger(dag_id, **form | {"action": "rollback"})
    assert run.finish() == "success" and run.task("theirs")["state"] == "skipped"
    assert [(each.to_day, each.reason) for each in line.again().rollbacks] == [(1, "{{ 6 * 7 }}")]
    assert announced() == [("acme_ctr_us_serving_model", 1)]

    criteo_json("rollback", "--store", line.store.url)
    for day in (3, "2015-02-19"):  # only the first of them announces it
        assert (
            airflow.trigger(dag_id, **form | {"action": "skip", "day": day}).finish() == "success"
        )
    assert [day for _, day in announced()] == [1, 0]
    assert (line.again().next_day, line.again().skipped[3].reason) == (5, "{{ 6 * 7 }}")
    assert [record.state for record in RunRecord.all(line.store)][-3:] == ["succeeded"] * 3


SCREEN = 900


@pytest.fixture(scope="module")
def tab(browser, airflow):
    tab = browser.new_page(viewport={"width": 1366, "height": SCREEN}, locale="en-US")
    tab.set_default_timeout(PATIENCE_MS)
    tab.goto(airflow.url)
    sign_in(tab, airflow)
    expect(tab.get_by_role("link", name="Criteo", exact=True)).to_be_visible()
    return tab


def opened_form(airflow, tab, dag_id):
    tab.goto(f"{airflow.url}/dags/{dag_id}")
    tab.get_by_role("button", name="Trigger").first.click()
    form = tab.get_by_role("dialog")
    expect(form.locator("#element_source")).to_be_visible()
    return form


@pytest.mark.parametrize("dag_id", ["criteo_snapshot", "acme_ctr_eu"])
def test_the_form_is_short_and_plain(airflow, folder, tab, dag_id):
    form = opened_form(airflow, tab, dag_id)
    button = form.get_by_role("button", name="Trigger", exact=True).bounding_box()
    assert button["y"] + button["height"] < 2 * SCREEN
    assert not re.search(r"\bnull\b|--[a-z]", form.inner_text())
    expect(form.locator("textarea[id^=element_]")).to_have_count(0)
    source = "generated" if dag_id == "criteo_snapshot" else str(folder / "eu-logs")
    expect(form.locator("#element_source")).to_have_value(source)


def test_each_copys_report_tab_shows_its_own_line(airflow, folder, tab, scheduled):
    for name, store in (("eu", folder / "eu"), ("us", folder / "store")):
        run = scheduled[0][name]
        tab.goto(f"{airflow.url}/dags/{run.dag_id}/runs/{run.id}")
        tab.get_by_role("link", name="Report", exact=True).click()
        page = tab.frame_locator("iframe").locator("body")
        for text in ("Succeeded", str(store), f"{name}-logs"):
            expect(page).to_contain_text(text)


def test_typed_text_is_tidied_and_a_failed_log_ends_with_the_reason(airflow, tab, tmp_path):
    for day in range(2):
        (tmp_path / f"day_{day}").write_text("1" + "\t" * 39 + f"\n{day + 1}" + "\t" * 39 + "\n")
    form = opened_form(airflow, tab, "criteo_snapshot")
    form.locator("#element_source").fill(f"{tmp_path} ")
    form.locator("#element_name").fill("my first try")
    with tab.expect_response("**/dagRuns") as reply:
        form.get_by_role("button", name="Trigger", exact=True).click()
    run = DagRun(airflow, "criteo_snapshot", reply.value.json()["dag_run_id"])
    reason = failure_of(airflow, run).note
    assert "day_1 line 2" in reason and "`max_bad_rows`" in reason and "--" not in reason
    plan = Plan.read(Store(airflow.login["store"]), record_of(airflow, run).plan_path)
    assert plan.settings.name == "my-first-try"

    def last_line():
        log = airflow.call("GET", f"{run.path}/taskInstances/rebalance/logs/1")["content"]
        return [each["event"] for each in log if not each["event"].startswith("::")][-1]

    eventually(lambda: last_line() == reason, seconds=60)
    tab.goto(f"{airflow.url}/dags/criteo_snapshot/runs/{run.id}/tasks/rebalance")
    expect(tab.get_by_text("max_bad_rows").last).to_be_visible()
    expect(tab.get_by_text("AirflowFailException")).to_have_count(0)  # it is folded away
