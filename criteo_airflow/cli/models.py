"""The flags that choose a model, for every command that takes one."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from criteo_airflow.cli.flags import Function, existing_store, flags
from criteo_airflow.cli.lines import existing_line
from criteo_airflow.errors import CriteoError
from criteo_airflow.settings import StoreSettings
from criteo_airflow.settings.daily import LineNameSettings

if TYPE_CHECKING:
    from criteo_airflow.manifests.choice import ChosenModel

CHOICES = "Give --model DIR, --store D --model NAME, or --store D --line L."

_model = click.option(
    "--model", metavar="DIR|NAME", help="A model_dir, or the name or key of a model in the store."
)
_line = click.option("--line", metavar="NAME", help="Take the model that this line serves.")


def model_flags(function: Function) -> Function:
    return _model(_line(flags(StoreSettings)(function)))


def chosen_model(given: Mapping[str, Any]) -> "ChosenModel":
    """`given` holds the values of `model_flags`."""
    from criteo_airflow.lines.promotion import serving_model
    from criteo_airflow.manifests.choice import model_in, model_named

    model, store = given["model"], {"store": given["store"]}
    if model and given["line"]:
        raise CriteoError(f"--model and --line each choose a model. {CHOICES}")
    if not model:
        if not LineNameSettings.load({"line": given["line"]}).model_fields_set:
            raise CriteoError(f"No model is chosen. {CHOICES}")
        return serving_model(existing_line(given))
    if "/" in model or (not given["store"] and Path(model).is_dir()):
        return model_in(model)
    return model_named(existing_store(store), model)
