"""A vocabulary's text file, and the file of hashes beside it, which is what lookups read."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from criteo_airflow.errors import Damaged
from criteo_airflow.jit import AHEAD, inlined, kernel, load_word, prefetch, store_word, zero_bytes
from criteo_airflow.readers.custom.rows import Texts
from criteo_airflow.scanning import marks_of
from criteo_airflow.stages.values.index import Hashes, Index
from criteo_airflow.storage.files import StoredFile, read_lasting
from criteo_airflow.storage.store import Store

Bytes = NDArray[np.uint8]

UNKNOWN_LINE = b"<unknown>\n"  # the first, for id 0
NEWLINE, RETURN, BACKSLASH, LETTER_N, LETTER_R = b"\n\r\\nr"
CHUNK_BYTES = 1 << 22
PASS_BYTES = 600 << 20  # for the values whose text is collected in one pass over the shards


def read_hashes(store: Store, file: StoredFile | None) -> Hashes:
    """Those of the ids from 1 on."""
    return np.frombuffer(read_lasting(store, file), np.uint64) if file else np.empty(0, np.uint64)


def lines_of(
    hashes: Hashes, shards: Callable[[], Iterator[Texts]], mean_size: int
) -> Iterator[Any]:
    """The text of these hashes, in their order. A large vocabulary takes several passes."""
    step = PASS_BYTES // (mean_size + 24)
    for start in range(0, len(hashes), step):
        yield from _one_pass(hashes[start : start + step], shards())


def _one_pass(hashes: Hashes, shards: Iterator[Texts]) -> Iterator[Bytes]:
    index, starts, lines = Index(hashes), np.full(len(hashes) + 1, -1, np.int64), bytearray()
    starts[0], lacking, new = 0, len(hashes), np.empty(0, np.uint8)
    while lacking:
        if (values := next(shards, None)) is None:
            raise Damaged("A parsed day changed while its vocabulary was made. Run again.")
        if len(new) < (room := 2 * len(values.text) + len(values.hashes) + 8):
            new = np.empty(room, np.uint8)
        found, size = _copy_new(values, index.ids(values.hashes), starts, len(lines), new)
        lacking -= found
        lines += new[:size].data
    del index
    lines += bytes(8)
    text, chunk, starts = (
        np.frombuffer(lines, np.uint8),
        np.empty(CHUNK_BYTES, np.uint8),
        starts[1:],
    )
    while len(starts):
        taken, size = _copy_lines(text, starts, chunk)
        starts = starts[taken:]
        yield chunk[:size]


@inlined
def _copy_escaped(text: Bytes, at: int, stop: int, lines: Bytes, size: int) -> int:
    while at < stop:
        plain = 0
        if at + 8 <= len(text):
            word = load_word(text, at)
            store_word(lines, size, word)
            special = marks_of(word, NEWLINE) | marks_of(word, RETURN) | marks_of(word, BACKSLASH)
            plain = min(zero_bytes(special), stop - at)
        if not plain:
            byte, plain = text[at], 1
            lines[size] = BACKSLASH
            size += (byte == NEWLINE) | (byte == RETURN) | (byte == BACKSLASH)
            lines[size] = LETTER_N if byte == NEWLINE else LETTER_R if byte == RETURN else byte
        at, size = at + plain, size + plain
    return size


@kernel
def _copy_new(
    values: Texts, ids: NDArray[np.uint32], starts: NDArray[np.int64], before: int, lines: Bytes
) -> tuple[int, int]:
    """Writes each value whose id has no line yet, and notes where that starts."""
    found = size = 0
    for n in range(len(ids)):
        prefetch(starts, np.int64(ids[min(n + AHEAD, len(ids) - 1)]))
        if starts[ids[n]] < 0:
            starts[ids[n]] = before + size
            size = _copy_escaped(values.text, values.offsets[n], values.offsets[n + 1], lines, size)
            lines[size] = NEWLINE
            found, size = found + 1, size + 1
    return found, size


@kernel
def _copy_lines(lines: Bytes, starts: NDArray[np.int64], chunk: Bytes) -> tuple[int, int]:
    """Fills half of the chunk or a little more. No line is as long as the other half."""
    taken = size = 0
    while taken < len(starts) and size < len(chunk) // 2:
        prefetch(lines, starts[min(taken + AHEAD, len(starts) - 1)])
        at, before_end = starts[taken], 8
        while before_end == 8:
            word = load_word(lines, at)
            store_word(chunk, size, word)
            before_end = zero_bytes(marks_of(word, NEWLINE))
            at, size = at + 8, size + before_end
        taken, size = taken + 1, size + 1
    return taken, size
