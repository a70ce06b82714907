"""What all groups of settings share: validation, environment defaults and plain messages."""

import difflib
import os
import warnings
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    create_model,
    field_validator,
)

from criteo_airflow.errors import CriteoError

# Names become file names in the store.
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"
Name = Annotated[str, StringConstraints(pattern=NAME_PATTERN)]

PREFIX = "CRITEO_"
# The project's variables that are not settings.
OTHER_VARIABLES = ("CRITEO_HOST", "CRITEO_TFT_HOME")
LARGEST_INTEGER = 2**63 - 1

_FILE: ContextVar[Mapping[str, str]] = ContextVar("settings_file")


# The setting `schema` hides only a method that pydantic has deprecated.
warnings.filterwarnings("ignore", 'Field name "schema" in "[A-Za-z]*Settings"', UserWarning)


def reserved(reason: str) -> Any:
    """Annotates a setting that a run's conf cannot carry."""
    return Field(json_schema_extra={"reserved": reason})


# The reasons that several settings share. Each follows the word "which".
CODE = reserved("chooses code to run")
ACCOUNT = reserved("chooses whose permissions are used")
NETWORK = reserved("chooses the network that a job can reach")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_typed(name: str, value: object) -> str:
    """A setting as a message quotes it."""
    if isinstance(value, bool):
        return flag(name if value else f"no_{name}")
    return f"no {flag(name)}" if value is None else f"{flag(name)} {value}"


def variable(name: str) -> str:
    return PREFIX + name.upper()


class Group(BaseModel):
    """Fields are scalars with a description, so that flags, forms and docs can be derived."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    @field_validator("*")
    @classmethod
    def _integers_fit_64_bits(cls, value: Any) -> Any:
        if isinstance(value, int) and value > LARGEST_INTEGER:
            raise ValueError(f"write a number of at most {LARGEST_INTEGER:,}")
        return value

    @classmethod
    def reserved_fields(cls) -> dict[str, str]:
        """Each reserved setting's reason."""
        extras = {name: field.json_schema_extra for name, field in cls.model_fields.items()}
        return {
            name: str(extra["reserved"])
            for name, extra in extras.items()
            if isinstance(extra, dict) and "reserved" in extra
        }

    @classmethod
    def load(cls, given: Mapping[str, Any], foreign: Set[str] = frozenset()) -> Self:
        """Given values win over the settings file, and that over variables. Blank means unset.

        `foreign` settings are another DAG's. They are refused if given, and otherwise ignored.
        """
        cls._refuse_misspelled_variables()
        for name in sorted(foreign & given.keys()):
            raise CriteoError(f"{flag(name)} is not a setting of this DAG. Leave it out.")
        names = cls.model_fields.keys() - foreign
        variables, file = (
            {name: text for name, text in layer.items() if name in names}
            for layer in (_variables(), _FILE.get({}))
        )
        values: dict[str, Any] = {}
        for layer in (variables, file, given):
            chosen = {name: value for name, value in layer.items() if value not in (None, "")}
            values |= {**cls._implied_by(chosen), **chosen}
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            in_file = {name for name in file if given.get(name) in (None, "")}
            problems = (_explain(each, in_file) for each in error.errors())
            raise CriteoError(" ".join(problems)) from None

    @classmethod
    def _refuse_misspelled_variables(cls) -> None:
        """Only near misses, because other tools use the prefix too."""
        known = {*map(variable, all_names()), *OTHER_VARIABLES}
        by_letters = {_letters(name): name for name in known}
        for name, value in sorted(os.environ.items()):
            if value and name.upper().startswith(PREFIX) and name not in known:
                letters = _letters(name)
                as_long = [each for each in by_letters if abs(len(each) - len(letters)) <= 1]
                for meant in difflib.get_close_matches(letters, as_long, n=1, cutoff=0.8):
                    raise CriteoError(
                        f"The variable {name} is not a setting. Did you mean {by_letters[meant]}? "
                        "Rename it, or unset it for this program."
                    )

    @classmethod
    def _implied_by(cls, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """The settings that `values` stand for, where they name a preset."""
        return {}


@contextmanager
def settings_from(values: Mapping[str, str]) -> Iterator[None]:
    """Puts a settings file's values in force, over those of any file that is in force already."""
    token = _FILE.set({**_FILE.get({}), **values})
    try:
        yield
    finally:
        _FILE.reset(token)


def environment() -> dict[str, str]:
    """The text that the settings file, or else a CRITEO_* variable, gives each setting."""
    return {name: text for name, text in {**_variables(), **_FILE.get({})}.items() if text}


def file_as_variables() -> dict[str, str]:
    """For a child process. The variables that the file's preset wins over are blank."""
    file = _FILE.get({})
    implied = {name: "" for group in _groups_under(Group) for name in group._implied_by(file)}
    return {variable(name): text for name, text in {**implied, **file}.items()}


def _variables() -> dict[str, str]:
    """Nothing else reads them, so the settings in a stored plan take nothing from them."""
    variables = _variables_model(all_names())()
    return {name.lower(): text for name, text in variables if text is not None}


@cache
def _variables_model(names: frozenset[str]) -> type[BaseModel]:
    # Imported here, because `criteo --help` needs only the groups.
    from pydantic_settings import BaseSettings

    class Variables(BaseSettings, env_prefix=PREFIX, case_sensitive=True, env_ignore_empty=True):
        """Text only: a value is checked by its group, and only if nothing wins over it."""

    fields: dict[str, Any] = {name.upper(): (Any, None) for name in names}
    return create_model("Variables", __base__=Variables, **fields)


def all_names() -> frozenset[str]:
    return frozenset(name for group in _groups_under(Group) for name in group.model_fields)


def _groups_under(group: type[Group]) -> set[type[Group]]:
    return {group}.union(*map(_groups_under, group.__subclasses__()))


def not_a_setting(name: str) -> str:
    written = name.lower().lstrip("-").replace("-", "_")
    close = difflib.get_close_matches(written, all_names(), n=1, cutoff=0.75)
    hint = f"Did you mean `{close[0]}`?" if close else "Leave it out."
    return f"{name[:60]!r} is not a setting. {hint}"


def _letters(name: str) -> str:
    return name.upper().removeprefix(PREFIX).replace("_", "")


def _explain(problem: Mapping[str, Any], in_file: Set[str]) -> str:
    reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
    if not problem["loc"]:
        return f"{reason}."
    name = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        return not_a_setting(name)
    if problem.get("ctx", {}).get("pattern") == NAME_PATTERN:
        reason = "use up to 64 letters, digits and . _ -, with a letter or a digit first"
    if name in in_file:
        return f"The settings file has `{name}` {problem['input']!r}: {reason}."
    return f"{flag(name)} {problem['input']!r}: {reason}."
