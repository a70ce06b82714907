"""The server and the client, on a model of a custom schema."""

import csv
import io
import json
import pickle
from dataclasses import replace
from datetime import datetime
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from criteo_airflow.client import Client, to_csv, to_json
from criteo_airflow.errors import BadInput
from criteo_airflow.readers.custom.dictionary import decoded
from criteo_airflow.readers.custom.reader import Reader
from criteo_airflow.schema import CRITEO, Feature, Schema, Time, as_json
from criteo_airflow.serving import custom_bodies
from criteo_airflow.serving.columns import as_table
from criteo_airflow.serving.protocol import CSV, JSON, SCHEMA, TSV
from tests.serving.any_schema import assert_close, typed
from tests.serving.servers import Gateway, get, metrics, post, serving

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def address(custom):
    with serving(AIP_STORAGE_URI=custom.folder, AIP_HTTP_PORT="0") as (_, url):
        yield url


def as_csv(rows, delimiter=","):
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def answer(url, body, kind=JSON, route="invocations"):
    body = body if isinstance(body, str) else json.dumps({"instances": body})
    reply = post(f"{url}/{route}", body, kind, Accept=JSON)
    assert reply.status_code == (400 if "error" in reply.json() else 200)
    return reply.json().get("error") or reply.json()["predictions"]


def without(row, *names):
    return {name: value for name, value in row.items() if name not in names}


@pytest.mark.parametrize("route", ["invocations", "predict"])
def test_every_kind_of_body_gets_the_offline_scores(address, custom, route):
    backwards = [dict(reversed(without(row, "clicked").items())) for row in custom.rows]
    for body, kind in [
        (Path(custom.file).read_bytes().decode(), CSV),
        (as_csv(backwards, "\t"), TSV),
        ("\ufeff" + as_csv(backwards, ";") + "\r\n", CSV),
        (custom.rows, JSON),
        (list(map(typed, backwards)), JSON),
    ]:
        assert_close(answer(address, body, kind, route), custom.scores)
    assert answer(address, [], JSON, route) == []


def test_a_request_may_be_larger_than_a_block(address, custom):
    assert_close(answer(address, as_csv(custom.rows * 70), CSV), np.tile(custom.scores, 70))


def test_a_key_that_is_left_out_is_missing_but_a_misspelt_one_is_refused(address, custom):
    row = without(custom.rows[0], "request_id") | {"price": "0"}
    left_out = answer(address, [without(row, "price", "site")])
    assert left_out == answer(address, [row | {"price": None, "site": ""}])
    assert left_out != answer(address, [row])
    error = answer(address, [row, without(row, "price") | {"request_id": 1, "prize": 3}])
    assert "row 2: there is no feature 'prize', and 'price' is left out" in error
    assert "row 2: the column 'ts'" in answer(address, [row, without(row, "ts")])


def test_a_bad_row_is_named_with_its_column(address, custom):
    row = custom.rows[0] | {"site": "news"}
    rows = [row, row | {"price": "12 EUR"}]
    assert "row 2: the column 'price' is \"12 EUR\"" in answer(address, rows)
    assert "line 3: the column 'price' is \"12 EUR\"" in answer(address, as_csv(rows), CSV)
    assert "row 2: the column 'user id'" in answer(address, [row, row | {"user id": 2**64}])
    assert "row 2: it is not an object" in answer(address, [row, list(row.values())])
    header, line = as_csv([row]).splitlines()
    short = line.rpartition(",")[0].rpartition(",")[0]
    for lines, message in [
        ([header.replace("price", "prize"), line], "no column 'price'. Did you mean 'prize'"),
        ([line, line], "must be a header"),
        (["title", header, line], "must be a header"),
        ([header, line, "", line], "line 3: 1 column"),
        ([header, line, header], "line 3: the column"),
        ([header, *[short] * 9], "line 2: 11 column"),
        ([header], "no rows"),
        ([], "must be a header"),
    ]:
        assert message in answer(address, "\n".join(lines), CSV)


@pytest.mark.parametrize("serializer", [to_csv, to_json])
def test_the_client_takes_rows_in_any_form(address, custom, serializer):
    rows = [typed(row) | {"ts": datetime.fromisoformat(row["ts"])} for row in custom.rows]
    frame = pd.DataFrame(rows).astype({"site": "category"})
    assert (frame["class"].dtype, frame["user id"].dtype) == (float, np.uint64)
    client = Client(address, serializer=serializer, max_bytes=20_000)
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    for given in (custom.rows, rows, columns, frame):
        assert_close(client.score(given), custom.scores)
    batches = pa.table(frame).to_batches(100)
    scored = pickle.loads(pickle.dumps(client.score_batches))(iter(batches))
    assert_close(pa.Table.from_batches(scored)["probability"], custom.scores)


def test_the_client_asks_for_the_schema_once_and_sends_only_its_columns(address, custom):
    with Gateway(address) as gateway:
        client = Client(gateway.url)
        for _ in range(2):
            assert_close(client.score(custom.rows[:1]), custom.scores[:1])
        with pytest.raises(BadInput, match="no columns named 'price'"):
            client.score([without(custom.rows[0], "price")])
        with pytest.raises(BadInput, match="'class' holds floats so large"):
            client.score([custom.rows[0] | {"class": 2.0**60}])
        with pytest.raises(BadInput, match="'tags' holds the separator"):
            client.score([custom.rows[0] | {"tags": ["a|b"]}])
        with pytest.raises(BadInput, match="rows 1 and 2 has the key 'price'"):
            client.score([custom.rows[0], without(custom.rows[1], "price")])
        gateway.shutdown()
    assert [headers["Accept"] for _, headers, _ in gateway.seen] == [SCHEMA, CSV, CSV]
    assert b"request_id" not in gateway.seen[-1][2]


def test_a_custom_schema_may_have_criteos_names():
    schema = replace(CRITEO, features=tuple(Feature(x.name, "category") for x in CRITEO.features))

    def endpoint(payload, accept):
        if accept == SCHEMA:
            return as_json(schema).encode()
        return read_back(custom_bodies.read_csv(schema, payload.body))[-1][0].encode()

    rows = [dict.fromkeys(schema.input_columns, 1)]
    assert Client(endpoint, ask_schema=True).score(rows).tolist() == [1]
    with pytest.raises(BadInput, match="C1 holds int64"):
        Client(endpoint).score(rows)


def read_back(blocks):
    rows = next(blocks)
    return [[decoded(values)[code] for code in codes] for values, codes in rows.categories]


def assert_sent_as_parquet_is_read(schema, table):
    reader = Reader(schema, len(table), needs_label=False)
    pyarrow.parquet.write_table(table, file := io.BytesIO())
    expected = read_back(chain(reader.read(io.BytesIO(file.getvalue()), "table"), reader.rest()))
    assert read_back(custom_bodies.read_csv(schema, to_csv(table, schema).body)) == expected
    assert read_back(custom_bodies.read_json(schema, to_json(table, schema).body)) == expected


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("category", [None, "", "x", " x ", 'a"b', "\r\n", "NA", None]),
        ("category", [7.0, float("nan"), None, -0.0, 0.1, 1e-7, 2.0**53]),
        ("category", pa.array([0.1, 3, None], pa.float32())),
        ("category", [2**64 - 1, -1, None]),
        ("category", [True, False, None]),
        ("category", pa.array([b"a" * 16, None], pa.uuid())),
        ("list", [[1, None, 2], [], None, [3]]),
        ("list", [[2**64 - 1], [5, 6]]),
        ("list", ["a|b", None]),
    ],
)
def test_a_value_is_the_same_from_the_client_as_from_parquet(kind, values):
    feature = Feature("x", kind, separator="|" if kind == "list" else None)
    assert_sent_as_parquet_is_read(Schema("y", (feature,)), as_table({"x": values}))


@pytest.mark.parametrize("form", [None, "%s", "%y%m%d%H", "%d/%m/%Y %H:%M:%S.%f %z"])
@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_a_typed_time_is_sent_in_the_schemas_format(form, zone):
    features = (Feature("hour", "hour_of_day"), Feature("day", "day_of_week"))
    times = pa.array(np.arange(30) * 7_654_321_000 + 17 * 10**14, pa.timestamp("us", zone))
    schema = Schema("y", features, Time("t", form, "America/New_York"))
    assert_sent_as_parquet_is_read(schema, pa.table({"t": times}))


@pytest.mark.parametrize("depth", [300, 1010])
@pytest.mark.parametrize("column", ["ts", "site", "price", "tags"])
def test_deep_json_gets_a_400(address, custom, column, depth):
    row = json.dumps([custom.rows[0] | {column: "DEEP"}])
    body = row.replace('"DEEP"', "[" * depth + "]" * depth)
    assert post(f"{address}/invocations", body, JSON).status_code == 400


def test_values_without_an_id_are_counted_by_feature(address, custom):
    known = custom.rows[0] | {
        "class": "1",
        "tags": next(filter(None, (r["tags"] for r in custom.rows))),
    }
    changes = [{"class": "new"}] * 3 + [{"tags": "new|newer"}] * 2 + [{"user_id": "hashed"}]
    changes.append({"tags": f"{known['tags']}|new"})
    before = metrics(address)
    answer(address, [known | change for change in changes])
    after = metrics(address)
    names = [f"unknown_values_total {name}" for name in ("class", "tags", "user_id")]
    assert [after[name] - before.get(name, 0) for name in names] == [3, 2, 0]


def test_a_model_outside_a_store_is_named_by_its_weights(address):
    model = get(f"{address}/model").json()
    assert len(model["model_key"]) == 16 and model["trained"] is None
