"""The hyperparameters that apply when nothing else chooses them."""

import math
from typing import Any, NamedTuple

from criteo_airflow.schema import Schema

SMALL_ROWS, LARGE_ROWS = 50_000, 50_000_000

# Peak rates by optimiser. A table's optimiser must touch only the rows of a batch: Adam's
# moments would make every step as slow as the tables are large.
EMBEDDING_RATES = {"Adagrad": 0.08, "SGD": 1.0}
SMALL_ADAGRAD_RATE = 0.16
DENSE_RATES = {"Adam": 0.003, "Adagrad": 0.05, "SGD": 0.1}


class Tuning(NamedTuple):
    batch_size: int
    embedding_rates: dict[str, float]  # by optimiser, of which the first is the default
    dense_rates: dict[str, float]
    epochs: int = 1
    # Adagrad takes each id to have seen so much in squared errors already, which damps rare ones.
    first_squares: float = 0


def default_tuning(rows: int, schema: Schema) -> Tuning:
    """The rates suit Criteo's rows. Small logs of other kinds underfit at Adagrad's."""
    is_small = rows < SMALL_ROWS and not schema.is_criteo
    rates = EMBEDDING_RATES | {"Adagrad": SMALL_ADAGRAD_RATE} if is_small else EMBEDDING_RATES
    return Tuning(default_batch_size(rows), rates, DENSE_RATES)


def default_batch_size(rows: int) -> int:
    """A power of two near the square root of the rows: small sets need steps, large ones speed."""
    return min(max(2 ** round(math.log2(max(rows, 1)) / 2), 32), 16_384)


def default_layers(rows: int) -> dict[str, Any]:
    if rows < LARGE_ROWS:
        return {"embedding_dim": 16, "bottom_mlp": [64, 16], "top_mlp": [128, 64, 1]}
    return {"embedding_dim": 32, "bottom_mlp": [256, 128, 32], "top_mlp": [512, 256, 1]}
