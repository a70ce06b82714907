"""The operator of a job in a cloud. It waits deferred, and the job does not outlive the task."""

import logging
import time
from abc import abstractmethod
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.sdk import BaseOperator, BaseOperatorLink, Context, get_current_context
from airflow.sdk.exceptions import (
    AirflowTaskTerminated,
    AirflowTaskTimeout,
    TaskDeferralError,
    TaskDeferralTimeout,
)
from airflow.sdk.execution_time.xcom import XCom

from criteo_airflow.airflow.conf import trusted_plan
from criteo_airflow.airflow.tracking import Run, run_of
from criteo_airflow.airflow.trigger import RemoteJobTrigger
from criteo_airflow.integrations.clouds import ACCESS, remote_job
from criteo_airflow.manifests.plan import Plan
from criteo_airflow.manifests.runs import RunRecord
from criteo_airflow.runners.remote import Attempt, RemoteJob, job_folder
from criteo_airflow.settings import Settings
from criteo_airflow.storage.store import Store

log = logging.getLogger(__name__)

# The keys of XComs, which last for one try of a task.
LINK, AWAITED = "cloud_job", "awaited_job"


class JobLink(BaseOperatorLink):
    """The providers have such links too, but importing them would slow down parsing."""

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return XCom.get_value(ti_key=ti_key, key=LINK) or ""


class CloudTask(BaseOperator):
    """`execute` calls `await_job`, which defers the task. After the wait, `execute` runs again."""

    # Once the task has resumed: the attempt that it waited for, and when the task began.
    awaited: dict[str, Any] | None = None

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # A retry rejoins the job. After the last one, nothing would.
        self.on_failure_callback = [*self.on_failure_callback, _cancel_after_failure]

    @abstractmethod
    def service(self, settings: Settings) -> str | None:
        """The cloud service that runs the job, if any does."""

    @abstractmethod
    def job_name(self, record: RunRecord) -> str:
        """Is the same for every try of the task, and differs from other runs'."""

    def await_job(
        self,
        run: Run,
        job: RemoteJob,
        start: Callable[[], Attempt | None],
        reuse_finished: bool = False,
    ) -> Attempt | None:
        """Rejoins an attempt or starts one, and returns it once it has ended.

        `start` returns None if there is nothing left to do.
        """
        instance = get_current_context()["ti"]
        run.store.write(self.try_path(run), str(instance.try_number).encode())
        try:
            if self.awaited:
                run.started = datetime.fromtimestamp(self.awaited["started"], UTC)
                attempt: Attempt | None = job.look(self.awaited["attempt"])
            else:
                attempt = job.rejoin()
                if attempt is None or (attempt.has_ended and not reuse_finished):
                    attempt = start()
            if attempt is None:
                return None
            instance.xcom_push(LINK, attempt.link)
            run.outcome = "done", attempt.link
            limit = timedelta(seconds=job.max_seconds)
            deadline = (run.started + min(limit, self.execution_timeout or limit)).timestamp()
            if not (attempt.has_ended or self.awaited):
                # Airflow would drop a deferral's own arguments if the trigger failed.
                awaited = {"attempt": attempt.id, "started": run.started.timestamp()}
                instance.xcom_push(AWAITED, awaited)
                log.info("%s: waiting for %s", run.step, attempt.link)
                service, access = (
                    self.service(run.settings),
                    run.settings.model_dump(include=ACCESS),
                )
                self.defer(
                    trigger=RemoteJobTrigger(str(service), access, job.name, attempt.id),
                    method_name=self.resume.__name__,
                    timeout=timedelta(seconds=max(deadline - time.time(), 1)),
                )
            return job.wait(attempt, deadline)
        except (AirflowTaskTerminated, AirflowTaskTimeout):
            job.cancel(job.latest())
            raise

    def resume(self, context: Context, **_: Any) -> Any:
        self.awaited = context["ti"].xcom_pull(
            self.task_id, key=AWAITED, map_indexes=context["ti"].map_index
        )
        return self.execute(context)

    def resume_execution(
        self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context
    ) -> Any:
        """However the trigger ended, the job's state and the time limit decide what follows."""
        try:
            return super().resume_execution(next_method, next_kwargs, context)
        except TaskDeferralTimeout:
            pass
        except TaskDeferralError:
            # As with a Git bundle, from which a triggerer imports nothing.
            log.warning("The triggerer cannot watch the job, so this worker does.")
        return self.resume(context)

    def try_path(self, run: Run) -> str:
        """Holds the number of the try that is in charge of the job."""
        return run.path(f"{self.job_name(run.blank_record)}_try")

    def cancel(self, store: Store, record: RunRecord) -> None:
        """Does nothing if the run has no such job."""
        if plan := Plan.read(store, record.plan_path):
            settings = trusted_plan(plan).settings
            if service := self.service(settings):
                job = remote_job(service, settings, self.job_name(record))
                job.cancel(job.latest())
                store.remove(job_folder(job.name))


def _cancel_after_failure(context: Context) -> None:
    """This may be called so late that the task was cleared, and a later try is in charge."""
    task: Any = context["task"]
    with run_of(context) as run:
        path = task.try_path(run)
        if run.store.exists(path) and int(run.store.read(path)) <= context["ti"].try_number:
            task.cancel(run.store, run.blank_record)
