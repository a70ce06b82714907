"""Compares what a run's model will need with the machines that are to train and serve it.

Sizes that are known refuse the run. Estimates, and machines of unknown size, only warn.
"""

import shutil
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

from rich.filesize import decimal

from criteo_airflow.errors import CriteoError
from criteo_airflow.integrations.aws import machines as aws
from criteo_airflow.integrations.gcp import machines as gcp
from criteo_airflow.integrations.model_garden.resolve import resolve
from criteo_airflow.manifests.dataset import DatasetManifest
from criteo_airflow.manifests.model import Job, ModelManifest
from criteo_airflow.manifests.vocabulary import VocabularyManifest
from criteo_airflow.pipeline.sweeps import require_validation
from criteo_airflow.settings import Settings
from criteo_airflow.settings.group import flag
from criteo_airflow.storage.store import Store
from criteo_airflow.training import memory
from criteo_airflow.training.needs import GIB, Machine, Needs, needs_of, serving_memory


class Shortage(NamedTuple):
    message: str
    is_local: bool = False  # it is found on this machine
    is_certain: bool = True  # the machine's size is known


class Capacity:
    """One data set's model on the machines that the settings name or that suit it."""

    def __init__(self, settings: Settings, dataset: DatasetManifest, previous: str | None) -> None:
        """It also refuses a --config that is missing or wrong. Of a sweep it takes the largest."""
        self._settings, self._dataset, self._store = settings, dataset, Store.of(settings)
        if settings.launcher == "vertex":
            gcp.check_hardware(settings)
        require_validation(settings, dataset)
        trials = (
            resolve(settings.of_trial(each), dataset, previous)[0] for each in settings.trials
        )
        self._chosen = max(trials, key=lambda each: each.model.embedding_dim)
        on_tpu = settings.launcher == "vertex" and gcp.has_tpu(settings)
        self.needs: Needs = needs_of(self._store, dataset, self._chosen, on_tpu)

    def summary(self) -> dict[str, Any]:
        needs, settings = self.needs, self._settings
        found: dict[str, Any] = {
            "model_ids": needs.ids,
            "model_bytes": needs.export,
            "training_memory_bytes": needs.memory,
            "training_disk_bytes": needs.disk,
            "training_stored_bytes": needs.stored,
        }
        if settings.sweep:
            found["models"] = len(settings.trials)
        if settings.launcher != "local":
            found |= {"training_machine": self._machine.name, "training_disk_gb": self._disk_gb}
        if settings.endpoint:
            found["endpoint_memory_bytes"] = serving_memory(needs.export)
            found["endpoint_machine"] = aws.endpoint_instance(settings, needs.export).name
        return found

    def shortages(self) -> Iterator[Shortage]:
        job = Job(dataset=self._dataset.key, hyperparameters=self._chosen)
        if not self._store.exists(ModelManifest.path_of(job.key)):
            yield from self._here() if self._settings.launcher == "local" else self._in_a_cloud()
        if self._settings.endpoint:
            yield from self._at_the_endpoint()

    @property
    def _model(self) -> str:
        return f"{self.needs.ids:,} ids of dimension {self._chosen.model.embedding_dim}"

    @property
    def _machine(self) -> Machine:
        if self._settings.launcher == "vertex":
            return gcp.hardware_for(self._settings, self.needs.memory).machine
        return aws.training_instance(self._settings, self.needs.memory)

    @property
    def _disk_gb(self) -> int:
        asked = self._settings.training_disk_gb or self.needs.default_disk_gb
        return aws.own_disk_gb(self._machine.name) or asked

    def _here(self) -> Iterator[Shortage]:
        needs, total = self.needs, memory.total_memory()
        if needs.memory > total:
            vocabulary = VocabularyManifest.find(self._store, self._dataset.vocabulary)
            yield Shortage(
                f"Training {self._model} needs {decimal(needs.memory)} of memory, and this machine "
                f"has {decimal(total)}. {memory.how_to_fit(vocabulary, self._chosen, total)}, "
                "lower --embedding-dim, or use a larger machine or another --launcher.",
                is_local=True,
            )
        folders = [(tempfile.gettempdir(), needs.disk, "set TMPDIR to a folder on a larger disk")]
        if self._store.is_local and self._store.exists(""):
            folders.append((self._store.url, needs.stored, "use another --store"))
        for folder, needed, remedy in folders:
            if needed > (free := shutil.disk_usage(folder).free):
                yield Shortage(
                    f"Training {self._model} needs {decimal(needed)} in {folder}, which has "
                    f"{decimal(free)} free. Free some space there, or {remedy}.",
                    is_local=True,
                )

    def _in_a_cloud(self) -> Iterator[Shortage]:
        needs, machine = self.needs, self._machine
        is_vertex = self._settings.launcher == "vertex"
        setting = "training_machine_type" if is_vertex else "training_instance_type"
        yield from self._memory("Training", machine, needs.memory, setting)
        if needs.disk > self._disk_gb * GIB:
            remedy = f"--training-disk-gb is {self._disk_gb}. Raise it, or leave it out"
            if aws.own_disk_gb(machine.name):
                remedy = f"{machine.name} has {self._disk_gb} GB. Give another {flag(setting)}"
            why = " with the stock trainer's copy of the rows" * (needs.copies > needs.export)
            yield Shortage(
                f"Training {self._model} needs {decimal(needs.disk)} of disk{why}, and {remedy}."
            )

    def _at_the_endpoint(self) -> Iterator[Shortage]:
        export = self.needs.export
        machine = aws.endpoint_instance(self._settings, export)
        yield from self._memory(
            "Serving", machine, serving_memory(export), "endpoint_instance_type"
        )
        if 2 * export > aws.MAX_VOLUME_GB * GIB and not aws.has_own_disk(machine.name):
            yield Shortage(
                f"Serving {self._model} needs {decimal(2 * export)} of disk to unpack the model, "
                f"and an endpoint's volume has at most {aws.MAX_VOLUME_GB} GB. Give an "
                "--endpoint-instance-type with a disk of its own, such as ml.r5d.24xlarge."
            )

    def _memory(self, what: str, machine: Machine, needed: int, setting: str) -> Iterator[Shortage]:
        need = f"{what} {self._model} needs {decimal(needed)} of memory"
        if machine.memory_gib is None:
            unknown = f"The memory of {machine.name} is not known here, so check that it has that."
            yield Shortage(f"{need}. {unknown}", is_certain=False)
        elif not machine.holds(needed):
            remedy = f"Give a larger {flag(setting)}"
            if getattr(self._settings, setting):
                remedy += ", or leave it out to have one chosen"
            elif setting == "training_machine_type" and self._settings.accelerator:
                remedy = "Raise --accelerator-count, which allows a larger machine"
            yield Shortage(
                f"{need}, and {machine}. {remedy}. Fewer ids or a lower --embedding-dim need less."
            )


def check_capacity(
    least: Capacity, likely: Capacity | None = None, trains_here: bool = True
) -> list[str]:
    """Refuses what even the `least` model lacks, and returns warnings about the `likely` one.

    Unless local training is known to run here, this machine's size refuses nothing.
    """
    certain = (each for each in least.shortages() if each.is_certain)
    if refusals := [each.message for each in certain if trains_here or not each.is_local]:
        raise CriteoError(" ".join(refusals))
    is_estimate = likely is not None and likely.needs != least.needs
    remark = " The model's size is an estimate so far." * is_estimate
    return [each.message + remark for each in (likely or least).shortages()]
