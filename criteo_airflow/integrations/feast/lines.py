"""--feast for a line: the tables that each of its days was given."""

from collections.abc import Sequence
from typing import Any

from criteo_airflow.integrations.feast.repository import Repository
from criteo_airflow.lines.line import Line
from criteo_airflow.manifests.line import LineDay
from criteo_airflow.manifests.plan import history_of
from criteo_airflow.settings import Settings


def publish_line(line: Line, settings: Settings, days: Sequence[LineDay]) -> dict[str, Any]:
    """`days` are all from the line's first on, so that a repository also gets those it missed."""
    history = history_of(settings, line.history_days(days))
    if not (settings.feast and history and days):
        return {}
    from criteo_airflow.integrations.feast.publishing import publish

    dates = {day.number: day.date for day in days}
    return publish(line.store, Repository(settings, line.name), history, dates)
