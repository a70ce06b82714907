from typing import Any

import click

from criteo_airflow.cli.flags import flags
from criteo_airflow.cli.lines import show_line
from criteo_airflow.cli.terminal import Result, prints_result
from criteo_airflow.settings import DAILY_DAG, DAILY_GROUPS, FOREIGN, GROUPS, WaitingSettings
from criteo_airflow.settings.chain import NotifierSettings
from criteo_airflow.settings.group import settings_from

# It takes --days for the DAG's one day, and waits for nothing.
NOT_OFFERED = (FOREIGN[DAILY_DAG] - {"days"}) | {"day", *WaitingSettings.model_fields}


@click.command("backfill")
@flags(*GROUPS.values(), *DAILY_GROUPS.values(), NotifierSettings, without=NOT_OFFERED)
@prints_result(show_line)
def command(**options: Any) -> Result:
    """Add a source's days to a line: run the criteo_daily DAG for each, in order."""
    from criteo_airflow.airflow.embedded.run import run_backfill

    # A run's conf cannot carry them.
    alerts = {name: text for name in NotifierSettings.model_fields if (text := options.pop(name))}
    with settings_from(alerts):
        return run_backfill(options)
