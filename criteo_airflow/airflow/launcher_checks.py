"""What a DAG can find out about training and deploying before it does the work that leads there."""

import logging
from contextlib import suppress
from importlib.util import find_spec

from airflow.sdk import get_current_context

from criteo_airflow.airflow.tracking import Run
from criteo_airflow.errors import BadInput, CriteoError
from criteo_airflow.integrations.clouds import training_job
from criteo_airflow.integrations.gcp.credentials import check_children_can_sign_in
from criteo_airflow.integrations.mlflow.connection import check_installed
from criteo_airflow.settings import Settings
from criteo_airflow.settings.group import flag, variable

log = logging.getLogger(__name__)

# A smaller source has its vocabulary soon enough, and a custom schema's is not worth a sample.
SAMPLED_FROM_BYTES = 1 << 30


def check_machines(run: Run, previous: str | None, with_estimates: bool = False) -> None:
    """Refuses a model that is known to be too large. `previous` is the one that it starts from."""
    settings, plan = run.settings, run.plan
    if not settings.train or settings.algorithm_image:
        return
    from criteo_airflow.pipeline import forecast
    from criteo_airflow.pipeline.capacity import Capacity, check_capacity

    least, likely = Capacity(settings, forecast.at_least(plan, previous), previous), None
    files = {day.raw_key: day.files for day in plan.days}.values()
    is_large = sum(file.size or 0 for each in files for file in each) >= SAMPLED_FROM_BYTES
    if with_estimates and (plan.row_schema.is_criteo or is_large):
        with suppress(BadInput):  # which rebalance reports, with its day
            likely = Capacity(settings, forecast.estimated(plan, settings), previous)
    for warning in check_capacity(least, likely, _trains_on_a_worker_like_this(settings)):
        log.warning("Warning: %s", warning)


def _trains_on_a_worker_like_this(settings: Settings) -> bool:
    """A copy of a DAG may send its `train` task to larger workers."""
    context = get_current_context()
    own = context["task"]
    train = context["dag"].task_dict.get("train_each" if settings.sweep else "train")
    return train is not None and all(
        getattr(train, name) == getattr(own, name)
        for name in ("queue", "executor", "executor_config")
    )


def check_launcher(settings: Settings) -> None:
    if settings.train:
        _check_training(settings)
    elif settings.endpoint:
        raise CriteoError("--endpoint needs a model. Turn training on, or leave it out.")
    if settings.endpoint:
        has_image = settings.algorithm_image or settings.training_image
        _require_aws(settings, "--endpoint", *([] if has_image else ["model_image"]))
        from criteo_airflow.integrations.aws.endpoint import Endpoint

        Endpoint(settings).check()


def _check_training(settings: Settings) -> None:
    check_installed(settings.mlflow_uri)
    if settings.algorithm_image:
        if settings.launcher != "sagemaker":
            raise CriteoError("--algorithm-image needs --launcher sagemaker.")
        settings.refuse_sweep("An --algorithm-image is trained once")
        if settings.format == "torchrec":
            raise CriteoError(
                "--algorithm-image needs a folder for each split, which --format torchrec does "
                "not have. Choose another format."
            )
    elif settings.training_instance_count > 1:
        raise CriteoError(
            "This project's models train on one instance, with all of its GPUs. Choose a larger "
            "instance type: --training-instance-count is for an --algorithm-image."
        )
    elif settings.hyperparameters:
        raise CriteoError(
            "--hyperparameters are for an --algorithm-image. This project's models take --model, "
            "--epochs, --batch-size and --config."
        )
    if settings.launcher == "local":
        if not find_spec("tensorflow"):
            raise CriteoError(
                "TensorFlow is not installed here, and --launcher local needs it. Install it, "
                "train with --launcher vertex (or CRITEO_LAUNCHER), or turn training off."
            )
        check_children_can_sign_in(settings.gcp_conn_id, settings.store, "the training process")
        return
    if settings.launcher == "vertex":
        _require(settings, "--launcher vertex", "gs://", "project", "region", "training_image")
    else:
        image = "algorithm_image" if settings.algorithm_image else "training_image"
        _require_aws(settings, "--launcher sagemaker", image)
    training_job(settings, "criteo-check").check()


def _require_aws(settings: Settings, what: str, *names: str) -> None:
    if not find_spec("airflow.providers.amazon"):
        raise CriteoError(
            f"{what} needs the Amazon provider. In a clone, run pip install '.[aws]'."
        )
    _require(settings, what, "s3://", "role", *names)


def _require(settings: Settings, what: str, scheme: str, *names: str) -> None:
    lacking = [f"{flag(n)} (or {variable(n)})" for n in names if not getattr(settings, n)]
    if not settings.store.startswith(scheme):
        lacking.append(f"a --store that starts with {scheme}")
    if lacking:
        raise CriteoError(f"{what} needs {', '.join(lacking)}. See docs/cloud-training.md.")
