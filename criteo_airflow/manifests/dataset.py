"""The manifest of a finished data set."""

import glob
from datetime import date as Date
from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from criteo_airflow.errors import CriteoError
from criteo_airflow.manifests.history import History
from criteo_airflow.manifests.vocabulary import VocabularyManifest
from criteo_airflow.schema import CRITEO, Schema
from criteo_airflow.settings.data import Format, Recipe
from criteo_airflow.storage import pointers
from criteo_airflow.storage.files import StoredFile
from criteo_airflow.storage.keys import Record
from criteo_airflow.storage.outputs import Manifest, Work
from criteo_airflow.storage.store import Store

SplitName = Literal["train", "validation", "test"]
NAMED_LEAKS = 5


class DaySummary(Record):
    """A day as it was read. Kept here because parsed days may be cleaned away."""

    number: int
    date: Date | None = None  # if the files' names or the time column give one
    split: SplitName
    rows: int
    bad_rows: int
    clicks: int
    missing: list[int]  # per dense feature, then per categorical one


class Split(Record):
    rows_read: int  # by the parser, within --max-test-rows
    clicks: int
    unknown: list[int]  # rows per feature whose token has no id
    shards: list[StoredFile]
    left_out: int = 0  # non-clicks among `rows_read`, by --keep-negatives

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)

    @property
    def negative_weight(self) -> float:
        """How many of the non-clicks that were read each stored one stands for."""
        return 1 + self.left_out / max(self.rows - self.clicks, 1)


class DatasetManifest(Manifest):
    ROOT = "criteo_balanced"

    format: Format
    recipe: Recipe
    modulus: int
    min_count: int
    seed: int
    keep_negatives: float = 1.0
    vocabulary: str  # its key
    vocab_sizes: list[int]
    dense_columns: int
    row_schema: Schema = CRITEO
    history: History | None = None
    days: list[DaySummary]
    train: Split
    validation: Split | None = None
    test: Split
    stages: dict[str, Work]  # from rebalance to apply; `work` is reshard's
    leaks: dict[str, str] = Field(
        default_factory=dict
    )  # features that give the label away, and how
    # A shard that has several files has a pattern as its path, by which they are listed here.
    shard_files: dict[str, list[StoredFile]] = Field(default_factory=dict)

    @property
    def splits(self) -> dict[SplitName, Split]:
        """In the order of their days."""
        if self.validation is None:
            return {"train": self.train, "test": self.test}
        return {"train": self.train, "validation": self.validation, "test": self.test}

    def split(self, name: SplitName) -> Split:
        if name not in self.splits:
            raise CriteoError(
                f"Data set {self.key} has no {name} split, only {' and '.join(self.splits)}. "
                "A validation split comes from `criteo preprocess --validation-days N`."
            )
        return self.splits[name]

    @property
    def watched_split(self) -> SplitName:
        """What another program's trainer is given to evaluate on while it trains."""
        return "validation" if self.validation else "test"

    @property
    def rows(self) -> int:
        return sum(split.rows for split in self.splits.values())

    @property
    def bad_rows(self) -> int:
        return sum(day.bad_rows for day in self.days)

    @property
    def last_test_day(self) -> int:
        """--max-test-rows may leave the last days without a row in the data set."""
        lacking = self.test.rows
        for day in self.days:
            lacking -= day.rows if day.split == "test" else 0
            if lacking <= 0:
                break
        return day.number

    @property
    def column_names(self) -> list[str]:
        schema, history = self.row_schema, self.history.all_names if self.history else []
        return [schema.label, *schema.dense_columns, *history, *schema.id_columns]

    @property
    def id_limits(self) -> list[int]:
        """The vocabulary's size for each id column."""
        return [self.vocab_sizes[feature] for feature in self.row_schema.id_features]

    @property
    def warnings(self) -> list[str]:
        found = [
            f"The feature {name!r} gives the label away: in a sample, {why}. If it is known only "
            "after the click, take it out of the schema, or the test figures will not hold in "
            "service."
            for name, why in self.leaks.items()
        ]
        if more := list(self.leaks)[NAMED_LEAKS:]:
            found[NAMED_LEAKS:] = [f"These give the label away too: {', '.join(map(repr, more))}."]
        return found

    @property
    def shards(self) -> list[StoredFile]:
        return [shard for split in self.splits.values() for shard in split.shards]

    def files_of(self, *shards: StoredFile) -> list[StoredFile]:
        return [file for shard in shards for file in self.shard_files.get(shard.path, [shard])]

    def stored_files(self) -> list[StoredFile]:
        return self.files_of(*self.shards)

    @property
    def has_globs(self) -> bool:
        """TorchRec wants one folder of numbered days, where no glob tells the splits apart."""
        return self.format != "torchrec"

    def locations(self, store: Store) -> dict[str, str]:
        """Where each split's files are."""
        if self.has_globs:
            return {f"{name}_glob": self.glob(store, name) for name in self.splits}
        found, first = {"data_dir": store.address(self.folder)}, 0
        for name, split in self.splits.items():
            last = first + len(split.shards) - 1
            found[f"{name}_files"] = " to ".join(f"day_{n}_*.npy" for n in sorted({first, last}))
            first = last + 1
        return found

    def glob(self, store: Store, split: SplitName) -> str:
        """Escaped so that Python, TensorFlow and Polars all take the store's path literally."""
        folder = glob.escape(store.address(f"{self.folder}/{split}"))
        return folder.replace("\\", r"[\\]") + "/part-*"

    def was_rebuilt_since(self, moment: datetime) -> bool:
        """If so, the shards that were read at that moment may have been damaged ones."""
        return self.created > moment

    def summary(self, store: Store) -> dict[str, Any]:
        """What a user needs in order to train on it."""
        sampling = {"keep_negatives": self.keep_negatives, "left_out_rows": self.train.left_out}
        return {
            "dataset": self.key,
            "vocab_dir": store.address(VocabularyManifest.files_folder(self.vocabulary)),
            **self.locations(store),
            **{f"{name}_rows": split.rows for name, split in self.splits.items()},
            "bad_rows": self.bad_rows,
            **(sampling if self.keep_negatives < 1 else {}),
            "vocab_sizes": self.vocab_sizes,
            **({} if self.row_schema.is_criteo else {"columns": self.column_names}),
            **({"history_columns": self.history.all_names} if self.history else {}),
            **({"warnings": self.warnings} if self.leaks else {}),
            "seconds": {
                stage: round(work.seconds, 2)
                for stage, work in (self.stages | {"reshard": self.work}).items()
            },
        }


def require_criteo_columns(made: DatasetManifest | VocabularyManifest, what: str) -> None:
    if not made.row_schema.is_criteo:
        raise CriteoError(
            f"{what} is only for Criteo's columns, but {made.folder} was made with --schema. "
            "Choose another data set with --dataset, or do without it."
        )


def select_dataset(store: Store, name_or_key: str | None = None) -> DatasetManifest:
    """The data set with that name or key, else the store's latest."""
    wanted = name_or_key or pointers.LATEST
    key = pointers.follow(store, DatasetManifest, wanted) or wanted
    if manifest := DatasetManifest.find(store, key):
        return manifest
    if name_or_key:
        raise CriteoError(f"{store.url} has no data set {name_or_key!r}. See `criteo status`.")
    raise CriteoError(
        f"{store.url} has no data set yet, or its latest was deleted. Make one with "
        "`criteo preprocess`, or name one."
    )
