"""What `criteo preprocess` makes of copies, of splits and of downloads that do not parse."""

import gzip
import json

import pytest
from click.testing import CliRunner

from criteo_airflow.cli.main import main
from criteo_airflow.stages import rebalance
from tests.obvious import as_text, output_bytes, random_rows
from tests.sources.days import put
from tests.sources.servers import Fault, flipping, is_download

ROWS = [random_rows(21, seed) for seed in range(3)]
A, B, C = map(as_text, ROWS)


@pytest.fixture
def run(tmp_path):
    def preprocess(source, *flags):
        source = put(tmp_path / "source", source) if isinstance(source, dict) else source
        words = ["preprocess", "--json", "--source", source, "--store", tmp_path / "store", *flags]
        done = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
        return json.loads(done.stdout) | {"log": done.stderr}

    return preprocess


COPIES = {
    "day": ({"day_0": A, "day_1": B, "day_2": A}, "day_0", "day_2"),
    "part": ({"day_0/p": A, "day_0/p (1)": A, "day_1": B}, "day_0/p ", "day_0/p (1)"),
    "packed and reversed": (
        {"day_0": A, "day_1.gz": gzip.compress(as_text(ROWS[0][::-1], ","))},
        "day_0",
        "day_1.gz",
    ),
    "part across days": ({"day_0/a": A, "day_0/b": B, "day_1/c": C, "day_1/d": B}, "0/b", "1/d"),
    "joined parts": ({"day_0/a": A, "day_0/b": B, "day_1": A + B}, "day_0/a", "day_1"),
    "part of a table": ({"part-0": A, "part-1": B, "part-2": A}, "part-0", "part-2"),
}


@pytest.mark.parametrize(("files", "first", "second"), COPIES.values(), ids=COPIES)
def test_a_copy_is_refused_on_every_run(run, tmp_path, monkeypatch, files, first, second):
    monkeypatch.setattr(rebalance, "SHARD_ROWS", 8)  # so that files and shards overlap
    error = run(files)["error"]
    assert first in error.replace(",", " ") and second in error and "the same" in error
    assert run(tmp_path / "source")["error"] == error

    for path in (tmp_path / "store").glob("criteo_raw_sharded/*/manifest.json"):
        record = json.loads(path.read_text())
        for holder, name in [
            (record, "fingerprints"),
            *((s, "hash_sum") for s in record["shards"]),
        ]:
            del holder[name]
        path.write_text(json.dumps(record))
    assert run(tmp_path / "source")["error"] == error
    assert not list((tmp_path / "store").glob("criteo_balanced"))


def test_tiny_and_empty_parts_may_be_equal(run):
    one, empty = as_text(ROWS[2][:1]), gzip.compress(b"")
    files = {"day_0/a": A, "day_0/b": one, "day_0/c": one, "day_0/d.gz": empty}
    assert run(files | {"day_1/a": B, "day_1/b.gz": empty})["train_rows"] == 23


def test_a_single_file_may_repeat_itself(run, tmp_path):
    assert run(put(tmp_path, {"rows": A * 7}) + "/rows")["test_rows"] == 21


def test_the_parts_of_a_table_are_cut_like_a_single_file(run, tmp_path):
    whole = run(put(tmp_path, {"rows": A + B + C}) + "/rows")
    parts = run({"part-00000-x.csv": A, "part-00001-x.csv": B, "part-00002-x.csv": C})
    assert output_bytes(parts) == output_bytes(whole)


def test_a_validation_split_beside_a_test_split_is_a_third_split(run, tmp_path):
    result = run({"train/a": A, "valid/a": as_text(ROWS[1][:9]), "test/a": as_text(ROWS[2][:6])})
    assert (result["train_rows"], result["validation_rows"], result["test_rows"]) == (21, 9, 6)
    assert "left_out" not in result

    result = run(tmp_path / "source", "--validation-days", 0)
    assert (result["train_rows"], result["test_rows"]) == (21, 6)
    assert "validation_rows" not in result
    assert result["left_out"][0].startswith("valid/ (") and "valid/ (" in result["log"]


def test_a_test_file_without_labels_is_named_and_not_used(run):
    result = run({"train.txt": A, "test.txt": as_text(row[1:] for row in ROWS[1])})
    assert (result["train_rows"], result["test_rows"]) == (18, 3)
    assert result["left_out"] == ["test.txt (it has no labels)"]


def test_a_stored_parse_that_kept_only_the_clicks_is_not_used(run, tmp_path):
    clicks = as_text(["1", *row[1:]] for row in ROWS[0])
    assert run({"day_0": clicks + b"stray\n", "day_1": B}, "--max-bad-rows", 99)["train_rows"] == 21
    # As an earlier release left a day whose labels were -1 and 1.
    for path in (tmp_path / "store").glob("criteo_raw_sharded/*/manifest.json"):
        record = json.loads(path.read_text())
        record["rejected"] = [file | {"rows": 60} for file in record["rejected"]]
        path.write_text(json.dumps(record))

    error = run(tmp_path / "source", "--max-bad-rows", 99)["error"]
    assert "leaves only clicks in day 0" in error


def without_a_tab(seen, answer):
    reply = answer(seen)
    reply.body = reply.body[:2000] + reply.body[2000:].replace(b"\t", b"x", 1)
    return reply


@pytest.mark.parametrize(("pack", "spoil"), [(bytes, without_a_tab), (gzip.compress, flipping)])
def test_a_download_that_does_not_parse_is_fetched_again(run, site, pack, spoil):
    site.files = {"day_0": pack(A), "day_1": B}
    site.faults.append(Fault(spoil, when=lambda seen: is_download(seen) and "0" in seen.path))

    assert "day_0" in run(site.url + "/day_{day}")["error"]
    assert run(site.url + "/day_{day}")["train_rows"] == 21
