"""What the commands that make something do. Their steps have the names of the DAG's tasks."""

import logging
from collections.abc import Callable
from typing import Any

from criteo_airflow.errors import CriteoError, Discarded, NotReady
from criteo_airflow.integrations.mlflow.connection import check_installed
from criteo_airflow.integrations.tft.transform_fn import warn_of_history, write_transform_fn
from criteo_airflow.manifests.dataset import DatasetManifest, require_criteo_columns, select_dataset
from criteo_airflow.manifests.exchange import ExchangeManifest
from criteo_airflow.manifests.parsed import ParsedManifest
from criteo_airflow.manifests.plan import Plan
from criteo_airflow.manifests.vocabulary import VocabularyManifest
from criteo_airflow.pipeline import jobs
from criteo_airflow.pipeline.planning import complete_plan, make_plan
from criteo_airflow.pipeline.publishing import publish_dataset
from criteo_airflow.pipeline.recording import PLAN, CommandRun, recorded
from criteo_airflow.settings import Settings
from criteo_airflow.settings.data import NO_SHIFT_IN_TFT
from criteo_airflow.stages.checks import check_output, check_vocabulary
from criteo_airflow.storage.store import Store

log = logging.getLogger(__name__)

# An attempt may meet an intermediate file that was damaged or cleaned. The next one rebuilds it.
ATTEMPTS = 20


def preprocess(settings: Settings) -> dict[str, Any]:
    """Runs the whole chain, from the source to a published data set."""

    def steps(run: CommandRun, plan: Plan) -> None:
        with jobs.one_cluster(plan) as shared:
            _download(run, settings, shared)
            with run.step("rebalance"):
                run.note = jobs.run_job("rebalance", shared)
                plan = complete_plan(plan, run.record.plan_path)
            shared = jobs.on_cluster(plan, shared.settings.dask_address)
            _job(run, "vocab", shared)
            _sensor(run, "vocab_sensor", check_vocabulary, plan.vocabulary.key)
            _job(run, "apply", shared)
            _job(run, "reshard", shared)
        _sensor(run, "output_sensor", check_output, plan.dataset.key)
        with run.step("publish"):
            run.result = publish_dataset(plan)
        if settings.clean:
            from criteo_airflow.maintenance.cleaning import clean

            with run.step("clean"):
                run.result |= {"cleaned": clean(run.store)}

    last_step = "clean" if settings.clean else "publish"
    return _run_planned(settings, "criteo preprocess", last_step, steps)


def run_one_job(job: str, settings: Settings) -> dict[str, Any]:
    """Runs one of the four Beam jobs. Only the first fetches its own input."""

    def steps(run: CommandRun, plan: Plan) -> None:
        if job == "rebalance":
            _download(run, settings, plan)
        with run.step(job):
            if is_needed := jobs.is_needed(job, plan):
                jobs.require_input(job, plan)
            run.note = jobs.run_job(job, plan)
            plan = complete_plan(plan, run.record.plan_path)
            run.result = {"job": job, "cached": not is_needed, "output": _output_of(job, plan)}

    return _run_planned(settings, f"{job}.py", job, steps)


def train(settings: Settings, dataset: str | None) -> dict[str, Any]:
    from criteo_airflow.pipeline import launch, sweeps

    check_installed(settings.mlflow_uri)
    with recorded(Store.of(settings), "criteo train", "train") as run:
        with run.step(PLAN):
            chosen = select_dataset(run.store, dataset)
            run.result = {"dataset": chosen.key}
        with run.step("train"):
            if settings.sweep:
                run.result = sweeps.train_locally(settings, chosen)
            else:
                run.result = launch.train_locally(settings, chosen.key)
    return run.result


def transform_fn(store: Store, dataset: str | None, vocabulary: str | None) -> dict[str, Any]:
    """Exports a vocabulary, which is given by its key or else by its data set."""
    with recorded(store, "criteo transform-fn", "transform_fn") as run:
        with run.step(PLAN):
            if not (key := vocabulary):
                chosen = select_dataset(store, dataset)
                if chosen.recipe == "torchrec":
                    raise CriteoError(f"{NO_SHIFT_IN_TFT}. Choose another data set with --dataset.")
                warn_of_history(chosen.history)
                key, run.result = chosen.vocabulary, {"dataset": chosen.key}
            if not (found := VocabularyManifest.find(store, key)):
                raise CriteoError(
                    f"{store.url} has no finished vocabulary {key!r}. See `criteo status`."
                )
            require_criteo_columns(found, "criteo transform-fn")
        with run.step("transform_fn"):
            run.result = {"vocabulary": key, "transform_dir": write_transform_fn(store, key)}
    return run.result


def _run_planned(
    settings: Settings, command: str, last_step: str, steps: Callable[[CommandRun, Plan], None]
) -> dict[str, Any]:
    with recorded(Store.of(settings), command, last_step, settings.source) as run:
        for attempt in range(1, ATTEMPTS + 1):
            try:
                with run.step(PLAN):
                    plan = make_plan(settings)
                    jobs.check_runner(plan)
                    plan.write(run.store, run.record.plan_path)
                steps(run, plan)
                break
            except (Discarded, NotReady) as error:
                if attempt == ATTEMPTS:
                    raise
                log.warning("%s Starting again.", error)
    return run.result


def _download(run: CommandRun, settings: Settings, plan: Plan) -> None:
    with run.step("download"):
        jobs.download(settings, plan)


def _job(run: CommandRun, job: str, plan: Plan) -> None:
    with run.step(job):
        run.note = jobs.run_job(job, plan)


def _sensor(run: CommandRun, name: str, check: Callable[[Store, str], str], key: str) -> None:
    with run.step(name):
        run.note = check(run.store, key)
        log.info("%s: %s", name.replace("_", " "), run.note)


def _output_of(job: str, plan: Plan) -> str | None:
    """The job's folder. An intermediate one is gone once the store has been cleaned."""
    folder = {
        "rebalance": ParsedManifest.ROOT,
        "vocab": VocabularyManifest.files_folder(plan.vocabulary.key),
        "apply": ExchangeManifest.folder_of(plan.exchange.key),
        "reshard": DatasetManifest.folder_of(plan.dataset.key),
    }[job]
    return plan.store.address(folder) if plan.store.exists(folder) else None
