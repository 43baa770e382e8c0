"""Every call that waits, as a coroutine. The `aio` of a client, ticket, table or shuffle has them.

They take the arguments of the blocking calls, run on asyncio's event loop, and use no thread.
"""

import asyncio
import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from barge import _arguments, _barge, streams
from barge._arguments import DEFAULT_TIMEOUT, Names, Path, Validation
from barge.aio import _streams
from barge.aio._poller import run
from barge.aio._streams import AsyncStream
from barge.client import Client, Ticket
from barge.drafts import Draft, Members, as_members
from barge.shuffling import Maps, PartitionSize, Shuffle, in_range, put_arguments, with_nodes
from barge.table import Table

__all__ = [
    "AsyncClient",
    "AsyncDraft",
    "AsyncShuffle",
    "AsyncStream",
    "AsyncTable",
    "AsyncTicket",
    "AsyncWriter",
    "connect",
]

_P = ParamSpec("_P")
_R = TypeVar("_R")


def _coroutine(
    blocking: Callable[Concatenate[Client, _P], _R],
    wrap: Callable[..., _R] = lambda result, *_: result,
) -> Callable[Concatenate["AsyncClient", _P], Coroutine[Any, Any, _R]]:
    """`wrap` does with the extension's result what `blocking` does. It gets the arguments too."""

    async def awaited(self: "AsyncClient", /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        method, arguments = _arguments.record(
            self._client._handle, lambda handle: blocking(Client(handle), *args, **kwargs)
        )
        return wrap(await run(method, *arguments), *arguments)

    functools.update_wrapper(awaited, blocking)
    return awaited


class AsyncClient:
    """`Client.aio`."""

    __slots__ = ("_client",)

    def __init__(self, client: Client) -> None:
        self._client = client

    send = _coroutine(Client.send, lambda handle, *_: Ticket(handle))
    get = _coroutine(Client.get, lambda handle, *_: Table(handle))
    get_many = _coroutine(Client.get_many, lambda handles, *_: [*map(Table, handles)])
    recv = _coroutine(Client.recv, lambda handle, *_: Table(handle))
    shuffle = _coroutine(Client.shuffle, lambda handle, *_: Shuffle(handle))
    join_shuffle = _coroutine(Client.join_shuffle, lambda handle, *_: Shuffle(handle))
    shuffles = _coroutine(Client.shuffles, lambda rows, *_: with_nodes(rows))
    drop_shuffle = _coroutine(Client.drop_shuffle)
    drop = _coroutine(Client.drop)
    list = _coroutine(Client.list)
    describe = _coroutine(Client.describe)
    stats = _coroutine(Client.stats, lambda rows: rows[0])
    peers = _coroutine(Client.peers)
    add_peer = _coroutine(Client.add_peer)
    remove_peer = _coroutine(Client.remove_peer)
    drain = _coroutine(Client.drain)
    resume = _coroutine(Client.resume)

    async def allocate(
        self, members: Members, timeout: float | None = DEFAULT_TIMEOUT, *, device: object = None
    ) -> Draft:
        allocate = self._client._handle.allocate
        return Draft(self._client, await run(allocate, as_members(members), timeout, device))

    async def send_stream(
        self,
        source: Any,
        name: str,
        to: Names | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
        *,
        device: object = None,
        max_bytes: int | None = None,
        max_depth: int | None = None,
    ) -> Ticket:
        """`source` may also be an asynchronous iterable. A cancellation fails the stream."""
        how = streams.producer_arguments(to, timeout, device, max_bytes, max_depth)
        return Ticket(await _streams.send(self._client._handle, source, name, how))

    def recv_stream(
        self,
        name: str,
        timeout: float | None = DEFAULT_TIMEOUT,
        *,
        producers: int = 1,
        patience: float | None = 5,
        device: object = None,
        validate: Validation = "bounds",
    ) -> AsyncStream:
        """The tables of a stream, for `async for`."""
        stream = self._client.recv_stream(
            name, timeout, producers=producers, patience=patience, device=device, validate=validate
        )
        return AsyncStream(stream._handle)


class AsyncDraft:
    """`Draft.aio`."""

    __slots__ = ("_draft",)

    def __init__(self, draft: Draft) -> None:
        self._draft = draft

    async def send(
        self,
        name: str,
        to: Names | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
        *,
        stream: int | None = None,
        **options: Any,
    ) -> Ticket:
        with self._draft._sending(stream) as data:
            return await self._draft._client.aio.send(data, name, to, timeout, **options)


class AsyncTicket:
    """`Ticket.aio`. `await ticket` is `await ticket.aio.wait()`."""

    __slots__ = ("_ticket",)

    def __init__(self, ticket: Ticket) -> None:
        self._ticket = ticket

    async def wait(self, timeout: float | None = None) -> Ticket:
        """If this wait is cancelled or times out, the delivery goes on."""
        await run(self._ticket._handle.wait, timeout)
        return self._ticket

    async def retry(self, timeout: float | None = DEFAULT_TIMEOUT) -> Ticket:
        await run(self._ticket._handle.retry, timeout)
        return self._ticket

    async def cancel(self) -> None:
        await run(self._ticket._handle.cancel)


class AsyncTable:
    """`Table.aio`."""

    __slots__ = ("_table",)

    def __init__(self, table: Table) -> None:
        self._table = table

    async def ack(self) -> None:
        await run(self._table._handle.ack)


class AsyncWriter:
    """A `Writer` for `async with`. Its calls take turns, and a cancelled put aborts it."""

    __slots__ = ("_handle", "_has_ended", "_lock", "_timeout", "won")

    def __init__(self, handle: _barge.Writer, timeout: float | None) -> None:
        self._handle = handle
        self._timeout = timeout
        self._lock = asyncio.Lock()
        self._has_ended = False
        self.won: bool | None = None

    async def put(
        self,
        data: Any,
        *,
        partition_ids: Any = None,
        splits: Iterable[int] | None = None,
        device: object = None,
        stream: int | None = None,
    ) -> None:
        rows = put_arguments(data, partition_ids, splits, stream)
        async with self._lock:
            await run(self._handle.put, *rows, self._timeout, device)

    async def commit(self) -> bool:
        async with self._lock:
            self._has_ended = True
            if self.won is None:
                self.won = bool(await run(self._handle.commit, self._timeout))
            return self.won

    async def abort(self) -> None:
        async with self._lock:
            self._has_ended = True
            self._handle.abort()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is not None:
            await self.abort()
        elif not self._has_ended:
            await self.commit()


class AsyncShuffle:
    """`Shuffle.aio`."""

    __slots__ = ("_shuffle",)

    def __init__(self, shuffle: Shuffle) -> None:
        self._shuffle = shuffle

    async def writer(
        self, map: int, attempt: int = 0, timeout: float | None = DEFAULT_TIMEOUT
    ) -> AsyncWriter:
        in_range("map", map, self._shuffle.maps)
        return AsyncWriter(await run(self._shuffle._handle.writer, map, attempt), timeout)

    async def read(
        self,
        partition: int,
        timeout: float | None = DEFAULT_TIMEOUT,
        *,
        device: object = None,
        maps: Maps | None = None,
        columns: Names | None = None,
    ) -> Table:
        in_range("partition", partition, self._shuffle.partitions)
        wanted = self._shuffle._wanted(partition, timeout, device, maps, columns)
        return Table(await run(self._shuffle._handle.read, wanted))

    async def read_batches(
        self,
        partition: int,
        max_bytes: int = 1 << 28,
        timeout: float | None = DEFAULT_TIMEOUT,
        *,
        device: object = None,
        maps: Maps | None = None,
        columns: Names | None = None,
    ) -> AsyncIterator[Table]:
        batches = self._shuffle.read_batches(
            partition, max_bytes, timeout, device=device, maps=maps, columns=columns
        )
        while not batches._is_at_end:
            yield batches._advance(*await run(batches._handle.read_batch, *batches._next_read()))

    async def sizes(self, timeout: float | None = DEFAULT_TIMEOUT) -> list[PartitionSize]:
        return [PartitionSize(*size) for size in await run(self._shuffle._handle.sizes, timeout)]

    async def drop(self) -> None:
        await run(self._shuffle._handle.drop)


async def connect(socket: Path | None = None, timeout: float | None = DEFAULT_TIMEOUT) -> Client:
    """As `barge.connect`."""
    path = None if socket is None else _arguments.path(socket)
    return Client(await run(_barge.connect, path, timeout))
