"""Settings that choose where a DAG trains, and where it deploys the model."""

import json
from typing import Annotated, Literal

from pydantic import Field, field_validator

from criteo_airflow.settings.group import ACCOUNT, CODE, NETWORK, Group, reserved

# The limits in SageMaker's service model.
MAX_HYPERPARAMETERS, MAX_NAME_LENGTH, MAX_VALUE_LENGTH = 100, 256, 2500
MAX_IMAGE_LENGTH, MAX_HOURS = 255, 28 * 24


class LauncherSettings(Group):
    launcher: Literal["local", "vertex", "sagemaker"] = Field(
        "local", description="Where training runs: on the task's worker, Vertex AI or SageMaker."
    )
    training_image: Annotated[str | None, CODE] = Field(
        None,
        max_length=MAX_IMAGE_LENGTH,
        description="The image that trains in a cloud, built from docker/Dockerfile.model.",
    )
    training_disk_gb: int | None = Field(
        None,
        ge=1,
        le=16_384,
        description="The disk of a machine that trains in a cloud. Default: 100, or more if the "
        "model needs it.",
    )
    max_training_hours: float = Field(
        48, gt=0, le=MAX_HOURS, description="A cloud training job that takes longer is cancelled."
    )


class VertexSettings(Group):
    training_machine_type: str | None = Field(
        None,
        description="The Vertex AI machine type. Default: the smallest from n1-highmem-8 on that "
        "holds the model, or the one that the accelerator comes with.",
    )
    accelerator: str | None = Field(
        None,
        description="The Vertex AI accelerator type, such as NVIDIA_TESLA_T4. A TPU needs "
        "--trainer stock.",
    )
    accelerator_count: int | None = Field(
        None,
        ge=1,
        le=16,
        description="The number of accelerators. Default: the fewest that the machine type takes.",
    )
    peered_network: Annotated[str | None, NETWORK] = Field(
        None,
        pattern=r"^projects/[0-9]+/global/networks/[a-z0-9-]+$",
        description="A VPC network that is peered with Vertex AI, as "
        "projects/NUMBER/global/networks/NAME.",
    )


class SageMakerSettings(Group):
    role: Annotated[str | None, ACCOUNT] = Field(
        None,
        pattern=r"^arn:aws[a-z-]*:iam::[0-9]{12}:role/[a-zA-Z_0-9+=,.@/-]+$",
        description="The ARN of the IAM role that SageMaker's machines act as.",
    )
    aws_conn_id: Annotated[str | None, ACCOUNT] = Field(
        None,
        description="The Airflow connection for SageMaker. Default: aws_default if it exists, "
        "else the worker's own credentials.",
    )
    aws_region: str | None = Field(
        None,
        # It becomes part of a host name.
        pattern=r"^[a-z]+(-[a-z]+)+-[0-9]+$",
        description="The region of SageMaker and of the store. Default: the connection's, else "
        "AWS_DEFAULT_REGION.",
    )
    training_instance_type: str | None = Field(
        None,
        description="The instance type of a SageMaker training job. Default: ml.m5.4xlarge, or the "
        "smallest ml.r5 that holds a larger model.",
    )
    endpoint: Annotated[str | None, reserved("chooses the endpoint to replace")] = Field(
        None,
        max_length=63,
        pattern=r"^[a-zA-Z0-9](-*[a-zA-Z0-9])*$",
        description="A SageMaker endpoint to create or update with the model. Default: deploy "
        "nothing.",
    )
    model_image: Annotated[str | None, CODE] = Field(
        None,
        max_length=MAX_IMAGE_LENGTH,
        description="The image that serves at the endpoint. Default: the one that trains.",
    )
    endpoint_instance_type: str | None = Field(
        None,
        description="The endpoint's instance type. Default: ml.m5.xlarge, or the smallest ml.r5 "
        "that holds a larger model.",
    )
    endpoint_instance_count: int = Field(1, ge=1, description="The endpoint's number of instances.")


class AlgorithmSettings(Group):
    algorithm_image: Annotated[str | None, CODE] = Field(
        None,
        max_length=MAX_IMAGE_LENGTH,
        description="A SageMaker algorithm image to train instead of this project's models. It "
        "gets the channels train and validation, in --format.",
    )
    # SageMaker's framework images run the script that `sagemaker_program` names.
    hyperparameters: Annotated[str | None, CODE] = Field(
        None,
        description='The hyperparameters of that algorithm, as JSON such as {"num_round": 100}.',
    )
    training_instance_count: int = Field(
        1, ge=1, description="How many instances the algorithm trains on, each on its own shards."
    )

    @field_validator("hyperparameters", mode="before")
    @classmethod
    def _hyperparameters_fit(cls, given: object) -> object:
        """A caller in Python may give the object itself."""
        text = given if given is None or isinstance(given, str) else json.dumps(given)
        _as_strings(text)
        return text

    @property
    def hyperparameter_strings(self) -> dict[str, str]:
        return _as_strings(self.hyperparameters)


def _as_strings(text: str | None) -> dict[str, str]:
    try:
        given = json.loads(text or "{}")
    except ValueError:
        given = None
    if not isinstance(given, dict):
        raise ValueError('write a JSON object, such as {"num_round": 100}')
    strings = {name: v if isinstance(v, str) else json.dumps(v) for name, v in given.items()}
    if len(strings) > MAX_HYPERPARAMETERS or any(
        len(name) > MAX_NAME_LENGTH or len(value) > MAX_VALUE_LENGTH
        for name, value in strings.items()
    ):
        raise ValueError(
            f"SageMaker takes up to {MAX_HYPERPARAMETERS}, with {MAX_NAME_LENGTH} characters in a "
            f"name and {MAX_VALUE_LENGTH:,} in a value"
        )
    return strings
