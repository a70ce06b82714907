"""The plugin's routes. A request names a run, and only that run or the deployment names a store."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from http import HTTPStatus
from typing import Annotated, Any
from urllib.parse import urlencode

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import GetUserDep, requires_access_dag
from airflow.models.dagrun import DagRun
from airflow.utils.session import create_session
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from sqlalchemy import select

from criteo_airflow.airflow.run_state import UNFINISHED, RunState
from criteo_airflow.airflow.tracking import opened_store
from criteo_airflow.errors import CriteoError
from criteo_airflow.manifests.runs import RunRecord, run_id_of
from criteo_airflow.report.loading import LISTED_RUNS, latest, of_run
from criteo_airflow.report.page import ListedRun, Live, notice, page_of
from criteo_airflow.report.verdict import Tone, Verdict
from criteo_airflow.settings import DAILY_DAG, SNAPSHOT_DAG
from criteo_airflow.settings.data import GENERATED
from criteo_airflow.storage.store import Store

DAGS = (SNAPSHOT_DAG, DAILY_DAG)
# A connection's credentials and Matplotlib's settings are both global to the process.
ONE_AT_A_TIME = threading.Lock()

app = FastAPI(openapi_url=None)


def readable_dags(request: Request, user: GetUserDep) -> list[str]:
    """Airflow does not guard a plugin's routes, so every route depends on this."""

    def is_readable(dag_id: str) -> bool:
        try:
            for entity in (None, DagAccessEntity.RUN):
                requires_access_dag("GET", entity, dag_id)(request, user)
        except HTTPException:
            return False
        return True

    return list(filter(is_readable, DAGS))


Readable = Annotated[list[str], Depends(readable_dags)]


@app.exception_handler(HTTPException)
def signed_out(request: Request, error: HTTPException) -> Response:
    """Only Airflow's check of the login raises this kind."""
    here = request.url.path + (f"?{request.url.query}" if request.url.query else "")
    if "text/html" in request.headers.get("accept", ""):
        return RedirectResponse("../api/v2/auth/login?" + urlencode({"next": here}), 303)
    return _refusal(error.status_code, "Sign in to Airflow first.")


def _refusal(status: int, headline: str) -> HTMLResponse:
    return _html(notice(Verdict("bad", HTTPStatus(status).phrase, headline), Live()), status)


def _html(page: bytes, status: int = 200) -> HTMLResponse:
    return HTMLResponse(page, status, {"Cache-Control": "no-store"})


@app.get("/")
def last_run(readable: Readable) -> HTMLResponse:
    if runs := _runs(DagRun.dag_id.in_(readable), DagRun.start_date.is_not(None), most=1):
        return _run_page(runs[0], Live(_listed(readable, runs[0])))
    return whole_store(readable)


@app.get("/run")
def one_run(dag_id: str, run_id: str, readable: Readable, listed: bool = False) -> HTMLResponse:
    if dag_id not in DAGS:
        return _refusal(404, f"Only runs of {' and '.join(DAGS)} have a report.")
    if dag_id not in readable:
        return _refusal(403, f"This needs permission to read {dag_id} and its runs.")
    if not (runs := _runs(DagRun.dag_id == dag_id, DagRun.run_id == run_id, most=1)):
        return _refusal(404, f"{dag_id} has no such run.")
    return _run_page(runs[0], Live(links_back=listed))


@app.get("/store")
def whole_store(readable: Readable) -> HTMLResponse:
    """What the deployment's store got last, from either DAG or from the command line."""
    if len(readable) < len(DAGS):
        return _refusal(403, f"This needs permission to read {' and '.join(DAGS)}.")
    live = Live(_listed(readable, None))
    return _respond({}, live, lambda store: page_of(latest(store), live).html)


def _runs(*conditions: Any, most: int = LISTED_RUNS) -> list[Any]:
    """The last to have started comes first. A backfill's `run_after` lies years back."""
    names = ("id", "dag_id", "run_id", "run_after", "start_date", "state", "conf")
    query = select(*(getattr(DagRun, name) for name in names)).where(*conditions)
    order = (DagRun.start_date.is_(None), DagRun.start_date.desc())
    with create_session(scoped=False) as session:
        return list(session.execute(query.order_by(*order).limit(most)))


def _listed(readable: list[str], shown: Any) -> list[ListedRun]:
    return [
        ListedRun(
            run.dag_id,
            run.run_id,
            run.start_date or run.run_after,
            _state_of(run),
            is_shown=bool(shown) and (run.dag_id, run.run_id) == (shown.dag_id, shown.run_id),
            link="run?" + urlencode({"dag_id": run.dag_id, "run_id": run.run_id, "listed": 1}),
        )
        for run in _runs(DagRun.dag_id.in_(readable))
    ]


def _state_of(run: Any) -> str:
    return "succeeded" if run.state == "success" else run.state


def _run_page(run: Any, live: Live) -> HTMLResponse:
    with create_session(scoped=False) as session:
        state = RunState(session.get_one(DagRun, run.id), session)

    def page(store: Store) -> bytes:
        record = RunRecord.find(store, run_id_of(run.dag_id, run.run_id, run.run_after))
        if record and (record := state.correct(record)).steps:
            return page_of(replace(of_run(store, record), airflow_state=state.state), live).html
        status = _state_of(run).capitalize()
        if run.state in UNFINISHED:
            return notice(Verdict("idle", status, "The run has not got going yet."), live)
        reason = (
            f"{store.url} has no record of this run. It may have been ended by hand before its "
            "first task, or that task could not write there, and its log says why. Otherwise, "
            "Airflow's API server does not see the same store as its workers."
        )
        tone: Tone = "bad" if run.state == "failed" else "warn"
        return notice(Verdict(tone, status, "There is nothing to show.", reason), live)

    return _respond(run.conf or {}, live, page)


def _respond(conf: Mapping[str, Any], live: Live, make: Callable[[Store], bytes]) -> HTMLResponse:
    try:
        # The source is not read, so no credentials are needed for it.
        with ONE_AT_A_TIME, opened_store({**conf, "source": GENERATED}) as store:
            return _html(make(store))
    except (CriteoError, OSError) as error:
        verdict = Verdict("bad", "Unreadable", "The store cannot be read.", str(error))
        return _html(notice(verdict, live))
