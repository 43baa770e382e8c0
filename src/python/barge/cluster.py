"""Real daemons on loopback, for tests and for trying Barge out."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self, overload

from barge.client import Client, connect
from barge.errors import DaemonUnavailable, InvalidInput, PeerUnavailable, Timeout

_START_TIMEOUT = 60.0
_STOP_TIMEOUT = 10.0
_WRONG_CALL = 2  # barged's exit status


def _polls(timeout: float) -> Iterator[None]:
    """Yields until the time is up, ever less often."""
    deadline = time.monotonic() + timeout
    pause = 0.001
    while True:
        yield
        if time.monotonic() >= deadline:
            return
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)


def _flags(settings: Mapping[str, object]) -> list[str]:
    flags = []
    for name, given in settings.items():
        for value in given if isinstance(given, list | tuple) else [given]:
            # True and None are spelt true and none.
            text = str(value).lower() if value is None or isinstance(value, bool) else str(value)
            flags += [f"--{name.replace('_', '-')}", text]
    return flags


class Node:
    """One daemon of a cluster. Its name, socket and address last across restarts."""

    def __init__(self, group: "_Group", name: str, settings: Mapping[str, object]) -> None:
        self._group = group
        self._settings = dict(settings)
        self._log = group.folder / f"{name}.log"
        self._process: subprocess.Popen[bytes]
        self.name = name
        self.socket = str(group.folder / f"{name}.sock")
        self.address = str(self._settings.pop("listen", "127.0.0.1:0"))

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    @property
    def returncode(self) -> int | None:
        """As `subprocess` gives it: None while the daemon runs, and -N after signal N."""
        return self._process.poll()

    def connect(self) -> Client:
        return connect(self.socket)

    def log(self) -> str:
        """All that the daemon has written, in every run."""
        return self._log.read_text(errors="replace")

    def kill(self) -> None:
        """Ends the daemon at once, as a crash would."""
        self._process.kill()
        self._process.wait()

    def stop(self) -> None:
        """Asks the daemon to end, which lets deliveries finish, and kills it if it does not."""
        self._ask_to_stop()
        try:
            self._process.wait(_STOP_TIMEOUT)
        except subprocess.TimeoutExpired:
            self.kill()

    def pause(self) -> None:
        """Freezes the daemon, as a hung machine would, until `resume`."""
        self._process.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._process.send_signal(signal.SIGCONT)

    def restart(self, **settings: object) -> None:
        """Stops the daemon if it runs, starts an empty one, and waits until its peers are up."""
        self.stop()
        self._settings.update(settings)
        self._spawn()
        self._await_socket()
        self._group.link([self])

    def _ask_to_stop(self) -> None:
        self._process.terminate()
        self.resume()

    def _spawn(self) -> None:
        group = self._group
        settings = {
            "key_file": group.key_file,
            **self._settings,
            "name": self.name,
            "socket": self.socket,
            "listen": self.address,
            "exit_with_fd": group.lifeline[0],
        }
        with self._log.open("ab") as log:
            # A session of its own keeps the terminal's Ctrl-C away from it.
            self._process = subprocess.Popen(
                [group.program, *_flags(settings)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[group.lifeline[0]],
                start_new_session=True,
            )

    def _await_socket(self) -> None:
        for _ in _polls(_START_TIMEOUT):
            if not self.running:
                error = InvalidInput if self.returncode == _WRONG_CALL else DaemonUnavailable
                raise error(f"barged ended with status {self.returncode}: {self._last_words()}")
            try:
                with connect(self.socket, _START_TIMEOUT) as client:
                    self.address = client.stats()["listen"]
                return
            except DaemonUnavailable:
                continue
        raise Timeout(f"barged did not open {self.socket}: {self._last_words()}")

    def _last_words(self) -> str:
        return "\n".join(self.log().splitlines()[-10:])

    def __repr__(self) -> str:
        state = f"pid {self.pid}" if self.running else "stopped"
        return f"<barge.Node {self.name!r} at {self.address}, {state}>"


class _Group:
    """What the nodes of a cluster share."""

    def __init__(self, program: str) -> None:
        self.program = program
        self.nodes: list[Node] = []
        self.owner = os.getpid()
        # A socket's path holds 107 bytes at most.
        base = tempfile.gettempdir()
        self.folder = Path(
            tempfile.mkdtemp(prefix="barge-", dir=base if len(base) < 70 else "/tmp")
        )
        self.key_file = self.folder / "key"
        self.key_file.touch(0o600)
        self.key_file.write_text(os.urandom(32).hex() + "\n")
        # The daemons end when this pipe does, so they never outlive a process that is killed.
        self.lifeline = os.pipe()

    def start(self, count: int, settings: Mapping[str, object]) -> list[Node]:
        first = len(self.nodes)
        for number in range(first, first + count):
            node = Node(self, f"node{number}", settings)
            node._spawn()
            self.nodes.append(node)
        started = self.nodes[first:]
        for node in started:
            node._await_socket()
        self.link(started)
        return started

    def link(self, newcomers: list[Node]) -> None:
        """Introduces the newcomers and all others to each other."""
        pairs = [
            (node, peer)
            for node, peer in itertools.permutations(self.nodes, 2)
            if node in newcomers or peer in newcomers
        ]
        clients = {node: node.connect() for node in self.nodes if _answers(node)}
        for node, peer in pairs:
            if node in clients:
                clients[node].add_peer(peer.name, peer.address)
        for node, peer in pairs:
            if node in clients and peer in clients:
                _await_peer(clients[node], node, peer)

    def close(self) -> None:
        if os.getpid() != self.owner:
            return  # a forked child must not end its parent's daemons
        # The tables go with the cluster, so there is nothing to drain.
        for end in self.lifeline:
            os.close(end)
        for node in self.nodes:
            node._ask_to_stop()
        for node in self.nodes:
            node.stop()
        shutil.rmtree(self.folder, ignore_errors=True)


def _answers(node: Node) -> bool:
    """Whether the daemon is neither dead nor frozen."""
    if not node.running:
        return False
    state = Path(f"/proc/{node.pid}/stat").read_text().rpartition(") ")[2]
    return not state.startswith("T")


def _await_peer(client: Client, node: Node, peer: Node) -> None:
    for _ in _polls(_START_TIMEOUT):
        if any(row["name"] == peer.name and row["up"] for row in client.peers()):
            return
        if not peer.running:
            break
    raise PeerUnavailable(f"{node.name} did not reach {peer.name}: {node._last_words()}")


class Cluster(Sequence[Node]):
    """A sequence of running nodes. They stop at `close`, or when this process ends."""

    def __init__(self, nodes: int, settings: Mapping[str, object]) -> None:
        if nodes < 1:
            raise InvalidInput(f"a cluster has 1 node or more, not {nodes}")
        for name in {"name", "socket", "exit_with_fd"} & settings.keys():
            raise InvalidInput(f"local_cluster chooses each node's {name} itself")
        program = shutil.which("barged")
        if program is None:
            raise DaemonUnavailable(
                "barged is not on PATH: add the bin folder of `make install PREFIX=DIR` to it"
            )
        self._settings = settings
        self._group = _Group(program)
        # It holds the group, so nodes that outlive this object run until the process exits.
        self._close = weakref.finalize(self._group, self._group.close)
        try:
            self._group.start(nodes, settings)
        except BaseException:
            self.close()
            raise

    @property
    def key_file(self) -> Path:
        """The cluster key, for a daemon that is to join from outside."""
        return Path(str(self._settings.get("key_file", self._group.key_file)))

    def add_node(self, **settings: object) -> Node:
        """Starts one more node. Its settings are the cluster's, except for those given."""
        return self._group.start(1, {**self._settings, **settings})[0]

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self._group.nodes)

    @overload
    def __getitem__(self, index: int) -> Node: ...
    @overload
    def __getitem__(self, index: slice) -> list[Node]: ...
    def __getitem__(self, index: int | slice) -> Node | list[Node]:
        return self._group.nodes[index]


def local_cluster(nodes: int = 2, **settings: object) -> Cluster:
    """Starts `barged` from PATH once for each node, and returns when all are each other's peers.

    The keywords are the daemons' settings, as in `host_memory="1G"`.
    """
    return Cluster(nodes, settings)
