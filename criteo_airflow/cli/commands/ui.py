import json
from contextlib import suppress
from pathlib import Path

import click

from criteo_airflow.cli.flags import flags
from criteo_airflow.cli.terminal import json_flag, show_fields
from criteo_airflow.errors import CriteoError
from criteo_airflow.settings import StoreSettings
from criteo_airflow.settings.group import variable


@click.command("ui")
@flags(StoreSettings)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8080, help="0 takes any. Default: 8080."
)
@click.option(
    "--home",
    type=click.Path(file_okay=False, path_type=Path),
    default=lambda: Path(click.get_app_dir("criteo"), "airflow"),
    help="Where this Airflow keeps its runs, logs and password. Default: your config folder.",
)
@click.option(
    "--dags",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    help="A folder with your own copies of the DAG files, to run instead of the project's.",
)
@json_flag
def command(store: str | None, port: int, home: Path, dags: str | None, as_json: bool) -> None:
    """Start Airflow's web UI on this machine, and print its address and login."""
    from criteo_airflow.airflow.embedded.services import running_services
    from criteo_airflow.storage.store import Store

    # Not `prints_result`: the result is printed long before the command ends.
    login = None
    try:
        store = Store(StoreSettings.load({"store": store}).store).url
        variables = {variable("store"): store}
        if dags:
            variables["AIRFLOW__CORE__DAGS_FOLDER"] = dags
        click.echo("Starting Airflow", err=True)
        with (
            suppress(KeyboardInterrupt),
            running_services(home, port, variables) as services,
        ):
            login = {
                "url": services.url,
                "username": services.username,
                "password": services.password,
                "store": store,
                "log": str(services.log),
            }
            if as_json:
                click.echo(json.dumps(login))
            else:
                show_fields(login)
            first = "a DAG" if dags else "criteo_snapshot"
            click.echo(f"Log in and trigger {first}. Ctrl-C stops Airflow.", err=True)
            services.wait()
    except (CriteoError, OSError) as error:
        if as_json and login is None:
            click.echo(json.dumps({"error": str(error)}))
        raise click.ClickException(str(error)) from None
