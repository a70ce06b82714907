"""The data set that a plan will make, as far as it decides the model, before it is there."""

from criteo_airflow.integrations.model_garden import published
from criteo_airflow.manifests.dataset import DatasetManifest, Split, SplitName
from criteo_airflow.manifests.model import ModelManifest
from criteo_airflow.manifests.parsed import ParsedManifest, rows_in
from criteo_airflow.manifests.plan import Plan
from criteo_airflow.manifests.vocabulary import VocabularyManifest
from criteo_airflow.settings import Settings
from criteo_airflow.settings.data import PRESETS
from criteo_airflow.stages.shuffle.geometry import ranges_of
from criteo_airflow.stages.sizes import Profile, Sizes
from criteo_airflow.storage.files import StoredFile

FEWEST_ROWS = 2  # of a split that either trainer takes
FEWEST_BYTES_PER_CELL = 2  # in TSV, which is the only format that a trainer copies


def at_least(plan: Plan, previous: str | None) -> DatasetManifest:
    """No larger than the real one will be. `previous` is the model that a line's day follows."""
    if made := DatasetManifest.find(plan.store, plan.dataset.key):
        return made
    sizes, rows = _known_vocab_sizes(plan), _known_rows(plan)
    if sizes is None and previous:  # a line's vocabulary only grows
        sizes = ModelManifest.get(plan.store, previous).vocab_sizes
    schema = plan.row_schema
    sizes = sizes or [1 + (each.hash_buckets or 0) for each in schema.categorical]
    row_bytes = FEWEST_BYTES_PER_CELL * (1 + len(schema.features))
    return _dataset(plan, sizes, rows or [FEWEST_ROWS] * len(plan.days), row_bytes)


def estimated(plan: Plan, settings: Settings, profile: Profile | None = None) -> DatasetManifest:
    """Takes from the source's file sizes what the store cannot tell yet."""
    if made := DatasetManifest.find(plan.store, plan.dataset.key):
        return made
    if profile is None and not plan.row_schema.is_criteo:
        from criteo_airflow.stages.profiles import Sampled  # it loads the readers

        profile = Sampled(plan, settings)
    sizes = Sizes(plan, profile := profile or Profile())
    rows = _known_rows(plan) or list(map(profile.day_rows, plan.days))
    return _dataset(plan, _known_vocab_sizes(plan) or sizes.tokens, rows, sizes.output_row_bytes)


def from_source(plan: Plan, profile: Profile) -> DatasetManifest:
    """Asks nothing of the store."""
    sizes, rows = Sizes(plan, profile), list(map(profile.day_rows, plan.days))
    ids = list(published.VOCAB_SIZES) if _is_published_run(plan) else sizes.tokens
    return _dataset(plan, ids, rows, sizes.output_row_bytes)


def _known_vocab_sizes(plan: Plan) -> list[int] | None:
    if stored := VocabularyManifest.find(plan.store, plan.vocabulary.key):
        return stored.sizes
    return list(published.VOCAB_SIZES) if _is_published_run(plan) else None


def _is_published_run(plan: Plan) -> bool:
    """The preset is also used for trials on a few rows, and other flags win over it."""
    settings = plan.settings
    if not settings.preset or len(plan.days) != len(published.DAY_ROWS):
        return False
    preset, rows = PRESETS[settings.preset], sum(map(Profile().estimate_rows, plan.days))
    is_same = all(getattr(settings, name) == preset[name] for name in ("recipe", "max_vocab_size"))
    return is_same and 0.9 < rows / sum(published.DAY_ROWS) < 1.1


def _known_rows(plan: Plan) -> list[int] | None:
    """Of each day."""
    parsed = {}
    for key in {day.raw_key for day in plan.days}:
        if plan.is_draft or not (found := ParsedManifest.find(plan.store, key)):
            return list(published.DAY_ROWS) if _is_published_run(plan) else None
        parsed[key] = found
    return [rows_in(parsed[day.raw_key].spans(day)) for day in plan.days]


def _dataset(
    plan: Plan, vocab_sizes: list[int], day_rows: list[int], row_bytes: float
) -> DatasetManifest:
    """A manifest whose splits are one shard each. It is never stored."""
    rows_of = {day.number: rows for day, rows in zip(plan.days, day_rows, strict=True)}

    def split(name: SplitName) -> Split:
        days = [rows_of[day.number] for day in plan.days_in(name)]
        read = sum(each.rows for each in ranges_of(plan.exchange.splits[name], days))
        share = plan.exchange.keep_negatives if name == "train" else 1
        rows = max(int(read * share), FEWEST_ROWS)
        shard = StoredFile(path=name, size=int(rows * row_bytes), checksum="", rows=rows)
        return Split(rows_read=read, clicks=0, unknown=[], shards=[shard])

    history = plan.exchange.history
    return DatasetManifest(
        key=plan.dataset.key,
        format=plan.dataset.format,
        recipe=plan.settings.recipe,
        modulus=plan.vocabulary.modulus,
        min_count=plan.vocabulary.min_count,
        seed=plan.exchange.seed,
        keep_negatives=plan.exchange.keep_negatives,
        vocabulary=plan.vocabulary.key,
        vocab_sizes=vocab_sizes,
        dense_columns=len(plan.row_schema.dense_columns + (history.all_names if history else [])),
        row_schema=plan.row_schema,
        history=history,
        days=[],
        train=split("train"),
        validation=plan.exchange.validation and split("validation"),
        test=split("test"),
        stages={},
    )
