"""What many tests need: the real rows, and the `criteo` command as users run it."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CRITEO = str(Path(sys.executable).with_name("criteo"))


def real_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the real Criteo rows are not at ../shared/data/{name}")
    return path


def released_store(folder):
    """A store with the models `first` and `cross`, and a line that has promoted days 0 to 2."""
    with tarfile.open(ROOT / "tests/release/format_1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "store"


def criteo(*args, **options):
    """Runs the command as a process of its own."""
    return subprocess.run(
        [CRITEO, *map(str, args)], capture_output=True, text=True, timeout=900, **options
    )


def criteo_json(*args, **options):
    done = criteo(*args, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def criteo_error(*args, **options):
    """The message of a command that must fail cleanly."""
    done = criteo(*args, **options)
    assert done.returncode != 0, done.stdout
    assert "Traceback" not in done.stderr, done.stderr
    return done.stderr
