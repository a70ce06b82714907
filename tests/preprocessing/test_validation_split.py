from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import yaml

from criteo_airflow.formats.reader import read_shard
from criteo_airflow.manifests.dataset import select_dataset
from criteo_airflow.settings.data import Format
from criteo_airflow.storage.store import Store
from tests import obvious


def columns(store, split):
    opened = Store(str(store))
    dataset = select_dataset(opened)
    shards = dataset.split(split).shards
    return np.vstack([np.c_[b] for shard in shards for b in read_shard(opened, dataset, shard)])


@pytest.mark.parametrize("recipe", ["default", "reference"])
def test_it_is_whole_and_in_order_and_only_the_reference_counts_it(preprocess, days, recipe):
    result = preprocess(validation_days=1, recipe=recipe, keep_negatives=0.5, max_test_rows=7)

    counted = days[0] if recipe == "default" else [row for day in days for row in day]
    vocabs = obvious.vocabularies(counted, recipe)
    assert obvious.output_vocabularies(result) == vocabs
    assert obvious.output_rows(result, "validation") == obvious.transformed(days[1], vocabs)
    assert obvious.output_rows(result, "test") == obvious.transformed(days[2][:7], vocabs)
    assert result["train_rows"] + result["left_out_rows"] == result["validation_rows"] == 200
    garden = yaml.safe_load(Path(result["model_garden_yaml"]).read_text())
    assert garden["task"]["validation_data"]["input_path"] == result["validation_glob"]


@pytest.mark.parametrize("name", get_args(Format))
def test_its_rows_and_history_are_those_of_a_first_test_day(preprocess, store, name):
    preprocess(test_days=2, history="C1", format=name)
    expected = columns(store, "test")

    preprocess(validation_days=1, history="C1", format=name)

    assert (np.vstack([columns(store, "validation"), columns(store, "test")]) == expected).all()


def test_plan_status_and_verify_know_it(command, preprocess, source, store):
    assert command("plan", source=source, store=store, validation_days=1)["validation_rows"] > 0
    [shard] = obvious.output_files(preprocess(validation_days=1), "validation")
    assert command("status", store=store)["datasets"][0]["validation_rows"] == 200
    assert command("verify", store=store)["rows"] == 600

    Path(shard).write_bytes(Path(shard).read_bytes()[::-1])

    assert "validation/part-" in command("verify", store=store)["error"]


def test_none_gives_the_data_set_without_it(preprocess):
    assert preprocess(validation_days=0)["dataset"] == preprocess()["dataset"]


def test_a_day_must_be_left_to_train_on(preprocess):
    error = preprocess(validation_days=2)["error"]
    assert "--validation-days 2 and --test-days 1, no day is left to train on" in error
