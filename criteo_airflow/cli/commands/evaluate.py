import os
from typing import Any

import click

from criteo_airflow.cli.models import chosen_model, model_flags
from criteo_airflow.cli.terminal import Result, prints_result, show_fields, show_table

OF_TABLES = ("by", "segments", "importance_rows", "importance")
SHOWN_CHARACTERS = 40


def _show(result: Result) -> None:
    show_fields({name: value for name, value in result.items() if name not in OF_TABLES})
    if segments := result.get("segments"):
        rows = [each | {"value": _label(each["value"])} for each in segments]
        show_table("segments", rows)
    if features := result.get("importance"):
        show_table(f"importance, on {result['importance_rows']:,} rows", features)


def _label(value: str | None) -> str:
    if not value:
        return "(all others)" if value is None else "(missing)"
    text = value if value.isprintable() else repr(value)
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[: SHOWN_CHARACTERS - 1]}…"


@click.command()
@model_flags
@click.option("--by", metavar="COLUMN", help="Also give the metrics for each value of a column.")
@click.option("--importance", is_flag=True, help="Also give each feature's permutation importance.")
@click.argument("path")
@prints_result(_show)
def command(by: str | None, importance: bool, path: str, **given: Any) -> Result:
    """Give a model's metrics on a file or folder of labelled raw rows."""
    from criteo_airflow.evaluation.results import evaluate

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    return evaluate(chosen_model(given), path, by, importance)
