"""Adds rows to a Parquet file in place. A reader finds all of them or none."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from io import BytesIO
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from criteo_airflow.storage import disks

TRAILER_BYTES = 8  # the footer's length, and the format's name


def append_rows(path: Path, batches: Iterable[pa.RecordBatch]) -> None:
    """New row groups and a footer that lists them all take the place of the old footer."""
    size, footer = path.stat().st_size, pq.read_metadata(path)
    start = size - TRAILER_BYTES - footer.serialized_size
    with path.open("rb") as file:
        file.seek(start)
        old_footer = BytesIO(file.read())
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".") as staged:
        _write_from(start, staged.name, footer, batches)
        end = staged.seek(0, os.SEEK_END)
        # A file is read from its end, so the old footer stays there until the rest is written.
        try:
            _copy_to(path, end, old_footer)
        except OSError:
            os.truncate(path, size)
            raise
        staged.seek(start)
        _copy_to(path, start, staged)
    os.truncate(path, end)
    disks.sync(path)


def _write_from(
    start: int, path: str, footer: pq.FileMetaData, batches: Iterable[pa.RecordBatch]
) -> None:
    """The file is a hole up to `start`, because a footer has the row groups' absolute places."""
    written: list[pq.FileMetaData] = []
    schema = footer.schema.to_arrow_schema()
    with pa.OSFile(path, "wb") as sink:
        with pq.ParquetWriter(sink, schema, metadata_collector=written) as writer:
            os.lseek(sink.fileno(), start, os.SEEK_SET)
            for batch in batches:
                writer.write_batch(batch)
        footer.append_row_groups(*written)
        footer.write_metadata_file(sink)


def _copy_to(path: Path, offset: int, content: IO[bytes]) -> None:
    with path.open("r+b") as file:
        file.seek(offset)
        shutil.copyfileobj(content, file)
    disks.sync(path)
