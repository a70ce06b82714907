"""Reads a file of any form in chunks."""

from collections.abc import Generator
from contextlib import closing
from typing import BinaryIO

from criteo_airflow.readers.custom.columns import Chunk, Wanted
from criteo_airflow.readers.custom.delimited import read_delimited
from criteo_airflow.readers.custom.json_lines import read_json_lines
from criteo_airflow.readers.forms import JSON_LINES, TEXT, content_of
from criteo_airflow.schema import Schema


def read_chunks(
    file: BinaryIO, name: str, wanted: Wanted, *, read_ahead: bool = False
) -> Generator[Chunk, None, None]:
    with content_of(file, name, read_ahead=read_ahead) as (form, name, file, blocks):
        if form == JSON_LINES:
            yield from read_json_lines(blocks, name, wanted)
        elif form == TEXT:
            yield from read_delimited(blocks, name, wanted)
        else:
            from criteo_airflow.readers.custom.arrow import read_arrow_file

            yield from read_arrow_file(file, form, name, wanted)


def has_features_alone(file: BinaryIO, schema: Schema) -> bool:
    """Whether the first rows are whole, but for the label's column."""
    others = [name for name in schema.columns or () if name != schema.label]
    wanted = Wanted(schema.input_columns, others, other_columns=True)
    with closing(read_chunks(file, "", wanted)) as chunks:
        first = next(chunks, None)
        if first is None or schema.label in first.columns:
            return False
        return first.malformed is None or not first.malformed.any()
