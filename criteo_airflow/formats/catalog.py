"""One record for each output format. Arrow and Numba are imported only to encode or decode."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from criteo_airflow.formats import npy
from criteo_airflow.formats.layout import GROUP_ROWS, Blocks, FileColumns, Piece
from criteo_airflow.schema import Batch
from criteo_airflow.settings.data import Format


class Codec(Protocol):
    """`file` is an opened shard: a binary file, or a list of them if the format has `arrays`."""

    def encode(self, blocks: Blocks, columns: FileColumns) -> Iterator[Any]:
        """Yields the bytes of one shard, for each of its files in turn."""

    def decode(self, file: Any, /, columns: FileColumns) -> Iterator[Batch]:
        """Yields every row of a file, and checks all that the format lets it check."""

    def pieces(self, file: Any, /, columns: FileColumns) -> Iterator[Piece]:
        """The same rows for training, from a file whose checksum has matched."""

    def sample(self, file: Any, /, start: int, columns: FileColumns) -> Batch:
        """Returns some rows from about the byte `start` on."""


@dataclass(frozen=True)
class OutputFormat:
    suffix: str
    content_type: str
    codec: Callable[[], Codec]
    # Estimates, measured on rows like Criteo's.
    bytes_per_row: int
    bytes_per_history_column: int
    cpu_ns_per_row: int  # of the reshard stage
    block_rows: int = 6_000  # how many rows are encoded at a time
    is_binary: bool = False
    arrays: tuple[str, ...] = ()  # if a shard is one file for each of these
    headers: Callable[[int, FileColumns], Iterable[bytes]] = lambda rows, columns: ()

    def encode(self, blocks: Blocks, columns: FileColumns) -> Iterator[Any]:
        """Yields what follows the `headers`. It may overwrite the blocks' dense features."""
        from criteo_airflow.formats.floats import with_floats

        blocks = with_floats(blocks, columns) if self.is_binary else blocks
        return self.codec().encode(blocks, columns)


def _text(delimiter: str, numbered: bool = False) -> Codec:
    from criteo_airflow.formats.text import Text

    return Text(delimiter, numbered)


def _parquet() -> Codec:
    from criteo_airflow.formats import parquet

    return parquet


def _tfrecord() -> Codec:
    from criteo_airflow.formats import tfrecord

    return tfrecord


def _recordio() -> Codec:
    from criteo_airflow.formats import recordio

    return recordio


FORMATS: dict[Format, OutputFormat] = {
    "tsv": OutputFormat(
        suffix=".tsv",
        content_type="text/tab-separated-values",
        codec=partial(_text, "\t"),
        bytes_per_row=200,
        bytes_per_history_column=10,
        cpu_ns_per_row=200,
    ),
    "csv": OutputFormat(
        suffix=".csv",
        content_type="text/csv",
        codec=partial(_text, ","),
        bytes_per_row=200,
        bytes_per_history_column=10,
        cpu_ns_per_row=200,
    ),
    "libsvm": OutputFormat(
        suffix=".libsvm",
        content_type="text/libsvm",
        codec=partial(_text, " ", numbered=True),
        bytes_per_row=310,
        bytes_per_history_column=13,
        cpu_ns_per_row=220,
    ),
    "parquet": OutputFormat(
        suffix=".parquet",
        content_type="application/x-parquet",
        codec=_parquet,
        bytes_per_row=80,
        bytes_per_history_column=3,
        cpu_ns_per_row=270,
        block_rows=GROUP_ROWS,
        is_binary=True,
    ),
    "tfrecord": OutputFormat(
        suffix=".tfrecord",
        content_type="application/x-tfrecord",
        codec=_tfrecord,
        bytes_per_row=630,
        bytes_per_history_column=17,
        cpu_ns_per_row=960,
        block_rows=1_000,
        is_binary=True,
    ),
    "sagemaker": OutputFormat(
        suffix=".recordio",
        content_type="application/x-recordio-protobuf",
        codec=_recordio,
        bytes_per_row=204,
        bytes_per_history_column=4,
        cpu_ns_per_row=420,
        is_binary=True,
    ),
    "torchrec": OutputFormat(
        suffix=".npy",
        content_type="application/x-npy",
        codec=lambda: npy,
        bytes_per_row=160,
        bytes_per_history_column=4,
        cpu_ns_per_row=250,
        is_binary=True,
        arrays=("dense", "sparse", "labels"),
        headers=npy.headers,
    ),
}
