"""A model is described once, as a list of layers. The kernels and TensorFlow both run that list.

A layer reads named values, joined in the order given, and makes one more. The network starts from
"dense" and "embeddings" and ends in "logit".
"""

from dataclasses import dataclass

from criteo_airflow.manifests.hyperparameters import Initializer, ModelConfig
from criteo_airflow.schema import Schema

# A number is scaled, cut off here, and then passed through asinh, which tames heavy tails.
MAX_DEVIATIONS = 1000.0

Names = tuple[str, ...]


@dataclass(frozen=True)
class Dense:
    """inputs @ kernel + bias"""

    output: str
    inputs: Names
    name: str  # of its weights
    relu: bool = False
    has_bias: bool = True
    kernel_initializer: Initializer = "glorot_uniform"
    bias_initializer: Initializer = "zeros"
    is_learnt: bool = True


@dataclass(frozen=True)
class Pairs:
    """The dot product of each vector in the inputs with each one before it."""

    output: str
    inputs: Names


@dataclass(frozen=True)
class Cross:
    """inputs + first * factors"""

    output: str
    inputs: Names
    first: Names
    factors: str


Layer = Dense | Pairs | Cross


class Architecture:
    """A model's module adds its layers. Only the first may read "dense", and nothing else."""

    def __init__(self, dimension: int, features: int, dense_columns: int, schema: Schema) -> None:
        self.dimension, self.features, self.dense_columns = dimension, features, dense_columns
        numbers = [n for n, each in enumerate(schema.dense) if each.type == "number"]
        # For each number's column, the column that says whether it is missing.
        self.missing_columns = {column: len(schema.dense) + n for n, column in enumerate(numbers)}
        self.layers: list[Layer] = []
        # Without dense columns, "dense" is the constant 1. Values that are read together are
        # neighbours here, so the kernels never copy to join them. Others follow as they are added.
        self.widths = {
            "dense": max(dense_columns, 1),
            "embeddings": features * dimension,
            "bottom": 0,
            "mixed": 0,
        }

    @property
    def dense_layers(self) -> list[Dense]:
        return [layer for layer in self.layers if isinstance(layer, Dense)]

    @property
    def first_kernel(self) -> str:
        """The name of the weights that have a row for each dense column."""
        return f"{self.dense_layers[0].name}/kernel"

    def width_of(self, names: Names) -> int:
        return sum(self.widths[name] for name in names)

    def add(self, layer: Layer, width: int) -> Names:
        order = list(self.widths)
        if tuple(order[order.index(layer.inputs[0]) :][: len(layer.inputs)]) != layer.inputs:
            raise ValueError(f"{layer.output} joins {layer.inputs}, not neighbours in {order}.")
        if ("dense" in layer.inputs) if self.layers else (layer.inputs != ("dense",)):
            raise ValueError('The first layer, and no other, must read "dense" alone.')
        self.layers.append(layer)
        self.widths[layer.output] = width
        return (layer.output,)

    def add_bottom_mlp(self, config: ModelConfig) -> Names:
        """Returns the embeddings and its output, which the next layer mixes."""
        self._add_stack("bottom", ("dense",), config.bottom_mlp, "bottom")
        return "embeddings", "bottom"

    def add_top_mlp(self, config: ModelConfig) -> None:
        """It reads "mixed"."""
        inputs = ("bottom", "mixed") if config.concat_dense or not self.features else ("mixed",)
        self._add_stack("top", inputs, config.top_mlp, "logit")

    def _add_stack(self, stack: str, inputs: Names, widths: list[int], last: str) -> None:
        for n, width in enumerate(widths):
            output = last if n == len(widths) - 1 else f"{stack}/{n}"
            inputs = self.add(Dense(output, inputs, f"{stack}/{n}", output != "logit"), width)
