"""Reads the file that --schema names."""

from typing import TypeVar

from criteo_airflow.errors import CriteoError
from criteo_airflow.schema import Schema, as_json
from criteo_airflow.settings import Settings
from criteo_airflow.settings.data import BUILT_IN_SCHEMA, GENERATED, TERABYTE
from criteo_airflow.settings.history import usual_spelling
from criteo_airflow.settings.schema_file import parse_schema
from criteo_airflow.storage.store import open_file

MAX_BYTES = 1 << 20
Chosen = TypeVar("Chosen", bound=Settings)


class NoSchemaFile(CriteoError):
    """A line can do without the file that it was started with."""


def with_schema(settings: Chosen) -> Chosen:
    """Puts the schema itself in place of its file's name, so that workers and lines keep it.

    It also checks the settings that depend on the schema.
    """
    schema = read_schema(settings)
    if not schema.is_criteo:
        _refuse_criteo_only(settings)
    values = {"schema": BUILT_IN_SCHEMA if schema.is_criteo else as_json(schema)}
    if settings.history:
        values["history"] = usual_spelling(settings, schema)
    return settings.model_copy(update=values)


def read_schema(settings: Settings) -> Schema:
    if settings.has_schema:
        return settings.row_schema
    return parse_schema(_read(settings), settings.schema)


def _read(settings: Settings) -> bytes:
    address = settings.schema
    try:
        with open_file(address, settings.credentials) as file:
            text = file.read(MAX_BYTES + 1)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise NoSchemaFile(
            f"--schema {address}: there is no such file. `criteo schema infer` drafts one."
        ) from None
    if len(text) > MAX_BYTES:
        raise CriteoError(f"--schema {address} has over {MAX_BYTES:,} bytes, so it is no schema.")
    return text


def _refuse_criteo_only(settings: Settings) -> None:
    chosen = {
        f"--source {settings.source}": settings.source in (GENERATED, TERABYTE),
        f"--preset {settings.preset}": settings.preset is not None,
        f"--recipe {settings.recipe}": settings.recipe != "default",
        "--engine tft": settings.engine == "tft",
        "--transform-fn": settings.transform_fn,
        "--trainer stock": settings.trainer == "stock",
    }
    if refused := [flag for flag, is_chosen in chosen.items() if is_chosen]:
        raise CriteoError(
            f"{refused[0]} is only for Criteo's columns, so it cannot go with --schema. Choose "
            "otherwise, or leave out --schema."
        )
