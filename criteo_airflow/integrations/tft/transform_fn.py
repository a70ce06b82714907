"""A finished vocabulary as the folder that `tft.TFTransformOutput` loads."""

import logging
from functools import partial
from pathlib import Path

from criteo_airflow.manifests.history import History
from criteo_airflow.manifests.vocabulary import TransformManifest, VocabularyManifest
from criteo_airflow.stages.vocab.storing import whole_vocabulary
from criteo_airflow.storage.files import StoredFile, write_file
from criteo_airflow.storage.keys import key_of
from criteo_airflow.storage.store import Store

log = logging.getLogger(__name__)


def write_transform_fn(store: Store, vocabulary_key: str) -> str:
    """Returns the folder's address."""
    key = key_of("transform_fn", vocabulary_key)
    folder = TransformManifest.folder_of(key)
    if not TransformManifest.find_intact(store, key):
        files = _export(store, whole_vocabulary(store, vocabulary_key), folder)
        TransformManifest(key=key, vocabulary=vocabulary_key, files=files).publish(store)
    return store.address(folder)


def warn_of_history(history: History | None) -> None:
    if history:
        log.warning(
            "The transform_fn covers the dense features and the vocabulary only, and not the data "
            "set's %d history columns. The exported model and --feast have those.",
            len(history.all_names),
        )


def _export(store: Store, vocabulary: VocabularyManifest, folder: str) -> list[StoredFile]:
    from criteo_airflow.integrations.tft.engine import copy_vocabularies
    from criteo_airflow.integrations.tft.environment import new_workspace, run_program

    files = []
    with new_workspace() as workspace:
        copy_vocabularies(store, vocabulary, workspace)
        unknown_id = 0 if vocabulary.recipe == "default" else -1
        run_program("transform_fn", workspace, vocabulary.modulus, unknown_id)
        for path in sorted(filter(Path.is_file, (workspace / "output").rglob("*"))):
            with path.open("rb") as file:
                target = f"{folder}/{path.relative_to(workspace / 'output')}"
                files.append(write_file(store, target, iter(partial(file.read, 1 << 20), b"")))
    return files
