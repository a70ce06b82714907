"""Turns groups of settings into command-line flags, and --store into a store."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from criteo_airflow.cli.sections import CommandWithSections
from criteo_airflow.cli.terminal import errors_as_messages
from criteo_airflow.errors import CriteoError
from criteo_airflow.settings import StoreSettings
from criteo_airflow.settings.group import Group, flag, settings_from

if TYPE_CHECKING:
    from criteo_airflow.storage.store import Store

Function = TypeVar("Function", bound=Callable[..., Any])


def flags(*groups: type[Group], without: Collection[str] = ()) -> Callable[[Function], Function]:
    """Flags that were not given arrive as None, which `Settings.load` takes as unset."""

    def decorate(function: Function) -> Function:
        for group in reversed(groups):
            for name, schema in reversed(group.model_json_schema()["properties"].items()):
                if name not in without:
                    function = _option(name, schema)(function)
        return function

    return decorate


def with_settings_file(command: click.Command) -> click.Command:
    """A copy that takes --settings, and runs with that file's values in force."""
    if isinstance(command, click.Group):
        extended = list(map(with_settings_file, command.commands.values()))
        return click.Group(command.name, extended, help=command.help)

    def run(settings: Path | None, **options: Any) -> Any:
        from criteo_airflow.settings.file import read_settings_file

        assert command.callback
        with errors_as_messages(options.get("as_json", False)):
            values = read_settings_file(settings) if settings else {}
        with settings_from(values):
            return command.callback(**options)

    text = "A YAML file of settings. Flags win over it, and it wins over CRITEO_* variables."
    option = click.Option(["--settings"], type=Path, metavar="FILE", help=text)
    params = [*command.params, option]
    return CommandWithSections(command.name, command.context_settings, run, params, command.help)


def existing_store(given: Mapping[str, Any]) -> "Store":
    """A mistyped path must not pass for an empty store."""
    from criteo_airflow.storage.store import Store

    store = Store(StoreSettings.load(given).store)
    if not store.exists(""):
        raise CriteoError(
            f"There is no store at {store.url}. Check --store, or start with `criteo demo`."
        )
    return store


def _option(name: str, schema: dict[str, Any]) -> Callable[[Function], Function]:
    kind = schema.get("anyOf", [schema])[0]
    default = schema.get("default")
    text = schema["description"] + ("" if default is None else f" Default: {default}.")
    if kind["type"] == "boolean":
        switch = f"{flag(name)}/{flag('no_' + name)}"
        return click.option(switch, name, default=None, help=text)
    choices = kind.get("enum") or ([kind["const"]] if "const" in kind else [])
    metavar = "|".join(choices) or {"integer": "N", "number": "X"}.get(kind["type"], "TEXT")
    return click.option(flag(name), name, metavar=metavar, help=text)
