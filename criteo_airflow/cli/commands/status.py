import re
from datetime import timedelta
from typing import Any

import click

from criteo_airflow.cli.flags import existing_store, flags
from criteo_airflow.cli.lines import show_line
from criteo_airflow.cli.terminal import Result, prints_result, show_table
from criteo_airflow.settings import StoreSettings
from criteo_airflow.settings.daily import LineNameSettings

UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
PATHS = ("_dir", "_glob", "_files")


def _is_long(field: str) -> bool:
    return field in ("names", "vocab_sizes") or field.endswith(PATHS)


def _show(result: Result) -> None:
    click.echo(result["store"])
    tables = {name: rows for name, rows in result.items() if isinstance(rows, list) and rows}
    for name, rows in tables.items():
        if name == "lines":
            for line in rows:
                show_line(line)
        else:
            short = [{each: row[each] for each in row if not _is_long(each)} for row in rows]
            show_table(name, short, sideways=name == "models")
    if paths := [
        {"name": row["name"], "what": field, "path": value}
        for row in (*result["datasets"], *result["models"])
        for field, value in row.items()
        if row["name"] and field.endswith(PATHS)
    ]:
        show_table("paths", paths)
    if not tables:
        click.echo("The store is empty. Start with `criteo demo` or `criteo run`.")


def _duration(_: click.Context, __: click.Parameter, text: str | None) -> timedelta | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"([0-9]{1,7}(?:\.[0-9]+)?)([smhd]?)", text)):
        raise click.BadParameter("write a number and a unit, such as 90m, 36h or 2d.")
    return timedelta(seconds=float(match[1]) * UNIT_SECONDS[match[2] or "h"])


@click.command()
@flags(StoreSettings)
@click.option(
    "--max-age",
    metavar="TIME",
    callback=_duration,
    help="Fail if the serving model of --line is stale: missing, built on days that have changed, "
    "or trained longer ago than this, such as 90m, 36h or 2d. A bare number is hours.",
)
@flags(LineNameSettings)
@prints_result(_show)
def command(max_age: timedelta | None, line: str | None, **given: Any) -> Result:
    """Show what a store holds: parsed days, data sets, models side by side, and lines."""
    from criteo_airflow.lines.line import Line
    from criteo_airflow.lines.summary import require_fresh
    from criteo_airflow.maintenance.overview import overview

    store = existing_store(given)
    if line or max_age is not None:
        named = Line.get(store, LineNameSettings.load({"line": line}).line)
        if max_age is not None:
            require_fresh(named, max_age)
    return overview(store)
