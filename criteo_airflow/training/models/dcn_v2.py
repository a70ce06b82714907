"""DCN-v2, with the arithmetic of the Model Garden's: one full cross layer, or some of low rank."""

from criteo_airflow.manifests.hyperparameters import ModelConfig
from criteo_airflow.training.definition import Definition
from criteo_airflow.training.layers import Architecture, Cross, Dense, Names


def add_layers(net: Architecture, config: ModelConfig) -> None:
    first = net.add_bottom_mlp(config)
    if config.interaction == "cross":
        width = net.width_of(first)
        net.add(Dense("cross/0", first, "cross/0", False, True, "truncated_normal"), width)
        net.add(Cross("mixed", first, first, "cross/0"), width)
    else:
        _add_low_rank_crosses(net, config, first)
    net.add_top_mlp(config)


def _add_low_rank_crosses(net: Architecture, config: ModelConfig, first: Names) -> None:
    width, inputs = net.width_of(first), first
    initializers = config.dcn_kernel_initializer, config.dcn_bias_initializer
    for n in range(config.dcn_num_layers):
        down, up = f"cross_down/{n}", f"cross_up/{n}"
        net.add(Dense(down, inputs, down, False, False, *initializers), config.dcn_low_rank_dim)
        net.add(Dense(up, (down,), up, False, config.dcn_use_bias, *initializers), width)
        output = "mixed" if n == config.dcn_num_layers - 1 else f"crossed/{n}"
        inputs = net.add(Cross(output, inputs, first, up), width)


DEFINITION = Definition(add_layers)
