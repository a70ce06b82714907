"""Settings that shape the model and its training."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from criteo_airflow.models import MODELS
from criteo_airflow.settings.group import Group

if TYPE_CHECKING:
    ModelName = str
else:
    ModelName = Literal[*MODELS]
TrainerName = Literal["own", "stock"]


class TrainingSettings(Group):
    model: ModelName | None = Field(
        None,
        description="The architecture. 'logistic' is a baseline for the others. Default: the one "
        "in --config, else dlrm.",
    )
    epochs: int | None = Field(
        None,
        ge=1,
        le=10_000,
        description="The number of passes over the rows. Default: 1, and up to 8 for logistic.",
    )
    batch_size: int | None = Field(
        None,
        ge=1,
        le=1 << 20,
        description="The number of rows in a step, over all devices. Default: chosen from the "
        "number of rows.",
    )
    learning_rate: float | None = Field(
        None,
        gt=0,
        le=1000,
        description="The peak learning rate of the network's optimiser, not scaled by the batch "
        "size. Default: 0.003 for Adam, and 0.01 for logistic.",
    )
    embedding_learning_rate: float | None = Field(
        None,
        gt=0,
        le=1000,
        description="The peak learning rate of the embeddings, not scaled by the batch size. "
        "Default: 0.08 for Adagrad, and 0.11 to 0.32 for logistic.",
    )
    embedding_dim: int | None = Field(
        None,
        ge=1,
        le=4096,
        description="The length of each embedding, and the width of the bottom MLP's last layer. "
        "Default: 16, or 32 from 50 million rows. For logistic it is always 1.",
    )
    config: str | None = Field(
        None,
        description="A Model Garden YAML file with the model config and schedule. Flags win "
        "over it.",
    )
    trainer: TrainerName = Field(
        "own",
        description="'own' is this project's trainer. 'stock' is the Model Garden's unchanged "
        "trainer, which can use TPUs.",
    )
