"""What the plugins on the scheduler and on the workers say to each other."""

import inspect
import pickle
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from barge.errors import Error

PLUGIN = "barge"
"""The name of each plugin, and of its handler."""

Key = Hashable
"""A task's key."""


class Run(NamedTuple):
    """One try at a job. Losing a daemon ends it, and the next has another name."""

    job: str
    name: str
    owners: tuple[str, ...]


class Channel(NamedTuple):
    """One Barge shuffle of a run: the input partitions that have one layout.

    A frame's partitions need not have the dtypes that Dask expects, nor all the same.
    """

    name: str
    maps: int
    partitions: int
    replicas: int
    keys: tuple[str, ...]
    schema: bytes
    layout: bytes


class Sealed(NamedTuple):
    """A run whose maps have all finished. It is the barrier's result."""

    run: Run
    channels: tuple[Channel, ...]


def handler(target: object) -> Callable[[bytes], Any]:
    """A handler that answers `call` with the methods of `target`."""

    async def answer(request: bytes) -> bytes:
        method, arguments = pickle.loads(request)
        try:
            result = getattr(target, method)(*arguments)
            return pickle.dumps(await result if inspect.isawaitable(result) else result)
        except Error as error:
            return pickle.dumps(error)

    return answer


async def call(remote: Any, method: str, *arguments: object) -> Any:
    """Calls a method of the plugin behind one of Dask's connections."""
    reply = await getattr(remote, PLUGIN)(request=pickle.dumps((method, arguments)))
    result = pickle.loads(reply)
    if isinstance(result, Error):
        raise result
    return result
