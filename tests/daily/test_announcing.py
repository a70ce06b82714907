"""Whether a daily run takes a rollback by the command to the asset."""

from contextlib import nullcontext

import pytest

from criteo_airflow.airflow import actions
from criteo_airflow.airflow.tracking import Run
from criteo_airflow.airflow.wording import IN_TERMINAL
from criteo_airflow.lines import promotion
from criteo_airflow.lines.line import Line
from criteo_airflow.manifests.model import ModelManifest
from criteo_airflow.manifests.runs import RunRecord
from criteo_airflow.storage.store import Store
from tests.support import released_store


@pytest.fixture
def line(tmp_path, monkeypatch):
    line = Line.get(Store(str(released_store(tmp_path))), "main")
    run = Run({}, line.store, RunRecord(id="next", last_step="clean"), "roll_back")
    monkeypatch.setattr(actions, "get_current_context", dict)
    monkeypatch.setattr(actions, "run_of", lambda _: nullcontext(run))
    promotion.roll_back(line)
    assert actions._has_rollback_to_announce()
    return line.again()


def test_a_commands_own_airflow_leaves_it_to_the_real_one(line, monkeypatch):
    monkeypatch.setenv(IN_TERMINAL, "1")
    assert not actions._has_rollback_to_announce()


def test_a_lost_model_is_not_announced_as_that_would_stop_the_run_that_rebuilds_it(line):
    line.store.remove(ModelManifest.folder_of(line.serving.current.model))
    assert not actions._has_rollback_to_announce()
