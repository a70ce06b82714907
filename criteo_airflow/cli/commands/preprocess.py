from typing import Any

import click

from criteo_airflow.cli.flags import flags
from criteo_airflow.cli.terminal import Result, prints_result
from criteo_airflow.settings import GROUPS, LAUNCH_GROUPS, Settings

NOT_OFFERED = {"Training", "MLflow", *LAUNCH_GROUPS}
preprocess_flags = flags(
    *(group for title, group in GROUPS.items() if title not in NOT_OFFERED),
    without={"train", "gcp_conn_id"},
)


@click.command()
@preprocess_flags
@prints_result()
def command(**given: Any) -> Result:
    """Turn days into a checked data set, in one process and without Airflow."""
    from criteo_airflow.pipeline.commands import preprocess

    return preprocess(Settings.load(given))
