from typing import Any

import click

from criteo_airflow.cli.flags import flags
from criteo_airflow.cli.runs import show_run
from criteo_airflow.cli.terminal import Result, prints_result
from criteo_airflow.settings import GROUPS


@click.command("run")
@flags(*GROUPS.values())
@prints_result(show_run)
def command(**options: Any) -> Result:
    """Preprocess and train: run the criteo_snapshot DAG on a private Airflow."""
    from criteo_airflow.airflow.embedded.run import run_snapshot

    return run_snapshot(options)
