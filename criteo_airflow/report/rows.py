"""The section on the data, with its days and the rows that were set aside."""

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np

from criteo_airflow.manifests.dataset import DaySummary
from criteo_airflow.manifests.parsed import ParsedManifest
from criteo_airflow.report import coverage, features
from criteo_airflow.report.drawing import MAIN, MUTED, SECOND, by_day, finish, scale
from criteo_airflow.report.figures import counted, percent, short
from criteo_airflow.report.loading import ReportData
from criteo_airflow.report.parts import Chart, Section, Table

COLOURS = {"train": MAIN, "validation": MUTED, "test": SECOND}
# Stands in for a model's, until one is trained.
EMBEDDING_DIM = 16
SHOWN_ROWS = 10
CHARTED_DAYS = 60
# More days than these are charted in periods, and only the last are listed.
MOST_POINTS, LISTED_DAYS = 100, 400


def days_of(data: ReportData) -> list[DaySummary]:
    if data.dataset:
        return data.dataset.days
    return [day for parsed in data.parsed for day in _dated_days(parsed) or [_summary(parsed)]]


def _dated_days(parsed: ParsedManifest) -> list[DaySummary]:
    first = next(iter(parsed.dates), date.min)
    return [
        DaySummary(
            number=(each - first).days,
            date=each,
            split="train",
            bad_rows=parsed.bad_rows * (each == first),
            **dict(totals),
        )
        for each, totals in parsed.dates.items()
    ]


def _summary(day: ParsedManifest) -> DaySummary:
    return DaySummary(
        number=day.day,
        split="train",
        rows=day.work.rows,
        bad_rows=day.bad_rows,
        clicks=sum(shard.clicks for shard in day.shards),
        missing=np.sum([shard.missing for shard in day.shards], axis=0).tolist(),
    )


def _days_of_line(data: ReportData) -> list[DaySummary]:
    """A line's run has one day, which is charted with those that led to it."""
    if (own := data.day) is None:
        return []
    line = next(line for line in data.lines if own in line.days.values())
    return [
        DaySummary(
            number=day.number,
            split="train",
            rows=day.figures.rows,
            bad_rows=0,
            clicks=round(day.figures.rows * day.figures.click_rate),
            missing=[],
        )
        for day in [*line.before(own.number), own][-CHARTED_DAYS:]
    ]


def section(data: ReportData) -> Section | None:
    dataset, vocabulary, days = data.dataset, data.vocabulary, days_of(data)
    if not days:
        return None
    rows = sum(day.rows for day in days)
    missing = np.sum([day.missing for day in days], axis=0) / rows
    colours: dict[str, str] = {day.split: COLOURS[day.split] for day in days}
    legend = colours if len(colours) > 1 else {}
    schema, shown = data.row_schema, _days_of_line(data) or days
    charts = [_rows(shown, legend), _click_rates(shown, legend)]
    charts.append(features.missing_chart(schema, missing.tolist()))
    tables = [_day_table(days), features.table(schema, missing.tolist(), dataset)]
    lead = (
        f"{counted(len(days), 'day')} with {counted(rows, 'row')}, "
        f"{percent(sum(day.clicks for day in days) / rows)} of them clicks."
    )
    if days[0].date and days[-1].date:
        lead += f" Day {days[0].number} is {days[0].date}"
        lead += f", and day {days[-1].number} is {days[-1].date}." if days[1:] else "."
    if dataset:
        charts += [features.unknown_chart(dataset)] if schema.categorical else []
        lead += f" Made with the {dataset.recipe} recipe, in the {dataset.format} format."
    if vocabulary and schema.categorical:
        charts.append(features.sizes_chart(vocabulary))
    if vocabulary and coverage.totals(vocabulary):
        dim = data.model.hyperparameters.model.embedding_dim if data.model else EMBEDDING_DIM
        charts.append(coverage.chart(vocabulary, dim))
        tables.append(coverage.table(vocabulary, dim))
    notes = []
    if bad_rows := sum(day.bad_rows for day in days):
        if first := list(islice(_rejected(data), SHOWN_ROWS)):
            title = f"Rows set aside ({len(first)} of {bad_rows:,})"
            tables.insert(0, Table(title, ["Where", "Why", "Row"], first, (0, 1, 2), is_open=True))
        else:
            notes.append(
                "Rows that were set aside stay in criteo_raw_sharded/ until `criteo clean`."
            )
    return Section("Data", lead, charts, tables, notes)


class _Point(NamedTuple):
    day: float
    rows: float  # a day
    click_rate: float
    colour: str


def _points(days: list[DaySummary]) -> tuple[list[_Point], int]:
    """One for each period and split, and the days in a period."""
    first, points = days[0].number, []
    length = 1 if len(days) <= MOST_POINTS else (days[-1].number - first) // MOST_POINTS + 1
    for (_, split), group in groupby(days, lambda d: ((d.number - first) // length, d.split)):
        number, rows, clicks = np.mean([(d.number, d.rows, d.clicks) for d in group], axis=0)
        points.append(_Point(number, rows, clicks / rows, COLOURS[split]))
    return points, length


def _rows(days: list[DaySummary], legend: dict[str, str]) -> Chart:
    axes, rows = by_day([day.number for day in days]), [day.rows for day in days]
    points, length = _points(days)
    numbers, means, _, colours = zip(*points, strict=True)
    # Days may lie years apart, and a bar must still be seen.
    width = max(0.62 * length, (days[-1].number - days[0].number) / 200)
    axes.bar(numbers, means, width, color=colours)
    scale(axes.yaxis, short, whole=True)
    span = " to ".join(dict.fromkeys(f"{each:,}" for each in (min(rows), max(rows))))
    periods = f" A bar is the mean of the days with rows in {length:,}." * (length > 1)
    return finish(axes, "Rows per day", f"{span} a day.{periods}", legend)


def _click_rates(days: list[DaySummary], legend: dict[str, str]) -> Chart:
    axes, (points, length) = by_day([day.number for day in days]), _points(days)
    numbers, _, rates, colours = zip(*points, strict=True)
    axes.plot(numbers, rates, color=MUTED, linewidth=1)
    axes.scatter(numbers, rates, 36 if len(points) < 40 else 10, colours, zorder=3, clip_on=False)
    axes.set_ylim(0, min(1.3 * max(rates), 1) or 1)
    scale(axes.yaxis, percent)
    span = " to ".join(dict.fromkeys(map(percent, (min(rates), max(rates)))))
    periods = f", over {length:,} days each" * (length > 1)
    return finish(axes, "Click rate per day", f"{span}{periods}.", legend)


def _day_table(days: list[DaySummary]) -> Table:
    rows = [
        [
            f"{day.number} ({day.date})" if day.date else f"{day.number}",
            f"{day.rows:,}",
            f"{day.clicks / day.rows:.3%}",
            f"{day.bad_rows:,}",
        ]
        for day in days[-LISTED_DAYS:]
    ]
    part = f" (the last {len(rows)} of {len(days):,})" * (len(rows) < len(days))
    return Table(f"Figures by day{part}", ["Day", "Rows", "Click rate", "Set aside"], rows)


def _rejected(data: ReportData) -> Iterator[list[str]]:
    """The one thing that is read besides manifests, and only as far as it is shown."""
    for file in (file for day in data.parsed for file in day.rejected):
        with (
            suppress(FileNotFoundError, ValueError),
            data.store.open(file.path, file.size, in_full=False) as lines,
        ):
            for line in map(json.loads, lines):
                yield [line["where"], line["cause"], line["text"][:160]]
