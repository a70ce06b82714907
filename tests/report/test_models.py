"""The report of what `criteo train` and `criteo backfill` leave."""

import json
import shutil

import pytest

from criteo_airflow.manifests.model import ModelManifest
from criteo_airflow.report.loading import latest
from criteo_airflow.report.standing import scores_of
from criteo_airflow.storage.store import Store
from criteo_airflow.training import evaluations
from criteo_airflow.training.differences import evaluate
from tests.report.pages import Page, command, report
from tests.support import criteo_json
from tests.training.scores import scored

pytestmark = pytest.mark.slow


def change(store, result, **fields):
    file = store / "criteo_models" / result["model_key"] / "manifest.json"
    manifest = json.loads(file.read_text())
    manifest["metrics"] |= fields.pop("metrics", {})
    file.write_text(json.dumps(manifest | fields))


def test_the_model_stands_beside_the_baseline_and_the_previous_one(trained):
    store, first, second = trained
    page = report(store)
    assert (
        f"This model {second['auc']:.4f} {second['log_loss']:.4f} "
        f"Baseline 0.5000 {second['baseline_log_loss']:.4f} "
        f"Previous: first {first['auc']:.4f} {first['log_loss']:.4f}"
    ) in page.text
    assert "criteo train" in page.text and "Vocab sensor passed 26 vocabularies" in page.text
    assert {"Learning curve", "ROC", "Calibration", "The store's models"} <= page.charts.keys()
    assert f"first DLRM {first['auc']:.4f}" in page.text and "interaction=dot" in page.text


def retest(store, result, skill, seed=0, rows_seed=0):
    """As if the model had scored other rows, with so much skill."""
    opened = Store(str(store))
    tested = evaluate([scored(20_000, 0.1, skill, seed, rows_seed)], 0.1)
    change(store, result, metrics=tested.metrics.model_dump())
    evaluations.publish(opened, ModelManifest.get(opened, result["model_key"]), tested)
    return tested.metrics.auc


@pytest.mark.parametrize(
    ("skill", "finding", "tone"),
    [
        (0.9, "The model is better than the previous one: its AUC is {:.4f} higher", "good"),
        (0.7, "The model is worse than the previous one: its AUC is {:.4f} lower", "warn"),
        (0.8, "The model cannot be told apart from the previous one", "good"),
        (0.01, "The model does not beat the baseline.", "warn"),
    ],
)
def test_the_headline_says_better_only_beyond_chance(trained, skill, finding, tone):
    store, first, second = trained
    gain = retest(store, second, skill, seed=1) - retest(store, first, 0.8, seed=2)
    page = report(store)
    assert abs(gain) > 0.0001 and finding.format(abs(gain)) in page.result["verdict"]
    assert ("header", {"class": tone}) in page.tags
    assert f"Minus the previous one, with 95% intervals: AUC {gain:+.4f} (" in page.text


def test_the_other_models_of_a_sweep_are_not_its_previous_one(trained):
    store, first, second = trained
    data = latest(Store(str(store)))
    assert scores_of(data)[-1].name == "Previous: first"
    data.run.result["sweep"] = [{"models": [first]}, {"models": [second]}]
    assert scores_of(data)[-1].name == "Baseline"


def test_rows_of_one_class_give_no_verdict(trained):
    store, _, second = trained
    change(store, second, metrics={"auc": None, "calibration": None, "roc": []})
    assert "has no AUC" in report(store).result["verdict"]


def test_models_of_different_test_rows_are_not_ranked(trained):
    store, first, second = trained
    retest(store, first, 0.5, rows_seed=1)
    retest(store, second, 0.9)
    page = report(store)
    assert page.result["verdict"].endswith("The model beats the baseline.")
    assert "tested on other rows" in page.text


def test_the_report_names_the_command_that_makes_a_missing_evaluation(trained):
    store, first, second = trained
    before = report(store).result["verdict"]
    shutil.rmtree(store / "criteo_evaluations")
    page, words = report(store), ("compare", second["model_key"], first["model_key"])
    assert "has not been compared with the previous one" in page.result["verdict"]
    assert f"criteo {' '.join(words)} --store {store}" in page.text
    command(*words, "--store", store)
    assert report(store).result["verdict"] == before


def test_a_newer_data_set_does_not_take_the_credit_for_an_older_model(source, trained):
    store, *_ = trained
    command("preprocess", "--source", source, "--store", store, "--seed", 5)
    page = report(store)
    assert "No model was trained" in page.result["verdict"] and "ROC" not in page.charts
    assert "The store's models" in page.charts


def test_a_model_outlives_its_data_set(trained):
    store, _, second = trained
    shutil.rmtree(store / "criteo_balanced")
    page = report(store)
    assert f"Test AUC {second['auc']:.4f}" in page.text and "passed" not in page.result["verdict"]


def test_a_line_shows_its_days_and_each_run_leaves_a_report(source, tmp_path):
    store = tmp_path / "store"
    days = criteo_json("backfill", "--source", source, "--store", store, "--days", "0-1")["days"]
    page, ids = report(store), [sum(day["vocab_sizes"]) for day in days]
    assert "The model of day 1 was" in page.result["verdict"] and "Next-day AUC" in page.charts
    assert page.charts["Vocabulary growth"] == f"From {ids[0]:,} to {ids[1]:,} ids."
    assert f"6,000 {ids[1]:,} {days[1]['auc']:.4f} {days[1]['held_out_auc']:.4f}" in page.text

    left = [Page(file.read_text()) for file in sorted(store.glob("runs/*/report.html"))]
    assert len(left) == 2
    assert all(f"The model of day {day} was" in each.text for day, each in enumerate(left))
