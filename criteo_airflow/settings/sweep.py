"""Lists of values for training settings. Each combination of them is a trial."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Annotated, Any, Self

from pydantic import Field, TypeAdapter, ValidationError, model_validator

from criteo_airflow.errors import CriteoError
from criteo_airflow.settings.group import Group, flag

# The seed is last, so that the trials which differ only in it are neighbours.
SWEPT = (
    *("model", "epochs", "batch_size", "learning_rate", "embedding_learning_rate"),
    *("embedding_dim", "seed"),
)
MOST_TRIALS = 100


def label_of(trial: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in trial.items())


class Sweeping(Group):
    """A listed setting keeps its default, so listed seeds do not change the data set's."""

    sweep: dict[str, list[Any]] = Field({}, description="The settings that were given as lists.")

    @model_validator(mode="before")
    @classmethod
    def _lists_become_the_sweep(cls, given: dict[str, Any]) -> dict[str, Any]:
        # A stored plan has them there already, and is trusted no more than a conf.
        rest, sweep = dict(given), {}
        stored = rest.pop("sweep", {})
        if not isinstance(stored, dict) or stored.keys() - SWEPT:
            raise ValueError(f"Only these settings can be lists: {', '.join(SWEPT)}")
        for name in SWEPT:
            if (listed := _as_list(stored.get(name, given.get(name)))) is None:
                continue
            values = [*dict.fromkeys(cls._checked(name, each) for each in listed or [""])]
            if len(values) == 1:
                rest[name] = values[0]
            else:
                sweep[name] = values
                if name not in stored:
                    del rest[name]
        if (count := math.prod(map(len, sweep.values()))) > MOST_TRIALS:
            raise ValueError(
                f"The lists of {', '.join(map(flag, sweep))} make {count:,} combinations, and the "
                f"limit is {MOST_TRIALS}. List fewer values"
            )
        return rest | {"sweep": sweep} if sweep else rest

    @classmethod
    def _checked(cls, name: str, value: Any) -> Any:
        field = cls.model_fields[name]
        kind: Any = Annotated[field.annotation, field]
        try:
            return TypeAdapter(kind).validate_python("" if value is None else value)
        except ValidationError as error:
            reason = error.errors()[0]["msg"]
            raise ValueError(f"The list of {flag(name)} has {value!r}: {reason}") from None

    @property
    def trials(self) -> list[dict[str, Any]]:
        """Without lists, there is one that sets nothing."""
        return [dict(zip(self.sweep, each, strict=True)) for each in product(*self.sweep.values())]

    def of_trial(self, trial: Mapping[str, Any]) -> Self:
        return self.model_copy(update={**trial, "sweep": {}})

    def refuse_sweep(self, why: str) -> None:
        if self.sweep:
            raise CriteoError(
                f"{why}, so it cannot take a list of {' or '.join(map(flag, self.sweep))}. Give "
                "one value, such as the best that `criteo run` finds with that list."
            )


def _as_list(value: Any) -> list[Any] | None:
    """Text needs the brackets, or a batch size of 4,096 would be two."""
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        return [each.strip(" \"'") for each in value[1:-1].split(",")]
    return value if isinstance(value, list) else None
