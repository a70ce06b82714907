"""Readers that are not ours. Each gives a file's rows as float64 [row, column]."""

import struct

import numpy as np
import polars as pl
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from criteo_airflow.formats.catalog import FORMATS

# The parts of `aialgs.data` that a float tensor uses, from "Common Data Formats for Training".
RECORD_PROTO = """
name: "record.proto"
message_type { name: "Tensor"
  field { name: "values" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT options {packed: true} }
  field { name: "keys" number: 2 label: LABEL_REPEATED type: TYPE_UINT64 options {packed: true} } }
message_type { name: "Value" field { name: "float32_tensor" number: 2 type_name: "Tensor" } }
message_type { name: "Entry"
  field { name: "key" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type_name: "Value" } }
message_type { name: "Record"
  field { name: "features" number: 1 label: LABEL_REPEATED type_name: "Entry" }
  field { name: "label" number: 2 label: LABEL_REPEATED type_name: "Entry" } }
"""
# test_torchrec.py has the same tests for a shard of several files.
ONE_FILE_FORMATS = [name for name, each in FORMATS.items() if not each.arrays]
NAMES = ["label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]


def text(path, delimiter):
    return np.loadtxt(path, delimiter=delimiter, ndmin=2)


def parquet(path, names):
    return pl.read_parquet(path).select(names).cast(pl.Float64).to_numpy()


def libsvm(path):
    from sklearn.datasets import load_svmlight_file

    features, labels = load_svmlight_file(str(path), zero_based=True)
    return np.column_stack([labels, features.toarray()])


def tfrecord(path, names, dense):
    import tensorflow as tf

    spec = {
        name: tf.io.FixedLenFeature([], tf.float32 if 0 < n <= dense else tf.int64)
        for n, name in enumerate(names)
    }
    records = next(iter(tf.data.TFRecordDataset(str(path)).batch(100_000)))
    parsed = tf.io.parse_example(records, spec)
    return np.column_stack([parsed[name].numpy() for name in names])


def sagemaker(path):
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(RECORD_PROTO, descriptor_pb2.FileDescriptorProto()))
    record_type = message_factory.GetMessageClass(pool.FindMessageTypeByName("Record"))
    rows = []
    with path.open("rb") as file:
        while head := file.read(8):
            magic, length = struct.unpack("<II", head)
            assert magic == 0xCED7230A
            record = record_type.FromString(file.read(length))
            file.read(-length % 4)
            (label,), (features,) = record.label, record.features
            assert label.key == features.key == "values"
            rows.append([*label.value.float32_tensor.values, *features.value.float32_tensor.values])
    return np.array(rows)


def torchrec(path):
    arrays = ("labels", "dense", "sparse")
    return np.hstack([np.load(str(path).removesuffix("*") + f"{each}.npy") for each in arrays])


def rows_of(name, paths, names=NAMES, dense=13):
    read = {
        "tsv": lambda path: text(path, "\t"),
        "csv": lambda path: text(path, ","),
        "libsvm": libsvm,
        "parquet": lambda path: parquet(path, names),
        "tfrecord": lambda path: tfrecord(path, names, dense),
        "sagemaker": sagemaker,
        "torchrec": torchrec,
    }[name]
    rows = np.vstack([read(path) for path in paths])
    rows[:, 1 : 1 + dense] = rows[:, 1 : 1 + dense].astype(np.float32)
    return rows
