"""The flags --model, --store and --line."""

import shutil
from pathlib import Path

import pytest

from criteo_airflow.cli.models import chosen_model
from criteo_airflow.errors import CriteoError
from criteo_airflow.lines import promotion
from criteo_airflow.lines.line import Line
from criteo_airflow.storage.store import Store


def choose(model=None, store=None, line=None):
    return chosen_model({"model": model, "store": store and str(store), "line": line})


def test_a_name_a_key_and_a_folder_choose_the_same_model(stocked, monkeypatch):
    named = choose("cross", stocked)
    assert named.manifest.hyperparameters.model.name == "dcn_v2"
    assert Path(named.model_dir, "saved_model.pb").exists()
    assert named == choose(named.manifest.key, stocked) == choose(named.model_dir)
    monkeypatch.setenv("CRITEO_STORE", str(stocked))
    assert choose("cross") == named != choose("first")


def test_a_folder_here_wins_over_a_name_unless_a_store_is_given(stocked, monkeypatch):
    monkeypatch.chdir(stocked.parent)
    shutil.copytree(choose("first", stocked).model_dir, "cross")
    assert choose("cross") == ("cross", None, None, None)
    assert choose("cross", stocked).manifest


def test_a_line_gives_the_model_that_it_serves(stocked, monkeypatch):
    line = Line.get(Store(str(stocked)), "main")
    assert choose(store=stocked, line="main").manifest.key == line.days[2].model
    promotion.roll_back(line)
    monkeypatch.setenv("CRITEO_LINE", "main")
    chosen = choose(store=stocked)
    assert (chosen.line, chosen.day, chosen.manifest.key) == ("main", 1, line.days[1].model)
    assert choose("first", stocked).line is None


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({}, "No model is chosen"),
        ({"model": "first", "line": "main"}, "each choose a model"),
        ({"model": "second"}, "has no model 'second'"),
        ({"line": "other"}, "Choose --line among: main"),
    ],
)
def test_a_wrong_choice_is_explained(stocked, flags, message):
    with pytest.raises(CriteoError, match=message):
        choose(store=stocked, **flags)
