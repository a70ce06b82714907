"""Everything that decides a model's weights, apart from the rows."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from criteo_airflow.models import GARDEN_MODELS
from criteo_airflow.settings.training import TrainerName
from criteo_airflow.storage.keys import Keyed

# Keras starts Adagrad at 0.1, which freezes a table whose gradients are means over a batch.
FIRST_ACCUMULATOR = 1e-6

Layers = Annotated[list[PositiveInt], Field(min_length=1)]
Initializer = Literal[
    "zeros",
    "ones",
    "truncated_normal",
    "random_normal",
    "random_uniform",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "lecun_normal",
    "lecun_uniform",
    "orthogonal",
]


class ModelConfig(Keyed):
    """The fields are those of the Model Garden's `task.model`."""

    KEY_FIELDS = (
        "interaction", "embedding_dim", "bottom_mlp", "top_mlp", "concat_dense", "dcn_num_layers",
        "dcn_low_rank_dim", "dcn_use_bias", "dcn_kernel_initializer", "dcn_bias_initializer",
    )  # fmt: skip

    interaction: str  # for a model that the Model Garden does not have, the model's name
    embedding_dim: PositiveInt
    bottom_mlp: Layers
    top_mlp: Layers
    concat_dense: bool = True
    dcn_num_layers: PositiveInt = 2
    dcn_low_rank_dim: PositiveInt = 32
    dcn_use_bias: bool = True
    dcn_kernel_initializer: Initializer = "truncated_normal"
    dcn_bias_initializer: Initializer = "zeros"

    @model_validator(mode="after")
    def _layers_fit(self) -> Self:
        if self.top_mlp[-1] != 1:
            raise ValueError("top_mlp must end in 1, the click probability")
        if self.interaction == "dot" and self.bottom_mlp[-1] != self.embedding_dim:
            raise ValueError("with the dot interaction, bottom_mlp must end in embedding_dim")
        return self

    @property
    def name(self) -> str:
        return GARDEN_MODELS.get(self.interaction, self.interaction)


class Schedule(Keyed):
    """A rate that rises linearly, stays, and then decays polynomially to `floor`."""

    KEY_FIELDS = (
        "learning_rate", "warmup_steps", "decay_start_steps", "decay_steps", "decay_exp", "floor",
    )  # fmt: skip

    learning_rate: NonNegativeFloat = Field(allow_inf_nan=False)
    warmup_steps: NonNegativeInt = 0
    decay_start_steps: NonNegativeInt = 0
    decay_steps: NonNegativeInt = 0  # 0 means never
    decay_exp: NonNegativeFloat = 1.0
    floor: float = 0.0

    def rate_at(self, step: int) -> float:
        if step < self.warmup_steps:
            share = step / self.warmup_steps
        elif self.decay_steps and step > self.decay_start_steps:
            share = max(1 - (step - self.decay_start_steps) / self.decay_steps, 0) ** self.decay_exp
        else:
            share = 1
        return max(share * self.learning_rate, self.floor)


class Hyperparameters(Keyed):
    KEY_FIELDS = (
        "trainer", "model", "seed", "batch_size", "steps", "embedding_optimizer",
        "embedding_schedule", "dense_optimizer", "dense_schedule", "start", "label_smoothing",
        "checkpoint_interval", "stock_config",
    )  # fmt: skip

    trainer: TrainerName
    model: ModelConfig = Field(alias="shape")
    seed: int
    batch_size: PositiveInt
    steps: PositiveInt
    embedding_optimizer: str
    embedding_schedule: Schedule
    dense_optimizer: str
    dense_schedule: Schedule
    # 'garden' draws the first weights as the stock trainer does, and scales no dense feature.
    start: Literal["tuned", "garden"]
    label_smoothing: float = Field(0.0, ge=0, le=1)
    checkpoint_interval: PositiveInt | None = None  # in steps; by the clock otherwise
    stock_config: dict[str, Any]  # Model Garden keys, for the stock trainer alone
    keep_negatives: float = Field(1.0, gt=0, le=1)  # the data set's
    first_accumulator: PositiveFloat = FIRST_ACCUMULATOR  # of Adagrad, for the tables

    @property
    def logit_offset(self) -> float:
        """What the training loss adds to each logit, as the kept rows overstate a click's odds.

        So the network itself learns the logits of all rows, and nothing that uses it corrects it.
        """
        return -math.log(self.keep_negatives)
