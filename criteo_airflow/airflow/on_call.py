"""Finds the lines that a visitor may see, and what their runs are doing."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun
from airflow.utils.session import create_session

from criteo_airflow.airflow.conf import Setup
from criteo_airflow.airflow.dag_runs import find_runs, link_to, record_id, state_of, store_of
from criteo_airflow.airflow.daily_sensors import AVAILABILITY
from criteo_airflow.airflow.run_state import UNFINISHED
from criteo_airflow.airflow.wording import for_airflow
from criteo_airflow.errors import CriteoError
from criteo_airflow.lines.availability import Availability
from criteo_airflow.lines.line import Line
from criteo_airflow.manifests.runs import RunRecord
from criteo_airflow.report import problems
from criteo_airflow.report.on_call import LineStatus
from criteo_airflow.report.problems import Problem
from criteo_airflow.settings import DAILY_DAG
from criteo_airflow.settings.daily import LineNameSettings
from criteo_airflow.storage import leases
from criteo_airflow.storage.answers import asking_once
from criteo_airflow.storage.store import Store

SEARCHED_RUNS = 100  # of each DAG, for the lines and stores that their confs name
NAMED_DAYS = 5
ACTIONS = {"skip": "skip a day", "unskip": "add a skipped day", "rollback": "roll back"}

Place = tuple[str, str]  # a store and a line


@dataclass
class Owner:
    """The DAG that runs a line, and those of its runs that do."""

    dag_id: str
    setup: Setup
    runs: list[Any] = field(default_factory=list)


def statuses(
    dags: Mapping[str, Setup], readable: list[str], may_trigger: Callable[[str], bool]
) -> list[LineStatus]:
    found = (
        _status(place, owner, readable, may_trigger(owner.dag_id))
        for place, owner in _owners(dags, readable).items()
    )
    return [status for status in found if status.line or status.problems]


def _owners(dags: Mapping[str, Setup], readable: list[str]) -> dict[Place, Owner]:
    """A line is a DAG's if its settings or a run names it, or if it lies in the DAG's store.

    That last holds only if the visitor may read every daily DAG of the store.
    """
    daily = {name: setup for name, setup in dags.items() if setup.kind == DAILY_DAG}
    shown = {name: setup for name, setup in daily.items() if name in readable}
    hidden = {_place(setup)[0] for name, setup in daily.items() if name not in shown}
    owners: dict[Place, Owner] = {}
    for name, setup in shown.items():
        owners.setdefault(_place(setup), Owner(name, setup))
    for name, setup in shown.items():
        for run in find_runs(DagRun.dag_id == name, most=SEARCHED_RUNS):
            owners.setdefault(_place(setup, run.conf), Owner(name, setup)).runs.append(run)
    for name, setup in shown.items():
        if (url := _place(setup)[0]) not in hidden:
            # Where the store cannot be read, the status of the DAG's own line says so.
            with suppress(CriteoError, OSError), store_of(setup) as store:
                for line in Line.names(store):
                    owners.setdefault((url, line), Owner(name, setup))
    return owners


def _place(setup: Setup, conf: Mapping[str, Any] | None = None) -> Place:
    store, line = (str((conf or {}).get(name) or "").strip() for name in ("store", "line"))
    return (store or setup.store).rstrip("/"), line or setup.line


def _status(place: Place, owner: Owner, readable: list[str], may_trigger: bool) -> LineStatus:
    url, name = place
    with create_session(scoped=False) as session:
        dag = session.get_one(DagModel, owner.dag_id)
        is_paused, may_trigger = dag.is_paused, may_trigger and not dag.is_stale
        start, end = dag.next_dagrun_create_after, dag.next_dagrun_data_interval_end
    conf = {"line": name} | ({} if url == _place(owner.setup)[0] else {"store": url})
    status = LineStatus(name, url, owner.dag_id, is_paused, conf if may_trigger else None)
    if start and end and not is_paused:
        status.delay = start - end
    try:
        with store_of(owner.setup, conf) as store, asking_once():
            line = Line.find(store, LineNameSettings.load({"line": name}).line)
            if line or place == _place(owner.setup):
                for run, link in _runs_to_show(store, line, owner.runs, readable):
                    if problem := problems.of_run(line, run, link, _is_late(store, run)):
                        status.problems.append(problem)
            if line:
                _add_actions(status, owner.runs)
                status.read(line)
    except (CriteoError, OSError) as error:
        # A mistyped form must not haunt the page.
        if not owner.runs or place == _place(owner.setup) or _has_succeeded(owner.runs):
            status.problems.append(Problem("bad", "Unreadable", str(error)))
    status.problems = [replace(p, text=for_airflow(p.text, owner.setup)) for p in status.problems]
    return status


def _is_late(store: Store, run: RunRecord) -> bool:
    seen = Availability.read(store, f"{run.folder}/{AVAILABILITY}")
    return seen is not None and seen.is_reported_late and seen.day is None


def _has_succeeded(runs: list[Any]) -> bool:
    return any(run.state == "success" for run in runs)


def _runs_to_show(
    store: Store, line: Line | None, runs: list[Any], readable: list[str]
) -> Iterator[tuple[RunRecord, str | None]]:
    """Those of the earliest unfinished days, and the last to have ended if it has failed."""
    names = [each.run for each in line.day_leases.values()][:NAMED_DAYS] if line else []
    for record in store.map(lambda name: RunRecord.find(store, name), names):
        if record:
            yield _as_it_is(store, record, readable)
    ended = [run for run in runs if run.end_date and run.state not in UNFINISHED]
    last = max(ended, key=lambda run: run.end_date, default=None)
    if last and last.state == "failed" and (name := record_id(last)) not in names:
        record = RunRecord.find(store, name) or RunRecord(id=name, last_step="")
        yield state_of(last).correct(record), link_to(last)


def _as_it_is(store: Store, record: RunRecord, readable: list[str]) -> tuple[RunRecord, str | None]:
    for run in find_runs(DagRun.dag_id == record.dag_id, DagRun.run_id == record.dag_run_id):
        return state_of(run).correct(record), link_to(run) if run.dag_id in readable else None
    # It is a run of `criteo backfill`, or has been deleted from Airflow.
    if record.state == "running" and not leases.is_alive(store, record.id):
        record = record.stopped_by(TimeoutError(), "It has given no sign of life since.")
    return record, None


def _add_actions(status: LineStatus, runs: list[Any]) -> None:
    for run in runs:
        if run.state in UNFINISHED and (what := ACTIONS.get(str((run.conf or {}).get("action")))):
            waiting = Problem("idle", run.state.capitalize(), f"A run was triggered to {what}.")
            if status.is_paused:
                waiting = replace(waiting, tone="warn", text=f"{waiting.text} Unpause the DAG.")
            status.problems.append(replace(waiting, link=link_to(run)))
            status.is_changing = True
