"""The manifest of an evaluation: what one model makes of some labelled rows."""

from typing import Any

from pydantic import Field

from criteo_airflow.manifests.model import Difference, Metrics, ModelManifest
from criteo_airflow.storage.files import StoredFile
from criteo_airflow.storage.keys import Record, key_of
from criteo_airflow.storage.outputs import Manifest


class Segment(Record):
    """The rows that have one value in a column."""

    value: str | None  # None stands for all values that have no segment of their own
    metrics: Metrics


class Importance(Record):
    rows: int  # of the sample
    features: dict[str, Difference]  # the model minus the model with that feature shuffled


class Breakdown(Record):
    """What `--by` and `--importance` add."""

    segments: list[Segment] = Field(default_factory=list)
    importance: Importance | None = None


class EvaluationManifest(Manifest):
    ROOT = "criteo_evaluations"

    model: str  # its key
    attempt: str
    metrics: Metrics
    sketch: StoredFile
    checksums: dict[str, str]
    breakdown: Breakdown = Breakdown()

    @staticmethod
    def key_for(model: ModelManifest, *rows: Any) -> str:
        """Without `rows`, it is on the model's own test rows."""
        return key_of("evaluation", model.key, model.attempt, *rows)

    def stored_files(self) -> list[StoredFile]:
        return [self.sketch]
