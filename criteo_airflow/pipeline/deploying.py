"""What follows a line's serving model outside the store, after a promotion or a rollback."""

import logging
from typing import TYPE_CHECKING, Any

from criteo_airflow.integrations.mlflow.tracking import move_alias
from criteo_airflow.lines.line import Line
from criteo_airflow.lines.promotion import now_serving
from criteo_airflow.manifests.line import Deployment
from criteo_airflow.manifests.model import ModelManifest

if TYPE_CHECKING:
    from criteo_airflow.integrations.aws.endpoint import Endpoint

log = logging.getLogger(__name__)


def deploy_line(
    line: Line, endpoint: "Endpoint | None", mlflow_uri: str | None = None
) -> dict[str, Any]:
    """Calling it again changes nothing, and finishes what a failure has cut short."""
    result: dict[str, Any] = {}
    deployed = None
    # An update takes minutes, in which another process may have deployed a later choice.
    while (served := now_serving(line.again())) and served.model != deployed:
        move_alias(mlflow_uri, line, served)
        if endpoint:
            endpoint.record.write(line.store, line.deployment_path)
            result |= endpoint.deploy_model(line.store, served.model)
        deployed = served.model
    return result


def endpoint_of(line: Line) -> "Endpoint | None":
    """The endpoint that the line's DAG deploys to, for a command that runs without Airflow."""
    if (where := Deployment.read(line.store, line.deployment_path)) is None:
        return None
    from criteo_airflow.integrations.aws.endpoint import Endpoint

    if (endpoint := Endpoint.serving_from(line.store, ModelManifest.ROOT, where)) is None:
        log.warning("The endpoint %s is left alone: it has no model of this store.", where.endpoint)
    return endpoint
