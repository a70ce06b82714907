"""What each thread runs: many steps in one call, so that Python has no part in a step.

Threads take numbered tasks from a counter. A task's result does not depend on who runs it, and
it waits only for tasks with lower numbers, so a thread that starts late holds up nobody.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from criteo_airflow.jit import inlined, kernel
from criteo_airflow.schema import Batch
from criteo_airflow.training.kernels.embeddings import (
    Ids,
    Lookups,
    Sums,
    TableArrays,
    look_up,
    update_table,
)
from criteo_airflow.training.kernels.layout import CHUNK_ROWS, Net, Scratch
from criteo_airflow.training.kernels.optimizers import Optimizer, update_strip
from criteo_airflow.training.kernels.passes import (
    add_weight_gradients,
    backward,
    clear,
    forward,
    scale_dense,
)
from criteo_airflow.training.kernels.simd import (
    LANES,
    VECTOR,
    Floats,
    count_of,
    increment,
    routine,
    transpose,
)

Counters = NDArray[np.int64]
TAKEN, DONE, COUNTERS = 0, 16, 32  # each on cache lines of its own
# A wait is usually over in microseconds. After that, the core is left to whoever is late.
SPINS, SLEEP_MICROSECONDS = 50_000, 20
_usleep: Any = types.ExternalFunction("usleep", types.int32(types.uint32))


class Steps(NamedTuple):
    starts: NDArray[np.int64]  # each step's first row, and the end
    dense_rates: NDArray[np.float64]
    table_rates: NDArray[np.float64]
    losses: NDArray[np.float64]  # [step, share], summed over the rows
    batch_size: int
    label_smoothing: float
    logit_offset: float
    table_parts: int


@routine
def _forward_block(
    net: Net,
    dense: Floats,
    first: int,
    rows: int,
    found: Lookups,
    at: int,
    own: Scratch,
    block: int,
) -> None:
    scale_dense(net, dense, first, rows, own.values, block)
    capacity, stride = found.ids.shape[1], found.stride
    for feature in range(len(found.vectors) // (capacity * stride)):
        # Where the dimension ends within a vector, the next feature overwrites the rest.
        for n in range(0, net.dimension, LANES):
            to = block + net.embeddings + (feature * net.dimension + n) * LANES
            source = (feature * capacity + at) * stride + n
            transpose(found.vectors, source, stride, own.values, to, VECTOR)
    forward(net, own, block)


@routine
def _backward_block(net: Net, found: Lookups, at: int, own: Scratch, block: int) -> None:
    backward(net, own, block)
    capacity, stride = found.ids.shape[1], found.stride
    for feature in range(len(found.vectors) // (capacity * stride)):
        for n in range(0, net.dimension, LANES):
            source = block + net.embeddings + (feature * net.dimension + n) * LANES
            to = (feature * capacity + at) * stride + n
            transpose(own.gradients, source, VECTOR, found.vectors, to, stride)


@inlined
def _wait_for(counters: Counters, tasks: int) -> None:
    spins = 0
    while count_of(counters, DONE) < tasks:
        spins += 1
        if spins > SPINS:
            _usleep(SLEEP_MICROSECONDS)


@kernel
def train(
    counters: Counters,
    net: Net,
    tables: TableArrays,
    optimizer: Optimizer,
    found: Lookups,
    batch: Batch,
    steps: Steps,
    own: Scratch,
    sums: Sums,
) -> None:
    """A step's tasks are the shares of its rows and, once those are done, the updates."""
    shares, table_tasks = optimizer.shares, len(tables.offsets) * steps.table_parts
    tasks = shares + table_tasks + len(optimizer.strips)
    while True:
        number = increment(counters, TAKEN)
        if number >= tasks * len(steps.losses):
            return
        step, task = number // tasks, number % tasks
        first, rows = steps.starts[step], steps.starts[step + 1] - steps.starts[step]
        _wait_for(counters, step * tasks + (shares if task >= shares else 0))
        if task >= shares + table_tasks:
            update_strip(net, optimizer, task - shares - table_tasks, steps.dense_rates[step])
        elif task >= shares:
            rate = steps.table_rates[step]
            update_table(tables, found, rows, task - shares, steps.table_parts, rate, sums)
        else:
            total = optimizer.gradients[task * optimizer.size :]
            clear(total, np.int64(0), optimizer.size)
            blocks, loss = (rows + LANES - 1) // LANES, 0.0
            end = min(blocks * (task + 1) // shares * LANES, rows)
            for chunk in range(blocks * task // shares * LANES, end, CHUNK_ROWS):
                count = min(CHUNK_ROWS, end - chunk)
                look_up(tables, batch.ids, first + chunk, count, found, chunk)
                for at in range(chunk, chunk + count, LANES):
                    block, lanes = (at - chunk) // LANES * net.block_size, min(LANES, end - at)
                    _forward_block(net, batch.dense, first + at, lanes, found, at, own, block)
                    clear(own.gradients, block, net.block_size)
                    for lane in range(lanes):
                        logit = own.values[block + net.logit + lane] + steps.logit_offset
                        label = batch.labels[first + at + lane]
                        target = label + steps.label_smoothing * (0.5 - label)
                        odds = math.exp(-abs(logit))
                        loss += max(logit, 0) + math.log(1 + odds) - target * logit
                        error = (1 if logit > 0 else odds) / (1 + odds) - target
                        own.gradients[block + net.logit + lane] = error / steps.batch_size
                    _backward_block(net, found, at, own, block)
                filled = (count + LANES - 1) // LANES
                add_weight_gradients(net, own, filled, total)
            steps.losses[step, task] = loss
        increment(counters, DONE)


@kernel
def predict(
    counters: Counters,
    net: Net,
    tables: TableArrays,
    dense: Floats,
    ids: Ids,
    logits: Floats,
    found: Lookups,
    own: Scratch,
) -> None:
    """`found` is the thread's own too."""
    zero = np.int64(0)
    while True:
        first = increment(counters, TAKEN) * CHUNK_ROWS
        if first >= len(logits):
            return
        count = min(CHUNK_ROWS, len(logits) - first)
        look_up(tables, ids, first, count, found, zero)
        for at in range(0, count, LANES):
            lanes = min(LANES, count - at)
            _forward_block(net, dense, first + at, lanes, found, at, own, zero)
            for lane in range(lanes):
                logits[first + at + lane] = own.values[net.logit + lane]


# The host's parts of a step whose network runs on a GPU.


@kernel
def look_up_all(counters: Counters, tables: TableArrays, ids: Ids, found: Lookups) -> None:
    while True:
        first = increment(counters, TAKEN) * CHUNK_ROWS
        if first >= len(ids):
            return
        look_up(tables, ids, first, min(CHUNK_ROWS, len(ids) - first), found, first)


@kernel
def update_tables(
    counters: Counters,
    tables: TableArrays,
    found: Lookups,
    rows: int,
    parts: int,
    rate: float,
    sums: Sums,
) -> None:
    while True:
        task = increment(counters, TAKEN)
        if task >= len(tables.offsets) * parts:
            return
        update_table(tables, found, rows, task, parts, rate, sums)


@kernel
def update_weights(counters: Counters, net: Net, optimizer: Optimizer, rate: float) -> None:
    while True:
        strip = increment(counters, TAKEN)
        if strip >= len(optimizer.strips):
            return
        update_strip(net, optimizer, strip, rate)
