"""Folders and archives of logs that have their own columns."""

import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet
import pytest

from criteo_airflow.errors import BadInput
from tests.archives import tarred, zipped
from tests.schemas.test_infer_command import infer
from tests.schemas.test_reader import read, schema_of
from tests.sources.servers import Files, serving

SCHEMA = "label: y\nfeatures: {site: category, price: number}\n"


def rows(start, stop, labels=True):
    return [
        {**({"y": n % 3 // 2} if labels else {}), "site": f"s{n % 5}", "price": n / 4}
        for n in range(start, stop)
    ]


def saved(name, objects):
    if name.endswith("parquet"):
        pyarrow.parquet.write_table(pa.Table.from_pylist(objects), sink := io.BytesIO())
        return sink.getvalue()
    if "json" in name:
        return "".join(json.dumps(each) + "\n" for each in objects).encode()
    lines = [*([objects[0]] if name.endswith("csv") else []), *(x.values() for x in objects)]
    return "".join(",".join(map(str, line)) + "\n" for line in lines).encode()


def write(folder, files):
    for name, objects in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(saved(name, objects))
    return folder


@pytest.fixture
def run(command, tmp_path, store):
    def run(files, more=""):
        (schema := tmp_path / "schema.yaml").write_text(SCHEMA + more)
        source = write(tmp_path / "logs", files)
        return command("preprocess", source=source, schema=schema, store=store)

    return run


def by_hour(name):
    return {name.format(1 + n // 2, n % 2): rows(7 * n, 7 * n + 7) for n in range(6)}


def splits(*names):
    return dict(zip(names, [rows(0, 30), rows(30, 42), rows(42, 50)], strict=False))


UNLABELLED = "it has no labels"
FOLDERS = {
    "hourly": (by_hour("2026-12-0{}T0{}.csv"), 28, 14, None),
    "Hive": (by_hour("dt=2026-12-0{}/hour={}/part-0.parquet"), 28, 14, None),
    "Spark": (by_hour("part-000{}{}-ab-c000.csv"), 36, 6, None),
    "Spark's JSON": (by_hour("part-000{}{}-ab-c000.json"), 36, 6, None),
    "any names": (by_hour("export {}{}.csv"), 36, 6, None),
    "any partitions": (by_hour("shop={}/month={}/a.csv"), 36, 6, None),
    "any name, and a split": (splits("clicks.csv", "valid.csv"), 25, 5, "valid.csv"),
    "Hub": (
        splits(*(f"data/{each}-00000-of-00001.parquet" for each in ("train", "test"))),
        *(30, 12, None),
    ),
    "three files": (splits("train.jsonl", "test.jsonl", "valid.jsonl"), 30, 12, None),
    "three folders": (splits("train/a.csv", "test/a.csv", "valid/a.csv"), 30, 12, None),
    "valid alone": (splits("train/a.csv", "valid/a.csv"), 30, 12, None),
    "notes in JSON": (splits("day_0.csv", "day_1.csv", "day_1.json"), 30, 12, "day_1.json"),
    **{
        f"unlabelled test.{form}": (
            {f"train.{form}": rows(0, 42), f"test.{form}": rows(42, 50, labels=False)},
            *(36, 6, UNLABELLED),
        )
        for form in ("csv", "parquet", "json", "txt")
    },
}


@pytest.mark.parametrize("kind", FOLDERS)
def test_a_folder_gives_its_owners_days_and_splits(run, kind):
    files, train_rows, test_rows, left_out = FOLDERS[kind]
    result = run(files, "columns: [y, site, price]" * kind.endswith("txt"))
    assert (result["train_rows"], result["test_rows"]) == (train_rows, test_rows)
    assert result.get("validation_rows") == (8 if kind.startswith("three") else None)
    assert [left_out in each for each in result.get("left_out", [])] == [True] * bool(left_out)


def test_a_draft_goes_by_the_training_rows(tmp_path):
    done = infer(write(tmp_path, FOLDERS["unlabelled test.csv"][0]))
    assert "from 42 rows" in done.stdout


def test_a_bad_row_is_named_with_its_day_file_line_and_column(run):
    files = by_hour("dt=2026-12-0{}/hour={}/a.csv")
    files["dt=2026-12-02/hour=1/a.csv"][2]["price"] = "free"
    where = "dt=2026-12-02/hour=1/a.csv line 4: the column 'price' is \"free\", not a number"
    assert where in run(files)["error"]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_an_archive_gives_the_rows_of_its_data_file(name):
    schema, content = schema_of("site: category, price: number"), saved(name, rows(0, 20))
    files = {"LICENSE": b"Free", name: content}
    plain = read(schema, content)
    assert read(schema, zipped(files)) == read(schema, gzip.compress(tarred(files))) == plain


def test_the_first_rows_of_each_form_come_from_a_url(command, tmp_path, store):
    (schema := tmp_path / "schema.yaml").write_text(SCHEMA)
    text = saved("csv", rows(0, 200_000))
    with serving(Files()) as site:
        site.files["day_0"] = text
        site.files["day_1"] = zipped({"a.csv": saved("csv", rows(10, 90))})
        site.files["day_2"] = saved("jsonl", rows(100, 190))
        flags = {"schema": schema, "store": store, "days": "0-2", "max_rows_per_day": 50}
        result = command("preprocess", source=site.url + "/day_{day}", **flags)
    assert (result["train_rows"], result["test_rows"]) == (100, 50)
    [copy] = store.glob("criteo_raw/*/*-day_0")
    assert copy.stat().st_size < len(text) * 0.6


def test_nan_as_python_writes_it_in_json_is_missing():
    lines = saved("json", [{"y": 1, "a": float("nan"), "b": "NaN"}])
    found = read(schema_of("a: number, b: category"), lines)
    assert (found["a"], found["b"]) == ([None], ["NaN"])


def test_spaces_after_delimiters_are_padding_only_if_the_header_has_them():
    schema = schema_of("a: category, b: category")
    found = read(schema, 'y, a, b\n1, p, "q, r"\n0, " p", \n')
    assert (found["a"], found["b"]) == (["p", " p"], ["q, r", ""])
    assert read(schema, "y,a,b\n1, p,q\n")["a"] == [" p"]


def test_hashes_may_be_integers_only_if_they_spread_over_32_bits():
    schema, values = schema_of("h: hash"), [n * 2_654_435_761 % 2**32 for n in range(1, 40)]
    table = pa.table({"y": [0] * 39, "h": values})
    assert read(schema, table)["h"] == [f"{value:08x}" for value in values]
    with pytest.raises(BadInput, match="'h' holds decimal ids"):
        read(schema, table.set_column(1, "h", pa.array(range(1000, 1039))))


def test_trimmed_tabs_are_read_but_a_column_that_is_gone_is_refused():
    schema = schema_of("a: category, b: category")
    assert read(schema, "y\ta\tb\n" + "1\tp\n0\tp\tq\n" * 3)["b"] == ["", "q"] * 3
    with pytest.raises(BadInput, match=r"line 2: 2 column\(s\), not 3"):
        read(schema, "y\ta\tb\n" + "1\tq\n" * 6)
    with pytest.raises(BadInput, match="R's row names"):
        read(schema, "y\ta\tb\n1\t0\tp\tq\n2\t1\tp\tq\n")
