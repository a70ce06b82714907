"""A model in a server's memory, and what it says of a request."""

import csv
import io
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from criteo_airflow.errors import BadInput
from criteo_airflow.manifests.choice import ChosenModel
from criteo_airflow.schema import Schema
from criteo_airflow.serving import bodies, custom_bodies
from criteo_airflow.serving.protocol import CSV, JSON
from criteo_airflow.serving.scorer import Scorer, probabilities_in
from criteo_airflow.storage.keys import key_of
from criteo_airflow.storage.store import Store

CHECKSUMS = "variables/variables.index"  # of a SavedModel's weights


class Scores(NamedTuple):
    probabilities: NDArray[np.float32]
    unknown: dict[str, int]  # by feature, the rows whose value has no id, if the export tells


class LoadedModel:
    def __init__(self, chosen: ChosenModel) -> None:
        self.chosen, self._scorer = chosen, Scorer(chosen.model_dir)
        self.schema, manifest = self._scorer.schema, chosen.manifest
        self.key = (
            manifest.key if manifest else key_of(Store(chosen.model_dir).read(CHECKSUMS).hex())
        )
        self._features = [feature.name for feature in self.schema.categorical]
        warm_up(self.score, self.schema)
        self._loaded = datetime.now(UTC)

    def score(self, body: bytes, kind: str) -> Scores:
        scorer, schema = self._scorer, self.schema
        blocks: Iterable[Any] = (
            [bodies.READERS[kind](body)]
            if schema.is_criteo
            else custom_bodies.READERS[kind](schema, body)
        )
        outputs = [each for rows in blocks for each in scorer.outputs(scorer.inputs(rows))]
        counts = [each["unknown"] for each in outputs if "unknown" in each]
        unknown = zip(self._features, np.sum(counts, 0).tolist(), strict=True) if counts else ()
        return Scores(probabilities_in(outputs), dict(unknown))

    @property
    def age_seconds(self) -> float | None:
        manifest = self.chosen.manifest
        return (datetime.now(UTC) - manifest.created).total_seconds() if manifest else None

    def description(self) -> dict[str, Any]:
        chosen, manifest = self.chosen, self.chosen.manifest
        return {
            "model_key": self.key,
            "model_dir": chosen.model_dir,
            "line": chosen.line,
            "day": chosen.day,
            "trained": manifest.created.isoformat(timespec="seconds") if manifest else None,
            "loaded": self._loaded.isoformat(timespec="seconds"),
        }


def warm_up(score: Callable[[bytes, str], object], schema: Schema) -> None:
    """Compiles the kernels, those that explain a bad row too, and the model's graph."""
    good = dict.fromkeys(schema.input_columns, "1")
    if time := schema.time:
        good[time.column] = datetime(2024, 1, 1, tzinfo=UTC).strftime(time.format or "%Y-%m-%d")
    for row in (good, dict.fromkeys(good, "wrong"), good | {schema.input_columns[-1]: "wrong"}):
        csv.writer(text := io.StringIO()).writerows([row, row.values()])
        for kind, body in ((CSV, text.getvalue().encode()), (JSON, orjson.dumps([row]))):
            with suppress(BadInput):
                score(body, kind)
