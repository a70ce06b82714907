"""Brings the records of earlier releases up to date. Nothing else knows of old versions."""

import hashlib
import json
import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, pairwise

from criteo_airflow.storage.records import Json, upgrade
from criteo_airflow.storage.store import Store


@upgrade("Plan", from_version=1)
def drop_earlier_models(plan: Json, store: Store, path: str) -> Json:
    """They were stored as a setting. The day's record beside the plan has them too."""
    settings = {name: value for name, value in plan["settings"].items() if name != "lineage"}
    return plan | {"settings": settings}


@upgrade("LineDay", from_version=1)
def store_identity(day: Json, store: Store, path: str) -> Json:
    # The next day's `follows` holds this very hash, however keys are made from now on.
    inputs = json.dumps([1, day["number"], day["vocabulary"], day["model"]])
    is_finished = bool(day["vocab_sizes"])  # a run's draft is not
    was_behind = day["verdict"].startswith("The serving model is of a later day")
    return day | {
        "identity": hashlib.sha256(inputs.encode()).hexdigest()[:16] if is_finished else None,
        "fingerprint": None,
        "shards_hash": day["content"],
        "held_out": "last",
        "refused": bool(day["model"]) and not day["promoted"] and not was_behind,
    }


@upgrade("Serving", from_version=1)
def list_rolled_back_models(serving: Json, store: Store, path: str) -> Json:
    """A promoted model of the serving day or a later one was rolled back, unless it serves."""
    folder, current = f"{path.rpartition('/')[0]}/days", serving["current"]
    stems = (name.removesuffix(".json") for name in store.children(folder))
    later = (stem for stem in stems if stem.isdigit() and int(stem) >= current["day"])
    days = (json.loads(store.read(f"{folder}/{stem}.json")) for stem in later)
    promoted = {day["model"] for day in days if day["promoted"]}
    return serving | {"rolled_back": sorted(promoted - {current["model"]})}


@upgrade("ModelManifest", from_version=1)
def give_intervals(model: Json, store: Store, path: str) -> Json:
    """Only the log loss had a paired error. The AUC gets that of random scores, as it did then."""
    if not (comparison := model.get("comparison")):
        return model

    def estimate(value: float, error: float) -> Json:
        return {"value": value, "low": value - 2 * error, "high": value + 2 * error}

    own, against = model["metrics"], None
    if gap := comparison["behind_rival"]:
        against = {"auc": None, "log_loss": estimate(gap["mean"], gap["error"])}
        if pairs := own["clicks"] * (own["rows"] - own["clicks"]):
            error = math.sqrt((own["rows"] + 1) / (12 * pairs))
            against["auc"] = estimate(own["auc"] - comparison["rival"]["auc"], error)
    return model | {"comparison": comparison | {"against_serving": against}}


Shapes = Iterator[tuple[str, list[int]]]
SLOTS = {"Adam": ("m", "v"), "Adagrad": ("accumulator",), "SGD": ()}
STEP_COUNTER = "optimizer/iterations"


@upgrade("Checkpoint", from_version=1)
def name_the_tensors(record: Json, store: Store, path: str) -> Json:
    """The shapes follow from the hyperparameters, which are in the model's manifest or its job.

    An unfinished model has neither until it is resumed. Until then it lists no tensors.
    """
    folder, _, attempt = path.removesuffix("/checkpoint/checkpoint.json").rpartition("/")
    model = _read(store, f"{folder}/manifest.json") or _read(store, f"{folder}/job.json")
    is_published = model.get("attempt") == attempt
    return record | {
        "created": model["created"] if is_published else store.fs.modified(store.address(path)),
        "rows_checked": False,
        "tensors": _tensors(record, model["hyperparameters"]) if model else [],
    }


def _read(store: Store, path: str) -> Json:
    with suppress(FileNotFoundError, ValueError):
        return json.loads(store.read(path))
    return {}


def _tensors(record: Json, chosen: Json) -> list[Json]:
    def listed(dense_columns: int) -> tuple[list[Json], int]:
        shapes = list(_shapes(chosen, record["position"]["vocab_sizes"], dense_columns))
        sizes = (8 if name == STEP_COUNTER else 4 * math.prod(shape) for name, shape in shapes)
        *offsets, end = accumulate(sizes, initial=0)
        types = ("int64" if name == STEP_COUNTER else "float32" for name, _ in shapes)
        return [
            {"name": name, "shape": shape, "dtype": dtype, "offset": offset}
            for (name, shape), dtype, offset in zip(shapes, types, offsets, strict=True)
        ], end

    # The data set may be gone, but each of its dense columns adds the same number of bytes.
    without, with_one = listed(0)[1], listed(1)[1]
    dense_columns, rest = divmod(record["file"]["size"] - without, with_one - without)
    return listed(dense_columns)[0] if dense_columns > 0 and not rest else []


def _shapes(chosen: Json, vocab_sizes: list[int], dense_columns: int) -> Shapes:
    weights = list(_weights(chosen["shape"], len(vocab_sizes), dense_columns))
    yield "dense_mean", [dense_columns]
    yield "dense_scale", [dense_columns]
    yield from weights
    yield STEP_COUNTER, []
    for slot in SLOTS[chosen["dense_optimizer"]]:
        yield from ((f"{name}/{slot}", shape) for name, shape in weights)
    for suffix in ("", "/accumulator") if chosen["embedding_optimizer"] == "Adagrad" else ("",):
        for feature, size in enumerate(vocab_sizes):
            yield f"embeddings/{feature}{suffix}", [size, chosen["shape"]["embedding_dim"]]


def _weights(shape: Json, features: int, dense_columns: int) -> Shapes:
    yield from _layers("bottom", [dense_columns, *shape["bottom_mlp"]])
    width = shape["bottom_mlp"][-1]
    mixed = features * shape["embedding_dim"] + width
    if shape["interaction"] == "dot":
        mixed = features * (features + 1) // 2
    elif shape["interaction"] == "cross":
        yield from _layers("cross", [mixed, mixed])
    else:
        layers, rank = range(shape["dcn_num_layers"]), shape["dcn_low_rank_dim"]
        yield from ((f"cross_down/{n}/kernel", [mixed, rank]) for n in layers)
        for n in layers:
            yield f"cross_up/{n}/kernel", [rank, mixed]
            if shape["dcn_use_bias"]:
                yield f"cross_up/{n}/bias", [mixed]
    yield from _layers("top", [mixed + width * shape["concat_dense"], *shape["top_mlp"]])


def _layers(name: str, widths: list[int]) -> Shapes:
    for n, (inputs, outputs) in enumerate(pairwise(widths)):
        yield f"{name}/{n}/kernel", [inputs, outputs]
        yield f"{name}/{n}/bias", [outputs]
