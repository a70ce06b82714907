"""Draws a model's first weights, and fits the scale of its dense columns to the training rows."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from criteo_airflow.manifests.hyperparameters import Hyperparameters, Initializer
from criteo_airflow.schema import Batch
from criteo_airflow.training.definition import definition_of
from criteo_airflow.training.kernels.simd import Floats
from criteo_airflow.training.model import Model

EMBEDDING_SPREAD = 0.002
MIN_COUNT_SPREAD = 0.1
MIN_HISTORY_SPREAD = 0.01  # click rates differ by a few hundredths
NUMBER_SPREADS = 1e-37, 1e37  # whose reciprocals are normal floats too
DRAWN_AT_ONCE = 1 << 20  # floats
TRUNCATED_SPREAD = 0.8796  # of a standard normal that is cut off at 2


def initialize(model: Model, chosen: Hyperparameters, sample: Batch, click_rate: float) -> None:
    random, layers = np.random.default_rng(chosen.seed), model.architecture.dense_layers
    for layer in layers:
        for part, kind in (("kernel", layer.kernel_initializer), ("bias", layer.bias_initializer)):
            if (weight := model.weights.get(f"{layer.name}/{part}")) is not None:
                weight[:] = draw(kind, weight.shape, random)
    _draw_tables(model, chosen, random)
    if chosen.start == "tuned":
        model.dense_mean[:] = sample.dense.mean(0, np.float64)
        model.dense_scale[:] = 1 / np.maximum(sample.dense.std(0, np.float64), MIN_COUNT_SPREAD)
        model.weights[f"{layers[-1].name}/bias"][:] = math.log(click_rate / (1 - click_rate))
        standardize_history(model, sample, is_new=True)
    _standardize_numbers(model, sample)


def draw(kind: Initializer, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    """From the distribution that Keras's initialiser of that name has."""
    family, _, distribution = kind.partition("_")
    inputs, outputs = shape[0], shape[-1]
    if kind in ("zeros", "ones"):
        return np.full(shape, float(kind == "ones"))
    if kind == "orthogonal":
        matrix = random.standard_normal((inputs, math.prod(shape[1:])))
        left, _, right = np.linalg.svd(matrix, full_matrices=False)
        return (left @ right).reshape(shape)
    if kind == "truncated_normal":
        return 0.05 * _truncated_normal(shape, random)
    if kind == "random_normal":
        return random.normal(0, 0.05, shape)
    if kind == "random_uniform":
        return random.uniform(-0.05, 0.05, shape)
    variance = {"glorot": 2 / (inputs + outputs), "he": 2 / inputs, "lecun": 1 / inputs}[family]
    if distribution == "uniform":
        return math.sqrt(3 * variance) * random.uniform(-1, 1, shape)
    return math.sqrt(variance) / TRUNCATED_SPREAD * _truncated_normal(shape, random)


def _truncated_normal(shape: tuple[int, ...], random: np.random.Generator) -> Floats:
    values = random.standard_normal(math.prod(shape), np.float32)
    while len(far := np.flatnonzero(np.abs(values) > 2)):
        values[far] = random.standard_normal(len(far), np.float32)
    return values.reshape(shape)


def _draw_tables(model: Model, chosen: Hyperparameters, random: np.random.Generator) -> None:
    dimension = chosen.model.embedding_dim
    spread = definition_of(chosen.model.name).feature_spread
    centres = spread * random.standard_normal((len(model.tables.sizes), dimension), np.float32)

    def fill(rows: Floats, centre: Floats, own: np.random.Generator) -> None:
        if chosen.start == "garden":
            rows[:] = dimension**-0.5 * _truncated_normal(rows.shape, own)
        else:
            rows[:] = centre + EMBEDDING_SPREAD * own.standard_normal(rows.shape, np.float32)

    with ThreadPoolExecutor(model.threads) as threads:
        filling = [
            threads.submit(fill, rows, centre, random.spawn(1)[0])
            for table, centre in zip(model.tables.by_feature, centres, strict=True)
            for rows in np.array_split(table, table.size // DRAWN_AT_ONCE + 1)
        ]
    for each in filling:
        each.result()


def _standardize_numbers(model: Model, sample: Batch) -> None:
    """By the median and the median deviation of the present values, which outliers cannot move.

    A column that does not vary starts with zero weights, so that it is harmless if it ever does.
    """
    kernel = model.weights[model.architecture.first_kernel]
    for column, missing in model.architecture.missing_columns.items():
        is_present = sample.dense[:, missing] == 0
        values = sample.dense[is_present, column].astype(np.float64)
        model.dense_mean[column] = median = np.median(values) if len(values) else 0
        deviations = np.abs(values[values != median] - median)
        spread = np.median(deviations) if len(deviations) else max(abs(median), 1)
        model.dense_scale[column] = 1 / np.clip(spread, *NUMBER_SPREADS)
        model.dense_mean[missing], model.dense_scale[missing] = 0, 1
        kernel[column] *= len(deviations) > 0
        kernel[missing] *= not is_present.all()


def standardize_history(model: Model, sample: Batch, is_new: bool) -> None:
    """Scales the history columns that have no scale yet, and mutes those that do not vary.

    A first day has no history, so it can teach neither their scale nor their weights. When a
    later day unmutes a column, its weights start at zero, and no prediction jumps.
    """
    mean, scale = model.dense_mean, model.dense_scale
    is_history = np.arange(len(scale)) >= len(model.schema.dense_columns)
    unscaled = np.flatnonzero(is_history & (is_new | (scale == 0)))
    dense = sample.dense[:, unscaled].astype(np.float64)
    mean[unscaled] = dense.mean(axis=0)
    spread = np.maximum(dense.std(axis=0), MIN_HISTORY_SPREAD)
    scale[unscaled] = (np.ptp(dense, axis=0) > 0) / spread
    if not is_new:
        model.weights[model.architecture.first_kernel][unscaled] = 0
