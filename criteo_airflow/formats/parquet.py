"""Parquet with one typed column per feature."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet

from criteo_airflow.formats.columns import arrow_schema, batch_of
from criteo_airflow.formats.layout import (
    GROUP_ROWS,
    PIECE_BYTES,
    SAMPLE_BYTES,
    Blocks,
    FileColumns,
    Malformed,
    Piece,
)
from criteo_airflow.schema import Batch
from criteo_airflow.storage.reading import will_read_row_groups

SAMPLE_ROWS = 1_024
WRITE_BYTES = 1 << 20


class _Written(io.RawIOBase):
    """Keeps what Arrow writes until it is taken."""

    def __init__(self) -> None:
        self._pieces: list[Any] = []

    def writable(self) -> bool:
        return True

    def write(self, piece: Any) -> int:
        self._pieces.append(piece)
        return len(piece)

    def take(self) -> list[Any]:
        pieces, self._pieces = self._pieces, []
        return pieces


def encode(blocks: Blocks, columns: FileColumns) -> Iterator[Any]:
    """One row group per block."""
    schema, written = arrow_schema(columns), _Written()
    floats = schema.names[1 : 1 + columns.dense]
    # Arrow makes hundreds of small writes for a row group, and each would wait for the GIL.
    buffered = pa.output_stream(written, buffer_size=WRITE_BYTES)
    with (
        buffered,
        pyarrow.parquet.ParquetWriter(
            buffered,
            schema,
            # Bit-packing shrinks ids at a fraction of the cost of a dictionary or a codec. Floats
            # repeat so often that Snappy is quick on them.
            use_dictionary=False,
            column_encoding={
                name: "PLAIN" if name in floats else "DELTA_BINARY_PACKED" for name in schema.names
            },
            compression={name: "snappy" if name in floats else "none" for name in schema.names},
            # Every row group of shuffled rows spans all values, so statistics would skip nothing.
            write_statistics=False,
            write_batch_size=GROUP_ROWS,
            store_schema=False,
        ) as writer,
    ):
        for block in blocks:
            arrays = [
                pa.Array.from_buffers(field.type, len(column), [None, pa.py_buffer(column)])
                for field, column in zip(schema, block, strict=True)
            ]
            writer.write_batch(pa.RecordBatch.from_arrays(arrays, schema=schema))
            yield from written.take()
    yield from written.take()


def decode(file: BinaryIO, columns: FileColumns) -> Iterator[Batch]:
    return (piece() for piece in pieces(file, columns))


def pieces(file: BinaryIO, columns: FileColumns) -> Iterator[Piece]:
    count = max(PIECE_BYTES // (4 * len(columns.names)), SAMPLE_ROWS)
    with _opened(file, columns) as source:
        for rows in source.iter_batches(count, use_threads=False):
            yield partial(batch_of, rows, columns.dense)


def sample(file: BinaryIO, start: int, columns: FileColumns) -> Batch:
    """The first rows of a row group, because its later ones can be reached only through them."""
    starts = max(file.seek(0, io.SEEK_END) - SAMPLE_BYTES, 0) + 1
    with _opened(file, columns) as source:
        group = start * source.num_row_groups // starts
        will_read_row_groups(file, source.metadata, [group])
        return batch_of(
            next(source.iter_batches(SAMPLE_ROWS, [group], use_threads=False)), columns.dense
        )


@contextmanager
def _opened(file: BinaryIO, columns: FileColumns) -> Iterator[pyarrow.parquet.ParquetFile]:
    try:
        source = pyarrow.parquet.ParquetFile(file, pre_buffer=False)
        if source.schema_arrow != arrow_schema(columns):
            raise Malformed("its columns have other names or types")
        yield source
    except OSError as error:
        # Arrow reports bad data as a bare OSError; those of disks and networks may pass.
        if type(error) is not OSError or error.errno:
            raise
        raise Malformed(str(error)) from error
