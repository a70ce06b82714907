"""What a day asks of a bucket, however many days its line and its source have."""

import shutil
from datetime import date, timedelta

import pytest
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends

from criteo_airflow.errors import Damaged
from criteo_airflow.lines import availability, order
from criteo_airflow.lines.availability import Availability
from criteo_airflow.lines.line import Line
from criteo_airflow.lines.source import Source
from criteo_airflow.manifests.line import Skip, now
from criteo_airflow.pipeline.backfill import Backfill
from criteo_airflow.sources.listing import list_source
from criteo_airflow.storage.store import Store
from tests.cloud_servers import new_s3_bucket
from tests.daily.lines import Driver

FIRST_DATE = date(2020, 1, 1)


def line_with(days, server, five_days):
    """Day 0 is real. The others are copies of its record, without an index, or are skipped."""
    bucket = new_s3_bucket(server)

    def put(path, content):  # far quicker than a request
        s3_backends[DEFAULT_ACCOUNT_ID]["aws"].put_object(bucket[5:], path, content)

    for number in range(days + 1):
        rows = (five_days / f"day_{number // days}.gz").read_bytes()
        folder = f"logs/dt={FIRST_DATE + timedelta(number)}"
        put(f"{folder}/part-0.gz", rows)
        put(f"{folder}/_SUCCESS", b"")
    flags = {"train": False, "workers": 1, "max_vocab_size": 100_000}
    driver = Driver(f"{bucket}/logs", f"{bucket}/store", **flags)
    day, source = driver.add(0).days[0], Source(driver.settings(), FIRST_DATE)
    for number in range(1, days):
        if number % 10 == 5:
            record, folder = Skip(reason="lost"), "skipped"
        else:
            own = {"number": number, "source_key": source.day(number).key, "identity": str(number)}
            record = day = day.model_copy(update=own | {"follows": day.identity})
            folder = "days"
        put(f"store/lines/main/{folder}/{number:05}.json", record.model_dump_json().encode())
    return driver


def requests_of_the_next_day(driver, proxy):
    number = driver.open()[0].next_day
    with proxy.watching() as sensors:
        line, settings = driver.open()
        assert availability.look(line, settings, number, Availability(), is_scheduled=True).day
        assert order.awaited(driver.line(), number, now(), timedelta(0)) is None
    with proxy.watching() as tasks:
        assert driver.add(number).next_day == number + 1
    return len(sensors), len(tasks)


@pytest.mark.slow
def test_day_1000_makes_about_as_many_requests_as_day_10(s3_proxy, five_days):
    short, long = (line_with(days, s3_proxy.address, five_days) for days in (10, 1000))
    with s3_proxy.watching() as first_backfill:
        assert Backfill(long.settings()).days_to_run() == [1000]
    assert len(first_backfill.to(r"/\d{5}\.json")) <= 1000 and len(first_backfill) < 1050

    short.line().save_indexes()  # as its days' own runs would have
    early, late = (requests_of_the_next_day(each, s3_proxy) for each in (short, long))
    assert late[0] <= early[0] + 5 and late[1] <= early[1] + 15

    with s3_proxy.watching() as backfill:
        assert Backfill(long.settings()).days_to_run() == []
    assert len(backfill) < 50


def test_a_bucket_that_is_listed_at_once_gives_the_days_of_a_folder(bucket, driver, tmp_path):
    paths = ["dt=2020-01-01/hour=9/a.gz", "dt=2020-01-01/hour=10/a.gz", "dt=2020-01-02/_SUCCESS"]
    paths += ["dt=2020-01-02/a.gz", "dt=2020-01-03/a.gz.part", "dt=2020-01-03_old.bak", "x/a.gz"]
    listings = []
    for source in (str(tmp_path / "logs"), f"{bucket}/logs"):
        for path in paths:
            Store(source).write(path, b"0")
        listing = list_source(driver.settings(source=source))
        days = [
            ([file.address.removeprefix(source) for file in day.files], day.unfinished)
            for (day,) in listing.days.values()
        ]
        listings.append((days, listing.days[1][0].has_success_marker, listing.left_out))
    assert listings[0] == listings[1] and len(listings[0][0]) == 3


def test_an_index_that_is_behind_damaged_or_copied_changes_no_answer(driver, tmp_path):
    line, folder = driver.add(0, 1, 2), driver.store / "lines" / "main"
    line.put(1, line.days[1].model_copy(update={"expired": True}))
    (folder / "days" / "00002.json").unlink()
    expected = {0: line.days[0], 1: line.days[1].model_copy(update={"expired": True})}
    assert driver.line().days == expected
    copy = shutil.copytree(driver.store, tmp_path / "copy")
    assert Line.get(Store(str(copy)), "main").days == expected
    (folder / "days.index.json").write_text("{")
    assert driver.line().days == expected

    driver.line().save_indexes()
    (folder / "days" / "00000.json").write_text("{")
    with pytest.raises(Damaged, match=r"00000\.json"):
        assert driver.line().days
