"""The SavedModel: raw features in, click probabilities out, with the vocabulary inside."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf

from criteo_airflow.manifests.vocabulary import VocabularyManifest
from criteo_airflow.schema import DENSE_NAMES, MISSING_DENSE, as_json
from criteo_airflow.stages.vocab.files import read_tokens
from criteo_airflow.storage.files import size_of
from criteo_airflow.storage.store import Store
from criteo_airflow.training import transform
from criteo_airflow.training.custom_export import CustomModel
from criteo_airflow.training.history import HistoryLookup
from criteo_airflow.training.input_names import rename_inputs
from criteo_airflow.training.kernels.simd import aligned_zeros
from criteo_airflow.training.model import Model
from criteo_airflow.training.network import HOST, host_variable


class RawModel(tf.Module):
    """Finds a token's row by binary search among sorted keys, `feature << 32 | token`.

    Keys and rows are variables, because a graph's constants are limited to 2 GB.
    """

    def __init__(
        self,
        store: Store,
        vocabulary: VocabularyManifest,
        model: Model,
        history: Sequence[HistoryLookup],
        dense_shift: int,
    ) -> None:
        super().__init__()
        self._history, self._dense_shift = list(history), dense_shift
        tables, self._network = model.tables, model.network
        self._modulus = vocabulary.modulus
        self._features = np.arange(len(tables.offsets), dtype=np.int64) << 32
        count = len(tables.vectors)
        keys, rows = (aligned_zeros(2 * count).view(np.int64)[:count] for _ in range(2))
        tokens = store.ahead(partial(read_tokens, store), vocabulary.files, size_of)
        for n, (feature, first) in enumerate(zip(vocabulary.features, tables.offsets, strict=True)):
            own = slice(first, first + feature.file.rows)
            np.add(next(tokens), self._features[n], out=keys[own])
            np.add(keys[own].argsort(), first, out=rows[own])
            keys[own].sort()
        if vocabulary.recipe == "reference":
            # This recipe has no id for unknown tokens, so they stand for the average known one.
            unknown = np.array([each.mean(0, np.float64) for each in tables.by_feature], np.float32)
        else:
            unknown = tables.vectors[tables.offsets]
        self._vectors = host_variable(tables.vectors)
        self._keys, self._rows = host_variable(keys), host_variable(rows)
        with tf.device(HOST):
            self._unknown = tf.Variable(unknown, trainable=False)

        # The signatures' inputs are called `counts` and `hashes`, which callers rely on.
        counts = tf.TensorSpec([None, len(DENSE_NAMES)], tf.int64, "counts")
        texts, numbers = (
            tf.TensorSpec([None, len(tables.offsets)], kind, "hashes")
            for kind in (tf.string, tf.int64)
        )
        self.score = tf.function(self._score, input_signature=[counts, texts], autograph=False)
        self.score_parsed = tf.function(
            self._score_parsed, input_signature=[counts, numbers], autograph=False
        )

    def _score(self, counts: tf.Tensor, hashes: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = self.score_parsed(counts, transform.parse_hashes(hashes))
        return {"probability": outputs["probability"]}

    def _score_parsed(self, counts: tf.Tensor, hashes: tf.Tensor) -> dict[str, tf.Tensor]:
        """`unknown` counts, for each feature, the rows whose token has no id."""
        wanted = transform.tokens_of(hashes, self._modulus) + self._features
        # Gathering from the variable itself would make every later read of it a copy.
        keys = self._keys.read_value()
        places = tf.searchsorted(keys, tf.reshape(wanted, [-1]), out_type=tf.int64)
        places = tf.reshape(tf.minimum(places, keys.shape[0] - 1), tf.shape(wanted))
        is_known = tf.equal(tf.gather(keys, places), wanted)
        embeddings = tf.where(
            is_known[..., None],
            tf.gather(self._vectors, tf.gather(self._rows, places)),
            self._unknown,
        )
        if self._dense_shift:  # without which a missing value becomes 0 like any negative one
            counts = tf.where(counts == -MISSING_DENSE, tf.zeros_like(counts), counts)
            counts += self._dense_shift
        dense = [transform.log_dense(counts), *(lookup(hashes) for lookup in self._history)]
        logits = self._network(tf.concat(dense, axis=1), embeddings)
        return {"probability": tf.sigmoid(logits), "unknown": tf.math.count_nonzero(~is_known, 0)}


def export(
    store: Store,
    vocabulary: VocabularyManifest,
    model: Model,
    folder: Path,
    history: Sequence[HistoryLookup] = (),
    dense_shift: int = 0,
) -> None:
    schema, parts = vocabulary.row_schema, (store, vocabulary, model, history)
    raw = RawModel(*parts, dense_shift) if schema.is_criteo else CustomModel(*parts)
    # Saving the bare variables spares tracing every Keras layer, and loading needs no Keras.
    saved = tf.Module()
    saved.weights = list(raw.variables)
    saved.score, saved.score_parsed = raw.score, raw.score_parsed
    if not schema.is_criteo:
        saved.schema = tf.Variable(as_json(schema), trainable=False)
    tf.saved_model.save(
        saved,
        str(folder),
        signatures={"serving_default": raw.score, "parsed": raw.score_parsed},
        options=tf.saved_model.SaveOptions(experimental_custom_gradients=False),
    )
    if not schema.is_criteo:
        rename_inputs(folder, schema.input_columns)
