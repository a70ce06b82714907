"""`--settings FILE` on the command line. Nothing here starts Airflow."""

import json

import click
import pytest
from click.testing import CliRunner

from criteo_airflow.airflow.embedded.home import private_environment
from criteo_airflow.cli.main import main
from criteo_airflow.settings import Settings
from criteo_airflow.settings.file import read_settings_file
from criteo_airflow.settings.group import settings_from
from tests.runners.running import command


@pytest.fixture
def written(tmp_path):
    def write(text):
        (file := tmp_path / "team" / "settings.yaml").parent.mkdir(exist_ok=True)
        file.write_text(text)
        return file

    return write


def every_command(group=main, words=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        found = group.get_command(context, name)
        if isinstance(found, click.Group):
            yield from every_command(found, (*words, name))
        else:
            yield (*words, name), found


def test_every_command_takes_the_file():
    for words, _ in every_command():
        assert "--settings FILE" in CliRunner().invoke(main, [*words, "--help"]).output, words


def test_one_file_serves_several_commands_from_any_folder(written, days, tmp_path, monkeypatch):
    file = written(f"store: out\nsource: {days}\ndays: [0, 1]\nname: 010\nepochs: 2\nline: eu\n")
    monkeypatch.chdir(tmp_path)
    assert command("preprocess", settings="team/settings.yaml")["train_rows"] == 500
    status = command("status", settings=file)
    assert status["store"] == str(file.parent / "out")
    assert "010" in status["datasets"][0]["name"]
    assert "There is no store" in command("status")["error"]


def test_flags_win_over_the_file_and_the_file_over_variables(written, monkeypatch, tmp_path):
    for name in ("SEED", "EPOCHS", "WORKERS", "MAX_VOCAB_SIZE"):
        monkeypatch.setenv(f"CRITEO_{name}", "1")
    file = written("seed: 2\nepochs: 2\nworkers:\nproject: ours\npreset: model-garden-terabyte")
    with settings_from(read_settings_file(file)):
        here, for_airflow = Settings.load({"seed": 3}), private_environment(tmp_path)
    assert (here.seed, here.epochs, here.workers, here.project) == (3, 2, 1, "ours")
    assert here.max_vocab_size == 40_000_000
    monkeypatch.setattr("os.environ", for_airflow)
    assert Settings.load({"seed": 3}) == here


def test_only_paths_are_relative_to_the_file(written):
    file = written("store: s3://b/p\nsource: terabyte\nschema: ../s.yaml\nfeast: /f\nline: no")
    assert read_settings_file(file) == {
        "store": "s3://b/p",
        "source": "terabyte",
        "schema": str(file.parent.parent / "s.yaml"),
        "feast": "/f",
        "line": "no",
    }


def test_a_mapping_stands_for_json(written):
    text = "schema: {label: y, features: {no: category}}\nnotifier_options: {to: [a], n: 1, x: '1'}"
    values = read_settings_file(written(text))
    assert Settings(schema=values["schema"]).row_schema.feature_names[0] == "no"
    assert json.loads(values["notifier_options"]) == {"to": ["a"], "n": 1, "x": "1"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nmin-count: 3", "line 2: 'min-count' is not a setting. Did you mean `min_count`"),
        ("settings: other.yaml", "'settings' is not a setting"),
        ("seed: 1\nseed: 1", "'seed' is given twice, again on line 2"),
        ("schema: {label: a, label: b}", "'label' is given twice"),
        ("schema: &s {label: *s}", "contains itself"),
        ("source: [a, b]", "`source` needs one value"),
        ("days: {a: b}", "`days` needs one value"),
        ("- seed", "needs `name: value` pairs"),
        ("seed: [", "is not valid YAML"),
        ("seed: many", "The settings file has `seed` 'many'"),
    ],
)
def test_a_wrong_file_is_refused(written, text, message):
    assert message in command("plan", settings=written(text))["error"]


def test_a_missing_file_is_refused(tmp_path):
    assert "cannot be read: No such file" in command("status", settings=tmp_path / "a")["error"]
