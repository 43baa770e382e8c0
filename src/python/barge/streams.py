"""A stream of tables from several producers to the ranks of a training job.

Each table names its producer in its metadata. A consumer that takes one adds a receipt to a name of
that producer's on its own node, so the receipts' version counts the tables taken, and the producer
waits on that. The last table of a producer is a marker that says how it ended and how many it sent,
and the stream ends well only if that many were taken.
"""

import contextlib
import itertools
import uuid
from collections import deque
from typing import Any, Self

from barge import _arguments
from barge._arguments import DEFAULT_TIMEOUT, Names
from barge.client import Client, Ticket
from barge.errors import DataLost, Error, InvalidInput, Timeout
from barge.packing import pack
from barge.table import Table

_PRODUCER = "barge.stream.producer"
_SENT = "barge.stream.sent"
_FAILURE = "barge.stream.failure"
_NO_ROWS = {"nothing": [""]}


class ProducerFailed(Error):
    """A producer of the stream raised an exception, so the stream is incomplete."""


def name_for_rank(name: str, rank: int, ranks: int) -> str:
    """It includes `ranks`, so that a consumer with another count of ranks takes no table."""
    if not 0 <= rank < ranks:
        raise InvalidInput(f"rank {rank} is not one of {ranks} ranks")
    return name if ranks == 1 else f"{name}/{rank}of{ranks}"


def _receipts(producer: str) -> str:
    return f"barge.stream/{producer}"


def _text(table: Table, key: str) -> str | None:
    value = table.metadata.get(key.encode())
    return None if value is None else value.decode()


def _count_receipts(client: Client, producer: str) -> int:
    return max((int(row["version"]) for row in client.list(_receipts(producer))), default=0)


def account_for(client: Client, name: str, table: Table, timeout: float | None) -> bool:
    """Answers a table taken from a stream. True if it holds data, False if it ends a producer.

    The stream's next table must not be taken until this returns.
    """
    producer, sent = _text(table, _PRODUCER), _text(table, _SENT)
    if producer is None:
        return True
    if sent is None:
        client.send(_NO_ROWS, _receipts(producer), timeout=timeout, keep=1).wait()
        return True
    taken = _count_receipts(client, producer)
    client.drop(_receipts(producer))
    if failure := _text(table, _FAILURE):
        raise ProducerFailed(f"a producer of {name!r} failed: {failure}")
    if taken != int(sent):
        cause = (
            f"{client.name!r} has restarted, or another process took some"
            if taken < int(sent)
            else "a put that raised was delivered all the same"
        )
        raise DataLost(
            f"a producer sent {sent} tables to {name!r}, and {taken} were taken: {cause}",
            node=client.name,
            name=name,
        )
    return False


class _Destination:
    """One producer's tables for one rank."""

    def __init__(self, client: Client, name: str, node: str, timeout: float | None) -> None:
        self._client, self._name, self._node, self._timeout = client, name, node, timeout
        self._id = uuid.uuid4().hex
        self._tickets: deque[Ticket] = deque()
        self._sent = 0

    def wait_for_consumer(self, prefetch: int) -> None:
        self.settle(keep=prefetch - 1)
        due = self._sent - prefetch + 1
        if due < 1:
            return
        try:
            with contextlib.suppress(DataLost):  # a later receipt has replaced that one
                self._client.get(_receipts(self._id), self._timeout, version=due, source=self._node)
        except Timeout:
            raise Timeout(
                f"nobody on {self._node!r} took a table of {self._name!r} for {self._timeout} s",
                node=self._node,
                name=self._name,
            ) from None

    def send(self, data: Any, device: object) -> None:
        self._post(data, device, {})
        self._sent += 1

    def end(self, failure: str = "") -> None:
        self._post(_NO_ROWS, None, {_SENT: str(self._sent), _FAILURE: failure})

    def _post(self, data: Any, device: object, notes: dict[str, str]) -> None:
        metadata = {_PRODUCER: self._id, **notes}
        self._tickets.append(
            self._client.send(
                data, self._name, self._node, self._timeout, device=device, metadata=metadata
            )
        )

    def settle(self, keep: int = 0) -> None:
        """Waits until all but the newest `keep` tables are delivered."""
        while len(self._tickets) > keep:
            self._tickets.popleft().wait()


class Producer:
    """Feeds a `barge.torch.TableDataset`. One thread at a time uses it.

    `to` is the node of each rank, in order. With several ranks, every table's rows are shared out
    among them, so all take the same number of steps and no row is dropped or repeated. `put` waits
    while a rank has `prefetch` of this producer's tables still to take.

    As a context manager it ends the stream on a clean exit, and fails it on an exception.
    """

    def __init__(
        self,
        client: Client,
        name: str,
        to: Names | None = None,
        *,
        prefetch: int = 4,
        device: object = None,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> None:
        nodes = (client.name,) if to is None else _arguments.names(to)
        if not nodes or prefetch < 1:
            raise InvalidInput("a producer needs at least one rank, and a prefetch of 1 or more")
        self._destinations = [
            _Destination(client, name_for_rank(name, rank, len(nodes)), node, timeout)
            for rank, node in enumerate(nodes)
        ]
        self._prefetch, self._device = prefetch, device
        self._next_extra = 0  # the rank that gets the next row left over
        self._has_ended = False

    def put(self, data: Any) -> None:
        """Returns once `data` may be reused.

        After a `Timeout` that says that nobody took a table, nothing of `data` was sent.
        """
        if self._has_ended:
            raise InvalidInput("the producer has ended")
        for destination in self._destinations:
            destination.wait_for_consumer(self._prefetch)
        first, *others = zip(self._destinations, self._share_out(data), strict=True)
        first[0].send(first[1], self._device)
        try:
            for destination, share in others:
                destination.send(share, self._device)
        except BaseException as error:
            # Some ranks have their share, so the put can be neither repeated nor left out.
            self.fail(f"{type(error).__name__}: {error}")
            raise

    def _share_out(self, data: Any) -> list[Any]:
        ranks = len(self._destinations)
        if ranks == 1:
            return [data]
        table = data if isinstance(data, Table) else pack(data)
        if table.kind != "table":
            raise InvalidInput("only tensors of one length can be shared out among ranks")
        each, extra = divmod(table.num_rows, ranks)
        sizes = [each + ((rank - self._next_extra) % ranks < extra) for rank in range(ranks)]
        self._next_extra = (self._next_extra + extra) % ranks
        bounds = itertools.accumulate(sizes, initial=0)
        return [table.copy(rows=rows) for rows in itertools.pairwise(bounds)]

    def close(self) -> None:
        """Ends this producer's part of the stream, once every table is known to have arrived."""
        if self._has_ended:
            return
        try:
            for destination in self._destinations:
                destination.settle()
        except Error as error:
            self.fail(str(error))
            raise
        self._has_ended = True
        for destination in self._destinations:
            destination.end()
        for destination in self._destinations:
            destination.settle()

    def fail(self, reason: str) -> None:
        """Makes every rank raise `ProducerFailed`. One that cannot be told will time out."""
        if self._has_ended:
            return
        self._has_ended = True
        for destination in self._destinations:
            with contextlib.suppress(Error):
                destination.end(ascii(reason)[1:-1] or "no reason was given")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.close()
        else:
            self.fail(f"{type(error).__name__}: {error}")
