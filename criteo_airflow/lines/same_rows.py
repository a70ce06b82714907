"""Whether parsed rows are those of a day that the line has recorded."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from criteo_airflow.formats.floats import as_floats
from criteo_airflow.formats.reader import read_shard
from criteo_airflow.lines.figures import figures_of
from criteo_airflow.manifests.dataset import DatasetManifest
from criteo_airflow.manifests.line import Figures, LineDay
from criteo_airflow.manifests.parsed import Fingerprint, Span
from criteo_airflow.manifests.vocabulary import CountsManifest
from criteo_airflow.schema import CRITEO, DENSE_NAMES, FIRST_HASH
from criteo_airflow.stages.counts import Counter, Counts, read_counts
from criteo_airflow.stages.shards import codec
from criteo_airflow.stages.shards.fingerprints import fingerprint_of
from criteo_airflow.stages.shards.row_hashes import RowHasher
from criteo_airflow.storage.keys import key_of
from criteo_airflow.storage.store import Store

Block = list[NDArray[np.uint32]]  # the labels, and the bits of each dense feature


@dataclass
class ParsedRows:
    store: Store
    spans: list[Span]
    modulus: int

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint_of(self.store, self.spans)

    def are_those_of(self, day: LineDay) -> bool:
        if day.fingerprint:
            return day.fingerprint == self.fingerprint
        # Only days of Criteo's rows lack a fingerprint.
        if day.shards_hash == key_of(
            [(s.shard.file.checksum, s.start, s.stop) for s in self.spans]
        ):
            return True
        # The same rows may be cut into other shards. So compare what is kept, cheapest first.
        return (
            day.figures.model_copy(update={"unknown": {}}) == self._figures
            and self._have_counts_of(day)
            and self._have_labels_and_dense_features_of(day)
        )

    @cached_property
    def _figures(self) -> Figures:
        return figures_of(self.store, self.spans, CRITEO)

    def _have_counts_of(self, day: LineDay) -> bool:
        key = CountsManifest.key_for(day.key, self.modulus)
        if (stored := CountsManifest.find_intact(self.store, key)) is None:
            return False
        counter = Counter(self.modulus)
        for feature, file in enumerate(stored.features):
            recorded = read_counts(self.store, file)
            for counts in codec.read_each_counts(self.store, self.spans, FIRST_HASH + feature):
                counter.add(*counts)
            if not np.array_equal(_by_token(counter.take()), _by_token(recorded)):
                return False
        return True

    def _have_labels_and_dense_features_of(self, day: LineDay) -> bool:
        """The token counts do not cover these. If the data set is gone, they have to suffice."""
        dataset = DatasetManifest.find_intact(self.store, day.dataset)
        return not dataset or _sum_of(self._blocks()) == _sum_of(_blocks_in(self.store, dataset))

    def _blocks(self) -> Iterator[Block]:
        for span in self.spans:
            columns = list(codec.read_columns(self.store, span))[:FIRST_HASH]
            labels, *dense = (column.values[column.codes] for column in columns)
            values = np.maximum(np.stack(dense).view(np.int32), 0).view(np.uint32)
            yield [labels, *as_floats(values).view(np.uint32)]


def _by_token(counts: Counts) -> NDArray[np.generic]:
    return np.stack(counts)[:, counts.tokens.argsort()]


def _blocks_in(store: Store, dataset: DatasetManifest) -> Iterator[Block]:
    for shard in dataset.shards:
        for batch in read_shard(store, dataset, shard):
            dense = np.ascontiguousarray(batch.dense[:, : len(DENSE_NAMES)].T)
            yield [batch.labels.astype(np.uint32), *dense.view(np.uint32)]


def _sum_of(blocks: Iterable[Block]) -> str:
    total = Fingerprint()
    for block in blocks:
        hasher = RowHasher(rows := len(block[0]))
        for number, column in enumerate(block):
            hasher.add(number, column)
        total += Fingerprint(rows=rows, hash_sum=int(hasher.finish().sum()))
    return str(total)
