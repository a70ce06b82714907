"""The tasks that only the daily DAG has, apart from its sensors."""

import logging
from typing import Any

from airflow.sdk import get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from criteo_airflow.airflow.alerts import alert
from criteo_airflow.airflow.daily_sensors import AVAILABILITY
from criteo_airflow.airflow.steps import DAY_RECORD, announce, start_with
from criteo_airflow.airflow.tracking import Run, current_run
from criteo_airflow.errors import CriteoError
from criteo_airflow.lines.availability import Availability
from criteo_airflow.lines.line import Line
from criteo_airflow.lines.line_settings import remember_source, settings_in
from criteo_airflow.manifests.line import LineDay

log = logging.getLogger(__name__)


@task
def plan() -> list[int]:
    """Stores the run's settings and plan, or ends the run if its day is finished and unchanged."""
    with current_run() as run:
        from criteo_airflow.lines.daily_run import model_so_far, plan_parsing

        seen = run.read(Availability, AVAILABILITY)
        if not (seen.day and seen.line):
            raise CriteoError("wait_for_day has not seen the day complete. Clear the whole run.")
        asked = run.resolve_settings()
        line = Line(run.store, asked.line, seen.line)
        made = plan_parsing(line, settings_in(line, asked), seen.day)
        return start_with(run, made, model_so_far(line, seen.day.number))


@task
def check_drift() -> None:
    """Compares the day with the days before it, and plans the rest on top of the previous one."""
    with current_run() as run:
        from criteo_airflow.lines.daily_run import begin

        if get_current_context()["ti"].try_number > 1:
            _take_repaired_files(run)
        rest, day = begin(_line(run), run.settings, run.plan.days[0])
        day.write(run.store, run.path(DAY_RECORD))
        rest.write(run.store, run.plan_path)
        if run.own_source:  # its rows have proved good
            remember_source(_line(run), run.settings, day.number)
        finding = f"accepted: {'; '.join(day.drift)}" if day.drift else "no drift"
        figures = day.figures
        run.outcome = "done", f"{figures.rows:,} rows, {figures.click_rate:.2%} clicks, {finding}"


def _take_repaired_files(run: Run) -> None:
    """Whoever repairs a day clears the task that stopped it, and not those that parsed it."""
    from criteo_airflow.lines.daily_run import plan_parsing
    from criteo_airflow.lines.source import Source
    from criteo_airflow.pipeline.jobs import fetch_and_parse

    line, settings, parsed = _line(run), run.settings, run.plan.days[0]
    source = Source(settings, line.fixed.first_date, only=[parsed.number])
    if parsed.number in source.numbers:
        if (day := source.day(parsed.number)).key != parsed.key:
            log.info(
                "The files of %s have changed, so they are read again.", line.title(day.number)
            )
            run.plan = plan_parsing(line, settings, day)
            run.plan.write(run.store, run.plan_path)
        fetch_and_parse(settings, run.plan)  # an earlier try may have failed in this


@task(multiple_outputs=False)
def promote() -> dict[str, Any]:
    """Checks the previous model on the day, records the day, and promotes or refuses its model."""
    with current_run() as run:
        from criteo_airflow.integrations.feast.lines import publish_line
        from criteo_airflow.lines.recording import finish
        from criteo_airflow.lines.summary import day_row

        line, day = _line(run), run.read(LineDay, DAY_RECORD)
        model = run.recorded.result["model_key"] if run.settings.train else None
        decision = finish(line, run.settings, day, model, publish_line)
        row = day_row(line.again(), day.number)
        # The run's `auc` is its own model's, as in the snapshot DAG.
        row["next_day_auc"] = row.pop("auc")
        run.result = row
        if decision is None:
            raise AirflowSkipException("The day is recorded. It has no new model to promote.")
        if not decision.is_promoted:
            refusal = f"The model of {line.title(day.number)} is not promoted. {decision.verdict}"
            if decision.is_refused:
                by_hand = line.command("rollback", "--to-day", day.number)
                alert("refused promotion", f"{refusal} To serve it anyway, run {by_hand}.")
            # Being skipped keeps the asset from being updated.
            raise AirflowSkipException(refusal)
        run.outcome = "done", f"The model of {line.title(day.number)} serves. {decision.verdict}"
        return announce(run, {"line": line.name, **row})


def _line(run: Run) -> Line:
    return Line.get(run.store, run.settings.line)
