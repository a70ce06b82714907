import glob
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from criteo_airflow import open_dataset
from criteo_airflow.errors import CriteoError, Damaged
from criteo_airflow.formats.catalog import FORMATS
from tests.formats.foreign import rows_of
from tests.schemas import logs


def table(batches):
    return np.vstack([np.column_stack(batch) for batch in batches])


def modules_after(code, *args):
    program = f"import sys\n{code}\nimport json; print(json.dumps(list(sys.modules)))"
    output = subprocess.check_output([sys.executable, "-c", program, *args], text=True)
    return set(json.loads(output))


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_rows_of_the_tsv(preprocess, store, name):
    flags = {"validation_days": 1, "train_shards": 3}
    plain, result = preprocess(**flags), preprocess(format=name, name="mine", **flags)
    preprocess(seed=1)
    data = open_dataset(store, "mine")
    assert (data.key, data.format) == (result["dataset"], name)
    assert data.vocab_sizes == result["vocab_sizes"]
    assert data.rows == {"train": 200, "validation": 200, "test": 200}
    for split in data.rows:
        expected = rows_of("tsv", sorted(glob.glob(plain[f"{split}_glob"])))  # noqa: PTH207
        batches = list(data.batches(split, 64))
        assert [len(batch.labels) for batch in batches] == [64, 64, 64, 8]
        assert [each.dtype for each in batches[0]] == [np.float32, np.float32, np.int32]
        np.testing.assert_array_equal(table(batches), expected)
        np.testing.assert_array_equal(table([data.read(split)]), expected)
    files = [Path(file) for split in data.rows for file in data.files(split)]
    assert sorted(files) == sorted(store.glob(f"*/{data.key}/**/*{FORMATS[name].suffix}"))


def test_status_gives_the_same_paths_by_name(preprocess, command, store):
    for name in ("parquet", "torchrec"):
        preprocess(format=name, name=name, train_shards=2)
    parquet, torchrec = command("status", store=store)["datasets"]
    assert "parquet" in parquet["names"] and "torchrec" in torchrec["names"]
    assert sorted(glob.glob(parquet["train_glob"])) == open_dataset(store, "parquet").files()  # noqa: PTH207
    files = Path(torchrec["data_dir"]).glob(torchrec["test_files"])
    assert sorted(map(str, files)) == sorted(open_dataset(store, "torchrec").files("test"))


def test_a_seed_gives_every_training_row_once_in_another_order(preprocess, store):
    preprocess(train_shards=3)
    data = open_dataset(store)
    stored, first, again, other = (
        table(data.batches(batch_size=7, seed=seed)).tolist() for seed in (None, 0, 0, 1)
    )
    assert stored != first == again != other
    assert sorted(stored) == sorted(first) == sorted(other)


def test_a_custom_schema_in_a_bucket(preprocess, tmp_path, bucket):
    (schema := tmp_path / "schema.yaml").write_text(logs.SCHEMA)
    source = logs.write_days(tmp_path / "logs", [logs.day_of_logs(day) for day in range(2)])
    result = preprocess(source=source, schema=schema, store=bucket, format="torchrec")
    data = open_dataset(bucket)
    assert [data.schema.label, *data.dense_columns, *data.id_columns] == result["columns"]
    assert data.files("test") == [
        f"{result['data_dir']}/day_1_{array}.npy" for array in ("dense", "sparse", "labels")
    ]
    assert result["data_dir"].startswith(bucket)
    plain = preprocess(source=source, schema=schema)
    expected = rows_of("tsv", glob.glob(plain["test_glob"]), dense=4)  # noqa: PTH207
    np.testing.assert_array_equal(table(data.batches("test")), expected)
    tags = result["vocab_sizes"][3]
    assert data.id_vocab_sizes[3:6] == [tags] * 3 and len(data.id_vocab_sizes) == 7


def test_mistakes_are_explained_at_once(preprocess, store):
    with pytest.raises(CriteoError, match="no data set yet"):
        open_dataset(store)
    assert not store.exists()
    preprocess()
    with pytest.raises(CriteoError, match="no data set 'typo'"):
        open_dataset(store, "typo")
    data = open_dataset(store)
    with pytest.raises(CriteoError, match="no validation split, only train and test"):
        data.batches("validation")
    with pytest.raises(CriteoError, match="batch_size is 0"):
        data.batches(batch_size=0)
    with pytest.raises(CriteoError, match="Only training rows"):
        data.batches("test", seed=1)
    (path := Path(data.files()[0])).write_bytes(path.read_bytes().replace(b"1", b"0", 1))
    with pytest.raises(Damaged, match=path.name):
        data.read()


def test_the_package_itself_imports_nothing_heavy():
    added = modules_after("import criteo_airflow") - modules_after("")
    assert {name.partition(".")[0] for name in added} - sys.stdlib_module_names == {
        "criteo_airflow"
    }


@pytest.mark.slow
def test_reading_imports_no_airflow_beam_or_tensorflow(preprocess, store):
    for name in FORMATS:
        preprocess(format=name, name=name)
    code = (
        "from criteo_airflow import open_dataset\n"
        "for name in sys.argv[2:]: open_dataset(sys.argv[1], name).read()"
    )
    assert not {"airflow", "apache_beam", "tensorflow"} & modules_after(code, store, *FORMATS)
