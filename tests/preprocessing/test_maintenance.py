"""What `verify --repair` and `clean` keep, and what heals after a power cut."""

import json
import os
import shutil
import time

import pytest

from criteo_airflow.manifests.runs import RunRecord
from criteo_airflow.storage import leases
from criteo_airflow.storage.store import Store
from tests import obvious
from tests.sources.servers import flipped

MODEL = "criteo_models/0123456789abcdef"


def age(folder, hours):
    for path in folder.rglob("*"):
        os.utime(path, (time.time() - hours * 3600,) * 2)


def contents(folder):
    return sorted(path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("damaged", ["*.shard", "manifest.json"])
def test_repair_and_clean_keep_the_last_copy_of_a_day(damaged, preprocess, command, source, store):
    preprocess()
    shutil.rmtree(source)
    command("clean", store=store)
    path = next(store.glob(f"criteo_raw_sharded/*/{damaged}"))
    path.write_bytes(flipped(path.read_bytes())[:-1])
    before = contents(store / "criteo_raw_sharded")

    assert len(command("verify", store=store, repair=True)["removed"]) == 1
    age(store, hours=100)
    command("clean", store=store)

    assert contents(store / "criteo_raw_sharded") == before


def test_clean_keeps_what_is_left_of_a_repaired_vocabulary(preprocess, command, store):
    preprocess()
    next(store.glob("criteo_vocab/*/*/feature_3_vocab")).write_text("1\n")
    command("verify", store=store, repair=True)
    age(store, hours=100)
    command("clean", store=store)
    assert len(list(store.glob("criteo_vocab/*/*/feature_*_vocab"))) == 25


def leave_checkpoint(store, attempt, step):
    path = f"{MODEL}/{attempt}/checkpoint/step-{step}.bin"
    Store(str(store)).write(path, b"weights")
    record = {"position": {"step": step}, "file": {"path": path}}
    (store / path).with_name("checkpoint.json").write_text(json.dumps(record))


def test_clean_keeps_the_checkpoint_that_training_would_resume_from(command, store):
    for attempt, step in [("aaaaaaaa", 9), ("bbbbbbbb", 100), ("cccccccc", 20)]:
        leave_checkpoint(store, attempt, step)
    age(store, hours=1000)
    command("clean", store=store)
    assert os.listdir(store / MODEL) == ["bbbbbbbb"]  # noqa: PTH208


def test_clean_spares_a_command_however_long_it_has_run(preprocess, command, store, monkeypatch):
    from criteo_airflow.pipeline import jobs

    run_job, freed = jobs.run_job, []

    def clean_first(job, plan):
        for root in store.glob("criteo*"):
            age(root, hours=48)
        freed.append(command("clean", store=store)["freed_bytes"])
        return run_job(job, plan)

    monkeypatch.setattr(jobs, "run_job", clean_first)
    assert preprocess()["train_rows"] == 400
    assert freed == [0] * 4
    assert not leases.alive(Store(str(store)))


def test_clean_spares_a_dag_run_until_its_lease_runs_out(command, source, store):
    from criteo_airflow.pipeline.jobs import run_job
    from criteo_airflow.pipeline.planning import make_plan
    from criteo_airflow.settings import Settings
    from criteo_airflow.stages.fetch import fetch_days

    plan = make_plan(Settings.load({"source": str(source), "store": str(store)}))
    fetch_days(plan.settings, plan.days)
    run_job("rebalance", plan)
    run = RunRecord(id="1", dag_id="", dag_run_id="", last_step="clean")
    plan.write(plan.store, run.plan_path)
    leases.renew(plan.store, run.id, run.lease(48 * 3600))

    age(store, hours=47)
    assert command("clean", store=store)["freed_bytes"] == 0
    age(store, hours=49)
    assert command("clean", store=store)["freed"].keys() == {"criteo_raw", "criteo_raw_sharded"}
    assert not list(store.glob("leases/*.json"))


@pytest.mark.parametrize("leftover", [lambda text: b"", lambda text: bytes(len(text))])
@pytest.mark.parametrize("lost", ["records", "everything"])
def test_what_a_power_cut_leaves_heals_by_running_again(lost, leftover, preprocess, store):
    expected = obvious.output_bytes(preprocess())
    for path in filter(os.path.isfile, store.rglob("*")):
        if lost == "everything" or path.suffix == ".json" or path.name == "latest":
            path.write_bytes(leftover(path.read_bytes()))
    assert obvious.output_bytes(preprocess()) == expected


def test_a_task_result_does_not_vouch_for_a_file_that_never_reached_the_disk(preprocess, store):
    result = preprocess()
    expected = obvious.output_bytes(result)
    next(store.glob("criteo_balanced/*/manifest.json")).unlink()
    shard = obvious.output_files(result, "train")[0]
    shard.write_bytes(bytes(shard.stat().st_size))
    assert obvious.output_bytes(preprocess()) == expected


def test_repair_gets_past_records_that_are_cut_short(preprocess, command, store):
    expected = obvious.output_bytes(preprocess())
    for path in [*store.rglob("*.json"), *store.glob("pointers/*/*")]:
        path.write_bytes(path.read_bytes()[:10])

    assert "verify --repair" in preprocess()["error"]
    assert "is empty or damaged" in command("verify", store=store)["error"]
    assert command("verify", store=store, repair=True)["removed"]
    assert obvious.output_bytes(preprocess()) == expected
    assert command("verify", store=store)["removed"] == []


def test_a_data_set_is_on_the_disk_before_its_manifest_appears(preprocess, store, monkeypatch):
    fsync, early = os.fsync, set()

    def note(descriptor):
        fsync(descriptor)
        if not any(store.glob("criteo_balanced/*/manifest.json")):
            early.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", note)
    preprocess()
    lasting = ("criteo_balanced/*/*/part-*", "criteo_vocab/*/*/feature_*", "criteo_b*/*/manifest*")
    assert {path.stat().st_ino for each in lasting for path in store.glob(each)} <= early


@pytest.mark.parametrize("name", ["preprocess", "train", "status", "verify", "clean"])
@pytest.mark.parametrize("path", ["file", "file/store", "x" * 300, "/proc/store"])
def test_an_impossible_store_gets_a_plain_message(name, path, command, source, tmp_path):
    (tmp_path / "file").touch()
    flags = {"source": source} if name == "preprocess" else {}
    error = command(name, store=tmp_path / path, **flags)["error"]
    assert "Errno" not in error
    assert str(tmp_path / path) in error
