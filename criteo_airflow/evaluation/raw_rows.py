"""Evaluates an exported model on files of labelled raw rows."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from criteo_airflow import progress
from criteo_airflow.errors import BadInput
from criteo_airflow.evaluation.importance import Sample
from criteo_airflow.evaluation.segments import Segments
from criteo_airflow.manifests.evaluation import Breakdown
from criteo_airflow.schema import (
    COLUMN_NAMES,
    HASH_NAMES,
    MISSING_DENSE,
    TIME_TYPES,
    Schema,
)
from criteo_airflow.scratch import scratch_folder
from criteo_airflow.serving.columns import as_text
from criteo_airflow.serving.files import tables_of
from criteo_airflow.serving.scorer import Scorer
from criteo_airflow.training.batches import ahead
from criteo_airflow.training.differences import Evaluated, evaluate
from criteo_airflow.training.metrics import Floats


def evaluate_files(
    scorer: Scorer, files: list[str], by: str | None, importance: bool
) -> tuple[Evaluated, Breakdown]:
    """Reads and scores the rows once."""
    sample = Sample(scorer) if importance else None
    tables = chain.from_iterable(_scored(scorer, address, by, sample) for address in files)
    with scratch_folder("segments") as folder, (folder / "rows").open("w+b") as file:
        segments = Segments(file) if by else None

        def scored() -> Iterator[tuple[Floats, Floats]]:
            has_rows = False
            for table in filter(len, tables):
                has_rows = True
                if segments:
                    segments.add(table)
                progress.advance(len(table))
                yield table["label"].to_numpy(), table["probability"].to_numpy()
            if not has_rows:
                raise BadInput(f"{files[0]} holds no rows. Give a file of labelled rows.")

        with progress.measure("evaluate"):
            evaluated = evaluate(ahead(scored()))
        found = segments.finish(partial(_as_text, by)) if segments else []
    return evaluated, Breakdown(segments=found, importance=sample.importance() if sample else None)


def _scored(
    scorer: Scorer, address: str, by: str | None, sample: Sample | None
) -> Iterator[pa.Table]:
    """Tables of `label` and `probability`, and with `by` of `value`."""
    schema = scorer.schema
    is_parsed = by in _only_parsed(schema)

    def score(rows: Any) -> pa.Table:
        labels = (rows[0] if schema.is_criteo else rows.labels).astype(np.float32)
        inputs = scorer.inputs(rows)
        if sample:
            sample.add(labels, inputs)
        value = {"value": _parsed_values(schema, rows, by)} if by and is_parsed else {}
        return pa.table(value | {"label": labels, "probability": scorer.predict(inputs)})

    keep = [by] if by and not is_parsed else []
    for table in tables_of(address, schema, keep, score, needs_label=True):
        if keep:
            [values] = as_text(table.select([0]), None, join_lists=False).columns
            is_list = pa.types.is_list(values.type)
            table = table.set_column(0, "value", pc.binary_join(values, "|") if is_list else values)
        yield table


def _only_parsed(schema: Schema) -> list[str]:
    """Names that need not stand in a file's header."""
    if schema.is_criteo:
        return list(COLUMN_NAMES)
    of_time = (each.name for each in schema.features if each.type in TIME_TYPES)
    return [name for name in of_time if name not in schema.input_columns]


def _parsed_values(schema: Schema, rows: Any, name: str) -> pa.Array:
    if not schema.is_criteo:
        values, codes = rows.categories[[each.name for each in schema.categorical].index(name)]
        buffers = pa.py_buffer(values.offsets), pa.py_buffer(values.text)
        return pa.LargeStringArray.from_buffers(len(values.hashes), *buffers).take(codes)
    words = rows[COLUMN_NAMES.index(name)].copy()
    if name in HASH_NAMES:
        return pa.array(words, mask=words == 0)
    return pa.array(words.view(np.int32), mask=words == MISSING_DENSE)


def _as_text(name: str | None, value: str | int | None) -> str:
    if value is None:
        return ""
    return f"{value:08x}" if isinstance(value, int) and name in HASH_NAMES else str(value)
