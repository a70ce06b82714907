"""The Amazon provider's hook against moto. Each request is checked against the service's limits."""

import json

import pytest
from click.testing import CliRunner

from criteo_airflow.cli.main import main
from criteo_airflow.errors import CriteoError, TransientError
from criteo_airflow.integrations.clouds import training_job
from criteo_airflow.manifests.dataset import select_dataset
from criteo_airflow.pipeline.launch import plan_job
from criteo_airflow.settings import Settings
from criteo_airflow.storage.store import Store
from criteo_airflow.training.needs import Needs

pytestmark = pytest.mark.slow
NAME, ALGORITHM = "criteo-train-0123456789abcdef", "registry.invalid/xgboost:1"
OLD, NEW = "s3://bucket/old/model.tar.gz", "s3://bucket/new/model.tar.gz"


@pytest.fixture
def flags(sagemaker, s3_bucket):
    from tests.launchers.fake_sagemaker import FLAGS

    return FLAGS | {"store": s3_bucket}


@pytest.fixture
def start(flags, copy_store):
    store = copy_store(flags["store"])

    def start(**more):
        cloud = training_job(settings := Settings.load(flags | more), NAME)
        if settings.algorithm_image:
            return cloud, cloud.start_algorithm(select_dataset(store))
        return cloud, cloud.start(plan_job(settings, None)[0])

    return start


def test_settings_reach_the_service(sagemaker, start, flags):
    start(training_instance_type="ml.g5.xlarge", training_disk_gb=200, max_training_hours=672)
    (request,) = sagemaker.sent("CreateTrainingJob")
    assert request["RoleArn"] == flags["role"]
    assert request["AlgorithmSpecification"]["TrainingImage"] == flags["training_image"]
    assert list(request["ResourceConfig"].values()) == ["ml.g5.xlarge", 1, 200]
    assert request["StoppingCondition"] == {"MaxRuntimeInSeconds": 28 * 86_400}


def test_the_machine_and_its_volume_suit_the_model(sagemaker, start, monkeypatch):
    start()
    start(training_instance_type="ml.g4dn.xlarge", training_disk_gb=200)
    large = Needs(memory=100 << 30, export=60 << 30)
    monkeypatch.setattr("criteo_airflow.integrations.aws.sagemaker.needs_of_job", lambda *_: large)
    start()
    assert [[*each["ResourceConfig"].values()] for each in sagemaker.sent("CreateTrainingJob")] == [
        ["ml.m5.4xlarge", 1, 100],
        ["ml.g4dn.xlarge", 1, 125],
        ["ml.r5.4xlarge", 1, 150],
    ]


def test_a_retry_rejoins_a_running_job_and_renames_an_ended_one(sagemaker, start):
    cloud, first = start()
    assert cloud.rejoin() == first
    cloud.cancel(cloud.latest())
    assert cloud.rejoin() is None and sagemaker.states == ["Stopped"]
    cloud.cancel(first)  # as if it had ended between the look and the request
    _, second = start()
    assert second.id == f"{NAME}-2" and cloud.rejoin() == second


def test_a_failed_job_gives_its_reason_and_link(sagemaker, start):
    cloud, attempt = start()
    sagemaker.jobs[0].training_job_status = "Failed"
    sagemaker.jobs[0].failure_reason = "CapacityError: none left."
    with pytest.raises(TransientError, match=f"CapacityError: none left. See .*#/jobs/{NAME}-1"):
        cloud.require_success(cloud.wait(attempt))


QUOTA = (
    "The account-level service limit 'ml.g5.xlarge for training job usage' is {} Instances, with "
    "current utilization of {} Instances and a request delta of {} Instances."
)


@pytest.mark.parametrize(
    ("code", "message", "kind"),
    [
        ("ResourceLimitExceeded", QUOTA.format(1, 1, 1), TransientError),
        ("ResourceLimitExceeded", QUOTA.format(0, 0, 1), CriteoError),
        ("ResourceLimitExceeded", QUOTA.format(4, 0, 11), CriteoError),
        ("AccessDeniedException", "Not now.", CriteoError),
    ],
)
def test_only_an_error_that_can_pass_is_left_to_a_retry(sagemaker, start, code, message, kind):
    sagemaker.refusals["CreateTrainingJob"] = [(400, code, message)]
    with pytest.raises(kind, match=message):
        start()


def test_an_algorithm_gets_the_shards_as_channels_and_its_hyperparameters(sagemaker, start, flags):
    given = {"num_round": 50, "objective": "binary:logistic", "verbose": True, "long": "x" * 2500}
    cloud, attempt = start(
        algorithm_image=ALGORITHM, hyperparameters=json.dumps(given), training_instance_count=2
    )
    (request,) = sagemaker.sent("CreateTrainingJob")
    assert request["AlgorithmSpecification"]["TrainingImage"] == ALGORITHM
    assert request["HyperParameters"] == given | {"num_round": "50", "verbose": "true"}
    store = Store(flags["store"])
    dataset = select_dataset(store)
    expected = [
        ("train", dataset.train, "ShardedByS3Key"),
        ("validation", dataset.test, "FullyReplicated"),
    ]
    for channel, (name, split, sharing) in zip(request["InputDataConfig"], expected, strict=True):
        source = channel["DataSource"]["S3DataSource"]
        assert (channel["ChannelName"], channel["ContentType"]) == (name, "text/csv")
        assert source["S3DataDistributionType"] == sharing
        found = store.sizes(source["S3Uri"].removeprefix(f"{store.url}/"))
        assert sorted(found) == [shard.path for shard in split.shards]
    assert cloud.algorithm_result(attempt)["model_archive"].endswith("/output/model.tar.gz")


def test_an_instance_without_a_shard_is_not_paid_for(sagemaker, start):
    with pytest.raises(CriteoError, match="Give --train-shards 3"):
        start(algorithm_image=ALGORITHM, training_instance_count=3)
    assert not sagemaker.jobs


def test_the_fake_checks_requests_against_the_limits(flags, start):
    with pytest.raises(CriteoError, match=r"Not within the limits.*TrainingInstanceType"):
        start(training_instance_type="large")


@pytest.fixture
def deploy(flags):
    from criteo_airflow.integrations.aws.endpoint import Endpoint

    return lambda archive, model_bytes=0, **more: Endpoint(
        Settings.load(flags | {"endpoint": "ranker"} | more)
    ).deploy(archive, model_bytes)


def test_an_endpoint_is_created_then_updated_and_otherwise_left_alone(sagemaker, deploy):
    more = {"model_image": ALGORITHM, "endpoint_instance_type": "ml.c5.large"}
    for archive in (OLD, NEW, NEW):
        deploy(archive, endpoint_instance_count=3, **more)
        assert sagemaker.served_archive("ranker") == archive
    assert len(sagemaker.sent("CreateEndpoint")) == len(sagemaker.sent("UpdateEndpoint")) == 1
    (variant,) = sagemaker.sent("CreateEndpointConfig")[-1]["ProductionVariants"]
    assert (variant["InstanceType"], variant["InitialInstanceCount"]) == ("ml.c5.large", 3)
    assert sagemaker.sent("CreateModel")[-1]["PrimaryContainer"]["Image"] == ALGORITHM


def test_a_failed_update_fails_the_task_and_leaves_the_old_model_serving(sagemaker, deploy):
    old = deploy(OLD)["endpoint_config"]
    sagemaker.is_unhealthy = True
    with pytest.raises(CriteoError, match=r"health check\. It still serves the earlier one"):
        deploy(NEW)
    assert sagemaker.served_archive("ranker") == OLD
    assert sagemaker.stored == {old}


def test_an_update_deletes_what_it_replaced_and_nothing_of_another_endpoint(sagemaker, deploy):
    other, _ = deploy(OLD, endpoint="other")["endpoint_config"], deploy(OLD)
    new = deploy(NEW)["endpoint_config"]
    assert sagemaker.stored == {other, new} and sagemaker.served_archive("other") == OLD


def test_a_role_that_may_not_delete_still_deploys(sagemaker, deploy, caplog):
    old = deploy(OLD)["endpoint_config"]
    for operation in ("DeleteModel", "DeleteEndpointConfig"):
        sagemaker.refusals[operation] = [(400, "AccessDeniedException")]
    deploy(NEW)
    assert sagemaker.served_archive("ranker") == NEW and f"{old} is left behind" in caplog.text


@pytest.mark.parametrize(
    ("gb", "instance", "expected"),
    [
        (0.1, "ml.m5.xlarge", (None, None, None)),
        (5, "ml.r5.xlarge", (20, 1100, 1100)),
        (300, "ml.r5.24xlarge", (512, 3600, 3600)),
        (50, "ml.r5d.4xlarge", (None, 3600, 3600)),
    ],
)
def test_a_large_model_gets_a_volume_and_time_to_start(sagemaker, deploy, gb, instance, expected):
    deploy(NEW, int(gb * 1e9), endpoint_instance_type=instance)
    (variant,) = sagemaker.sent("CreateEndpointConfig")[0]["ProductionVariants"]
    timeouts = "ModelDataDownloadTimeoutInSeconds", "ContainerStartupHealthCheckTimeoutInSeconds"
    assert tuple(map(variant.get, ("VolumeSizeInGB", *timeouts))) == expected


def test_a_volume_is_asked_for_exactly_where_ec2_has_no_disk(hooks):
    from criteo_airflow.integrations.aws.endpoint import _room_for
    from tests.launchers.fake_sagemaker import SERVICE, own_disks

    names = own_disks().keys() & SERVICE.shape_for("ProductionVariantInstanceType").enum
    assert len(names) > 200
    assert not [n for n in names if ("VolumeSizeInGB" in _room_for(10**10, n)) == own_disks()[n]]


def test_an_image_that_cannot_serve_is_found_before_training(sagemaker, flags, refusal):
    from tests.launchers.fake_sagemaker import OCI_IMAGE

    assert refusal(**flags, endpoint="ranker") is None and not sagemaker.stored
    assert "Build the image with" in refusal(**flags, endpoint="ranker", model_image=OCI_IMAGE)


def test_a_retry_waits_for_the_update_that_is_under_way(sagemaker, deploy, monkeypatch):
    deploy(OLD)
    with monkeypatch.context() as patch:  # the first try dies while it waits
        patch.setattr(sagemaker, "_settle", lambda: None)
        patch.setattr("criteo_airflow.runners.remote.POLL_SECONDS", -1)
        with pytest.raises(ValueError, match="sleep length"):
            deploy(NEW)
    new = deploy(NEW)["endpoint_config"]
    assert sagemaker.served_archive("ranker") == NEW and len(sagemaker.sent("UpdateEndpoint")) == 1
    assert sagemaker.stored == {new}


def test_a_failed_endpoint_is_replaced_only_if_it_is_ours(sagemaker, deploy):
    sagemaker.is_unhealthy = True
    with pytest.raises(CriteoError, match=r"health check\. See"):
        deploy(OLD)
    sagemaker.is_unhealthy = False
    deploy(NEW)
    assert sagemaker.served_archive("ranker") == NEW and len(sagemaker.stored) == 1
    endpoint = sagemaker.backend.endpoints["ranker"]
    endpoint.endpoint_status, endpoint.endpoint_config_name = "Failed", "theirs"
    with pytest.raises(CriteoError, match="was not set up by this project"):
        deploy(NEW)


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"role": "", "store": "folder"}, "--role (or CRITEO_ROLE), a --store that starts with s3"),
        ({"role": "criteo"}, "--role 'criteo'"),
        ({"training_instance_count": 2}, "train on one instance"),
        ({"hyperparameters": {"epochs": 2}}, "are for an --algorithm-image"),
        ({"hyperparameters": "eta=0.1"}, "write a JSON object"),
        ({"hyperparameters": {"eta": "1" * 2501}}, "2,500 in a value"),
        ({"hyperparameters": dict.fromkeys(range(101), 1)}, "takes up to 100"),
        ({"algorithm_image": ALGORITHM, "launcher": "local"}, "needs --launcher sagemaker"),
        ({"training_instance_type": "m5.xlarge"}, "ml.m5.xlarge"),
        ({"endpoint": "a", "endpoint_instance_type": "big"}, "--endpoint-instance-type big"),
        ({"endpoint": "my_ranker"}, "--endpoint 'my_ranker'"),
        ({"endpoint": "a", "train": False}, "needs a model"),
        ({"endpoint": "a", "launcher": "local", "training_image": ""}, "needs --model-image"),
        ({"max_training_hours": 673}, "less than or equal to 672"),
    ],
)
def test_mistakes_are_found_by_the_first_task(flags, refusal, more, expected):
    assert refusal(**flags, endpoint="ranker") is None
    assert expected in refusal(**flags | more)


def test_the_first_task_finds_a_missing_permission_or_region(
    sagemaker, flags, refusal, monkeypatch
):
    sagemaker.refusals["DescribeTrainingJob"] = [(400, "AccessDeniedException")]
    assert "SageMaker refused DescribeTrainingJob" in refusal(**flags)
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    assert "Give --aws-region" in refusal(**flags)
    assert refusal(**flags, aws_region="us-east-1") is None


@pytest.mark.parametrize("name", ["preprocess", "train"])
def test_commands_without_a_dag_offer_no_launcher(name):
    assert "No such option" in CliRunner().invoke(main, [name, "--launcher=vertex"]).stderr
