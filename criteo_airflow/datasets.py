"""A finished data set, for your own training code. It loads no Airflow, Beam or TensorFlow."""

import math
from collections.abc import Iterator

from criteo_airflow.errors import CriteoError
from criteo_airflow.manifests.dataset import SplitName, select_dataset
from criteo_airflow.schema import Batch
from criteo_airflow.storage.store import Store


class Dataset:
    """Opening it reads only its manifest. docs/python-api.md describes the attributes."""

    def __init__(self, store: str, name: str | None) -> None:
        self._store = Store(store)
        self._manifest = manifest = select_dataset(self._store, name)
        self.key, self.format, self.schema = manifest.key, manifest.format, manifest.row_schema
        self.dense_columns = manifest.column_names[1:][: manifest.dense_columns]
        self.id_columns = self.schema.id_columns
        self.vocab_sizes, self.id_vocab_sizes = manifest.vocab_sizes, manifest.id_limits
        self.keep_negatives = manifest.keep_negatives
        self.rows = {name: split.rows for name, split in manifest.splits.items()}

    def __repr__(self) -> str:
        return f"<Dataset {self.key} in {self._store.url}, {self.format}, rows {self.rows}>"

    def files(self, split: SplitName = "train") -> list[str]:
        """The paths or bucket addresses of a split's files, in the order of their rows."""
        files = self._manifest.files_of(*self._manifest.split(split).shards)
        return [self._store.address(file.path) for file in files]

    def batches(
        self, split: SplitName = "train", batch_size: int = 4096, *, seed: int | None = None
    ) -> Iterator[Batch]:
        """Every row once, as (labels, dense, ids). The last batch may be shorter.

        Training rows are stored shuffled. A `seed` gives them another order, as for a new epoch.
        """
        from criteo_airflow.training import batches  # which loads Numba and Arrow

        store, manifest, rows = self._store, self._manifest, self._manifest.split(split).rows
        if batch_size < 1:
            raise CriteoError(f"batch_size is {batch_size}, but must be 1 or more.")
        if seed is None:
            return batches.evaluation_batches(store, manifest, batch_size, split)
        if split != "train":
            raise CriteoError(f"Only training rows are shuffled. Give no seed for {split} rows.")
        steps = math.ceil(rows / batch_size)
        return batches.training_batches(store, manifest, batch_size, seed, steps=steps)

    def read(self, split: SplitName = "train") -> Batch:
        """A whole split in memory, at four bytes a value."""
        import numpy as np

        rows, start = self._manifest.split(split).rows, 0
        whole = Batch(
            np.empty(rows, np.float32),
            np.empty((rows, len(self.dense_columns)), np.float32),
            np.empty((rows, len(self.id_columns)), np.int32),
        )
        for batch in self.batches(split):
            for target, values in zip(whole, batch, strict=True):
                target[start : start + len(values)] = values
            start += len(batch.labels)
        return whole
