"""A PyTorch dataset over a name."""

import math
import multiprocessing
import time
from collections.abc import Callable, Iterator
from typing import Any

from barge import _barge
from barge._arguments import DEFAULT_TIMEOUT, Path
from barge._extras import missing_extra
from barge.client import connect
from barge.errors import DataLost, InvalidInput, Timeout
from barge.streams import Producer, ProducerFailed, name_for_rank, take_turns
from barge.table import Table

try:
    import torch.distributed
    from torch.utils.data import IterableDataset, get_worker_info
except ModuleNotFoundError as error:
    raise missing_extra("torch", error) from error

__all__ = ["Producer", "ProducerFailed", "TableDataset"]

_MAX_WORKERS = 256
_BAD_ENDS = (ProducerFailed, DataLost)
_LONGEST_MESSAGE = 4096
_LONGEST_WAIT = 0.25  # after which a worker looks at how much patience it has left


def _place_in_job() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


class _BadEnd:
    """The error that one worker met, for the others: a DataLoader may be waiting on any of them."""

    def __init__(self) -> None:
        self._kind = multiprocessing.RawValue("i", -1)
        self._message = multiprocessing.RawArray("B", _LONGEST_MESSAGE)

    def share(self, error: Exception) -> None:
        text = str(error).encode(errors="replace")[:_LONGEST_MESSAGE]
        self._message[: len(text)] = list(text)
        self._kind.value = _BAD_ENDS.index(type(error))

    def check(self) -> None:
        if self._kind.value >= 0:
            text = bytes(self._message).rstrip(b"\0").decode(errors="replace")
            raise _BAD_ENDS[self._kind.value](text)


class TableDataset(IterableDataset):  # type: ignore[misc]
    """Yields the tables of `name`, each through `transform`, until all `producers` have closed.

    A producer's exception or death raises `ProducerFailed`, and silence for `timeout` raises
    `Timeout`, so a loop that ends has seen every row. `rank` and `ranks` default to those of
    `torch.distributed`.
    A table is a batch, so give a `DataLoader` `batch_size=None`. Its workers share the tables.
    """

    def __init__(
        self,
        name: str,
        producers: int = 1,
        *,
        socket: Path | None = None,
        rank: int | None = None,
        ranks: int | None = None,
        device: object = None,
        timeout: float | None = DEFAULT_TIMEOUT,
        transform: Callable[[Table], Any] = Table.to_torch,
    ) -> None:
        if producers < 1:
            raise InvalidInput(f"a stream has 1 producer or more, not {producers}")
        own_rank, own_ranks = _place_in_job()
        self._name = name_for_rank(
            name, own_rank if rank is None else rank, own_ranks if ranks is None else ranks
        )
        self._producers, self._socket, self._device = producers, socket, device
        self._timeout, self._transform = timeout, transform
        # Shared with a DataLoader's workers. They take tables in turn, or one could take the next
        # pass's first table while another holds this pass's end. Spawn's lock also suits a fork.
        self._turn = multiprocessing.get_context("spawn").Lock()
        self._ends_seen = multiprocessing.RawValue("q")
        self._heard_at = multiprocessing.RawValue("d")
        self._bad_end = _BadEnd()
        self._passes_done = multiprocessing.RawArray("q", _MAX_WORKERS)

    def __iter__(self) -> Iterator[Any]:
        info = get_worker_info()
        worker = 0 if info is None else info.id
        if worker >= _MAX_WORKERS:
            raise InvalidInput(f"a dataset serves at most {_MAX_WORKERS} workers")
        ends_due = (self._passes_done[worker] + 1) * self._producers
        wait = _LONGEST_WAIT if self._timeout is None else min(self._timeout, _LONGEST_WAIT)
        consumer = take_turns(connect(self._socket), self._name, wait, self._device)
        while (table := self._next_table(consumer, ends_due)) is not None:
            yield self._transform(table)
            del table
        self._passes_done[worker] += 1

    def _next_table(self, consumer: _barge.Consumer, ends_due: int) -> Table | None:
        """None once the pass has ended."""
        asked_at = time.monotonic()
        while not self._turn.acquire(timeout=self._patience(asked_at)):
            if self._patience(asked_at) == 0:
                raise self._silence(ends_due)
        try:
            self._bad_end.check()
            return self._take(consumer, ends_due, asked_at)
        except _BAD_ENDS as error:
            self._bad_end.share(error)
            raise
        finally:
            self._turn.release()

    def _take(self, consumer: _barge.Consumer, ends_due: int, asked_at: float) -> Table | None:
        while self._ends_seen.value < ends_due:
            try:
                table = consumer.next()
            except Timeout:
                if self._patience(asked_at) == 0:
                    raise self._silence(ends_due) from None
                continue
            self._heard_at.value = time.monotonic()
            if table is not None:
                return Table(table)
            self._ends_seen.value += 1
        return None

    def _patience(self, asked_at: float) -> float | None:
        """The seconds left to wait. A table that another worker took breaks the silence too."""
        if self._timeout is None or self._timeout == math.inf:
            return None
        silent_since: float = max(asked_at, self._heard_at.value)
        return max(silent_since + self._timeout - time.monotonic(), 0)

    def _silence(self, ends_due: int) -> Timeout:
        still_open = ends_due - self._ends_seen.value
        return Timeout(
            f"nothing came to {self._name!r} for {self._timeout} s, and {still_open} of its"
            f" {self._producers} producers have not closed"
        )
