import pendulum
import pytest
import yaml

from criteo_airflow.settings.group import variable
from criteo_airflow.sources.synthetic import write_days
from tests.daily.lines import webhook
from tests.orchestration.airflow_ui import criteo_ui
from tests.orchestration.copies import copy_dag


@pytest.fixture(scope="session")
def days(tmp_path_factory):
    """Three generated days of 500 rows."""
    folder = tmp_path_factory.mktemp("days")
    write_days(folder, days=3, rows_per_day=500)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ui")


@pytest.fixture(scope="module")
def alerts():
    with webhook() as hook:
        yield hook


@pytest.fixture(scope="module")
def airflow(folder, alerts):
    """Started by a user who has an Airflow of their own, with settings that would break ours."""
    _, variables = alerts
    notifier = {name: variables.pop(variable(name)) for name in ("notifier", "notifier_options")}
    touch = f'lambda _: Path("{folder}", "told").touch()'
    copy_dag("snapshot", folder / "dags", "criteo_snapshot")
    copy_dag(
        "daily",
        folder / "dags",
        "acme_ctr_eu",
        "store: ../eu\nsource: ../eu-logs\nline: eu\ntrain: true\nseed: 5",
        schedule='"@daily"',
        start_date='pendulum.datetime(2020, 1, 1, tz="Asia/Tokyo")',
        default_args='{"retries": 2, "retry_delay": timedelta(seconds=1)}',
    )
    copy_dag(
        "daily",
        folder / "dags",
        "acme_ctr_us",
        yaml.dump({"source": "../us-logs", "line": "us", **notifier}),
        last_task='task(lambda: None, task_id="theirs", trigger_rule="none_failed")()',
        schedule='CronTriggerTimetable("0 3 * * *", timezone="UTC", run_immediately=True)',
        default_args=f'DEFAULT_ARGS | {{"on_failure_callback": {touch}}}',
        params='{"ticket": "none"}',
    )
    today = pendulum.now("UTC").isoweekday()
    copy_dag(
        "daily",
        folder / "dags",
        "acme_twice_a_week",
        "store: ../twice\nsource: ../twice-logs",
        schedule=f'"0 0 * * {(today - 2) % 7},{today % 7}"',
    )
    (folder / "all.yaml").write_text("max_rows_per_day: 400")
    with criteo_ui(
        folder,
        flags=["--dags", "dags", "--settings", "all.yaml"],
        AIRFLOW_HOME=str(folder / "own"),
        AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS="True",
        AIRFLOW__DATABASE__SQL_ALCHEMY_CONN=f"sqlite:///{folder}/own.db",
        CRITEO_TRAIN="false",
        **variables,
    ) as services:
        yield services
    assert not list(folder.glob("own*"))
