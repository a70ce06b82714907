import gzip

import numpy as np
import pyarrow as pa
import pytest

from criteo_airflow.schema import COLUMN_NAMES, FIRST_HASH
from criteo_airflow.sources.synthetic import write_days
from tests.serving import any_schema
from tests.serving.servers import serving
from tests.support import criteo_json, released_store


@pytest.fixture
def stocked(tmp_path):
    return released_store(tmp_path)


@pytest.fixture(scope="session")
def raw_days(tmp_path_factory):
    return write_days(tmp_path_factory.mktemp("days"), 3, 1500)


@pytest.fixture(scope="session")
def raw_rows(raw_days):
    """The last day, as lists of a label, integers and strings, with None where one is missing."""
    lines = gzip.decompress(raw_days[-1].read_bytes()).decode().splitlines()
    return [
        [(int(cell) if n < FIRST_HASH else cell) if cell else None for n, cell in enumerate(cells)]
        for cells in (line.split("\t") for line in lines)
    ]


@pytest.fixture(scope="session")
def table(raw_rows):
    return pa.table(list(map(pa.array, zip(*raw_rows, strict=True))), COLUMN_NAMES)


@pytest.fixture(scope="session")
def served_model(tmp_path_factory, raw_days):
    store = tmp_path_factory.mktemp("store")
    criteo_json("preprocess", "--source", raw_days[0].parent, "--store", store)
    return criteo_json("train", "--store", store)["model_dir"]


@pytest.fixture(scope="session")
def scores(served_model, raw_days):
    """What `criteo score` says of the last day."""
    found = np.array(criteo_json("score", "--model", served_model, raw_days[-1])["probabilities"])
    assert np.mean(abs(np.diff(found)) > 1e-5) > 0.95, "a mix-up of rows would go unseen"
    return found


@pytest.fixture(scope="session")
def url(served_model):
    """A server that is started the way Vertex AI starts one."""
    with serving(
        AIP_STORAGE_URI=served_model,
        AIP_HTTP_PORT="0",
        AIP_HEALTH_ROUTE="/v1/endpoints/1/deployedModels/2",
        AIP_PREDICT_ROUTE="/v1/endpoints/1/deployedModels/2:predict",
    ) as (_, address):
        yield address


@pytest.fixture(scope="session")
def custom(tmp_path_factory):
    model = any_schema.exported(tmp_path_factory.mktemp("custom"))
    assert np.mean(abs(np.diff(model.scores)) > 1e-5) > 0.95, "a mix-up of rows would go unseen"
    return model
