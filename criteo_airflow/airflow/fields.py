"""The fields of the trigger form, which messages name too."""

from criteo_airflow.settings import DAILY_DAG, SNAPSHOT_DAG

# The form has only what changes from run to run, because Airflow cannot fold fields away. A conf
# may carry the other settings too.
FIELDS = {
    SNAPSHOT_DAG: ("source", "schema", "days", "max_rows_per_day", "model", "epochs", "name"),
    DAILY_DAG: ("day", "source", "accept_drift", "redo"),
}

# What a triggered run of the daily DAG can do, by the values of `action` in its conf.
ACTIONS = {
    "add": "Add the day",
    "skip": "Skip the day",
    "unskip": "Add a skipped day after all",
    "rollback": "Roll back the serving model",
}


def title(name: str) -> str:
    return name.replace("_", " ").capitalize()
