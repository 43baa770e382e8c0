"""Whatever a shuffle holds, a daemon keeps to its caps and reads only a share of a spill file."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import barge
from support import assert_same, shuffle_jobs
from support.service import MIB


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
