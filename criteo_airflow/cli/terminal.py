"""What a command prints: its result on standard output, all else on standard error."""

import functools
import json
import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import click

from criteo_airflow import progress
from criteo_airflow.cli.progress_bar import ProgressBar
from criteo_airflow.errors import CriteoError

Result = Mapping[str, Any]

json_flag = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def _text(name: str, value: Any) -> str:
    from rich.filesize import decimal

    if value is None or isinstance(value, bool):
        return {None: "-", True: "yes", False: "no"}[value]
    if isinstance(value, int):
        return decimal(value) if name.endswith("bytes") else f"{value:,}"
    if isinstance(value, float):
        return f"{value:.1f}" if name.endswith("seconds") else f"{value:.4f}"
    if isinstance(value, list) and name.endswith("interval"):
        return " to ".join(_text(name, each) for each in value)
    if isinstance(value, dict):
        return ", ".join(f"{key} {_text(name, each)}" for key, each in value.items())
    return str(value)


def show_fields(result: Result) -> None:
    logged = "warnings", "sweep"
    result = {name: value for name, value in result.items() if name not in logged}
    width = max(map(len, result), default=0)
    for name, value in result.items():
        click.echo(f"{name:{width}}  {_text(name, value)}")


def show_table(title: str, rows: Sequence[Result], *, sideways: bool = False) -> None:
    """Sideways, each row is a column, which suits a few rows with many fields."""
    lines = [list(rows[0]), *([_text(*field) for field in row.items()] for row in rows)]
    if sideways:
        lines = [list(line) for line in zip(*lines, strict=True)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    click.secho(f"\n{title.capitalize()}", bold=True)
    for line in lines:
        click.echo(("  " + "  ".join(map(str.ljust, line, widths))).rstrip())


def prints_result(
    show: Callable[[Result], None] = show_fields,
) -> Callable[[Callable[..., Result]], Callable[..., None]]:
    """Gives a command that returns its result `--json`, progress, and errors as one message."""

    def decorate(function: Callable[..., Result]) -> Callable[..., None]:
        @json_flag
        @functools.wraps(function)
        def run(as_json: bool, **options: Any) -> None:
            with errors_as_messages(as_json), _reporting_progress():
                result = function(**options)
            if as_json:
                click.echo(json.dumps(result))
            else:
                show(result)

        return run

    return decorate


@contextmanager
def errors_as_messages(as_json: bool) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except (CriteoError, OSError) as error:
        if as_json:
            click.echo(json.dumps({"error": str(error)}))
        raise click.ClickException(str(error)) from None


class _StandardError(logging.Handler):
    """Looks the stream up each time, because a progress bar replaces it to print above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # a closed pipe must not stop the work
            sys.stderr.write(f"{self.format(record)}\n")


@contextmanager
def _reporting_progress() -> Iterator[None]:
    logger = logging.getLogger("criteo_airflow")
    handler, bar = _StandardError(), ProgressBar()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    if sys.stderr.isatty():
        progress.listeners.append(bar)
    try:
        yield
    finally:
        progress.listeners.clear()
        bar(None)
        logger.removeHandler(handler)
        logger.propagate = True
