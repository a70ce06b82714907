"""Logs models to an MLflow server, and keeps a line's alias there on its serving model.

The store stays the record. Each call looks at what the server has and adds what it lacks, so a
retry logs nothing twice, and a later call makes up for one that failed.
"""

import logging
import os
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from criteo_airflow.errors import CriteoError
from criteo_airflow.formats.files import copy_checked
from criteo_airflow.integrations.mlflow.connection import attempt, unless_there, uploading
from criteo_airflow.lines.line import Line
from criteo_airflow.manifests.line import Served, Tracker
from criteo_airflow.manifests.model import ModelManifest
from criteo_airflow.scratch import scratch_folder
from criteo_airflow.settings import Settings
from criteo_airflow.storage.store import Store
from criteo_airflow.training.handover import served_files
from criteo_airflow.training.listing import settings_of

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

log = logging.getLogger(__name__)

EXPERIMENT, ALIAS, EXPORT = "criteo", "serving", "model"
KEY_TAG, TRAINED_TAG, STORE_TAG = "criteo.model_key", "criteo.trained", "criteo.store"
FOLDER_TAG, DAY_TAG = "criteo.model_dir", "criteo.day"


def log_models(settings: Settings, *models: ModelManifest) -> None:
    """Stops with a warning at the first failure, so that many models do not wait in turn."""

    def work(client: "MlflowClient") -> None:
        for model in models:
            name = settings.line if model.comparison else settings.name
            run = _logged(client, Store.of(settings), model, name).info
            page = f"#/experiments/{run.experiment_id}/runs/{run.run_id}"
            log.info("MLflow: %s/%s", client.tracking_uri, page)

    if settings.mlflow_uri and models:
        advice = "The same run again adds what is missing, without training again."
        if models[0].comparison:  # a finished day of a line is not run again
            advice = "The line's next day adds the model that serves then."
        attempt(settings.mlflow_uri, work, "A model was not logged", advice)


def move_alias(uri: str | None, line: Line, served: Served) -> None:
    """Only warns if it fails."""
    name = f"criteo-{line.name}"

    def work(client: "MlflowClient") -> None:
        Tracker(address=client.tracking_uri).write(line.store, line.tracker_path)
        _register(client, name, line.store)
        run = _logged(client, line.store, ModelManifest.get(line.store, served.model), line.name)
        version = _version(client, name, run, served.day)
        client.set_registered_model_alias(name, ALIAS, version)
        log.info("MLflow: %s@%s is version %s", name, ALIAS, version)

    failure = f"The alias {name}@{ALIAS} was not moved"
    again = line.command("rollback", "--to-day", served.day, "--mlflow-uri", "URL")
    advice = f"To move it now, run {again}."
    if uri:
        attempt(uri, work, failure, advice)
    # The stored address is only shown. A store must not choose where credentials are sent.
    elif last := Tracker.read(line.store, line.tracker_path):
        why = "--mlflow-uri is not given"
        log.warning("Warning: %s in MLflow at %s: %s. %s", failure, last.address, why, advice)


def _logged(client: "MlflowClient", store: Store, model: ModelManifest, name: str | None) -> "Run":
    from mlflow.entities import Metric, Param

    title = os.environ.get("MLFLOW_EXPERIMENT_NAME") or EXPERIMENT
    with unless_there():
        client.create_experiment(title)
    experiment = client.get_experiment_by_name(title).experiment_id
    # A model that is trained again has the same key.
    identity = {KEY_TAG: model.key, TRAINED_TAG: model.created.isoformat()}
    wanted = " and ".join(f"tags.`{tag}` = '{value}'" for tag, value in identity.items())
    finished = int(model.created.timestamp() * 1000)
    run = next(iter(client.search_runs([experiment], wanted)), None) or client.create_run(
        experiment,
        start_time=finished - int(model.seconds * 1000),
        tags=identity | {STORE_TAG: store.url, FOLDER_TAG: store.address(model.model_folder)},
        run_name=f"{name or model.hyperparameters.model.name} {model.key}",
    )
    if run.info.status != "FINISHED":
        figures = [(*each, 0) for each in model.summary(store).items()]
        figures += [("train_loss", point.loss, point.step) for point in model.curve]
        client.log_batch(
            run.info.run_id,
            [
                Metric(key, x, finished, step)
                for key, x, step in figures
                if isinstance(x, int | float)
            ],
            [Param(key, str(value)) for key, value in settings_of(model).items()],
            synchronous=True,
        )
        _upload(client, run, store, model)
        client.set_terminated(run.info.run_id, end_time=finished)
    return run


def _upload(client: "MlflowClient", run: "Run", store: Store, model: ModelManifest) -> None:
    for name, file in served_files(model).items():
        target = PurePosixPath(EXPORT, name)
        with scratch_folder("mlflow") as folder, uploading(file.size):
            local = Path(store.address(file.path)) if store.is_local else folder / target.name
            if not store.is_local:
                copy_checked(store, file, local)
            client.log_artifact(run.info.run_id, str(local), str(target.parent))


def _register(client: "MlflowClient", name: str, store: Store) -> None:
    """A trial in another store may have a line of the same name, and must not move the alias."""
    with unless_there():
        client.create_registered_model(name, {STORE_TAG: store.url})
    if (owner := client.get_registered_model(name).tags.get(STORE_TAG)) != store.url:
        raise CriteoError(
            f"{name} follows the line in {owner or 'another place'}. If that is now {store.url}, "
            f"set the registered model's tag {STORE_TAG} to it"
        )


def _version(client: "MlflowClient", name: str, run: "Run", day: int) -> str:
    run_id = run.info.run_id
    found = client.search_model_versions(f"name = '{name}' and run_id = '{run_id}'")
    version = next(iter(found), None) or client.create_model_version(
        name, f"{run.info.artifact_uri}/{EXPORT}", run_id, {DAY_TAG: day}
    )
    return str(version.version)
