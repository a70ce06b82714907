"""Every form of input gives the same rows from a bucket, and is fetched about once."""

import bz2
import functools
import gzip
import io
import random

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from criteo_airflow.errors import CriteoError
from criteo_airflow.readers.collector import Collector
from criteo_airflow.readers.pieces import Share
from criteo_airflow.readers.rows import read_file, read_rows
from criteo_airflow.schema import COLUMN_NAMES, CRITEO
from criteo_airflow.settings.schema_file import parse_schema
from criteo_airflow.storage import reading
from criteo_airflow.storage.store import Store, open_file
from tests.archives import tarred, zipped
from tests.sources import days

pytestmark = pytest.mark.usefixtures("small_blocks")

ROWS, DELAY = 30_000, 0.1
OWN = parse_schema(b"label: label\nfeatures: {I1: number, C1: category, C9: category}", "own")


@functools.cache
def text():
    return "\t".join(COLUMN_NAMES).encode() + b"\n0" + days.text(ROWS)[1:]


@functools.cache
def table():
    hashes = dict.fromkeys(COLUMN_NAMES[14:], pl.String)
    return pl.read_csv(text(), separator="\t", schema_overrides=hashes)


def written(write, **options):
    write(table().to_arrow(compat_level=pl.CompatLevel.oldest()), sink := io.BytesIO(), **options)
    return sink.getvalue()


FORMS = {
    "text": text,
    "gzip": lambda: gzip.compress(text(), 1),
    "zstd": lambda: pa.compress(text(), "zstd", asbytes=True),
    "bzip2": lambda: bz2.compress(text(), 1),
    "zip": lambda: zipped({"readme": b"notes", "day": text()}),
    "tar": lambda: tarred({"readme": b"notes", "day": text()}),
    "compressed tar": lambda: gzip.compress(tarred({"day": text()}), 1),
    "JSON Lines": lambda: table()[: ROWS // 4].write_ndjson().encode(),
    "Feather": lambda: written(pyarrow.feather.write_feather, chunksize=4000),
    "Parquet": lambda: written(pq.write_table),
    "Parquet in small groups": lambda: written(pq.write_table, row_group_size=1000),
    "Parquet in a tar": lambda: tarred({"day": content_of("Parquet")}),
}


@functools.cache
def content_of(form):
    return FORMS[form]()


def put(bucket, content):
    with Store(bucket).create("day") as file:
        file.write(content)
    return f"{bucket}/day"


def values(address, schema):
    if schema.is_criteo:
        return np.hstack([block.copy() for block in read_rows(str(address))])
    return np.hstack(
        [
            np.stack([values.hashes[codes] for values, codes in rows.categories])
            for rows in read_rows(str(address), schema)
        ]
    )


def bytes_of_own_columns(content):
    metadata = pq.read_metadata(io.BytesIO(content))
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
    own = [each for each in chunks if each.path_in_schema in ("label", "I1", "C1", "C9")]
    return sum(each.total_compressed_size for each in own) + metadata.serialized_size


@pytest.mark.parametrize("form", FORMS)
def test_a_file_is_fetched_once(form, bucket, proxy, tmp_path):
    address = put(bucket, content := content_of(form))
    (local := tmp_path / "day").write_bytes(content)
    for schema in (CRITEO, OWN):
        with proxy.watching() as traffic:
            found = values(address, schema)

        needed = len(content)
        if schema is OWN and form in ("Parquet", "Parquet in small groups"):
            needed = bytes_of_own_columns(content)
        assert np.array_equal(found, values(local, schema))
        assert needed <= traffic.fetched <= 1.2 * needed
        assert len(traffic) < 100


@pytest.mark.parametrize("bucket", ["gcs"], indirect=True)
@pytest.mark.parametrize("form", ["text", "zip", "tar", "Feather", "Parquet"])
def test_the_next_blocks_are_in_flight(form, bucket, proxy):
    address = put(bucket, content_of(form))
    with proxy.watching(DELAY) as traffic:
        values(address, CRITEO)

    assert 2 <= traffic.most_in_flight <= 8


@pytest.mark.parametrize("form", ["text", "Parquet in small groups"])
def test_shares_fetch_their_own_rows(form, bucket, proxy):
    address, into = put(bucket, content := content_of(form)), Collector(ROWS + 1)
    with proxy.watching() as traffic:
        for number in range(3):
            assert not list(read_file(address, "day", into, Share(number, 3)))

    assert np.array_equal(next(into.rest()), values(address, CRITEO))
    assert traffic.fetched <= 1.2 * len(content)


def test_a_reader_that_stops_early_fetches_little_more(bucket, proxy):
    address, into = put(bucket, text()), Collector(ROWS, max_rows=ROWS // 2)
    with proxy.watching() as traffic:
        list(read_file(address, "day", into, in_full=False))

    assert into.rows == ROWS // 2
    assert traffic.fetched <= 1.2 * len(text()) / 2


@pytest.mark.parametrize("bucket", ["gcs"], indirect=True)
def test_any_reads_give_what_a_disk_would(bucket):
    draw = random.Random(0)
    content = draw.randbytes(1_500_000)
    with open_file(put(bucket, content), in_full=True) as file, io.BytesIO(content) as plain:
        for _ in range(150):
            start, stop = sorted(draw.randrange(1_600_000) for _ in "ab")
            size, method = draw.choice([0, 1, 100, 300_000]), draw.choice(["read", "readline"])
            if draw.random() < 0.1:
                reading.will_read(file, start, stop)
            if draw.random() < 0.4:
                assert file.seek(start) == plain.seek(start)
            assert getattr(file, method)(size) == getattr(plain, method)(size)
            assert file.tell() == plain.tell()


@pytest.mark.parametrize("bucket", ["gcs"], indirect=True)
def test_an_object_that_is_sent_whole_is_refused(bucket, proxy, monkeypatch):
    """Cloud Storage ignores the range if it decompresses an object on the way."""
    address, answer = put(bucket, text()), proxy.answer

    def without_range(method, path, headers, body):
        headers.pop("Range", None)
        return answer(method, path, headers, body)

    monkeypatch.setattr(proxy, "answer", without_range)
    with pytest.raises(CriteoError, match="Content-Encoding: gzip"):
        values(address, CRITEO)
