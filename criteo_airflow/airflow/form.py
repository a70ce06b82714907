"""The trigger form, derived from the settings."""

from typing import Any

from airflow.sdk import Param

from criteo_airflow.airflow.conf import form_defaults
from criteo_airflow.airflow.fields import ACTIONS, FIELDS, title
from criteo_airflow.settings import DAILY_DAG, SNAPSHOT_DAG, Settings

# Where the form needs other words than the flag.
DESCRIPTIONS = {
    (SNAPSHOT_DAG, "name"): "A name for the data set and the model. Use letters, digits, dots, "
    "hyphens and underscores. Spaces become hyphens.",
    (SNAPSHOT_DAG, "model"): "The architecture. Default: dlrm.",
    (DAILY_DAG, "source"): "Where the days are: a folder, a gs:// or s3:// prefix, or a URL with "
    "{day}. Blank means the line's own. In a backfill, tick 'Override parameters on existing "
    "runs', or Airflow does not send this form.",
}


def trigger_form(kind: str) -> dict[str, Param]:
    schemas, defaults = Settings.model_json_schema()["properties"], form_defaults(kind)
    fields = {
        name: Param(
            defaults[name],
            DESCRIPTIONS.get((kind, name), schemas[name]["description"]),
            # Sorted, because any difference between two parses makes a new version of the DAG.
            schema=dict(sorted((_rules(schemas[name]) | {"title": title(name)}).items())),
        )
        for name in FIELDS[kind]
    }
    return _action_fields() | fields if kind == DAILY_DAG else fields


def _action_fields() -> dict[str, Param]:
    action = (
        "A skip needs a Day. A rollback serves the model of Day, or if that is blank, the model "
        "that served before."
    )
    return {
        "action": Param("add", action, enum=list(ACTIONS), title="Action", values_display=ACTIONS),
        "reason": Param(None, "A note that is kept with a skip or a rollback.", title="Reason"),
    }


def _rules(schema: dict[str, Any]) -> dict[str, Any]:
    first, *others = schema.get("anyOf", [schema])
    if first["type"] == "string" and not first.keys() & {"enum", "format"}:
        # Without rules, a field is one line, and a conf may give it a number or an object. The
        # run checks the text, because Airflow would refuse it with only "Bad Request".
        return {}
    rules = {key: first[key] for key in first.keys() - {"default", "description"}}
    if others:  # the form insists on a value unless the type allows null
        rules["type"] = [each["type"] for each in (first, *others)]
        if "enum" in rules:
            rules |= {"enum": [*rules["enum"], None], "values_display": {"null": "Default"}}
    return rules
