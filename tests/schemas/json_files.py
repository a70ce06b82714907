"""Random JSON Lines, and what the reader makes of them with and without its kernel."""

import json
import random
from unittest import mock

import numpy as np

from criteo_airflow.readers.custom import json_tokenizer
from criteo_airflow.readers.custom.columns import Wanted
from criteo_airflow.readers.custom.json_lines import read_json_lines
from criteo_airflow.readers.custom.json_tokenizer import STOPPED

NAMES = ["a", "7", "7.0", "größe/m²", "a long name, in two words"]
LETTERS = [*'ab7|/\\"\n\t\0\x1f\x7fé€😀', "x" * 9]
WORDS = ["null", "true", "false", "0", "-0", "-0.0", "7.0", "-7.0", "7.00", "1e3", "1E+2", "25e-1"]
INTEGERS = [each + more for each in (-(2**63), 10**15, 2**53, 2**63, 2**64) for more in (-1, 0, 1)]
DAMAGE = [*'"\\{}[],: -.0e\t\r\n\x0c', "", "\\u", "\\ud83d", "\\ude00", "e999", "nul", "[" * 70]
DAMAGE = [*map(str.encode, DAMAGE), b"\xff", b"\xc3", b"\xed\xa0\x80", b"\xef\xbb\xbf"]


def string(draw, text):
    written = json.dumps(text, ensure_ascii=draw.random() < 0.5)
    return written.replace("/", "\\/") if draw.random() < 0.5 else written


def joined(draw, brackets, parts):
    gap = draw.choice(["", "", " ", "\t "])
    return f"{brackets[0]}{gap}{f'{gap},{gap}'.join(parts)}{gap}{brackets[1]}"


def an_object(draw, kinds):
    pairs = [(name, kind) for name, kind in kinds for _ in range(draw.choice([0, 1, 1, 1, 2]))]
    colon = draw.choice([":", ": ", " : "])
    parts = [string(draw, name) + colon + value(draw, kind) for name, kind in pairs]
    return joined(draw, "{}", draw.sample(parts, len(parts)))


def value(draw, kind):
    if kind == "any":
        kind = draw.choice(["text", "text", "word", "integer", "float", "list", "nested"])
    if kind == "text":
        return string(draw, "".join(draw.choices(LETTERS, k=draw.randrange(6))))
    if kind == "word":
        return draw.choice(WORDS)
    if kind == "integer":
        return f"{draw.choice([*INTEGERS, draw.randrange(999)])}{draw.choice(['', '', '.0'])}"
    if kind == "float":
        return repr(round(draw.gauss(0, 99), draw.randrange(5)))
    if kind == "list":
        items = ['"a|b"', '""', '"\\u00e9"', "7", "7.0", "null", "true"]
        return joined(draw, "[]", draw.choices(items, k=draw.randrange(4)))
    if draw.random() < 0.5:
        return joined(draw, "[]", [value(draw, "any") for _ in range(draw.randrange(3))])
    return an_object(draw, [("a", "any")])


def random_lines(draw, rows):
    kinds = ["any", "text", "word", "integer", "float", "list"]
    columns = [(name, draw.choice(kinds)) for name in (*NAMES, "other")]
    lines = [an_object(draw, columns) + draw.choice(["\n", "\r\n", " \n \n"]) for _ in range(rows)]
    return "".join(lines).encode()


def damaged(draw, text):
    at = draw.randrange(len(text))
    return text[:at] + draw.choice(DAMAGE) + text[at + draw.choice([0, 1, 1, 3]) :]


def converted(column, size):
    """Every conversion's values and faults."""
    faults, numbers = np.zeros((4, size), np.uint8), np.empty(size, np.float32)
    column.numbers(numbers, faults[0])
    texts = [column.cells(faults[1]), column.lists("|", faults[2]), column]
    return zip(
        map(repr, (numbers + 0).tolist()),
        *([each.shown(row) for row in range(size)] for each in texts),
        column.as_arrow(faults[3]).to_pylist(),
        faults.T.tolist(),
        strict=True,
    )


def rows_of(text):
    """The rows, and how many of them the kernel read."""
    rows, by_kernel = [], 0
    # With one row that has them all, no key is refused as absent.
    text = json.dumps(dict.fromkeys(NAMES)).encode() + b"\n" + text
    for chunk in read_json_lines(iter([text]), "f", Wanted(NAMES)):
        columns = [converted(chunk.columns[name], chunk.size) for name in NAMES]
        for row, cells in enumerate(zip(*columns, strict=True)):
            is_malformed = chunk.malformed is not None and bool(chunk.malformed[row])
            rows.append((chunk.where(row), chunk.text(row), is_malformed, cells))
        by_kernel += chunk.size * (chunk.malformed is None)
    return rows, by_kernel


def kernel_agrees_with_python(text):
    """Returns how many rows the kernel read."""
    found, by_kernel = rows_of(text)
    with mock.patch.object(json_tokenizer, "split_objects", return_value=(0, 0, STOPPED, 0)):
        assert (found, 0) == rows_of(text), text
    return by_kernel


def check_damaged_lines(count):
    draw = random.Random(0)
    texts = (damaged(draw, random_lines(draw, 2)) for _ in range(count))
    still_valid = sum(kernel_agrees_with_python(text) > 0 for text in texts)
    assert 0.1 < still_valid / count < 0.6
