"""What the settings are called in Airflow."""

from criteo_airflow.settings import DAILY_DAG, SNAPSHOT_DAG

# The form has only what changes from run to run. A conf may carry the other settings too.
FIELDS = {
    SNAPSHOT_DAG: (
        *("source", "schema", "store", "days", "max_rows_per_day", "max_bad_rows"),
        *("train", "model", "epochs", "name"),
    ),
    DAILY_DAG: (
        *("source", "schema", "store", "line", "day", "first_date", "max_bad_rows"),
        *("accept_drift", "redo"),
    ),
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
