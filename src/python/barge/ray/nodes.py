"""Starts the daemons of a Ray job, and finds the one on the caller's node."""

import contextlib
from collections.abc import Iterator
from typing import Any

import ray
from ray.exceptions import ActorUnschedulableError, RayActorError

from barge import client
from barge._process import check_settings, polls
from barge.errors import DaemonUnavailable, InvalidInput
from barge.ray.actors import NO_DAEMONS, REGISTRY, Registry, Station, on_node, result

_END_TIMEOUT = 30.0

_known: tuple[Station, client.Client] | None = None


def _own_node() -> str:
    return str(ray.get_runtime_context().get_node_id())


def _node_runs_a_daemon() -> bool:
    try:
        client.connect().close()
    except DaemonUnavailable:
        return False
    return True


@contextlib.contextmanager
def daemons(**settings: object) -> Iterator[None]:
    """Runs one daemon on every node for the `with` block. Their tables go when it ends.

    The keywords are the daemons' settings. With none, and a daemon already running on this node,
    every node's own daemon is used instead. A node that joins later gets one at its first call.
    """
    global _known
    check_settings(settings)
    if not ray.is_initialized():
        raise InvalidInput("call ray.init() before barge.ray.daemons()")
    adopt = not settings and _node_runs_a_daemon()
    try:
        registry = on_node(Registry, _own_node(), REGISTRY).remote(settings, adopt)
    except ValueError as error:
        raise InvalidInput("barge.ray.daemons() is already running in this namespace") from error
    try:
        result(registry.stations.remote([node["NodeID"] for node in ray.nodes() if node["Alive"]]))
        yield
    finally:
        _known = None
        if ray.is_initialized():
            _end(registry)


def _end(registry: Any) -> None:
    result(registry.stop.remote())
    ray.kill(registry)
    # Ray frees the name in its own time, and the next block needs it.
    with contextlib.suppress(ValueError):
        for _ in polls(_END_TIMEOUT):
            if ray.get_actor(REGISTRY) != registry:
                break


def stations_of(node_ids: list[str]) -> list[Station]:
    """The station of each node, which is started if it is absent or has died."""
    try:
        registry = ray.get_actor(REGISTRY)
    except ValueError:
        raise DaemonUnavailable(NO_DAEMONS) from None
    try:
        return list(result(registry.stations.remote(node_ids)))
    except (RayActorError, ActorUnschedulableError) as error:
        raise DaemonUnavailable(f"{NO_DAEMONS}, or an actor of theirs has died") from error


def _is_current(station: Station, connection: client.Client) -> bool:
    """Ray's workers outlive a `daemons` block, and so does an adopted daemon."""
    try:
        connection.list(REGISTRY)  # any short call shows that the daemon still lives
        return not station.is_adopted or result(ray.get_actor(station.agent).is_serving.remote())
    except (DaemonUnavailable, RayActorError, ValueError):
        return False


def own_station() -> tuple[Station, client.Client]:
    """This node's station, and this process's connection to it, which the caller must not close."""
    global _known
    known = _known
    if known is not None and _is_current(*known):
        return known
    (station,) = stations_of([_own_node()])
    _known = known = station, client.connect(station.contact.socket)
    return known


def connect() -> client.Client:
    """Connects the driver, a task or an actor to the daemon of its node."""
    return client.connect(own_station()[0].contact.socket)
