"""Days to feed a line with, and the daily DAG's steps without Airflow around them."""

import gzip
import json
import random
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from criteo_airflow.integrations.feast.lines import publish_line
from criteo_airflow.integrations.feast.repository import check_feast
from criteo_airflow.lines import daily_run, recording
from criteo_airflow.lines.line import Line
from criteo_airflow.lines.line_settings import open_line, settings_in
from criteo_airflow.lines.source import Source
from criteo_airflow.pipeline.jobs import fetch_and_parse, run_job
from criteo_airflow.pipeline.launch import plan_job
from criteo_airflow.settings import Settings
from criteo_airflow.settings.group import variable
from criteo_airflow.storage.store import Store
from tests.support import released_store
from tests.training.in_process import train

HTTP_NOTIFIER = "airflow.providers.http.notifications.http.HttpNotifier"


def rewrite(path, change):
    """Replaces a day's rows, each a list of cells, with `change(rows)`."""
    rows = [line.split("\t") for line in gzip.decompress(path.read_bytes()).decode().splitlines()]
    path.write_bytes(gzip.compress("".join("\t".join(row) + "\n" for row in change(rows)).encode()))


def with_shuffled_labels(rows):
    labels = random.Random(0).sample([row[0] for row in rows], len(rows))
    return [[label, *row[1:]] for label, row in zip(labels, rows, strict=True)]


def with_lost_clicks(rows):
    """Three in five clicks are logged as none."""
    draw = random.Random(0).random
    return [["0" if draw() < 0.6 else row[0], *row[1:]] for row in rows]


def ruinous_config(folder):
    """A --config whose model learns that half of all rows are clicks."""
    path = folder / "ruinous.yaml"
    path.write_text("task: {loss: {label_smoothing: 1}}\ntrainer: {train_steps: 100}")
    return str(path)


def vocabulary_files(folder):
    return [Path(folder, f"feature_{n}_vocab").read_bytes() for n in range(26)]


def files_of(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def released_line(folder, bucket):
    """The line of `released_store`, with its models, copied to a bucket."""
    source, store = Store(str(released_store(folder))), Store(bucket)
    paths = [*source.sizes("lines"), *source.sizes("criteo_models")]
    store.map(lambda path: store.write(path, source.read(path)), paths)
    return Line.get(store, "main")


class Driver:
    def __init__(self, source, store, **flags):
        self.source, self.store = source, store
        self.flags = {"source": str(source), "store": str(store), **flags}

    def settings(self, **flags):
        return Settings.load(self.flags | flags)

    def line(self, name="main"):
        return Line.get(Store(str(self.store)), name)

    def add(self, *numbers, **flags):
        for number in numbers:
            self.prepare(number, **flags)()
        return self.line(flags.get("line", "main"))

    def open(self, **flags):
        line = open_line(settings := self.settings(**flags), check=check_feast)
        return line, settings_in(line, settings)

    def begin(self, number, **flags):
        """Takes a day as far as `check_drift`."""
        line, settings = self.open(**flags)
        day = Source(settings, line.fixed.first_date, only=[number]).day(number)
        plan = daily_run.plan_parsing(line, settings, day)
        fetch_and_parse(settings, plan)
        return daily_run.begin(line, settings, day)

    def prepare(self, number, **flags):
        """Takes a day as far as `promote`, and returns that step."""
        line, settings = self.open(**flags)
        plan, record = self.begin(number, **flags)
        for job in ("vocab", "apply", "reshard"):
            run_job(job, plan)
        model = None
        if settings.train:
            job, _ = plan_job(settings, record.dataset, record.earlier)
            model = train(line.store, job).key
        return lambda: recording.finish(self.line(line.name), settings, record, model, publish_line)


@contextmanager
def webhook():
    """The alerts that a server on loopback has had, and the variables that send them there."""
    alerts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            alerts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    body = {name: f"{{{{ alert.{name} }}}}" for name in ("kind", "subject", "message")}
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = {
            "AIRFLOW_CONN_PAGER": f"http://127.0.0.1:{server.server_port}",
            variable("notifier"): HTTP_NOTIFIER,
            variable("notifier_options"): json.dumps({"http_conn_id": "pager", "json": body}),
        }
        try:
            yield alerts, variables
        finally:
            server.shutdown()
