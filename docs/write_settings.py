"""Writes settings.md from the settings model: `make docs`."""

from pathlib import Path
from typing import Any

from criteo_airflow.settings import DAILY_GROUPS, GROUPS, WaitingSettings
from criteo_airflow.settings.chain import NotifierSettings
from criteo_airflow.settings.group import flag

PAGE = Path(__file__).with_name("settings.md")
INTRODUCTION = """# Settings

This page lists every setting. You can give one in three places, and the first that has it wins:

1. A flag such as `--max-vocab-size`. In Airflow, it is the trigger form or a run's conf instead.
2. The settings file, where it is called `max_vocab_size`, as it is in a conf.
3. An environment variable such as `CRITEO_MAX_VOCAB_SIZE`. A variable that nearly matches a
   setting, such as `CRITEO_MINCOUNT`, is refused as a typo.

Every command takes `--settings FILE`, and uses those of its settings that it needs:

```yaml
store: gs://acme/ctr
source: logs/eu          # a path is relative to this file
schema: schema.yaml      # or the schema itself, indented below this key
line: eu
history: [user, site+device]
```

An unknown or repeated key is refused. `days`, `history` and `history_windows` may be YAML lists,
and a setting that takes JSON may be a YAML mapping. A list of values for a training setting starts
a [sweep](training.md#sweeps).

A [**reserved**](permissions.md#reserved-settings) setting cannot come from the form or a conf.

The settings under [Waiting](#waiting) have no flag, because only the daily DAG waits.

Every command takes `--json`, and then prints one JSON object on standard output: its result, or
`{"error": message}` with a non-zero exit. Progress and logs go to standard error.
"""


def _values(schema: dict[str, Any]) -> str:
    kind = schema.get("anyOf", [schema])[0]
    if choices := kind.get("enum") or ("const" in kind and [kind["const"]]):
        return ", ".join(f"`{choice}`" for choice in choices)
    if "minimum" in kind:
        most = f"to {kind['maximum']:,}" if "maximum" in kind else "or more"
        return f"{kind['minimum']:,} {most}"
    return {"string": "text", "boolean": "on, or off with `--no-…`"}.get(kind["type"], "a number")


def page() -> str:
    lines = [INTRODUCTION]
    for title, group in (GROUPS | DAILY_GROUPS | {"Alerts": NotifierSettings}).items():
        lines += [f"## {title}\n", "| Setting | Values | Default | Meaning |", "|---|---|---|---|"]
        for name, schema in group.model_json_schema()["properties"].items():
            default = "" if schema.get("default") is None else f"`{schema['default']}`"
            meaning = schema["description"].replace("|", "\\|")
            if reason := schema.get("reserved"):
                meaning += f" It is **reserved**, because it {reason}."
            shown = name if group is WaitingSettings else flag(name)
            lines.append(f"| `{shown}` | {_values(schema)} | {default} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
