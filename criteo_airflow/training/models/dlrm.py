"""DLRM, with the arithmetic of the Model Garden's: the dot products of all pairs of features."""

from criteo_airflow.manifests.hyperparameters import ModelConfig
from criteo_airflow.training.definition import Definition
from criteo_airflow.training.layers import Architecture, Pairs


def add_layers(net: Architecture, config: ModelConfig) -> None:
    vectors = net.add_bottom_mlp(config)
    net.add(Pairs("mixed", vectors), net.features * (net.features + 1) // 2)
    net.add_top_mlp(config)


# Products of tiny vectors carry no gradient. Around a centre per feature, they are linear in each
# id's vector from the first step on.
DEFINITION = Definition(add_layers, feature_spread=0.25)
