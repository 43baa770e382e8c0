"""UCX channels: what they are given, how many there are, and what `doctor` makes of them."""

import os

import pytest

from support import eventually
from support.programs import report
from support.service import KIB, MIB, Site, freeze, numbered, take_all, thaw


@pytest.mark.parametrize(
    ("settings", "present"),
    [
        ({"ucx_devices": "lo,pigeon0"}, "lo"),
        ({"ucx_transports": "tcp,pigeon"}, "sysv"),
    ],
)
def test_an_absent_nic_or_transport_is_refused_with_those_present(
    site: Site, settings: dict[str, str], present: str
) -> None:
    daemon = site.add(**settings)
    daemon.spawn()
    assert daemon.process.wait(20) == 1
    refusal, _, known = daemon.log().partition("has only ")
    assert "pigeon" in refusal
    assert present in known.replace(",", " ").split()


def test_an_inherited_nic_is_ignored_on_loopback(site: Site) -> None:
    a, b = site.linked(2, variables={"UCX_NET_DEVICES": "pigeon0"}, ucx_transports="tcp")
    assert a.connect().send(numbered(0, MIB), "t", b.name).wait().path == "tcp"


def test_many_peers_take_turns_at_few_channels(site: Site) -> None:
    nodes = site.linked(7, max_channels=2, host_memory="256M", ucx_transports="tcp")
    clients = [node.connect() for node in nodes]
    tickets = [
        client.send(numbered(number, 300 * KIB), client.name, other.name)
        for number in range(6)
        for client in clients
        for other in nodes
        if other.name != client.name
    ]
    for ticket in tickets:
        assert ticket.wait().path == "tcp"
        assert clients[0].stats()["channels"] <= 2
    for node, client in zip(nodes, clients, strict=True):
        stats = client.stats()
        assert (stats["channels_cap"], stats["threads"] > stats["channels"]) == (2, True)
        assert "peer_down" not in node.log()
        for other in nodes:
            assert take_all(client, other.name) == ([] if other is node else list(range(6)))


def test_peers_that_never_pause_yield_their_channels(site: Site) -> None:
    hub, *busy, late = site.linked(4, host_memory="256M", ucx_transports="tcp")
    hub.restart(max_channels=2)
    eventually(lambda: hub.stats()["peers_up"] == 3)
    clients, table, queue = [node.connect() for node in busy], numbered(0, 4 * MIB), []

    def keep_busy() -> None:
        queue.extend(client.send(table, "busy", hub.name, ttl=0.001) for client in clients)
        while len(queue) > 16:
            assert queue.pop(0).wait().path == "tcp"

    eventually(lambda: keep_busy() or hub.stats()["channels"] == 2)
    ticket = late.connect().send(numbered(1), "late", hub.name)
    eventually(lambda: keep_busy() or hub.connect().list("late"))
    assert {each.wait().path for each in [ticket, *queue]} == {"tcp"}
    assert "event=peer_down" not in hub.log().rpartition("event=ready")[2]


def test_a_stopped_peer_gives_its_channel_up(site: Site) -> None:
    hub, *others = site.linked(4, max_channels=2, peer_timeout="1s")
    for number, other in enumerate(others):
        hub.connect().send(numbered(number), "t", other.name).wait()
        freeze(other.pid)
    for number, other in enumerate(others):
        thaw(other.pid)
        assert take_all(other.connect(), "t") == [number]
    assert sum(name == "barge-ucx" for name in thread_names(hub.pid)) <= 2


def thread_names(pid: int) -> list[str]:
    names = []
    for thread in os.listdir(f"/proc/{pid}/task"):
        with open(f"/proc/{pid}/task/{thread}/comm") as file:
            names.append(file.read().strip())
    return names


def test_doctor_sends_through_ucx_and_leaves_nothing(site: Site) -> None:
    a, b = site.linked(2)
    (peer,) = (row for row in report(a, "doctor") if row["check"] == "peer")
    assert (peer["result"], peer["detail"].split()[-1]) == ("ok", "sysv")
    a.await_empty()
    b.await_empty()


@pytest.mark.parametrize("name", [".barge-doctor", "barge-doctor"])
def test_doctor_reserves_no_name(site: Site, name: str) -> None:
    a, b = site.linked(2)
    client = a.connect()
    client.send(numbered(0), name, b.name).wait()
    report(a, "doctor")
    client.send(numbered(1), name, b.name).wait()
    assert take_all(b.connect(), name) == [0, 1]
