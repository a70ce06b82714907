"""Plans a source whose days come from its time column, which only rebalance reads.

Until then the plan is a draft that cuts the rows by position. It serves to fetch and parse them.
"""

import logging
from datetime import date
from itertools import accumulate

from criteo_airflow.errors import CriteoError
from criteo_airflow.manifests.dates import DatesManifest
from criteo_airflow.manifests.parsed import ParsedManifest
from criteo_airflow.manifests.plan import Day, Plan, plan_snapshot
from criteo_airflow.settings import Settings

log = logging.getLogger(__name__)

# By default, each split holds at least this share of the rows.
LEAST_SHARE = 0.05


def draft_plan(settings: Settings, days: list[Day]) -> Plan:
    plan = plan_snapshot(settings, days, 1, validation_days=1 if settings.validation_days else None)
    return plan.model_copy(update={"is_draft": True})


def completed(plan: Plan) -> Plan:
    """The plan with its real days. It stays a draft while the store does not know them."""
    if not plan.is_draft or (rows := rows_by_date(plan)) is None:
        return plan
    settings, first = plan.settings, min(rows)
    if settings.feast:
        settings = settings.model_copy(update={"first_date": first})
    if _is_one_day(settings, rows):
        numbers = [day.number for day in plan.days]
        what = f"The rows are cut by position into days 0-{numbers[-1]}"
        return plan_snapshot(
            settings, [plan.days[n] for n in _chosen(settings, first, numbers, what)]
        )
    dates = {(each - first).days: each for each in rows}
    what = f"The rows' times give days 0-{max(dates)} ({first} to {max(rows)})"
    chosen = set(_chosen(settings, first, list(dates), what))
    days = [
        plan.days[0].part_on(each, number=number, part=part, parts=len(dates))
        for part, (number, each) in enumerate(dates.items())
        if number in chosen
    ]
    sizes = [_rows_used(settings, rows[dates[day.number]]) for day in days]
    most = len(days) - 1 - (settings.validation_days or 0)
    default = max(min(_last_days_with_share(sizes), most), 1)
    return plan_snapshot(settings, days, settings.test_days or default)


def rows_by_date(plan: Plan) -> dict[date, int] | None:
    store, key = plan.store, plan.days[0].raw_key
    if known := DatesManifest.find(store, key):
        return known.rows
    if (parsed := ParsedManifest.find(store, key)) is None:
        return None
    rows = {each: totals.rows for each, totals in parsed.dates.items()}
    DatesManifest(key=key, rows=rows).publish(store)
    return rows


def _rows_used(settings: Settings, rows: int) -> int:
    return min(rows, settings.max_rows_per_day or rows)


def _last_days_with_share(sizes: list[int]) -> int:
    enough = LEAST_SHARE * sum(sizes)
    return next(n for n, rows in enumerate(accumulate(reversed(sizes)), 1) if rows >= enough)


def _is_one_day(settings: Settings, rows: dict[date, int]) -> bool:
    """Also if a few rows spill over midnight, unless the user has chosen by days."""
    if len(rows) == 1:
        log.info("All rows fall on %s, so they are cut into days by position.", min(rows))
        return True
    sizes = [_rows_used(settings, each) for each in rows.values()]
    trained = sum(sizes[: -_last_days_with_share(sizes)])
    if settings.days or settings.test_days or trained >= LEAST_SHARE * sum(sizes):
        return False
    log.warning(
        "Nearly all rows fall on %s, so they are cut into days by position. To split them by "
        "date all the same, give --test-days.",
        max(rows, key=rows.__getitem__),
    )
    return True


def _chosen(settings: Settings, first: date, numbers: list[int], what: str) -> list[int]:
    """--days may span the gaps."""
    asked = settings.day_numbers(first) or numbers
    chosen = sorted(set(asked).intersection(numbers))
    if not chosen or asked[-1] > numbers[-1]:
        raise CriteoError(
            f"{what}, but --days asks for day {asked[-1]}, which has no rows. Choose among those."
        )
    return chosen
