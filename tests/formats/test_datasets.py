import re
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from criteo_airflow.cli.main import main
from criteo_airflow.errors import Damaged
from criteo_airflow.formats.catalog import FORMATS
from criteo_airflow.formats.reader import read_shard, sample_shard
from criteo_airflow.manifests.dataset import select_dataset
from criteo_airflow.stages import checks
from criteo_airflow.stages.checks import check_output
from criteo_airflow.storage.store import Store
from tests.formats.foreign import rows_of
from tests.support import criteo_json, real_data

pytestmark = pytest.mark.slow
other_formats = pytest.mark.parametrize("name", [name for name in FORMATS if name != "tsv"])


def preprocess(store, name, *flags):
    """In this process, which spares each run the imports."""
    flags = ["--source", real_data("terabyte"), "--store", store, "--format", name, *flags]
    done = CliRunner().invoke(main, ["preprocess", "--train-shards", "3", *map(str, flags)])
    assert done.exit_code == 0, done.output
    return select_dataset(Store(str(store)))


def paths(store, dataset):
    return [Path(store, shard.path) for shard in dataset.shards]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def tsv_rows(store):
    return rows_of("tsv", paths(store, preprocess(store, "tsv")))


@other_formats
def test_it_holds_the_rows_of_the_tsv_for_any_reader(name, store, tsv_rows):
    dataset = preprocess(store, name)
    np.testing.assert_array_equal(rows_of(name, paths(store, dataset)), tsv_rows)
    batches = [
        np.column_stack(batch)
        for shard in dataset.shards
        for batch in read_shard(Store(str(store)), dataset, shard)
    ]
    np.testing.assert_array_equal(np.vstack(batches), tsv_rows)


@other_formats
def test_another_store_and_worker_count_give_the_same_bytes(name, store, tmp_path):
    first, second = preprocess(store, name), preprocess(tmp_path, name, "--workers", 1)
    assert first.stored_files() == second.stored_files()


@other_formats
def test_shards_without_rows_pass_the_sensor(name, store):
    dataset = preprocess(store, name, "--max-test-rows", 2, "--test-shards", 4)
    assert [shard.rows for shard in dataset.test.shards] == [0, 1, 0, 1]


@other_formats
@pytest.mark.parametrize("where", [0.001, 0.5, 0.999])
def test_the_sensor_names_a_damaged_shard(name, where, store):
    dataset = preprocess(store, name)
    path = Path(store, dataset.stored_files()[0].path)
    content = path.read_bytes()
    at = int(len(content) * where)
    path.write_bytes(content[:at] + b"\xff" * 16 + content[at + 16 :])
    try:
        with pytest.raises(Damaged, match=path.name):
            check_output(Store(str(store)), dataset.key)
    finally:
        path.write_bytes(content)


@pytest.fixture
def as_at_full_size(monkeypatch):
    """No split is small enough to be read whole, and one shard's checksum is all that fits."""
    monkeypatch.setattr(checks, "WHOLE_BYTES", 0)
    monkeypatch.setattr(checks, "CHECKSUM_BYTES", 1)


@pytest.mark.parametrize("name", FORMATS)
def test_a_sample_is_a_run_of_the_shards_rows_from_the_place_asked_for(name, store):
    opened, dataset = Store(str(store)), preprocess(store, name, "--train-shards", 1)
    [shard] = dataset.train.shards
    rows = np.vstack([np.column_stack(batch) for batch in read_shard(opened, dataset, shard)])
    starts = []
    for place in (0, 0.4, 1):
        sample = np.column_stack(sample_shard(opened, dataset, shard, place))
        starts.append(start := np.flatnonzero((rows == sample[0]).all(axis=1))[0])
        np.testing.assert_array_equal(sample, rows[start : start + len(sample)])
    if name != "parquet":  # which has one row group here
        assert 0 == starts[0] < starts[1] < starts[2] >= len(rows) - len(sample) - 1


@pytest.mark.parametrize("name", FORMATS)
def test_the_sensors_sample_reaches_the_last_shard(name, store, as_at_full_size):
    opened, dataset = Store(str(store)), preprocess(store, name, "--train-shards", 6)
    finding = check_output(opened, dataset.key)
    shards = len(dataset.shards)
    assert f"sizes of all {shards} shards, the checksums of 2, and" in finding
    assert finding.endswith(f"sampled rows from {shards} of them")
    last = dataset.files_of(*dataset.train.shards)[-1]
    content = opened.read(last.path)
    opened.write(last.path, bytes(last.size))
    try:
        with pytest.raises(Damaged, match=re.escape(dataset.train.shards[-1].path)):
            check_output(opened, dataset.key)
    finally:
        opened.write(last.path, content)


def test_the_places_are_spread_over_the_shards_and_within_them():
    shards, places = zip(*checks._places(list(range(8192)), "tsv"), strict=True)
    assert np.diff([0, *shards, 8192]).max() <= 512
    assert np.diff([0, *sorted(places), 1]).max() < 0.1


def test_criteo_train_reads_a_binary_format(store):
    dataset = preprocess(store, "parquet")
    result = criteo_json("train", "--store", store, "--dataset", dataset.key)
    assert result["eval_rows"] == 2_500
    assert result["auc"] > 0.55
