"""Completes a DAG file, or a copy of one under any id, schedule and default arguments."""

import os
from collections.abc import Callable
from dataclasses import asdict
from datetime import timedelta
from functools import wraps
from pathlib import Path
from typing import Any

from airflow.sdk import (
    DAG,
    Asset,
    CronDataIntervalTimetable,
    CronTriggerTimetable,
    DeltaDataIntervalTimetable,
    TriggerRule,
)

from criteo_airflow.airflow.conf import Setup
from criteo_airflow.airflow.form import trigger_form
from criteo_airflow.airflow.timetable import RunForEachDay
from criteo_airflow.airflow.tracking import FAILURE_CALLBACKS, RETRY_CALLBACKS, end_log
from criteo_airflow.airflow.wording import IN_TERMINAL
from criteo_airflow.errors import CriteoError
from criteo_airflow.settings import DAILY_DAG, SNAPSHOT_DAG
from criteo_airflow.settings.file import read_settings_file
from criteo_airflow.settings.group import all_names, environment, settings_from

DEFAULT_ARGS = {
    "owner": "criteo",
    "retries": 2,
    "retry_delay": timedelta(seconds=10),
    "retry_exponential_backoff": 2,
    # The pause grows with every try that a task ever had, those before a clearing too.
    "max_retry_delay": timedelta(seconds=40),
}

# The asset that a task updates. A line announces a model only once it is promoted.
ASSETS = {
    SNAPSHOT_DAG: {"publish": "dataset", "train": "model"},
    DAILY_DAG: {"promote": "serving_model", "roll_back": "serving_model"},
}


def set_up(dag: DAG, settings: str | Path | None = None) -> None:
    """Adds the form, the assets, the report and the alerts to a DAG that has its tasks.

    `settings` is a settings file, relative to the DAG file.
    """
    for name in sorted(dag.params.keys() & all_names()):
        raise CriteoError(
            f"The params of {dag.dag_id} have the setting `{name}`, which scheduled runs would not "
            "get. Put it in a settings file, and give that to `set_up`."
        )
    kind = DAILY_DAG if "wait_for_day" in dag.task_dict else SNAPSHOT_DAG
    # A command that runs the DAG brings its own settings.
    has_file = settings and IN_TERMINAL not in os.environ
    file = Path(dag.fileloc).parent / str(settings) if has_file else None
    ours: list[Any] = list(filter(_is_ours, dag.topological_sort()))
    with settings_from(read_settings_file(file) if file else {}):
        dag.params.update(trigger_form(kind))
        place = {name: text for name, text in environment().items() if name in Setup.PLACE}
    setup = Setup(kind, str(file) if file else None, ours[-1].task_id, **place)
    dag.default_args[Setup.TAG] = asdict(setup)
    dag.tags.add(Setup.TAG)
    if kind == DAILY_DAG:
        _use_data_intervals(dag)

    for task in dag.tasks:
        task.on_failure_callback = _joined(setup, FAILURE_CALLBACKS, task.on_failure_callback)
    prefix = "criteo" if dag.dag_id == kind else dag.dag_id
    for task in ours:
        last = _joined(setup, [end_log], None)
        task.on_failure_callback = [*task.on_failure_callback, *last]
        task.on_retry_callback = [*_joined(setup, RETRY_CALLBACKS, task.on_retry_callback), *last]
        # A step with nothing to do is skipped, and the chain goes on.
        task.trigger_rule = TriggerRule.NONE_FAILED
        if output := ASSETS[kind].get(task.task_id):
            asset = Asset(name=f"{prefix}_{output}", group=output.removeprefix("serving_"))
            task.outlets = [*task.outlets, asset]


def _is_ours(task: Any) -> bool:
    """A copy may have tasks of its own."""
    return getattr(task, "python_callable", task).__module__.startswith(f"{__package__}.")


def _joined(setup: Setup, ours: list[Callable[..., None]], theirs: Any) -> list[Any]:
    """Each of ours puts the settings file in force, as the DAG processor may be its caller."""

    def with_file(callback: Callable[..., None]) -> Callable[..., None]:
        @wraps(callback)
        def call(context: Any) -> None:
            with setup.with_file():
                callback(context)

        return call

    return [*map(with_file, ours), *([theirs] if callable(theirs) else theirs or [])]


def _use_data_intervals(dag: DAG) -> None:
    """Runs start at the same times, and the dates of a backfill are then the days that it adds."""
    table = dag.timetable
    if isinstance(table, CronDataIntervalTimetable | CronTriggerTimetable) and _skips_days(table):
        dag.timetable = RunForEachDay(table.expression, table.timezone)
    elif isinstance(dag.schedule, timedelta) and dag.schedule > timedelta(days=1):
        since = dag.start_date.timestamp() if dag.start_date else 0
        dag.timetable = RunForEachDay(dag.schedule.total_seconds(), dag.timezone, since)
    elif isinstance(dag.schedule, timedelta):
        dag.timetable = DeltaDataIntervalTimetable(dag.schedule)
    elif isinstance(dag.schedule, str) and dag.schedule not in ("@once", "@continuous"):
        dag.timetable = CronDataIntervalTimetable(dag.schedule, dag.timezone)


def _skips_days(cron: CronDataIntervalTimetable | CronTriggerTimetable) -> bool:
    return any(field != "*" for field in cron.expression.split()[2:5])
