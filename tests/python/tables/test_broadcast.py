"""One table for many peers, which relay it to one another."""

import contextlib
import shutil

import pytest

import barge
from support import eventually
from support.network import Switch
from support.service import KIB, MIB, freeze, link, number_of, numbered, take_all, take_turn, thaw

SIZE = 12 * MIB + 8


def names(daemons):
    return [each.name for each in daemons]


def sent_by(daemon):
    return daemon.stats()["bytes_sent_total"]


def leave_nothing(*daemons):
    for daemon in daemons:
        daemon.await_empty()


@pytest.mark.parametrize(
    ("settings", "device", "path"),
    [
        ({"ucx_transports": "tcp"}, "cpu", "tcp"),
        ({"encrypt": "yes"}, "cpu", "tls"),
        ({"ucx_transports": "tcp", "test_device": "yes"}, "test:0", "tcp+staged"),
    ],
)
def test_the_sender_ships_one_copy_and_order_holds(site, settings, device, path):
    a, *peers = site.linked(5, gpu_memory="64M", **settings)
    tx, sizes = a.connect(), [SIZE, KIB, 2 * MIB, MIB]
    tickets = [
        tx.send(numbered(n, size), "t", names(peers), device=device) for n, size in enumerate(sizes)
    ]
    assert {result.path for result in tickets[0].wait().results.values()} == {path}
    assert tickets[-1].wait().version == 4
    assert sum(sizes) <= sent_by(a) < 2 * sum(sizes)
    assert sent_by(peers[-1]) == 0
    for peer in peers:
        assert {(row["sender"], row["device"]) for row in peer.connect().list()} == {("a", device)}
        assert take_all(peer.connect(), "t") == [0, 1, 2, 3]
    leave_nothing(a, *peers)


def test_each_destination_has_its_own_result(site):
    a, b, c, d, e = site.linked(5)
    tx = a.connect()
    b.connect().send(numbered(0), "t", version=9).wait()
    d.kill()
    ticket = tx.send(numbered(1, SIZE), "t", names([b, c, d, e, a]), version=5, deadline=60)
    eventually(lambda: len(ticket.results) == 4)
    assert not ticket.done
    results = ticket.results
    assert isinstance(results["b"].error, barge.InvalidInput)
    assert [(results[name].version, results[name].error) for name in "ace"] == [(5, None)] * 3
    assert results["a"].path == "local"
    d.start()
    with pytest.raises(barge.InvalidInput, match="does not rise"):
        ticket.wait()
    assert ticket.results["d"].version == 5
    with pytest.raises(barge.InvalidInput):
        ticket.retry().wait()
    assert [name for name, result in sorted(ticket.results.items()) if not result.error] == [
        *"acde"
    ]
    for to, node in [(None, "a"), ("e", "e")]:
        assert tx.send(numbered(2), "t", to).wait().results[node].version == 6


def stop_in_the_middle(relay, after):
    """Lets a frozen relay run in turns, until the node after it has some of the table."""
    while not any(row["bytes_received_total"] for row in after.connect().peers()):
        take_turn(relay.pid, 0.002)


@pytest.mark.parametrize(
    ("fault", "position"),
    [("killed", 1), ("stalled", 0), ("stalled", 1), ("stalled from the start", 0), ("full", 1)],
)
def test_a_relay_that_fails_delays_no_other(site, fault, position):
    a, *peers = site.linked(5, host_memory="128M", peer_timeout="60s", ucx_transports="tcp")
    victim, tx, size = peers[position], a.connect(), 48 * MIB
    if fault == "full":
        victim.connect().send(numbered(0), "t").wait()
    else:
        freeze(victim.pid)
    ticket = tx.send(numbered(1, size), "t", names(peers), max_depth=1)
    if fault in ("killed", "stalled"):
        stop_in_the_middle(victim, peers[position + 1])
    if fault == "killed":
        victim.kill()
    others = [peer for peer in peers if peer is not victim]
    eventually(lambda: sorted(ticket.results) == names(others))
    for peer in others:
        assert take_all(peer.connect(), "t") == [1]
    assert any("event=relay_left" in peer.log() for peer in others)
    victim.start() if fault == "killed" else thaw(victim.pid)
    if fault == "full":
        assert number_of(victim.connect().recv("t")) == 0
    ticket.wait()
    assert take_all(victim.connect(), "t") == [1]
    leave_nothing(a, *peers)


def test_a_slow_relay_delays_no_other(site):
    if not all(map(shutil.which, ["ip", "tc", "nsenter", "unshare"])):
        pytest.skip("ip, tc, nsenter or unshare is missing")
    with contextlib.ExitStack() as stack:
        switch = Switch(stack, 4)
        switch.limit(1, 8)
        a, slow, *others = link(
            *(
                site.one(
                    prefix=node.prefix,
                    listen=f"{host}:7477",
                    ucx_transports="tcp",
                    peer_timeout="60s",
                    compression="off",
                )
                for node, host in zip(switch.nodes, switch.hosts, strict=True)
            )
        )
        # The slow peer alone needs most of a minute.
        ticket = a.connect().send(numbered(1, 48 * MIB), "t", names([slow, *others]))
        eventually(lambda: sorted(ticket.results) == names(others))
        assert [take_all(peer.connect(), "t") for peer in others] == [[1], [1]]
        switch.limit(1, 10_000)
        ticket.wait()
        assert take_all(slow.connect(), "t") == [1]


def test_peers_that_know_only_the_sender_get_direct_copies(site):
    a, *peers = [site.one() for _ in range(4)]
    for peer in peers:
        a.connect().add_peer(peer.name, peer.address)
    eventually(lambda: a.stats()["peers_up"] == 3)
    a.connect().send(numbered(1, SIZE), "t", names(peers)).wait()
    assert sent_by(a) // SIZE == 3
    assert [take_all(peer.connect(), "t") for peer in peers] == [[1]] * 3


def test_a_table_that_fills_a_destination_comes_whole_instead(site):
    tight = site.one(name="tight", host_memory="12M", spill_dir="none")
    _, a, b, c = link(tight, *(site.one() for _ in range(3)))
    a.connect().send(numbered(1, 12 * MIB), "t", [b.name, "tight", c.name]).wait()
    assert [take_all(each.connect(), "t") for each in (b, tight, c)] == [[1]] * 3
    assert tight.stats()["bytes_received_total"] == 12 * MIB


def test_a_cancel_or_a_stop_in_the_middle_leaves_nothing(site):
    a, b, c, d = site.linked(4, host_memory="128M", drain_timeout="50ms")
    freeze(b.pid)
    ticket = a.connect().send(numbered(1, 48 * MIB), "t", names([b, c, d]))
    stop_in_the_middle(b, c)
    c.restart()
    ticket.cancel()
    thaw(b.pid)
    with pytest.raises(barge.Interrupted):
        ticket.wait()
    for peer in b, c, d:
        assert take_all(peer.connect(), "t") in ([], [1])
    leave_nothing(a, b, c, d)
