"""Registers the pages and the timetable. Every Airflow process imports this, so it stays light."""

from typing import Any

from airflow.listeners import hookimpl
from airflow.plugins_manager import AirflowPlugin

from criteo_airflow.airflow.timetable import RunForEachDay

# Links are relative, so that they also hold where Airflow is served under a path.
PREFIX = "criteo"


async def pages(scope: Any, receive: Any, send: Any) -> None:
    from criteo_airflow.airflow.pages import app

    await app(scope, receive, send)


class MarkedRuns:
    """The scheduler calls these hooks too, but for runs whose tasks have recorded their end."""

    @hookimpl
    def on_dag_run_failed(self, dag_run: Any, msg: str) -> None:
        if "manually set" in msg:
            from criteo_airflow.airflow.dag_runs import record_marking

            record_marking(dag_run)

    on_dag_run_success = on_dag_run_failed


LISTENERS: list[Any] = [MarkedRuns()]
TIMETABLES: list[Any] = [RunForEachDay]


def _tab(destination: str) -> dict[str, Any]:
    return {
        "name": "Report",
        "destination": destination,
        "url_route": f"criteo-{destination.replace('_', '-')}",
        "href": f"{PREFIX}/run?dag_id={{DAG_ID}}&run_id={{RUN_ID}}",
        "applies_to": {"dag.tags.name": ["criteo"]},
    }


FASTAPI_APPS: list[Any] = [{"name": "Criteo report", "app": pages, "url_prefix": f"/{PREFIX}"}]
VIEWS: list[Any] = [
    {"name": "Criteo", "destination": "nav", "url_route": "criteo", "href": f"{PREFIX}/"},
    _tab("dag_run"),
    _tab("task_instance"),
]


class CriteoReport(AirflowPlugin):
    name = "criteo_report"
    fastapi_apps = FASTAPI_APPS
    external_views = VIEWS
    listeners = LISTENERS
    timetables = TIMETABLES
