"""The line that a command is about, and how it is shown."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from criteo_airflow.cli.flags import existing_store
from criteo_airflow.cli.terminal import Result, show_fields, show_table
from criteo_airflow.settings.daily import LineNameSettings, LineSettings

if TYPE_CHECKING:
    from criteo_airflow.lines.line import Line

COLUMNS = ("day", "date", "state", "rows", "ids", "auc", "held_out_auc", "promoted")
LAST_DAYS_SHOWN = 30


def existing_line(given: Mapping[str, Any]) -> "Line":
    from criteo_airflow.lines.line import Line

    store = existing_store({"store": given["store"]})
    return Line.get(store, LineNameSettings.load({"line": given["line"]}).line)


def day_number(line: "Line", typed: str) -> int:
    """Of a flag's number or date. A blank one is refused too."""
    name = LineSettings.load({"day": typed or "?"}).day
    assert name is not None
    return line.number_of(name)


def show_line(line: Result) -> None:
    if days := line["days"][-LAST_DAYS_SHOWN:]:
        rows = [
            {"next_day_auc" if name == "auc" else name: day[name] for name in COLUMNS}
            for day in days
        ]
        show_table("days of the line", rows)
        click.echo()
    if rollbacks := line["rollbacks"][-LAST_DAYS_SHOWN:]:
        show_table("rollbacks", rollbacks)
        click.echo()
    fields = {name: value for name, value in line.items() if name not in ("days", "rollbacks")}
    show_fields({name: value for name, value in fields.items() if value not in ([], None)})
