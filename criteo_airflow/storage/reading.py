"""A bucket's object as a file. It fetches what is read, and ahead only what a reader announces.

fsspec's own files guess. They fetch far past what is read, and again after each step back.
"""

import io
import shutil
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from fsspec import AbstractFileSystem

from criteo_airflow.scratch import scratch_folder
from criteo_airflow.storage import buckets, in_flight

LEAST_BYTES = 1 << 18
BLOCK_BYTES = 4 << 20
COLUMN_BYTES = 1 << 20  # for ranges that are read side by side, each of which holds a block
# A reader that may stop early is ahead by this share of what it has read.
SPARE_SHARE = 1 / 8


@dataclass(slots=True)
class _Block:
    start: int
    stop: int
    unread: int
    content: Future[bytes] | None = None
    is_ahead: bool = False


class BucketFile(io.BufferedIOBase):
    def __init__(
        self, fs: AbstractFileSystem, path: str, address: str, size: int, in_full: bool
    ) -> None:
        self._fs, self._path, self._address = fs, path, address
        self.size, self.in_full = size, in_full
        self._position = self._given = 0
        # Of what was not announced, the file's first bytes stay, and those that were fetched last.
        self._head, self._last, self._last_start = b"", b"", 0
        self.announce([], 0)

    def announce(self, blocks: Iterable[_Block], ahead_bytes: int) -> None:
        """In the order of their use. They take the place of those announced before."""
        self._coming = deque(blocks)
        self._blocks = sorted(self._coming, key=lambda block: block.start)
        self._most_ahead, self._bytes_ahead, self._blocks_ahead = ahead_bytes, 0, 0

    def after_held(self, start: int) -> int:
        """The first position from `start` on that would have to be fetched."""
        start = max(start, len(self._head))
        return (
            max(start, self._last_start + len(self._last)) if start >= self._last_start else start
        )

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self.size)[whence]) < 0:
            raise OSError("a position before the file's start")
        self._position = position
        return position

    def close(self) -> None:
        self.announce([], 0)
        self._head = self._last = b""
        super().close()

    def read(self, size: int | None = -1) -> bytes:
        wanted, parts = self.size if size is None or size < 0 else size, []
        while wanted and (part := self._take(wanted)):
            parts.append(part)
            wanted -= len(part)
        return b"".join(parts)

    def readline(self, size: int | None = -1) -> bytes:
        wanted, line = self.size if size is None or size < 0 else size, b""
        while len(line) < wanted and not line.endswith(b"\n"):
            if not (part := self._take(wanted - len(line), is_line=True)):
                break
            line += part
        return line

    def _take(self, wanted: int, is_line: bool = False) -> bytes:
        """As much as one request has brought."""
        if self._position >= self.size:
            return b""
        if block := self._announced():
            start, content = block.start, self._content_of(block)
        else:
            start, content = self._unannounced(0 if is_line else wanted)
        first = self._position - start
        if is_line and (end := content.find(b"\n", first, first + wanted)) >= 0:
            wanted = end + 1 - first
        part = content[first : first + wanted]
        self._position += len(part)
        self._given += len(part)
        if block:
            block.unread -= len(part)
            if block.unread <= 0:
                block.content = None
        return part

    def _announced(self) -> _Block | None:
        place = bisect_right(self._blocks, self._position, key=lambda block: block.start)
        block = self._blocks[place - 1] if place else None
        return block if block and self._position < block.stop and block.unread > 0 else None

    def _content_of(self, block: _Block) -> bytes:
        block.content = block.content or in_flight.started(self._get, block.start, block.stop)
        if block.is_ahead:
            block.is_ahead = False
            self._bytes_ahead -= block.stop - block.start
            self._blocks_ahead -= 1
        room = min(self._most_ahead, self.size if self.in_full else self._given * SPARE_SHARE)
        while self._coming and self._blocks_ahead < in_flight.IN_FLIGHT:
            coming = self._coming[0]
            if coming.unread > 0 and not coming.content:
                if self._bytes_ahead + coming.stop - coming.start > room:
                    break
                coming.content = in_flight.started(self._get, coming.start, coming.stop)
                coming.is_ahead = True
                self._bytes_ahead += coming.stop - coming.start
                self._blocks_ahead += 1
            self._coming.popleft()
        return block.content.result()

    def _unannounced(self, wanted: int) -> tuple[int, bytes]:
        start, last_stop = self._position, self._last_start + len(self._last)
        if start < len(self._head):
            return 0, self._head
        if self._last_start <= start < last_stop:
            return self._last_start, self._last
        if start == 0 and wanted <= LEAST_BYTES:
            self._head = self._get(0, LEAST_BYTES)
            return 0, self._head
        spare = int(self._given * SPARE_SHARE) if start == last_stop else 0
        size = max(wanted, LEAST_BYTES, min(spare, in_flight.AHEAD_BYTES))
        self._last_start, self._last = start, self._get(start, start + size)
        return start, self._last

    def _get(self, start: int, stop: int) -> bytes:
        stop = min(stop, self.size)
        with buckets.explained(self._address):
            content = buckets.get(self._fs, self._path, start, stop)
        if len(content) < stop - start:
            self.size = min(self.size, start + len(content))
        return content


def fetch_start(file: Any) -> None:
    """Makes the first request, for the whole of a small file, before a reader waits for it."""
    if isinstance(file, BucketFile):
        file.read(file.size if file.size <= COLUMN_BYTES else 1)
        file.seek(0)


def will_read(file: Any, start: int = 0, stop: int | None = None, ahead_bytes: int = 0) -> None:
    """Announces a range that is read from its start to its end. A disk needs no telling."""
    if isinstance(file, BucketFile) and file.in_full:
        stop = file.size if stop is None else min(stop, file.size)
        blocks = _cut(file.after_held(start), stop, BLOCK_BYTES)
        file.announce(blocks, ahead_bytes or in_flight.AHEAD_BYTES)


def will_read_row_groups(
    file: Any, metadata: Any, groups: Iterable[int], columns: Iterable[str] | None = None
) -> None:
    """Announces a Parquet file's row groups, whose columns are read side by side."""
    if not isinstance(file, BucketFile):
        return
    # A list's items are stored under longer names, such as tags.list.element.
    prefixes = ("",) if columns is None else tuple(f"{name}." for name in columns)

    def ranges(group: Any) -> Iterator[range]:
        for chunk in map(group.column, range(group.num_columns)):
            if f"{chunk.path_in_schema}.".startswith(prefixes):
                yield bytes_of_chunk(chunk)

    blocks = (_side_by_side(file, ranges(metadata.row_group(number))) for number in groups)
    file.announce(chain.from_iterable(blocks), in_flight.AHEAD_BYTES)


def bytes_of_chunk(chunk: Any) -> range:
    """Where one column of a Parquet row group is."""
    start = min(chunk.data_page_offset, chunk.dictionary_page_offset or chunk.data_page_offset)
    return range(start, start + chunk.total_compressed_size)


def _side_by_side(file: BucketFile, ranges: Iterable[range]) -> list[_Block]:
    """Small ranges that nearly touch share a request."""
    joined: list[_Block] = []
    for each in sorted(ranges, key=lambda each: each.start):
        if not (each := range(file.after_held(each.start), min(each.stop, file.size))):
            continue
        last = joined[-1] if joined else None
        is_near = last and 0 <= each.start - last.stop <= len(each) * SPARE_SHARE
        if last and is_near and each.stop - last.start <= COLUMN_BYTES:
            last.stop, last.unread = each.stop, last.unread + len(each)
        else:
            joined.append(_Block(each.start, each.stop, len(each)))
    paced = [
        ((block.start - whole.start) / (whole.stop - whole.start), block)
        for whole in joined
        for block in (
            _cut(whole.start, whole.stop, COLUMN_BYTES) if whole.unread > COLUMN_BYTES else [whole]
        )
    ]
    return [block for _, block in sorted(paced, key=lambda each: each[0])]


def _cut(first: int, last: int, size: int) -> Iterator[_Block]:
    for start in range(first, last, size):
        stop = min(start + size, last)
        yield _Block(start, stop, stop - start)


@contextmanager
def temporary_copy(file: Any, name: str = "copy") -> Iterator[BinaryIO]:
    """For a reader that goes over a bucket's bytes more than once."""
    with scratch_folder("copy") as folder, Path(folder, name).open("w+b") as copy:
        file.seek(0)
        will_read(file)
        shutil.copyfileobj(file, copy, COLUMN_BYTES)
        copy.seek(0)
        yield copy
