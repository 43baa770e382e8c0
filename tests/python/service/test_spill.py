"""Caps hold, and tables come back from wherever they spilled."""

import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import barge
from support import assert_same, eventually
from support.service import IS_SANITIZED, KIB, MIB, number_of, numbered, status_bytes, take_all


def places(client, name):
    return [row["place"] for row in client.list(name)]


def fill(client, name, count, **options):
    """With so many tables of 4 MiB, there must be no room for another."""
    for n in range(count):
        client.send(numbered(n, 4 * MIB), name, **options)
    with pytest.raises(barge.NoSpace):
        client.send(numbered(count, 4 * MIB), name, timeout=0.1, **options)


def test_640_mib_cross_a_64_mib_cap(site):
    a, b = site.linked(2, host_memory="64M")
    tx, rx = a.connect(), b.connect()
    tickets = [tx.send(numbered(n, 16 * MIB), "t", to=b.name) for n in range(40)]
    for ticket in tickets:
        ticket.wait()
    assert rx.stats()["spilled_bytes"] >= (640 - 64) * MIB
    assert take_all(rx, "t") == list(range(40))
    for daemon in (a, b):
        if not IS_SANITIZED:
            assert status_bytes(daemon.pid, "VmHWM") < (64 + 96) * MIB
        daemon.await_empty()


def test_tables_move_from_the_gpu_to_the_host_to_disk_and_back(site):
    daemon = site.one(test_device="yes", gpu_memory="8M", host_memory="8M")
    client = daemon.connect()
    for n in range(8):
        client.send(numbered(n, 4 * MIB), "t", device="test:0")
    assert sorted(places(client, "t")) == ["disk"] * 4 + ["host"] * 2 + ["memory"] * 2
    for path in daemon.spill_files():
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700
    for n in range(8):
        table = client.recv("t")
        assert (str(table.device), number_of(table)) == ("test:0", n)
        stats = client.stats()
        assert max(stats["gpu_bytes_reserved"], stats["host_bytes_reserved"]) <= 8 * MIB
    del table
    daemon.await_empty()


def test_idle_slabs_go_back_although_a_client_had_them_mapped(site):
    daemon = site.one(test_device="yes", idle_release="50ms")
    client = daemon.connect()
    for device in ("cpu", "test:0"):
        client.send(numbered(1), "t", device=device)
        assert number_of(client.recv("t")) == 1
    keys = ["gpu_bytes_reserved", "host_bytes_reserved"]
    eventually(lambda: not any(map(daemon.stats().get, keys)))


def test_a_leased_table_stays_where_it_is(site):
    client = site.one(host_memory="8M").connect()
    client.send(numbered(99, 2 * MIB), "held")
    held = client.get("held")
    for n in range(12):
        client.send(numbered(n, 2 * MIB), "t")
    assert (places(client, "held"), number_of(held)) == (["memory"], 99)


@pytest.mark.parametrize("how", [{}, {"ack": True}, {"timeout": 0}], ids=str)
def test_a_daemon_with_memory_and_disk_both_full_can_be_emptied(site, how):
    daemon = site.one(host_memory="8M", spill_limit="9M")
    client = daemon.connect()
    fill(client, "t", 4)
    assert places(client, "t") == ["disk", "disk", "memory", "memory"]
    assert client.stats()["spilled_bytes"] <= 9 * MIB
    assert number_of(client.get("t", 5, version=1)) == 0
    for n in range(4):
        table = client.recv("t", **{"timeout": 5} | how)
        assert (number_of(table), table.version) == (n, n + 1)
        if "ack" in how:
            del table
            table = client.recv("t", 5, ack=True)
            assert number_of(table) == n
            table.ack()
        else:
            np.from_dlpack(table["x"])[:] = 0
    del table
    daemon.await_empty()


def test_a_full_gpu_with_a_full_host_can_be_emptied(site):
    daemon = site.one(test_device="yes", gpu_memory="8M", host_memory="8M", spill_dir="none")
    client = daemon.connect()
    fill(client, "t", 4, device="test:0")
    for n in range(4):
        table = client.recv("t", 5)
        assert (str(table.device), number_of(table)) == ("test:0", n)
    del table
    daemon.await_empty()


def test_a_full_daemon_serves_parts_of_a_table(site):
    client = site.one(host_memory="2M", spill_dir="none").connect()
    rows = 120_000
    table = pa.table({"a": np.arange(rows), "b": np.arange(rows) * 0.5})
    client.send(table, "t")
    part = client.get("t", 5, rows=(10, rows), columns=["b"])
    assert_same(pa.table(part), table.select(["b"]).slice(10))
    with pytest.raises(barge.InvalidInput, match="nothing"):
        client.recv("t", 5, rows=(10, rows), columns=["nothing"])
    assert_same(pa.table(client.recv("t", 5, rows=(10, rows))), table.slice(10))
    assert client.list() == []


def test_a_reader_that_holds_all_the_memory_stops_no_other_reader(site):
    daemon = site.one(host_memory="8M")
    client, slow = daemon.connect(), daemon.connect()
    client.send(numbered(1, 4 * MIB), "quick")
    held = []
    for n in (2, 3):
        slow.send(numbered(n, 4 * MIB), "slow")
        held.append(slow.recv("slow"))
    assert number_of(client.recv("quick", 5)) == 1
    assert [number_of(table) for table in held] == [2, 3]


def test_a_table_too_large_for_the_disk_does_not_keep_smaller_ones_from_it(site):
    client = site.one(host_memory="24M", spill_limit="10M").connect()
    client.send(numbered(0, 20 * MIB), "t")
    for n in range(1, 6):
        client.send(numbered(n, 2 * MIB), "t", timeout=5)
    assert take_all(client, "t") == list(range(6))


@pytest.mark.parametrize(
    ("spill_dir", "sizes"),
    [({}, [40 * MIB, 3 * KIB, 5 * MIB]), ({"spill_dir": "none"}, [12 * MIB, 3 * KIB, 5 * MIB])],
    ids=["spilling", "not spilling"],
)
def test_two_full_daemons_send_to_each_other(site, spill_dir, sizes):
    a, b = site.linked(2, host_memory="64M", **spill_dir)
    count = 24

    def produce(here, there):
        client = here.connect()
        tables = (numbered(n, sizes[n % len(sizes)]) for n in range(count))
        for ticket in [client.send(table, "t", to=there.name, timeout=30) for table in tables]:
            ticket.wait()

    def consume(here):
        client = here.connect()
        return [number_of(client.recv("t", 30)) for _ in range(count)]

    with ThreadPoolExecutor(4) as pool:
        producers = [pool.submit(produce, *pair) for pair in [(a, b), (b, a)]]
        if not spill_dir:
            for producer in producers:
                producer.result()
        assert list(pool.map(consume, [a, b])) == [list(range(count))] * 2
        for producer in producers:
            producer.result()
    a.await_empty()
    b.await_empty()


@pytest.mark.parametrize("is_remote", [False, True])
def test_rows_of_a_spilled_table_are_read_without_the_rest(site, is_remote):
    a, b = site.linked(2, host_memory="16M")
    client = a.connect()
    for n in range(2):
        client.send(numbered(n, 12 * MIB), "t")
    assert places(client, "t") == ["disk", "memory"]

    def bytes_read():
        return int(Path(f"/proc/{a.pid}/io").read_text().split()[1])

    before = bytes_read()
    asker = b.connect() if is_remote else client
    part = asker.get("t", version=1, rows=slice(1000, 1100), source=a.name)
    assert np.from_dlpack(part["x"]).tolist() == list(range(1000, 1100))
    assert bytes_read() - before < MIB
    assert places(client, "t") == ["disk", "memory"]
