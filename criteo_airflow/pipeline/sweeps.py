"""Trains each combination of the listed settings, and publishes the best on the validation rows."""

import logging
import statistics
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any, NamedTuple

from criteo_airflow.errors import CriteoError
from criteo_airflow.integrations.mlflow.tracking import log_models
from criteo_airflow.manifests.dataset import DatasetManifest
from criteo_airflow.manifests.model import Job, ModelManifest
from criteo_airflow.pipeline import launch
from criteo_airflow.settings import Settings
from criteo_airflow.settings.group import flag
from criteo_airflow.settings.sweep import label_of
from criteo_airflow.storage.store import Store

log = logging.getLogger(__name__)

CHOSEN_BY = "validation_log_loss"
FIGURES = (CHOSEN_BY, "validation_auc", "log_loss", "auc")


class Trial(NamedTuple):
    values: dict[str, Any]  # of the listed settings
    model: ModelManifest

    @property
    def without_seed(self) -> dict[str, Any]:
        return {name: value for name, value in self.values.items() if name != "seed"}


def require_validation(settings: Settings, dataset: DatasetManifest) -> None:
    if settings.sweep and dataset.validation is None:
        raise CriteoError(
            f"The best of the listed values of {', '.join(map(flag, settings.sweep))} is chosen on "
            "a validation split, and the data set has none. Make it with --validation-days 1, or "
            "give one value."
        )


@contextmanager
def naming(trial: Mapping[str, Any]) -> Iterator[None]:
    """Says in an error which trial it came from."""
    try:
        yield
    except CriteoError as error:
        error.args = (f"With {label_of(trial)}: {error}",) if trial else error.args
        raise


def train_locally(settings: Settings, dataset: DatasetManifest) -> dict[str, Any]:
    """One trial after another, once all of them are known to make sense."""
    require_validation(settings, dataset)
    store, trials, planned = Store.of(settings), settings.trials, []
    for trial in trials:
        with naming(trial):
            planned.append(launch.plan_job(settings.of_trial(trial), dataset.key))
    for n, (trial, (job, _)) in enumerate(zip(trials, planned, strict=True), 1):
        log.info("train: trial %d of %d, with %s", n, len(trials), label_of(trial))
        with naming(trial):
            launch.train_here(store, job, settings.workers)
    return publish_best(settings, planned)


def publish_best(settings: Settings, planned: Sequence[tuple[Job, list[str]]]) -> dict[str, Any]:
    """Takes what `plan_job` gave for each trial, and returns the best model's figures."""
    store = Store.of(settings)
    models = store.map(lambda each: ModelManifest.get(store, each[0].key), planned)
    combinations = ranked([*map(Trial, settings.trials, models)])
    for each in combinations:
        log.info("train: %s", _described(each))
    best = min(combinations[0]["models"], key=lambda each: each[CHOSEN_BY])["model_key"]
    unnamed = settings.model_copy(update={"name": None})
    log_models(unnamed, *(model for model in models if model.key != best))  # `collect` logs that
    chosen = next(each for each in planned if each[0].key == best)
    return launch.collect(settings, *chosen) | {"sweep": combinations}


def ranked(trials: Sequence[Trial]) -> list[dict[str, Any]]:
    """Each combination's figures over its seeds, the best mean first."""
    combinations = []
    for values, own in groupby(trials, lambda each: each.without_seed):
        models = [_figures(each.model) for each in own]
        combination: dict[str, Any] = {"settings": values}
        for name in FIGURES:
            found = [each[name] for each in models if each[name] is not None]
            combination[name] = statistics.fmean(found) if found else None
            combination[f"{name}_std"] = statistics.stdev(found) if len(found) > 1 else None
        combinations.append(combination | {"models": models})
    return sorted(combinations, key=lambda each: each[CHOSEN_BY])


def _figures(model: ModelManifest) -> dict[str, Any]:
    figures = model.validation_figures | model.metrics.scalars()
    own = {"seed": model.hyperparameters.seed, "model_key": model.key}
    return own | {name: figures[name] for name in FIGURES}


def with_spread(combination: Mapping[str, Any], name: str) -> str:
    """A figure's mean over the seeds, and its standard deviation if there are several."""
    figures = combination[name], combination[f"{name}_std"]
    return " ± ".join(f"{each:.4f}" for each in figures if each is not None)


def _described(combination: Mapping[str, Any]) -> str:
    label = label_of(combination["settings"]) or "all seeds"
    return f"validation log loss {with_spread(combination, CHOSEN_BY)} with {label}"
