"""JSON records in the store, each with a format version of its own."""

import json
from collections.abc import Callable
from typing import Any, ClassVar, Self

from pydantic import computed_field

from criteo_airflow.errors import CriteoError, Damaged
from criteo_airflow.storage.keys import Record
from criteo_airflow.storage.store import Store

Json = dict[str, Any]
Step = Callable[[Json, Store, str], Json]

_steps: dict[tuple[str, int], Step] = {}


def upgrade(kind: str, from_version: int) -> Callable[[Step], Step]:
    """Registers the step that turns a record of this class and version into the next version."""
    return lambda step: _steps.setdefault((kind, from_version), step)


def upgraded(kind: str, record: Json, version: int, store: Store, path: str) -> Json:
    for old in range(record["format_version"], version):
        record = _steps[kind, old](record, store, path)
    return record


REMEDY = "Run `criteo verify --repair`, then the same command again to rebuild it."


class Versioned(Record):
    """A JSON file in the store that a later release may write in another form."""

    # Each kind has its own. Raising it takes a step in `upgrades`, and changes no key.
    VERSION: ClassVar[int] = 1
    # Running again writes such a record anew. So it is not synced to disk, and if a power cut
    # leaves it blank, it counts as absent.
    CAN_BE_REBUILT: ClassVar[bool] = False

    @computed_field  # type: ignore[prop-decorator]
    @property
    def format_version(self) -> int:
        return self.VERSION

    @classmethod
    def read(cls, store: Store, path: str) -> Self | None:
        try:
            text = store.read(path)
            if cls.CAN_BE_REBUILT and not text.strip(b"\0"):
                return None
            return cls.from_json(json.loads(text), store, path)
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError) as error:
            raise Damaged(f"{store.address(path)} is damaged. {REMEDY}") from error

    @classmethod
    def from_json(cls, content: Json, store: Store, path: str) -> Self:
        if content["format_version"] > cls.VERSION:
            raise CriteoError(
                f"{store.address(path)} has format version {content['format_version']}, but "
                f"this release reads up to {cls.VERSION}. Upgrade it, or use another store."
            )
        return cls.model_validate(upgraded(cls.__name__, content, cls.VERSION, store, path))

    def write(self, store: Store, path: str) -> None:
        store.write(path, self.model_dump_json().encode(), sync=not self.CAN_BE_REBUILT)
