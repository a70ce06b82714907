"""A data set's Model Garden YAML, which the stock ranking trainer takes as it is."""

import math
from collections.abc import Mapping
from typing import Any

import yaml

from criteo_airflow.manifests.dataset import DatasetManifest
from criteo_airflow.storage.store import Store
from criteo_airflow.training.defaults import default_batch_size, default_layers

# A Model Garden configuration by dotted keys, such as "task.model.top_mlp".
GardenConfig = dict[str, Any]

EMBEDDING_SCHEDULE = "trainer.optimizer_config.lr_config"


def data_config(store: Store, dataset: DatasetManifest) -> GardenConfig:
    """The keys that only the manifest may set."""
    return {
        "task.model.num_dense_features": dataset.dense_columns,
        "task.model.vocab_sizes": dataset.vocab_sizes,
        "task.train_data.input_path": dataset.glob(store, "train"),
        "task.validation_data.input_path": dataset.glob(store, dataset.watched_split),
    }


def schedule_config(dataset: DatasetManifest, batch_size: int, steps: int) -> GardenConfig:
    """Step counts and streams that fit the data set."""
    # The stock reader drops a last, partial batch, and asking for more steps is an error.
    watched = dataset.split(dataset.watched_split).rows
    test_batch_size = max(min(batch_size, watched), 1)
    return {
        "task.train_data.global_batch_size": batch_size,
        # Streams with unequal numbers of shards would repeat some rows before others are seen.
        "task.train_data.num_shards_per_host": math.gcd(len(dataset.train.shards), 4),
        "task.validation_data.global_batch_size": test_batch_size,
        "task.validation_data.sharding": False,
        # Only the Orbit loop always saves the final weights.
        "trainer.use_orbit": True,
        "trainer.train_steps": steps,
        "trainer.validation_interval": steps,
        "trainer.validation_steps": watched // test_batch_size,
        "trainer.checkpoint_interval": max(steps // 10, 1000),
        "trainer.optimizer_config.embedding_optimizer": "SGD",
        "trainer.optimizer_config.dense_optimizer": "Adam",
        # The stock schedule warms up for 8,000 steps, longer than most runs last.
        f"{EMBEDDING_SCHEDULE}.learning_rate": 1.25,
        f"{EMBEDDING_SCHEDULE}.warmup_steps": math.ceil(steps / 32),
        f"{EMBEDDING_SCHEDULE}.decay_start_steps": math.ceil(steps / 2),
        f"{EMBEDDING_SCHEDULE}.decay_steps": math.ceil(steps / 2),
        f"{EMBEDDING_SCHEDULE}.decay_exp": 2,
    }


def as_yaml(config: Mapping[str, Any]) -> str:
    tree: dict[str, Any] = {}
    for key, value in config.items():
        *parents, leaf = key.split(".")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[leaf] = value
    return yaml.safe_dump(tree, default_flow_style=None)


def write_garden_yaml(store: Store, dataset: DatasetManifest) -> str:
    """Writes the YAML for one epoch of DLRM beside the manifest, and returns its address."""
    rows = max(dataset.train.rows, 1)
    batch_size = min(default_batch_size(rows), rows)
    config = {
        "task.model.interaction": "dot",
        **{f"task.model.{name}": value for name, value in default_layers(rows).items()},
        **schedule_config(dataset, batch_size, math.ceil(rows / batch_size)),
        **data_config(store, dataset),
    }
    path = f"{dataset.folder}/model_garden.yaml"
    store.write(path, as_yaml(config).encode())
    return store.address(path)
