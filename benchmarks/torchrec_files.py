"""`--preset torchrec-terabyte` beside Parquet, and its files in the real TorchRec's loader."""

import json
import tempfile
from pathlib import Path

import click
import numpy as np

from benchmarks.preprocessing import generate
from benchmarks.timing import CRITEO, PEERS, race, timed
from criteo_airflow import open_dataset
from criteo_airflow.manifests.dataset import SplitName

DAYS = 24


def totals(store: Path, split: SplitName) -> np.ndarray:
    """The rows, and the sums of the labels, the dense features and the ids."""
    batches = open_dataset(store).batches(split)
    return np.sum([[len(b.labels), *(each.sum(dtype=float) for each in b)] for b in batches], 0)


@click.command(help=__doc__)
@click.option("--rows", default=12_000_000)
@click.option("--rounds", default=3)
@click.option("--python", default=".venv-torchrec/bin/python", help="One that has TorchRec.")
def main(rows: int, rounds: int, python: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        source, store = Path(folder, "days"), Path(folder, "store")
        generate(source, DAYS, rows)
        ours = [CRITEO, "preprocess", "--source", source, "--store", store, "--json"]
        ours += ["--preset", "torchrec-terabyte"]
        timed([*ours, "--max-rows-per-day", 1000])  # kernels are compiled once per install
        print(f"{rows:,} rows in {DAYS} days")
        medians = race({"Parquet": [*ours, "--format", "parquet"], "TorchRec": ours}, store, rounds)
        results = {name: json.loads(each.output) for name, each in medians.items()}
        print("  reshard:", {name: each["seconds"]["reshard"] for name, each in results.items()})

        place, sizes = results["TorchRec"]["data_dir"], results["TorchRec"]["vocab_sizes"]
        found = json.loads(timed([python, PEERS / "load_with_torchrec.py", place, sizes]).output)
        np.testing.assert_allclose(found["train"], totals(store, "train"), 1e-12)
        np.testing.assert_allclose(
            np.add(found["val"], found["test"]), totals(store, "test"), 1e-12
        )
        print("  TorchRec read every row:", {name: int(each[0]) for name, each in found.items()})


if __name__ == "__main__":
    main()
