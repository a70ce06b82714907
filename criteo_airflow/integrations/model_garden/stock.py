"""Runs the Model Garden's unchanged trainer, and takes over its final weights.

They are then evaluated and exported as ours are, so that the figures can be compared. TensorFlow is
imported only after the trainer has ended, because a TPU admits one process.
"""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager, nullcontext
from pathlib import Path

from criteo_airflow.errors import CriteoError, Damaged
from criteo_airflow.formats.files import copy_checked
from criteo_airflow.integrations.model_garden import config as keys
from criteo_airflow.integrations.model_garden.dataset_config import (
    GardenConfig,
    as_yaml,
    data_config,
)
from criteo_airflow.manifests.checkpoint import TrainingState
from criteo_airflow.manifests.dataset import DatasetManifest
from criteo_airflow.manifests.hyperparameters import Hyperparameters
from criteo_airflow.manifests.model import Job, ModelManifest
from criteo_airflow.process import run_child
from criteo_airflow.scratch import scratch_folder
from criteo_airflow.stages.checks import check_files
from criteo_airflow.storage.files import write_file
from criteo_airflow.storage.store import Store
from criteo_airflow.training import checkpoints
from criteo_airflow.training.checkpoints import diverged
from criteo_airflow.training.devices import announce, gpus
from criteo_airflow.training.fit import Fitted
from criteo_airflow.training.model import Model
from criteo_airflow.training.program import EXPORT

log = logging.getLogger(__name__)

TRAINER = "official.recommendation.ranking.train"
MODEL_DIR = "stock"
STRATEGY, NUM_GPUS = "runtime.distribution_strategy", "runtime.num_gpus"


def stock_config(store: Store, dataset: DatasetManifest, chosen: Hyperparameters) -> GardenConfig:
    return {
        **chosen.stock_config,
        **{f"{keys.MODEL}.{name}": value for name, value in chosen.model.model_dump().items()},
        keys.BATCH_SIZE: chosen.batch_size,
        keys.STEPS: chosen.steps,
        **data_config(store, dataset),
    }


def _gpus_for(chosen: Hyperparameters) -> list[str]:
    """The trainer uses as many as it is told of, and the CPU in place of any that are missing."""
    config, found = chosen.stock_config, gpus()
    if (wanted := config.get(NUM_GPUS)) is None:
        limit = {"tpu": 0, "off": 1, "one_device": 1}.get(config.get(STRATEGY, ""), len(found))
        # Each takes an equal part of a batch.
        counts = [n for n in range(1, limit + 1) if chosen.batch_size % n == 0]
        return found[: max(counts, default=0)]
    if wanted not in range(len(found) + 1):
        raise CriteoError(
            f"The stock trainer is to use {wanted} GPU(s), but TensorFlow finds {len(found)}. "
            f"Install the CUDA libraries (see docs/training.md), or lower {NUM_GPUS} in --config."
        )
    return found[: int(wanted)]


def fit_stock(
    store: Store, job: Job, dataset: DatasetManifest, attempt_folder: str, threads: int
) -> Fitted:
    chosen, began = job.hyperparameters, time.monotonic()
    if min(chosen.batch_size, dataset.split(dataset.watched_split).rows) < 2:
        raise CriteoError("--trainer stock needs batches of two rows or more.")
    strategy = chosen.stock_config.get(STRATEGY, "mirrored")
    used = _gpus_for(chosen)
    runtime = {NUM_GPUS: len(used)} if used else {}
    announce(["a TPU"] if strategy == "tpu" else used)
    # The trainer opens files itself. A TPU reads the bucket; otherwise it gets a local copy.
    needs_copy = not store.is_local and strategy != "tpu"
    start = TrainingState(vocabulary=dataset.vocabulary, vocab_sizes=dataset.vocab_sizes)
    done = {"step": chosen.steps, "rows": chosen.steps * chosen.batch_size}
    if needs_copy and (saved := checkpoints.furthest(store, job, dataset)):
        model = Model(chosen.model, dataset.vocab_sizes, dataset.dense_columns)
        checkpoints.restore(store, saved, model)
        start = state = saved.state
        text = as_yaml(stock_config(store, dataset, chosen) | runtime)
    else:
        with scratch_folder("stock") as staging:
            seen = _copy(store, dataset, staging) if needs_copy else store
            text = as_yaml(stock_config(seen, dataset, chosen) | runtime)
            model = _train(seen, job, dataset, text, staging)
        # The stock loss has no offset, so the last bias has learnt it.
        model.weights[f"{model.architecture.dense_layers[-1].name}/bias"] -= chosen.logit_offset
        state = start.model_copy(update=done | {"seconds": time.monotonic() - began})
    files = [write_file(store, f"{attempt_folder}/{EXPORT}/model_garden.yaml", [text.encode()])]
    if needs_copy:  # the trainer's checkpoints went with the copy, and the export may yet fail
        files.append(checkpoints.save(store, attempt_folder, model, state).file)
    model.threads = threads
    return Fitted(model, state, [f"stock: {strategy}", *used], start, lambda: files)


def _copy(store: Store, dataset: DatasetManifest, folder: Path) -> Store:
    for shard in dataset.stored_files():
        copy_checked(store, shard, folder / shard.path)
    return Store(str(folder))


def _train(store: Store, job: Job, dataset: DatasetManifest, text: str, staging: Path) -> Model:
    config_file = staging.resolve() / "model_garden.yaml"
    config_file.write_text(text)
    # Attempts share this folder, so that the trainer resumes. The key covers the vocabulary.
    folder = ModelManifest.folder_of(job.key)
    model_dir, local = store.address(f"{folder}/{MODEL_DIR}"), None
    if store.is_local:
        # TensorFlow takes a checkpoint's path for a glob, so it is told nothing of the store's.
        model_dir, local = MODEL_DIR, Path(store.address(folder))
        local.mkdir(parents=True, exist_ok=True)
    with _on_checked_rows(store, job, dataset):
        _run(job.hyperparameters, local, f"--config_file={config_file}", f"--model_dir={model_dir}")
    from criteo_airflow.integrations.model_garden.weights import read_model

    with chdir(local) if local else nullcontext():
        return read_model(model_dir, text, dataset, job.hyperparameters)


@contextmanager
def _on_checked_rows(store: Store, job: Job, dataset: DatasetManifest) -> Iterator[None]:
    """The trainer checks nothing that it reads, so the shards are checked before and after it.

    Its checkpoints are dropped if they may have learnt from damaged rows.
    """
    folder = f"{ModelManifest.folder_of(job.key)}/{MODEL_DIR}"
    index = f"{folder}/checkpoint"
    # A finished model is trained again only if it is not trusted.
    if store.exists(index) and (
        store.exists(ModelManifest.path_of(job.key))
        or dataset.was_rebuilt_since(store.fs.modified(store.address(index)))
    ):
        store.remove(folder)
    check_files(store, dataset)
    try:
        yield
    finally:
        try:
            check_files(store, dataset)
        except Damaged:
            store.remove(folder)
            raise


def _run(chosen: Hyperparameters, folder: Path | None, *flags: str) -> None:
    def follow(line: str) -> None:
        if line.startswith(("train |", "restored model")):
            log.info("stock %s", line.partition("| output")[0].strip())
        if line.startswith("RuntimeError: The loss value is NaN"):
            raise diverged(chosen.steps)

    command = [sys.executable, "-m", TRAINER, f"--seed={chosen.seed}", *flags]
    run_child(command, name=TRAINER, cwd=folder, on_stdout=follow, on_stderr=follow)
