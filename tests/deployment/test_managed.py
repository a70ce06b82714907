"""Astro, Composer and Git bundles: on the oldest Airflow, and without the project installed."""

import json
import os
import re
import sys
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement
from uv import find_uv_bin

from criteo_airflow.manifests.runs import RunRecord
from criteo_airflow.storage.store import Store
from tests.deployment.compose import variables_of, without_own_settings
from tests.deployment.environments import (
    criteo_in,
    locked_environment,
    pins_in,
    plugins_in,
    requirements_in,
    run,
    unmet,
)
from tests.support import ROOT, criteo_error, criteo_json

PARSE = """
import json, sys
from pathlib import Path
import airflow
from airflow.dag_processing.dagbag import BundleDagBag

bag = BundleDagBag(sys.argv[1], bundle_path=Path(sys.argv[1]), bundle_name="dags-folder")
print(json.dumps({
    "airflow": airflow.__version__,
    "dags": sorted(bag.dags),
    "files": len(bag.dagbag_stats),
    "errors": bag.import_errors,
    "store": bag.dags["criteo_snapshot"].default_args["criteo"]["store"],
}))
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    return locked_environment(tmp_path_factory.mktemp("oldest"), "locks/oldest.txt")


@pytest.fixture
def oldest(python, tmp_path):
    """Runs that Python, and returns the last line that it prints."""
    home = {"AIRFLOW_HOME": str(tmp_path / "home"), "AIRFLOW__CORE__LOAD_EXAMPLES": "False"}

    def call(*args, **variables):
        environment = without_own_settings() | {"PYTHONPATH": ""} | home | variables
        return run(python, *args, cwd=tmp_path, env=environment).rstrip().rpartition("\n")[2]

    return call


def assert_all_dags_load(parsed, project):
    dag_ids = sorted(file.stem for file in project.glob("dags/*.py"))
    assert parsed["airflow"] == pins_in("locks/oldest.txt")["apache-airflow"]
    assert (parsed["dags"], parsed["files"], parsed["errors"]) == (dag_ids, len(dag_ids), {})


@pytest.fixture(scope="module")
def upload(environment, tmp_path_factory):
    folder = tmp_path_factory.mktemp("composer")
    criteo_in(environment, folder, "composer")
    return folder / "dist/composer"


@pytest.mark.slow
def test_composers_dags_and_plugins_each_load_without_the_other(
    oldest, python, upload, clone, tmp_path
):
    assert_all_dags_load(json.loads(oldest("-c", PARSE, upload / "dags")), clone)
    plugins = plugins_in(python, tmp_path, AIRFLOW__CORE__PLUGINS_FOLDER=str(upload / "plugins"))
    assert plugins == [["folder"], {}]


@pytest.mark.slow
def test_composer_gets_every_requirement_but_airflow(upload, clone):
    wanted = tomllib.loads((clone / "pyproject.toml").read_text())["project"]["dependencies"]
    missing = set(map(Requirement, wanted)) ^ set(requirements_in(upload / "requirements.txt"))
    assert [each.name for each in missing] == ["apache-airflow"]


WITHOUT_TENSORFLOW = """
import importlib, pkgutil, sys
import criteo_airflow

sys.modules.update(dict.fromkeys(["tensorflow", "tensorboard", "tf_keras", "official", "cv2"]))
for name in "airflow integrations.gcp lines maintenance pipeline report stages".split():
    package = importlib.import_module(f"criteo_airflow.{name}")
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)

from criteo_airflow.airflow.launcher_checks import check_launcher
from criteo_airflow.errors import CriteoError
from criteo_airflow.settings import Settings

check_launcher(Settings.load({"train": False}))
try:
    check_launcher(Settings.load({}))
except CriteoError as error:
    print(error)
"""


def test_composers_requirements_can_do_without_tensorflow(tmp_path):
    result = criteo_json("composer", "--out", tmp_path, "--without-tensorflow")
    pins = pins_in("locks/dev.txt")
    others = {name: pins[name] for name in pins if not re.match("tensor|tf-|keras|opencv", name)}
    requirements = requirements_in(result["requirements"])
    assert "apache-beam" in {each.name for each in requirements}
    assert not list(unmet(requirements, others))


@pytest.mark.slow
def test_the_tasks_need_no_tensorflow_and_refuse_to_train_locally_without_it(tmp_path):
    variables = without_own_settings() | {"AIRFLOW_HOME": str(tmp_path)}
    said = run(sys.executable, "-c", WITHOUT_TENSORFLOW, cwd=tmp_path, env=variables)
    assert "TensorFlow is not installed" in said


def test_the_composer_layout_overwrites_nothing(tmp_path):
    (tmp_path / "requirements.txt").touch()
    assert "is not empty" in criteo_error("composer", "--out", tmp_path)
    assert "inside the code" in criteo_error("composer", "--out", ROOT / "criteo_airflow/upload")


@pytest.mark.slow
def test_a_git_bundle_runs_up_to_a_model(oldest, clone, tmp_path):
    bundle = {
        "name": "criteo",
        "classpath": "airflow.providers.git.bundles.git.GitDagBundle",
        "kwargs": {"repo_url": str(clone), "tracking_ref": "main"},
    }
    variables = {
        "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST": json.dumps([bundle]),
        "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_STORAGE_PATH": str(tmp_path / "bundles"),
    }
    conf = json.dumps({"store": str(tmp_path / "store"), "days": "0-1", "max_rows_per_day": 300})
    oldest("-m", "airflow", "db", "migrate", **variables)
    test = ["dags", "test", "criteo_snapshot", "--bundle-name", "criteo", "--conf", conf]
    oldest("-m", "airflow", *test, **variables)

    (record,) = RunRecord.all(Store(str(tmp_path / "store")))
    assert (record.state, record.result["eval_rows"]) == ("succeeded", 300)


def test_astro_finds_its_project():
    assert yaml.safe_load((ROOT / ".astro/config.yaml").read_text())["project"]["name"]
    assert (ROOT / "packages.txt").exists()
    assert not {"apache-airflow", "apache-airflow-core"} & pins_in("requirements.txt").keys()
    # requirements.txt is resolved for this Airflow and this Python.
    release = pins_in("locks/oldest.txt")["apache-airflow"].rpartition(".")[0]
    base = rf"^FROM \S+/runtime:{release}-\d+-python-3\.12$"
    assert re.search(base, (ROOT / "Dockerfile").read_text(), re.MULTILINE)


@pytest.mark.slow
def test_astros_dags_use_a_store_on_the_host(oldest, clone):
    image = variables_of(ROOT / "Dockerfile")
    variables = {
        name: value.replace("/usr/local/airflow", str(clone)) for name, value in image.items()
    }
    parsed = json.loads(oldest("-c", PARSE, clone / "dags", **variables))
    assert_all_dags_load(parsed, clone)

    services = yaml.safe_load((ROOT / "docker-compose.override.yml").read_text())["services"]
    for name in ("scheduler", "api-server"):
        assert services[name]["volumes"] == [f"./docker/criteo-store:{parsed['store']}:z"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lock", "version"), [("requirements.txt", "3.12"), ("locks/compose.txt", "3.11")]
)
def test_the_images_locks_can_be_installed_on_arm64(lock, version, tmp_path):
    platform = ["--python-version", version, "--python-platform", "aarch64-manylinux_2_36"]
    install = [find_uv_bin(), "pip", "install", "--dry-run", "--no-deps", "--target", tmp_path]
    run(*install, *platform, "--requirement", ROOT / lock)


@pytest.mark.slow
def test_the_lock_needs_no_compiler_on_macos_14(tmp_path):
    pure_python = ("google-apitools", "promise", "pyspark", "seqeval")  # and without a wheel
    pins = pins_in("locks/dev.txt")
    wanted = [f"{name}=={pins[name]}" for name in pins if name not in pure_python]
    platform = ["--python-version", "3.11", "--python-platform", "aarch64-apple-darwin"]
    install = [find_uv_bin(), "pip", "install", "--dry-run", "--no-deps", "--target", tmp_path]
    variables = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"}
    run(*install, *platform, "--only-binary", ":all:", *wanted, env=variables)
