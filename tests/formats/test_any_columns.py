import io

import numpy as np
import pytest

from criteo_airflow.formats.catalog import FORMATS
from criteo_airflow.formats.layout import FileColumns
from tests.formats.foreign import ONE_FILE_FORMATS, rows_of

every_format = pytest.mark.parametrize("name", ONE_FILE_FORMATS)


def any_floats(shape):
    values = np.random.default_rng(0).integers(0, 2**32, shape, np.uint32).view(np.float32)
    return np.where(np.isfinite(values), values, np.float32(0))


def written(name, names, floats):
    """The file's bytes, its columns, and the rows that it should hold."""
    columns, rows = FileColumns(tuple(names), len(floats), len(floats)), floats.shape[1]
    random = np.random.default_rng(1)
    labels = random.integers(0, 2, (1, rows), np.uint32)
    ids = random.integers(0, 2**24, (columns.ids, rows), np.uint32) >> random.integers(0, 24, rows)
    block = np.vstack([labels, floats.view(np.uint32), ids]).astype(np.uint32)
    content = b"".join(map(bytes, FORMATS[name].encode([block], columns)))
    return content, columns, np.vstack([labels, floats, ids]).T


def decoded(name, content, columns):
    batches = FORMATS[name].codec().decode(io.BytesIO(content), columns)
    return np.vstack([np.column_stack(each) for each in batches])


@every_format
@pytest.mark.parametrize(("dense", "ids"), [(0, 1), (1, 0), (3, 4), (600, 900)])
def test_any_numbers_of_columns_read_back(name, dense, ids):
    names = ["clicked", *(f"{n} " + "é" * (n % 70) for n in range(dense + ids))]
    content, columns, rows = written(name, names, any_floats((dense, 30)))
    np.testing.assert_array_equal(decoded(name, content, columns), rows)


@pytest.mark.slow
@every_format
@pytest.mark.parametrize("count", [2, 300])
def test_a_foreign_reader_finds_the_columns_by_their_names(name, count, tmp_path):
    names = ["y", *(f"価格 {n}" + "x" * (n % 130) for n in range(count))]
    content, _, rows = written(name, names, any_floats((count // 2, 20)))
    (tmp_path / "part").write_bytes(content)
    np.testing.assert_array_equal(rows_of(name, [tmp_path / "part"], names, count // 2), rows)


def test_text_keeps_every_float():
    powers = np.float32(10.0 ** np.arange(-45, 39))
    near = [np.nextafter(powers, np.float32(side)) for side in (0, np.inf)]
    values = np.concatenate([powers, *near, any_floats(100_000), [np.finfo(np.float32).max]])
    content, columns, rows = written("tsv", ["y", "x"], values[None])
    np.testing.assert_array_equal(decoded("tsv", content, columns), rows)


def test_numbers_are_written_as_people_write_them():
    texts = ["0.0", "1.0", "-0.1", "19.99", "0.00025", "1200.0", "12345.67", "1.5e-07", "-3.0e20"]
    content, _, _ = written("csv", ["y", "x"], np.float32([texts]))
    assert [line[2:] for line in content.decode().split()] == texts
