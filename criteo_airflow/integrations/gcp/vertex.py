"""Training as a custom job of Vertex AI."""

from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

from airflow.providers.google.cloud.hooks.vertex_ai.custom_job import CustomJobHook
from google.api_core.retry import Retry
from google.cloud.aiplatform_v1 import JobServiceClient
from google.cloud.aiplatform_v1.types import CustomJob, JobState, MachineSpec

from criteo_airflow.integrations.gcp import machines
from criteo_airflow.integrations.gcp.errors import explained
from criteo_airflow.integrations.gcp.hook import GoogleHook
from criteo_airflow.manifests.model import Job
from criteo_airflow.runners.remote import Attempt, State, TrainingJob
from criteo_airflow.settings import Settings
from criteo_airflow.storage.store import Store
from criteo_airflow.training.needs import needs_of_job

STATES: dict[int, State] = {
    JobState.JOB_STATE_SUCCEEDED: "succeeded",
    JobState.JOB_STATE_FAILED: "failed",
    JobState.JOB_STATE_EXPIRED: "failed",
    JobState.JOB_STATE_PARTIALLY_SUCCEEDED: "failed",
    JobState.JOB_STATE_CANCELLING: "cancelling",
    JobState.JOB_STATE_CANCELLED: "cancelled",
}
REQUEST_SECONDS = 60
_READ: dict[str, Any] = {"retry": Retry(), "timeout": REQUEST_SECONDS}


class _Hook(GoogleHook, CustomJobHook):
    pass


class VertexJob(TrainingJob):
    SERVICE = "Vertex AI"

    def __init__(self, settings: Settings, name: str) -> None:
        super().__init__(name, settings.max_training_hours)
        self.settings = settings

    @cached_property
    def _client(self) -> JobServiceClient:
        conn_id: Any = self.settings.gcp_conn_id
        return _Hook(conn_id).get_job_service_client(self.settings.region)

    @property
    def _parent(self) -> str:
        return f"projects/{self.settings.project}/locations/{self.settings.region}"

    @property
    def _has_tpu(self) -> bool:
        return machines.has_tpu(self.settings)

    def check(self) -> None:
        machines.check_hardware(self.settings)
        self.latest()

    def _machine(self, memory: int = 0) -> MachineSpec:
        machine, count = machines.hardware_for(self.settings, memory)
        return MachineSpec(
            machine_type=machine.name,
            accelerator_type=self.settings.accelerator,
            accelerator_count=count,
            tpu_topology=machines.TPU_TOPOLOGIES.get(machine.name),
        )

    def fitted(self, job: Job) -> Job:
        """Our loop finds the devices. The stock trainer uses only those that it is told of."""
        chosen, runtime = job.hyperparameters, dict[str, Any]()
        if self._has_tpu:
            runtime = {"runtime.distribution_strategy": "tpu", "runtime.tpu": "local"}
        elif chosen.trainer == "stock" and self.settings.accelerator:
            runtime = {"runtime.num_gpus": self._machine().accelerator_count}
        chosen = chosen.model_copy(update={"stock_config": chosen.stock_config | runtime})
        return job.model_copy(update={"hyperparameters": chosen})

    def start(self, job: Job) -> Attempt:
        settings = self.settings
        # Vertex AI would expand a $(NAME) in an argument.
        arguments = ["train", "--store", settings.store.replace("$", "$$"), "--job", job.key]
        needs = needs_of_job(Store.of(settings), job)
        pool = {
            "replica_count": 1,
            "machine_spec": self._machine(needs.memory),
            # The disk's type is left to the service, as not every machine takes the same.
            "disk_spec": {"boot_disk_size_gb": settings.training_disk_gb or needs.default_disk_gb},
            "container_spec": {"image_uri": settings.training_image, "args": arguments},
        }
        spec = {
            "worker_pool_specs": [pool],
            "service_account": settings.service_account,
            "network": settings.peered_network,
            "scheduling": {"timeout": {"seconds": self.max_seconds}},
        }
        with self._explained():
            # Never repeated here, as that could make two jobs. The task's retry looks first.
            created = self._client.create_custom_job(
                parent=self._parent,
                custom_job=CustomJob(display_name=self.name, job_spec=spec),
                timeout=REQUEST_SECONDS,
            )
        return self._attempt(created)

    def latest(self) -> Attempt | None:
        request = {"parent": self._parent, "filter": f'display_name="{self.name}"'}
        with self._explained():
            jobs: list[Any] = list(self._client.list_custom_jobs(request, **_READ))
        return self._attempt(max(jobs, key=lambda job: job.create_time)) if jobs else None

    def look(self, attempt_id: str) -> Attempt:
        with self._explained():
            return self._attempt(self._client.get_custom_job(name=attempt_id, **_READ))

    def _ask_to_stop(self, attempt_id: str) -> None:
        with self._explained():
            self._client.cancel_custom_job(name=attempt_id, **_READ)

    def _attempt(self, job: CustomJob) -> Attempt:
        link = (
            f"https://console.cloud.google.com/agent-platform/locations/{self.settings.region}"
            f"/training/{job.name.rpartition('/')[2]}?project={self.settings.project}"
        )
        state = STATES.get(job.state, "running")
        return Attempt(job.name, state, link, job.error.message or JobState(job.state).name)

    def _explained(self) -> AbstractContextManager[None]:
        return explained("Vertex AI", self._parent)
