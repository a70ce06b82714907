"""The one model behind the flags, the trigger form, CRITEO_* variables and the reference."""

from criteo_airflow.settings.chain import ChainSettings, MlflowSettings, NotifierSettings
from criteo_airflow.settings.daily import (
    GuardSettings,
    LineSettings,
    WaitingSettings,
)
from criteo_airflow.settings.data import (
    DatasetSettings,
    EngineSettings,
    LabelSettings,
    PresetSettings,
    SourceSettings,
    StoreSettings,
)
from criteo_airflow.settings.group import Group
from criteo_airflow.settings.history import HistorySettings
from criteo_airflow.settings.launching import (
    AlgorithmSettings,
    LauncherSettings,
    SageMakerSettings,
    VertexSettings,
)
from criteo_airflow.settings.running import RunnerSettings
from criteo_airflow.settings.sweep import Sweeping
from criteo_airflow.settings.training import TrainingSettings

# Only a DAG launches training elsewhere.
LAUNCH_GROUPS: dict[str, type[Group]] = {
    "Launcher": LauncherSettings,
    "Vertex AI": VertexSettings,
    "SageMaker": SageMakerSettings,
    "Your own algorithm": AlgorithmSettings,
}
GROUPS: dict[str, type[Group]] = {
    "Store": StoreSettings,
    "Source": SourceSettings,
    "Data set": DatasetSettings,
    "History": HistorySettings,
    "Name": LabelSettings,
    "Preset": PresetSettings,
    "Runner": RunnerSettings,
    "tf.Transform": EngineSettings,
    "Training": TrainingSettings,
    **LAUNCH_GROUPS,
    "MLflow": MlflowSettings,
    "Steps": ChainSettings,
}
# What only the daily DAG has.
DAILY_GROUPS: dict[str, type[Group]] = {
    "Line": LineSettings,
    "Waiting": WaitingSettings,
    "Drift and promotion": GuardSettings,
}

SNAPSHOT_DAG, DAILY_DAG = "criteo_snapshot", "criteo_daily"
# The settings that each DAG does not have.
FOREIGN: dict[str, set[str]] = {
    SNAPSHOT_DAG: {
        *(name for group in DAILY_GROUPS.values() for name in group.model_fields),
    },
    DAILY_DAG: {
        "days",
        "test_days",
        "validation_days",
        "max_test_rows",
        "recipe",
        "preset",
        "name",
        *EngineSettings.model_fields,
        *AlgorithmSettings.model_fields,
    },
}


class Settings(
    Sweeping,
    GuardSettings,
    WaitingSettings,
    LineSettings,
    ChainSettings,
    MlflowSettings,
    AlgorithmSettings,
    SageMakerSettings,
    VertexSettings,
    LauncherSettings,
    TrainingSettings,
    EngineSettings,
    RunnerSettings,
    PresetSettings,
    LabelSettings,
    HistorySettings,
    DatasetSettings,
    SourceSettings,
    StoreSettings,
):
    """Every setting of a run."""


# The settings that a run's conf cannot carry, each with the reason.
RESERVED = Settings.reserved_fields() | NotifierSettings.reserved_fields()
