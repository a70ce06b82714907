"""SageMaker's API through the Amazon provider, with errors that say whether to try again."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from functools import cached_property
from typing import Any, Self

import boto3
from botocore import exceptions

from criteo_airflow.errors import CriteoError, TransientError
from criteo_airflow.settings.group import flag
from criteo_airflow.settings.launching import SageMakerSettings

# SageMaker answers these with status 400 too. A quota frees up when another job ends.
TRANSIENT_CODES = {"ThrottlingException", "ResourceInUse", "ResourceLimitExceeded"}
_QUOTA = re.compile(r"is (\d+) Instances.* request delta of (\d+) Instances")


class Invalid(CriteoError):
    """SageMaker's ValidationException, which is also how it says that a name is unknown."""


class SageMaker:
    def __init__(self, settings: SageMakerSettings) -> None:
        self._settings = settings

    @classmethod
    def without_airflow(cls, region: str) -> Self:
        """With the user's own credentials, as only Airflow can read a connection."""
        api = cls(SageMakerSettings())
        with _explained():
            api._client = boto3.Session(region_name=region).client("sagemaker")
        return api

    @cached_property
    def _client(self) -> Any:
        from airflow.providers.amazon.aws.hooks.sagemaker import SageMakerHook
        from airflow.sdk import Connection
        from airflow.sdk.exceptions import AirflowNotFoundException

        if conn_id := self._settings.aws_conn_id:
            try:
                # The hook would go on under the worker's own identity.
                Connection.get(conn_id)
            except AirflowNotFoundException:
                raise CriteoError(
                    f"Airflow has no connection named {conn_id!r}. Create it, or leave out "
                    "--aws-conn-id."
                ) from None
        with _explained():
            return SageMakerHook(
                aws_conn_id=conn_id or SageMakerHook.default_conn_name,
                region_name=self._settings.aws_region,
            ).conn

    @property
    def region(self) -> str:
        return self._client.meta.region_name

    def call(self, operation: str, **request: Any) -> dict[str, Any]:
        """botocore repeats a request that was throttled or dropped."""
        with _explained():
            return getattr(self._client, operation)(**request)

    def find(self, operation: str, **name: str) -> dict[str, Any] | None:
        try:
            return self.call(operation, **name)
        except Invalid:
            return None

    def link(self, path: str) -> str:
        return f"https://console.aws.amazon.com/sagemaker/home?region={self.region}#/{path}"

    def check_instance_type(self, setting: str, shape: str) -> None:
        """botocore knows the types, but leaves it to the service to refuse others."""
        wanted = getattr(self._settings, setting)
        if wanted not in (None, *(known := self._client.meta.service_model.shape_for(shape).enum)):
            alike = " or ".join(get_close_matches(wanted, known)) or "ml.m5.xlarge"
            raise CriteoError(
                f"{flag(setting)} {wanted} is not one that SageMaker offers for this. Use one such "
                f"as {alike}, or upgrade botocore if the type is new."
            )


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except exceptions.NoRegionError:
        raise CriteoError("SageMaker needs a region. Give --aws-region.") from None
    except exceptions.NoCredentialsError:
        raise CriteoError(
            "There are no credentials for SageMaker. Sign in, or give --aws-conn-id."
        ) from None
    except exceptions.ClientError as error:
        code, status = error.response["Error"]["Code"], error.response["ResponseMetadata"]
        message = error.response["Error"].get("Message", code).rstrip(".")
        quota = _QUOTA.search(message)
        if quota and int(quota[1]) < int(quota[2]):
            remedy = "Raise it in Service Quotas, or choose other instances"
        elif "manifest media type" in message:
            remedy = "Build the image with the command in docs/cloud-training.md"
        elif code in TRANSIENT_CODES or status["HTTPStatusCode"] >= 500:
            raise TransientError(f"A request to SageMaker failed: {error}") from None
        else:
            remedy = "Check the settings, and the roles in docs/permissions.md"
        raise (Invalid if code == "ValidationException" else CriteoError)(
            f"SageMaker refused {error.operation_name}: {message}. {remedy}."
        ) from None
    except exceptions.BotoCoreError as error:
        raise TransientError(f"A request to SageMaker failed: {error}") from None
