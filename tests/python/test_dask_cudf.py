"""The cuDF path of barge.dask. cuDF needs a real GPU, so pandas stands in, with cuDF's calls."""

import sys
from types import SimpleNamespace

import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

import barge
from barge.dask import _frames
from barge.dask._side import Level, Side


@pytest.fixture(autouse=True)
def stand_in(monkeypatch, gpu):
    def to_pylibcudf(series):
        column = barge.pack({"values": pa.array(series)}, device=gpu)["values"]
        return SimpleNamespace(__arrow_c_device_array__=column.__arrow_c_device_array__), {}

    def from_arrow(table):
        assert table.device == gpu
        return pa.table(table)

    def from_pylibcudf(table, metadata):
        return table.rename_columns(metadata["columns"]).to_pandas()

    for kind in pd.Series, pd.DataFrame:
        monkeypatch.setattr(kind, "to_pylibcudf", to_pylibcudf, raising=False)
    monkeypatch.setattr(pd.Index, "to_pandas", pd.Index.copy, raising=False)
    modules = {
        "cudf": SimpleNamespace(DataFrame=SimpleNamespace(from_pylibcudf=from_pylibcudf)),
        "pylibcudf": SimpleNamespace(Table=SimpleNamespace(from_arrow=from_arrow)),
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)


@pytest.mark.parametrize("key", ["kind", Level(0)], ids=str)
def test_a_frame_is_shuffled_in_gpu_memory(tx, key):
    kinds = pd.Categorical(["b", "a", "b", "a"], ["c", "b", "a"])
    frame = pd.DataFrame({"kind": kinds, 7: [1.5, 2, 3, 4], "text": list("wxyz")})
    frame.index = pd.Index([5, 6, 5, 8], name="id")
    side = Side(frame.iloc[:0], 1, (key,), True, {})
    data, channel, ids = _frames.encode(frame, side, 0, 3)
    schema = pa.ipc.read_schema(pa.py_buffer(channel.schema))
    shuffle = tx.shuffle("cudf", schema, channel.keys, partitions=3, maps=1, owners=tx.name)
    before = tx.stats()
    try:
        with shuffle.writer(0) as writer:
            writer.put(data, partition_ids=ids)
        assert tx.stats()["gpu_bytes_used"] > before["gpu_bytes_used"]
        assert tx.stats()["host_bytes_used"] <= before["host_bytes_used"]
        parts = [_frames.join(_frames.read(shuffle, channel, side, p, 30), side) for p in range(3)]
    finally:
        shuffle.drop()
    assert_frame_equal(pd.concat(parts).sort_values(7), frame)
    assert [sum(part.index == 5) for part in parts if 5 in part.index] == [2]


def test_keys_of_two_types_are_refused_rather_than_missed():
    frames = [pd.DataFrame({"id": pd.array([1], dtype)}) for dtype in ("int32", "int64")]
    side = Side(frames[0].iloc[:0], 2, ("id",), False, {})
    with pytest.raises(barge.WrongType, match=r"int32.*int64"):
        _frames.check_keys_meet(_frames.encode(frame, side, 0, 3).channel for frame in frames)
