"""The plugin, in real Chromium against a real Airflow."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode

import pytest
import requests
from playwright.sync_api import expect

from criteo_airflow.airflow.embedded.home import private_environment
from criteo_airflow.lines import order
from criteo_airflow.lines.availability import Availability
from criteo_airflow.lines.line import Line
from criteo_airflow.manifests.line import DayLease, now
from criteo_airflow.manifests.runs import RunRecord
from criteo_airflow.storage.store import Store
from tests.browser import PATIENCE_MS, sign_in
from tests.orchestration.airflow_ui import DagRun, criteo_ui, eventually
from tests.orchestration.copies import copy_dag
from tests.report.pages import MARKUP, Page
from tests.support import ROOT, released_store

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The project's DAGs, a copy with its own store, and two copies that share another."""
    folder = tmp_path_factory.mktemp("ui")
    shutil.copytree(ROOT / "dags", folder / "dags")
    for dag_id, store, line in (("acme", "a", "main"), ("beta", "b", "us"), ("beta_eu", "b", "eu")):
        settings = f"store: ../{store}/store\nline: {line}"
        copy_dag("daily", folder / "dags", dag_id, settings, schedule=None)
    return folder


@pytest.fixture(scope="module")
def airflow(browser, folder):
    # Only a connection leads to the bucket that a test makes.
    closed = {"STORAGE_EMULATOR_HOST": "http://127.0.0.1:9"}
    with criteo_ui(folder, flags=["--dags", "dags"], **closed) as services:
        yield services


@pytest.fixture(scope="module")
def tab(browser, airflow):
    tab = browser.new_page(viewport={"width": 1500, "height": 900}, locale="en-US")
    tab.set_default_timeout(PATIENCE_MS)
    tab.goto(airflow.url)
    sign_in(tab, airflow)
    expect(tab.get_by_role("link", name="Criteo", exact=True)).to_be_visible()
    return tab


@pytest.fixture(scope="module")
def run(airflow, tab):
    """The first run, triggered from the form."""
    expect(side_bar(airflow, tab).locator("h1")).to_have_text("Nothing has run in this store yet.")
    tab.goto(f"{airflow.url}/dags/criteo_snapshot")
    tab.get_by_role("button", name="Trigger").first.click()
    form = tab.get_by_role("dialog")
    form.locator("#element_days").fill("0-1")
    form.locator("#element_days").blur()
    form.get_by_role("button", name="Trigger", exact=True).click()
    (listed,) = eventually(lambda: airflow.call("GET", "dags/criteo_snapshot/dagRuns")["dag_runs"])
    run = DagRun(airflow, "criteo_snapshot", listed["dag_run_id"])
    assert run.finish() == "success"
    return run


def side_bar(airflow, tab):
    tab.goto(airflow.url)
    tab.get_by_role("link", name="Criteo", exact=True).click()
    return framed(tab)


def report_tab(airflow, tab, run):
    tab.goto(f"{airflow.url}/dags/{run.dag_id}/runs/{run.id}/plugin/criteo-dag-run")
    return framed(tab)


def framed(tab):
    return tab.frame_locator("iframe")


def path_of(run):
    return "/run?" + urlencode({"dag_id": run.dag_id, "run_id": run.id})


def get(airflow, path):
    headers = {"Authorization": f"Bearer {airflow.token}"}
    return requests.get(f"{airflow.url}/criteo{path}", headers=headers)


def test_a_task_leads_to_its_runs_report(airflow, tab, run):
    (record,) = RunRecord.all(Store(airflow.login["store"]))
    tab.goto(f"{airflow.url}/dags/criteo_snapshot/runs/{run.id}/tasks/train")
    tab.get_by_role("link", name="Report", exact=True).click()
    page = framed(tab)
    expect(page.locator("h1")).to_have_text(
        "Row counts, file sizes and sampled rows passed their checks. The model beats the baseline."
    )
    expect(page.locator("#auc .figure")).to_have_text(f"{record.result['auc']:.4f}")
    expect(page.locator("#rows .figure")).to_have_text("50,000")
    for sensor in ("vocab_sensor", "output_sensor"):
        expect(page.locator("#sensors")).to_contain_text(record.step(sensor).note)

    left = Page(Path(airflow.login["store"], record.folder, "report.html").read_text())
    assert left.charts == Page(get(airflow, path_of(run)).text).charts
    expect(page.locator("svg")).to_have_count(len(left.charts))
    expect(page.locator(".places")).to_contain_text(record.result["model_dir"])
    # Airflow's header names this run, so no link may lead to another page.
    expect(page.get_by_role("link")).to_have_count(0)


@pytest.mark.parametrize(("scheme", "width"), [("light", 1300), ("dark", 1300), ("dark", 360)])
def test_charts_can_be_read_in_light_and_dark_and_on_a_phone(airflow, tab, run, scheme, width):
    tab.emulate_media(color_scheme=scheme)
    tab.set_viewport_size({"width": width, "height": 900})
    tab.goto(f"{airflow.url}/criteo{path_of(run)}")
    seen = tab.evaluate(
        """() => ({
            width: document.documentElement.scrollWidth,
            paper: getComputedStyle(document.documentElement).backgroundColor,
            texts: [...document.querySelectorAll("svg text")].map(text => {
                const {left, right, height} = text.getBoundingClientRect();
                return {left, right, height, colour: getComputedStyle(text).fill};
            }),
        })"""
    )
    tab.set_viewport_size({"width": 1500, "height": 900})
    paper = lightness(seen["paper"])
    assert seen["width"] <= width and (paper < 0.5) == (scheme == "dark")
    assert len(seen["texts"]) > 100
    for text in seen["texts"]:
        assert text["left"] >= 0 and text["right"] <= width and text["height"] >= 10
        assert abs(lightness(text["colour"]) - paper) > 0.5


def lightness(colour):
    return sum(map(int, re.findall(r"\d+", colour))) / (3 * 255)


def test_the_page_follows_airflows_theme_and_not_the_systems(airflow, tab, run):
    tab.emulate_media(color_scheme="light")
    tab.evaluate("localStorage.setItem('theme', 'dark')")
    paper = report_tab(airflow, tab, run).locator("html")
    expect(paper).to_have_css("background-color", "rgb(16, 22, 31)")
    tab.evaluate("localStorage.setItem('theme', 'light')")
    expect(paper).to_have_css("background-color", "rgb(255, 255, 255)")


def test_a_signed_out_visitor_signs_in_and_gets_the_page(airflow, browser, run):
    with browser.new_page() as visitor:
        visitor.goto(f"{airflow.url}/criteo{path_of(run)}")
        sign_in(visitor, airflow)
        expect(visitor.locator(".status")).to_contain_text("Succeeded")


def test_the_routes_need_the_login(airflow, run):
    for path in ("/", "/store", path_of(run)):
        assert requests.get(f"{airflow.url}/criteo{path}").status_code == 401
        assert get(airflow, path).ok


def test_a_request_cannot_name_a_store(airflow, run, store):
    for path in ("/?", "/store?", f"{path_of(run)}&"):
        text = get(airflow, path + urlencode({"store": store})).text
        assert airflow.login["store"] in text and str(store) not in text
    for dag_id, run_id in (("criteo_snapshot", store), (store, run.id)):
        reply = get(airflow, "/run?" + urlencode({"dag_id": dag_id, "run_id": run_id}))
        assert reply.status_code == 404


def test_a_failed_run_in_a_bucket_is_listed_with_its_reason(
    airflow, tab, run, gcs_server, gcs_bucket
):
    extra = json.dumps({"is_anonymous": True, "gcs.endpoint": gcs_server})
    connection = {
        "connection_id": "google_cloud_default",
        "conn_type": "google_cloud_platform",
        "extra": extra,
    }
    airflow.call("POST", "connections", **connection)
    failed = airflow.trigger(store=gcs_bucket, source=f"/nowhere/{MARKUP}")
    assert failed.finish() == "failed"
    bucket = Store(gcs_bucket)
    (left,) = eventually(lambda: [path for path in bucket.sizes("runs") if path.endswith(".html")])
    assert MARKUP in Page(bucket.read(left).decode()).text

    page = side_bar(airflow, tab)
    expect(page.locator("h1")).to_have_text("The run stopped at plan.")
    expect(page.locator(".reason")).to_contain_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)
    page.locator("#runs tr", has_text=run.id).get_by_role("link").click()
    expect(page.locator("h1")).to_contain_text(
        "Row counts, file sizes and sampled rows passed their checks."
    )


def test_the_report_has_airflows_state_after_clearing_and_marking(airflow, tab, run):
    store = airflow.login["store"]
    (record,) = RunRecord.all(Store(store))
    airflow.call("PATCH", "dags/criteo_snapshot", is_paused=True)
    run.clear("apply")
    page = report_tab(airflow, tab, run)
    expect(page.locator(".status")).to_have_text("Queued")
    expect(page.locator("h1")).to_have_text("The run is waiting at apply.")

    airflow.call("PATCH", run.path, state="failed")
    page = report_tab(airflow, tab, run)
    expect(page.locator(".status")).to_have_text("Failed")
    expect(page.locator("h1")).to_have_text("The run stopped after vocab_sensor.")
    left = Path(store, record.folder, "report.html")
    eventually(lambda: "was marked as failed" in left.read_text())

    run.clear("apply")
    airflow.call("PATCH", run.path, state="success")
    assert "marked as a success" in get(airflow, path_of(run)).text
    eventually(lambda: "marked as a success" in left.read_text())

    run.clear("apply")
    airflow.call("PATCH", "dags/criteo_snapshot", is_paused=False)
    assert run.finish() == "success"
    assert "These were reused" in get(airflow, path_of(run)).text
    assert "marked" not in Page(left.read_text()).text
    log = airflow.call(
        "GET", f"{run.path}/taskInstances/apply/logs/{run.task('apply')['try_number']}"
    )
    assert "apply: reused" in str(log)


@pytest.fixture(scope="module")
def acme(folder):
    """From here on there are lines, each of which has promoted days 0 to 2."""
    lines = released_store(folder / "b") / "lines"
    for name in ("us", "eu"):
        shutil.copytree(lines / "main", lines / name)
    (lines / "main").rename(lines / "trial")
    return Line.get(Store(str(released_store(folder / "a"))), "main")


def card(airflow, tab):
    return side_bar(airflow, tab).locator(".line", has_text="Line main")


def test_the_side_bar_shows_every_line_of_every_copy(airflow, tab, acme):
    page = side_bar(airflow, tab)
    expect(page.locator(".line")).to_have_count(4)
    names = page.locator(".line h2").all_inner_texts()
    assert sorted(names) == ["Line eu", "Line main", "Line trial", "Line us"]
    line = page.locator(".line", has_text=acme.store.url)
    expect(line.locator(".figure")).to_have_text(
        ["Day 2", f"{acme.days[2].next_day_auc:.4f}", "Day 3"]
    )
    expect(line.get_by_role("img", name="Next-day AUC")).to_be_visible()


def test_a_visitor_sees_only_the_runs_and_lines_of_readable_dags(airflow, run, acme):
    environment = private_environment(Path(airflow.login["log"]).parent) | {
        "AIRFLOW__CORE__AUTH_MANAGER": "tests.report.one_dag_each.OneDagEach"
    }
    program = [sys.executable, "-m", "tests.report.one_dag_each", "/", path_of(run), "/store"]
    output = subprocess.check_output(program, env=environment, cwd=ROOT)
    answers, seen = json.loads(output.splitlines()[-1]), {}
    for user, replies in answers.items():
        first = replies[0][1]
        seen[user] = [status for status, _ in replies], re.findall("<h2>Line (.*)</h2>", first)
        assert not Page(first).has("form") and (run.id in first) == (user == run.dag_id)
    assert seen == {
        "criteo_snapshot": ([200, 200, 403], []),
        "criteo_daily": ([200, 403, 403], []),
        "acme": ([200, 403, 200], ["main"]),
        "beta": ([200, 403, 403], ["us"]),
        "beta_eu": ([200, 403, 403], ["eu"]),
        "another_dag": ([403, 403, 403], []),
    }


def test_a_rollback_from_the_page_waits_for_a_paused_dag_and_then_shows(airflow, tab, acme):
    line = card(airflow, tab)
    line.locator("summary", has_text="Roll back").click()
    line.get_by_role("textbox", name="Reason").fill(MARKUP)
    line.get_by_role("button", name="Roll back").click()
    expect(line).to_contain_text("A run was triggered to roll back. Unpause the DAG.")
    airflow.call("PATCH", "dags/acme", is_paused=False)
    expect(line.locator(".serving .figure")).to_have_text("Day 1")
    expect(line.locator("li", has_text="from day 2 to day 1").locator("q")).to_have_text(MARKUP)
    expect(line.locator("img")).to_have_count(0)


def test_a_late_day_and_a_failed_run_show_until_the_day_is_skipped(airflow, tab, acme):
    waiting = RunRecord(id="1", dag_id="acme", last_step="clean", result={"day": 3})
    waiting.updated("wait_for_day", "waiting", now(), "day 3 is not there").save(acme.store)
    Availability(is_reported_late=True).write(acme.store, f"{waiting.folder}/arrival.json")
    acme.put(3, DayLease(run=waiting.id))
    assert airflow.trigger("acme", source=f"/nowhere/{MARKUP}").finish() == "failed"
    line = card(airflow, tab)
    expect(line.locator("li", has_text="Late")).to_contain_text("day 3 is not there")
    expect(line.locator("li", has_text="Stopped")).to_contain_text(MARKUP)
    expect(line.locator("img")).to_have_count(0)

    line.locator("summary", has_text="Skip a day").click()
    line.get_by_role("button", name="Skip a day").click()
    expect(line.locator(".next .figure")).to_have_text("Day 4")
    expect(line).to_contain_text("Day 3 (2015-02-18) was skipped")
    expect(line.locator("li.bad")).to_have_count(0)

    order.skip(acme, 1, "")
    stale = card(airflow, tab).locator("li", has_text="Day 2 is stale")
    expect(stale).to_be_visible()
    assert "criteo backfill" not in stale.inner_text()


def test_loading_the_plugin_does_not_import_the_report(tmp_path):
    program = (
        "import sys; from airflow import plugins_manager as manager;"
        "assert 'criteo_report' in [each['name'] for each in manager.get_plugin_info(['name'])];"
        "assert not {'criteo_airflow.report', 'matplotlib'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program], env=private_environment(tmp_path), check=True)
