import csv
import json
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from criteo_airflow.cli.commands.score import command
from criteo_airflow.lines.line import Line
from criteo_airflow.manifests.choice import select_model
from criteo_airflow.readers.rows import read_rows
from criteo_airflow.schema import Feature, Schema
from criteo_airflow.serving import scorer
from criteo_airflow.storage.store import Store
from tests.schemas.logs import write_csv
from tests.serving.any_schema import assert_close

pytestmark = pytest.mark.slow

IDS = ["18446744073709551615", "007", "NA", "", 'a,"b"\nc', " 7.0"]
loaded = cache(scorer.Scorer)


@pytest.fixture(autouse=True)
def _small_blocks_and_one_load(monkeypatch):
    monkeypatch.setattr(scorer, "Scorer", loaded)
    monkeypatch.setattr("criteo_airflow.readers.rows.BLOCK_ROWS", 128)


def score(model, *args):
    words = ["--model", model, "--json", *map(str, args)]
    return json.loads(CliRunner().invoke(command, words, catch_exceptions=False).stdout)


def written(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pydict()
    with path.open(newline="") as file:
        return {name: list(cells) for name, *cells in zip(*csv.reader(file), strict=True)}


@pytest.fixture
def rows(custom):
    """Without labels."""
    return [
        {k: v for k, v in row.items() if k != "clicked"} | {"request_id": IDS[n % len(IDS)]}
        for n, row in enumerate(custom.rows)
    ]


@pytest.fixture
def folder(rows, tmp_path):
    """As Spark and the Hub leave theirs."""
    write_csv(tmp_path / "rows/day=2/part-2.csv", rows[:100])
    lines = "".join(json.dumps(row) + "\n" for row in rows[100:200])
    (tmp_path / "rows/day=2/part-10.json").write_text(lines)
    (tmp_path / "rows/day=10").mkdir()
    pq.write_table(pa.Table.from_pylist(rows[200:]), tmp_path / "rows/day=10/0-of-1.parquet")
    for name in ("_SUCCESS", "README.md", "dataset_info.json", "day=2/.part-2.csv.crc"):
        (tmp_path / "rows" / name).write_text("no rows")
    return tmp_path / "rows"


@pytest.mark.parametrize("name", ["scores.parquet", "scores.csv"])
def test_kept_columns_are_written_unchanged(custom, folder, rows, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    result = score(custom.folder, folder, "--keep", "request_id,user id,price", "--out", name)
    assert result == {"rows": len(rows), "out": name}
    found = written(tmp_path / name)
    assert_close(np.array(found.pop("probability"), float), custom.scores)
    assert found == {k: [row[k] for row in rows] for k in ("request_id", "user id", "price")}


def test_a_folder_in_a_bucket_is_scored_into_it(custom, folder, bucket):
    store = Store(bucket)
    for path in filter(Path.is_file, folder.rglob("*")):
        store.write(f"rows/{path.relative_to(folder)}", path.read_bytes())
    assert_close(score(custom.folder, f"{bucket}/rows/")["probabilities"], custom.scores)
    score(custom.folder, f"{bucket}/rows", "--out", f"{bucket}/rows.parquet")
    assert_close(
        pq.read_table(pa.BufferReader(store.read("rows.parquet")))["probability"], custom.scores
    )


@pytest.mark.parametrize("keep", [[], ["--keep", "I1"]])
def test_a_buckets_file_is_fetched_once(served_model, table, scores, bucket, proxy, tmp_path, keep):
    content = write_csv(tmp_path / "rows.csv", table.to_pylist()).read_bytes()
    Store(bucket).write("rows.csv", content)
    with proxy.watching() as traffic:
        score(served_model, f"{bucket}/rows.csv", *keep, "--out", out := tmp_path / "out.parquet")

    assert_close(written(out)["probability"], scores)
    assert traffic.fetched <= 1.05 * len(content)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_columns_are_kept_beside_criteos_rows(served_model, table, scores, tmp_path, kind):
    ids = [IDS[n % 3] for n in range(len(table))]
    table, path = table.append_column("request_id", pa.array(ids)), tmp_path / f"rows.{kind}"
    if kind == "csv":
        write_csv(path, table.to_pylist())
    else:
        pq.write_table(table, path)
    out = tmp_path / "scores.parquet"
    assert score(served_model, path, "--keep", "request_id", "--out", out)["rows"] == len(ids)
    assert written(out)["request_id"] == ids
    assert_close(written(out)["probability"], scores)
    if kind == "csv":
        path.write_text(path.read_text() + "," * 40 + "\n")
        assert "cannot be" in score(served_model, path, "--keep", "label", "--out", out)["error"]


def test_a_folder_of_criteos_days_is_scored_in_order(served_model, raw_days, scores):
    found = score(served_model, raw_days[0].parent)
    assert found["rows"] == 3 * len(scores)
    assert_close(found["probabilities"][-len(scores) :], scores)


def test_a_late_fault_leaves_the_old_file(custom, folder, rows, tmp_path):
    (out := tmp_path / "out/scores.parquet").parent.mkdir()
    out.write_text("old")
    last, flags = folder / "day=10/z", ["--keep", "request_id", "--out", out]
    write_csv(last, [rows[0] | {"price": "free"}])
    assert "z line 2: the column 'price'" in score(custom.folder, folder, *flags)["error"]
    pq.write_table(pa.Table.from_pylist([rows[0] | {"request_id": 7}]), last)
    assert "'request_id' holds int64" in score(custom.folder, folder, *flags)["error"]
    assert [each.read_text() for each in out.parent.iterdir()] == ["old"]


def test_what_cannot_be_done_is_refused(custom, folder, tmp_path):
    file, out = shutil.copy(custom.file, tmp_path / "rows.csv"), tmp_path / "scores.csv"
    (tmp_path / "link.csv").symlink_to(file)
    (tmp_path / "empty").mkdir()
    (folder.parent / "busy").mkdir()
    (folder.parent / "busy/a.csv.part").touch()
    for args, message in [
        ([file, "--out", file], "over the input"),
        ([tmp_path / "link.csv", "--out", file], "over the input"),
        ([folder, "--out", folder / "scores.csv"], "into its folder"),
        ([file, "--keep", "site"], "Add --out"),
        ([file, "--out", tmp_path / "scores.txt"], "ends in .parquet or .csv"),
        ([file, "--keep", "probability", "--out", out], "Leave it out"),
        ([file, "--keep", "request", "--out", out], "Did you mean 'request_id'"),
        ([tmp_path / "empty"], "holds no file"),
        ([tmp_path / "busy"], "still being written"),
        ([tmp_path / "nothing"], "not a file"),
    ]:
        assert message in score(custom.folder, *args)["error"]
    assert not out.exists()
    assert file.read_bytes() == Path(custom.file).read_bytes()


def test_a_file_without_rows_gives_a_file_without_scores(custom, rows, tmp_path):
    (file := tmp_path / "rows.csv").write_text(",".join(rows[0]) + "\n")
    out = tmp_path / "scores.parquet"
    assert score(custom.folder, file, "--keep", "site", "--out", out)["rows"] == 0
    assert written(out) == {"site": [], "probability": []}


@pytest.mark.parametrize("text", ["a,1,2\nb,0,3\n", "a,2\nb,3\n"])
def test_a_file_without_a_header_needs_no_label(tmp_path, text):
    (file := tmp_path / "rows").write_text(text)
    schema = Schema("y", (Feature("x", "number"),), columns=("id", "y", "x"))
    assert next(read_rows(str(file), schema, needs_label=False)).dense.tolist() == [[2, 3]]


def test_a_model_is_chosen_by_its_name_or_its_line(stocked):
    expected = json.loads(stocked.with_name("scores.json").read_text())
    rows, store = stocked.with_name("rows.tsv"), Store(str(stocked))
    named = score("cross", "--store", stocked, rows)["probabilities"]
    assert named == pytest.approx(expected[select_model(store, "cross").key], rel=1e-5)
    served = score("", "--store", stocked, "--line", "main", rows)["probabilities"]
    assert served == pytest.approx(expected[Line.get(store, "main").days[2].model], rel=1e-5)
