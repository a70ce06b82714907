"""`criteo serve` as a process, and SageMaker's runtime API in front of it."""

import json
import os
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
from prometheus_client.parser import text_string_to_metric_families

from criteo_airflow.serving.protocol import MAX_BODY_BYTES
from tests.support import CRITEO

PATIENCE = 600


@contextmanager
def serving(*flags, log=None, **variables):
    """The process and its URL."""
    command = [CRITEO, "serve", "--json", *map(str, flags)]
    with (
        ThreadPoolExecutor(1) as reader,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=log, env=os.environ | variables
        ) as process,
    ):
        try:
            ready = reader.submit(process.stdout.readline).result(PATIENCE)
            yield process, json.loads(ready)["url"]
        finally:
            process.kill()


def post(url, body, content_type="text/csv", **headers):
    headers = {"Content-Type": content_type, **headers}
    return httpx.post(url, content=body, headers=headers, timeout=PATIENCE, trust_env=False)


def get(url):
    return httpx.get(url, timeout=PATIENCE, trust_env=False)


def samples(text):
    """Prometheus's values, by their names and the values of their labels."""
    return {
        " ".join([sample.name.removeprefix("criteo_"), *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def metrics(url):
    return samples(get(f"{url}/metrics").text)


def stalled_upload(url):
    """A connection that has sent the largest request but for its last byte."""
    address = httpx.URL(url)
    connection = socket.create_connection((address.host, address.port), PATIENCE)
    head = "POST /invocations HTTP/1.1\r\nHost: here\r\nContent-Type: text/csv\r\n"
    connection.sendall(f"{head}Content-Length: {MAX_BODY_BYTES}\r\n\r\n".encode())
    connection.sendall(bytes(MAX_BODY_BYTES - 1))
    return connection


class Gateway(ThreadingHTTPServer):
    """Gives the replies in `script`, then passes requests on as InvokeEndpoint does."""

    def __init__(self, container):
        super().__init__(("127.0.0.1", 0), _Invocation)
        self.container, self.script, self.seen = container, [], []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()


def aws_error(status, kind, **fields):
    return status, {"x-amzn-ErrorType": kind}, json.dumps({"Message": kind, **fields}).encode()


class _Invocation(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.seen.append((self.path, self.headers, body))
        status, headers, reply = self.server.script.pop(0) if self.server.script else self.ask(body)
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(reply)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply)

    def ask(self, body):
        url, headers = f"{self.server.container}/invocations", self.headers
        reply = post(url, body, headers["Content-Type"], Accept=headers["Accept"])
        if reply.is_success:
            return 200, {"Content-Type": reply.headers["Content-Type"]}, reply.content
        message = f"Received client error ({reply.status_code}) with message {reply.text}"
        return aws_error(424, "ModelError", Message=message, OriginalStatusCode=reply.status_code)

    def log_message(self, *_):
        pass
