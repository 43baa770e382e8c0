"""Values whose meaning lies outside their bytes: in a unit, a mask, metadata or a process."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import barge

LABELS = "__index_level_0__"
MULTIPLES = ["", "3", "30"]


def sent(array):
    return pa.array(barge.pack({"x": array})["x"])


@pytest.mark.parametrize("multiple", MULTIPLES)
@pytest.mark.parametrize(
    ("unit", "arrives_in"),
    [
        *((unit, "D") for unit in "YMWD"),
        *((unit, "s") for unit in "hms"),
        *((unit, unit) for unit in ("ms", "us", "ns")),
        *((unit, "ns") for unit in ("ps", "fs", "as")),
    ],
)
def test_times_and_durations_keep_their_values(multiple, unit, arrives_in):
    step = 10**9 if unit in ("ps", "fs", "as") else 1
    for kind, wanted in [("M8", arrives_in), ("m8", arrives_in.replace("D", "s"))]:
        if kind == "m8" and unit in "YM":
            continue
        array = np.array([55 * step, "NaT", -7 * step, 0], f"{kind}[{multiple}{unit}]")
        expected = array.astype(f"{kind}[{wanted}]")
        masked = np.ma.array(array.copy(), mask=[0, 1, 0, 0])
        masked.data.view("i8")[1] = 2**63 - 1
        swapped = array.astype(array.dtype.newbyteorder())
        for given in (array, masked, swapped, np.repeat(array, 2)[::2]):
            arrived = sent(given)
            assert arrived.is_null().to_pylist() == [False, True, False, False]
            np.testing.assert_array_equal(
                arrived.to_numpy(zero_copy_only=False), expected, strict=True
            )
        assert len(sent(array[:0])) == 0


def test_half_minutes_keep_their_instant(ship):
    array = np.array(["2025-06-01T08:00:00"], "M8[30s]")
    assert str(pa.table(ship({"x": array}))["x"][0]) == "2025-06-01 08:00:00"


def test_nat_is_null_with_a_mask_or_without_a_unit():
    masked = np.ma.array(np.array([1, "NaT", 3], "M8[s]"), mask=[0, 0, 1])
    assert sent(masked).is_null().to_pylist() == [False, True, True]
    assert sent(np.full(2, -(2**63)).view("M8")).null_count == 2


@pytest.mark.parametrize(
    ("ticks", "dtype", "words"),
    [
        ([0, 2**31], "M8[D]", "row 1 is out of the range of Arrow's date32"),
        ([-(2**31) - 1], "M8[D]", "row 0 is out of the range"),
        ([6_000_000], "M8[Y]", "row 0 is out of the range"),
        ([2**62], "M8[Y]", "row 0 is out of the range"),
        ([2**62], "M8[2s]", r"out of the range of Arrow's timestamp\[s\]"),
        ([-(2**62)], "m8[2ns]", r"out of the range of Arrow's duration\[ns\]"),
        ([1000, 1001], "M8[ps]", "row 1 is finer than"),
        ([1], "m8[M]", "no fixed length"),
        ([1], "m8[Y]", "no fixed length"),
        ([[1]], "M8[s]", "needs one dimension and has 2"),
        (1, "m8[s]", "needs one dimension and has 0"),
    ],
)
def test_a_time_that_arrow_cannot_hold_is_refused(ticks, dtype, words):
    with pytest.raises(barge.InvalidInput, match=f'column "x": it is .*64.*{words}'):
        sent(np.array(ticks).view(dtype))


def test_a_struct_with_null_rows_is_no_table(tx, name, tmp_path):
    rows = pa.array([{"a": 1}, None, {"a": 3}])
    calls = [
        barge.pack,
        lambda data: tx.send(data, name),
        lambda data: barge.save(data, tmp_path / "t.barge"),
        lambda data: barge.partition(data, "a", 2),
        lambda data: barge.hash_rows(data, "a"),
    ]
    for data in (rows, rows[1:], pa.chunked_array([rows[:1], rows]), pl.Series(rows)):
        for call in calls:
            with pytest.raises(barge.InvalidInput, match="struct array has null rows"):
                call(data)
    assert pa.table(barge.pack(rows[2:])).to_pydict() == {"a": [3]}
    assert pa.array(barge.pack({"s": rows})["s"]) == rows


def test_a_polars_object_column_is_refused_by_name():
    objects = pl.Series("things", [object()], dtype=pl.Object)
    for data in (
        objects,
        pl.DataFrame([pl.Series("n", [1]), objects]),
        {"things": objects.alias("")},
    ):
        with pytest.raises(barge.WrongType, match='column "things": a polars Object'):
            barge.pack(data)


INDEXES = [
    pd.RangeIndex(2020, 2024),
    pd.RangeIndex(9, -3, -3, name='a "name" \\ }], é'),
    pd.RangeIndex(4, name="v"),
    pd.RangeIndex(2**63 - 11, 2**63 - 4, 2),
    pd.Index([5, 1, 9, 7]),
]


def frame_with(index):
    return pd.DataFrame({"v": [0, 1, 2, 3]}, index=index)


def to_pandas(table):
    return pa.table(table).to_pandas()


def assert_labels_kept(table, frame):
    arrived = to_pandas(table)
    pd.testing.assert_frame_equal(arrived, frame.iloc[arrived["v"]], check_index_type=False)
    return len(arrived)


def index_metadata(table):
    return json.loads(table.metadata[b"pandas"])["index_columns"]


@pytest.mark.parametrize("index", [*INDEXES, pd.RangeIndex(4)], ids=repr)
def test_selected_rows_keep_their_labels(tx, rx, name, index):
    frame = frame_with(index)
    tx.send(frame, name).wait()
    for rows, count in [((1, 3), 2), ((2, 99), 2), ((0, 4), 4), ((3, 3), 0), ((9, 9), 0)]:
        assert assert_labels_kept(barge.pack(frame).copy(rows=rows), frame) == count
        assert assert_labels_kept(tx.get(name, rows=rows), frame) == count
        assert assert_labels_kept(rx.get(name, rows=rows, source=tx.name), frame) == count
    assert assert_labels_kept(barge.pack(frame).copy(rows=(1, 4)).copy(rows=(1, 2)), frame) == 1


@pytest.mark.parametrize("index", INDEXES, ids=repr)
def test_partitions_keep_their_labels(index, device):
    frame = frame_with(index)
    table = pa.table(frame)
    chunked = pa.concat_tables([table[:1], table[1:]])
    for data in (frame, chunked, barge.pack(frame, device=device)):
        for rule in ({"keys": "v", "partitions": 3}, {"splits": [1, 1]}):
            parts = barge.partition(data, **rule)
            assert sum(assert_labels_kept(part, frame) for part in parts) == 4


def shuffled(client, name, schema, pieces, joins=()):
    shuffle = client.shuffle(name, schema, [], partitions=1, maps=1)
    try:
        for other in joins:
            client.shuffle(name, other, [], partitions=1, maps=1)
        with shuffle.writer(0) as writer:
            for piece in pieces:
                writer.put(piece)
        return shuffle.read(0).copy()
    finally:
        shuffle.drop()


@pytest.mark.parametrize("index", INDEXES, ids=repr)
def test_a_shuffle_keeps_its_rows_labels(tx, name, index):
    frame = frame_with(index)
    for number, schema in enumerate([frame, pa.Schema.from_pandas(frame)]):
        table = shuffled(tx, f"{name}-{number}", schema, [frame.iloc[2:], frame.iloc[:2]])
        assert assert_labels_kept(table, frame) == 4


def test_the_shuffles_schema_decides_whether_slices_keep_labels(tx, name):
    frame = frame_with(pd.RangeIndex(4))
    head, tail = frame.iloc[:2], frame.iloc[2:]
    kept = shuffled(tx, f"{name}-kept", tail, [tail, head], joins=[head])
    assert assert_labels_kept(kept, frame) == 4
    with pytest.warns(UserWarning, match="RangeIndex is dropped") as warned:
        lost = shuffled(tx, f"{name}-lost", head, [tail, head], joins=[tail])
    assert len(warned) == 1
    assert (lost.column_names, index_metadata(lost)) == (["v"], [])


@pytest.mark.parametrize("index", INDEXES, ids=repr)
def test_a_stream_keeps_its_rows_labels(tx, name, index):
    frame = frame_with(index)
    for source, how in [(frame, {"max_bytes": 1}), ([frame.iloc[2:], frame.iloc[:2]], {})]:
        for _ in range(2):
            tx.send_stream(source, name, max_depth=16, **how)
        assert sum(assert_labels_kept(table, frame) for table in tx.recv_stream(name)) == 4
        reader = pa.RecordBatchReader.from_stream(tx.recv_stream(name))
        assert sum(assert_labels_kept(batch, frame) for batch in reader) == 4


def test_one_producers_range_does_not_label_anothers_rows(tx, name):
    frame = frame_with(INDEXES[0])
    for part in (frame.iloc[:2], frame.iloc[2:]):
        tx.send_stream(pa.table(part), name, max_depth=16)
    table = pa.table(tx.recv_stream(name, producers=2))
    assert (table["v"].to_pylist(), index_metadata(table.schema)) == ([0, 1, 2, 3], [])


def test_positions_do_not_outlive_their_rows():
    plain, stale = frame_with(pd.RangeIndex(4)), pa.table(frame_with(INDEXES[0]))
    stale = pa.concat_tables([stale, stale])
    for part in [*barge.partition(plain, "v", 1), *barge.partition(stale, splits=[4])]:
        assert (part.column_names, index_metadata(part)) == (["v"], [])
    assert index_metadata(barge.pack(stale).copy(rows=(1, 5))) == []
    taken = frame_with(INDEXES[0]).rename(columns={"v": LABELS})
    (part,) = barge.partition(taken, LABELS, 1)
    assert (part.column_names, index_metadata(part)) == ([LABELS], [])


def test_damaged_pandas_metadata_harms_no_row():
    table = pa.table(frame_with(INDEXES[1]))
    text = table.schema.metadata[b"pandas"]
    cut = [text[:end] for end in range(len(text))]
    holed = [text[:at] + text[at + 1 :] for at in range(200)]
    for damaged in [*cut, *holed, text.replace(b'"step": -3', b'"step": 0')]:
        packed = barge.pack(table, metadata={"pandas": damaged})
        assert packed.copy(rows=(1, 3))["v"].to_numpy().tolist() == [1, 2]
        assert barge.partition(packed, splits=[3])[1]["v"].to_numpy().tolist() == [3]
