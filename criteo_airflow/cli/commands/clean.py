from typing import Any

import click

from criteo_airflow.cli.flags import existing_store, flags
from criteo_airflow.cli.terminal import Result, prints_result
from criteo_airflow.settings import StoreSettings


def _show(result: Result) -> None:
    from rich.filesize import decimal

    for root, size in result["freed"].items():
        click.echo(f"{decimal(size):>10}  {root}")
    click.echo(
        f"{'Would free' if result['dry_run'] else 'Freed'} {decimal(result['freed_bytes'])}."
    )


@click.command()
@flags(StoreSettings)
@click.option("--dry-run", is_flag=True, help="Only say what would be freed.")
@prints_result(_show)
def command(dry_run: bool, **given: Any) -> Result:
    """Delete intermediates and abandoned work.

    Source files, data sets, vocabularies, token counts, models and their evaluations stay, as do
    parsed days whose source is gone, checkpoints to resume from, what running work needs, and
    interrupted work of the last 24 hours.
    """
    from criteo_airflow.maintenance.cleaning import clean

    return clean(existing_store(given), dry_run=dry_run)
