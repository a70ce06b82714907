"""Copies of the DAG files, edited as a user would."""

import re

from tests.support import ROOT

IMPORTS = """
import pendulum
from datetime import timedelta
from pathlib import Path
from airflow.sdk import Asset, CronTriggerTimetable, DeltaDataIntervalTimetable, task
"""


def copy_dag(kind, folder, dag_id, settings=None, last_task="", **arguments):
    """`arguments` are Python source, and `settings` is the text of a settings file."""
    text = (ROOT / "dags" / f"criteo_{kind}.py").read_text()
    text = text.replace(f'"criteo_{kind}",', f'"{dag_id}",')
    text = text.replace("\nwith DAG(", f"{IMPORTS}\nwith DAG(")
    text = text.replace("clean(),", f"clean(), {last_task}")
    for name, value in arguments.items():
        text = re.sub(rf"    {name}=.*\n", "", text)
        text = text.replace(") as dag:", f"    {name}={value},\n) as dag:")
    folder.mkdir(exist_ok=True)
    if settings is not None:
        (folder / f"{dag_id}.yaml").write_text(settings)
        text = text.replace("settings=None", f'settings="{dag_id}.yaml"')
    (folder / f"{dag_id}.py").write_text(text)
