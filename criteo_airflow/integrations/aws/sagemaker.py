"""Training as a job of SageMaker, with this project's image or with a user's algorithm."""

import itertools
import math
from functools import cached_property
from typing import Any

from criteo_airflow.errors import CriteoError
from criteo_airflow.formats.catalog import FORMATS
from criteo_airflow.integrations.aws.api import SageMaker
from criteo_airflow.integrations.aws.machines import own_disk_gb, training_instance
from criteo_airflow.manifests.dataset import DatasetManifest, SplitName
from criteo_airflow.manifests.model import Job, ModelManifest
from criteo_airflow.runners.remote import Attempt, State, TrainingJob
from criteo_airflow.settings import Settings
from criteo_airflow.storage.store import Store
from criteo_airflow.training.needs import DEFAULT_DISK_GB, Needs, needs_of_job

STATES: dict[str, State] = {
    "InProgress": "running",
    "Stopping": "cancelling",
    "Completed": "succeeded",
    "Failed": "failed",
    "Stopped": "cancelled",
    "Deleting": "cancelled",
}
ALGORITHM_OUTPUT = "sagemaker_models"


class SageMakerJob(TrainingJob):
    """A job's name can be used only once, so the attempts are numbered."""

    SERVICE = "SageMaker"

    def __init__(self, settings: Settings, name: str) -> None:
        super().__init__(name, settings.max_training_hours)
        self.settings = settings

    @cached_property
    def _api(self) -> SageMaker:
        return SageMaker(self.settings)

    def check(self) -> None:
        self._api.check_instance_type("training_instance_type", "TrainingInstanceType")
        self.latest()

    def start(self, job: Job) -> Attempt:
        store = Store.of(self.settings)
        needs = needs_of_job(store, job)
        return self._create(
            self.settings.training_image,
            store.address(f"{ModelManifest.folder_of(job.key)}/sagemaker"),
            needs.memory,
            self.settings.training_disk_gb or needs.default_disk_gb,
            HyperParameters={"store": store.url, "job": job.key},
        )

    def start_algorithm(self, dataset: DatasetManifest) -> Attempt:
        settings, store = self.settings, Store.of(self.settings)
        if (instances := settings.training_instance_count) > len(dataset.train.shards):
            raise CriteoError(
                f"The data set has {len(dataset.train.shards)} training shards, so some of "
                f"{instances} instances would get no rows. Give --train-shards {instances}."
            )
        # The names that SageMaker's own algorithms expect.
        channels: dict[str, SplitName] = {"train": "train", "validation": dataset.watched_split}
        train, other = (sum(f.size for f in dataset.split(n).shards) for n in channels.values())
        needs = Needs(copies=math.ceil(train / instances) + other)
        return self._create(
            settings.algorithm_image,
            store.address(ALGORITHM_OUTPUT),
            needs.memory,
            max(settings.training_disk_gb or DEFAULT_DISK_GB, needs.ample_disk_gb),
            HyperParameters=settings.hyperparameter_strings,
            InputDataConfig=[self._channel(*each, store, dataset) for each in channels.items()],
        )

    def _channel(
        self, name: str, split: SplitName, store: Store, dataset: DatasetManifest
    ) -> dict[str, Any]:
        is_sharded = name == "train" and self.settings.training_instance_count > 1
        source = {
            "S3DataType": "S3Prefix",
            "S3Uri": store.address(f"{dataset.folder}/{split}/"),
            "S3DataDistributionType": "ShardedByS3Key" if is_sharded else "FullyReplicated",
        }
        return {
            "ChannelName": name,
            "ContentType": FORMATS[dataset.format].content_type,
            "DataSource": {"S3DataSource": source},
        }

    def _create(
        self, image: str | None, output: str, memory: int, disk_gb: int, **inputs: Any
    ) -> Attempt:
        settings, name = self.settings, f"{self.name}-{len(self._attempts()) + 1}"
        instance = training_instance(settings, memory).name
        self._api.call(
            "create_training_job",
            TrainingJobName=name,
            RoleArn=settings.role,
            AlgorithmSpecification={"TrainingImage": image, "TrainingInputMode": "File"},
            OutputDataConfig={"S3OutputPath": output},
            ResourceConfig={
                "InstanceType": instance,
                "InstanceCount": settings.training_instance_count,
                "VolumeSizeInGB": min(disk_gb, own_disk_gb(instance) or disk_gb),
            },
            StoppingCondition={"MaxRuntimeInSeconds": self.max_seconds},
            **inputs,
        )
        return self.look(name)

    def _attempts(self) -> list[Attempt]:
        """Asks for each by name, because a listing filters only the jobs of one page."""
        names = (f"{self.name}-{number}" for number in itertools.count(1))
        found = (self._api.find("describe_training_job", TrainingJobName=name) for name in names)
        return [self._attempt(job) for job in itertools.takewhile(bool, found) if job]

    def latest(self) -> Attempt | None:
        return next(reversed(self._attempts()), None)

    def look(self, attempt_id: str) -> Attempt:
        return self._attempt(self._api.call("describe_training_job", TrainingJobName=attempt_id))

    def _ask_to_stop(self, attempt_id: str) -> None:
        self._api.call("stop_training_job", TrainingJobName=attempt_id)

    def _attempt(self, job: dict[str, Any]) -> Attempt:
        name, state = job["TrainingJobName"], STATES[job["TrainingJobStatus"]]
        return Attempt(name, state, self._api.link(f"jobs/{name}"), job.get("FailureReason", ""))

    def algorithm_result(self, attempt: Attempt) -> dict[str, Any]:
        job = self._api.call("describe_training_job", TrainingJobName=attempt.id)
        metrics = job.get("FinalMetricDataList", [])
        return {
            "training_job": attempt.id,
            "model_archive": job["ModelArtifacts"]["S3ModelArtifacts"],
            "metrics": {each["MetricName"]: each["Value"] for each in metrics},
        }
