"""The CPU's kernels, beside TensorFlow's gradients and Keras's optimisers."""

from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from criteo_airflow.manifests.hyperparameters import (
    Hyperparameters,
    Initializer,
    ModelConfig,
    Schedule,
)
from criteo_airflow.schema import Batch, Feature, Schema
from criteo_airflow.training import first_weights, trainer
from criteo_airflow.training.kernels import layout
from criteo_airflow.training.model import Model
from criteo_airflow.training.trainer import CpuTrainer, Group, Optimizers

pytestmark = pytest.mark.slow

RATES = {"SGD": 0.5, "Adagrad": 0.05, "Adam": 0.01}
widths = st.sampled_from([1, 3, 7, 16, 20, 33])


@st.composite
def cases(draw):
    kinds = st.sampled_from(["number", "count", "category", "category", "list"])
    features = [
        Feature(f"f{n}", kind, max_length=3 if kind == "list" else 1)
        for n, kind in enumerate(draw(st.lists(kinds, min_size=1, max_size=9)))
    ]
    dimension = draw(widths)
    config = ModelConfig(
        interaction=draw(st.sampled_from(["dot", "cross", "multi_layer_dcn"])),
        embedding_dim=dimension,
        bottom_mlp=[*draw(st.lists(widths, max_size=2)), dimension],
        top_mlp=[*draw(st.lists(widths, max_size=2)), 1],
        concat_dense=draw(st.booleans()),
        dcn_num_layers=draw(st.integers(1, 3)),
        dcn_low_rank_dim=draw(widths),
        dcn_use_bias=draw(st.booleans()),
    )
    return Schema("label", tuple(features)), config


def hyperparameters(config, batch_size, dense="SGD", embedding="SGD"):
    return Hyperparameters(
        trainer="own",
        model=config,
        seed=0,
        batch_size=batch_size,
        steps=3,
        embedding_optimizer=embedding,
        embedding_schedule=Schedule(learning_rate=RATES[embedding], warmup_steps=2, floor=0.002),
        dense_optimizer=dense,
        dense_schedule=Schedule(learning_rate=RATES[dense], warmup_steps=2, floor=0.002),
        start="tuned",
        label_smoothing=0.1,
        keep_negatives=0.8,
        stock_config={},
    )


def random_model(schema, config, threads):
    random, sizes = np.random.default_rng(0), [2 + 40 * n for n in range(len(schema.categorical))]
    model = Model(config, sizes, len(schema.dense_columns), schema, threads)
    for name, tensor in model.tensors.items():
        spread = len(tensor) ** -0.5 if name.endswith("kernel") else 0.4
        tensor[:] = random.normal(0, spread, tensor.shape)
    return model


def random_rows(model, rows):
    random, schema = np.random.default_rng(rows), model.schema
    dense = random.standard_normal((rows, len(schema.dense_columns)), np.float32)
    dense[:, len(schema.dense) :] = dense[:, len(schema.dense) :] > 0.5
    limits = model.tables.sizes[schema.id_features]
    ids = np.int32(random.random((rows, len(limits))) ** 3 * limits)
    return Batch(np.float32(random.random(rows) < 0.3), dense, ids)


def tensorflow_logits(model, variables, batch):
    import tensorflow as tf

    from criteo_airflow.training.network import logits_of

    vectors = [tf.zeros([len(batch.ids), 0, model.tables.dimension])]
    for n, size in enumerate(model.tables.sizes):
        ids = batch.ids[:, np.equal(model.schema.id_features, n)]
        counts = (ids[..., None] == np.arange(size)).sum(axis=1)
        counts[:, 0] = ~ids.any(axis=1)
        shares = np.float32(counts / counts.sum(axis=1, keepdims=True))
        vectors.append((tf.constant(shares) @ variables[f"embeddings/{n}"])[:, None])
    return logits_of(model.architecture, variables, tf.constant(batch.dense), tf.concat(vectors, 1))


def tensorflow_steps(model, chosen, batches):
    """The losses and the tensors after some steps, by automatic gradients and Keras."""
    import tensorflow as tf
    from tf_keras.optimizers import legacy

    variables = {name: tf.Variable(each) for name, each in model.tensors.items()}
    network = [variables[name] for name in model.weights]
    tables = [each for name, each in variables.items() if name.startswith("embeddings")]
    of_network, of_tables = getattr(legacy, chosen.dense_optimizer)(), legacy.SGD()
    if chosen.embedding_optimizer == "Adagrad":
        of_tables = legacy.Adagrad(initial_accumulator_value=chosen.first_accumulator, epsilon=0)
    losses = []
    for step, batch in enumerate(batches):
        with tf.GradientTape() as tape:
            logits = tensorflow_logits(model, variables, batch) + chosen.logit_offset
            labels = batch.labels * 0.9 + 0.05
            losses.append(tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(labels, logits)))
            mean = losses[-1] / chosen.batch_size
        for optimizer, schedule, weights, gradients in zip(
            (of_network, of_tables),
            (chosen.dense_schedule, chosen.embedding_schedule),
            (network, tables),
            tape.gradient(mean, (network, tables)),
            strict=True,
        ):
            optimizer.learning_rate = schedule.rate_at(step)
            optimizer.apply_gradients(zip(gradients, weights, strict=True))
    return np.array(losses), variables


def learn(model, chosen, batches, bfloat16=False):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer, "HAS_BFLOAT16", bfloat16)
        return CpuTrainer(Optimizers(model, chosen)).learn(Group.of(0, batches))


def assert_learns_as_tensorflow(schema, chosen, threads, rows):
    model = random_model(schema, chosen.model, threads)
    batches = [random_rows(model, each) for each in rows]
    losses, expected = tensorflow_steps(model, chosen, batches)
    assert learn(model, chosen, batches) == pytest.approx(losses, rel=1e-4)
    for name, tensor in model.tensors.items():
        np.testing.assert_allclose(tensor, expected[name], 1e-4, 2e-5, err_msg=name)
    logits = tensorflow_logits(model, model.tensors, batches[0]).numpy()
    assert model.predict(batches[0]) == pytest.approx(1 / (1 + np.exp(-logits)), abs=1e-5)


@given(cases(), st.sampled_from([1, 15, 64, 150, 333]), st.integers(1, 3))
def test_gradients_and_predictions_equal_tensorflows(case, rows, threads):
    schema, config = case
    assert_learns_as_tensorflow(schema, hyperparameters(config, rows), threads, [rows])


def rounding_matmul():
    """A dense layer's product, whose factors are rounded to bfloat16 in both passes."""
    import tensorflow as tf

    def rounded(values):
        return tf.bitcast(tf.bitcast(values, tf.int32) + 0x8000 & -0x1_0000, tf.float32)

    @tf.custom_gradient
    def product(inputs, kernel):
        inputs, kernel = rounded(inputs), rounded(kernel)
        return inputs @ kernel, lambda gradient: (
            rounded(gradient) @ tf.transpose(kernel),
            tf.transpose(inputs) @ rounded(gradient),
        )

    exact = tf.matmul
    return lambda a, b, **pairs: exact(a, b, **pairs) if pairs else product(a, tf.identity(b))


@given(cases(), st.sampled_from([1, 15, 64, 150, 333]), st.integers(1, 3))
def test_gradients_in_bfloat16_equal_tensorflows(case, rows, threads):
    """Every layer is rounded here. A CPU without the instructions gets others in their place."""
    schema, config = case
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layout, "LARGE_LAYER", 0)
        patch.setattr("tensorflow.matmul", rounding_matmul())
        model, chosen = random_model(schema, config, threads), hyperparameters(config, rows)
        batches = [random_rows(model, rows)]
        losses, expected = tensorflow_steps(model, chosen, batches)
    steps = {name: np.linalg.norm(expected[name] - each) for name, each in model.tensors.items()}

    assert learn(model, chosen, batches, bfloat16=True) == pytest.approx(losses, rel=1e-3)
    for name, tensor in model.tensors.items():
        # A sum in another order may be rounded the other way.
        assert np.linalg.norm(expected[name] - tensor) <= 0.01 * steps[name] + 1e-6, name


SCHEMA = Schema(
    "label", (Feature("a", "number"), Feature("b", "category"), Feature("c", "list", max_length=3))
)
CONFIG = ModelConfig(interaction="dot", embedding_dim=20, bottom_mlp=[7, 20], top_mlp=[9, 1])


@pytest.mark.parametrize(
    ("dense", "embedding"), [("Adam", "Adagrad"), ("Adagrad", "SGD"), ("SGD", "Adagrad")]
)
def test_the_optimisers_equal_keras(dense, embedding):
    assert_learns_as_tensorflow(
        SCHEMA, hyperparameters(CONFIG, 200, dense, embedding), 2, [200, 9, 199]
    )


def test_an_update_rounds_the_weights_as_a_resumed_run_does(monkeypatch):
    monkeypatch.setattr(layout, "LARGE_LAYER", 0)
    whole, resumed, exact = (random_model(SCHEMA, CONFIG, threads=2) for _ in range(3))
    chosen, batches = hyperparameters(CONFIG, 200), [random_rows(whole, 200)] * 2
    constant = Schedule(learning_rate=0.5, warmup_steps=0, floor=0.5)
    chosen = chosen.model_copy(update={"dense_schedule": constant, "embedding_schedule": constant})
    learn(exact, chosen, batches)
    learn(whole, chosen, batches, bfloat16=True)
    for batch in batches:
        learn(resumed, chosen, [batch], bfloat16=True)

    for name, tensor in whole.weights.items():
        assert np.array_equal(tensor, resumed.weights[name])
        assert not np.array_equal(tensor, exact.weights[name])


def test_the_threads_timing_changes_no_bit():
    def learnt():
        model = random_model(SCHEMA, CONFIG, threads=5)
        batches = [random_rows(model, 400 + n) for n in range(40)]
        optimizers = Optimizers(model, hyperparameters(CONFIG, 440, "Adam", "Adagrad"))
        CpuTrainer(optimizers).learn(Group.of(0, batches))
        return b"".join(each.tobytes() for each in optimizers.tensors.values())

    assert len({learnt() for _ in range(4)}) == 1


@pytest.mark.parametrize("kind", get_args(Initializer))
def test_first_weights_are_distributed_as_those_of_keras(kind):
    import tf_keras

    tf_keras.utils.set_random_seed(0)
    theirs = tf_keras.initializers.get(kind)((400, 150)).numpy()
    ours, shares = (
        first_weights.draw(kind, (400, 150), np.random.default_rng(0)),
        [0.01, 0.2, 0.8, 0.99],
    )
    assert np.quantile(ours, shares) == pytest.approx(np.quantile(theirs, shares), rel=0.04)


def test_a_table_is_exported_without_a_copy():
    from criteo_airflow.training.network import host_variable

    table = random_model(SCHEMA, CONFIG, 1).tables.vectors
    variable = host_variable(table)
    table[3, 5] = 7
    assert variable.numpy()[3, 5] == 7
