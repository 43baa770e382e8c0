"""Barge against Dask's own shuffles, taking turns on one cluster: TPC-H, and a bare shuffle."""

import contextlib
import ctypes
import gc
import os
import statistics
import sys
import tempfile
import threading
from pathlib import Path

import dask
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
from report import compare, report, seconds, wanted

import barge

sys.path.append(str(Path(__file__).parents[1] / "python"))
import support
from support import dask_cluster, dask_queries, tpch

MIB = 1 << 20
SIZE, PARTITIONS, COLUMNS, KEYS = 256 * MIB, 32, 8, 100_000
ROWS = SIZE // PARTITIONS // COLUMNS // 8


def make(number):
    rng = np.random.default_rng(number)
    values = {f"c{n}": rng.integers(0, 2**62, ROWS) for n in range(1, COLUMNS)}
    index = pd.RangeIndex(number * ROWS, (number + 1) * ROWS)
    return pd.DataFrame({"id": rng.integers(0, KEYS, ROWS), **values}, index)


def digest(frame):
    """The rows, a checksum of whole rows with their index, and the distinct keys."""
    checksum = int(pd.util.hash_pandas_object(frame).to_numpy().sum())
    return len(frame), checksum, frame["id"].unique()


def totals(client, frame):
    """A key that was in two partitions would count twice."""
    futures = client.map(digest, distributed.futures_of(frame), pure=False)
    rows, checksums, keys = zip(*client.gather(futures), strict=True)
    keys = np.concatenate(keys)
    return sum(rows), sum(checksums) % 2**64, len(keys), len(np.unique(keys))


def trim():
    gc.collect()
    pa.default_memory_pool().release_unused()
    ctypes.CDLL(None).malloc_trim(0)


def proportional_bytes(pid):
    """A page that several processes map counts once in their sum."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) * 1024


def file_bytes(folder):
    total = 0
    for root, _, names in os.walk(folder):
        for name in names:
            try:
                total += os.path.getsize(f"{root}/{name}")
            except FileNotFoundError:
                continue
    return total


def peak_memory(client, task, spill_dir, is_long=False):
    """Of the workers and daemons; and of those with their files, which the kernel caches."""
    client.run(trim)
    workers = [psutil.Process(pid) for pid in client.run(os.getpid).values()]
    pids = [each.pid for worker in workers for each in [worker, *worker.children()]]
    folders = [spill_dir, *client.run(lambda dask_worker: dask_worker.local_directory).values()]
    samples, is_done = [], threading.Event()

    def sample():
        processes = sum(map(proportional_bytes, pids))
        samples.append((processes, processes + sum(map(file_bytes, folders))))

    def watch():
        while not is_done.wait(0.05 if is_long else 0.02):
            sample()

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        result = task()
    finally:
        is_done.set()
        watcher.join()
    sample()
    del result
    return [max(column) / MIB for column in zip(*samples, strict=True)]


def run(client, name, spill_dir, **options):
    source = dd.from_map(make, range(PARTITIONS), meta=make(0).iloc[:0]).persist()
    rows, checksum, _, keys = totals(client, source)
    tasks = client.cluster.scheduler.tasks

    def settle():
        support.eventually(lambda: len(tasks) <= PARTITIONS)

    def finish(lazy):
        held = lazy.persist()
        distributed.wait(held)
        return held

    def with_barge():
        return finish(barge.dask.shuffle(source, "id"))

    def with_p2p():
        return finish(source.shuffle("id", shuffle_method="p2p", force=True))

    def is_right(held):
        found = totals(client, held)
        client.cancel(held)
        settle()
        return found == (rows, checksum, keys, keys)

    with barge.dask.daemons(client, spill_dir=spill_dir, **options):
        ours, theirs = compare([with_barge, with_p2p], 3, is_right)
    report(name, SIZE / MIB / ours, "Dask's P2P", SIZE / MIB / theirs, "MiB/s", at_least=3)
    # The daemons start afresh for Barge's turn, and do not count against P2P.
    with barge.dask.daemons(client, spill_dir=spill_dir, **options):
        ours = peak_memory(client, with_barge, spill_dir)
    settle()
    theirs = peak_memory(client, with_p2p, spill_dir)
    report("  peak memory of the processes", ours[0], "Dask's P2P", theirs[0], "MiB", at_most=1)
    report("  with the files in the page cache", ours[1], "Dask's P2P", theirs[1], "MiB")


def run_tpch(client, spill_dir, rounds=2):
    """The same code under each method. The time is the sum of each query's mean."""
    folder, methods = tpch.tables(1), ("barge", "p2p", "tasks")
    answers = {query: tpch.answer(query, folder) for query in tpch.SQL}

    def timed(method, query, tables=folder):
        with dask.config.set({"dataframe.shuffle.method": method}):
            elapsed, result = seconds(lambda: dask_queries.run(query, tables))
        if tables == folder:
            tpch.assert_same(result, answers[query])
        support.eventually(lambda: not client.cluster.scheduler.tasks)
        return elapsed

    totals = dict.fromkeys(methods, 0.0)
    with barge.dask.daemons(client, spill_dir=spill_dir):
        for method in methods:
            timed(method, 3, tpch.tables(0.01))  # loads the workers' modules
        for query in tpch.SQL:
            turns = [[timed(method, query) for method in methods] for _ in range(rounds)]
            means = dict(zip(methods, map(statistics.mean, zip(*turns, strict=True)), strict=True))
            report(f"  query {query}", means["barge"], "Dask's P2P", means["p2p"], "s")
            totals = {method: totals[method] + means[method] for method in methods}
    ours = totals["barge"]
    report(TPCH, ours, "Dask's P2P", totals["p2p"], "s", at_most=1 / 1.5)
    report(TPCH, ours, "Dask's task shuffle", totals["tasks"], "s", at_most=1 / 1.2)

    def peak(method, daemons):
        with daemons:
            return peak_memory(
                client, lambda: [timed(method, q) for q in tpch.SQL], spill_dir, True
            )

    ours = peak("barge", barge.dask.daemons(client, spill_dir=spill_dir))[1]
    theirs = peak("p2p", contextlib.nullcontext())[1]
    report("  peak memory, files included", ours, "Dask's P2P", theirs, "MiB", at_most=1)


TPCH = "dask TPC-H, scale 1, eight queries"
CASES = {
    "dask shuffle, 256 MiB, 32 by 32, one daemon": {},
    "dask shuffle, 256 MiB, 32 by 32, two daemons": {"node": dask_cluster.two_nodes},
    "dask shuffle, 256 MiB, 32 by 32, host_memory = 48M": {"host_memory": "48M"},
}

if __name__ == "__main__" and any(map(wanted, [TPCH, *CASES])):
    with dask_cluster.start(2) as dask_client, tempfile.TemporaryDirectory() as spill:
        if wanted(TPCH):
            run_tpch(dask_client, spill)
        for title in filter(wanted, CASES):
            run(dask_client, title, spill, **CASES[title])
