"""A model's weights and its predictions. They need no TensorFlow, which is slow to import."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from criteo_airflow.manifests.hyperparameters import ModelConfig
from criteo_airflow.schema import CRITEO, Batch, Schema
from criteo_airflow.training.definition import definition_of
from criteo_airflow.training.kernels import steps
from criteo_airflow.training.kernels.layout import CHUNK_ROWS, Layout, Net
from criteo_airflow.training.kernels.simd import Floats, aligned_zeros
from criteo_airflow.training.layers import Architecture
from criteo_airflow.training.tables import Tables
from criteo_airflow.training.threads import run_on_threads

if TYPE_CHECKING:
    from criteo_airflow.training.network import Network


class Model:
    def __init__(
        self,
        config: ModelConfig,
        vocab_sizes: list[int],
        dense_columns: int,
        schema: Schema = CRITEO,
        threads: int = 1,
    ) -> None:
        self.schema, self.threads = schema, threads
        lengths = [each.max_length for each in schema.categorical]
        self.tables = Tables(vocab_sizes, config.embedding_dim, lengths)
        self.architecture = Architecture(
            config.embedding_dim, len(vocab_sizes), dense_columns, schema
        )
        definition_of(config.name).add_layers(self.architecture, config)
        self.layout = Layout(self.architecture)
        self._flat = aligned_zeros(self.layout.size)
        self.weights = self.layout.named(self._flat)
        self.dense_mean = np.zeros(dense_columns, np.float32)
        self.dense_scale = np.ones(dense_columns, np.float32)

    @property
    def network_tensors(self) -> dict[str, Floats]:
        return {"dense_mean": self.dense_mean, "dense_scale": self.dense_scale, **self.weights}

    @property
    def tensors(self) -> dict[str, Floats]:
        """Views of everything that the model has learnt, by name."""
        tables = {f"embeddings/{n}": table for n, table in enumerate(self.tables.by_feature)}
        return self.network_tensors | tables

    def net(self) -> Net:
        return self.layout.net(self._flat, self.dense_mean, self.dense_scale)

    @cached_property
    def network(self) -> "Network":
        """A copy in TensorFlow of everything after the lookup, for once training has ended."""
        from criteo_airflow.training.network import Network

        return Network(self.architecture, self.network_tensors)

    def predict(self, batch: Batch) -> Floats:
        logits = np.empty(len(batch.dense), np.float32)
        inputs = np.ascontiguousarray(batch.dense), np.ascontiguousarray(batch.ids)
        own = [
            (self.tables.lookups(CHUNK_ROWS), self.layout.scratch()) for _ in range(self.threads)
        ]
        run_on_threads(steps.predict, self.net(), self.tables.arrays(), *inputs, logits, own=own)
        with np.errstate(over="ignore"):
            return 1 / (1 + np.exp(-logits))
