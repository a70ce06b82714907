"""Reads the 24 days in a folder as TorchRec's DLRM example does, and prints what arrived.

Usage: load_with_torchrec.py FOLDER VOCAB_SIZES
"""

import json
import sys

import numpy as np
from torchrec.datasets.criteo import DAYS, BinaryCriteoUtils, InMemoryBinaryCriteoIterDataPipe

folder, sizes = sys.argv[1], json.loads(sys.argv[2])
found = {}
for stage, days in {"train": range(DAYS - 1), "val": [DAYS - 1], "test": [DAYS - 1]}.items():
    paths = [
        [f"{folder}/day_{day}_{array}.npy" for day in days]
        for array in ("dense", "sparse", "labels")
    ]
    assert BinaryCriteoUtils.get_shape_from_npy(paths[0][0])[1] == 13
    totals = np.zeros(4)
    for batch in InMemoryBinaryCriteoIterDataPipe(
        stage, *paths, batch_size=8192, rank=0, world_size=1, mmap_mode=True, hashes=sizes
    ):
        arrays = batch.labels, batch.dense_features, batch.sparse_features.values()
        totals += [len(batch.labels), *(float(each.double().sum()) for each in arrays)]
    found[stage] = totals.tolist()
print(json.dumps(found))
