"""Shuffles whose writers and nodes die, that spill, or that are large."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import barge
from support import SETTINGS, assert_same, eventually, generate, shuffle_jobs, start_python
from support.service import freeze, link, thaw
from support.shuffle_jobs import NUMBERS, column


def join(node, maps=2, **options):
    return node.connect().shuffle("job", NUMBERS, partitions=6, maps=maps, **options)


def write(shuffle, map_):
    keys = np.arange(6)
    with shuffle.writer(map_, timeout=5) as writer:
        writer.put({"key": keys, "serial": keys * 0 + map_}, partition_ids=keys)


def total(nodes, key):
    return sum(node.connect().stats()[key] for node in nodes)


def cast(nodes, shuffle, role):
    """The node with this role, a partition of its own, and another node."""
    victim = next(n for n in nodes if (n.name == shuffle.decider) == (role == "decider"))
    partition = next(p for p in range(6) if shuffle.owner(p) == victim.name)
    return victim, partition, next(node for node in nodes if node is not victim)


def test_writers_are_killed_at_random(site, device):
    nodes = site.linked(4, **SETTINGS)
    assert shuffle_jobs.writers_killed_at_random(nodes, 6, 4000, device, seed=1) > 0
    eventually(lambda: total(nodes, "shuffle_bytes") == 6 * 4000 * 24)


def test_a_killed_writer_is_aborted(cluster):
    code = """
        import sys, numpy as np, barge
        data = {"key": np.arange(6), "serial": np.arange(6)}
        writer = barge.connect(sys.argv[1]).shuffle("job", data, partitions=6, maps=1).writer(0)
        writer.put(data, partition_ids=data["key"])
        input()
    """
    with start_python(code, cluster[0].socket) as process:
        eventually(lambda: total(cluster, "shuffle_pieces") == 6)
        process.kill()
    eventually(lambda: total(cluster, "shuffle_pieces") == 0)
    shuffle = join(cluster[1], maps=1)
    write(shuffle, 0)
    assert [column(shuffle.read(p), "serial").tolist() for p in range(6)] == [[0]] * 6
    shuffle.drop()


@pytest.mark.parametrize("role", ["owner", "decider"])
def test_a_node_dies_after_every_commit(site, role):
    nodes = site.linked(3, **SETTINGS)
    victim, lost, other = cast(nodes, join(nodes[0]), role)
    stale, shuffle = join(victim), join(other)
    write(stale, 0)
    write(shuffle, 1)
    kept = [p for p in range(6) if shuffle.owner(p) != victim.name]
    assert [shuffle.read(p).num_rows for p in kept] == [2] * 4
    victim.kill()
    words = rf"{victim.name}.*owned partitions {lost}, {lost + 3}.*rerun all 2 of its maps"
    with pytest.raises(barge.DataLost, match=words):
        shuffle.read(lost, timeout=0.05)
    assert [shuffle.read(p).num_rows for p in kept] == [2] * 4

    victim.start()
    link(*nodes)
    for handle in (shuffle, stale, join(victim)):
        with pytest.raises(barge.DataLost, match="rerun all"):
            handle.read(lost)
    join(victim).drop()
    assert total(nodes, "shuffles") == 0
    write(join(victim), 0)
    write(join(other), 1)
    assert column(join(other).read(lost), "serial").tolist() == [0, 1]


@pytest.mark.parametrize("role", ["owner", "decider"])
def test_a_node_restarts_while_readers_wait(site, role):
    nodes = site.linked(3, **SETTINGS)
    with ThreadPoolExecutor(6) as pool:
        victim, _, other = cast(nodes, join(nodes[0]), role)
        shuffle = join(other)
        write(shuffle, 0)
        reads = [pool.submit(shuffle.read, partition, None) for partition in range(6)]
        victim.kill()
        victim.start()
        link(*nodes)
        for read in reads:
            with pytest.raises(barge.DataLost, match=rf"{victim.name}.*rerun all"):
                read.result(20)
        with pytest.raises(barge.DataLost):
            write(shuffle, 1)


def test_a_dead_node_fails_waits_and_is_left_out_of_new_shuffles(site):
    nodes = site.linked(3, **SETTINGS)
    with ThreadPoolExecutor(6) as pool:
        victim, _, other = cast(nodes, join(nodes[0]), "owner")
        shuffle = join(other)
        reads = [pool.submit(shuffle.read, partition, None) for partition in range(6)]
        victim.kill()
        with pytest.raises(barge.DataLost, match="dead or unreachable"):
            write(shuffle, 0)
        for read in reads:
            with pytest.raises(barge.DataLost, match="dead or unreachable"):
                read.result(20)
        shuffle.drop()
        shuffle = join(other, maps=1)
        write(shuffle, 0)
        assert [shuffle.read(p).num_rows for p in range(6)] == [1] * 6


def test_a_commit_waits_for_every_owner(site):
    nodes = site.linked(2, **SETTINGS)
    with ThreadPoolExecutor() as pool:
        frozen, partition, other = cast(nodes, join(nodes[0], maps=1), "owner")
        shuffle = join(other, maps=1)
        freeze(frozen.pid)
        commit = pool.submit(write, shuffle, 0)
        with pytest.raises(barge.Timeout, match="waits for map 0"):
            shuffle.sizes(timeout=0.2)
        assert not commit.done()
        thaw(frozen.pid)
        commit.result()
        assert shuffle.read(partition).num_rows == 1


def test_a_node_that_came_later_joins_the_same_shuffle(site):
    nodes = site.linked(2, **SETTINGS)
    names = [f"job-{i}" for i in range(12)]
    first = [nodes[0].connect().shuffle(n, NUMBERS, partitions=6, maps=1) for n in names]
    late = link(*nodes, site.one(**SETTINGS))[-1].connect()
    for shuffle in first:
        joined = late.shuffle(shuffle.name, NUMBERS, partitions=6, maps=1)
        write(joined, 0)
        assert joined.decider == shuffle.decider
        assert joined.read(0).num_rows == shuffle.read(5).num_rows == 1


def test_skew_goes_through_a_small_cap(site, device):
    nodes = site.linked(2, host_memory="16M", gpu_memory="16M", test_device="yes")
    handles = shuffle_jobs.skewed_through_a_small_cap(nodes, 96 << 20, 24 << 20, 0.2, device)
    for node in nodes:
        assert node.connect().stats()["host_bytes_reserved"] <= 16 << 20
    sizes = handles[0].sizes()
    with pytest.raises(barge.NoSpace, match="in batches"):
        handles[0].read(sizes.index(max(sizes)))
    assert total(nodes, "spilled_bytes") > 0
    handles[0].drop()
    keys = ("spilled_bytes", "host_bytes_used", "gpu_bytes_used")
    eventually(lambda: sum(total(nodes, key) for key in keys) == 0)


def test_many_writers_share_a_small_cap(site):
    def put(map_):
        serial = np.arange(map_ << 18, (map_ + 1) << 18)
        with join(nodes[map_ % 3], maps=24).writer(map_, timeout=30) as writer:
            writer.put({"key": serial, "serial": serial}, partition_ids=serial % 6)

    def read(partition):
        batches = join(nodes[0], maps=24).read_batches(partition)
        return np.concatenate([column(batch, "serial").copy() for batch in batches])

    nodes = site.linked(3, host_memory="16M")
    with ThreadPoolExecutor(24) as pool:
        list(pool.map(put, range(24)))
        with ThreadPoolExecutor(3) as readers:
            for partition, serial in enumerate(readers.map(read, range(6))):
                assert np.array_equal(serial, np.arange(partition, 24 << 18, 6))


def test_a_large_dictionary_is_not_multiplied_by_splitting(site):
    words = pa.array(np.arange(400_000)).cast(pa.string())
    table = pa.table({"word": pa.DictionaryArray.from_arrays(np.arange(100, dtype="i4"), words)})
    node = site.one(host_memory="16M", spill_dir="none")
    shuffle = node.connect().shuffle("job", table.schema, partitions=1, maps=1)
    with shuffle.writer(0, timeout=1) as writer:
        writer.put(table)
    assert total([node], "shuffle_pieces") == 1
    batches = [pa.table(batch)["word"].to_pylist() for batch in shuffle.read_batches(0)]
    assert len(batches) < 10
    assert [word for batch in batches for word in batch] == table["word"].to_pylist()


def spill_everything(client):
    client.send({"x": np.zeros(client.stats()["host_bytes_cap"], np.uint8)}, "filler")
    client.drop("filler")
    assert client.stats()["spilled_bytes"] > 0


def test_spilled_pieces_of_every_type_come_back(site):
    node = site.one(host_memory="64M")
    client, cases = node.connect(), []
    for seed in range(40):
        table = generate.random_table(seed)
        table = pa.concat_tables([table] * 3)
        cuts = [0, table.num_rows // 3 + 1, table.num_rows // 2 + 1, table.num_rows + 1]
        cuts = [min(cut, table.num_rows) for cut in cuts]
        shuffle = client.shuffle(f"types-{seed}", table.schema, partitions=3, maps=1)
        with shuffle.writer(0) as writer:
            writer.put(table, splits=cuts[1:3])
        cases += [(shuffle, p, table.slice(cuts[p], cuts[p + 1] - cuts[p])) for p in range(3)]
    # Buffers that span many blocks of a spill file, so that a read skips most of them.
    words = pa.array(np.arange(300_000)).cast(pa.string())
    lists = pa.ListArray.from_arrays(np.arange(0, 300_001, 2), words)
    table = pa.table({"list": lists, "word": words[::2], "code": words[1::2].dictionary_encode()})
    shuffle = client.shuffle("wide", table.schema, partitions=10, maps=1)
    with shuffle.writer(0) as writer:
        writer.put(table, splits=range(15_001, 150_000, 15_001))
    cases += [(shuffle, p, table.slice(p * 15_001, 15_001)) for p in range(10)]
    spill_everything(client)
    for shuffle, partition, wanted in cases:
        assert_same(shuffle.read(partition), wanted)


def test_a_damaged_spill_file_is_a_loss(site):
    node = site.one(host_memory="16M")
    shuffle = join(node, maps=1)
    writer, serial = shuffle.writer(0), np.arange(6000)  # too large for the index to hold
    writer.put({"key": serial, "serial": serial}, partition_ids=serial % 6)
    writer.commit()
    spill_everything(node.connect())
    for path in node.spill_files():
        os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(barge.DataLost):
        shuffle.read(0)


def test_a_put_that_fails_midway_can_never_commit(site):
    node = site.one(host_memory="16M", spill_dir="none")
    shuffle = join(node, maps=1)
    writer, serial = shuffle.writer(0, timeout=0.2), np.arange(2 << 20)
    with pytest.raises(barge.NoSpace):
        writer.put({"key": serial, "serial": serial}, partition_ids=serial % 6)
    with pytest.raises(barge.NoSpace, match="midway"):
        writer.commit()
    write(shuffle, 0)
    assert shuffle.read(0).num_rows == 1


def test_a_daemon_stops_cleanly_in_the_midst_of_a_shuffle(site):
    nodes = site.linked(2, **SETTINGS)
    with ThreadPoolExecutor(6) as pool:
        shuffle = join(nodes[0])
        write(shuffle, 0)
        writer = shuffle.writer(1)
        reads = [pool.submit(shuffle.read, partition) for partition in range(6)]
        assert nodes[0].terminate() == 0
        assert all(isinstance(read.exception(), barge.Error) for read in reads)
        nodes[0].start()
        link(*nodes)
        with pytest.raises(barge.DataLost, match="rerun the map"):
            writer.commit()


def test_bookkeeping_is_small(site, device):
    nodes = site.linked(4, **SETTINGS)
    shuffle_jobs.every_map_to_every_partition(nodes, 50, 200, device)
    assert total(nodes, "shuffle_pieces") == 50 * 200
    assert total(nodes, "shuffle_bookkeeping_bytes") < 50 * 200 * 40


def test_many_daemons(site):
    nodes = site.linked(8, **SETTINGS)
    shuffle_jobs.every_map_to_every_partition(nodes, 8, 32)
    assert [node.connect().stats()["shuffle_pieces"] for node in nodes] == [32] * 8
