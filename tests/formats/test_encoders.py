import io
import subprocess
import sys
from typing import get_args

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from criteo_airflow.errors import CriteoError
from criteo_airflow.formats.catalog import FORMATS
from criteo_airflow.formats.layout import FileColumns, Malformed
from criteo_airflow.settings.data import Format
from tests.formats.foreign import ONE_FILE_FORMATS, rows_of

EDGES = sorted(
    {edge + step for n in range(32) for edge in (2**n, 10 ** min(n, 9)) for step in (-1, 0)}
)
every_format = pytest.mark.parametrize("name", ONE_FILE_FORMATS)


def edge_rows(name, rows=300, dense=13):
    """Values on either side of every change in the number of digits or bytes."""
    random, largest_id = np.random.default_rng(0), 2**24 if name == "sagemaker" else 99_999_999
    return np.vstack(
        [
            random.integers(0, 2, (1, rows)),
            random.choice([n for n in EDGES if n < 2**31], (dense, rows)),
            random.choice([n for n in EDGES if n <= largest_id], (26, rows)),
        ]
    ).astype(np.uint32)


def encoded(name, blocks, dense=13):
    chunks = FORMATS[name].encode((block.copy() for block in blocks), FileColumns.numbered(dense))
    return b"".join(bytes(chunk) for chunk in chunks)


def decoded(name, content, dense=13):
    return np.vstack(
        [
            np.column_stack(each)
            for each in FORMATS[name]
            .codec()
            .decode(io.BytesIO(content), FileColumns.numbered(dense))
        ]
    )


def expected(block, dense=13):
    rows = block.T.astype(np.float64)
    rows[:, 1 : 1 + dense] = np.log(rows[:, 1 : 1 + dense] + 1).astype(np.float32)
    return rows


def test_the_settings_offer_exactly_the_formats_that_have_a_record():
    assert set(get_args(Format)) == set(FORMATS)


def test_the_records_load_neither_numba_nor_arrow():
    code = "import sys, criteo_airflow.formats.catalog; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numba", "pyarrow"} & set(loaded)


@pytest.mark.slow
@every_format
def test_a_foreign_reader_gets_the_same_rows(name, tmp_path):
    block = edge_rows(name)
    (tmp_path / "part").write_bytes(encoded(name, [block[:, :1], block[:, 1:]]))
    np.testing.assert_array_equal(rows_of(name, [tmp_path / "part"]), expected(block))


@every_format
@given(rows=st.integers(1, 40), dense=st.integers(1, 120))
def test_any_number_of_dense_columns_reads_back(name, rows, dense):
    block = edge_rows(name, rows, dense)
    read = decoded(name, encoded(name, [block], dense), dense)
    np.testing.assert_array_equal(read, expected(block, dense))


@every_format
def test_rows_read_back_across_batches(name):
    blocks = [edge_rows(name, 2_000)] * 6
    np.testing.assert_array_equal(decoded(name, encoded(name, blocks)), expected(np.hstack(blocks)))


@every_format
def test_a_cut_file_is_refused(name):
    with pytest.raises((Malformed, pa.ArrowInvalid)):
        decoded(name, encoded(name, [edge_rows(name)])[:-50])


@every_format
def test_a_file_of_other_columns_is_refused(name):
    with pytest.raises((Malformed, pa.ArrowInvalid)):
        decoded(name, encoded(name, [edge_rows(name, 51, 12)], 12))


@given(position=st.integers(0, 1_500))
def test_any_changed_byte_of_a_tfrecord_is_noticed(position):
    content = bytearray(encoded("tfrecord", [edge_rows("tfrecord", 3)]))
    content[position] ^= 1
    with pytest.raises(Malformed, match="checksum"):
        decoded("tfrecord", content)


def test_parquet_columns_are_typed_for_duckdb(tmp_path):
    block = edge_rows("parquet")
    (tmp_path / "part.parquet").write_bytes(encoded("parquet", [block]))
    table = duckdb.read_parquet(str(tmp_path / "part.parquet"))
    assert list(map(str, table.types)) == ["INTEGER"] + ["FLOAT"] * 13 + ["INTEGER"] * 26
    np.testing.assert_array_equal(table.fetchall(), expected(block))


def test_a_parquet_shard_without_rows_still_has_its_columns():
    assert pl.read_parquet(encoded("parquet", [])).shape == (0, 40)


def test_sagemaker_refuses_an_id_that_float32_would_round():
    block = edge_rows("sagemaker")
    block[-1, 5] = 2**24 + 1
    with pytest.raises(CriteoError, match="16,777,217"):
        encoded("sagemaker", [block])
