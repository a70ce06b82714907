"""Tasks with a job on Dataflow or SageMaker, under one real scheduler and triggerer.

Each test of Dataflow has a run. Those of SageMaker follow one run in order, as each start of it
would cost half a minute.
"""

import json

import pytest

from criteo_airflow.lines.summary import day_row
from criteo_airflow.sources.synthetic import write_days
from criteo_airflow.storage.store import Store
from tests.cloud_servers import new_s3_bucket
from tests.daily.lines import released_line
from tests.launchers.fake_sagemaker import FLAGS, extending_moto
from tests.orchestration.airflow_ui import as_variables, criteo_ui, eventually
from tests.runners.cloud_tasks import Reshard, Train
from tests.runners.fake_dataflow import PROJECT, REGION
from tests.runners.running import checksums, leftovers, preprocess

pytestmark = pytest.mark.slow
CONNECTION = {"conn_type": "google_cloud_platform", "extra": {"is_anonymous": True}}
# The deployment trains on SageMaker, so the runs on Dataflow differ from it in these.
ON_DATAFLOW = {"runner": "dataflow", "region": REGION, "launcher": "local", "train": False}


@pytest.fixture(scope="module")
def store(s3_server):
    return new_s3_bucket(s3_server)


@pytest.fixture(scope="module")
def airflow(store, dataflow_server, tmp_path_factory):
    dataflow_server.reset()
    dataflow_server.holds = True
    flags = dataflow_server.flags()
    reserved = {name: flags[name] for name in flags.keys() - ON_DATAFLOW}
    with criteo_ui(
        tmp_path_factory.mktemp("ui"),
        store,
        AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT=json.dumps(CONNECTION),
        **as_variables(reserved | FLAGS | {"endpoint": "ranker"}),
    ) as airflow:
        yield airflow


@pytest.fixture
def reshard(request, airflow, dataflow_server, gcs_bucket, source):
    where = {"source": str(source), "store": gcs_bucket}
    preprocess(**where, train_shards=3)
    run = airflow.trigger(**where, **ON_DATAFLOW, **getattr(request, "param", {}))
    task = Reshard(run, Store(gcs_bucket), dataflow_server)
    yield task
    eventually(task.is_over)


@pytest.fixture(scope="module")
def train(airflow, store, tmp_path_factory):
    days = write_days(tmp_path_factory.mktemp("days"), 3, 600)
    conf = {"source": str(days[0].parent), "validation_days": 1}
    preprocess(**conf, store=store)
    with extending_moto() as sagemaker:
        sagemaker.reset()
        # The job is created, but the task hears no more of it.
        answer = sagemaker.answer

        def lose_sight(response, moto):
            if sagemaker.jobs:
                del sagemaker.answer
                sagemaker.refusals["DescribeTrainingJob"] = [(400, "ResourceLimitExceeded")]
            return answer(response, moto)

        sagemaker.answer = lose_sight
        yield Train(airflow.trigger(**conf), Store(store), sagemaker)


def test_it_waits_deferred_links_to_the_job_and_publishes_its_output(reshard, local_checksums):
    reshard.reaches("deferred", try_number=1)
    (job,) = reshard.jobs
    assert reshard.link("Dataflow job").endswith(
        f"/dataflow/jobs/{REGION}/{job.job.id}?project={PROJECT}"
    )
    reshard.dataflow.work(job)
    reshard.reaches("success", try_number=1)
    assert checksums(reshard.store.url, reshard.plan.dataset.key) == local_checksums
    assert not leftovers(reshard.store.url)


def test_the_worker_takes_over_from_a_failed_trigger_and_a_retry_rejoins_the_job(reshard):
    reshard.reaches("deferred", try_number=1)
    reshard.jobs[0].refusals = [403, 502]  # one ends the trigger, and the other the worker's try
    reshard.reaches("deferred", try_number=2)
    assert reshard.states == ["STOPPED"]


def test_marking_it_failed_while_deferred_cancels_the_job(reshard):
    reshard.reaches("deferred", try_number=1)
    assert reshard.is_watched()
    reshard.run.call("PATCH", reshard.path, new_state="failed")
    assert eventually(lambda: reshard.states == ["CANCELLED"])


@pytest.mark.parametrize("reshard", [{"max_job_hours": 0.0001}], indirect=True)
def test_running_out_of_time_while_deferred_cancels_the_job(reshard):
    reshard.reaches("failed", try_number=1)
    assert reshard.states == ["CANCELLED"]
    assert "ran out of time" in eventually(lambda: reshard.record.failure).note


def test_a_retry_rejoins_the_job_waits_deferred_and_links_to_it(train):
    train.reaches("deferred", try_number=2)
    assert train.sagemaker.states == ["InProgress"]
    assert train.link("Training job").endswith(
        f"#/jobs/{train.sagemaker.jobs[0].training_job_name}"
    )


def test_marking_it_failed_while_deferred_stops_the_job(train):
    assert train.is_watched()
    train.run.call("PATCH", train.path, new_state="failed")
    assert train.stops(1)


def test_running_out_of_time_stops_the_job(train):
    train.clear(max_training_hours=0.0001)
    train.reaches("failed", try_number=3)
    assert train.stops(2)
    assert "ran out of time" in eventually(lambda: train.record.failure).note


def test_if_the_trigger_fails_the_worker_waits_and_a_kill_still_stops_the_job(train):
    train.clear()
    train.reaches("deferred", try_number=4)
    train.sagemaker.refusals["DescribeTrainingJob"] = [(400, "ExpiredTokenException")]
    train.reaches("running", try_number=4)
    assert train.is_watched()
    train.run.call("PATCH", train.path, new_state="failed")
    assert train.stops(3)


def test_a_finished_job_is_collected_and_deployed(train, tmp_path):
    """The killed try's failure callback may come only now, and must leave this job alone."""
    train.clear()
    train.reaches("deferred", try_number=5)
    train.sagemaker.work(tmp_path)
    assert train.run.finish() == "success", train.record.failure
    result = train.record.result
    assert len(train.sagemaker.jobs) == 4 and result["eval_rows"] == 600
    assert train.sagemaker.served_archive("ranker") == f"{result['model_dir']}/model.tar.gz"
    assert (tmp_path / "model/saved_model.pb").exists()


def test_each_trial_of_a_sweep_has_its_own_task_and_job(train, tmp_path):
    def states():
        return [each["state"] for each in train.run.tasks("train_each")]

    train.clear("list_trials", sweep={"seed": [1, 2]})
    for n in range(2):
        eventually(lambda n=n: len(train.sagemaker.jobs) == 5 + n and "deferred" in states())
        train.sagemaker.work(tmp_path / str(n))
        # Or the task would try again, with a job that nobody works on.
        assert train.sagemaker.states[4:] == ["Completed"] * (n + 1)

    assert train.run.finish() == "success", train.record.failure
    labels = [each["rendered_map_index"] for each in train.run.tasks("train_each")]
    assert sorted(labels) == ["seed=1", "seed=2"]
    assert len({job.training_job_name.rpartition("-")[0] for job in train.sagemaker.jobs}) == 3
    result = train.record.result
    [models] = (each["models"] for each in result["sweep"])
    assert result["validation_log_loss"] == min(each["validation_log_loss"] for each in models)
    assert train.sagemaker.served_archive("ranker") == f"{result['model_dir']}/model.tar.gz"


def test_a_rollback_from_the_form_reaches_the_endpoint(airflow, train, tmp_path):
    line = released_line(tmp_path, train.store.url)
    airflow.call("PATCH", "dags/criteo_daily", is_paused=False)
    assert airflow.trigger("criteo_daily", action="rollback", day=0).finish() == "success"
    assert train.sagemaker.served_archive("ranker").startswith(day_row(line, 0)["model_dir"])
