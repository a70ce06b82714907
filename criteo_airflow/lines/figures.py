"""Measures a parsed day, for comparing it with other days."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from criteo_airflow.manifests.line import Figures, LineDay
from criteo_airflow.manifests.parsed import Span, rows_in
from criteo_airflow.manifests.vocabulary import VocabularyManifest
from criteo_airflow.schema import TIME_TYPES, Schema
from criteo_airflow.stages.shards import codec
from criteo_airflow.stages.values.lookup import ValueLookup
from criteo_airflow.stages.vocab.files import read_tokens
from criteo_airflow.stages.vocab.lookup import Lookup
from criteo_airflow.stages.vocab.storing import whole_vocabulary
from criteo_airflow.storage.store import Store

COMMON_VALUES = 100


def figures_of(
    store: Store, spans: list[Span], schema: Schema, previous: LineDay | None = None
) -> Figures:
    rows = rows_in(spans)
    clicks, missing = codec.clicks_and_missing(store, spans)
    unknown = _unknown(store, spans, previous.vocabulary) if previous else ()
    common, uncommon = {}, {}
    for column, feature in enumerate(schema.categorical, schema.first_categorical):
        if feature.hash_buckets:
            known = previous.figures.common[feature.name] if previous else []
            common[feature.name], others = _common(store, spans, column, known)
            uncommon[feature.name] = others / rows
    return Figures(
        rows=rows,
        click_rate=clicks / rows,
        missing={name: n / rows for name, n in zip(schema.feature_names, missing, strict=True)},
        unknown={name: n / rows for name, n in unknown},
        common=common,
        uncommon=uncommon if previous else {},
    )


def _unknown(store: Store, spans: list[Span], key: str) -> Iterator[tuple[str, int]]:
    """The rows without an id. Hours and weekdays are left out: a new one is only the calendar's."""
    vocabulary = whole_vocabulary(store, key)
    schema = vocabulary.row_schema
    unknown_rows = _unknown_tokens if schema.is_criteo else _unknown_values
    for number, feature in enumerate(schema.categorical):
        if not feature.hash_buckets and feature.type not in TIME_TYPES:
            # Each makes its own lookup, so that one table at a time is in memory.
            yield feature.name, sum(unknown_rows(store, spans, vocabulary, number))


def _unknown_tokens(
    store: Store, spans: list[Span], vocabulary: VocabularyManifest, number: int
) -> Iterator[int]:
    lookup = Lookup(lambda n: read_tokens(store, vocabulary.files[n]), vocabulary.modulus)
    column = vocabulary.row_schema.first_categorical + number
    for values, counts in codec.read_each_counts(store, spans, column):
        yield int(lookup.ids(number, values, counts)[1])


def _unknown_values(
    store: Store, spans: list[Span], vocabulary: VocabularyManifest, number: int
) -> Iterator[int]:
    """A list counts if none of its items has an id."""
    lookup = ValueLookup(store, vocabulary)
    column = vocabulary.row_schema.first_categorical + number

    def unknown_in(span: Span) -> int:
        ids = lookup.id_columns(number, span.shard, codec.read_hashes(store, span.shard, number))
        return int(codec.read_counts(store, span, column)[1][~ids.any(axis=0)].sum())

    return store.ahead(unknown_in, spans, lambda span: 32 * span.shard.distinct[column])


def _common(
    store: Store, spans: list[Span], column: int, known: list[int]
) -> tuple[list[int], int]:
    """The day's most common values, and how many of its rows have none of the `known` ones."""
    totals, others = Counter[int](), 0
    for values, counts in codec.read_each_counts(store, spans, column):
        others += int(counts[~np.isin(values, known)].sum())
        top = np.lexsort([values, counts])[-COMMON_VALUES:]
        totals.update(dict(zip(values[top].tolist(), counts[top].tolist(), strict=True)))
    # The known ones fill up a small day's, so that the next day does not look new beside it.
    ranked = [value for value, count in totals.most_common() if count > 1] + known + list(+totals)
    return list(dict.fromkeys(ranked))[:COMMON_VALUES], others
