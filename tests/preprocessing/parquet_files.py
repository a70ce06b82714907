"""Seeded Parquet files of Criteo's columns, and what the reader makes of them."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from criteo_airflow.errors import BadInput
from criteo_airflow.readers import parquet
from criteo_airflow.readers.collector import Collector
from criteo_airflow.readers.pieces import WHOLE
from criteo_airflow.schema import COLUMN_NAMES, FIRST_HASH


def random_table(rows, seed=0):
    """Its columns differ in their number of values, their share of nulls and their runs."""
    draw = np.random.default_rng(seed)
    columns = [pa.array(np.arange(rows) % 7 == 3).cast("int32")]
    for n in range(1, len(COLUMN_NAMES)):
        pool = draw.integers(0, 2**32, draw.choice([1, 2, 5, 300, rows]))
        values = draw.choice(pool, rows).repeat(draw.choice([1, 1, 11]))[:rows]
        nulls = draw.random(rows) < draw.choice([0, 0, 0.04, 0.5, 1])
        if n < FIRST_HASH:
            columns.append(pa.array(values % 99_999 - 3, pa.int32(), mask=nulls))
        else:
            form = draw.choice(["08x", "08x", "x"])
            columns.append(pa.array([format(v, form) for v in values], pa.string(), mask=nulls))
    return pa.table(columns, COLUMN_NAMES)


def saved(table, **options):
    pq.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()


def read(content, with_pages, share=WHOLE, block_rows=700, **limits):
    """The rows and the bad rows, or the refusal. Then whether Arrow had to read any."""
    into, batches, calls = Collector(block_rows, **limits), parquet._batches, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parquet, "LEAST_GROUP_ROWS", 0 if with_pages else 2**40)
        patch.setattr(parquet, "_batches", lambda *given: calls.append(1) or batches(*given))
        try:
            blocks = parquet.read_parquet(io.BytesIO(content), share, "day", into)
            rows = [row for block in blocks for row in block.T.tolist()]
            rows += [row for block in into.rest() for row in block.T.tolist()]
            into.finish_file()
        except BadInput as error:
            return str(error), bool(calls)
    return (rows, into.bad_rows), bool(calls)
