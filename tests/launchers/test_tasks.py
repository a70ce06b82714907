"""The train and deploy tasks under a real scheduler and triggerer, with SageMaker on moto.

The tests follow one DAG run in order, as each start of it would cost half a minute.
"""

import pytest

from criteo_airflow.lines.summary import day_row
from criteo_airflow.manifests.plan import Plan
from criteo_airflow.manifests.runs import RunRecord
from criteo_airflow.sources.synthetic import write_days
from criteo_airflow.storage.store import Store
from tests.cloud_servers import new_s3_bucket
from tests.daily.lines import released_line
from tests.orchestration.airflow_ui import as_variables, criteo_ui, eventually
from tests.runners.running import preprocess

pytestmark = pytest.mark.slow


class Train:
    def __init__(self, airflow, run, store, sagemaker):
        self.airflow, self.run, self.store, self.sagemaker = airflow, run, store, sagemaker
        self.path = f"{run.path}/taskInstances/train"

    @property
    def record(self):
        (record,) = [each for each in RunRecord.all(self.store) if not each.command]
        return record

    def reaches(self, state, try_number):
        def look():
            task = self.run.task("train")
            assert task["state"] != "upstream_failed", self.record.failure
            if task["try_number"] >= try_number and task["state"] in (state, "failed"):
                return task["state"], task["try_number"]
            return None

        assert eventually(look) == (state, try_number), self.record.failure

    def is_watched(self):
        self.sagemaker.requests.clear()
        return eventually(lambda: self.sagemaker.sent("DescribeTrainingJob"))

    def stops(self, jobs):
        stopped = {"Stopping", "Stopped"}
        return eventually(lambda: sum(state in stopped for state in self.sagemaker.states) == jobs)

    def clear(self, task_id="train", **changes):
        plan = Plan.read(self.store, path := self.record.plan_path)
        settings = plan.settings.model_copy(update={"max_training_hours": 48, **changes})
        plan.model_copy(update={"settings": settings}).write(self.store, path)
        self.run.clear(task_id)


@pytest.fixture(scope="module")
def task(sagemaker_server, s3_server, tmp_path_factory):
    from tests.launchers.fake_sagemaker import FLAGS

    sagemaker_server.reset()
    days = write_days(tmp_path_factory.mktemp("days"), 3, 600)
    where = {"source": str(days[0].parent), "store": new_s3_bucket(s3_server)}
    preprocess(**where, validation_days=1)
    # The job is created, but the task hears no more of it.
    answer = sagemaker_server.answer

    def lose_sight(response, moto):
        if sagemaker_server.jobs:
            del sagemaker_server.answer
            sagemaker_server.refusals["DescribeTrainingJob"] = [(400, "ResourceLimitExceeded")]
        return answer(response, moto)

    sagemaker_server.answer = lose_sight
    variables = as_variables(FLAGS | {"endpoint": "ranker"})
    with criteo_ui(tmp_path_factory.mktemp("ui"), where["store"], **variables) as airflow:
        run = airflow.trigger(source=where["source"], validation_days=1)
        yield Train(airflow, run, Store(where["store"]), sagemaker_server)


def test_a_retry_rejoins_the_job_waits_deferred_and_links_to_it(task):
    def link():
        return task.run.call("GET", f"{task.path}/links")["extra_links"]["Training job"]

    task.reaches("deferred", try_number=2)
    assert task.sagemaker.states == ["InProgress"]
    assert eventually(link).endswith(f"#/jobs/{task.sagemaker.jobs[0].training_job_name}")


def test_marking_it_failed_while_deferred_stops_the_job(task):
    assert task.is_watched()
    task.run.call("PATCH", task.path, new_state="failed")
    assert task.stops(1)


def test_running_out_of_time_stops_the_job(task):
    task.clear(max_training_hours=0.0001)
    task.reaches("failed", try_number=3)
    assert task.stops(2)
    assert "ran out of time" in eventually(lambda: task.record.failure).note


def test_if_the_trigger_fails_the_worker_waits_and_a_kill_still_stops_the_job(task):
    task.clear()
    task.reaches("deferred", try_number=4)
    task.sagemaker.refusals["DescribeTrainingJob"] = [(400, "ExpiredTokenException")]
    task.reaches("running", try_number=4)
    assert task.is_watched()
    task.run.call("PATCH", task.path, new_state="failed")
    assert task.stops(3)


def test_a_finished_job_is_collected_and_deployed(task, tmp_path):
    """The killed try's failure callback may come only now, and must leave this job alone."""
    task.clear()
    task.reaches("deferred", try_number=5)
    task.sagemaker.work(tmp_path)
    assert task.run.finish() == "success", task.record.failure
    result = task.record.result
    assert len(task.sagemaker.jobs) == 4 and result["eval_rows"] == 600
    assert task.sagemaker.served_archive("ranker") == f"{result['model_dir']}/model.tar.gz"
    assert (tmp_path / "model/saved_model.pb").exists()


def test_each_trial_of_a_sweep_has_its_own_task_and_job(task, tmp_path):
    def states():
        return [each["state"] for each in task.run.tasks("train_each")]

    task.clear("list_trials", sweep={"seed": [1, 2]})
    for n in range(2):
        eventually(lambda n=n: len(task.sagemaker.jobs) == 5 + n and "deferred" in states())
        task.sagemaker.work(tmp_path / str(n))

    assert task.run.finish() == "success", task.record.failure
    labels = [each["rendered_map_index"] for each in task.run.tasks("train_each")]
    assert sorted(labels) == ["seed=1", "seed=2"]
    assert len({job.training_job_name.rpartition("-")[0] for job in task.sagemaker.jobs}) == 3
    result = task.record.result
    [models] = (each["models"] for each in result["sweep"])
    assert result["validation_log_loss"] == min(each["validation_log_loss"] for each in models)
    assert task.sagemaker.served_archive("ranker") == f"{result['model_dir']}/model.tar.gz"


def test_a_rollback_from_the_form_reaches_the_endpoint(task, tmp_path):
    line = released_line(tmp_path, task.store.url)
    task.airflow.call("PATCH", "dags/criteo_daily", is_paused=False)
    assert task.airflow.trigger("criteo_daily", action="rollback", day=0).finish() == "success"
    assert task.sagemaker.served_archive("ranker").startswith(day_row(line, 0)["model_dir"])
