from typing import Any

import click

from criteo_airflow.cli.flags import flags
from criteo_airflow.cli.lines import day_number, existing_line, show_line
from criteo_airflow.cli.terminal import Result, prints_result
from criteo_airflow.errors import CriteoError
from criteo_airflow.settings import MlflowSettings, StoreSettings
from criteo_airflow.settings.daily import LineNameSettings


@click.command("rollback")
@flags(StoreSettings, LineNameSettings, MlflowSettings)
@click.option(
    "--to-day", metavar="DAY", help="Serve the model of this day or date, promoted or not."
)
@click.option("--reason", default="", help="A note that is kept in the line's history.")
@prints_result(show_line)
def command(to_day: str | None, reason: str, **given: Any) -> Result:
    """Serve the model that a line served before its current one, at its endpoint too."""
    from criteo_airflow.integrations.mlflow.connection import check_installed
    from criteo_airflow.lines.promotion import roll_back
    from criteo_airflow.lines.summary import line_summary
    from criteo_airflow.pipeline.deploying import deploy_line, endpoint_of

    line = existing_line(given)
    mlflow_uri = MlflowSettings.load({"mlflow_uri": given["mlflow_uri"]}).mlflow_uri
    check_installed(mlflow_uri)
    served = roll_back(line, None if to_day is None else day_number(line, to_day), reason)
    try:
        deployed = deploy_line(line, endpoint_of(line), mlflow_uri)
    except (CriteoError, OSError) as error:
        # The same command again would go back by one more model.
        raise CriteoError(
            f"Line {line.name} now serves {line.title(served.day)}, but that model is not deployed "
            f"yet. {error} To try again, run {line.command('rollback', '--to-day', served.day)}."
        ) from None
    click.echo("In Airflow, the line's next run updates the asset.", err=True)
    return {**line_summary(line.again(), ()), **deployed}
