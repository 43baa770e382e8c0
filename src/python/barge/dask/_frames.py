"""A partition of any kind as a table for one channel of a shuffle, and back."""

import functools
import hashlib
import pickle
from collections.abc import Iterable
from typing import Any, NamedTuple

import cloudpickle
import pandas as pd
import pyarrow as pa
from dask.dataframe.dispatch import concat
from dask.dataframe.utils import strip_unknown_categories

from barge.dask import _device, _pandas
from barge.dask._protocol import Channel
from barge.dask._side import Columns, Hash, Layout, Side
from barge.errors import InvalidInput, WrongType
from barge.shuffling import Shuffle
from barge.table import Table


class Encoded(NamedTuple):
    data: Any
    channel: Channel
    partition_ids: Any
    """None if the channel's keys place the rows."""


def encode(frame: Any, side: Side, partitions: int, replicas: int) -> Encoded | None:
    """None for an empty frame, whose dtypes are often wrong."""
    if len(frame) == 0 and not isinstance(frame, Table):
        return None
    data, keys, layout, partition_ids = _columns(frame, side, partitions)
    schema = _schema(data).serialize().to_pybytes()
    name = hashlib.blake2b(repr((keys, schema, layout)).encode(), digest_size=12).hexdigest()
    channel = Channel(
        name, side.maps, partitions, replicas, keys, schema, cloudpickle.dumps(layout)
    )
    return Encoded(data, channel, partition_ids)


@functools.lru_cache(maxsize=32)
def _layout_of(channel: Channel) -> Layout:
    layout: Layout = pickle.loads(channel.layout)
    return layout


def check_keys_meet(channels: Iterable[Channel]) -> None:
    forms = sorted({_layout_of(channel).hashed_as for channel in channels})
    if len(forms) > 1:
        raise WrongType(
            f"some partitions' keys are hashed as {forms[0]} and others' as {forms[1]}, "
            "so equal keys would not meet; cast them to one type, on one kind of device"
        )


def read(
    channel: Channel,
    side: Side,
    partition: int,
    maps: range | None,
    timeout: float,
    shuffle: Shuffle,
) -> list[Any]:
    """Copies the rows out of the daemon, whose memory a result would otherwise pin."""
    layout = _layout_of(channel)
    if isinstance(layout, _device.TableLayout):
        return [
            layout.decode(shuffle.read(partition, timeout, device=layout.device, maps=maps), side)
        ]
    pieces = []
    for batch in shuffle.read_batches(partition, timeout=timeout, device=layout.device, maps=maps):
        with batch:
            pieces.append(layout.decode(batch, side))
    return pieces


def join(pieces: list[Any], side: Side) -> Any:
    """One side's output partition, from its batches of every channel."""
    if not pieces:
        return strip_unknown_categories(side.meta.copy())
    pieces = [piece for piece in pieces if len(piece)] or pieces[:1]
    if len(pieces) == 1:
        return pieces[0]
    if isinstance(pieces[0], Table):
        raise InvalidInput("the partitions are tables that differ in their schema or their device")
    if isinstance(pieces[0], pd.DataFrame):
        return _pandas.concat(pieces, ignore_index=not side.keeps_index)
    return concat(pieces, ignore_index=not side.keeps_index)


def _columns(frame: Any, side: Side, partitions: int) -> Columns:
    if side.hash is Hash.DASK:
        if not isinstance(frame, pd.DataFrame):
            raise WrongType(f"Dask declares pandas frames, but a partition is {type(frame)}")
        return _pandas.encode(frame, side, partitions)
    if isinstance(frame, Table):
        return _device.encode_table(frame, side)
    if hasattr(type(frame), "to_pylibcudf"):
        return _device.encode_cudf(frame, side)
    if isinstance(frame, pd.DataFrame):
        return _pandas.encode(frame, side, partitions)
    raise WrongType(
        f"a partition is a pandas or cuDF DataFrame or a barge.Table, not {type(frame).__name__}"
    )


def _schema(data: Any) -> Any:
    if isinstance(data, dict):
        return pa.schema({name: _device.arrow_type(column) for name, column in data.items()})
    return data.schema if isinstance(data, pa.Table) else pa.schema(data)
