import gzip
import shutil
import subprocess
import sys
import tarfile
from itertools import combinations

import pytest
from click.testing import CliRunner

from criteo_airflow.cli.main import main
from criteo_airflow.manifests.dataset import select_dataset
from criteo_airflow.manifests.model import ModelManifest
from criteo_airflow.pipeline.launch import plan_job
from criteo_airflow.settings import Settings
from criteo_airflow.storage.store import Store
from criteo_airflow.training.comparison import evaluate_split
from tests.report.pages import command, report
from tests.schemas import logs
from tests.support import ROOT, real_data
from tests.training.in_process import train

pytestmark = pytest.mark.slow


def named_model(folder, name, model="dlrm"):
    """Trained in this process, which is quicker. The command then finds it, and names it."""
    store = Store(str(folder))
    manifest = train(store, plan_job(Settings(store=store.url, model=model), None)[0])
    command("train", "--store", folder, "--model", model, "--name", name)
    return manifest


def test_on_a_real_week_the_models_tie_and_a_small_vocabulary_loses(tmp_path):
    store = tmp_path / "store"
    preprocess = ("preprocess", "--source", real_data("kaggle_week"), "--store", store)
    command(*preprocess)
    models = {name: named_model(store, name, name) for name in ("logistic", "dlrm", "dcn_v2")}
    for a, b in combinations(models, 2):
        tie = command("compare", a, b, "--store", store)
        assert tie["auc_difference"] == models[a].metrics.auc - models[b].metrics.auc
        assert tie["auc_interval"][0] < 0 < tie["auc_interval"][1]
        assert tie["verdict"].startswith(f"{a} cannot be told apart from {b}")
    verdict = report(store).result["verdict"]
    assert "The model cannot be told apart from the previous one" in verdict
    assert "It cannot be told apart from the logistic baseline" in verdict

    command(*preprocess, "--max-vocab-size", 20, "--format", "parquet", "--clean")
    named_model(store, "small")
    shutil.rmtree(store / "criteo_balanced")
    loss = command("compare", "small", "dcn_v2", "--store", store)
    assert loss["auc_interval"][1] < 0 and loss["verdict"].startswith("small is worse than dcn_v2")
    verdict = report(store).result["verdict"]
    assert "The model is worse than the previous one" in verdict
    assert "It is worse than the logistic baseline" in verdict


def rows_of(source, store, *flags):
    assert "error" not in command("preprocess", "--source", source, "--store", store, *flags)
    dataset = select_dataset(opened := Store(str(store)))
    return evaluate_split(opened, dataset, lambda batch: 0 * batch.labels, 1)


def test_criteos_test_rows_are_known_again_in_any_format_and_vocabulary(days, tmp_path):
    source, store = shutil.copytree(days[0].parent, tmp_path / "days"), tmp_path / "store"
    first = rows_of(days[0].parent, store, "--format", "tsv")
    for flags in (("parquet", "--history", "C1"), ("tfrecord", "--max-vocab-size", 9)):
        assert rows_of(source, store, "--format", *flags).checksums == first.checksums

    lines = gzip.decompress(days[-1].read_bytes()).splitlines(True)
    others = (own[:1] + other[1:] for own, other in zip(lines, reversed(lines), strict=True))
    (source / days[-1].name).write_bytes(gzip.compress(b"".join(others)))
    assert not rows_of(source, store).has_rows_of(first)


def test_a_schemas_test_rows_are_known_again_with_other_features(tmp_path):
    source = logs.write_days(tmp_path / "days", [logs.day_of_logs(day) for day in range(3)])

    def rows(schema, *flags):
        (tmp_path / "schema.yaml").write_text(schema)
        return rows_of(source, tmp_path / "store", "--schema", tmp_path / "schema.yaml", *flags)

    first = rows(logs.SCHEMA, "--format", "tsv")
    other = logs.SCHEMA.replace(", transform: log1p", "").replace("  site: category\n", "")
    assert rows(other, "--format", "parquet").has_rows_of(first)
    assert not rows(logs.SCHEMA, "--days", "0-1").has_rows_of(first)


@pytest.fixture
def released(tmp_path):
    with tarfile.open(ROOT / "tests/release/format_1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "store"


def test_the_first_releases_models_are_compared_from_their_checkpoints(released):
    command("clean", "--store", released)
    words = ["compare", "first", "cross", "--store", str(released)]
    found = command(*words)
    aucs = {row["name"]: row["auc"] for row in command("status", "--store", released)["models"]}
    assert [each["auc"] for each in found["models"]] == pytest.approx(list(aucs.values()), abs=1e-4)
    shown = CliRunner().invoke(main, words).stdout
    assert f"{found['auc_difference']:+.4f} (" in shown and shown.endswith(f"{found['verdict']}\n")

    of_line = next(each for each in ModelManifest.all(Store(str(released))) if each.comparison)
    refusal = command("compare", "first", of_line.key, "--store", released)["error"]
    assert "not tested on the same rows: first has 600 rows" in refusal

    shutil.rmtree(released / "criteo_balanced")
    assert command(*words) == found
    shutil.rmtree(released / "criteo_evaluations")
    assert "its data set is no longer there" in command(*words)["error"]


def test_stored_evaluations_need_neither_tensorflow_nor_the_kernels(released, tmp_path):
    command(*(compare := ["compare", "first", "cross", "--store", str(released)]))
    draw = ["report", "--store", str(released), "--out", str(tmp_path / "report.html")]
    program = f"""
import sys
from criteo_airflow.cli.main import main
main({compare}, standalone_mode=False)
assert "numba" not in sys.modules
main({draw}, standalone_mode=False)
assert "tensorflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_first_release_day_keeps_its_comparison(released):
    *_, last = ModelManifest.all(Store(str(released)))
    against, serving = last.comparison.against_serving, last.comparison.serving
    assert against.log_loss.value == pytest.approx(last.metrics.log_loss - serving.log_loss)
    assert against.log_loss.low < against.log_loss.value < against.log_loss.high
