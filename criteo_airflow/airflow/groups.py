"""The task groups that the DAGs are built from."""

from typing import Any

from airflow.sdk import TaskGroup, chain

from criteo_airflow.airflow.beam_job import beam_job
from criteo_airflow.airflow.sensors import output_sensor, vocab_sensor
from criteo_airflow.airflow.steps import download, upload
from criteo_airflow.airflow.sweep_tasks import list_trials, train_each


def fetch_and_parse(days: Any) -> TaskGroup:
    with _group("fetch_and_parse", "From the source to parsed shards") as group:
        chain(download.expand(day=days), upload.expand(day=days), beam_job("rebalance"))
    return group


def make_dataset() -> TaskGroup:
    with _group("make_dataset", "From parsed shards to a checked data set") as group:
        chain(
            beam_job("vocab"),
            vocab_sensor(),
            beam_job("apply"),
            beam_job("reshard"),
            output_sensor(),
        )
    return group


def sweep(**options: Any) -> TaskGroup:
    """`options` are the operator's arguments for `train_each`."""
    with _group("sweep", "A model for each combination of the listed settings") as group:
        train_each.override(**options).expand(trial=list_trials())
    return group


def _group(name: str, tooltip: str) -> TaskGroup:
    # Without a prefix, a task has the same name in Airflow, in run records and in the docs.
    return TaskGroup(name, prefix_group_id=False, tooltip=tooltip)
