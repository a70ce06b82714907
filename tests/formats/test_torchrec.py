"""TorchRec's files, read with NumPy. benchmarks/torchrec_files.py reads them with TorchRec."""

import io
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from criteo_airflow.formats import npy
from criteo_airflow.formats.layout import FileColumns, Malformed
from criteo_airflow.settings import Settings
from tests import obvious

ARRAYS = {"dense": (np.float32, 13), "sparse": (np.int32, 26), "labels": (np.int32, 1)}
PRESET = "torchrec-terabyte"


def loaded(result, numbers, array):
    return np.vstack([np.load(f"{result['data_dir']}/day_{n}_{array}.npy") for n in numbers])


def test_the_preset_gives_the_dlrm_examples_days(preprocess, tmp_path):
    raw = [obvious.random_rows(10 + n, n) for n in range(24)]
    raw[0][0][1:7] = raw[23][0][1:7] = ["-2", "-3", "-2147483647", "2147483647", "", "-1"]
    result = preprocess(source=obvious.write_days(tmp_path / "24", raw), preset=PRESET)
    files = sorted(Path(result["data_dir"]).glob("*.npy"))
    assert {file.name for file in files} == {f"day_{n}_{a}.npy" for n in range(24) for a in ARRAYS}
    assert result["train_files"] == "day_0_*.npy to day_22_*.npy"
    assert result["test_files"] == "day_23_*.npy"
    for file in files:
        values = np.load(file, mmap_mode="r")
        assert (values.dtype, values.shape[1]) == ARRAYS[file.stem.rpartition("_")[2]]
        assert values.flags.c_contiguous and file.read_bytes()[6:8] == b"\1\0"

    every = [row for day in raw for row in day]
    tokens = obvious.vocabularies(every, "reference", 40_000_000)
    expected = [
        [
            int(row[0]),
            *np.float32(np.log([max(int(cell or 0) + 3, 1) for cell in row[1:14]])),
            *(tokens[n].index(obvious.token(cell, 40_000_000)) for n, cell in enumerate(row[14:])),
        ]
        for row in every
    ]
    train, test = (
        np.hstack([loaded(result, numbers, a) for a in ("labels", "dense", "sparse")]).tolist()
        for numbers in (range(23), [23])
    )
    assert test == expected[-33:]
    assert train != expected[:-33] and sorted(train) == sorted(expected[:-33])
    assert result["vocab_sizes"] == list(map(len, tokens))


def test_the_recipe_shares_the_reference_vocabulary_but_no_rows(preprocess):
    ours, reference = (preprocess(recipe=name) for name in ("torchrec", "reference"))
    assert ours["vocab_dir"] == reference["vocab_dir"] and ours["dataset"] != reference["dataset"]


def test_the_preset_trains_nothing_unless_asked_and_has_no_model_of_its_own():
    assert not Settings.load({"preset": PRESET}).train
    asked = Settings.load({"preset": PRESET, "train": True})
    assert asked.train and not asked.is_garden_preset


def test_a_transform_fn_is_refused_as_it_would_give_other_values(preprocess, command, store):
    assert "gives log(x + 1)" in preprocess(preset=PRESET, transform_fn=True)["error"]
    assert not store.exists()
    preprocess(preset=PRESET)
    assert "gives log(x + 1)" in command("transform-fn", store=store)["error"]


@pytest.mark.parametrize("array", ARRAYS)
def test_verify_finds_damage_in_any_array_and_a_new_run_mends_it(preprocess, command, store, array):
    path = Path(preprocess(format="torchrec")["data_dir"], f"day_1_{array}.npy")
    content = path.read_bytes()
    path.write_bytes(content[:-4] + bytes([content[-4] ^ 1]) + content[-3:])
    assert f"{path} does not have the checksum" in command("verify", store=store)["error"]
    command("verify", store=store, repair=True)
    preprocess(format="torchrec")
    assert path.read_bytes() == content
    path.unlink()
    assert f"{path} is missing" in command("verify", store=store)["error"]


def test_the_sensor_refuses_a_day_that_is_not_in_the_manifest(preprocess):
    Path(preprocess(format="torchrec")["data_dir"], "day_7_dense.npy").touch()
    assert "day_7_dense.npy is not in the manifest" in preprocess(format="torchrec")["error"]


def written(block, columns):
    files = [io.BytesIO(header) for header in npy.headers(block.shape[1], columns)]
    chunks = npy.encode([block], columns)
    return [f.getvalue() + each.tobytes() for f, each in zip(files, chunks, strict=True)]


def decoded(contents, columns):
    batches = npy.decode(list(map(io.BytesIO, contents)), columns)
    return np.vstack([np.column_stack([b.labels, b.dense.view(np.int32), b.ids]) for b in batches])


@pytest.mark.parametrize(("dense", "ids"), [(0, 1), (1, 0), (600, 900)])
def test_any_numbers_of_columns_read_back(dense, ids):
    columns = FileColumns(tuple(map(str, range(1 + dense + ids))), dense)
    block = np.random.default_rng(0).integers(0, 2**20, (1 + dense + ids, 400), np.uint32)
    np.testing.assert_array_equal(decoded(written(block, columns), columns), block.T)


def test_files_that_do_not_belong_together_are_refused():
    columns = FileColumns.numbered(13)
    dense, sparse, labels = written(np.zeros((40, 9), np.uint32), columns)
    shorter = written(np.zeros((40, 8), np.uint32), columns)[2]
    for wrong in ([sparse, dense, labels], [dense, sparse, shorter], [dense[:-1], sparse, labels]):
        with pytest.raises(Malformed):
            decoded(wrong, columns)
    with pytest.raises(Malformed):
        decoded([b"", sparse, labels], columns)


def test_a_large_shard_is_read_in_little_memory(tmp_path):
    columns, rows = FileColumns.numbered(13), 500_000
    files = [(tmp_path / name).open("w+b") for name in ARRAYS]
    for file, header, (_, width) in zip(
        files, npy.headers(rows, columns), ARRAYS.values(), strict=True
    ):
        file.truncate(file.write(header) + 4 * width * rows)
        file.seek(0)
    tracemalloc.start()
    try:
        assert sum(len(batch.ids) for batch in npy.decode(files, columns)) == rows
        assert tracemalloc.get_traced_memory()[1] < 5 << 20
    finally:
        tracemalloc.stop()
