"""TorchRec's files: three NumPy arrays per shard, of dense features, ids and labels.

Rows have one size and follow the header, so a file is written and read without being held.
"""

import io
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from criteo_airflow.formats.layout import (
    PIECE_BYTES,
    SAMPLE_BYTES,
    Blocks,
    FileColumns,
    Malformed,
    Piece,
)
from criteo_airflow.schema import Batch

Files = Sequence[BinaryIO]
TYPES = "<f4", "<i4", "<i4"
CELL_BYTES = 4


def _widths(columns: FileColumns) -> tuple[int, int, int]:
    return columns.dense, columns.ids, 1


def headers(rows: int, columns: FileColumns) -> Iterator[bytes]:
    """Of version 1.0, as TorchRec reads no other."""
    for kind, width in zip(TYPES, _widths(columns), strict=True):
        header = {"descr": kind, "fortran_order": False, "shape": (rows, width)}
        np.lib.format.write_array_header_1_0(written := io.BytesIO(), header)
        yield written.getvalue()


def encode(blocks: Blocks, columns: FileColumns) -> Iterator[NDArray[np.uint32]]:
    """What follows the headers, for each of the three files in turn."""
    for block in blocks:
        labels, dense, ids = np.split(block, [1, 1 + columns.dense])
        yield from (each.T.copy() for each in (dense, ids, labels))


def decode(files: Files, columns: FileColumns) -> Iterator[Batch]:
    return (piece() for piece in pieces(files, columns))


def pieces(files: Files, columns: FileColumns) -> Iterator[Piece]:
    rows, step = _open(files, columns), PIECE_BYTES // _row_bytes(columns)
    for start in range(0, rows, step):
        yield partial(_batch, *_read(files, min(step, rows - start), columns))


def sample(files: Files, start: int, columns: FileColumns) -> Batch:
    """`start` counts the bytes of all three files."""
    rows, row_bytes = _open(files, columns), _row_bytes(columns)
    first = min(start // row_bytes, rows)
    for file, width in zip(files, _widths(columns), strict=True):
        file.seek(first * width * CELL_BYTES, io.SEEK_CUR)
    return _batch(*_read(files, min(SAMPLE_BYTES // row_bytes, rows - first), columns))


def _row_bytes(columns: FileColumns) -> int:
    return CELL_BYTES * len(columns.names)


def _open(files: Files, columns: FileColumns) -> int:
    """Moves each file past its header, and returns the number of rows."""
    found = []
    for file in files:
        try:
            np.lib.format.read_magic(file)
            found.append(np.lib.format.read_array_header_1_0(file))
        except ValueError as error:
            raise Malformed(str(error)) from error
    rows = found[0][0][0] if found[0][0] else 0
    kinds = zip(_widths(columns), map(np.dtype, TYPES), strict=True)
    if found != [((rows, width), False, kind) for width, kind in kinds]:
        raise Malformed("its arrays have other shapes or types")
    return rows


def _read(files: Files, rows: int, columns: FileColumns) -> Iterator[NDArray[Any]]:
    for file, kind, width in zip(files, TYPES, _widths(columns), strict=True):
        values = np.empty(rows * width, kind)
        if file.readinto(values.data.cast("B")) != values.nbytes:  # type: ignore[attr-defined]
            raise Malformed("an array ends early")
        yield values.reshape(rows, width)


def _batch(dense: NDArray[np.float32], ids: NDArray[np.int32], labels: NDArray[np.int32]) -> Batch:
    return Batch(labels[:, 0].astype(np.float32), dense, ids)
