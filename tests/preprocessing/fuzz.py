"""Feeds the parser mutated rows. Run with NUMBA_BOUNDSCHECK=1, a stray access is an IndexError."""

import random
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pytest

from criteo_airflow.errors import BadInput
from criteo_airflow.readers import kernels
from criteo_airflow.readers.batches import read_batches
from criteo_airflow.readers.collector import Collector
from criteo_airflow.readers.text import read_text
from criteo_airflow.scanning import find_endings
from criteo_airflow.schema import COLUMN_NAMES
from tests import obvious
from tests.preprocessing.parquet_files import random_table, read, saved
from tests.schemas.json_files import check_damaged_lines

ROWS = obvious.random_rows(12)
PIECES = [b"\t", b"\n", b"\r", b'"', b" ", b"-", b".", b"0", b"f", b"\0", b"\xff", b"9" * 9, b""]
PIECES += [b"e", b"e+", b"NA", b"true"]


def mutated(draw, text):
    text = bytearray(text)
    for _ in range(draw.randint(1, 8)):
        at = draw.randrange(len(text) + 1)
        text[at : at + draw.choice([0, 1, 1, 9])] = draw.choice([*PIECES, draw.randbytes(2)])
    return bytes(text)


def parse_tightly(text):
    """With no byte to spare, as the reader's own buffer would hide an overrun."""
    buffer = np.frombuffer(bytearray(text + b"\n" + bytes(kernels.PADDING)), np.uint8)
    columns, position = np.empty((40, 3), np.uint32), 0
    end, endings = len(text) + 1, np.empty(len(buffer), np.int32)
    endings = endings[: find_endings(buffer, end, 9, endings)]
    how = (endings, np.empty((2, kernels.TILE_ROWS), np.uint64), 9, np.arange(40))
    habits = (len(text) % 5 == 0, len(text) % 2 == 0, len(text) % 3)
    while position < end:
        kernels.parse_rows(buffer, position, end, *how, 0, *habits, columns, 0, 3)
        position = (text + b"\n").index(b"\n", position) + 1


def damage_parquet(draw):
    """Pages must give what Arrow gives, unless the wrong byte has no part in the rows."""
    table, refused = random_table(60), 0
    intact = read(saved(table), False)[0]
    ways = [{}, {"compression": "none"}, {"compression": "none", "use_dictionary": False}]
    for whole in (saved(table, write_statistics=False, **options) for options in ways):
        footer = int.from_bytes(whole[-8:-4], "little") + 8
        for _ in range(400):
            content = bytearray(whole)
            content[draw.randrange(4, len(whole) - footer)] = draw.randrange(256)
            found, expected = (read(content, with_pages)[0] for with_pages in (True, False))
            assert found in (expected, intact)
            refused += isinstance(found, str)
    assert 200 < refused < 1100


def main():
    with pytest.raises(IndexError):  # the checks are on, for whole words too
        short = np.frombuffer(bytearray(b"0\n"), np.uint8)
        find_endings(short, 2, 9, np.empty(99, np.int32))
    draw, accepted, rejected = random.Random(0), 0, 0
    for _ in range(3000):
        text = mutated(draw, obvious.as_text(ROWS))
        text = text[: draw.choice([len(text), draw.randrange(len(text))])]
        parse_tightly(text)
        into, cut = Collector(5, max_bad_rows=99), draw.randrange(len(text) + 1)
        with suppress(BadInput):
            list(read_text(iter([text[:cut], text[cut:]]), "fuzz", into))
        accepted, rejected = accepted + into.rows, rejected + len(into.bad_rows)
    assert accepted > 5000 and rejected > 2000
    for _ in range(200):
        cells = [
            [
                (mutated(draw, c.encode()) if draw.random() < 0.02 else c.encode()) or None
                for c in column
            ]
            for column in zip(*ROWS, strict=True)
        ]
        arrays = [pa.array(column, pa.binary()) for column in cells]
        arrays = [a.dictionary_encode() if draw.random() < 0.5 else a for a in arrays]
        batch = pa.record_batch(arrays, COLUMN_NAMES)[draw.randrange(5) :]
        with suppress(BadInput):
            list(read_batches([(batch, str)], "fuzz", Collector(5, max_bad_rows=99)))
    damage_parquet(draw)
    check_damaged_lines(1000)


if __name__ == "__main__":
    main()
