"""A line's endpoint follows its serving model, with SageMaker on moto."""

import json
from datetime import datetime

import pytest
from click.testing import CliRunner

from criteo_airflow.cli.main import main
from criteo_airflow.errors import CriteoError
from criteo_airflow.lines.promotion import roll_back
from criteo_airflow.maintenance.removing import delete
from criteo_airflow.manifests.line import now
from criteo_airflow.manifests.model import ModelManifest
from criteo_airflow.pipeline.deploying import deploy_line
from criteo_airflow.settings import Settings
from tests.daily.lines import released_line

pytestmark = pytest.mark.slow


@pytest.fixture
def endpoint(sagemaker):
    from criteo_airflow.integrations.aws.endpoint import Endpoint
    from tests.launchers.fake_sagemaker import FLAGS

    machines = {"endpoint_instance_type": "ml.c5.large", "endpoint_instance_count": 3}
    return Endpoint(Settings.load(FLAGS | machines | {"endpoint": "ranker"}))


@pytest.fixture
def line(endpoint, s3_bucket, tmp_path):
    """Its day 2 is deployed."""
    deploy_line(line := released_line(tmp_path, s3_bucket), endpoint)
    return line


def archive(line, day):
    model = ModelManifest.get(line.store, line.days[day].model)
    return line.store.address(f"{model.model_folder}/model.tar.gz")


def rollback(line, *flags):
    words = ["rollback", "--store", line.store.url, "--json", *flags]
    return json.loads(CliRunner().invoke(main, words, catch_exceptions=False).stdout)


def test_a_rollback_changes_only_the_endpoints_model_and_is_kept(sagemaker, line, endpoint):
    assert sagemaker.served_archive("ranker") == archive(line, 2)
    began = now().replace(microsecond=0)
    [entry] = rollback(line, "--reason", "Bids doubled.")["rollbacks"]
    assert began <= datetime.fromisoformat(entry.pop("time")) <= now()
    assert entry == {"from_day": 2, "to_day": 1, "reason": "Bids doubled."}
    assert sagemaker.served_archive("ranker") == archive(line, 1)
    deploy_line(line, endpoint)  # the DAG finds the endpoint as it would have made it
    assert len(sagemaker.sent("UpdateEndpoint")) == 1


def test_a_failed_update_gives_a_command_that_goes_no_further_back(sagemaker, line):
    sagemaker.is_unhealthy = True
    assert "--to-day 1`" in rollback(line)["error"]
    sagemaker.is_unhealthy = False
    again = rollback(line, "--to-day", str(line.date_of(1)))
    assert (again["serving_day"], len(again["rollbacks"])) == (1, 1)
    assert sagemaker.served_archive("ranker") == archive(line, 1)


def test_an_endpoint_with_a_model_from_elsewhere_is_left_alone(sagemaker, line, endpoint):
    endpoint.deploy(other := "s3://bucket/other/model.tar.gz")
    assert rollback(line)["serving_day"] == 1
    assert sagemaker.served_archive("ranker") == other


def test_a_rollback_during_an_update_has_the_last_word(sagemaker, line, endpoint, monkeypatch):
    deploy_model = endpoint.deploy_model

    def overtaken(store, key):
        roll_back(line, 0)
        return deploy_model(store, key)

    monkeypatch.setattr(endpoint, "deploy_model", overtaken)
    deploy_line(line, endpoint)
    assert sagemaker.served_archive("ranker") == archive(line, 0)


def test_a_model_is_not_deleted_while_an_endpoint_serves_it(line, endpoint):
    first, second = line.days[1].model, line.days[2].model
    line.store.remove("lines")  # as if they were snapshots' models
    with pytest.raises(CriteoError, match="The endpoint ranker serves the model"):
        delete(line.store, ModelManifest, second, dry_run=False)
    assert ModelManifest.find_intact(line.store, second)
    endpoint.deploy_model(line.store, first)
    delete(line.store, ModelManifest, second, dry_run=False)
    assert not ModelManifest.find(line.store, second)


def test_a_line_that_has_promoted_nothing_deploys_nothing(sagemaker, line, endpoint):
    line.store.remove(line.serving_path)
    sagemaker.requests.clear()
    assert deploy_line(line, endpoint) == {} and not sagemaker.requests
