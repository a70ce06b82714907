"""A deferral's time limit races with its trigger, so a task can resume in any of three ways."""

import time
from datetime import timedelta
from types import SimpleNamespace

import pytest

from criteo_airflow.errors import CriteoError
from criteo_airflow.integrations.clouds import training_job
from criteo_airflow.manifests.runs import RunRecord
from criteo_airflow.pipeline.launch import plan_job
from criteo_airflow.settings import Settings

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("execution_timeout", [None, timedelta(minutes=1)])
@pytest.mark.parametrize("trigger_end", ["event", "Trigger timeout", "Trigger failure"])
def test_a_task_that_resumes_past_its_limit_cancels_its_job_and_fails(
    vertex, gcs_bucket, copy_store, monkeypatch, trigger_end, execution_timeout
):
    from airflow.sdk.exceptions import TaskDeferred
    from airflow.sdk.execution_time.context import set_current_context

    from criteo_airflow.airflow.cloud_task import CloudTask
    from criteo_airflow.airflow.tracking import Run
    from tests.launchers.fake_vertex import FLAGS

    store = copy_store(gcs_bucket)
    settings = Settings.load(FLAGS | {"store": store.url, "max_training_hours": 1})

    class Task(CloudTask):
        def service(self, settings):
            return "vertex"

        def job_name(self, record):
            return "criteo-train-1"

        def execute(self, context):
            run = Run({}, store, RunRecord(id="1", dag_id="", dag_run_id="", last_step=""), "train")
            run.settings = settings
            cloud = training_job(settings, self.job_name(run.blank_record))
            self.await_job(run, cloud, lambda: cloud.start(plan_job(settings, None)[0]))

    xcoms = {}
    instance = SimpleNamespace(
        try_number=1,
        map_index=-1,
        xcom_push=xcoms.__setitem__,
        xcom_pull=lambda _, key, map_indexes: xcoms[key],
    )
    with set_current_context(context := {"ti": instance}):
        with pytest.raises(TaskDeferred) as deferred:
            Task(task_id="train", execution_timeout=execution_timeout).execute(context)
        limit = deferred.value.timeout.total_seconds()
        assert limit <= (60 if execution_timeout else 3600)

        # Waiting would be the fault, and must not take the test's time.
        later = SimpleNamespace(time=lambda: time.time() + limit + 4, sleep=None)
        monkeypatch.setattr("criteo_airflow.runners.remote.time", later)
        method = deferred.value.method_name if trigger_end == "event" else "__fail__"
        resumed = Task(task_id="train", execution_timeout=execution_timeout)
        with pytest.raises(CriteoError, match="ran out of time"):
            resumed.resume_execution(method, {"error": trigger_end}, context)
    assert vertex.states == ["CANCELLING"]
