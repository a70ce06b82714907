import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest
from distributed import Client

from criteo_airflow.integrations.dispatch import run_pipeline
from criteo_airflow.runners import task_file
from criteo_airflow.runners.dask import cluster_address
from criteo_airflow.settings.running import RunnerSettings
from criteo_airflow.storage.store import Store
from tests.orchestration.airflow_ui import all_ended, eventually
from tests.runners.running import checksums, command, leftovers, preprocess, words
from tests.sources.servers import flipped
from tests.support import CRITEO

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster():
    """Stands for the user's own, which the command knows only by its address."""
    with cluster_address(RunnerSettings(workers=2)) as address, Client(address) as client:
        yield client


@pytest.fixture
def on_cluster(cluster):
    cluster.wait_for_workers(2)
    return {"runner": "dask", "dask_address": cluster.scheduler.address}


def test_a_command_starts_one_cluster_on_loopback_and_ends_it(source, gcs_bucket, local_checksums):
    flags = words(source=source, store=gcs_bucket, runner="dask", workers=2)
    listening, children, workers = set(), set(), set()
    with subprocess.Popen([CRITEO, "preprocess", *flags], stderr=subprocess.PIPE) as process:
        parent = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                children |= set(parent.children(recursive=True))
                for each in (parent, *children):
                    ports = [c.laddr for c in each.net_connections() if c.status == "LISTEN"]
                    listening |= {port.ip for port in ports}
                    workers |= {each} if ports and each != parent else set()
            time.sleep(0.3)
        assert process.returncode == 0, process.stderr.read()
    assert listening == {"127.0.0.1"}
    assert len(workers) == 2
    assert all_ended(children)
    assert checksums(gcs_bucket) == local_checksums
    assert not leftovers(gcs_bucket)


def test_every_worker_of_a_users_cluster_takes_part(
    cluster, on_cluster, source, tmp_path, local_checksums
):
    def executed():
        return cluster.run(lambda dask_worker: dask_worker.state.executed_count)

    before = executed()
    preprocess(source=source, store=tmp_path, **on_cluster)
    assert checksums(tmp_path) == local_checksums
    assert all(count - before[worker] >= 5 for worker, count in executed().items())
    assert not any(cluster.run(lambda: list(task_file._loaded)).values())


def test_workers_count_in_rounds(on_cluster, in_rounds, source, tmp_path, local_checksums):
    preprocess(source=source, store=tmp_path, history="C1", **on_cluster)
    assert list(tmp_path.glob("criteo_tallies/*/receipts"))
    assert checksums(tmp_path)[-26:] == local_checksums[-26:]


def test_workers_download(on_cluster, site, tmp_path, local_checksums, monkeypatch):
    monkeypatch.setattr("criteo_airflow.stages.fetch.make_copy", None)  # in this process only
    monkeypatch.setenv("CRITEO_DOWNLOAD_ON_WORKERS", "true")
    assert "error" not in preprocess(source=site.source, store=tmp_path, **on_cluster)
    assert len(site.downloads()) == 4
    assert checksums(tmp_path) == local_checksums


@pytest.mark.parametrize("secret", ["http://me:s3cret@{}", "http://{}?key=s3cret"])
def test_a_sources_secret_is_never_given_to_workers(
    on_cluster, site, secret, tmp_path, monkeypatch
):
    monkeypatch.setenv("CRITEO_DOWNLOAD_ON_WORKERS", "true")
    address = secret.format(site.source.removeprefix("http://"))
    error = preprocess(source=address, store=tmp_path, **on_cluster)["error"]
    assert "Leave out --download-on-workers" in error and not site.downloads()
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"s3cret" not in stored + error.encode()


def test_workers_verify_and_find_what_this_process_would(on_cluster, source, tmp_path, monkeypatch):
    def verified():
        here = command("verify", store=tmp_path)
        with monkeypatch.context() as patch:  # no file is opened in this process
            patch.setattr(Store, "open", None)
            assert command("verify", store=tmp_path, **on_cluster) == here
        assert not leftovers(tmp_path)
        return here

    preprocess(source=source, store=tmp_path, train_shards=3)
    preprocess(source=source, store=tmp_path, format="torchrec")
    assert verified()["rows"] == 2 * 800
    first, second, _ = sorted(tmp_path.glob("criteo_balanced/*/train/part-*"))
    (stray := first.with_name("part-stray")).touch()
    assert "part-stray is not in the manifest" in verified()["error"]
    stray.unlink()
    for path in (first, next(tmp_path.glob("criteo_tallies/*/feature_9"))):
        path.write_bytes(flipped(path.read_bytes()))
    assert verified()["error"].count("does not have the checksum") == 2
    second.unlink()
    assert f"{second.name} is missing" in verified()["error"]


def test_a_bad_row_gets_the_local_runners_message(on_cluster, bad_source, tmp_path, local_error):
    assert preprocess(source=bad_source, store=tmp_path, **on_cluster) == {"error": local_error}


def test_a_damaged_shard_is_rebuilt(on_cluster, source, tmp_path, local_checksums):
    """The command starts again only if the worker's error keeps its type."""
    preprocess(source=source, store=tmp_path, seed=1)
    shard = next(tmp_path.glob("criteo_raw_sharded/*/*.shard"))
    shard.write_bytes(bytes(shard.stat().st_size))
    preprocess(source=source, store=tmp_path, **on_cluster)
    assert checksums(tmp_path) == local_checksums


def held_task(folder, name):
    """It notes its process, and ends once there is a file named go."""
    Path(folder, f"{name}.started-{psutil.Process().pid}").touch()
    eventually(Path(folder, "go").exists)
    Path(folder, f"{name}.done").touch()


def test_a_job_finishes_after_a_worker_is_killed(on_cluster, tmp_path):
    tasks = {str(n): partial(held_task, tmp_path, n) for n in range(6)}
    settings = RunnerSettings(**on_cluster)
    with ThreadPoolExecutor() as threads:
        store = Store(str(tmp_path))
        job = threads.submit(run_pipeline, "held", [tasks], settings, store)
        try:
            started = eventually(lambda: job.done() or next(tmp_path.glob("*.started-*"), None))
            assert not job.done(), job.result()
            psutil.Process(int(started.name.rpartition("-")[2])).kill()
        finally:
            (tmp_path / "go").touch()
        job.result()
    assert len(list(tmp_path.glob("*.done"))) == 6
    assert len(list(tmp_path.glob(f"{started.stem}.started-*"))) == 2


def test_a_missing_scheduler_is_found_before_any_download(tmp_path, monkeypatch):
    monkeypatch.setattr("criteo_airflow.runners.dask.CONNECT_SECONDS", 0.3)
    result = preprocess(store=tmp_path, runner="dask", dask_address="tcp://127.0.0.1:9")
    assert "No Dask scheduler answers at tcp://127.0.0.1:9" in result["error"]
    assert not (tmp_path / "criteo_raw").exists()
