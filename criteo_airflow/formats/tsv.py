"""Writes rows as text: the TSV that the Model Garden's `CriteoTsvReader` reads, CSV and LIBSVM."""

import functools
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from criteo_airflow.digits import ASCII_ZEROS, digit_table, eight_digits
from criteo_airflow.formats.decimals import MAX_BYTES, format_decimal, to_decimal
from criteo_airflow.formats.layout import Blocks, FileColumns
from criteo_airflow.jit import inlined, kernel, load_word, store_word, zero_bytes
from criteo_airflow.schema import RATE_FLAG

Bytes = NDArray[np.uint8]
Word = np.uint64

NEWLINE, POINT, ZERO, MINUS = b"\n.0-"
TABLED_VALUES = 1 << 16
# An entry holds a dense value's text, and its length in the last byte.
ENTRY_BYTES = 16
# Vocabularies from elsewhere may lack a token, which is then written as -1.
NO_ID = 0xFFFF_FFFF


@kernel
def _format_log(raw: int, text: Bytes, end: int) -> int:
    """Writes float32 log(raw + 1) with the fewest decimals that read back as the same value."""
    value = np.float32(math.log(raw + 1.0))
    decimals, scale = 1, 10
    while np.float32(round(np.float64(value) * scale) / scale) != value:
        decimals, scale = decimals + 1, scale * 10
    whole, fraction = divmod(round(np.float64(value) * scale), scale)
    if whole >= 10:
        text[end] = ZERO + whole // 10
        end += 1
    text[end], text[end + 1] = ZERO + whole % 10, POINT
    for place in range(decimals):
        text[end + 1 + decimals - place], fraction = ZERO + fraction % 10, fraction // 10
    return end + 2 + decimals


@kernel
def _fill_logs(table: Bytes) -> None:
    for raw in range(TABLED_VALUES):
        start = raw * ENTRY_BYTES
        table[start + ENTRY_BYTES - 1] = _format_log(raw, table, start) - start


@functools.cache
def _logs() -> Bytes:
    """The text of the logs of small dense values."""
    logs = np.zeros(TABLED_VALUES * ENTRY_BYTES, np.uint8)
    _fill_logs(logs)
    return logs


@inlined
def _format_id(value: np.uint32, digits: NDArray[np.uint32], text: Bytes, end: int) -> int:
    """Ids are below the largest modulus, so eight digits hold them."""
    if value == NO_ID:
        text[end], text[end + 1] = MINUS, ZERO + 1
        return end + 2
    word = eight_digits(value, digits)
    zeros = zero_bytes(word ^ ASCII_ZEROS | Word(1 << 56))
    store_word(text, end, word >> Word(8 * zeros))
    return end + 8 - zeros


@inlined
def _format_lead(lead: Word, text: Bytes, end: int) -> int:
    store_word(text, end, lead)
    return end + np.int64(lead >> Word(56))  # type: ignore[return-value]


@kernel
def _format_rows(
    block: NDArray[np.uint32],
    decimals: NDArray[np.int64],
    flags: int,
    dense: int,
    leads: NDArray[np.uint64],
    logs: Bytes,
    digits: NDArray[np.uint32],
    text: Bytes,
) -> int:
    """`leads` holds what goes before each column, with its length in the last byte."""
    end, floats = 0, len(decimals)
    for row in range(block.shape[1]):
        text[end] = ZERO + block[0, row]
        end += 1
        for column in range(1, 1 + floats):
            end = _format_lead(leads[Word(column)], text, end)
            end = format_decimal(decimals[Word(column - 1), row], digits, text, end)
        for column in range(1 + floats, 1 + floats + flags):
            end = _format_lead(leads[Word(column)], text, end) + 1
            text[Word(end - 1)] = ZERO + block[Word(column), row]
        for column in range(1 + floats + flags, 1 + dense):
            end = _format_lead(leads[Word(column)], text, end)
            raw = np.int64(block[Word(column), row])
            if raw < TABLED_VALUES:
                tail = load_word(logs, raw * ENTRY_BYTES + 8)
                store_word(text, end, load_word(logs, raw * ENTRY_BYTES))
                store_word(text, end + 8, tail)
                end += np.int64(tail >> Word(56))
            elif raw >= RATE_FLAG:
                # Seven decimals, so the eight digits start with a zero, which the point replaces.
                text[end] = ZERO
                store_word(text, end + 1, eight_digits(raw - RATE_FLAG, digits))
                text[end + 1] = POINT
                end += 9
            else:
                end = _format_log(raw, text, end)
        for column in range(1 + dense, len(block)):
            end = _format_lead(leads[Word(column)], text, end)
            end = _format_id(block[Word(column), row], digits, text, end)
        text[end] = NEWLINE
        end += 1
    return end


@functools.cache
def leads_of(columns: int, delimiter: str, numbered: bool) -> NDArray[np.uint64]:
    leads = ((delimiter + f"{n - 1}:" * numbered).encode() for n in range(columns))
    return np.frombuffer(b"".join(each.ljust(7) + bytes([len(each)]) for each in leads), Word)


def encode(
    blocks: Blocks, columns: FileColumns, delimiter: str = "\t", numbered: bool = False
) -> Iterator[Bytes]:
    """With `numbered`, each feature follows its index from 0 and a colon."""
    text = np.empty(0, np.uint8)
    leads = leads_of(len(columns.names), delimiter, numbered)
    for block in blocks:
        if len(text) < (most := block.size * (MAX_BYTES + leads.itemsize)):
            text = np.empty(most, np.uint8)
        decimals = np.empty((columns.floats, block.shape[1]), np.int64)
        if columns.floats:
            to_decimal(block[1 : 1 + columns.floats].ravel(), decimals.ravel())
        kinds = decimals, columns.flags, columns.dense
        yield text[: _format_rows(block, *kinds, leads, _logs(), digit_table(), text)]


@kernel
def _format_lines(numbers: NDArray[np.uint32], digits: NDArray[np.uint32], text: Bytes) -> int:
    end = 0
    for index in range(len(numbers)):
        end = _format_id(numbers[index], digits, text, end) + 1
        text[end - 1] = NEWLINE
    return end


def as_lines(numbers: NDArray[np.int32]) -> Bytes:
    """One per line. Each is -1, or below the largest modulus."""
    text = np.empty(9 * len(numbers), np.uint8)
    return text[: _format_lines(numbers.view(np.uint32), digit_table(), text)]
