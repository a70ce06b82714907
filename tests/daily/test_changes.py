"""Going on after an old day was corrected or came late, and naming days by their dates."""

import pytest

from criteo_airflow.errors import CriteoError, NothingToDo
from criteo_airflow.lines import changes, order
from criteo_airflow.pipeline.backfill import Backfill
from criteo_airflow.sources.listing import list_days
from tests.daily.lines import rewrite
from tests.runners.running import command


def identities(line):
    return {number: day.identity for number, day in line.current.items()}


def test_a_corrected_day_is_accepted_and_can_still_be_redone(driver):
    before = driver.add(0, 1, 2)
    rewrite(driver.source / "day_1.gz", lambda rows: rows[:900])
    assert Backfill(driver.settings()).days_to_run() == [1, 2, 3, 4]
    assert Backfill(driver.settings(accept_changes=True)).days_to_run() == [3, 4]
    assert Backfill(driver.settings()).days_to_run() == [3, 4]
    assert identities(driver.line()) == identities(before)

    line = driver.add(1, redo=True, accept_changes=True)
    assert line.days[1].figures.rows == 900 and line.stale == [2]


def test_stale_days_are_kept_by_the_command_that_the_error_gives(driver):
    before = driver.add(0, 1, 2)
    rewrite(driver.source / "day_1.gz", lambda rows: rows[:900])
    assert "--accept-changes`" in driver.add(1).staleness
    with pytest.raises(CriteoError, match=r"is stale.*--accept-changes`"):
        driver.add(3)
    result = Backfill(driver.settings(accept_changes=True)).finish()
    assert (result["stale_days"], result["next_day"]) == ([], 3)
    assert driver.begin(3)[0].vocabulary.extends == before.days[2].vocabulary

    line = driver.add(3, 2, redo=True)
    assert line.stale == [3] and line.days[2].vocabulary != before.days[2].vocabulary


def test_a_run_of_the_dag_accepts_its_day_unless_it_is_the_newest(driver):
    before = driver.add(0, 1)
    for number in (0, 1):
        rewrite(driver.source / f"day_{number}.gz", lambda rows: rows[:900])
    with pytest.raises(NothingToDo):
        driver.add(0, accept_changes=True)
    line = driver.add(1, accept_changes=True)
    assert identities(line)[0] == before.days[0].identity and line.days[1].figures.rows == 900


@pytest.mark.parametrize("is_unskipped", [False, True])
def test_a_skipped_day_that_has_arrived_is_mentioned_until_it_is_accepted(driver, is_unskipped):
    late = (driver.source / "day_1.gz").rename(driver.source / "late")
    order.skip(driver.add(0), 1, "lost")
    order.skip(driver.line(), 3, "it is there, but has drifted")
    assert changes.arrived_days(driver.add(2)) == []
    late.rename(driver.source / "day_1.gz")
    (status,) = command("status", store=driver.store)["lines"]
    assert status["arrived_days"] == [1] and "is skipped in line main, but has" in status["to_do"]

    if is_unskipped:
        order.unskip(driver.line(), 1)
    backfill = Backfill(driver.settings(accept_changes=True))
    assert backfill.days_to_run() == [4]
    assert (backfill.finish()["arrived_days"], driver.line().stale) == ([], [])
    order.unskip(driver.line(), 1)
    assert Backfill(driver.settings()).days_to_run() == [1, 2, 4]


def test_days_are_chosen_by_date_too(driver):
    def chosen(days):
        return [day.number for day in list_days(driver.settings(days=days))]

    assert chosen("2015-02-16..2015-02-17, 4") == [1, 2, 4]
    for n in range(5):
        (driver.source / f"day_{n}.gz").rename(driver.source / f"2026-03-0{n + 1}.gz")
    assert chosen("2026-03-01,2026-03-03-2026-03-04") == [0, 2, 3]
    assert Backfill(driver.settings(days="2026-03-01..2026-03-02")).days_to_run() == [0, 1]
    refusals = {
        "2026-02-28": "before day 0, 2026-03-01",
        "2026-02-30": "YYYY-MM-DD",
        "2026-03-02..2026-03-01": "rising",
        "2026-03-01-3": "rising",
        "2026-03-01..9999-01-01": "days after day 0",
    }
    for days, reason in refusals.items():
        with pytest.raises(CriteoError, match=reason):
            chosen(days)
