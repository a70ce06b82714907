"""Fetches and parses a backfill's next day while a day trains. Its own run then finds that done."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

from criteo_airflow import progress
from criteo_airflow.lines.daily_run import NOT_YET_KNOWN
from criteo_airflow.manifests.plan import Day, plan_day
from criteo_airflow.pipeline.jobs import fetch_and_parse
from criteo_airflow.settings import Settings
from criteo_airflow.stages.pending import days_to_parse
from criteo_airflow.stages.preflight import check_store
from criteo_airflow.storage import leases
from criteo_airflow.storage.store import Store


@contextmanager
def parsing_ahead(settings: Settings, day: Day | None) -> Iterator[Callable[[], object]]:
    """Gives the function that starts it. The block waits for it, or stops it after a failure.

    Its errors are dropped: the day's own run meets them again, and records and reports them.
    """
    # Only a task cancels a cloud's job when the command is stopped.
    if not (day and settings.train and settings.runner == "local"):
        yield lambda: None
        return
    # The last step of the day that trains must not clean it away.
    lease = leases.using(Store.of(settings), [day.raw_key]) if settings.clean else nullcontext()
    with lease, ThreadPoolExecutor(1) as pool:
        try:
            yield lambda: pool.submit(_parse, settings, day)
        except BaseException:
            progress.stopping.set()
            raise
    progress.stopping.clear()


def _parse(settings: Settings, day: Day) -> None:
    plan = plan_day(settings, day, NOT_YET_KNOWN)
    if days_to_parse(plan):
        check_store(plan, settings)
        fetch_and_parse(settings, plan)
