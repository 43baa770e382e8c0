"""Whole shuffles that check every row. Tests run them small, and the benchmark in full."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

import barge
from support import eventually, start_python
from support.service import freeze, thaw

NUMBERS = pa.schema([("key", pa.int64()), ("serial", pa.int64())])


def column(table, name):
    return np.from_dlpack(table[name])


def every_map_to_every_partition(nodes, maps, partitions, device=None):
    """One row from each map to each partition. Gives the handles, with the shuffle still held."""
    handles = [
        node.connect().shuffle("grid", NUMBERS, partitions=partitions, maps=maps) for node in nodes
    ]
    keys = np.arange(partitions)
    for map_ in range(maps):
        with handles[map_ % len(nodes)].writer(map_) as writer:
            data = {"key": keys, "serial": keys + map_ * partitions}
            writer.put(data, partition_ids=keys, device=device)
    for partition in range(partitions):
        table = handles[partition // 2 % len(nodes)].read(partition, device="cpu")
        assert np.array_equal(column(table, "serial"), np.arange(maps) * partitions + partition)
    return handles


def skewed_through_a_small_cap(nodes, size, put_size, pause, device=None):
    """`size` bytes, 90% of them on one key, read in batches by a reader that pauses."""
    rows, maps = put_size // 16, size // put_size
    handles = [
        node.connect().shuffle("skew", NUMBERS, "key", partitions=8, maps=maps) for node in nodes
    ]
    for map_ in range(maps):
        serial = np.arange(map_ * rows, (map_ + 1) * rows)
        with handles[map_ % len(nodes)].writer(map_) as writer:
            writer.put({"key": np.where(serial % 10, 7, serial), "serial": serial}, device=device)
    sizes = handles[0].sizes()
    assert max(size.rows for size in sizes) >= 0.9 * rows * maps - 1
    seen = np.zeros(rows * maps, bool)
    for partition in range(8):
        last, count = -1, 0
        for batch in handles[partition % len(nodes)].read_batches(partition, device="cpu"):
            serial = column(batch, "serial")
            assert serial[0] > last and (np.diff(serial) > 0).all()
            assert np.array_equal(column(batch, "key"), np.where(serial % 10, 7, serial))
            seen[serial] = True
            if count == 0 and sizes[partition].bytes > size / 2:
                time.sleep(pause)
            last, count = serial[-1], count + len(serial)
        assert count == sizes[partition].rows
    assert seen.all() and sum(size.rows for size in sizes) == len(seen)
    return handles


# Each attempt is a forked process that puts its rows in an order of its own, and kills itself
# after the delay that it is given: before, in or after a put or its commit.
_WORKER = """
    import os, signal, sys
    import numpy as np
    import barge
    socket, maps, rows, device = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
    for line in sys.stdin:
        map_, attempt, delay = line.split()
        if os.fork() == 0:
            signal.setitimer(signal.ITIMER_REAL, float(delay))
            serial = np.random.default_rng(int(attempt)).permutation(rows) + int(map_) * rows
            like = {"key": serial, "serial": serial, "attempt": serial}
            shuffle = barge.connect(socket).shuffle("kills", like, "key", partitions=16, maps=maps)
            with shuffle.writer(int(map_), int(attempt)) as writer:
                for part in np.array_split(serial, 4):
                    data = {"key": part % 97, "serial": part, "attempt": part * 0 + int(attempt)}
                    writer.put(data, device=device)
            os._exit(0)
        print(os.wait()[1], flush=True)
"""


def writers_killed_at_random(nodes, maps, rows, device, seed):
    """Runs each map on every node at once until one attempt survives. Gives the number killed."""
    rng = random.Random(seed)
    workers = [start_python(_WORKER, node.socket, maps, rows, device) for node in nodes]
    attempts, killed, patience = 0, 0, 0.004
    for map_ in range(maps):
        endings = []
        while "0" not in endings:
            for worker in workers:
                attempts += 1
                print(map_, attempts, rng.uniform(1e-5, patience), file=worker.stdin, flush=True)
            endings = [worker.stdout.readline().strip() for worker in workers]
            assert set(endings) <= {"0", "14"}, endings
            killed += endings.count("14")
            patience *= 0.7 if "0" in endings else 1.5
    for worker in workers:
        worker.communicate()
    like = pa.schema([*NUMBERS, ("attempt", pa.int64())])
    handles = [n.connect().shuffle("kills", like, "key", partitions=16, maps=maps) for n in nodes]
    parts = [rng.choice(handles).read(partition, device="cpu") for partition in range(16)]
    for partition, part in enumerate(parts):
        assert (column(part, "serial") % 97 == column(part, "key")).all()
        assert (barge.hash_rows(part, "key").to_numpy() % 16 == partition).all()
    serial, attempt = (np.concatenate([column(p, n) for p in parts]) for n in like.names[1:])
    assert np.array_equal(np.sort(serial), np.arange(maps * rows))
    assert len(set(zip((serial // rows).tolist(), attempt.tolist(), strict=True))) == maps
    return killed


def put_beside_a_stalled_owner(socket, stalled, pid, healthy):
    """The daemon has 16 MiB and cannot spill, so three such tables may wait for one peer."""
    client, table = barge.connect(socket), pa.table({"k": np.arange(225_000)})
    stuck, other = (
        client.shuffle(node, table.schema, ["k"], partitions=4, maps=8, owners=[node])
        for node in (stalled, healthy)
    )
    writers = [stuck.writer(map_, timeout=30) for map_ in range(8)]
    freeze(int(pid))
    with ThreadPoolExecutor(8) as pool:
        puts = [pool.submit(writer.put, table) for writer in writers]
        try:
            eventually(lambda: sum(put.done() for put in puts) == 3)
            for map_ in range(8):
                with other.writer(map_, timeout=10) as writer:
                    writer.put(table)
            assert sum(put.done() for put in puts) == 3
        finally:
            thaw(int(pid))
    assert [put.exception() for put in puts] == [None] * 8
