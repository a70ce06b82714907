"""Finds the rows and cells of delimited text."""

import numpy as np
from numpy.typing import NDArray

from criteo_airflow.jit import find_byte, inlined, kernel
from criteo_airflow.readers.cells import Bytes
from criteo_airflow.scanning import Word, lowest_bit
from criteo_airflow.schema import MAX_CELL_BYTES

# Readable bytes that must follow the text, because it is loaded 64 bytes at a time.
PADDING = 64
# What is noted of each row. Its width is 0 if it has a stray quote.
START, END, LINE, WIDTH = range(4)
# Why splitting stopped, if not for lack of room or of text.
OPEN_QUOTE, LONG_CELL = 1, 2

NEWLINE, RETURN, SPACE, QUOTE = b'\n\r "'
_BOM_BYTES = 3


@inlined
def _endings(text: Bytes, at: int, delimiter: int) -> np.uint64:
    return find_byte(text, at, delimiter) | find_byte(text, at, NEWLINE)


@inlined
def _is_blank(text: Bytes, start: int, stop: int, filler: int) -> bool:
    while start < stop and (text[start] == SPACE or text[start] == filler):
        start += 1
    return start == stop


@inlined
def _is_header(text: Bytes, start: int, stop: int, header: Bytes) -> bool:
    """Files that were joined repeat it."""
    if text[start] == 0xEF and text[start + 1] == 0xBB and text[start + 2] == 0xBF:
        start += _BOM_BYTES
    if stop - start != len(header) or start == stop:
        return False
    same = 0
    while same < len(header) and text[start + same] == header[same]:
        same += 1
    return same == len(header)


@kernel
def split_rows(
    text: Bytes,
    position: int,
    size: int,
    line: int,
    delimiter: int,
    is_padded: bool,
    header: Bytes,
    blank_filler: int,
    targets: NDArray[np.int64],
    starts: NDArray[np.int32],
    ends: NDArray[np.int32],
    rows: NDArray[np.int64],
) -> tuple[int, int, int, int, int]:
    """Splits whole rows. Returns their number, the next position and line, and any fault and cell.

    Cell n of each row is noted in `starts[targets[n]]` and `ends[targets[n]]`. `text[size]` must
    be a newline. Cells with doubled quotes are rewritten into the second half of `text`. Lines of
    nothing but spaces and `blank_filler` are skipped, unless that is negative. With `is_padded`,
    so are the spaces before each cell.
    """
    count, spare = 0, len(text) // 2
    base, bits = position, _endings(text, position, delimiter)
    while position < size and count < rows.shape[1]:
        at, cell, breaks, is_stray = position, 0, 0, False
        while True:
            while is_padded and text[at] == SPACE:
                at += 1
            start, stop, end = at, at, -1
            if text[Word(at)] == QUOTE:
                close, doubled, newlines, delimiters = at + 1, 0, 0, 0
                while close < size and (text[close] != QUOTE or text[close + 1] == QUOTE):
                    newlines += text[close] == NEWLINE
                    delimiters += text[close] == delimiter
                    doubled += text[close] == QUOTE
                    close += 1 + (text[close] == QUOTE)
                    if close - at - doubled > MAX_CELL_BYTES + 1:
                        return count, position, line, OPEN_QUOTE, cell
                if close >= size:
                    return count, position, line, 0, cell
                after = close + 1
                while text[after] == SPACE or text[after] == RETURN:
                    after += 1
                if text[after] == delimiter or text[after] == NEWLINE:
                    start, stop, end, breaks = at + 1, close, after, breaks + newlines
                    base, bits = end + 1, _endings(text, end + 1, delimiter)
                    if doubled:
                        source, start = start, spare
                        while source < close:
                            text[spare] = text[source]
                            spare, source = spare + 1, source + 1 + (text[source] == QUOTE)
                        stop = spare
                elif newlines or delimiters:  # Otherwise the quotes are part of the text.
                    is_stray = True
            if end < 0:
                while not bits:
                    base += 64
                    bits = _endings(text, base, delimiter)
                stop = end = base + lowest_bit(bits)
                bits &= bits - np.uint64(1)
                if text[Word(end)] == NEWLINE:
                    while stop > start and text[stop - 1] == RETURN:
                        stop -= 1
                if stop - start > MAX_CELL_BYTES:
                    return count, position, line, LONG_CELL, cell
            if end >= size:
                return count, position, line, 0, cell
            # Indexes are unsigned where every cell passes, which spares a test for negative ones.
            is_last = text[Word(end)] == NEWLINE
            if cell < len(targets) and targets[Word(cell)] >= 0:
                place = Word(targets[Word(cell)]), Word(count)
                starts[place], ends[place] = start, stop
            at, cell = end + 1, cell + 1
            if is_last:
                break
        while end > position and text[end - 1] == RETURN:
            end -= 1
        is_blank = blank_filler >= 0 and _is_blank(text, position, end, blank_filler)
        if not is_blank and not _is_header(text, position, end, header):
            for absent in range(cell, len(targets)):
                if targets[absent] >= 0:
                    starts[targets[absent], count] = ends[targets[absent], count] = 0
            rows[START, count], rows[END, count] = position, end
            rows[LINE, count], rows[WIDTH, count] = line, 0 if is_stray else cell
            count += 1
        position, line = at, line + 1 + breaks
    return count, position, line, 0, 0
