"""The shuffle stage of a distributed job: map tasks put tables, reduce tasks read partitions."""

import contextlib
import os
import threading
from collections.abc import Iterable
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from barge import _arguments, _barge
from barge._arguments import DEFAULT_TIMEOUT, Names
from barge._data import as_data
from barge.errors import DaemonUnavailable, InvalidInput, WrongType
from barge.partitioning import as_ids
from barge.table import Table

if TYPE_CHECKING:
    from barge.aio import AsyncShuffle

DEFAULT_TTL = 86400.0
Maps = range | slice


class PartitionSize(NamedTuple):
    rows: int
    bytes: int
    """Without padding and dictionary values."""


def as_schema(schema: Any) -> object:
    """An Arrow schema's capsule, or else a table that stands for its schema."""
    if hasattr(schema, "__arrow_c_schema__"):
        return schema.__arrow_c_schema__()
    return as_data(schema)


def in_range(kind: str, number: int, count: int) -> int:
    """The extension's own error for a negative number would not say which argument it is."""
    if isinstance(number, Integral) and not 0 <= number < count:
        raise InvalidInput(f"{kind} {number} is out of range: the shuffle has {count} {kind}s")
    return number


def put_arguments(
    data: Any, partition_ids: Any, splits: Iterable[int] | None, stream: int | None
) -> tuple[_barge.Data, _barge.Data | None, tuple[int, ...] | None]:
    described = as_data(data, None, stream)
    ids = None if partition_ids is None else as_ids(partition_ids)
    return described, ids, None if splits is None else tuple(splits)


def with_nodes(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """In libbarge's report, the rows of a shuffle's nodes follow its own."""
    shuffles: list[dict[str, Any]] = []
    for row in rows:
        if "node" in row:
            shuffles[-1]["nodes"].append(row)
        else:
            shuffles.append(row | {"nodes": []})
    return shuffles


class Writer:
    """One attempt at one map. Its rows are invisible until it commits.

    As a context manager it commits on a clean exit and aborts on an exception. It is also aborted
    if it is dropped, or its process dies.
    """

    __slots__ = ("_handle", "_has_ended", "_lock", "_timeout", "won")

    def __init__(self, handle: _barge.Writer, timeout: float | None) -> None:
        self._handle = handle
        self._timeout = timeout
        self._lock = threading.Lock()
        self._has_ended = False
        self.won: bool | None = None
        """After a commit: False if another attempt of the map had committed first."""

    def put(
        self,
        data: Any,
        *,
        partition_ids: Any = None,
        splits: Iterable[int] | None = None,
        device: object = None,
        stream: int | None = None,
    ) -> None:
        """Adds a table, and returns once `data` may be reused, while its pieces travel.

        Rows go where the shuffle's keys send them, or `partition_ids` (an integer for each row), or
        `splits` (the rows at which each partition but the first starts). A table that is refused
        leaves the attempt usable.
        """
        rows = put_arguments(data, partition_ids, splits, stream)
        with self._lock:
            self._handle.put(*rows, self._timeout, device)

    def commit(self) -> bool:
        """Returns once every owner holds the pieces: True, unless another attempt came first."""
        with self._lock:
            self._has_ended = True
            if self.won is None:
                self.won = self._handle.commit(self._timeout)
            return self.won

    def abort(self) -> None:
        """Discards the rows, unless they have been committed."""
        with self._lock:
            self._has_ended = True
            self._handle.abort()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is not None:
            self.abort()
        elif not self._has_ended:
            self.commit()


class Batches:
    """What `Shuffle.read_batches` returns: an iterator of tables. One thread at a time uses it.

    Each `__arrow_c_stream__` gives the batches that are left, in host memory, and leaves the
    iterator where it is.
    """

    __slots__ = ("_handle", "_is_at_end", "_max_bytes", "_row", "_wanted")

    def __init__(self, handle: _barge.Shuffle, wanted: tuple[Any, ...], max_bytes: int) -> None:
        self._handle = handle
        self._wanted = wanted
        self._max_bytes = max_bytes
        self._row = 0
        self._is_at_end = False

    def _next_read(self) -> tuple[tuple[Any, ...], int, int]:
        in_range("partition", self._wanted[0], self._handle.parameters()[2])
        return self._wanted, self._max_bytes, self._row

    def _advance(self, handle: _barge.Table, is_at_end: bool) -> Table:
        batch = Table(handle)
        self._row += batch.num_rows
        self._is_at_end = is_at_end
        return batch

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Table:
        if self._is_at_end:
            raise StopIteration
        return self._advance(*self._handle.read_batch(*self._next_read()))

    def close(self) -> None:
        """Ends the iteration."""
        self._is_at_end = True

    def __arrow_c_stream__(self, requested_schema: object = None) -> Any:
        return self._handle.to_arrow(*self._next_read(), self._is_at_end)


class Shuffle:
    """What `Client.shuffle` returns. Many threads may use it at once. It keeps its client alive.

    It pickles as its id. Unpickling joins through $BARGE_SOCKET if that is set, or else through the
    same socket if it answers there, or else through the default one.
    """

    __slots__ = ("_handle", "id", "maps", "name", "partitions", "replicas")

    def __init__(self, handle: _barge.Shuffle) -> None:
        self._handle = handle
        self.id, self.name, self.partitions, self.maps, self.replicas = handle.parameters()

    @property
    def aio(self) -> "AsyncShuffle":
        """Each call that waits, as a coroutine."""
        from barge.aio import AsyncShuffle

        return AsyncShuffle(self)

    def owner(self, partition: int) -> str:
        """A node that held a partition at the join. Reading it there takes no transfer."""
        return self._handle.owner(in_range("partition", partition, self.partitions))

    @property
    def decider(self) -> str:
        """The node that, at the join, decided which attempt of each map won."""
        return self._handle.decider()

    def writer(self, map: int, attempt: int = 0, timeout: float | None = DEFAULT_TIMEOUT) -> Writer:
        """Starts an attempt at a map. `timeout` bounds each put with its delivery, and the commit.

        `attempt` names it in messages: two writers never share rows, even if it is the same.
        """
        return Writer(self._handle.writer(in_range("map", map, self.maps), attempt), timeout)

    def _wanted(
        self,
        partition: int,
        timeout: float | None,
        device: object,
        maps: Maps | None,
        columns: Names | None,
    ) -> tuple[Any, ...]:
        # A pair would pass for a start and a stop, and the caller would miss the last map's rows.
        if not isinstance(maps, Maps | None):
            raise WrongType(f"maps is a range or a slice, not {maps!r}")
        span = _arguments.rows(maps, "maps", self.maps)
        is_numbers = span and all(isinstance(bound, Integral) for bound in span)
        if span and is_numbers and not 0 <= span[0] <= span[1] <= self.maps:
            raise InvalidInput(
                f"maps=range{span} is out of range: the shuffle has {self.maps} maps",
                name=self.name,
            )
        return partition, timeout, device, span, _arguments.names(columns)

    def read(
        self,
        partition: int,
        timeout: float | None = DEFAULT_TIMEOUT,
        *,
        device: object = None,
        maps: Maps | None = None,
        columns: Names | None = None,
    ) -> Table:
        """Waits until every map has committed, and joins the partition's pieces in map order.

        `maps` is a range of the maps whose rows are wanted. Only the `columns` asked for leave the
        owner, and with them pandas' row labels if the shuffle keeps those.
        """
        in_range("partition", partition, self.partitions)
        return Table(self._handle.read(self._wanted(partition, timeout, device, maps, columns)))

    def read_batches(
        self,
        partition: int,
        max_bytes: int = 1 << 28,
        timeout: float | None = DEFAULT_TIMEOUT,
        *,
        device: object = None,
        maps: Maps | None = None,
        columns: Names | None = None,
    ) -> Batches:
        """The rows of `read` as tables of at most `max_bytes`, each fetched when it is asked for.

        Batches are smaller where a daemon has little memory, and larger only if one row or the
        dictionaries need it. An empty partition gives one empty table. `timeout` is for each.
        """
        wanted = self._wanted(partition, timeout, device, maps, columns)
        return Batches(self._handle, wanted, max_bytes)

    def sizes(self, timeout: float | None = DEFAULT_TIMEOUT) -> list[PartitionSize]:
        """Waits until every map has committed, and gives each partition's rows and bytes."""
        return [PartitionSize(*size) for size in self._handle.sizes(timeout)]

    def drop(self) -> None:
        """Frees the shuffle and its name on every node. Tables that were read stay valid."""
        self._handle.drop()

    def __reduce__(self) -> tuple[Any, ...]:
        return _join_nearby, (self.id, os.path.abspath(self._handle.socket()))

    def __repr__(self) -> str:
        return f"<barge.Shuffle {self.name!r}, {self.maps} maps by {self.partitions} partitions>"


def _connect_nearby(socket: str) -> _barge.Client:
    if not os.environ.get("BARGE_SOCKET"):
        with contextlib.suppress(DaemonUnavailable):
            return _barge.connect(_arguments.path(socket), DEFAULT_TIMEOUT)
    return _barge.connect(None, DEFAULT_TIMEOUT)


def _join_nearby(id: str, socket: str) -> Shuffle:
    return Shuffle(_connect_nearby(socket).join_shuffle(id, DEFAULT_TIMEOUT))
