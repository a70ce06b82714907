import shutil

import pytest

from criteo_airflow.sources.synthetic import write_days
from tests.daily.lines import Driver
from tests.daily.mlflow_server import serving_mlflow


@pytest.fixture(scope="package")
def five_days(tmp_path_factory):
    return write_days(tmp_path_factory.mktemp("days"), 5, 1000)[0].parent


@pytest.fixture(scope="package")
def mlflow_server(tmp_path_factory):
    """A client of a real server."""
    with serving_mlflow(tmp_path_factory.mktemp("mlflow")) as client:
        yield client


@pytest.fixture
def driver(tmp_path, five_days):
    """A line without training, on days of the test's own."""
    source = shutil.copytree(five_days, tmp_path / "source")
    return Driver(source, tmp_path / "store", train=False, max_vocab_size=100_000, workers=1)
