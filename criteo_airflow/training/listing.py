"""A store's models side by side."""

from typing import Any

from criteo_airflow.manifests.model import ModelManifest
from criteo_airflow.storage import pointers
from criteo_airflow.storage.store import Store

Row = dict[str, Any]


def model_rows(store: Store, with_paths: bool = False) -> list[Row]:
    """One flat row per model, oldest first, with only those settings in which models differ."""
    names = pointers.names(store, ModelManifest)

    def parts_of(model: ModelManifest) -> tuple[Row, Row, Row] | None:
        if model.comparison:  # a line shows its own models, day by day
            return None
        own = names.get(model.key, [])
        head = {"name": ", ".join(own), "key": model.key, "model": model.hyperparameters.model.name}
        figures = {
            "auc": model.metrics.auc,
            "log_loss": model.metrics.log_loss,
            **model.validation_figures,
            "table_bytes": model.table_bytes,
            "seconds": round(model.seconds, 1),
        }
        paths = {"names": own, "model_dir": store.address(model.model_folder)}
        return head, settings_of(model), figures | paths if with_paths else figures

    models = list(filter(None, ModelManifest.summaries(store, parts_of)))
    settings = [own for _, own, _ in models]
    differing = [
        name
        for name in dict.fromkeys(name for each in settings for name in each)
        if len({each[name] for each in settings if name in each}) > 1
    ]
    blank = {name: None for *_, rest in models for name in rest}  # some lack a validation split
    return [
        head | {name: own.get(name) for name in differing} | blank | rest
        for head, own, rest in models
    ]


def settings_of(model: ModelManifest) -> Row:
    chosen = model.hyperparameters
    config = chosen.model.model_dump()
    if chosen.model.interaction != "multi_layer_dcn":
        config = {name: value for name, value in config.items() if not name.startswith("dcn_")}
    settings = {
        "dataset": model.dataset,
        **model.dataset_settings,
        "trainer": chosen.trainer,
        **config,
        "epochs": model.epochs,
        **chosen.model_dump(
            include={
                "batch_size",
                "seed",
                "embedding_optimizer",
                "dense_optimizer",
                "label_smoothing",
                "keep_negatives",
            }
        ),
    }
    for name, schedule in (
        ("embedding", chosen.embedding_schedule),
        ("dense", chosen.dense_schedule),
    ):
        settings[f"{name}_rate"] = float(f"{schedule.learning_rate:.3g}")
        settings[f"{name}_warmup_steps"] = schedule.warmup_steps
        # A decay over the whole run follows from the steps, and so says nothing new.
        whole_run = (schedule.decay_start_steps, schedule.decay_steps) == (0, chosen.steps)
        span = "all" if whole_run else f"{schedule.decay_start_steps}+{schedule.decay_steps}"
        settings[f"{name}_decay"] = f"{span}^{schedule.decay_exp:g}"
    return {
        name: "-".join(map(str, value)) if isinstance(value, list) else value
        for name, value in settings.items()
    }
