"""Logistic regression on one-hot ids and the dense columns: the baseline that others must beat."""

import math

from criteo_airflow.manifests.hyperparameters import ModelConfig
from criteo_airflow.schema import Schema
from criteo_airflow.training.defaults import Tuning, default_tuning
from criteo_airflow.training.definition import Definition
from criteo_airflow.training.layers import Architecture, Dense

# Small sets are repeated until about so many rows have been seen.
ENOUGH_ROWS, MOST_EPOCHS = 3_000_000, 8


def add_layers(net: Architecture, config: ModelConfig) -> None:
    """An id's weight is an embedding of length 1, so the last layer only adds up."""
    net.add(Dense("bottom", ("dense",), "bottom/0", kernel_initializer="zeros"), 1)
    terms = "embeddings", "bottom"
    net.add(Dense("logit", terms, "top/0", kernel_initializer="ones", is_learnt=False), 1)


def tuning(rows: int, schema: Schema) -> Tuning:
    """Rare ids take small steps and stop early, which shrinks them as an L2 penalty would."""
    usual, epochs = default_tuning(rows, schema), min(math.ceil(ENOUGH_ROWS / rows), MOST_EPOCHS)
    return usual._replace(
        embedding_rates=usual.embedding_rates | {"Adagrad": round(0.32 / math.sqrt(epochs), 2)},
        dense_rates=usual.dense_rates | {"Adam": 0.01},
        epochs=epochs,
        first_squares=32,
    )


DEFINITION = Definition(add_layers, tuning, {"embedding_dim": 1, "bottom_mlp": [1], "top_mlp": [1]})
