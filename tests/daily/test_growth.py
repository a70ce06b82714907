"""A day stores only what it adds to the vocabulary, and no day's ids are lost."""

import os
import random
from pathlib import Path

import pytest

from criteo_airflow.errors import Damaged
from criteo_airflow.lines import order
from criteo_airflow.lines.summary import day_row
from criteo_airflow.maintenance.verifying import verify
from criteo_airflow.manifests.dataset import DatasetManifest
from criteo_airflow.manifests.plan import plan_day
from criteo_airflow.manifests.vocabulary import VocabularyManifest
from criteo_airflow.pipeline.commands import preprocess
from criteo_airflow.pipeline.jobs import JOBS, run_job
from criteo_airflow.sources.listing import list_days
from criteo_airflow.stages.fetch import fetch_days
from criteo_airflow.stages.values import rare
from criteo_airflow.stages.vocab import geometry
from criteo_airflow.stages.vocab.storing import whole_vocabulary
from tests.daily.lines import Driver
from tests.support import criteo_error, criteo_json

COMMON = 2000
SCHEMA = "label: y\nfeatures: {user: category, site: {type: category, hash_buckets: 9}}"


@pytest.fixture(params=["criteo", "custom"])
def driver(request, tmp_path):
    """Every day has the common values twice, and a few of many rare ones."""
    (source := tmp_path / "source").mkdir()
    flags = {"train": False, "workers": 1, "min_count": 2, "accept_drift": True, "keep_days": 1}
    for day in range(5):
        values = [*range(COMMON)] * 2 + random.Random(day).sample(range(COMMON, COMMON + 90), 30)
        if request.param == "criteo":
            rows = [f"{n % 2}" + "\t" * 14 + f"{n:x}" + "\t" * 25 for n in values]
        else:
            rows = ["y\tuser\tsite", *(f"{n % 2}\tuser {n}\t{n}" for n in values)]
        (source / f"day_{day}.tsv").write_text("\n".join(rows) + "\n")
    if request.param == "custom":
        (tmp_path / "schema.yaml").write_text(SCHEMA)
        flags["schema"] = str(tmp_path / "schema.yaml")
    return Driver(source, tmp_path / "store", max_vocab_size=10_000, **flags)


def ids_of(line, number):
    vocabulary = whole_vocabulary(line.store, line.days[number].vocabulary)
    files = [file for each in vocabulary.features for file in (each.file, each.hashes) if file]
    return [line.store.read(file.path) for file in files]


def stored_bytes(store):
    files = [*store.glob("criteo_vocab/**/*"), *store.glob("criteo_tallies/**/*")]
    return sum(file.stat().st_size for file in files if file.is_file() and file.suffix != ".json")


def test_a_day_adds_only_what_is_new_and_every_days_ids_can_be_had(driver):
    ids, sizes = [], []
    for number in range(4):
        ids.append(ids_of(line := driver.add(number), number))
        sizes.append(stored_bytes(driver.store))
    assert sizes[3] - sizes[1] < sizes[0] / 20 and len({each[0] for each in ids}) == 4
    assert Path(day_row(line, 2)["vocab_dir"], "feature_0_vocab").read_bytes() == ids[3][0]
    assert verify(line.store, 1)["removed"] == []

    given = criteo_json("vocabulary", "--store", driver.store, "--day", "2015-02-17")
    assert Path(given["vocab_dir"], "feature_0_vocab").read_bytes() == ids[2][0]
    assert [ids_of(line, number) for number in range(4)] == ids
    assert verify(line.store, 1)["removed"] == []
    driver.add(4)
    assert stored_bytes(driver.store) - sizes[3] < sizes[0] / 20


@pytest.mark.parametrize("driver", ["criteo"], indirect=True)
def test_recent_days_and_another_lines_last_day_stay_whole(driver, monkeypatch):
    monkeypatch.setattr("criteo_airflow.lines.expiry.WHOLE_VOCABULARY_DAYS", 2)
    driver.add(0, 1, line="other", keep_days=None)
    line = driver.add(0, 1, 2, 3, 4, keep_days=None)
    kept = [VocabularyManifest.get(line.store, day.vocabulary).kept for day in line.days.values()]
    assert kept == ["all", "all", "added", "ids", "all"]
    text = Path(day_row(line, 3)["vocab_dir"], "feature_0_vocab").read_text()
    assert text.count("\n") == line.days[3].vocab_sizes[0]
    assert "no day 9" in criteo_error("vocabulary", "--store", driver.store, "--day", 9)


@pytest.mark.parametrize("driver", ["criteo"], indirect=True)
def test_no_vocab_dir_is_given_whose_files_are_gone(driver):
    order.skip(driver.add(0, 1, 2), 2, "")
    assert [day_row(driver.line(), number)["vocab_dir"] for number in (0, 1)] == [None, None]
    ids = ids_of(driver.line(), 1)
    assert Path(day_row(driver.line(), 0)["vocab_dir"], "feature_0_vocab").read_bytes() == ids[0]


def test_a_redo_from_an_old_day_gives_the_ids_of_a_fresh_line(driver, tmp_path, monkeypatch):
    monkeypatch.setattr(rare, "REMEMBERED_DAYS", 2)
    monkeypatch.setattr(rare, "MAX_VALUES", 35)
    driver.add(0, 1, 2, 3)
    order.skip(driver.line(), 3, "")
    line = driver.add(4)
    monkeypatch.setattr("criteo_airflow.stages.rebalance.SHARD_ROWS", 2500)
    monkeypatch.setattr(geometry, "TASK_READS", 1)  # which makes it count in rounds
    fresh = Driver(**driver.flags | {"store": tmp_path / "fresh"})
    order.skip(fresh.add(0), 3, "")
    assert ids_of(fresh.add(1, 2, 4), 4) == ids_of(line, 4)
    assert not list(fresh.store.glob("criteo_tallies/*"))


def test_a_damaged_addition_is_found_and_rebuilt_even_from_a_touched_file(driver):
    ids = ids_of(driver.add(0, 1, 2), 2)
    line = driver.add(3)
    (driver.store / f"criteo_vocab/{line.days[1].vocabulary}/added/feature_0_text").write_text("1")
    with pytest.raises(Damaged, match="feature_0_text"):
        ids_of(line, 2)
    assert "feature_0_text" in verify(line.store, 1, repair=True)["removed"][0]
    with pytest.raises(Damaged, match="criteo backfill"):
        ids_of(line, 2)
    os.utime(driver.source / "day_1.tsv", (0, 0))
    assert ids_of(driver.add(1), 2) == ids


def test_a_snapshots_vocabulary_is_extended(driver):
    settings = driver.settings(days="0-1")
    snapshot = preprocess(settings)
    key = DatasetManifest.get(driver.open()[0].store, snapshot["dataset"]).vocabulary
    sizes = []
    for day in list_days(settings := driver.open()[1])[2:4]:
        plan = plan_day(settings, day, key)
        fetch_days(settings, [day])
        for job in list(JOBS)[:2]:
            run_job(job, plan)
        made = VocabularyManifest.get(plan.store, key := plan.vocabulary.key)
        sizes.append(made.sizes[0])
    text = plan.store.read(made.files[0].path)
    assert text.startswith(Path(snapshot["vocab_dir"], "feature_0_vocab").read_bytes())
    assert snapshot["vocab_sizes"][0] == sizes[0] < sizes[1] == len(set(text.splitlines()))


@pytest.mark.slow
@pytest.mark.parametrize("driver", ["custom"], indirect=True)
def test_an_old_days_data_set_is_made_again_in_a_bucket(driver, s3_bucket):
    driver = Driver(**driver.flags | {"store": s3_bucket})
    line = driver.add(0, 1)
    ids, shards = ids_of(line, 1), DatasetManifest.get(line.store, line.days[1].dataset).shards
    assert VocabularyManifest.get(driver.add(2).store, line.days[1].vocabulary).kept == "added"
    line = driver.add(1, redo=True, keep_days=None)
    assert DatasetManifest.get(line.store, line.days[1].dataset).shards == shards
    assert ids_of(line, 1) == ids and not line.stale
