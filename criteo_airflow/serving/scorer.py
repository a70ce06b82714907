"""Scores raw rows with an exported model."""

import logging
import re
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from criteo_airflow.errors import CriteoError
from criteo_airflow.process import import_tensorflow
from criteo_airflow.readers.custom.hashing import items_of
from criteo_airflow.readers.custom.rows import Rows
from criteo_airflow.readers.rows import read_rows
from criteo_airflow.schema import CRITEO, FIRST_HASH, Columns, Schema, from_json
from criteo_airflow.scratch import scratch_folder
from criteo_airflow.settings.running import RunnerSettings
from criteo_airflow.storage.store import Store

BATCH_SIZE = 4096  # small enough for a batch's embeddings to stay in the cache
GRAPH = "saved_model.pb"

Inputs = dict[str, NDArray[Any]]


class Scorer:
    def __init__(self, model_dir: str) -> None:
        """`model_dir` is a folder, or a gs:// or s3:// prefix."""
        source, self._threads = Store(model_dir), ThreadPoolExecutor(RunnerSettings().threads)
        if not source.exists(GRAPH):
            raise CriteoError(
                f"{model_dir} holds no {GRAPH}. Give the model_dir that `criteo train` printed."
            )
        if source.is_local:
            self._load(source.url, model_dir)
        else:
            with scratch_folder("model") as folder:
                Path(folder, "variables").mkdir()

                def download(path: str) -> None:
                    with source.open(path) as file, Path(folder, path).open("wb") as copy:
                        shutil.copyfileobj(file, copy)

                # A bucket may list a folder's own placeholder.
                weights = (path for path in source.sizes("variables") if not path.endswith("/"))
                source.map(download, (GRAPH, *weights))
                self._load(str(folder), model_dir)

    def _load(self, folder: str, name: str) -> None:
        tf = import_tensorflow()  # takes seconds, which a wrong address should not cost
        logging.getLogger("absl").setLevel(logging.ERROR)  # it warns that gradients were not saved
        # TensorFlow takes the weights' path as a glob and as a name, so no escape suits both.
        is_glob = re.search(r"[*?[\\]", folder)
        try:
            # A SavedModel keeps no devices, so the tables would go to a GPU if there is one.
            with chdir(folder) if is_glob else nullcontext(), tf.device("/CPU:0"):
                self._model = tf.saved_model.load("." if is_glob else folder)
            self._score = self._model.signatures["parsed"]
            held = getattr(self._model, "schema", None)  # which a model of Criteo's rows lacks
            self.schema = CRITEO if held is None else from_json(held.numpy())
        except (OSError, KeyError, ValueError, RuntimeError, tf.errors.OpError) as error:
            raise CriteoError(
                f"The model in {name} is damaged, or was not exported by `criteo train`: "
                f"{str(error)[:200]}"
            ) from error

    def score(self, rows: "Columns | Rows") -> NDArray[np.float32]:
        """One click probability per row of a block from the schema's reader."""
        return self.predict(self.inputs(rows))

    def inputs(self, rows: "Columns | Rows") -> list[Inputs]:
        """The block as the model takes it, in batches."""
        return list(_inputs(self.schema, rows) if isinstance(rows, Rows) else _criteo_inputs(rows))

    def predict(self, batches: list[Inputs]) -> NDArray[np.float32]:
        return probabilities_in(self.outputs(batches))

    def outputs(self, batches: list[Inputs]) -> list[dict[str, Any]]:
        # TensorFlow shares few of a batch's operations among the cores, but takes many at once.
        each = self._threads.map if len(batches) > 1 else map
        return list(each(lambda batch: self._score(**batch), batches))

    def score_file(self, address: str) -> Iterator[NDArray[np.float32]]:
        """The probabilities of a file's rows in order, a block at a time."""
        return map(self.score, read_rows(address, self.schema, needs_label=False))


def probabilities_in(outputs: list[dict[str, Any]]) -> NDArray[np.float32]:
    return np.concatenate([np.empty(0, np.float32), *(each["probability"] for each in outputs)])


def _criteo_inputs(columns: Columns) -> Iterator[Inputs]:
    for start in range(0, columns.shape[1], BATCH_SIZE):
        rows = columns[:, start : start + BATCH_SIZE].T
        # A missing dense value reads as the lowest int32, and becomes 0 like any negative one.
        yield {
            "counts": rows[:, 1:FIRST_HASH].view(np.int32).astype(np.int64, order="C"),
            "hashes": rows[:, FIRST_HASH:].astype(np.int64, order="C"),
        }


def _inputs(schema: Schema, rows: Rows) -> Iterator[Inputs]:
    lists = []  # for each, its items' hashes [value, place], and its rows' values
    for feature, (values, codes) in zip(schema.categorical, rows.categories, strict=True):
        if feature.type == "list":
            items, places = items_of(values, feature.max_length)
            lists.append((np.append(items.hashes, np.uint64(0))[places.T], codes))
    for start in range(0, len(rows.labels), BATCH_SIZE):
        batch = slice(start, start + BATCH_SIZE)
        none = np.empty((len(rows.labels[batch]), 0), np.uint64)
        hashes = (values.hashes[codes[batch]] for values, codes in rows.categories)
        padded = (each[codes[batch]] for each, codes in lists)
        yield {
            "dense": np.ascontiguousarray(rows.dense[:, batch].T),
            "hashes": np.column_stack([none, *hashes]).view(np.int64),
            "items": np.column_stack([none, *padded]).view(np.int64),
        }
