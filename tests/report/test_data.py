"""The report of a store that has no model and no DAG run."""

import gzip
import json
import shutil

import matplotlib
import pytest

from criteo_airflow.storage.store import Store
from tests.report.pages import MARKUP, command, report

pytestmark = pytest.mark.slow

CHARTS = [
    "Rows per day",
    "Click rate per day",
    "Missing values",
    "Unknown tokens",
    "Vocabulary sizes",
    "Coverage and memory",
    "Time per stage",
    "Rows per second",
    "Bytes written",
    "Task times",
    "Shard sizes",
    "This run",
]
ROW = "1" + "\t" * 39 + "\n"


def rows_of(file):
    opener = gzip.open if file.suffix == ".gz" else open
    with opener(file, "rt") as lines:
        return [line.rstrip("\n").split("\t") for line in lines]


def test_it_opens_with_the_rows_and_the_sensors(store):
    page = report(store)
    assert (
        page.result["verdict"]
        == "Row counts, file sizes and sampled rows passed their checks. No model was trained."
    )
    assert "Rows out 18,000 Rows in 18,000 Train 12,000 Test 6,000 Set aside 0" in page.text
    assert "Vocab sensor passed" in page.text and "Output sensor passed" in page.text
    assert list(page.charts) == CHARTS


def test_validation_rows_are_counted(source, store):
    command("preprocess", "--source", source, "--store", store, "--validation-days", 1)
    text = report(store).text
    assert "Rows out 18,000 Rows in 18,000 Train 6,000 Validation 6,000 Test 6,000 Set" in text
    assert "6,000 training + 6,000 validation + 6,000 test rows out" in text


def test_the_figures_are_those_of_the_source(source, store):
    page, days = report(store), [rows_of(file) for file in sorted(source.glob("day_*"))]
    for number, rows in enumerate(days):
        assert f" {number} 6,000 {sum(row[0] == '1' for row in rows) / 6000:.3%} 0" in page.text

    tokens = [[int(row[14] or "0", 16) % 5_000_000 for row in rows] for rows in days]
    training, seen, kept = tokens[0] + tokens[1], set(), set()
    for token in training:
        (kept if token in seen else seen).add(token)
    missing = sum(row[14] == "" for rows in days for row in rows) / 18_000
    train, test = (sum(t not in kept for t in each) / len(each) for each in (training, tokens[2]))
    assert f"C1 {missing:.2%} {len(kept) + 1:,} {train:.2%} {test:.2%}" in page.text

    ids = sum(len(file.read_text().split()) for file in store.rglob("feature_*_vocab"))
    assert f" 2 {ids - 26:,} " in page.text and f"% {ids * 16 * 4 / 1000:,.1f} kB" in page.text


def test_it_loads_nothing_and_takes_its_colours_from_the_page(store, monkeypatch):
    monkeypatch.setitem(matplotlib.rcParams, "text.usetex", True)
    page = report(store)
    assert not any(map(page.has, ("script", "link", "img", "image")))
    values = [(name, value) for _, attributes in page.tags for name, value in attributes.items()]
    assert all(value.startswith("#") for name, value in values if name.endswith("href"))
    styles = " ".join(value for name, value in values if name == "style")
    assert "var(--main)" in styles and "#" not in styles


def test_it_reads_no_data(store, monkeypatch):
    read, opened = Store.read, []
    monkeypatch.setattr(Store, "read", lambda self, path: opened.append(path) or read(self, path))
    for method in ("open", "read_into", "listing"):
        monkeypatch.delattr(Store, method)
    assert list(report(store).charts) == CHARTS
    assert opened and all(
        path.endswith(("manifest.json", "run.json", "plan.json", "/latest")) for path in opened
    )


def test_cleaning_takes_nothing_from_it(store):
    before = report(store).charts
    assert command("clean", "--store", store)["freed_bytes"]
    assert report(store).charts == before


def test_a_store_in_a_bucket_gives_the_same_report(store, gcs_bucket, tmp_path):
    for file in [
        *store.glob("*/*/manifest.json"),
        *store.glob("pointers/*/*"),
        *store.glob("runs/*/*"),
    ]:
        Store(gcs_bucket).write(str(file.relative_to(store)), file.read_bytes())
    assert report(gcs_bucket, out=tmp_path / "bucket.html").charts == report(store).charts


def test_a_slow_task_is_named(store):
    (file,) = store.glob("criteo_balanced/*/manifest.json")
    manifest = json.loads(file.read_text())
    manifest["stages"]["vocab"]["task_seconds"]["C6"] = 90
    file.write_text(json.dumps(manifest))
    page = report(store)
    (warning,) = page.result["warnings"]
    assert warning.startswith("The vocab task C6 took 90 s") and warning in page.text


def test_file_names_and_rejected_lines_stay_text(tmp_path):
    source, store = tmp_path / "source", tmp_path / f"store{MARKUP}"
    source.mkdir()
    (source / f"{MARKUP}.txt").write_text(ROW * 20 + "<script>{{ 6 * 7 }}</script>\n")
    flags = ["--source", source / f"{MARKUP}.txt", "--store", store, "--max-bad-rows", 1]
    assert command("preprocess", *flags)["bad_rows"] == 1
    page = report(store)
    assert f"{MARKUP}.txt line 21" in page.text and "<script>{{ 6 * 7 }}</script>" in page.text
    assert not page.has("img") and not page.has("script")
    assert "Rows out 20 Rows in 21" in page.text and "1 row could not be read" in page.text

    command("clean", "--store", store)
    assert "until criteo clean " in report(store).text


def test_rows_past_the_limit_are_accounted_for(source, store):
    flags = ["--max-test-rows", 1000, "--recipe", "reference"]
    command("preprocess", "--source", source, "--store", store, *flags)
    page = report(store)
    assert "Rows out 13,000 Rows in 18,000" in page.text
    assert "Past --max-test-rows 5,000" in page.text
    assert page.charts["Unknown tokens"] == "No test row has one."


def test_a_store_without_run_records_is_reported_from_its_pointers(store):
    recorded = report(store)
    shutil.rmtree(store / "runs")
    page = report(store)
    assert page.result == recorded.result | {"run": None}
    assert list(page.charts) == CHARTS[:-1]


def test_a_store_without_run_records_or_a_data_set_shows_what_is_parsed(store):
    for folder in ("runs", "pointers", "criteo", "criteo_balanced"):
        shutil.rmtree(store / folder)
    page = report(store)
    assert page.result["status"] == "Unfinished" and "Rows parsed so far 18,000" in page.text
    assert "passed" not in page.text


def test_a_damaged_manifest_is_named(store):
    (file,) = store.glob("criteo_vocab/*/manifest.json")
    file.write_text("{")
    page = report(store)
    assert f"{file} is damaged" in page.text and "Rows per day" in page.charts
    assert "passed" not in page.result["verdict"]


def test_an_empty_store_says_how_to_start(tmp_path):
    store = tmp_path / "my store"
    assert "criteo demo" in command("report", "--store", store)["error"]
    store.mkdir()
    page = report(store)
    assert page.result["status"] == "Empty" and f"criteo demo --store '{store}'" in page.text


def test_mistakes_are_refused(store):
    assert "has no run" in command("report", "--store", store, "--run", "../x")["error"]
    assert "--out" in command("report", "--store", store, "--out", "gs://b/r.html")["error"]
