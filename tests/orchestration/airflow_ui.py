"""Airflow's real services, started through `criteo ui` and driven through the REST API."""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager

import psutil
import requests

from criteo_airflow.settings.group import variable
from tests.support import CRITEO


def eventually(look, seconds=900):
    """The first true value of `look()`. The limit allows for a whole DAG run on a busy machine."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.3)
    return found


def all_ended(processes):
    def has_ended(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return eventually(lambda: all(map(has_ended, processes)), seconds=60)


class Airflow:
    def __init__(self, process, login):
        self.process, self.login, self.url = psutil.Process(process.pid), login, login["url"]
        credentials = {name: login[name] for name in ("username", "password")}
        self.token = requests.post(f"{self.url}/auth/token", json=credentials).json()[
            "access_token"
        ]

    def call(self, method, path, **body):
        reply = requests.request(
            method,
            f"{self.url}/api/v2/{path}",
            json=body or None,
            headers={"Authorization": f"Bearer {self.token}"},
        )
        assert reply.ok, reply.text
        return reply.json()

    def trigger(self, dag_id="criteo_snapshot", **conf):
        run = self.call("POST", f"dags/{dag_id}/dagRuns", logical_date=None, conf=conf)
        return DagRun(self, dag_id, run["dag_run_id"])


class DagRun:
    def __init__(self, airflow, dag_id, run_id):
        self.call, self.dag_id, self.id = airflow.call, dag_id, run_id
        self.path = f"dags/{dag_id}/dagRuns/{run_id}"

    def finish(self):
        """Waits, and returns the final state."""
        ended = {"success", "failed"}
        try:
            return eventually(lambda: {self.call("GET", self.path)["state"]} & ended).pop()
        except AssertionError as error:
            for task in self.call("GET", f"{self.path}/taskInstances")["task_instances"]:
                error.add_note("{task_id} {map_index}: {state} in try {try_number}".format(**task))
            raise

    def tasks(self, task_id):
        return self.call("GET", f"{self.path}/taskInstances?task_id={task_id}")["task_instances"]

    def task(self, task_id):
        (only,) = self.tasks(task_id)
        return only

    def clear(self, task_id):
        """Runs a task again, with all that follow it."""
        self.call(
            "POST",
            f"dags/{self.dag_id}/clearTaskInstances",
            dag_run_id=self.id,
            task_ids=[task_id],
            include_downstream=True,
            only_failed=False,
            dry_run=False,
        )


def as_variables(settings):
    return {variable(name): str(value) for name, value in settings.items()}


@contextmanager
def criteo_ui(folder, store="store", flags=(), **variables):
    """Its home is `folder`/home, and its store by default `folder`/store."""
    command = [CRITEO, "ui", "--port", "0", "--home", "home", "--store", store, "--json", *flags]
    with subprocess.Popen(
        command, cwd=folder, env=os.environ | variables, stdout=subprocess.PIPE
    ) as process:
        try:
            login = json.loads(process.stdout.readline())
            assert "error" not in login, login
            yield Airflow(process, login)
            services = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    assert all_ended(services)
