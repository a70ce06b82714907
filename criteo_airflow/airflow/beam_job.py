"""The task of a Beam job. On Dataflow, it waits deferred."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context

from criteo_airflow.airflow.cloud_task import CloudTask, JobLink
from criteo_airflow.airflow.tracking import Run, current_run
from criteo_airflow.errors import CriteoError
from criteo_airflow.integrations.clouds import remote_job
from criteo_airflow.integrations.gcp.credentials import check_children_can_sign_in
from criteo_airflow.manifests.plan import Plan
from criteo_airflow.manifests.runs import REUSED, RunRecord
from criteo_airflow.runners.remote import Attempt
from criteo_airflow.settings import Settings
from criteo_airflow.storage.keys import key_of

if TYPE_CHECKING:
    from criteo_airflow.runners.launch import Launch
    from criteo_airflow.stages.tasks import Tasks


def beam_job(name: str) -> "BeamJob":
    return BeamJob(task_id=name, doc_md=BeamJob.__doc__)


class DataflowLink(JobLink):
    name = "Dataflow job"


class BeamJob(CloudTask):
    """One Beam job over all the days. It does nothing when its output is not needed."""

    operator_extra_links = (DataflowLink(),)

    def service(self, settings: Settings) -> str | None:
        return "dataflow" if settings.runner == "dataflow" else None

    def job_name(self, record: RunRecord) -> str:
        return f"criteo-{self.task_id}-{key_of(record.id, self.task_id)}"

    def execute(self, context: Context) -> None:
        with current_run() as run:
            from criteo_airflow.pipeline import jobs
            from criteo_airflow.pipeline.planning import complete_plan
            from criteo_airflow.stages.downloads import is_left_to_workers
            from criteo_airflow.stages.tasks import unfinished_rounds

            name, plan = self.task_id, run.plan
            if plan.is_draft and name != "rebalance":
                raise CriteoError(
                    "rebalance has not found the days yet. Clear it and what follows."
                )
            if name == "rebalance" and is_left_to_workers(plan):
                self._download(run)
            if self.service(plan.settings):
                if self.awaited or jobs.outputs_of(name, plan):
                    with jobs.unless_done_meanwhile(name, plan):
                        self._run_on_dataflow(
                            run,
                            name,
                            lambda: unfinished_rounds(run.store, jobs.outputs_of(name, plan)),
                        )
                else:
                    run.outcome = "done", REUSED
                seconds = (datetime.now(UTC) - run.started).total_seconds()
                jobs.finish_job(name, plan, jobs.outputs_of(name, plan), seconds)
            else:
                run.outcome = "done", jobs.run_job(name, plan)
            if plan.is_draft:
                days = f"{len(complete_plan(plan, run.plan_path).days):,} day(s)"
                run.outcome = "done", f"{days}, {REUSED}" if run.outcome[1] == REUSED else days

    def _download(self, run: Run) -> None:
        """On Dataflow, the task then has two jobs of one name, one after the other."""
        from criteo_airflow.pipeline import jobs
        from criteo_airflow.stages.downloads import unfinished_downloads

        plan = run.plan
        if not self.service(plan.settings):
            jobs.run_downloads(plan)
        elif not self.awaited or run.store.exists(self._launch(run, "download").task_file.path):
            self._run_on_dataflow(run, "download", lambda: [unfinished_downloads(plan)])
            self.awaited = None
            jobs.finish_downloads(plan)

    def _launch(self, run: Run, name: str) -> "Launch":
        from criteo_airflow.runners.launch import Launch

        return Launch(name, run.plan.settings, run.store, self.job_name(run.blank_record))

    def _run_on_dataflow(
        self, run: Run, name: str, find_rounds: Callable[[], list["Tasks"]]
    ) -> None:
        launch = self._launch(run, name)
        job: Any = remote_job("dataflow", run.plan.settings, launch.name)

        def start() -> Attempt | None:
            if not any(rounds := find_rounds()):
                return None
            run.store.remove(launch.folder)
            return job.start(launch, rounds)

        attempt = self.await_job(run, job, start)
        with launch.ending():
            if attempt:
                job.require_success(attempt)


def check_beam_jobs(run: Run, plan: Plan) -> None:
    """For a DAG's first task."""
    from criteo_airflow.pipeline.jobs import check_runner

    if (runner := plan.settings.runner) != "local":
        check_children_can_sign_in(run.settings.gcp_conn_id, run.store.url, f"--runner {runner}")
    check_runner(plan)
