"""What the plugins on the scheduler and on the workers say to each other."""

import inspect
import pickle
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from barge.errors import DaemonUnavailable, DataLost, Error, PeerUnavailable, Timeout

PLUGIN = "barge"
"""The name of each plugin, and of its handler."""

LOSSES = (DaemonUnavailable, DataLost, PeerUnavailable, Timeout)
"""The errors that a new run may cure."""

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
    id: str | None = None
    """The shuffle's, once it has been created. A daemon of the first release gives none."""
    is_complete: bool = False
    """Whether every map has committed."""


class Sealed(NamedTuple):
    """A run whose maps have all finished. It is the barrier's result."""

    run: Run
    channels: tuple[Channel, ...]
    spans: tuple[tuple[int, range | None], ...]
    """What to read in turn, so that rows keep their order: a channel's position, and its maps."""

    def completed(self) -> "Sealed":
        channels = tuple(channel._replace(is_complete=True) for channel in self.channels)
        return self._replace(channels=channels)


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
