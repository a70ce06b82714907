from typing import Any

import click

from criteo_airflow.cli.flags import existing_store, flags
from criteo_airflow.cli.terminal import Result, prints_result
from criteo_airflow.errors import CriteoError
from criteo_airflow.settings import StoreSettings


def _show(result: Result) -> None:
    from rich.filesize import decimal

    output, names = f"the {result['kind']} {result['key']}", ", ".join(result["removed_names"])
    did = "Would delete" if result["dry_run"] else "Deleted"
    if others := ", ".join(result["kept_for"]):
        click.echo(f"{did} only the name {names}, because {output} is also named {others}.")
        return
    click.echo(f"{did} {output}{f' ({names})' if names else ''}: {decimal(result['freed_bytes'])}.")
    if "latest" in result["removed_names"]:
        click.echo(f"That leaves no latest {result['kind']}. Give commands a name or a key.")


@click.command()
@flags(StoreSettings)
@click.option("--dataset", metavar="NAME", help="A data set's name or key.")
@click.option("--model", metavar="NAME", help="A model's name or key.")
@click.option("--dry-run", is_flag=True, help="Only say what would be deleted.")
@prints_result(_show)
def command(dataset: str | None, model: str | None, dry_run: bool, **given: Any) -> Result:
    """Delete a snapshot's data set or model.

    What a line, an endpoint or a running command needs is refused. Of an output with several
    names, only the name goes. A data set's models and its vocabulary stay.
    """
    from criteo_airflow.maintenance.removing import delete
    from criteo_airflow.manifests.dataset import DatasetManifest
    from criteo_airflow.manifests.model import ModelManifest

    if not (wanted := dataset or model) or (dataset and model):
        raise CriteoError("Give either --dataset or --model. `criteo status` lists them.")
    kind = DatasetManifest if dataset else ModelManifest
    return delete(existing_store(given), kind, wanted, dry_run=dry_run)
