"""Finds and checks the values of JSON Lines. It stops at any line that is wrong or unusual.

Each step reads `text` from `at`, writes `cells` from `to`, and returns both new positions. `at` is
then STOPPED if it gave up. Both arrays need PADDING bytes to spare, and `text` ends with a newline.
"""

import numpy as np
from numpy.typing import NDArray

from criteo_airflow.jit import inlined, kernel, load_word, store_word, zero_bytes
from criteo_airflow.readers.cells import Bytes
from criteo_airflow.readers.custom.hashing import hash_text
from criteo_airflow.readers.custom.kernels import Places, is_utf8
from criteo_airflow.readers.custom.rows import ITEM_SEPARATOR
from criteo_airflow.scanning import HIGH_BITS, ONES, Word, leading_digits, marks_of

PADDING = 16
STOPPED = -1
# A TEXT cell holds what a CSV file would. The other kinds hold JSON.
TEXT, NUMBER, NESTED = range(3)
START, LINE = range(2)  # what is noted of each row
MAX_DEPTH = 60
# No longer number, and none with a longer exponent, can be too large for a float.
MAX_NUMBER_BYTES, MAX_EXPONENT_DIGITS = 100, 2
EXACT_DIGITS = 15  # of a whole float

NEWLINE, RETURN, TAB, SPACE, QUOTE, BACKSLASH, COLON, COMMA = b'\n\r\t "\\:,'
OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT = b"[]{}"
PLUS, MINUS, POINT, ZERO, LETTER_E, LETTER_U = b"+-.0eu"
_TRUE, _FALSE, _NULL, _NAN = (
    Word(int.from_bytes(word, "little")) for word in (b"true", b"false", b"null", b"NaN")
)
_UNESCAPED = np.zeros(256, np.uint8)
_UNESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX_VALUES = np.full(256, -1 << 16)
_HEX_VALUES[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]
_SMALLEST, _LARGEST = (np.array(list(b"%d" % each), np.uint8) for each in (-(2**63), 2**64 - 1))


@inlined
def _after_spaces(text: Bytes, at: int) -> int:
    while text[Word(at)] == SPACE or text[Word(at)] == TAB or text[Word(at)] == RETURN:
        at += 1
    return at


@inlined
def _copy(text: Bytes, start: int, stop: int, cells: Bytes, to: int) -> int:
    for done in range(0, stop - start, 8):
        store_word(cells, to + done, load_word(text, start + done))
    return to + stop - start


@inlined
def _code_unit(text: Bytes, at: int) -> int:
    """Negative unless a backslash, `u` and four hexadecimal digits stand there."""
    unit = 0 if text[at] == BACKSLASH and text[at + 1] == LETTER_U else -1
    for n in range(2, 6):
        unit = unit << 4 | _HEX_VALUES[text[at + n]]
    return unit


@kernel
def _escape(text: Bytes, at: int, cells: Bytes, to: int) -> tuple[int, int]:
    cells[to] = _UNESCAPED[text[at + 1]]
    if cells[to]:
        return at + 2, to + 1
    point, second, size = _code_unit(text, at), _code_unit(text, at + 6), 6
    if 0xD800 <= point < 0xDC00 <= second <= 0xDFFF:  # a surrogate pair
        point, size = 0x10000 + ((point & 0x3FF) << 10 | second & 0x3FF), 12
    if point < 0 or 0xD800 <= point <= 0xDFFF:
        return STOPPED, to
    more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
    cells[to] = (0xFF80 >> more if more else 0) | point >> 6 * more
    for n in range(more):
        cells[to + more - n] = 0x80 | point >> 6 * n & 0x3F
    return at + size, to + more + 1


@inlined
def _string(text: Bytes, at: int, cells: Bytes, to: int) -> tuple[int, int]:
    at, first, bits = at + 1, to, Word(0)
    while at > 0:
        word = load_word(text, at)
        store_word(cells, to, word)
        controls = (word - ONES * Word(SPACE)) & ~word & HIGH_BITS
        plain = zero_bytes(marks_of(word, QUOTE) | marks_of(word, BACKSLASH) | controls)
        at, to, bits = at + plain, to + plain, bits | word
        if text[Word(at)] == QUOTE:
            return STOPPED if bits & HIGH_BITS and not is_utf8(cells, first, to) else at + 1, to
        if plain < 8:
            at, to = _escape(text, at, cells, to) if text[at] == BACKSLASH else (STOPPED, to)
    return STOPPED, to


@inlined
def _after_digits(text: Bytes, at: int) -> int:
    count = 8
    while count == 8:
        count = leading_digits(load_word(text, at) ^ ONES * Word(ZERO))
        at += count
    return at


@inlined
def _has_64_bits(text: Bytes, start: int, stop: int) -> bool:
    if stop - start != len(_LARGEST):
        return stop - start < len(_LARGEST)
    limit, n = _SMALLEST if text[start] == MINUS else _LARGEST, 0
    while n < len(limit) - 1 and text[start + n] == limit[n]:
        n += 1
    return text[start + n] <= limit[n]


@inlined
def _number(text: Bytes, start: int, cells: Bytes, to: int) -> tuple[int, int, int]:
    first = start + (text[Word(start)] == MINUS)
    at = whole = _after_digits(text, first)
    is_zero = text[Word(first)] == ZERO
    is_valid = whole - first == 1 if is_zero else whole > first
    if text[Word(at)] == POINT:
        at = _after_digits(text, at + 1)
        is_valid &= at > whole + 1
    if text[Word(at)] | 32 == LETTER_E:
        power = at + 1 + (text[at + 1] == PLUS or text[at + 1] == MINUS)
        at = _after_digits(text, power)
        is_valid &= 0 < at - power <= MAX_EXPONENT_DIGITS
    if not is_valid or at - start > MAX_NUMBER_BYTES:
        return STOPPED, to, NUMBER
    if at == whole:
        is_integer = _has_64_bits(text, start, at)
    else:  # pandas and Spark write 7.0 in a column of integers that has gaps
        is_integer = (at == whole + 2) & (text[Word(whole)] == POINT) & (text[at - 1] == ZERO)
        is_integer &= whole - first <= EXACT_DIGITS
    is_integer &= not (is_zero and first > start)
    to = _copy(text, start, whole if is_integer else at, cells, to)
    return at, to, TEXT if is_integer else NUMBER


@inlined
def _starts_with(word: Word, wanted: Word, size: int) -> bool:
    return bool(word & (Word(1) << Word(8 * size)) - Word(1) == wanted)


@inlined
def _scalar(text: Bytes, at: int, cells: Bytes, to: int) -> tuple[int, int, int]:
    """Returns the cell's kind too."""
    if text[Word(at)] == QUOTE:
        at, to = _string(text, at, cells, to)
        return at, to, TEXT
    if text[Word(at)] <= ZERO + 9:
        return _number(text, at, cells, to)
    word = load_word(text, at)
    if _starts_with(word, _NULL, 4):
        return at + 4, to, TEXT
    if _starts_with(word, _NAN, 3):  # It is no JSON, but Python writes it.
        return at + 3, to, TEXT
    size = 4 * _starts_with(word, _TRUE, 4) + 5 * _starts_with(word, _FALSE, 5)
    return at + size if size else STOPPED, _copy(text, at, at + size, cells, to), TEXT


@inlined
def _key(text: Bytes, at: int, cells: Bytes, to: int) -> tuple[int, int]:
    """Reads on to the start of its value."""
    if text[Word(at)] != QUOTE:
        return STOPPED, to
    at, to = _string(text, at, cells, to)
    if at == STOPPED:
        return at, to
    at = _after_spaces(text, at)
    return _after_spaces(text, at + 1) if text[Word(at)] == COLON else STOPPED, to


@inlined
def _is_nested(text: Bytes, at: int) -> bool:
    return bool(text[Word(at)] == OPEN_ARRAY or text[Word(at)] == OPEN_OBJECT)


@kernel
def _nested(text: Bytes, start: int, cells: Bytes, to: int) -> tuple[int, int, int]:
    at, levels = start, 1  # After the first bit, each open object has a 1 and each array a 0.
    while at != STOPPED and not levels >> MAX_DEPTH:
        is_value_due = False
        if _is_nested(text, at):
            levels, at = levels << 1 | (text[at] == OPEN_OBJECT), _after_spaces(text, at + 1)
            is_value_due = text[at] != (CLOSE_OBJECT if levels & 1 else CLOSE_ARRAY)
        else:
            at = _scalar(text, at, cells, to)[0]
        while at != STOPPED and not is_value_due:
            at = _after_spaces(text, at)
            if text[at] == COMMA:
                at, is_value_due = _after_spaces(text, at + 1), True
            elif text[at] != (CLOSE_OBJECT if levels & 1 else CLOSE_ARRAY):
                at = STOPPED
            else:
                at, levels = at + 1, levels >> 1
                if levels == 1:
                    return at, _copy(text, start, at, cells, to), NESTED
        if at != STOPPED and levels & 1:
            at = _key(text, at, cells, to)[0]
    return STOPPED, to, NESTED


@inlined
def _key_hash(text: Bytes, start: int, stop: int) -> Word:
    """Unlike a value, a key is another one with ".0" after it."""
    return hash_text(text, start, stop) + Word(stop - start)


@kernel
def hash_keys(text: Bytes, starts: Places, ends: Places, hashes: NDArray[np.uint64]) -> None:
    for n in range(len(hashes)):
        hashes[n] = _key_hash(text, np.int64(starts[n]), np.int64(ends[n]))


@inlined
def _place_of(hashes: NDArray[np.uint64], wanted: Word, guess: int) -> int:
    """Among sorted hashes, or -1."""
    if 0 <= guess < len(hashes) and hashes[Word(guess)] == wanted:
        return guess
    low, high = 0, len(hashes)
    while low < high:
        middle = low + high >> 1
        low, high = (middle + 1, high) if hashes[middle] < wanted else (low, middle)
    return low if low < len(hashes) and hashes[low] == wanted else -1


@kernel
def split_objects(
    text: Bytes,
    at: int,
    line: int,
    keys: NDArray[np.uint64],
    stops_at_other_keys: bool,
    following: NDArray[np.int64],
    cells: Bytes,
    starts: Places,
    ends: Places,
    kinds: NDArray[np.uint8],
    rows: NDArray[np.int64],
) -> tuple[int, int, int, int]:
    """Returns the number of rows, the bytes of their cells, and the next position and line.

    The cells of the key with the hash `keys[n]` are noted in `starts[n]`, `ends[n]` and `kinds[n]`.
    `following[n]` becomes the key that last came after it, and is negative if no row has it. Its
    last entry is for a row's start.
    """
    count = to = 0
    while at < len(text) - PADDING and count < rows.shape[1]:
        rows[START, count], rows[LINE, count], at = at, line, _after_spaces(text, at)
        if text[at] == OPEN_OBJECT:
            for column in range(len(keys)):
                place = Word(column), Word(count)
                starts[place] = ends[place] = kinds[place] = 0
            at, last = _after_spaces(text, at + 1), len(keys)
            is_key_due = text[at] != CLOSE_OBJECT
            while is_key_due:
                at, stop = _key(text, at, cells, to)
                if at == STOPPED:
                    return 0, 0, STOPPED, line
                column = _place_of(keys, _key_hash(cells, to, stop), following[Word(last)])
                if _is_nested(text, at):
                    at, stop, kind = _nested(text, at, cells, to)
                else:
                    at, stop, kind = _scalar(text, at, cells, to)
                if at == STOPPED or (column < 0 and stops_at_other_keys):
                    return 0, 0, STOPPED, line
                if column >= 0:
                    place = Word(column), Word(count)
                    starts[place], ends[place], kinds[place], to = to, stop, kind, stop
                    following[Word(last)], last = column, column
                    following[Word(last)] = max(following[Word(last)], 0)
                at = _after_spaces(text, at)
                is_key_due = text[Word(at)] == COMMA
                if is_key_due:
                    at = _after_spaces(text, at + 1)
            if text[at] != CLOSE_OBJECT:
                return 0, 0, STOPPED, line
            at, count = _after_spaces(text, at + 1), count + 1
        if text[at] != NEWLINE:
            return 0, 0, STOPPED, line
        at, line = at + 1, line + 1
    return count, to, at, line


@kernel
def join_items(
    text: Bytes, starts: Places, ends: Places, kinds: Bytes, cells: Bytes, offsets: Places
) -> bool:
    """Joins each array's items by ITEM_SEPARATOR. Returns whether all of them were TEXT without it.

    The cells are those of `split_objects`, and must be arrays or empty.
    """
    to = offsets[0] = 0
    for n in range(len(starts)):
        if starts[n] < ends[n]:
            if kinds[n] != NESTED or text[starts[n]] != OPEN_ARRAY:
                return False
            at = _after_spaces(text, starts[n] + 1)
            while text[at] != CLOSE_ARRAY:
                at, stop, kind = _scalar(text, at, cells, to)
                if at == STOPPED or kind != TEXT:
                    return False
                for each in range(to, stop):
                    if cells[each] == ITEM_SEPARATOR:
                        return False
                at, to = _after_spaces(text, at), stop
                if text[at] == COMMA:
                    cells[to] = ITEM_SEPARATOR
                    at, to = _after_spaces(text, at + 1), to + 1
        offsets[n + 1] = to
    return True
