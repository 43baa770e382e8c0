"""Many clients, many rounds, and descriptors that run out."""

import contextlib
import os
import resource
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import barge
from support import eventually
from support.service import (
    IS_SANITIZED,
    KIB,
    MIB,
    cpu_seconds,
    descriptors,
    forked,
    number_of,
    numbered,
    status_bytes,
    take_all,
)


@pytest.fixture
def many_descriptors():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= before[1] < 4096:
        pytest.skip("RLIMIT_NOFILE is too low")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(before[0], 4096), before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_a_thousand_clients_are_served_at_once(site, many_descriptors):
    daemon = site.one(host_memory="128M")
    idle = descriptors(daemon.pid)
    clients = [daemon.connect() for _ in range(1000)]
    assert daemon.stats()["clients"] == 1001
    for n, client in enumerate(clients):
        client.send(numbered(n, 64 * KIB), "t")
    with ThreadPoolExecutor(16) as pool:
        tables = list(pool.map(lambda client: client.recv("t", 20), clients))
    assert sorted(map(number_of, tables)) == list(range(1000))
    del clients, client, tables
    daemon.await_empty()
    slabs = 8
    eventually(lambda: descriptors(daemon.pid) <= idle + slabs)


def test_one_client_too_many_is_told_which_setting_to_raise(site):
    daemon = site.one(max_clients=2)
    eventually(lambda: daemon.stats()["clients"] == 1)
    clients = [daemon.connect(), daemon.connect()]
    with pytest.raises(barge.DaemonUnavailable, match="max_clients"):
        daemon.connect()
    assert clients[0].stats()["clients"] == 2


def test_a_thousand_rounds_of_connect_send_and_exit_leave_nothing(site):
    a, b = site.linked(2, idle_release="20ms")
    watchers = [a.connect(), b.connect()]

    def rounds(count):
        for n in range(count):
            data = numbered(n, [KIB, 100 * KIB][n % 2])
            # Most leave by closing the client, and some by dying with it open.
            if n % 25:
                a.connect().send(data, "t", to=b.name, keep=1)
                continue
            with forked(
                lambda data=data: die(a.connect().send(data, "t", b.name, keep=1))
            ) as child:
                child.join()
        eventually(lambda: not watchers[0].stats()["sends_pending"])
        watchers[1].drop("t")
        for watcher in watchers:
            eventually(
                lambda w=watcher: (w.stats()["host_bytes_reserved"], w.stats()["clients"]) == (0, 1)
            )
        return [(descriptors(each.pid), status_bytes(each.pid, "RssAnon")) for each in (a, b)]

    def die(_ticket):
        os._exit(0)

    before, after = rounds(100), rounds(1000)
    assert watchers[1].stats()["tables_received_total"] == 1100
    for (fds_before, memory_before), (fds_after, memory_after) in zip(before, after, strict=True):
        assert fds_after == fds_before
        if not IS_SANITIZED:
            assert memory_after < memory_before + 2 * MIB


@pytest.mark.parametrize("spare", [0, 1, 2, 4, 7, 10, 44])
@pytest.mark.parametrize("starved", ["sender", "receiver"])
def test_a_daemon_short_of_descriptors_fails_cleanly_and_recovers(site, starved, spare):
    a, b = site.linked(2, host_memory="8M")
    tx, rx = a.connect(), b.connect()
    victim = a if starved == "sender" else b
    victim.limit(resource.RLIMIT_NOFILE, descriptors(victim.pid) + spare)
    tickets = {}
    for n in range(3):
        try:
            tickets[n] = tx.send(numbered(n, 3 * MIB), "t", to=b.name, timeout=0.1)
        except barge.Error as error:
            assert (
                "descriptors" in str(error) or "open files" in str(error) or "no room" in str(error)
            )
    eventually(lambda: all(ticket.done for ticket in tickets.values()))
    victim.limit(resource.RLIMIT_NOFILE, None)
    for ticket in tickets.values():
        try:
            ticket.wait()
        except barge.Error:
            ticket.retry(30).wait()
    tx.send(numbered(9), "t", to=b.name).wait()
    assert sorted(take_all(rx, "t")) == [*tickets, 9]


def test_a_daemon_without_descriptors_says_so_and_does_not_spin(site):
    daemon = site.one(metrics="127.0.0.1:0")
    client = daemon.connect()
    ports = [client.stats()[key].rpartition(":")[2] for key in ("listen", "metrics")]
    eventually(lambda: client.stats()["clients"] == 1)
    daemon.limit(resource.RLIMIT_NOFILE, 3)
    with contextlib.ExitStack() as stack:
        for port in ports:
            stack.enter_context(socket.create_connection(("127.0.0.1", int(port))))
        before = cpu_seconds(daemon.pid)
        time.sleep(0.5)
        assert cpu_seconds(daemon.pid) - before < 0.1
    daemon.limit(resource.RLIMIT_NOFILE, descriptors(daemon.pid))
    clients = []
    with pytest.raises(barge.DaemonUnavailable, match="RLIMIT_NOFILE"):
        for _ in range(10):
            clients.append(daemon.connect())
    daemon.limit(resource.RLIMIT_NOFILE, None)
    assert daemon.stats()["state"] == "serving"


def test_clients_cannot_take_the_descriptors_that_tables_need(site):
    a, b = site.linked(2, host_memory="8M")
    a.limit(resource.RLIMIT_NOFILE, 100)
    clients = []
    with pytest.raises(barge.DaemonUnavailable, match="RLIMIT_NOFILE"):
        for _ in range(50):
            clients.append(a.connect())
    for n in range(4):
        clients[0].send(numbered(n, 3 * MIB), "t", to=[a.name, b.name]).wait()
    assert take_all(clients[1], "t") == take_all(b.connect(), "t") == [0, 1, 2, 3]


def test_a_client_without_descriptors_loses_no_table(site):
    daemon = site.one()
    daemon.connect().send(numbered(1), "t")

    def receive():
        client = daemon.connect()
        before = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, before[1]))
        with pytest.raises(barge.Error, match="RLIMIT_NOFILE"):
            client.recv("t")
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
        assert number_of(client.recv("t")) == 1

    with forked(receive) as child:
        child.join(20)
    assert child.exitcode == 0


def test_a_write_that_the_kernel_refuses_is_no_hang(site):
    """A user may have only so many descriptors on their way through sockets."""
    site.folder.chmod(0o755)
    daemon = site.one(socket_mode="0666")

    def connect_with_too_many_in_flight():
        with contextlib.suppress(OSError):
            os.setuid(54323)
        limit = descriptors(os.getpid()) + 50
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
        ends = socket.socketpair()
        with contextlib.suppress(OSError):
            while limit > 0:
                limit -= 200
                socket.send_fds(ends[0], [b"x"], [0] * 201)
        with contextlib.suppress(barge.DaemonUnavailable):
            barge.connect(daemon.socket, None)

    with forked(connect_with_too_many_in_flight) as child:
        child.join(5)
    assert child.exitcode == 0
