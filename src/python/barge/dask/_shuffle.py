"""`barge.dask.shuffle`."""

from collections.abc import Hashable
from typing import Any

import dask.dataframe as dd
from pandas.api.types import is_list_like

from barge.dask._expressions import Finish, exchange
from barge.dask._side import Side, find_key, index_keys
from barge.errors import InvalidInput, WrongType


def shuffle(
    frame: Any,
    on: Any = None,
    npartitions: int | None = None,
    *,
    ignore_index: bool = False,
    on_index: bool = False,
) -> Any:
    """A lazy Dask DataFrame in which rows with equal keys share a partition, in their old order.

    `on` names columns or levels of the index; or else `on_index` takes the whole index.
    `npartitions` defaults to the input's. `ignore_index` numbers each partition's rows from 0.
    """
    meta = meta_of(frame)
    if on_index == (on is not None):
        raise InvalidInput("shuffle needs either `on` or on_index=True")
    keys = index_keys(meta) if on_index else find_keys(meta, on)
    side = Side(keys, not ignore_index)
    partitions = frame.npartitions if npartitions is None else npartitions
    return collection([(frame.expr, side)], partitions, [keys])


def meta_of(frame: Any) -> Any:
    if not isinstance(frame, dd.DataFrame):
        raise WrongType(f"expected a Dask DataFrame, not {type(frame).__name__}")
    return dd.utils.make_meta(frame)


def collection(
    inputs: list[tuple[Any, Side]],
    partitions: int,
    groups: list[tuple[Hashable, ...]],
    finish: Finish | None = None,
) -> Any:
    """Rows of the result that are equal in the columns of any of `groups` share a partition."""
    expression = exchange(inputs, partitions, groups=groups, finish=finish, is_kept=True)
    return dd.dask_expr.new_collection(expression)


def as_labels(meta: Any, on: Any) -> list[Hashable]:
    if isinstance(on, dd.Series | dd.DataFrame) or hasattr(on, "iloc"):
        raise WrongType(f"keys are given by label, not as a {type(on).__name__}; assign it first")
    is_label = not is_list_like(on) or (isinstance(on, tuple) and on in list(meta.columns))
    return [on] if is_label else list(on)


def find_keys(meta: Any, on: Any) -> tuple[Hashable, ...]:
    keys = tuple(find_key(meta, label) for label in as_labels(meta, on))
    if not keys:
        raise InvalidInput("there must be one key at least")
    return keys
