"""Settings that choose the rows and shape the data set."""

import json
from collections.abc import Mapping
from datetime import date
from functools import lru_cache
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from criteo_airflow.schema import CRITEO, Schema
from criteo_airflow.settings.days import day_numbers, day_ranges
from criteo_airflow.settings.group import Group, Name

BUILT_IN_SCHEMA = "criteo"
GENERATED, TERABYTE = "generated", "terabyte"
DEFAULT_MIN_COUNT = 2

Recipe = Literal["default", "reference", "torchrec"]
Engine = Literal["numba", "tft"]
Format = Literal["tsv", "parquet", "tfrecord", "csv", "libsvm", "sagemaker", "torchrec"]
# A recipe's dense features are log(x + 1 + shift), and 0 where that would be less.
DENSE_SHIFTS: dict[Recipe, int] = {"default": 0, "reference": 0, "torchrec": 2}

NO_SHIFT_IN_TFT = "A transform_fn gives log(x + 1), so it does not fit --recipe torchrec"

# gcsfs's options for signing in. With None, it looks for application default credentials.
Credentials = Mapping[str, Any] | None


class StoreSettings(Group):
    store: str = Field(
        "criteo-store",
        description="The folder, or gs:// or s3:// prefix, that holds everything a run makes.",
    )
    # No setting: `model_copy` keeps it, but it is never dumped or pickled.
    _credentials: Credentials = None

    @property
    def credentials(self) -> Credentials:
        return self._credentials

    def with_credentials(self, credentials: Credentials) -> Self:
        settings = self.model_copy()
        settings._credentials = credentials
        return settings

    def __getstate__(self) -> dict[Any, Any]:
        return super().__getstate__() | {"__pydantic_private__": {"_credentials": None}}


class LabelSettings(Group):
    name: Name | None = Field(
        None, description="A name for the data set and the model, by which commands can find them."
    )


class SourceSettings(Group):
    source: str = Field(
        GENERATED,
        description="Where the days are: a folder or file, a gs:// or s3:// prefix, a URL with "
        "{day}, 'terabyte' (Criteo's set on Hugging Face) or 'generated' (made-up days).",
    )
    schema: str = Field(  # type: ignore[assignment]
        BUILT_IN_SCHEMA,
        description="A YAML file that names the label and the features of your own logs, or the "
        "same as a JSON object. 'criteo' is Criteo's 40 columns.",
    )
    days: str | None = Field(
        None,
        description="The days to use, such as 0-23, 0,2,5-7 or 2026-03-01..2026-03-07. Default: "
        "all at the source.",
    )
    max_rows_per_day: int | None = Field(
        None, ge=1, description="Fetch and use only the first rows of each day."
    )
    max_bad_rows: int = Field(
        0,
        ge=0,
        le=1_000_000,
        description="How many malformed rows a run may set aside before it stops.",
    )

    @field_validator("schema", mode="before")
    @classmethod
    def _an_object_is_its_json(cls, given: object) -> object:
        return json.dumps(given, ensure_ascii=False) if isinstance(given, dict) else given

    @property
    def has_schema(self) -> bool:
        """False while `schema` still names a file, which `sources.schemas.with_schema` reads."""
        return self.schema == BUILT_IN_SCHEMA or self.schema.lstrip().startswith("{")

    @property
    def row_schema(self) -> Schema:
        assert self.has_schema
        return _schema_of(self.schema)

    @field_validator("days")
    @classmethod
    def _days_are_ranges(cls, days: str | None) -> str | None:
        if days is not None:
            day_ranges(days)
        return days

    def day_numbers(self, first_date: date) -> list[int] | None:
        """`first_date` is day 0's."""
        return None if self.days is None else day_numbers(self.days, first_date)


@lru_cache(8)
def _schema_of(text: str) -> Schema:
    if text == BUILT_IN_SCHEMA:
        return CRITEO
    from criteo_airflow.settings.schema_file import parse_schema  # which needs YAML

    return parse_schema(text, "--schema")


class DatasetSettings(Group):
    test_days: int | None = Field(
        None,
        ge=1,
        description="How many of the last days are the test split. Default: the source's own "
        "test split, or else 1. Days from a time column are taken until they hold 5% of the rows.",
    )
    validation_days: int | None = Field(
        None,
        ge=0,
        description="How many days before the test days are the validation split, which is for "
        "choosing settings. Default: the source's own validation split, or else none.",
    )
    max_test_rows: int | None = Field(
        None, ge=1, description="Keep only the first rows of the test split."
    )
    keep_negatives: float = Field(
        1.0,
        gt=0,
        le=1,
        description="The share of non-clicks to keep in the training split. All clicks and all "
        "test rows are kept, and the model's probabilities are corrected for the sampling.",
    )
    recipe: Recipe = Field(
        "default",
        description="How Criteo's columns are encoded. 'default' counts only the training days, "
        "and gives rare and unknown tokens id 0. 'reference' reproduces the Model Garden's "
        "preprocessing. 'torchrec' is 'reference' with MLPerf's ln(x + 3) for the dense features.",
    )
    max_vocab_size: int = Field(
        5_000_000,
        ge=1,
        le=100_000_000,
        description="Criteo's hashes are taken modulo this number, which limits the size of each "
        "vocabulary. The result is called a token.",
    )
    min_count: int | None = Field(
        None,
        ge=2,
        description="How often a value must occur to get its own id, in the default recipe. "
        f"Default: {DEFAULT_MIN_COUNT}.",
    )
    train_shards: int | None = Field(
        None,
        ge=1,
        le=99_999,
        description="The number of training files. Default: chosen from the number of rows.",
    )
    test_shards: int | None = Field(
        None,
        ge=1,
        le=99_999,
        description="The number of test files. Default: chosen from the number of rows.",
    )
    seed: int = Field(
        0, ge=0, lt=2**32, description="The random seed of the shuffle and the first weights."
    )
    format: Format = Field(
        "tsv",
        description="The output's file format: 'tsv' for the Model Garden, 'parquet' for PyTorch, "
        "Merlin and Spark, 'tfrecord' for tf.data, 'torchrec' for TorchRec's Criteo loader, and "
        "'csv', 'libsvm' or 'sagemaker' (RecordIO-protobuf) for SageMaker's algorithms.",
    )

    @model_validator(mode="after")
    def _reference_keeps_every_token(self) -> Self:
        if self.recipe != "default" and self.min_count is not None:
            raise ValueError(f"--recipe {self.recipe} keeps every token; leave out --min-count")
        return self


class EngineSettings(Group):
    engine: Engine = Field(
        "numba",
        description="What counts and looks up the tokens. 'tft' is tf.Transform, which gives the "
        "same result far more slowly, on the local runner only.",
    )
    transform_fn: bool = Field(
        False, description="Also write the vocabulary as a tf.Transform transform_fn."
    )

    @model_validator(mode="after")
    def _tft_runs_locally(self) -> Self:
        if self.engine == "tft" and getattr(self, "runner", "local") != "local":
            raise ValueError("--engine tft works only with --runner local; leave out one of them")
        return self

    @model_validator(mode="after")
    def _transform_fn_has_no_shift(self) -> Self:
        if self.transform_fn and getattr(self, "recipe", None) == "torchrec":
            raise ValueError(f"{NO_SHIFT_IN_TFT}; leave out one of them")
        return self


PRESETS: dict[str, dict[str, Any]] = {
    # The model's shape and schedule are in criteo_airflow/integrations/model_garden/published.py.
    "model-garden-terabyte": {
        "recipe": "reference",
        "max_vocab_size": 40_000_000,
        "test_days": 1,
        "max_test_rows": 89_137_318,
        "train_shards": 8192,
        "test_shards": 1024,
    },
    # TorchRec's DLRM example reads days 0 to 22 as training rows, and cuts day 23 in half itself.
    "torchrec-terabyte": {
        "format": "torchrec",
        "recipe": "torchrec",
        "max_vocab_size": 40_000_000,
        "test_days": 1,
        "train_shards": 23,
        "test_shards": 1,
        "train": False,
    },
}


class PresetSettings(Group):
    preset: Literal["model-garden-terabyte", "torchrec-terabyte"] | None = Field(
        None,
        description="'model-garden-terabyte' sets the recipe, shards, model and schedule of "
        "the Model Garden's published result. 'torchrec-terabyte' writes the 24 days of TorchRec's "
        "DLRM example, and trains nothing. Other flags win over a preset.",
    )

    @property
    def is_garden_preset(self) -> bool:
        return self.preset == "model-garden-terabyte"

    @classmethod
    def _implied_by(cls, values: Mapping[str, Any]) -> Mapping[str, Any]:
        preset = PRESETS.get(str(values.get("preset")), {})
        return {name: value for name, value in preset.items() if name in cls.model_fields}
