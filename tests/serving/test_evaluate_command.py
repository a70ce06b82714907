import gzip
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from sklearn.metrics import log_loss, roc_auc_score

from criteo_airflow.cli.main import main
from criteo_airflow.evaluation import importance, segments
from criteo_airflow.serving import scorer
from criteo_airflow.storage.store import Store
from tests.report.pages import command
from tests.schemas.logs import write_csv
from tests.serving.test_score_command import loaded

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _small_blocks_and_one_load(monkeypatch):
    monkeypatch.setattr(scorer, "Scorer", loaded)
    monkeypatch.setattr("criteo_airflow.readers.rows.BLOCK_ROWS", 128)


def assert_figures(found, labels, scores):
    labels, scores = np.array(labels, int), np.array(scores, float)
    assert (found["rows"], found["clicks"]) == (len(labels), labels.sum())
    loss = log_loss(labels, np.float32(scores), labels=[0, 1])
    assert found["log_loss"] == pytest.approx(loss, abs=1e-5)
    if 0 < labels.sum() < len(labels):
        assert found["auc"] == pytest.approx(roc_auc_score(labels, scores), abs=1e-4)
        assert found["calibration"] == pytest.approx(scores.sum() / labels.sum(), rel=1e-4)
    else:
        assert found["auc"] is None


def assert_segments(found, values, labels, scores):
    values, labels = np.array(values, object), np.array(labels)
    named = [each["value"] for each in found["segments"] if each["value"] is not None]
    assert sum(each["rows"] for each in found["segments"]) == len(values)
    for each in found["segments"]:
        own = ~np.isin(values, named) if each["value"] is None else values == each["value"]
        assert_figures(each, labels[own], scores[own])


@pytest.mark.parametrize(("by", "column"), [("C6", 19), ("I1", 1), ("country", 40)])
def test_criteos_rows_by_a_feature_or_any_other_column(
    served_model, raw_days, raw_rows, table, scores, tmp_path, by, column
):
    path, rows = raw_days[-1], [[*row, "ab"[n % 3 == 0]] for n, row in enumerate(raw_rows)]
    if by == "country":
        wider = table.append_column(by, pa.array(row[-1] for row in rows))
        pq.write_table(wider, path := tmp_path / "rows.parquet")
    found = command("evaluate", "--model", served_model, path, "--by", by)
    labels = [row[0] for row in rows]
    assert_figures(found, labels, scores)
    assert found["auc_interval"][0] < found["auc"] < found["auc_interval"][1]
    values = ["" if row[column] is None else str(row[column]) for row in rows]
    assert_segments(found, values, labels, scores)


@pytest.mark.parametrize("by", ["site", "hour", "request_id"])
def test_a_custom_schemas_rows_by_a_feature_a_time_or_an_id(custom, by):
    found = command("evaluate", "--model", custom.folder, custom.file, "--by", by)
    labels = [int(row["clicked"]) for row in custom.rows]
    assert_figures(found, labels, custom.scores)
    if by == "hour":
        assert {each["value"] for each in found["segments"]} == set(map(str, range(24)))
    else:
        assert_segments(found, [row[by] for row in custom.rows], labels, custom.scores)
    assert len(found["segments"]) == {"site": 10, "hour": 24, "request_id": 101}[by]


def test_common_values_are_found_among_more_than_are_counted(custom, tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "COUNTED_VALUES", 10)
    monkeypatch.setattr(segments, "MOST_SEGMENTS", 2)
    values = [f"once {n}" if n % 3 else "late" if n > 200 else "early" for n in range(300)]
    rows = [row | {"label": value} for row, value in zip(custom.rows, values, strict=True)]
    path = write_csv(tmp_path / "rows.csv", rows)
    found = command("evaluate", "--model", custom.folder, path, "--by", "label")["segments"]
    expected = [*Counter(values).most_common(2), (None, 200)]
    assert [(each["value"], each["rows"]) for each in found] == expected


@pytest.mark.parametrize("feature", ["price", "site", "user_id"])
def test_importance_finds_the_one_feature_that_varies_in_a_file_sorted_by_it(
    custom, tmp_path, monkeypatch, feature
):
    monkeypatch.setattr(importance, "SAMPLE_ROWS", 150)
    pair = [custom.rows[0] | {feature: value} for value in ("-40", "7")]
    path = write_csv(tmp_path / "pair.csv", pair)
    scores = command("score", "--model", custom.folder, path)["probabilities"]
    rows = [
        row | {"clicked": int(score == max(scores))}
        for row, score in zip(pair, scores, strict=True)
        for _ in range(256)
    ]
    path = write_csv(tmp_path / "rows.csv", rows)

    found = command("evaluate", "--model", custom.folder, path, "--importance")

    first, *others = found["importance"]
    assert (found["auc"], found["importance_rows"], len(others)) == (1, 150, 11)
    assert first["feature"] == feature and first["auc_drop"] == pytest.approx(0.5, abs=0.12)
    assert first["auc_drop_interval"][0] > 0 and first["log_loss_rise"] > 0
    assert all(each["auc_drop"] == each["log_loss_rise"] == 0 for each in others)


def test_it_is_kept_verified_and_cleaned_with_its_model(stocked, raw_days, tmp_path, monkeypatch):
    path = shutil.copy(raw_days[0], tmp_path / "rows.gz")
    words = ("evaluate", "--store", stocked, "--model", "first", path, "--by", "C6", "--importance")
    outputs, first = command("verify", "--store", stocked)["outputs"], command(*words)
    assert command("verify", "--store", stocked)["outputs"] == outputs + 1
    assert len(first["importance"]) == 39 and any(x["auc_drop"] for x in first["importance"])
    command("clean", "--store", stocked)
    with monkeypatch.context() as patch:
        patch.delattr(scorer, "Scorer")
        assert command(*words) == first
        shown = CliRunner().invoke(main, list(map(str, words))).stdout
    assert f"{first['auc']:.4f}" in shown and "Importance, on 1,500 rows" in shown

    [sketch] = stocked.glob("criteo_evaluations/*/sketch.bin")
    sketch.write_bytes(sketch.read_bytes()[::-1])
    assert "sketch.bin" in command("verify", "--store", stocked)["error"]
    command("verify", "--store", stocked, "--repair")
    assert command(*words) == first

    path.write_bytes(b"".join(gzip.decompress(path.read_bytes()).splitlines(True)[:100]))
    assert command(*words[:-1])["rows"] == 100
    shutil.rmtree(stocked / "criteo_models")
    assert "criteo_evaluations" in command("clean", "--store", stocked)["freed"]
    assert not list(stocked.glob("criteo_evaluations/*"))


def test_models_are_compared_on_a_file_whatever_their_test_rows(stocked, served_model, raw_days):
    both = (served_model, "first", "--store", stocked)
    assert "not tested on the same rows" in command("compare", *both)["error"]
    found = command("compare", *both, raw_days[-1])
    own, other = (command("evaluate", "--model", x, *both[2:], raw_days[-1]) for x in both[:2])
    assert found["auc_difference"] == own["auc"] - other["auc"]


def test_a_store_and_rows_in_a_bucket(stocked, raw_days, bucket):
    store = Store(bucket)
    for root in ("criteo_models", "criteo_vocab", "criteo_balanced", "pointers"):
        files = filter(Path.is_file, (stocked / root).rglob("*"))
        store.map(lambda x: store.write(str(x.relative_to(stocked)), x.read_bytes()), files)
    store.write("rows/day.gz", raw_days[0].read_bytes())

    for words, paths in (
        (("evaluate", "--model", "first", "--by", "C6"), ([f"{bucket}/rows"], raw_days[:1])),
        (("compare", "first", "cross"), ([], [])),
    ):
        found = command(*words, "--store", bucket, *paths[0])
        assert "error" not in found and found == command(*words, "--store", stocked, *paths[1])
    assert len(store.children("criteo_evaluations")) == 3


def test_bad_input_gets_a_message(custom, tmp_path):
    def error(path, *flags):
        return command("evaluate", "--model", custom.folder, path, *flags)["error"]

    unlabelled = [{k: v for k, v in row.items() if k != "clicked"} for row in custom.rows]
    assert "clicked" in error(write_csv(tmp_path / "unlabelled.csv", unlabelled))
    assert "country" in error(custom.file, "--by", "country")
    (tmp_path / "empty.csv").write_text(",".join(custom.rows[0]) + "\n")
    assert "no rows" in error(tmp_path / "empty.csv")
    assert "lies in no store" in command("compare", custom.folder, custom.folder)["error"]
