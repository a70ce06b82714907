import json

import pandas as pd
import polars as pl
import pytest

from criteo_airflow.formats.catalog import FORMATS
from criteo_airflow.stages.values import counting, files
from tests.schemas import logs

NUMBERS = {"site": 0, "user id": 1, "tags": 3, "hour": 4}


def vocabularies(result):
    return {name: logs.vocabulary(result, number) for name, number in NUMBERS.items()}


def without_query(rows):
    return [{name: value for name, value in row.items() if name != "query"} for row in rows]


@pytest.mark.parametrize("name", FORMATS)
def test_every_row_comes_out_as_the_slow_way_gives_it(preprocess, schema, store, days, name):
    result = preprocess(schema=schema, format=name)
    known = vocabularies(result)
    test, train = (without_query(logs.output_rows(store, result, s)) for s in ("test", "train"))
    assert test == [logs.expected_row(row, known) for row in days[2]]
    expected = [logs.expected_row(row, known) for row in days[0] + days[1]]
    assert train != expected
    assert sorted(tuple(row.values()) for row in train) == sorted(
        tuple(row.values()) for row in expected
    )


def test_vocabularies_hold_the_training_values_most_frequent_first(preprocess, schema, days):
    known = vocabularies(preprocess(schema=schema))
    for name, least in (("site", 2), ("user id", 3), ("tags", 2)):
        counts = logs.counts_of(days[0] + days[1], name)
        frequent = [count for _, count in counts.most_common() if count >= least]
        assert [counts[value] for value in known[name][1:]] == frequent[:40]
        assert len(set(known[name])) == len(known[name])
    assert set(known["site"][1:]) == set(logs.SITES)


def test_max_size_keeps_the_most_frequent_values(preprocess, schema):
    every = logs.vocabulary(preprocess(schema=schema), 1)
    schema.write_text(logs.SCHEMA.replace("max_size: 40", "max_size: 4"))
    assert logs.vocabulary(preprocess(schema=schema), 1) == every[:5] != every


def test_hash_buckets_give_each_value_one_id(preprocess, schema, store, days):
    result = preprocess(schema=schema)
    rows = zip(days[2], logs.output_rows(store, result, "test"), strict=True)
    pairs = {(raw["query"], row["query"]) for raw, row in rows}
    assert len(pairs) == len(dict(pairs))
    assert 40 < len({bucket for _, bucket in pairs} & set(range(1, 51))) <= 50
    assert result["vocab_sizes"][2] == 51


def test_working_in_partitions_and_passes_changes_nothing(
    preprocess, schema, tmp_path, monkeypatch
):
    whole = vocabularies(preprocess(schema=schema))
    monkeypatch.setattr(counting, "PARTITION_ENTRIES", 7)
    monkeypatch.setattr(files, "PASS_BYTES", 200)
    assert vocabularies(preprocess(schema=schema, store=tmp_path / "other")) == whole


def test_a_day_that_pandas_saved_with_gaps_keeps_its_ids(preprocess, schema, store, tmp_path):
    schema.write_text("label: y\nfeatures: {ad: category}")
    (source := tmp_path / "gaps").mkdir()
    for day, ads in enumerate([[7, 7, 8], [8, None, 7], [8, 7, None, 9]]):
        frame = pd.DataFrame({"y": [n % 2 for n in range(len(ads))], "ad": ads})
        frame.to_csv(source / f"day_{day}.csv", index=False)

    result = preprocess(schema=schema, source=source)

    assert logs.vocabulary(result, 0)[1:] == ["7", "8"]
    assert [row["ad"] for row in logs.output_rows(store, result, "test")] == [2, 1, 0, 0]


def test_a_value_gets_one_id_from_csv_parquet_and_json(preprocess, schema, store, days, tmp_path):
    def typed(row):
        price = None if row["price"] in ("", "NA") else float(row["price"])
        tags = row["tags"].split("|") if row["tags"] else []
        return row | {"user id": int(row["user id"]), "price": price, "tags": tags}

    mixed = logs.write_days(tmp_path / "mixed", days[:1])
    table = pl.DataFrame(map(typed, days[1]), schema_overrides={"user id": pl.UInt64})
    table.write_parquet(mixed / "day_1.parquet")
    (mixed / "day_2.jsonl").write_text("".join(json.dumps(typed(row)) + "\n" for row in days[2]))
    first, second = preprocess(schema=schema), preprocess(schema=schema, source=mixed)
    assert first["dataset"] != second["dataset"]
    assert vocabularies(first) == vocabularies(second)
    for split in ("train", "test"):
        assert logs.output_rows(store, first, split) == logs.output_rows(store, second, split)


@pytest.mark.parametrize("feature", ["site: category", "views: number"])
def test_a_schema_may_have_none_of_a_kind(preprocess, schema, store, feature):
    schema.write_text(f"label: clicked\nfeatures:\n  {feature}")
    result = preprocess(schema=schema)
    assert result["columns"][:2] == ["clicked", feature.partition(":")[0]]
    assert len(logs.output_rows(store, result, "train")) == 600


def test_a_changed_option_parses_nothing_again(preprocess, schema, store):
    first = preprocess(schema=schema)
    schema.write_text(logs.SCHEMA.replace("min_count: 3", "min_count: 9"))
    assert preprocess(schema=schema)["vocab_sizes"] < first["vocab_sizes"]
    assert len(list((store / "criteo_raw_sharded").iterdir())) == 3


def test_a_wrong_row_is_refused_with_its_place(preprocess, schema, source, days):
    days[1][0]["price"] = "12 EUR"
    logs.write_days(source, days)
    error = preprocess(schema=schema)["error"]
    assert all(part in error for part in ("day_1.csv", "line 2", "'price'", "not a number"))
    assert preprocess(schema=schema, max_bad_rows=1)["bad_rows"] == 1


@pytest.mark.parametrize("flags", [{"recipe": "reference"}, {"engine": "tft"}])
def test_what_is_only_for_criteo_is_refused_before_any_work(preprocess, schema, store, flags):
    assert "only for Criteo's columns" in preprocess(schema=schema, **flags)["error"]
    assert not (store / "criteo_raw").exists()


def test_keep_negatives_leaves_every_click_and_some_other_rows(preprocess, schema, store):
    every, kept = (
        {tuple(row.values()) for row in logs.output_rows(store, result, "train")}
        for result in (preprocess(schema=schema, keep_negatives=share) for share in (1, 0.2))
    )
    clicks = {row for row in every if row[0]}
    assert clicks < kept < every
    assert len(kept - clicks) == pytest.approx(0.2 * len(every - clicks), abs=1)
