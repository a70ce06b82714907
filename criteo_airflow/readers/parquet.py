"""Criteo's rows from Parquet and Feather files."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet

from criteo_airflow.readers import names
from criteo_airflow.readers.arrow_files import (
    open_feather,
    open_parquet,
    refusing_damage,
    small_dictionaries,
)
from criteo_airflow.readers.batches import numbered, read_batches
from criteo_airflow.readers.collector import Collector
from criteo_airflow.readers.forms import FEATHER, PARQUET
from criteo_airflow.readers.pages import ColumnPages, Unusual, expect
from criteo_airflow.readers.pieces import Share
from criteo_airflow.readers.samples import SAMPLE_ROWS
from criteo_airflow.schema import FIRST_HASH, SKIP, Columns
from criteo_airflow.storage.reading import will_read_row_groups

# Arrow copies a column's dictionary into every batch, and larger batches cost fresh memory.
BATCH_ROWS = 125_000
# Reading pages costs some Python for each, so Arrow is quicker on smaller row groups.
LEAST_GROUP_ROWS = 20_000


def read_parquet(file: BinaryIO, share: Share, name: str, into: Collector) -> Iterator[Columns]:
    with refusing_damage(name, PARQUET):
        metadata = pyarrow.parquet.read_metadata(file)
        sizes = [metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)]
        groups, done = range(*share.bounds(len(sizes))), 0
        rows_before = sum(sizes[: groups.start])
        if groups and sum(sizes) >= LEAST_GROUP_ROWS * len(sizes):
            will_read_row_groups(file, metadata, groups)
            done = yield from _read_pages(file, metadata, groups, name, into)
        skipped = done
        while done and groups and skipped >= sizes[groups.start]:
            groups, skipped = groups[1:], skipped - sizes[groups.start]
        if groups and not into.has_enough:
            batches = numbered(_batches(file, metadata, groups, skipped), name, rows_before + done)
            yield from read_batches(batches, name, into, is_usual=done > 0)


def read_feather(file: BinaryIO, name: str, into: Collector) -> Iterator[Columns]:
    with refusing_damage(name, FEATHER):
        yield from read_batches(numbered(open_feather(file)[1], name, 0), name, into)


def _read_pages(
    file: BinaryIO, metadata: Any, groups: range, name: str, into: Collector
) -> Generator[Columns, None, int]:
    """Reads until something is unusual, and returns the number of rows."""
    fields, done = metadata.schema.to_arrow_schema(), 0
    targets = names.targets_by_name(fields.names, name, into.needs_label)
    with suppress(Unusual):
        # Only then are the fields the stored columns.
        expect(not any(map(pa.types.is_nested, fields.types)))
        for group in map(metadata.row_group, groups):
            columns = {
                target: ColumnPages(file, group.column(n), fields.field(n), target)
                for n, target in enumerate(targets)
                if target != SKIP
            }
            rows_left = group.num_rows
            while rows := min(rows_left, into.stop - into.filled, BATCH_ROWS):
                block = into.columns[:, into.filled : into.filled + rows]
                block[0] = 0
                for target, pages in columns.items():
                    pages.fill(block[target])
                expect(block[0].max() <= 1 and (done or _is_usual(block)))
                done, rows_left = done + rows, rows_left - rows
                yield from into.advance(into.filled + rows)
            if into.has_enough:
                break
    return done


def _is_usual(first: Columns) -> bool:
    """Whether a file's first rows show that a non-click is 0, and that hashes are hexadecimal."""
    hashes = first[FIRST_HASH:, :SAMPLE_ROWS].flat
    return not first[0].all() and not all(f"{value:x}".isdigit() for value in hashes)


def _batches(file: BinaryIO, metadata: Any, groups: range, skipped: int) -> Iterator[Any]:
    source = open_parquet(file, metadata=metadata, read_dictionary=small_dictionaries(metadata))
    will_read_row_groups(file, metadata, groups)
    for batch in source.iter_batches(BATCH_ROWS, groups, use_threads=False):
        yield batch[skipped:]
        skipped = max(skipped - len(batch), 0)
