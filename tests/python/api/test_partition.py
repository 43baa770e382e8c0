"""Hashes against what Spark and libcudf gave, and partitions against pyarrow's `take`."""

import json
import struct

import numpy as np
import pyarrow as pa
import pytest

import barge
from support import assert_same, data_file, data_files, on_device, through_c
from support.generate import random_table

CUDF_TYPES = {"INT32": pa.int32(), "INT64": pa.int64(), "FLOAT32": pa.float32()}
CUDF_TYPES |= {"FLOAT64": pa.float64(), "STRING": pa.string()}
ODD_NANS = {5: 0xFFF8000000000000, 6: 0x7FF8000000001234}


def partition_of_each_row(table, device, keys, count, **options):
    numbered = table.append_column("row", pa.array(range(table.num_rows), pa.int64()))
    found = [None] * table.num_rows
    for index, part in enumerate(
        barge.partition(on_device(numbered, device), keys, count, device="cpu", **options)
    ):
        for row in through_c(part)["row"].to_pylist():
            found[row] = index
    return found


@pytest.mark.parametrize("column", ["partition7:int64", "partition200:int64,string"])
def test_rows_go_where_spark_put_them(device, column):
    table = pa.ipc.open_file(data_file("spark-hash/vectors.arrow")).read_all()
    count, keys = column.removeprefix("partition").split(":")
    found = partition_of_each_row(table, device, keys.split(","), int(count))
    assert found == table[column].to_pylist()


def cudf_column(key):
    kind, values = CUDF_TYPES[key["type"]["name"]], key["values"]
    if pa.types.is_floating(kind):
        values = [value if value is None else float(value) for value in values]
    for row, bits in ODD_NANS.items():
        if kind == pa.float64():
            assert np.isnan(values[row])
            values[row] = struct.unpack("<d", struct.pack("<Q", bits))[0]
    return pa.array(values, kind)


def test_hashes_and_partitions_that_libcudf_gave(device):
    cases = json.loads(data_file("cudf/murmur3_hashes.json").read_text())["cases"]
    for case in cases:
        table = pa.table({f"k{i}": cudf_column(key) for i, key in enumerate(case["keys"])})
        hashes = barge.hash_rows(on_device(table, device), table.column_names, hash="cudf")
        if table.num_columns == 1:
            # For several keys, libcudf's stand-alone hash is not the one that it partitions by.
            assert hashes.to_numpy().view(np.uint32).tolist() == case["hash_seed0"], case["name"]
        for count in (7, 8, 256, 1000):
            expected = case[f"partition_of_{count}"]
            assert (hashes.to_numpy().view(np.uint32) % count).tolist() == expected, case["name"]
        found = partition_of_each_row(table, device, table.column_names, 7, hash="cudf")
        assert found == case["partition_of_7"], case["name"]


def assert_parts_by_ids(table, device, count):
    ids = np.random.default_rng(table.num_rows).integers(0, count, table.num_rows)
    data = table if device == "cpu" else barge.pack(table, device=device)
    parts = barge.partition(data, partitions=count, partition_ids=ids, device="cpu")
    for index, part in enumerate(parts):
        # pyarrow's `take` lacks some layouts, and it can slice them all.
        rows = [table.slice(row, 1) for row in np.flatnonzero(ids == index)]
        assert_same(part, pa.concat_tables([table.slice(0, 0), *rows]))


@pytest.mark.parametrize("path", data_files("arrow-gold/*.arrow_file"))
def test_every_arrow_type_is_partitioned(device, path):
    assert_parts_by_ids(pa.ipc.open_file(path).read_all(), device, 3)


@pytest.mark.parametrize("seed", range(12))
def test_random_tables_are_partitioned(device, seed):
    assert_parts_by_ids(random_table(seed), device, 4)


def test_strided_tensors_are_partitioned():
    matrix = np.arange(600).reshape(100, 6)
    data = {"key": matrix[:, 2], "features": matrix[::-1, ::2]}
    ids = barge.hash_rows({"key": matrix[:, 2].copy()}, "key").to_numpy() % 5
    for index, part in enumerate(barge.partition(data, "key", 5)):
        for name, values in data.items():
            np.testing.assert_array_equal(np.from_dlpack(part[name]), values[ids == index])
