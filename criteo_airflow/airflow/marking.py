"""Records that a run was marked as failed or as a success, of which no task hears."""

import threading
from typing import Any

from airflow.models.dagrun import DagRun
from sqlalchemy.orm import object_session

from criteo_airflow.airflow.pages import DAGS, ONE_AT_A_TIME
from criteo_airflow.airflow.reporting import report_if_over
from criteo_airflow.airflow.run_state import RunState
from criteo_airflow.airflow.tracking import opened_store
from criteo_airflow.manifests.runs import RunRecord, run_id_of
from criteo_airflow.settings.data import GENERATED


def record_marking(run: DagRun) -> None:
    """That ends the run's lease, and `criteo report` then agrees with Airflow."""
    if run.dag_id not in DAGS:
        return
    session: Any = object_session(run)
    state, conf = RunState(run, session), run.conf or {}
    record_id = run_id_of(run.dag_id, run.run_id, run.run_after)

    def save() -> None:
        with ONE_AT_A_TIME, opened_store({**conf, "source": GENERATED}) as store:
            if record := RunRecord.find(store, record_id):
                record = state.correct(record)
                record.save(store)
                report_if_over(store, record)

    # The request holds a transaction, which must not wait for a store.
    threading.Thread(target=save).start()
