"""The plugins of workers and nannies: a worker's daemon, its peers, and its open shuffles."""

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import pyarrow as pa
from distributed import NannyPlugin, WorkerPlugin, get_worker

from barge._process import Contact, address_of, await_peer
from barge.client import Client, connect
from barge.dask._host import Host
from barge.dask._protocol import PLUGIN, Channel, Run, call, handler
from barge.errors import DaemonUnavailable, DataLost, InvalidInput, PeerUnavailable, Unsupported
from barge.shuffling import Shuffle

_LINK_TIMEOUT = 15.0
_DROP_TIMEOUT = 10.0
_COMMITTED_TIMEOUT = 10.0
_REMEMBERED_RUNS = 4096


class Setup(NamedTuple):
    """The arguments of `daemons`, with the cluster's id and key."""

    cluster: str
    key: str
    socket: str | Callable[[Any], str] | None
    node: Callable[[Any], str] | None
    timeout: float
    settings: Mapping[str, object]


class Keeper(NannyPlugin):  # type: ignore[misc]
    """Keeps the host's daemons running while the nanny's worker restarts."""

    name = PLUGIN

    def __init__(self, cluster: str) -> None:
        self._cluster = cluster

    async def setup(self, nanny: Any) -> None:
        self._host = await asyncio.to_thread(Host, self._cluster)
        nanny.handlers[PLUGIN] = handler(self)

    async def teardown(self, nanny: Any = None) -> None:
        await asyncio.to_thread(self._host.leave)


class Agent(WorkerPlugin):  # type: ignore[misc]
    """The scheduler calls the coroutines, on the worker's loop. Tasks call the rest."""

    name = PLUGIN

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self.timeout = setup.timeout

    async def setup(self, worker: Any) -> None:
        self._worker = worker
        self.address: str = worker.address
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()  # guards the shuffles and the ended runs
        self._shuffles: dict[str, dict[str, Shuffle]] = {}
        self._ended: deque[str] = deque(maxlen=_REMEMBERED_RUNS)
        self._client: Client | None = None
        self._is_linked = False
        socket = self._setup.socket
        self._foreign_socket = socket(worker) if callable(socket) else socket
        self._host = await asyncio.to_thread(Host, self._setup.cluster)
        worker.handlers[PLUGIN] = handler(self)

    async def teardown(self, worker: Any) -> None:
        worker.handlers.pop(PLUGIN, None)
        self._client = None
        self._shuffles.clear()
        await asyncio.to_thread(self._host.leave)

    async def report(self) -> Contact:
        """Finds this worker's daemon, or starts it."""
        self._is_linked = False
        return await asyncio.to_thread(self._connect)

    async def link(self, contacts: Iterable[Contact]) -> None:
        """Makes the daemon a peer of the others, whose workers do the same meanwhile."""
        await asyncio.to_thread(self._link, contacts)
        self._is_linked = True

    async def create(self, run: Run, channel: Channel) -> Channel:
        """Makes the channel's shuffle, and gives the channel with its id."""
        return await asyncio.to_thread(self._create, run, channel)

    async def end(self, run: Run) -> None:
        """Closes the run's channels, and opens no more."""
        await asyncio.to_thread(self._end, run)

    async def drop(self, run: Run, channel: Channel) -> None:
        await asyncio.to_thread(self._drop, run, channel)

    def ask(self, method: str, *arguments: object) -> Any:
        """Calls the scheduler's plugin."""
        asking = call(self._worker.scheduler, method, *arguments)
        return asyncio.run_coroutine_threadsafe(asking, self._loop).result(self.timeout)

    def await_daemon(self) -> None:
        """A worker that has joined the cluster late gets its daemon with its first task."""
        if not self._is_linked:
            self.ask("admit", self._worker.address)

    def open(self, run: Run, channel: Channel) -> Shuffle:
        with self._lock:
            if run.name in self._ended:
                raise DataLost(f"the shuffle {run.name} has been dropped", name=run.name)
            opened = self._shuffles.setdefault(run.name, {})
            if channel.name not in opened:
                opened[channel.name] = self._join(run, channel)
            return opened[channel.name]

    def _daemon(self) -> Client:
        if self._client is None:
            raise DaemonUnavailable(f"the worker {self.address} has no daemon")
        return self._client

    def _create(self, run: Run, channel: Channel) -> Channel:
        replicas = min(channel.replicas, len(set(run.owners)))
        try:
            shuffle = self._by_name(run, channel, self.timeout, create=True, replicas=replicas)
        except Unsupported:
            if replicas > 1:
                raise
            return channel._replace(replicas=1)
        return channel._replace(id=shuffle.id, replicas=replicas)

    def _join(self, run: Run, channel: Channel) -> Shuffle:
        try:
            if channel.id is not None:
                return self._daemon().join_shuffle(channel.id, self.timeout)
        except Unsupported:
            pass
        except InvalidInput as error:  # every node that knew the id has restarted
            raise DataLost(str(error), name=run.name) from error
        # The only way on a daemon of the first release. It makes a lost shuffle anew, and empty.
        shuffle = self._by_name(run, channel, self.timeout)
        if channel.is_complete:
            check_committed(shuffle)
        return shuffle

    def _by_name(self, run: Run, channel: Channel, timeout: float, **terms: Any) -> Shuffle:
        return self._daemon().shuffle(
            f"{run.name}-{channel.name}",
            pa.ipc.read_schema(pa.py_buffer(channel.schema)),
            channel.keys or None,
            partitions=channel.partitions,
            maps=channel.maps,
            owners=run.owners,
            timeout=timeout,
            **terms,
        )

    def _end(self, run: Run) -> None:
        with self._lock:
            self._ended.append(run.name)
            self._shuffles.pop(run.name, None)

    def _drop(self, run: Run, channel: Channel) -> None:
        try:
            self._daemon().drop_shuffle(f"{run.name}-{channel.name}")
        except Unsupported:
            self._by_name(run, channel, _DROP_TIMEOUT).drop()
        except InvalidInput:
            pass  # it was lost, or never made

    def _connect(self) -> Contact:
        setup = self._setup
        address = "127.0.0.1" if self._worker.address.startswith("inproc:") else self._worker.ip
        if self._client is None and self._foreign_socket is None:
            with contextlib.suppress(DaemonUnavailable), connect() as running:
                self._foreign_socket = running.socket
        socket = self._foreign_socket
        if socket is None:
            node = str(setup.node(self._worker)) if setup.node else address
            socket = self._host.daemon(node, address, setup.key, setup.settings).socket
        # A new connection would have to map the daemon's memory again.
        if self._client is None or self._client.socket != socket:
            self._client = connect(socket)
        with self._lock:
            self._shuffles.clear()  # the daemon may have restarted
        stats = self._client.stats()
        return Contact(stats["name"], _reachable(stats["listen"], address), socket)

    def _link(self, contacts: Iterable[Contact]) -> None:
        assert self._client is not None
        client = self._client
        known = {peer["name"]: peer["address"] for peer in client.peers()}
        others = [contact for contact in contacts if contact.name != client.name]
        for name, address, _ in others:
            # An operator may have chosen another interface for a daemon's peer.
            if name not in known or (self._foreign_socket is None and known[name] != address):
                client.add_peer(name, address)
        for name, address, _ in others:
            try:
                await_peer(client, name, _LINK_TIMEOUT)
            except PeerUnavailable as error:
                problems = (peer["problem"] for peer in client.peers() if peer["name"] == name)
                raise PeerUnavailable(
                    f"{error}, at {address}: {next(problems, '')}", node=error.node
                ) from None


def check_committed(shuffle: Shuffle) -> None:
    """Fails soon if a map is missing, where reads would wait for it."""
    shuffle.sizes(_COMMITTED_TIMEOUT)


def _reachable(listen: str, host: str) -> str:
    """A daemon that listens on every interface is reached where its worker is."""
    interface, _, port = listen.rpartition(":")
    return address_of(host, port) if interface in ("0.0.0.0", "[::]") else listen


def current_agent() -> tuple[Agent, Any]:
    """The plugin of the worker that runs this task, and the task's key."""
    try:
        worker = get_worker()
        agent = worker.plugins[PLUGIN]
    except (ValueError, KeyError):
        raise DaemonUnavailable(
            "this task has no Barge daemon: compute it on a distributed cluster, "
            "within `with barge.dask.daemons(client):`"
        ) from None
    agent.await_daemon()
    return agent, worker.get_current_task()
