"""The record that a DAG run or a command leaves: how far it got, and why it stopped."""

import operator
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal, Self

from pydantic import Field

from criteo_airflow.errors import CriteoError
from criteo_airflow.storage import leases
from criteo_airflow.storage.keys import Record, key_of
from criteo_airflow.storage.records import Versioned
from criteo_airflow.storage.store import Store
from criteo_airflow.urls import without_secrets

ROOT = "runs"
# Between tasks a run has no process to send heartbeats, and a busy Airflow may queue it for long.
QUEUED_SECONDS = 24 * 3600
LEASE_SECONDS = {"running": leases.RUNNING_SECONDS, "waiting": 3600}  # a sensor looks in minutes

StepState = Literal["running", "waiting", "retrying", "done", "skipped", "failed"]
REUSED = "reused, as the store has its result already"  # ends the note of a job with no work
MARKED_SUCCESS = "marked as success"  # the last step of a run that was ended by hand in Airflow


def run_id_of(dag_id: str, dag_run_id: str, run_after: datetime) -> str:
    """Sorts by time. Airflow's own run id is free text, and unique only within one DAG."""
    return f"{run_after.astimezone(UTC):%Y%m%dT%H%M%S}-{key_of(dag_id, dag_run_id)[:8]}"


def reason_for(error: BaseException, source: str = "") -> str:
    """What a record says of an error, without any credentials in the source's address."""
    if isinstance(error, KeyboardInterrupt):
        return "The command was interrupted."
    text = str(error) if isinstance(error, CriteoError) else f"{type(error).__name__}: {error}"
    # A file's name may hold bytes that are not UTF-8, which JSON cannot carry.
    return text.replace(source, without_secrets(source)).encode(errors="replace").decode()


class Step(Record):
    name: str
    state: StepState
    note: str = ""  # a sensor's finding, what it waits for, or the error
    error: str | None = None  # the class of the exception that failed the step
    started: datetime
    updated: datetime = Field(default_factory=lambda: datetime.now(UTC))


class RunRecord(Versioned):
    CAN_BE_REBUILT = True

    id: str
    dag_id: str = ""
    dag_run_id: str = ""
    command: str = ""  # such as "criteo train", for a run without Airflow
    last_step: str
    steps: list[Step] = Field(default_factory=list)
    result: dict[str, Any] = Field(default_factory=dict)  # what the command prints with --json

    @property
    def folder(self) -> str:
        return f"{ROOT}/{self.id}"

    @property
    def plan_path(self) -> str:
        return f"{self.folder}/plan.json"

    @property
    def started_by(self) -> str:
        return self.command or self.dag_id

    @property
    def started(self) -> datetime:
        return self.steps[0].started

    @property
    def next_place(self) -> str:
        """The name for a failure that comes between two steps."""
        return f"after {self.steps[-1].name}" if self.steps else "plan"

    @property
    def is_daily(self) -> bool:
        """Whether it is a run of the daily DAG, or of a copy."""
        return any(map(self.step, ("roll_back", "wait_for_day")))

    @property
    def last_moved(self) -> datetime:
        return max(step.updated for step in self.steps)

    @property
    def failure(self) -> Step | None:
        return next((step for step in self.steps if step.state == "failed"), None)

    @property
    def state(self) -> Literal["running", "succeeded", "failed"]:
        """A run whose machine went down stays "running": its last `updated` says since when."""
        if self.failure:
            return "failed"
        names = [*(step.name for step in self.steps), self.last_step]
        return "succeeded" if all(map(self.is_over, names)) else "running"

    def is_over(self, name: str) -> bool:
        step = self.step(name)
        return step is not None and step.state in ("done", "skipped")

    def has_reused(self, name: str) -> bool:
        step = self.step(name)
        return step is not None and step.note.endswith(REUSED)

    def step(self, name: str) -> Step | None:
        return next((step for step in self.steps if step.name == name), None)

    def with_step(self, new: Step) -> Self:
        """Earlier failures and retries are dropped: a run that moves has got past them."""
        steps = {step.name: step for step in self.steps if step.error is None}
        steps.pop(MARKED_SUCCESS, None)
        if self.steps and self.steps[0].name == new.name:
            steps = {}  # a run that was cleared must not pass for finished between its tasks
        return self.model_copy(update={"steps": list({**steps, new.name: new}.values())})

    def updated(
        self,
        name: str,
        state: StepState,
        started: datetime,
        note: str = "",
        error: BaseException | None = None,
        result: Mapping[str, Any] | None = None,
    ) -> Self:
        """The record with a step's new state, and with what that step adds to the result."""
        kind = type(error).__name__ if error else None
        step = Step(name=name, state=state, note=note, error=kind, started=started)
        return self.model_copy(update={"result": {**self.result, **(result or {})}}).with_step(step)

    def stopped_by(self, error: BaseException, note: str) -> Self:
        """The record of a run that has failed in its last step so far, or just after it."""
        if self.steps and not self.is_over((last := self.steps[-1]).name):
            return self.updated(last.name, "failed", last.started, note, error)
        return self.updated(self.next_place, "failed", datetime.now(UTC), note, error)

    @classmethod
    def find(cls, store: Store, run_id: str) -> Self | None:
        return cls.read(store, _path(run_id))

    @classmethod
    def all(cls, store: Store) -> list[Self]:
        """Oldest first."""
        names = (name for name in store.children(ROOT) if name[0].isdigit())
        return [record for record in store.map(partial(cls.find, store), names) if record]

    def save(self, store: Store) -> None:
        """Also renews the run's lease, or gives it up if the run is over."""
        changes = [partial(self.write, store, _path(self.id))]
        if self.state != "running":
            changes.append(partial(leases.release, store, self.id))
        elif self.steps:
            state = max(self.steps, key=lambda step: step.updated).state
            # A command is never queued: its process sends heartbeats for as long as it lives.
            between_steps = leases.RUNNING_SECONDS if self.command else QUEUED_SECONDS
            lease = self.lease(LEASE_SECONDS.get(state, between_steps))
            changes.append(partial(leases.renew, store, self.id, lease))
        store.map(operator.call, changes)

    def lease(self, seconds: float) -> leases.Lease:
        return leases.Lease(seconds=seconds, plan=self.plan_path)


def _path(run_id: str) -> str:
    return f"{ROOT}/{run_id}/run.json"
