"""A disk that fills up, and spill files that are damaged."""

import os
import resource
import subprocess
from pathlib import Path

import pytest

import barge
from support import eventually
from support.service import MIB, freeze, number_of, numbered, take_all, thaw


def flip_a_bit(path, at=MIB):
    with path.open("r+b") as file:
        byte = os.pread(file.fileno(), 1, at)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1]), at)


DAMAGE = {
    "data": flip_a_bit,
    "header": lambda path: flip_a_bit(path, 70),
    "magic": lambda path: flip_a_bit(path, 0),
    "cut": lambda path: os.truncate(path, MIB),
    "deleted": Path.unlink,
    "swapped": lambda path: path.write_bytes(path.with_stem("2").read_bytes()),
}


def outcomes(client, name, **options):
    """As take_all, with None for each table that is lost."""
    found = []
    for _ in client.list(name):
        try:
            found.append(number_of(client.recv(name, 20, **options)))
        except barge.DataLost:
            found.append(None)
    return found


@pytest.fixture
def small_disk(site):
    """A folder on a file system of 9 MiB, and the command prefix under which a daemon sees it."""
    folder = site.folder / "disk"
    folder.mkdir()
    script = 'mount -t tmpfs -o size=9m,mode=700 none "$0" && echo mounted && exec cat'
    command = ["unshare", "--mount", "sh", "-c", script, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper:
        if not keeper.stdout.readline():
            pytest.skip("a file system cannot be mounted here")
        seen_from_here = Path(f"/proc/{keeper.pid}/root{folder}")
        yield folder, ["nsenter", f"--mount=/proc/{keeper.pid}/ns/mnt"], seen_from_here


def use_up(folder):
    with pytest.raises(OSError, match="No space"):
        (folder / "ballast").write_bytes(bytes(10 * MIB))


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_one_loss(site, damage):
    daemon = site.one(host_memory="8M")
    client = daemon.connect()
    for n in range(5):
        client.send(numbered(n, 4 * MIB), "t")
    DAMAGE[damage](daemon.spill_files()[0])
    with pytest.raises(barge.DataLost, match=r"version 1 of .t."):
        client.get("t", version=1)
    assert outcomes(client, "t") == [None, 1, 2, 3, 4]
    daemon.await_empty()


def test_a_damaged_file_is_one_loss_on_a_full_daemon(site):
    daemon = site.one(host_memory="8M", spill_limit="9M")
    client = daemon.connect()
    for n in range(4):
        client.send(numbered(n, 4 * MIB), "t")
    flip_a_bit(daemon.spill_files()[0], 3 * MIB)
    assert outcomes(client, "t") == [None, 1, 2, 3]
    daemon.await_empty()


def test_a_damaged_file_is_never_sent(site):
    a, b = site.linked(2, host_memory="16M")
    tx = a.connect()
    freeze(b.pid)
    tickets = [tx.send(numbered(n, 4 * MIB), "t", to=b.name) for n in range(4)]
    flip_a_bit(a.spill_files()[0], 3 * MIB)
    thaw(b.pid)
    with pytest.raises(barge.DataLost, match="checksum"):
        tickets[0].wait()
    for ticket in tickets[1:]:
        ticket.wait()
    assert take_all(b.connect(), "t") == [1, 2, 3]


def test_a_full_disk_refuses_senders_and_loses_nothing(site, small_disk):
    folder, prefix, _ = small_disk
    daemon = site.one(host_memory="8M", spill_dir=folder, prefix=prefix)
    client = daemon.connect()
    for n in range(4):
        client.send(numbered(n, 4 * MIB), "t")
    with pytest.raises(barge.NoSpace, match=r"No space left.*host_memory"):
        client.send(numbered(4, 4 * MIB), "t", timeout=0.5)
    assert daemon.log().count("event=spill_failed") == 1
    assert number_of(client.recv("t", 5)) == 0
    client.send(numbered(4, 4 * MIB), "t")
    assert take_all(client, "t") == [1, 2, 3, 4]


def test_a_stop_on_a_full_disk_reports_each_table_that_it_lost(site, small_disk):
    folder, prefix, seen_from_here = small_disk
    daemon = site.one(host_memory="8M", spill_dir=folder, prefix=prefix)
    client = daemon.connect()
    for n in range(4):
        client.send(numbered(n, 4 * MIB), "t")
    use_up(seen_from_here)
    assert daemon.terminate() == 1
    assert "2 of 4 tables could not be saved" in daemon.log()
    daemon.start()
    assert outcomes(daemon.connect(), "t") == [0, 1, None, None]


def test_spilling_goes_on_once_writes_work_again(site):
    daemon = site.one(host_memory="8M")
    client = daemon.connect()
    for n in range(4):
        client.send(numbered(n, 2 * MIB), "t")
    daemon.limit(resource.RLIMIT_FSIZE, MIB)
    with pytest.raises(barge.NoSpace, match="spilling fails"):
        client.send(numbered(4, 2 * MIB), "t", timeout=0.3)
    eventually(lambda: client.stats()["spilled_bytes"] == 0)
    daemon.limit(resource.RLIMIT_FSIZE, None)
    client.send(numbered(4, 2 * MIB), "t")
    assert take_all(client, "t") == list(range(5))
