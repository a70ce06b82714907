"""The manifests of a vocabulary and of a day's token counts."""

from typing import ClassVar, Literal

from pydantic import Field

from criteo_airflow.schema import CRITEO, Schema
from criteo_airflow.settings.data import Recipe
from criteo_airflow.storage.files import StoredFile
from criteo_airflow.storage.keys import Record, key_of
from criteo_airflow.storage.outputs import Manifest
from criteo_airflow.storage.store import Store

# The first line of a default-recipe vocabulary, which gives unknown tokens the id 0.
UNKNOWN_TOKEN = -1

# Which files a line's day still has: all, all but its running counts, or only what it added.
Kept = Literal["all", "ids", "added"]


class Coverage(Record):
    """What a feature's vocabulary would be at some `min_count`."""

    min_count: int
    tokens: int
    rows: int


class FeatureFiles(Record):
    file: StoredFile  # its `rows` are the vocabulary's size
    hashes: StoredFile | None = None  # of a custom schema's values, as uint64 from id 1 on
    # If it is append-only: the counts of all days so far, or of a custom schema's rare values.
    running_counts: StoredFile | None = Field(default=None, alias="running_tallies")


class FeatureVocabulary(FeatureFiles):
    coverage: list[Coverage]
    # The day's new ids, and its counts of what had no id. Whole files can be made from these.
    added: FeatureFiles | None = None

    def stored_files(self, kept: Kept = "all") -> list[StoredFile]:
        files = [self.file, self.hashes] if kept != "added" else []
        files += [self.running_counts] if kept == "all" else []
        if added := self.added:
            files += [added.file, added.hashes, added.running_counts]
        return list(filter(None, files))


class VocabularyManifest(Manifest):
    ROOT = "criteo_vocab"
    # Has an empty file for each vocabulary whose whole files can be made again from its parts.
    WITH_COPIES: ClassVar[str] = f"{ROOT}/with_copies"

    recipe: Recipe
    modulus: int
    min_count: int
    features: list[FeatureVocabulary]
    row_schema: Schema = CRITEO
    extends: str | None = None  # the key of the vocabulary that the features' `added` files follow
    kept: Kept = "all"

    @classmethod
    def files_folder(cls, key: str) -> str:
        return f"{cls.folder_of(key)}/tftransform_tmp"

    @property
    def sizes(self) -> list[int]:
        return [feature.file.rows for feature in self.features]

    @property
    def files(self) -> list[StoredFile]:
        return [feature.file for feature in self.features]

    def stored_files(self) -> list[StoredFile]:
        return [file for feature in self.features for file in feature.stored_files(self.kept)]

    def publish(self, store: Store) -> None:
        if self.extends and self.kept != "added":
            store.write(f"{self.WITH_COPIES}/{self.key}", b"")
        super().publish(store)


class CountsManifest(Manifest):
    """How often a day has each token. A feature's file is int64 counts, then uint32 tokens."""

    ROOT = "criteo_tallies"

    features: list[StoredFile]

    @staticmethod
    def key_for(day_key: str, modulus: int) -> str:
        return key_of("tallies", day_key, modulus)

    def stored_files(self) -> list[StoredFile]:
        return self.features


class TransformManifest(Manifest):
    ROOT = "criteo_transform"

    vocabulary: str  # its key
    files: list[StoredFile]

    def stored_files(self) -> list[StoredFile]:
        return self.files
