"""A line that starts from a snapshot's model."""

import shutil
from datetime import timedelta

import pytest

from criteo_airflow.errors import CriteoError
from criteo_airflow.lines import promotion
from criteo_airflow.lines.summary import day_row, require_fresh
from criteo_airflow.manifests.dataset import DatasetManifest
from criteo_airflow.manifests.model import EarlierModels
from criteo_airflow.pipeline.backfill import Backfill
from criteo_airflow.pipeline.launch import plan_job
from criteo_airflow.storage import pointers
from criteo_airflow.storage.store import Store
from tests.daily.lines import Driver, ruinous_config, vocabulary_files
from tests.daily.test_models import true_auc
from tests.runners.running import command, preprocess
from tests.schemas import logs
from tests.training.in_process import train

pytestmark = pytest.mark.slow


def snapshot(driver, **flags):
    """Trains the model `month`, and returns it with its data set's figures."""
    made, store = preprocess(**driver.flags | flags), Store(str(driver.store))
    model = train(store, plan_job(driver.settings(), made["dataset"])[0])
    pointers.point_at(store, model, "month")
    return model, made


@pytest.fixture(scope="module")
def month(tmp_path_factory, five_days):
    driver = Driver(five_days, tmp_path_factory.mktemp("month"), workers=1)
    return driver, *snapshot(driver, days="0-2", min_count=3, max_vocab_size=100_000)


@pytest.fixture
def driver(month, tmp_path):
    store = shutil.copytree(month[0].store, tmp_path / "store")
    return Driver(month[0].source, store, workers=1, from_model="month")


def test_a_line_goes_on_from_the_snapshots_ids_weights_and_settings(driver, month):
    _, model, made = month
    assert Backfill(driver.settings()).days_to_run() == [2, 3, 4]
    line = driver.add(2, keep_days=1)
    assert (line.fixed.pinned["min_count"], line.fixed.pinned["max_vocab_size"]) == (3, 100_000)
    assert line.days[2].earlier == EarlierModels(previous=model.key, serving=model.key)
    model_dir = line.store.address(model.model_folder)
    assert line.days[2].next_day_auc == true_auc(line, model_dir, driver.source / "day_2.gz")
    old, new = (vocabulary_files(each["vocab_dir"]) for each in (made, day_row(line, 2)))
    assert old != new and all(map(bytes.startswith, new, old))
    assert all(len(set(tokens)) == len(tokens) for tokens in map(bytes.split, new))

    pointers.point_at(line.store, model.model_copy(update={"key": "newer"}), "month")
    assert promotion.roll_back(line) == line.fixed.snapshot.served
    assert driver.begin(3)[1].earlier.previous == model.key
    with pytest.raises(CriteoError, match="started with --from-model month"):
        driver.open(from_model="latest")


def test_the_snapshots_model_serves_if_the_first_days_is_refused(driver, month, tmp_path):
    line = driver.add(3, first_day="2015-02-18", config=ruinous_config(tmp_path))
    assert line.days[3].refused and line.serving.current.model == month[1].key
    require_fresh(line, timedelta(days=1))
    assert (
        "Line main needs the model" in command("delete", store=driver.store, model="month")["error"]
    )
    line.store.remove(month[1].folder)
    with pytest.raises(CriteoError, match=r"needs model 'month'.*the store has lost it"):
        driver.begin(4)


def test_what_cannot_go_on_from_a_snapshot_is_refused_before_the_line_exists(driver, month):
    refusals = [
        ({"from_model": "week"}, "has no model 'week'"),
        ({"min_count": 2}, "trained with --min-count 3"),
        ({"history": "C1"}, "trained with no --history"),
        ({"model": "dcn_v2"}, "trained with --model dlrm"),
        ({"schema": '{"label": "a", "features": {"b": "number"}}'}, "another --schema"),
    ]
    for flags, reason in refusals:
        with pytest.raises(CriteoError, match=reason):
            driver.open(**flags)
    store = Store(str(driver.store))
    dataset = DatasetManifest.get(store, month[1].dataset)
    dataset.model_copy(update={"recipe": "reference"}).publish(store)
    with pytest.raises(CriteoError, match="made with --recipe reference"):
        driver.open()
    store.remove(dataset.folder)
    with pytest.raises(CriteoError, match=r"its data set.* is gone"):
        driver.open()
    assert not (driver.store / "lines").exists()


def test_a_snapshot_gives_its_schema_dates_and_history(tmp_path):
    source = logs.write_days(tmp_path / "logs", [logs.day_of_logs(n, 1000) for n in range(4)])
    for n in range(4):
        (source / f"day_{n}.csv").rename(source / f"2024-03-0{n + 1}.csv")
    (schema := tmp_path / "schema.yaml").write_text(logs.SCHEMA)
    driver = Driver(source, tmp_path / "store", workers=1)
    model, made = snapshot(driver, schema=schema, history="user id,site+hour", days="0-2")
    for path in (schema, source / "2024-03-01.csv", source / "2024-03-02.csv"):
        path.unlink()
    line = driver.add(2, from_model="month")
    assert str(line.days[2].date) == "2024-03-03" and line.days[2].earlier.previous == model.key
    ours, theirs = (DatasetManifest.get(line.store, each.dataset) for each in (line.days[2], model))
    assert ours.history == theirs.history and line.days[2].next_day_auc > 0.6
    old, new = (logs.vocabulary(each, 1) for each in (made, day_row(line, 2)))
    assert new == old  # it has reached its max_size, and the day alone would rank it otherwise
