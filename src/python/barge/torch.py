"""A PyTorch dataset over a name."""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from typing import Any

from barge._arguments import DEFAULT_TIMEOUT, Path
from barge._extras import missing_extra
from barge.client import connect
from barge.errors import InvalidInput, Timeout
from barge.streams import Producer, ProducerFailed, account_for, name_for_rank
from barge.table import Table

try:
    import torch.distributed
    from torch.utils.data import IterableDataset, get_worker_info
except ModuleNotFoundError as error:
    raise missing_extra("torch", error) from error

__all__ = ["Producer", "ProducerFailed", "TableDataset"]

_MAX_WORKERS = 256
# How often a waiting worker looks whether another has seen the end.
_GLANCE = 0.05


def _place_in_job() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


class TableDataset(IterableDataset):  # type: ignore[misc]
    """Yields the tables of `name`, each through `transform`, until all `producers` have closed.

    A producer's exception raises `ProducerFailed`, and silence for `timeout` raises `Timeout`, so a
    loop that ends has seen every row. `rank` and `ranks` default to those of `torch.distributed`.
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
        # Shared with a DataLoader's workers. Each writes only its own slot, so there is no lock.
        self._ends_seen = multiprocessing.RawArray("q", _MAX_WORKERS)
        self._passes_done = multiprocessing.RawArray("q", _MAX_WORKERS)

    def __iter__(self) -> Iterator[Any]:
        info = get_worker_info()
        worker = 0 if info is None else info.id
        if worker >= _MAX_WORKERS:
            raise InvalidInput(f"a dataset serves at most {_MAX_WORKERS} workers")
        ends_due = (self._passes_done[worker] + 1) * self._producers
        client = connect(self._socket)
        heard_at = time.monotonic()
        while (still_open := ends_due - sum(self._ends_seen)) > 0:
            try:
                table = client.recv(self._name, _GLANCE, device=self._device)
            except Timeout:
                self._check_patience(heard_at, still_open)
                continue
            if account_for(client, self._name, table, self._timeout):
                yield self._transform(table)
            else:
                self._ends_seen[worker] += 1
            del table
            heard_at = time.monotonic()
        self._passes_done[worker] += 1

    def _check_patience(self, heard_at: float, still_open: int) -> None:
        if self._timeout is not None and time.monotonic() - heard_at >= self._timeout:
            raise Timeout(
                f"nothing came to {self._name!r} for {self._timeout} s, and {still_open} of its"
                f" {self._producers} producers have not closed"
            ) from None
