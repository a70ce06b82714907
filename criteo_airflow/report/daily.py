"""The section on a daily line."""

from collections.abc import Callable

from matplotlib.axes import Axes

from criteo_airflow.lines.line import Line
from criteo_airflow.manifests.line import LineDay
from criteo_airflow.report.drawing import (
    ALARM,
    DASHED,
    MAIN,
    MUTED,
    SECOND,
    Words,
    by_day,
    finish,
    scale,
)
from criteo_airflow.report.figures import counted, metric, percent, short
from criteo_airflow.report.parts import Chart, Section, Table

LISTED_DAYS = 60


def learned_days(line: Line) -> list[LineDay]:
    return [day for day in line.days.values() if day.number not in line.skipped]


def section(line: Line) -> Section | None:
    """The line as it is now, which may be further than the report's run."""
    if not (days := learned_days(line)):
        return None
    lead = f"{counted(len(days), 'day')}, up to {line.title(days[-1].number)}."
    if line.serving:
        lead += f" The model of day {line.serving.current.day} is serving."
    charts = quality_charts(days)
    first, last = (sum(day.vocab_sizes) for day in (days[0], days[-1]))
    if last:
        charts += _trend(days, "Vocabulary growth", f"From {first:,} to {last:,} ids.", _ids, short)
    note = "The mean share, by the previous day's vocabulary."
    charts += _trend(days, "Unknown tokens by day", note, _unknown, percent)
    listed = table(line, days[-LISTED_DAYS:], is_open=len(days) < 9)
    return Section(f"Line {line.name}", lead, charts, [listed])


def quality_charts(days: list[LineDay]) -> list[Chart]:
    charts = [_auc(days)] if any(day.held_out_auc or day.next_day_auc for day in days) else []
    return charts + ([_calibration(days)] if any(day.next_day_calibration for day in days) else [])


def _ids(day: LineDay) -> float:
    return sum(day.vocab_sizes)


def _unknown(day: LineDay) -> float | None:
    shares = day.figures.unknown.values()
    return sum(shares) / len(shares) if shares else None


def _plot(axes: Axes, values: dict[int, float | None], colour: str) -> list[float]:
    known = {day: value for day, value in values.items() if value is not None}
    marker = "o" if len(known) < 40 else ""
    axes.plot(list(known), list(known.values()), marker=marker, color=colour, clip_on=False)
    return list(known.values())


def _trend(
    days: list[LineDay],
    title: str,
    note: str,
    figure: Callable[[LineDay], float | None],
    words: Words,
) -> list[Chart]:
    axes = by_day([day.number for day in days])
    if not (values := _plot(axes, {day.number: figure(day) for day in days}, MAIN)):
        return []
    axes.set_ylim(0, 1.15 * max(values) or 1)
    scale(axes.yaxis, words)
    return [finish(axes, title, note)]


def _auc(days: list[LineDay]) -> Chart:
    axes, legend = by_day([day.number for day in days]), {"next day": MAIN, "held out": SECOND}
    _plot(axes, {day.number: day.held_out_auc for day in days}, SECOND)
    _plot(axes, {day.number: day.next_day_auc for day in days}, MAIN)
    if kept := {d.number: d.held_out_auc for d in days if d.held_out_auc and not d.promoted}:
        axes.plot(list(kept), list(kept.values()), "o", color=ALARM, markersize=8, clip_on=False)
        legend["not promoted"] = ALARM
    axes.margins(y=0.2)
    scale(axes.yaxis, "{:.4g}".format)
    return finish(axes, "Next-day AUC", "The previous model, on a day it has not seen.", legend)


def _calibration(days: list[LineDay]) -> Chart:
    axes = by_day([day.number for day in days])
    axes.axhline(1, **DASHED)
    values = _plot(axes, {day.number: day.next_day_calibration for day in days}, MAIN)
    axes.set_ylim(min(*values, 0.9) / 1.05, max(*values, 1.1) * 1.05)
    scale(axes.yaxis, "{:.3g}".format)
    note = "The previous model's predicted clicks / real clicks."
    return finish(axes, "Next-day calibration", note, {"next day": MAIN, "ideal": MUTED})


def table(line: Line, days: list[LineDay], *, is_open: bool) -> Table:
    stale = set(line.stale)
    rows = [
        [
            f"{day.number} ({day.date})",
            f"{day.figures.rows:,}",
            f"{_ids(day):,}",
            metric(day.next_day_auc),
            metric(day.held_out_auc),
            metric(day.next_day_calibration),
            "Stale. " * (day.number in stale) + _promotion(line, day),
        ]
        for day in reversed(days)
    ]
    head = ["Day", "Rows", "Ids", "Next-day AUC", "Held-out AUC", "Calibration", "Its model"]
    return Table("The latest days", head, rows, (6,), is_open=is_open)


def _promotion(line: Line, day: LineDay) -> str:
    if day.model is None:
        return "None was trained."
    if day.promoted and day.model in line.rolled_back:
        return "Promoted, and then rolled back."
    return "Promoted." if day.promoted else f"Not promoted. {day.verdict}"
