"""The limits on reading a request, with a real server around a model that is never asked."""

import socket
import threading
from types import SimpleNamespace

import pytest
import uvicorn

from criteo_airflow.serving import limits, server
from criteo_airflow.serving.metrics import Metrics
from tests.serving.servers import PATIENCE

HEAD = b"POST /invocations HTTP/1.1\r\nHost: here\r\nContent-Length: 100\r\n"


@pytest.fixture
def connection(monkeypatch):
    monkeypatch.setattr(limits, "READ_SECONDS", 0.1)
    monkeypatch.setattr(server, "IDLE_SECONDS", 10 * PATIENCE)
    model = SimpleNamespace(key="unused")
    app = server.make_app(SimpleNamespace(model=model, metrics=Metrics(lambda: model)))
    listener, _ = server.listen("127.0.0.1", 0)
    running = uvicorn.Server(server.configured(app))
    thread = threading.Thread(target=running.run, args=[[listener]])
    thread.start()
    yield lambda: socket.create_connection(listener.getsockname(), PATIENCE)
    running.should_exit = True
    thread.join()


def test_a_body_that_stalls_gets_a_408_and_its_connection_is_closed(connection):
    with connection() as client:
        client.sendall(HEAD + b"\r\nhalf")
        assert client.makefile("rb").read().startswith(b"HTTP/1.1 408")


@pytest.mark.parametrize("sent", [b"", HEAD, b"GET /ping HTTP/1.1\r\n\r\n" + HEAD])
def test_a_connection_whose_headers_stall_is_closed(connection, monkeypatch, sent):
    monkeypatch.setattr(limits, "LINGER_SECONDS", 0.4)
    with connection() as client:
        client.sendall(sent)
        assert client.makefile("rb").read().count(b"HTTP/1.1") == sent.count(b"GET")
