"""A real MLflow server on loopback."""

import os
import socket
import sys
import time
from contextlib import contextmanager, suppress
from urllib.request import urlopen

from criteo_airflow.process import supervised


@contextmanager
def serving_mlflow(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", port]
    command += ["--workers", 1, "--backend-store-uri", f"sqlite:///{folder}/mlflow.db"]
    # Without its background jobs, and without the catalogue of language models that it would fetch.
    variables = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": ""}
    with (
        (folder / "log").open("w") as log,
        supervised(
            command, cwd=folder, env=os.environ | variables, stdout=log, stderr=log
        ) as child,
    ):
        from mlflow import MlflowClient

        deadline = time.monotonic() + 300
        while not _answers(address):
            assert child.poll() is None and time.monotonic() < deadline, (
                folder / "log"
            ).read_text()
            time.sleep(0.2)
        yield MlflowClient(address, address)


def _answers(address):
    with suppress(OSError), urlopen(f"{address}/health", timeout=5):
        return True
    return False
