"""Settings of the daily DAG: the line, the day of a run, its waits and its guards."""

from datetime import date

from pydantic import Field, field_validator

from criteo_airflow.settings.days import DayName, day_name
from criteo_airflow.settings.group import Group, Name


class LineNameSettings(Group):
    line: Name = Field(
        "main", description="The name of a series of daily models, which share their ids."
    )


class LineSettings(LineNameSettings):
    day: DayName | None = Field(
        None,
        description="The day of a manual run, as a number or as YYYY-MM-DD. Default: the line's "
        "next day.",
    )
    first_date: date | None = Field(
        None,
        description="The date of day_0, as YYYY-MM-DD. Default: 2015-02-15, or the earliest date "
        "at a source whose days are named by other dates.",
    )
    first_day: DayName | None = Field(
        None,
        description="Where a new line starts, as a number or a date. Default: the source's "
        "earliest day, or with --from-model the day after that model's last training day.",
    )
    from_model: Name | None = Field(
        None,
        description="The name or key of a snapshot's model. A new line starts from its "
        "vocabulary and weights, and takes its settings.",
    )
    keep_days: int | None = Field(
        None,
        ge=1,
        description="Keep the data sets and models of only this many recent days. The serving "
        "model and the one before it always stay. Default: keep all.",
    )
    redo: bool = Field(False, description="Run a finished day again, even if it has not changed.")
    accept_changes: bool = Field(
        False,
        description="Go on although an old day was corrected or came late. The finished days "
        "keep their ids and models, and nothing is learned from the change.",
    )

    @field_validator("day", "first_day", mode="before")
    @classmethod
    def _days_are_numbers_or_dates(cls, day: object) -> DayName | None:
        return None if day is None else day_name(day)


class WaitingSettings(Group):
    settle_minutes: float = Field(
        10,
        ge=0,
        le=1440,
        description="How long the files of a new day without _SUCCESS must stay unchanged before "
        "they count as complete.",
    )
    late_hours: float = Field(
        6, ge=0, le=720, description="How long a run waits for a new day before it reports it late."
    )
    grace_minutes: float = Field(
        30,
        ge=0,
        le=43_200,
        description="How long a run waits for an earlier day that no run is working on. A run "
        "that is not scheduled also waits this long for its own day.",
    )


class GuardSettings(Group):
    drift_factor: float = Field(
        3, gt=1, description="A day is stopped if its number of rows changes by this factor."
    )
    drift_click_factor: float = Field(
        1.25,
        gt=1,
        description="A day is stopped if its click rate, or the previous model's calibration on "
        "it, changes by this factor.",
    )
    drift_auc: float = Field(
        0.05,
        gt=0,
        le=1,
        description="A day is stopped if the previous model's AUC on it falls by this much.",
    )
    drift_points: float = Field(
        20,
        gt=0,
        le=100,
        description="A day is stopped if a feature has this many more percentage points of "
        "missing values or unknown tokens.",
    )
    accept_drift: bool = Field(False, description="Add the day although it has drifted.")
    promotion_margin: float = Field(
        0.005,
        ge=0,
        le=1,
        description="A new model is refused if, beyond chance, its AUC is this much lower than "
        "the serving model's, or its log loss is higher by this share.",
    )
