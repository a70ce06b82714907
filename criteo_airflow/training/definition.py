"""What a model's module says about the model."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

from criteo_airflow.manifests.hyperparameters import ModelConfig
from criteo_airflow.models import MODELS
from criteo_airflow.schema import Schema
from criteo_airflow.training.defaults import Tuning, default_tuning
from criteo_airflow.training.layers import Architecture


class Definition(NamedTuple):
    add_layers: Callable[[Architecture, ModelConfig], None]
    tuning: Callable[[int, Schema], Tuning] = default_tuning  # for so many training rows
    # Fields of the model config that no setting changes. Otherwise they follow from the rows.
    fixed_sizes: dict[str, Any] | None = None
    feature_spread: float = 0  # of the centres around which each feature's first vectors lie


def definition_of(name: str) -> Definition:
    return import_module(MODELS[name].module).DEFINITION
