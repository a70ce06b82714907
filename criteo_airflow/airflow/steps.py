"""The DAGs' tasks. Each imports its work when it runs, so that parsing a DAG stays quick."""

from typing import Any

from airflow.sdk import get_current_context, task

from criteo_airflow.airflow.alerts import notifier
from criteo_airflow.airflow.beam_job import check_beam_jobs
from criteo_airflow.airflow.launcher_checks import check_launcher, check_machines
from criteo_airflow.airflow.sweep_tasks import publish_best
from criteo_airflow.airflow.tracking import Run, TurnedOff, current_run
from criteo_airflow.airflow.training_tasks import train_anywhere, training_task
from criteo_airflow.manifests.line import LineDay
from criteo_airflow.manifests.model import EarlierModels
from criteo_airflow.manifests.plan import Day, Plan
from criteo_airflow.stages.pending import days_to_parse

# In a daily run's folder, the day's record from `check_drift` until `promote` adds it to the line.
DAY_RECORD = "day.json"

PER_DAY: dict[str, Any] = {
    "map_index_template": "day {{ task.op_kwargs.day }}",
    "max_active_tis_per_dagrun": 4,
}


@task
def plan() -> list[int]:
    """Checks what can be checked early, stores the plan, and returns the days to fetch."""
    with current_run() as run:
        from criteo_airflow.pipeline.planning import make_plan

        return start_with(run, make_plan(run.resolve_settings()))


def start_with(run: Run, made: Plan, previous: str | None = None) -> list[int]:
    """What both DAGs do with a new plan. `previous` is the model that a line's day follows."""
    from criteo_airflow.stages.downloads import is_left_to_workers

    run.plan = made  # the checks use its settings before it is stored
    notifier()  # a mistake in it must show now, and not when it is needed
    check_launcher(run.settings)
    check_machines(run, previous, with_estimates=True)
    check_beam_jobs(run, made)
    made.write(run.store, run.plan_path)
    get_current_context()["ti"].xcom_push("plan", run.store.address(run.plan_path))
    days = [day.number for day in days_to_parse(made)]
    found = "days from the time column" if made.is_draft else f"{len(made.days)} day(s)"
    run.outcome = "done", f"{found}, {len(days)} to fetch"
    return [] if is_left_to_workers(made) else days  # then rebalance has them fetched


@task(**PER_DAY)
def download(day: int) -> None:
    """Fetches a day's remote files into the store."""
    with current_run() as run:
        from criteo_airflow.stages import fetch

        fetch.download(run.settings, _planned_day(run, day))


@task(**PER_DAY)
def upload(day: int) -> None:
    """Copies a day's local files where the runner cannot read them, and publishes the day."""
    with current_run() as run:
        from criteo_airflow.stages import fetch

        fetch.upload(run.settings, _planned_day(run, day))


def _planned_day(run: Run, number: int) -> Day:
    return next(day for day in run.plan.days if day.number == number)


@task(multiple_outputs=False)
def publish() -> dict[str, Any]:
    """Makes the checked data set the store's latest."""
    with current_run() as run:
        from criteo_airflow.pipeline.publishing import publish_dataset

        return announce(run, publish_dataset(run.plan))


@training_task(multiple_outputs=False)
def train() -> dict[str, Any]:
    """Trains on this run's data set, whichever is the latest by now, or picks a sweep's best."""
    with current_run() as run:
        if not run.settings.train:
            raise TurnedOff("Training is turned off.")
        if run.settings.sweep:
            return announce(run, publish_best(run))
        return announce(run, train_anywhere(run, run.plan.dataset.key, earlier_models(run)))


def earlier_models(run: Run) -> EarlierModels | None:
    is_day_of_line = run.plan.vocabulary.append_only
    return run.read(LineDay, DAY_RECORD).earlier if is_day_of_line else None


def announce(run: Run, result: dict[str, Any]) -> dict[str, Any]:
    """The store is chosen per run, so it is each asset event that says where the output is."""
    run.result, context = result, get_current_context()
    for asset in context["task"].outlets:
        context["outlet_events"][asset].extra = {"store": run.store.url, **result}
    return result


@task(multiple_outputs=False)
def clean() -> None:
    """Deletes the store's intermediate files."""
    with current_run() as run:
        if not run.settings.clean:
            raise TurnedOff("Cleaning is turned off.")
        from criteo_airflow.maintenance import cleaning

        is_day_of_line = run.plan.vocabulary.append_only
        run.result = {"cleaned": cleaning.clean(run.store, intermediates_only=is_day_of_line)}
