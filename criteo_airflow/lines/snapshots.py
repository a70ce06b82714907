"""--from-model: what a new line takes over from a snapshot."""

from datetime import date, timedelta
from typing import Any

from criteo_airflow.errors import CriteoError
from criteo_airflow.lines.schemas import differences
from criteo_airflow.manifests.choice import select_model
from criteo_airflow.manifests.dataset import DatasetManifest
from criteo_airflow.manifests.line import Served, Snapshot
from criteo_airflow.manifests.model import ModelManifest
from criteo_airflow.manifests.vocabulary import VocabularyManifest
from criteo_airflow.schema import as_json
from criteo_airflow.settings import Settings
from criteo_airflow.settings.data import BUILT_IN_SCHEMA
from criteo_airflow.settings.group import as_typed
from criteo_airflow.sources.layouts import CRITEO_FIRST_DATE
from criteo_airflow.sources.schemas import read_schema, with_schema
from criteo_airflow.storage.store import Store
from criteo_airflow.training.definition import definition_of


class NamedSnapshot:
    """Refuses a model that a line cannot go on from."""

    def __init__(self, store: Store, name: str) -> None:
        self._name = name
        self._model = model = select_model(store, name)
        if not (dataset := DatasetManifest.find(store, model.dataset)):
            raise self._refusal("its data set, which says what days it has learned, is gone")
        if not store.exists(VocabularyManifest.path_of(model.vocabulary)):
            raise self._refusal("its vocabulary is gone")
        if dataset.recipe != "default":
            raise self._refusal(
                f"it was made with --recipe {dataset.recipe}, which has no id for unknown tokens"
            )
        if model.hyperparameters.trainer == "stock":
            raise self._refusal("it was trained with --trainer stock, whose checkpoints differ")
        self._dataset = dataset
        self._last = [day for day in dataset.days if day.split == "train"][-1]

    def _refusal(self, reason: str) -> CriteoError:
        return CriteoError(
            f"A line cannot start from model {self._name!r}: {reason}. Train the snapshot again "
            "with `criteo run`, or leave out --from-model."
        )

    @property
    def first_date(self) -> date | None:
        """The date of the snapshot's day 0, if its days have dates."""
        return self._last.date and self._last.date - timedelta(self._last.number)

    def settings_for(self, settings: Settings) -> Settings:
        """The run's settings, with those that the model's ids and columns depend on."""
        given, schema = settings.model_fields_set, self._dataset.row_schema
        if "schema" in given and (wanted := read_schema(settings)) != schema:
            raise CriteoError(
                f"Model {self._name!r} was trained with another --schema: "
                f"{differences(schema, wanted)}. Leave out --schema, as the line takes the model's."
            )
        text = BUILT_IN_SCHEMA if schema.is_criteo else as_json(schema)
        settings = with_schema(settings.model_copy(update={"schema": text}))
        inherited = self._inherited()
        own = with_schema(settings.model_copy(update=inherited))
        has = {name: getattr(own, name) for name in inherited} | shape_of(self._model)
        for name in sorted(given & has.keys()):
            if (value := getattr(settings, name)) != has[name]:
                raise CriteoError(
                    f"Model {self._name!r} was trained with {as_typed(name, has[name])}, so a line "
                    f"cannot go on from it with {as_typed(name, value)}. Leave that out."
                )
        return own

    def _inherited(self) -> dict[str, Any]:
        dataset, history = self._dataset, self._dataset.history
        values = {"max_vocab_size": dataset.modulus, "min_count": dataset.min_count}
        if history is None:
            return values | {"history": None}
        schema = dataset.row_schema
        quoted = [
            '"{}"'.format(n.replace('"', '""')) for n in (schema.label, *schema.feature_names)
        ]
        crosses = (map(quoted.__getitem__, history.columns_of(each)) for each in history.features)
        return values | {
            "history": ",".join(map("+".join, crosses)),
            "history_windows": ",".join(map(str, history.windows)),
        }

    def last_day(self, first_date: date | None, at_source: date | None) -> int | None:
        """The line's number for the last training day, by the chosen and the source's first date.

        None if nothing relates the snapshot's numbers to the source's dates.
        """
        if self._last.date and first_date:
            return (self._last.date - first_date).days
        return self._last.number if first_date or at_source in (None, CRITEO_FIRST_DATE) else None

    def record(self, last_day: int | None, first_day: int) -> Snapshot:
        last_day = first_day - 1 if last_day is None else last_day
        model, history, shift = self._model, self._dataset.history, last_day - self._last.number
        counted = [(number + shift, key) for number, key in history.days] if history else []
        return Snapshot(
            name=self._name,
            served=Served(day=min(last_day, first_day - 1), model=model.key, trained=model.created),
            vocabulary=model.vocabulary,
            history_days=[(number, key) for number, key in counted if number < first_day],
        )


def shape_of(model: ModelManifest) -> dict[str, Any]:
    """The settings that a warm start cannot change."""
    config = model.hyperparameters.model
    sizes = (
        {} if definition_of(config.name).fixed_sizes else {"embedding_dim": config.embedding_dim}
    )
    return {"model": config.name} | sizes
