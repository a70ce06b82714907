"""From click logs to a trained ranking model. docs/architecture.md describes the layers."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from criteo_airflow.datasets import Dataset

__all__ = ["open_dataset"]


def open_dataset(store: str | os.PathLike[str], name: str | None = None) -> "Dataset":
    """The data set with that name or key, else the latest, in a folder or a bucket's prefix."""
    # Not at the top, because every command and every parse of a DAG imports this file.
    from criteo_airflow.datasets import Dataset

    return Dataset(os.fspath(store), name)
