"""The tasks of a run whose settings list several values. `train` then only publishes the best."""

from typing import Any

from airflow.sdk import get_current_context, task

from criteo_airflow.airflow.tracking import Run, current_run, run_of
from criteo_airflow.airflow.training_tasks import job_for, train_job, training_task
from criteo_airflow.pipeline import sweeps
from criteo_airflow.settings.sweep import label_of


@task
def list_trials() -> list[str]:
    """Names each combination of the listed settings. Without lists there is none."""
    with run_of(get_current_context()) as run:  # it is no step of the run's record
        return list(_trials(run))


@training_task(map_index_template="{{ task.op_kwargs.trial }}")
def train_each(trial: str) -> str:
    """Trains the model of one combination, and returns its key."""
    with current_run() as run:
        values = _trials(run)[trial]
        with sweeps.naming(values):
            job, _ = job_for(run.settings.of_trial(values), run.plan.dataset.key)
            train_job(run, job)
        return job.key


def publish_best(run: Run) -> dict[str, Any]:
    each = map(run.settings.of_trial, run.settings.trials)
    return sweeps.publish_best(run.settings, [job_for(own, run.plan.dataset.key) for own in each])


def _trials(run: Run) -> dict[str, dict[str, Any]]:
    settings = run.settings
    return {label_of(each): each for each in settings.trials if each and settings.train}
