"""libcudf's packed_columns, against files that libcudf wrote, and frames of a stand-in."""

import datetime
import decimal
import json
import struct

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import barge
from support import address, assert_same, cudf_stand_in, data_file, data_files

ENTRY = struct.Struct("<iiiiqqii")
INT32, STRING = 3, 23
SECONDS_A_DAY = 86400


def load(path):
    return path.read_bytes(), path.with_suffix(".data").read_bytes()


def on(device, data):
    return barge.pack({"data": np.frombuffer(data, np.uint8)}, device=device)["data"]


def spelt_as_json(array, kind):
    """A column's values as the JSON files spell them."""
    name = kind["name"]
    if name == "LIST":
        items = spelt_as_json(array.values, kind["element"])
        ends = array.offsets.to_pylist()
        values = [items[ends[row] : ends[row + 1]] for row in range(len(array))]
    elif name == "STRUCT":
        fields = [spelt_as_json(array.field(i), field) for i, field in enumerate(kind["fields"])]
        values = [
            {f"f{i}": field[row] for i, field in enumerate(fields)} for row in range(len(array))
        ]
    elif name.startswith("DECIMAL"):
        assert array.type.scale == -kind["scale"]
        raw = array.view(pa.binary(array.type.byte_width)).to_pylist()
        values = [str(int.from_bytes(item or b"", "little", signed=True)) for item in raw]
    elif name.startswith(("TIMESTAMP", "DURATION")):
        values = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64()).to_pylist()
        if name == "DURATION_DAYS" and array.type == pa.duration("s"):
            values = [value and value // SECONDS_A_DAY for value in values]
    else:
        words = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
        values = [words.get(repr(value), value) for value in array.to_pylist()]
    valid = array.is_valid().to_pylist()
    return [value if ok else None for value, ok in zip(values, valid, strict=True)]


def assert_matches_json(table, path):
    content = json.loads(path.with_suffix(".json").read_text())
    table = pa.table(table)
    assert (table.num_rows, table.num_columns) == (content["num_rows"], len(content["columns"]))
    for column, expected in zip(table.columns, content["columns"], strict=True):
        values = expected["values"]
        if expected["type"]["name"] == "FLOAT32":
            values = [float(np.float32(v)) if isinstance(v, float) else v for v in values]
        assert spelt_as_json(column.combine_chunks(), expected["type"]) == values


def layout(metadata, data):
    """The columns' entries, in one spelling for what libcudf spells in two."""
    entries = ENTRY.iter_unpack(metadata[16:])

    def column(entry):
        kind, scale, size, nulls, offset, mask, num_children, _ = entry
        children = [column(next(entries)) for _ in range(num_children)]
        if kind == STRING and size == 0:
            children = []
        elif kind == STRING:
            width, start = (4 if children[0][0] == INT32 else 8), children[0][4]
            has_characters = any(data[start : start + width * (size + 1)])
            offset = offset if has_characters else -1
        return kind, scale, size, nulls, offset, mask, children

    return [column(entry) for entry in entries]


@pytest.mark.parametrize("path", data_files("cudf/*.meta"))
def test_what_libcudf_wrote(path, device):
    metadata, data = load(path)
    table = barge.cudf.unpack(metadata, on(device, data), validate="full")
    assert table.device == device
    assert_matches_json(table, path)

    written, buffer = barge.cudf.pack(table)
    assert buffer.device == device
    assert_matches_json(barge.cudf.unpack(written, buffer), path)
    assert written[:16] == metadata[:16]
    assert layout(written, buffer.to_numpy()) == layout(metadata, data)
    assert len(buffer) == len(data)


@pytest.mark.parametrize("stem", ["nullable", "sliced_3", "zero_rows"])
def test_the_older_header(stem):
    path = data_file(f"cudf/{stem}.meta")
    metadata, data = load(path)
    count = struct.unpack_from("<i", metadata, 4)[0]
    older = ENTRY.pack(0, 0, count, 0, -1, -1, 0, 0) + metadata[16:]
    table = barge.cudf.unpack(older, data)
    assert_matches_json(table, path)
    assert barge.cudf.pack(table, legacy=True)[0][:32] == older[:32]


def sample():
    return pa.table({"id": [1, None, 3], "city": ["Oslo", "", None], "tags": [[1], None, [2, 3]]})


def test_a_round_trip_shares_the_buffer(ship):
    metadata, data = barge.cudf.pack(sample())
    table = barge.cudf.unpack(metadata, data, ["id", "city", "tags"])
    assert pa.table(ship(table)).to_pydict() == sample().to_pydict()
    assert 0 <= address(table["city"].data) - address(data) < len(data)


@pytest.mark.parametrize("has_child", [False, True])
def test_both_spellings_of_an_empty_string_column(has_child):
    metadata = struct.pack("<4i", 2, 1, 0, 0) + ENTRY.pack(STRING, 0, 0, 0, -1, -1, has_child, 0)
    metadata += ENTRY.pack(INT32, 0, 0, 0, -1, -1, 0, 0) * has_child
    assert_same(barge.cudf.unpack(metadata, b""), pa.table({"0": pa.array([], pa.string())}))


def test_an_offset_past_the_buffer_is_refused(device):
    metadata, data = barge.cudf.pack(barge.pack(sample(), device=device))
    for offset in (len(data) - 8, len(data) + 64, 2**63 - 8, -64):
        damaged = bytearray(metadata)
        struct.pack_into("<q", damaged, 16 + 16, offset)
        with pytest.raises(barge.InvalidInput, match="id"):
            barge.cudf.unpack(damaged, data, ["id", "city", "tags"])
    for size in (1, 15, 17, len(metadata) - 40):
        with pytest.raises(barge.InvalidInput):
            barge.cudf.unpack(metadata[:size], data)


def test_convert_gives_types_that_cudf_takes(device):
    table = pa.table(
        {
            "list": pa.array([[1], None, [2, 3]], pa.large_list(pa.int8())),
            "kind": pa.array(["a", None, "a"], pa.dictionary(pa.uint8(), pa.string())),
        }
    )
    converted = barge.cudf.convert(barge.pack(table, device=device))
    assert converted.device == device
    assert converted["list"].format == "+l"
    assert converted["kind"].format in ("c", "s", "i", "l", "u")
    assert pa.table(converted).to_pydict() == table.to_pydict()
    with pytest.raises(barge.Unsupported, match="huge"):
        barge.cudf.convert(pa.table({"huge": pa.array([1], pa.decimal256(70, 0))}))


@pytest.fixture
def imported(monkeypatch, gpu):
    """The columns that cuDF's stand-in has taken from Barge."""
    return cudf_stand_in.install(monkeypatch, gpu)


def test_the_packed_buffer_has_the_interface_that_cudf_reads(tx, name, gpu):
    tx.send(sample(), name, device=gpu).wait()
    metadata, data = barge.cudf.pack(tx.get(name))
    assert_same(barge.cudf.unpack(metadata, data, sample().column_names), sample())
    interface = data.__cuda_array_interface__
    assert (interface["shape"], interface["typestr"]) == ((len(data),), "|u1")


@pytest.mark.parametrize("where", ["cpu", "cuda:0"])
@pytest.mark.parametrize("with_dictionaries", [False, True])
def test_a_frame_has_the_tables_names_and_types(imported, where, with_dictionaries):
    columns = {
        "at": pa.array([0, None], pa.timestamp("ms", "Europe/Oslo")),
        "point": pa.array([{"x": 1, "y": True}, None]),
        "price": pa.array([decimal.Decimal("1.50"), None], pa.decimal128(5, 2)),
        "day": pa.array([datetime.date(2024, 2, 29), None]),
        "half": pa.array(np.float16([1.5, 2])),
        "nothing": pa.nulls(2),
        "span": pa.array(pd.interval_range(0, 2).array),
    }
    if with_dictionaries:
        sizes = pa.DictionaryArray.from_arrays([2, None], ["s", "m", "l"], ordered=True)
        columns |= {"size": sizes, "sizes": pa.ListArray.from_arrays([0, 2, 2], sizes)}
    frame = barge.cudf.to_frame(barge.pack(pa.table(columns), device=where))
    assert list(frame.columns) == list(columns)
    for key in ("at", "point", "price", "span"):
        assert pa.array(frame[key]).equals(columns[key]), key
    assert (frame["day"].dtype, frame["day"][0]) == ("M8[s]", pd.Timestamp("2024-02-29"))
    assert (frame["half"].dtype, frame["half"].tolist()) == (np.float32, [1.5, 2])
    assert frame["nothing"].isna().all()
    if with_dictionaries:
        assert frame["size"].dtype == pd.CategoricalDtype(["s", "m", "l"], ordered=True)
        assert frame["size"].cat.codes.tolist() == [2, -1]
        assert pa.array(frame["sizes"]).to_pylist() == [["l", None], []]


def test_a_frame_copies_only_a_read_only_table(imported, tx, name, gpu):
    tx.send({"x": np.arange(3)}, name, device=gpu).wait()
    for read in (tx.get, tx.recv):
        assert barge.cudf.to_frame(read(name))["x"].tolist() == [0, 1, 2]
    assert [column.was_copied for column in imported] == [True, False]


def test_what_no_frame_can_hold_is_named():
    with pytest.raises(barge.InvalidInput, match="tensor_set"):
        barge.cudf.to_frame({"x": np.arange(2), "y": np.arange(3)})
    with pytest.raises(barge.InvalidInput, match='two columns named "x"'):
        barge.cudf.to_frame(pa.table([[1], [2], [3]], ["w", "x", "x"]))
