"""`barge.dask.shuffle`."""

from collections.abc import Hashable
from typing import Any

import dask.dataframe as dd
from pandas.api.types import is_list_like

from barge.dask._job import build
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
    frame = optimised(frame)
    meta = dd.utils.make_meta(frame)
    if on_index == (on is not None):
        raise InvalidInput("shuffle needs either `on` or on_index=True")
    keys = index_keys(meta) if on_index else find_keys(meta, on)
    side = Side(
        meta.reset_index(drop=True) if ignore_index else meta,
        frame.npartitions,
        keys,
        not ignore_index,
        {},
    )
    partitions = frame.npartitions if npartitions is None else npartitions
    return build("shuffle", [(frame, side)], partitions, side.meta)


def optimised(frame: Any) -> Any:
    """Dask's optimiser cannot see through a finished graph, and may change the partitions."""
    if not isinstance(frame, dd.DataFrame):
        raise WrongType(f"expected a Dask DataFrame, not {type(frame).__name__}")
    return frame.optimize()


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
