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


def title(name: str) -> str:
    return name.replace("_", " ").capitalize()
