"""What a line keeps under `lines/<name>/`. Change it only within `Line.locked`."""

import datetime as dt
from typing import Any, ClassVar, Literal

from pydantic import Field, field_validator

from criteo_airflow.manifests.dataset import DatasetManifest
from criteo_airflow.manifests.exchange import ExchangeManifest
from criteo_airflow.manifests.model import EarlierModels, ModelManifest
from criteo_airflow.settings.data import BUILT_IN_SCHEMA
from criteo_airflow.storage.keys import Record
from criteo_airflow.storage.records import Versioned

# They change what an id or a column means, or what a finished day consists of.
PINNED = (
    *("schema", "max_vocab_size", "min_count", "history", "history_windows"),
    *("max_rows_per_day", "train"),
)


def now() -> dt.datetime:
    return dt.datetime.now(dt.UTC)


class Served(Record):
    day: int
    model: str  # its key
    trained: dt.datetime


class Snapshot(Record):
    """What a line that was started with --from-model builds its first day on."""

    name: str  # as it was given, though the name may have moved since
    served: Served  # its model, on a day before the line's first
    vocabulary: str
    history_days: list[tuple[int, str]]  # the number and key of the days that it has counted


class FixedSettings(Versioned):
    """`line.json`: where the line starts, and the settings that its ids depend on."""

    source: str  # the last one that was used, without its secrets
    first_date: dt.date  # of day 0
    first_day: int
    pinned: dict[str, Any]
    schema_file: str | None = None  # where the schema was read, which later runs may still name
    snapshot: Snapshot | None = None

    @field_validator("pinned")
    @classmethod
    def _only_pinned_settings(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Runs take these over, and a store must not be able to choose a reserved setting."""
        values = {"schema": BUILT_IN_SCHEMA} | values
        return {name: value for name, value in values.items() if name in PINNED}


class Figures(Record):
    """A day as it was parsed. `missing` and `unknown` are shares of its rows."""

    rows: int  # with the held-out ones
    click_rate: float
    missing: dict[str, float]
    unknown: dict[str, float]  # to the previous day's vocabulary; empty on the first day
    # A feature with hash_buckets has no vocabulary. The short hashes of its most common values
    # stand in, and `uncommon` is the share of rows with none of the previous day's.
    common: dict[str, list[int]] = Field(default_factory=dict)
    uncommon: dict[str, float] = Field(default_factory=dict)

    @property
    def clicks(self) -> int:
        return round(self.rows * self.click_rate)


class LineDay(Versioned):
    """`days/<number>.json`. Writing it is what adds a day to the line."""

    VERSION = 2

    number: int
    date: dt.date
    key: str  # the day's key when it was processed
    source_key: str  # its key at the last look, which changes when a file is only touched
    fingerprint: str | None  # of its rows
    shards_hash: str | None = None  # stands in for a fingerprint that has not been taken yet
    follows: str | None  # the identity of the day that it builds on, or a snapshot's model
    figures: Figures
    drift: list[str]  # what was found and accepted
    vocabulary: str
    exchange: str
    dataset: str
    held_out: Literal["spread", "last"]
    earlier: EarlierModels = Field(alias="lineage")
    # The rest is known once the day is finished.
    identity: str | None = None  # later days are stale once it changes
    vocab_sizes: list[int] = Field(default_factory=list)
    model: str | None = None
    next_day_auc: float | None = None  # of the previous model, on this whole day
    next_day_log_loss: float | None = None
    next_day_calibration: float | None = None
    held_out_auc: float | None = None  # of this day's model
    serving_auc: float | None = Field(default=None, alias="rival_auc")  # on held-out rows
    promoted: bool = False
    refused: bool = False  # neither holds if a redo was still behind the serving model's day
    verdict: str = ""  # why, or why not
    finished: dt.datetime = Field(default_factory=now)
    kept: bool = False  # by --accept-changes, although its rows or an earlier day have changed
    expired: bool = False  # it is beyond --keep-days
    replaced: list[str] = Field(default_factory=list)  # the `bulk` folders of its earlier versions

    @property
    def bulk(self) -> list[str]:
        """The folders that --keep-days bounds."""
        folders = [
            ExchangeManifest.folder_of(self.exchange),
            DatasetManifest.folder_of(self.dataset),
        ]
        return [*folders, ModelManifest.folder_of(self.model)] if self.model else folders


class Skip(Versioned):
    """`skipped/<number>.json`: the line goes on without this day."""

    reason: str
    when: dt.datetime = Field(default_factory=now)
    fingerprint: str | None = None  # of the files that the source had for it then, if any


class DayLease(Versioned):
    """`claims/<number>.json`: the run that last took up a day and has not finished it."""

    run: str


class Rollback(Record):
    when: dt.datetime = Field(default_factory=now)
    reason: str
    from_day: int | None  # None if no model had been promoted
    to_day: int
    model: str  # the key of the model that serves after it
    run: str | None  # the DAG run that has announced it


class Serving(Versioned):
    """`serving.json`: the pointer that promotion and rollback move."""

    VERSION = 2

    current: Served
    earlier: list[Served]  # the latest last
    rolled_back: list[str] = Field(default_factory=list)  # models that no day may start from
    rollbacks: list[Rollback] = Field(default_factory=list)  # the latest last


class Tracker(Versioned):
    """`mlflow.json`: the MLflow server that the line's alias was last sent to."""

    address: str  # without its secrets


class Deployment(Versioned):
    """A SageMaker endpoint. A line's `endpoint.json` names the one that it was last deployed to."""

    SUFFIX: ClassVar = ".endpoint.json"  # in a model's folder, for each that it was deployed to

    endpoint: str
    region: str
