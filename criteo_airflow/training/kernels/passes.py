"""The layers, forward and backward, for one block of rows. Each value is a vector over the rows."""

import math
from typing import Any

import numpy as np

from criteo_airflow.training.kernels import bfloat16
from criteo_airflow.training.kernels.layout import CROSS, DENSE, Net, Scratch
from criteo_airflow.training.kernels.products import add_lane_products, add_matrix_product
from criteo_airflow.training.kernels.simd import (
    LANES,
    ONE,
    VECTOR,
    Floats,
    Indexes,
    add_to,
    full,
    is_zero,
    lane_of,
    load,
    routine,
    store,
    transpose,
    where_positive,
)
from criteo_airflow.training.layers import MAX_DEVIATIONS


@routine
def clear(array: Floats, start: int, count: int) -> None:
    for at in range(start, start + count, LANES):
        store(array, at, full(0))


@routine
def _find_active(
    net: Net, array: Floats, start: int, count: int, blocks: int, found: Indexes
) -> int:
    """Lists the values that are not 0 in all rows. Around a ReLU many are, and can be skipped."""
    size = 0
    for n in range(count):
        found[size], is_active = n, False
        for block in range(blocks):
            is_active |= not is_zero(load(array, start + block * net.block_size + n * LANES))
        size += is_active
    return size


@routine
def scale_dense(net: Net, dense: Floats, first: int, rows: int, values: Floats, block: int) -> None:
    store(values, block, full(1))
    for column in range(dense.shape[1]):
        mean, scale = net.dense_mean[column], net.dense_scale[column]
        missing = net.missing_columns[column]
        for row in range(rows):
            value = (dense[first + row, column] - mean) * scale
            if missing >= 0:
                size = np.float32(min(abs(value), MAX_DEVIATIONS))
                value = math.copysign(
                    math.log(size + math.sqrt(size * size + np.float32(1))), value
                )
                value *= np.float32(1) - dense[first + row, missing]
            values[block + column * LANES + row] = value


@routine
def forward(net: Net, own: Scratch, block: int) -> None:
    values = own.values
    for layer in net.layers:
        inputs, output = block + layer.inputs, block + layer.output
        depth, width = layer.input_width, layer.width
        if layer.kind == DENSE:
            for n in range(width):
                bias = net.weights[layer.weights + n * layer.stride + layer.bias]
                store(values, output + n * LANES, full(bias))
            if bfloat16.is_rounded(net, layer):
                bfloat16.add_outputs(net, own, layer, block)
            else:
                active = own.active[: _find_active(net, values, inputs, depth, ONE, own.active)]
                add_matrix_product(
                    values, output, VECTOR, net.weights, layer.weights, layer.stride,
                    net.counting[:width], values, inputs, active, ONE, ONE,
                )  # fmt: skip
            if layer.relu:
                for at in range(output, output + width * LANES, LANES):
                    store(values, at, where_positive(load(values, at), load(values, at)))
        elif layer.kind == CROSS:
            first, factors = block + layer.first, block + layer.factors
            for at in range(0, width * LANES, LANES):
                product = load(values, first + at) * load(values, factors + at)
                store(values, output + at, load(values, inputs + at) + product)
        else:
            clear(values, output, width * LANES)
            size, step = net.dimension, net.dimension * LANES
            for n in range(1, depth // size):
                row = inputs + n * step
                add_lane_products(
                    values, output, n, values, row, size, values, inputs, step, VECTOR
                )
                output += n * LANES


@routine
def backward(net: Net, own: Scratch, block: int) -> None:
    """From the logit's gradient to those of all other values, which must start at 0."""
    values, gradients, spare = own.values, own.gradients, own.spare
    for number in range(len(net.layers) - 1, -1, -1):
        layer = net.layers[number]
        inputs, output = block + layer.inputs, block + layer.output
        height, width = layer.input_width, layer.width
        if layer.kind == DENSE:
            if layer.relu:
                for at in range(output, output + width * LANES, LANES):
                    store(gradients, at, where_positive(load(values, at), load(gradients, at)))
            if bfloat16.is_rounded(net, layer):
                bfloat16.add_input_gradients(net, own, layer, block)
            elif number:  # the dense columns need no gradient
                active = own.active[: _find_active(net, gradients, output, width, ONE, own.active)]
                add_matrix_product(
                    gradients, inputs, VECTOR, net.transposed, layer.weights, layer.height,
                    net.counting[:height], gradients, output, active, ONE, ONE,
                )  # fmt: skip
        elif layer.kind == CROSS:
            first, factors = block + layer.first, block + layer.factors
            for at in range(0, width * LANES, LANES):
                gradient = load(gradients, output + at)
                add_to(gradients, inputs + at, gradient)
                add_to(gradients, first + at, gradient * load(values, factors + at))
                add_to(gradients, factors + at, gradient * load(values, first + at))
        else:
            size, step = net.dimension, net.dimension * LANES
            count = height // size
            for n in range(count):
                for other in range(count):
                    later = max(n, other)
                    pair = output + (later * (later - 1) // 2 + min(n, other)) * LANES
                    store(spare, other * LANES, load(gradients, pair))
                store(spare, n * LANES, full(0))
                add_lane_products(
                    gradients, inputs + n * step, size, spare, np.int64(0), count,
                    values, inputs, VECTOR, step,
                )  # fmt: skip


@routine
def _add_kernel_gradients(
    net: Net, own: Scratch, layer: Any, active: Indexes, blocks: int, sums: Floats
) -> None:
    for column in range(0, layer.input_width, LANES):
        for block in range(blocks):
            at = block * net.block_size + layer.inputs + column * LANES
            transpose(own.values, at, VECTOR, own.spare, block * LANES * LANES, VECTOR)
        add_matrix_product(
            sums, layer.weights + column, layer.stride, own.gradients, layer.output, VECTOR,
            active, own.spare, np.int64(0), net.counting[:LANES], blocks, net.block_size,
        )  # fmt: skip


@routine
def add_weight_gradients(net: Net, own: Scratch, blocks: int, sums: Floats) -> None:
    """For all blocks of a chunk. `sums` is laid out as the weights are."""
    for layer in net.layers:
        if layer.kind != DENSE:
            continue
        count = _find_active(net, own.gradients, layer.output, layer.width, blocks, own.active)
        active = own.active[:count]
        if bfloat16.is_rounded(net, layer):
            bfloat16.add_kernel_gradients(net, own, layer, blocks, sums)
        else:
            _add_kernel_gradients(net, own, layer, active, blocks, sums)
        for n in active[: count if layer.has_bias else 0]:
            total, bias = full(0), np.float32(0)
            for block in range(blocks):
                total += load(own.gradients, block * net.block_size + layer.output + n * LANES)
            for lane in range(LANES):
                bias += lane_of(total, lane)
            sums[layer.weights + n * layer.stride + layer.bias] += bias
