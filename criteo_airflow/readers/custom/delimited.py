"""Chunks from text with tabs, commas or semicolons."""

import codecs
import io
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from criteo_airflow.errors import BadInput
from criteo_airflow.readers.bad_rows import STRAY_SHARE
from criteo_airflow.readers.causes import NO_ROW, WIDTH, Cause
from criteo_airflow.readers.custom import tokenizer
from criteo_airflow.readers.custom.columns import Cells, Chunk, Wanted, read_only
from criteo_airflow.readers.custom.tokenizer import END, LINE, NEWLINE, PADDING, SPACE, START
from criteo_airflow.readers.layout import DELIMITERS, NUMBER, cells_of
from criteo_airflow.readers.other_formats import refuse_other_formats
from criteo_airflow.schema import MAX_CELL_BYTES

MAX_TITLE_LINES = 20
MAX_NOTE_BYTES = 100  # A longer line without a delimiter may be a row that has another one.
MAX_ROW_BYTES = 16 << 20
CHUNK_ROWS, CHUNK_BYTES, CHUNK_BYTES_PER_COLUMN = 31_250, 1 << 20, 1 << 13
# Chunks grow to this, as threads then wait less often for the GIL. A sample reads the small ones.
LARGE_CHUNK_BYTES = 4 << 20


class Layout(NamedTuple):
    delimiter: str
    names: list[str]
    positions: dict[str, int]  # of the columns that are read
    header: bytes = b""
    first_byte: int = 0
    first_line: int = 1
    is_padded: bool = False  # whether a space follows each delimiter


class _Line(NamedTuple):
    number: int
    delimiter: str
    cells: list[str]

    def is_padded(self, text: bytes) -> bool:
        return text.count(f"{self.delimiter} ".encode()) >= len(self.cells) - 1 > 0


def read_delimited(blocks: Iterator[bytes], name: str, wanted: Wanted) -> Iterator[Chunk]:
    head = b""
    for block in blocks:
        head += block
        if block.strip():
            break
        if len(head) > MAX_ROW_BYTES:
            raise BadInput(f"{name} starts with over {MAX_ROW_BYTES:,} blank bytes. Remove them.")
    refuse_other_formats(head, name)
    head = head.removeprefix(codecs.BOM_UTF8)
    if layout := _layout(head, name, wanted):
        yield from _Splitter(layout, name, wanted).chunks(
            chain([head[layout.first_byte :]], blocks)
        )


def read_request(body: bytes, name: str, wanted: Wanted) -> Iterator[Chunk]:
    """Nothing is guessed or skipped: the first line is the header, and each later one a row."""
    header, _, rows = body.removeprefix(codecs.BOM_UTF8).partition(b"\n")
    needed, lines = set(wanted.names), [_Line(0, d, cells_of(header, d)) for d in DELIMITERS]
    best = max(lines, key=lambda line: (len(needed.intersection(line.cells)), len(line.cells)))
    advice = " The first line must be a header, which the client sends with `ask_schema=True`."
    positions = wanted.positions(
        best.cells, f"{name} line 1", advice * needed.isdisjoint(best.cells)
    )
    layout = Layout(
        best.delimiter, best.cells, positions, first_line=2, is_padded=best.is_padded(header)
    )
    rows = rows.rstrip(b"\r\n") if len(best.cells) > 1 else rows
    yield from _Splitter(layout, name, wanted, is_strict=True).chunks(iter([rows]))


def _layout(head: bytes, name: str, wanted: Wanted) -> Layout | None:
    """The header is the first line that has most of the wanted names."""
    filled = ((n, line) for n, line in enumerate(io.BytesIO(head)) if line.strip())
    texts = dict(islice(filled, MAX_TITLE_LINES + 1))
    if not texts:
        return None
    lines = [
        _Line(n, each, cells_of(text, each)) for n, text in texts.items() for each in DELIMITERS
    ]
    needed = set(wanted.names)
    best = max(lines, key=lambda x: (len(needed.intersection(x.cells)), len(x.cells), -x.number))
    if names := list(wanted.without_header or ()):
        named = len(set(names).intersection(best.cells))
        if not needed.issubset(best.cells) and 2 * named <= len(names):
            return _without_header(lines, names, name, wanted)
    advice = ""
    if needed.isdisjoint(best.cells):
        best = max(lines, key=lambda line: (len(line.cells) > 1, -line.number, len(line.cells)))
        if len(best.cells) == 1:
            advice = " Cells must be separated by tabs, commas or semicolons."
        elif any(map(NUMBER.fullmatch, best.cells)):
            advice = " If the file has no header, list its columns under `columns` in the schema."
    positions = wanted.positions(best.cells, f"{name} line {best.number + 1}", advice)
    first_byte = sum(map(len, islice(io.BytesIO(head), best.number + 1)))
    header = texts[best.number].rstrip(b"\r\n") if len(best.cells) > 1 else b""
    rest = (first_byte, best.number + 2, best.is_padded(header))
    return Layout(best.delimiter, best.cells, positions, header, *rest)


def _without_header(lines: list[_Line], names: list[str], name: str, wanted: Wanted) -> Layout:
    def misfit(delimiter: str) -> int:
        return sum(abs(len(x.cells) - len(names)) for x in lines if x.delimiter == delimiter)

    delimiter = min(DELIMITERS, key=misfit)
    if {len(x.cells) for x in lines if x.delimiter == delimiter} == {len(names) - 1}:
        names = [each for each in names if each != wanted.may_lack]
    positions = wanted.positions(names, f"{name}, going by the schema's `columns`")
    return Layout(delimiter, names, positions)


class _Splitter:
    def __init__(self, layout: Layout, name: str, wanted: Wanted, is_strict: bool = False) -> None:
        self._layout, self._name = layout, name
        self._width, self._delimiter = len(layout.names), ord(layout.delimiter)
        self._targets = np.full(self._width, -1)
        self._targets[list(layout.positions.values())] = range(len(layout.positions))
        self._starts, self._ends = np.empty((2, len(layout.positions), CHUNK_ROWS), np.int32)
        self._rows = np.empty((4, CHUNK_ROWS), np.int64)
        # Skipping a row whose cells are all empty would shift the scores after it.
        self._blank_filler = self._delimiter
        if wanted.every_row:
            self._blank_filler = SPACE if self._width > 1 and not is_strict else -1
        self._habits: tuple[bool, bool] | None = (False, False) if is_strict else None

    def chunks(self, blocks: Iterator[bytes]) -> Iterator[Chunk]:
        enough = max(CHUNK_BYTES, CHUNK_BYTES_PER_COLUMN * len(self._starts))
        header = read_only(self._layout.header)
        how = (self._delimiter, self._layout.is_padded, header, self._blank_filler, self._targets)
        text, size, line = np.empty(0, np.uint8), 0, self._layout.first_line
        for block in chain(blocks, [None]):
            added = b"\n" * bool(size and text[size - 1] != NEWLINE) if block is None else block
            if len(text) < (room := 2 * (size + len(added) + 2 * PADDING)):
                text, before = np.empty(2 * room, np.uint8), text
                text[:size] = before[:size]
            text[size : size + len(added)] = read_only(added)
            size += len(added)
            if block is not None and size < enough:
                continue
            text[size], position, count = NEWLINE, 0, CHUNK_ROWS
            while count == CHUNK_ROWS:
                count, position, line, fault, cell = tokenizer.split_rows(
                    text, position, size, line, *how, self._starts, self._ends, self._rows
                )
                if count:
                    yield self._chunk(read_only(text), count)
            size -= position
            enough += enough // 8 * (enough < LARGE_CHUNK_BYTES)
            if fault or size > MAX_ROW_BYTES or (size and block is None):
                raise self._endless(line, cell, fault, size)
            text[:size] = text[position : position + size]

    def _endless(self, line: int, cell: int, fault: int, size: int) -> BadInput:
        where, limit = f"{self._name} line {line}", f"the limit of {MAX_CELL_BYTES:,} bytes"
        column = repr(self._layout.names[cell]) if cell < self._width else f"number {cell + 1}"
        if fault == tokenizer.LONG_CELL:
            return BadInput(f"{where}: the column {column} is longer than {limit}. Shorten it.")
        if size > MAX_ROW_BYTES and not fault:
            return BadInput(
                f"{where}: the row is longer than the limit of {MAX_ROW_BYTES:,} bytes. Check "
                "that the file has LF or CRLF line endings."
            )
        return BadInput(
            f"{where}: the column {column} opens a quote that is not closed "
            f"{f'within {limit}' if fault else 'before the file ends'}. Fetch the file again, or "
            "export it with such cells quoted and their own quotes doubled."
        )

    def _chunk(self, text: NDArray[np.uint8], count: int) -> Chunk:
        rows = self._rows[:, :count]
        widths = rows[tokenizer.WIDTH]
        malformed, adds = widths != self._width, False
        if self._habits != (False, False) or malformed.any():
            ends_empty = text[rows[END] - 1] == self._delimiter
            is_short = (widths > 0) & (widths < self._width) & ~ends_empty
            has_extra = (widths == self._width + 1) & ends_empty
            # The first rows show whether the file drops empty last cells, or adds one.
            trims, adds = self._habits = self._habits or (
                not ends_empty.any()
                and is_short.sum() > max(1, STRAY_SHARE * count)
                # If all are equally short, any column could be the one that is gone.
                and len(np.unique(widths)) > 1,
                has_extra.mean() > 1 - STRAY_SHARE,
            )
            malformed = ~has_extra if adds else malformed & ~(is_short & trims)

        def why(row: int) -> Cause:
            if not widths[row]:
                remedy = "Export the file with such cells quoted and their own quotes doubled."
                return Cause(WIDTH, "a cell has a stray quote", remedy)
            found = f"{widths[row]} column(s), not {self._width + adds}"
            if count > 1 and (widths == self._width + 1).all():
                remedy = "Every row has one more; name that column too, such as R's row names."
                return Cause(WIDTH, found, remedy)
            if widths[row] > self._width:
                remedy = "A value may hold the delimiter; export the file with such cells quoted."
                return Cause(WIDTH, found, remedy)
            is_note = widths[row] == 1 and rows[END, row] - rows[START, row] < MAX_NOTE_BYTES
            remedy = "The row may be cut short; fetch the file again, or export every empty cell."
            return Cause(NO_ROW if is_note and self._width > 2 else WIDTH, found, remedy)

        return Chunk(
            count,
            {
                name: Cells(text, self._starts[n, :count], self._ends[n, :count])
                for n, name in enumerate(self._layout.positions)
            },
            lambda row: f"{self._name} line {rows[LINE, row]}",
            lambda row: text[rows[START, row] : rows[END, row]].tobytes().decode(errors="replace"),
            malformed,
            why,
        )
