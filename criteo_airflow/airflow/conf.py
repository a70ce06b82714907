"""From a run's conf to its settings. Permission to trigger is not permission to run code."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import ConfigDict, TypeAdapter, ValidationError

from criteo_airflow.errors import CriteoError
from criteo_airflow.manifests.plan import Plan
from criteo_airflow.settings import DAILY_DAG, FOREIGN, RESERVED, SNAPSHOT_DAG, Settings
from criteo_airflow.settings.file import read_settings_file
from criteo_airflow.settings.group import environment, settings_from, variable
from criteo_airflow.urls import without_secrets

# In a conf, says that it holds only chosen values, even where they equal the form's defaults.
EXPLICIT = "explicit"
# The endpoint serves the model that the deployment's own values of these lead to.
DEPLOYED_WITH = ("store", "line", "train")


@dataclass(frozen=True)
class Setup:
    """What `set_up` has found out about a DAG. It is kept in the DAG's default arguments.

    Airflow stores those, so the API server has them too, although it reads no DAG file.
    """

    TAG: ClassVar = "criteo"  # the DAG's tag, and the key in its default arguments
    PLACE: ClassVar = ("store", "line", "gcp_conn_id")

    kind: str = SNAPSHOT_DAG  # or DAILY_DAG: what the DAG is, or is a copy of
    settings_file: str | None = None
    last_step: str = "clean"
    store: str = Settings.model_fields["store"].default
    line: str = Settings.model_fields["line"].default
    gcp_conn_id: str | None = None

    @classmethod
    def of(cls, dag: Any) -> Self:
        if cls.TAG not in dag.default_args:
            raise CriteoError(f"The file of {dag.dag_id} must end with `set_up(dag)`. Add that.")
        return cls(**dag.default_args[cls.TAG])

    def with_file(self) -> AbstractContextManager[None]:
        """Puts the DAG's settings file in force, where the DAG's file is."""
        file = self.settings_file
        return settings_from(read_settings_file(Path(file)) if file else {})

    def in_force(self) -> AbstractContextManager[None]:
        """Puts the DAG's store, line and connection in force, anywhere."""
        return settings_from({name: getattr(self, name) or "" for name in self.PLACE})


def form_defaults(kind: str) -> dict[str, Any]:
    """What the form offers. It never raises, because it is called while a DAG is parsed."""
    defaults = {name: field.default for name, field in Settings.model_fields.items()}
    if kind == DAILY_DAG:
        defaults["source"] = None  # a line takes generated rows only from someone who types that
    for name, text in environment().items():
        if field := Settings.model_fields.get(name):
            checked_type: Any = Annotated[field.annotation, field]
            adapter = TypeAdapter(checked_type, config=ConfigDict(allow_inf_nan=False))
            # A run that relies on a wrong variable says what is wrong with it.
            with suppress(ValidationError):
                value = adapter.dump_python(adapter.validate_python(text), mode="json")
                defaults[name] = without_secrets(text) if name == "source" else value
    return defaults


def given_in(conf: Mapping[str, Any], kind: str = SNAPSHOT_DAG) -> dict[str, Any]:
    """The values that were chosen. The form also sends the fields that nobody touched."""
    variables, defaults = environment(), form_defaults(kind)

    def is_chosen(name: str, value: Any) -> bool:
        if name in RESERVED:
            return value not in (None, "", variables.get(name))
        if conf.get(EXPLICIT) or name not in defaults:
            return name != EXPLICIT
        return value != defaults[name]

    typed = conf if conf.get(EXPLICIT) else {n: _tidied(n, value) for n, value in conf.items()}
    return {name: value for name, value in typed.items() if is_chosen(name, value)}


def _tidied(name: str, value: Any) -> Any:
    """Spaces come with pasted text, and the form does not show them."""
    if not isinstance(value, str):
        return value
    return "-".join(value.split()) if name == "name" else value.strip()


def named(name: str, given: Mapping[str, Any]) -> Any:
    """The unchecked value that the conf or else a variable gives a setting, or None."""
    return given.get(name) or environment().get(name)


def settings_of(given: Mapping[str, Any], kind: str) -> Settings:
    """Refuses what only the deployment may choose."""
    if names := sorted(RESERVED.keys() & given.keys()):
        raise _refusal({name: RESERVED[name] for name in names})
    settings = Settings.load(given, FOREIGN[kind])
    if settings.trainer == "stock" and _overrides("config", given, kind):
        raise _refusal({"config": "can send the stock trainer to other hosts and folders"})
    if why_not_deployed(given, kind):
        return settings.model_copy(update={"endpoint": None})
    return settings


def _overrides(name: str, given: Mapping[str, Any], kind: str) -> bool:
    return given.get(name) not in (None, "", form_defaults(kind)[name])


def _refusal(reasons: Mapping[str, str]) -> CriteoError:
    found = "; ".join(f"{name}, which {reason}" for name, reason in reasons.items())
    return CriteoError(
        f"A run's conf cannot set {found}. Leave that out. Put it in the DAG's settings file, "
        f"or set {', '.join(map(variable, reasons))} in Airflow's environment."
    )


def why_not_deployed(given: Mapping[str, Any], kind: str) -> str | None:
    """A trial from the form must not replace what the deployment's endpoint serves."""
    if "endpoint" not in environment():
        return "No endpoint is named."
    for name in DEPLOYED_WITH:
        if _overrides(name, given, kind):
            return f"The endpoint is left alone, as this run's {name} is not the DAG's own."
    if kind == SNAPSHOT_DAG and not named("source", given):
        return "The endpoint is left alone, as this run names no source and has generated rows."
    return None


def trusted_plan(plan: Plan) -> Plan:
    """A stored plan, with the deployment's reserved settings in place of its own.

    A conf may name a store that its author can write to, so a plan is trusted no more than a conf.
    """
    names = RESERVED.keys() & Settings.model_fields.keys()
    if plan.settings.trainer == "stock":
        names.add("config")
    variables = environment()
    reserved = {name: variables.get(name) for name in names}
    return plan.model_copy(update={"settings": plan.settings.model_copy(update=reserved)})
