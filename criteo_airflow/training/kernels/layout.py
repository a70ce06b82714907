"""Where the kernels find a network's layers, values and weights."""

from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from criteo_airflow.training.kernels.simd import LANES, Floats, Indexes, aligned_zeros, padded
from criteo_airflow.training.layers import Architecture, Cross, Dense, Pairs

# Rows pass through the layers in blocks of LANES, in which each value is one vector. The weights'
# gradients are taken for a chunk of blocks at once, while its values are still in the cache.
CHUNK_ROWS = 4 * LANES
# A layer with this many weights is worth the conversions that bfloat16 takes.
LARGE_LAYER = 8_192
DENSE, PAIRS, CROSS = range(3)
# Places are in floats, within a block or within the weights. Widths are in values.
LAYER = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("kind", "inputs", "input_width", "output", "width"),
            *("weights", "height", "stride", "bias", "relu", "has_bias"),  # of a dense layer
            "is_large",
            *("first", "factors"),  # of a cross
        )
    ]
)


class Net(NamedTuple):
    layers: NDArray[Any]
    weights: Floats
    transposed: Floats  # each matrix of `weights`, so that both passes read theirs in order
    paired: Floats  # the large ones in bfloat16. If it is empty, nothing is rounded.
    dense_mean: Floats
    dense_scale: Floats
    missing_columns: NDArray[np.int64]  # -1 where the column is not a number
    dimension: int
    embeddings: int  # their place. The dense columns come first.
    logit: int
    block_size: int
    counting: Indexes  # 0, 1, 2 and so on, up to the widest layer


class Scratch(NamedTuple):
    """A thread's own memory for a chunk of rows."""

    values: Floats
    gradients: Floats
    spare: Floats
    paired: Floats
    active: Indexes


class Layout:
    """A dense layer is a matrix: a row per output with its kernel and bias, in whole vectors."""

    def __init__(self, architecture: Architecture) -> None:
        self._architecture, widths = architecture, architecture.widths
        *starts, end = accumulate((LANES * each for each in widths.values()), initial=0)
        self._places = places = dict(zip(widths, starts, strict=True))
        self.block_size = end + LANES * LANES  # transposing may reach past the last value
        self.layers = np.zeros(len(architecture.layers), LAYER)
        self.size = 0  # of all weights
        self._matrices: dict[str, Any] = {}
        for layer, record in zip(architecture.layers, self.layers, strict=True):
            inputs, width = architecture.width_of(layer.inputs), widths[layer.output]
            record["inputs"], record["input_width"] = places[layer.inputs[0]], inputs
            record["output"], record["width"] = places[layer.output], width
            match layer:
                case Dense():
                    record["kind"], record["weights"] = DENSE, self.size
                    record["height"], record["bias"] = padded(width), padded(inputs)
                    record["stride"] = padded(inputs) + LANES
                    record["relu"], record["has_bias"] = layer.relu, layer.has_bias
                    record["is_large"] = inputs * width >= LARGE_LAYER
                    self._matrices[layer.name] = record
                    self.size += int(record["height"] * record["stride"])
                case Pairs():
                    record["kind"] = PAIRS
                case Cross():
                    record["kind"] = CROSS
                    record["first"], record["factors"] = (
                        places[layer.first[0]],
                        places[layer.factors],
                    )

    def named(self, flat: Floats) -> dict[str, Floats]:
        """Views of each kernel and bias, in an array that is laid out as the weights are."""
        views = {}
        for name, layer in self._matrices.items():
            matrix = _matrix(flat, layer)[: layer["width"]].T
            views[f"{name}/kernel"] = matrix[: layer["input_width"]]
            if layer["has_bias"]:
                views[f"{name}/bias"] = matrix[layer["bias"]]
        return views

    def net(self, weights: Floats, dense_mean: Floats, dense_scale: Floats) -> Net:
        architecture, transposed = self._architecture, aligned_zeros(self.size)
        for layer in self._matrices.values():
            _matrix(transposed, layer).reshape(layer["stride"], -1)[:] = _matrix(weights, layer).T
        missing = [architecture.missing_columns.get(n, -1) for n in range(len(dense_mean))]
        return Net(
            *(self.layers, weights, transposed, np.zeros(0, np.float32), dense_mean, dense_scale),
            np.array(missing, np.int64),
            architecture.dimension,
            *(self._places["embeddings"], self._places["logit"], self.block_size),
            np.arange(self.block_size // LANES),
        )

    def scratch(self) -> Scratch:
        size = CHUNK_ROWS // LANES * self.block_size
        spare = LANES * max(CHUNK_ROWS, self._architecture.features + 1)
        active = np.arange(self.block_size // LANES)
        paired = CHUNK_ROWS // 2 * (len(active) + LANES)
        values, gradients = aligned_zeros(size), aligned_zeros(size)
        return Scratch(values, gradients, aligned_zeros(spare), aligned_zeros(paired), active)

    def strips(self) -> NDArray[np.int64]:
        """The layer and first row of every LANES rows of weights. Each is updated on its own."""
        return np.array(
            [
                (n, row)
                for n, layer in enumerate(self._architecture.layers)
                if isinstance(layer, Dense) and layer.is_learnt
                for row in range(0, self.layers[n]["height"], LANES)
            ]
        )


def _matrix(flat: Floats, layer: Any) -> Floats:
    size = layer["height"] * layer["stride"]
    return flat[layer["weights"] :][:size].reshape(-1, layer["stride"])
