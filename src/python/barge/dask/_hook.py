"""Teaches Dask the shuffle method "barge". No other module changes Dask.

Dask has no registry of methods, so this wraps the steps in which its optimiser chooses one. Rows go
where Dask's own methods put them, so what Dask knows about partitions stays true.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import dask.bag.core
import pandas as pd
from dask._expr import Expr as AnyExpr
from dask.dataframe.dask_expr._expr import Expr, optimize_blockwise_fusion
from dask.dataframe.dask_expr._merge import BlockwiseMerge, Merge
from dask.dataframe.dask_expr._shuffle import RearrangeByColumn, Shuffle, _is_numeric_cast_type
from dask.utils import get_default_shuffle_method

from barge.dask._expressions import BargeBarrier, exchange
from barge.dask._merge import Join
from barge.dask._side import Hash, Side, index_keys, key_dtype

METHOD = "barge"

Lower = Callable[[Any], Any]


def install() -> None:
    for kind, lower in (Shuffle, _by_numbers), (RearrangeByColumn, _by_keys), (Merge, _merge):
        kind._lower = functools.partialmethod(lower, kind._lower)
    AnyExpr.optimize = functools.partialmethod(_optimize, AnyExpr.optimize)
    dask.bag.core.get_default_shuffle_method = _method_for_bags


def _is_ours(method: object) -> bool:
    return bool((method or get_default_shuffle_method()) == METHOD)


def _by_numbers(shuffle: Any, lower: Lower) -> Any:
    """Any shuffle can take this way. Dask has put each row's partition in a column."""
    if not _is_ours(shuffle.method):
        return lower(shuffle)
    side = Side((), _keeps_index(shuffle), numbers=shuffle.partitioning_index)
    return _exchange(shuffle, side)


def _by_keys(shuffle: Any, lower: Lower) -> Any:
    """Saves that column, and most of the time that hashing takes."""
    side = _side_of(shuffle) if _is_ours(shuffle.method) else None
    return lower(shuffle) if side is None else _exchange(shuffle, side)


def _keeps_index(shuffle: Any) -> bool:
    """Dask declares that the result of `frame.shuffle` has its index, under any method but "tasks".

    Of the shuffles by keys, only that one has options.
    """
    has_keys = isinstance(shuffle, RearrangeByColumn) or (
        shuffle.original_partitioning_index is not None
    )
    return not shuffle.ignore_index or (has_keys and shuffle.options is not None)


def _exchange(shuffle: Any, side: Side) -> Any:
    is_by_label = not isinstance(shuffle.original_partitioning_index, Expr)
    known = shuffle.unique_partition_mapping_columns_from_shuffle if is_by_label else ()
    return exchange([(shuffle.frame, side)], shuffle.npartitions_out, partitioned_by=known)


def _side_of(shuffle: Any) -> Side | None:
    """None unless the keys are plainly the columns or the index of a pandas frame."""
    meta, given = shuffle.frame._meta, shuffle._partitioning_index
    if type(meta) is not pd.DataFrame or not meta.columns.is_unique or isinstance(given, Expr):
        return None
    keys: tuple[Hashable, ...]
    if shuffle.index_shuffle:
        keys = index_keys(meta)
    elif isinstance(given, list) and given and all(key in list(meta.columns) for key in given):
        keys = tuple(given)
    else:
        return None
    rounded = tuple(key for key in keys if _is_numeric_cast_type(key_dtype(meta, key)))
    return Side(keys, _keeps_index(shuffle), rounded=rounded, hash=Hash.DASK)


def _merge(merge: Any, lower: Lower) -> Any:
    """Dask broadcasts only under the methods that it knows, so the join is planned for "tasks"."""
    if not _is_ours(merge.shuffle_method):
        return lower(merge)
    join = lower(merge.substitute_parameters({"shuffle_method": "tasks"}))
    if not isinstance(join, BlockwiseMerge):
        return join
    added = {
        name: frame
        for name in ("left", "right")
        if isinstance(frame := join.operand(name), RearrangeByColumn)
        and frame.frame._name == merge.operand(name)._name
    }
    if len(added) == 2 and (whole := _index_to_column(join)) is not None:
        return whole
    changes = {"method": METHOD, "ignore_index": bool(added) and _is_on_columns(merge)}
    return join.substitute_parameters(
        {name: frame.substitute_parameters(changes) for name, frame in added.items()}
    )


def _is_on_columns(merge: Any) -> bool:
    """Such a join numbers its rows anew, so its sides' indexes need not travel."""
    return not (merge.left_index or merge.right_index) and all(
        key in frame.columns
        for frame, keys in ((merge.left, merge.left_on), (merge.right, merge.right_on))
        for key in (keys if isinstance(keys, list) else [keys])
    )


def _index_to_column(join: Any) -> Any:
    """The index of such a join depends on whether a whole side is empty, which `Join` is told."""
    if join.left_index == join.right_index or join.how in ("inner", "leftsemi"):
        return None
    left, right = _side_of(join.left), _side_of(join.right)
    if left is None or right is None or len(left.keys) != len(right.keys):
        return None
    options = {name: value for name, value in join.kwargs.items() if name != "how"}
    finish = Join(join.how, list(zip(left.keys, right.keys, strict=True)), options)
    inputs = [(join.left.frame, left), (join.right.frame, right)]
    return exchange(inputs, join.left.npartitions_out, partitioned_by=(), finish=finish)


def _optimize(plan: Any, optimize: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """`compute` leaves out Dask's fusion, so each partition that was read would wait in a worker,
    and perhaps move to another, between the small steps that lead to the next put."""
    plan = optimize(plan, *arguments, **options)
    has_shuffle = any(isinstance(each, BargeBarrier) for each in plan.walk())
    return optimize_blockwise_fusion(plan) if has_shuffle else plan


def _method_for_bags() -> str:
    """Bags read the same setting, and would refuse it. Under "p2p" they use tasks too."""
    return "tasks" if _is_ours(None) else str(get_default_shuffle_method())
