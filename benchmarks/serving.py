"""`criteo serve` on loopback beside its SavedModel called in this process, and under load."""

import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click
import numpy as np
import psutil
import pyarrow as pa
import requests
from numpy.typing import NDArray
from pyarrow import csv

from benchmarks.preprocessing import generate
from benchmarks.timing import CRITEO, timed
from criteo_airflow.client import Client, Payload, from_csv, to_csv, to_json
from criteo_airflow.schema import COLUMN_NAMES, DENSE_NAMES, HASH_NAMES
from criteo_airflow.serving.endpoints import HttpEndpoint
from criteo_airflow.serving.following import POLL_SECONDS
from criteo_airflow.serving.protocol import CSV, MODEL_HEADER
from criteo_airflow.serving.scorer import BATCH_SIZE
from tests.serving.servers import serving, stalled_upload

CLIENTS, REQUESTS_PER_CLIENT, ROWS_PER_REQUEST = 16, 25, 20
TOLERANCE = 1e-6
STALLED_UPLOADS = 150
ROOM_BYTES = 400e6  # under the cap, beside a second model

Call = Callable[[], Any]


def read_table(day: Path) -> pa.Table:
    kinds = dict.fromkeys(DENSE_NAMES, pa.int64()) | dict.fromkeys(HASH_NAMES, pa.string())
    return csv.read_csv(
        day,
        csv.ReadOptions(column_names=COLUMN_NAMES),
        csv.ParseOptions(delimiter="\t"),
        csv.ConvertOptions(column_types=kinds),
    )


def in_process(model: Any, rows: pa.Table, *, parsed: bool) -> Call:
    """The model alone: its tensors are made beforehand, in the batches that the server uses."""
    import tensorflow as tf

    dense = np.stack([rows[name].fill_null(0) for name in DENSE_NAMES], axis=1)
    hashes = np.stack([rows[name] for name in HASH_NAMES], axis=1)
    if parsed:
        hashes = np.vectorize(lambda text: int(text or "0", 16))(hashes)
    signature = model.signatures["parsed" if parsed else "serving_default"]
    batches = [
        {"counts": tf.constant(dense[part]), "hashes": tf.constant(hashes[part])}
        for part in (slice(n, n + BATCH_SIZE) for n in range(0, len(rows), BATCH_SIZE))
    ]
    return lambda: np.concatenate([signature(**batch)["probability"] for batch in batches])


def posted(url: str, payload: Payload) -> Call:
    return lambda: HttpEndpoint(url)(payload, CSV)


def alternate(calls: Mapping[str, Call], rounds: int) -> dict[str, NDArray[np.float64]]:
    """Each call's seconds, after a first call that is not counted."""
    seconds, listed = np.empty((len(calls), rounds + 1)), list(calls.values())
    random = np.random.default_rng(0)
    for repeat in range(rounds + 1):
        # Shuffled, as a call is quicker right after one that has woken the same threads.
        for n in random.permutation(len(listed)):
            began = time.perf_counter()
            listed[n]()
            seconds[n, repeat] = time.perf_counter() - began
    return dict(zip(calls, seconds[:, 1:], strict=True))


def crowd(url: str, rows: pa.Table, expected: NDArray[np.float32]) -> None:
    starts = np.arange(CLIENTS * REQUESTS_PER_CLIENT) * ROWS_PER_REQUEST % len(rows)
    payloads = [to_csv(rows.slice(start, ROWS_PER_REQUEST)) for start in starts]
    began = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as clients:
        replies = list(clients.map(lambda payload: posted(url, payload)(), payloads))
    seconds = time.perf_counter() - began
    wrong = sum(
        not np.allclose(from_csv(reply), expected[start : start + ROWS_PER_REQUEST], 0, TOLERANCE)
        for start, reply in zip(starts, replies, strict=True)
    )
    print(
        f"{CLIENTS} clients at once, {ROWS_PER_REQUEST} rows a request: "
        f"{len(replies) / seconds:,.0f} requests/s, {wrong} of {len(replies)} answers wrong"
    )
    if wrong:
        raise SystemExit("The server mixed up answers.")


def through_swaps(folder: Path, rows: int, swaps: int) -> None:
    """Clients and stalled uploads, while a line is rolled back and forth under a memory cap."""
    source, store = folder / "line", ["--store", folder / "store"]
    body = to_csv(read_table(generate(source, 2, 10 * rows)[-1])[:ROWS_PER_REQUEST]).body
    made = timed([CRITEO, "backfill", "--source", source, *store, "--embedding-dim", 256, "--json"])
    last = Path(json.loads(made.output)["days"][-1]["model_dir"])
    model_bytes = sum(file.stat().st_size for file in last.glob("variables/*"))
    flags, is_over = [*store, "--line", "main", "--port", 0], threading.Event()

    def client() -> list[tuple[float, int, str, bytes]]:
        replies = []
        with requests.Session() as session:
            while not is_over.is_set():
                reply = session.post(f"{url}/invocations", body, headers={"Content-Type": CSV})
                seconds, model = reply.elapsed.total_seconds(), reply.headers[MODEL_HEADER]
                replies.append((seconds, reply.status_code, model, reply.content))
        return replies

    def show_memory(when: str) -> None:
        print(f"  {when:44} {server.memory_info().rss / 1e6:6,.0f} MB", flush=True)

    with (
        serving(*flags, log=subprocess.DEVNULL) as (process, url),
        ThreadPoolExecutor(4) as pool,
        ExitStack() as stack,
    ):
        stack.callback(is_over.set)
        server = psutil.Process(process.pid)
        cap = int(server.memory_info().data + model_bytes + ROOM_BYTES)
        server.rlimit(psutil.RLIMIT_DATA, (cap, cap))
        print(f"A model of {model_bytes / 1e6:,.0f} MB, {ROOM_BYTES / 1e6:.0f} MB more to spare")
        show_memory("ready")
        clients = [pool.submit(client) for _ in range(4)]
        for day in np.arange(swaps) % 2:
            with ExitStack() as uploads:
                for _ in range(STALLED_UPLOADS):
                    uploads.enter_context(stalled_upload(url))
                show_memory(f"with {STALLED_UPLOADS} stalled uploads")
                timed([CRITEO, "rollback", *store, "--to-day", day])
                began = time.perf_counter()
                while (model := requests.get(f"{url}/model").json())["day"] != day:
                    if model["problem"]:
                        raise SystemExit(model["problem"])
                    time.sleep(0.1)
                seconds = time.perf_counter() - began
            time.sleep(3 * POLL_SECONDS)
            show_memory(f"after a swap that came in {seconds:.1f} s")
    times, statuses, *answers = zip(*(r for each in clients for r in each.result()), strict=True)
    failed = len(statuses) - statuses.count(200)
    mixed = len(set(zip(*answers, strict=True))) - len(set(answers[0]))
    p50, p99, worst = 1000 * np.percentile(times, [50, 99, 100])
    print(
        f"  {len(times):,} requests, {failed} failed, {mixed} mixed. "
        f"p50 {p50:.1f} ms, p99 {p99:.1f} ms, worst {worst:.0f} ms"
    )
    if failed or mixed:
        raise SystemExit("The swaps were not clean.")


@click.command()
@click.option("--rows", default=20_000, help="Rows in a large request.")
@click.option("--rounds", default=15, help="Large requests of each kind.")
@click.option("--calls", default=1000, help="One-row requests of each kind.")
@click.option("--swaps", default=4, help="Rollbacks under load.")
@click.option("--swaps-only", is_flag=True)
def main(rows: int, rounds: int, calls: int, swaps: int, swaps_only: bool) -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with tempfile.TemporaryDirectory(prefix="criteo-bench-") as scratch:
        through_swaps(Path(scratch, "swaps"), rows, swaps)
        if swaps_only:
            return
        source, store = Path(scratch, "days"), Path(scratch, "store")
        table = read_table(generate(source, 4, 4 * rows)[-1])
        timed([CRITEO, "preprocess", "--source", source, "--store", store])
        trained = timed([CRITEO, "train", "--store", store, "--batch-size", 1024, "--json"])
        model_dir = json.loads(trained.output)["model_dir"]
        with serving("--model", model_dir, "--port", 0, log=subprocess.DEVNULL) as (_, url):
            import tensorflow as tf

            model = tf.saved_model.load(model_dir)

            def contenders(part: pa.Table) -> dict[str, Call]:
                return {
                    "in-process, parsed": in_process(model, part, parsed=True),
                    "in-process, strings": in_process(model, part, parsed=False),
                    "server, CSV": posted(url, to_csv(part)),
                    "server, JSON": posted(url, to_json(part)),
                    "client and server, CSV": lambda: Client(url).score(part),
                }

            print(f"DLRM, one row, {calls:,} calls")
            for name, seconds in alternate(contenders(table[:1]), calls).items():
                p50, p99 = 1000 * np.percentile(seconds, [50, 99])
                print(f"  {name:24} p50 {p50:6.2f} ms  p99 {p99:6.2f} ms", flush=True)

            print(f"{rows:,} rows a request, median of {rounds}")
            large = contenders(table)
            rates = {
                name: rows / np.median(each) for name, each in alternate(large, rounds).items()
            }
            for name, rate in rates.items():
                print(f"  {name:24} {rate:9,.0f} rows/s  {rate / rates['in-process, parsed']:.2f}x")
            crowd(url, table, large["in-process, parsed"]())


if __name__ == "__main__":
    main()
