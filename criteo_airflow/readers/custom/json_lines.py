"""Chunks from JSON Lines. A kernel takes the usual lines and values, and Python the rest."""

import codecs
import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from criteo_airflow.errors import BadInput
from criteo_airflow.readers.custom import json_tokenizer as tokenizer
from criteo_airflow.readers.custom.columns import (
    MAX_CHUNK_CELLS,
    Cells,
    Chunk,
    Column,
    Wanted,
    read_only,
)
from criteo_airflow.readers.custom.delimited import (
    CHUNK_BYTES,
    CHUNK_ROWS,
    LARGE_CHUNK_BYTES,
    MAX_ROW_BYTES,
)
from criteo_airflow.readers.custom.faults import Faults
from criteo_airflow.readers.custom.json_tokenizer import LINE, NUMBER, PADDING, START, STOPPED
from criteo_airflow.readers.custom.objects import JOINER, Keys, Values, text_of


@dataclass(slots=True)
class Tokens(Column):
    """A column as the tokenizer found it. It converts to what `Values` would."""

    found: Cells
    kinds: NDArray[np.uint8]

    def __getitem__(self, rows: slice) -> "Tokens":
        return Tokens(self.found[rows], self.kinds[rows])

    def cells(self, faults: Faults) -> Cells:
        return self._values().cells(faults) if self.kinds.any() else self.found

    def lists(self, separator: str, faults: Faults) -> Cells:
        if not self.kinds.any():
            return self.found.lists(separator, faults)
        text, starts, ends = self.found.text, self.found.starts, self.found.ends
        joined = np.empty(int((ends - starts).sum()) + PADDING, np.uint8)
        offsets = np.empty(len(starts) + 1, np.int32)
        if not tokenizer.join_items(text, starts, ends, self.kinds, joined, offsets):
            return self._values().lists(separator, faults)
        return Cells(read_only(joined), offsets[:-1], offsets[1:]).lists(JOINER, faults)

    def numbers(self, into: NDArray[np.float32], faults: Faults) -> None:
        (self._values() if self.kinds.max() > NUMBER else self.found).numbers(into, faults)

    def timestamps(self, faults: Faults) -> None:
        return None

    def as_arrow(self, faults: Faults) -> Any:
        return (self._values() if self.kinds.any() else self.found).as_arrow(faults)

    def shown(self, row: int) -> str:
        return self[row : row + 1]._values().shown(0)

    def _values(self) -> Values:
        text = self.found.text.data
        spans = map(slice, self.found.starts.tolist(), self.found.ends.tolist())
        cells = zip(map(bytes, map(text.__getitem__, spans)), self.kinds.tolist(), strict=True)
        return Values([_parsed(cell) if kind else cell.decode() for cell, kind in cells])


def read_json_lines(blocks: Iterator[bytes], name: str, wanted: Wanted) -> Iterator[Chunk]:
    splitter = _Splitter(name, wanted)
    parts, size, enough = [b""], 0, CHUNK_BYTES
    for block in chain(blocks, [None]):
        parts.append(b"\n" if block is None else block)
        size += len(parts[-1])
        if block is not None and size < enough:
            continue
        text = b"".join([*parts, bytes(PADDING)])
        whole = text.rfind(b"\n") + 1
        for chunk in splitter.chunks(text, whole):
            splitter.keys.refuse_absent(wanted.in_every_row)
            yield chunk
        parts, size = [text[whole:size]], size - whole
        enough += enough // 8 * (enough < LARGE_CHUNK_BYTES)
        if size > MAX_ROW_BYTES:
            raise BadInput(
                f"{name} line {splitter.line}: the row is longer than the limit of "
                f"{MAX_ROW_BYTES:,} bytes. Write one object on each line."
            )
    splitter.keys.refuse_any_absent()


class _Splitter:
    def __init__(self, name: str, wanted: Wanted) -> None:
        self.keys, self.line = Keys(wanted, name), 1
        self._name, self._takes_all_keys = name, wanted.other_columns

    def chunks(self, text: bytes, size: int) -> Iterator[Chunk]:
        """Of the first `size` bytes, which are whole lines."""
        position = 0
        while position < size:
            chunk, stop, line = self._tokenized(text, position, size)
            if stop == STOPPED:
                lines = text[position : size - 1].split(b"\n")
                chunk, stop, line = self._parsed(lines), size, self.line + len(lines)
            position, self.line = stop, line
            if chunk.size:
                yield chunk

    def _tokenized(self, text: bytes, position: int, size: int) -> tuple[Chunk, int, int]:
        def object_at(start: int) -> Any:
            return _parsed(text[start : text.index(b"\n", start)])

        if isinstance(first := object_at(position), dict):
            self.keys.add(first)
        names = self.keys.names
        spelled, hashes = Cells.of(names), np.empty(len(names), np.uint64)
        tokenizer.hash_keys(spelled.text, spelled.starts, spelled.ends, hashes)
        order, following = hashes.argsort(), np.full(len(names) + 1, -1)
        shape = len(names), min(CHUNK_ROWS, MAX_CHUNK_CELLS // (len(names) + 1) + 1)
        starts, ends = np.empty((2, *shape), np.int32)
        kinds, rows = np.empty(shape, np.uint8), np.empty((2, shape[1]), np.int64)
        cells = np.empty(size + PADDING, np.uint8)
        count, used, stop, line = tokenizer.split_objects(
            *(read_only(text)[: size + PADDING], position, self.line),
            *(hashes[order], self._takes_all_keys, following, cells, starts, ends, kinds, rows),
        )
        if count:
            self.keys.add(names[n] for n in order[following[:-1] >= 0])
        found = read_only(cells[: used + PADDING])
        columns = {
            name: Tokens(Cells(found, starts[n, :count], ends[n, :count]), kinds[n, :count])
            for name, n in zip(names, order.argsort(), strict=True)
        }
        chunk = Chunk(
            count,
            columns,
            lambda row: f"{self._name} line {rows[LINE, row]}",
            lambda row: text_of(object_at(rows[START, row])),
            check_last=self.keys.refuse_any_absent,
        )
        return chunk, stop, line

    def _parsed(self, lines: list[bytes]) -> Chunk:
        numbers = [n for n, line in enumerate(lines, self.line) if line.strip()]
        parsed = [_parsed(line) for line in lines if line.strip()]
        return self.keys.chunk(parsed, lambda row: f"{self._name} line {numbers[row]}")


def _parsed(line: bytes) -> Any:
    # Python writes NaN and Infinity, which are no JSON, and only its own module reads them.
    loads = json.loads if b"NaN" in line or b"Infinity" in line else orjson.loads
    try:
        return loads(line.removeprefix(codecs.BOM_UTF8))
    except (ValueError, RecursionError):
        return line.decode(errors="replace")
