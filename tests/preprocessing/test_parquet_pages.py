"""Reading Parquet's pages gives what Arrow gives, and leaves anything unusual to Arrow."""

import io

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from criteo_airflow.readers.pieces import Share
from criteo_airflow.schema import DENSE_NAMES, HASH_NAMES
from tests.preprocessing.parquet_files import random_table, read, saved

ROWS = 3000
TABLE = random_table(ROWS)


def same_as_arrow(content, **options):
    """Returns what was read, and whether Arrow read any of it."""
    found, used_arrow = read(content, True, **options)
    assert found == read(content, False, **options)[0]
    return found, used_arrow


def changed(name, change, table=TABLE):
    return table.set_column(table.column_names.index(name), name, change(table[name]))


def with_cell(name, row, value):
    cells = TABLE[name].to_pylist()
    cells[row] = value
    return changed(name, lambda column: pa.array(cells, column.type))


def typed(names, kind):
    return TABLE.cast(pa.schema(f.with_type(kind) if f.name in names else f for f in TABLE.schema))


@given(
    seed=st.integers(0, 99),
    options=st.fixed_dictionaries(
        {
            "compression": st.sampled_from(["snappy", "none", "zstd", "gzip", "brotli"]),
            "use_dictionary": st.booleans(),
            "dictionary_pagesize_limit": st.sampled_from([500, 1 << 20]),
            "data_page_size": st.sampled_from([100, 1 << 20]),
            "write_batch_size": st.sampled_from([99, 1024]),
            "row_group_size": st.sampled_from([333, 1000]),
            "version": st.sampled_from(["1.0", "2.6"]),
            "write_page_checksum": st.booleans(),
            "write_statistics": st.booleans(),
        }
    ),
)
def test_usual_files_are_read_from_their_pages(seed, options):
    (rows, _), used_arrow = same_as_arrow(saved(random_table(1000, seed), **options))
    assert len(rows) == 1000 and not used_arrow


def by_polars(_):
    pl.from_arrow(TABLE).write_parquet(file := io.BytesIO())
    return file.getvalue()


def by_duckdb(folder):
    duckdb.from_arrow(TABLE).write_parquet(str(path := folder / "day"))
    return path.read_bytes()


def required(_):
    table = changed("C1", lambda column: column.fill_null(""))
    fields = [field.with_nullable(field.name not in ("label", "C1")) for field in table.schema]
    return saved(table.cast(pa.schema(fields)))


USUAL = {
    "Polars": by_polars,
    "DuckDB": by_duckdb,
    "required columns": required,
    "int64": lambda _: saved(typed(DENSE_NAMES, pa.int64())),
    "pandas' floats": lambda _: saved(typed(DENSE_NAMES, pa.float64())),
    "numbers as text": lambda _: saved(typed(DENSE_NAMES, pa.string())),
    "categoricals": lambda _: saved(typed(HASH_NAMES, pa.dictionary(pa.int32(), pa.string()))),
    "other columns": lambda _: saved(TABLE.add_column(0, "weight", pa.array([0.5] * ROWS))),
}
UNUSUAL = {
    "version 2 pages": lambda: saved(TABLE, data_page_version="2.0"),
    "LZ4": lambda: saved(TABLE, compression="lz4"),
    "deltas": lambda: saved(
        TABLE, use_dictionary=False, column_encoding={"I3": "DELTA_BINARY_PACKED"}
    ),
    "labels of -1 and 1": lambda: saved(changed("label", lambda c: pc.subtract(pc.add(c, c), 1))),
    "true and false": lambda: saved(typed(["label"], pa.bool_())),
    "a nested column": lambda: saved(TABLE.add_column(0, "a", pa.array([{"b": 1, "c": 2}] * ROWS))),
}


@pytest.mark.parametrize("form", USUAL)
def test_other_writers_and_types_are_read_from_their_pages(form, tmp_path):
    assert read(USUAL[form](tmp_path), True) == (read(saved(TABLE), False)[0], False)


@pytest.mark.parametrize("form", UNUSUAL)
def test_arrow_reads_what_is_unusual(form):
    assert read(UNUSUAL[form](), True) == read(saved(TABLE), False)


def test_eight_decimal_digits_are_not_taken_for_hexadecimal():
    table = TABLE
    for name in HASH_NAMES:
        table = changed(name, lambda _: pa.array(map(str, range(10**7, 10**7 + ROWS))), table)
    assert "decimal ids" in same_as_arrow(saved(table))[0]


@pytest.mark.parametrize("row", [0, 699, 700, 1000, 2345, ROWS - 1])
@pytest.mark.parametrize(("name", "value"), [("label", -1), ("label", None), ("C26", "oops")])
def test_arrow_goes_on_from_a_bad_row(row, name, value):
    options = {"row_group_size": 1000, "use_dictionary": False, "max_rows_per_page": 100}
    content = saved(with_cell(name, row, value), **options)
    (rows, [bad]), _ = same_as_arrow(content, max_bad_rows=1)
    assert len(rows) == ROWS - 1 and bad.where == f"day row {row + 1}"
    assert f"day row {row + 1}:" in same_as_arrow(content)[0]


def test_shares_limits_and_empty_row_groups():
    with pq.ParquetWriter(file := io.BytesIO(), TABLE.schema) as writer:
        for start, stop in [(0, 1000), (1000, 1000), (1000, 2000), (2000, ROWS)]:
            writer.write_table(TABLE[start:stop])
    (whole, _), _ = read(saved(TABLE), False)
    shares = [read(file.getvalue(), True, Share(n, 2))[0][0] for n in range(2)]
    assert shares == [whole[:1000], whole[1000:]]
    assert read(file.getvalue(), True, max_rows=1500)[0][0] == whole[:1500]


def test_a_page_that_fails_its_checksum_is_refused():
    table = with_cell("C1", 2000, "feedbeef")
    content = saved(table, compression="none", write_page_checksum=True, write_statistics=False)
    assert "corrupt Parquet" in read(content.replace(b"feedbeef", b"feedbee0"), True)[0]
