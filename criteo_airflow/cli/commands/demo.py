from typing import Any

import click

from criteo_airflow.cli.flags import flags
from criteo_airflow.cli.runs import show_run
from criteo_airflow.cli.terminal import Result, prints_result
from criteo_airflow.settings import GROUPS
from criteo_airflow.settings.data import GENERATED


@click.command("demo")
@flags(*GROUPS.values(), without={"source"})
@prints_result(show_run)
def command(**options: Any) -> Result:
    """Try the whole chain on a few generated days."""
    from criteo_airflow.airflow.embedded.run import run_snapshot

    return run_snapshot({**options, "source": GENERATED})
