"""One input of a job, and what each kind of partition makes of it."""

import enum
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, Protocol

from barge.errors import InvalidInput, NoSuchColumn
from barge.table import Table


class Level(NamedTuple):
    """A key that is a level of the index. Any other key is a column's label."""

    position: int


class Hash(enum.Enum):
    VALUES = enum.auto()
    """Spark's hash of the keys' values, whatever their dtypes."""
    DASK = enum.auto()
    """The hash of Dask's own shuffles."""


class Side(NamedTuple):
    keys: tuple[Hashable, ...]
    keeps_index: bool
    casts: Mapping[Hashable, tuple[Any, Any]] = {}
    """For some keys: the dtype that Dask declares, and the one that it is brought to."""
    rounded: tuple[Hashable, ...] = ()
    """The keys that are hashed as float64, since pandas may compare them so."""
    hash: Hash = Hash.VALUES
    numbers: Hashable = None
    """In place of keys, the column in which Dask has put each row's partition."""
    meta: Any = None
    """Of the rows that are stored. This and `maps` are known once Dask has optimised the input."""
    maps: int = 0


class Layout(Protocol):
    """All that it takes to turn a table back into a partition. Equal layouts have one `repr`."""

    @property
    def device(self) -> str: ...

    @property
    def hashed_as(self) -> str:
        """Equal keys meet only if this is the same for all partitions."""

    def decode(self, table: Table, side: Side) -> Any:
        """A partition that shares no memory with `table`."""


class Columns(NamedTuple):
    """A partition as Barge takes it."""

    data: Any
    keys: tuple[str, ...]
    layout: Layout
    partition_ids: Any = None
    """None if the keys place the rows."""


def find_key(meta: Any, label: Hashable) -> Hashable:
    """The column of that label, or else the level of the index."""
    labels = list(meta.columns)
    label = _padded(label, meta.columns)
    if labels.count(label) > 1:
        raise NoSuchColumn(f"the key {label!r} names {labels.count(label)} columns")
    if label in labels:
        return label
    if label is not None and label in meta.index.names:
        return Level(list(meta.index.names).index(label))
    raise NoSuchColumn(f"the key {label!r} is neither a column of {labels} nor names the index")


def _padded(label: Hashable, columns: Any) -> Hashable:
    """Among columns of two levels, pandas takes "row" for ("row", "")."""
    parts = label if isinstance(label, tuple) else (label,)
    padded = parts + ("",) * (columns.nlevels - len(parts))
    return padded if columns.nlevels > 1 and padded in list(columns) else label


def index_keys(meta: Any) -> tuple[Level, ...]:
    return tuple(Level(position) for position in range(meta.index.nlevels))


def key_position(frame: Any, key: Hashable) -> int:
    """Where a key is among a partition's columns, followed by the levels of its index."""
    if isinstance(key, Level):
        return len(frame.columns) + key.position
    labels = list(frame.columns)
    if key not in labels:
        raise InvalidInput(f"a partition lacks the key {key!r}; its columns are {labels}")
    return labels.index(key)


def key_column(frame: Any, key: Hashable) -> Any:
    """A Series, or an Index."""
    return frame.index.get_level_values(key.position) if isinstance(key, Level) else frame[key]


def key_dtype(frame: Any, key: Hashable) -> Any:
    return key_column(frame, key).dtype


def cast_key(frame: Any, key: Hashable, dtype: Any) -> Any:
    """A shallow copy of a pandas or cuDF frame, with one key in another dtype."""
    cast = frame.copy(deep=False)
    if not isinstance(key, Level):
        cast[key] = frame[key].astype(dtype)
    elif frame.index.nlevels == 1:
        cast.index = frame.index.astype(dtype)
    else:
        levels = [frame.index.get_level_values(n) for n in range(frame.index.nlevels)]
        levels[key.position] = levels[key.position].astype(dtype)
        cast.index = type(frame.index).from_arrays(levels, names=frame.index.names)
    return cast


def stored_meta(meta: Any, side: Side) -> Any:
    """The meta of what is read back, given that of what is put."""
    meta = cast_keys(meta, side)
    if side.numbers is not None and side.numbers in list(meta.columns):
        meta = meta.drop(columns=side.numbers)
    return meta if side.keeps_index else meta.reset_index(drop=True)


def cast_keys(frame: Any, side: Side) -> Any:
    """A key that is not in its declared dtype stays as it is, since a cast could change it."""
    for key, (declared, common) in side.casts.items():
        if key_dtype(frame, key) == declared:
            frame = cast_key(frame, key, common)
    return frame
