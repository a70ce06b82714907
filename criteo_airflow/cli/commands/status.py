import re
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from criteo_airflow.cli.flags import existing_store, flags
from criteo_airflow.cli.lines import show_line
from criteo_airflow.cli.terminal import Result, prints_result, show_table
from criteo_airflow.schema import Schema
from criteo_airflow.settings import StoreSettings
from criteo_airflow.settings.daily import LineNameSettings

if TYPE_CHECKING:
    from criteo_airflow.storage.store import Store

UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def _show(result: Result) -> None:
    click.echo(result["store"])
    tables = {name: rows for name, rows in result.items() if isinstance(rows, list) and rows}
    for name, rows in tables.items():
        if name == "lines":
            for line in rows:
                show_line(line)
        else:
            show_table(name, rows, sideways=name == "models")
    if not tables:
        click.echo("The store is empty. Start with `criteo demo` or `criteo run`.")


def _duration(_: click.Context, __: click.Parameter, text: str | None) -> timedelta | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"([0-9]{1,7}(?:\.[0-9]+)?)([smhd]?)", text)):
        raise click.BadParameter("write a number and a unit, such as 90m, 36h or 2d.")
    return timedelta(seconds=float(match[1]) * UNIT_SECONDS[match[2] or "h"])


@click.command()
@flags(StoreSettings)
@click.option(
    "--max-age",
    metavar="TIME",
    callback=_duration,
    help="Fail if the serving model of --line is stale: missing, built on days that have changed, "
    "or trained longer ago than this, such as 90m, 36h or 2d. A bare number is hours.",
)
@flags(LineNameSettings)
@prints_result(_show)
def command(max_age: timedelta | None, line: str | None, **given: Any) -> Result:
    """Show what a store holds: parsed days, data sets, models side by side, and lines."""
    from criteo_airflow.lines.line import Line
    from criteo_airflow.lines.summary import line_summary, require_fresh
    from criteo_airflow.maintenance.kinds import KINDS
    from criteo_airflow.manifests.dataset import DatasetManifest
    from criteo_airflow.manifests.model import ModelManifest
    from criteo_airflow.manifests.parsed import ParsedManifest
    from criteo_airflow.storage import pointers
    from criteo_airflow.storage.answers import asking_once
    from criteo_airflow.training.listing import model_rows

    store, named_kinds = existing_store(given), (DatasetManifest, ModelManifest)
    with asking_once():
        if line or max_age is not None:
            named = Line.get(store, LineNameSettings.load({"line": line}).line)
            if max_age is not None:
                require_fresh(named, max_age)
        store.prefetch(
            *(partial(kind.all, store) for kind in (Line, ParsedManifest, *named_kinds)),
            *(partial(pointers.names, store, kind) for kind in named_kinds),
            *(partial(store.listing, kind.ROOT) for kind in KINDS),
        )
        lines = Line.all(store)
        summaries = store.map(line_summary, lines)
        daily = {day.dataset for each in lines for day in each.days.values()}
        return {
            "store": store.url,
            "days": _days(store),
            "datasets": [row for row in _datasets(store) if row["key"] not in daily],
            "models": model_rows(store),
            "lines": summaries,
            "usage": _usage(store),
        }


def _days(store: "Store") -> list[Result]:
    from criteo_airflow.manifests.parsed import ParsedManifest

    return [
        {
            "day": parsed.day,
            "first_file": parsed.sources[0].name,
            "rows": parsed.work.rows,
            "bad_rows": parsed.bad_rows,
            "key": parsed.key,
        }
        for parsed in sorted(ParsedManifest.all(store), key=lambda parsed: parsed.day)
    ]


def _datasets(store: "Store") -> list[Result]:
    from criteo_airflow.manifests.dataset import DatasetManifest
    from criteo_airflow.storage import pointers

    names, datasets = pointers.names(store, DatasetManifest), DatasetManifest.all(store)
    has_schema = any(not dataset.row_schema.is_criteo for dataset in datasets)
    has_history = any(dataset.history for dataset in datasets)
    has_validation = any(dataset.validation for dataset in datasets)
    return [
        {
            "name": ", ".join(names.get(dataset.key, [])),
            "key": dataset.key,
            **({"schema": _described(dataset.row_schema)} if has_schema else {}),
            "recipe": dataset.recipe,
            "format": dataset.format,
            **({"history": dataset.history and dataset.history.title} if has_history else {}),
            "train_rows": dataset.train.rows,
            **(
                {"validation_rows": (split := dataset.validation) and split.rows}
                if has_validation
                else {}
            ),
            "test_rows": dataset.test.rows,
            "ids": sum(dataset.vocab_sizes),
        }
        for dataset in datasets
    ]


def _described(schema: Schema) -> str:
    return (
        "criteo" if schema.is_criteo else f"{schema.label} by {len(schema.features):,} feature(s)"
    )


def _usage(store: "Store") -> list[Result]:
    from criteo_airflow.maintenance.kinds import KINDS

    sizes = {kind.ROOT: sum(store.sizes(kind.ROOT).values()) for kind in KINDS}
    return [{"folder": root, "bytes": size} for root, size in sizes.items() if size]
