"""The exported graph for any schema but Criteo's. It is the twin of stages/values/lookup.py."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from criteo_airflow.manifests.vocabulary import VocabularyManifest
from criteo_airflow.readers.custom.hashing import EMPTY_HASH
from criteo_airflow.readers.custom.rows import ITEM_SEPARATOR
from criteo_airflow.readers.custom.times import (
    DAY,
    HOUR,
    LAST_EPOCH,
    WEEKDAY_OF_DAY_0,
    zone_offsets,
)
from criteo_airflow.schema import TIME_TYPES, Feature
from criteo_airflow.stages.values.files import read_hashes
from criteo_airflow.storage.store import Store
from criteo_airflow.training import transform
from criteo_airflow.training.history import HistoryLookup
from criteo_airflow.training.input_names import graph_names
from criteo_airflow.training.model import Model
from criteo_airflow.training.network import HOST, host_variable


class ValueIds(tf.Module):
    """Finds an id by binary search among sorted keys, `fingerprint + feature`."""

    def __init__(self, store: Store, vocabulary: VocabularyManifest) -> None:
        super().__init__()
        features = vocabulary.row_schema.categorical
        self._buckets = np.array([each.hash_buckets or 0 for each in features], np.int64)
        hashes = store.map(
            lambda each: read_hashes(store, each.hashes).view(np.int64), vocabulary.features
        )
        # The last key, with id 0, ends every search.
        keys = np.concatenate([*(each + n for n, each in enumerate(hashes)), [2**63 - 1]])
        ids = [np.arange(1, len(each) + 1, dtype=np.int32) for each in hashes]
        order = keys.argsort(kind="stable")
        with tf.device(HOST):
            self._keys = tf.Variable(keys[order], trainable=False)
            self._ids = tf.Variable(np.concatenate([*ids, np.zeros(1, np.int32)])[order], False)

    def __call__(self, hashes: tf.Tensor, features: NDArray[np.int64]) -> tf.Tensor:
        """`hashes` is [row, column], and `features` has each column's feature."""
        wanted, keys = hashes + features, self._keys.read_value()
        places = tf.searchsorted(keys, tf.reshape(wanted, [-1]), out_type=tf.int64)
        places = tf.reshape(places, tf.shape(wanted))
        ids = tf.where(tf.equal(tf.gather(keys, places), wanted), tf.gather(self._ids, places), 0)
        ids = tf.cast(ids, tf.int64)
        if not (buckets := self._buckets[features]).any():
            return ids
        hashed = transform.unsigned_remainder(hashes, np.maximum(buckets, 1)) + 1
        return tf.where(buckets > 0, hashed, ids)


class CustomModel(tf.Module):
    def __init__(
        self,
        store: Store,
        vocabulary: VocabularyManifest,
        model: Model,
        history: Sequence[HistoryLookup],
    ) -> None:
        super().__init__()
        schema = self._schema = vocabulary.row_schema
        self._history, self._network = list(history), model.network
        self._ids, self._offsets = ValueIds(store, vocabulary), model.tables.offsets
        self._vectors = host_variable(model.tables.vectors)

        kinds = {each.name: tf.float32 if each.is_dense else tf.string for each in schema.features}
        if schema.time:
            kinds[schema.time.column] = tf.int64
        columns = {
            column: tf.TensorSpec([None], kinds[column], name)
            for column, name in graph_names(schema.input_columns).items()
        }
        items = sum(each.max_length for each in schema.categorical if each.type == "list")
        parsed = [
            tf.TensorSpec([None, len(schema.dense)], tf.float32, "dense"),
            tf.TensorSpec([None, len(schema.categorical)], tf.int64, "hashes"),
            tf.TensorSpec([None, items], tf.int64, "items"),
        ]
        self.score = tf.function(self._score, input_signature=[columns], autograph=False)
        self.score_parsed = tf.function(self._score_parsed, input_signature=parsed, autograph=False)

    def _score(self, columns: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        schema, rows = self._schema, tf.size(next(iter(columns.values())))
        time = None
        if schema.time and schema.time.column in columns:
            time = transform.local_seconds(columns[schema.time.column], *_changes(schema.time.zone))
        dense = [tf.zeros([rows, 0]), *(columns[each.name][:, None] for each in schema.dense)]
        hashes, items = [tf.zeros([rows, 0], tf.int64)], [tf.zeros([rows, 0], tf.int64)]
        for feature in schema.categorical:
            texts = _texts(feature, time if feature.type in TIME_TYPES else columns[feature.name])
            if feature.type == "list":
                parts = tf.strings.split(texts, feature.separator)
                hashed = parts.with_values(transform.fingerprints(parts.values))
                items.append(hashed.to_tensor(shape=[None, feature.max_length]))
                texts = tf.strings.reduce_join(parts, axis=1, separator=chr(ITEM_SEPARATOR))
            hashes.append(transform.fingerprints(texts)[:, None])
        outputs = self.score_parsed(*(tf.concat(each, axis=1) for each in (dense, hashes, items)))
        return {"probability": outputs["probability"]}

    def _score_parsed(
        self, dense: tf.Tensor, hashes: tf.Tensor, items: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """`hashes` has each whole value's fingerprint, and `items` the lists', padded with 0."""
        short_hashes = tf.bitwise.bitwise_xor(hashes, EMPTY_HASH.view(np.int64)) % 2**32
        columns = [*self._dense(dense), *(lookup(short_hashes) for lookup in self._history)]
        embeddings, is_known = self._embeddings(hashes, items)
        logits = self._network(tf.concat(columns, axis=1), embeddings)
        return {"probability": tf.sigmoid(logits), "unknown": tf.math.count_nonzero(~is_known, 0)}

    def _dense(self, values: tf.Tensor) -> list[tf.Tensor]:
        is_count = np.array([each.type == "count" for each in self._schema.dense], bool)
        is_log = is_count | np.array([bool(each.transform) for each in self._schema.dense], bool)
        is_missing = tf.math.is_nan(values)
        values = tf.where(is_missing | ((values < 0) & is_count), 0.0, values)
        logs = tf.cast(tf.math.log1p(tf.cast(tf.abs(values), tf.float64)), tf.float32)
        missing = tf.gather(tf.cast(is_missing, tf.float32), np.flatnonzero(~is_count), axis=1)
        return [tf.where(is_log, tf.sign(values) * logs, values), missing]

    def _embeddings(self, hashes: tf.Tensor, items: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Also gives whether each value has an id. A list has one if any of its items has."""
        features = self._schema.categorical
        if not features:
            return tf.zeros([tf.shape(hashes)[0], 0, self._vectors.shape[1]]), hashes > 0
        ids = self._ids(hashes, np.arange(len(features)))
        embeddings = tf.gather(self._vectors, ids + self._offsets)
        lists = {n: each.max_length for n, each in enumerate(features) if each.type == "list"}
        if not lists:
            return embeddings, ids > 0
        vectors, is_known = tf.unstack(embeddings, axis=1), tf.unstack(ids > 0, axis=1)
        ids = self._ids(items, np.repeat(list(lists), list(lists.values())))
        ids = tf.where(tf.equal(items, 0), items, ids)
        for (n, length), stop in zip(lists.items(), accumulate(lists.values()), strict=True):
            vectors[n] = self._mean(ids[:, stop - length : stop], self._offsets[n])
            is_known[n] = tf.reduce_any(ids[:, stop - length : stop] > 0, axis=1)
        return tf.stack(vectors, axis=1), tf.stack(is_known, axis=1)

    def _mean(self, ids: tf.Tensor, offset: int) -> tf.Tensor:
        """Of the vectors of a list's ids other than 0. Without any, it is the vector of id 0."""
        is_known = tf.cast(ids > 0, tf.float32)[..., None]
        total = tf.reduce_sum(is_known * tf.gather(self._vectors, ids + offset), axis=1)
        count = tf.reduce_sum(is_known, axis=1)
        return tf.where(count > 0, total / tf.maximum(count, 1), tf.gather(self._vectors, offset))


def _texts(feature: Feature, column: tf.Tensor) -> tf.Tensor:
    """The values as the reader spells them."""
    if feature.type == "hour_of_day":
        return tf.strings.as_string(column // HOUR % 24)
    if feature.type == "day_of_week":
        return tf.strings.as_string((column // DAY + WEEKDAY_OF_DAY_0) % 7)
    return transform.padded_hashes(column) if feature.type == "hash" else column


def _changes(zone: str) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The bounds of the spans in which a zone keeps its offset from UTC, and those offsets."""
    days = np.arange(0, LAST_EPOCH + 1, DAY)
    changing = days[:-1][np.diff(zone_offsets(days, zone)) != 0]
    seconds = np.append(0, changing[:, None] + np.arange(0, DAY + 1, 60))
    offsets = zone_offsets(seconds, zone)
    is_new = np.append(True, np.diff(offsets) != 0)
    return np.append(seconds[is_new], LAST_EPOCH), offsets[is_new]
