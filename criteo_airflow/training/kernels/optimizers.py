"""The update of the network's weights, with the formulas and constants of Keras's optimisers."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from criteo_airflow.jit import inlined
from criteo_airflow.training.kernels.bfloat16 import is_rounded, pair_strip
from criteo_airflow.training.kernels.layout import Net
from criteo_airflow.training.kernels.simd import (
    LANES,
    Floats,
    absolute,
    full,
    load,
    routine,
    sqrt,
    store,
    transpose,
    where_positive,
)

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-7
TINY = 1e-30


class Optimizer(NamedTuple):
    """Its arrays are laid out as the weights are. Adagrad has no `means`, and SGD neither."""

    means: Floats
    squares: Floats
    gradients: Floats  # one after another for each share of the batch
    size: int  # of one share's
    shares: int
    strips: NDArray[np.int64]


@inlined
def _flushed(vector: Any) -> Any:
    """The moments of an unused weight decay to subnormal floats, which are slow on many CPUs."""
    return where_positive(absolute(vector) - full(TINY), vector)


@routine
def update_strip(net: Net, optimizer: Optimizer, strip: int, rate: float) -> None:
    """The shares' gradients are added in a fixed order, whichever threads made them."""
    layer, row = net.layers[optimizer.strips[strip, 0]], optimizer.strips[strip, 1]
    start = layer.weights + row * layer.stride
    for at in range(start, start + LANES * layer.stride, LANES):
        change = full(0)
        for share in range(optimizer.shares):
            change += load(optimizer.gradients, share * optimizer.size + at)
        if len(optimizer.squares):
            squares = load(optimizer.squares, at)
            if len(optimizer.means):
                squares = _flushed(squares + (change * change - squares) * full(1 - BETA_2))
                mean = load(optimizer.means, at)
                change = _flushed(mean + (change - mean) * full(1 - BETA_1))
                store(optimizer.means, at, change)
            else:
                squares += change * change
            store(optimizer.squares, at, squares)
            change = change / (sqrt(squares) + full(EPSILON))
        store(net.weights, at, load(net.weights, at) - full(rate) * change)
    for column in range(0, layer.stride, LANES):
        to = layer.weights + column * layer.height + row
        transpose(net.weights, start + column, layer.stride, net.transposed, to, layer.height)
    if is_rounded(net, layer):
        pair_strip(net, layer, row)
