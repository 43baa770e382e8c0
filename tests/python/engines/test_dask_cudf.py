"""The cuDF path of barge.dask, against a stand-in for cuDF."""

import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

import barge
from barge.dask import _frames
from barge.dask._side import Level, Side
from support import cudf_stand_in


@pytest.fixture(autouse=True)
def stand_in(monkeypatch, gpu):
    return cudf_stand_in.install(monkeypatch, gpu)


@pytest.mark.parametrize("key", ["kind", Level(0)], ids=str)
def test_a_frame_is_shuffled_in_gpu_memory(tx, key, stand_in, gpu):
    kinds = pd.Categorical(["b", "a", "b", "a"], ["c", "b", "a"])
    frame = pd.DataFrame({"kind": kinds, 7: [1.5, 2, 3, 4], "text": list("wxyz")})
    frame.index = pd.Index([5, 6, 5, 8], name="id")
    side = Side((key,), True, meta=frame.iloc[:0], maps=1)
    data, channel, ids = _frames.encode(frame, side, 3, 1)
    schema = pa.ipc.read_schema(pa.py_buffer(channel.schema))
    shuffle = tx.shuffle("cudf", schema, channel.keys, partitions=3, maps=1, owners=tx.name)
    before = tx.stats()
    try:
        with shuffle.writer(0) as writer:
            writer.put(data, partition_ids=ids)
        assert tx.stats()["gpu_bytes_used"] > before["gpu_bytes_used"]
        assert tx.stats()["host_bytes_used"] <= before["host_bytes_used"]
        parts = [
            _frames.join(_frames.read(channel, side, p, None, 30, shuffle), side) for p in range(3)
        ]
    finally:
        shuffle.drop()
    assert {(column.device, column.was_copied) for column in stand_in} == {(gpu, True)}
    assert_frame_equal(pd.concat(parts).sort_values(7), frame)
    assert [sum(part.index == 5) for part in parts if 5 in part.index] == [2]


def test_rows_go_where_dask_has_numbered_them():
    frame = pd.DataFrame({"value": [1.5, 2, 3], "_partitions": pd.array([1, 0, 1], "int8")})
    side = Side((), True, numbers="_partitions", meta=frame[["value"]].iloc[:0], maps=1)
    data, channel, ids = _frames.encode(frame, side, 2, 1)
    parts = barge.partition(data, partitions=2, partition_ids=ids)
    for part, rows in zip(parts, [[1], [0, 2]], strict=True):
        assert_frame_equal(
            _frames._layout_of(channel).decode(part, side), frame.loc[rows, ["value"]]
        )


def test_an_integer_key_that_meets_a_float_keeps_its_values():
    frames = [pd.DataFrame({"id": [2**60 + 1]}), pd.DataFrame({"id": [0.5]})]
    side = Side(("id",), False, rounded=("id",), meta=frames[0].iloc[:0], maps=1)
    ours, theirs = (_frames.encode(frame, side, 1, 1) for frame in frames)
    _frames.check_keys_meet([ours.channel, theirs.channel])
    decoded = _frames._layout_of(ours.channel).decode(barge.pack(ours.data), side)
    assert_frame_equal(decoded, frames[0], check_exact=True)


def test_keys_of_two_types_are_refused_rather_than_missed():
    frames = [pd.DataFrame({"id": pd.array([1], dtype)}) for dtype in ("int32", "int64")]
    side = Side(("id",), False, meta=frames[0].iloc[:0], maps=2)
    with pytest.raises(barge.WrongType, match=r"int32.*int64"):
        _frames.check_keys_meet(_frames.encode(frame, side, 3, 1).channel for frame in frames)


ZONED = pd.to_datetime(["2024-03-31 01:30", "2024-07-01 12:00"]).tz_localize("Europe/Oslo")
POINT = pd.ArrowDtype(pa.struct({"x": pa.int8(), "y": pa.string()}))


@pytest.mark.parametrize(
    "values",
    [
        pytest.param(ZONED, id="zoned"),
        pytest.param(pd.array([{"x": 1, "y": "a"}, None], POINT), id="struct"),
        pytest.param(pd.interval_range(0, 2, closed="left"), id="interval"),
        pytest.param(pd.Categorical(ZONED, ordered=True), id="zoned categories"),
    ],
)
def test_a_dtype_that_astype_refuses_is_restored(values):
    frame = pd.DataFrame({"id": [1, 2], "values": values}, pd.Index(ZONED, name="at"))
    side = Side(("id",), True, meta=frame.iloc[:0], maps=1)
    data, channel, _ = _frames.encode(frame, side, 1, 1)
    assert_frame_equal(_frames._layout_of(channel).decode(barge.pack(data), side), frame)
