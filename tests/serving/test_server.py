import http.client
import json
import socket
import urllib.error
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

from criteo_airflow.schema import FIRST_HASH, HASH_NAMES
from criteo_airflow.serving.protocol import CSV, JSON, MAX_BODY_BYTES, MODEL_HEADER, TSV
from tests.serving.servers import PATIENCE, get, metrics, post
from tests.support import criteo_error

pytestmark = pytest.mark.slow

VERTEX = "/v1/endpoints/1/deployedModels/2"


@pytest.fixture(scope="module")
def lines(raw_rows):
    return [",".join("" if cell is None else str(cell) for cell in row[1:]) for row in raw_rows]


@pytest.fixture
def invocations(url):
    return f"{url}/invocations"


def assert_scores(reply, expected):
    assert reply.status_code == 200, reply.text
    is_json = reply.headers["Content-Type"] == JSON
    found = reply.json()["predictions"] if is_json else list(map(float, reply.text.splitlines()))
    assert len(found) == len(expected)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6)


def test_it_listens_on_loopback_and_answers_health_checks(url):
    assert url.startswith("http://127.0.0.1:")
    for method, path in [("GET", "/ping"), ("POST", "/ping"), ("GET", VERTEX)]:
        reply = httpx.request(method, url + path, timeout=PATIENCE, trust_env=False)
        assert (reply.status_code, reply.content) == (200, b"")


def test_csv_scores_equal_those_of_criteo_score(invocations, lines, scores):
    assert_scores(post(invocations, "\n".join(lines * 6)), np.tile(scores, 6))
    assert_scores(post(invocations, lines[7], "Text/CSV; charset=utf-8"), scores[7:8])
    assert_scores(post(invocations, lines[8].replace(",", "\t"), TSV), scores[8:9])


def test_vertex_instances_become_predictions(url, raw_rows, scores):
    for rows in (raw_rows, []):
        body = json.dumps({"instances": [row[1:] for row in rows], "parameters": {}})
        reply = post(f"{url}{VERTEX}:predict", body, JSON)
        assert list(reply.json()) == ["predictions"]
        assert_scores(reply, scores[: len(rows)])


def test_a_row_of_only_delimiters_is_scored_in_its_place(invocations, lines, scores):
    (missing,) = post(invocations, "[{}]", JSON).json()["predictions"]
    body = "\n".join(["," * 38, lines[0], "," * 38])
    assert_scores(post(invocations, body), [missing, scores[0], missing])


@pytest.mark.parametrize(
    ("sent", "accept", "replied"),
    [
        (CSV, "", CSV),
        (JSON, "*/*", JSON),
        (CSV, JSON, JSON),
        (JSON, "text/csv; charset=utf-8", CSV),
        (JSON, "text/*", CSV),
        (CSV, "application/json, text/plain, */*", JSON),
        (CSV, "text/csv;q=0.5, application/json;q=0.9", JSON),
        (CSV, "text/csv;q=0, */*", JSON),
    ],
)
def test_accept_picks_the_reply(invocations, lines, raw_rows, scores, sent, accept, replied):
    body = lines[0] if sent == CSV else json.dumps([raw_rows[0][1:]])
    reply = post(invocations, body, sent, Accept=accept)
    assert reply.headers["Content-Type"].startswith(replied)
    assert_scores(reply, scores[:1])


def test_a_bad_row_gets_a_400_that_names_it(invocations, lines):
    reply = post(invocations, "\n".join([*lines[:2], lines[2] + "zz"]))
    assert reply.status_code == 400
    assert reply.json()["error"].startswith("request line 3: C26 is")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"content_type": "application/x-npy"}, 415),
        ({"content_type": ""}, 415),
        ({"Content-Encoding": "gzip"}, 415),
        ({"Accept": "image/png"}, 406),
    ],
)
def test_unknown_types_are_refused(invocations, lines, headers, status):
    reply = post(invocations, lines[0], **headers)
    assert reply.status_code == status
    assert next(iter(headers.values())) in reply.json()["error"]


def test_a_body_over_the_limit_is_refused_before_it_is_sent(url):
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=PATIENCE)
    connection.request("POST", "/invocations", headers={"Content-Length": str(10**12)})
    reply = connection.getresponse()
    assert reply.status == 413
    assert "6,291,456 bytes" in json.load(reply)["error"]
    connection.close()


@pytest.mark.parametrize("chunked", [False, True])
def test_a_client_that_sends_it_all_before_reading_still_gets_the_413(invocations, chunked):
    chunks = [b"\n" * MAX_BODY_BYTES] * 4
    body = iter(chunks) if chunked else b"".join(chunks)
    request = urllib.request.Request(invocations, body, {"Content-Type": CSV})
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="413"):
        opener.open(request, timeout=PATIENCE)


def test_a_body_of_exactly_the_limit_is_scored(invocations, lines, scores):
    body = lines[0].ljust(MAX_BODY_BYTES, "\n")
    assert_scores(post(invocations, body), scores[:1])
    assert post(invocations, body + "\n").status_code == 413


def test_sixteen_clients_at_once_each_get_their_own_answers(invocations, lines, scores):
    def client(seed):
        random = np.random.default_rng(seed)
        with httpx.Client(timeout=PATIENCE, trust_env=False) as session:
            for size in random.choice([1, 7, 1200], 8):
                picked = random.integers(len(lines), size=size)
                body = "\n".join(lines[n] for n in picked)
                reply = session.post(invocations, content=body, headers={"Content-Type": CSV})
                assert_scores(reply, scores[picked])

    with ThreadPoolExecutor(16) as clients:
        list(clients.map(client, range(16)))


@pytest.mark.parametrize("depth", [2, 300, 1010, 5000])
@pytest.mark.parametrize("body", ["%s", '[{"I1": %s}]', '[{"C1": %s}]'])
def test_deep_json_gets_a_400(invocations, body, depth):
    for nested in ("[" * depth + "]" * depth, '{"a":' * depth + "1" + "}" * depth):
        assert post(invocations, body % nested, JSON).status_code == 400


def test_replies_name_the_model_that_the_model_route_describes(url, invocations, served_model):
    model = get(f"{url}/model").json()
    assert model["model_dir"] == served_model and f"/{model['model_key']}/" in served_model
    for body in ("[{}]", "wrong"):
        assert post(invocations, body, JSON).headers[MODEL_HEADER] == model["model_key"]


def test_metrics_count_what_was_asked_and_answered(url, invocations, raw_rows, lines, scores):
    before = metrics(url)
    post(invocations, "\n".join(lines[:100]))
    post(invocations, "wrong")
    get(f"{url}/made-up")
    after = metrics(url)
    added = {name: value - before.get(name, 0) for name, value in after.items()}
    assert added["requests_total"] == added["request_latency_seconds_count"] == 2
    assert (added["errors_total 400"], added["rows_total"]) == (1, 100)
    assert added["predicted_clicks_total"] == pytest.approx(scores[:100].sum(), abs=1e-3)
    rows, unknown = after["rows_total"], sum(after[f"unknown_values_total {n}"] for n in HASH_NAMES)
    assert after["mean_prediction"] == pytest.approx(after["predicted_clicks_total"] / rows)
    assert after["unknown_value_share"] == pytest.approx(unknown / rows / len(HASH_NAMES))
    assert added["model_age_seconds"] > 0 and not any("made-up" in name for name in after)

    commonest = Counter(row[FIRST_HASH] for row in raw_rows).most_common(1)[0][0]
    post(invocations, json.dumps([{"C1": commonest}] * 5 + [{"C1": "0badf00d"}] * 3), JSON)
    assert metrics(url)["unknown_values_total C1"] == after["unknown_values_total C1"] + 3


def test_a_wrong_model_or_a_port_in_use_is_one_message(tmp_path):
    assert "holds no saved_model.pb" in criteo_error("serve", "--model", tmp_path, "--port", 0)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        message = criteo_error("serve", "--model", tmp_path, "--port", port)
    assert f"Cannot listen on 127.0.0.1:{port}" in message
