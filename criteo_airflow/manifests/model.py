"""The manifest of a trained model. It holds all that a report needs, and needs no TensorFlow."""

import math
from typing import Any, Self

from pydantic import Field

from criteo_airflow.manifests.hyperparameters import Hyperparameters
from criteo_airflow.schema import CRITEO, Schema
from criteo_airflow.storage.files import StoredFile
from criteo_airflow.storage.keys import Keyed, Record, key_of
from criteo_airflow.storage.outputs import Manifest
from criteo_airflow.storage.store import Store

Z_95 = 1.959964  # standard errors to each side, in a 95% interval


class EarlierModels(Keyed):
    """The keys of the models that a day's model starts from and is compared with."""

    KEY_FIELDS = ("previous", "serving")

    previous: str | None = None  # it is evaluated on the whole day, and training starts from it
    serving: str | None = Field(default=None, alias="rival")  # it is compared on the held-out rows


class Job(Keyed):
    """What the training program is told to do. It needs nothing else but the store."""

    KEY_FIELDS = ("dataset", "hyperparameters", "earlier")

    dataset: str  # its key
    hyperparameters: Hyperparameters
    earlier: EarlierModels | None = Field(default=None, alias="lineage")  # for a day of a line

    @property
    def key(self) -> str:
        return key_of("model", self.key_inputs())


class CurvePoint(Record):
    """The mean loss of the batches since the last point, each taken before its update."""

    step: int
    rows: int  # seen so far
    loss: float


class RocPoint(Record):
    false_positive_rate: float
    true_positive_rate: float


class CalibrationPoint(Record):
    """Rows with similar predictions."""

    rows: int
    predicted: float
    observed: float


class Metrics(Record):
    rows: int
    clicks: int
    auc: float | None  # None when the rows hold one class only
    log_loss: float
    baseline_log_loss: float  # of always predicting the training rows' click rate
    normalized_entropy: float  # log_loss / baseline_log_loss
    calibration: float | None  # predicted clicks / clicks
    roc: list[RocPoint]
    calibration_curve: list[CalibrationPoint]

    def scalars(self) -> dict[str, float | None]:
        return self.model_dump(exclude={"rows", "clicks", "roc", "calibration_curve"})


class Estimate(Record):
    """A figure and its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def around(cls, value: float, margin: float) -> Self:
        return cls(value=value, low=value - margin, high=value + margin)

    def within(self, least: float, most: float) -> Self:
        return self.model_copy(update={"low": max(self.low, least), "high": min(self.high, most)})

    @property
    def sign(self) -> int:
        """0 unless the whole interval lies on one side of 0."""
        return (self.low > 0) - (self.high < 0)

    @property
    def decimals(self) -> int:
        """Four, or as many as a narrow interval needs."""
        width = self.high - self.low
        return next((n for n in range(4, 9) if width >= 5 * 10**-n), 4)

    def __str__(self) -> str:
        value, low, high = (f"{each:+.{self.decimals}f}" for _, each in self)
        return f"{value} ({low} to {high})"


class Difference(Record):
    """One model's figures minus another's, on the same rows."""

    auc: Estimate | None  # None when the rows hold one class only
    log_loss: Estimate


class Comparison(Record):
    """A line's model beside the earlier ones."""

    earlier: EarlierModels = Field(alias="lineage")
    next_day: Metrics | None  # the previous model on the whole day
    serving: Metrics | None = Field(alias="rival")  # on the held-out rows
    against_serving: Difference | None


class ModelManifest(Manifest):
    """`work` is the fitting alone, over all attempts; `seconds` adds evaluation and export."""

    ROOT = "criteo_models"
    VERSION = 2

    attempt: str  # the subfolder that holds the SavedModel and the last checkpoint
    export: str = ""  # the SavedModel's own folder in there, if it has one
    dataset: str  # its key
    vocabulary: str  # its key
    vocab_sizes: list[int]
    row_schema: Schema = CRITEO
    dataset_settings: dict[str, Any]  # kept here, because a model may outlive its data set
    train_rows: int
    left_out_rows: int = 0  # by --keep-negatives
    rows_checked: bool = False  # every row that it has learnt from matched its checksum
    hyperparameters: Hyperparameters
    devices: list[str]
    resumed_from_step: int
    table_bytes: int
    seconds: float
    checkpoint_seconds: float = 0  # for which the last attempt waited for its checkpoints
    metrics: Metrics  # on the test rows
    validation: Metrics | None = None  # if the data set has that split
    comparison: Comparison | None = None  # if it belongs to a line
    curve: list[CurvePoint]
    files: list[StoredFile]

    @property
    def attempt_folder(self) -> str:
        return f"{self.folder}/{self.attempt}"

    @property
    def model_folder(self) -> str:
        return f"{self.attempt_folder}/{self.export}".rstrip("/")

    @property
    def epochs(self) -> float:
        steps_per_epoch = math.ceil(self.train_rows / self.hyperparameters.batch_size)
        return round(self.hyperparameters.steps / steps_per_epoch, 3)

    def stored_files(self) -> list[StoredFile]:
        return self.files

    @property
    def validation_figures(self) -> dict[str, float | None]:
        if (found := self.validation) is None:
            return {}
        return {"validation_auc": found.auc, "validation_log_loss": found.log_loss}

    def summary(self, store: Store) -> dict[str, Any]:
        return {
            "model": self.hyperparameters.model.name,
            "dataset": self.dataset,
            **self.metrics.scalars(),
            "eval_rows": self.metrics.rows,
            **self.validation_figures,
            "steps": self.hyperparameters.steps,
            "resumed_from_step": self.resumed_from_step,
            "table_bytes": self.table_bytes,
            "train_seconds": round(self.seconds, 1),
            "model_key": self.key,
            "model_dir": store.address(self.model_folder),
        }
