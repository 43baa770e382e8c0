"""Whatever a shuffle holds, a daemon keeps to its caps and reads only a share of a spill file."""

import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import barge
from support import assert_same, eventually, generate, on_device, shuffle_jobs
from support.service import IS_SANITIZED, MIB, Site, status_bytes

# Otherwise the C library keeps a few MiB for each thread, which hide what so small a daemon uses.
EXACT_HEAP = {"MALLOC_MMAP_THRESHOLD_": "131072"}


def write(shuffle, map_, table, **options):
    with shuffle.writer(map_, timeout=20) as writer:
        writer.put(table, **options)


def spill_everything(client):
    client.send({"x": np.zeros(client.stats()["host_bytes_cap"], np.uint8)}, "filler")
    client.drop("filler")


def bytes_read(node):
    return int(Path(f"/proc/{node.pid}/io").read_text().split()[1])


def words(count, first=0):
    numbers = pa.array(np.arange(first, first + count)).cast(pa.string())
    return pc.utf8_lpad(numbers, 40, "x")


def columns_of_every_layout(rows):
    text, steps = words(rows), np.arange(rows, dtype=np.int32)
    views = text.cast(pa.string_view())
    ids = pa.array((steps % 2).astype(np.int8))
    holes = pa.array(steps % 7 == 0)
    yield "views", views
    yield "list views", pa.ListViewArray.from_arrays(steps, steps * 0 + 1, views, mask=holes)
    yield "runs", pa.RunEndEncodedArray.from_arrays(steps + 1, text)
    yield "sparse union", pa.UnionArray.from_sparse(ids, [text, views])
    dense = pa.UnionArray.from_dense(ids, pa.array(steps // 2), [text, views])
    yield "dense union", dense
    runs = pa.RunEndEncodedArray.from_arrays(steps + 1, dense)
    yield "nested", pa.LargeListViewArray.from_arrays(steps, steps * 0 + 1, runs)


def test_a_read_fetches_only_its_share_of_a_spill_file(site):
    rows, partitions = 60_000, 30
    node = site.one(host_memory="16M")
    client, step = node.connect(), rows // partitions
    for name, column in columns_of_every_layout(rows):
        table = pa.table({"x": column})
        shuffle = client.shuffle(name, table.schema, partitions=partitions, maps=1)
        write(shuffle, 0, table, splits=range(step, rows, step))
        spill_everything(client)
        spilled, before = client.stats()["spilled_bytes"], bytes_read(node)
        for partition in range(partitions):
            assert_same(shuffle.read(partition), table.slice(partition * step, step))
        assert 0.9 * spilled < bytes_read(node) - before < 2 * spilled, name
        shuffle.drop()
        node.await_empty()


@pytest.mark.parametrize("records", ["manifests", "pieces"])
def test_records_from_a_peer_count_against_the_limit(site, records):
    if records == "manifests":
        table = barge.pack(pa.table({"x" * 2 * MIB: [1]}))
        options = {}
    else:
        table = barge.pack(pa.table({"x": np.zeros(100_000, np.int8)}))
        options = {"splits": range(1, table.num_rows)}
    owner, peer = site.linked(2, host_memory="32M")
    shuffle = peer.connect().shuffle(
        "job", table, partitions=table.num_rows, maps=80, owners=owner.name
    )
    with pytest.raises(barge.NoSpace, match=r"records take .* the limit is 128"):
        for map_ in range(80):
            write(shuffle, map_, table, **options)
    assert map_ > 55
    shuffle.drop()
    again = peer.connect().shuffle("job", table, partitions=1, maps=1, owners=owner.name)
    write(again, 0, table)


def test_a_stalled_owner_holds_up_no_other_shuffle(site):
    node, stalled, healthy = site.linked(3, host_memory="16M", spill_dir="none")
    shuffle_jobs.put_beside_a_stalled_owner(node.socket, stalled.name, stalled.pid, healthy.name)


@pytest.mark.parametrize(("readers", "place"), [(8, "owner"), (32, "owner"), (8, "peer")])
def test_readers_that_hold_a_batch_always_get_the_next(site, readers, place):
    def read(partition):
        seen = []
        for batch in shuffle.read_batches(partition, timeout=20):
            if not seen:
                all_hold_one.wait(20)
            seen.append(np.from_dlpack(batch["k"]).copy())
        return np.concatenate(seen)

    nodes = site.linked(1 if place == "owner" else 2, host_memory="8M")
    keys, all_hold_one = np.arange(readers << 17), threading.Barrier(readers)
    table = pa.table({"k": keys})
    shuffle = (
        nodes[-1].connect().shuffle("job", table, partitions=readers, maps=1, owners=nodes[0].name)
    )
    write(shuffle, 0, table, partition_ids=keys >> 17)
    with ThreadPoolExecutor(readers) as pool:
        assert np.array_equal(np.concatenate(list(pool.map(read, range(readers)))), keys)


def coded(values, indices, **options):
    return pa.DictionaryArray.from_arrays(pa.array(indices, pa.int32()), values, **options)


def alone(column):
    return column


def in_a_list(column):
    return pa.ListArray.from_arrays(np.arange(len(column) + 1), column)


def in_a_dictionary(column):
    return coded(pa.StructArray.from_arrays([column], ["inner"]), range(len(column)))


def held_bytes(node):
    stats = node.stats()
    return stats["host_bytes_used"] + stats["gpu_bytes_used"] + stats["spilled_bytes"]


def assert_values(table, wanted):
    table = pa.table(table)
    table.validate(full=True)
    assert repr(generate.values_of(table)) == repr(generate.values_of(wanted))


@pytest.mark.parametrize("nest", [alone, in_a_list, in_a_dictionary])
def test_equal_dictionaries_are_kept_and_read_once(site, nest):
    owner, peer = site.linked(2, host_memory="16M")
    first, second = words(20_000), words(100, 7)
    table = pa.table(
        {
            "a": nest(coded(first, range(0, 9000, 10))),
            "id": range(900),
            "b": coded(second, [5] * 900),
        }
    )
    handles = [
        node.connect().shuffle("job", table, partitions=3, maps=40, owners=owner.name)
        for node in (owner, peer)
    ]
    for map_ in range(40):
        write(handles[map_ % 2], map_, table, splits=[300, 600])
    wanted = pa.concat_tables([table.slice(300, 300)] * 40)
    assert_same(handles[1].read(1), wanted)
    (listed,) = (row for row in peer.connect().shuffles()[0]["nodes"] if row["node"] == owner.name)
    assert listed["host_bytes"] < 2 * MIB and listed["disk_bytes"] == 0
    eventually(lambda: held_bytes(owner) == listed["host_bytes"])
    assert 0.9 < owner.stats()["shuffle_bytes"] / listed["host_bytes"] <= 1
    spill_everything(owner.connect())
    before = bytes_read(owner)
    read = pa.table(handles[0].read(1))
    assert bytes_read(owner) - before < 2 * MIB
    assert_same(read, wanted)
    assert read["b"].chunk(0).dictionary == second
    del read
    handles[0].drop()
    owner.await_empty()
    assert owner.stats()["shuffle_bytes"] == 0


@pytest.mark.parametrize("is_spilled", [False, True], ids=["in memory", "spilled"])
def test_groups_that_share_a_dictionary_are_handed_over(site, is_spilled):
    owner, heir = site.linked(2, host_memory="16M", validate="full")
    values = words(20_000)
    tables = [
        pa.table({"id": [map_], "x": coded(values, [map_]), "y": [str(map_)]}) for map_ in range(30)
    ]
    shuffle = heir.connect().shuffle("job", tables[0], partitions=1, maps=30, owners=owner.name)
    for map_, table in enumerate(tables):
        write(shuffle, map_, table)
    eventually(lambda: held_bytes(owner) < MIB)
    if is_spilled:
        spill_everything(owner.connect())
    assert owner.terminate() == 0
    assert_same(shuffle.read(0), pa.concat_tables(tables))
    eventually(lambda: held_bytes(heir) < MIB)


def test_a_dictionary_outlasts_the_attempt_that_brought_it(tx, name, device):
    tables = [
        pa.table({"a": coded(words(500, a), [1, 2]), "b": coded(words(500, b), [3, 4])})
        for a, b in [(0, 0), (0, 1), (1, 1), (1, 0), (0, 0)]
    ]
    shuffle = tx.shuffle(name, tables[0], partitions=1, maps=1, owners=tx.name)
    loser = shuffle.writer(0)
    loser.put(on_device(tables[0], device))
    with shuffle.writer(0) as winner:
        for table in tables[1:]:
            winner.put(on_device(table, device))
    assert not loser.commit()
    assert_same(shuffle.read(0, device="cpu"), pa.concat_tables(tables[1:]))
    four = 4 * len(barge.pack(pa.table({"x": words(500)})).data)
    assert tx.stats()["shuffle_bytes"] == four + 8 * 8
    shuffle.drop()
    eventually(lambda: tx.stats()["shuffle_bytes"] == 0)


@pytest.mark.parametrize(("nest", "step"), [(alone, 20_000), (in_a_list, 1), (in_a_dictionary, 1)])
def test_dictionaries_that_differ_are_merged_in_bounded_memory(site, nest, step):
    node, maps = site.one(host_memory="16M"), 40
    same = coded(words(50), range(20), ordered=True)
    values = words(20_000 + maps * step)
    tables = [
        pa.table(
            {"x": nest(coded(values.slice(map_ * step, 20_000), range(0, 20_000, 1000))), "y": same}
        )
        for map_ in range(maps)
    ]
    shuffle = node.connect().shuffle("job", tables[0], partitions=2, maps=maps)
    for map_, table in enumerate(tables):
        write(shuffle, map_, table, splits=[10])
    peak, before = status_bytes(node.pid, "VmHWM"), bytes_read(node)
    read = pa.table(shuffle.read(1))
    assert bytes_read(node) - before < held_bytes(node) / 8
    wanted = pa.concat_tables(table.slice(10) for table in tables)
    assert_values(read, wanted)
    assert read["y"].type.ordered and read["y"].chunk(0).dictionary == same.dictionary
    assert_values(shuffle.read(1, columns=["y", "x"]), wanted.select(["y", "x"]))
    assert_values(pa.concat_tables(map(pa.table, shuffle.read_batches(1, 16384))), wanted)
    assert IS_SANITIZED or status_bytes(node.pid, "VmHWM") - peak < 16 * MIB


def test_values_that_many_pieces_use_are_held_once_or_refused(site):
    node, maps = site.one(host_memory="8M", variables=EXACT_HEAP), 48
    client, everything = node.connect(), np.arange(10_000)
    for name, step, is_ordered in ("overlapping", 1, True), ("disjoint", 10_000, False):
        tables = [
            pa.table({"x": coded(words(10_000, map_ * step), everything, ordered=is_ordered)})
            for map_ in range(maps)
        ]
        shuffle = client.shuffle(name, tables[0], partitions=1, maps=maps)
        for map_, table in enumerate(tables):
            write(shuffle, map_, table)
        peak = status_bytes(node.pid, "VmHWM")
        wanted = pa.concat_tables(tables)["x"].cast(pa.string())
        batches = [pa.table(batch)["x"].cast(pa.string()) for batch in shuffle.read_batches(0)]
        assert pa.chunked_array([batch.chunk(0) for batch in batches]) == wanted
        if name == "disjoint":
            with pytest.raises(barge.NoSpace, match=r"never fit in 8.*in batches"):
                shuffle.read(0)
            break
        read = pa.table(shuffle.read(0))["x"]
        assert read.cast(pa.string()) == wanted and not read.type.ordered
        assert len(read.chunk(0).dictionary) == 10_000 + maps - 1
        assert IS_SANITIZED or status_bytes(node.pid, "VmHWM") - peak < 3 * 8 * MIB
        del read


def many_pieces_with_their_own_values(maps=100, count=12_000):
    values = words((maps + 1) * count)
    return [coded(values.slice(map_ * count, 2 * count), np.arange(count)) for map_ in range(maps)]


def new_values_between_known_ones(count=1_000_000):
    return [coded(words(count)[::step], np.arange(count // step)) for step in (2, 1)]


@pytest.mark.skipif(IS_SANITIZED, reason="a sanitizer's own costs hide the daemon's")
@pytest.mark.parametrize("make", [many_pieces_with_their_own_values, new_values_between_known_ones])
def test_a_pruned_read_that_nearly_fills_the_cap_takes_a_few_times_its_size(site, make):
    node, tables = site.one(host_memory="64M"), [pa.table({"x": piece}) for piece in make()]
    shuffle = node.connect().shuffle("job", tables[0], partitions=1, maps=len(tables))
    for map_, table in enumerate(tables):
        write(shuffle, map_, table)
    peak = status_bytes(node.pid, "VmHWM")
    read = shuffle.read(0)
    assert status_bytes(node.pid, "VmHWM") - peak < 4 * read.nbytes
    merged = pa.table(read)["x"].chunk(0)
    wanted = pa.concat_tables(tables)["x"].combine_chunks()
    assert pc.index_in(merged.dictionary, wanted.dictionary).take(merged.indices) == wanted.indices


@pytest.mark.parametrize("num_values", [50, 20_000], ids=["merged whole", "pruned"])
def test_long_pieces_with_dictionaries_keep_their_rows_in_order(site, num_values):
    client, rows = site.one(host_memory="8M").connect(), 100_003
    picks = np.random.default_rng(0).integers(50, size=rows)
    tables = [pa.table({"x": coded(words(num_values, map_), picks)}) for map_ in range(3)]
    shuffle = client.shuffle("job", tables[0], partitions=2, maps=3)
    for map_, table in enumerate(tables):
        write(shuffle, map_, table, splits=[7])
    wanted = pa.concat_tables(table.slice(7) for table in tables)["x"].cast(pa.string())
    for read in lambda: [shuffle.read(1)], lambda: shuffle.read_batches(1):
        spill_everything(client)
        columns = [pa.table(batch)["x"].chunk(0).dictionary_decode() for batch in read()]
        assert pa.chunked_array(columns) == wanted


def test_a_batch_keeps_the_order_of_its_dictionary(tx, name):
    orders = [["low", "high"], ["low", "high"], ["least", "low", "high"], ["low", "high"]]
    tables = [pa.table({"x": coded(order, [1, 0], ordered=True)}) for order in orders]
    shuffle = tx.shuffle(name, tables[0], partitions=1, maps=1)
    with shuffle.writer(0) as writer:
        for table in tables:
            writer.put(table)
    batches = [pa.table(batch) for batch in shuffle.read_batches(0)]
    assert [batch["x"].chunk(0).dictionary.to_pylist() for batch in batches] == orders[1:]
    assert_same(pa.concat_tables(batches), pa.concat_tables(tables))
    shuffle.drop()


@pytest.fixture
def tiny(device):
    with Site(sees_gpus=device == "cuda:0") as site:
        yield site.one(host_memory="4M", gpu_memory="4M", test_device="yes")


def test_dictionaries_of_every_type_are_shared_and_pruned(tiny, device):
    """Beside each column is one whose dictionaries are too large to merge."""
    client, rounds = tiny.connect(), int(os.environ.get("BARGE_TEST_ROUNDS", 1))
    for seed in range(rounds * (3 if device == "cuda:0" else 12)):
        rng = random.Random(seed)
        kind, size = generate.random_type(rng), rng.choice([9, 2100, 2100])
        values = [generate.random_array(rng, kind, size) for _ in range(2)]
        others = generate.random_table(seed, max_chunks=1)
        tables = []
        for which in 0, 1, 0:
            picks = [
                rng.choice([None, *rng.choices(range(size), k=3)]) for _ in range(others.num_rows)
            ]
            large = coded(pa.array(range(which, 5000)), picks)
            table = others.append_column("x", coded(values[which], picks))
            tables.append(table.append_column("large", large))
        shuffle = client.shuffle(str(seed), tables[0], partitions=2, maps=1)
        cut = others.num_rows // 3
        with shuffle.writer(0) as writer:
            for table in tables:
                writer.put(table, splits=[cut], device=device)
        if seed % 2:
            spill_everything(client)
        wanted = pa.concat_tables(table.slice(cut) for table in tables)
        assert_values(shuffle.read(1, device="cpu"), wanted)
        shuffle.drop()
