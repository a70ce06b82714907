"""The four jobs. Beam and the kernels are imported only when there is work to do."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from criteo_airflow import progress
from criteo_airflow.errors import CriteoError, Discarded
from criteo_airflow.manifests.parsed import ParsedManifest
from criteo_airflow.manifests.plan import Plan
from criteo_airflow.manifests.raw import RawManifest
from criteo_airflow.manifests.runs import REUSED
from criteo_airflow.pipeline.planning import refuse_bad_rows
from criteo_airflow.settings import Settings
from criteo_airflow.stages import pending
from criteo_airflow.stages.downloads import is_left_to_workers, unfinished_downloads
from criteo_airflow.stages.duplicates import refuse_duplicates
from criteo_airflow.stages.fetch import fetch_days
from criteo_airflow.stages.tasks import Output, publish, unfinished_rounds
from criteo_airflow.storage.outputs import Manifest

# The jobs in their order, each with what tells whether it has work left.
JOBS: dict[str, Callable[[Plan], object]] = {
    "rebalance": pending.days_to_parse,
    "vocab": pending.needs_counting,
    "apply": pending.needs_exchange,
    "reshard": pending.needs_dataset,
}
# What no later job reads, so that --clean deletes it. The slices stay until the output is checked.
USED_UP_BY: dict[str, type[Manifest]] = {"rebalance": RawManifest, "apply": ParsedManifest}


def is_needed(job: str, plan: Plan) -> bool:
    return (plan.is_draft and job != "rebalance") or bool(JOBS[job](plan))


def require_input(job: str, plan: Plan) -> None:
    """Refuses to run a job alone before the jobs that make its input."""
    earlier = list(JOBS)[: list(JOBS).index(job)]
    if lacking := [f"{each}.py" for each in earlier if is_needed(each, plan)]:
        raise CriteoError(
            f"{plan.store.url} lacks the input of the {job} job for these settings. Run "
            f"{', then '.join(lacking)} first, with the same flags."
        )
    if earlier:
        _check_parsed_days(plan)  # rebalance keeps the days that it refuses


def outputs_of(job: str, plan: Plan) -> list[Output]:
    """What the job still has to write."""
    with pending.looking_at(plan):
        return _outputs_of(job, plan)


def _outputs_of(job: str, plan: Plan) -> list[Output]:
    if not is_needed(job, plan):
        return []
    if plan.vocabulary.engine == "tft" and job in ("vocab", "apply"):
        from criteo_airflow.integrations.tft import engine

        return engine.outputs(job, plan)
    if job == "rebalance":
        from criteo_airflow.stages import rebalance

        return rebalance.outputs(plan)
    if job == "vocab":
        return _vocab_outputs(plan)
    from criteo_airflow.stages.shuffle import apply, reshard

    return apply.outputs(plan) if job == "apply" else reshard.outputs(plan)


def _vocab_outputs(plan: Plan) -> list[Output]:
    from criteo_airflow.stages.counts import Counters
    from criteo_airflow.stages.history import aggregates
    from criteo_airflow.stages.values import stage as values
    from criteo_airflow.stages.vocab import stage as tokens

    counters = Counters(plan.vocabulary.modulus)
    history = aggregates.outputs(plan, counters)
    if not pending.needs_vocabulary(plan):
        return history
    is_criteo = plan.row_schema.is_criteo
    return [tokens.output(plan, counters) if is_criteo else values.output(plan), *history]


def fetch_and_parse(settings: Settings, plan: Plan) -> None:
    download(settings, plan)
    run_job("rebalance", plan)


def download(settings: Settings, plan: Plan) -> None:
    """The plan's own settings lack the source's credentials, and the given ones the schema."""
    if is_left_to_workers(plan):
        run_downloads(plan)
        return
    with pending.looking_at(plan):
        days = pending.days_to_parse(plan)
    fetch_days(settings.model_copy(update={"schema": plan.settings.schema}), days)


def run_downloads(plan: Plan) -> None:
    """Has the workers fetch the days, in a job of their own, as its result shapes rebalance's."""
    from criteo_airflow.integrations.dispatch import run_pipeline

    with progress.measure("download", unit="bytes"):
        run_pipeline("download", [unfinished_downloads(plan)], plan.settings, plan.store)
    finish_downloads(plan)


def finish_downloads(plan: Plan) -> None:
    """Finds the workers' copies, and publishes the days."""
    fetch_days(plan.settings, pending.days_to_parse(plan))


def run_job(job: str, plan: Plan) -> str:
    """Returns the note for the job's step."""
    outputs, seconds = outputs_of(job, plan), 0.0
    if outputs:
        from criteo_airflow.integrations.dispatch import run_pipeline

        store, started = plan.store, time.monotonic()
        with unless_done_meanwhile(job, plan), progress.measure(job, outputs[0].rows):
            run_pipeline(job, unfinished_rounds(store, outputs), plan.settings, store)
        seconds = time.monotonic() - started
    finish_job(job, plan, outputs, seconds)
    return "" if outputs else REUSED


def finish_job(job: str, plan: Plan, outputs: list[Output], seconds: float) -> None:
    with unless_done_meanwhile(job, plan):
        publish(plan.store, outputs, seconds)
    if job == "rebalance":
        _check_parsed_days(plan)
    if any(output.needs for output in outputs):
        from criteo_airflow.stages.counts import partial_counts_folder

        plan.store.remove(partial_counts_folder(plan))
    if plan.settings.clean and job in USED_UP_BY:
        from criteo_airflow.maintenance.cleaning import free

        free(plan.store, USED_UP_BY[job], (day.raw_key for day in plan.days))


@contextmanager
def unless_done_meanwhile(job: str, plan: Plan) -> Iterator[None]:
    """Another run that finishes the same job first may delete the input, which is no failure."""
    try:
        yield
    except Discarded:
        if is_needed(job, plan):
            raise
        progress.stopping.clear()


def _check_parsed_days(plan: Plan) -> None:
    with pending.looking_at(plan):
        refuse_bad_rows(plan)
        refuse_duplicates(plan)


def check_runner(plan: Plan) -> None:
    """Refuses Beam options or a cluster that would fail only once the days are fetched."""
    if plan.settings.runner != "local" and pending.needs_dataset(plan):
        from criteo_airflow.integrations import dispatch

        dispatch.check(plan.settings, plan.store)


@contextmanager
def one_cluster(plan: Plan) -> Iterator[Plan]:
    """A plan whose jobs share a Dask cluster, where each would start its own."""
    if plan.settings.runner != "dask" or not pending.needs_dataset(plan):
        yield plan
        return
    from criteo_airflow.runners.dask import cluster_address

    with cluster_address(plan.settings) as address:
        yield on_cluster(plan, address)


def on_cluster(plan: Plan, address: str | None) -> Plan:
    settings = plan.settings.model_copy(update={"dask_address": address})
    return plan.model_copy(update={"settings": settings})
