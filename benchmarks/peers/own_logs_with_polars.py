"""Preprocessing of the rows of own_logs.py as a practised Polars user would write it.

usage: own_logs_with_polars.py OUT_DIR SHARDS DAY_FILE...    (the last file is the test day)

Writes vocabularies and shuffled TSV shards. It holds all rows in memory and checks nothing.
"""

import gzip
import json
import sys
from pathlib import Path

import polars as pl

NUMBERS, LOGS = ["bid", "score", "distance", "price"], ["distance", "price"]


def scan(path: str) -> pl.LazyFrame:
    if path.endswith(".parquet"):
        return pl.scan_parquet(path)
    is_json = path.endswith(".jsonl")
    with (open if is_json else gzip.open)(path, "rt") as file:
        names = json.loads(file.readline()) if is_json else file.readline().strip().split(",")
    # The ids are known to fit, and are quicker as integers than as text.
    categories = {name: pl.UInt64 if name.endswith("_id") else pl.String for name in names}
    schema = {**categories, "clicked": pl.Int8, **dict.fromkeys(NUMBERS, pl.Float32)}
    return pl.scan_ndjson(path, schema=schema) if is_json else pl.scan_csv(path, schema=schema)


def main(out: Path, shards: int, files: list[str]) -> None:
    out.mkdir(parents=True, exist_ok=True)
    days = pl.collect_all(list(map(scan, files)), engine="streaming")
    categories = days[0].columns[1 : -len(NUMBERS)]
    rows, test_rows = pl.concat(days), len(days[-1])
    counted, joined = rows.head(-test_rows).lazy(), rows.lazy()
    vocabs = pl.collect_all(
        counted.group_by(name).len().filter(pl.col("len") >= 2).sort("len", descending=True)
        for name in categories
    )
    for n, (name, vocab) in enumerate(zip(categories, vocabs, strict=True)):
        vocab.select(name).write_csv(out / f"feature_{n}_vocab", include_header=False)
        ids = vocab.select(name).with_row_index(f"id_{n}", 1).lazy()
        joined = joined.join(ids, on=name, how="left", maintain_order="left").drop(name)
    rows = (
        joined.with_columns(pl.col(LOGS).sign() * pl.col(LOGS).abs().log1p())
        .select(
            "clicked",
            pl.col(NUMBERS).fill_null(0),
            pl.col(NUMBERS).is_null().cast(pl.Int8).name.suffix("_missing"),
            pl.col("^id_.*$").fill_null(0),
        )
        .collect(engine="in-memory")  # quicker here than streaming, or `replace_strict`
    )
    train = rows.head(-test_rows).sample(fraction=1.0, shuffle=True, seed=0)
    for split, frame in (("train", train), ("test", rows.tail(test_rows))):
        for n, part in enumerate(frame.iter_slices(-(-len(frame) // shards))):
            part.write_csv(out / f"{split}-{n:05}", separator="\t", include_header=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
