from typing import Any

import click

from criteo_airflow.cli.flags import flags
from criteo_airflow.cli.lines import day_number, existing_line, show_line
from criteo_airflow.cli.terminal import Result, prints_result
from criteo_airflow.settings import StoreSettings
from criteo_airflow.settings.daily import LineNameSettings


@click.command("skip")
@flags(StoreSettings, LineNameSettings)
@click.option("--day", required=True, metavar="DAY", help="Its number, or its date as YYYY-MM-DD.")
@click.option("--reason", default="", help="A note that is kept with the line.")
@click.option("--undo", is_flag=True, help="Take the day after all.")
@prints_result(show_line)
def command(day: str, reason: str, undo: bool, **given: Any) -> Result:
    """Let a line go on without a day. Days that were finished after it become stale."""
    from criteo_airflow.lines.order import skip, unskip
    from criteo_airflow.lines.summary import line_summary

    line = existing_line(given)
    if undo:
        unskip(line, day_number(line, day))
    else:
        skip(line, day_number(line, day), reason)
    return line_summary(line.again(), ())
