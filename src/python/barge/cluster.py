"""Real daemons on loopback, for tests and for trying Barge out."""

import itertools
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self, overload

from barge._process import DaemonProcess, Home, await_peer, check_settings, new_key
from barge.errors import InvalidInput, PeerUnavailable


class Node(DaemonProcess):
    """One daemon of a cluster. Its name, socket and address last across restarts."""

    def __init__(self, group: "Cluster", name: str, settings: Mapping[str, object]) -> None:
        super().__init__(group._home, name, settings)
        self._group = group

    def restart(self, **settings: object) -> None:
        """Stops the daemon if it runs, starts it again, and waits until its peers are up."""
        self.stop()
        self._settings.update(settings)
        self._spawn()
        self._await_socket()
        self._group._link([self])

    def __repr__(self) -> str:
        state = f"pid {self.pid}" if self.running else "stopped"
        return f"<barge.Node {self.name!r} at {self.address}, {state}>"


def _answers(node: Node) -> bool:
    """Whether the daemon is neither dead nor frozen."""
    if not node.running:
        return False
    state = Path(f"/proc/{node.pid}/stat").read_text().rpartition(") ")[2]
    return not state.startswith("T")


class Cluster(Sequence[Node]):
    """A sequence of running nodes. They stop at `close`, or when this process ends."""

    def __init__(self, nodes: int, settings: Mapping[str, object]) -> None:
        if nodes < 1:
            raise InvalidInput(f"a cluster has 1 node or more, not {nodes}")
        check_settings(settings)
        self._settings = settings
        self._nodes: list[Node] = []
        self._home = Home(new_key())
        # The finalizer keeps the home alive, so a cluster that is dropped runs until the exit.
        self._close = weakref.finalize(self._home, self._home.close)
        try:
            self._start(nodes, settings)
        except BaseException:
            self.close()
            raise

    @property
    def key_file(self) -> Path:
        """The cluster key, for a daemon that is to join from outside."""
        return Path(str(self._settings.get("key_file", self._home.key_file)))

    def add_node(self, **settings: object) -> Node:
        """Starts one more node. Its settings are the cluster's, except for those given."""
        return self._start(1, {**self._settings, **settings})[0]

    def _start(self, count: int, settings: Mapping[str, object]) -> list[Node]:
        first = len(self._nodes)
        for number in range(first, first + count):
            self._nodes.append(Node(self, f"node{number}", settings))
        started = self._nodes[first:]
        for node in started:
            node._await_socket()
        self._link(started)
        return started

    def _link(self, newcomers: list[Node]) -> None:
        """Introduces the newcomers and all others to each other."""
        pairs = [
            (node, peer)
            for node, peer in itertools.permutations(self._nodes, 2)
            if node in newcomers or peer in newcomers
        ]
        clients = {node: node.connect() for node in self._nodes if _answers(node)}
        for node, peer in pairs:
            if node in clients:
                clients[node].add_peer(peer.name, peer.address)
        for node, peer in pairs:
            if node in clients and peer in clients:
                try:
                    await_peer(clients[node], peer.name)
                except PeerUnavailable as error:
                    raise PeerUnavailable(
                        f"{error}: {node._last_words()}", node=peer.name
                    ) from None

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self._nodes)

    @overload
    def __getitem__(self, index: int) -> Node: ...
    @overload
    def __getitem__(self, index: slice) -> list[Node]: ...
    def __getitem__(self, index: int | slice) -> Node | list[Node]:
        return self._nodes[index]


def local_cluster(nodes: int = 2, **settings: object) -> Cluster:
    """Starts `barged` once for each node, and returns when all are each other's peers.

    The keywords are the daemons' settings, as in `host_memory="1G"`.
    """
    return Cluster(nodes, settings)
