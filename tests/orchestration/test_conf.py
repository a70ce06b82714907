"""What a run's conf, the variables and the flags may set. Nothing here starts Airflow."""

import shutil
from types import SimpleNamespace

import pytest

from criteo_airflow.airflow.conf import given_in, settings_of, trusted_plan
from criteo_airflow.airflow.tracking import Run
from criteo_airflow.errors import CriteoError
from criteo_airflow.manifests.line import FixedSettings
from criteo_airflow.manifests.plan import plan_snapshot
from criteo_airflow.manifests.runs import RunRecord
from criteo_airflow.settings import DAILY_DAG, RESERVED, SNAPSHOT_DAG, Settings
from criteo_airflow.settings.chain import NotifierSettings
from criteo_airflow.settings.group import flag, variable
from criteo_airflow.sources.listing import list_days
from tests.daily.lines import Driver
from tests.runners.running import command

FOR_THE_DEPLOYMENT = """
    beam_options dask_address feast worker_image training_image model_image algorithm_image
    hyperparameters notifier notifier_options role service_account project gcp_conn_id aws_conn_id
    network subnetwork peered_network endpoint mlflow_uri
"""
NUMBERS = [
    name
    for name, schema in Settings.model_json_schema()["properties"].items()
    if schema.get("anyOf", [schema])[0].get("type") in ("integer", "number")
]


def from_conf(dag_id=SNAPSHOT_DAG, **conf):
    return settings_of(given_in(conf, dag_id), dag_id)


@pytest.mark.parametrize("name", FOR_THE_DEPLOYMENT.split())
def test_a_conf_cannot_set_what_is_reserved(name):
    for dag_id in (SNAPSHOT_DAG, DAILY_DAG):
        for explicit in (False, True):
            with pytest.raises(CriteoError, match=f"set {variable(name)} in Airflow") as refusal:
                from_conf(dag_id, **{name: "hidden"}, explicit=explicit)
            assert "hidden" not in str(refusal.value)


@pytest.mark.parametrize("explicit", [False, True])
def test_a_conf_may_repeat_the_deployments_value_or_be_blank(monkeypatch, explicit):
    monkeypatch.setenv("CRITEO_PROJECT", "ours")
    monkeypatch.setenv("CRITEO_NETWORK", "private")
    old_form = dict.fromkeys(RESERVED) | {"project": "ours", "feast": ""}
    settings = from_conf(**old_form, explicit=explicit)
    assert (settings.project, settings.network, settings.feast) == ("ours", "private", None)


def test_a_conf_cannot_choose_the_model_to_start_from():
    with pytest.raises(CriteoError, match="'lineage' is not a setting"):
        from_conf(DAILY_DAG, lineage={"previous": "other"})


def test_the_stock_trainer_takes_only_the_deployments_config(monkeypatch):
    assert from_conf(config="mine.yaml").config == "mine.yaml"
    monkeypatch.setenv("CRITEO_CONFIG", "ours.yaml")
    assert from_conf(trainer="stock", config="ours.yaml", explicit=True).config == "ours.yaml"
    monkeypatch.setenv("CRITEO_TRAINER", "stock")
    with pytest.raises(CriteoError, match="set CRITEO_CONFIG"):
        from_conf(config="mine.yaml")


def test_a_trial_leaves_the_deployments_endpoint_alone(monkeypatch):
    monkeypatch.setenv("CRITEO_ENDPOINT", "ranker")
    assert from_conf(source="logs").endpoint == from_conf(DAILY_DAG).endpoint == "ranker"
    assert from_conf(source="generated").endpoint is None  # the untouched form
    for trial in ({"store": "mine"}, {"line": "trial"}, {"train": False}):
        assert from_conf(DAILY_DAG, **trial).endpoint is None


def test_reserved_settings_are_not_taken_from_the_store(days, tmp_path, monkeypatch):
    changed = {"feast": "theirs", "dask_address": "theirs", "seed": 3}
    settings = Settings.load({"source": str(days), "store": str(tmp_path), **changed})
    stored = plan_snapshot(settings, list_days(settings))
    monkeypatch.setenv("CRITEO_FEAST", "ours")
    used = trusted_plan(stored).settings
    assert (used.feast, used.dask_address, used.seed) == ("ours", None, 3)


def test_a_stored_plan_has_no_mlflow_password_and_cannot_choose_the_server(days, tmp_path):
    given = {"source": str(days), "store": str(tmp_path), "mlflow_uri": "http://a:s3cret@theirs"}
    stored = plan_snapshot(settings := Settings.load(given), list_days(settings))
    assert "s3cret" not in stored.model_dump_json()
    assert trusted_plan(stored).settings.mlflow_uri is None


@pytest.fixture
def planned(days, tmp_path):
    """Stores a plan with these settings, and returns the run as a later task sees it."""

    def plan(given=None, **flags):
        settings = Settings.load({"source": str(days), "store": str(tmp_path)})
        record = RunRecord(id="1", dag_id=SNAPSHOT_DAG, dag_run_id="", last_step="")
        made = plan_snapshot(settings.model_copy(update=flags), list_days(settings))
        made.write(made.store, record.plan_path)
        return Run(given or {}, made.store, record, "train")

    return plan


def test_later_tasks_take_the_plans_settings_whatever_the_variables_say(planned, monkeypatch):
    run = planned({"seed": 4}, seed=3)
    for name in ("seed", "epochs", "source"):
        monkeypatch.setenv(variable(name), "5")
    assert (run.settings.seed, run.settings.epochs) == (3, None)
    assert run.settings.source == run.plan.settings.source and run.own_source is None


def test_later_tasks_get_the_sources_secrets_which_are_not_stored(planned, monkeypatch):
    source = "https://me:hidden@127.0.0.1/day_{day}.gz?key=hidden"
    runs = planned(source=source), planned({"source": source}, source=source)
    assert b"hidden" not in runs[0].store.read(runs[0].plan_path)
    assert runs[1].settings.source == source
    monkeypatch.setenv("CRITEO_SOURCE", source)
    assert runs[0].settings.source == source


def test_a_stored_plan_cannot_give_the_stock_trainer_a_config(planned):
    assert planned(config="theirs").settings.config == "theirs"
    assert planned(config="theirs", trainer="stock").settings.config is None


def test_a_line_in_the_store_cannot_choose_a_reserved_setting():
    pinned = {"min_count": 3, "feast": "theirs"}
    fixed = FixedSettings(source="", first_date="2015-02-15", first_day=0, pinned=pinned)
    assert fixed.pinned == {"schema": "criteo", "min_count": 3}


def test_a_blank_variable_is_unset_and_a_wrong_one_yields_to_a_given_value(monkeypatch):
    monkeypatch.setenv("CRITEO_SEED", "")
    monkeypatch.setenv("CRITEO_WORKERS", "many")
    assert Settings.load({"workers": 1}).model_fields_set == {"workers"}


def test_generated_counts_as_typed_in_the_daily_form():
    assert "source" in from_conf(DAILY_DAG, source="generated").model_fields_set
    assert "source" not in from_conf(DAILY_DAG, source=None).model_fields_set


@pytest.mark.parametrize(
    ("typo", "meant"),
    [
        ("CRITEO_MINCOUNT", "CRITEO_MIN_COUNT"),
        ("CRITEO_MODLE", "CRITEO_MODEL"),
        ("CRITEO_SORCE", "CRITEO_SOURCE"),
        ("CRITEO_EPOCH", "CRITEO_EPOCHS"),
        ("CRITEO_NOTIFER", "CRITEO_NOTIFIER"),
        ("CRITEO_TFTHOME", "CRITEO_TFT_HOME"),
        ("criteo_seed", "CRITEO_SEED"),
    ],
)
def test_a_misspelled_variable_fails_a_run_but_not_its_alert(monkeypatch, tmp_path, typo, meant):
    monkeypatch.setenv(typo, "5")
    with pytest.raises(CriteoError, match=f"{typo} is not a setting. Did you mean {meant}"):
        from_conf()
    assert meant in command("status", store=tmp_path)["error"]
    assert NotifierSettings.load({}).notifier is None


def test_other_variables_with_the_prefix_pass(monkeypatch):
    others = "TFT_HOME HOST NOTIFIER PORT SERVICE_HOST CLIENT_ID DATA_DIR MODEL_DIR PROJECT_ID PATH"
    for name in others.split():
        monkeypatch.setenv(f"CRITEO_{name}", "5")
    assert from_conf() == Settings()


def test_status_refuses_a_line_that_the_store_lacks(days, tmp_path):
    Driver(days, tmp_path, train=False, workers=1).add(0)
    assert "Choose --line among: main" in command("status", store=tmp_path, line="mian")["error"]
    assert command("status", store=tmp_path, line="main")["lines"]


@pytest.mark.parametrize("name", NUMBERS)
def test_every_number_is_bounded(name):
    # A factor is only compared, so any finite one will do.
    too_large = "1e999" if name.endswith("_factor") else "1" * 21
    for text in (too_large, "-" + "1" * 21, "nan", "inf"):
        with pytest.raises(CriteoError, match=f"^{flag(name)} '{text}': "):
            Settings.load({name: text})


def test_the_largest_numbers_work(days, tmp_path):
    largest = dict.fromkeys(("min_count", "max_rows_per_day", "max_test_rows"), 2**63 - 1)
    assert command("preprocess", source=days, store=tmp_path, **largest)["test_rows"] == 500


@pytest.mark.parametrize("name", ["run", "backfill"])
def test_a_missing_or_full_tmpdir_is_named(name, days, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(folder := tmp_path / "temporary"))
    message = command(name, source=days, store=tmp_path / "store")["error"]
    assert f"{folder}: No such file" in message and "Set TMPDIR" in message

    folder.mkdir()
    usage = shutil.disk_usage
    full = SimpleNamespace(free=100_000)
    monkeypatch.setattr(
        shutil, "disk_usage", lambda path: full if str(folder) in str(path) else usage(path)
    )
    message = command(name, source=days, store=tmp_path / "store")["error"]
    assert "only 0.1 MB free. Set TMPDIR" in message and not any(folder.iterdir())
