"""The charts and the table that have a figure for each feature."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from criteo_airflow.manifests.dataset import DatasetManifest
from criteo_airflow.manifests.vocabulary import VocabularyManifest
from criteo_airflow.report.drawing import (
    MAIN,
    SECOND,
    Words,
    canvas,
    finish,
    name_rows,
    scale,
    shortened,
)
from criteo_airflow.report.figures import ABSENT, percent, short
from criteo_airflow.report.parts import Chart, Table
from criteo_airflow.schema import Schema

# A user's names need a row each, so a chart has only the features with the highest figures.
CHARTED_FEATURES, NAME_WIDTH = 10, 16

Series = dict[str, Sequence[float]]  # by colour; the last one ranks the features


def _categorical(schema: Schema) -> list[str]:
    return [each.name for each in schema.categorical]


def _bars(
    schema: Schema, names: list[str], series: Series, words: Words, *, log: bool = False
) -> Axes:
    shown = np.arange(len(names))
    if schema.is_criteo:
        axes, every = canvas("feature"), 6 if len(names) > len(schema.categorical) else 5
        axes.set_xlim(-1, len(names))
        marks = [n for n, name in enumerate(names) if int(name[1:]) % every == 1 and name != "I13"]
        axes.set_xticks(marks, [names[n] for n in marks])
        draw, set_limits, axis = axes.bar, axes.set_ylim, axes.yaxis
    else:
        shown = np.argsort(-np.array([*series.values()][-1]), kind="stable")[:CHARTED_FEATURES]
        part = f"the highest {len(shown)} of {len(names):,}" * (len(shown) < len(names))
        axes = canvas(part, left=122, right=20)
        name_rows(axes, [shortened(names[n], NAME_WIDTH) for n in shown])
        draw, set_limits, axis = axes.barh, axes.set_xlim, axes.xaxis  # type: ignore[assignment]
    width, most = 0.7 if len(series) == 1 else 0.4, 0.0
    for n, (colour, values) in enumerate(series.items()):
        places = np.arange(len(shown)) + (n - (len(series) - 1) / 2) * width
        draw(places, lengths := np.take(values, shown), width, color=colour, log=log)
        most = max(most, lengths.max())
    set_limits((1, max(1.5 * most, 10)) if log else (0, 1.05 * most or 1))
    scale(axis, words, most=(7 if log else 5) if schema.is_criteo else 4)
    return axes


def _most(names: Sequence[str], values: Sequence[float]) -> tuple[str, float]:
    return max(zip(names, values, strict=True), key=lambda each: each[1])


def missing_chart(schema: Schema, shares: list[float]) -> Chart:
    name, share = _most(schema.feature_names, shares)
    note = f"Most in {name}: {percent(share)}." if share else "No value is missing."
    axes = _bars(schema, schema.feature_names, {MAIN: shares}, percent)
    return finish(axes, "Missing values", note)


def _unknown_shares(dataset: DatasetManifest) -> list[list[float]]:
    splits = (dataset.train, dataset.test)
    return [[rows / max(split.rows, 1) for rows in split.unknown] for split in splits]


def unknown_chart(dataset: DatasetManifest) -> Chart:
    schema, (train, test) = dataset.row_schema, _unknown_shares(dataset)
    name, share = _most(_categorical(schema), test)
    note = f"Most in {name}: {percent(share)} of test rows." if share else "No test row has one."
    axes = _bars(schema, _categorical(schema), {MAIN: train, SECOND: test}, percent)
    return finish(axes, "Unknown tokens", note, {"train": MAIN, "test": SECOND})


def sizes_chart(vocabulary: VocabularyManifest) -> Chart:
    schema, sizes = vocabulary.row_schema, vocabulary.sizes
    axes = _bars(schema, _categorical(schema), {MAIN: sizes}, short, log=True)
    return finish(axes, "Vocabulary sizes", f"{sum(sizes):,} ids, on a logarithmic scale.")


def table(schema: Schema, missing: list[float], dataset: DatasetManifest | None) -> Table:
    shares = zip(schema.feature_names, missing, strict=True)
    rows, head = {name: [name, f"{each:.2%}"] for name, each in shares}, ["Feature", "Missing"]
    if dataset and schema.categorical:
        head += ["Ids", "Unknown in train", "Unknown in test"]
        for feature in schema.dense:
            rows[feature.name] += [ABSENT] * 3
        in_train, in_test = _unknown_shares(dataset)
        figures = dataset.vocab_sizes, in_train, in_test
        for name, ids, train, test in zip(_categorical(schema), *figures, strict=True):
            rows[name] += [f"{ids:,}", f"{train:.2%}", f"{test:.2%}"]
    if not schema.is_criteo:
        head.insert(1, "Type")
        for feature in schema.features:
            rows[feature.name].insert(1, feature.type + ", hashed" * bool(feature.hash_buckets))
    return Table("Figures by feature", head, list(rows.values()))
