"""A chosen model's evaluations. Each is made once, if the model lies in a store."""

import logging
from collections.abc import Callable
from typing import Any

from criteo_airflow.errors import CriteoError
from criteo_airflow.manifests.choice import ChosenModel
from criteo_airflow.manifests.dataset import DatasetManifest
from criteo_airflow.manifests.evaluation import Breakdown, EvaluationManifest
from criteo_airflow.settings.running import RunnerSettings
from criteo_airflow.storage.store import Store
from criteo_airflow.training import evaluations
from criteo_airflow.training.differences import Evaluated

log = logging.getLogger(__name__)

Result = tuple[Evaluated, Breakdown]

ON_A_FILE = "To compare the models on a file or folder of labelled rows, name it after them."


def on_raw_rows(
    chosen: ChosenModel, path: str, by: str | None = None, importance: bool = False
) -> Result:
    from criteo_airflow.serving.files import files_in
    from criteo_airflow.sources import folders

    addresses = files_in(path)
    found = Store(path).map(lambda each: folders.describe(Store(each).url), addresses)
    files = list(filter(None, found))

    def make() -> Result:
        from criteo_airflow.evaluation.raw_rows import evaluate_files
        from criteo_airflow.serving.scorer import Scorer

        for file in files:
            folders.prepare_to_read(file, None)
        result = evaluate_files(Scorer(chosen.model_dir), addresses, by, importance)
        for file in files:
            folders.check_unchanged(file, None)
        return result

    return _once(chosen, make, [each and each.version for each in found], by, importance)


def on_test_rows(chosen: ChosenModel) -> Evaluated:
    """Training stores it, except for a line. A missing one is made from the checkpoint."""
    store, model = _store_of(chosen), chosen.manifest
    if not (store and model):
        raise CriteoError(
            f"{chosen.model_dir} lies in no store, so its test rows are not known. {ON_A_FILE}"
        )

    def make() -> Result:
        from criteo_airflow.training.comparison import EarlierModel, evaluate_split

        dataset = DatasetManifest.find(store, model.dataset)
        if dataset is None or model.hyperparameters.trainer != "own":
            why = "the stock trainer made it" if dataset else "its data set is no longer there"
            raise CriteoError(
                f"The store has no evaluation of model {model.key} on its test rows, and cannot "
                f"make one, because {why}. {ON_A_FILE}"
            )
        threads = RunnerSettings().threads
        predict = EarlierModel(store, model.key, dataset, threads).predict
        return evaluate_split(store, dataset, predict, threads), Breakdown()

    return _once(chosen, make)[0]


def _once(chosen: ChosenModel, make: Callable[[], Result], *rows: Any) -> Result:
    store, model = _store_of(chosen), chosen.manifest
    if not (store and model):
        return make()
    key = EvaluationManifest.key_for(model, *rows)
    if manifest := EvaluationManifest.find_intact(store, key):
        if rows:
            log.info("evaluate: evaluation %s is in the store already", key)
        return evaluations.read(store, manifest), manifest.breakdown
    evaluated, breakdown = make()
    try:
        evaluations.publish(store, model, evaluated, key, breakdown)
    except CriteoError as error:  # whoever may read a store may evaluate its models
        log.warning("The evaluation is not kept. %s", error)
    return evaluated, breakdown


def _store_of(chosen: ChosenModel) -> Store | None:
    if chosen.manifest is None:
        return None
    url, folder = Store(chosen.model_dir).url, f"/{chosen.manifest.model_folder}"
    return Store(url.removesuffix(folder)) if url.endswith(folder) else None
