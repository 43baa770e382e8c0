"""Shuffles at full size: speed against plain sends, bookkeeping, skew, kills and many daemons."""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
from report import compare, report, seconds, wanted

import barge

sys.path.append(str(Path(__file__).parents[1] / "python"))
from support import shuffle_jobs
from support.service import status_bytes

MIB = 1 << 20
MAPS = PARTITIONS = 32


def make_tables():
    """The maps' tables, 256 MiB in all, and a check that some partitions hold all their rows."""
    rng = np.random.default_rng(0)
    rows = 256 * MIB // 64 // MAPS
    tables = [
        pa.table({f"c{i}": rng.integers(0, 2**62, rows) for i in range(8)}) for _ in range(MAPS)
    ]

    def checksum(parts):
        return sum(int(pa.table(p)["c7"].to_numpy().view(np.uint64).sum()) for p in parts) % 2**64

    expected = checksum(tables)
    return tables, lambda parts: checksum(parts) == expected


def run_shuffle(clients, tables, pool, replicas=1):
    made = clients[0].shuffle(
        "speed", tables[0], "c0", partitions=PARTITIONS, maps=MAPS, create=True, replicas=replicas
    )
    on = {client.name: client.join_shuffle(made.id) for client in clients}

    def write(map_):
        with on[clients[map_ % len(clients)].name].writer(map_) as writer:
            writer.put(tables[map_])

    list(pool.map(write, range(MAPS)))
    parts = list(pool.map(lambda p: on[made.owner(p)].read(p), range(PARTITIONS)))
    made.drop()
    return parts


def speed(name):
    """Against partitioning each map and sending each piece as a table, as one would by hand."""
    tables, is_whole = make_tables()
    with barge.local_cluster(2, host_memory="2G") as nodes, ThreadPoolExecutor(2) as pool:
        clients = [node.connect() for node in nodes]

        def with_shuffle():
            return run_shuffle(clients, tables, pool)

        def with_sends():
            def write(map_):
                for p, piece in enumerate(barge.partition(tables[map_], "c0", PARTITIONS)):
                    clients[map_ % 2].send(piece, f"part-{p}", to=nodes[p % 2].name)

            def read(p):
                pieces = [pa.table(clients[p % 2].recv(f"part-{p}")) for _ in range(MAPS)]
                return barge.pack(pa.concat_tables(pieces))

            list(pool.map(write, range(MAPS)))
            return list(pool.map(read, range(PARTITIONS)))

        ours, theirs = compare([with_shuffle, with_sends], 5, is_whole)
    report(name, 256 / ours, "a send per piece", 256 / theirs, "MiB/s")


def replicated(name):
    tables, is_whole = make_tables()
    with barge.local_cluster(4, host_memory="2G") as nodes, ThreadPoolExecutor(2) as pool:
        clients = [node.connect() for node in nodes]

        def with_two():
            return run_shuffle(clients, tables, pool, replicas=2)

        def with_one():
            return run_shuffle(clients, tables, pool)

        two, one = compare([with_two, with_one], 9, is_whole)
    report(name, two * 1e3, "one replica", one * 1e3, "ms", at_most=2)


def bookkeeping(name):
    """The daemons' whole heap counts, manifests and the allocator's slack included."""
    with barge.local_cluster(4) as nodes:
        before = sum(status_bytes(node.pid, "RssAnon") for node in nodes)
        elapsed, _ = seconds(lambda: shuffle_jobs.every_map_to_every_partition(nodes, 1000, 1000))
        grown = sum(status_bytes(node.pid, "RssAnon") for node in nodes) - before
    report(f"{name}, {elapsed:.1f} s", grown / 1e6, "the limit", 200, "B/pc", at_most=1)


def skew(name):
    with (
        tempfile.TemporaryDirectory() as folder,
        barge.local_cluster(2, host_memory="64M", spill_dir=folder) as nodes,
    ):
        job = shuffle_jobs.skewed_through_a_small_cap
        elapsed, _ = seconds(lambda: job(nodes, 1024 * MIB, 128 * MIB, pause=2))
        peak = max(status_bytes(node.pid, "VmHWM") for node in nodes)
    report(f"{name}, {elapsed:.1f} s", peak / MIB, "the cap + 96 MiB", 160, "MiB", at_most=1)


def kills(name):
    with barge.local_cluster(4) as nodes:
        killed = shuffle_jobs.writers_killed_at_random(nodes, 100, 100_000, "cpu", seed=0)
    print(f"{name}: {killed} killed, and every row was read once", flush=True)


def many_daemons(name):
    with barge.local_cluster(32, host_memory="256M") as nodes:
        elapsed, _ = seconds(lambda: shuffle_jobs.every_map_to_every_partition(nodes, 64, 256))
    print(f"{name}: every row was read once, in {elapsed:.1f} s", flush=True)


def cost_of_a_peer(name):
    """One node sends to every other over TCP, and each sends to it, so all channels are open."""

    def holdings(node):
        counts = (len(list(Path(f"/proc/{node.pid}", kind).iterdir())) for kind in ("fd", "task"))
        return np.array([status_bytes(node.pid, "RssAnon") / MIB, *counts])

    def exchange(node, peer):
        for sender, receiver in (node, peer), (peer, node):
            sender.connect().send({"x": np.arange(MIB)}, "t", receiver.name).wait()
            assert np.array_equal(np.from_dlpack(receiver.connect().recv("t")["x"]), np.arange(MIB))

    with barge.local_cluster(32, ucx_transports="tcp") as (node, first, *others):
        exchange(node, first)
        before = holdings(node)
        for peer in others:
            exchange(node, peer)
        memory, descriptors, threads = (holdings(node) - before) / len(others)
    print(f"{name}: {memory:.2f} MiB, {descriptors:.1f} descriptors, {threads:.1f} threads")


CASES = {
    "shuffle speed, 256 MiB, 32 by 32, 2 daemons": speed,
    "shuffle with two replicas, 256 MiB, 4 daemons": replicated,
    "shuffle bookkeeping, 1,000 by 1,000": bookkeeping,
    "shuffle skew, 1 GiB through 64 MiB": skew,
    "shuffle kills, 100 maps on 4 daemons": kills,
    "shuffle on 32 daemons, 64 by 256": many_daemons,
    "shuffle, an open channel on 32 daemons": cost_of_a_peer,
}

if __name__ == "__main__":
    for title, case in CASES.items():
        if wanted(title):
            case(title)
