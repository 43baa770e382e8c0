"""Barge on the host, against Arrow Flight, a plain socket, pyarrow, polars and NumPy."""

import contextlib
import functools
import itertools
import os
import resource
import threading
import time
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
from report import compare, quantile, report, require, seconds, wanted
from rivals import arrow_flight, digest, has_digest_of, plain_socket, random_batch

import barge

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
US = 1e6
# Ten times the work may take half as long again for each unit, since it leaves the caches.
LINEAR = 15


def repeated(task, count):
    def run():
        for _ in itertools.repeat(None, count - 1):
            task()
        return task()

    return run


@contextlib.contextmanager
def link():
    with barge.local_cluster(2, host_memory="3G", ucx_transports="tcp") as (a, b):
        yield a.connect(), b.connect()


def send_to_recv(tx, rx, batch, name="t"):
    peer = rx.name

    def run():
        tx.send(batch, name, peer)
        return rx.recv(name)

    return run


def pack(name):
    batch = random_batch(256 * MIB, 8)
    source = np.concatenate([column.to_numpy() for column in batch.columns])
    target = np.zeros_like(source)

    def memcpy():
        target[:] = source
        return lambda: int(target.view(np.uint64).sum())

    ours, theirs = compare([lambda: barge.pack(batch), memcpy], 7, has_digest_of(batch))
    gigabytes = batch.nbytes / 1e9
    report(name, gigabytes / ours, "memcpy", gigabytes / theirs, "GB/s", at_least=0.9)


def partition(name):
    batch = random_batch(256 * MIB, 8)
    frame = pl.from_arrow(batch)
    expected = digest(pa.table(batch))

    def with_polars(id_type, **options):
        ids = (pl.col("c0").hash() % 256).cast(id_type).alias("id")
        return frame.with_columns(ids).partition_by("id", include_key=False, **options)

    def check(parts):
        return len(parts) == 256 and sum(digest(pa.table(p)) for p in parts) % 2**64 == expected

    def with_barge():
        return barge.partition(batch, "c0", 256)

    order = np.argsort(barge.hash_rows(batch, "c0").to_numpy() % 256, kind="stable")
    require(pa.concat_tables(map(pa.table, with_barge())).equals(pa.table(batch).take(order)), name)
    # The baseline is the quicker of two ways to ask polars, which may use every core.
    rivals = [lambda: with_polars(pl.UInt64), lambda: with_polars(pl.UInt8, maintain_order=False)]
    ours, *theirs = (batch.nbytes / 1e9 / t for t in compare([with_barge, *rivals], 5, check))
    report(name, ours, "polars", max(theirs), "GB/s", at_least=3)


def big_transfer(name):
    batch = random_batch(256 * MIB, 8)
    # Flight is at its quickest with batches of a few MiB.
    chunked = pa.Table.from_batches(pa.table(batch).to_batches(32 * KIB))
    with link() as (tx, rx), arrow_flight() as put, plain_socket(batch) as write:
        tasks = [send_to_recv(tx, rx, batch), write, lambda: put(chunked)]
        ours, socket, flight = (
            batch.nbytes / 1e9 / t for t in compare(tasks, 15, has_digest_of(batch))
        )
    report(name, ours, "plain socket", socket, "GB/s", at_least=0.85)
    report(name, ours, "Arrow Flight", flight, "GB/s", at_least=1.6)


def latencies(task, check, count):
    times = []
    for _ in range(count):
        elapsed, result = seconds(task)
        times.append(elapsed * US)
    require(check(result), "a small table")
    return times


def small_transfer(name):
    batch = random_batch(4 * KIB, 4)
    check, ours, theirs = has_digest_of(batch), [], []
    with link() as (tx, rx), arrow_flight() as put:
        for _ in range(11):
            ours += latencies(send_to_recv(tx, rx, batch), check, 200)
            theirs += latencies(lambda: put(batch), check, 200)
    for label, fraction, target in (("median", 0.5, 0.5), ("p99", 0.99, None)):
        figures = [quantile(times[200:], fraction) for times in (ours, theirs)]
        report(f"{name}, {label}", figures[0], "Arrow Flight", figures[1], "us", at_most=target)


def small_during_big(name):
    small, big = random_batch(4 * KIB, 4), barge.pack(random_batch(GIB, 8))
    check = has_digest_of(small)
    with link() as (tx, rx):
        task = send_to_recv(tx, rx, small)
        idle, busy = latencies(task, check, 2000), []
        for _ in range(3):
            sender = threading.Thread(target=lambda: tx.send(big, "big", rx.name).wait())
            sender.start()
            while sender.is_alive():
                busy += latencies(task, check, 1)
                time.sleep(0.001)
            require(has_digest_of(big)(rx.recv("big", 0)), name)
    for label, fraction in (("median", 0.5), ("p99", 0.99)):
        figures = quantile(busy, fraction), quantile(idle, fraction)
        report(f"{name}, {label}", figures[0], "an idle link", figures[1], "us")


def unpack(name):
    for size, label in ((80_000, "80 kB"), (256 * MIB, "256 MiB")):
        batch = random_batch(size, 1000)
        packed, sink = barge.pack(batch), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write(batch)
        ipc = sink.getvalue()
        tasks = [
            repeated(functools.partial(barge.unpack, packed.manifest, packed.data), 50),
            repeated(lambda ipc=ipc: pa.ipc.open_stream(ipc).read_next_batch(), 50),
        ]
        ours, theirs = (t / 50 * US for t in compare(tasks, 7, has_digest_of(batch)))
        report(f"{name}, {label}", ours, "pyarrow IPC", theirs, "us", at_most=0.1)


def export(name):
    values = np.arange(1000)
    column = barge.pack({"x": values})["x"]
    require((np.from_dlpack(column) == values).all(), name)
    count = 20_000

    def capsules(tensor):
        for _ in range(count):
            tensor.__dlpack__(max_version=(1, 0))

    def arrays(tensor):
        for _ in range(count):
            np.from_dlpack(tensor)

    for label, run in (("capsule", capsules), ("from_dlpack", arrays)):
        tasks = [functools.partial(run, tensor) for tensor in (column, values)]
        ours, theirs = (t / count * 1e9 for t in compare(tasks, 9))
        report(f"{name}, {label}", ours, "NumPy", theirs, "ns", at_most=2)


def time_to_ship(batch):
    with link() as (tx, rx):
        return compare([send_to_recv(tx, rx, batch)], 7, has_digest_of(batch))[0]


def more_rows(name):
    many, few = (time_to_ship(random_batch(64 * rows, 8)) * 1e3 for rows in (10**7, 10**6))
    report(name, many, "a million rows", few, "ms", at_most=LINEAR)


def more_columns(name):
    many, few = (time_to_ship(random_batch(800 * n, n)) * 1e3 for n in (10_000, 1_000))
    report(name, many, "1,000 columns", few, "ms", at_most=LINEAR)


def more_clients(name):
    batch = random_batch(4 * KIB, 4)
    check, limit = has_digest_of(batch), resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))

    def time_of_one_table_each(count):
        with link() as (tx, rx):
            senders = [barge.connect(tx.socket) for _ in range(count)]
            tasks = [send_to_recv(sender, rx, batch) for sender in senders]
            rounds = compare(
                [lambda: [task() for task in tasks]], 7, lambda got: all(map(check, got))
            )
            return rounds[0] * 1e3

    many, few = map(time_of_one_table_each, (1000, 100))
    report(name, many, "100 clients", few, "ms", at_most=LINEAR)


def strings(name):
    paths = [f"/data/train/{i:012}.jpg" for i in range(1_000_000)]
    expected = pa.array(paths)
    tasks = [lambda: barge.pack({"path": paths})["path"], lambda: pa.array(paths, pa.string())]
    ours, theirs = compare(tasks, 5, lambda result: pa.array(result).equals(expected))
    report(name, ours * 1e3, "pyarrow.array", theirs * 1e3, "ms")


def growth_of_forked_reader(strings):
    def private_kib():
        lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith("Private_Dirty"))

    result, writer = os.pipe()
    if (child := os.fork()) == 0:
        before = private_kib()
        length = sum(map(len, strings))
        os.write(writer, f"{length} {private_kib() - before}".encode())
        os._exit(0)
    length, growth = map(int, os.read(result, 64).split())
    os.waitpid(child, 0)
    require(length == 28 * len(strings), "a forked reader")
    return growth / 1024


def forked_reader(name):
    paths = [f"/data/train/{i:012}.jpg" for i in range(3_000_000)]
    column = barge.pack({"path": paths})["path"]
    ours, theirs = map(growth_of_forked_reader, (column, paths))
    report(name, ours, "a list of str", theirs, "MiB")


CASES = {
    "python pack 256 MiB": pack,
    "python partition 256 MiB into 256": partition,
    "python send to recv 256 MiB": big_transfer,
    "python send to recv 4 KiB": small_transfer,
    "python 4 KiB during 1 GiB": small_during_big,
    "python unpack 1,000 columns": unpack,
    "python DLPack export": export,
    "python send to recv, 10 million rows": more_rows,
    "python send to recv, 10,000 columns": more_columns,
    "python send to recv, 1,000 clients": more_clients,
    "python pack a million str": strings,
    "python forked worker's growth, 3 million paths": forked_reader,
}

if __name__ == "__main__":
    for name, case in CASES.items():
        if wanted(name):
            case(name)
