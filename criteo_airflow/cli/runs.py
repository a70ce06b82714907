"""How the result of a snapshot run is shown. `--json` has all of it."""

import click

from criteo_airflow.cli.terminal import Result, show_fields

SPLITS = {"train_rows": "training", "validation_rows": "validation", "test_rows": "test"}
# The addresses that a run may give, by their keys in its result.
PLACES = {
    "train_glob": "Training rows",
    "test_glob": "Test rows",
    "data_dir": "Data set",
    "model_dir": "Model",
    "model_archive": "Model",
    "transform_dir": "transform_fn",
    "feast_repo": "Feast",
    "endpoint": "Endpoint",
}


def show_run(result: Result) -> None:
    *first, last = (f"{result[key]:,} {split}" for key, split in SPLITS.items() if key in result)
    set_aside = f" {result['bad_rows']:,} bad row(s) were set aside." if result["bad_rows"] else ""
    click.echo(f"\nThe data set has {', '.join(first)} and {last} rows.{set_aside}")
    if "model_dir" in result:
        auc = "no AUC" if result["auc"] is None else f"an AUC of {result['auc']:.4f}"
        click.echo(
            f"On the test rows, the {result['model']} model has {auc} and a log loss of "
            f"{result['log_loss']:.4f}.\nAlways predicting the click rate gives a log loss of "
            f"{result['baseline_log_loss']:.4f}. Lower is better."
        )
    click.echo()
    show_fields({title: result[key] for key, title in PLACES.items() if key in result})
