"""Deadlines, retries, and peers that are dead or slow."""

import pytest

import barge
from support import eventually
from support.service import KIB, MIB, freeze, numbered, take_all, take_turn, thaw


def stall_midway(sender, receiver, number, size, **options):
    """Leaves the receiver frozen, with a part of the table across."""
    sender.connect().send(numbered(0, MIB), "opens the channel", to=receiver.name).wait()
    receiver.connect().drop("opens the channel")
    freeze(receiver.pid)
    ticket = sender.connect().send(numbered(number, size), "t", to=receiver.name, **options)
    freeze(sender.pid)
    for daemon in (receiver, sender, receiver):
        take_turn(daemon.pid)
    thaw(sender.pid)
    return ticket


def test_a_receiver_killed_midway_fails_its_ticket_and_no_other(site):
    a, b, c = site.linked(3, host_memory="128M")
    ticket = stall_midway(a, b, 1, 48 * MIB, timeout=2)
    b.kill()
    tx = a.connect()
    tx.send(numbered(2, 8 * MIB), "t", to=c.name).wait()
    with pytest.raises(barge.PeerUnavailable, match='"b"'):
        ticket.wait(10)
    tx.send(numbered(3, 8 * MIB), "t", to=c.name).wait()
    assert take_all(c.connect(), "t") == [2, 3]
    assert tx.stats()["tables_failed_total"] == 1


def test_a_large_table_stuck_on_its_way_to_one_peer_holds_up_no_other(site):
    a, b, c = site.linked(3, host_memory="64M", peer_timeout="60s")
    stuck = stall_midway(a, b, 1, 40 * MIB)
    for n in range(4):
        a.connect().send(numbered(n, 4 * MIB), "t", to=c.name, timeout=5).wait()
    assert not stuck.done
    thaw(b.pid)
    stuck.wait()
    assert (take_all(b.connect(), "t"), take_all(c.connect(), "t")) == ([1], [0, 1, 2, 3])


def test_a_frozen_sender_does_not_keep_the_receivers_memory_from_others(site):
    a, b, c = site.linked(3, host_memory="512M", peer_timeout="60s")
    b.restart(host_memory="32M")
    eventually(lambda: a.sees(b) and c.sees(b))
    freeze(b.pid)
    tx = a.connect()
    tickets = [tx.send(numbered(n, 4 * MIB), "a", to=b.name) for n in range(12)]
    tx.stats()
    freeze(a.pid)
    take_turn(b.pid)
    thaw(b.pid)
    eventually(lambda: b.stats()["host_bytes_used"])
    c.connect().send(numbered(99, 8 * MIB), "c", to=b.name, timeout=5).wait()
    thaw(a.pid)
    tickets[-1].wait()
    assert (take_all(b.connect(), "a"), take_all(b.connect(), "c")) == (list(range(12)), [99])


def test_a_name_that_nobody_reads_holds_up_no_other(site):
    a, b = site.linked(2, host_memory="16M")
    tx, rx = a.connect(), b.connect()
    for n in range(20):
        tx.send(numbered(n, 3 * MIB), "slow", to=b.name)
        tx.send(numbered(n, MIB), "quick", to=b.name).wait()
        assert take_all(rx, "quick") == [n]
    eventually(lambda: not tx.stats()["sends_pending"])
    assert take_all(rx, "slow") == list(range(20))


def test_a_full_receiver_says_so_and_a_retry_succeeds(site):
    a, b = site.linked(2, host_memory="64M")
    b.restart(host_memory="8M", spill_dir="none")
    tx, rx = a.connect(), b.connect()
    tx.send(numbered(1, 6 * MIB), "t", to=b.name).wait()
    with pytest.raises(barge.NoSpace, match="never fit"):
        tx.send(numbered(0, 9 * MIB), "t", to=b.name, timeout=None).wait()
    ticket = tx.send(numbered(2, 6 * MIB), "t", to=b.name, timeout=0.5)
    with pytest.raises(barge.NoSpace, match="host_memory"):
        ticket.wait()
    assert take_all(rx, "t") == [1]
    ticket.retry().wait()
    assert take_all(rx, "t") == [2]


def test_a_table_that_waits_behind_another_learns_the_reason_too(site):
    a, b = site.linked(2, host_memory="64M")
    b.restart(host_memory="8M", spill_dir="none")
    tx, rx = a.connect(), b.connect()
    tx.send(numbered(1, 6 * MIB), "t", to=b.name).wait()
    patient = tx.send(numbered(2, 6 * MIB), "t", to=b.name)
    with pytest.raises(barge.NoSpace, match="host_memory"):
        tx.send(numbered(3, KIB), "t", to=b.name, timeout=0.3).wait()
    assert take_all(rx, "t") == [1]
    patient.wait()
    assert take_all(rx, "t") == [2]


def test_a_retry_never_doubles_a_table_that_did_arrive(site):
    a, b = site.linked(2)
    freeze(b.pid)
    ticket = a.connect().send(numbered(1, KIB), "t", to=b.name, timeout=0.2)
    with pytest.raises(barge.PeerUnavailable, match="may hold the table"):
        ticket.wait()
    thaw(b.pid)
    ticket.retry().wait()
    assert take_all(b.connect(), "t") == [1]


def test_a_retry_goes_only_to_those_who_lack_the_table(site):
    a, b, c = site.linked(3)
    c.kill()
    eventually(lambda: not a.sees(c))
    ticket = a.connect().send(numbered(1), "t", to=[a.name, b.name, c.name], timeout=0.5)
    with pytest.raises(barge.PeerUnavailable, match='"c"'):
        ticket.wait()
    c.start()
    ticket.retry().wait()
    assert [take_all(each.connect(), "t") for each in (a, b, c)] == [[1]] * 3


def test_a_failed_table_is_kept_until_it_is_cancelled_or_its_ticket_is_dropped(site):
    a, b = site.linked(2)
    b.kill()
    tx = a.connect()
    tickets = [tx.send(numbered(n), "t", to=b.name, timeout=0.05) for n in range(3)]
    eventually(lambda: all(ticket.done for ticket in tickets))
    assert tx.stats()["host_bytes_used"] == 3 * MIB
    tickets[0].cancel()
    tickets.pop()
    assert tx.stats()["host_bytes_used"] == MIB


def test_a_failed_table_is_kept_no_longer_than_the_retry_window(site):
    a, b = site.linked(2, retry_window="50ms")
    b.kill()
    ticket = a.connect().send(numbered(1), "t", to=b.name, timeout=0.05)
    a.await_empty()
    with pytest.raises(barge.DataLost, match="retry_window"):
        ticket.retry()


def test_a_table_that_is_cancelled_midway_never_arrives(site):
    a, b = site.linked(2, host_memory="128M")
    ticket = stall_midway(a, b, 1, 48 * MIB)
    ticket.cancel()
    thaw(b.pid)
    with pytest.raises(barge.Interrupted):
        ticket.wait()
    a.connect().send(numbered(2), "t", to=b.name).wait()
    assert take_all(b.connect(), "t") == [2]
    a.await_empty()
    b.await_empty()


def test_tables_of_every_size_keep_their_order_across_broken_links(site):
    a, b = site.linked(2, host_memory="16M")
    tx, rx = a.connect(), b.connect()
    sizes = [KIB, 40 * KIB, KIB, 3 * MIB, KIB, 300 * KIB]
    tickets = []
    for n in range(120):
        tickets.append(tx.send(numbered(n, sizes[n % len(sizes)]), "t", to=b.name))
        if n % 7 == 0:
            rx.remove_peer(a.name)
            rx.add_peer(a.name, a.address)
    assert [ticket.wait().version for ticket in tickets] == list(range(1, 121))
    assert take_all(rx, "t") == list(range(120))
