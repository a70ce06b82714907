"""A store that release f69e4d3 wrote must open, whole, in every later release.

That commit made format_1.tar.xz with these commands, where SMALL stands for `--source generated
--max-rows-per-day 600 --max-vocab-size 1000`, and each had `--config small.yaml`:

    criteo run SMALL --name first
    criteo train --model dcn_v2 --name cross
    criteo backfill SMALL --days 0-2 --history C6,C9xC13 --history-windows 1,2

scores.json holds what it gave each model for rows.tsv. The archive is never made again.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support import criteo, criteo_json, released_store

SMALL = ("--source", "generated", "--max-rows-per-day", 600, "--max-vocab-size", 1000)


@pytest.fixture
def store(tmp_path):
    return released_store(tmp_path)


def files_in(store, *folders):
    found = (path for folder in folders for path in store.glob(f"{folder}/**/*"))
    return {path: path.read_bytes() for path in found if path.is_file()}


def line_in(store):
    [line] = criteo_json("status", "--store", store)["lines"]
    return line


def named(rows, name):
    [row] = [row for row in rows if name in row["name"].split(", ")]
    return row


def test_it_is_verified_and_listed_whole(store):
    checked = criteo_json("verify", "--store", store)
    status = criteo_json("status", "--store", store)

    assert checked["outputs"] == len(list(store.glob("criteo*/*/manifest.json")))
    assert checked["rows"] == (4 + 3) * 600
    assert named(status["datasets"], "first")["train_rows"] == 1800
    assert named(status["models"], "cross")["model"] == "dcn_v2"
    [line] = status["lines"]
    assert [day["state"] for day in line["days"]] == ["current"] * 3
    assert (line["serving_day"], line["next_day"]) == (2, 3)


@pytest.mark.slow
def test_its_runs_are_reported(store, tmp_path):
    snapshot, *_, last_day = sorted(path.name for path in (store / "runs").iterdir())
    out = ("report", "--store", store, "--out", tmp_path / "report.html")

    assert criteo_json(*out, "--run", snapshot)["status"].startswith("Succeeded")
    latest = criteo_json(*out)

    assert latest["run"] == last_day
    assert "day 2 was promoted" in latest["verdict"]


def test_the_same_settings_find_its_data_set_and_its_models(store):
    status = criteo_json("status", "--store", store)
    before = files_in(store, "criteo_balanced/*/train", "criteo_models")
    train = ("train", "--store", store, "--config", store.parent / "small.yaml")

    dataset = criteo_json("preprocess", "--store", store, *SMALL)["dataset"]
    model = criteo_json(*train, "--model", "dcn_v2")["model_key"]

    assert dataset == named(status["datasets"], "first")["key"]
    assert model == named(status["models"], "cross")["key"]
    assert files_in(store, "criteo_balanced/*/train", "criteo_models") == before


@pytest.mark.slow
def test_a_new_model_is_trained_on_its_data_set(store):
    model = criteo_json("train", "--store", store, "--dataset", "first", "--name", "second")

    assert model["eval_rows"] == 600
    assert len(criteo_json("status", "--store", store)["models"]) == 3


@pytest.mark.slow
def test_its_models_give_the_same_scores(store):
    from criteo_airflow.serving.scorer import Scorer

    expected = json.loads((store.parent / "scores.json").read_text())
    folders = [path.parent for path in store.glob("criteo_models/*/*/saved_model.pb")]

    assert len(folders) == len(expected) == 5
    for folder in folders:
        blocks = Scorer(str(folder)).score_file(str(store.parent / "rows.tsv"))
        scores = np.concatenate(list(blocks))
        np.testing.assert_allclose(scores, expected[folder.parent.name], rtol=1e-5)


@pytest.mark.slow
def test_its_line_takes_another_day_and_redoes_none(store):
    before = line_in(store)
    outputs = files_in(store, "criteo_balanced", "criteo_models", "criteo_vocab")

    criteo_json("backfill", "--store", store)

    after = line_in(store)
    assert after["days"][:3] == before["days"]
    assert (after["next_day"], after["stale_days"]) == (4, [])
    assert after["days"][3]["auc"] is not None  # of the old model, from its checkpoint
    assert len(list(store.glob("criteo_models/*/manifest.json"))) == 6
    assert all(path.read_bytes() == content for path, content in outputs.items())
    old, new = (Path(day["vocab_dir"], "feature_0_vocab").read_text() for day in after["days"][2:])
    assert new.startswith(old)


def test_its_line_is_rolled_back(store):
    rollback = ("rollback", "--store", store, "--reason")
    served = [criteo_json(*rollback, reason)["serving_day"] for reason in ("Too high.", "Still.")]

    assert served == [1, 0]
    assert "Too high." in criteo("status", "--store", store).stdout
    assert line_in(store)["stale_days"] == []


def test_cleaning_it_frees_only_intermediates(store):
    lasting = ("criteo_balanced", "criteo_models", "criteo_vocab", "criteo_history", "lines")
    before, line = files_in(store, *lasting), line_in(store)

    freed = criteo_json("clean", "--store", store)["freed"]

    assert freed.keys() == {"criteo_raw", "criteo_raw_sharded", "criteo"}
    assert files_in(store, *lasting) == before
    assert line_in(store) == line
    criteo_json("verify", "--store", store)


def test_cleaning_it_deletes_the_other_attempts_at_a_finished_model(store):
    before = files_in(store, "criteo_models")
    attempt = next(store.glob("criteo_models/*/*/checkpoint"))
    shutil.copytree(attempt, attempt.parents[1] / "00000000" / "checkpoint")

    criteo_json("clean", "--store", store)

    assert files_in(store, "criteo_models") == before
