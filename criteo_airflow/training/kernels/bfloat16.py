"""A large layer's products in bfloat16, for CPUs that multiply twice as many of those as floats.

Only the factors are rounded. Weights, values and sums stay float32. Two neighbours in a sum share
the 32 bits of one lane, and are called a pair.
"""

from typing import Any

import numpy as np

from criteo_airflow.jit import inlined, kernel
from criteo_airflow.training.kernels.layout import Net, Scratch
from criteo_airflow.training.kernels.simd import (
    LANES,
    VECTOR,
    Floats,
    add_pair_products,
    add_to,
    address,
    full,
    load,
    pair_of,
    routine,
    store,
    transpose,
)

SQUARE = LANES * LANES


@inlined
def is_rounded(net: Net, layer: Any) -> bool:
    return len(net.paired) > 0 and layer.is_large != 0


@inlined
def _four_sums(sums: Any, factors: Any, at: int, vector: Any) -> Any:
    return (
        add_pair_products(sums[0], full(factors[at]), vector),
        add_pair_products(sums[1], full(factors[at + 1]), vector),
        add_pair_products(sums[2], full(factors[at + 2]), vector),
        add_pair_products(sums[3], full(factors[at + 3]), vector),
    )


@inlined
def _add_four(target: Floats, to: int, step: int, count: int, sums: Any) -> None:
    for n in range(4):
        if n < count:
            add_to(target, to + n * step, sums[n])


@routine
def _add_outer_products(
    target: Floats,
    to: int,
    step: int,
    count: int,
    left: Floats,
    start: int,
    right: Floats,
    first: int,
    depth: int,
) -> None:
    """Adds the sum of left[k, n] * right[k] to the target's vector n, for up to LANES of them.

    The instruction is slower than a float's, so it takes 16 running sums to keep it busy.
    """
    a = b = c = d = full(0), full(0), full(0), full(0)
    for k in range(depth):
        factors, vector = address(left, start + k * LANES), load(right, first + k * LANES)
        a, b = _four_sums(a, factors, 0, vector), _four_sums(b, factors, 4, vector)
        c, d = _four_sums(c, factors, 8, vector), _four_sums(d, factors, 12, vector)
    _add_four(target, to, step, count, a)
    _add_four(target, to + 4 * step, step, count - 4, b)
    _add_four(target, to + 8 * step, step, count - 8, c)
    _add_four(target, to + 12 * step, step, count - 12, d)


@routine
def _pair(source: Floats, start: int, step: int, count: int, target: Floats, to: int) -> None:
    """Pairs each of `count` vectors with the next, and an odd last one with 0."""
    for n in range(0, count, 2):
        second = load(source, start + (n + 1) * step) if n + 1 < count else full(0)
        store(target, to + n // 2 * LANES, pair_of(load(source, start + n * step), second))


@inlined
def _backward_weights(layer: Any) -> int:
    return layer.weights + layer.height * layer.bias // 2


@routine
def pair_strip(net: Net, layer: Any, row: int) -> None:
    """Rounds LANES rows of weights for both passes, each in the order in which it reads them."""
    start, to = layer.weights + row, layer.weights + row * layer.bias // 2
    _pair(net.transposed, start, layer.height, layer.input_width, net.paired, to)
    for column in range(0, layer.input_width, LANES):
        start = layer.weights + row * layer.stride + column
        to = _backward_weights(layer) + (column * layer.height + row * LANES) // 2
        _pair(net.weights, start, layer.stride, VECTOR, net.paired, to)


@kernel
def pair_weights(net: Net) -> None:
    for layer in net.layers:
        for row in range(0, layer.height if is_rounded(net, layer) else 0, LANES):
            pair_strip(net, layer, row)


@routine
def _add_product(
    net: Net,
    own: Scratch,
    weights: int,
    padded_depth: int,
    array: Floats,
    first: int,
    depth: int,
    to: int,
    width: int,
) -> None:
    zero = np.int64(0)
    _pair(array, first, VECTOR, depth, own.paired, zero)
    for row in range(0, width, LANES):
        _add_outer_products(
            array, to + row * LANES, VECTOR, width - row,
            net.paired, weights + row * padded_depth // 2, own.paired, zero, (depth + 1) // 2,
        )  # fmt: skip


@inlined
def add_outputs(net: Net, own: Scratch, layer: Any, block: int) -> None:
    _add_product(
        net, own, layer.weights, layer.bias, own.values,
        block + layer.inputs, layer.input_width, block + layer.output, layer.width,
    )  # fmt: skip


@inlined
def add_input_gradients(net: Net, own: Scratch, layer: Any, block: int) -> None:
    _add_product(
        net, own, _backward_weights(layer), layer.height, own.gradients,
        block + layer.output, layer.width, block + layer.inputs, layer.input_width,
    )  # fmt: skip


@routine
def _pair_rows(net: Net, own: Scratch, array: Floats, first: int, blocks: int, to: int) -> None:
    """Turns LANES values of a chunk into one vector for each pair of rows from two blocks."""
    for block in range(0, blocks, 2):
        for n in range(LANES):
            at = first + block * net.block_size + n * LANES
            _pair(array, at, net.block_size, min(blocks - block, 2), own.spare, n * LANES)
        transpose(own.spare, np.int64(0), VECTOR, own.paired, to + block // 2 * SQUARE, VECTOR)


@routine
def add_kernel_gradients(net: Net, own: Scratch, layer: Any, blocks: int, sums: Floats) -> None:
    depth, zero = (blocks + 1) // 2 * LANES, np.int64(0)
    for column in range(0, layer.input_width, LANES):
        first = layer.inputs + column * LANES
        _pair_rows(net, own, own.values, first, blocks, (column + LANES) * depth)
    for row in range(0, layer.width, LANES):
        _pair_rows(net, own, own.gradients, layer.output + row * LANES, blocks, zero)
        for column in range(0, layer.input_width, LANES):
            _add_outer_products(
                sums, layer.weights + row * layer.stride + column, layer.stride, layer.width - row,
                own.paired, zero, own.paired, (column + LANES) * depth, depth,
            )  # fmt: skip
