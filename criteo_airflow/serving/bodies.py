"""The bodies of requests and replies.

A request is not a file. Its layout is fixed instead of guessed, and whatever is not a row is
refused instead of skipped, so that the nth probability always belongs to the nth row.
"""

import codecs
import functools
import io
from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
from numpy.typing import NDArray

from criteo_airflow.errors import BadInput
from criteo_airflow.readers import samples
from criteo_airflow.readers.batches import first_hashes, parse_batch
from criteo_airflow.readers.blocks import range_blocks
from criteo_airflow.readers.causes import Cause
from criteo_airflow.readers.collector import Collector
from criteo_airflow.readers.kernels import MAX_ROW_BYTES, SKIP_NONE
from criteo_airflow.readers.layout import Layout, cells_of
from criteo_airflow.readers.names import feature_positions
from criteo_airflow.readers.text import parse_text
from criteo_airflow.schema import COLUMN_NAMES, FIRST_HASH, HASH_NAMES, SKIP, Columns
from criteo_airflow.serving.protocol import CSV, JSON, MAX_BODY_BYTES, TSV

FEATURES = COLUMN_NAMES[1:]
TARGETS = list(range(1, len(COLUMN_NAMES)))
# As many as fit in the largest CSV body. In JSON, where `{}` is a row, millions would.
MAX_ROWS = MAX_BODY_BYTES // len(FEATURES)
# More than for a file, so that a row which someone typed to try the server is still scored.
TELLING_DIGITS = 100
ADVICE = (
    f"A row is {FIRST_HASH - 1} plain integers and {len(HASH_NAMES)} hexadecimal hashes, without "
    "a label. Leave missing values empty."
)


class _Rows(Collector):
    """Has room for a whole request, and stops at its first bad row."""

    def __init__(self, most: int) -> None:
        super().__init__(most, needs_label=False)

    def reject(self, where: str, cause: Cause, text: str) -> None:
        raise BadInput(f"{where}: {cause.found}. {ADVICE}")


def read_csv(body: bytes) -> Columns:
    body = body.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")
    layout = _layout(body[:MAX_ROW_BYTES].partition(b"\n")[0])
    if layout.first_byte >= len(body):
        raise BadInput(f"The request has no rows. {ADVICE}")
    into = _Rows(len(body) // len(FEATURES) + 2)
    blocks = range_blocks(io.BytesIO(body), layout.first_byte, len(body))
    deque(parse_text(blocks, layout, "request", lambda: layout.lines_before, into), 0)
    sample = islice(io.BytesIO(body), layout.lines_before, samples.SAMPLE_ROWS)
    rows = [cells_of(row, layout.delimiter) for row in sample]
    samples.refuse_decimals(samples.hashes_in(rows, layout.targets), "request", TELLING_DIGITS)
    if not layout.lines_before:
        samples.refuse_label_as_feature(rows, "request")
    return into.columns[:, : into.rows]


def _layout(first_row: bytes) -> Layout:
    """A header names all the features. No row of data can, as "I1" is not an integer."""
    delimiter = max(",\t;", key=lambda each: first_row.count(each.encode()))
    layout = functools.partial(Layout, delimiter, has_short_hashes=True, blank_rows=SKIP_NONE)
    cells = cells_of(first_row, delimiter)
    if (positions := feature_positions(cells, "request line 1")) is None:
        return layout(TARGETS)
    targets = dict(zip(positions, TARGETS, strict=True))
    return layout([targets.get(n, SKIP) for n in range(len(cells))], len(first_row) + 1, 1)


def instances_of(body: bytes, most: int) -> list[Any]:
    try:
        request = orjson.loads(body.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise BadInput(f"The request is not JSON: {error}.") from None
    instances = request.get("instances") if isinstance(request, dict) else request
    if not isinstance(instances, list):
        raise BadInput('The request has no list of rows. Send {"instances": [ROW, ...]}.')
    if len(instances) > most:
        raise BadInput(f"The request has more than the limit of {most:,} rows. Split it.")
    return instances


def read_json(body: bytes) -> Columns:
    instances = instances_of(body, MAX_ROWS)
    into = _Rows(len(instances) + 1)
    if instances:
        keys_for = functools.cache(_feature_keys)
        rows = (_cells(instance, n, keys_for) for n, instance in enumerate(instances, 1))
        arrays = list(map(_array, FEATURES, zip(*rows, strict=True)))
        batch = pa.record_batch(arrays, FEATURES)
        deque(parse_batch(batch, TARGETS, "request", 0, into), 0)
        samples.refuse_decimals(first_hashes(batch, TARGETS), "request", TELLING_DIGITS)
    return into.columns[:, : into.rows]


def _cells(instance: Any, number: int, keys_for: Callable[..., Any]) -> Sequence[Any]:
    if isinstance(instance, dict):
        if (keys := keys_for(tuple(instance))) is not None:
            return list(map(instance.get, keys))
        unknown = next(key for key in instance if key not in COLUMN_NAMES)
        found = f"there is no feature {unknown[:40]!r}"
    elif not isinstance(instance, list):
        found = "neither a list nor an object"
    elif len(instance) != len(FEATURES):
        found = f"{len(instance)} value(s), not {len(FEATURES)}"
    else:
        return instance
    raise BadInput(
        f"request row {number}: {found}. A row is a list of I1 to I13 and C1 to C26, without a "
        "label, or an object with those keys."
    )


def _feature_keys(keys: tuple[str, ...]) -> Sequence[str] | None:
    """Keys may be left out only if none is unknown, or a misspelling would pass as missing."""
    if set(keys).issubset(COLUMN_NAMES):
        return FEATURES
    positions = feature_positions(keys, "request")
    return None if positions is None else [keys[n] for n in positions]


def _array(name: str, values: Sequence[Any]) -> Any:
    if name not in HASH_NAMES:
        if not {list, dict}.isdisjoint(map(type, values)):  # which may be too deep to print
            row = next(n for n, value in enumerate(values, 1) if isinstance(value, list | dict))
            raise BadInput(f"request row {row}: {name} is a list or an object. {ADVICE}")
        values = [value if value is None else str(value) for value in values]
    elif not set(map(type, values)) <= {str, type(None)}:
        row = next(n for n, value in enumerate(values, 1) if not isinstance(value, str | None))
        raise BadInput(
            f"request row {row}: {name} is not a string. Send hashes as hexadecimal strings: "
            "a number such as 12345678 could be the hash's digits or its value."
        )
    return pa.array(values, pa.string())


def write_json(probabilities: NDArray[np.float32]) -> bytes:
    return orjson.dumps({"predictions": probabilities}, option=orjson.OPT_SERIALIZE_NUMPY)


def write_csv(probabilities: NDArray[np.float32]) -> bytes:
    # orjson prints the shortest exact digits many times faster than NumPy.
    listed = orjson.dumps(probabilities, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
    return listed and listed.replace(b",", b"\n") + b"\n"


READERS: dict[str, Callable[[bytes], Columns]] = {CSV: read_csv, TSV: read_csv, JSON: read_json}
WRITERS = {CSV: write_csv, JSON: write_json}
