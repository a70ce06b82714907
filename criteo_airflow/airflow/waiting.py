"""How every sensor waits: it looks, and until the next look it is deferred on a timer."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger
from airflow.sdk import BaseSensorOperator, Context

from criteo_airflow.airflow.tracking import Run, current_run
from criteo_airflow.errors import CriteoError, NotReady

SHORTEST_PAUSE, LONGEST_PAUSE = timedelta(seconds=5), timedelta(minutes=5)

# Takes the run and the time of the first look. Returns its finding, or raises `NotReady`.
Look = Callable[[Run, datetime], str]


class NotSoon(NotReady):
    """There is no point in looking again before the pause is over."""

    def __init__(self, message: str, pause: timedelta) -> None:
        super().__init__(message)
        self.pause = pause


class Sensor(BaseSensorOperator):
    """Holds no worker slot between two looks. docs/architecture.md says why it is deferred."""

    deferrable = True

    def __init__(self, *, look: Look, **options: Any) -> None:
        super().__init__(**options)
        self.look = look

    def execute(self, context: Context) -> str:
        return self.look_again(context, datetime.now(UTC))

    def look_again(self, context: Context, since: datetime, event: Any = None) -> str:
        waited, limit = datetime.now(UTC) - since, timedelta(seconds=self.timeout)
        # Doubling the pause, as Airflow's backoff does, would add up along a chain of days.
        pause = max(waited / 20, SHORTEST_PAUSE)
        with current_run() as run:
            try:
                run.outcome = "done", self.look(run, since)
            except NotReady as absence:
                if waited > limit:
                    raise CriteoError(f"Gave up after {limit}: {absence}") from None
                run.outcome = "waiting", str(absence)
                pause = max(pause, absence.pause) if isinstance(absence, NotSoon) else pause
        state, finding = run.outcome
        if state == "waiting":
            self.defer(
                trigger=TimeDeltaTrigger(min(pause, LONGEST_PAUSE)),
                method_name=self.look_again.__name__,
                kwargs={"since": since},
            )
        return finding


def sensor(timeout: timedelta, **options: Any) -> Callable[[Look], Callable[[], Sensor]]:
    """Like `@task`: calling the decorated function adds the sensor to the DAG."""
    return lambda look: partial(
        Sensor, task_id=look.__name__, doc_md=look.__doc__, look=look, timeout=timeout, **options
    )
