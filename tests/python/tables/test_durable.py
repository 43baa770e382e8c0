"""Tables that outlast a crash of their daemon."""

import contextlib
import os
import shutil
import signal
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

import barge
from support import eventually
from support.disk_faults import DiskFaults
from support.programs import ROOT
from support.service import KIB, MIB, freeze, link, number_of, numbered, take_all, thaw

# A body in the index, and a file.
SIZES = pytest.mark.parametrize("size", [KIB, MIB], ids=["small", "large"])


def crash(daemon, **settings):
    daemon.kill()
    daemon.start(**settings)
    return daemon.connect()


def versions(client, name="t"):
    return [row["version"] for row in client.list(name)]


def index_of(daemon):
    (index,) = daemon.spill_dir.glob("*/index.sqlite")
    return index


@pytest.fixture
def pair(site):
    """A sender, a receiver whose index exists, and the faults of the receiver's disk."""
    a, b = site.add(), site.add()
    faults = DiskFaults(b)
    a.start()
    b.start()
    link(a, b)
    a.connect().send(numbered(0, KIB), "first", to=b.name, durable=True).wait()
    yield a, b, faults
    faults.set("")


@pytest.mark.parametrize("to", ["a", "b"], ids=["local", "remote"])
def test_they_survive_a_kill_in_order_and_the_rest_are_counted(site, to):
    a, b = site.linked(2, test_device="yes")
    tx, node = a.connect(), {"a": a, "b": b}[to]
    sizes = [KIB, 3 * MIB, 8, 40 * KIB, KIB, MIB, 0]
    tickets = [
        tx.send(numbered(n, size), "t", to, version=10 + 2 * n, durable=n not in (2, 5))
        for n, size in enumerate(sizes)
    ]
    tx.send(numbered(9), "on a device", to, device="test:1", durable=True, ttl=600).wait()
    assert [ticket.wait().version for ticket in tickets] == list(range(10, 24, 2))
    kept = [row | {"place": "disk"} for row in node.connect().list() if row["durable"]]
    for lost in (2, 0):
        rx = crash(node)
        assert sorted(map(str, rx.list())) == sorted(map(str, kept))
        assert (rx.stats()["tables_restored_total"], rx.stats()["tables_lost_total"]) == (6, lost)
    assert node.log().count("event=lost_in_crash") == 1
    assert "lost 2 tables" in node.log()
    assert versions(rx) == [10, 12, 16, 18, 22]
    assert [number_of(rx.recv("t")) for _ in range(4)] == [0, 1, 3, 4]
    assert len(pa.table(rx.recv("t"))) == 0
    assert (str(rx.get("on a device").device), take_all(rx, "on a device")) == ("test:1", [9])
    node.await_empty()


def test_a_crash_counts_its_sends_and_shuffles_too(site):
    a, b = site.linked(2)
    tx = a.connect()
    tx.shuffle("s", numbered(0, 8), partitions=2, maps=1)
    b.kill()
    for n in range(3):
        tx.send(numbered(n), "t", to=b.name)
    stats = crash(a).stats()
    assert [stats[f"{what}_lost_total"] for what in ("tables", "sends", "shuffles")] == [0, 3, 1]
    a.restart()
    assert a.log().count("event=lost_in_crash") == 1


@SIZES
@pytest.mark.parametrize("durable", [True, False], ids=["durable", "restored"])
def test_a_table_stays_on_disk_until_it_is_taken_and_no_longer(site, size, durable):
    daemon = site.one()
    client = daemon.connect()
    for n in range(6):
        client.send(numbered(n, size), "t", durable=durable).wait()
    daemon.restart()
    client = daemon.connect()
    shared = client.get("t")
    assert number_of(client.recv("t")) == 0
    client.recv("t", ack=True).ack()
    unacknowledged = client.recv("t", ack=True)
    client.drop("t", 5)
    assert take_all(crash(daemon), "t") == [2, 3, 5]
    assert (number_of(shared), number_of(unacknowledged)) == (5, 2)
    assert crash(daemon).list() == []
    assert "table_lost" not in daemon.log()
    daemon.await_empty()


def test_saved_tables_take_their_places_among_durable_ones(site):
    daemon = site.one()
    client = daemon.connect()
    for n in range(6):
        client.send(numbered(n, KIB), "t", durable=n % 2 == 1).wait()
    daemon.restart()
    assert take_all(crash(daemon), "t") == list(range(6))


@SIZES
def test_nothing_is_visible_or_acknowledged_before_the_sync(pair, size):
    a, b, faults = pair
    tx, rx = a.connect(), b.connect()
    faults.set("hold")
    tickets = [tx.send(numbered(n, size), "t", to=b.name, durable=n == 0) for n in range(2)]
    eventually(lambda: faults.strikes)
    tx.send(numbered(7, size), "other", to=b.name).wait()
    assert rx.drop("other") == 1
    assert (rx.list("t"), [ticket.done for ticket in tickets]) == ([], [False, False])
    faults.set("")
    assert [ticket.wait().version for ticket in tickets] == [1, 2]


def test_pipelined_sends_share_their_syncs(pair):
    a, b, faults = pair
    tx, rx = a.connect(), b.connect()
    before = rx.stats()["index_syncs_total"]
    faults.set("hold")
    tickets = [tx.send(numbered(n, KIB), "t", to=b.name, durable=True) for n in range(200)]
    tx.send(numbered(0, KIB), "behind them", to=b.name).wait()
    faults.set("")
    tickets[-1].wait()
    assert rx.stats()["index_syncs_total"] - before <= 10
    assert take_all(rx, "t") == list(range(200))


@SIZES
def test_a_kill_inside_a_commit_neither_doubles_nor_leaves_doubt(pair, size):
    a, b, faults = pair
    tx = a.connect()
    faults.set("kill")
    tickets = [tx.send(numbered(n, size), "t", to=b.name, durable=True) for n in range(20)]
    assert b.process.wait(20) == -signal.SIGKILL
    faults.set("")
    b.start()
    assert [ticket.wait().version for ticket in tickets] == list(range(1, 21))
    assert take_all(b.connect(), "t") == list(range(20))


@pytest.mark.parametrize("stop", ["kill", "terminate"])
def test_a_late_retry_does_not_bring_back_a_table_that_was_taken(pair, stop):
    a, b, faults = pair
    faults.set("kill")
    ticket = a.connect().send(numbered(1, KIB), "t", to=b.name, durable=True, deadline=0.3)
    with pytest.raises(barge.PeerUnavailable, match="may hold"):
        ticket.wait()
    assert b.process.wait(20) == -signal.SIGKILL
    faults.set("")
    b.start()
    assert take_all(b.connect(), "t") == [1], "the kill came after the commit was written"
    b.connect().drop("first")
    getattr(b, stop)()
    b.start()
    assert ticket.retry().wait().version == 1
    assert b.connect().list() == []


def test_a_recv_stands_even_if_the_index_never_hears_of_it(pair):
    a, b, faults = pair
    for n in range(4):
        a.connect().send(numbered(n, KIB), "t", to=b.name, durable=True).wait()
    rx = b.connect()
    for n in range(3):
        rx.get("t", version=n + 1, copy=True)  # a read from the index would wait for the commit
    faults.set("hold")
    assert number_of(rx.recv("t")) == 0
    eventually(lambda: faults.strikes)
    assert [number_of(rx.recv("t")) for _ in range(2)] == [1, 2]
    b.kill()
    faults.set("")
    b.start()
    assert take_all(b.connect(), "t") == [3]


def test_consumers_get_each_table_once_however_their_daemon_dies(site):
    daemon = site.one()
    client = daemon.connect()
    count, got, progress = 1500, [], threading.Semaphore(0)
    for n in range(count):
        ticket = client.send(numbered(n, KIB), "t", durable=True)
    ticket.wait()

    def consume():
        while True:
            with contextlib.suppress(barge.DaemonUnavailable):
                try:
                    got.append(number_of(client.recv("t", 0)))
                    progress.release()
                except barge.Timeout:
                    if not client.list():
                        return

    with ThreadPoolExecutor() as pool:
        consumers = [pool.submit(consume) for _ in range(3)]
        for _ in range(6):
            while progress.acquire(blocking=False):
                pass
            if progress.acquire(timeout=1):
                crash(daemon)
        for consumer in consumers:
            consumer.result()
    assert sorted(got) == list(range(count))
    assert daemon.log().count("event=restored") >= 2


@SIZES
def test_a_failing_sync_refuses_the_table_and_a_crash_does_not_revive_it(pair, size):
    a, b, faults = pair
    tx = a.connect()
    faults.set("fail")
    ticket = tx.send(numbered(1, size), "t", to=b.name, durable=True)
    with pytest.raises(barge.SystemFailure, match="cannot be made durable"):
        ticket.wait()
    tx.send(numbered(2, size), "plain", to=b.name).wait()
    b.kill()
    faults.set("")
    b.start()
    assert b.connect().list("t") == []
    ticket.retry().wait()
    assert take_all(crash(b), "t") == [1]


def test_a_removal_that_cannot_be_synced_is_reported_and_tried_again(pair):
    _, b, faults = pair
    rx = b.connect()
    faults.set("fail")
    with pytest.raises(barge.SystemFailure, match="a crash could still bring them back"):
        rx.drop("first")
    before = rx.stats()["index_syncs_total"]
    faults.set("")
    eventually(lambda: rx.stats()["index_syncs_total"] > before)
    assert crash(b).list() == []


def test_keep_and_ttl_hold_across_a_crash(site):
    daemon = site.one()
    client = daemon.connect()
    for n in range(5):
        client.send(numbered(n, KIB), "t", keep=2, durable=True).wait()
    client.send(numbered(5), "brief", ttl=1, durable=True).wait()
    client = crash(daemon)
    assert versions(client) == [4, 5]
    eventually(lambda: not client.list("brief"))
    assert client.stats()["tables_expired_total"] == 1


def test_they_leave_memory_without_a_second_write_and_wait_in_it_for_a_place(site):
    daemon = site.one(host_memory="8M")
    client = daemon.connect()
    tickets = [client.send(numbered(n, 3 * MIB), "t", durable=True, max_depth=3) for n in range(7)]
    assert number_of(client.recv("t")) == 0
    assert number_of(client.recv("t")) == 1
    tickets[4].wait()
    assert client.stats()["bytes_spilled_total"] < 7 * 3.1 * MIB
    assert take_all(crash(daemon), "t") == [2, 3, 4]


def test_they_are_refused_by_name_without_a_disk_or_past_its_limit(site):
    a, b = link(site.one(spill_limit="3M"), site.one(spill_dir="none"))
    for client, to in [(a.connect(), b.name), (b.connect(), None)]:
        with pytest.raises(barge.InvalidInput, match="durable table needs a spill_dir"):
            client.send(numbered(1), "t", to, durable=True).wait()
    tx = b.connect()
    tx.send(numbered(1, 2 * MIB), "t", a.name, durable=True).wait()
    ticket = tx.send(numbered(2, 2 * MIB), "t", a.name, durable=True)
    with pytest.raises(barge.NoSpace, match="spill_limit"):
        ticket.wait()
    assert take_all(a.connect(), "t") == [1]
    ticket.retry().wait()


@pytest.mark.parametrize("size", [20 * KIB, MIB], ids=["small", "large"])
@pytest.mark.parametrize("end", ["recv", "drop"])
def test_one_that_has_just_gone_leaves_its_share_of_the_limit_to_the_next(site, size, end):
    a, b = link(site.one(), site.one(spill_limit=3 * size // 2))
    tx, rx = a.connect(), b.connect()
    tickets = [
        tx.send(numbered(n, size), "t", b.name, durable=True, max_depth=1) for n in range(20)
    ]
    for ticket in tickets:
        ticket.wait()
        assert b.stats()["spilled_bytes"] <= 3 * size // 2
        getattr(rx, end)("t")


@pytest.mark.parametrize("size", [20 * KIB, MIB], ids=["small", "large"])
def test_one_that_waits_for_a_deletion_fails_if_the_disk_does(site, size):
    daemon = site.add(spill_limit=3 * size // 2)
    faults = DiskFaults(daemon)
    daemon.start()
    client = daemon.connect()
    client.send(numbered(1, size), "t", durable=True).wait()
    faults.set("fail")
    with pytest.raises(barge.Error, match="a crash could still bring them back"):
        client.drop("t")
    ticket = client.send(numbered(2, size), "t", durable=True)
    with pytest.raises(barge.Error, match="cannot be made durable"):
        ticket.wait()
    faults.set("")
    ticket.retry().wait()
    assert take_all(crash(daemon), "t") == [2]


def test_they_outlast_a_daemon_whose_starter_has_gone(site):
    lifeline = os.pipe()
    daemon = site.add(exit_with_fd=lifeline[0])
    daemon.lifeline = lifeline[0]
    daemon.start()
    daemon.connect().send(numbered(1), "t").wait()
    daemon.connect().send(numbered(2), "t", durable=True).wait()
    os.close(lifeline[1])
    assert daemon.process.wait(20) == 0
    os.close(lifeline[0])
    daemon.lifeline = site.lifeline[0]
    daemon.start(exit_with_fd=site.lifeline[0])
    assert take_all(daemon.connect(), "t") == [2]


def test_a_damaged_small_table_is_one_loss(site):
    daemon = site.one()
    for n in range(3):
        daemon.connect().send(numbered(n, KIB), "t", durable=True).wait()
    assert daemon.terminate() == 0
    index = index_of(daemon)
    assert {path.stat().st_mode & 0o077 for path in index.parent.iterdir()} == {0}
    whole, word = index.read_bytes(), numbered(1, KIB)["x"][5].tobytes()
    assert whole.count(word) == 1
    index.write_bytes(whole.replace(word, bytes(8)))
    daemon.start()
    client = daemon.connect()
    assert number_of(client.recv("t")) == 0
    with pytest.raises(barge.DataLost, match=r"version 2 of .t. is lost.*checksum"):
        client.recv("t")
    assert take_all(client, "t") == [2]


def edit_a_record(index):
    with contextlib.closing(sqlite3.connect(index)) as database, database:
        database.execute("UPDATE entries SET record = zeroblob(length(record))")


def overwrite(path, at):
    with path.open("r+b") as file:
        file.seek(at)
        file.write(b"\xff" * 64)


INDEX_DAMAGE = {
    "header": lambda index: overwrite(index, 0),
    "page": lambda index: overwrite(index, 2 * 4096),
    "record": edit_a_record,
    "emptied": lambda index: os.truncate(index, 0),
    "cut": lambda index: os.truncate(index, 8192),
    "deleted": os.unlink,
    "all emptied": lambda index: [os.truncate(p, 0) for p in (index, index.with_name("marks"))],
    "log": lambda index: overwrite(index.with_name("index.sqlite-wal"), 5000),
}


@pytest.mark.parametrize("damage", INDEX_DAMAGE)
def test_a_damaged_index_stops_the_start_and_deletes_nothing(site, damage):
    daemon = site.one()
    for n in range(3):
        daemon.connect().send(numbered(n), "t", durable=True).wait()
    daemon.kill() if damage == "log" else daemon.terminate()
    index, files = index_of(daemon), daemon.spill_files()
    sound = {path: path.read_bytes() for path in index.parent.glob("index*")}
    INDEX_DAMAGE[damage](index)
    for _ in range(2):
        daemon.spawn()
        assert daemon.process.wait(20) == 1
    assert daemon.log().count("to start without them") == 2
    assert daemon.spill_files() == files
    for path, content in sound.items():
        path.write_bytes(content)
    daemon.start()
    assert take_all(daemon.connect(), "t") == [0, 1, 2]


def test_tables_saved_in_format_2_are_restored(site):
    daemon = site.add(name="fixture")
    shutil.copytree(ROOT / "tests/fixtures/saved-v2", daemon.spill_dir)
    daemon.start()
    client = daemon.connect()
    listed = [(row["name"], row["version"], row["sender"], row["durable"]) for row in client.list()]
    assert listed == [("trips", 40, "origin", True), ("née", 1, "fixture", False)]
    assert pa.table(client.recv("trips")).to_pydict() == {"fare": [7.5, None], "city": ["Oslo", ""]}
    assert number_of(client.recv("née")) == 5


def test_a_migration_that_is_cut_short_doubles_nothing(site):
    daemon = site.add(name="fixture")
    shutil.copytree(ROOT / "tests/fixtures/saved-v1", daemon.spill_dir)
    (old,) = daemon.spill_dir.glob("*/saved.index")
    content = old.read_bytes()
    daemon.start()
    before = daemon.connect().list()
    daemon.kill()
    assert not old.exists()
    old.write_bytes(content)
    daemon.start()
    assert (len(before), daemon.connect().list()) == (2, before)


@contextlib.contextmanager
def mounted(image, folder):
    """The command prefix under which a daemon sees the image's file system at `folder`."""
    script = 'mount -o loop "$0" "$1" && echo mounted && exec cat'
    command = ["unshare", "--mount", "sh", "-c", script, image, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper:
        if not keeper.stdout.readline():
            pytest.skip("a loop device cannot be mounted here")
        yield ["nsenter", f"--mount=/proc/{keeper.pid}/ns/mnt"]


def test_a_power_cut(site):
    """A copy of a mounted file system's device has only what the kernel has written to it."""
    if not shutil.which("mkfs.ext4"):
        pytest.skip("mkfs.ext4 is not installed")
    disk, cut, folder = (site.folder / name for name in ("disk", "cut", "mounted"))
    folder.mkdir()
    subprocess.run(["mkfs.ext4", "-q", disk, "48M"], check=True, capture_output=True)
    with mounted(disk, folder) as prefix:
        daemon = site.one(name="a", spill_dir=folder / "a/b", prefix=prefix, host_memory="4M")
        client = daemon.connect()
        for n in range(12):
            ticket = client.send(numbered(n, MIB if n % 2 else KIB), "t", durable=True)
        ticket.wait()
        assert [number_of(client.recv("t")) for _ in range(3)] == [0, 1, 2]
        freeze(daemon.pid)
        shutil.copy(disk, cut)
        thaw(daemon.pid)
        daemon.kill()
    with mounted(cut, folder) as prefix:
        daemon = site.one(name="a", spill_dir=folder / "a/b", prefix=prefix)
        assert take_all(daemon.connect(), "t") == list(range(3, 12))
        assert daemon.terminate() == 0
