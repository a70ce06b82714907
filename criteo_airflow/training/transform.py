"""The recipes' arithmetic as TensorFlow operations. This module imports TensorFlow alone."""

from typing import Any

import tensorflow as tf

HASH_DIGITS = 8


def log_dense(dense: tf.Tensor) -> tf.Tensor:
    """Integer dense features as float32 log(x + 1), with 0 for a negative one."""
    return tf.cast(tf.math.log1p(tf.cast(tf.maximum(dense, 0), tf.float64)), tf.float32)


def _checked(values: tf.Tensor, is_good: tf.Tensor, message: str) -> tf.Tensor:
    check = tf.debugging.Assert(
        tf.reduce_all(is_good), [message, tf.boolean_mask(values, ~is_good)]
    )
    with tf.control_dependencies([check]):
        return tf.identity(values)


def _checked_hashes(texts: tf.Tensor) -> tf.Tensor:
    is_hash = tf.strings.regex_full_match(texts, f"[0-9a-fA-F]{{0,{HASH_DIGITS}}}")
    return _checked(texts, is_hash, "Not a hexadecimal hash:")


def parse_hashes(texts: tf.Tensor) -> tf.Tensor:
    """Hexadecimal strings as int64, with 0 for an empty one. Anything else is an error."""
    texts = _checked_hashes(texts)
    codes = tf.cast(tf.io.decode_raw(texts, tf.uint8, fixed_length=HASH_DIGITS), tf.int64)
    # In ASCII, a letter has bit 6 set, and its low four bits are its value less 9.
    digits = codes % 16 + 9 * (codes // 64)
    weights = tf.constant([16**n for n in reversed(range(HASH_DIGITS))], tf.int64)
    # A short hash was padded with zeros on the right.
    padding = HASH_DIGITS - tf.cast(tf.strings.length(texts), tf.int64)
    return tf.bitwise.right_shift(tf.reduce_sum(digits * weights, axis=-1), 4 * padding)


def tokens_of(hashes: tf.Tensor, modulus: int) -> tf.Tensor:
    return hashes % modulus


def padded_hashes(texts: tf.Tensor) -> tf.Tensor:
    """Hexadecimal strings as eight lower-case digits. An empty one stays empty."""
    padded = "0" * HASH_DIGITS + tf.strings.lower(_checked_hashes(texts))
    return tf.where(tf.equal(texts, ""), "", tf.strings.substr(padded, -HASH_DIGITS, HASH_DIGITS))


def fingerprints(texts: tf.Tensor) -> tf.Tensor:
    """A vector of strings as the bits of their Fingerprint64, in int64. "7.0" counts as "7"."""
    texts = tf.strings.regex_replace(texts, r"^(-?[0-9]+)\.0$", r"\1")
    return tf.bitcast(tf.fingerprint(texts), tf.int64)


def unsigned_remainder(bits: tf.Tensor, divisor: Any) -> tf.Tensor:
    """Of the uint64 that has these bits. `divisor` is a NumPy array."""
    wrapped = (2**32 % divisor) ** 2 % divisor  # 2**64, which a negative number lacks
    return (bits % divisor + tf.cast(bits < 0, tf.int64) * wrapped) % divisor


def local_seconds(seconds: tf.Tensor, bounds: Any, offsets: Any) -> tf.Tensor:
    """Seconds since 1970 on a clock that is `offsets[n]` ahead of UTC from `bounds[n]` on."""
    is_known = (seconds >= bounds[0]) & (seconds < bounds[-1])
    seconds = _checked(seconds, is_known, "Not a time from 1970 to 2099 in seconds:")
    return seconds + tf.gather(offsets, tf.searchsorted(bounds, seconds, side="right") - 1)
