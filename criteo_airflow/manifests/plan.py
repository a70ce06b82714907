"""The plan of a run: its days and the key of every output, known before any row is read."""

import datetime
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import dropwhile
from typing import Any, Literal, Self

from pydantic import SerializerFunctionWrapHandler, field_serializer, field_validator

from criteo_airflow.errors import CriteoError
from criteo_airflow.manifests.dataset import SplitName
from criteo_airflow.manifests.history import History
from criteo_airflow.schema import Feature, Schema, as_json
from criteo_airflow.settings import Settings
from criteo_airflow.settings.data import DEFAULT_MIN_COUNT, DENSE_SHIFTS, Engine, Format, Recipe
from criteo_airflow.settings.history import history_features
from criteo_airflow.storage.keys import Keyed, Record, key_of
from criteo_airflow.storage.records import Versioned
from criteo_airflow.storage.store import Store
from criteo_airflow.urls import without_secrets

# A line holds out one row of every so many.
HELD_OUT_EVERY = 20
HeldOut = Literal["spread", "last"]


class SourceFile(Record):
    """A file at the source. Nothing here is secret: it goes into logs and manifests."""

    address: str
    size: int | None
    version: str  # its checksum or generation, else its address, size and modification time

    @property
    def name(self) -> str:
        return self.address.rpartition("/")[2]


class Day(Record):
    """A day's files in order. A single-file source gives `parts` days that share the file."""

    number: int
    files: list[SourceFile]
    max_rows: int | None = None
    is_test: bool = False  # it lies in a test/ folder
    is_validation: bool = False  # it lies in a valid/ folder beside that
    part: int = 0
    parts: int = 1
    schema_key: str | None = None  # of a custom schema, which decides what is parsed
    date: datetime.date | None = None
    # The files' names give no days. The day is their rows of its `date`, or without one a part.
    by_time: bool = False

    @property
    def max_parsed_rows(self) -> int | None:
        # A file is cut by position, so all of it must be read to find the cuts.
        return self.max_rows if self.parts == 1 else None

    @cached_property
    def raw_key(self) -> str:
        """Names the fetched files and their parsed shards."""
        versions = [file.version for file in self.files]
        return key_of(
            versions, self.max_parsed_rows, *filter(None, [self.schema_key, self.by_time])
        )

    @property
    def key(self) -> str:
        """Names the day's rows."""
        dated = [str(self.date)] if self.is_from_time else []
        return key_of(self.raw_key, self.part, self.parts, self.max_rows, *dated)

    @property
    def is_from_time(self) -> bool:
        return self.by_time and self.date is not None

    def part_on(self, date: datetime.date | None, *, number: int, part: int, parts: int) -> Self:
        """Another day of the same files. It shares their list and key, as both may be costly."""
        fields = {"date": date, "number": number, "part": part, "parts": parts}
        return self.model_copy(update=fields | {"raw_key": self.raw_key})


class VocabularyPlan(Keyed):
    KEY_FIELDS = ("days", "recipe", "modulus", "min_count", "engine", "append_only", "extends")

    days: list[str]  # the keys of the days that are counted
    recipe: Recipe
    modulus: int
    min_count: int
    engine: Engine = "numba"  # changes no bytes, but a run with the other one should really run
    # An append-only vocabulary starts with the one it extends, and adds to its running counts.
    append_only: bool = False
    extends: str | None = None
    schema_key: str | None = None

    @property
    def key(self) -> str:
        return key_of("vocabulary", self.key_inputs())


class SplitPlan(Keyed):
    KEY_FIELDS = ("days", "max_rows", "percent")

    days: list[str]
    max_rows: int | None = None
    percent: tuple[int, int] = (0, 100)  # the part of each day's rows, by position
    rows: Literal["all", "held out", "not held out"] = "all"  # of that part


class ExchangePlan(Keyed):
    """What the apply pass writes."""

    KEY_FIELDS = ("vocabulary", "train", "test", "seed", "history")

    vocabulary: str
    train: SplitPlan
    test: SplitPlan
    seed: int
    history: History | None = None
    keep_negatives: float = 1.0  # of the training split
    validation: SplitPlan | None = None
    dense_shift: int = 0

    @property
    def splits(self) -> dict[SplitName, SplitPlan]:
        """In the order of their days."""
        if self.validation is None:
            return {"train": self.train, "test": self.test}
        return {"train": self.train, "validation": self.validation, "test": self.test}

    @property
    def key(self) -> str:
        return key_of("exchange", self.key_inputs())


class DatasetPlan(Keyed):
    KEY_FIELDS = ("exchange", "train_shards", "test_shards", "format")

    exchange: str
    train_shards: int | None
    test_shards: int | None
    format: Format

    @property
    def key(self) -> str:
        return key_of("data set", self.key_inputs())


class Plan(Versioned):
    """Stored once per run, so that every task sees the same settings and files."""

    VERSION = 2

    settings: Settings
    days: list[Day]
    vocabulary: VocabularyPlan
    exchange: ExchangePlan
    dataset: DatasetPlan
    is_draft: bool = False  # until rebalance has read the days from the time column

    @field_serializer("days", mode="wrap")
    def _files_once(self, days: list[Day], write: SerializerFunctionWrapHandler) -> Any:
        """Thousands of days may share hundreds of files."""
        rest = (day.model_copy(update={"files": []}) if day.by_time else day for day in days[1:])
        return write([*days[:1], *rest])

    @field_validator("days")
    @classmethod
    def _files_shared(cls, days: list[Day]) -> list[Day]:
        return [
            days[0].part_on(day.date, number=day.number, part=day.part, parts=day.parts)
            if day.by_time
            else day
            for day in days
        ]

    @classmethod
    def read(cls, store: Store, path: str) -> Self | None:
        """No credentials are stored, so the plan gets those that it was read with."""
        if (plan := super().read(store, path)) is None:
            return None
        settings = plan.settings.with_credentials(store.credentials)
        return plan.model_copy(update={"settings": settings})

    @property
    def store(self) -> Store:
        return Store.of(self.settings)

    @property
    def row_schema(self) -> Schema:
        return self.settings.row_schema

    def days_in(self, split: SplitName) -> list[Day]:
        """By position, as two days with the same content have one key."""
        trained, tested = len(self.exchange.train.days), len(self.exchange.test.days)
        if split == "validation":
            return self.days[trained:-tested]
        return self.days[:trained] if split == "train" else self.days[-tested:]

    def days_of(self, keys: list[str]) -> list[Day]:
        by_key = {day.key: day for day in self.days}
        return [by_key[key] for key in keys]


def schema_key(schema: Schema) -> str | None:
    return None if schema.is_criteo else key_of("schema", as_json(schema))


def parsing_key(schema: Schema) -> str | None:
    """Leaves out the options that only later stages read, so changing them parses nothing again."""
    features = (Feature(each.name, each.type, separator=each.separator) for each in schema.features)
    return schema_key(schema) and key_of(as_json(replace(schema, features=tuple(features))))


def plan_snapshot(
    settings: Settings,
    days: list[Day],
    test_days: int | None = None,
    validation_days: int | None = None,
) -> Plan:
    """The plan that turns all of `days` into one data set."""
    test_days = test_days or settings.test_days or sum(day.is_test for day in days) or 1
    validation_days = validation_days or settings.validation_days or 0
    if not validation_days:
        validation_days = len([*dropwhile(lambda day: not day.is_validation, days[:-test_days])])
    if (trained := len(days) - validation_days - test_days) < 1:
        also = f", --validation-days {validation_days}" if validation_days else ""
        cut = "" if days[0].by_time else ", or name a single file to have it cut into seven"
        raise CriteoError(
            f"With {len(days)} day(s){also} and --test-days {test_days}, no day is left to "
            f"train on. Use more days{cut}."
        )
    keys = [day.key for day in days]
    train, validation, test = keys[:trained], keys[trained:-test_days], keys[-test_days:]
    is_reference = settings.recipe != "default"
    vocabulary = VocabularyPlan(
        days=keys if is_reference else train,
        recipe="reference" if is_reference else "default",
        modulus=settings.max_vocab_size,
        min_count=1 if is_reference else settings.min_count or DEFAULT_MIN_COUNT,
        engine=settings.engine,
        schema_key=schema_key(settings.row_schema),
    )
    test_split = SplitPlan(days=test, max_rows=settings.max_test_rows)
    between = SplitPlan(days=validation) if validation else None
    return _plan(settings, days, vocabulary, SplitPlan(days=train), test_split, validation=between)


def plan_day(
    settings: Settings,
    day: Day,
    previous_vocabulary: str | None,
    earlier_days: Sequence[tuple[int, str]] = (),
    held_out: HeldOut = "spread",
) -> Plan:
    """The plan that adds one day to a line, whose days so far are given by number and key.

    Its test split is spread over the day. A stored day that held out its last rows is rebuilt so.
    """
    vocabulary = VocabularyPlan(
        days=[day.key],
        recipe="default",
        modulus=settings.max_vocab_size,
        min_count=settings.min_count or DEFAULT_MIN_COUNT,
        append_only=True,
        extends=previous_vocabulary,
        schema_key=schema_key(settings.row_schema),
    )
    train = SplitPlan(days=[day.key], rows="not held out")
    test = SplitPlan(days=[day.key], rows="held out")
    if held_out == "last":
        cut = 100 - 100 // HELD_OUT_EVERY
        train, test = (SplitPlan(days=[day.key], percent=part) for part in ((0, cut), (cut, 100)))
    return _plan(settings, [day], vocabulary, train, test, earlier_days)


def history_of(settings: Settings, days: list[tuple[int, str]]) -> History | None:
    if not settings.history:
        return None
    schema = settings.row_schema
    features, parsed = history_features(settings, schema), [schema.label, *schema.feature_names]
    columns = {feature: list(map(parsed.index, names)) for feature, names in features.items()}
    return History(
        features=list(features),
        windows=settings.window_days,
        modulus=settings.max_vocab_size,
        days=days,
        columns=None if schema.is_criteo else columns,
    )


def _plan(
    settings: Settings,
    days: list[Day],
    vocabulary: VocabularyPlan,
    train: SplitPlan,
    test: SplitPlan,
    earlier_days: Sequence[tuple[int, str]] = (),
    validation: SplitPlan | None = None,
) -> Plan:
    reach = max(settings.window_days)
    in_reach = [each for each in earlier_days if days[0].number - each[0] <= reach]
    history = history_of(settings, in_reach + [(day.number, day.key) for day in days])
    exchange = ExchangePlan(
        vocabulary=vocabulary.key,
        train=train,
        validation=validation,
        test=test,
        seed=settings.seed,
        history=history,
        keep_negatives=settings.keep_negatives,
        dense_shift=DENSE_SHIFTS[settings.recipe],
    )
    dataset = DatasetPlan(
        exchange=exchange.key,
        train_shards=settings.train_shards,
        # TorchRec's loader halves only the first test file into validation and test rows.
        test_shards=settings.test_shards or (1 if settings.format == "torchrec" else None),
        format=settings.format,
    )
    places = {
        "source": without_secrets(settings.source),
        "store": Store.of(settings).url,
        "mlflow_uri": settings.mlflow_uri and without_secrets(settings.mlflow_uri),
    }
    return Plan(
        settings=settings.model_copy(update=places),
        days=days,
        vocabulary=vocabulary,
        exchange=exchange,
        dataset=dataset,
    )
