"""`criteo serve --line`, through rollbacks, lost models and stalled uploads."""

import json
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from criteo_airflow.lines.line import Line
from criteo_airflow.lines.promotion import roll_back, serving_model
from criteo_airflow.lines.summary import day_row
from criteo_airflow.serving import following
from criteo_airflow.serving.limits import MAX_HELD_BYTES
from criteo_airflow.serving.protocol import CSV, MAX_BODY_BYTES, MODEL_HEADER
from criteo_airflow.storage.store import Store
from tests.daily.lines import released_line
from tests.orchestration.airflow_ui import eventually
from tests.serving.servers import get, metrics, post, samples, serving, stalled_upload
from tests.support import released_store

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A server, and the scores that each model of its line gave the rows when it was made."""
    folder = tmp_path_factory.mktemp("following")
    store, log = released_store(folder), folder / "log"
    rows = [row.split("\t", 1)[1] for row in (folder / "rows.tsv").read_text().splitlines()]
    with (
        log.open("w") as file,
        serving("--store", store, "--line", "main", "--port", 0, log=file) as (process, url),
    ):
        yield SimpleNamespace(
            url=url,
            process=psutil.Process(process.pid),
            log=log,
            line=Line.get(Store(str(store)), "main"),
            body="\n".join(rows),
            scores=json.loads((folder / "scores.json").read_text()),
        )


def answering_model(site):
    """The key in the reply's header, once its scores are seen to be all that model's."""
    reply = post(f"{site.url}/invocations", site.body)
    assert reply.status_code == 200, reply.text
    key = reply.headers[MODEL_HEADER]
    assert list(map(float, reply.text.split())) == pytest.approx(site.scores[key], rel=1e-5)
    return key


def serve(site, day):
    roll_back(site.line, day)
    eventually(lambda: get(f"{site.url}/model").json()["day"] == day)


def test_no_request_fails_or_is_mixed_through_swaps_among_stalled_uploads(site):
    keys = [day.model for day in site.line.days.values()]
    assert site.scores[keys[1]] != pytest.approx(site.scores[keys[2]], rel=1e-5)
    before, is_over = site.process.memory_info().rss, threading.Event()

    def client():
        seen = [answering_model(site)]
        while not is_over.wait(0.02):
            seen.append(answering_model(site))
        return [key for key, _ in groupby([*seen, answering_model(site)])]

    with ThreadPoolExecutor() as pool, ExitStack() as stack:
        stack.callback(is_over.set)
        clients = [pool.submit(client) for _ in range(3)]
        uploads = [stack.enter_context(stalled_upload(site.url)) for _ in range(150)]
        assert site.process.memory_info().rss < before + 2 * MAX_HELD_BYTES
        assert uploads[0].recv(12) == b"HTTP/1.1 503"
        assert post(f"{site.url}/invocations", site.body.ljust(MAX_BODY_BYTES, "\n")).is_success
        serve(site, 1)
        assert answering_model(site) == keys[1]
        serve(site, 2)
    for each in clients:
        assert each.result() == [keys[2], keys[1], keys[2]]
    assert metrics(site.url)["model_swaps_total"] == 2


def test_a_damaged_model_is_reported_and_taken_once_it_is_repaired(site):
    folder = day_row(site.line, 0)["model_dir"]
    weights = Path(folder, "variables/variables.data-00000-of-00001")
    whole, old = weights.read_bytes(), answering_model(site)
    weights.write_bytes(whole[::-1])
    roll_back(site.line, 0)
    eventually(lambda: metrics(site.url)["follow_failing"])
    assert metrics(site.url)["model_load_failures_total"] >= 1
    assert "is damaged" in get(f"{site.url}/model").json()["problem"]
    assert f"Model {old} stays in service. The model of day 0 cannot" in site.log.read_text()
    assert answering_model(site) == old

    weights.write_bytes(whole)
    eventually(lambda: not metrics(site.url)["follow_failing"])
    assert answering_model(site) == site.line.days[0].model


def test_a_refusal_is_logged_without_its_rows(site):
    reply = post(f"{site.url}/invocations", site.body + "jane@example.com")
    assert "jane@" in reply.text
    last = site.log.read_text().splitlines()[-1]
    assert "Refused 127.0.0.1 with 400: The request line" in last and "jane@" not in last


@pytest.fixture
def follower(tmp_path, s3_bucket):
    """A service in this process, whose line is in a bucket."""
    line = released_line(tmp_path, s3_bucket)
    service = following.Service(serving_model(line))

    def check():
        service.check(lambda known: serving_model(line.again(), known))
        return service.model.chosen.day, service.problem

    return SimpleNamespace(line=line, service=service, check=check)


def test_a_model_from_a_bucket_outlives_its_files_and_is_freed_once_replaced(follower):
    line, service = follower.line, follower.service
    weights = weakref.ref(service.model._scorer._model.weights[0])
    line.store.remove(service.model.chosen.manifest.folder)
    assert follower.check() == (2, None)
    assert len(service.model.score(b"," * 38, CSV).probabilities) == 1
    roll_back(line)
    assert follower.check() == follower.check() == (1, None)
    assert weights() is None


def test_the_model_stays_while_the_store_or_the_memory_is_lacking(follower, monkeypatch):
    roll_back(follower.line)
    with monkeypatch.context() as patch:
        patch.setattr(follower.line.store.fs, "cat_file", refuse_connection)
        day, problem = follower.check()
    assert day == 2 and "cannot be looked up" in problem
    with monkeypatch.context() as patch:
        patch.setattr(following.memory, "free_memory", lambda: 1000)
        day, problem = follower.check()
    assert day == 2 and "room for two models" in problem
    eventually(lambda: follower.check() == (1, None))
    counts = samples(follower.service.metrics.text().decode())
    assert counts["line_read_failures_total"] == counts["model_load_failures_total"] == 1


def refuse_connection(path):
    raise ConnectionRefusedError(path)
