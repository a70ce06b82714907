"""Airflow's real services, on loopback and behind a login."""

import json
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from criteo_airflow.airflow.embedded.home import LOOPBACK, private_environment
from criteo_airflow.airflow.embedded.messages import Message, messages_from
from criteo_airflow.errors import CriteoError

USERNAME = "admin"


@dataclass(frozen=True)
class Services:
    url: str
    username: str
    password: str
    log: Path
    messages: Iterator[Message]

    def wait(self) -> None:
        """Returns only by raising: on Ctrl-C, or when a service ends."""
        ended = next(self.messages, {"ended": "Airflow"})["ended"]
        raise CriteoError(f"{ended} has stopped. See {self.log}")


@contextmanager
def running_services(home: Path, port: int, variables: dict[str, str]) -> Iterator[Services]:
    """Enters once the DAG can be triggered."""
    home = home.expanduser().resolve()
    with _locked(home):
        port = _free_port(port)
        url = f"http://{LOOPBACK}:{port}"
        passwords = home / "passwords.json"
        environment = private_environment(home) | variables
        environment |= {
            "AIRFLOW__API__HOST": LOOPBACK,
            "AIRFLOW__API__PORT": str(port),
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{url}/execution/",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": f"{USERNAME}:admin",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(passwords),
            "AIRFLOW__CORE__PARALLELISM": "4",
            # On a busy machine, the API server's first answers take longer than the default 5 s.
            "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "30",
            # The chain is a dozen tasks in a row, and each waits for the scheduler to wake.
            "AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.3",
        }
        local_settings = home / "config" / "airflow_local_settings.py"
        local_settings.parent.mkdir(exist_ok=True)
        local_settings.write_text(f"import {__package__}.sqlite_locking\n")
        password = _password(passwords)
        log = home / "services.log"
        with messages_from(f"{__package__}.services_child", {}, environment, log) as messages:
            if next(messages, None) != {"ready": True}:
                raise CriteoError(f"Airflow did not start. See {log}")
            yield Services(url, USERNAME, password, log, messages)


@contextmanager
def _locked(home: Path) -> Iterator[None]:
    lock = home / "criteo-ui.lock"
    if home.exists() and not lock.exists() and any(home.iterdir()):
        raise CriteoError(f"{home} holds other files. Give --home a new or an empty folder.")
    home.mkdir(parents=True, exist_ok=True)
    home.chmod(0o700)
    try:
        held = FileLock(lock, blocking=False).acquire()
    except Timeout:
        raise CriteoError(
            f"Another `criteo ui` is using {home}. Stop it, or give this one its own --home."
        ) from None
    with held:
        yield


def _free_port(port: int) -> int:
    try:
        with socket.create_server((LOOPBACK, port)) as server:
            return server.getsockname()[1]
    except OSError as error:
        raise CriteoError(f"Port {port} cannot be used ({error}). Choose another --port.") from None


def _password(file: Path) -> str:
    """Made here, because Airflow writes the passwords that it makes to its log."""
    if not file.exists():
        file.write_text(json.dumps({USERNAME: secrets.token_urlsafe(12)}))
    return json.loads(file.read_text())[USERNAME]
