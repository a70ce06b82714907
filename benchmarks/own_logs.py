"""Writes days of made-up logs with words, 20-digit ids and floats, and their schema.

usage: own_logs.py FOLDER DAYS ROWS_PER_DAY USERS csv.gz|jsonl|parquet [--narrow]

Rows have 24 features, about as many as Avazu's. Narrow ones lack twelve of those with few values.
"""

import io
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from isal import igzip
from numpy.typing import NDArray

BLOCK_ROWS = 500_000
WORDS = {"site": 30_000, "city": 5_000, "device": 300, "slot": 12, "query": 400_000}
IDS = {"ad_id": 200_000, "campaign_id": 8_000}
SMALL_COUNTS = (3, 5, 5, 8, 10, 26, 36, 70, 170, 430, 2_600, 8_000)
NUMBERS = {"bid": "", "score": "", "distance": ", transform: log1p", "price": ", transform: log1p"}


def words(count: int) -> pl.Series:
    random = np.random.default_rng(count)
    syllables = np.array([a + b for a in "bcdfghklmnprstvz" for b in "aeiouäé"])
    parts = zip(random.choice(syllables, (count, 6)), random.integers(2, 7, count), strict=True)
    return pl.Series(["".join(each[:length]) for each, length in parts])


def ids(numbers: NDArray[np.int64]) -> NDArray[np.uint64]:
    mixed = (numbers + 1).astype(np.uint64) * np.uint64(0x9E37_79B9_7F4A_7C15)
    return mixed % np.uint64(2**64 - 10**19) + np.uint64(10**19)


def block(seed: list[int], rows: int, users: int, texts: dict[str, pl.Series]) -> pl.DataFrame:
    random = np.random.default_rng(seed)
    # Frequencies fall with the rank, as in real logs. Users are even, so nearly all get an id.
    ranks = {
        name: (count ** random.random(rows)).astype(np.int64) - 1
        for name, count in ({name: len(each) for name, each in texts.items()} | IDS).items()
    }
    score = random.normal(size=rows).round(4)
    logit = score / 2 + sum(np.sin(rank * 1.7) for rank in ranks.values()) / 2 - 3
    price = random.lognormal(3, 1, rows).round(2)
    return pl.DataFrame(
        {
            "clicked": (random.logistic(size=rows) < logit).astype(np.int8),
            **{name: texts[name].gather(ranks[name]) for name in texts},
            "user_id": ids(random.integers(0, users, rows)),
            **{name: ids(ranks[name]) for name in IDS},
            "bid": random.exponential(0.5, rows).round(3),
            "score": score,
            "distance": random.exponential(40, rows).round(1),
            "price": np.where(random.random(rows) < 0.2, np.nan, price),
        },
        nan_to_null=True,
    )


def write(path: Path, frames: Iterator[pl.DataFrame]) -> None:
    if path.suffix == ".parquet":
        pl.concat(frames).write_parquet(path)
    elif path.suffix == ".jsonl":
        pl.concat(frames).write_ndjson(path)
    else:
        with igzip.open(path, "wb") as file:
            for n, frame in enumerate(frames):
                frame.write_csv(text := io.BytesIO(), include_header=not n)
                file.write(text.getbuffer())


def main(folder: Path, days: int, rows: int, users: int, form: str, is_narrow: bool) -> None:
    (folder / "days").mkdir(parents=True)
    small = {} if is_narrow else {f"kind_{n}": count for n, count in enumerate(SMALL_COUNTS)}
    texts = {name: words(count) for name, count in (WORDS | small).items()}
    features = [f"  {name}: category\n" for name in (*texts, "user_id", *IDS)]
    features += [f"  {name}: {{type: number{options}}}\n" for name, options in NUMBERS.items()]
    (folder / "schema.yaml").write_text("label: clicked\nfeatures:\n" + "".join(features))
    for day in range(days):
        starts = range(0, rows, BLOCK_ROWS)
        frames = (block([day, at], min(BLOCK_ROWS, rows - at), users, texts) for at in starts)
        write(folder / f"days/day_{day}.{form}", frames)


if __name__ == "__main__":
    days, rows, users = map(int, sys.argv[2:5])
    main(Path(sys.argv[1]), days, rows, users, sys.argv[5], "--narrow" in sys.argv)
