"""The model that a user has chosen: by its folder, by its name in a store, or as a line's."""

import re
from contextlib import suppress
from typing import NamedTuple

from criteo_airflow.errors import CriteoError
from criteo_airflow.manifests.model import ModelManifest
from criteo_airflow.storage import pointers
from criteo_airflow.storage.store import Store

MODEL_DIR = re.compile(rf"(?P<store>.+)/{ModelManifest.ROOT}/(?P<key>[0-9a-f]+)/.+")


class ChosenModel(NamedTuple):
    model_dir: str
    manifest: ModelManifest | None = None  # None if the folder lies in no store
    line: str | None = None
    day: int | None = None


def select_model(store: Store, name_or_key: str) -> ModelManifest:
    key = pointers.follow(store, ModelManifest, name_or_key) or name_or_key
    if manifest := ModelManifest.find(store, key):
        return manifest
    raise CriteoError(f"{store.url} has no model {name_or_key!r}. See `criteo status`.")


def model_named(store: Store, name_or_key: str) -> ChosenModel:
    manifest = select_model(store, name_or_key)
    return ChosenModel(store.address(manifest.model_folder), manifest)


def model_in(folder: str) -> ChosenModel:
    """A server may have permission to read the folder, and not the manifest above it."""
    if place := MODEL_DIR.fullmatch(Store(folder).url):
        with suppress(CriteoError, PermissionError):
            return ChosenModel(folder, ModelManifest.find(Store(place["store"]), place["key"]))
    return ChosenModel(folder)
