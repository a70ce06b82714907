"""Starts the training program and collects its result. Nothing here imports TensorFlow."""

import logging
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

from criteo_airflow.errors import CriteoError
from criteo_airflow.integrations.mlflow.tracking import log_models
from criteo_airflow.integrations.model_garden import published
from criteo_airflow.integrations.model_garden.resolve import resolve
from criteo_airflow.manifests.dataset import DatasetManifest, select_dataset
from criteo_airflow.manifests.model import EarlierModels, Job, ModelManifest
from criteo_airflow.process import ChildFailed, run_child
from criteo_airflow.settings import Settings
from criteo_airflow.storage import pointers
from criteo_airflow.storage.store import Store
from criteo_airflow.training.quality import warnings_about
from criteo_airflow.training.reuse import may_have_read_damage, reusable_model

log = logging.getLogger(__name__)

# The program's exit code for an error that cannot pass. Its last line is then the message.
REFUSED = 3


def plan_job(
    settings: Settings, dataset: str | None, earlier: EarlierModels | None = None
) -> tuple[Job, list[str]]:
    """The job for a data set (default: the latest), and the --config keys it cannot honour."""
    settings.refuse_sweep("This job trains one model")
    manifest = select_dataset(Store.of(settings), dataset)
    hyperparameters, not_honoured = resolve(
        settings, manifest, earlier.previous if earlier else None
    )
    if not_honoured:
        log.warning(
            "Not honoured from %s (see docs/training.md): %s.",
            settings.config,
            ", ".join(not_honoured),
        )
    job = Job(dataset=manifest.key, hyperparameters=hyperparameters, earlier=earlier)
    return job, not_honoured


def train_locally(settings: Settings, dataset: str | None) -> dict[str, Any]:
    job, not_honoured = plan_job(settings, dataset)
    train_here(Store.of(settings), job, settings.workers)
    return collect(settings, job, not_honoured)


def train_here(store: Store, job: Job, workers: int | None) -> None:
    """Trains in a process of its own, unless the store has that model already."""
    if not is_trained(store, job):
        run_program(store, job, workers)


def is_trained(store: Store, job: Job) -> bool:
    if found := reusable_model(store, job):
        log.info("train: model %s is in the store already", job.key)
    return found is not None


def collect(settings: Settings, job: Job, not_honoured: list[str]) -> dict[str, Any]:
    """Makes a finished job's model the latest, and returns its figures."""
    store = Store.of(settings)
    model = ModelManifest.get(store, job.key)
    if may_have_read_damage(store, model):
        raise CriteoError(
            f"The job did not replace model {job.key}, which is older than its rebuilt data set. "
            "See the job's log, and run again."
        )
    if job.earlier is None:  # a line has its own pointer, which only promotion moves
        pointers.point_at(store, model, settings.name)
    log_models(settings, model)
    result = model.summary(store) | {"warnings": warnings_about(model)}
    for warning in result["warnings"]:
        log.warning("Warning: %s", warning)
    if dataset := DatasetManifest.find(store, job.dataset):  # whose sensor has logged its own
        result["warnings"] += dataset.warnings
    if settings.is_garden_preset:
        figures = published.beside_published(select_dataset(store, job.dataset), model.metrics.auc)
        log.info("%s", published.as_table(figures))
        result["published"] = figures
    return result | ({"not_honoured": not_honoured} if not_honoured else {})


def command(store: Store, job: Job) -> list[str]:
    """The program's command line. It carries the whole job, so it runs on any machine."""
    program = [sys.executable, "-m", f"{__package__}.training_child"]
    return [*program, "--store", store.url, "--job", job.model_dump_json()]


def run_program(store: Store, job: Job, workers: int | None = None) -> None:
    # A DAG bundle is on the path of Airflow's own process only.
    path = filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")])
    variables = {"PYTHONPATH": os.pathsep.join(path), "PYTHONSAFEPATH": "1"}
    try:
        run_child(
            command(store, job) + (["--workers", str(workers)] if workers else []),
            name="Training",
            variables=variables,
            on_stdout=partial(log.info, "%s"),
        )
    except ChildFailed as failure:
        if failure.code == REFUSED:
            raise CriteoError(failure.output[-1]) from None
        raise ChildProcessError(f"{failure}\nRun it again to resume from its checkpoint.") from None
