"""What the two sensors check: the files themselves, not only what their writers claimed."""

import logging
import math
from collections.abc import Iterable
from functools import partial

import numpy as np

from criteo_airflow import progress
from criteo_airflow.errors import Damaged
from criteo_airflow.formats.layout import GROUP_ROWS, SAMPLE_BYTES
from criteo_airflow.formats.reader import read_shard, sample_shard
from criteo_airflow.manifests.dataset import DatasetManifest, SplitName
from criteo_airflow.manifests.vocabulary import VocabularyManifest
from criteo_airflow.schema import Batch
from criteo_airflow.settings.data import Format
from criteo_airflow.storage.files import StoredFile, check_each, check_size, size_of
from criteo_airflow.storage.records import REMEDY
from criteo_airflow.storage.store import Store

log = logging.getLogger(__name__)

# Per split: one of up to WHOLE_BYTES is checked in full. Of a larger one, shards of about
# CHECKSUM_BYTES in all are read for their checksums, and rows are parsed at so many PLACES.
WHOLE_BYTES = 8 << 20
CHECKSUM_BYTES = 64 << 20
PLACES = 16
# However many of its multiples are taken in a row, their fractions are spread evenly.
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def check_output(store: Store, key: str, *, everything: bool = False, threads: int = 2) -> str:
    """Raises NotReady or Damaged, or says what was checked."""
    dataset = DatasetManifest.get(store, key)
    sizes = store.sizes(dataset.folder)
    whole: list[StoredFile] = []
    summed: list[StoredFile] = []
    places: list[tuple[StoredFile, float]] = []
    check_listing(store, dataset, sizes)
    for split in dataset.splits:
        shards = dataset.split(split).shards
        size = sum(shard.size for shard in shards)
        if everything or size <= WHOLE_BYTES:
            whole += shards
            continue
        shards = [shard for shard in shards if shard.rows]
        count = min(max(len(shards) * CHECKSUM_BYTES // size, 1), len(shards))
        summed += _spread(shards, count)
        places += _places(shards, dataset.format)

    def check_place(place: tuple[StoredFile, float]) -> int:
        where = f"{store.address(place[0].path)}, in the sample from {place[1]:.0%} of it,"
        return _check_rows(where, dataset, [sample_shard(store, dataset, *place)])

    check_each(store, dataset.files_of(*summed), sizes, threads)
    parsed = sum(store.map(partial(check_shard, store, dataset), whole, size_of, threads))
    sample_bytes = 4 * GROUP_ROWS * len(dataset.column_names)
    sample_bytes = sample_bytes if dataset.format == "parquet" else 4 * SAMPLE_BYTES
    parsed += sum(store.map(check_place, places, lambda _: sample_bytes, threads))
    rows, bad_rows, left_out = dataset.rows, dataset.bad_rows, dataset.train.left_out
    for warning in dataset.warnings:
        log.warning("Warning: %s", warning)
    sampled = len(whole) + len({shard.path for shard, _ in places})
    return (
        f"{rows + left_out + bad_rows:,} rows in = {dataset.train.rows:,} training + "
        + (f"{dataset.validation.rows:,} validation + " if dataset.validation else "")
        + f"{dataset.test.rows:,} test rows out + "
        + (f"{left_out:,} non-clicks left out + " if left_out else "")
        + f"{bad_rows:,} set aside; checked the sizes of all "
        f"{len(dataset.shards):,} shards, the checksums of {len(whole) + len(summed):,}, "
        "and the values of "
        + (f"{parsed:,} sampled rows from {sampled:,} of them" if places else "every row")
    )


def check_shard(store: Store, dataset: DatasetManifest, shard: StoredFile) -> int:
    """Its checksum and every row. Returns how many there are."""
    address = store.address(shard.path)
    rows = _check_rows(address, dataset, read_shard(store, dataset, shard))
    if rows != shard.rows:
        raise Damaged(
            f"{address} has {rows:,} rows, but its manifest says {shard.rows:,}. {REMEDY}"
        )
    return rows


def check_listing(store: Store, dataset: DatasetManifest, sizes: dict[str, int]) -> None:
    """All that needs no shard to be read."""
    for split in dataset.splits:
        _check_split(store, dataset, split, sizes)
    listed = {file.path for file in dataset.stored_files()}
    starts = [f"{split}/part-" for split in dataset.splits] if dataset.has_globs else ["day_"]
    for path in sizes:
        if path.removeprefix(f"{dataset.folder}/").startswith(tuple(starts)) and path not in listed:
            raise Damaged(
                f"{store.address(path)} is not in the manifest, but a trainer's glob would read "
                "it. Move it away."
            )


def check_files(store: Store, dataset: DatasetManifest, threads: int = 2) -> None:
    """Every byte that the data set's globs match has its checksum."""
    sizes = store.sizes(dataset.folder)
    check_listing(store, dataset, sizes)
    check_each(store, dataset.stored_files(), sizes, threads)


def _check_split(
    store: Store, dataset: DatasetManifest, name: SplitName, sizes: dict[str, int]
) -> None:
    split, folder = dataset.split(name), f"{dataset.folder}/{name}"
    if split.rows + split.left_out != split.rows_read:
        left_out = f" and {split.left_out:,} left out" if split.left_out else ""
        raise Damaged(
            f"{store.address(folder)} has {split.rows:,} rows, but {split.rows_read:,} were "
            f"read{left_out}. {REMEDY}"
        )
    for file in dataset.files_of(*split.shards):
        check_size(store, file, sizes)


def _spread(shards: list[StoredFile], count: int) -> list[StoredFile]:
    """The middle shard of each of `count` equal parts."""
    return [shards[(2 * n + 1) * len(shards) // (2 * count)] for n in range(count)]


def _places(shards: list[StoredFile], name: Format) -> list[tuple[StoredFile, float]]:
    """Shards, each with a place between its start and its end."""
    count = PLACES
    if name == "parquet":  # whose samples each cost a whole row group
        count = min(PLACES // 2, sum(-(-shard.rows // GROUP_ROWS) for shard in shards))
    chosen = _spread(shards, count)
    return [(shard, (n + 1) * GOLDEN_RATIO % 1) for n, shard in enumerate(chosen)]


def _check_rows(address: str, dataset: DatasetManifest, batches: Iterable[Batch]) -> int:
    rows, limits, names = 0, np.array(dataset.id_limits, np.uint32), dataset.column_names
    numbers = {each.name for each in dataset.row_schema.dense if each.type == "number"}
    dense_names, id_names = names[1:][: dataset.dense_columns], dataset.row_schema.id_columns
    is_signed = np.array([name in numbers for name in dense_names], np.bool_)
    for labels, dense, ids in batches:
        faults = [
            (((labels != 0) & (labels != 1))[:, None], labels[:, None], ["the label"], "0 or 1"),
            (~np.isfinite(dense), dense, dense_names, "finite"),
            ((dense < 0) & ~is_signed, dense, dense_names, "0 or more"),
            (ids.view(np.uint32) >= limits, ids, id_names, "an id below its vocab_size"),
        ]
        for is_wrong, values, columns, expected in faults:
            if is_wrong.any():
                row, column = np.argwhere(is_wrong)[0]
                raise Damaged(
                    f"{address} row {rows + row + 1}: {columns[column]} is "
                    f"{values[row, column]}, but must be {expected}. {REMEDY}"
                )
        rows += len(labels)
        progress.advance(len(labels))
    return rows


def check_vocabulary(store: Store, key: str) -> str:
    """Reads every file in full. Raises NotReady or Damaged, or says what it found."""
    vocabulary = VocabularyManifest.get(store, key)
    if len(vocabulary.features) != (features := len(vocabulary.row_schema.categorical)):
        raise Damaged(
            f"The manifest of {store.address(vocabulary.folder)} lists "
            f"{len(vocabulary.features)} vocabularies, not {features}. {REMEDY}"
        )
    check_each(store, vocabulary.stored_files(), store.sizes(vocabulary.folder))
    return f"{features} vocabularies with {sum(vocabulary.sizes):,} ids match their manifest"
