"""What a waiting run of a backfill learns from Airflow about the run of the day that it needs.

The store cannot tell a run that Airflow has not started from one that does not exist.
"""

import logging
from datetime import datetime, timedelta

from airflow.sdk import get_current_context

from criteo_airflow.airflow.alerts import alert
from criteo_airflow.airflow.tracking import Run
from criteo_airflow.errors import CriteoError
from criteo_airflow.lines import order
from criteo_airflow.lines.line import Line
from criteo_airflow.manifests.line import now
from criteo_airflow.storage.records import Versioned

log = logging.getLogger(__name__)

WAITING = "waiting.json"
# With a free slot, the scheduler starts a queued run within seconds.
LONGEST_QUEUED = timedelta(seconds=20)


class Waiting(Versioned):
    """Kept between two looks."""

    CAN_BE_REBUILT = True

    is_reported: bool = False
    queued_since: datetime | None = None


def advice_on_next_day(run: Run, line: Line, number: int, since: datetime) -> str:
    """Says if the backfill lacks the line's next day. Raises if this run has to make way for it."""
    lacking = line.next_day
    seen = Waiting.read(run.store, run.path(WAITING)) or Waiting()
    advice, queued_since, is_reported = "", None, seen.is_reported
    if _runs_before(number - lacking, ["queued"]):
        queued_since = max(seen.queued_since or now(), since)
        if now() - queued_since >= LONGEST_QUEUED and _is_last_running(line, number):
            raise CriteoError(
                f"{line.title(lacking).capitalize()} is queued, and the later days that wait for "
                "it hold all of the backfill's active runs. This run has ended to make way: clear "
                f"it once day {lacking} is running. {order.out_of_order(line, number)}"
            )
    elif not _runs_before(number - lacking):
        advice = (
            f"This backfill has no run for {line.title(lacking)}, which line {line.name} needs "
            "first. West of UTC, the Backfill dialog starts a day late, unless Airflow's time zone "
            f"is set to UTC. Trigger a single run with Day {line.date_of(lacking)} and the same "
            "settings, and the waiting days go on."
        )
        log.warning("%s", advice)
        if not is_reported and not _runs_before(1):  # only the backfill's first run
            is_reported = alert("missing day", advice)
    Waiting(is_reported=is_reported, queued_since=queued_since).write(run.store, run.path(WAITING))
    return advice


def _runs_before(days: int, states: list[str] | None = None) -> int:
    """Counts this DAG's runs of so many days earlier. The clocks may have changed since."""
    context = get_current_context()
    own: datetime = context["logical_date"]
    dates = [own - timedelta(days, hours=hours) for hours in (-1, 0, 1)]
    return context["ti"].get_dr_count(context["ti"].dag_id, logical_dates=dates, states=states)


def _is_last_running(line: Line, number: int) -> bool:
    later = (order.run_of(line, each) for each in order.days_running(line, lambda n: n > number))
    return not any(each and each.dag_run_id.startswith("backfill") for each in later)
