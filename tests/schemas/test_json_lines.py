import json
import random

import pytest

from criteo_airflow.errors import BadInput
from criteo_airflow.readers.custom import json_lines
from criteo_airflow.readers.custom.columns import Wanted
from criteo_airflow.readers.custom.json_lines import read_json_lines
from tests.schemas.json_files import (
    check_damaged_lines,
    kernel_agrees_with_python,
    random_lines,
    rows_of,
)


def test_the_kernel_reads_every_valid_line_as_python_does():
    draw = random.Random(0)
    for _ in range(150):
        assert kernel_agrees_with_python(random_lines(draw, 8)) == 1 + 8


def test_the_kernel_accepts_no_line_that_python_refuses():
    check_damaged_lines(1000)


def test_pythons_own_words_for_missing_and_endless_numbers():
    assert kernel_agrees_with_python(b'{"a": NaN, "7": [NaN, 1]}') == 2
    assert kernel_agrees_with_python(b'{"a": Infinity, "7": -Infinity}') == 0


def test_rows_and_their_line_numbers_do_not_depend_on_where_chunks_end(monkeypatch):
    text = random_lines(random.Random(1), 40) + b"oops\n" + random_lines(random.Random(2), 40)
    whole, by_kernel = rows_of(text)
    assert by_kernel == 0
    monkeypatch.setattr(json_lines, "CHUNK_ROWS", 7)
    assert rows_of(text) == (whole, 35)

    monkeypatch.setattr(json_lines, "CHUNK_BYTES", 200)
    blocks = (text[at : at + 33] for at in range(0, len(text), 33))
    chunks = read_json_lines(blocks, "f", Wanted([]))
    assert [each.text(n) for each in chunks for n in range(each.size)] == [r[1] for r in whole[1:]]


def chunks_of(objects, wanted):
    return list(read_json_lines(iter(["\n".join(map(json.dumps, objects)).encode()]), "f", wanted))


@pytest.mark.parametrize("last", [{"b": 1}, {"b": 1, "a": 2}, {"a": 2, "b": None}])
def test_a_key_that_only_a_late_row_has_is_found(last):
    objects = [{"a": 1}, {}, last]
    for wanted in (Wanted(["a", "b"]), Wanted([], other_columns=True)):
        [chunk] = chunks_of(objects, wanted)
        assert [chunk.columns["b"].shown(row) for row in range(3)] == ["", "", str(last["b"] or "")]
    with pytest.raises(BadInput, match=r"there is no column 'A'\. Did you mean 'a'"):
        chunks_of(objects, Wanted(["A", "b"]))
