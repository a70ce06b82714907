"""The section on the model, and on the store's other models."""

from typing import Any

import numpy as np

from criteo_airflow.manifests.model import Metrics, ModelManifest
from criteo_airflow.models import MODELS
from criteo_airflow.report.drawing import (
    DASHED,
    MAIN,
    MUTED,
    SECOND,
    canvas,
    finish,
    label,
    name_rows,
    scale,
)
from criteo_airflow.report.figures import counted, duration, metric, percent, short, size
from criteo_airflow.report.loading import ReportData
from criteo_airflow.report.parts import Chart, Section, Table

SMOOTH_POINTS = 12
CHARTED_MODELS, LISTED_MODELS = 9, 30
# The fields of a model's row that are not among the settings in which the models differ.
NOT_SETTINGS = {"name", "key", "model", "auc", "log_loss", "table_bytes", "seconds"}
NOT_SETTINGS |= {"validation_auc", "validation_log_loss"}


def section(data: ReportData) -> Section | None:
    model, rows = data.model, data.models
    key, charts, tables = model.key if model else "", [], []
    if any(row["key"] != key for row in rows):
        tables.append(_table(_last(rows, LISTED_MODELS, key), key))
    if len(rated := [row for row in rows if row["auc"] is not None]) > 1:
        charts.append(_side_by_side(_last(rated, CHARTED_MODELS, key), key))
    if model is None:
        lead = "What the store holds from other runs and commands."
        return Section("Other models", lead, charts, tables) if rows else None
    chosen, metrics = model.hyperparameters, model.metrics
    ranking = [] if metrics.auc is None else [_roc(metrics), _calibration(metrics)]
    lead = (
        f"{MODELS[chosen.model.name].title} with {size(model.table_bytes)} of embeddings, after "
        f"{counted(chosen.steps, 'step')} of {counted(chosen.batch_size, 'row')}. "
        f"Tested on {counted(metrics.rows, 'row')} with {counted(metrics.clicks, 'click')}."
    )
    return Section("Model", lead, [_learning_curve(model), *ranking, *charts], tables)


def name_of(row: dict[str, Any]) -> str:
    names = [name for name in row["name"].split(", ") if name not in ("", "latest")]
    return names[0] if names else row["key"][:8]


def _last(rows: list[dict[str, Any]], most: int, key: str) -> list[dict[str, Any]]:
    """The newest models, and the report's own in any case."""
    return [row for row in rows[:-most] if row["key"] == key] + rows[-most:]


def _learning_curve(model: ModelManifest) -> Chart:
    axes, metrics = canvas("rows trained on"), model.metrics
    rows, losses = [each.rows for each in model.curve], [each.loss for each in model.curve]
    axes.axhline(metrics.baseline_log_loss, **DASHED)
    axes.plot(rows, losses, color=MAIN, linewidth=1, alpha=0.25)
    # Single batches are too noisy to show a trend.
    groups = np.array_split(np.arange(len(rows)), max(min(len(rows), SMOOTH_POINTS), 1))
    smooth = [[np.take(each, group).mean() for group in groups] for each in (rows, losses) if each]
    axes.plot(*smooth, color=MAIN)
    axes.plot(rows[-1:] or [0], [metrics.log_loss], "o", color=SECOND, markersize=8)
    axes.set_xlim(left=0)
    scale(axes.xaxis, short, whole=True, grid=False)
    scale(axes.yaxis, "{:.4g}".format)
    legend = {"train": MAIN, "test": SECOND, "baseline": MUTED}
    note = "Log loss. Lower is better."
    if model.left_out_rows:
        note += " With --keep-negatives, the training rows have more clicks, and so a higher loss."
    return finish(axes, "Learning curve", note, legend)


def _roc(metrics: Metrics) -> Chart:
    axes = canvas("false positive rate")
    others = [each.false_positive_rate for each in metrics.roc]
    clicks = [each.true_positive_rate for each in metrics.roc]
    axes.plot([0, 1], [0, 1], **DASHED)
    axes.plot(others, clicks, color=MAIN, clip_on=False)
    axes.fill_between(others, clicks, others, color=MAIN, alpha=0.12, linewidth=0)
    axes.set(xlim=(0, 1.02), ylim=(0, 1))
    scale(axes.xaxis, percent, grid=False)
    scale(axes.yaxis, percent)
    note = f"True positive rate. AUC {metric(metrics.auc)}."
    return finish(axes, "ROC", note, {"model": MAIN, "chance": MUTED})


def _calibration(metrics: Metrics) -> Chart:
    axes = canvas("predicted click rate")
    predicted = [each.predicted for each in metrics.calibration_curve]
    observed = [each.observed for each in metrics.calibration_curve]
    top = 1.08 * max(predicted + observed)
    axes.plot([0, top], [0, top], **DASHED)
    axes.plot(predicted, observed, "o", color=MAIN, clip_on=False)
    axes.set(xlim=(0, top), ylim=(0, top))
    scale(axes.xaxis, percent, grid=False)
    scale(axes.yaxis, percent)
    note = f"Observed rate. Predicted / real clicks: {metrics.calibration:.2f}."
    return finish(axes, "Calibration", note, {"model": MAIN, "ideal": MUTED})


def _side_by_side(rows: list[dict[str, Any]], key: str) -> Chart:
    axes, aucs = canvas(left=92, right=24), [row["auc"] for row in rows]
    colours = [SECOND if row["key"] == key else MAIN for row in rows]
    axes.scatter(aucs, range(len(rows)), 50, colours, linewidths=0, zorder=3)
    for n, auc in enumerate(aucs):
        label(axes, metric(auc), auc, n, (7, 0), va="center")
    name_rows(axes, [name if len(name) < 14 else f"{name[:11]}…" for name in map(name_of, rows)])
    span = max(max(aucs) - min(aucs), 0.005)
    axes.set_xlim(min(aucs) - 0.2 * span, max(aucs) + 0.3 * span)
    scale(axes.xaxis, "{:.4g}".format, most=4)
    note = "Test AUC, oldest first."
    if "dataset" in rows[0]:
        note += " Their data sets differ."
    return finish(axes, "The store's models", note, {"this one": SECOND} if key else {})


def _table(models: list[dict[str, Any]], key: str) -> Table:
    rows = [
        [
            name_of(row),
            MODELS[row["model"]].title,
            metric(row["auc"]),
            metric(row["log_loss"]),
            size(row["table_bytes"]),
            duration(row["seconds"]),
            ", ".join(
                f"{name}={value}"
                for name, value in row.items()
                if name not in NOT_SETTINGS and value is not None
            ),
        ]
        for row in models
    ]
    head = ["Name", "Model", "AUC", "Log loss", "Embeddings", "Time", "Settings that differ"]
    marked = next((n for n, row in enumerate(models) if row["key"] == key), None)
    return Table("Models side by side", head, rows, (6,), marked, is_open=True)
