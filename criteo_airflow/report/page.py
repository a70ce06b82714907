"""The page: one HTML file that loads nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from criteo_airflow.manifests.runs import RunRecord
from criteo_airflow.report import daily, drawing, model, rows, sweep, work
from criteo_airflow.report.loading import ReportData, of_run
from criteo_airflow.report.markup import render
from criteo_airflow.report.stragglers import stragglers
from criteo_airflow.report.verdict import Verdict, verdict_on
from criteo_airflow.storage.store import Store


@dataclass(frozen=True)
class ListedRun:
    started_by: str  # a DAG or a command
    name: str
    time: datetime
    state: str
    is_shown: bool
    link: str | None = None


@dataclass(frozen=True)
class Live:
    """How Airflow shows a page. In a run's tab, a link would put another page under its header."""

    listed: Sequence[ListedRun] = ()
    links_back: bool = False
    reword: Callable[[str], str] = str  # a warning's commands and flags, as the UI has them


@dataclass(frozen=True)
class Page:
    verdict: Verdict
    html: bytes


def page_of(data: ReportData, live: Live | None = None) -> Page:
    """Matplotlib's settings are global, so only one thread at a time may call this."""
    stages = work.stages_of(data)
    slow = stragglers(stages)
    with drawing.style():
        sections = [
            rows.section(data),
            work.section(data, stages, slow),
            model.section(data),
            sweep.section(data),
            *map(daily.section, data.lines),
        ]
    listed = live.listed if live else [_listed(run, data) for run in data.recent_runs()]
    verdict = verdict_on(data, slow)
    if live:
        verdict.warnings = list(map(live.reword, verdict.warnings))
    shown = [each for each in sections if each]
    html = render("page.html", verdict=verdict, data=data, sections=shown, listed=listed, live=live)
    return Page(verdict, html)


def notice(verdict: Verdict, live: Live) -> bytes:
    """What Airflow shows when there is no store to read."""
    return render(
        "page.html", verdict=verdict, data=None, sections=[], listed=live.listed, live=live
    )


def leave_report(store: Store, run: RunRecord) -> str:
    """Writes a run's report beside its record, and returns the address."""
    path = f"{run.folder}/report.html"
    store.write(path, page_of(of_run(store, run)).html)
    return store.address(path)


def _listed(run: RunRecord, data: ReportData) -> ListedRun:
    is_shown = data.run is not None and data.run.id == run.id
    return ListedRun(run.started_by, run.id, run.started, run.state, is_shown)
