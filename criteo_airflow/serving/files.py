"""Scores a file or a folder, and writes the scores beside columns that join them to their rows."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from numpy.typing import NDArray

from criteo_airflow.errors import BadInput, CriteoError
from criteo_airflow.readers.rows import read_rows
from criteo_airflow.schema import Schema
from criteo_airflow.serving.scorer import Scorer
from criteo_airflow.sources import names
from criteo_airflow.storage import buckets
from criteo_airflow.storage.reading import BucketFile, temporary_copy
from criteo_airflow.storage.store import Store, filesystem, open_file

log = logging.getLogger(__name__)

PROBABILITY = "probability"
ENDINGS = (".parquet", ".csv")


def files_in(address: str) -> list[str]:
    """The file itself, or a folder's files at any depth, by their paths with numbers in order."""
    fs, root = filesystem(address)
    with buckets.explained(address):
        if not fs.exists(root):
            raise CriteoError(f"{address} is not a file or a folder. Give one with raw rows.")
        if not fs.isdir(root):
            return [address]
        found = list(_files_below(fs, root))
    if not found:
        raise CriteoError(f"{address} holds no file of rows. Give a file, or a folder of them.")
    return [address.rstrip("/") + path.removeprefix(root) for path in found]


def _files_below(fs: Any, folder: str) -> Iterator[str]:
    # Buckets may list a folder's own placeholder.
    entries = {info["name"][len(folder) :].strip("/"): info for info in fs.ls(folder, detail=True)}
    for name in names.in_natural_order(filter(None, entries)):
        path, info = f"{folder}/{name}", entries[name]
        if names.finished_name(name) or name == "_temporary":
            raise CriteoError(f"{path} is still being written. Wait for it, or remove it.")
        if not names.is_readable(name):
            if names.may_hold_rows(name):
                log.warning("%s is left out. If it holds rows, score it on its own.", path)
        elif fs.isdir(path) if info.get("islink") else info["type"] == "directory":
            yield from _files_below(fs, path)
        else:
            yield path


def check_output(out: str, source: str, files: Iterable[str], keep: Sequence[str]) -> None:
    if not out.lower().endswith(ENDINGS):
        raise CriteoError(f"--out is {out}. Give a name that ends in {' or '.join(ENDINGS)}.")
    if PROBABILITY in keep:
        raise CriteoError(f"--keep names {PROBABILITY!r}, as the scores are named. Leave it out.")
    fs, target = filesystem(out)
    for each_fs, path in map(filesystem, (source, *files)):
        if each_fs.protocol == fs.protocol and f"{target}/".startswith(f"{path}/"):
            raise CriteoError(
                f"--out {out} would be written over the input or into its folder. Choose a place "
                f"outside {source}."
            )
    with buckets.explained(out):
        if fs.isdir(target):
            raise CriteoError(f"--out {out} is a folder. Give the name of a file.")


def scores_of(scorer: Scorer, files: Iterable[str]) -> Iterator[NDArray[np.float32]]:
    return filter(len, chain.from_iterable(map(scorer.score_file, files)))


def write_scores(scorer: Scorer, files: Iterable[str], keep: Sequence[str], out: str) -> int:
    """Returns the number of rows. The file appears whole or not at all."""
    folder, slash, name = out.rpartition("/")
    is_parquet, rows, writer = name.lower().endswith(".parquet"), 0, None
    with Store(folder + slash or ".").create(name) as file, ExitStack() as stack:
        for address in files:
            for table in tables_of(address, scorer.schema, keep, partial(_scored, scorer)):
                if writer is None:
                    first = _plain(table.schema)
                    writer = stack.enter_context(_writer(file, first, is_parquet))
                writer.write_table(_like(first, table, address))
                rows += len(table)
        if writer is None:
            fields = [*((each, pa.string()) for each in keep), (PROBABILITY, pa.float32())]
            _writer(file, pa.schema(fields), is_parquet).close()
    return rows


def _scored(scorer: Scorer, rows: Any) -> pa.Table:
    return pa.table({PROBABILITY: scorer.score(rows)})


def tables_of(
    address: str,
    schema: Schema,
    keep: Sequence[str],
    score: Callable[[Any], pa.Table],
    *,
    needs_label: bool = False,
) -> Iterator[pa.Table]:
    """A file's kept columns, and after them those that `score` makes of each block of its rows."""
    read = partial(read_rows, schema=schema, needs_label=needs_label)
    if not keep:
        yield from map(score, read(address))
    elif schema.is_criteo:
        with _on_disk(address) as path:
            yield from _read_twice(map(score, read(path)), path, address, keep)
    else:
        yield from (_beside(rows.kept, score(rows)) for rows in read(address, keep=keep))


def _beside(kept: pa.RecordBatch, scores: pa.Table) -> pa.Table:
    return pa.table([*kept.columns, *scores.columns], [*kept.column_names, *scores.column_names])


@contextmanager
def _on_disk(address: str) -> Iterator[str]:
    """The file, or a bucket's under the same name in a temporary folder."""
    with open_file(address, in_full=True) as file:
        if not isinstance(file, BucketFile):
            yield address
            return
        with temporary_copy(file, address.rpartition("/")[2]) as copy:
            yield copy.name


def _read_twice(
    scores: Iterator[pa.Table], path: str, address: str, keep: Sequence[str]
) -> Iterator[pa.Table]:
    """Criteo's parser drops all other columns, so a second reader gets those beside it."""
    kept = read_rows(path, Schema("", ()), needs_label=False, keep=keep)
    waiting = next(scores, pa.table({}))
    uneven = BadInput(
        f"{address} has lines that may or may not be rows, such as ones of nothing but "
        "delimiters, so the scores cannot be matched to the kept columns. Remove those lines."
    )
    with closing(kept):
        for rows in kept:
            while len(waiting) < (count := len(rows.kept)):
                if (more := next(scores, None)) is None:
                    raise uneven
                waiting = pa.concat_tables([waiting, more])
            yield _beside(rows.kept, waiting[:count])
            waiting = waiting[count:]
    if len(waiting) or next(scores, None) is not None:
        raise uneven


def _plain(schema: pa.Schema) -> pa.Schema:
    """Arrow has three types for text, and one for a column in which every value is missing."""
    texts = (pa.large_string(), pa.string_view(), pa.null())
    return pa.schema((x.name, pa.string() if x.type in texts else x.type) for x in schema)


def _like(first: pa.Schema, table: pa.Table, address: str) -> pa.Table:
    """No value changes its type, which could turn 007 into 7."""
    for wanted, found, column in zip(first, _plain(table.schema), table.columns, strict=True):
        if found.type != wanted.type and column.null_count < len(column):
            raise BadInput(
                f"{address}: the column {found.name!r} holds {found.type}, but an earlier file's "
                f"holds {wanted.type}. Score such files apart."
            )
    return table.cast(first)


def _writer(file: BinaryIO, schema: pa.Schema, is_parquet: bool) -> Any:
    if is_parquet:
        return pyarrow.parquet.ParquetWriter(file, schema)
    for field in schema:
        if pa.types.is_nested(field.type) or isinstance(field.type, pa.BaseExtensionType):
            raise CriteoError(
                f"The column {field.name!r} holds {field.type}, which CSV cannot. Give --out a "
                "name that ends in .parquet."
            )
    return pyarrow.csv.CSVWriter(file, schema)
