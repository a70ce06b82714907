"""The quick decoder gives what Arrow gives, or gives up."""

import io
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from criteo_airflow.formats import text_decoder
from criteo_airflow.formats.catalog import FORMATS
from criteo_airflow.formats.layout import TEXT_SLACK, FileColumns
from tests.formats.foreign import ONE_FILE_FORMATS
from tests.formats.test_any_columns import any_floats, written
from tests.formats.test_encoders import edge_rows, encoded
from tests.support import ROOT

TEXT = ["tsv", "csv", "libsvm"]
ONE_FLOAT = FileColumns(("y", "x"), 1, 1)


def bits(batches):
    return [np.concatenate(each).tobytes() for each in zip(*batches, strict=True)]


def padded(content):
    return np.frombuffer(content + b"\n1,\t" * (TEXT_SLACK // 4), np.uint8)


def is_decoded(name, content, columns):
    """Whether the quick decoder takes it. If so, it must agree with Arrow to the bit."""
    codec = FORMATS[name].codec()
    if rows := text_decoder.decode(padded(content), columns, *codec):
        assert bits([rows]) == bits(codec.decode(io.BytesIO(content), columns))
    return rows is not None


@pytest.mark.parametrize("name", TEXT)
def test_it_takes_criteos_rows(name):
    assert is_decoded(name, encoded(name, [edge_rows(name)]), FileColumns.numbered(13))


@pytest.mark.parametrize("name", TEXT)
@given(seed=st.integers(0, 999), dense=st.integers(0, 200), ids=st.integers(1, 900))
def test_it_takes_any_schemas_rows(name, seed, dense, ids):
    random = np.random.default_rng(seed)
    floats = random.normal(size=(dense, 5)) * 10.0 ** random.choice([-30, -5, -1, 0, 4, 25])
    content, columns, _ = written(name, map(str, range(1 + dense + ids)), np.float32(floats))
    assert is_decoded(name, content, columns)


def test_it_takes_flags_without_a_point():
    assert is_decoded("csv", b"1,0\n0,1\n", ONE_FLOAT)


def test_floats_of_any_bits_come_back():
    content, columns, rows = written("tsv", ["y", "x"], any_floats((1, 20_000)))
    texts = map(padded, content.splitlines(keepends=True))
    found = [text_decoder.decode(text, columns, "\t", False) for text in texts]
    taken = [n for n, each in enumerate(found) if each]
    assert len(taken) > 19_500  # subnormal values are left to Arrow
    np.testing.assert_array_equal([found[n].dense[0, 0] for n in taken], rows[taken, 1])


@given(value=st.floats(2**-100, 2**100, width=32), digits=st.integers(1, 12))
def test_text_halfway_between_two_floats_is_not_rounded_twice(value, digits):
    half = (value + float(np.nextafter(np.float32(value), np.float32(np.inf)))) / 2
    for text in (f"{half:.{digits}e}".replace("+", ""), f"{half:.{digits}f}"):
        is_decoded("csv", f"1,{text}\n0,-{text}\n".encode(), ONE_FLOAT)


@pytest.mark.parametrize(
    "cell",
    [
        "16777217.0",
        "1.",
        "1.0e39",
        "1.0e-45",
        "1.0e",
        "1.0e-",
        "1e5",
        "1..0",
        "-",
        "",
        "nan",
        "1.0\r",
    ],
)
def test_what_it_is_not_sure_of_is_left_to_arrow(cell):
    assert not is_decoded("csv", f"1,{cell}\n".encode(), ONE_FLOAT)


def try_damaged_text():
    random = np.random.default_rng(0)
    for name in TEXT:
        floats = np.float32([[0.5, -1e-7, 123456.7], [0, 3e20, 0.00012345678]])
        content, columns, _ = written(name, "yabcd", floats)
        taken = 0
        for _ in range(1_500):
            text = bytearray(content)
            start, stop = sorted(random.integers(len(text) + 1, size=2))
            new = bytes(random.choice(list(b"0189.-e:, \t\n\0\xff/"), random.integers(3)).tolist())
            text[start : min(stop, start + random.choice([0, 1, 2, 99]))] = new
            taken += is_decoded(name, bytes(text), columns)
        assert 100 < taken < 1_000
        for size in range(1, 140):
            assert not is_decoded(name, b"\n" * size, columns)
            assert not is_decoded(name, content[1:2] * (5 * size - 1) + b"\n", columns)


@pytest.mark.slow
def test_damaged_text_is_never_read_out_of_bounds_nor_otherwise_than_by_arrow(tmp_path):
    code = "from tests.formats.test_text_decoder import try_damaged_text; try_damaged_text()"
    checking = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", code], env=os.environ | checking, cwd=ROOT, check=True)


@pytest.mark.parametrize("name", ONE_FILE_FORMATS)
def test_trainings_pieces_hold_the_same_rows_in_any_format(name):
    floats = any_floats((40, 9_000))
    content, columns, _ = written(name, map(str, range(45)), floats)
    codec = FORMATS[name].codec()
    pieces = list(codec.pieces(io.BytesIO(content), columns))
    assert len(pieces) > 1
    assert bits(each() for each in pieces) == bits(codec.decode(io.BytesIO(content), columns))
