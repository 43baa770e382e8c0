"""Reads of some maps and columns, and batches as an Arrow stream."""

import itertools

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import barge
from support import assert_same, generate, on_device
from support.service import MIB


def fill(client, name, tables, schema=None, **options):
    """A shuffle of one partition, with a map for each table."""
    schema = tables[0] if schema is None else schema
    shuffle = client.shuffle(name, schema, partitions=1, maps=len(tables), create=True, **options)
    for map_, table in enumerate(tables):
        with shuffle.writer(map_) as writer:
            writer.put(table, splits=[])
    return shuffle


@pytest.fixture
def filled(tx, rx, name):
    """filled(tables) gives the handle of the node that owns nothing, and the owner's."""

    def make(tables, schema=None):
        shuffle = fill(tx, name, tables, schema, owners=rx.name)
        return shuffle, rx.join_shuffle(shuffle.id)

    yield make
    tx.drop_shuffle(name)


def rows(start, stop):
    ids = range(start, stop)
    return pa.table({"id": ids, "text": [f"row {i}" for i in ids], "half": [i / 2 for i in ids]})


def test_each_range_of_maps_gives_its_rows(device, filled):
    bounds = [0, 300, 300, 301, 900]
    whole = rows(0, 900)
    maps = [on_device(whole[start:stop], device) for start, stop in itertools.pairwise(bounds)]
    for shuffle, columns in zip(filled(maps), (None, ["half", "text"]), strict=True):
        for start, stop in itertools.combinations_with_replacement(range(5), 2):
            part = {"maps": range(start, stop), "columns": columns}
            wanted = whole[bounds[start] : bounds[stop]].select(columns or whole.column_names)
            assert_same(shuffle.read(0, device="cpu", **part), wanted)
            assert_same(pa.table(shuffle.read_batches(0, 4096, **part)), wanted)
        assert shuffle.read(0, maps=slice(2, None), columns=[]).num_rows == 600


@pytest.mark.parametrize("seed", range(10))
def test_columns_of_every_type(filled, seed):
    table = generate.random_table(seed)
    shuffle, _ = filled([table, table])
    columns = table.column_names[::-2]
    wanted = pa.concat_tables([table, table]).select(columns)
    assert_same(shuffle.read(0, columns=columns), wanted)
    assert_same(pa.table(shuffle.read_batches(0, columns=columns)), wanted)


def test_only_the_columns_are_read_from_disk_and_travel(site):
    a, b = site.linked(2, host_memory="16M")
    wide = pa.table({f"c{i}": np.arange(MIB // 64) + i for i in range(16)})
    shuffle = fill(a.connect(), "job", [wide] * 24, owners=b.name)
    assert b.stats()["spilled_bytes"] >= 32 * MIB

    def moved():
        with open(f"/proc/{b.pid}/io") as io:
            return np.array([int(io.readline().split()[1]), b.stats()["bytes_sent_total"]])

    before = moved()
    assert_same(shuffle.read(0, columns="c5"), pa.concat_tables([wide.select(["c5"])] * 24))
    assert max(moved() - before) < 4 * MIB


def test_columns_keep_the_row_labels(filled):
    frame = pd.DataFrame({"k": [1, 2, 3], "v": [4, 5, 6]}, pd.RangeIndex(2020, 2023, name="year"))
    shuffle, _ = filled([frame[:1], frame[1:]])
    for columns in ["v"], ["__index_level_0__", "v"]:
        for part in shuffle.read(0, columns=columns), shuffle.read_batches(0, columns=columns):
            pd.testing.assert_frame_equal(pa.table(part).to_pandas(), frame[["v"]])


def test_bad_selections_are_refused_by_name(filled):
    shuffle, _ = filled([rows(0, 1)] * 3)
    for part, words in [
        ({"maps": range(2, 4)}, r"range\(2, 4\) is out of range: the shuffle has 3 maps"),
        ({"maps": range(-1, 2)}, "out of range"),
        ({"maps": range(2, 1)}, "out of range"),
        ({"maps": range(0, 3, 2)}, "maps must be consecutive"),
        ({"maps": slice(1, 4)}, "out of range"),
        ({"columns": ["id", "nope"]}, 'no column is named "nope"'),
        ({"columns": ["id", "text", "half", "id", "id"]}, '"id" is asked for twice'),
    ]:
        with pytest.raises(barge.InvalidInput, match=words):
            shuffle.read(0, **part)
        for use in next, pa.table:
            with pytest.raises(barge.InvalidInput, match=words):
                use(shuffle.read_batches(0, **part))
    for use in next, pa.table:
        with pytest.raises(barge.InvalidInput, match="max_bytes must be 1 or more"):
            use(shuffle.read_batches(0, 0))
    for maps in 1, slice("a", "b"), ("a", "b"), (1, 2), [1, 2]:
        with pytest.raises(barge.WrongType):
            shuffle.read(0, maps=maps)
    with pytest.raises(barge.WrongType):
        shuffle.read(0, columns=[0])


def test_each_arrow_stream_has_the_batches_that_are_left(filled):
    shuffle, _ = filled([rows(0, 2000)])
    batches = shuffle.read_batches(0, 4096)
    taken = next(batches).num_rows
    for _ in range(2):
        assert_same(pa.table(batches), rows(taken, 2000))
    assert taken + sum(batch.num_rows for batch in batches) == 2000
    assert_same(pa.table(batches), rows(0, 1)[:0])


def test_an_arrow_stream_keeps_its_types_where_a_join_would_widen_them(filled):
    kind = pa.dictionary(pa.int8(), pa.string())
    words = [[f"{map_}/{i}" for i in range(100)] for map_ in range(6)]
    shuffle, _ = filled([pa.table({"word": pa.array(each).cast(kind)}) for each in words])
    assert pa.table(shuffle.read(0))["word"].type != kind
    column = pa.table(shuffle.read_batches(0))["word"]
    assert (column.type, column.to_pylist()) == (kind, list(itertools.chain(*words)))


def test_an_arrow_stream_of_a_dropped_shuffle_fails(tx, name):
    shuffle = fill(tx, name, [rows(0, 2000)])
    reader = pa.RecordBatchReader.from_stream(shuffle.read_batches(0, 4096))
    reader.read_next_batch()
    shuffle.drop()
    del shuffle
    with pytest.raises(OSError, match="dropped"):
        reader.read_all()
