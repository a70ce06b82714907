import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from criteo_airflow.errors import BadInput
from criteo_airflow.schema import COLUMN_NAMES, MAX_DENSE, MISSING_DENSE
from criteo_airflow.serving.bodies import MAX_ROWS, read_csv, read_json, write_csv, write_json
from criteo_airflow.serving.serializers import to_csv

FEATURES = COLUMN_NAMES[1:]
ROW = [*range(2, 15), *(f"{0xABCDEF00 + n:x}" for n in range(26))]
IDS = [*ROW[:13], *(str(28_970_880 + n) for n in range(26))]
EMPTY = [None] * 39
HEADER = ",".join(FEATURES)


def line(row, delimiter=","):
    return delimiter.join("" if cell is None else str(cell) for cell in row)


def as_csv(rows, delimiter=",", newline="\n"):
    return newline.join(line(row, delimiter) for row in rows).encode()


def as_json(rows):
    return json.dumps({"instances": rows}).encode()


def changed(name, value):
    return [value if each == name else cell for each, cell in zip(FEATURES, ROW, strict=True)]


def assert_holds(columns, rows):
    assert columns[1:].T.tolist() == [
        [MISSING_DENSE if cell is None else int(cell) % 2**32 for cell in row[:13]]
        + [int(cell or "0", 16) for cell in row[13:]]
        for row in rows
    ]


counts = st.lists(st.none() | st.integers(-MAX_DENSE, MAX_DENSE), min_size=13, max_size=13)
hashes = st.lists(st.none() | st.text("0189afAF", max_size=8), min_size=26, max_size=26)
any_rows = st.lists(st.just(EMPTY) | st.builds(list.__add__, counts, hashes), min_size=1)


@given(any_rows, st.sampled_from(",\t;"), st.sampled_from(["\n", "\r\n"]), st.integers(0, 2))
def test_every_row_sent_is_read(rows, delimiter, newline, last_newlines):
    body = as_csv(rows, delimiter, newline) + newline.encode() * last_newlines
    assert_holds(read_csv(body), rows)
    assert_holds(read_json(as_json(rows)), rows)


LOOKALIKES = {
    "nothing": [EMPTY],
    "an index column": [changed("I1", n) for n in range(30)],
    "a label column": [changed("I1", n % 2) for n in range(30)],
    "a row typed by hand": [[*ROW[:13], *map(str, range(100, 126))]],
    "positions as a header": [[*range(13), *map(str, range(13, 39))], ROW],
    "names as a header": [[None] * 13 + list(FEATURES[13:]), ROW],
    "a title": [[7] + [None] * 38, ROW],
    "a cut file": [ROW, changed("C26", "abc")],
    "more than a block": [EMPTY, ROW] * 2000,
}


@pytest.mark.parametrize("rows", LOOKALIKES.values(), ids=LOOKALIKES)
def test_rows_that_would_look_like_something_else_in_a_file_are_rows(rows):
    assert_holds(read_csv(as_csv(rows)), rows)
    assert_holds(read_json(as_json(rows)), rows)


def test_a_header_places_the_features_among_other_columns():
    lines = [["user", *FEATURES[::-1], "label"], ['"Doe, J"', *ROW[::-1], "?"], [None] * 41]
    assert_holds(read_csv(b"\xef\xbb\xbf" + as_csv(lines)), [ROW, EMPTY])


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([line(ROW), line(changed("C7", "2.87E+05"))], r'line 2: C7 is "2.87E\+05", not a hexa'),
        ([line(changed("I3", "1.5"))], 'line 1: I3 is "1.5", not a whole number'),
        ([line(changed("I3", 2**31))], "line 1: I3 .* overflows"),
        ([HEADER, line(ROW), line(ROW[:-1])], "line 3: 38 column"),
        ([line([1, *ROW])], "line 1: 40 column.*without a label"),
        ([line(ROW), "", line(ROW)], "line 2: 0 column"),
        ([line(ROW), ",,,"], "line 2: 4 column"),
        ([line(["word"] * 39), line(ROW)], 'line 1: I1 is "word"'),
        ([line(ROW)] * 2500 + ["x"], "line 2501: 1 column"),
        (["x" * 300_000], "line 1: the row is longer"),
        ([HEADER.replace("C1,", "C41,"), line(ROW)], "line 1: .*'C41' but no 'C1'"),
        ([line([1, *ROW[:-1]])], "look like a label"),
        ([line(IDS)], "decimal ids"),
        ([HEADER], "no rows"),
        ([], "no rows"),
    ],
)
def test_a_bad_line_is_named(lines, message):
    with pytest.raises(BadInput, match=message) as refusal:
        read_csv("\n".join(lines).encode())
    assert "file" not in str(refusal.value)
    assert "--max-bad-rows" not in str(refusal.value)


def test_markers_are_missing_values_and_counts_may_have_exponents():
    sent = [["NA", "1e+05", *["null"] * 11, "-1", *["\\N"] * 25]]
    assert_holds(read_csv(as_csv(sent)), [[None, 100_000, *[None] * 37]])
    assert_holds(read_json(as_json(sent)), [[None, 100_000, *[None] * 37]])


def test_ids_and_misnumbered_names_are_refused_in_json_and_by_the_client():
    row = dict(zip(HEADER.replace("C1,", "C41,").split(","), ROW, strict=True))
    with pytest.raises(BadInput, match="decimal ids"):
        read_json(as_json([IDS]))
    with pytest.raises(BadInput, match="'C41' but no 'C1'"):
        read_json(as_json([row]))
    with pytest.raises(BadInput, match="'C41' but no 'C1'"):
        to_csv(pa.Table.from_pylist([row]))


def test_json_rows_may_be_objects_and_counts_may_be_floats_or_strings():
    hub = [f"integer_feature_{n}" for n in range(1, 14)]
    hub += [f"categorical_feature_{n}" for n in range(1, 27)]
    instances = [
        dict(zip(FEATURES[::-1], ROW[::-1], strict=True)),
        {"user": "x", **dict(zip(hub, ROW, strict=True))},
        {"I1": 7.0, "label": 1},
        {},
        changed("I1", "2"),
    ]
    expected = [ROW, ROW, [7] + [None] * 38, EMPTY, ROW]
    assert_holds(read_json(as_json(instances)), expected)
    assert_holds(read_json(json.dumps(instances).encode()), expected)


@pytest.mark.parametrize(
    ("instance", "message"),
    [
        (changed("C2", 12345678), "C2 is not a string"),
        (changed("C2", "xyz"), 'C2 is "xyz"'),
        (changed("I2", True), 'I2 is "True"'),
        (changed("I2", 0.5), 'I2 is "0.5"'),
        (changed("I2", 10**30), "I2 is"),
        (changed("I2", [1]), "I2 is"),
        ([0, *ROW], "40 value"),
        ({"I1": 1, "C27": "ab"}, "there is no feature 'C27'"),
        (None, "neither a list nor an object"),
    ],
)
def test_a_bad_json_row_is_named(instance, message):
    with pytest.raises(BadInput, match=f"row 2: {message}"):
        read_json(as_json([ROW, instance, ROW]))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"{", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b'{"rows": []}', "no list of rows"),
        (as_json([{}] * (MAX_ROWS + 1)), "limit of 161,319 rows"),
    ],
    ids=["cut", "deep", "other key", "too many"],
)
def test_json_that_is_no_request_is_refused(body, message):
    with pytest.raises(BadInput, match=message):
        read_json(body)


@given(st.lists(st.floats(0, 1, width=32)))
def test_replies_keep_every_bit(values):
    sent = np.array(values, np.float32)
    lines = write_csv(sent).split(b"\n")
    assert lines.pop() == b""
    assert np.array(lines, np.float32).tolist() == values
    assert np.array(json.loads(write_json(sent))["predictions"], np.float32).tolist() == values


@pytest.mark.slow
def test_no_request_compiles_a_kernel():
    program = f"""
from contextlib import suppress
from criteo_airflow.errors import BadInput
from criteo_airflow.readers import cells, kernels
from criteo_airflow.serving import bodies, loaded
from criteo_airflow.schema import CRITEO

def compiled():
    functions = (vars(cells) | vars(kernels)).values()
    return sum(len(getattr(each, "signatures", ())) for each in functions)

loaded.warm_up(lambda body, kind: bodies.READERS[kind](body), CRITEO)
before = compiled()
for rows in ([{ROW}] * 300, [{EMPTY}], [{changed("I1", "x")}], [{changed("C1", "x")}]):
    with suppress(BadInput):
        bodies.read_json(bodies.orjson.dumps(rows))
    with suppress(BadInput):
        bodies.read_csv("\\n".join(",".join(str(c or "") for c in row) for row in rows).encode())
assert compiled() == before > 0
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=600)
