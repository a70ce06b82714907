"""The offline store: a Parquet file for each history feature, and one for unseen values.

Feast reads a folder of files as partitions, and its join fails if one holds only unknown ids.
So a new day is appended to the file.
"""

import time
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, date, datetime
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from criteo_airflow.integrations.feast.appending import append_rows
from criteo_airflow.integrations.feast.repository import Repository
from criteo_airflow.manifests.history import History
from criteo_airflow.stages.history.tables import Aggregates, Table
from criteo_airflow.storage.keys import key_of
from criteo_airflow.storage.store import Store

UNSEEN = "unseen"


def midnight(day: date) -> datetime:
    return datetime(day.year, day.month, day.day, tzinfo=UTC)


class OfflineFiles:
    def __init__(self, repository: Repository, history: History) -> None:
        self._folder, self._history, self._names = repository.folder, history, repository.names
        self._paths = {
            part: f"{repository.data}/{part}.parquet"
            for part in (*self._names.parts.values(), UNSEEN)
        }

    def rows(self, part: str, wanted: ds.Expression | None = None) -> Iterator[pa.RecordBatch]:
        file = ds.dataset(self._folder.address(self._paths[part]))
        return filter(len, file.to_batches(filter=wanted, batch_readahead=1))

    def days(self) -> dict[date, dict[str, Any]]:
        """Each day's row of unseen values. Without one of the files, no day is whole."""
        try:
            for path in self._paths.values():
                pq.read_metadata(self._folder.address(path))
        except (FileNotFoundError, pa.ArrowInvalid):  # a power cut in an append may cut the footer
            return {}
        rows = (row for batch in self.rows(UNSEEN) for row in batch.to_pylist())
        return {row["midnight"].date(): row for row in rows}

    def update(self, store: Store, dates: Mapping[int, date]) -> None:
        """Adds the days with these numbers, or replaces them if they were made of other rows."""
        history, held = self._history, self.days()
        contents = {
            number: key_of([(number - day, key) for day, key in history.seen_by(number)])
            for number in dates
        }
        new = {
            n: day for n, day in dates.items() if held.get(day, {}).get("made_of") != contents[n]
        }
        if not new:
            return
        kept = [midnight(day) for day in held.keys() - new.values()]
        unseen = {n: {"made_of": np.array([contents[n]])} for n in new}
        published = time.time_ns() // 1000  # pandas may make a float of it, which holds this much

        def tables(feature: str, key: str) -> Iterator[pa.RecordBatch]:
            aggregates = Aggregates(store, history, feature)
            for number, day in new.items():
                table = Table(store, history, feature, number, aggregates)
                hashed_ids, values, others = table.features()
                columns: dict[str, Any] = {f"{key}_slot": hashed_ids}
                for n, name in enumerate(self._names.columns(feature)):
                    columns[f"{name}_{key}"] = np.ascontiguousarray(values[:, n])
                    unseen[number][f"{name}_{UNSEEN}"] = others[n : n + 1]
                yield _stamped(columns, key, day, published)

        for feature, key in self._names.parts.items():
            self._write(key, tables(feature, key), kept)
        self._write(UNSEEN, (_stamped(unseen[n], UNSEEN, new[n], published) for n in new), kept)

    def _write(self, part: str, new: Iterator[pa.RecordBatch], kept: list[datetime]) -> None:
        """Writes the file anew only if rows must go: a replaced day's, or a failed attempt's."""
        is_kept = ds.field("midnight").isin(kept)
        if kept and next(self.rows(part, ~is_kept), None) is None:
            with self._folder.writing():
                append_rows(Path(self._folder.address(self._paths[part])), filter(len, new))
            return
        first = next(new)
        old: Iterable[pa.RecordBatch] = self.rows(part, is_kept) if kept else ()
        with (
            self._folder.create(self._paths[part]) as file,
            pq.ParquetWriter(file, first.schema) as writer,
        ):
            for rows in filter(len, chain(old, [first], new)):
                writer.write_batch(rows)


def _stamped(columns: dict[str, Any], part: str, day: date, published: int) -> pa.RecordBatch:
    stamps = {
        "midnight": midnight(day),
        f"{part}_day": int(f"{day:%Y%m%d}"),
        f"{part}_published": published,
    }
    rows = len(next(iter(columns.values())))
    return pa.record_batch(columns | {name: pa.repeat(each, rows) for name, each in stamps.items()})
