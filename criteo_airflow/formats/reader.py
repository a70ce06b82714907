"""Reads output shards back."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import BinaryIO

import pyarrow as pa

from criteo_airflow.errors import Damaged
from criteo_airflow.formats.catalog import FORMATS
from criteo_airflow.formats.files import open_checked
from criteo_airflow.formats.layout import SAMPLE_BYTES, FileColumns, Malformed, Piece
from criteo_airflow.manifests.dataset import DatasetManifest
from criteo_airflow.schema import Batch
from criteo_airflow.storage.files import StoredFile
from criteo_airflow.storage.records import REMEDY
from criteo_airflow.storage.store import Store


def open_shard(
    store: Store, dataset: DatasetManifest, shard: StoredFile, hold: bool = True
) -> list[BinaryIO]:
    """A shard's files, once their checksums have matched. `hold` is as for `open_checked`."""
    return [open_checked(store, file, hold) for file in dataset.files_of(shard)]


def read_shard(store: Store, dataset: DatasetManifest, shard: StoredFile) -> Iterator[Batch]:
    """A shard's rows in order, a few thousand at a time, once its checksum has matched."""
    columns = FileColumns.of(dataset.row_schema, dataset.history)
    with _decoding(store, shard, columns), _as_one(open_shard(store, dataset, shard)) as file:
        if shard.size:
            yield from FORMATS[dataset.format].codec().decode(file, columns)


def pieces_of(
    store: Store, dataset: DatasetManifest, shard: StoredFile, files: list[BinaryIO]
) -> Iterator[Piece]:
    """The same rows, for several threads to decode. It closes `files`, from `open_shard`."""
    columns = FileColumns.of(dataset.row_schema, dataset.history)

    def decoded(piece: Piece) -> Batch:
        with _decoding(store, shard, columns):
            return piece()

    with _decoding(store, shard, columns), _as_one(files) as file:
        if shard.size:
            for piece in FORMATS[dataset.format].codec().pieces(file, columns):
                yield partial(decoded, piece)


def sample_shard(store: Store, dataset: DatasetManifest, shard: StoredFile, place: float) -> Batch:
    """Some rows from a place between 0 and 1 in a shard. No checksum covers so little."""
    sample = FORMATS[dataset.format].codec().sample
    columns = FileColumns.of(dataset.row_schema, dataset.history)
    files = (store.open(each.path, each.size, in_full=False) for each in dataset.files_of(shard))
    with _decoding(store, shard, columns), _as_one(files) as file:
        return sample(file, int(place * max(shard.size - SAMPLE_BYTES, 0)), columns)


@contextmanager
def _as_one(files: Iterable[BinaryIO]) -> Iterator[BinaryIO | list[BinaryIO]]:
    """The shard as its codec takes it."""
    with ExitStack() as stack:
        opened = [stack.enter_context(file) for file in files]
        yield opened if len(opened) > 1 else opened[0]


@contextmanager
def _decoding(store: Store, shard: StoredFile, columns: FileColumns) -> Iterator[None]:
    try:
        yield
    except (Malformed, pa.ArrowInvalid) as error:
        raise Damaged(
            f"{store.address(shard.path)} does not hold rows of {len(columns.names)} numeric "
            f"columns: {str(error)[:200]!r}. {REMEDY}"
        ) from error
