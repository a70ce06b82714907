"""What a triggered run of the daily DAG can do instead of adding a day."""

import os
from contextlib import suppress

from airflow.sdk import get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException, DownstreamTasksSkipped

from criteo_airflow.airflow.steps import announce
from criteo_airflow.airflow.tracking import Run, asked_for, current_run, run_of
from criteo_airflow.airflow.wording import IN_TERMINAL
from criteo_airflow.errors import CriteoError, NothingToDo
from criteo_airflow.lines import order, promotion
from criteo_airflow.lines.line import Line
from criteo_airflow.settings.daily import LineNameSettings


@task
def roll_back() -> None:
    """Rolls the line back if the run asks for that, or announces a rollback by the command."""
    context = get_current_context()
    is_asked = asked_for("action") == "rollback"
    if not (is_asked or _has_rollback_to_announce()):
        raise AirflowSkipException("Nothing is rolled back.")
    rest = context["task"].get_flat_relative_ids(upstream=False)
    with current_run() as run:
        line, day = _line_and_day(run)
        if is_asked:
            promotion.roll_back(line, day, asked_for("reason"), run.blank_record.id)
            run.ends_here = "deploy" not in rest
        line = line.again()
        chosen = promotion.serving_model(line)
        assert chosen.day is not None
        served = {"line": line.name, "day": chosen.day, "model_dir": chosen.model_dir}
        announce(run, served | {"rollback": True})
        promotion.mark_announced(line, run.blank_record.id)
        # In the record, `day` and `model_dir` would pass for those that the run has made.
        run.result = {"line": line.name, "serving_day": chosen.day}
        run.outcome = "done", f"The model of {line.title(chosen.day)} serves, after a rollback."
    if is_asked:
        raise DownstreamTasksSkipped(tasks=sorted(rest - {"deploy"}))


def _has_rollback_to_announce() -> bool:
    """Most runs have none, and so record no step. The next task reports a faulty store or name."""
    if IN_TERMINAL in os.environ:  # nobody listens to the assets of a command's own Airflow
        return False
    with suppress(CriteoError, OSError), run_of(get_current_context()) as run:
        line = Line.get(run.store, LineNameSettings.load({"line": run.given.get("line")}).line)
        return promotion.is_to_announce(line, run.blank_record.id)
    return False


def skip_if_asked(run: Run) -> None:
    """A skip ends the run. After undoing one, the run goes on to add that day."""
    if (action := asked_for("action")) not in ("skip", "unskip"):
        return
    line, day = _line_and_day(run)
    if day is None:
        raise CriteoError(f"This action needs --day. The next day is {line.title(line.next_day)}.")
    if action == "skip":
        order.skip(line, day, asked_for("reason"))
        run.result = {"line": line.name}
        done = f"Line {line.name} goes on without {line.title(day)}."
        raise NothingToDo(f"{done} {line.again().staleness or ''}".strip())
    if day in line.skipped:  # which it no longer is at the sensor's next look
        order.unskip(line, day)


def _line_and_day(run: Run) -> tuple[Line, int | None]:
    if (
        asked_for("action") not in ("", "add")
        and get_current_context()["dag_run"].run_type == "backfill"
    ):
        raise CriteoError("A backfill can only add days. Trigger a single run for this action.")
    settings = run.resolve_settings()
    line = Line.get(run.store, settings.line)
    return line, None if settings.day is None else line.number_of(settings.day)
