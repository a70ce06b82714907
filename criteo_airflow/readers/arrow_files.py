"""Opens Parquet and Feather files."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet

from criteo_airflow.errors import BadInput
from criteo_airflow.storage.reading import COLUMN_BYTES, will_read

# Below this many stored bytes per row, a column is a small dictionary and its indices.
DICTIONARY_BYTES_PER_ROW = 4


def open_parquet(file: BinaryIO, **options: Any) -> Any:
    return pyarrow.parquet.ParquetFile(
        file, buffer_size=COLUMN_BYTES, pre_buffer=False, page_checksum_verification=True, **options
    )


def small_dictionaries(metadata: Any) -> list[str]:
    """The text columns that are quicker to read as they are stored than as strings."""
    if not metadata.num_row_groups:
        return []
    group = metadata.row_group(0)
    return [
        column.path_in_schema
        for column in map(group.column, range(group.num_columns))
        if column.physical_type == "BYTE_ARRAY"
        and column.total_uncompressed_size < DICTIONARY_BYTES_PER_ROW * group.num_rows
    ]


def open_feather(file: BinaryIO) -> tuple[list[str], Iterator[Any]]:
    """The names of the columns, and the record batches."""
    source = pa.ipc.open_file(file)
    will_read(file)

    def batches() -> Iterator[Any]:
        for number in range(source.num_record_batches):
            # The file holds offsets as they were in memory, and kernels would follow bad ones.
            (batch := source.get_batch(number)).validate(full=True)
            yield batch

    return source.schema.names, batches()


@contextmanager
def refusing_damage(name: str, form: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        # Arrow reports bad data as a bare OSError; those of disks and networks may pass.
        if isinstance(error, OSError) and (type(error) is not OSError or error.errno):
            raise
        raise BadInput(
            f"{name} is a truncated or corrupt {form} file ({str(error)[:200]!r}). Fetch it again."
        ) from None
