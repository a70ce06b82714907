"""A line's counts of the values that have no id yet. They stay bounded as days pass."""

import numpy as np
from numpy.typing import NDArray

from criteo_airflow.stages.values.files import read_hashes
from criteo_airflow.stages.values.index import Counts, Hashes, Index
from criteo_airflow.stages.vocab.storing import Parts
from criteo_airflow.storage.files import StoredFile, read_lasting, write_file
from criteo_airflow.storage.store import Store

# A value's count is forgotten once so many days have gone by without it.
REMEMBERED_DAYS = 7
MAX_VALUES = 5_000_000  # per feature; the most recent and most frequent are kept
ENTRY = np.dtype([("hash", "<u8"), ("count", "<u4"), ("age", "<u4")])


class RareValues:
    def __init__(self, store: Store, earlier: Parts) -> None:
        """If only an older day has its whole counts, the days since then are taken in again."""
        self._store, parts = store, earlier[-REMEMBERED_DAYS:]
        self._start_day(self._read(parts[0].running_counts if parts else None))
        for added in parts[1:]:
            self._today = self._read(added.running_counts)
            self.take(np.concatenate([self._today["hash"], read_hashes(store, added.hashes)]))
            self._start_day(self._remembered())

    def _read(self, file: StoredFile | None) -> NDArray[np.void]:
        return np.frombuffer(read_lasting(self._store, file), ENTRY) if file else np.empty(0, ENTRY)

    def _start_day(self, earlier: NDArray[np.void]) -> None:
        self._earlier = earlier
        self._earlier["age"] += 1
        self._index = Index(np.ascontiguousarray(self._earlier["hash"]))
        self._today = np.empty(0, ENTRY)

    def take(self, hashes: Hashes) -> Counts:
        """The earlier counts of values that were seen again today."""
        ids, counts = self._index.ids(hashes), np.zeros(len(hashes), np.int64)
        places = ids[ids > 0] - 1
        counts[ids > 0] = self._earlier["count"][places]
        self._earlier["age"][places] = REMEMBERED_DAYS
        return counts

    def keep(self, hashes: Hashes, counts: Counts) -> None:
        entries = np.zeros(len(hashes), ENTRY)
        entries["hash"], entries["count"] = hashes, counts.clip(max=2**32 - 1)
        self._today = _best(np.concatenate([self._today, entries]))

    def _remembered(self) -> NDArray[np.void]:
        recent = self._earlier[self._earlier["age"] < REMEMBERED_DAYS]
        return _best(np.concatenate([self._today, recent]))

    def write(self, path: str) -> StoredFile:
        return self._write(path, self._remembered())

    def write_today(self, path: str) -> StoredFile:
        return self._write(path, self._today)

    def _write(self, path: str, entries: NDArray[np.void]) -> StoredFile:
        entries = entries[entries["hash"].argsort()]
        return write_file(self._store, path, [entries.view(np.uint8)], len(entries))


def _best(entries: NDArray[np.void]) -> NDArray[np.void]:
    if len(entries) <= MAX_VALUES:
        return entries
    return entries[np.lexsort([entries["hash"], ~entries["count"], entries["age"]])[:MAX_VALUES]]
