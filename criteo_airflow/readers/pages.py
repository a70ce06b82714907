"""Criteo's columns straight from Parquet's pages, without the arrays that Arrow would build.

It reads only what is usual and valid. At anything else it stops, and Arrow reads on or says what
is wrong.
"""

import zlib
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from criteo_airflow.readers import kernels
from criteo_airflow.readers.batches import is_text, missing_value, read_only
from criteo_airflow.readers.cells import Bytes
from criteo_airflow.readers.page_kernels import (
    PADDING,
    Values,
    count_present,
    decode_runs,
    join_strings,
    read_header,
    spread,
)
from criteo_airflow.schema import FIRST_HASH
from criteo_airflow.storage.reading import COLUMN_BYTES, bytes_of_chunk

# A page is decoded whole, and every column holds one.
MAX_PAGE_ROWS, MAX_PAGE_BYTES, MAX_HEADER_BYTES = 1 << 20, 1 << 26, 1_024

# The numbers in parquet.thrift: types of pages, encodings, and the fields of a page's header.
DATA_PAGE, DICTIONARY_PAGE = 0, 2
PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY = 0, 2, 3, 8
TYPE, SIZE, STORED_SIZE, CRC = 1, 2, 3, 4
ROWS, ENCODING, LEVEL_ENCODING, ENTRIES, ENTRY_ENCODING = 0x51, 0x52, 0x53, 0x71, 0x72

_ABSENT = -1 << 62
_CODECS = {"UNCOMPRESSED", "SNAPPY", "GZIP", "BROTLI", "ZSTD"}
# Java's writer lists BIT_PACKED for levels that a flat column does not have.
_ENCODINGS = {"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"}
_NUMBERS = {"INT32": np.int32, "INT64": np.int64, "DOUBLE": np.float64}
_LEVELS, _PADDING = np.arange(2, dtype=np.uint32), np.zeros(PADDING, np.uint8)


class Unusual(Exception):
    """Arrow has to read these rows."""


def expect(condition: object) -> None:
    if not condition:
        raise Unusual


class ColumnPages:
    """One column of a row group. Nothing is read before `fill`."""

    def __init__(self, file: BinaryIO, chunk: Any, field: Any, target: int) -> None:
        self._file, self._is_nullable, self._target = file, field.nullable, target
        self._numbers = _NUMBERS.get(chunk.physical_type)
        if self._numbers:
            expect(field.type == pa.from_numpy_dtype(self._numbers) and target < FIRST_HASH)
        else:
            expect(chunk.physical_type == "BYTE_ARRAY" and is_text(field.type))
        expect(chunk.compression in _CODECS and _ENCODINGS.issuperset(chunk.encodings))
        self._codec = None if chunk.compression == "UNCOMPRESSED" else pa.Codec(chunk.compression)
        self._unread, self._rows_left = bytes_of_chunk(chunk), chunk.num_values
        self._held: Bytes = _PADDING  # read from the file, and then the padding
        self._dictionary = self._decoded = np.empty(0, np.uint32)

    def fill(self, column: Values) -> None:
        while len(column):
            if not len(self._decoded):
                self._decoded = self._next_values()
            size = min(len(column), len(self._decoded))
            column[:size] = self._decoded[:size]
            column, self._decoded = column[size:], self._decoded[size:]

    def _next_values(self) -> Values:
        header, page = self._next_page()
        if header[TYPE] == DICTIONARY_PAGE and not len(self._dictionary):
            expect(header[ENTRY_ENCODING] in (PLAIN, PLAIN_DICTIONARY))
            self._dictionary = self._plain(page, 0, header[ENTRIES])
            header, page = self._next_page()
        expect(header[TYPE] == DATA_PAGE)
        expect(0 < header[ROWS] <= min(self._rows_left, MAX_PAGE_ROWS))
        self._rows_left -= header[ROWS]
        return self._decode(header, page)

    def _decode(self, header: list[int], page: Bytes) -> Values:
        start, stop, present = 0, len(page) - PADDING, header[ROWS]
        if self._is_nullable:
            levels, start = np.empty(present, np.uint32), 4 + int.from_bytes(page[:4], "little")
            expect(header[LEVEL_ENCODING] == RLE and start <= stop)
            expect(decode_runs(page, 4, start, 1, _LEVELS, levels))
            present = count_present(levels)
        if header[ENCODING] == PLAIN:
            values = self._plain(page, start, present)
        else:
            values, width = np.empty(present, np.uint32), int(page[start])
            expect(header[ENCODING] in (PLAIN_DICTIONARY, RLE_DICTIONARY))
            expect(decode_runs(page, start + 1, stop, width, self._dictionary, values))
        if present == header[ROWS]:
            return values
        spread(values if present else _LEVELS, missing_value(self._target), levels)
        return levels

    def _plain(self, page: Bytes, start: int, count: int) -> Values:
        stop = len(page) - PADDING
        expect(0 <= count <= (stop - start) // 4)
        values = np.empty(count, np.int64)
        if self._numbers:
            expect(stop - start == count * np.dtype(self._numbers).itemsize)
            kernels.parse_numbers(read_only(page[start:stop].tobytes(), self._numbers), values)
        else:
            expect(join_strings(page, start, stop, offsets := np.empty(count + 1, np.int32)))
            text, offsets = read_only(page, np.uint8), read_only(offsets, np.int32)
            kernels.parse_strings(text, offsets, self._target, values)
        expect(values.min(initial=0) >= 0)
        return values.astype(np.uint32)

    def _next_page(self) -> tuple[list[int], Bytes]:
        header, held = np.full(0x80, _ABSENT), self._hold(MAX_HEADER_BYTES)
        expect(start := read_header(self._held, held, header))
        size, stored_size, crc = header[SIZE : CRC + 1].tolist()
        expect(0 <= size <= MAX_PAGE_BYTES and 0 <= stored_size <= MAX_PAGE_BYTES)
        expect(self._hold(stop := start + stored_size) >= stop)
        content, self._held = self._held[start:stop], self._held[stop:]
        expect(crc == _ABSENT or crc & 0xFFFF_FFFF == zlib.crc32(content.data))
        if self._codec:
            try:
                content = np.frombuffer(self._codec.decompress(content, size), np.uint8)
            except (pa.ArrowException, OSError):
                raise Unusual from None
        return header.tolist(), np.concatenate([content, _PADDING])

    def _hold(self, wanted: int) -> int:
        """Returns how many bytes are held, which is fewer only at the column's end."""
        held = len(self._held) - PADDING
        if held < wanted and (part := self._unread[: max(wanted - held, COLUMN_BYTES)]):
            self._file.seek(part.start)
            more, self._unread = self._file.read(len(part)), self._unread[len(part) :]
            expect(len(more) == len(part))
            parts = [self._held[:held], np.frombuffer(more, np.uint8), _PADDING]
            self._held = np.concatenate(parts)
        return len(self._held) - PADDING
