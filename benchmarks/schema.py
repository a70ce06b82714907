"""`criteo preprocess --schema` beside Polars, on logs with words, long ids and floats."""

import json
import sys
import tempfile
from pathlib import Path

import click

from benchmarks.timing import CRITEO, PEERS, Command, race, timed

DAYS, SHARDS = 4, 16
FORMS = ("csv.gz", "jsonl", "parquet")


def generate(folder: Path, rows: int, users: int, form: str = FORMS[0], *flags: str) -> Command:
    """Returns the flags that name the rows and their schema."""
    program = Path(__file__).with_name("own_logs.py")
    timed([sys.executable, program, folder, DAYS, rows // DAYS, users, form, *flags])
    return ["--source", folder / "days", "--schema", folder / "schema.yaml"]


@click.command(help=__doc__)
@click.option("--rows", default=10_000_000)
@click.option("--users", default=3_000_000, help="The distinct values of the largest column.")
@click.option("--rounds", default=3)
@click.option("--form", default=FORMS[0], type=click.Choice(FORMS))
@click.option("--narrow", is_flag=True, help="12 features instead of 24.")
@click.option("--alone", is_flag=True, help="For sizes that Polars cannot hold in memory.")
def main(rows: int, users: int, rounds: int, form: str, narrow: bool, alone: bool) -> None:
    with tempfile.TemporaryDirectory() as folder:
        logs, out = Path(folder, "logs"), Path(folder, "out")
        flags = generate(logs, rows, users, form, *["--narrow"] * narrow)
        ours = [CRITEO, "preprocess", *flags, "--store", out, "--json"]
        ours += ["--train-shards", SHARDS]
        timed([*ours, "--max-rows-per-day", 200_000])  # kernels are compiled once per install
        commands: dict[str, Command] = {"criteo preprocess": ours}
        if not alone:
            peer = PEERS / "own_logs_with_polars.py"
            commands["Polars"] = [sys.executable, peer, out, SHARDS, *sorted(logs.glob("days/*"))]
        print(f"{rows:,} rows in {DAYS} days of {form} to shuffled TSV")
        result = json.loads(race(commands, out, rounds)["criteo preprocess"].output)
        print("  seconds per stage:", result["seconds"])
        print("  ids per feature:", result["vocab_sizes"])


if __name__ == "__main__":
    main()
