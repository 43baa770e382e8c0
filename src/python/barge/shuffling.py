"""The shuffle stage of a distributed job: map tasks put tables, reduce tasks read partitions."""

import threading
from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from barge import _barge
from barge._arguments import DEFAULT_TIMEOUT
from barge._data import as_data
from barge.errors import InvalidInput
from barge.partitioning import as_ids
from barge.table import Table

if TYPE_CHECKING:
    from barge.aio import AsyncShuffle

DEFAULT_TTL = 86400.0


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


class Shuffle:
    """What `Client.shuffle` returns. Many threads may use it at once. It keeps its client alive."""

    __slots__ = ("_handle", "maps", "name", "partitions")

    def __init__(self, handle: _barge.Shuffle, name: str, partitions: int, maps: int) -> None:
        self._handle = handle
        self.name = name
        self.partitions = partitions
        self.maps = maps

    @property
    def aio(self) -> "AsyncShuffle":
        """Each call that waits, as a coroutine."""
        from barge.aio import AsyncShuffle

        return AsyncShuffle(self)

    def owner(self, partition: int) -> str:
        """The node that holds a partition. Reading it there takes no transfer."""
        return self._handle.owner(in_range("partition", partition, self.partitions))

    @property
    def decider(self) -> str:
        """The node that decides which attempt of each map won."""
        return self._handle.decider()

    def writer(self, map: int, attempt: int = 0, timeout: float | None = DEFAULT_TIMEOUT) -> Writer:
        """Starts an attempt at a map. `timeout` bounds each put with its delivery, and the commit.

        `attempt` names it in messages: two writers never share rows, even if it is the same.
        """
        return Writer(self._handle.writer(in_range("map", map, self.maps), attempt), timeout)

    def read(
        self, partition: int, timeout: float | None = DEFAULT_TIMEOUT, *, device: object = None
    ) -> Table:
        """Waits until every map has committed, and joins the partition's pieces in map order."""
        in_range("partition", partition, self.partitions)
        return Table(self._handle.read(partition, timeout, device))

    def read_batches(
        self,
        partition: int,
        max_bytes: int = 1 << 28,
        timeout: float | None = DEFAULT_TIMEOUT,
        *,
        device: object = None,
    ) -> Iterator[Table]:
        """The rows of `read` as tables of at most `max_bytes`, each fetched when it is asked for.

        Batches are smaller where a daemon has little memory, and larger only if one row or the
        dictionaries need it. An empty partition gives one empty table. `timeout` is for each.
        """
        in_range("partition", partition, self.partitions)
        row, is_at_end = 0, False
        while not is_at_end:
            handle, is_at_end = self._handle.read_batch(partition, max_bytes, row, timeout, device)
            batch = Table(handle)
            row += batch.num_rows
            yield batch
            del handle, batch

    def sizes(self, timeout: float | None = DEFAULT_TIMEOUT) -> list[PartitionSize]:
        """Waits until every map has committed, and gives each partition's rows and bytes."""
        return [PartitionSize(*size) for size in self._handle.sizes(timeout)]

    def drop(self) -> None:
        """Frees the shuffle and its name on every node. Tables that were read stay valid."""
        self._handle.drop()

    def __repr__(self) -> str:
        return f"<barge.Shuffle {self.name!r}, {self.maps} maps by {self.partitions} partitions>"
