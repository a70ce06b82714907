"""Every kind of output that a store holds."""

import re
from functools import partial

from criteo_airflow.manifests.dataset import DatasetManifest
from criteo_airflow.manifests.dates import DatesManifest
from criteo_airflow.manifests.evaluation import EvaluationManifest
from criteo_airflow.manifests.exchange import ExchangeManifest
from criteo_airflow.manifests.history import AggregateManifest
from criteo_airflow.manifests.model import ModelManifest
from criteo_airflow.manifests.parsed import ParsedManifest
from criteo_airflow.manifests.raw import RawManifest
from criteo_airflow.manifests.vocabulary import (
    CountsManifest,
    TransformManifest,
    VocabularyManifest,
)
from criteo_airflow.storage.outputs import Manifest
from criteo_airflow.storage.store import Store

Kinds = tuple[type[Manifest], ...]

INTERMEDIATE: Kinds = (RawManifest, ParsedManifest, ExchangeManifest)
KINDS: Kinds = (
    *INTERMEDIATE,
    DatesManifest,
    CountsManifest,
    AggregateManifest,
    VocabularyManifest,
    DatasetManifest,
    ModelManifest,
    EvaluationManifest,
    TransformManifest,
)


def outputs_in(store: Store, kinds: Kinds = KINDS) -> list[tuple[type[Manifest], str]]:
    """The kind and key of every output, finished or not."""
    found = zip(kinds, store.map(partial(keys_of, store), kinds), strict=True)
    return [(kind, key) for kind, keys in found for key in keys]


def keys_of(store: Store, kind: type[Manifest]) -> list[str]:
    """Other names were not written by us: the Model Garden's guide uses the same folders."""
    return [name for name in store.children(kind.ROOT) if re.fullmatch("[0-9a-f]{16}", name)]
