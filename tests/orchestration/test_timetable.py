"""The runs of a schedule that leaves out days."""

import pendulum
import pytest
from airflow.timetables.base import TimeRestriction

from criteo_airflow.airflow.timetable import RunForEachDay

ZONE = "America/Denver"  # its clocks change on 9 March and 2 November 2025
MONDAY = pendulum.datetime(2025, 3, 3, tz=ZONE)


def runs(timetable, count, earliest=MONDAY, catchup=True):
    timetable, last, found = RunForEachDay.deserialize(timetable.serialize()), None, []
    for _ in range(count):
        run = timetable.next_dagrun_info(
            last_automated_data_interval=last, restriction=TimeRestriction(earliest, None, catchup)
        )
        last = run.data_interval
        found.append((last.start.in_timezone(ZONE), run.run_after.in_timezone(ZONE)))
    return found


def test_monday_adds_the_weekend():
    found = runs(RunForEachDay("30 3 * * 1-5", ZONE), 8)
    assert [f"{day:%a} {start:%a %T}" for day, start in found] == [
        "Mon Tue 03:30:00",
        "Tue Wed 03:30:00",
        "Wed Thu 03:30:00",
        "Thu Fri 03:30:00",
        "Fri Mon 03:30:00",
        "Sat Mon 03:30:01",
        "Sun Mon 03:30:02",
        "Mon Tue 03:30:00",
    ]


@pytest.mark.parametrize(
    ("schedule", "most_days"),
    [("0 0 * * 0", 7), ("30 2 * * 0", 7), ("0 */6 * * 1-5", 3), ("0 0 1 * *", 31), (216_000, 3)],
)
def test_every_day_of_a_year_gets_one_run_once_it_is_over_and_in_order(schedule, most_days):
    days, starts = zip(*runs(RunForEachDay(schedule, ZONE, MONDAY.timestamp()), 365), strict=True)
    assert list(days) == [MONDAY.add(days=number) for number in range(365)]
    assert list(starts) == sorted(set(starts))
    waits = [(start.date() - day.date()).days for day, start in zip(days, starts, strict=True)]
    assert (min(waits), max(waits)) == (1, most_days)


@pytest.mark.parametrize(
    ("schedule", "now", "first"),
    [
        ("0 3 * * 1", "2025-03-12T12:00", "2025-03-03"),
        ("0 3 * * 1", "2025-03-10T02:00", "2025-02-24"),
        ("0 */6 * * 1-5", "2025-03-10T13:00", "2025-03-07"),
    ],
)
def test_without_catchup_it_starts_with_the_days_of_the_last_time(
    monkeypatch, schedule, now, first
):
    monkeypatch.setattr(pendulum, "now", lambda: pendulum.parse(now, tz=ZONE))
    ((day, _),) = runs(RunForEachDay(schedule, ZONE), 1, earliest=None, catchup=False)
    assert day.to_date_string() == first
