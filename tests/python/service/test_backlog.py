"""Work grows in step with a backlog. Costs are the daemons' CPU time, so load does not matter."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import barge
from support import eventually
from support.service import IS_SANITIZED, MIB, freeze, link, numbered, thaw

pytestmark = pytest.mark.skipif(IS_SANITIZED, reason="a sanitizer's own costs hide the daemon's")


def loop_seconds(daemon):
    """The CPU time of the loop's thread alone, since UCX's threads spin."""
    return int(Path(f"/proc/{daemon.pid}/schedstat").read_text().split()[0]) / 1e9


def drain_backlog(a, b, names, size):
    """What it costs each daemon to deliver tables that have queued behind a frozen receiver."""
    table = barge.pack({"x": np.zeros(size, np.uint8)})
    with a.connect() as tx:
        received = b.stats()["tables_received_total"]
        before = [loop_seconds(a), loop_seconds(b)]
        freeze(b.pid)
        for name in names:
            tx.send(table, name, to=b.name)
        thaw(b.pid)
        eventually(lambda: b.stats()["tables_received_total"] == received + len(names), 60)
        return np.array([loop_seconds(a), loop_seconds(b)]) - before


@pytest.fixture
def pair(site):
    a, b = site.linked(2, host_memory="1G", spill_dir="none", peer_timeout="60s")
    yield a, b
    assert "peer_down" not in a.log()


def test_a_name_for_each_table_costs_little_more_than_one_for_all(pair):
    one = drain_backlog(*pair, ["n"] * 50_000, 64)
    many = drain_backlog(*pair, [f"n{i}" for i in range(50_000)], 64)
    assert (many < 5 * one).all()


def test_a_backlog_of_bodies_to_pull_drains_in_linear_time(pair):
    small = drain_backlog(*pair, [f"s{i}" for i in range(10_000)], 2048)
    large = drain_backlog(*pair, [f"l{i}" for i in range(60_000)], 2048)
    assert (large < 2 * 6 * small).all()


def test_tables_that_wait_for_a_full_receiver_drain_in_linear_time(site):
    a, b = link(site.one(host_memory="1G"), site.one(host_memory="4M", spill_dir="none"))
    tx, rx, table = a.connect(), b.connect(), barge.pack({"x": np.zeros(8192, np.uint8)})

    def cost_of_each(count):
        before = loop_seconds(b)
        for i in range(count):
            tx.send(table, f"n{i}", to=b.name)
        for i in range(count):
            rx.recv(f"n{i}").release()
        return (loop_seconds(b) - before) / count

    few = cost_of_each(1000)
    assert cost_of_each(6000) < 3 * few


def test_a_table_behind_many_that_wait_for_memory_keeps_its_deadline(site):
    a, b = link(site.one(host_memory="1G"), site.one(host_memory="4M", spill_dir="none"))
    tx, rx = a.connect(), b.connect()
    rx.send(numbered(0, 3 * MIB), "held").wait()
    for n in range(40):
        tx.send(numbered(n, 2 * MIB), f"n{n}", to=b.name)
    with pytest.raises(barge.NoSpace):
        tx.send(numbered(0, 2 * MIB), "late", to=b.name, deadline=0.3).wait()
    with pytest.raises(barge.NoSpace):
        rx.send(numbered(0, 2 * MIB), "late", timeout=0.1)
    rx.drop("held")
    for _ in range(40):
        eventually(rx.list)
        rx.recv(rx.list()[0]["name"]).release()


def test_healthy_daemons_keep_their_link_through_bursts_of_pulls(site):
    a, b = site.linked(2, host_memory="1G", spill_dir="none", ucx_transports="tcp")
    for _ in range(3):
        drain_backlog(a, b, [f"{i:01000}" for i in range(6_000)], 2048)
    assert "peer_down" not in a.log()


def test_dropping_a_shuffle_costs_the_same_however_many_there_are(site):
    daemon = site.one()
    client, schema = daemon.connect(), pa.schema({"k": pa.int64()})

    def cost_of_drops(among):
        shuffles = [
            client.shuffle(f"{among}-{i}", schema, "k", partitions=1, maps=1) for i in range(among)
        ]
        before = loop_seconds(daemon)
        for shuffle in shuffles[:2000]:
            shuffle.drop()
        return loop_seconds(daemon) - before

    few = cost_of_drops(2000)
    assert cost_of_drops(20_000) < 3 * few


def test_full_names_in_any_number_leave_the_link_to_others(pair):
    a, b = pair
    tx, rx = a.connect(), b.connect()
    # The headers of those that wait take more than the link's whole credit of 160 MiB.
    table = barge.pack({"x": np.zeros(8)}, metadata={"padding": "x" * 400_000})
    names = [f"full/{i}" for i in range(450)]
    for name in names:
        tx.send({"x": np.ones(8)}, name, to=b.name).wait()
    waiting = [tx.send(table, name, to=b.name, max_depth=1) for name in names]
    for _ in range(100):
        tx.send(table, "free", to=b.name, keep=1, timeout=20).wait()
    assert not any(ticket.done for ticket in waiting)
    assert rx.drop(prefix="full/") == len(names)
    for ticket in waiting:
        ticket.wait()
