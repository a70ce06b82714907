"""The plugin's routes. A request names a run, and only that run or its DAG names a store."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from typing import Annotated, Any
from urllib.parse import urlencode

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import GetUserDep, requires_access_dag
from airflow.models.dagrun import DagRun
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response

from criteo_airflow.airflow.conf import Setup
from criteo_airflow.airflow.dag_runs import find_runs, link_to, record_id, state_of, store_of
from criteo_airflow.airflow.known_dags import known_dags
from criteo_airflow.airflow.on_call import statuses
from criteo_airflow.airflow.run_state import UNFINISHED
from criteo_airflow.airflow.wording import for_airflow
from criteo_airflow.errors import CriteoError
from criteo_airflow.manifests.runs import RunRecord
from criteo_airflow.report import on_call
from criteo_airflow.report.loading import LISTED_RUNS, latest, of_run
from criteo_airflow.report.page import ListedRun, Live, notice, page_of
from criteo_airflow.report.verdict import Tone, Verdict
from criteo_airflow.settings import SNAPSHOT_DAG
from criteo_airflow.storage.store import Store

HEADERS = {"Cache-Control": "no-store", "Content-Security-Policy": "frame-ancestors 'self'"}

app = FastAPI(openapi_url=None)


class Visitor:
    """Airflow does not guard a plugin's routes, so every route depends on this."""

    def __init__(self, request: Request, user: GetUserDep) -> None:
        self._request, self._user, self.dags = request, user, known_dags()
        self.readable = [
            dag_id
            for dag_id in self.dags
            if all(self._may("GET", entity, dag_id) for entity in (None, DagAccessEntity.RUN))
        ]

    def may_trigger(self, dag_id: str) -> bool:
        return self._may("POST", DagAccessEntity.RUN, dag_id)

    def _may(self, method: Any, entity: DagAccessEntity | None, dag_id: str) -> bool:
        try:
            requires_access_dag(method, entity, dag_id)(self._request, self._user)
        except HTTPException:
            return False
        return True

    @property
    def main_dag(self) -> Setup | None:
        """The one whose store is shown whole, if the visitor may read every DAG of that store."""
        if not self.readable:
            return None
        main = self.dags[SNAPSHOT_DAG if SNAPSHOT_DAG in self.readable else self.readable[0]]
        stores = {each.store for name, each in self.dags.items() if name not in self.readable}
        return None if main.store.rstrip("/") in {url.rstrip("/") for url in stores} else main

    def listed(self, shown: Any = None) -> list[ListedRun]:
        return [
            ListedRun(
                run.dag_id,
                run.run_id,
                run.start_date or run.run_after,
                _state_in_words(run),
                is_shown=shown is not None and run.id == shown.id,
                link=link_to(run),
            )
            for run in find_runs(DagRun.dag_id.in_(self.readable), most=LISTED_RUNS)
        ]


SignedIn = Annotated[Visitor, Depends()]


@app.exception_handler(HTTPException)
def signed_out(request: Request, error: HTTPException) -> Response:
    """Only Airflow's check of the login raises this kind."""
    here = request.url.path + (f"?{request.url.query}" if request.url.query else "")
    if "text/html" in request.headers.get("accept", ""):
        return RedirectResponse("../api/v2/auth/login?" + urlencode({"next": here}), 303)
    return _refusal(error.status_code, "Sign in to Airflow first.")


@app.get("/")
def side_bar(visitor: SignedIn) -> HTMLResponse:
    """The lines. Where there is none, the run that started last."""
    if not visitor.readable:
        return _refusal(403, "This needs permission to read a DAG with the tag criteo.")
    if lines := statuses(visitor.dags, visitor.readable, visitor.may_trigger):
        return _html(on_call.page_of(lines, visitor.listed()))
    for run in find_runs(DagRun.dag_id.in_(visitor.readable), DagRun.start_date.is_not(None)):
        return _run_page(visitor.dags[run.dag_id], run, Live(visitor.listed(run)))
    if visitor.main_dag:
        return whole_store(visitor)
    return _html(notice(Verdict("idle", "No runs", "Nothing has run yet."), Live(visitor.listed())))


@app.get("/run")
def one_run(dag_id: str, run_id: str, visitor: SignedIn, listed: bool = False) -> HTMLResponse:
    if dag_id not in visitor.dags:
        return _refusal(404, "Only the runs of a DAG with the tag criteo have a report.")
    if dag_id not in visitor.readable:
        return _refusal(403, f"This needs permission to read {dag_id} and its runs.")
    for run in find_runs(DagRun.dag_id == dag_id, DagRun.run_id == run_id):
        return _run_page(visitor.dags[dag_id], run, Live(links_back=listed))
    return _refusal(404, f"{dag_id} has no such run.")


@app.get("/store")
def whole_store(visitor: SignedIn) -> HTMLResponse:
    """What the store got last, from any DAG or from the command line."""
    if not (setup := visitor.main_dag):
        return _refusal(403, "This needs permission to read every DAG that uses the store.")
    live = Live(visitor.listed())
    return _respond(setup, {}, live, lambda store: page_of(latest(store), live).html)


def _state_in_words(run: Any) -> str:
    return "succeeded" if run.state == "success" else run.state


def _run_page(setup: Setup, run: Any, live: Live) -> HTMLResponse:
    def page(store: Store) -> bytes:
        state, record = state_of(run), RunRecord.find(store, record_id(run))
        if record and (record := state.correct(record)).steps:
            data = replace(of_run(store, record), airflow_state=state.state)
            return page_of(data, replace(live, reword=partial(for_airflow, setup=setup))).html
        status = _state_in_words(run).capitalize()
        if run.state in UNFINISHED:
            return notice(Verdict("idle", status, "The run has not got going yet."), live)
        reason = (
            f"{store.url} has no record of this run. It may have been ended by hand before its "
            "first task, or that task could not write there, and its log says why. Otherwise, "
            "Airflow's API server does not see the same store as its workers."
        )
        tone: Tone = "bad" if run.state == "failed" else "warn"
        return notice(Verdict(tone, status, "There is nothing to show.", reason), live)

    return _respond(setup, run.conf, live, page)


def _respond(
    setup: Setup, conf: Mapping[str, Any], live: Live, make: Callable[[Store], bytes]
) -> HTMLResponse:
    try:
        with store_of(setup, conf) as store:
            return _html(make(store))
    except (CriteoError, OSError) as error:
        verdict = Verdict("bad", "Unreadable", "The store cannot be read.", str(error))
        return _html(notice(verdict, live))


def _refusal(status: int, headline: str) -> HTMLResponse:
    return _html(notice(Verdict("bad", HTTPStatus(status).phrase, headline), Live()), status)


def _html(page: bytes, status: int = 200) -> HTMLResponse:
    return HTMLResponse(page, status, HEADERS)
