"""A value's 64-bit hash, and the items of lists.

The hash is FarmHash's Fingerprint64, which never changes and which TensorFlow has too, so an
exported model can look text up on its own. A whole number hashes the same with ".0" after it, which
is how pandas and Spark write the integers of a column that has gaps.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from criteo_airflow.jit import inlined, kernel, load_word
from criteo_airflow.readers.custom.rows import ITEM_SEPARATOR, Texts

Bytes = NDArray[np.uint8]
Word = np.uint64

_K0, _K1, _K2 = Word(0xC3A5C85C97CB3127), Word(0xB492B66FBE98F273), Word(0x9AE16A3B2F90404F)
EMPTY_HASH = _K2
_MINUS, _POINT, _ZERO = b"-.0"


@inlined
def _rotated(word: Word, bits: int) -> Word:
    return word >> Word(bits) | word << Word(64 - bits)


@inlined
def _folded(word: Word) -> Word:
    return word ^ word >> Word(47)


@inlined
def _pair(u: Word, v: Word, factor: Word) -> Word:
    return _folded((v ^ _folded((u ^ v) * factor)) * factor) * factor


@inlined
def _half_word(text: Bytes, at: int) -> Word:
    first = Word(at)  # unsigned, so that the four loads become one
    low = Word(text[first]) | Word(text[first + Word(1)]) << Word(8)
    return low | Word(text[first + Word(2)]) << Word(16) | Word(text[first + Word(3)]) << Word(24)


@inlined
def _absorb(text: Bytes, at: int, a: Word, b: Word) -> tuple[Word, Word]:
    """Mixes 32 bytes into two words."""
    last = load_word(text, at + 24)
    a += load_word(text, at)
    b, before = _rotated(b + a + last, 21), a
    a += load_word(text, at + 8) + load_word(text, at + 16)
    return a + last, b + _rotated(a, 44) + before


@kernel
def _hash_long(text: Bytes, start: int, stop: int) -> Word:
    y = Word(81) * _K1 + Word(113)
    x, z = Word(81) * _K2 + load_word(text, start), _folded(y * _K2 + Word(113)) * _K2
    v0 = v1 = w0 = w1 = Word(0)
    factor, weight = _K1, Word(1)
    for at in range(start, stop, 64):
        if at + 64 >= stop:  # The last round takes the last 64 bytes, and other factors.
            at, factor, weight = stop - 64, _K1 + ((z & Word(255)) << Word(1)), Word(9)
            w0 += Word((stop - start - 1) & 63)
            v0 += w0
            w0 += v0
        x = _rotated(x + y + v0 + load_word(text, at + 8), 37) * factor ^ w1 * weight
        y = _rotated(y + v1 + load_word(text, at + 48), 42) * factor
        y += v0 * weight + load_word(text, at + 40)
        z = _rotated(z + w0, 33) * factor
        v0, v1 = _absorb(text, at, v1 * factor, x + w0)
        w0, w1 = _absorb(text, at + 32, z + w1, y + load_word(text, at + 16))
        x, z = z, x
    return _pair(_pair(v0, w0, factor) + _folded(y) * _K0 + z, _pair(v1, w1, factor) + x, factor)


@kernel
def _is_integer(text: Bytes, start: int, stop: int) -> bool:
    at = first = start + (text[start] == _MINUS)
    while at < stop and _ZERO <= text[at] <= _ZERO + 9:
        at += 1
    return first < at == stop


@inlined
def hash_text(text: Bytes, start: int, stop: int) -> Word:
    """Reads no byte outside the value."""
    if stop - start > 2 and text[Word(stop - 2)] == _POINT and text[Word(stop - 1)] == _ZERO:
        stop -= 2 * _is_integer(text, start, stop - 2)
    size = stop - start
    factor = _K2 + Word(2 * size)
    if size > 64:
        return _hash_long(text, start, stop)
    if size > 16:
        a = load_word(text, start) * (_K2 if size > 32 else _K1)
        b, c = load_word(text, start + 8), load_word(text, stop - 8) * factor
        y = _rotated(a + b, 43) + _rotated(c, 30) + load_word(text, stop - 16) * _K2
        z = _pair(y, a + _rotated(b + _K2, 18) + c, factor)
        if size <= 32:
            return z
        e, f = load_word(text, start + 16) * factor, load_word(text, start + 24)
        g, h = (y + load_word(text, stop - 32)) * factor, (z + load_word(text, stop - 24)) * factor
        return _pair(_rotated(e + f, 43) + _rotated(g, 30) + h, e + _rotated(f + a, 18) + g, factor)
    if size >= 8:
        a, b = load_word(text, start) + _K2, load_word(text, stop - 8)
        return _pair(_rotated(b, 37) * factor + a, (_rotated(a, 25) + b) * factor, factor)
    if size >= 4:
        first = Word(size) + (_half_word(text, start) << Word(3))
        return _pair(first, _half_word(text, stop - 4), factor)
    if size > 0:
        y = Word(text[start]) + (Word(text[start + (size >> 1)]) << Word(8))
        return _folded(y * _K2 ^ (Word(size) + (Word(text[stop - 1]) << Word(2))) * _K0) * _K2
    return _K2


@kernel
def hash_each(text: Bytes, offsets: NDArray[np.int64], hashes: NDArray[np.uint64]) -> None:
    for n in range(len(hashes)):
        hashes[n] = hash_text(text, offsets[n], offsets[n + 1])


def texts_of(values: Iterable[str]) -> Texts:
    encoded = [value.encode() for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    text = np.frombuffer(bytearray(b"".join(encoded)), np.uint8)
    hash_each(text, offsets, hashes := np.empty(len(encoded), np.uint64))
    return Texts(hashes, offsets, text)


def short_hashes(hashes: NDArray[np.uint64]) -> NDArray[np.uint32]:
    """What stands for a value where Criteo's rows have a hash. As there, the empty one is 0."""
    return (hashes ^ EMPTY_HASH).astype(np.uint32)


@kernel
def _split(lists: Texts, items: Texts, places: NDArray[np.int64]) -> int:
    count = size = 0
    for n in range(len(lists.hashes)):
        taken, stop = 0, lists.offsets[n + 1]
        for at in range(lists.offsets[n], stop + 1):
            if at < stop and lists.text[at] != ITEM_SEPARATOR:
                items.text[size] = lists.text[at]
                size += 1
                continue
            items.hashes[count] = hash_text(items.text, items.offsets[count], size)
            places[taken, n], items.offsets[count + 1] = count, size
            count, taken = count + 1, taken + 1
            if taken == len(places):
                break
    return count


def items_of(lists: Texts, max_length: int) -> tuple[Texts, NDArray[np.int64]]:
    """Each list's first items, and their indexes [place, list], with -1 after a list's end.

    An empty list has one item, the empty value.
    """
    most = len(lists.hashes) + int(np.count_nonzero(lists.text == ITEM_SEPARATOR))
    items = Texts(np.empty(most, np.uint64), np.zeros(most + 1, np.int64), lists.text.copy())
    places = np.full((max_length, len(lists.hashes)), -1, np.int64)
    count = _split(lists, items, places)
    return Texts(items.hashes[:count], items.offsets[: count + 1], items.text), places
