"""Days come from the time column where the files' names give none."""

import math
import random
from datetime import date, timedelta

import pandas as pd
import pytest

from criteo_airflow.errors import CriteoError, NothingToDo
from criteo_airflow.manifests.dataset import DatasetManifest
from criteo_airflow.manifests.dates import stray_dates
from criteo_airflow.manifests.plan import Plan
from criteo_airflow.manifests.runs import RunRecord
from criteo_airflow.pipeline.backfill import Backfill
from criteo_airflow.pipeline.commands import run_one_job
from criteo_airflow.settings import Settings
from criteo_airflow.stages import rebalance
from criteo_airflow.stages.shards import codec
from criteo_airflow.storage.store import Store
from tests.daily.lines import Driver
from tests.schemas import logs

FIRST = logs.FIRST_DAY.date()
SIZES = {0: 120, 1: 80, 4: 150, 9: 100}


def shuffled(sizes):
    """`views` is a row's place in the file."""
    rows = [row for day, count in sizes.items() for row in logs.day_of_logs(day, count)]
    random.Random(0).shuffle(rows)
    return [row | {"views": str(n)} for n, row in enumerate(rows)]


def on_day(rows, *days):
    dates = [str(FIRST + timedelta(day)) for day in days]
    return [row for row in rows if row["ts"][:10] in dates]


def places(rows):
    return sorted(int(row["views"]) for row in rows)


@pytest.fixture(autouse=True)
def _several_shards(monkeypatch):
    monkeypatch.setattr(rebalance, "SHARD_ROWS", 128)


@pytest.fixture
def rows():
    return shuffled(SIZES)


@pytest.fixture
def source(tmp_path, rows):
    return logs.write_csv(tmp_path / "clicks.csv", rows)


@pytest.fixture
def made(preprocess, schema, store):
    """Preprocesses, and returns the data set's days and the places of each split's rows."""

    def run(**flags):
        result = preprocess(schema=schema, **flags)
        assert "error" not in result, result
        splits = (logs.output_rows(store, result, split) for split in ("train", "test"))
        train, test = (sorted(round(math.expm1(row["views"])) for row in own) for own in splits)
        return DatasetManifest.get(Store(str(store)), result["dataset"]).days, train, test

    return run


@pytest.mark.parametrize("most", [None, 90])
def test_unsorted_rows_fall_into_days_with_gaps(made, rows, most):
    days, train, test = made(**{"max_rows_per_day": most} if most else {})
    own = {day: on_day(rows, day)[:most] for day in SIZES}
    assert (train, test) == (places(own[0] + own[1] + own[4]), places(own[9]))
    assert [(d.number, d.date, d.rows, d.clicks, d.missing[0], d.missing[2]) for d in days] == [
        (
            day,
            FIRST + timedelta(day),
            len(each),
            sum(row["clicked"] == "1" for row in each),
            sum(row["price"] in ("", "NA") for row in each),
            sum(row["site"] == "" for row in each),
        )
        for day, each in own.items()
    ]


def test_the_vocabulary_counts_only_the_rows_that_are_trained_on(preprocess, schema, rows):
    result = preprocess(schema=schema, days="0,4-9", max_rows_per_day=40)
    counts = logs.counts_of(on_day(rows, 0)[:40] + on_day(rows, 4)[:40], "user id")
    frequent = {value for value, count in counts.items() if count >= 3}
    assert set(logs.vocabulary(result, 1)[1:]) == frequent


def test_days_and_test_rows_can_be_chosen(made, preprocess, schema, rows):
    _, train, test = made(days="1-9", test_days=2, max_test_rows=160)
    assert (train, test) == (
        places(on_day(rows, 1)),
        places(on_day(rows, 4) + on_day(rows, 9)[:10]),
    )
    error = preprocess(schema=schema, days="0-10")["error"]
    assert "days 0-9 (2024-03-01 to 2024-03-10), but --days asks for day 10" in error
    assert "no day is left to train on" in preprocess(schema=schema, test_days=4)["error"]


def test_validation_days_come_before_the_test_days(preprocess, schema, store, rows):
    result = preprocess(schema=schema, validation_days=2)
    for split, days in {"train": [0], "validation": [1, 4], "test": [9]}.items():
        views = (round(math.expm1(row["views"])) for row in logs.output_rows(store, result, split))
        assert sorted(views) == places(on_day(rows, *days))


def test_many_days_read_each_shard_once_and_test_on_a_twentieth(made, source, monkeypatch):
    logs.write_csv(source, rows := shuffled(dict.fromkeys(range(0, 2000, 2), 2)))
    reads, read_whole = [], codec.read_whole
    monkeypatch.setattr(codec, "read_whole", lambda *given: reads.append(read_whole(*given)))
    days, train, test = made()
    assert (len(days), len(train)) == (1000, 1900)
    assert test == places(on_day(rows, *range(1900, 2000)))
    assert len(reads) <= 2 * math.ceil(2000 / 128)


@pytest.mark.parametrize("sizes", [{3: 350}, {3: 347, 4: 3}, {2: 3, 3: 347}])
def test_one_day_is_cut_by_position(made, source, sizes):
    logs.write_csv(source, rows := shuffled(sizes))
    days, train, test = made()
    in_order = sorted(rows, key=lambda row: row["ts"][:10])
    assert (len(days), train, test) == (7, places(in_order[:300]), places(in_order[300:]))


@pytest.mark.parametrize("stray", ["1970-01-01", "2099-12-31"])
def test_a_stray_time_is_a_bad_row(made, preprocess, schema, source, rows, stray):
    logs.write_csv(source, [*rows, rows[0] | {"ts": f"{stray}T00:00:00"}])
    error = preprocess(schema=schema)["error"]
    assert f"1 row(s) of clicks.csv, the column 'ts' has a time on {stray}" in error
    days, _, test = made(max_bad_rows=1, test_days=1)
    assert ([day.number for day in days], test) == (list(SIZES), places(on_day(rows, 9)))
    assert sum(day.bad_rows for day in days) == 1


def test_a_long_gap_between_many_rows_is_not_stray():
    assert not stray_dates({date(2001, 1, 1): 20, date(2020, 1, 1): 900, date(2020, 12, 1): 1})


def test_a_rerun_is_cached_after_cleaning(preprocess, command, schema, store):
    first = preprocess(schema=schema)
    command("clean", store=store)
    assert preprocess(schema=schema) == first
    assert not list(store.glob("criteo_raw_sharded/*"))
    assert preprocess(schema=schema, test_days=2)["test_rows"] == 250
    assert command("verify", store=store)["removed"] == []


def test_parts_share_their_days_and_a_copied_part_is_refused(
    made, preprocess, schema, store, rows, tmp_path
):
    folder = tmp_path / "table"
    for n, part in enumerate([rows[:200], rows[200:]]):
        logs.write_csv(folder / f"part-{n}.csv", part)
    assert made(source=folder)[2] == places(on_day(rows, 9))
    [run] = RunRecord.all(opened := Store(str(store)))
    assert (store / run.plan_path).read_text().count('"address"') == 2
    assert [len(day.files) for day in Plan.read(opened, run.plan_path).days] == [2] * 4
    logs.write_csv(folder / "part-2.csv", rows[:200])
    assert "part-2.csv holds the same 200 rows" in preprocess(schema=schema, source=folder)["error"]


def test_the_jobs_run_one_at_a_time(preprocess, schema, source, store):
    settings = Settings.load({"source": str(source), "schema": str(schema), "store": str(store)})
    with pytest.raises(Exception, match=r"Run rebalance\.py first"):
        run_one_job("vocab", settings)
    done = [run_one_job(job, settings) for job in ("rebalance", "vocab", "apply", "reshard")]
    assert not any(each["cached"] for each in done)
    assert done[-1]["output"].endswith(preprocess(schema=schema)["dataset"])


def test_hourly_files_keep_the_days_of_their_names(made, rows, tmp_path):
    for n, name in enumerate(["2025-01-01/hour=08", "2025-01-01/hour=09", "2025-01-02/hour=00"]):
        logs.write_csv(tmp_path / f"hours/dt={name}/part-0.csv", rows[150 * n :][:150])
    days, _, test = made(source=tmp_path / "hours")
    assert [day.date for day in days] == [date(2025, 1, 1), date(2025, 1, 2)]
    assert test == places(rows[300:])


def test_history_follows_the_calendar_across_gaps(preprocess, schema, store, rows):
    result = preprocess(schema=schema, history="site", history_windows="5,8")
    given = logs.output_rows(store, result, "test")
    for window, days in ((5, [4]), (8, [1, 4])):
        counts = logs.counts_of(on_day(rows, *days), "site")
        found = [round(math.expm1(row[f"site_{window}d_impressions"])) for row in given]
        assert found == [counts[row["site"]] for row in on_day(rows, 9)]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_feast_has_the_real_dates(preprocess, schema, store, rows, tmp_path):
    from feast import FeatureStore

    from criteo_airflow.feast import entity_frame

    result = preprocess(schema=schema, history="site", feast=tmp_path / "repo")
    feast = FeatureStore(result["feast_repo"])
    service = feast.get_feature_service(result["feast_service"])
    frame = entity_frame(service, pd.DataFrame(on_day(rows, 9)), "2024-03-10")
    joined = feast.get_historical_features(frame, service).to_df().sort_values("event_timestamp")
    given = [row["site_7d_impressions"] for row in logs.output_rows(store, result, "test")]
    assert joined["site_7d_impressions"].tolist() == given
    assert min(given) > 0


def test_a_backfill_reads_a_lines_days_from_the_times_and_a_dag_run_alone_refuses(
    schema, store, rows, tmp_path
):
    source = logs.write_csv(tmp_path / "clicks.csv", rows)
    flags = {"schema": str(schema), "history": "site", "accept_drift": True}
    driver = Driver(source, store, train=False, workers=1, **flags)
    with pytest.raises(CriteoError, match=r"Give each day its own file.*`criteo backfill`"):
        driver.open()
    assert not (store / "lines").exists()
    assert Backfill(driver.settings()).days_to_run() == list(SIZES)
    line = driver.add(0, 1, 4)
    day = DatasetManifest.get(line.store, line.days[4].dataset).summary(line.store)
    given = [row for split in ("train", "test") for row in logs.output_rows(store, day, split)]
    assert sorted(round(math.expm1(row["views"])) for row in given) == places(on_day(rows, 4))
    assert line.days[4].date == FIRST + timedelta(4) and line.next_day == 9

    logs.write_csv(source, rows + logs.day_of_logs(10, 90) + logs.day_of_logs(2, 90))
    backfill = Backfill(driver.settings())
    assert backfill.days_to_run() == [0, 1, 4, 9, 10] and backfill.finish()["arrived_days"] == [2]
    with pytest.raises(NothingToDo):
        driver.add(1)
    assert driver.add(9, 10).next_day == 11


def test_plan_says_that_the_days_are_not_known_yet(command, schema, source, store):
    result = command("plan", source=source, schema=schema, store=store, test_days=30)
    assert result["days"] is None
    assert "not known until the rows are read" in result["note"]
