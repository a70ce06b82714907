"""What follows the jobs and the output sensor, in the DAG and in `criteo preprocess` alike."""

from datetime import timedelta
from typing import Any

from criteo_airflow.integrations.feast.repository import Repository
from criteo_airflow.integrations.model_garden.dataset_config import write_garden_yaml
from criteo_airflow.integrations.tft.transform_fn import warn_of_history, write_transform_fn
from criteo_airflow.manifests.dataset import DatasetManifest
from criteo_airflow.manifests.plan import Plan
from criteo_airflow.sources.layouts import CRITEO_FIRST_DATE
from criteo_airflow.sources.listing import left_out_of
from criteo_airflow.storage import pointers


def publish_dataset(plan: Plan) -> dict[str, Any]:
    """Makes the checked data set the store's latest, and describes it."""
    store = plan.store
    dataset = DatasetManifest.get(store, plan.dataset.key)
    pointers.point_at(store, dataset, plan.settings.name)
    result = dataset.summary(store)
    if dataset.row_schema.is_criteo and dataset.has_globs:
        result["model_garden_yaml"] = write_garden_yaml(store, dataset)
    if left_out := left_out_of(plan.settings):
        result["left_out"] = left_out
    if plan.settings.transform_fn:
        warn_of_history(dataset.history)
        result["transform_dir"] = write_transform_fn(store, dataset.vocabulary)
    if plan.settings.feast and dataset.history:
        from criteo_airflow.integrations.feast.publishing import publish

        first_date = plan.settings.first_date or CRITEO_FIRST_DATE
        numbers = (day.number for day in dataset.days if day.number <= dataset.last_test_day)
        dates = {number: first_date + timedelta(number) for number in numbers}
        result |= publish(store, Repository(plan.settings), dataset.history, dates)
    return result
