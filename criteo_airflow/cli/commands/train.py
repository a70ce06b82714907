from typing import Any

import click

from criteo_airflow.cli.flags import flags
from criteo_airflow.cli.terminal import Result, prints_result, show_fields
from criteo_airflow.settings import MlflowSettings, Settings
from criteo_airflow.settings.data import (
    DatasetSettings,
    LabelSettings,
    PresetSettings,
    StoreSettings,
)
from criteo_airflow.settings.running import RunnerSettings
from criteo_airflow.settings.training import TrainingSettings


def _show(result: Result) -> None:
    # The lists have been logged already, as a table or a warning.
    show_fields({name: value for name, value in result.items() if not isinstance(value, list)})


@click.command()
@flags(StoreSettings)
@click.option("--dataset", metavar="NAME", help="A data set's name or key. Default: the latest.")
@flags(TrainingSettings, PresetSettings, LabelSettings, MlflowSettings)
@flags(DatasetSettings, without=DatasetSettings.model_fields.keys() - {"seed"})
@flags(RunnerSettings, without=RunnerSettings.model_fields.keys() - {"workers"})
@prints_result(_show)
def command(dataset: str | None, **given: Any) -> Result:
    """Train, evaluate and export a model on a data set of the store."""
    from criteo_airflow.pipeline.commands import train

    return train(Settings.load(given), dataset)
