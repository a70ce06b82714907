"""Gathers rows from any number of files into blocks."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from criteo_airflow.readers.bad_rows import BadRow, BadRows
from criteo_airflow.readers.causes import LABEL, Cause
from criteo_airflow.readers.custom.block import Block
from criteo_airflow.readers.custom.columns import Chunk, Wanted
from criteo_airflow.readers.custom.delimited import read_delimited, read_request
from criteo_airflow.readers.custom.faults import Faults, cause_of
from criteo_airflow.readers.custom.files import read_chunks
from criteo_airflow.readers.custom.objects import Keys
from criteo_airflow.readers.custom.rows import Rows
from criteo_airflow.schema import Schema


class Reader:
    """Each block is valid until the next is asked for. Call `rest` after the last file.

    Without `needs_label`, as in scoring, no row is left out. `keep` names columns to pass on as
    they are.
    """

    def __init__(
        self,
        schema: Schema,
        block_rows: int,
        *,
        needs_label: bool = True,
        max_rows: int | None = None,
        max_bad_rows: int | None = 0,  # None where the command has no such flag
        keep: Sequence[str] = (),
    ) -> None:
        self.rows = 0
        self._label, self._max_rows = schema.label, max_rows
        self._block = Block(schema, block_rows, needs_label, list(dict.fromkeys(keep)))
        self._bad = BadRows(max_bad_rows if needs_label else None)
        required = [schema.label] if needs_label else []
        if schema.time and self._block.needs_time:
            required.append(schema.time.column)
        names = list(dict.fromkeys([*required, *schema.input_columns, *keep]))
        may_lack = None if schema.label in names else schema.label
        self._wanted = Wanted(
            names,
            schema.columns,
            not needs_label,
            in_every_row=required,
            may_lack=may_lack,
            categories=[
                each.name
                for each in schema.features
                if each.type == "category" and each.name not in keep
            ],
        )

    @property
    def bad_rows(self) -> list[BadRow]:
        return self._bad.rows

    @property
    def has_enough(self) -> bool:
        return self.rows == self._max_rows

    def read(self, file: BinaryIO, name: str, *, read_ahead: bool = False) -> Iterator[Rows]:
        """Yields each block that this file fills."""
        with closing(read_chunks(file, name, self._wanted, read_ahead=read_ahead)) as chunks:
            yield from self._read(chunks, name)
        self._bad.finish_file()

    def read_text(self, blocks: Iterator[bytes], name: str) -> Iterator[Rows]:
        """Of delimited text that can be read forward only."""
        yield from self._read(read_delimited(blocks, name, self._wanted), name)

    def read_request(self, body: bytes, name: str) -> Iterator[Rows]:
        """Of delimited text with a header."""
        yield from self._read(read_request(body, name, self._wanted), name)

    def read_objects(self, objects: list[dict[str, Any]], name: str) -> Iterator[Rows]:
        """Of parsed JSON."""
        keys = Keys(self._wanted, name)
        chunk = keys.chunk(objects, lambda row: f"{name} row {row + 1}")
        keys.refuse_any_absent()
        yield from self._read([chunk], name)

    def rest(self) -> Iterator[Rows]:
        """The last, short block."""
        self._bad.finish_file()
        yield from self._flush()

    def _flush(self) -> Iterator[Rows]:
        if self._block.filled:
            yield self._block.rows()
            self._block.clear()

    def _read(self, chunks: Iterable[Chunk], name: str) -> Iterator[Rows]:
        block = self._block
        for number, chunk in enumerate(() if self.has_enough else chunks):
            if number == 0:
                block.start_file(chunk, name)
            if chunk.size and not block.takes(chunk.columns):
                yield from self._flush()
            start = 0
            while start < chunk.size:
                count = min(chunk.size - start, block.size - block.filled)
                if self._max_rows is not None:
                    count = min(count, self._max_rows - self.rows)
                self._add(chunk, start, count)
                start += count
                if block.is_full:
                    yield from self._flush()
                if self.has_enough:
                    chunk.check_last()
                    return

    def _add(self, chunk: Chunk, start: int, count: int) -> None:
        rows = slice(start, start + count)
        found = self._block.convert({k: v[rows] for k, v in chunk.columns.items()}, count)
        is_good = np.ones(count, np.bool_) if chunk.malformed is None else ~chunk.malformed[rows]
        for _, faults in found:
            is_good &= faults == 0
        good_rows, clicks = int(np.count_nonzero(is_good)), self._block.commit(is_good)
        self._bad.count_good(good_rows, clicks)
        for wrong in self._wrong(chunk, start, is_good, found):
            self._bad.reject(*wrong)
        if self._bad.over_limit:  # A chunk has rows enough to tell what to advise.
            self._bad.finish_file()
        self.rows += good_rows

    def _wrong(
        self, chunk: Chunk, start: int, is_good: NDArray[np.bool_], found: list[tuple[str, Faults]]
    ) -> Iterator[tuple[str, Cause, str]]:
        for n in np.flatnonzero(~is_good).tolist():
            row = start + n
            if chunk.why_malformed and chunk.malformed is not None and chunk.malformed[row]:
                cause = chunk.why_malformed(row)
            else:
                name, fault = next((name, each[n]) for name, each in found if each[n])
                kind = LABEL if name == self._label else f"column {name}"
                cause = cause_of(fault, kind, name, chunk.columns[name].shown(row))
            yield chunk.where(row), cause, chunk.text(row)
