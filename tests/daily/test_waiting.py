"""When a run waits, when it goes on, and when it gives up."""

import os
from datetime import timedelta

import pytest

from criteo_airflow.errors import CriteoError, NothingToDo
from criteo_airflow.lines import availability, order
from criteo_airflow.lines.availability import Availability
from criteo_airflow.lines.line_settings import open_line
from criteo_airflow.manifests.line import DayLease, now
from criteo_airflow.manifests.runs import RunRecord, Step

GRACE = timedelta(minutes=30)


def look(driver, number, seen=None, *, is_scheduled=True, **flags):
    settings = driver.settings(**flags)
    return availability.look(
        open_line(settings), settings, number, seen or Availability(), is_scheduled
    )


def aged(seen):
    return seen.model_copy(update={"unchanged_since": now() - timedelta(minutes=11)})


def test_a_scheduled_run_waits_for_an_unchanged_listing(driver):
    (folder := driver.source / "day_5").mkdir()
    assert "is not at" in look(driver, 5).note
    (folder / "part-0").write_text("0")
    seen = look(driver, 5, look(driver, 5))
    assert seen.day is None and "no _SUCCESS" in seen.note
    (folder / "part-1").write_text("1")
    seen = look(driver, 5, aged(seen))
    assert seen.day is None
    assert len(look(driver, 5, aged(seen)).day.files) == 2


def test_a_success_marker_or_an_old_date_spares_the_wait(driver):
    assert look(driver, 4, is_scheduled=False).day
    today = now().date() - timedelta(4)
    assert look(driver, 4, is_scheduled=False, first_date=today).day is None
    (folder := driver.source / "day_5").mkdir()
    (folder / "part-0").write_text("0")
    (folder / "_SUCCESS").touch()
    assert look(driver, 5).day


def test_criteos_set_ends_and_own_logs_do_not(driver):
    assert "is not at" in look(driver, 23).note
    with pytest.raises(NothingToDo, match="ends on 2015-03-10"):
        look(driver, 24)
    with pytest.raises(NothingToDo, match="2015-02-14 is before"):
        availability.require_wanted(driver.line(), -1)
    assert "is not at" in look(driver, 24, first_date="2020-01-01").note
    (driver.source / "day_24").write_text("0")
    assert "is not at" in look(driver, 25).note


def claim(line, number, state, ago=timedelta(0)):
    step = Step(name="train", state=state, started=now() - ago, updated=now() - ago)
    run = RunRecord(id=str(number), dag_id="", dag_run_id="", last_step="clean", steps=[step])
    run.save(line.store)
    for lease in line.store.sizes(f"leases/{run.id}.json"):
        os.utime(line.store.address(lease), (step.updated.timestamp(),) * 2)
    line.put(number, DayLease(run=run.id))
    return line.again()


def test_a_day_names_the_one_it_waits_for_and_gives_up_after_the_grace(driver):
    line, long_ago = open_line(driver.settings()), now() - 2 * GRACE
    assert order.awaited(line, 0, long_ago, GRACE) is None
    assert order.awaited(line, 3, now(), GRACE) == "day 2 (2015-02-17)"
    forwards = "--days 0-3`, or in Airflow Trigger → Backfill from 2015-02-15 to"
    with pytest.raises(CriteoError, match=f"has not started.*{forwards} 2015-02-18"):
        order.awaited(line, 3, long_ago, GRACE)

    assert order.awaited(claim(line, 0, "running"), 3, long_ago, GRACE)
    with pytest.raises(CriteoError, match="has failed in train"):
        order.awaited(claim(line, 0, "failed"), 3, long_ago, GRACE)
    with pytest.raises(CriteoError):
        order.awaited(claim(line, 0, "waiting", ago=timedelta(hours=2)), 3, long_ago, GRACE)


def test_a_cleared_run_is_at_work_again_between_its_tasks():
    run = RunRecord(id="0", dag_id="", dag_run_id="", last_step="last")
    for name, state in [("first", "running"), ("last", "succeeded"), ("first", "running")]:
        run = run.with_step(Step(name=name, state="done", started=now()))
        assert run.state == state


def test_a_finished_day_renews_the_grace_and_is_waited_for_while_it_is_redone(driver):
    line, long_ago = driver.add(0), now() - 2 * GRACE
    assert order.awaited(line, 3, long_ago, GRACE)
    assert order.awaited(line, 1, long_ago, GRACE) is None
    assert order.awaited(claim(line, 0, "running"), 1, long_ago, GRACE) == "day 0 (2015-02-15)"
