"""DAG runs as the API server finds them: in Airflow's database, and in their stores."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlencode

from airflow.models.dagrun import DagRun
from airflow.utils.session import create_session
from sqlalchemy import func, select
from sqlalchemy.orm import object_session

from criteo_airflow.airflow.conf import Setup
from criteo_airflow.airflow.known_dags import known_dags
from criteo_airflow.airflow.reporting import report_if_over
from criteo_airflow.airflow.run_state import RunState
from criteo_airflow.airflow.tracking import opened_store
from criteo_airflow.manifests.runs import RunRecord, run_id_of
from criteo_airflow.settings.data import GENERATED
from criteo_airflow.storage.store import Store

# A connection's credentials and Matplotlib's settings are both global to the process.
_ONE_AT_A_TIME = threading.Lock()


def find_runs(*conditions: Any, most: int = 1) -> list[Any]:
    """The last to have started or been queued comes first.

    A backfill's `run_after` lies years back.
    """
    names = ("id", "dag_id", "run_id", "run_after", "start_date", "end_date", "state", "conf")
    query = select(*(getattr(DagRun, name) for name in names)).where(*conditions)
    order = func.coalesce(DagRun.start_date, DagRun.queued_at, DagRun.run_after).desc()
    with create_session(scoped=False) as session:
        return list(session.execute(query.order_by(order).limit(most)))


def state_of(run: Any) -> RunState:
    with create_session(scoped=False) as session:
        return RunState(session.get_one(DagRun, run.id), session)


def record_id(run: Any) -> str:
    return run_id_of(run.dag_id, run.run_id, run.run_after)


def link_to(run: Any) -> str:
    return "run?" + urlencode({"dag_id": run.dag_id, "run_id": run.run_id, "listed": 1})


@contextmanager
def store_of(setup: Setup, conf: Mapping[str, Any] | None = None) -> Iterator[Store]:
    """A DAG's store, or the one that a run's conf names."""
    # The source is not read, so no credentials are needed for it.
    conf = {**(conf or {}), "source": GENERATED}
    with _ONE_AT_A_TIME, setup.in_force(), opened_store(conf) as store:
        yield store


def record_marking(run: DagRun) -> None:
    """No task hears that its run was marked. This ends its lease and corrects its report."""
    if not (setup := known_dags().get(run.dag_id)):
        return
    session: Any = object_session(run)
    state, conf, name = RunState(run, session), run.conf, record_id(run)

    def save() -> None:
        with store_of(setup, conf) as store:
            if record := RunRecord.find(store, name):
                record = state.correct(record)
                record.save(store)
                report_if_over(store, record)

    # The request holds a transaction, which must not wait for a store.
    threading.Thread(target=save).start()
