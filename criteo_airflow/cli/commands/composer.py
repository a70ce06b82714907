"""`criteo composer`."""

import shutil
from pathlib import Path

import click

from criteo_airflow.airflow.embedded.home import BUNDLE, PACKAGE
from criteo_airflow.cli.terminal import Result, prints_result
from criteo_airflow.errors import CriteoError

DISTRIBUTION = "criteo-airflow"
# What only training and serving need.
MODEL_PACKAGES = {
    "opencv-python-headless",
    "tensorboard",
    "tensorflow-recommenders",
    "tf-models-official",
}
FOLDERS = ("dags", "plugins")
LEFT_OUT = shutil.ignore_patterns("__pycache__", "criteo-store", ".*", *FOLDERS)


@click.command("composer")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="dist/composer",
    help="A new or empty folder. Default: dist/composer.",
)
@click.option(
    "--without-tensorflow",
    is_flag=True,
    help="Leaves it out of the requirements, for those who train on Vertex AI or not at all.",
)
@prints_result()
def command(out: Path, without_tensorflow: bool) -> Result:
    """Lay out the DAGs, the plugin and their requirements for Cloud Composer 3."""
    out = out.resolve()
    if out.exists() and any(out.iterdir()):
        raise CriteoError(f"{out} is not empty. Delete it, or choose another --out.")
    if any(map(out.is_relative_to, [PACKAGE, *(BUNDLE / name for name in FOLDERS)])):
        raise CriteoError(f"{out} is inside the code that is copied. Choose another --out.")
    # Each gets the code: Composer's scheduler has only dags/, and its web server only plugins/.
    for name in FOLDERS:
        shutil.copytree(PACKAGE, out / name / "criteo_airflow", ignore=LEFT_OUT)
        # It goes in the package, so that the upload does not replace the environment's own.
        (out / name / "criteo_airflow/.airflowignore").write_text("*\n")
        shutil.copytree(BUNDLE / name, out / name, ignore=LEFT_OUT, dirs_exist_ok=True)
    lines = _requirements(MODEL_PACKAGES if without_tensorflow else set())
    (out / "requirements.txt").write_text("".join(f"{line}\n" for line in lines))
    return {
        "dags": str(out / "dags"),
        "plugins": str(out / "plugins"),
        "requirements": str(out / "requirements.txt"),
    }


def _requirements(left_out: set[str]) -> list[str]:
    """Returns version ranges, because they must fit the packages of any Composer image."""
    from importlib.metadata import requires

    from packaging.requirements import Requirement

    return [
        str(each)
        for each in map(Requirement, requires(DISTRIBUTION) or [])
        if each.name not in {"apache-airflow", *left_out} and not each.marker
    ]
