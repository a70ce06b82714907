"""Creates or updates a SageMaker endpoint. Nothing that is serving is ever deleted."""

import logging
import math
import tarfile
import time
import uuid
from typing import Any, Self

from isal import igzip

from criteo_airflow.errors import CriteoError, Damaged, TransientError
from criteo_airflow.integrations.aws.api import SageMaker
from criteo_airflow.integrations.aws.machines import MAX_VOLUME_GB, endpoint_instance, has_own_disk
from criteo_airflow.manifests.line import Deployment
from criteo_airflow.manifests.model import ModelManifest
from criteo_airflow.runners import remote
from criteo_airflow.settings import Settings
from criteo_airflow.storage.keys import key_of
from criteo_airflow.storage.records import REMEDY
from criteo_airflow.storage.store import Store
from criteo_airflow.training.handover import served_files

log = logging.getLogger(__name__)

BUSY = ("Creating", "Updating", "SystemUpdating", "RollingBack", "Deleting")
PREFIX = "criteo-"
# A smaller model fits any instance's default volume, and starts within the default timeouts.
LARGE_MODEL_BYTES = 500e6
MAX_START_SECONDS = 3600
SLOW_BYTES_PER_SECOND = 10e6


def archive_of(store: Store, key: str) -> str:
    """The address of a model's model.tar.gz, whichever launcher trained it."""
    if not (model := ModelManifest.find_intact(store, key)):
        raise Damaged(f"{store.address(ModelManifest.folder_of(key))} lacks a file. {REMEDY}")
    if not store.exists(path := f"{model.model_folder}/model.tar.gz"):
        with (
            store.create(path) as target,
            igzip.IGzipFile("", "wb", 1, target, mtime=0) as packed,
            tarfile.open(fileobj=packed, mode="w|") as archive,
        ):
            for name, file in served_files(model).items():
                entry = tarfile.TarInfo(name)
                entry.size = file.size
                with store.open(file.path) as source:
                    archive.addfile(entry, source)
    return store.address(path)


def _room_for(model_bytes: int, instance_type: str) -> dict[str, int]:
    """The volume and the start-up timeouts that a large model needs."""
    if model_bytes < LARGE_MODEL_BYTES:
        return {}
    seconds = min(600 + math.ceil(model_bytes / SLOW_BYTES_PER_SECOND), MAX_START_SECONDS)
    room = {
        "ModelDataDownloadTimeoutInSeconds": seconds,
        "ContainerStartupHealthCheckTimeoutInSeconds": seconds,
    }
    if not has_own_disk(instance_type):  # else SageMaker refuses a volume's size
        # For the archive, what it unpacks to, and some more.
        room["VolumeSizeInGB"] = min(math.ceil(2 * model_bytes / 1e9) + 10, MAX_VOLUME_GB)
    return room


class Endpoint:
    def __init__(self, settings: Settings, api: SageMaker | None = None) -> None:
        self._settings, self._api = settings, api or SageMaker(settings)
        self.name = str(settings.endpoint)
        self._image = settings.model_image or settings.algorithm_image or settings.training_image
        # No other endpoint shares the models and configurations whose names start like this.
        self._prefix = f"{PREFIX}{key_of(self.name)}-"

    @classmethod
    def serving_from(cls, store: Store, folder: str, where: Deployment) -> Self | None:
        """An endpoint with the image, role and instances that it has now.

        None unless its model lies in that folder: the name comes from the store, and whoever can
        write there must not be able to choose another endpoint to replace.
        """
        name, api = where.endpoint, SageMaker.without_airflow(where.region)
        found = api.find("describe_endpoint", EndpointName=name)
        if not (found and (config := found["EndpointConfigName"]).startswith(PREFIX)):
            return None
        described = api.call("describe_endpoint_config", EndpointConfigName=config)
        variant = described["ProductionVariants"][0]
        model = api.call("describe_model", ModelName=variant["ModelName"])
        container = model["PrimaryContainer"]
        if not container["ModelDataUrl"].startswith(store.address(f"{folder}/")):
            return None
        settings = Settings(
            endpoint=name,
            role=model["ExecutionRoleArn"],
            model_image=container["Image"],
            endpoint_instance_type=variant["InstanceType"],
            endpoint_instance_count=variant["InitialInstanceCount"],
        )
        return cls(settings, api)

    @property
    def record(self) -> Deployment:
        return Deployment(endpoint=self.name, region=self._api.region)

    def check(self) -> None:
        self._api.check_instance_type("endpoint_instance_type", "ProductionVariantInstanceType")
        self._describe()
        if not self._settings.algorithm_image:  # SageMaker's own need an archive
            # A model costs nothing, and shows before training whether the image is accepted.
            self._create_model(name := self._prefix + uuid.uuid4().hex[:16], {"Image": self._image})
            self._discard("delete_model", ModelName=name)

    def deploy_model(self, store: Store, key: str) -> dict[str, Any]:
        archive, model = archive_of(store, key), ModelManifest.get(store, key)
        name = key_of(self.record.model_dump()) + Deployment.SUFFIX
        self.record.write(store, f"{model.attempt_folder}/{name}")
        return self.deploy(archive, sum(file.size for file in served_files(model).values()))

    def deploy(self, archive: str, model_bytes: int = 0) -> dict[str, Any]:
        """Returns once the endpoint serves the archive. A repeat waits for the same change."""
        # If a change is under way, this still names the configuration that it replaces.
        first, before = self._describe(), self._settled()
        config = self._configure(archive, model_bytes)
        try:
            self._switch(before, config)
        finally:
            self._tidy({config, *(each["EndpointConfigName"] for each in (first, before) if each)})
        return {"endpoint": self.name, "endpoint_config": config, "endpoint_archive": archive}

    def _switch(self, before: dict[str, Any] | None, config: str) -> None:
        if before and before["EndpointStatus"] == "Failed":
            before = self._delete_failed(before)
        if not self._serves(before, config):
            log.info("deploy: %s %s", "updating" if before else "creating", self._link)
            operation = "update_endpoint" if before else "create_endpoint"
            self._api.call(operation, EndpointName=self.name, EndpointConfigName=config)
            # After a failed update the status is InService too, with the old configuration.
            if not self._serves(after := self._settled() or {}, config):
                reason = after.get("FailureReason", "SageMaker gives no reason").rstrip(".")
                is_serving = after.get("EndpointStatus") == "InService"
                raise CriteoError(
                    f"The endpoint {self.name} did not take the model: {reason}. "
                    + ("It still serves the earlier one. " if is_serving else "")
                    + f"See {self._link}."
                )

    def _tidy(self, configs: set[str]) -> None:
        """Deletes those that the endpoint does not use, with their models."""
        now = self._describe()
        # In any other state, it may be using two of them.
        if now and now["EndpointStatus"] not in ("InService", "Failed"):
            return
        for name in configs - {now and now["EndpointConfigName"]}:
            if name.startswith(self._prefix):
                self._discard("delete_endpoint_config", EndpointConfigName=name)
                self._discard("delete_model", ModelName=name)

    def _discard(self, operation: str, **name: str) -> None:
        try:
            self._api.call(operation, **name)
        except (CriteoError, TransientError) as error:
            log.warning("%s is left behind. %s", *name.values(), error)

    @property
    def _link(self) -> str:
        return self._api.link(f"endpoints/{self.name}")

    @staticmethod
    def _serves(endpoint: dict[str, Any] | None, config: str) -> bool:
        found = endpoint and (endpoint["EndpointStatus"], endpoint["EndpointConfigName"])
        return found == ("InService", config)

    def _configure(self, archive: str, model_bytes: int) -> str:
        """Makes a model and an endpoint configuration, under a name that says what they contain."""
        settings, api = self._settings, self._api
        container = {"Image": self._image, "ModelDataUrl": archive}
        variant: dict[str, Any] = {
            "VariantName": "AllTraffic",
            "InstanceType": endpoint_instance(settings, model_bytes).name,
            "InitialInstanceCount": settings.endpoint_instance_count,
        }
        variant |= _room_for(model_bytes, variant["InstanceType"])
        name = self._prefix + key_of(container, settings.role, variant)
        if not api.find("describe_model", ModelName=name):
            self._create_model(name, container)
        if not api.find("describe_endpoint_config", EndpointConfigName=name):
            variants = [variant | {"ModelName": name}]
            api.call("create_endpoint_config", EndpointConfigName=name, ProductionVariants=variants)
        return name

    def _create_model(self, name: str, container: dict[str, Any]) -> None:
        role = self._settings.role
        self._api.call(
            "create_model", ModelName=name, ExecutionRoleArn=role, PrimaryContainer=container
        )

    def _describe(self) -> dict[str, Any] | None:
        return self._api.find("describe_endpoint", EndpointName=self.name)

    def _settled(self) -> dict[str, Any] | None:
        while (endpoint := self._describe()) and endpoint["EndpointStatus"] in BUSY:
            time.sleep(remote.POLL_SECONDS)
        return endpoint

    def _delete_failed(self, endpoint: dict[str, Any]) -> dict[str, Any] | None:
        """SageMaker allows nothing else to be done with a failed endpoint."""
        if not endpoint["EndpointConfigName"].startswith(PREFIX):
            raise CriteoError(
                f"The endpoint {self.name} has failed, and was not set up by this project. Delete "
                f"it at {self._link}, or give another --endpoint."
            )
        self._api.call("delete_endpoint", EndpointName=self.name)
        return self._settled()
