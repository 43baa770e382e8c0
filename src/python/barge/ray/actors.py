"""The actors that stand behind `daemons`: an agent on each node, and one registry of the agents."""

import contextlib
import os
import threading
import time
import uuid
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayActorError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from barge._process import Contact, Home, await_peer, new_key, start_on
from barge.client import connect
from barge.errors import DaemonUnavailable, Error

REGISTRY = "barge.registry"
NO_DAEMONS = "this Ray job has no daemons: run it inside `with barge.ray.daemons():`"

_WATCH_PERIOD = 0.25

# Ray hides the GPUs from an actor that reserves none, and the daemon must see them all.
_SEE_EVERY_GPU = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}


class Station(NamedTuple):
    """A node's agent, by its actor name, and its daemon. A replacement has another name."""

    agent: str
    contact: Contact
    is_adopted: bool


def on_node(actor: type, node_id: str, name: str, **options: Any) -> Any:
    placement = NodeAffinitySchedulingStrategy(node_id, soft=False)
    return ray.remote(actor).options(
        name=name, num_cpus=0, scheduling_strategy=placement, **options
    )


def result(call: Any, timeout: float | None = None) -> Any:
    """What an actor's method returned. An error of Barge's is raised as itself."""
    try:
        return ray.get(call, timeout=timeout)
    except Error as error:
        raise getattr(error, "cause", error) from None


class Agent:
    """Runs its node's daemon, and acts on it for the other nodes."""

    def start(self, name: str, key: str | None, settings: Mapping[str, object]) -> Contact:
        """Without a key, it adopts the daemon that the node already runs."""
        self._name = name
        self._has_stopped = False
        self._end_daemon = socket = None
        if key is not None:
            home = Home(key)
            socket = start_on(ray.util.get_node_ip_address(), home, name, settings).socket
            self._end_daemon = weakref.finalize(self, home.close)
        self._client = connect(socket)
        return Contact(self._client.name, self._client.stats()["listen"], self._client.socket)

    def is_serving(self) -> bool:
        try:
            connect(self._client.socket).close()
        except DaemonUnavailable:
            return False
        return not self._has_stopped

    def meet(self, others: list[Contact]) -> None:
        for other in others:
            if other.name != self._name:
                self._client.add_peer(other.name, other.address)

    def await_links(self, others: list[Contact]) -> None:
        """A link comes up only once the agents at both ends have had `meet`."""
        for other in others:
            if other.name != self._name:
                await_peer(self._client, other.name)

    def forget(self, peer: str) -> None:
        with contextlib.suppress(Error):
            self._client.remove_peer(peer)

    def holds(self, table: str) -> bool:
        return bool(self._client.list(table))

    def drop(self, table: str) -> None:
        self._client.drop(table)

    def drop_after(self, pid: int, prefix: str) -> None:
        """Drops the tables under `prefix` once that process of this node has ended."""

        def watch() -> None:
            while os.path.exists(f"/proc/{pid}"):
                time.sleep(_WATCH_PERIOD)
            with contextlib.suppress(DaemonUnavailable):
                self._client.drop(prefix=prefix)

        threading.Thread(target=watch, daemon=True).start()

    def stop(self) -> None:
        self._has_stopped = True
        if self._end_daemon is not None:
            self._end_daemon()
            return
        for name in {row["name"] for row in self._client.list()}:
            if name.startswith(f"{self._name}/"):
                self._client.drop(name)


class Registry:
    """Starts each node's agent when it is first asked for, and introduces the daemons."""

    def __init__(self, settings: Mapping[str, object], adopt: bool) -> None:
        self._settings = settings
        self._key = None if adopt else new_key()
        self._stations: dict[str, Station] = {}
        self._agents: dict[str, Any] = {}
        self._has_stopped = False

    def stations(self, node_ids: list[str]) -> list[Station]:
        """The station of each node. One whose daemon has died is replaced by an empty one."""
        if self._has_stopped:
            raise DaemonUnavailable(NO_DAEMONS)
        newcomers = [node for node in node_ids if not self._is_serving(node)]
        if newcomers:
            self._retire([node for node in self._stations if not self._is_serving(node)])
            self._start(newcomers)
            if self._key is not None:
                self._link()
        return [self._stations[node] for node in node_ids]

    def stop(self) -> None:
        self._has_stopped = True
        self._retire(list(self._stations))

    def _is_serving(self, node: str) -> bool:
        try:
            return node in self._stations and result(self._agents[node].is_serving.remote())
        except RayActorError:
            return False

    def _start(self, nodes: list[str]) -> None:
        starts = {}
        for node in nodes:
            name = f"ray-{uuid.uuid4().hex[:12]}"
            self._agents[node] = on_node(Agent, node, name, runtime_env=_SEE_EVERY_GPU).remote()
            starts[node] = name, self._agents[node].start.remote(name, self._key, self._settings)
        for node, (name, start) in starts.items():
            self._stations[node] = Station(name, result(start), self._key is None)

    def _link(self) -> None:
        contacts = [station.contact for station in self._stations.values()]
        agents = [self._agents[node] for node in self._stations]
        result([agent.meet.remote(contacts) for agent in agents])
        result([agent.await_links.remote(contacts) for agent in agents])

    def _retire(self, nodes: list[str]) -> None:
        gone = [(self._agents.pop(node), self._stations.pop(node)) for node in nodes]
        for stop in [agent.stop.remote() for agent, _ in gone]:
            with contextlib.suppress(RayActorError, Error):
                result(stop)
        for agent, station in gone:
            ray.kill(agent)
            if self._key is not None:
                for node in self._stations:
                    self._agents[node].forget.remote(station.contact.name)
