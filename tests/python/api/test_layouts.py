"""Tables that have broken other packers."""

import mmap
import random

import numpy as np
import pyarrow as pa
import pytest

import barge
from support import Edited, assert_same, generate, on_device


def test_a_sliced_struct_keeps_its_nulls_in_place(ship, device):
    mask = pa.array([row == 35 for row in range(40)])
    structs = pa.StructArray.from_arrays([pa.array(range(10, 50))], ["x"], mask=mask)
    lists = pa.ListArray.from_arrays(range(41), structs)
    table = pa.table(ship(on_device(pa.table({"s": structs, "l": lists}), device, 33, 6)))
    expected = [x and {"x": x} for x in (43, 44, None, 46, 47, 48)]
    assert table["s"].to_pylist() == expected
    assert table["l"].to_pylist() == [[item] for item in expected]


def test_pieces_rejoin(device):
    table = pa.table(
        {
            "a": pa.array(range(67), pa.int8()),
            "b": [None if row % 5 == 0 else "b" * row for row in range(67)],
            "c": np.arange(67) / 3,
            "d": [str(row) for row in range(67)],
        }
    )
    pieces = barge.partition(on_device(table, device), splits=[0, 31, 31, 67])
    assert [piece.num_rows for piece in pieces] == [0, 31, 0, 36, 0]
    assert_same(barge.pack(pa.concat_tables(map(pa.table, pieces)), device=device), table)


@pytest.mark.parametrize("null_buffers", [False, True])
def test_lists_of_no_strings(ship, null_buffers):
    batch = pa.record_batch({"x": pa.array([[], None, []], pa.list_(pa.string()))})

    def edit(root):
        strings = root.children[0].contents.children[0].contents
        for index in range(3 if null_buffers else 0):
            strings.buffers[index] = None

    assert_same(ship(Edited(batch, edit)), batch)


def test_rows_without_columns(ship, device):
    table = pa.table({"x": range(7)}).select([])
    arrived = ship(on_device(table, device))
    assert (arrived.num_rows, arrived.column_names) == (7, [])
    assert pa.table(arrived).num_rows == 7


def test_no_rows_keep_their_schema(ship, device):
    schema = pa.schema([("x", pa.list_(pa.string())), ("y", pa.decimal128(9, 2))], {"k": "v"})
    assert_same(ship(on_device(schema.empty_table(), device)), schema.empty_table())
    no_batches = pa.RecordBatchReader.from_batches(schema, [])
    assert_same(ship(no_batches, device=device), schema.empty_table())


def test_sliced_large_strings(ship, device):
    table = pa.table({"s": pa.array(["ab", None, "", "xyz"], pa.large_string())})
    arrived = ship(on_device(table, device, 1))
    assert pa.table(arrived)["s"].to_pylist() == [None, "", "xyz"]
    assert arrived["s"].offsets.to_numpy().tolist() == [0, 0, 0, 3]


def test_a_small_slice_of_views_ships_only_its_bytes(ship, device):
    table = pa.table({"s": pa.array([f"{row:0100}" for row in range(20_000)], pa.string_view())})
    arrived = ship(on_device(table, device, 12_345, 10))
    assert_same(arrived, table.slice(12_345, 10))
    assert arrived.nbytes < 4096


@pytest.mark.parametrize("start", [0, 1, 2])
def test_a_slice_of_a_dense_union_keeps_its_scattered_lists(ship, device, start):
    lists = pa.ListViewArray.from_arrays([5, 0, 999, 7, 500], [1, 1, 1, 2, 1], range(1000))
    members = pa.UnionArray.from_dense(
        pa.array([0] * 5, pa.int8()), pa.array(range(5), pa.int32()), [lists]
    )
    table = pa.table({"x": members})
    arrived = ship(on_device(table, device, start))
    assert pa.table(arrived)["x"].to_pylist() == lists.to_pylist()[start:]
    assert arrived.nbytes < 4096


def test_dictionaries_that_outgrow_their_index_are_widened(ship):
    words = [[f"{chunk}-{i}" for i in range(100)] for chunk in range(3)]
    indices = pa.array(range(100), pa.int8())
    chunks = [pa.DictionaryArray.from_arrays(indices, pa.array(some)) for some in words]
    column = pa.table(ship(pa.table({"d": pa.chunked_array(chunks)})))["d"]
    assert column.type.index_type.bit_width > 8
    assert column.to_pylist() == [word for some in words for word in some]


VALUES_OF_NUMBERS = {
    "integers": pa.array,
    "strings": lambda numbers: pa.array(numbers).cast(pa.string()),
    "views": lambda numbers: pa.array([f"{n:020}" for n in numbers], pa.string_view()),
    "lists": lambda numbers: pa.array([[n, None] if n else None for n in numbers]),
    "dictionaries": lambda numbers: pa.StructArray.from_arrays(
        [pa.array(numbers).dictionary_encode()], ["inner"]
    ),
}


@pytest.mark.parametrize("kind", VALUES_OF_NUMBERS)
def test_scattered_new_values_follow_the_first_dictionary_in_order(kind):
    """They are so many that they are packed in several parts, and outgrow their index together."""
    rng, make = random.Random(0), VALUES_OF_NUMBERS[kind]
    numbers = [rng.sample(range(40_000), size) for size in (15_000, 0, *[15_000] * 4, 0)]
    nothing = make([1]).slice(0, 0)
    chunks = [
        pa.DictionaryArray.from_arrays(
            pa.array(range(len(some)), pa.int16()), make(some) if some else nothing
        )
        for some in numbers
    ]
    merged = pa.table(barge.pack(pa.table({"d": pa.chunked_array(chunks)})))["d"].chunk(0)
    rows = [number for some in numbers for number in some]
    index_of = {number: index for index, number in enumerate(dict.fromkeys(rows))}
    assert merged.type.index_type == pa.int32()
    assert merged.dictionary.to_pylist() == make(list(index_of)).to_pylist()
    assert merged.indices.to_pylist() == [index_of[number] for number in rows]


def test_strings_joined_past_2_gib_are_widened():
    size = 2**30 + 8
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)  # untouched pages cost nothing
    memory[-4:] = b"tail"
    offsets = pa.py_buffer(np.array([0, size - 4, size], np.int32))
    chunk = pa.Array.from_buffers(pa.string(), 2, [None, offsets, pa.py_buffer(memory)])
    column = barge.pack(pa.table({"s": pa.chunked_array([chunk, chunk])}))["s"]
    assert column.format == "U"
    assert column.offsets.to_numpy().tolist() == [0, size - 4, size, 2 * size - 4, 2 * size]
    assert column[1::2] == ["tail", "tail"]


def test_float_bits_survive(ship, device):
    bits = np.array([1 << 63, 0x7FF8000000001234, 0xFFF0000000000001, 1], np.uint64)
    arrived = ship(on_device(pa.table({"f": bits.view(np.float64)}), device))
    assert arrived["f"].to_numpy().tobytes() == bits.tobytes()


def test_equal_tables_give_equal_bytes():
    table = pa.table({"b": [True, None, False] * 9, "s": ["a", None, "ccc"] * 9})
    sliced = barge.pack(table.slice(3, 11))
    fresh = barge.pack(pa.Table.from_pylist(table.slice(3, 11).to_pylist()))
    assert (sliced.manifest, bytes(sliced.data)) == (fresh.manifest, bytes(fresh.data))


@pytest.mark.parametrize("width", [1_000, 10_000])
def test_wide_tables(ship, width):
    column = pa.array([1, None, 3])
    table = pa.table([column] * width, names=[f"c{i}" for i in range(width)])
    arrived = ship(table)
    assert pa.table(arrived).equals(table)
    assert arrived[f"c{width - 1}"].null_count == 1


def test_every_column_of_a_wide_table_is_found_by_name_and_position():
    names = [f"c{i}" for i in range(200)]
    lists = [pa.array([[i]]) for i in range(200)]
    wide = pa.StructArray.from_arrays(lists, names)
    table = barge.pack(pa.table([*lists, wide, wide, wide], [*names, "wide", "twice", "twice"]))
    for found in ([table[name] for name in names], table["wide"].children):
        assert [pa.array(column).to_pylist() for column in found] == [[[i]] for i in range(200)]
    for name, cause in {"twice": "more than one", "absent": "no column"}.items():
        with pytest.raises(barge.NoSuchColumn, match=cause):
            table[name]
    assert [name in table for name in ("c7", "twice", "absent", [])] == [True, True, False, False]


def test_added_metadata_replaces_only_its_own_keys():
    table = pa.table({"x": [1]}, metadata={"kept": "1", "replaced": "2"})
    packed = barge.pack(table, metadata={"new": "", "replaced": "3"})
    assert list(packed.metadata.items()) == [(b"kept", b"1"), (b"new", b""), (b"replaced", b"3")]


def scattered_lists(items, seed):
    """Six short lists from all over `items`, with a null and an empty one."""
    rng = np.random.default_rng(seed)
    offsets = [1, len(items) - 2, *rng.integers(0, len(items) - 3, 3), 0]
    mask = pa.array([False, False, True, False, False, False])
    return pa.ListViewArray.from_arrays(offsets, [3, 2, 3, 0, 1, 2], items, mask=mask)


def test_a_small_slice_of_list_views_ships_only_its_items(ship, device):
    table = pa.table({"lists": scattered_lists(pa.array(np.arange(100_000)), 0)})
    for packer in ("client", "daemon"):
        arrived = ship(on_device(table, device, 1), pack=packer, validate="full")
        assert_same(arrived, table.slice(1))
        assert len(arrived["lists"].children[0]) == 5


def test_scattered_list_views_of_any_items(device):
    """Chunks that are gathered join those that are not, at any depth."""
    for seed in range(25):
        rng = random.Random(seed)
        kind = generate.random_type(rng, 2, generate.NESTINGS[seed % len(generate.NESTINGS)])
        items = generate.random_array(rng, kind, 500)
        inner = [scattered_lists(part, seed) for part in (items, items[:9], items[1:])]
        outer = [pa.ListArray.from_arrays([1, 2, 6], lists) for lists in inner]
        table = pa.table({"lists": pa.chunked_array(outer)})
        packed = barge.pack(table, device=device, validate="full")
        assert_same(packed, table)
        assert len(packed["lists"].children[0].children[0]) <= 19


@pytest.mark.parametrize("lead", [0, 1, 63])
def test_long_runs_of_bits_keep_their_values_at_every_shift(lead):
    tile = 4096 * 64  # the host packs whole tiles by other code than the last
    random = np.random.default_rng(lead).random((2, 3 * tile)) < 0.5
    bits = pa.array(random[0], mask=random[1])
    for shift in range(9):
        for extra in (-1, 0, 1, 8, 64, 65):
            chunks = [bits.slice(5, lead), bits.slice(shift, 2 * tile + extra), bits.slice(1, 70)]
            table = pa.table({"x": pa.chunked_array(chunks)})
            packed = pa.table(barge.pack(table))
            assert packed.equals(table) and packed["x"].null_count == table["x"].null_count


def test_a_table_that_bypasses_the_caches_keeps_its_bytes_at_every_misalignment():
    rng = np.random.default_rng(0)
    values = pa.array(rng.integers(0, 256, 1 << 17, np.uint8))
    chunks = [values.slice(n % 67, size) for n, size in enumerate(rng.integers(4000, 70000, 600))]
    table = pa.table({"x": pa.chunked_array(chunks)})
    assert table.nbytes > 16 << 20 and pa.table(barge.pack(table)).equals(table)
