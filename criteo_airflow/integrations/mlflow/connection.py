"""An MLflow client that gives up soon, and whose failure is only a warning."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from criteo_airflow.errors import CriteoError
from criteo_airflow.urls import login_in, without_queries, without_secrets

if TYPE_CHECKING:
    from mlflow import MlflowClient

log = logging.getLogger(__name__)

TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
# MLflow's own defaults wait for 20 minutes. A user's variables win over these.
DEFAULTS = {TIMEOUT: "15", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
SLOWEST_BYTES_PER_SECOND = 10_000_000
QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_CONFIGURE_LOGGING": "false",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def check_installed(uri: str | None) -> None:
    if uri and not find_spec("mlflow"):
        raise CriteoError("--mlflow-uri needs MLflow. In a clone, run pip install '.[mlflow]'.")


def attempt(uri: str, work: Callable[["MlflowClient"], None], failure: str, advice: str) -> None:
    """MLflow gets the login apart from the address, so that none of its messages holds it."""
    address = without_secrets(uri).rstrip("/")
    variables = {name: os.environ.get(name) or default for name, default in DEFAULTS.items()}
    if login := login_in(uri):
        variables["MLFLOW_TRACKING_USERNAME"], variables["MLFLOW_TRACKING_PASSWORD"] = login
    try:
        with _variables(variables | QUIET):
            from mlflow import MlflowClient

            work(MlflowClient(address, address))
    except Exception as error:
        reason = without_queries(" ".join(str(error).split()))[:400].rstrip(".")
        log.warning("Warning: %s in MLflow at %s: %s. %s", failure, address, reason, advice)


def uploading(size: int) -> AbstractContextManager[None]:
    """A server may answer only once it has passed the file on to its bucket."""
    return _variables({TIMEOUT: str(int(os.environ[TIMEOUT]) + size // SLOWEST_BYTES_PER_SECOND)})


@contextmanager
def unless_there() -> Iterator[None]:
    """For creating what an earlier run, or one beside this, may have created."""
    from mlflow import MlflowException

    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


@contextmanager
def _variables(values: Mapping[str, str]) -> Iterator[None]:
    """MLflow takes these options from the environment alone."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)
