"""How users name days: by number or by date, alone or in ranges."""

import re
from datetime import date

from criteo_airflow.errors import CriteoError

DayName = str | int  # a date as YYYY-MM-DD, or a number
LAST_NUMBER = 99_999
_RANGE = re.compile(r"({0})(?:(?:-|\.\.)({0}))?".format(r"[0-9]{4}-[0-9]{2}-[0-9]{2}|[0-9]{1,5}"))


def day_name(given: object) -> DayName:
    text = str(given).strip().removeprefix("day_")
    try:
        if text.isdigit() and int(text) <= LAST_NUMBER:
            return int(text)
        return date.fromisoformat(text).isoformat()
    except ValueError:
        raise ValueError("write a day's number, or its date as YYYY-MM-DD") from None


def number_of(day: DayName, first_date: date) -> int:
    return day if isinstance(day, int) else (date.fromisoformat(day) - first_date).days


def day_ranges(days: str) -> list[tuple[DayName, DayName]]:
    """The first and the last day of each part of --days."""
    ranges = []
    for part in days.replace(" ", "").split(","):
        match = _RANGE.fullmatch(part)
        first, last = map(day_name, (match[1], match[2] or match[1])) if match else (1, 0)
        if type(first) is not type(last) or number_of(first, date.min) > number_of(last, date.min):
            raise ValueError(
                "write days and rising ranges, as numbers or as dates, such as 0,2,5-7 or "
                "2026-03-01..2026-03-07"
            )
        ranges.append((first, last))
    return ranges


def day_numbers(days: str, first_date: date) -> list[int]:
    numbers: set[int] = set()
    for ends in day_ranges(days):
        first, last = (number_of(each, first_date) for each in ends)
        if first < 0 or last > LAST_NUMBER:
            how = "before" if first < 0 else f"over {LAST_NUMBER:,} days after"
            raise CriteoError(
                f"--days asks for {ends[0] if first < 0 else ends[1]}, which is {how} day 0, "
                f"{first_date}. Choose among the source's days."
            )
        numbers.update(range(first, last + 1))
    return sorted(numbers)
