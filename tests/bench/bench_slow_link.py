"""Compression, and small tables beside large ones. The cases on a link of 1 Gb/s need root."""

import contextlib
import functools
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from report import report_runs, require, seconds, wanted

sys.path.append(str(Path(__file__).parents[1] / "python"))
from support.network import Switch
from support.service import KIB, MIB, Site, link

MEGABITS = 1000
SETTINGS = {"host_memory": "1G", "ucx_transports": "tcp"}
MODES = ("auto", "off")


@functools.cache
def lineitem():
    """At scale 0.1, with the generator's own types: decimals, dates and string views."""
    program = Path(sys.executable).with_name("tpchgen-cli")
    with tempfile.TemporaryDirectory() as folder:
        options = ["--quiet", "--tables=lineitem", "--scale-factor=0.1", f"--output-dir={folder}"]
        subprocess.run([program, "parquet", *options], check=True)
        return pq.read_table(f"{folder}/lineitem.parquet").combine_chunks()


def random_bytes(size):
    return pa.table({"x": np.frombuffer(np.random.default_rng(1).bytes(size), np.int64)})


def speeds(pairs, table, rounds):
    """Each pair's MB/s from send to recv, in each round but one that warms up."""
    clients = [(a.connect(), b.connect()) for a, b in pairs]
    runs = [[] for _ in pairs]
    for turn in range(rounds + 1):
        for index in sorted(range(len(pairs)), reverse=turn % 2 == 1):
            tx, rx = clients[index]
            elapsed, got = seconds(lambda tx=tx, rx=rx: ship(tx, rx, table))
            require(pa.table(got).equals(table), "compression")
            runs[index].append(got.nbytes / elapsed / 1e6)
            del got
    return [each[1:] for each in runs]


def ship(tx, rx, table):
    tx.send(table, "t", rx.name)
    return rx.recv("t")


@contextlib.contextmanager
def slow_link(settings):
    """A pair of daemons for each dict of settings, all on one link."""
    with contextlib.ExitStack() as stack, Site() as site:
        switch = Switch(stack, 2)
        switch.limit(0, MEGABITS)
        yield [
            link(
                *(
                    site.one(prefix=node.prefix, listen=f"{host}:0", **each)
                    for node, host in zip(switch.nodes, switch.hosts, strict=True)
                )
            )
            for each in settings
        ]


def on_a_slow_link(title, table):
    with slow_link([SETTINGS | {"compression": mode} for mode in MODES]) as pairs:
        auto, off = speeds(pairs, table, 9)
        line = [MEGABITS / 8] * len(auto)
        report_runs(f"{title}, lineitem", auto, "the line rate", line, "MB/s", at_least=3)
        report_runs(f"{title}, lineitem", auto, "off", off, "MB/s")
        auto, off = speeds(pairs, random_bytes(16 * MIB), 9)
        report_runs(f"{title}, random", auto, "off", off, "MB/s", at_least=0.95)


def beside_a_large_table(title, **settings):
    """Send to recv of a small table while the link is full, against its time on the idle link."""
    large = random_bytes(16 * MIB)
    with slow_link([SETTINGS | settings]) as [(a, b)]:
        tx, rx = a.connect(), b.connect()
        for size in 4 * KIB, 256 * KIB:
            small, busy, idle = random_bytes(size), [], []
            for times in [busy, idle] * 10:
                ticket = tx.send(large, "large", rx.name) if times is busy else None
                samples = []
                while len(samples) < 9 or (ticket and not ticket.done):
                    elapsed, got = seconds(lambda small=small: ship(tx, rx, small))
                    require(pa.table(got).equals(small), title)
                    samples.append(elapsed * 1e3)
                times.append(statistics.median(samples))
                require(not ticket or pa.table(rx.recv("large")).equals(large), title)
            report_runs(f"{title}, {size // KIB} KiB", busy[1:], "idle link", idle[1:], "ms")


def on_loopback(title, table):
    size = 128 * MIB
    zeros = pa.table({"x": np.zeros(size // 8, np.int64)})
    with Site() as site:
        pairs = [site.linked(2, compression=mode, **SETTINGS) for mode in MODES]
        for name, each in ("lineitem", table), ("random", random_bytes(size)), ("zeros", zeros):
            auto, off = speeds(pairs, each, 21)
            report_runs(f"{title}, {name}", auto, "off", off, "MB/s", at_least=0.95)


CASES = {
    "compression at 1 Gb/s": lambda title: on_a_slow_link(title, lineitem()),
    "compression on loopback": lambda title: on_loopback(title, lineitem()),
    "beside a large table at 1 Gb/s, TCP": beside_a_large_table,
    "beside a large table at 1 Gb/s, TLS": lambda title: beside_a_large_table(title, encrypt=True),
}
for name, case in CASES.items():
    if wanted(name) and "Gb/s" in name and os.geteuid():
        print(f"{name}: skipped, since network namespaces need root")
    elif wanted(name):
        case(name)
