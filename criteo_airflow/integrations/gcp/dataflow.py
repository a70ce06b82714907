"""Dataflow: Beam submits a job, and Google's client finds, watches and cancels it."""

import logging
import signal
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, cast

import apache_beam as beam
import google.auth
from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions
from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator
from apache_beam.runners.dataflow.dataflow_runner import DataflowPipelineResult, DataflowRunner
from google.api_core.exceptions import BadRequest
from google.api_core.retry import Retry, if_transient_error
from google.auth import impersonated_credentials
from google.auth.credentials import AnonymousCredentials, Credentials
from google.cloud.dataflow_v1beta3 import (
    JobMessageImportance,
    JobState,
    JobsV1Beta3Client,
    ListJobsRequest,
    MessagesV1Beta3Client,
)

from criteo_airflow.errors import CriteoError
from criteo_airflow.integrations.gcp.errors import explained
from criteo_airflow.runners.launch import Launch, parse_options
from criteo_airflow.runners.remote import Attempt, RemoteJob, State
from criteo_airflow.settings.running import RunnerSettings
from criteo_airflow.stages.tasks import Tasks

log = logging.getLogger(__name__)

# A job in any other state has not ended. JOB_STATE_STOPPED means that it has not yet started.
STATES: dict[int, State] = {
    JobState.JOB_STATE_DONE: "succeeded",
    JobState.JOB_STATE_FAILED: "failed",
    JobState.JOB_STATE_UPDATED: "failed",
    JobState.JOB_STATE_DRAINED: "failed",
    JobState.JOB_STATE_CANCELLING: "cancelling",
    JobState.JOB_STATE_CANCELLED: "cancelled",
}
REQUEST_SECONDS = 60
_READ: dict[str, Any] = {"retry": Retry(), "timeout": REQUEST_SECONDS}


def check(launch: Launch) -> None:
    """Also asks Dataflow, which shows that its API is on and that this account may use it."""
    job = DataflowJob(launch.settings, launch.name)
    job.empty_pipeline(launch, 1)
    job.latest()


def run(launch: Launch, rounds: list[Tasks]) -> None:
    job = DataflowJob(launch.settings, launch.name)
    # A job that outlived its command would go on costing money.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        attempt = job.wait(job.start(launch, rounds))
    except BaseException:
        job.cancel(job.latest())
        raise
    finally:
        signal.signal(signal.SIGTERM, before)
    job.require_success(attempt)


class DataflowJob(RemoteJob):
    """Without `sign_in`, it uses application default credentials, as Beam does."""

    SERVICE = "Dataflow"
    LIMIT_FLAG = "--max-job-hours"

    def __init__(
        self, settings: RunnerSettings, name: str, sign_in: Callable[[], Credentials] | None = None
    ) -> None:
        super().__init__(name, settings.max_job_hours)
        self._sign_in = sign_in
        self._identity = {"job_name": name, "project": settings.project, "region": settings.region}
        self._cloud = cloud = parse_options(settings, **self._identity).view_as(GoogleCloudOptions)
        if cloud.job_name != name:
            raise CriteoError(
                "--beam-options: leave out --job_name. Runs tell their jobs apart by name, so "
                "with a fixed one they could cancel each other's. Use --labels."
            )
        self._where = {"project_id": cloud.project, "location": cloud.region}

    def _options(self, launch: Launch, tasks: int) -> PipelineOptions:
        settings = launch.settings
        options = parse_options(
            settings,
            **self._identity,
            temp_location=launch.store.address(f"{launch.folder}/temp"),
            network=settings.network,
            subnetwork=settings.subnetwork,
            service_account_email=settings.service_account,
            machine_type=settings.worker_machine_type,
            max_num_workers=settings.max_workers,
            # Autoscaling goes by throughput, which a few long tasks do not show, and it takes away
            # workers that are waiting for the bucket.
            autoscaling_algorithm="NONE",
            num_workers=min(settings.max_workers, tasks),
            # Dataflow starts a process per core, and `criteo plan` counts one task in each.
            number_of_worker_harness_threads=1,
            # The image has all the code, so nothing is sent along or installed.
            sdk_container_image=settings.worker_image,
            sdk_location="container",
            no_save_main_session=True,
            experiments="disable_logging_submission_environment",
            dataflow_service_options=f"max_workflow_runtime_walltime_seconds={self.max_seconds}",
        )
        # Given a malformed address, Beam would create a bucket of its own.
        validator = PipelineOptionsValidator(options, DataflowRunner())
        cloud = options.view_as(GoogleCloudOptions)
        if faults := validator.validate_gcs_path(cloud, "temp_location"):
            raise CriteoError(f"Beam refuses the Dataflow job: {faults[0]}")
        return options

    def empty_pipeline(self, launch: Launch, tasks: int) -> beam.Pipeline:
        try:
            return beam.Pipeline(DataflowRunner(), self._options(launch, tasks))
        except ValueError as error:
            reason = " ".join(str(error).splitlines()[1:]) or error
            raise CriteoError(f"Beam refuses the Dataflow job: {reason}") from None

    def start(self, launch: Launch, rounds: list[Tasks]) -> Attempt:
        pipeline = launch.fill(self.empty_pipeline(launch, max(map(len, rounds))), rounds)
        with self._explained():
            job_id = cast(DataflowPipelineResult, pipeline.run()).job_id()
        log.info("%s: %s", launch.job, self._link(job_id))
        return self.look(job_id)

    def latest(self) -> Attempt | None:
        """The one job of this name that has not ended, as Dataflow allows no second."""
        # The filter for active jobs counts JOB_STATE_STOPPED as terminated.
        request = ListJobsRequest(**self._where, name=self.name, filter=ListJobsRequest.Filter.ALL)
        with self._explained():
            jobs = self._jobs.list_jobs(request, **_READ)
            attempts = (self.look(job.id) for job in jobs if job.name == self.name)
            return next((attempt for attempt in attempts if not attempt.has_ended), None)

    def look(self, attempt_id: str) -> Attempt:
        with self._explained():
            found = self._jobs.get_job(self._where | {"job_id": attempt_id}, **_READ).current_state
            state = STATES.get(found, "running")
            reason = (self._first_error(attempt_id) or found.name) if state == "failed" else ""
        return Attempt(attempt_id, state, self._link(attempt_id), reason)

    def _first_error(self, job_id: str) -> str:
        """The first error is the cause, and a traceback ends in its message."""
        request = {"job_id": job_id, "minimum_importance": JobMessageImportance.JOB_MESSAGE_ERROR}
        client = MessagesV1Beta3Client(**self._client_options)
        messages = client.list_job_messages(self._where | request, **_READ)
        return next((each.message_text.strip().rpartition("\n")[2] for each in messages), "")

    def _ask_to_stop(self, attempt_id: str) -> None:
        def may_pass(error: Exception) -> bool:
            # Dataflow may refuse to cancel a job that it has only just created.
            is_early = isinstance(error, BadRequest) and self.look(attempt_id).state == "running"
            return is_early or if_transient_error(error)

        change = {"job_id": attempt_id, "job": {"requested_state": JobState.JOB_STATE_CANCELLED}}
        with self._explained():
            self._jobs.update_job(
                self._where | change, retry=Retry(may_pass, timeout=180), timeout=REQUEST_SECONDS
            )

    @cached_property
    def _jobs(self) -> JobsV1Beta3Client:
        return JobsV1Beta3Client(**self._client_options)

    @cached_property
    def _client_options(self) -> dict[str, Any]:
        """The endpoint and the identity that the job is submitted with."""
        return {
            "credentials": self._credentials(),
            "client_options": {"api_endpoint": self._cloud.dataflow_endpoint.rstrip("/")},
            "transport": "rest",
        }

    def _credentials(self) -> Credentials:
        if self._cloud.no_auth:
            return AnonymousCredentials()
        scopes = self._cloud.gcp_oauth_scopes
        own = self._sign_in() if self._sign_in else google.auth.default(scopes)[0]
        if not (accounts := self._cloud.impersonate_service_account):
            return own
        *delegates, target = accounts.split(",")
        return impersonated_credentials.Credentials(own, target, scopes, delegates)

    def _link(self, job_id: str) -> str:
        return (
            f"https://console.cloud.google.com/dataflow/jobs/{self._cloud.region}/{job_id}"
            f"?project={self._cloud.project}"
        )

    def _explained(self) -> AbstractContextManager[None]:
        return explained("Dataflow", ", ".join(self._where.values()))
