"""The shuffle of a Ray Data set: a map task for each block, a reduce task for each partition."""

import contextlib
import itertools
import logging
import time
import uuid
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import ray
import ray.data
from ray.data._internal.arrow_ops import transform_pyarrow
from ray.data.block import BlockAccessor
from ray.data.extensions import ArrowPythonObjectType
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from barge import _arguments
from barge.errors import (
    DaemonUnavailable,
    DataLost,
    Error,
    InvalidInput,
    NoSuchColumn,
    PeerUnavailable,
    Timeout,
    WrongType,
)
from barge.ray.actors import result
from barge.ray.nodes import own_station, stations_of
from barge.shuffling import Shuffle

_MAX_PARTITIONS = 1 << 20
# As many as Ray gives a task.
_RETRIES = 3
_LOSSES = (DataLost, DaemonUnavailable, PeerUnavailable)
_PLAIN = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}

_log = logging.getLogger("barge.ray")
# Ray reruns a task whose worker has died, and with this one that ran out of time.
_task = ray.remote(max_retries=_RETRIES, retry_exceptions=[Timeout])


@dataclass(frozen=True)
class _Terms:
    """What every task of a shuffle is told."""

    schema: pa.Schema
    partitions: int
    keys: tuple[str, ...] | None
    seed: int

    def random(self, stage: int, task: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, stage, task])


class _Block(NamedTuple):
    reference: Any
    schema: pa.Schema
    rows: int


def _as_arrow(block: Any) -> pa.Table:
    return BlockAccessor.for_block(block).to_arrow()


def _conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Ray lets blocks differ in their columns and types, and these are its rules to join them."""
    if table.schema.equals(schema):
        return table
    columns = {name: table[name] for name in table.column_names}
    for field in schema:
        if field.name not in columns or pa.types.is_null(columns[field.name].type):
            columns[field.name] = pa.nulls(len(table), field.type)
    empty = pa.table([pa.nulls(0, field.type) for field in schema], schema.names)
    both = [empty, pa.table(columns).select(schema.names)]
    return transform_pyarrow.concat(both, promote_types=True)


def _take(table: pa.Table, rows: np.ndarray) -> pa.Table:
    """pyarrow cannot take from a column of views."""
    schema = table.schema
    views = {n: _PLAIN[str(kind)] for n, kind in enumerate(schema.types) if str(kind) in _PLAIN}
    for n, plain in views.items():
        table = table.set_column(n, schema.names[n], table[n].cast(plain))
    table = BlockAccessor.for_block(table).take(rows)
    for n in views:
        table = table.set_column(n, schema.field(n), table[n].cast(schema.types[n]))
    return table


def _inspect(block: Any) -> tuple[pa.Schema, int]:
    table = _as_arrow(block)
    return table.schema, len(table)


def _join(shuffle_id: str) -> Shuffle:
    try:
        return own_station()[1].join_shuffle(shuffle_id)
    except InvalidInput as error:  # the id is sound, so every daemon that knew it has gone
        raise DataLost(f"the shuffle has gone with its daemons: {error}") from error


def _write(shuffle_id: str, terms: _Terms, map: int, block: Any) -> None:
    # With pandas' metadata, a range of labels would become a column.
    table = _conform(_as_arrow(block), terms.schema).replace_schema_metadata()
    ids = None
    if terms.keys is None:
        ids = terms.random(0, map).integers(terms.partitions, size=len(table), dtype=np.int32)
    with _join(shuffle_id).writer(map) as writer:
        writer.put(table, partition_ids=ids, device="cpu")


def _read(shuffle_id: str, terms: _Terms, partition: int, rows: int) -> tuple[pa.Table, None]:
    """The second result tells the driver how the task ended, without sending it the first."""
    parts = []
    for batch in _join(shuffle_id).read_batches(partition):
        # The parts of a large partition must leave the daemon's memory, to make room for the next.
        with batch:
            parts.append(pa.table(batch if batch.num_rows == rows else batch.copy()))
    table = transform_pyarrow.concat(parts, promote_types=True)
    if terms.keys is None:
        table = _take(table, terms.random(1, partition).permutation(rows))
    return table.replace_schema_metadata(terms.schema.metadata), None


_inspect_task, _write_task, _read_task = map(_task, (_inspect, _write, _read))


def _await(shuffle: Shuffle, tasks: list[list[Any]]) -> None:
    """Waits for the last result of each task. A failure drops the shuffle, which ends the others.

    They are not cancelled: Ray can abort the driver if a task ends just as it is cancelled.
    """
    try:
        result([task[-1] for task in tasks])
    except Exception:
        _drop(shuffle)
        for task in tasks:
            _hear_out(task)
        raise


def _hear_out(task: list[Any]) -> None:
    """Ray prints each error that nobody has asked for."""
    for reference in reversed(task):
        with contextlib.suppress(RayError):
            ray.get(reference)
            return


def _write_all(shuffle: Shuffle, terms: _Terms, blocks: list[_Block]) -> None:
    inputs = enumerate(block.reference for block in blocks)
    _await(shuffle, [[_write_task.remote(shuffle.id, terms, *each)] for each in inputs])


def _read_all(shuffle: Shuffle, terms: _Terms, node_of: dict[str, str]) -> list[Any]:
    reads = []
    for partition, size in enumerate(shuffle.sizes()):
        near = NodeAffinitySchedulingStrategy(node_of[shuffle.owner(partition)], soft=True)
        task = _read_task.options(num_returns=2, scheduling_strategy=near)
        reads.append(task.remote(shuffle.id, terms, partition, size.rows))
    _await(shuffle, reads)
    return [block for block, _ in reads]


def _owners() -> dict[str, str]:
    """The id of each node that can run tasks, by its daemon's name."""
    alive = [node for node in ray.nodes() if node["Alive"]]
    ids = [node["NodeID"] for node in alive if node["Resources"].get("CPU")]
    ids = ids or [node["NodeID"] for node in alive]
    return {each.contact.name: id for each, id in zip(stations_of(ids), ids, strict=True)}


def _run(terms: _Terms, blocks: list[_Block]) -> list[Any]:
    node_of = _owners()
    shuffle = own_station()[1].shuffle(
        f"ray-data-{uuid.uuid4().hex}",
        terms.schema.remove_metadata(),
        terms.keys,
        partitions=terms.partitions,
        maps=len(blocks),
        owners=list(node_of),
        create=True,
    )
    try:
        _write_all(shuffle, terms, blocks)
        return _read_all(shuffle, terms, node_of)
    finally:
        _drop(shuffle)


def _drop(shuffle: Shuffle) -> None:
    """If this node's daemon has died, its replacement tells the others."""
    with contextlib.suppress(Error):
        try:
            shuffle.drop()
        except DaemonUnavailable:
            own_station()[1].drop_shuffle(shuffle.name)


def _run_until_whole(terms: _Terms, blocks: list[_Block]) -> list[Any]:
    """No partition outlives a run that failed: a block that Ray rebuilds may have other rows."""
    for retry in range(_RETRIES):
        try:
            return _run(terms, blocks)
        except _LOSSES as error:
            _log.warning("the shuffle has lost a daemon, and runs again: %s", error)
            time.sleep(retry * 5)  # Ray takes a while to see that a node has gone
    return _run(terms, blocks)


def _blocks_of(dataset: Any) -> list[_Block]:
    """Those that have rows: an empty one often has no columns, or wrong types."""
    references = dataset.to_arrow_refs()
    found = result([_inspect_task.remote(reference) for reference in references])
    blocks = (_Block(reference, *each) for reference, each in zip(references, found, strict=True))
    return [block for block in blocks if block.rows]


def _common_schema(blocks: list[_Block]) -> pa.Schema:
    schemas = [schema for schema, _ in itertools.groupby(block.schema for block in blocks)]
    try:
        schema = transform_pyarrow.unify_schemas(schemas, promote_types=True)
    except (pa.ArrowException, ValueError) as error:
        raise InvalidInput(f"the data set's blocks have no common schema: {error}") from error
    if len(schemas) == 1:
        return schema
    return pa.schema(field.with_nullable(True) for field in schema)


def _check_keys(keys: tuple[str, ...], schema: pa.Schema) -> None:
    for key in keys:
        if key not in schema.names:
            raise NoSuchColumn(f'the data set has no column "{key}"; it has {schema.names}')
        if isinstance(schema.field(key).type, ArrowPythonObjectType):
            raise InvalidInput(f'the key "{key}" holds Python objects, whose pickles may differ')


def _check_arguments(dataset: Any, partitions: int, keys: object, seed: int | None) -> None:
    if not isinstance(dataset, ray.data.Dataset):
        raise WrongType(f"expected a ray.data.Dataset, not {type(dataset).__name__}")
    if isinstance(partitions, bool) or not isinstance(partitions, Integral):
        raise WrongType(f"partitions must be an integer, not {type(partitions).__name__}")
    if not 1 <= partitions <= _MAX_PARTITIONS:
        raise InvalidInput(f"partitions must be from 1 to {_MAX_PARTITIONS}, not {partitions}")
    if keys == ():
        raise InvalidInput("`keys` names no column; None shuffles at random")
    if seed is not None and not (isinstance(seed, Integral) and seed >= 0):
        raise InvalidInput(f"seed must be an integer from 0 up, or None, not {seed!r}")


def shuffle(dataset: Any, partitions: int, keys: _arguments.Names | None, seed: int | None) -> Any:
    names = _arguments.names(keys)
    _check_arguments(dataset, partitions, names, seed)
    own_station()  # so that a job without daemons fails before it computes the data set
    dataset = dataset.materialize()
    blocks = _blocks_of(dataset)
    if not any(block.schema.names for block in blocks):
        return dataset
    schema = _common_schema(blocks)
    _check_keys(names or (), schema)
    terms = _Terms(schema, int(partitions), names, uuid.uuid4().int if seed is None else int(seed))
    shuffled = ray.data.from_arrow_refs(_run_until_whole(terms, blocks))
    if shuffled.count() != dataset.count():
        raise DataLost(f"the shuffle gave {shuffled.count()} rows of {dataset.count()}")
    return shuffled
