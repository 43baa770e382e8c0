"""Gives the workers of a Dask cluster their daemons."""

import os
import uuid
from collections.abc import Callable
from typing import Any, Self

from barge._process import Contact, check_settings, new_key
from barge.dask import _versions
from barge.dask._protocol import PLUGIN
from barge.dask._scheduler import Coordinator
from barge.dask._worker import Agent, Keeper, Setup
from barge.errors import InvalidInput


class Daemons:
    """What `daemons` returns. They run until `close`, or until their host's workers have gone."""

    def __init__(self, client: Any, setup: Setup) -> None:
        self._client = client
        self._user = uuid.uuid4().hex
        self._is_open = True
        client.register_plugin(Coordinator(setup))
        is_first = client.run_on_scheduler(_enter, self._user, client.id, setup)
        try:
            if is_first:
                client.register_plugin(Keeper(setup.cluster))
                client.register_plugin(Agent(setup))
            client.run_on_scheduler(_start)
        except BaseException:
            self.close()
            raise

    def contacts(self) -> dict[str, Contact]:
        """The `name`, `address` and `socket` of each worker's daemon, by the worker's address."""
        return dict(self._client.run_on_scheduler(_contacts))

    def close(self) -> None:
        """Frees every shuffle and stops the daemons that were started, if no other user is left."""
        was_open, self._is_open = self._is_open, False
        client = self._client
        if was_open and client.status == "running" and client.run_on_scheduler(_leave, self._user):
            client.unregister_scheduler_plugin(PLUGIN)
            for is_nanny in client.run_on_scheduler(_registered):
                client.unregister_worker_plugin(PLUGIN, nanny=is_nanny)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def daemons(
    client: Any,
    *,
    socket: str | os.PathLike[str] | Callable[[Any], str] | None = None,
    node: Callable[[Any], str] | None = None,
    timeout: float = 300.0,
    **settings: object,
) -> Daemons:
    """Starts one daemon on each host of `client`'s workers, present and future, and links them.

    A host whose daemon answers at `socket`, or else at $BARGE_SOCKET or the default, keeps that
    one. `socket` may be a function of the `Worker`. So is `node`: workers of a host that it gives
    one name share a daemon. `timeout` bounds each put and read. Other keywords are the settings of
    the daemons that are started.
    """
    _versions.check()
    if getattr(client, "asynchronous", True):
        raise InvalidInput("daemons needs a distributed.Client that is not asynchronous")
    if not timeout > 0:
        raise InvalidInput(f"the timeout must be above zero, not {timeout}")
    check_settings(settings)
    path = os.fspath(socket) if isinstance(socket, os.PathLike) else socket
    return Daemons(client, Setup(os.urandom(8).hex(), new_key(), path, node, timeout, settings))


# The functions below run on the scheduler.


def _enter(user: str, client: str, setup: Setup, dask_scheduler: Any) -> bool:
    """Whether this user's setup is the cluster's. A later user shares the daemons that run."""
    coordinator = dask_scheduler.plugins[PLUGIN]
    if setup.settings and setup.settings != coordinator.setup.settings:
        raise InvalidInput(
            f"this cluster's daemons already run, with the settings {coordinator.setup.settings}"
        )
    coordinator.users[user] = client
    return bool(coordinator.setup.cluster == setup.cluster)


async def _start(dask_scheduler: Any) -> None:
    roster = dask_scheduler.plugins[PLUGIN].roster
    await roster.refresh()
    for worker in roster.failures.keys() & dask_scheduler.workers.keys():
        raise roster.error_of(worker)


async def _contacts(dask_scheduler: Any) -> Any:
    roster = dask_scheduler.plugins[PLUGIN].roster
    roster.is_stale = True
    await roster.refresh()
    return roster.contacts


async def _leave(user: str, dask_scheduler: Any) -> bool:
    """Whether it was the last user."""
    coordinator = dask_scheduler.plugins[PLUGIN]
    coordinator.users.pop(user, None)
    if coordinator.users:
        return False
    await coordinator.stop()
    return True


def _registered(dask_scheduler: Any) -> list[bool]:
    """False for the workers' plugin and True for the nannies', if a start got that far."""
    kinds = {False: dask_scheduler.worker_plugins, True: dask_scheduler.nanny_plugins}
    return [is_nanny for is_nanny, plugins in kinds.items() if PLUGIN in plugins]
