"""Models with history, trained in this process."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from criteo_airflow.manifests.dataset import select_dataset
from criteo_airflow.pipeline.launch import plan_job
from criteo_airflow.settings import Settings
from criteo_airflow.stages.shuffle.partitioner import _held_out
from criteo_airflow.storage.store import Store
from criteo_airflow.training.batches import evaluation_batches
from criteo_airflow.training.listing import model_rows
from tests import obvious
from tests.daily.lines import Driver
from tests.serving.servers import post, serving
from tests.training.in_process import train

pytestmark = pytest.mark.slow

KEYS = "C1,C3xC9"


def trained(store, **flags):
    opened = Store(str(store))
    return train(opened, plan_job(Settings(store=opened.url, **flags), None)[0])


def evaluated(store, model, dataset=None):
    """What a finished model's checkpoint gives for a data set's test rows."""
    from criteo_airflow.training.comparison import EarlierModel

    opened = Store(str(store))
    dataset = select_dataset(opened, dataset)
    [rows] = evaluation_batches(opened, dataset, 1000)
    return EarlierModel(opened, model, dataset).predict(rows)


def scores(model_dir, file):
    from criteo_airflow.serving.scorer import Scorer

    return np.concatenate(list(Scorer(str(model_dir)).score_file(str(file))))


def test_a_model_alone_scores_raw_rows_as_on_the_last_day_with_test_rows(
    preprocess, store, source, days, tmp_path
):
    preprocess(history=KEYS, days="0-1")
    # One training day has no history, so the test day's must not reach untrained weights.
    assert trained(store).metrics.normalized_entropy < 1.1
    (source / "day_4").write_bytes(obvious.as_text(days[0][1:]))  # a whole copy would be refused
    preprocess(history=KEYS, history_windows="1,2", test_days=3, max_test_rows=250)
    model = trained(store)
    expected = evaluated(store, model.key)
    assert [row["history"] for row in model_rows(Store(str(store)))] == [
        "C1,C3xC9 over 7,30 days",
        "C1,C3xC9 over 1,2 days",
    ]
    moved = shutil.move(store / model.model_folder, tmp_path / "moved")
    shutil.rmtree(store)
    assert scores(moved, source / "day_3")[:100] == pytest.approx(expected[150:], abs=1e-6)
    # The day before had other tables, which the comparison above can tell apart.
    assert np.abs(scores(moved, source / "day_2") - expected[:150]).max() > 1e-4

    with serving("--model", moved, "--port", 0) as (_, url):
        body = obvious.as_text([row[1:] for row in days[3][:100]], ",")
        served = post(f"{url}/invocations", body, Accept="text/csv").text.split()
    assert list(map(float, served)) == pytest.approx(expected[150:], abs=1e-6)


def test_the_stock_trainer_takes_the_wider_rows(preprocess, store, source, days):
    from sklearn.metrics import log_loss

    result = preprocess(history=KEYS)
    config = yaml.safe_load(Path(result["model_garden_yaml"]).read_text())
    assert config["task"]["model"]["num_dense_features"] == 13 + 12
    model = trained(store, trainer="stock")
    scored = scores(store / model.model_folder, source / "day_3")
    labels = [int(row[0]) for row in days[3]]
    assert log_loss(labels, np.float32(scored)) == pytest.approx(model.metrics.log_loss, abs=1e-6)


def test_a_line_learns_its_history_from_the_second_day_on(source, store):
    from criteo_airflow.training.comparison import EarlierModel

    line = Driver(source, store, history=KEYS, max_vocab_size=1000, accept_drift=True).add(0, 1)
    first, second = line.days.values()
    dataset = select_dataset(line.store, second.dataset)
    [rows] = evaluation_batches(line.store, dataset, 1000)
    without = rows._replace(dense=rows.dense * (np.arange(25) < 13).astype(np.float32))
    changes = [
        np.abs(model.predict(rows) - model.predict(without)).max()
        for model in (EarlierModel(line.store, day.model, dataset) for day in (first, second))
    ]
    assert changes[0] == 0 and 0 < changes[1] < 0.1

    [folder] = (store / "criteo_models" / second.model).glob("*/model/saved_model.pb")
    held_out = evaluated(store, second.model, second.dataset)
    scored = scores(folder.parent, source / "day_1")
    assert scored[_held_out(0, len(scored))] == pytest.approx(held_out, abs=1e-6)
