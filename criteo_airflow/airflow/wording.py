"""Messages are written for the command line. In Airflow, they name its fields and actions."""

import json
import logging
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from criteo_airflow.airflow.conf import Setup
from criteo_airflow.airflow.fields import ACTIONS, FIELDS, title
from criteo_airflow.settings import DAILY_DAG, FOREIGN, RESERVED
from criteo_airflow.settings.group import all_names
from criteo_airflow.storage.store import Store

# A variable that is set where a command runs the DAG, and its user reads the messages.
IN_TERMINAL = "RUN_BY_CRITEO_COMMAND"

PHRASES = {
    r"`criteo backfill [^`]*`, or in Airflow ": "",
    r"`criteo status`": "the Criteo page",
    r"`criteo run`": "the snapshot DAG",
    r"\bRun the same command again": "Clear the run",
    r"\b(run )?the same command again": "clear the run",
    r"\bpass (?=--)": "set ",
}
_LINE_COMMAND = re.compile(r"`criteo (backfill|skip|rollback)\b([^`]*)`")
# The first two forms are a command and a quoted value, which stay as they are.
_FLAG = re.compile(r"`[^`]*`|(?<!\w)'[^']*'(?!\w)|(?<![^\s(])--([a-z]+(?:-[a-z]+)*)(?![\w=/-])")


def for_airflow(text: str, setup: Setup) -> str:
    """A command that the UI has no action for stays."""
    if IN_TERMINAL in os.environ:
        return text
    for pattern, phrase in PHRASES.items():
        text = re.sub(pattern, phrase, text)
    text = _LINE_COMMAND.sub(lambda found: _as_trigger(found, setup), text)
    hidden: list[str] = []

    def as_field(found: re.Match[str]) -> str:
        typed = (found[1] or "").replace("-", "_")
        if (name := typed.removeprefix("no_")) not in all_names():
            return found[0]
        if name not in {*FIELDS[setup.kind], *FOREIGN[setup.kind], *hidden}:
            hidden.append(name)
        field = f'"{title(name)}"' if name in FIELDS[setup.kind] else f"`{name}`"
        return field if name == typed else f"{field} off"

    return _FLAG.sub(as_field, text) + _where_to_set(hidden)


def _where_to_set(names: list[str]) -> str:
    if not names:
        return ""
    conf = "" if RESERVED.keys() & names else ", or in a new run's Configuration JSON"
    listed = ", ".join(f"`{name}`" for name in names)
    return f" You can change {listed} in the DAG's settings file{conf}."


def _as_trigger(command: re.Match[str], setup: Setup) -> str:
    try:
        words = shlex.split(command[2])
    except ValueError:  # a backtick in the store's name has cut it short
        return command[0]
    values = {
        word[2:].replace("-", "_"): following.startswith("--") or following
        for word, following in zip(words, [*words[1:], "--"], strict=False)
        if word.startswith("--")
    }
    action = "unskip" if values.pop("undo", False) else command[1]
    store = setup.store.rstrip("/") if "://" in setup.store else Store(setup.store).url
    chosen = {
        "day" if name in ("days", "to_day") else name: value
        for name, value in values.items()
        if name not in RESERVED and (name, value) not in (("store", store), ("line", setup.line))
    }
    fields = [f'"Action" set to "{ACTIONS[action]}"'] if action in ACTIONS else []
    for name in FIELDS[DAILY_DAG]:
        if value := chosen.pop(name, None):
            fields.append(f'"{title(name)}" ' + ("on" if value is True else f"set to {value}"))
    form = f" with {' and '.join(fields)}" if fields else ""
    conf = f" so that its Configuration JSON has `{json.dumps(chosen)}`" if chosen else ""
    return f"the line's DAG{form}{conf}"


class _Rewording(logging.Handler):
    """Changes a record on its way to Airflow's handlers."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.setup = setup

    def emit(self, record: logging.LogRecord) -> None:
        record.msg, record.args = for_airflow(record.getMessage(), self.setup), None


@contextmanager
def reworded_log(setup: Setup) -> Iterator[None]:
    logger, handler = logging.getLogger("criteo_airflow"), _Rewording(setup)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
