"""Some rows of a file, column by column, before they are converted."""

import difflib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import methodcaller
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from criteo_airflow.errors import BadInput
from criteo_airflow.readers.causes import Cause
from criteo_airflow.readers.custom import kernels
from criteo_airflow.readers.custom.faults import NOT_UTF8, Faults

MAX_CHUNK_CELLS = 2_000_000


class Column(Protocol):
    """Each conversion marks in `faults` the cells that it cannot take."""

    def __getitem__(self, rows: slice) -> Self: ...

    def cells(self, faults: Faults) -> "Cells":
        """Each value's text, which is the same from every kind of file."""

    def category(self, faults: Faults) -> "Cells | Coded":
        """The same text, but only once for each value if the file stores it so."""
        return self.cells(faults)

    def lists(self, separator: str, faults: Faults) -> "Cells":
        """Each list's items, joined by ITEM_SEPARATOR."""

    def numbers(self, into: NDArray[np.float32], faults: Faults) -> None: ...

    def timestamps(self, faults: Faults) -> tuple[NDArray[np.int64], bool] | None:
        """Seconds since 1970, and whether they are in UTC, if the column has a type for times."""

    def as_arrow(self, faults: Faults) -> Any: ...

    def shown(self, row: int) -> str: ...


def read_only(buffer: Any) -> NDArray[np.uint8]:
    # Numba would compile each kernel twice, for writable and for read-only text.
    return np.frombuffer(memoryview(buffer).toreadonly(), np.uint8)


@dataclass(slots=True)
class Cells(Column):
    """A column of text. Cell n is `text[starts[n]:ends[n]]`."""

    text: NDArray[np.uint8]
    starts: NDArray[np.int32]
    ends: NDArray[np.int32]

    @classmethod
    def of(cls, values: Iterable[str]) -> "Cells":
        encoded = list(map(methodcaller("encode", "utf-8", "surrogatepass"), values))
        offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
        return cls(read_only(b"".join(encoded)), offsets[:-1], offsets[1:])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Cells":
        return Cells(self.text, self.starts[rows], self.ends[rows])

    def cells(self, faults: Faults) -> "Cells":
        return self

    def lists(self, separator: str, faults: Faults) -> "Cells":
        text, offsets = self._copied(separator, faults)
        return Cells(read_only(text), offsets[:-1], offsets[1:])

    def numbers(self, into: NDArray[np.float32], faults: Faults) -> None:
        kernels.parse_numbers(self.text, self.starts, self.ends, into, faults)

    def integers(self, target: int) -> NDArray[np.int64]:
        values = np.empty(len(self), np.int64)
        kernels.parse_integers(self.text, self.starts, self.ends, target, values)
        return values

    def timestamps(self, faults: Faults) -> None:
        return None

    def as_arrow(self, faults: Faults) -> Any:
        import pyarrow as pa

        text, offsets = self._copied("", faults)
        array = pa.StringArray.from_buffers(len(self), pa.py_buffer(offsets), pa.py_buffer(text))
        try:
            array.validate(full=True)
        except pa.ArrowInvalid:
            values = array.view(pa.binary()).to_pylist()
            faults[[each.decode(errors="ignore").encode() != each for each in values]] = NOT_UTF8
            return pa.array([each.decode(errors="replace") for each in values], pa.string())
        return array

    def shown(self, row: int) -> str:
        return self.text[self.starts[row] : self.ends[row]].tobytes().decode(errors="replace")

    def _copied(self, separator: str, faults: Faults) -> tuple[NDArray[Any], NDArray[np.int32]]:
        text = np.empty(int((self.ends - self.starts).sum()), np.uint8)
        offsets, between = np.empty(len(self) + 1, np.int32), read_only(separator.encode())
        kernels.copy_cells(self.text, self.starts, self.ends, between, text, offsets, faults)
        return text, offsets


@dataclass(slots=True)
class Coded:
    """A column whose cell n is `values[indices[n]]`. The values are in the order of first use."""

    values: Cells
    indices: NDArray[np.uint32]

    def __getitem__(self, rows: NDArray[Any]) -> Cells:
        return self.values[self.indices[rows]]


class Chunk(NamedTuple):
    """Rows that are converted together. They are valid until the next chunk is read."""

    size: int
    columns: Mapping[str, Column]
    where: Callable[[int], str]
    text: Callable[[int], str]
    # Lines that are no rows, or whose cells cannot be told apart, and why.
    malformed: NDArray[np.bool_] | None = None
    why_malformed: Callable[[int], Cause] | None = None
    # What the end of the file would check, for a reader that stops here.
    check_last: Callable[[], None] = lambda: None


class Wanted(NamedTuple):
    """What to read from a file."""

    names: Sequence[str]
    without_header: Sequence[str] | None = None  # the names of a text file's columns
    every_row: bool = False  # even those whose cells are all empty
    other_columns: bool = False  # all that have a name of their own
    in_every_row: Sequence[str] = ()  # those of the names whose values cannot be missing
    may_lack: str | None = None  # a column that a file without a header need not have
    categories: Sequence[str] = ()  # those of the names whose type in the file is not passed on

    def positions(self, header: Sequence[str], where: str, advice: str = "") -> dict[str, int]:
        counts = Counter(header)
        if absent := [name for name in self.names if name not in counts]:
            raise self.absent(absent, header, where, advice)
        if doubled := [name for name in self.names if counts[name] > 1]:
            raise BadInput(
                f"{where}: {counts[doubled[0]]} columns are named {doubled[0]!r}. "
                "Rename all but one."
            )
        names = set(header if self.other_columns else self.names)
        return {name: n for n, name in enumerate(header) if name in names and counts[name] == 1}

    def absent(
        self, absent: Sequence[str], header: Iterable[str], where: str, advice: str = ""
    ) -> BadInput:
        found = [name[:60] for name in header]
        others = {name.lower(): name for name in found if name not in self.names}
        close = difflib.get_close_matches(absent[0].lower(), others)
        hint = (
            f"Did you mean {' or '.join(repr(others[name]) for name in close)}?"
            if close
            else f"The columns are {_listed(found, 12)}."
        )
        more = f" (nor {_listed(absent[1:], 5)})" if absent[1:] else ""
        return BadInput(
            f"{where}: there is no column {absent[0]!r}{more}. {hint} Use the names that the "
            f"rows have.{advice}"
        )


def _listed(names: Sequence[str], most: int) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return (", ".join(map(repr, names[:most])) or "none") + more
