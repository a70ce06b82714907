"""Corrects a run's record with what only Airflow knows: what was cleared, marked or killed."""

from collections import defaultdict
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from criteo_airflow.manifests.runs import MARKED_SUCCESS, RunRecord, Step

if TYPE_CHECKING:
    from airflow.models.dagrun import DagRun
    from sqlalchemy.orm import Session

# The states in Airflow of the task of a step that has ended. It records its end while it runs.
ENDED = {
    "done": {"success", "running"},
    "skipped": {"skipped", "running"},
    "failed": {"failed", "running"},
}
FINISHED = {"success", "failed", "skipped", "upstream_failed", "removed"}
UNFINISHED = ("queued", "running")  # of a run
CLEARED = "The task was cleared, and has not started again."
TASK_FAILED = "The task was marked as failed, or ended without recording why. See its log."
RUN_FAILED = (
    "No task failed: the run was marked as failed in Airflow, or it timed out. To go on, clear "
    "the run. Finished work is kept."
)


class RunState:
    """A DAG run in Airflow's database, at one moment."""

    def __init__(self, run: "DagRun", session: "Session") -> None:
        self.state, self.moment = str(run.state), run.end_date or datetime.now(UTC)
        self.tasks: dict[str, set[str | None]] = defaultdict(set)  # a mapped task has several
        for each in run.get_task_instances(session=session):
            self.tasks[each.task_id].add(each.state)

    def correct(self, record: RunRecord) -> RunRecord:
        record = record.model_copy(update={"steps": self._steps(record)})
        if self.state == "failed" and not record.failure:
            return _with(record, self._failure(record))
        if self.state == "success" and record.state != "succeeded":
            over = [step for step in record.steps if record.is_over(step.name)]
            record = record.model_copy(update={"steps": over})
            if record.state != "succeeded":
                marked = self._step(MARKED_SUCCESS, state="done")
                return _with(record.model_copy(update={"last_step": marked.name}), marked)
        pending = [name for name, states in self.tasks.items() if states - FINISHED]
        if self.state in UNFINISHED and record.state == "succeeded" and pending:
            # A mapped task leaves no step, and neither does one that a copy of the DAG has added.
            return _with(record, self._step(pending[0], state="running"))
        return record

    def _steps(self, record: RunRecord) -> list[Step]:
        """Those that still hold. A task that was cleared ends the list."""
        steps = []
        for step in record.steps:
            states = self.tasks.get(step.name, set())
            if step.state in ENDED and states & ENDED[step.state] and None not in states:
                steps.append(step)
            elif "failed" in states:
                steps.append(self._failed(step.name, step.note if step.error else TASK_FAILED))
            elif step.state not in ENDED and states - FINISHED - {None}:
                steps.append(step)
            elif states - {"success"}:
                if self.state in UNFINISHED:
                    steps.append(self._step(step.name, state="waiting", note=CLEARED))
                break
        return steps

    def _failure(self, record: RunRecord) -> Step:
        if failed := [name for name, states in self.tasks.items() if "failed" in states]:
            return self._failed(failed[0], TASK_FAILED)
        return self._failed(record.next_place, RUN_FAILED)

    def _failed(self, name: str, note: str) -> Step:
        return self._step(name, state="failed", note=note, error="AirflowFailException")

    def _step(self, name: str, **fields: str) -> Step:
        times = {"started": self.moment, "updated": self.moment}
        return Step.model_validate({"name": name, **times, **fields})


def _with(record: RunRecord, step: Step) -> RunRecord:
    return record.model_copy(update={"steps": [*record.steps, step]})
