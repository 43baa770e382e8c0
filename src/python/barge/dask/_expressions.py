"""A shuffle as expressions of Dask's optimiser: a put of each input, a barrier, and reads.

Puts and reads are blockwise, so Dask fuses them with their neighbours. One task can then read two
shuffles, join them and put the result, and no partition waits in a worker's memory.
"""

import functools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Protocol

import cloudpickle
import dask
from dask.dataframe.dask_expr._expr import (
    Assign,
    Blockwise,
    Expr,
    Filter,
    PartitionsFiltered,
    Projection,
    determine_column_projection,
)
from dask.dataframe.dask_expr.io import BlockwiseIO
from dask.task_spec import Task, TaskRef

from barge.dask import _job
from barge.dask._protocol import Key
from barge.dask._side import Side, stored_meta
from barge.errors import InvalidInput

_MOST_PARTITIONS = 1 << 20


class Finish(Protocol):
    """Makes an output partition from that partition of each side."""

    def meta(self, *metas: Any) -> Any: ...

    def needs(self, label: Hashable, wanted: set[Hashable]) -> bool:
        """Whether it takes a side's column of that label to give the wanted columns."""

    def run(self, frames: list[Any], has_rows: list[bool], meta: Any) -> Any:
        """`has_rows` is about the whole of each side."""


def exchange(
    inputs: Sequence[tuple[Any, Side]],
    partitions: int,
    *,
    partitioned_by: Iterable[Hashable] = (),
    groups: Iterable[tuple[Hashable, ...]] = (),
    finish: Finish | None = None,
    is_kept: bool = False,
) -> Any:
    """The expression that shuffles each input's expression. Puts fill in a side's meta and maps.

    Dask's own hash of each of `partitioned_by` places the result's rows. Of `groups` it is only
    known that rows which are equal in the columns of one share a partition.
    `is_kept` leaves the rows in the daemons while a client holds a task that reads them.
    """
    if not isinstance(partitions, int) or not 1 <= partitions <= _MOST_PARTITIONS:
        raise InvalidInput(
            f"npartitions must lie between 1 and {_MOST_PARTITIONS}, not {partitions!r}"
        )
    barriers = [
        BargeBarrier(BargePut(frame, side, partitions, _replicas()), is_kept)
        for frame, side in inputs
    ]
    sides = tuple(side for _, side in inputs)
    known = tuple(sorted(partitioned_by, key=repr))
    return BargeRead(sides, partitions, finish, known, tuple(groups), None, *barriers)


def lie_together(frame: Any, labels: set[Hashable]) -> bool:
    """Whether an explicit call has put the rows that are equal in these columns in one partition.

    Dask is not told of such groups: it would take them for its own hash, and it carries what it
    knows through steps that change or remove the keys.
    """
    if not any(isinstance(each, BargeRead) and each.groups for each in frame.walk()):
        return False
    labels = labels.intersection(frame.columns)
    while not isinstance(frame, BargeRead):
        if type(frame) is Assign:
            labels = labels.difference(frame.keys)
        # A join may rely on the answer, so it must be the same once other steps are lowered.
        below = frame.frame if type(frame) in (Assign, Filter, Projection) else frame._lower()
        if below is None or below._name == frame._name:
            return False
        frame = below
    return not frame._filtered and any(map(labels.issuperset, frame.groups))


def _replicas() -> int:
    replicas = dask.config.get("barge.replicas", 1)
    if type(replicas) is not int or replicas < 1:
        raise InvalidInput(f"Dask's setting barge.replicas must be 1 or more, not {replicas!r}")
    return replicas


class BargePut(Blockwise):  # type: ignore[misc]
    """Its meta is that of the rows that it stores. Its name is that of the job."""

    _parameters = ("frame", "side", "partitions_out", "replicas")

    @functools.cached_property
    def _meta(self) -> Any:
        return stored_meta(self.frame._meta, self.side)

    @functools.cached_property
    def _pickled_job(self) -> bytes:
        """As bytes, it costs the scheduler next to nothing to send with each task."""
        side = self.side._replace(meta=self._meta, maps=self.frame.npartitions)
        return bytes(
            cloudpickle.dumps(_job.Job(self._name, side, self.partitions_out, self.replicas))
        )

    @property
    def _projection_columns(self) -> list[Hashable]:
        return list(self.frame.columns)

    def _task(self, name: Key, index: int) -> Any:
        return Task(name, _job.put, self._pickled_job, index, TaskRef((self.frame._name, index)))


class BargeBarrier(Expr):  # type: ignore[misc]
    _parameters = ("frame", "is_kept")

    @property
    def _meta(self) -> Any:
        return self.frame._meta

    def _divisions(self) -> tuple[None, None]:
        return None, None

    def _task(self, name: Key, index: int) -> Any:
        return Task(name, _job.barrier, self.is_kept, *map(TaskRef, self.frame.__dask_keys__()))


class BargeRead(PartitionsFiltered, BlockwiseIO):  # type: ignore[misc]
    """The operands after the parameters are the barriers of the sides."""

    _parameters = ("sides", "partitions_out", "finish", "partitioned_by", "groups", "_partitions")

    @functools.cached_property
    def _meta(self) -> Any:
        metas = [barrier._meta for barrier in self.dependencies()]
        return self.finish.meta(*metas) if self.finish else metas[0]

    @functools.cached_property
    def _pickled_reading(self) -> bytes:
        pairs = zip(self.sides, self.dependencies(), strict=True)
        sides = tuple(side._replace(meta=barrier._meta) for side, barrier in pairs)
        finish = self.finish and functools.partial(self.finish.run, meta=self._meta)
        return bytes(cloudpickle.dumps(_job.Reading(sides, finish)))

    @property
    def unique_partition_mapping_columns_from_shuffle(self) -> set[Hashable]:
        # A choice of partitions may repeat them, or put them in another order.
        columns = set() if self._filtered else set(self.columns)
        return {
            key
            for key in self.partitioned_by
            if key in columns or (isinstance(key, tuple) and columns.issuperset(key))
        }

    def _divisions(self) -> tuple[None, ...]:
        return (None,) * int(self.partitions_out + 1)

    def _broadcast_dep(self, dep: Any) -> bool:
        return True

    def _filtered_task(self, name: Key, index: int) -> Any:
        barriers = (TaskRef((barrier._name, 0)) for barrier in self.dependencies())
        return Task(name, _job.read, self._pickled_reading, index, *barriers)

    def _simplify_up(self, parent: Any, dependents: Any) -> Any:
        is_fused = not all(isinstance(barrier.frame, BargePut) for barrier in self.dependencies())
        if is_fused or not isinstance(parent, Projection):
            return None
        wanted = determine_column_projection(self, parent, dependents)
        narrow = self._with_columns(set(wanted) if isinstance(wanted, list) else {wanted})
        return None if narrow._name == self._name else narrow[parent.operand("columns")]

    def _with_columns(self, wanted: set[Hashable]) -> Any:
        def is_needed(label: Hashable) -> bool:
            if self.finish:
                return bool(self.finish.needs(label, wanted))
            return label in wanted or label in (self.sides[0].numbers, *self.sides[0].keys)

        barriers = []
        for barrier in self.dependencies():
            frame, *options = barrier.frame.operands
            labels = frame._meta.columns
            kept = list(filter(is_needed, labels))
            if labels.nlevels == 1 and labels.is_unique and len(kept) < len(labels):
                barrier = BargeBarrier(BargePut(frame[kept], *options), barrier.is_kept)
            barriers.append(barrier)
        return BargeRead(*self.operands[: len(self._parameters)], *barriers)
