"""Reads a settings file: a YAML of settings by their names in the form."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from criteo_airflow.errors import CriteoError
from criteo_airflow.settings.data import BUILT_IN_SCHEMA, GENERATED, TERABYTE
from criteo_airflow.settings.group import all_names, not_a_setting
from criteo_airflow.settings.sweep import SWEPT
from criteo_airflow.settings.yaml_nodes import mapping_of, root_of

MAX_BYTES = 1 << 20
# The settings that name a file or a folder, each with the words that name none.
PATHS: dict[str, tuple[str, ...]] = {
    "store": (),
    "source": (GENERATED, TERABYTE),
    "schema": (BUILT_IN_SCHEMA,),
    "config": (),
    "feast": (),
}
# Those that a flag gives with commas, and as JSON. The file may use YAML's own forms.
LISTS = ("days", "history", "history_windows")
OBJECTS = ("schema", "hyperparameters", "notifier_options")


def read_settings_file(path: Path) -> dict[str, str]:
    """Each value is text, as a flag's is, so YAML cannot turn the name 010 into the number 8."""
    values = {}
    for name, node in mapping_of(root_of(_read(path), str(path)), str(path)).items():
        where = f"{path}, line {node.start_mark.line + 1}"
        if name not in all_names():
            raise CriteoError(f"{where}: {not_a_setting(name)}")
        if text := _text(name, node, where):
            values[name] = str((path.parent / text).resolve()) if _is_relative(name, text) else text
    return values


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise CriteoError(
            f"The settings file {path} cannot be read: {error.strerror}. Name a YAML file on this "
            "machine."
        ) from None
    if len(text) > MAX_BYTES:
        raise CriteoError(f"{path} has over {MAX_BYTES:,} bytes, so it is no settings file.")
    return text


def _text(name: str, node: Any, where: str) -> str:
    if isinstance(node, yaml.ScalarNode):
        return "" if node.tag.endswith(":null") else str(node.value)
    if name in OBJECTS and isinstance(node, yaml.MappingNode):
        try:
            return json.dumps(_as_json(node, where), ensure_ascii=False)
        except RecursionError:
            raise CriteoError(f"{where}: `{name}` contains itself. Remove the alias.") from None
    if name in LISTS + SWEPT and all(isinstance(each, yaml.ScalarNode) for each in node.value):
        listed = ",".join(each.value for each in node.value)
        return f"[{listed}]" if name in SWEPT else listed
    raise CriteoError(f"{where}: `{name}` needs one value. Quote it if it has punctuation.")


def _as_json(node: Any, where: str) -> Any:
    if isinstance(node, yaml.MappingNode):
        return {key: _as_json(each, where) for key, each in mapping_of(node, where).items()}
    if isinstance(node, yaml.SequenceNode):
        return [_as_json(each, where) for each in node.value]
    if not node.tag.endswith(":str"):
        with suppress(ValueError):
            return json.loads(node.value.lower())
    return node.value


def _is_relative(name: str, text: str) -> bool:
    is_object = name in OBJECTS and text.lstrip().startswith("{")
    is_path = name in PATHS and text not in PATHS[name] and not is_object
    return is_path and "://" not in text and not text.startswith(("/", "~"))
