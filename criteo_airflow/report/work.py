"""The section on where the time went."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from criteo_airflow.manifests.dataset import DatasetManifest
from criteo_airflow.manifests.runs import RunRecord
from criteo_airflow.report.drawing import (
    ALARM,
    MAIN,
    SECOND,
    Words,
    canvas,
    finish,
    labelled_bars,
    name_rows,
    scale,
)
from criteo_airflow.report.figures import counted, duration, short, size
from criteo_airflow.report.loading import ReportData
from criteo_airflow.report.parts import Chart, Section, Table
from criteo_airflow.report.stragglers import Straggler
from criteo_airflow.schema import Schema
from criteo_airflow.storage.outputs import Work

# Beyond this many, a row's dots are evenly spaced quantiles.
MOST_DOTS = 60
MOST_STRAGGLERS = 200


def stages_of(data: ReportData) -> dict[str, Work]:
    """The stages that have finished, in their order. What the run has reused cost it nothing."""
    stages = _as_measured(data)
    if run := data.checked_by:
        for name, days in (("download", data.fetched), ("rebalance", data.parsed)):
            if name in stages and any(day.created < run.started for day in days):
                stages[name] = sum((day.work for day in days if day.created >= run.started), Work())
        is_old = data.dataset and data.dataset.created < run.started
        stages |= {
            name: Work() for name in stages if run.has_reused(name) or (is_old and name != "train")
        }
    if data.run and data.model and data.model.created < data.run.started:
        stages["train"] = Work()
    return stages


def _as_measured(data: ReportData) -> dict[str, Work]:
    stages = {"download": sum((day.work for day in data.fetched), Work())}
    if dataset := data.dataset:
        stages |= dataset.stages | {"reshard": dataset.work}
    else:
        stages["rebalance"] = sum((day.work for day in data.parsed), Work())
        stages["vocab"] = data.vocabulary.work if data.vocabulary else Work()
    if "vocab" in stages:
        stages["vocab"] = _with_names(stages["vocab"], data.row_schema)
    if model := data.model:
        stages["train"] = model.work.model_copy(update={"seconds": model.seconds})
    return {name: work for name, work in stages.items() if work.seconds}


def _with_names(vocab: Work, schema: Schema) -> Work:
    """A custom schema's tasks are stored by their features' numbers."""
    names = {f"feature_{n}": each.name for n, each in enumerate(schema.categorical)}

    def renamed(by_task: Mapping[str, float]) -> dict[str, float]:
        return {names.get(task, task): figure for task, figure in by_task.items()}

    tasks = {"task_seconds": renamed(vocab.task_seconds), "task_loads": renamed(vocab.task_loads)}
    return vocab.model_copy(update=tasks)


def section(data: ReportData, stages: dict[str, Work], slow: list[Straggler]) -> Section | None:
    if not stages:
        return None
    seconds = {name: work.seconds for name, work in stages.items()}
    own = {name: work for name, work in stages.items() if work.seconds}
    speeds = {name: work.rows / work.seconds for name, work in own.items() if work.rows}
    sizes = {name: work.size for name, work in own.items()}
    bars: list[tuple[Mapping[str, float], Words, str, str]] = [
        (seconds, _time, "Time per stage", "Without the time that it was queued."),
        (speeds, short, "Rows per second", "Over the whole stage, with all its workers."),
        (sizes, size, "Bytes written", "Intermediate files count, even once cleaned."),
    ]
    charts = [
        finish(labelled_bars(values, words), title, note)
        for values, words, title, note in bars
        if values
    ]
    if any(work.task_seconds for work in stages.values()):
        charts.append(_task_times(stages, slow))
    if data.dataset:
        charts.append(_shard_sizes(data.dataset))
    if data.run:
        charts.append(_timeline(data.run))
    return Section("Work", _lead(data, seconds), charts, [_slow_tasks(slow)] if slow else [])


def _time(seconds: float) -> str:
    return duration(seconds) if seconds else "reused"


def _lead(data: ReportData, seconds: dict[str, float]) -> str:
    longest, total = max(seconds, key=seconds.__getitem__), sum(seconds.values())
    if not total:
        return "Every stage was reused: the store had its result already."
    lead = f"The stages took {duration(total)}, {seconds[longest] / total:.0%} of it in {longest}."
    if reused := [name for name, each in seconds.items() if not each]:
        lead += f" These were reused, as the store had their results: {', '.join(reused)}."
    if data.checked_by and data.checked_by is not data.run:
        lead += f" The data set's stages are those of an earlier run, {data.checked_by.id}."
    return lead


def _dots(rows: Mapping[str, Sequence[float]]) -> Axes:
    axes = canvas(left=70, right=22)
    for row, values in enumerate(rows.values()):
        shown = np.quantile(values, np.linspace(0, 1, min(len(values), MOST_DOTS)))
        axes.plot(shown, np.full(len(shown), row), "o", color=MAIN, alpha=0.45, markersize=7)
        axes.vlines(np.median(values), row - 0.25, row + 0.25, color=SECOND, zorder=3)
    name_rows(axes, list(rows))
    return axes


def _task_times(stages: dict[str, Work], slow: list[Straggler]) -> Chart:
    times = {
        name: [max(seconds, 1e-4) for seconds in work.task_seconds.values()]
        for name, work in stages.items()
        if work.task_seconds
    }
    axes, legend = _dots(times), {"task": MAIN, "median": SECOND}
    if warned := [each for each in slow if not each.may_have_compiled][:MOST_DOTS]:
        rows = [list(times).index(each.stage) for each in warned]
        axes.plot([each.seconds for each in warned], rows, "o", color=ALARM, markersize=7)
        legend["slow"] = ALARM
    axes.set_xscale("log")
    low, high = min(map(min, times.values())), max(map(max, times.values()))
    axes.set_xlim(low / 3.2, high * 3.2)
    scale(axes.xaxis, lambda seconds: f"{short(seconds)} s" if seconds >= 1 else duration(seconds))
    note = f"{counted(sum(map(len, times.values())), 'task')}, on a logarithmic scale."
    return finish(axes, "Task times", note, legend)


def _shard_sizes(dataset: DatasetManifest) -> Chart:
    sizes = {name: [shard.size for shard in split.shards] for name, split in dataset.splits.items()}
    axes = _dots({name: each for name, each in sizes.items() if each})
    axes.set_xlim(0, 1.1 * max(shard.size for shard in dataset.shards))
    scale(axes.xaxis, lambda value: size(value) if value else "0", most=4)
    train = sizes["train"]
    span = " to ".join(dict.fromkeys(map(size, (min(train), max(train)))))
    note = f"{counted(len(train), 'training shard')} of {span}."
    return finish(axes, "Shard sizes", note, {"shard": MAIN, "median": SECOND})


def _timeline(run: RunRecord) -> Chart:
    steps = [step for step in run.steps if step.state != "skipped"] or run.steps
    began = min(step.started for step in run.steps)
    total = max((run.last_moved - began).total_seconds(), 1)
    unit, length = next(
        each for each in (("h", 3600), ("min", 60), ("s", 0)) if total > 3 * each[1]
    )
    length = length or 1
    axes = canvas(left=14 + 6 * max(len(step.name) for step in steps))
    axes.barh(
        range(len(steps)),
        [
            max((each.updated - each.started).total_seconds(), total / 150) / length
            for each in steps
        ],
        0.56,
        [(step.started - began).total_seconds() / length for step in steps],
        color=[ALARM if step.state == "failed" else MAIN for step in steps],
    )
    name_rows(axes, [step.name for step in steps])
    axes.set_xlim(0, 1.02 * total / length)
    scale(axes.xaxis, lambda value: f"{value:g} {unit}", most=3)
    gaps = "" if run.command else " In the gaps it fetched days or was queued."
    return finish(axes, "This run", f"{duration(total)}.{gaps}")


def _slow_tasks(slow: list[Straggler]) -> Table:
    rows = [
        [
            f"{each.stage} {each.task}",
            duration(each.seconds),
            duration(each.usual),
            "May have compiled the kernels, as a first task does." * each.may_have_compiled,
        ]
        for each in slow[:MOST_STRAGGLERS]
    ]
    head = ["Task", "Took", "Median of tasks like it", ""]
    return Table("Tasks five times slower than the median", head, rows, (3,), is_open=len(rows) < 9)
