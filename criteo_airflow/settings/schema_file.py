"""Reads a schema from its YAML file."""

import re
from collections import Counter
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any, get_args
from zoneinfo import ZoneInfo

import yaml

from criteo_airflow.errors import CriteoError
from criteo_airflow.schema import (
    MAX_FEATURES,
    MAX_IDS,
    MAX_LIST_LENGTH,
    MAX_OUTPUT_COLUMNS,
    TIME_TYPES,
    Feature,
    FeatureType,
    Schema,
    Time,
)
from criteo_airflow.settings.yaml_nodes import mapping_of, name_of, one_of, root_of

DEFAULT_SEPARATOR, DEFAULT_MAX_LENGTH = "|", 10
_VOCABULARY = ("min_count", "max_size", "hash_buckets")
_OPTIONS = {
    "category": _VOCABULARY,
    "hash": _VOCABULARY,
    "list": (*_VOCABULARY, "separator", "max_length"),
    "number": ("transform",),
}
_ALL_OPTIONS = (*_OPTIONS["list"], "transform")
_LIMITS = dict.fromkeys(_VOCABULARY, MAX_IDS) | {"max_length": MAX_LIST_LENGTH}


def parse_schema(text: bytes | str, where: str) -> Schema:
    # Nodes keep each scalar as it was written, so that `no` and `1` can be names.
    root = root_of(text, where)
    keys = mapping_of(root, where, ("label", "time", "features", "columns"))
    if "label" not in keys:
        raise CriteoError(f"{where} has no `label`. Name the column of clicks, as `label: click`.")
    nodes = mapping_of(keys["features"], f"{where}, `features`") if "features" in keys else {}
    if not 0 < len(nodes) <= MAX_FEATURES:
        raise CriteoError(
            f"{where} has {len(nodes) or 'no'} features. List from 1 to {MAX_FEATURES:,} under "
            "`features`, such as `site: category`."
        )
    schema = Schema(
        name_of(keys["label"], f"{where}, `label`"),
        tuple(_feature(name, node, f"{where}, feature {name!r}") for name, node in nodes.items()),
        _time(keys["time"], f"{where}, `time`") if "time" in keys else None,
        _columns(keys["columns"], f"{where}, `columns`") if "columns" in keys else None,
    )
    _check_names(schema, where)
    return schema


def _options(node: Any, main: str, others: Collection[str], where: str) -> dict[str, str]:
    """A single value is short for a mapping with the main key alone."""
    is_short = isinstance(node, yaml.ScalarNode)
    nodes = {main: node} if is_short else mapping_of(node, where, (main, *others))
    if main not in nodes:
        raise CriteoError(f"{where} has no `{main}`. Add it.")
    return {key: name_of(value, f"{where}, `{key}`") for key, value in nodes.items()}


def _feature(name: str, node: Any, where: str) -> Feature:
    options: dict[str, Any] = _options(node, "type", _ALL_OPTIONS, where)
    kind = one_of(options.pop("type"), get_args(FeatureType), "type", where)
    for key, value in options.items():
        if key not in _OPTIONS.get(kind, ()):
            raise CriteoError(f"{where}: `{key}` does not apply to the type {kind}. Remove it.")
        if key == "transform":
            one_of(value, ("log1p",), "transform", where)
        elif key in _LIMITS:
            digits = value.replace("_", "")
            if not re.fullmatch("[0-9]{1,18}", digits) or not 1 <= int(digits) <= _LIMITS[key]:
                raise CriteoError(
                    f"{where}: `{key}` is {value!r}. Give a whole number from 1 to "
                    f"{_LIMITS[key]:,}."
                )
            options[key] = int(digits)
    if "hash_buckets" in options and (other := sorted(options.keys() & {"min_count", "max_size"})):
        raise CriteoError(
            f"{where}: `hash_buckets` makes no vocabulary, so `{other[0]}` has nothing to limit. "
            "Remove one of them."
        )
    if kind == "list":
        options = {"separator": DEFAULT_SEPARATOR, "max_length": DEFAULT_MAX_LENGTH} | options
    return Feature(name, kind, **options)


def _time(node: Any, where: str) -> Time:
    time = Time(**_options(node, "column", ("format", "zone"), where))
    try:
        ZoneInfo(time.zone)
    except (KeyError, ValueError, OSError):
        raise CriteoError(
            f"{where}: unknown zone {time.zone!r}. Use a name such as UTC or Europe/Paris."
        ) from None
    if time.format not in (None, "%s") and not _gives_dates(str(time.format)):
        raise CriteoError(
            f"{where}: the format {time.format!r} does not give a date. Write it as for strptime, "
            'with the year, month and day, such as "%Y-%m-%d %H:%M", or "%s" for seconds.'
        )
    return time


def _gives_dates(form: str) -> bool:
    example = datetime(2021, 11, 23, 14, tzinfo=UTC)
    try:
        return datetime.strptime(example.strftime(form), form).date() == example.date()
    except (ValueError, re.error):
        return False


def _columns(node: Any, where: str) -> tuple[str, ...]:
    if not isinstance(node, yaml.SequenceNode):
        raise CriteoError(f"{where} needs a list of names, such as [click, site, price].")
    return tuple(name_of(each, where) for each in node.value)


def _check_names(schema: Schema, where: str) -> None:
    time = schema.time.column if schema.time else None
    if time == schema.label:
        raise CriteoError(f"{where}: {time!r} is both the label and the time. Correct one.")
    for feature in schema.features:
        place, is_of_time = f"{where}, feature {feature.name!r}", feature.type in TIME_TYPES
        if feature.name == schema.label:
            raise CriteoError(f"{place}: it is the label, which would give itself away. Remove it.")
        if is_of_time and not time:
            raise CriteoError(f"{place}: {feature.type} needs `time`. Name the column of times.")
        if feature.name == time and not is_of_time:
            raise CriteoError(
                f"{place}: it is the time column, whose values do not recur. Give it the type "
                "hour_of_day or day_of_week, or remove it."
            )
    outputs = Counter([schema.label, *schema.dense_columns, *schema.id_columns])
    if outputs.total() > MAX_OUTPUT_COLUMNS:
        raise CriteoError(
            f"{where} gives {outputs.total():,} output columns, but the limit is "
            f"{MAX_OUTPUT_COLUMNS:,}. A list has one for each item, so lower `max_length`."
        )
    if doubled := [name for name, count in outputs.items() if count > 1]:
        raise CriteoError(
            f"{where}: two output columns would be named {doubled[0]!r}, since a number adds "
            "NAME_missing and a list becomes NAME_1, NAME_2 and so on. Rename or remove one."
        )
    if schema.columns is not None:
        for name in (schema.label, *([time] if time else []), *schema.input_columns):
            if (count := schema.columns.count(name)) != 1:
                found = f"has {name!r} {count} times" if count else f"lacks {name!r}"
                raise CriteoError(f"{where}: `columns` {found}. List each column once, in order.")
