"""What surrounds every task: its settings, credentials, run record and rules for retries."""

import logging
import re
import signal
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NoReturn, TypeVar

from airflow.sdk import Context, get_current_context
from airflow.sdk.exceptions import (
    AirflowFailException,
    AirflowSkipException,
    AirflowTaskTerminated,
    DownstreamTasksSkipped,
    TaskDeferred,
)

from criteo_airflow.airflow.alerts import alert
from criteo_airflow.airflow.conf import Setup, given_in, named, settings_of, trusted_plan
from criteo_airflow.airflow.reporting import report_if_over
from criteo_airflow.airflow.wording import for_airflow, reworded_log
from criteo_airflow.errors import CriteoError, Drifted, NothingToDo
from criteo_airflow.integrations.gcp.credentials import google_credentials
from criteo_airflow.manifests.plan import Plan
from criteo_airflow.manifests.runs import (
    QUEUED_SECONDS,
    RunRecord,
    Step,
    StepState,
    reason_for,
    run_id_of,
)
from criteo_airflow.settings import Settings
from criteo_airflow.storage import leases
from criteo_airflow.storage.records import Versioned
from criteo_airflow.storage.store import Store
from criteo_airflow.urls import without_secrets

log = logging.getLogger(__name__)
task_log = logging.getLogger("airflow.task")  # a command does not print what goes here

Kind = TypeVar("Kind", bound=Versioned)

# Mistakes and bugs, which no retry cures. Network, storage and runner errors are none of these.
LASTING = (
    CriteoError,
    ArithmeticError,
    AssertionError,
    AttributeError,
    ImportError,
    LookupError,
    NameError,
    PermissionError,
    TypeError,
    ValueError,
)
# Airflow does not tell a callback why it gave up on a task's process.
NO_REASON = (
    "The task's process ended without giving a reason. It may have lost contact with Airflow's API "
    "server, or have been killed, as for lack of memory. See its log, and the scheduler's."
)


class TurnedOff(AirflowSkipException):
    """An optional step that nobody has asked for, which is no news."""


@dataclass
class Run:
    """A DAG run as one of its tasks sees it. Tasks share nothing but the store."""

    given: Mapping[str, Any]
    store: Store
    blank_record: RunRecord
    step: str
    setup: Setup = field(default_factory=Setup)
    started: datetime = field(default_factory=lambda: datetime.now(UTC))
    outcome: tuple[StepState, str] = ("done", "")
    result: dict[str, Any] = field(default_factory=dict)
    ends_here: bool = False

    @property
    def kind(self) -> str:
        return self.setup.kind

    @property
    def recorded(self) -> RunRecord:
        return RunRecord.find(self.store, self.blank_record.id) or self.blank_record

    def resolve_settings(self) -> Settings:
        """What the conf and the deployment ask for. Only `plan` and tasks before it use this."""
        settings = settings_of(self.given, self.kind)
        return settings.with_credentials(self.store.credentials)

    @cached_property
    def settings(self) -> Settings:
        """The plan's settings, with the secrets in the source's URL, which are never stored."""
        planned = self.plan.settings
        return planned.model_copy(update={"source": self.own_source or planned.source})

    @property
    def own_source(self) -> str | None:
        """The planned source as the conf or a variable gives it. None if neither names that one."""
        source = named("source", self.given)
        return source if source and without_secrets(source) == self.plan.settings.source else None

    def heartbeat(self, seconds: float) -> AbstractContextManager[None]:
        return leases.heartbeat(self.store, self.blank_record.id, self.blank_record.lease(seconds))

    def path(self, name: str) -> str:
        return f"{self.blank_record.folder}/{name}"

    @property
    def plan_path(self) -> str:
        return self.blank_record.plan_path

    @cached_property
    def plan(self) -> Plan:
        if plan := Plan.read(self.store, self.plan_path):
            return trusted_plan(plan)
        raise CriteoError(
            f"{self.store.address(self.plan_path)} is missing. Trigger a new run, with a store "
            "that every worker can reach."
        )

    def read(self, kind: type[Kind], name: str) -> Kind:
        """A record that an earlier task has left in the run's folder."""
        if found := kind.read(self.store, self.path(name)):
            return found
        raise CriteoError(f"{self.store.address(self.path(name))} is missing. Clear the whole run.")

    def report(self, state: StepState, note: str = "", error: BaseException | None = None) -> None:
        record = self.recorded
        last_step = self.step if self.ends_here else self.blank_record.last_step
        steps = _not_cleared(record, self.step) if state == "running" else record.steps
        record = record.model_copy(update={"last_step": last_step, "steps": steps})
        # One day's retry must not hide another day's failure. And the news of a killed process
        # comes by way of the DAG processor, so the next try may have finished by then.
        if state != "retrying" or not (record.failure or record.is_over(self.step)):
            note = for_airflow(note, self.setup)
            record = record.updated(self.step, state, self.started, note, error, self.result)
            record.save(self.store)
            report_if_over(self.store, record)


def _not_cleared(record: RunRecord, running: str) -> list[Step]:
    """When a task runs again, the later steps that were cleared with it are no longer done."""
    if not record.step(running) or record.steps[-1].name == running:
        return record.steps
    ask = get_current_context()["ti"].get_task_states
    states = ask(record.dag_id, run_ids=[record.dag_run_id])[record.dag_run_id]
    # The name of a mapped task's instance ends with its index.
    cleared = {re.sub(r"_\d+$", "", name) for name, state in states.items() if state is None}
    return [step for step in record.steps if step.name not in cleared]


@contextmanager
def opened_store(conf: Mapping[str, Any]) -> Iterator[Store]:
    """Checks none of the settings, so that a mistake in one of them can still be recorded."""
    given = given_in(conf)
    store = _unchecked("store", given)
    addresses = [store, source_in(conf), str(_unchecked("schema", given))]
    with google_credentials(_unchecked("gcp_conn_id", {}), addresses) as credentials:
        yield Store(store, credentials)


def _unchecked(name: str, given: Mapping[str, Any]) -> Any:
    return named(name, given) or Settings.model_fields[name].default


@contextmanager
def current_run() -> Iterator[Run]:
    """Wraps a task's work. Mapped tasks run side by side, so they record only their failures."""
    context = get_current_context()
    is_mapped = context["ti"].map_index not in (None, -1)
    # Airflow only notes a SIGTERM. Raising lets the work stop its threads and child processes.
    signal.signal(signal.SIGTERM, _terminate)
    try:
        with run_of(context) as run, _recording_errors(run, context):
            if is_mapped:
                with run.heartbeat(QUEUED_SECONDS):  # it may be the last to write the lease
                    yield run
                return
            run.report("running")
            try:
                with run.heartbeat(leases.RUNNING_SECONDS):
                    yield run
            except TaskDeferred as deferral:
                # No process is left to send heartbeats while a cloud works on the job.
                wait = deferral.timeout.total_seconds() if deferral.timeout else 0
                record = run.blank_record
                leases.renew(run.store, record.id, record.lease(wait + QUEUED_SECONDS))
                raise
            except AirflowSkipException as skip:
                run.report("skipped", str(skip))
                if not isinstance(skip, TurnedOff):
                    log.info("%s: %s", run.step, skip)
                raise
            except NothingToDo as reason:
                run.ends_here = True
                run.report("done", str(reason))
                log.info("%s: %s", run.step, reason)
                rest = context["task"].get_flat_relative_ids(upstream=False)
                raise DownstreamTasksSkipped(tasks=sorted(rest)) from None
            run.report(*run.outcome)
            if note := run.outcome[1]:
                log.info("%s: %s", run.step, note)
    except (AirflowSkipException, DownstreamTasksSkipped):
        raise
    except Exception as error:
        # Airflow logs the traceback next. Its UI folds a group, and `end_log` ends this one.
        task_log.info("::group::Traceback")
        if isinstance(error, LASTING):
            raise AirflowFailException(for_airflow(str(error), Setup.of(context["dag"]))) from error
        raise


@contextmanager
def _recording_errors(run: Run, context: Context) -> Iterator[None]:
    """A busy Airflow may end the task's process before its callbacks have run."""
    try:
        yield
    except (AirflowSkipException, DownstreamTasksSkipped):
        raise
    except Exception as error:
        is_last = isinstance(error, LASTING) or context["ti"].try_number > context["ti"].max_tries
        note = reason_for(error, source_in(context["dag_run"].conf))
        with suppress(CriteoError, OSError):  # the task's own error matters more
            run.report("failed" if is_last else "retrying", note, error)
        raise


def _terminate(*_: Any) -> NoReturn:
    raise AirflowTaskTerminated("The task was stopped from outside.")


@contextmanager
def run_of(context: Context) -> Iterator[Run]:
    dag_run, setup = context["dag_run"], Setup.of(context["dag"])
    own_params = context["dag"].params.keys() - Settings.model_fields.keys()
    conf = {name: value for name, value in (dag_run.conf or {}).items() if name not in own_params}
    record = RunRecord(
        id=run_id_of(dag_run.dag_id, dag_run.run_id, dag_run.run_after),
        dag_id=dag_run.dag_id,
        dag_run_id=dag_run.run_id,
        last_step=setup.last_step,
    )
    with setup.with_file(), reworded_log(setup), opened_store(conf) as store:
        yield Run(given_in(conf, setup.kind), store, record, context["ti"].task_id, setup)


def asked_for(name: str) -> str:
    """The text in a field of the form that is no setting, so that no variable can give it."""
    return str((get_current_context()["dag_run"].conf or {}).get(name) or "")


def source_in(conf: Mapping[str, Any] | None) -> str:
    return _unchecked("source", given_in(conf or {}))


def cause_of_failure(context: Context) -> BaseException:
    error = context.get("exception")
    if not isinstance(error, BaseException):
        return AirflowTaskTerminated(NO_REASON)
    return (isinstance(error, AirflowFailException) and error.__cause__) or error


def _record_error(context: Context, state: StepState) -> None:
    error = cause_of_failure(context)
    note = reason_for(error, source_in(context["dag_run"].conf))
    if state == "retrying":
        log.warning("%s will be tried again. %s", context["ti"].task_id, note)
    with run_of(context) as run:
        run.started = getattr(context["ti"], "start_date", None) or run.started  # if it began
        step = run.recorded.step(run.step)
        # What the task has recorded itself says more than the news of its killed process.
        if not (step and step.state == state and step.updated >= run.started):
            run.report(state, note, error)


# Callbacks also hear of what the task's own code cannot: timeouts and killed processes.
def _record_failure(context: Context) -> None:
    _record_error(context, "failed")


def _alert_failure(context: Context) -> None:
    error = cause_of_failure(context)
    kind: Any = "drift" if isinstance(error, Drifted) else "failure"
    alert(kind, reason_for(error, source_in(context["dag_run"].conf)), context)


def _record_retry(context: Context) -> None:
    _record_error(context, "retrying")


def end_log(context: Context) -> None:
    """The last callback of a try that failed. Airflow has opened a group for callbacks too."""
    for _ in range(2):
        task_log.info("::endgroup::")
    reason = reason_for(cause_of_failure(context), source_in(context["dag_run"].conf))
    task_log.error("%s", for_airflow(reason, Setup.of(context["dag"])))


FAILURE_CALLBACKS = [_record_failure, _alert_failure]
RETRY_CALLBACKS = [_record_retry]
