"""The train and deploy tasks."""

from functools import partial
from typing import Any

from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import get_current_context, task
from airflow.sdk.bases.decorator import DecoratedOperator, task_decorator_factory
from airflow.sdk.exceptions import AirflowSkipException

from criteo_airflow.airflow.cloud_task import CloudTask, JobLink
from criteo_airflow.airflow.conf import named, why_not_deployed
from criteo_airflow.airflow.launcher_checks import check_machines
from criteo_airflow.airflow.tracking import Run, TurnedOff, asked_for, current_run
from criteo_airflow.errors import CriteoError
from criteo_airflow.integrations.clouds import training_job
from criteo_airflow.lines.line import Line
from criteo_airflow.manifests.dataset import DatasetManifest
from criteo_airflow.manifests.model import EarlierModels, Job, ModelManifest
from criteo_airflow.manifests.runs import RunRecord
from criteo_airflow.pipeline import launch
from criteo_airflow.pipeline.deploying import deploy_line
from criteo_airflow.runners.remote import Attempt
from criteo_airflow.settings import DAILY_DAG, Settings
from criteo_airflow.storage.keys import key_of
from criteo_airflow.training import handover


class TrainingLink(JobLink):
    name = "Training job"


class TrainingTask(DecoratedOperator, CloudTask, PythonOperator):
    """A task that may train in a cloud. When its wait is over, its function is called again."""

    custom_operator_name = "@task"
    operator_extra_links = (TrainingLink(),)

    def __init__(self, *, python_callable: Any, op_kwargs: Any, **options: Any) -> None:
        call = {"python_callable": python_callable, "op_kwargs": op_kwargs}
        super().__init__(**call, kwargs_to_upstream=call, **options)

    def service(self, settings: Settings) -> str | None:
        return None if settings.launcher == "local" else settings.launcher

    def job_name(self, record: RunRecord) -> str:
        return f"criteo-train-{key_of(record.id, *self.op_kwargs.values())}"


training_task = partial(task_decorator_factory, decorated_operator_class=TrainingTask)


def train_anywhere(run: Run, dataset: str, earlier: EarlierModels | None) -> dict[str, Any]:
    """Trains with the run's launcher, and returns the model's metrics."""
    settings = run.settings
    if settings.algorithm_image:
        operator, cloud = _in_the_cloud(run)
        start = partial(cloud.start_algorithm, DatasetManifest.get(run.store, dataset))
        attempt = operator.await_job(run, cloud, start, reuse_finished=True)
        cloud.require_success(attempt)
        return cloud.algorithm_result(attempt)
    job, not_honoured = job_for(settings, dataset, earlier)
    train_job(run, job)
    return launch.collect(settings, job, not_honoured)


def job_for(
    settings: Settings, dataset: str, earlier: EarlierModels | None = None
) -> tuple[Job, list[str]]:
    """What `plan_job` gives, fitted to the launcher's machine."""
    job, not_honoured = launch.plan_job(settings, dataset, earlier)
    if settings.launcher != "local":
        job = training_job(settings, job.key).fitted(job)
    return job, not_honoured


def _in_the_cloud(run: Run) -> tuple[Any, Any]:
    """The running task's operator, and its job."""
    operator: Any = get_current_context()["task"]
    return operator, training_job(run.settings, operator.job_name(run.blank_record))


def train_job(run: Run, job: Job) -> None:
    """Leaves the job's model in the store."""
    store, earlier = run.store, job.earlier
    if run.settings.launcher == "local":
        launch.train_here(store, job, run.settings.workers)
        return
    operator, cloud = _in_the_cloud(run)
    if operator.awaited or not launch.is_trained(store, job):

        def hand_over() -> Attempt:
            check_machines(run, earlier.previous if earlier else None)
            handover.leave_job(store, job)
            return cloud.start(job)

        # An earlier attempt that has finished left no model, or there would be nothing to do.
        attempt = operator.await_job(run, cloud, hand_over)
        if not ModelManifest.find_intact(store, job.key):
            handover.raise_refusal(store, job.key)
            cloud.require_success(attempt)
            raise CriteoError(
                f"{attempt.link} succeeded, but left no model {job.key} in the store. Build "
                "--training-image from docker/Dockerfile.model, and do not change --config "
                "during a run."
            )


# One at a time, or a backfill's earlier day could be the last to update the endpoint.
@task(multiple_outputs=False, max_active_tis_per_dag=1)
def deploy() -> dict[str, Any]:
    """Creates or updates a SageMaker endpoint. A line's gets only the model that it serves."""
    with current_run() as run:
        if run.kind == DAILY_DAG and asked_for("action") == "rollback":  # which has no plan
            run.settings, run.ends_here = run.resolve_settings(), True
        endpoint, result = None, run.recorded.result
        if not (refusal := why_not_deployed(run.given, run.kind)):
            from criteo_airflow.integrations.aws.endpoint import Endpoint

            endpoint = Endpoint(run.settings)
        if run.kind == DAILY_DAG:
            line = Line.get(run.store, run.settings.line)
            run.result = deploy_line(line, endpoint, run.settings.mlflow_uri)
        elif endpoint and "model_archive" in result:
            run.result = endpoint.deploy(result["model_archive"])
        elif endpoint:
            run.result = endpoint.deploy_model(run.store, result["model_key"])
        if not (run.result or named("endpoint", {})):
            raise TurnedOff(refusal)
        if not run.result:
            raise AirflowSkipException(refusal or "The line has no promoted model yet.")
        run.outcome = "done", f"{run.result['endpoint']} serves {run.result['endpoint_archive']}"
        return run.result
