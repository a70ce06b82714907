"""DeLong's interval and the paired interval of the log loss, as a Polars user would write them.

Usage: FILE, a Parquet file with the columns label, a and b.
"""

import sys

import polars as pl

label = pl.col("label")
others = pl.len() - pl.len().over("label")


def placement(model: str) -> pl.Expr:
    """The share of the other label's rows that score lower."""
    return (pl.col(model).rank() - pl.col(model).rank().over("label")) / others


def loss(model: str) -> pl.Expr:
    score = pl.col(model).cast(pl.Float64)
    return -pl.when(label == 1).then(score).otherwise(1 - score).log()


rows = pl.scan_parquet(sys.argv[1]).select(
    label, auc=placement("a") - placement("b"), loss=loss("a") - loss("b")
)
clicks, rest = (pl.col("auc").filter(label == each) for each in (1, 0))
found = rows.select(
    auc=clicks.mean(),
    auc_margin=1.96 * (clicks.var() / clicks.len() + rest.var() / rest.len()).sqrt(),
    loss=pl.col("loss").mean(),
    loss_margin=1.96 * (pl.col("loss").var() / pl.len()).sqrt(),
).collect()
print("AUC {:+.6f} ± {:.6f}, log loss {:+.6f} ± {:.6f}".format(*found.row(0)))
