"""Two daemons in network namespaces of their own, and a cable between them that drops packets."""

import contextlib
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import barge
from support import eventually
from support.network import Namespace
from support.programs import report
from support.service import KIB, MIB, Daemon, Site, link, numbered, take_all


class Cable:
    def __init__(self, stack):
        self.ends = [Namespace(stack), Namespace(stack)]
        self.hosts = ["192.0.2.1", "192.0.2.2"]
        try:
            self.ends[0].ip(f"link add wire type veth peer wire netns {self.ends[1].keeper.pid}")
        except subprocess.CalledProcessError:
            pytest.skip("a veth pair cannot be made here")
        for end, host in zip(self.ends, self.hosts, strict=True):
            end.ip(f"address add {host}/24 dev wire", "link set wire up", "link set lo up")
        eventually(lambda: all("state UP" in end.ip("link show wire") for end in self.ends))

    def cut(self, sides=(0, 1)):
        """Packets go to a card that is not there, so neither end is told."""
        for side in sides:
            self.ends[side].ip(
                f"neighbour replace {self.hosts[1 - side]} lladdr 02:00:00:00:00:99 dev wire"
            )

    def mend(self):
        for end in self.ends:
            end.ip("neighbour flush dev wire nud all")


@pytest.fixture
def cable():
    if not all(map(shutil.which, ["ip", "nsenter", "unshare"])):
        pytest.skip("ip, nsenter or unshare is missing")
    with contextlib.ExitStack() as stack:
        yield Cable(stack)


def pair(site, cable, **settings):
    settings = {"peer_timeout": "400ms", "ucx_transports": "tcp"} | settings
    return link(
        *(
            site.one(prefix=end.prefix, listen=f"{host}:7477", **settings)
            for end, host in zip(cable.ends, cable.hosts, strict=True)
        )
    )


@pytest.mark.parametrize(
    ("sides", "encrypt"),
    [((0, 1), "no"), ((0, 1), "yes"), ((1,), "no")],
    ids=["both ways", "both ways, encrypted", "acknowledgements only"],
)
def test_tables_cross_a_partition_once_and_in_order(site, cable, sides, encrypt):
    a, b = pair(site, cable, encrypt=encrypt)
    tx = a.connect()
    sizes = [KIB, 2 * MIB, KIB, 200 * KIB]
    tickets = []
    with contextlib.closing(tx):
        assert (
            tx.send(numbered(0), "t", to=b.name).wait().path == {"no": "tcp", "yes": "tls"}[encrypt]
        )
        for n in range(1, 40):
            tickets.append(tx.send(numbered(n, sizes[n % len(sizes)]), "t", to=b.name))
            if n == 20:
                cable.cut(sides)
    eventually(lambda: not a.sees(b) and not b.sees(a))
    cable.mend()
    for ticket in tickets:
        ticket.wait()
    assert take_all(b.connect(), "t") == list(range(40))
    a.await_empty()
    b.await_empty()


def test_a_partition_that_outlasts_the_deadline_fails_the_ticket_and_not_the_stop(site, cable):
    a, b = pair(site, cable)
    tx = a.connect()
    tx.send(numbered(0), "t", to=b.name).wait()
    cable.cut()
    tickets = [tx.send(numbered(1, size), "t", b.name, 0.5) for size in (KIB, 8 * MIB)]
    for ticket in tickets:
        with pytest.raises(barge.PeerUnavailable):
            ticket.wait()
    b.restart()
    assert take_all(b.connect(), "t") == [0]


def test_listening_beyond_loopback_needs_a_key_file(site, cable):
    daemon = site.add(prefix=cable.ends[0].prefix, listen=f"{cable.hosts[0]}:7477", key_file="auto")
    daemon.spawn()
    assert daemon.process.wait(20) == 1
    assert "needs a key_file" in daemon.log()


def peer_finding(node: Daemon) -> dict[str, str]:
    (finding,) = (row for row in report(node, "doctor") if row["check"] == "peer")
    return finding


def test_daemons_that_share_ipc_but_no_network_use_tcp(site: Site, cable: Cable) -> None:
    a, b = pair(site, cable, ucx_transports="auto", peer_timeout="10s")
    assert a.connect().send(numbered(1), "t", b.name, 4).wait().path == "tcp"
    assert take_all(b.connect(), "t") == [1]
    assert "another network namespace" in peer_finding(a)["detail"]
    assert "shared_memory_unusable" in a.log()


def test_a_channel_that_moves_nothing_falls_back_with_its_cause(site: Site, cable: Cable) -> None:
    """Shared memory connects here, but cannot wake its reader."""
    a, b = pair(site, cable, ucx_transports="sysv,tcp", peer_timeout="2s")
    tickets = [a.connect().send(numbered(n, 8 * MIB), "t", b.name, 30) for n in range(2)]
    assert [ticket.wait().path for ticket in tickets][-1] == "tls"
    assert take_all(b.connect(), "t") == [0, 1]
    for node in a, b:
        assert "ucx_unusable" in node.log()
        finding = peer_finding(node)
        assert finding["result"] == "warn"
        assert "moved nothing over sysv" in finding["detail"]


def test_tables_take_the_named_nic_and_outlive_it(site: Site, cable: Cable) -> None:
    cable.ends[0].ip(f"link add fast type veth peer fast netns {cable.ends[1].keeper.pid}")
    for number, end in enumerate(cable.ends, 1):
        end.ip(f"address add 198.51.100.{number}/24 dev fast", "link set fast up")
    eventually(lambda: all("state UP" in end.ip("link show fast") for end in cable.ends))
    a, b = pair(site, cable, ucx_devices="fast", peer_timeout="2s", compression="off")
    assert a.connect().send(numbered(0, 8 * MIB), "t", b.name).wait().path == "tcp"
    sent = re.search(r"fast:(?:\s+\d+){8}\s+(\d+)", Path(f"/proc/{a.pid}/net/dev").read_text())
    assert int(sent[1]) >= 8 * MIB
    cable.ends[0].ip("neighbour replace 198.51.100.2 lladdr 02:00:00:00:00:99 dev fast")
    assert a.connect().send(numbered(1, 8 * MIB), "t", b.name, 50).wait().path == "tls"
    assert take_all(b.connect(), "t") == [0, 1]
    assert "is a NIC down" in peer_finding(a)["detail"]


def test_an_inherited_nic_that_is_absent_is_refused_off_loopback(site: Site, cable: Cable) -> None:
    inherited = {"UCX_NET_DEVICES": "pigeon0"}
    a = site.add(prefix=cable.ends[0].prefix, variables=inherited, listen=f"{cable.hosts[0]}:7477")
    a.spawn()
    assert a.process.wait(20) == 1
    refusal, _, known = a.log().partition("has only ")
    assert "pigeon0" in refusal
    assert "lo" in known.replace(",", " ").split()
