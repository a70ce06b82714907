import csv
import json
import os
import shutil
import sys
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import click

from criteo_airflow.cli.models import chosen_model, model_flags
from criteo_airflow.cli.terminal import errors_as_messages, json_flag, show_fields
from criteo_airflow.errors import CriteoError
from criteo_airflow.scratch import scratch_folder


@click.command()
@model_flags
@click.option(
    "--keep",
    metavar="COLUMNS",
    multiple=True,
    help="Columns to write beside the scores, separated by commas. Needs --out.",
)
@click.option("--out", metavar="FILE", help="Write a .parquet or .csv file instead of printing.")
@json_flag
@click.argument("path")
def command(keep: tuple[str, ...], out: str | None, as_json: bool, path: str, **given: Any) -> None:
    """Give a click probability for each raw row of a file or folder, in order.

    Labels are ignored.
    """
    from criteo_airflow.serving import files
    from criteo_airflow.serving.scorer import Scorer

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    columns = list(dict.fromkeys(chain.from_iterable(csv.reader(keep, skipinitialspace=True))))
    with errors_as_messages(as_json):
        if keep and out is None:
            raise CriteoError("--keep needs a file to write to. Add --out scores.parquet.")
        model, inputs = chosen_model(given).model_dir, files.files_in(path)
        if out is not None:
            files.check_output(out, path, inputs, columns)
            result = {"rows": files.write_scores(Scorer(model), inputs, columns, out), "out": out}
            if as_json:
                click.echo(json.dumps(result))
            else:
                show_fields(result)
        elif as_json:
            _print_object(files.scores_of(Scorer(model), inputs))
        else:
            for block in files.scores_of(Scorer(model), inputs):
                click.echo("\n".join(block.astype(str)))


def _print_object(blocks: Iterable[Any]) -> None:
    """Spools to disk first, so that a bad last row cannot leave half an object behind."""
    rows = 0
    with scratch_folder("scores") as folder, Path(folder, "scores").open("w+") as spool:
        for block in blocks:
            spool.write(("," if rows else "") + ",".join(block.astype(str)))
            rows += len(block)
        spool.seek(0)
        click.echo(f'{{"rows": {rows}, "probabilities": [', nl=False)
        shutil.copyfileobj(spool, sys.stdout)
        click.echo("]}")
