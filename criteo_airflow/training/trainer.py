"""The optimisers' state, and training steps on the CPU."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from criteo_airflow.manifests.hyperparameters import Hyperparameters
from criteo_airflow.schema import Batch
from criteo_airflow.training.kernels import bfloat16, steps
from criteo_airflow.training.kernels.layout import CHUNK_ROWS
from criteo_airflow.training.kernels.optimizers import BETA_1, BETA_2, Optimizer
from criteo_airflow.training.kernels.simd import HAS_BFLOAT16, aligned_zeros
from criteo_airflow.training.model import Model
from criteo_airflow.training.threads import run_on_threads

FIRST_DENSE_ACCUMULATOR = 0.1  # as in Keras
SLOTS = {"Adam": ("m", "v"), "Adagrad": ("accumulator",), "SGD": ()}


class Group(NamedTuple):
    """The batches of consecutive steps."""

    first_step: int
    rows: Batch
    starts: NDArray[np.int64]  # each step's first row, and the end

    @classmethod
    def of(cls, first_step: int, batches: Sequence[Batch]) -> "Group":
        starts = np.array([*accumulate((len(each.labels) for each in batches), initial=0)])
        return cls(first_step, Batch(*map(np.concatenate, zip(*batches, strict=True))), starts)


class Optimizers:
    """The state of the network's optimiser and of the tables'."""

    def __init__(self, model: Model, chosen: Hyperparameters) -> None:
        self.model, self.chosen = model, chosen
        self.iterations = np.zeros((), np.int64)  # goes on counting after a warm start
        size = model.layout.size
        self._slots = {slot: aligned_zeros(size) for slot in SLOTS[chosen.dense_optimizer]}
        if "accumulator" in self._slots:
            self._slots["accumulator"].fill(FIRST_DENSE_ACCUMULATOR)
        self.accumulators = None
        if chosen.embedding_optimizer == "Adagrad":
            self.accumulators = model.tables.zeros()
            self.accumulators.fill(chosen.first_accumulator)
        # An update has a few tasks per thread, however few features there are.
        wanted = math.ceil(4 * model.threads / max(len(model.tables.sizes), 1))
        self.table_parts = 1 << (wanted - 1).bit_length() if model.threads > 1 else 1

    @property
    def tensors(self) -> dict[str, NDArray[Any]]:
        """Views of the model's tensors and of this state, by name."""
        tensors: dict[str, NDArray[Any]] = {"optimizer/iterations": self.iterations}
        for slot, flat in self._slots.items():
            named = self.model.layout.named(flat)
            tensors |= {f"{name}/{slot}": view for name, view in named.items()}
        if self.accumulators is not None:
            by_feature = enumerate(self.model.tables.split(self.accumulators))
            tensors |= {f"embeddings/{n}/accumulator": rows for n, rows in by_feature}
        return self.model.tensors | tensors

    def for_network(self, shares: int) -> Optimizer:
        layout, slots, none = self.model.layout, self._slots, np.zeros(0, np.float32)
        squares = slots.get("v", slots.get("accumulator", none))
        gradients = aligned_zeros(shares * layout.size)
        return Optimizer(
            slots.get("m", none), squares, gradients, layout.size, shares, layout.strips()
        )

    def take_rates(self, group: Group) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The network's and the tables' rate in each step. The steps then count as taken."""
        count, chosen = len(group.starts) - 1, self.chosen
        dense, tables = (
            np.array([schedule.rate_at(group.first_step + n) for n in range(count)], np.float64)
            for schedule in (chosen.dense_schedule, chosen.embedding_schedule)
        )
        if chosen.dense_optimizer == "Adam":
            taken = self.iterations + np.arange(1, count + 1)
            dense *= np.sqrt(1 - BETA_2**taken) / (1 - BETA_1**taken)
        self.iterations += count
        return dense, tables


class CpuTrainer:
    def __init__(self, optimizers: Optimizers) -> None:
        self._optimizers, model = optimizers, optimizers.model
        batch_size = optimizers.chosen.batch_size
        threads = min(model.threads, math.ceil(batch_size / CHUNK_ROWS))
        self._network_state = optimizers.for_network(threads)
        rounds = HAS_BFLOAT16 and model.layout.layers["is_large"].any()
        self._paired = aligned_zeros(model.layout.size) if rounds else np.zeros(0, np.float32)
        self._lookups = model.tables.lookups(batch_size)
        self._own = [
            (model.layout.scratch(), model.tables.sums(batch_size)) for _ in range(threads)
        ]

    def learn(self, group: Group) -> NDArray[np.float64]:
        """Takes the group's steps, and returns the sum of the rows' losses in each."""
        optimizers = self._optimizers
        model, chosen = optimizers.model, optimizers.chosen
        losses = np.zeros((len(group.starts) - 1, len(self._own)))
        plan = steps.Steps(
            *(group.starts, *optimizers.take_rates(group), losses),
            *(
                chosen.batch_size,
                float(chosen.label_smoothing),
                chosen.logit_offset,
                optimizers.table_parts,
            ),
        )
        net = model.net()._replace(paired=self._paired)
        if len(self._paired):
            bfloat16.pair_weights(net)
        arrays = net, model.tables.arrays(optimizers.accumulators), self._network_state
        run_on_threads(steps.train, *arrays, self._lookups, group.rows, plan, own=self._own)
        return losses.sum(axis=1)
