"""Many small tables from one client, which travel to its daemon through a ring."""

import contextlib
import itertools
import multiprocessing
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import barge
from support import eventually
from support.service import KIB, forked, freeze, numbered, take_all, thaw


def rings(pid):
    return Path(f"/proc/{pid}/maps").read_text().count("barge-ring")


def streaming_client(node, peer):
    """A client that has its ring, and fresh credit."""
    client = node.connect()
    for _ in range(500):
        client.send(numbered(0, 8), "warm-up", peer.name, keep=1)
    client.send(numbered(0, 64 * KIB), "warm-up", peer.name, keep=1).wait()
    return client


def test_tables_of_mixed_sizes_keep_their_order(site):
    a, b = site.linked(2)
    sizes = random.Random(1).choices(
        [8, 1000, 4 * KIB, 31 * KIB, 40 * KIB], [9, 9, 9, 9, 1], k=3000
    )
    with a.connect() as client:
        for number, size in enumerate(sizes):
            client.send(numbered(number, size), "t", b.name)
        assert rings(a.pid) == 1
    eventually(lambda: len(b.connect().list("t")) == len(sizes))
    assert take_all(b.connect(), "t") == list(range(len(sizes)))
    eventually(lambda: rings(a.pid) == 0)


def test_each_thread_keeps_its_order(site):
    a, b = site.linked(2)
    client = a.connect()

    def stream(name):
        tickets = [client.send(numbered(number, 4 * KIB), name, b.name) for number in range(1000)]
        return [ticket.wait().version for ticket in tickets]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(stream, "wxyz")) == [list(range(1, 1001))] * 4
    for name in "wxyz":
        assert take_all(b.connect(), name) == list(range(1000))


def test_tables_in_the_ring_outlive_their_producer(site):
    a, b = site.linked(2)
    sent = multiprocessing.RawValue("q")

    def produce(name):
        client = streaming_client(a, b)
        freeze(a.pid)
        # Once the ring is full, or the credit has lapsed, a send waits and times out.
        with contextlib.suppress(barge.Timeout):
            while True:
                client.send(numbered(sent.value, 4 * KIB), name, b.name, timeout=0.5)
                sent.value += 1
        os.kill(os.getpid(), signal.SIGKILL)

    # On a busy machine the credit may lapse before the first send. That attempt shows nothing.
    for name in map(str, itertools.count()):
        with forked(produce, name) as child:
            child.join()
        assert child.exitcode == -signal.SIGKILL
        assert rings(a.pid) == 1
        assert b.connect().list(name) == []
        thaw(a.pid)
        eventually(lambda: a.stats()["clients"] == 1 and not a.stats()["sends_pending"])
        if sent.value:
            break
    # The send that timed out may or may not have gone.
    assert take_all(b.connect(), name) in (list(range(sent.value)), list(range(sent.value + 1)))


def test_a_daemon_that_stops_delivers_exactly_the_sends_that_returned(site):
    a, b = site.linked(2)
    client, sent = streaming_client(a, b), 0
    with pytest.raises(barge.DaemonUnavailable) as refusal:
        while True:
            client.send(numbered(sent, KIB), "t", b.name)
            sent += 1
            if sent == 300:
                os.kill(a.pid, signal.SIGTERM)
    eventually(lambda: a.process.poll() is not None)
    in_doubt = "may or may not" in str(refusal.value)
    assert take_all(b.connect(), "t") in (list(range(sent)), list(range(sent + in_doubt)))


@pytest.mark.parametrize("was_woken", [False, True])
def test_a_dead_daemon_is_noticed_at_once(site, was_woken):
    a, b = site.linked(2)
    client = streaming_client(a, b)
    client.stats()
    if was_woken:
        os.kill(a.pid, signal.SIGSTOP)
        with contextlib.suppress(barge.Timeout):  # if the credit has lapsed already
            client.send(numbered(0, 8), "t", b.name, timeout=0.1)
    a.kill()
    with pytest.raises(barge.DaemonUnavailable):
        client.send(numbered(0, 8), "t", b.name)


def test_a_forked_child_has_no_part_in_the_ring(site):
    a, b = site.linked(2)
    client = streaming_client(a, b)

    def stream(name):
        for number in range(500):
            ticket = client.send(numbered(number, KIB), name, b.name)
        ticket.wait()

    with forked(stream, "child") as child:
        stream("parent")
        child.join()
    for name in "parent", "child":
        assert take_all(b.connect(), name) == list(range(500))


def test_clients_beyond_the_last_ring_use_the_socket(site):
    a, b = site.linked(2)
    clients = [streaming_client(a, b) for _ in range(66)]
    assert rings(a.pid) == 64
    for number in range(300):
        ticket = clients[-1].send(numbered(number, KIB), "t", b.name)
    ticket.wait()
    assert take_all(b.connect(), "t") == list(range(300))
