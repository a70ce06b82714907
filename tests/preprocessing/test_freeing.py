"""--clean deletes intermediates between the jobs."""

import shutil
from types import SimpleNamespace

import pytest

from criteo_airflow.errors import CriteoError
from criteo_airflow.manifests.runs import RunRecord
from criteo_airflow.pipeline import jobs
from criteo_airflow.pipeline.planning import make_plan
from criteo_airflow.settings import Settings
from criteo_airflow.stages.sizes import peak_bytes
from criteo_airflow.storage import leases
from criteo_airflow.storage.store import Store
from tests import obvious
from tests.schemas import logs

RAW, PARSED, SLICES = "criteo_raw", "criteo_raw_sharded", "criteo"
# These are copied into the store, as a remote source's are.
GENERATED = {"source": "generated", "days": "0-2"}


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def held(store):
    return {root for root in (RAW, PARSED, SLICES) if size_of(store / root)}


def after_each_job(monkeypatch, then):
    run_job = jobs.run_job

    def run(job, plan):
        note = run_job(job, plan)
        then(job)
        return note

    monkeypatch.setattr(jobs, "run_job", run)


def test_the_peak_is_that_of_the_formula(preprocess, store, tmp_path, monkeypatch):
    kept = tmp_path / "kept"
    expected = obvious.output_bytes(preprocess(**GENERATED, store=kept))
    counts = size_of(kept / "criteo_tallies") + size_of(kept / "criteo_vocab")
    raw, parsed, slices, output = (
        size_of(kept / n) for n in (RAW, PARSED, SLICES, "criteo_balanced")
    )
    sizes, remove = [], Store.remove

    def measure_first(self, *paths):
        sizes.append(size_of(store))  # it has only grown since the last deletion
        remove(self, *paths)

    monkeypatch.setattr(Store, "remove", measure_first)
    result = preprocess(**GENERATED, clean=True)

    stages = raw, parsed, counts, slices, output
    assert max(sizes) == pytest.approx(peak_bytes(*stages, clean=True), rel=0.02)
    assert size_of(kept) == pytest.approx(peak_bytes(*stages, clean=False), rel=0.02)
    assert max(sizes) < 0.7 * size_of(kept)
    assert obvious.output_bytes(result) == expected
    assert not held(store) and result["cleaned"]["freed"].keys() == {SLICES}


def test_days_from_a_time_column_are_freed_too(preprocess, store, tmp_path, monkeypatch):
    source = logs.write_csv(tmp_path / "clicks.csv", logs.day_of_logs(0) + logs.day_of_logs(1))
    (schema := tmp_path / "schema.yaml").write_text(logs.SCHEMA)
    seen = []
    after_each_job(monkeypatch, lambda _: seen.append(held(store)))
    first = preprocess(source=source, schema=schema, history="site", clean=True)
    assert seen == [{PARSED}, {PARSED}, {SLICES}, {SLICES}]
    assert preprocess(source=source, schema=schema, history="site")["dataset"] == first["dataset"]
    assert not held(store)


@pytest.mark.parametrize("root", [RAW, PARSED])
def test_a_run_that_dies_while_deleting_finishes_with_the_same_bytes(
    root, preprocess, store, tmp_path, monkeypatch
):
    expected, remove = obvious.output_bytes(preprocess(store=tmp_path / "kept")), Store.remove

    def die_halfway(self, *paths):
        folders = [path for path in paths if path.startswith(f"{root}/") and path.count("/") == 1]
        remove(self, *(folders[:1] or paths))
        if folders:
            raise CriteoError("Killed.")

    with monkeypatch.context() as patch:
        patch.setattr(Store, "remove", die_halfway)
        patch.setattr(leases, "release", lambda *_: None)
        assert preprocess(clean=True) == {"error": "Killed."}
    assert leases.alive(Store(str(store)))
    seen = []
    after_each_job(monkeypatch, lambda _: seen.append(held(store)))
    assert obvious.output_bytes(preprocess(clean=True)) == expected
    assert seen[2:] == [{SLICES}] * 2


@pytest.mark.parametrize(("clean", "spared"), [(False, {RAW, PARSED}), (True, {PARSED})])
def test_what_another_run_needs_stays(clean, spared, preprocess, source, store):
    plan = make_plan(Settings(source=str(source), store=str(store), seed=9, clean=clean))
    other = RunRecord(id="1", dag_id="", dag_run_id="", last_step="clean")
    plan.write(plan.store, other.plan_path)
    leases.renew(plan.store, other.id, other.lease(3600))
    preprocess(clean=True)
    assert held(store) == spared


def test_a_run_goes_on_if_its_twin_finishes_first_and_frees_its_input(
    preprocess, store, tmp_path, monkeypatch
):
    from criteo_airflow.integrations import dispatch

    expected, run = obvious.output_bytes(preprocess(store=tmp_path / "kept")), dispatch.run_pipeline

    def after_the_twin(job, *rest):
        if job == "apply":
            monkeypatch.setattr(dispatch, "run_pipeline", run)
            preprocess(clean=True)
        run(job, *rest)

    monkeypatch.setattr(dispatch, "run_pipeline", after_the_twin)
    monkeypatch.setattr("criteo_airflow.pipeline.commands.ATTEMPTS", 1)  # as in a DAG
    assert obvious.output_bytes(preprocess(clean=True)) == expected


def test_the_last_copy_of_a_day_stays(preprocess, source, store, monkeypatch):
    after_each_job(monkeypatch, lambda _: (source / "day_1").unlink(missing_ok=True))
    preprocess(clean=True)
    assert len(list(store.glob(f"{PARSED}/*/manifest.json"))) == 1


def test_a_disk_that_holds_only_the_peak_is_enough_also_after_a_stop(
    preprocess, store, tmp_path, monkeypatch
):
    preprocess(**GENERATED, store=tmp_path / "kept")
    disk = int(0.8 * size_of(tmp_path / "kept"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=disk - size_of(store)))
    assert "--clean" in preprocess(**GENERATED)["error"]

    def stop(job):
        if job == "vocab":
            raise CriteoError("Stopped.")

    with monkeypatch.context() as patch:
        after_each_job(patch, stop)
        assert preprocess(**GENERATED, clean=True) == {"error": "Stopped."}
    assert "error" not in preprocess(**GENERATED, clean=True)
