"""Teaches Dask the shuffle method "barge". No other module changes Dask.

Dask has no registry of methods, so this wraps the steps in which its optimiser chooses one. Rows go
where Dask's own methods put them, so what Dask knows about partitions stays true. The exception is
a join in which they would miss each other.
"""

import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import dask.bag.core
import pandas as pd
from dask._expr import Expr as AnyExpr
from dask.dataframe.dask_expr._expr import (
    Expr,
    Partitions,
    is_valid_blockwise_op,
    optimize_blockwise_fusion,
)
from dask.dataframe.dask_expr._groupby import GroupByApply, GroupByBase
from dask.dataframe.dask_expr._merge import BlockwiseMerge, BroadcastJoin, HashJoinP2P, Merge
from dask.dataframe.dask_expr._reductions import ApplyConcatApply, DropDuplicates
from dask.dataframe.dask_expr._shuffle import RearrangeByColumn, Shuffle, _is_numeric_cast_type
from dask.utils import get_default_shuffle_method
from pandas.api.types import is_hashable, is_string_dtype

from barge.dask._expressions import BargeBarrier, exchange, lie_together
from barge.dask._merge import Join, key_pairs, sides_by_values, values_dtype
from barge.dask._shuffle import as_labels
from barge.dask._side import Hash, Side, index_keys, key_dtype
from barge.errors import InvalidInput

METHOD = "barge"

Lower = Callable[[Any], Any]


def install() -> None:
    for kind, lower in (Shuffle, _by_numbers), (RearrangeByColumn, _by_keys), (Merge, _merge):
        kind._lower = functools.partialmethod(lower, kind._lower)
    known = Merge.unique_partition_mapping_columns_from_shuffle.fget
    Merge.unique_partition_mapping_columns_from_shuffle = property(
        functools.partial(_partitioned_by, known=known)
    )
    for kind in ApplyConcatApply, GroupByApply:
        needs = functools.partial(_needs_shuffle, needs=kind.need_to_shuffle.func)
        kind.need_to_shuffle = functools.cached_property(needs)
        kind.need_to_shuffle.__set_name__(kind, "need_to_shuffle")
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
    planned = _for_tasks(merge)
    if pairs := _pairs_that_dask_would_miss(planned):
        frames = [merge.left, merge.right]
        sides = sides_by_values([frame._meta for frame in frames], pairs, [{}, {}])
        count = merge.operand("_npartitions") or max(frame.npartitions for frame in frames)
        return _join(merge, list(zip(frames, sides, strict=True)), count)
    join = lower(planned)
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


def _for_tasks(merge: Any) -> Any:
    return merge.substitute_parameters({"shuffle_method": "tasks"})


def _is_aligned(merge: Any) -> bool:
    """Such a join hashes nothing."""
    is_by_divisions = merge.merge_indexed_left and merge.merge_indexed_right
    return bool(merge._is_single_partition_broadcast or is_by_divisions)


def _pairs_that_dask_would_miss(merge: Any) -> list[tuple[Hashable, Hashable]] | None:
    """The keys, if the join that Dask plans would lose or double rows under any method."""
    metas = [merge.left._meta, merge.right._meta]
    if _is_aligned(merge) or not all(isinstance(meta, pd.DataFrame) for meta in metas):
        return None
    try:
        pairs = key_pairs(metas, merge.kwargs)
    except InvalidInput:  # Dask knows other ways to give keys, and has its own messages
        return None
    dtypes = [list(map(key_dtype, metas, pair)) for pair in pairs]
    is_right = all(_hashed_as(left) == _hashed_as(right) for left, right in dtypes)
    if merge.is_broadcast_join:
        # The large side is split by a hash that does not take categories as float64.
        has_numbered_categories = any(
            dtype.name == "category" and _is_numeric_cast_type(dtype)
            for pair in dtypes
            for dtype in pair
        )
        # Each partition of the right side that matched a row would give it again.
        doubles = merge.how == "leftsemi" and merge.broadcast_side == "left"
        is_right = merge.how == "inner" or (is_right and not (has_numbered_categories or doubles))
    return None if is_right else pairs


def _hashed_as(dtype: Any) -> str:
    """Dask hashes equal values alike only if this is the same: not times of two units, say."""
    if _is_numeric_cast_type(dtype):
        return "number"
    return "text" if is_string_dtype(values_dtype(dtype)) else str(values_dtype(dtype))


def _partitioned_by(merge: Any, known: Callable[[Any], Any]) -> Any:
    """Dask takes it that its hash has placed the rows of any join, even one that it broadcasts."""
    if isinstance(merge, BroadcastJoin):
        return set() if _is_ours(None) else known(merge)
    if isinstance(merge, HashJoinP2P) or not _is_ours(merge.shuffle_method):
        return known(merge)
    join = _for_tasks(merge)
    is_hashed = not (
        _is_aligned(join) or join.is_broadcast_join or _pairs_that_dask_would_miss(join)
    )
    return known(merge) if is_hashed or merge._is_single_partition_broadcast else set()


def _needs_shuffle(step: Any, needs: Callable[[Any], bool]) -> bool:
    """A group-by on the keys of an explicit call needs none, unless it is to add partitions."""
    if isinstance(step, GroupByBase):
        labels = step._by_columns
    elif isinstance(step, DropDuplicates):
        labels = as_labels(step.frame._meta, step.subset or step.frame.columns)
    else:
        return needs(step)
    return needs(step) and not (
        lie_together(step.frame, set(filter(is_hashable, labels)))
        and (isinstance(step, GroupByApply) or step.split_out <= step.frame.npartitions)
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
    inputs = [(join.left.frame, left), (join.right.frame, right)]
    return _join(join, inputs, join.left.npartitions_out)


def _join(merge: Any, inputs: list[tuple[Any, Side]], partitions: int) -> Any:
    options = {name: value for name, value in merge.kwargs.items() if name != "how"}
    pairs = list(zip(*(side.keys for _, side in inputs), strict=True))
    return exchange(inputs, partitions, finish=Join(merge.how, pairs, options))


def _optimize(plan: Any, optimize: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """`compute` leaves out Dask's fusion, so each partition that was read would wait in a worker,
    and perhaps move to another, between the small steps that lead to the next put."""
    plan = optimize(plan, *arguments, **options)
    if not any(isinstance(each, BargeBarrier) for each in plan.walk()):
        return plan
    # Fusion would compute such a partition anew in each task that takes it, and a function that is
    # not pure would give each other rows. It stops at a choice of partitions.
    while (shared := next(_shared_partitions(plan), None)) is not None:
        plan = plan.substitute(shared, Partitions(shared, [0]))
    return optimize_blockwise_fusion(plan)


def _shared_partitions(plan: Any) -> Iterator[Any]:
    """The steps of one partition that Dask could fuse into a step of several."""
    for step in filter(is_valid_blockwise_op, plan.walk()):
        for each in filter(is_valid_blockwise_op, step.dependencies()):
            if each.npartitions == 1 < step.npartitions:
                yield each


def _method_for_bags() -> str:
    """Bags read the same setting, and would refuse it. Under "p2p" they use tasks too."""
    return "tasks" if _is_ours(None) else str(get_default_shuffle_method())
