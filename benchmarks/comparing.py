"""`criteo evaluate` and `criteo compare`, and their statistics alone beside Polars."""

import sys
import tempfile
from pathlib import Path

import click

from benchmarks.preprocessing import DAYS, generate
from benchmarks.timing import CRITEO, PEERS, race, timed

# Each runs in a process of its own, as a child's peak memory starts at its parent's.
WRITE = """
import sys, pyarrow as pa, pyarrow.parquet as pq
from tests.training.scores import scored
rows, schema = int(sys.argv[2]), pa.schema((x, pa.float32()) for x in ("label", "a", "b"))
with pq.ParquetWriter(sys.argv[1], schema, use_dictionary=["label"], compression="none") as file:
    for n in range(0, rows, 1 << 20):
        a, b = (scored(min(rows - n, 1 << 20), 0.03, 0.99, seed, n) for seed in (1, 2))
        file.write_table(pa.table([*a, b[1]], schema=schema))
"""
OURS = """
import sys, pyarrow.parquet as pq
from criteo_airflow.process import tune_process
from criteo_airflow.training.differences import difference, evaluate
tune_process()
def scored(model):
    file = pq.ParquetFile(sys.argv[1], pre_buffer=False)
    for batch in file.iter_batches(columns=["label", model]):
        yield batch["label"].to_numpy(), batch[model].to_numpy()
found = difference(evaluate(scored("a")), evaluate(scored("b")))
print(f"AUC {found.auc}, log loss {found.log_loss}")
"""


def statistics(folder: Path, rows: int, rounds: int) -> None:
    timed([sys.executable, "-c", WRITE, file := folder / "scores.parquet", rows])
    print(f"Two models' scores of {rows:,} rows to paired intervals")
    contenders = {
        "ours": [sys.executable, "-c", OURS, file],
        "Polars": [sys.executable, PEERS / "compare_with_polars.py", file],
    }
    for name, run in race(contenders, folder / "none", rounds).items():
        print(f"  {name}: {run.output.strip()}")


def commands(folder: Path, rows: int, rounds: int) -> None:
    *_, day = generate(folder / "days", DAYS, DAYS * rows)
    store = ["--store", folder / "store"]
    timed([CRITEO, "preprocess", "--source", day.parent, *store])
    for model in ("dlrm", "dcn_v2"):
        timed([CRITEO, "train", *store, "--model", model, "--name", model])
    evaluate = [CRITEO, "evaluate", *store, "--model", "dlrm", day]
    compare = [CRITEO, "compare", "dlrm", "dcn_v2", *store]
    print(f"{rows:,} test rows, with their evaluations in the store")
    timed(evaluate)
    race({"compare": compare, "evaluate": evaluate}, folder / "none", rounds)
    print("and without")
    afresh = {
        "score": [CRITEO, "score", *evaluate[2:], "--out", folder / "scores.parquet"],
        "evaluate": evaluate,
        "evaluate --by C1": [*evaluate, "--by", "C1"],
        "evaluate --importance": [*evaluate, "--importance"],
        "compare": compare,
    }
    race(afresh, folder / "store" / "criteo_evaluations", rounds)


@click.command(help=__doc__)
@click.option("--scores", default=20_000_000, help="Rows for the statistics. 0 leaves them out.")
@click.option("--rows", default=1_000_000, help="Test rows for the commands. 0 leaves them out.")
@click.option("--rounds", default=3)
def main(scores: int, rows: int, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        if scores:
            statistics(Path(folder), scores, rounds)
        if rows:
            commands(Path(folder), rows, rounds)


if __name__ == "__main__":
    main()
