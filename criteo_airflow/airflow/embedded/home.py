"""The environment that keeps an embedded Airflow apart from the user's own."""

import os
import shutil
import tempfile
from pathlib import Path

from criteo_airflow.errors import CriteoError
from criteo_airflow.settings.group import file_as_variables

PACKAGE = Path(__file__).parents[2]
# The folder that holds dags/ and plugins/. A wheel has them in the package, a checkout beside it.
BUNDLE = PACKAGE if (PACKAGE / "dags").is_dir() else PACKAGE.parent
LOOPBACK = "127.0.0.1"
# The database and the log need this much.
LEAST_FREE_BYTES = 16_000_000


def temporary_home() -> Path:
    # Left to choose, `tempfile` would pass over an unusable TMPDIR for a disk that nobody meant.
    folder = os.environ.get("TMPDIR") or None
    try:
        home = Path(tempfile.mkdtemp(prefix="criteo-airflow-", dir=folder)).resolve()
    except OSError as error:
        raise _unusable(folder or "the temporary folder", error.strerror) from None
    require_room(home)
    return home


def require_room(home: Path) -> None:
    """Removes a temporary home whose disk is full. SQLite's own error would not say which disk."""
    if (free := shutil.disk_usage(home).free) < LEAST_FREE_BYTES:
        shutil.rmtree(home)
        raise _unusable(str(home.parent), f"its disk has only {free / 1e6:.1f} MB free")


def _unusable(folder: str, reason: str | None) -> CriteoError:
    return CriteoError(
        f"Airflow cannot keep its temporary files in {folder}: {reason}. Set TMPDIR to a folder "
        "that exists, is writable and has room, and run the same command again."
    )


def private_environment(home: Path) -> dict[str, str]:
    """Of the user's AIRFLOW* variables, only connections and variables are kept."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("AIRFLOW_") or name.startswith(("AIRFLOW_CONN_", "AIRFLOW_VAR_"))
    }
    # Tasks talk to the API server over HTTP, which must not go through the user's proxy.
    no_proxy = ",".join(filter(None, [kept.get("no_proxy") or kept.get("NO_PROXY"), LOOPBACK]))
    return {
        **kept,
        **file_as_variables(),
        "no_proxy": no_proxy,
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__DAGS_FOLDER": str(BUNDLE / "dags"),
        "AIRFLOW__CORE__PLUGINS_FOLDER": str(BUNDLE / "plugins"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__LOGGING__COLORED_CONSOLE_LOG": "False",
    }
