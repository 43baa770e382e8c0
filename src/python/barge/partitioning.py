"""Hashing a table's rows, and cutting a table into packed parts. Neither needs a daemon."""

import operator
from collections.abc import Iterable
from typing import Any

from barge import _arguments, _barge
from barge._arguments import Hash, Names
from barge._data import as_data
from barge._interop import dlpack
from barge.column import Tensor, pack_tensor
from barge.errors import InvalidInput
from barge.table import Table


def hash_rows(data: Any, keys: Names, *, hash: Hash = "spark") -> Tensor:
    """An int32 tensor on the data's device: Spark's `hash()` of each row's keys, or libcudf's."""
    capsule = _barge.hash_rows(as_data(data), _arguments.names(keys), hash)
    hashes = _barge.data_new()
    hashes.add_tensor("hash", capsule, dlpack.NO_STREAM)
    return pack_tensor(hashes, None)


def _as_int64s(ids: Iterable[int]) -> Any:
    try:
        import numpy

        return numpy.fromiter(map(operator.index, ids), numpy.int64)
    except (ImportError, TypeError, OverflowError) as error:
        raise InvalidInput(f"cannot read the list of partition ids: {error}") from None


def as_ids(ids: Any) -> _barge.Data:
    """Each row's partition, from a tensor, an Arrow array or a list."""
    if isinstance(ids, list | tuple | range):
        ids = _as_int64s(ids)
    return as_data({"partition_ids": ids})


def partition(
    data: Any,
    keys: Names | None = None,
    partitions: int | None = None,
    *,
    hash: Hash = "spark",
    partition_ids: Any = None,
    splits: Iterable[int] | None = None,
    device: object = None,
) -> list[Table]:
    """Cuts `data` into packed tables, in which rows keep their order.

    Give one of `keys` to hash, `partition_ids` with an integer for each row, or `splits`, the rows
    at which each table but the first starts. The tables share one allocation.
    """
    positions = None if splits is None else tuple(splits)
    if partitions is None:
        if positions is None:
            raise InvalidInput("partition needs the number of partitions, or splits")
        partitions = len(positions) + 1
    ids = None if partition_ids is None else as_ids(partition_ids)
    handles = _barge.partition(
        as_data(data), partitions, _arguments.names(keys), hash, ids, positions, device
    )
    return [Table(handle) for handle in handles]
