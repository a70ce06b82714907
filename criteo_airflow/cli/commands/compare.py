import os

import click

from criteo_airflow.cli.flags import flags
from criteo_airflow.cli.models import chosen_model
from criteo_airflow.cli.terminal import Result, prints_result, show_fields, show_table
from criteo_airflow.settings import StoreSettings


def _show(result: Result) -> None:
    from criteo_airflow.manifests.model import Estimate

    show_fields({name: result[name] for name in ("rows", "clicks")})
    show_table("models", result["models"])
    rows = [
        {"metric": name, "difference (95% interval)": Estimate(value=value, low=low, high=high)}
        for name in ("auc", "log_loss")
        if (value := result[f"{name}_difference"]) is not None
        for low, high in [result[f"{name}_interval"]]
    ]
    show_table("the first minus the second", rows)
    click.echo(f"\n{result['verdict']}")


@click.command()
@click.argument("a")
@click.argument("b")
@click.argument("path", required=False)
@flags(StoreSettings)
@prints_result(_show)
def command(a: str, b: str, path: str | None, store: str | None) -> Result:
    """Tell whether model A is better than model B, beyond chance.

    Each is a name, a key or a model_dir. They are compared on their test rows, which must be the
    same, or on the labelled raw rows at PATH.
    """
    from criteo_airflow.evaluation.results import compare

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    models = [chosen_model({"model": each, "store": store, "line": None}) for each in (a, b)]
    return compare([a, b], models, path)
