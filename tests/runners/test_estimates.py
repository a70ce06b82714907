import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from criteo_airflow.errors import CriteoError
from criteo_airflow.manifests.parsed import SHARD_ROWS, ParsedManifest, Shard
from criteo_airflow.manifests.plan import Day, SourceFile, plan_snapshot
from criteo_airflow.manifests.vocabulary import FeatureVocabulary, VocabularyManifest
from criteo_airflow.pipeline import planning
from criteo_airflow.pipeline.jobs import JOBS, outputs_of, run_job
from criteo_airflow.settings import Settings
from criteo_airflow.sources.synthetic import write_days
from criteo_airflow.stages.estimates import Estimate
from criteo_airflow.stages.fetch import fetch_days
from criteo_airflow.stages.sizes import SOURCE_BYTES_PER_ROW, estimate_tokens
from criteo_airflow.storage.files import StoredFile
from criteo_airflow.storage.outputs import Work
from criteo_airflow.storage.store import Store
from tests.runners.running import command
from tests.schemas import logs

# fmt: off
DAY_ROWS = [
    195841983, 199563535, 196792019, 181115208, 152115810, 172548507, 204846845, 200801003,
    193772492, 198424372, 185778055, 153588700, 169003364, 194216520, 194081279, 187154596,
    177984934, 163382602, 142061091, 156534237, 193627464, 192215183, 189747893, 178274637,
]
PUBLISHED_VOCAB_SIZES = [
    39884406, 39043, 17289, 7420, 20263, 3, 7120, 1543, 63, 38532951, 2953546, 403346, 10, 2208,
    11938, 155, 4, 976, 14, 39979771, 25641295, 39664984, 585935, 12972, 108, 36,
]
# fmt: on
SHAPES = {"gzip": (1, ".gz", 78), "parquet": (250, ".parquet", 63)}


def terabyte(store, shape, **more):
    """The plan of the real days: one gzip file each, or 6,000 Parquet parts in all."""
    parts, suffix, row_size = SHAPES[shape]

    def file(day, part):
        size, address = DAY_ROWS[day] * row_size // parts, f"hf://a/day_{day}/{part:064}{suffix}"
        return SourceFile(address=address, size=size, version=f"{day:032}{part:032}")

    days = [Day(number=n, files=[file(n, part) for part in range(parts)]) for n in range(24)]
    given = {"store": str(store), "preset": "model-garden-terabyte", "runner": "dataflow"}
    return plan_snapshot(Settings.load(given | more), days)


def by_stage(plan):
    return {stage["stage"]: stage for stage in Estimate(plan).summary()["stages"]}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_full_set_stays_under_5m_requests_and_4_gb_a_worker(tmp_path, shape):
    estimate = Estimate(terabyte(tmp_path, shape)).summary()
    assert estimate["train_rows"] == pytest.approx(4_195_197_692, abs=6000)
    assert estimate["test_rows"] == 89_137_318
    assert (estimate["train_shards"], estimate["test_shards"]) == (8192, 1024)
    assert 1024 * 1024 < estimate["requests"] < 5_000_000
    assert 26 * 40_000_000 < estimate["worker_memory_bytes"] < 4_000_000_000


def test_vocabulary_sizes_come_close_to_the_published_ones():
    sizes = estimate_tokens(sum(DAY_ROWS), 40_000_000)
    assert sizes == pytest.approx(PUBLISHED_VOCAB_SIZES, rel=0.01)


def a_file(rows):
    path = f"criteo_balanced/{'0' * 16}/train/part-00000-of-08192.tsv"
    return StoredFile(path=path, size=10**9, checksum="0" * 16, rows=rows)


@pytest.mark.slow
def test_the_stages_cut_the_full_set_as_estimated_and_keep_manifests_small(tmp_path, monkeypatch):
    """The real stages plan, and publish, from made-up manifests of the real sizes."""
    monkeypatch.setattr(Store, "sync", lambda *_: None)  # the files that they name do not exist
    plan = terabyte(tmp_path, "gzip")
    store, estimated = plan.store, by_stage(plan)
    columns = {"distinct": [99_999] * 40, "missing": [99_999] * 39, "largest": [999_999] * 13}
    for day, rows in zip(plan.days, DAY_ROWS, strict=True):
        sizes = [min(SHARD_ROWS, rows - at) for at in range(0, rows, SHARD_ROWS)]
        shards = [Shard(file=a_file(size), clicks=4000, **columns) for size in sizes]
        found = {"day": day.number, "sources": day.files, "shards": shards, "rejected": []}
        ParsedManifest(key=day.raw_key, **found).publish(store)
    (vocab,) = outputs_of("vocab", plan)
    assert sum(len(each.tasks) for each in (*vocab.earlier, vocab)) == estimated["vocab"]["tasks"]
    features = [FeatureVocabulary(file=a_file(n), coverage=[]) for n in PUBLISHED_VOCAB_SIZES]
    recipe = {"recipe": "reference", "modulus": 40_000_000, "min_count": 1}
    VocabularyManifest(key=plan.vocabulary.key, features=features, **recipe).publish(store)

    (apply,) = outputs_of("apply", plan)
    assert len(apply.tasks) == estimated["apply"]["tasks"]
    results = [
        apply.result_type.model_construct(
            files=[a_file(task.work.args[-1].rows)],
            split=task.name.partition("-")[0],
            clicks=0,
            unknown=[0] * 26,
        )
        for task in apply.tasks
    ]
    # The test split ends within a shard, whose clicks would be counted from its file.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("criteo_airflow.stages.shuffle.apply._summaries", lambda *_: [])
        apply.manifest(results, Work(rows=apply.rows)).publish(store)
    (reshard,) = outputs_of("reshard", plan)
    assert len(reshard.tasks) == estimated["reshard"]["tasks"]
    names = [
        f"{reshard.folder}/{split}/part-{n:05}-of-{shards:05}.tsv"
        for split, shards in (("train", 8192), ("test", 1024))
        for n in range(shards)
    ]
    files = [a_file(512_109).model_copy(update={"path": name}) for name in names]
    dataset = reshard.manifest([reshard.result_type(files=files, rows=0)], Work())
    dataset.publish(store)

    assert max(store.sizes("").values()) < 2_000_000
    assert len(str(dataset.summary(store))) < 2000, "the largest XCom"
    assert len(terabyte(tmp_path, "parquet").model_dump_json()) < 2_000_000


RUN_A_JOB = """
import re, sys
from pathlib import Path
from criteo_airflow.pipeline.jobs import run_job
from criteo_airflow.manifests.plan import Plan
run_job(sys.argv[1], Plan.model_validate_json(sys.stdin.read()))
print(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
"""


def criteos_days(folder, rows):
    write_days(folder, days=3, rows_per_day=rows)
    return {"recipe": "reference", "max_vocab_size": 10_000_000}


def own_days(folder, rows):
    days = [logs.day_of_logs(n, 2000) for n in range(3)]
    for path in logs.write_days(folder, days).iterdir():
        header, _, body = path.read_bytes().partition(b"\n")
        path.write_bytes(header + b"\n" + body * (rows // 2000))
    return {"schema": json.dumps(yaml.safe_load(logs.SCHEMA)), "history": "site"}


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads peak memory from /proc")
@pytest.mark.parametrize("rows", [20_000, 200_000])
@pytest.mark.parametrize("write", [criteos_days, own_days])
def test_estimates_agree_with_real_runs(tmp_path, gcs_bucket, gcs_proxy, monkeypatch, write, rows):
    given = {"source": str(tmp_path / "days"), "store": gcs_bucket, "workers": 1}
    given |= write(tmp_path / "days", rows)
    # Generated rows do not pack as well as real ones.
    size = next((tmp_path / "days").iterdir()).stat().st_size
    monkeypatch.setitem(SOURCE_BYTES_PER_ROW, ".gz", size / rows)
    estimated = {stage["stage"]: stage for stage in command("plan", **given)["stages"]}
    plan = planning.make_plan(Settings.load(given))
    with gcs_proxy.watching() as traffic:
        fetch_days(plan.settings, plan.days)
    measured = {"download": (len(traffic), traffic.sent, 3)}
    for job in JOBS:
        tasks = sum(len(output.tasks) for output in outputs_of(job, plan))
        with gcs_proxy.watching() as traffic:
            run = [sys.executable, "-c", RUN_A_JOB, job]
            peak = subprocess.check_output(run, input=plan.model_dump_json(), text=True)
        assert 0.5 < 1024 * int(peak) / estimated[job]["memory_bytes"] < 1.1, job
        measured[job] = len(traffic), traffic.sent - traffic.to(r"\.json").sent, tasks
    for job, (requests, size, tasks) in measured.items():
        assert estimated[job]["tasks"] == tasks, job
        assert estimated[job]["requests"] == pytest.approx(requests, rel=0.25), job
        assert estimated[job]["stored_bytes"] == pytest.approx(size, rel=0.4, abs=100_000), job


@pytest.mark.slow
@pytest.mark.parametrize("write", [criteos_days, own_days])
def test_a_large_runs_vocab_rounds_are_counted(tmp_path, gcs_bucket, gcs_proxy, monkeypatch, write):
    monkeypatch.setattr("criteo_airflow.stages.vocab.geometry.TASK_READS", 2)
    given = {"source": str(tmp_path / "days"), "store": gcs_bucket} | write(tmp_path / "days", 2000)
    given["workers"] = 16
    estimated = command("plan", **given)["stages"][2]
    plan = planning.make_plan(Settings.load(given))
    fetch_days(plan.settings, plan.days)
    run_job("rebalance", plan)
    outputs = outputs_of("vocab", plan)
    with gcs_proxy.watching() as traffic:
        run_job("vocab", plan)
    assert outputs[0].earlier
    assert estimated["tasks"] == sum(
        len(own.tasks) for out in outputs for own in (*out.earlier, out)
    )
    assert estimated["requests"] == pytest.approx(len(traffic), rel=0.25)


def test_a_bucket_adds_waiting_and_more_cores_shorten_the_run(tmp_path, gcs_bucket):
    def estimate(store, **more):
        return Estimate(terabyte(store, "parquet", **more)).summary()

    folder, bucket = (
        estimate(store, runner="local", workers=8) for store in (tmp_path, gcs_bucket)
    )
    assert [stage["waiting_seconds"] for stage in folder["stages"][1:]] == [0] * 4
    assert all(stage["waiting_seconds"] > 0 for stage in bucket["stages"])
    for stage in bucket["stages"][1:]:
        computing = stage["wall_seconds"] - stage["waiting_seconds"]
        assert computing == pytest.approx(3600 * stage["cpu_hours"] / 8, rel=0.1)
    few, many = (estimate(gcs_bucket, max_workers=n, download_on_workers=True) for n in (10, 250))
    assert (few["tasks_at_once"], many["tasks_at_once"]) == (20, 500)
    assert many["wall_seconds"] < few["wall_seconds"] / 3 and not many["warnings"]


def test_gzipped_days_and_few_shards_are_named_where_they_cap_a_stage(tmp_path):
    def warnings(shape, **more):
        return Estimate(terabyte(tmp_path, shape, **more)).summary()["warnings"]

    (gzipped,) = warnings("gzip", max_workers=250)
    assert "rebalance can keep about 21 of 500 cores busy" in gzipped and "gzipped" in gzipped
    (shards,) = warnings("parquet", max_workers=250, train_shards=16)
    assert "reshard can keep 16 of 500" in shards and "--train-shards to 500" in shards
    assert warnings("gzip", max_workers=8, train_shards=16) == []
    slow, quick = (by_stage(terabyte(tmp_path, shape, max_workers=250)) for shape in SHAPES)
    assert slow["rebalance"]["wall_seconds"] - 240 > 10 * (quick["rebalance"]["wall_seconds"] - 240)


def test_keeping_few_negatives_spares_apply_little_and_reshard_much(tmp_path):
    whole, fewer = (by_stage(terabyte(tmp_path, "gzip", keep_negatives=n)) for n in (1, 0.1))
    apply, reshard = (
        fewer[job]["cpu_hours"] / whole[job]["cpu_hours"] for job in ("apply", "reshard")
    )
    assert 0.75 < apply < 0.85 and 0.13 < reshard < 0.17


def test_clean_lowers_the_peak(tmp_path):
    kept, freed = (Estimate(terabyte(tmp_path, "gzip", clean=on)).summary() for on in (False, True))
    assert freed["peak_stored_bytes"] < 0.7 * kept["peak_stored_bytes"]
    assert kept["peak_stored_bytes"] == kept["stored_bytes"] == freed["stored_bytes"]


def test_the_command_prints_every_stage_and_writes_nothing(tmp_path):
    result = command("plan", store=tmp_path / "store", train_shards=5)
    assert (result["train_rows"], result["train_shards"]) == (75_000, 5)
    assert [stage["stage"] for stage in result["stages"]] == ["download", *JOBS]
    assert not (tmp_path / "store").exists()


def test_a_source_without_sizes_needs_a_row_limit(tmp_path):
    def estimate(max_rows):
        files = [SourceFile(address=f"https://a/{n}.gz", size=None, version=n) for n in "01"]
        days = [Day(number=n, files=[file], max_rows=max_rows) for n, file in enumerate(files)]
        return Estimate(plan_snapshot(Settings(store=str(tmp_path)), days)).summary()

    assert estimate(1000)["train_rows"] == 1000
    with pytest.raises(CriteoError, match="--max-rows-per-day"):
        estimate(None)
