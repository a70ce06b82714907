"""The models that --model can name. CONTRIBUTING.md says how to add one."""

from typing import NamedTuple


class Entry(NamedTuple):
    title: str
    # It has the model's `DEFINITION`. Only its name is here, so that settings load without it.
    module: str
    # The Model Garden's names for the model, if it has it.
    interactions: tuple[str, ...] = ()


MODELS = {
    "dlrm": Entry("DLRM", "criteo_airflow.training.models.dlrm", ("dot",)),
    "dcn_v2": Entry(
        "DCN-v2", "criteo_airflow.training.models.dcn_v2", ("multi_layer_dcn", "cross")
    ),
    "logistic": Entry("Logistic regression", "criteo_airflow.training.models.logistic"),
}
GARDEN_MODELS = {each: name for name, entry in MODELS.items() for each in entry.interactions}
