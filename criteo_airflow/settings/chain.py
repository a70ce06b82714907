"""A run's optional steps, and what only a DAG run has: its connection and its alerts."""

from typing import Annotated

from pydantic import Field, field_validator

from criteo_airflow.errors import CriteoError
from criteo_airflow.settings.group import ACCOUNT, CODE, Group, reserved
from criteo_airflow.urls import is_web

DEFAULT_GCP_CONN_ID = "google_cloud_default"


class ChainSettings(Group):
    train: bool = Field(True, description="Train a model once the data set has passed its checks.")
    clean: bool = Field(
        False,
        description="Delete the run's intermediate files as soon as they have been used, and "
        "clean the store at the end.",
    )
    gcp_conn_id: Annotated[str | None, ACCOUNT] = Field(
        None,
        description=f"The Airflow connection for gs:// addresses. Default: {DEFAULT_GCP_CONN_ID} "
        "if it exists, else Google's application default credentials.",
    )


class MlflowSettings(Group):
    mlflow_uri: Annotated[str | None, reserved("chooses who gets models and credentials")] = Field(
        None,
        description="Log each model to the MLflow server at this http:// or https:// address. "
        "This needs the extra `mlflow`.",
    )

    @field_validator("mlflow_uri")
    @classmethod
    def _is_a_server(cls, uri: str | None) -> str | None:
        if uri is not None and not is_web(uri):
            # Not a ValueError, whose message would repeat the value with any password in it.
            raise CriteoError(
                "--mlflow-uri does not start with http:// or https://. Give the address of an "
                "MLflow server, such as one that `mlflow server` starts."
            )
        return uri


class NotifierSettings(Group):
    """Who is told of trouble. These are never stored with a run."""

    notifier: Annotated[str | None, CODE] = Field(
        None,
        description="The import path of the Airflow notifier that is told of failures, drift, "
        "refused promotions and late days.",
    )
    notifier_options: Annotated[str, CODE] = Field(
        "{}",
        description="The notifier's arguments, as a JSON object. Its templates can use "
        "alert.kind, alert.subject and alert.message.",
    )

    @classmethod
    def _refuse_misspelled_variables(cls) -> None:
        """A run fails on one, and that failure must still be reported."""
