"""A line's terms, staleness, skipping and expiry."""

import gzip
import os
from datetime import date

import pytest

from criteo_airflow.errors import BadInput, CriteoError, NothingToDo
from criteo_airflow.lines import order
from criteo_airflow.lines.line_settings import open_line
from criteo_airflow.lines.summary import day_row
from criteo_airflow.manifests.dataset import DatasetManifest, select_dataset
from criteo_airflow.pipeline.backfill import Backfill
from criteo_airflow.stages import rebalance
from tests.daily.lines import files_of, rewrite, vocabulary_files


def vocabulary_of(line, number):
    return vocabulary_files(day_row(line, number)["vocab_dir"])


def test_each_vocabulary_starts_with_the_previous_one(driver):
    line = driver.add(0, 1, 2)
    for number in (1, 2):
        old, new = vocabulary_of(line, number - 1), vocabulary_of(line, number)
        assert old != new and all(map(bytes.startswith, new, old))
    dataset = DatasetManifest.get(line.store, line.days[2].dataset)
    assert (line.days[2].figures.rows, dataset.train.rows, dataset.test.rows) == (1000, 950, 50)
    with pytest.raises(CriteoError, match="no data set yet"):
        select_dataset(line.store)


def test_settings_that_change_what_ids_mean_are_refused_but_a_new_line_takes_them(driver):
    driver.add(0, min_count=3)
    changes = {
        "max_vocab_size": 1000,
        "min_count": 2,
        "history": "C2",
        "history_windows": "3",
        "max_rows_per_day": 10,
        "first_date": "2020-01-01",
        "first_day": 1,
        "source": "generated",
        "train": True,
    }
    for name, value in changes.items():
        with pytest.raises(CriteoError, match=f"--{name.replace('_', '-')}.*start a new line"):
            open_line(driver.settings(**{name: value}))
    line = driver.add(1)
    assert DatasetManifest.get(line.store, line.days[1].dataset).min_count == 3
    assert list(driver.add(3, line="other", first_day="2015-02-18", min_count=2).days) == [3]


def test_line_settings_do_not_bind_before_the_first_day_is_finished(driver):
    finish = driver.prepare(0, min_count=3)
    open_line(driver.settings(min_count=4))
    with pytest.raises(CriteoError, match="other settings meanwhile"):
        finish()
    assert driver.add(0, min_count=5).fixed.pinned["min_count"] == 5


def test_dated_logs_keep_their_numbers_when_the_earliest_day_is_removed(driver):
    for n in range(5):
        (driver.source / f"day_{n}.gz").rename(driver.source / f"2026-03-0{n + 1}.gz")
    driver.add(0)
    (driver.source / "2026-03-01.gz").unlink()
    assert Backfill(driver.settings()).days_to_run() == [1, 2, 3, 4]
    assert driver.add(1).days[1].date == date(2026, 3, 2)


def test_rerunning_a_day_changes_nothing_even_if_its_file_was_touched(driver):
    before = driver.add(0, 1)
    files = files_of(driver.store)
    with pytest.raises(NothingToDo):
        driver.add(0)
    assert files_of(driver.store) == files

    os.utime(driver.source / "day_0.gz", (0, 0))
    with pytest.raises(NothingToDo):
        driver.add(0)
    assert [day.identity for day in driver.line().current.values()] == [
        day.identity for day in before.days.values()
    ]
    assert Backfill(driver.settings(days="0-1")).days_to_run() == []


def test_a_changed_day_makes_later_ones_stale_until_they_are_redone(driver):
    driver.add(0, 1, 2, 3)
    rewrite(driver.source / "day_1.gz", lambda rows: rows[:900])
    line = driver.add(1)
    assert line.stale == [2, 3]
    assert "--days 2-3" in line.staleness
    assert "Backfill from 2015-02-17 to 2015-02-18" in line.staleness
    with pytest.raises(CriteoError, match=r"day 2 .* is stale.*--days 2-4"):
        driver.add(4)

    line, fresh = driver.add(2, 3), driver.add(0, 1, 2, 3, line="fresh")
    assert not line.stale and line.days[3].vocabulary == fresh.days[3].vocabulary


def test_a_day_is_not_recorded_if_the_one_before_changed_meanwhile(driver):
    driver.add(0)
    finish = driver.prepare(1)
    rewrite(driver.source / "day_0.gz", lambda rows: rows[:900])
    driver.add(0)
    with pytest.raises(CriteoError, match="earlier day changed"):
        finish()
    assert list(driver.line().days) == [0]


def test_a_day_that_never_comes_is_skipped_on_purpose(driver):
    late = (driver.source / "day_1.gz").rename(driver.source / "late")
    with pytest.raises(CriteoError, match=r"Day 1 .* is not at .*criteo skip .* --day 1"):
        Backfill(driver.settings()).days_to_run()
    order.skip(driver.line(), 1, "lost")
    assert Backfill(driver.settings()).days_to_run() == [0, 2, 3, 4]
    assert list(driver.add(0, 2).current) == [0, 2]

    late.rename(driver.source / "day_1.gz")
    order.unskip(driver.line(), 1)
    assert (driver.line().next_day, driver.line().stale) == (1, [2])


def test_a_day_that_fails_to_parse_ahead_fails_only_its_own_run(driver):
    rewrite(driver.source / "day_1.gz", lambda rows: [["7", *row[1:]] for row in rows])
    with Backfill(driver.settings(train=True)).parsing(1) as start:
        assert isinstance(start().exception(), BadInput)
    driver.add(0)
    with pytest.raises(BadInput, match="day_1"):
        driver.add(1)


def test_a_backfill_that_leaves_out_earlier_days_is_refused(driver):
    with pytest.raises(CriteoError, match=r"day 0 .* not started.*--days 0-2.*--first-day 2"):
        Backfill(driver.settings(days="2-3")).days_to_run()


def test_history_features_reach_back_to_the_lines_earlier_days(driver):
    line = driver.add(0, 1, 2, history="C2")
    history = DatasetManifest.get(line.store, line.days[2].dataset).history
    assert history.days == [(day.number, day.key) for day in line.days.values()]


def test_keep_days_spares_what_another_line_uses(driver):
    def datasets():
        return {each.key for each in DatasetManifest.all(driver.line().store)}

    driver.add(0, line="other")
    line = driver.add(0, 1, 2, 3, keep_days=2)
    assert datasets() == {line.days[n].dataset for n in (0, 2, 3)}
    assert Backfill(driver.settings(days="0-3")).days_to_run() == []
    assert all(vocabulary_of(line, 1))
    Backfill(driver.settings(days="0-3", keep_days=1)).finish()
    assert datasets() == {line.days[n].dataset for n in (0, 3)}


def test_what_a_repair_removed_is_rebuilt_and_leaves_nothing_stale(driver):
    line = driver.add(0, 1, 2)
    line.store.remove(f"criteo_vocab/{line.days[1].vocabulary}")
    assert Backfill(driver.settings(days="0-2")).days_to_run() == [1, 2]
    line = driver.add(1)
    assert not line.stale and line.is_done(1)


def unpack_and_cut_anew(path, monkeypatch):
    """As a large file is cut into other shards once it is packed or unpacked."""
    path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
    path.unlink()
    monkeypatch.setattr(rebalance, "SHARD_ROWS", 300)


def test_a_day_in_other_shards_has_not_changed(driver, monkeypatch):
    driver.add(0, 1, 2)
    unpack_and_cut_anew(driver.source / "day_1.gz", monkeypatch)
    with pytest.raises(NothingToDo):
        driver.add(1)
    assert Backfill(driver.settings(days="0-2")).days_to_run() == []


@pytest.mark.parametrize("redo", [False, True])
def test_rebuilding_a_touched_day_leaves_nothing_stale(driver, redo):
    before = driver.add(0, 1, 2)
    ids = vocabulary_of(before, 1)
    before.store.remove(f"criteo_vocab/{before.days[1].vocabulary}")
    os.utime(driver.source / "day_1.gz", (0, 0))
    line = driver.add(1, redo=redo)
    assert not line.stale and line.is_done(1) and vocabulary_of(line, 1) == ids
    assert driver.add(3).next_day == 4
