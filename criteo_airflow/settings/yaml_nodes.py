"""Reads YAML as nodes, which keep each value as it was written and know its line."""

import difflib
import re
from collections.abc import Collection
from typing import Any

import yaml

from criteo_airflow.errors import CriteoError
from criteo_airflow.schema import MAX_NAME_LENGTH

MOST_SHOWN = 60


def root_of(text: bytes | str, where: str) -> Any:
    try:
        return yaml.compose(text, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise CriteoError(f"{where} is not valid YAML{_problem(error)}.") from None


def _problem(error: Exception) -> str:
    """PyYAML's own message quotes the file, which a run's conf may have named to read it."""
    if not isinstance(error, yaml.MarkedYAMLError) or not error.problem_mark:
        return ""
    start = error.context_mark.line + 1 if error.context_mark else None
    line = error.problem_mark.line + 1
    lines = f"line {line}" if start in (None, line) else f"lines {start} to {line}"
    return f" in {lines}: {str(error.problem)[:MOST_SHOWN]}"


def name_of(node: Any, where: str) -> str:
    if not isinstance(node, yaml.ScalarNode) or not node.value:
        raise CriteoError(
            f"{where}: line {node.start_mark.line + 1} needs one value. Quote it if it has "
            "punctuation."
        )
    if re.search("[\0\ud800-\udfff]", node.value):
        raise CriteoError(f"{where}: {node.value[:40]!r} is not valid text. Write it in UTF-8.")
    if len(node.value) > MAX_NAME_LENGTH:
        raise CriteoError(
            f"{where}: {node.value[:40]!r}… has over {MAX_NAME_LENGTH} characters. Shorten it."
        )
    return str(node.value)


def one_of(found: str, known: Collection[str], what: str, where: str) -> Any:
    if found not in known:
        close = difflib.get_close_matches(found.lower(), known, 1)
        hint = f"Did you mean `{close[0]}`? " if close else ""
        raise CriteoError(f"{where}: unknown {what} {found[:40]!r}. {hint}Use {', '.join(known)}.")
    return found


def mapping_of(node: Any, where: str, known: Collection[str] | None = None) -> dict[str, Any]:
    if node is None or node.value == "":
        return {}
    if not isinstance(node, yaml.MappingNode):
        raise CriteoError(f"{where}: line {node.start_mark.line + 1} needs `name: value` pairs.")
    found: dict[str, Any] = {}
    for key, value in node.value:
        name = name_of(key, where)
        if name in found:
            raise CriteoError(
                f"{where}: {name!r} is given twice, again on line {key.start_mark.line + 1}. "
                "Remove one."
            )
        found[one_of(name, known, "key", where) if known else name] = value
    return found
