"""The logistic model, and a model that a user adds."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import log_loss

from criteo_airflow.errors import CriteoError
from criteo_airflow.schema import CRITEO
from criteo_airflow.training.batches import evaluation_batches
from criteo_airflow.training.fit import fit
from criteo_airflow.training.layers import Architecture, Dense
from tests.support import ROOT, criteo_json
from tests.training.test_commands import rows_of

ENTRY = 'from criteo_airflow.models import MODELS, Entry\nMODELS["mlp"] = Entry("Plain MLP", "mlp")'


@pytest.mark.slow
def test_the_manuals_module_and_one_entry_add_a_model(store, days, tmp_path):
    from criteo_airflow.serving.scorer import Scorer

    manual = (ROOT / "CONTRIBUTING.md").read_text()
    (tmp_path / "mlp.py").write_text(
        re.search(r"(?s)Adding a model.*?```python(.*?)```", manual)[1]
    )
    (tmp_path / "sitecustomize.py").write_text(ENTRY)
    env = os.environ | {"PYTHONPATH": str(tmp_path)}

    result = criteo_json("train", "--store", store.url, "--model", "mlp", env=env)
    criteo_json("report", "--store", store.url, "--out", tmp_path / "report.html", env=env)

    assert result["model"] == "mlp"
    checkpoint = Path(result["model_dir"]).with_name("checkpoint") / "checkpoint.json"
    assert "hidden/kernel" in checkpoint.read_text()
    assert "Plain MLP" in (tmp_path / "report.html").read_text()
    scores = np.concatenate(list(Scorer(result["model_dir"]).score_file(str(days[-1]))))
    labels = [int(row[0]) for row in rows_of(days[-1])]
    assert log_loss(labels, np.float32(scores)) == pytest.approx(result["log_loss"], abs=1e-6)


@pytest.mark.parametrize("inputs", [("bottom", "embeddings"), ("dense", "embeddings")])
def test_a_layer_that_the_kernels_would_get_wrong_is_refused(inputs):
    net = Architecture(4, 26, 13, CRITEO)
    net.add(Dense("bottom", ("dense",), "first"), 4)
    with pytest.raises(ValueError, match=r"not neighbours|first layer"):
        net.add(Dense("logit", inputs, "second"), 1)


@pytest.mark.slow
def test_the_logistic_model_adds_up_one_weight_for_each_id_and_column(store, dataset, plan):
    model = fit(store, plan(model="logistic")[0], dataset, "attempt").model
    [rows] = evaluation_batches(store, dataset, 10_000)
    weights, scaled = model.weights, (rows.dense - model.dense_mean) * model.dense_scale

    logits = model.tables.vectors[rows.ids + model.tables.offsets].sum(1)
    logits += scaled @ weights["bottom/0/kernel"] + weights["bottom/0/bias"] + weights["top/0/bias"]

    assert model.predict(rows) == pytest.approx(1 / (1 + np.exp(-logits[:, 0])), abs=1e-5)


def test_sizes_and_presets_leave_the_logistic_model_alone(plan):
    job, _ = plan(model="logistic")
    assert plan(model="logistic", embedding_dim=8, preset="model-garden-terabyte")[0] == job
    assert plan("task: {model: {top_mlp: [8, 1]}}", model="logistic") == (
        job,
        ["task.model.top_mlp"],
    )
    with pytest.raises(CriteoError, match="--trainer stock has no --model logistic"):
        plan(model="logistic", trainer="stock")
