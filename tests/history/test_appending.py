"""Feast's files grow in place."""

import os
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from criteo_airflow.integrations.feast import appending
from criteo_airflow.integrations.feast.offline import OfflineFiles
from criteo_airflow.integrations.feast.repository import Repository
from criteo_airflow.manifests.dataset import select_dataset
from criteo_airflow.settings import Settings
from criteo_airflow.storage.store import Store


def numbers(start, stop):
    return pa.record_batch({"n": np.arange(start, stop)})


def rows_of(path):
    return str(pq.read_table(path).drop("C1_published").to_pydict())


@pytest.mark.parametrize("syncs", range(3))
def test_a_crash_leaves_the_old_rows_or_all(tmp_path, monkeypatch, syncs):
    pq.write_table(pa.table(numbers(0, 5)), path := tmp_path / "rows.parquet")
    left = iter(range(syncs))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(os, "fsync", lambda _: next(left))
        appending.append_rows(path, [numbers(5, 9000)])
    rows = pq.read_table(path).num_rows
    assert rows == (9000 if syncs == 2 else 5)
    appending.append_rows(path, [numbers(rows, 9001), numbers(9001, 9005)])
    assert pq.read_table(path)["n"].to_pylist() == list(range(9005))


def test_a_new_day_leaves_the_earlier_rows_where_they_are(preprocess, store, tmp_path):
    preprocess(history="C1")
    opened, history = Store(str(store)), select_dataset(Store(str(store))).history

    def published(name, *numbers):
        repository = Repository(Settings(history="C1", feast=str(tmp_path / name)))
        dates = {n: date(2026, 3, 1 + n) for n in numbers}
        OfflineFiles(repository, history).update(opened, dates)
        return tmp_path / name / repository.data / "C1.parquet"

    path = published("daily", 0, 1)
    inode, rows = (
        path.stat().st_ino,
        path.read_bytes()[: -8 - pq.read_metadata(path).serialized_size],
    )
    published("daily", 0, 1, 2)
    assert path.stat().st_ino == inode and path.read_bytes().startswith(rows)

    # A run that ended before it had put its day in force must leave no row twice.
    unseen = path.with_name("unseen.parquet")
    before = unseen.read_bytes()
    published("daily", 3)
    unseen.write_bytes(before)
    assert rows_of(published("daily", 0, 1, 2, 3)) == rows_of(published("at once", 0, 1, 2, 3))

    # An append that was cut off in its first write leaves no footer, so the file is made again.
    whole = rows_of(path)
    path.write_bytes(path.read_bytes() + bytes(100))
    assert rows_of(published("daily", 0, 1, 2, 3)) == whole
