"""Stopping, saving, restoring and draining."""

import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pytest

import barge
from support import assert_same, eventually
from support.programs import ROOT
from support.service import KIB, MIB, freeze, number_of, numbered, take_all, thaw


def test_tables_come_back_with_their_versions_senders_and_devices(site):
    a, b = site.linked(2, host_memory="8M", test_device="yes")
    tx, rx = a.connect(), b.connect()
    odd = "../\n\x1b[2J é"
    empty = pa.table({"s": pa.array([], pa.string())})
    for n in range(6):
        tx.send(numbered(n, 3 * MIB), "t", to=b.name).wait()
    rx.send(numbered(7), odd, device="test:1")
    rx.send(empty, "empty")
    assert number_of(rx.recv("t")) == 0
    unacknowledged = rx.recv("t", ack=True)
    before = [row | {"place": "disk", "leases": 0} for row in rx.list()]
    for _ in range(2):
        b.restart()
        rx = b.connect()
        assert rx.list() == before
    assert number_of(unacknowledged) == 1
    assert tx.send(numbered(6), "t", to=b.name).wait().version == 7
    assert take_all(rx, "t") == [1, 2, 3, 4, 5, 6]
    assert (str(rx.get(odd).device), take_all(rx, odd)) == ("test:1", [7])
    assert_same(pa.table(rx.recv("empty")), empty)
    b.await_empty()
    assert b.terminate() == 0
    assert list(b.spill_dir.iterdir()) == []


def test_the_default_folder_stays_only_while_it_holds_tables(site):
    daemon = site.one(spill_dir="auto")
    daemon.connect().send(numbered(1), "t")
    daemon.restart()
    folder = Path(re.search(r"tables from (.*)/", daemon.log())[1])
    assert folder.is_dir()
    assert take_all(daemon.connect(), "t") == [1]
    assert daemon.terminate() == 0
    assert not folder.exists()


def test_tables_saved_by_version_1_are_restored(site):
    daemon = site.add(name="fixture")
    shutil.copytree(ROOT / "tests/fixtures/saved-v1", daemon.spill_dir)
    daemon.start()
    client = daemon.connect()
    listed = [(row["name"], row["version"], row["sender"], row["device"]) for row in client.list()]
    assert listed == [("trips", 2, "origin", "cpu"), ("née", 1, "fixture", "cpu")]
    assert pa.table(client.recv("trips")).to_pydict() == {"fare": [7.5, None], "city": ["Oslo", ""]}
    assert number_of(client.recv("née")) == 5


def test_tables_larger_than_a_new_cap_can_still_be_received(site):
    daemon = site.one(host_memory="64M")
    daemon.connect().send(numbered(1, 10 * MIB), "t")
    daemon.restart(host_memory="4M")
    assert take_all(daemon.connect(), "t") == [1]


def test_a_kill_loses_tables_that_only_spilled_and_the_next_start_says_so(site):
    daemon = site.one(host_memory="4M")
    for n in range(4):
        daemon.connect().send(numbered(n, 2 * MIB), "t")
    daemon.kill()
    files = len(daemon.spill_files())
    daemon.start()
    assert files and re.search(f"lost 4 tables .*; {files} spill files are deleted", daemon.log())
    assert "event=stale_socket" in daemon.log()
    daemon.await_empty()


def test_a_kill_while_saving_loses_no_table_silently(site):
    daemon = site.one(host_memory="256M")
    client = daemon.connect()
    count = 3000
    for n in range(count):
        client.send(numbered(n, 40 * KIB), "t")
    (folder,) = daemon.spill_dir.iterdir()
    daemon.process.terminate()
    while not (folder / "2.spill").exists():
        assert daemon.process.poll() in (None, 0)
    daemon.kill()
    written = len(daemon.spill_files())
    daemon.start()
    client = daemon.connect()
    kinds = [row["kind"] != "damaged" for row in client.list()]
    assert kinds == [True] * written + [False] * (count - written)
    assert number_of(client.recv("t")) == 0


def test_no_number_of_signals_cuts_the_saving_short(site):
    daemon = site.one()
    for n in range(6):
        daemon.connect().send(numbered(n), "t")
        while daemon.process.poll() is None:
            daemon.process.send_signal([signal.SIGTERM, signal.SIGINT, signal.SIGHUP][n % 3])
            daemon.process.terminate()
        assert daemon.process.returncode == 0
        daemon.start()
    assert take_all(daemon.connect(), "t") == list(range(6))


def test_a_damaged_index_of_format_1_stops_the_start_and_deletes_nothing(site):
    daemon = site.add(name="fixture")
    shutil.copytree(ROOT / "tests/fixtures/saved-v1", daemon.spill_dir)
    (index,) = daemon.spill_dir.glob("*/saved.index")
    whole = index.read_bytes()
    index.write_bytes(whole[:-1] + b"?")
    daemon.spawn()
    assert daemon.process.wait(20) == 1
    assert "to start without them" in daemon.log()
    index.write_bytes(whole)
    daemon.start()
    assert take_all(daemon.connect(), "née") == [5]


def test_sigterm_waits_for_deliveries_under_way(site):
    a, b = site.linked(2)
    freeze(b.pid)
    tx = a.connect()
    tickets = [tx.send(numbered(n), "t", to=b.name) for n in range(5)]
    a.process.terminate()
    eventually(lambda: tx.stats()["state"] == "draining")
    with pytest.raises(barge.DaemonUnavailable, match="draining"):
        tx.send(numbered(9), "t", to=b.name)
    thaw(b.pid)
    assert a.process.wait(20) == 0
    assert [ticket.wait().version for ticket in tickets] == [1, 2, 3, 4, 5]
    assert take_all(b.connect(), "t") == list(range(5))


def test_a_drain_that_is_cut_short_fails_its_tickets(site):
    a, b = site.linked(2, drain_timeout="100ms")
    b.kill()
    ticket = a.connect().send(numbered(1), "t", to=b.name)
    assert a.terminate() == 0
    assert "event=drain_cut_short" in a.log()
    with pytest.raises(barge.DaemonUnavailable):
        ticket.wait()


def test_a_drained_daemon_leaves_tables_with_their_senders_until_it_is_back(site):
    a, b = site.linked(2)
    tx, rx = a.connect(), b.connect()
    tx.send(numbered(0), "t", to=b.name).wait()
    rx.drain()
    tickets = [tx.send(numbered(n, size), "t", to=b.name) for n, size in [(1, KIB), (2, MIB)]]

    def is_refused_by_b():
        with pytest.raises(barge.Error) as refusal:
            tx.send(numbered(9, KIB), "later", to=b.name, timeout=0.1).wait()
        return "is draining" in str(refusal.value)

    # Only b can give that reason, and it reads its link in order, so it has seen the tables above.
    eventually(is_refused_by_b)
    assert [ticket.done for ticket in tickets] == [False, False]
    assert take_all(rx, "t") == [0]
    b.restart()
    for ticket in tickets:
        ticket.wait()
    assert take_all(b.connect(), "t") == [1, 2]


def test_two_daemons_that_drain_at_once_deliver_to_each_other(site):
    a, b = site.linked(2, host_memory="16M")
    b.connect().drain()
    for n in range(6):
        a.connect().send(numbered(n, 2 * MIB), "t", to=b.name)
    freeze(a.pid)
    b.connect().resume()
    for n in range(6):
        b.connect().send(numbered(n, 2 * MIB), "t", to=a.name)
    with ThreadPoolExecutor(1) as pool:
        draining = pool.submit(b.connect().drain, 20)
        a.process.terminate()
        thaw(a.pid)
        assert a.process.wait(20) == 0
        a.start()
        draining.result()
    assert [take_all(each.connect(), "t") for each in (a, b)] == [list(range(6))] * 2


def test_a_second_daemon_says_who_holds_the_socket_or_the_port(site):
    first = site.one()
    first.connect().send(numbered(1), "t")
    for clash in ("socket", "listen"):
        second = site.add(**{clash: first.settings[clash]})
        second.spawn()
        assert second.process.wait(20) == 1
        assert f"process {first.pid}" in second.log()
    assert take_all(first.connect(), "t") == [1]


@pytest.mark.parametrize("end", ["kill", "terminate"])
def test_a_remote_get_asks_the_next_life_of_its_peer(site, end):
    a, b = site.linked(2)
    client = a.connect()
    with ThreadPoolExecutor() as pool:
        freeze(b.pid)
        got = pool.submit(client.get, "t", 60, source=b.name)
        eventually(lambda: client.peers()[0]["waiting"] == 1)
        thaw(b.pid)
        eventually(lambda: client.peers()[0]["waiting"] == 0)
        getattr(b, end)()
        b.start()
        b.connect().send(numbered(1), "t")
        assert number_of(got.result()) == 1


FIRST_CALLS = {
    "stats": lambda client: client.stats(),
    "list": lambda client: client.list(),
    "get": lambda client: client.get("t"),
    "recv": lambda client: client.recv("t"),
    "send": lambda client: client.send(numbered(2, KIB), "t").wait(),
    "large send": lambda client: client.send(numbered(3), "t", to="b").wait(),
    "shuffle": lambda client: client.shuffle("s", numbered(0, 8), partitions=1, maps=1),
}


def test_the_first_call_of_a_client_that_was_idle_through_a_restart_works(site):
    a, _ = site.linked(2)
    clients = {name: a.connect() for name in FIRST_CALLS}
    ticket = clients["stats"].send(numbered(1), "t")
    a.restart()
    for name, call in FIRST_CALLS.items():
        call(clients[name])
    assert ticket.wait().version == 1, "the news that the old daemon left unread still counts"
    assert take_all(a.connect(), "t") == [2]
