"""Lets a daily DAG have a schedule that leaves out days, such as a weekly one."""

from datetime import datetime, timedelta
from typing import Any, Self

import pendulum
from airflow.timetables.base import DagRunInfo, DataInterval, TimeRestriction, Timetable
from airflow.timetables.interval import CronDataIntervalTimetable
from croniter import croniter

SECOND = timedelta(seconds=1)
Zone = pendulum.Timezone | pendulum.FixedTimezone


class RunForEachDay(Timetable):
    """At each time of a schedule, starts one run for each day that has ended since the last time.

    `schedule` is a cron expression, or a number of seconds that is counted from `since`.
    """

    def __init__(self, schedule: str | float, timezone: Zone | str | int, since: float = 0) -> None:
        self.schedule, self.since = schedule, since
        self.timezone = timezone if isinstance(timezone, Zone) else pendulum.timezone(timezone)
        self.days = CronDataIntervalTimetable("@daily", self.timezone)
        self.description = "One run for each day that has ended since the last time"

    @classmethod
    def deserialize(cls, data: dict[str, Any]) -> Self:
        return cls(**data)

    def serialize(self) -> dict[str, Any]:
        zone = self.days.serialize()["timezone"]
        return {"schedule": self.schedule, "timezone": zone, "since": self.since}

    @property
    def summary(self) -> str:
        is_cron = isinstance(self.schedule, str)
        return str(self.schedule if is_cron else timedelta(seconds=float(self.schedule)))

    def infer_manual_data_interval(self, *, run_after: pendulum.DateTime) -> DataInterval:
        return self.days.infer_manual_data_interval(run_after=run_after)

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        if not restriction.catchup:
            latest = self._time_before(pendulum.now()).start_of("day")
            first = self._time_before(latest).start_of("day")
            earliest = max(first, restriction.earliest or first)
            restriction = TimeRestriction(earliest, restriction.latest, catchup=True)
        day = self.days.next_dagrun_info(
            last_automated_data_interval=last_automated_data_interval, restriction=restriction
        )
        if day is None:
            return None
        previous = self._time_before(day.run_after)
        # Airflow names and orders runs by this time, so each day starts a second after the last.
        place = (day.run_after.in_timezone(self.timezone).date() - previous.date()).days - 1
        start = self._time_after(previous) + place * SECOND
        return day._replace(run_after=start.in_timezone("UTC"))

    def _time_before(self, moment: datetime) -> pendulum.DateTime:
        if isinstance(self.schedule, str):
            return self._local(croniter(self.schedule, moment.astimezone(self.timezone)).get_prev())
        late = (moment.timestamp() - self.since) % self.schedule
        return self._local(moment.timestamp() - (late or self.schedule))

    def _time_after(self, scheduled: pendulum.DateTime) -> pendulum.DateTime:
        if isinstance(self.schedule, str):
            return self._local(croniter(self.schedule, scheduled).get_next())
        return self._local(scheduled.timestamp() + self.schedule)

    def _local(self, timestamp: float) -> pendulum.DateTime:
        return pendulum.from_timestamp(timestamp).in_timezone(self.timezone)
