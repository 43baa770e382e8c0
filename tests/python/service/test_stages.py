"""Each party to a delivery is killed, stopped or frozen at each stage of it.

Two parties take turns while the other is frozen, so that round N of a test strikes after the Nth
step of their protocol. The rounds go on until the table gets through before the fault.
"""

import itertools
import os
import signal

import pytest

import barge
from support import eventually
from support.service import KIB, MIB, forked, freeze, number_of, numbered, take_all, take_turn, thaw

ROUTES = {
    "inside its offer": ({}, 8 * KIB),
    "by UCX": ({"ucx_transports": "tcp"}, 3 * MIB),
    "by TLS": ({"encrypt": "yes"}, 2 * MIB),
}
MOST_STEPS = 40


def take_turns(first, second, steps, patience=0.1):
    """Leaves both frozen."""
    freeze(first)
    freeze(second)
    for pid in itertools.islice(itertools.cycle([first, second]), steps):
        take_turn(pid, patience)


def transfers(site, route, **settings):
    """Yields a sender, a receiver, a number and its ticket, with the daemons frozen one step later
    each time."""
    route_settings, size = ROUTES[route]
    a, b = site.linked(2, **route_settings, **settings)
    for steps in range(MOST_STEPS):
        eventually(lambda: a.sees(b) and b.sees(a))
        freeze(b.pid)
        ticket = a.connect().send(numbered(steps, size), "t", to=b.name, timeout=30)
        take_turns(b.pid, a.pid, steps)
        was_delivered = ticket.done
        yield a, b, steps, ticket
        if was_delivered:
            assert steps >= 2
            return
    raise AssertionError("the table never got through")


@pytest.mark.parametrize("route", ROUTES)
def test_the_receiver_is_killed(site, route):
    for a, b, number, ticket in transfers(site, route):
        b.kill()
        thaw(a.pid)
        b.start()
        try:
            ticket.wait()
        except barge.DataLost:
            assert b.connect().list() == []
            ticket.retry().wait()
            assert take_all(b.connect(), "t") == [number]
        else:
            # Either it was sent again, or it had been delivered and died with the receiver.
            assert take_all(b.connect(), "t") in ([number], [])
        a.await_empty()


@pytest.mark.parametrize("route", ROUTES)
def test_the_sender_is_killed(site, route):
    for a, b, number, ticket in transfers(site, route):
        a.kill()
        thaw(b.pid)
        allowed = [[number]]
        try:
            ticket.wait()
        except barge.DaemonUnavailable as error:
            assert "unknown whether" in str(error)
            allowed.append([])
        a.start()
        eventually(lambda: a.sees(b) and b.sees(a))  # noqa: B023
        assert take_all(b.connect(), "t") in allowed
        b.await_empty()


@pytest.mark.parametrize("route", ROUTES)
def test_the_receiver_restarts_in_good_order(site, route):
    for a, b, number, ticket in transfers(site, route):
        thaw(a.pid)
        b.restart()
        ticket.wait()
        assert take_all(b.connect(), "t") == [number]


@pytest.mark.parametrize("route", ["inside its offer", "by UCX"])
@pytest.mark.parametrize("frozen", ["sender", "receiver"])
def test_a_daemon_is_frozen_until_the_other_gives_up_the_link(site, route, frozen):
    for a, b, number, ticket in transfers(site, route, peer_timeout="200ms"):
        still, awake = (a, b) if frozen == "sender" else (b, a)
        thaw(awake.pid)
        eventually(lambda: not awake.sees(still))  # noqa: B023
        thaw(still.pid)
        a.connect().send(numbered(99, KIB), "t", to=b.name).wait()
        ticket.wait()
        assert take_all(b.connect(), "t") == [number, 99]
    a.await_empty()
    b.await_empty()


def calls(daemon, task):
    """Yields a number, and a child that is frozen one step further into `task(client, number)` each
    time. Its exit status is 0 if the call returned."""

    def child_main(number):
        os.kill(os.getpid(), signal.SIGSTOP)
        task(daemon.connect(), number)

    for steps in range(MOST_STEPS):
        with forked(child_main, steps) as child:
            os.waitid(os.P_PID, child.pid, os.WSTOPPED)
            take_turns(child.pid, daemon.pid, steps, patience=10)
            thaw(daemon.pid)
            has_returned = has_exited(child.pid)
            yield steps, child
        if has_returned:
            assert steps >= 4
            return
    raise AssertionError("the call never returned")


def has_exited(pid):
    return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def end(child, fault):
    """Kills the child or lets it finish, and gives whether its call returned."""
    child.kill() if fault == "killed" else thaw(child.pid)
    child.join(20)
    assert child.exitcode in ([0, -signal.SIGKILL] if fault == "killed" else [0])
    return child.exitcode == 0


def works_for_others(daemon):
    client = daemon.connect()
    client.send(numbered(7), "other")
    return take_all(client, "other") == [7]


@pytest.mark.parametrize("fault", ["killed", "frozen"])
@pytest.mark.parametrize("how", [{}, {"pack": "daemon"}], ids=["client packs", "daemon packs"])
def test_the_producer_is_struck(site, fault, how):
    daemon = site.one(test_device="yes")

    def produce(client, number):
        data = barge.pack(numbered(number), device="test:0") if how else numbered(number)
        assert client.send(data, "t", **how).packed_by == how.get("pack", "client")

    for number, child in calls(daemon, produce):
        assert works_for_others(daemon)
        allowed = [[number]] if end(child, fault) else [[number], []]
        eventually(lambda: daemon.stats()["clients"] == 1)
        assert take_all(daemon.connect(), "t") in allowed
        daemon.await_empty()


@pytest.mark.parametrize("fault", ["killed", "frozen"])
@pytest.mark.parametrize("ack", [False, True], ids=["recv", "recv with ack"])
def test_the_consumer_is_struck(site, fault, ack):
    daemon = site.one()
    witness = site.folder / "received"

    def consume(client, _):
        table = client.recv("t", ack=ack)
        witness.write_text(str(number_of(table)))
        if ack:
            table.ack()

    daemon.connect().send(numbered(0), "t")
    for number, child in calls(daemon, consume):
        assert works_for_others(daemon)
        end(child, fault)
        eventually(lambda: daemon.stats()["clients"] == 1)
        left = take_all(daemon.connect(), "t")
        seen = [int(witness.read_text())] if witness.exists() else []
        witness.unlink(missing_ok=True)
        if ack and fault == "killed":
            assert set(seen + left) == {number}
        else:
            assert seen + left == [number]
        daemon.await_empty()
        daemon.connect().send(numbered(number + 1), "t")


def test_a_call_that_a_frozen_daemon_outlasts_loses_nothing(site):
    daemon = site.one()
    client = daemon.connect()
    client.send(numbered(1), "t")
    freeze(daemon.pid)
    with pytest.raises(barge.Timeout, match="did not answer"):
        client.recv("t", 0.05)
    with pytest.raises(barge.Timeout):
        client.send(numbered(2), "t", timeout=0.05)
    thaw(daemon.pid)
    assert take_all(client, "t") == [1]
    daemon.await_empty()


def test_a_reader_that_leaves_while_its_table_comes_from_disk_changes_no_order(site):
    daemon = site.one(host_memory="64M")
    for n, size in enumerate([48 * MIB, KIB]):
        daemon.connect().send(numbered(n, size), "t")
    daemon.restart()
    client = daemon.connect()
    with forked(client.recv, "t"):
        while not client.stats()["host_bytes_used"] and client.stats()["tables"] == 2:
            continue
    eventually(lambda: client.stats()["clients"] == 1)
    if client.stats()["tables"] == 2:
        assert number_of(client.recv("t")) == 0
    assert take_all(client, "t") == [1]
