import os
import re
import subprocess
import sys
from datetime import date

import pytest

from criteo_airflow.errors import BadInput, CriteoError
from criteo_airflow.sources.listing import list_days, list_source
from criteo_airflow.urls import without_secrets
from tests.sources.days import put, settings_for, text

STRAYS = [
    "_SUCCESS",
    ".day_0.crc",
    "day_0.crc",
    "README.md",
    "day_1.gz.md5",
    ".DS_Store",
    "a.json.tmp",
]


def names(source, **settings):
    days = list_days(settings_for(source, **settings))
    return {day.number: [f.address.removeprefix(f"{source}/") for f in day.files] for day in days}


@pytest.mark.parametrize(
    "days",
    [
        {9: ["day_9.gz"], 10: ["day_10"], 11: ["Day-11.csv.zst"]},
        {0: ["day_0/part-2", "day_0/part-10"], 1: ["day_1/hour=1/a", "day_1/hour=2/a"]},
        {0: ["day_0-00000-of-00002", "day_0-00001-of-00002"], 1: ["day_1_part1.gz"]},
        {0: ["train/day_0"], 1: ["train/day_1"], 2: ["test/day_2"]},
        {
            0: ["criteo_raw/train/day_0"],
            1: ["criteo_raw/train/day_1"],
            2: ["criteo_raw/test/day_0"],
        },
        {0: ["train/a.tsv", "train/b.tsv"], 1: ["test/a.tsv"]},
        {13: ["data/day=2015-02-28/a.parquet"], 14: ["data/day=2015-03-01/a.parquet"]},
        {0: ["day=2024-12-31/a"], 1: ["day=2025-01-01/a"]},
        {0: ["dt=20240229/000000_0"], 1: ["dt=20240301/000000_0"]},
        {0: ["2026-12-01T09.tsv", "2026-12-01T12.tsv"], 1: ["2026-12-02T00.tsv"]},
        {0: ["2026-12-01T09:00:00Z.gz", "2026-12-01T09:30:00Z.gz"]},
        {0: ["day_0_hour=9/a", "day_0_hour=10/a"], 1: ["day_1_h00.gz", "day_1_h01.gz"]},
        {0: ["day_0/a-1-of-2", "day_0/a-2-of-2", "day_0/b-0-of-1"]},
        {0: ["day_0-of-24"], 1: ["day_1-of-24"]},
        {0: ["train.csv"], 1: ["test.csv"]},
        {0: ["data/train-00000-of-00001.parquet"], 1: ["data/test-00000-of-00001.parquet"]},
        {0: ["train/a"], 1: ["validation/a"]},
    ],
    ids=lambda days: next(iter(days.values()))[0],
)
def test_layouts_are_recognised_and_stray_files_ignored(tmp_path, days):
    files = [name for each in days.values() for name in each]
    folder = files[0].rpartition("/")[0] or "."
    put(tmp_path, [*files, *(f"{folder}/{stray}" for stray in STRAYS), "notes.txt", "store/day_3"])

    assert list(names(tmp_path).items()) == list(days.items())


@pytest.mark.parametrize(
    ("files", "without"),
    [
        (["train/a", "valid/a", "test/a"], [0, 1]),
        (["train/day_0", "val/day_0", "val/day_1", "test/day_0", "test/day_1"], [0, 1, 2]),
        (["train/day_0", "dev/day_1", "test/a"], [0, 1]),
        (["train/day_0", "val/day_1", "test/day_2"], [0, 2]),
        (["train/2026-12-01", "val/2026-12-02", "test/2026-12-03"], [0, 2]),
    ],
)
def test_validation_days_lie_between_the_others_unless_they_are_left_out(tmp_path, files, without):
    source, others = put(tmp_path, files), [name for name in files if name.startswith("t")]

    assert names(source) == {number: [name] for number, name in enumerate(files)}
    assert [day.is_validation for day in list_days(settings_for(source))] == [
        name not in others for name in files
    ]
    assert names(source, validation_days=0) == {
        number: [name] for number, name in zip(without, others, strict=True)
    }


def test_buckets_are_listed_like_folders(bucket):
    source = put(
        f"{bucket}/logs", ["day=2015-02-15/a", "day=2015-02-16/a", "day=2015-02-16/_SUCCESS"]
    )
    put(f"{bucket}/logs-old", ["day_0"])

    assert names(source) == {0: ["day=2015-02-15/a"], 1: ["day=2015-02-16/a"]}
    assert len(list_days(settings_for(f"{source}/day=2015-02-15/a"))) == 7
    with pytest.raises(CriteoError, match="does not exist"):
        names(f"{bucket}/elsewhere")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["day_0", "day_2", "day_3"], "missing day_1.*--days 0,2-3"),
        (["day=2015-02-15/a", "day=2015-02-17/a"], "missing day=2015-02-16"),
        (["day_0", "day_0.gz"], "twice, as day_0 and day_0.gz"),
        (["day_0", "day=2015-02-15/a"], "twice"),
        (["day_0/a.tsv", "day_0/a.parquet"], "twice, as .*a.parquet and .*a.tsv"),
        (["train/day_0", "train/day_1", "test/day_1"], "twice, as train/day_1 and test/day_1"),
        (["train/day_0", "train/day_2", "test/day_1"], "test/day_1 comes before train/day_2"),
        (["day_0/_SUCCESS"], "day_0/ is empty"),
        ({"day_0": b""}, "day_0 is empty"),
        ({"day_0/a.gz": b"", "day_0/b.gz": b"rows"}, "a.gz is empty"),
        (["day=2015-02-30/a"], "real date"),
        (["day_0_a", "day_0_b"], "twice.* If they hold different rows, name them part-0"),
        (["train/2026-12-01T00", "test/2026-12-01T12"], "twice.*a day of its own"),
        (["day_0-00000-of-00003", "day_0-00002-of-00003"], "day_0-00001-of-00003 is missing"),
        (["train/part-0-of-2.gz", "test/a"], "train/part-1-of-2 is missing"),
        (["day_0/p-1-of-3", "day_0/p-3-of-3"], "p-2-of-3 is missing"),
        (["part-00001-of-00002"], "part-00000-of-00002 is missing"),
        (["day_0/p-0-of-1", "day_0/p-0-of-2", "day_0/p-1-of-2"], "parts of 1 with parts of 2"),
        (["day_0", "day_2.gz.crdownload"], "day_2.gz.crdownload shows that a download has not"),
        (["day_0/a.tsv.part", "day_0/b.tsv"], "day_0/a.tsv.part shows"),
        (["day_0", ".day_1.gz.Xy12Ab"], "Xy12Ab shows"),
        (["day_0.gz", "day_0.gz.aria2"], "aria2 shows"),
        ({"day_0/a": b"", "day_0/a.part": b"1", "day_0/b": b"1"}, "a.part shows"),
        (["train.csv", "test.csv.part"], "test.csv.part shows"),
    ],
)
def test_what_a_listing_shows_to_be_wrong_is_refused(tmp_path, files, message):
    with pytest.raises(BadInput, match=message):
        names(put(tmp_path, files))


def test_days_that_are_not_asked_for_may_be_missing_or_wrong(tmp_path):
    source = put(tmp_path, {"day_0": text(1), "day_2": text(1), "day_3": b"", "day_3.gz": b""})

    assert list(names(source, days="0,2")) == [0, 2]
    with pytest.raises(BadInput, match="missing day_1"):
        names(source, days="0-2")


def test_a_partial_download_matters_only_for_a_chosen_day_that_lacks_the_file(tmp_path):
    source = put(tmp_path, ["day_0", "day_0.gz.part", "day_1/a", "day_1/a.tmp", "day_2.part"])
    assert names(source, days="0-1") == {0: ["day_0"], 1: ["day_1/a"]}


def test_a_part_that_is_named_as_the_source_needs_no_others(tmp_path):
    assert len(names(put(tmp_path, ["p-1-of-9"]) + "/p-1-of-9")) == 7


@pytest.mark.parametrize(
    ("used", "left_out"),
    [
        (["train/day_0", "test/day_1"], ["valid/a"]),
        (["train/day_0", "test/day_1"], ["val/day_1"]),
        (["train.csv", "valid.csv", "test.csv"], ["train_small.csv"]),
        (["day_0", "day_1"], ["day_1.part", "day_2.json", "extra.tsv", "test/a"]),
        (["data/train/day_0", "data/test/a"], ["data/train/more.gz", "other.csv"]),
    ],
)
def test_what_may_hold_rows_is_used_or_named(tmp_path, used, left_out):
    source = put(tmp_path, [*used, *left_out, "README.md", "store/runs/a"])
    named = list_source(settings_for(source, tmp_path / "store")).left_out

    assert [name for each in names(source).values() for name in each] == used
    assert list(named) == [re.sub(r"(?<=/)(a|day_1)$", "", name) for name in left_out]


def test_a_store_in_the_source_itself_is_not_named(tmp_path):
    source = put(tmp_path, ["day_0", "criteo_vocab/a", "runs/a"])
    assert list_source(settings_for(source, source)).left_out == {}


def test_an_empty_spark_partition_is_left_out(tmp_path):
    source = put(tmp_path, {"day_0/part-0.csv": b"", "day_0/part-1.csv": text(1)})
    assert names(source) == {0: ["day_0/part-1.csv"]}


def test_a_folder_without_days_says_what_was_expected(tmp_path):
    with pytest.raises(CriteoError, match=r"holds no days.*name the file itself"):
        names(put(tmp_path, ["a.txt", "b.txt"]))


def test_a_single_file_is_seven_days_that_share_it(tmp_path, monkeypatch):
    monkeypatch.chdir(put(tmp_path, ["train.txt"]))
    days = list_days(settings_for("train.txt", max_rows_per_day=5))

    assert [(day.number, day.part, day.parts, day.max_rows) for day in days] == [
        (number, number, 7, 5) for number in range(7)
    ]
    assert {day.files[0].address for day in days} == {str(tmp_path / "train.txt")}
    with pytest.raises(CriteoError, match="days 0-6"):
        names("train.txt", days="5-7")


def test_a_link_is_as_new_as_its_target(tmp_path):
    put(tmp_path, ["elsewhere/rows"])
    (tmp_path / "day_0").symlink_to("elsewhere/rows")
    (before,) = list_days(settings_for(tmp_path))
    os.utime(tmp_path / "elsewhere/rows", (1, 1))

    assert list_days(settings_for(tmp_path))[0].key != before.key
    (tmp_path / "elsewhere/rows").unlink()
    with pytest.raises(CriteoError, match="day_0 is a link to nothing"):
        names(tmp_path)


def test_a_file_that_is_as_it_was_written_keeps_the_version_that_stores_know(tmp_path):
    (path := tmp_path / "day_0").write_bytes(text(1))
    as_written = f"{path} {path.stat().st_size} {path.stat().st_mtime}"
    assert list_days(settings_for(tmp_path))[0].files[0].version == as_written


def test_a_survey_judges_nothing_and_counts_from_any_date(tmp_path):
    put(
        tmp_path,
        ["day=2024-01-01/a", "day=2024-01-03/a", "day=2024-01-03/_SUCCESS", "day=2024-01-09/a"],
    )
    held = list_source(settings_for(tmp_path), first_date=date(2024, 1, 2)).days

    assert {day: each[0].has_success_marker for day, each in held.items()} == {1: True, 7: False}


@pytest.mark.parametrize(
    ("source", "public"),
    [
        ("https://me:p@ss@host:8/a@b/day_{day}?sig=x@y#z", "https://host:8/a@b/day_{day}"),
        ("https://me:pa/s?s@host/day_{day}", "https://host/day_{day}"),
        ("http://host?token=a@b", "http://host"),
        ("gs://bucket/a@b", "gs://bucket/a@b"),
        ("/data/what?/a@b", "/data/what?/a@b"),
    ],
)
def test_secrets_are_taken_out_of_addresses(source, public):
    assert without_secrets(source) == public


def test_listing_local_and_generated_days_imports_nothing_heavy(tmp_path):
    program = f"""
import sys
from criteo_airflow.settings import Settings
from criteo_airflow.sources import listing
from criteo_airflow.stages import fetch
listing.list_days(Settings())
settings = Settings(source={put(tmp_path, ["day_0"])!r}, store={str(tmp_path / "store")!r})
fetch.fetch_days(settings, listing.list_days(settings))
print(*{{"numba", "numpy", "pyarrow", "requests", "huggingface_hub", "gcsfs"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program]).split() == []
