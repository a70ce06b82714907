"""Loads what a report shows: a run, or else what the store's `latest` pointers name."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from criteo_airflow.errors import CriteoError, Damaged
from criteo_airflow.lines.line import Line
from criteo_airflow.manifests import runs
from criteo_airflow.manifests.dataset import DatasetManifest
from criteo_airflow.manifests.line import LineDay
from criteo_airflow.manifests.model import ModelManifest
from criteo_airflow.manifests.parsed import ParsedManifest
from criteo_airflow.manifests.plan import Plan
from criteo_airflow.manifests.raw import RawManifest
from criteo_airflow.manifests.runs import RunRecord
from criteo_airflow.manifests.vocabulary import VocabularyManifest
from criteo_airflow.schema import CRITEO, Schema
from criteo_airflow.storage import pointers
from criteo_airflow.storage.answers import asking_once
from criteo_airflow.storage.outputs import Manifest
from criteo_airflow.storage.store import Store
from criteo_airflow.training.listing import model_rows

Found = TypeVar("Found")
Kind = TypeVar("Kind", bound=Manifest)
LISTED_RUNS = 25


@dataclass
class ReportData:
    """Any part may be absent: a run may stop anywhere, and a store may be cleaned."""

    store: Store
    run: RunRecord | None = None
    checked_by: RunRecord | None = None  # the run whose sensors looked at the data set
    fetched: list[RawManifest] = field(default_factory=list)
    parsed: list[ParsedManifest] = field(default_factory=list)
    vocabulary: VocabularyManifest | None = None
    dataset: DatasetManifest | None = None
    is_published: bool = False  # a pointer names the data set, so it has passed the sensors
    model: ModelManifest | None = None
    models: list[dict[str, Any]] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    day: LineDay | None = None  # what a run has added to its line
    damage: list[str] = field(default_factory=list)
    source: str | None = None
    until: datetime | None = None  # what was made after a run had stopped is another run's
    airflow_state: str | None = None  # the run's, where Airflow can be asked

    @property
    def row_schema(self) -> Schema:
        made = self.dataset or self.vocabulary or next(iter(self.parsed), None)
        return made.row_schema if made else CRITEO

    @property
    def places(self) -> dict[str, str]:
        """Where the rows came from, and where the results lie."""
        folders = {
            "Data set": self.dataset and self.dataset.folder,
            "Model": self.model and self.model.model_folder,
        }
        stored = {name: self.store.address(each) for name, each in folders.items() if each}
        return ({"Source": self.source} if self.source else {}) | stored

    def read(self, reader: Callable[..., Found], *args: Any) -> Found | None:
        """A damaged manifest may be why a run failed, so it must not prevent the report."""
        try:
            return reader(self.store, *args)
        except Damaged as error:
            if str(error) not in self.damage:
                self.damage.append(str(error))
            return None

    def find(self, kind: type[Kind], key: str | None) -> Kind | None:
        found = self.read(kind.find, key) if key else None
        return None if found and self.until and found.created > self.until else found

    def find_each(self, kind: type[Kind], keys: Iterable[str]) -> list[Kind]:
        return [each for each in self.store.map(partial(self.find, kind), keys) if each]

    def recent_runs(self) -> list[RunRecord]:
        """Newest first."""
        names = [name for name in self.store.children(runs.ROOT) if name[0].isdigit()]
        found = self.store.map(partial(self.read, RunRecord.find), names[: -LISTED_RUNS - 1 : -1])
        return [run for run in found if run and run.steps]


@asking_once()
def named_run(store: Store, run_id: str) -> ReportData:
    if run_id in store.children(runs.ROOT) and (run := RunRecord.find(store, run_id)):
        return of_run(store, run)
    raise CriteoError(f"{store.url} has no run {run_id!r}. Its runs are the folders in runs/.")


@asking_once()
def of_run(store: Store, run: RunRecord) -> ReportData:
    data = ReportData(store, run, checked_by=run)
    data.model = data.find(ModelManifest, run.result.get("model_key"))
    data.until = None if run.state == "succeeded" else run.last_moved
    plan = data.read(Plan.read, run.plan_path)
    if run.command and not plan:  # it worked on a data set that an earlier run has published
        data.checked_by = _publisher_of(data, run.result.get("dataset"))
        plan = data.read(Plan.read, data.checked_by.plan_path) if data.checked_by else None
    data.dataset = data.find(
        DatasetManifest, plan.dataset.key if plan else run.result.get("dataset")
    )
    if run.is_daily:
        name = plan.settings.line if plan else run.result.get("line")
        data.lines = [line for line in data.read(_lines) or [] if line.name == name]
    if data.dataset and run.state == "succeeded":
        days = (day for line in data.lines for day in line.days.values())
        data.day = next((day for day in days if day.dataset == data.dataset.key), None)
        if data.day and not data.model:
            data.model = data.find(ModelManifest, data.day.model)
    if plan:
        data.source, keys = plan.settings.source, dict.fromkeys(day.raw_key for day in plan.days)
        data.fetched = data.find_each(RawManifest, keys)
        data.vocabulary = data.find(VocabularyManifest, plan.vocabulary.key)
        data.parsed = data.find_each(ParsedManifest, keys)
    return _completed(data)


def _publisher_of(data: ReportData, dataset: str | None) -> RunRecord | None:
    checked = (run for run in data.recent_runs() if run.is_over("output_sensor"))
    return next((run for run in checked if dataset and run.result.get("dataset") == dataset), None)


@asking_once()
def latest(store: Store) -> ReportData:
    """The run that moved last. The first release's commands left only pointers."""
    data, trial = ReportData(store), ReportData(store)
    store.prefetch(
        partial(_lines, store),
        partial(_latest, trial, DatasetManifest),
        partial(ModelManifest.all, store),
        *(partial(pointers.names, store, kind) for kind in (DatasetManifest, ModelManifest)),
        trial.recent_runs,
    )
    data.lines = data.read(_lines) or []
    data.dataset, data.model = _latest(data, DatasetManifest), _latest(data, ModelManifest)
    if data.dataset and data.model and data.model.dataset != data.dataset.key:
        data.model = None  # it is listed among the other models
    recent = data.recent_runs()
    run = max(recent, key=lambda each: each.last_moved, default=None)
    if run and not _has_unrecorded_work(data, run, recent):
        return replace(of_run(store, run), lines=data.lines)
    if not data.dataset and not data.model:
        data.fetched = data.read(RawManifest.all) or []
        parsed = data.read(ParsedManifest.all) or []
        alike = (day for day in parsed if day.row_schema == parsed[-1].row_schema)
        data.parsed = sorted(alike, key=lambda day: day.day)
    return _completed(data)


def _lines(store: Store) -> list[Line]:
    """Those that have begun. A line reads its records late, so any damage is met here."""
    return [line for line in Line.all(store) if any([line.days, line.skipped, line.serving])]


def _latest(data: ReportData, kind: type[Kind]) -> Kind | None:
    return data.find(kind, data.read(pointers.follow, kind, pointers.LATEST))


def _has_unrecorded_work(data: ReportData, last: RunRecord, recent: list[RunRecord]) -> bool:
    """Whether the pointers that the last run has set now name an output that no run recorded."""
    if last.command or last.is_daily or last.state != "succeeded":
        return False
    recorded = {run.result.get(name) for run in recent for name in ("dataset", "model_key")}
    return any(each and each.key not in recorded for each in (data.dataset, data.model))


def _completed(data: ReportData) -> ReportData:
    if data.dataset and not data.checked_by:
        data.is_published = data.dataset.key in (data.read(pointers.names, DatasetManifest) or {})
    if not data.vocabulary and (made := data.dataset or data.model):
        data.vocabulary = data.find(VocabularyManifest, made.vocabulary)
    if not (data.run and data.run.is_daily):
        data.models = data.read(model_rows) or []
    return data
