"""What the on-call page says of a line. test_in_airflow.py has it in a browser."""

import shutil
from datetime import timedelta

import pytest

from criteo_airflow.lines import order
from criteo_airflow.lines.line import Line
from criteo_airflow.manifests.line import Skip, now
from criteo_airflow.manifests.runs import RunRecord
from criteo_airflow.report import problems
from criteo_airflow.report.on_call import LineStatus, page_of
from criteo_airflow.storage.store import Store
from tests.report.pages import MARKUP, Page
from tests.support import released_store

pytestmark = pytest.mark.slow


@pytest.fixture
def line(tmp_path):
    """It has promoted days 0 to 2, the last of them an hour ago."""
    line = Line.get(Store(str(released_store(tmp_path))), "main")
    train(line, timedelta(hours=1))
    return line.again()


def train(line, ago):
    current = line.serving.current.model_copy(update={"trained": now() - ago})
    line.serving.model_copy(update={"current": current}).write(line.store, line.serving_path)


def change(line, number, **fields):
    line.put(number, line.days[number].model_copy(update=fields))


def shown(line, delay=timedelta()):
    status = LineStatus(line.name, line.store.url, "acme", False, {"line": "main"}, delay)
    status.read(Line.get(line.store, line.name))
    return Page(page_of([status], []).decode())


def test_a_line_in_order_shows_its_model_its_figures_and_its_next_day(line):
    change(line, 2, next_day_calibration=1.04)
    page, day = shown(line), line.days[2]
    assert "Line main needs no attention." in page.text
    assert "Serving model Day 2 2015-02-17. Trained 60 min ago." in page.text
    assert (
        f"Next-day AUC {day.next_day_auc:.4f} The previous model on day 2. Calibration 1.04."
    ) in page.text
    assert "Next day Day 3 2015-02-18" in page.text
    assert list(page.charts) == ["Next-day AUC", "Next-day calibration"]


def test_an_old_or_lost_model_needs_attention(line):
    train(line, timedelta(days=5))
    text = shown(line).text
    assert "Line main needs attention." in text
    assert "Stale The serving model is 5 days old. Add the days from day 3" in text
    shutil.rmtree(line.store.address(f"criteo_models/{line.serving.current.model}"))
    assert "The serving model is no longer in the store. Roll back" in shown(line).text


def test_a_refused_model_is_named_with_its_reason(line):
    change(line, 2, promoted=False, refused=True, verdict="It is worse.", model="0" * 16)
    assert "day 2 (2015-02-17) was not promoted. It is worse. To serve it" in shown(line).text


def test_a_skip_is_quoted_as_text_beside_the_days_that_it_made_stale(line):
    order.skip(line, 1, f"`{MARKUP}`")
    page = shown(line)
    assert "Stale Day 2 is stale in line main" in page.text
    assert "Skipped Day 1 (2015-02-16) was skipped at" in page.text
    assert f"`{MARKUP}`" in page.text and not page.has("img")


def test_a_serving_model_whose_day_was_skipped_is_stale(line):
    order.skip(line, 2, "")
    assert "Stale The serving model has learned from a day that has been" in shown(line).text


def test_a_skipped_day_that_has_come_is_pointed_out(line, source):
    line.fixed = line.fixed.model_copy(update={"source": str(source)})
    line.save_settings()
    line.put(2, Skip(reason="It is late."))
    assert "Arrived Day 2 (2015-02-17) is skipped in line main, but has" in shown(line).text


def test_only_a_line_that_keeps_up_with_the_calendar_can_be_late(line):
    for days_ago, is_late in ((1, False), (3, True), (30, False)):
        newest = now().date() - timedelta(days_ago)
        line.fixed = line.fixed.model_copy(update={"first_date": newest - timedelta(2)})
        line.save_settings()
        change(line, 2, date=newest, finished=now())
        assert ("is overdue, and no run has taken it up" in shown(line).text) == is_late


def test_a_weekly_line_is_neither_late_nor_stale_between_its_runs(line):
    newest = now().date() - timedelta(4)
    line.fixed = line.fixed.model_copy(update={"first_date": newest - timedelta(2)})
    line.save_settings()
    change(line, 2, date=newest, finished=now() - timedelta(3))
    train(line, timedelta(3))
    assert "is overdue" in shown(line).text and "3 days old" in shown(line).text
    assert "Line main needs no attention." in shown(line, delay=timedelta(6)).text


def test_a_failure_is_shown_until_its_day_is_skipped_or_finished(line):
    def problem(day):
        run = RunRecord(id="1", last_step="clean", result={"day": day})
        run = run.updated("check_drift", "failed", now(), "It has drifted.", ValueError())
        return lambda: problems.of_run(line.again(), run, None, is_late=False)

    redo, new = problem(2), problem(3)
    assert new().text.startswith("The run of day 3 (2015-02-18) stopped at check_drift. It has")
    assert redo().label == "Stopped"
    change(line, 2, finished=now())
    order.skip(line, 3, "")
    assert redo() is new() is None


def test_a_line_of_1000_days_takes_no_more_reads_than_one_of_20(line, monkeypatch):
    read, reads, counts, day = Store.read, [], [], line.days[2]
    monkeypatch.setattr(Store, "read", lambda self, path: reads.append(path) or read(self, path))
    for first, end in ((3, 20), (20, 1000)):
        for number in range(first, end):
            own = {"number": number, "identity": str(number), "follows": day.identity}
            line.put(number, day := day.model_copy(update=own))
        line.again().save_indexes()
        reads.clear()
        page = shown(line)
        counts.append(len(reads))
    assert "Next day Day 1000" in page.text and counts[0] == counts[1] and len(page.tags) < 1000
