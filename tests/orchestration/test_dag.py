"""The DAG file, its form and its rules, each looked at in an Airflow process of its own."""

import json
import subprocess
import sys

import pytest

from criteo_airflow.airflow.embedded.home import private_environment
from criteo_airflow.settings import FOREIGN, RESERVED, SNAPSHOT_DAG, Settings
from tests.orchestration.copies import copy_dag
from tests.support import ROOT

pytestmark = pytest.mark.slow

PARSE = """
import json, os, sys
from airflow.dag_processing.dagbag import DagBag

before = set(os.environ.items())
bag = DagBag(sys.argv[1])
changed = sorted(before ^ set(os.environ.items()))

from criteo_airflow.settings import Settings
from criteo_airflow.airflow.conf import given_in

dag = bag.dags["criteo_snapshot"]
form = dag.params.validate()
chosen = {"preset": "model-garden-terabyte"}
del os.environ["CRITEO_MAX_JOB_HOURS"], os.environ["CRITEO_MINCOUNT"]  # they fail runs only
print(json.dumps({
    "files": [stat.file for stat in bag.dagbag_stats],
    "errors": bag.import_errors,
    "changed_variables": changed,
    "modules": list(sys.modules),
    "order": [task.task_id for task in dag.topological_sort()],
    "fields": {name: dag.params.get_param(name).serialize() for name in form},
    "untouched": given_in(form),
    "with_preset": Settings.load(given_in(form | chosen | {"workers": 1})).recipe,
    "overruled": Settings.load(
        given_in(chosen | {"recipe": "default", "workers": 1, "explicit": True})
    ).recipe,
}))
"""

CREDENTIALS = """
import json, subprocess, sys
from criteo_airflow.integrations.gcp.credentials import google_credentials

show = "import gcsfs; print(gcsfs.GCSFileSystem().credentials.credentials.service_account_email)"
with google_credentials(None, ["gs://bucket"]) as credentials:
    import os
    from criteo_airflow.storage.store import Store
    here = Store("gs://bucket", credentials).fs.credentials.credentials.service_account_email
    child = subprocess.check_output([sys.executable, "-c", show], text=True).strip()
    copy = os.environ["GOOGLE_APPLICATION_CREDENTIALS"]
print(json.dumps([here, child, os.path.exists(copy)]))
"""


def in_airflow(home, program, *args, **variables):
    done = subprocess.run(
        [sys.executable, "-c", program, *args],
        env=private_environment(home) | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def parsed(tmp_path_factory):
    return in_airflow(
        tmp_path_factory.mktemp("home"),
        PARSE,
        str(ROOT),
        CRITEO_EPOCHS="7",
        CRITEO_MINCOUNT="5",
        CRITEO_WORKERS="many",
        CRITEO_MAX_JOB_HOURS="inf",
        CRITEO_SOURCE="https://me:hidden@127.0.0.1/day_{day}.gz?key=hidden",
    )


def test_the_repository_loads_as_a_bundle_without_heavy_imports(parsed):
    assert not parsed["errors"]
    assert all("dags/" in file for file in parsed["files"])
    assert not {"apache_beam", "numba", "tensorflow"} & set(parsed["modules"])


def test_parsing_changes_no_environment_variable(parsed):
    assert parsed["changed_variables"] == []


def test_the_tasks_are_the_chain(parsed):
    assert " ".join(parsed["order"]) == (
        "plan download upload rebalance vocab vocab_sensor apply reshard output_sensor publish "
        "list_trials train_each train deploy clean"
    )


def test_the_form_has_a_few_described_settings_and_no_reserved_one(parsed):
    fields = parsed["fields"]
    assert 5 < len(fields) <= 7 and all(field["description"] for field in fields.values())
    assert fields.keys() < Settings.model_fields.keys() - FOREIGN[SNAPSHOT_DAG] - RESERVED.keys()


def test_variables_are_the_defaults_without_their_secrets(parsed):
    assert parsed["fields"]["epochs"]["value"] == 7
    assert parsed["fields"]["source"]["value"] == "https://127.0.0.1/day_{day}.gz"


def test_a_preset_wins_over_untouched_fields_but_not_over_flags(parsed):
    assert parsed["untouched"] == {}
    assert (parsed["with_preset"], parsed["overruled"]) == ("reference", "default")


def test_the_key_of_a_connection_reaches_a_child_process_and_is_then_removed(tmp_path):
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    pem = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    key = {
        "type": "service_account",
        "project_id": "some-project",
        "client_email": "robot@example.invalid",
        "private_key": pem.decode(),
        "token_uri": "http://127.0.0.1:9/token",
    }
    connection = {"conn_type": "google_cloud_platform", "extra": {"keyfile_dict": json.dumps(key)}}
    found = in_airflow(
        tmp_path,
        "import os; os.environ.pop('FSSPEC_GS_TOKEN', None)" + CREDENTIALS,
        AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT=json.dumps(connection),
        STORAGE_EMULATOR_HOST="http://127.0.0.1:9",
    )
    assert found == [key["client_email"], key["client_email"], False]


IMPATIENT = """
import json, os, sys
from airflow.dag_processing.dagbag import DagBag
from airflow.utils.db import initdb
from criteo_airflow.manifests.runs import RunRecord
from criteo_airflow.storage.store import Store

initdb()
dag = DagBag(sys.argv[1]).dags["criteo_daily"]
dag.get_task("wait_for_day").timeout = 4
dag.get_task("wait_for_day").on_failure_callback = []  # a busy Airflow may never call them
dag.test(logical_date=None, run_conf={"source": sys.argv[2], "store": sys.argv[3], "day": 5})
(record,) = RunRecord.all(Store(sys.argv[3]))
print(json.dumps(record.failure.note), flush=True)
os._exit(0)  # Airflow logs on its way out
"""


def test_a_sensor_gives_up_after_its_timeout_and_says_what_it_waited_for(days, tmp_path):
    dag_file = ROOT / "dags" / "criteo_daily.py"
    places = map(str, [dag_file, days, tmp_path / "store"])
    note = in_airflow(tmp_path, IMPATIENT, *places, AIRFLOW__CORE__DAGS_FOLDER=str(dag_file.parent))
    assert note == f"Gave up after 0:00:04: day 5 (2015-02-20) is not at {days}"


COPIES = """
import json, sys
from datetime import date
from types import SimpleNamespace

import pendulum
from airflow.dag_processing.dagbag import DagBag
from airflow.sdk.execution_time.context import set_current_context
from airflow.serialization.serialized_objects import DagSerialization
from airflow.timetables.base import TimeRestriction

from criteo_airflow.airflow.daily_sensors import _day_of_run
from criteo_airflow.errors import CriteoError
from criteo_airflow.lines.line import number_of
from criteo_airflow.settings import Settings

def first_day(dag):
    "What the first run from Monday 2 June on takes, as a day of June."
    timetable = DagSerialization.from_dict(DagSerialization.to_dict(dag)).timetable
    since = TimeRestriction(pendulum.datetime(2025, 6, 2, tz=dag.timezone), None, catchup=True)
    info = timetable.next_dagrun_info(last_automated_data_interval=None, restriction=since)
    if not info:
        return None
    start, end = info.data_interval
    run = SimpleNamespace(run_type="scheduled", data_interval_start=start, data_interval_end=end)
    line = SimpleNamespace(number_of=lambda day: number_of(day, date(2025, 5, 31)))
    try:
        with set_current_context({"dag": dag, "dag_run": run}):
            return _day_of_run(SimpleNamespace(given={}), line, Settings())
    except CriteoError as error:
        return str(error)

bag = DagBag(sys.argv[1])
print(json.dumps({
    "errors": {file.rpartition("/")[2]: text for file, text in bag.import_errors.items()},
    "days": {name: first_day(dag) for name, dag in bag.dags.items()},
    "assets": [each.name for task in bag.dags["nightly"].tasks for each in task.outlets],
}))
"""


def test_copies_take_any_schedule_and_refuse_wrong_settings(tmp_path):
    folder, utc = tmp_path / "dags", "pendulum.datetime(2020, 1, 1)"
    tokyo = 'pendulum.datetime(2020, 1, 1, tz="Asia/Tokyo")'
    schedules = {
        "cron": ('"30 2 * * *"', utc, 2),
        "tokyo": ('"@daily"', tokyo, 2),
        "west": ('CronDataIntervalTimetable("0 22 * * *", timezone="America/Denver")', utc, 1),
        "delta": ("timedelta(days=1)", utc, 2),
        "hourly": ('"@hourly"', utc, 1),
        "trigger": ('CronTriggerTimetable("0 3 * * *", timezone="UTC")', utc, 1),
        "weekly": ('"@weekly"', tokyo, 2),
        "weekdays": ('CronTriggerTimetable("0 3 * * 1-5", timezone="UTC")', utc, 2),
        "fortnightly": ("timedelta(weeks=2)", tokyo, 2),
        "manual": ("None", utc, None),
        "asset": ('[Asset("logs")]', utc, None),
    }
    for name, (schedule, start, _) in schedules.items():
        copy_dag("daily", folder, name, schedule=schedule, start_date=start)
    copy_dag("daily", folder, "unknown", schedule="DeltaDataIntervalTimetable(timedelta(7))")
    own = '{"on_failure_callback": print, "on_retry_callback": None}'
    copy_dag("snapshot", folder, "nightly", "epochs: 2", schedule='"@daily"', default_args=own)
    copy_dag("snapshot", folder, "typo", "epoch: 2")
    copy_dag("snapshot", folder, "param", params='{"epochs": 2}')

    found = in_airflow(tmp_path, COPIES, str(folder))
    assert found["errors"].keys() == {"typo.py", "param.py"}
    assert "typo.yaml, line 1: 'epoch' is not a setting" in found["errors"]["typo.py"]
    assert "Put it in a settings file" in found["errors"]["param.py"]
    assert {name: found["days"][name] for name in schedules} == {
        name: day for name, (*_, day) in schedules.items()
    }
    assert "has 7 days, but a run adds one day" in found["days"]["unknown"]
    assert found["assets"] == ["nightly_dataset", "nightly_model"]
