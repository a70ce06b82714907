"""What users read: the help, the end of a run, and messages in Airflow."""

import json
import logging
import pkgutil

import pytest
from click.testing import CliRunner

from criteo_airflow.airflow.conf import Setup, given_in
from criteo_airflow.airflow.wording import IN_TERMINAL, for_airflow, reworded_log
from criteo_airflow.cli import commands
from criteo_airflow.cli.main import main
from criteo_airflow.cli.runs import show_run
from criteo_airflow.cli.sections import COMMANDS
from criteo_airflow.errors import CriteoError
from criteo_airflow.lines.line import Line
from criteo_airflow.manifests.line import FixedSettings
from criteo_airflow.settings import DAILY_DAG, Settings
from criteo_airflow.storage.store import Store
from tests.runners.running import preprocess


def help_of(*words):
    return CliRunner().invoke(main, [*words, "--help"]).output


def test_every_command_is_in_one_group():
    modules = [each.name.replace("_", "-") for each in pkgutil.iter_modules(commands.__path__)]
    grouped = " ".join(COMMANDS.values()).split()
    assert sorted(grouped) == sorted(modules)
    assert all(f"\n  {name} " in help_of() for name in modules)


@pytest.mark.parametrize("name", ["run", "backfill", "preprocess"])
def test_the_common_flags_come_first_and_the_clouds_last(name):
    text = help_of(name)
    order = ["Common options:", "--source", "--settings", "Data set:", "Cloud: ", "--project"]
    places = [text.index(f" {each} " if "--" in each else each) for each in order]
    assert places == sorted(places)
    assert text[: text.index("Data set:")].count("\n  --") < 25


def test_a_run_ends_with_a_few_sentences(days, tmp_path, capsys):
    result = preprocess(source=days, store=tmp_path)
    show_run(result)
    assert "has 1,000 training and 500 test rows." in capsys.readouterr().out
    model = {"model": "dlrm", "auc": 0.75, "log_loss": 0.1, "baseline_log_loss": 0.2}
    show_run(result | model | {"model_dir": "/models/1"})
    lines = capsys.readouterr().out.strip().splitlines()
    assert "has an AUC of 0.7500 and a log loss of 0.1000" in lines[1]
    assert len(lines) < 8 and lines[-1].split() == ["Model", "/models/1"]


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("Use fewer --days (or --epochs).", 'Use fewer "Days" (or "Epochs").'),
        ("To go on, pass --max-rows-per-day 3.", 'To go on, set "Max rows per day" 3.'),
        (
            "Use --no-train.",
            "Use `train` off. You can change `train` in the DAG's settings file, or in a new "
            "run's Configuration JSON.",
        ),
        ("Give --role.", "Give `role`. You can change `role` in the DAG's settings file."),
        ("See `criteo status`.", "See the Criteo page."),
        ("Free it and run the same command again.", "Free it and clear the run."),
        ("Run `criteo verify --store x`.", None),
        ("The cell ' --days 3' and /logs/a --name/b are wrong, as is --job_name.", None),
    ],
)
def test_flags_become_fields(written, read, monkeypatch):
    assert for_airflow(written, Setup()) == (read or written)
    monkeypatch.setenv(IN_TERMINAL, "1")
    assert for_airflow(written, Setup()) == written


def test_a_lines_commands_become_actions(tmp_path):
    fixed = FixedSettings(source="", first_date="2026-03-01", first_day=0, pinned={})
    line = Line(Store(str(tmp_path / "it's here")), "eu", fixed)
    own = Setup(DAILY_DAG, store=line.store.url, line="eu")
    skip = 'the line\'s DAG with "Action" set to "Skip the day"'
    assert for_airflow(line.command("skip", "--day", 4), own) == f'{skip} and "Day" set to 4'
    assert "Add a skipped day" in for_airflow(line.command("skip", "--day", 4, "--undo"), own)
    accept = line.command("backfill", "--days", 4, "--accept-drift")
    assert for_airflow(accept, own) == 'the line\'s DAG with "Day" set to 4 and "Accept drift" on'
    conf = json.dumps({"store": line.store.url, "line": "eu"})
    assert for_airflow(accept, Setup(DAILY_DAG)).endswith(f"Configuration JSON has `{conf}`")
    reserved = line.command("rollback", "--to-day", 4, "--mlflow-uri", "URL")
    assert for_airflow(reserved, own).endswith('serving model" and "Day" set to 4')
    backfill = 'Trigger → Backfill from 2026-03-02 to 2026-03-04 for "All Runs"'
    assert for_airflow(line.how_to_run(1, 3), own) == backfill


def test_warnings_in_a_tasks_log_are_reworded(caplog):
    with reworded_log(Setup()):
        logging.getLogger("criteo_airflow.stages").warning("Lower %s by 5%%.", "--epochs")
    assert caplog.messages == ['Lower "Epochs" by 5%.']


def test_a_wrong_name_is_refused_in_words():
    with pytest.raises(CriteoError, match="'a/b': use up to 64 letters, digits"):
        Settings.load(given_in({"name": "a/b"}))
