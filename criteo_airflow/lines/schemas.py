"""A line keeps the schema that it was started with."""

import json
from collections.abc import Iterator
from typing import Any

from criteo_airflow.errors import CriteoError
from criteo_airflow.lines.line import Line
from criteo_airflow.schema import Schema, as_json
from criteo_airflow.settings import Settings
from criteo_airflow.sources.schemas import NoSchemaFile, read_schema, with_schema
from criteo_airflow.storage.store import Store

SHOWN_DIFFERENCES = 5


def schema_file_of(settings: Settings) -> str | None:
    return None if settings.has_schema else Store(settings.schema).url


def with_schema_of(line: Line, settings: Settings) -> Settings:
    """The run's settings, checked against the line's schema. Another schema is refused."""
    given = settings.model_fields_set
    source = settings.source if "source" in given else line.fixed.source
    own = settings.model_copy(update={"schema": line.fixed.pinned["schema"], "source": source})
    if "schema" in given:
        _refuse_another(line, own.row_schema, settings)
    own = with_schema(own)
    return settings.model_copy(
        update={name: getattr(own, name) for name in {"schema"} | (given & {"history"})}
    )


def _refuse_another(line: Line, has: Schema, settings: Settings) -> None:
    try:
        wants = read_schema(settings)
    except NoSchemaFile:
        if schema_file_of(settings) == line.fixed.schema_file:
            return
        raise
    if wants != has:
        raise CriteoError(
            f"Line {line.name} was started with another --schema: {differences(has, wants)}. "
            "Leave out --schema, as the line keeps its own, or start a new line with --line."
        )


def differences(has: Schema, wants: Schema) -> str:
    found = list(_differences(has, wants))
    more = [f"{len(found) - SHOWN_DIFFERENCES:,} more"] * (len(found) > SHOWN_DIFFERENCES)
    return "; ".join(found[:SHOWN_DIFFERENCES] + more)


def _differences(has: Schema, wants: Schema) -> Iterator[str]:
    if has.is_criteo or wants.is_criteo:
        yield "it has Criteo's columns" if has.is_criteo else "its columns are not Criteo's"
        return
    old, new = _parts(has), _parts(wants)
    if old == new:
        yield "its features are in another order"
    for part in old | new:
        if part not in old:
            yield f"{part} is new"
        elif part not in new:
            yield f"{part} is gone"
        elif old[part] != new[part]:
            before, now = (json.dumps(each[part], ensure_ascii=False) for each in (old, new))
            yield f"{part} was {before}, and is now {now}"


def _parts(schema: Schema) -> dict[str, Any]:
    keys = json.loads(as_json(schema))
    features = {f"the feature {name!r}": each for name, each in keys.pop("features").items()}
    return {f"`{key}`": value for key, value in keys.items()} | features
