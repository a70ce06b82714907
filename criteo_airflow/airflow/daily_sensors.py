"""The daily DAG's own sensors: for the day at the source, and for the day before it."""

from datetime import datetime, timedelta

import pendulum
from airflow.sdk import get_current_context

from criteo_airflow.airflow.actions import skip_if_asked
from criteo_airflow.airflow.alerts import alert
from criteo_airflow.airflow.backfill_runs import advice_on_next_day
from criteo_airflow.airflow.tracking import Run
from criteo_airflow.airflow.waiting import NotSoon, sensor
from criteo_airflow.errors import CriteoError, NotReady
from criteo_airflow.integrations.feast.repository import check_feast
from criteo_airflow.lines import availability, changes, order
from criteo_airflow.lines.availability import Availability
from criteo_airflow.lines.line import Line
from criteo_airflow.lines.line_settings import NoSource, open_line, settings_in
from criteo_airflow.manifests.line import DayLease, now
from criteo_airflow.settings.daily import LineSettings, WaitingSettings

AVAILABILITY = "arrival.json"
# If a triggered run's logical date is this near its start, its user did not choose one.
ABOUT_NOW = timedelta(hours=1)
# The Backfill dialog unpauses the DAG, so a scheduled run may come before the line's first run.
WAIT_FOR_NEW_LINE = timedelta(minutes=2)
ARRIVALS_MENTIONED_FOR_DAYS = 30
# Airflow puts a chain's first tasks first, so the looks of waiting days would take every slot.
LAST_IN_QUEUE = {"weight_rule": "absolute", "priority_weight": 0}
# Each look starts a process, and no day is added sooner than this after the day before.
PAUSE_PER_DAY_AHEAD = timedelta(seconds=30)


@sensor(timedelta(days=7), **LAST_IN_QUEUE)
def wait_for_day(run: Run, since: datetime) -> str:
    """Finds the run's line and day, and waits until the day is complete at the source."""
    skip_if_asked(run)
    settings = run.resolve_settings()
    dag_run = get_current_context()["dag_run"]
    is_scheduled = dag_run.run_type == "scheduled"
    seen = Availability.read(run.store, run.path(AVAILABILITY)) or Availability()
    if seen.day:  # the run was cleared, and looks afresh
        seen = Availability()
    try:
        line = open_line(settings, run.blank_record.id if is_scheduled else None, check_feast)
    except NoSource:
        if is_scheduled and now() - since < min(WAIT_FOR_NEW_LINE, _grace(settings)):
            raise NotReady(f"waiting for a backfill to start line {settings.line}") from None
        raise
    if line is None:
        seen = seen.model_copy(update={"note": "the source holds no days"})
        absence = CriteoError("The source holds no days. Check it, and --first-date.")
    else:
        if settings.accept_changes and not (settings.redo or seen.note):
            line = changes.accept_changes(line, [])  # first, as it decides which day is next
        number = _day_of_run(run, line, settings)
        run.result = {"line": line.name, "day": number, "date": str(line.date_of(number))}
        availability.require_wanted(line, number)
        line.put(number, DayLease(run=run.blank_record.id))
        seen = availability.look(line, settings_in(line, settings), number, seen, is_scheduled)
        absence = availability.missing(line, number)

    if seen.day is None and is_scheduled:
        waited = now() - (dag_run.start_date or since)  # a retry restarts the sensor's clock
        if waited >= timedelta(hours=settings.late_hours) and not seen.is_reported_late:
            message = f"After {waited / timedelta(hours=1):.1f} hours, {seen.note}."
            advice = " The run keeps waiting." if seen.fingerprint else f" {absence}"
            is_sent = alert("late day", message + advice)
            seen = seen.model_copy(update={"is_reported_late": is_sent})
    elif seen.day is None and not seen.fingerprint and now() - since >= _grace(settings):
        raise absence
    seen.write(run.store, run.path(AVAILABILITY))
    if seen.day is None:
        raise NotReady(seen.note)
    assert line
    finding = f"day {seen.day.number} is there, in {len(seen.day.files)} file(s)"
    arrived = changes.arrived_days(line, since=seen.day.number - ARRIVALS_MENTIONED_FOR_DAYS)
    return f"{finding}. {changes.arrivals(line, arrived)}" if arrived else finding


def _day_of_run(run: Run, line: Line, settings: LineSettings) -> int:
    dag_run = get_current_context()["dag_run"]
    start, end = dag_run.data_interval_start, dag_run.data_interval_end
    named = None if settings.day is None else line.number_of(settings.day)
    if dag_run.run_type in ("scheduled", "backfill"):
        assert start and end
        number = _day_before(end, line)
        if (days := number - _day_before(start, line)) > 1:
            raise CriteoError(
                f"This run's data interval has {days} days, but a run adds one day to a line. Give "
                'the DAG a cron expression as its schedule, such as "0 3 * * 1".'
            )
        if run.given.get("day") not in (None, "") and named != number:
            raise CriteoError(
                f"The conf sets day to {settings.day}, but a {dag_run.run_type} run takes the day "
                f"of its data interval, {line.title(number)}. Leave day out, or trigger a single "
                "run."
            )
        return number
    if named is not None:
        return named
    asked = dag_run.logical_date
    if not (end and asked) or abs(asked - dag_run.run_after) < ABOUT_NOW:
        return run.recorded.result.get("day", line.next_day)
    if dag_run.run_type == "operator_triggered":
        # Airflow takes this run's interval from the clock, and a manual one's from its date.
        end = asked
    return _day_before(end, line)


def _day_before(moment: datetime, line: Line) -> int:
    """The last day that is over by then, in the time zone of the DAG's schedule."""
    dag = get_current_context()["dag"]
    timetable = getattr(dag.timetable, "timetable", dag.timetable)  # if it has assets too
    there = pendulum.instance(moment).in_timezone(getattr(timetable, "timezone", dag.timezone))
    return line.number_of(there.date().isoformat()) - 1


@sensor(timedelta(days=90), **LAST_IN_QUEUE)
def wait_for_previous_day(run: Run, since: datetime) -> str:
    """Waits until the day before has its vocabulary and its model, and no run may change them."""
    line, number = Line.get(run.store, run.settings.line), run.plan.days[0].number
    availability.require_wanted(line, number)
    if not (day := order.awaited(line, number, since, _grace(run.settings))):
        return ""
    note, running = f"waiting for {day}", order.earlier_days_running(line, number)
    lacking = set(range(line.next_day, number)) - line.skipped.keys()
    is_backfill = get_current_context()["dag_run"].run_type == "backfill"
    if is_backfill and lacking and line.next_day not in running:
        advice = advice_on_next_day(run, line, number, since)
        note += f". {advice}" * bool(advice)
    raise NotSoon(note, PAUSE_PER_DAY_AHEAD * (len({*lacking, *running}) - 1))


def _grace(settings: WaitingSettings) -> timedelta:
    return timedelta(minutes=settings.grace_minutes)
