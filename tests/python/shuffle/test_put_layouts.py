"""A put takes any layout of the schema's type, and a read gives the schema's."""

import os
import random

import numpy as np
import pyarrow as pa
import pytest

import barge
from support import assert_same, generate, on_device

TEXTS = [pa.string(), pa.large_string(), pa.string_view()]
BINARIES = [pa.binary(), pa.large_binary(), pa.binary_view()]
LISTS = [pa.list_, pa.large_list, pa.list_view, pa.large_list_view]
INDICES = [pa.int16(), pa.uint16(), pa.int32(), pa.uint32(), pa.int64(), pa.uint64()]
RUN_ENDS = [pa.int16(), pa.int32(), pa.int64()]


@pytest.fixture
def pass_through(tx, name):
    """Puts each table as a map, and gives the partitions on the host."""

    def run(schema, *tables, keys=None, partitions=1):
        shuffle = tx.shuffle(name, schema, keys, partitions=partitions, maps=len(tables))
        try:
            for map_, table in enumerate(tables):
                with shuffle.writer(map_) as writer:
                    writer.put(table)
            return [pa.table(shuffle.read(p, device="cpu")) for p in range(partitions)]
        finally:
            shuffle.drop()

    return run


def plain_layout(rng, kind):
    def fields():
        return [field.with_type(any_layout(rng, field.type)) for field in kind]

    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return plain_layout(rng, kind.value_type)
    for family in TEXTS, BINARIES:
        if kind in family:
            return rng.choice(family)
    if pa.types.is_map(kind):
        keys = plain_layout(rng, kind.key_type)
        return pa.map_(keys, any_layout(rng, kind.item_type))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(any_layout(rng, kind.value_type), kind.list_size)
    if pa.types.is_struct(kind):
        return pa.struct(fields())
    if pa.types.is_union(kind):
        return pa.union(fields(), rng.choice(["sparse", "dense"]), kind.type_codes)
    return rng.choice(LISTS)(any_layout(rng, kind.value_type)) if kind.num_fields else kind


def any_layout(rng, kind):
    plain = plain_layout(rng, kind)
    encoded = [
        pa.dictionary(rng.choice(INDICES), plain),
        pa.run_end_encoded(rng.choice(RUN_ENDS), plain),
    ]
    return rng.choice([plain, plain, *encoded])


def assert_same_values(table, schema, wanted):
    table.validate(full=True)
    assert table.schema.types == schema.types
    # Through repr, NaN equals NaN.
    assert repr(generate.values_of(table)) == repr(generate.values_of(wanted))


def test_every_type_goes_into_any_other_layout_and_back(pass_through, device):
    rounds = int(os.environ.get("BARGE_TEST_ROUNDS", 1))
    first, count = {"cpu": (0, 40), "test:0": (40, 25), "cuda:0": (65, 6)}[device]
    for seed in range(first * rounds, (first + count) * rounds):
        rng, table = random.Random(seed), generate.random_table(seed)
        there, further = (
            pa.schema([(field.name, any_layout(rng, field.type)) for field in table.schema])
            for _ in range(2)
        )
        start = min(table.num_rows, seed % 4)
        (moved,) = pass_through(there, on_device(table, device, start))
        assert_same_values(moved, there, table.slice(start))
        (moved,) = pass_through(further, on_device(moved, device))
        assert_same_values(moved, further, table.slice(start))


@pytest.mark.parametrize("hash_", ["spark", "cudf"])
def test_rows_meet_in_one_partition_whatever_their_layout(tx, name, device, hash_):
    words = [None if i % 9 == 0 else "é" * (i % 11) + str(i // 2 % 40) for i in range(100)]
    layouts = [pa.array(words, kind) for kind in TEXTS]
    layouts += [pa.array(words, pa.dictionary(pa.int16(), pa.string()))]
    layouts += [pa.array(words, pa.run_end_encoded(pa.int32(), pa.large_string()))]
    tables = [pa.table({"word": column, "id": range(100)}) for column in layouts]
    wanted = barge.partition(tables[0], "word", 5, hash=hash_)
    for schema in (table.schema for table in tables[hash_ == "cudf" :: 2]):
        shuffle = tx.shuffle(name, schema, "word", hash=hash_, partitions=5, maps=1)
        with shuffle.writer(0) as writer:
            for table in tables:
                writer.put(on_device(table, device))
        for partition, once in enumerate(wanted):
            every = pa.concat_tables([pa.table(once)] * len(tables))
            assert_same_values(pa.table(shuffle.read(partition, device="cpu")), schema, every)
        shuffle.drop()


def test_polars_pandas_numpy_and_pyarrow_write_to_one_shuffle(pass_through):
    pl, pd = pytest.importorskip("polars"), pytest.importorskip("pandas")
    data = {"city": ["Oslo", None, "a city with a long name"], "flag": [True, False, True]}
    table = pa.table(data)
    frames = [table, pl.DataFrame(data), pd.DataFrame(data)]
    frames += [pl.DataFrame(data, {"city": pl.Categorical, "flag": pl.Boolean})]
    frames += [pd.DataFrame(data).astype({"city": "category"})]
    frames += [{"city": table["city"], "flag": np.array(data["flag"])}]
    for first in frames:
        (read,) = pass_through(first, *frames)
        assert read.schema.types == pa.table(barge.pack(first)).schema.types
        assert read.to_pylist() == table.to_pylist() * len(frames)


def test_a_dictionary_that_is_made_has_each_value_once(pass_through, device):
    schema = pa.schema({"x": pa.dictionary(pa.int8(), pa.string())})
    table = pa.table({"x": ["b", "b", None, None, "a", "b"]})
    coded = pass_through(schema, on_device(table, device))[0]["x"].chunk(0)
    assert coded.dictionary.to_pylist() == ["b", "a"]
    assert coded.indices.to_pylist() == [0, 0, None, None, 1, 0]


def test_a_dictionary_keeps_its_unused_values_and_their_order(pass_through, device):
    given = pa.DictionaryArray.from_arrays([2, None, 0], ["low", "unused", "high"], ordered=True)
    schema = pa.schema({"x": pa.dictionary(pa.uint8(), pa.string_view(), ordered=True)})
    (read,) = pass_through(schema, on_device(pa.table({"x": given}), device))
    assert_same_values(read, schema, pa.table({"x": given}))
    assert read["x"].chunk(0).dictionary.to_pylist() == ["low", "unused", "high"]


def test_chunks_and_nulls_are_recast(pass_through):
    schema = pa.schema({"id": pa.int64(), "text": pa.string_view(), "more": pa.string()})
    table = pa.table({"id": range(9), "text": list("abcdefghi"), "more": pa.nulls(9, pa.int8())})
    chunked = pa.concat_tables([table.slice(5), table.slice(0, 0), table.slice(1, 3)])
    assert_same(pass_through(schema, chunked)[0], chunked.cast(schema))


def overflows():
    """Each is small, and stands for more than its wanted layout can number."""
    mib = 1 << 20
    zeros, text = np.zeros(2048, np.int32), pa.array(["x" * mib])
    coded = pa.DictionaryArray.from_arrays(zeros, text)
    lists = pa.ListViewArray.from_arrays(zeros, zeros + mib, np.zeros(mib, np.int8))
    yield coded, pa.string(), "2147483648 bytes, too many for the 32-bit offsets of string"
    yield lists, pa.list_(pa.int8()), "2147483648 items, too many for the 32-bit offsets"
    nothing = pa.LargeListArray.from_arrays([0, 1 << 31], pa.nulls(1 << 31))
    yield nothing, pa.list_(pa.null()), "2147483648 items"
    yield nothing, pa.list_view(pa.null()), "2147483648 items"
    small = pa.dictionary(pa.int8(), pa.int64())
    yield pa.array(range(129)), small, "129 distinct values, too many for the 8-bit indices"
    yield pa.array(range(129)).dictionary_encode(), small, "129 values in its dictionary"
    runs = pa.run_end_encoded(pa.int16(), pa.int8())
    yield pa.array(np.zeros(1 << 15, np.int8)), runs, "32768 rows, too many for the 16-bit run ends"


def test_an_overflow_is_an_error(pass_through, device):
    for column, kind, words in overflows():
        with pytest.raises(barge.InvalidInput, match=f'"x.*{words}'):
            pass_through(pa.schema({"x": kind}), on_device(pa.table({"x": column}), device))


def test_the_last_number_that_fits_is_used(pass_through):
    for count, kind in [
        (128, pa.dictionary(pa.int8(), pa.int64())),
        (256, pa.dictionary(pa.uint8(), pa.int64())),
        (32767, pa.run_end_encoded(pa.int16(), pa.int64())),
    ]:
        table, schema = pa.table({"x": range(count)}), pa.schema({"x": kind})
        assert_same_values(pass_through(schema, table)[0], schema, table)


def test_other_types_and_bad_indices_are_refused(pass_through, device):
    text = pa.array(["a"])
    astray = pa.DictionaryArray.from_arrays(pa.array([256], pa.int32()), text, safe=False)
    for column, kind, words in [
        (text, pa.large_binary(), "it is string, but the shuffle has it as large_binary"),
        (pa.array([[1]]), pa.large_list(pa.int32()), "int64.*int32"),
        (pa.array([[1]]), pa.list_(pa.int64(), 1), "it is list"),
        (pa.array([{"a": "x"}]), pa.struct({"b": pa.large_string()}), "it is struct"),
        (text.dictionary_encode(), pa.int32(), "it is dictionary"),
        (text, pa.dictionary(pa.int8(), pa.string(), ordered=True), "no order"),
        (astray, pa.dictionary(pa.int8(), pa.string()), "index is out of range"),
        (astray, pa.string(), "index is out of range"),
    ]:
        with pytest.raises(barge.InvalidInput, match=f'"x".*{words}'):
            pass_through(pa.schema({"x": kind}), on_device(pa.table({"x": column}), device))
