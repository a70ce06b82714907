"""Chunks from parsed JSON."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from criteo_airflow.readers.causes import WIDTH, Cause
from criteo_airflow.readers.custom.columns import Cells, Chunk, Column, Wanted
from criteo_airflow.readers.custom.faults import HAS_SEPARATOR, LOST_DIGITS, NESTED, Faults
from criteo_airflow.readers.custom.rows import ITEM_SEPARATOR

MAX_EXACT_FLOAT = 2**53
JOINER = chr(ITEM_SEPARATOR)
_NO_OBJECT = Cause(
    WIDTH, "the row is not a JSON object", "Write one whole object for each row, in UTF-8."
)


def text_of(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, bool | list | dict):
        try:
            return orjson.dumps(value, default=str).decode()
        except orjson.JSONEncodeError:  # it reads deeper values than it writes
            return "[...]" if isinstance(value, list) else "{...}"
    if (
        isinstance(value, float | np.floating)
        and abs(float(value)) <= MAX_EXACT_FLOAT
        and not value % 1
    ):
        return str(int(value))
    return str(value)


def _fault_of(value: Any) -> int:
    if isinstance(value, list | dict):
        return NESTED
    return LOST_DIGITS if isinstance(value, float) and abs(value) > MAX_EXACT_FLOAT else 0


def _are(values: list[Any], *types: type) -> bool:
    return {*types, type(None)}.issuperset(map(type, values))


def _plain_texts(values: list[Any]) -> Iterator[str]:
    """As `text_of` for strings, integers and None, but without a Python call for each."""
    return map(str, map({None: ""}.get, values, values))


@dataclass(slots=True)
class Values(Column):
    """A column of parsed JSON."""

    values: list[Any]

    def __getitem__(self, rows: slice) -> "Values":
        return Values(self.values[rows])

    def cells(self, faults: Faults) -> Cells:
        if _are(self.values, str, int):
            return Cells.of(_plain_texts(self.values))
        faults[:] = list(map(_fault_of, self.values))
        return Cells.of(map(text_of, self.values))

    def lists(self, separator: str, faults: Faults) -> Cells:
        if _are(self.values, str):
            return self.cells(faults).lists(separator, faults)
        if set(map(type, self.values)) == {list}:
            flat = list(chain.from_iterable(self.values))
            if _are(flat, str, int) and JOINER not in "".join(texts := list(_plain_texts(flat))):
                parts = map(islice, repeat(iter(texts)), map(len, self.values))
                return Cells.of(map(JOINER.join, parts)).lists(JOINER, faults)

        def joined(row: int, value: Any) -> str:
            if not isinstance(value, list):
                value = value.split(separator) if isinstance(value, str) else [value]
            items = list(map(text_of, value))
            has_joiner = any(JOINER in item for item in items)
            faults[row] = HAS_SEPARATOR if has_joiner else max(map(_fault_of, value), default=0)
            return JOINER.join(items)

        return Cells.of(joined(*each) for each in enumerate(self.values)).lists(JOINER, faults)

    def numbers(self, into: NDArray[np.float32], faults: Faults) -> None:
        texts = _plain_texts(self.values)
        is_plain = _are(self.values, str, int, float)
        Cells.of(texts if is_plain else map(text_of, self.values)).numbers(into, faults)

    def timestamps(self, faults: Faults) -> None:
        return None

    def as_arrow(self, faults: Faults) -> Any:
        """As text, since a key's type may change from row to row."""
        return Cells.of(map(text_of, self.values)).as_arrow(faults)

    def shown(self, row: int) -> str:
        return text_of(self.values[row])


class Keys:
    """An absent key is a missing value, but one that no row has is taken for a mistake."""

    def __init__(self, wanted: Wanted, name: str) -> None:
        self._wanted, self._name = wanted, name
        self._seen: dict[str, None] = {}
        self._has_rows = False

    @property
    def names(self) -> list[str]:
        """Those that are read."""
        return list(self._seen if self._wanted.other_columns else self._wanted.names)

    def add(self, keys: Iterable[str]) -> None:
        """Of one or more rows."""
        self._has_rows = True
        if self._wanted.other_columns or self._absent():
            self._seen |= dict.fromkeys(keys)

    def chunk(self, parsed: Sequence[Any], where: Callable[[int], str]) -> Chunk:
        objects = [each if isinstance(each, dict) else {} for each in parsed]
        malformed = np.array([not isinstance(each, dict) for each in parsed], np.bool_)
        if not malformed.all():
            self.add(chain.from_iterable(objects))
        columns = {name: Values(list(map(dict.get, objects, repeat(name)))) for name in self.names}
        return Chunk(
            len(parsed),
            columns,
            where,
            lambda row: text_of(parsed[row]),
            malformed,
            lambda row: _NO_OBJECT,
            self.refuse_any_absent,
        )

    def refuse_any_absent(self) -> None:
        self.refuse_absent(self._wanted.names)

    def refuse_absent(self, among: Iterable[str]) -> None:
        if self._has_rows and (absent := [name for name in among if name not in self._seen]):
            raise self._wanted.absent(absent, self._seen, self._name)

    def _absent(self) -> bool:
        return any(name not in self._seen for name in self._wanted.names)
