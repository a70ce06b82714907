"""What a store holds, for `criteo status`. Few manifests are in memory at a time."""

import operator
from functools import partial

from criteo_airflow.lines.line import Line
from criteo_airflow.lines.summary import line_summary
from criteo_airflow.maintenance.kinds import KINDS
from criteo_airflow.manifests.dataset import DatasetManifest
from criteo_airflow.manifests.parsed import ParsedManifest
from criteo_airflow.storage import pointers
from criteo_airflow.storage.outputs import Manifest
from criteo_airflow.storage.store import Store
from criteo_airflow.training.listing import Row, model_rows


def overview(store: Store) -> Row:
    parts = (_days, _datasets, partial(model_rows, with_paths=True), _lines, _usage)
    found = store.map(operator.call, (partial(part, store) for part in parts))
    days, datasets, models, lines, usage = found
    daily = {day["dataset"] for line in lines for day in line["days"]}
    return {
        "store": store.url,
        "days": days,
        "datasets": _without_defaults([row for row in datasets if row["key"] not in daily]),
        "models": models,
        "lines": lines,
        "usage": usage,
    }


def _days(store: Store) -> list[Row]:
    def row(parsed: ParsedManifest) -> Row:
        return {
            "day": parsed.day,
            "first_file": parsed.sources[0].name,
            "rows": parsed.work.rows,
            "bad_rows": parsed.bad_rows,
            "key": parsed.key,
        }

    return sorted(ParsedManifest.summaries(store, row), key=operator.itemgetter("day"))


def _datasets(store: Store) -> list[Row]:
    names = pointers.names(store, DatasetManifest)

    def row(dataset: DatasetManifest) -> Row:
        schema, own = dataset.row_schema, names.get(dataset.key, [])
        custom = f"{schema.label} by {len(schema.features):,} feature(s)"
        return {
            "name": ", ".join(own),
            "key": dataset.key,
            "schema": "criteo" if schema.is_criteo else custom,
            "recipe": dataset.recipe,
            "format": dataset.format,
            "history": dataset.history and dataset.history.title,
            "train_rows": dataset.train.rows,
            "validation_rows": dataset.validation and dataset.validation.rows,
            "test_rows": dataset.test.rows,
            "ids": sum(dataset.vocab_sizes),
            "names": own,
            "vocab_sizes": dataset.vocab_sizes,
            "vocab_dir": dataset.summary(store)["vocab_dir"],
            "data_dir": store.address(dataset.folder),
            **dataset.locations(store),
        }

    return DatasetManifest.summaries(store, row)


def _without_defaults(rows: list[Row]) -> list[Row]:
    defaults = {"schema": "criteo", "history": None, "validation_rows": None}
    unused = {name for name, value in defaults.items() if all(row[name] == value for row in rows)}
    return [{name: value for name, value in row.items() if name not in unused} for row in rows]


def _lines(store: Store) -> list[Row]:
    return store.map(line_summary, Line.all(store))


def _usage(store: Store) -> list[Row]:
    def size_of(kind: type[Manifest]) -> int:
        folders = (f"{kind.ROOT}/{name}" for name in store.children(kind.ROOT))
        return sum(store.map(lambda folder: sum(store.sizes(folder).values()), folders))

    sizes = zip(KINDS, store.map(size_of, KINDS), strict=True)
    return [{"folder": kind.ROOT, "bytes": size} for kind, size in sizes if size]
