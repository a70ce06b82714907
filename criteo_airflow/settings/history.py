"""Settings for features made of earlier days' impressions and clicks."""

import difflib
import re
from collections import Counter
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from criteo_airflow.errors import CriteoError
from criteo_airflow.schema import Schema
from criteo_airflow.settings.group import CODE, Group

MAX_FEATURES, MAX_WINDOWS = 8, 4
MEASURES = ("impressions", "clicks", "click_rate")
# A name, quoted as in CSV or bare, and what follows it.
_NAME = re.compile(r'\s*(?:"((?:[^"]|"")+)"\s*|([^,+"\s][^,+]*))([,+]|\Z)')

Names = tuple[str, ...]  # of one feature, or of the two in a cross


class HistorySettings(Group):
    history: str | None = Field(
        None,
        description="Give each row the impressions, clicks and click rate that these features had "
        "on earlier days. Name features or crosses of two, as in C2,C6xC9 or user,site+device.",
    )
    history_windows: str = Field(
        "7,30", description="How many earlier days the history covers. Each number is one window."
    )
    feast: Annotated[str | None, CODE] = Field(
        None,
        description="Publish the history features to this folder, which is empty or has a Feast "
        "repository. This needs the extra `feast`.",
    )

    @property
    def window_days(self) -> list[int]:
        return list(map(int, self.history_windows.split(",")))

    @field_validator("history_windows")
    @classmethod
    def _windows_are_days(cls, windows: str) -> str:
        days = windows.replace(" ", "").split(",")
        are_days = all(re.fullmatch(r"[1-9][0-9]{0,2}", each) for each in days)
        if not are_days or not len(set(days)) == len(days) <= MAX_WINDOWS:
            raise ValueError(f"write up to {MAX_WINDOWS} different numbers of days, such as 7,30")
        return ",".join(days)

    @field_validator("feast")
    @classmethod
    def _feast_is_a_folder(cls, feast: str | None) -> str | None:
        if feast and "://" in feast:
            raise ValueError("Feast reads its repository from a local folder, so name one")
        return feast

    @model_validator(mode="after")
    def _only_the_default_engine_aggregates(self) -> Self:
        if self.history and getattr(self, "engine", None) == "tft":
            raise ValueError("--engine tft cannot make history features; leave out one of them")
        return self


def history_features(settings: HistorySettings, schema: Schema) -> dict[str, Names]:
    """Each history feature by the name that its columns start with."""
    if not settings.history:
        return {}
    try:
        crosses = [_checked(names, schema) for names in _split(settings.history, schema)]
        if not len(set(crosses)) == len(crosses) <= MAX_FEATURES:
            raise ValueError(f"name up to {MAX_FEATURES} features or crosses, each once")
        features = [("x" if schema.is_criteo else "_x_").join(names) for names in crosses]
        _refuse_taken_names(features, settings.window_days, schema)
    except ValueError as error:
        raise CriteoError(f"--history {settings.history!r}: {error}.") from None
    return dict(zip(features, crosses, strict=True))


def usual_spelling(settings: HistorySettings, schema: Schema) -> str:
    """One text for all ways to write the same --history."""

    def written(name: str) -> str:
        needs_quotes = re.search('[,+"]', name) or name != name.strip()
        return '"{}"'.format(name.replace('"', '""')) if needs_quotes else name

    joiner = "x" if schema.is_criteo else "+"
    crosses = history_features(settings, schema).values()
    return ",".join(joiner.join(map(written, names)) for names in crosses)


def column_names(feature: str, windows: list[int]) -> list[str]:
    return [f"{feature}_{window}d_{measure}" for window in windows for measure in MEASURES]


def _split(text: str, schema: Schema) -> list[list[str]]:
    if schema.is_criteo:
        text = text.replace(" ", "").upper().replace("X", "+")
    crosses: list[list[str]] = []
    at, follows = 0, ","
    while follows:
        if not (match := _NAME.match(text, at)):
            raise ValueError("a name is empty, or its quotes are not closed")
        if follows == ",":
            crosses.append([])
        quoted, bare, follows = match.groups()
        crosses[-1] += [quoted.replace('""', '"')] if quoted else _bare(bare.strip(), schema)
        at = match.end()
    return crosses


def _bare(text: str, schema: Schema) -> list[str]:
    """An x crosses two features too, where the text can mean nothing else."""
    known = set(schema.feature_names)
    halves = ([text[:n].strip(), text[n + 1 :].strip()] for n, c in enumerate(text) if c == "x")
    readings = [pair for pair in halves if known.issuperset(pair)]
    return readings[0] if text not in known and len(readings) == 1 else [text]


def _checked(names: list[str], schema: Schema) -> Names:
    """In the schema's order, so that C9xC6 is C6xC9 and shares its aggregates."""
    features = {each.name: each for each in schema.features}
    if schema.is_criteo and not {each.name for each in schema.categorical}.issuperset(names):
        raise ValueError(
            "name features from C1 to C26, or crosses of two such as C6xC9. Other columns need "
            "--schema"
        )
    for name in names:
        if name not in features:
            close = "".join(
                f"Did you mean {n!r}? " for n in difflib.get_close_matches(name, features, 1)
            )
            raise ValueError(
                f"the schema has no feature {name!r}. {close}Write a cross as site+device, and put "
                "a name with a comma or a plus in double quotes"
            )
        if features[name].is_dense:
            raise ValueError(
                f"{name!r} is a {features[name].type}, and history counts the rows of each "
                "category. Leave it out, or give it the type category"
            )
        if features[name].type == "list":
            raise ValueError(
                f"{name!r} is a list, and history needs one value per row. Leave it out, or give "
                "it the type category to count whole lists"
            )
    if not len(set(names)) == len(names) <= 2:
        raise ValueError("a cross is of two different features")
    return tuple(sorted(names, key=list(features).index))


def _refuse_taken_names(features: list[str], windows: list[int], schema: Schema) -> None:
    added = (name for feature in features for name in column_names(feature, windows))
    columns = Counter([schema.label, *schema.dense_columns, *schema.id_columns, *added])
    if doubled := [name for name, count in columns.items() if count > 1]:
        raise ValueError(
            f"two output columns would be named {doubled[0]!r}. Rename the column in the logs and "
            "the schema, or leave one of them out"
        )
