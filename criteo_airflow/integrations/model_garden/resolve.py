"""Chooses the hyperparameters: flags over --config, over the preset, over defaults by size.

These layers are merged as Model Garden keys, which is what --config and the preset are written in.
"""

import math
from typing import Any

from pydantic import PositiveInt, TypeAdapter, ValidationError

from criteo_airflow.errors import CriteoError
from criteo_airflow.integrations.model_garden import config as keys
from criteo_airflow.integrations.model_garden import dataset_config, published
from criteo_airflow.integrations.model_garden.config import section
from criteo_airflow.integrations.model_garden.dataset_config import EMBEDDING_SCHEDULE, GardenConfig
from criteo_airflow.manifests.dataset import DatasetManifest, require_criteo_columns
from criteo_airflow.manifests.hyperparameters import (
    FIRST_ACCUMULATOR,
    Hyperparameters,
    ModelConfig,
    Schedule,
)
from criteo_airflow.manifests.model import ModelManifest
from criteo_airflow.models import GARDEN_MODELS, MODELS
from criteo_airflow.settings import Settings
from criteo_airflow.settings.group import flag
from criteo_airflow.storage.store import Store
from criteo_airflow.training import defaults
from criteo_airflow.training.definition import definition_of

# The Model Garden states a rate for this batch size, and scales it linearly to the real one.
GARDEN_BATCH_SIZE = 2048
GARDEN_RATE_FLOOR = 0.01
GARDEN_DENSE_RATE = 0.001


def resolve(
    settings: Settings, dataset: DatasetManifest, previous: str | None
) -> tuple[Hyperparameters, list[str]]:
    """The hyperparameters, and the keys of --config that they do not honour."""
    if settings.trainer == "stock":
        require_criteo_columns(dataset, "--trainer stock")
        if dataset.format != "tsv":
            raise CriteoError(f"--trainer stock needs --format tsv, not {dataset.format}.")
    if settings.preset:
        require_criteo_columns(dataset, f"--preset {settings.preset}")
    if not dataset.train.rows or not dataset.test.rows:
        raise CriteoError(
            f"Data set {dataset.key} has {dataset.train.rows} training and {dataset.test.rows} "
            "test rows. Training needs at least one of each."
        )
    given = keys.read_config(settings.config, settings.credentials) if settings.config else {}
    from_manifest = dataset_config.data_config(Store.of(settings), dataset)
    not_honoured = [key for key, value in from_manifest.items() if given.pop(key, value) != value]
    stock_keys = keys.only_for_stock(given)
    inherited = _inherited(Store.of(settings), previous)
    name = _model_name(settings, inherited | given)
    below = published.CONFIG if _follows_preset(settings, name) else inherited
    if definition_of(name).fixed_sizes:
        not_honoured += [key for key in given if key.startswith(keys.MODEL)]
    try:
        chosen = _choose(settings, dataset, name, below | given)
    except ValidationError as error:
        problems = "; ".join(map(_explain, error.errors()))
        raise CriteoError(f"--config {settings.config}: {problems}.") from None
    for key, value in inherited.items():
        if (wanted := _structure(chosen)[key]) != value:
            raise CriteoError(
                f"The line's model has {key} {value}, so a warm start cannot use {wanted}. "
                "Leave out --model, --embedding-dim or that key of --config, or start a new line "
                "with --line."
            )
    if chosen.trainer == "own":
        not_honoured += stock_keys
    elif chosen.label_smoothing:
        not_honoured.append(keys.LABEL_SMOOTHING)  # which the stock trainer accepts and ignores
    if chosen.dense_optimizer != "SGD":
        not_honoured += [key for key in given if key.startswith(keys.DENSE_SCHEDULE)]
    return chosen, not_honoured


def _model_name(settings: Settings, config: GardenConfig) -> str:
    interaction = str(config.get(f"{keys.MODEL}.interaction", "dot"))
    if interaction not in GARDEN_MODELS and (
        interaction not in MODELS or MODELS[interaction].interactions
    ):
        raise CriteoError(
            f"--config {settings.config}: interaction {interaction!r} is none of "
            f"{', '.join(GARDEN_MODELS)}."
        )
    name = settings.model or GARDEN_MODELS.get(interaction, interaction)
    if settings.trainer == "stock" and not MODELS[name].interactions:
        raise CriteoError(f"--trainer stock has no --model {name}. Leave out one of them.")
    return name


def _follows_preset(settings: Settings, name: str) -> bool:
    """Its shape and schedule are for the Model Garden's own models."""
    return settings.is_garden_preset and bool(MODELS[name].interactions)


def _inherited(store: Store, previous: str | None) -> GardenConfig:
    """A warm start keeps the previous model's structure, whatever suits the new day's size."""
    return _structure(ModelManifest.get(store, previous).hyperparameters) if previous else {}


def _structure(chosen: Hyperparameters) -> GardenConfig:
    """The keys that decide what a checkpoint holds."""
    return {
        **{f"{keys.MODEL}.{name}": value for name, value in chosen.model.model_dump().items()},
        f"{keys.OPTIMIZERS}.embedding_optimizer": chosen.embedding_optimizer,
        f"{keys.OPTIMIZERS}.dense_optimizer": chosen.dense_optimizer,
    }


def _explain(problem: Any) -> str:
    reason = problem["msg"].removeprefix("Value error, ")
    return f"{problem['loc'][0]} {problem['input']!r}: {reason}" if problem["loc"] else reason


def _positive(config: GardenConfig, key: str) -> int | None:
    return TypeAdapter(dict[str, PositiveInt | None]).validate_python({key: config.get(key)})[key]


def _choose(
    settings: Settings, dataset: DatasetManifest, name: str, config: GardenConfig
) -> Hyperparameters:
    rows = dataset.train.rows
    tuning = definition_of(name).tuning(rows, dataset.row_schema)
    wanted = settings.batch_size or _positive(config, keys.BATCH_SIZE)
    batch_size = min(wanted or tuning.batch_size, rows)
    steps = (settings.epochs or tuning.epochs) * math.ceil(rows / batch_size)
    if not settings.epochs:
        steps = _positive(config, keys.STEPS) or steps
    is_stock = settings.trainer == "stock"
    if is_stock:
        config = dataset_config.schedule_config(dataset, batch_size, steps) | config
    as_garden = is_stock or _follows_preset(settings, name)

    embedding_optimizer, embedding_rate = _optimizer(
        config, "embedding", tuning.embedding_rates, is_stock
    )
    dense_optimizer, dense_rate = _optimizer(config, "dense", tuning.dense_rates, is_stock)
    dense_schedule = Schedule(learning_rate=dense_rate, decay_steps=steps)
    if dense_optimizer == "SGD":
        if is_stock:
            dense_schedule = Schedule(learning_rate=1.25 * batch_size / GARDEN_BATCH_SIZE)
        dense_schedule = _schedule(dense_schedule, section(config, keys.DENSE_SCHEDULE), batch_size)
    elif as_garden:
        dense_schedule = Schedule(learning_rate=GARDEN_DENSE_RATE)
    chosen = Hyperparameters(
        trainer=settings.trainer,
        model=_model_config(settings, name, dataset.train.rows_read, section(config, keys.MODEL)),
        seed=settings.seed if "seed" in settings.model_fields_set else dataset.seed,
        batch_size=batch_size,
        steps=steps,
        embedding_optimizer=embedding_optimizer,
        embedding_schedule=_schedule(
            Schedule(learning_rate=embedding_rate, decay_steps=steps),
            section(config, EMBEDDING_SCHEDULE),
            batch_size,
        ),
        dense_optimizer=dense_optimizer,
        dense_schedule=dense_schedule,
        start="garden" if as_garden else "tuned",
        label_smoothing=config.get(keys.LABEL_SMOOTHING, 0),
        checkpoint_interval=config.get(keys.CHECKPOINT_INTERVAL),
        stock_config=config if is_stock else {},
        keep_negatives=dataset.keep_negatives,
        first_accumulator=tuning.first_squares / batch_size**2 or FIRST_ACCUMULATOR,
    )
    return _with_typed_rates(settings, chosen)


def _with_typed_rates(settings: Settings, chosen: Hyperparameters) -> Hyperparameters:
    """A rate's flag replaces the peak of its schedule, which keeps its warm-up and decay."""
    is_stock = chosen.trainer == "stock"
    if is_stock and settings.learning_rate and chosen.dense_optimizer != "SGD":
        raise CriteoError(
            f"--trainer stock cannot set the rate of {chosen.dense_optimizer}. Leave out "
            "--learning-rate or --trainer, or set dense_optimizer to SGD in --config."
        )
    for name, field, prefix in (
        ("learning_rate", "dense_schedule", keys.DENSE_SCHEDULE),
        ("embedding_learning_rate", "embedding_schedule", EMBEDDING_SCHEDULE),
    ):
        if (rate := getattr(settings, name)) is None:
            continue
        schedule, config = getattr(chosen, field), chosen.stock_config
        if is_stock and rate < schedule.floor:
            raise CriteoError(
                f"--trainer stock would raise {flag(name)} {rate} to {schedule.floor}. Use a "
                f"higher rate, or set {prefix}.warmup_steps to 0 in --config."
            )
        if is_stock:  # which multiplies it by the batch size again
            unscaled = rate * GARDEN_BATCH_SIZE / chosen.batch_size
            config = config | {f"{prefix}.learning_rate": unscaled}
        floor = schedule.floor if schedule.floor <= rate else 0.0
        schedule = schedule.model_copy(update={"learning_rate": rate, "floor": floor})
        chosen = chosen.model_copy(update={field: schedule, "stock_config": config})
    return chosen


def _model_config(settings: Settings, name: str, rows: int, given: dict[str, Any]) -> ModelConfig:
    own = MODELS[name].interactions or (name,)
    if (interaction := given.get("interaction")) not in own:
        is_published = settings.is_garden_preset and published.DCN_INTERACTION in own
        interaction = published.DCN_INTERACTION if is_published else own[0]
    if sizes := definition_of(name).fixed_sizes:
        return ModelConfig(interaction=interaction, **sizes)
    if width := settings.embedding_dim:
        layers = (defaults.default_layers(rows) | given)["bottom_mlp"]
        layers = [*layers[:-1], width] if isinstance(layers, list) else layers
        given = given | {"embedding_dim": width, "bottom_mlp": layers}
    model = defaults.default_layers(rows) | given | {"interaction": interaction}
    if isinstance(widths := model["embedding_dim"], list) and widths:
        if any(width != widths[0] for width in widths):
            raise CriteoError(
                "--config gives the features different values of embedding_dim, which cannot be "
                "honoured: they share one table. Give one number."
            )
        model["embedding_dim"] = widths[0]
    # The dot product needs the two to agree, so the one that was left out follows the other.
    if interaction == "dot" and "bottom_mlp" not in given:
        model["bottom_mlp"] = [*model["bottom_mlp"][:-1], model["embedding_dim"]]
    elif interaction == "dot" and "embedding_dim" not in given:
        layers = given["bottom_mlp"]
        if layers and isinstance(layers, list):
            model["embedding_dim"] = layers[-1]
    return ModelConfig.model_validate(model)


def _optimizer(
    config: GardenConfig, part: str, rates: dict[str, float], is_stock: bool
) -> tuple[str, float]:
    """Its name and our peak rate for it. The first of `rates` is the default."""
    key = f"{keys.OPTIMIZERS}.{part}_optimizer"
    wanted = str(config.get(key, next(iter(rates))))
    for name, rate in rates.items():
        if name.lower() == wanted.lower():
            return name, rate
    if is_stock:
        return wanted, GARDEN_DENSE_RATE
    raise CriteoError(
        f"--config sets {key} to {wanted!r}, which cannot be honoured. Use {' or '.join(rates)}, "
        "or --trainer stock."
    )


def _schedule(default: Schedule, given: dict[str, Any], batch_size: int) -> Schedule:
    """`default` with the given keys, which mean what they do in the Model Garden."""
    schedule = Schedule.model_validate(default.model_dump() | given)
    meant: dict[str, float] = {}
    if "learning_rate" in given:
        meant["learning_rate"] = schedule.learning_rate * batch_size / GARDEN_BATCH_SIZE
    if schedule.warmup_steps:
        meant["floor"] = GARDEN_RATE_FLOOR
    elif "warmup_steps" in given:
        meant["decay_steps"] = 0
    return schedule.model_copy(update=meant)
