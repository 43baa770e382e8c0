"""Partitions that are pandas frames."""

import copy
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_object_dtype

from barge.dask import _columns, _keys
from barge.dask._columns import Codec, as_index, values_of
from barge.dask._side import Columns, Hash, Level, Side, cast_keys, key_column, key_position
from barge.partitioning import hash_rows
from barge.table import Table


class _Dress:
    """What a frame has besides its values and labels, as pandas itself pickles it."""

    def __init__(self, frame: Any) -> None:
        self._kind: Any = type(frame)
        self._state = {name: getattr(frame, name, None) for name in frame._metadata}
        self._allows_duplicates = frame.flags.allows_duplicate_labels
        self.attrs = frame.attrs

    def put_on(self, frame: Any) -> Any:
        if type(frame) is not self._kind:
            plain, frame = frame, self._kind.__new__(self._kind)
            pd.DataFrame.__init__(frame, plain)
        for name, value in self._state.items():
            object.__setattr__(frame, name, value)
        frame.flags.allows_duplicate_labels = self._allows_duplicates
        frame.attrs = copy.deepcopy(self.attrs)
        return frame

    def __repr__(self) -> str:
        state = self._state, self._allows_duplicates, self.attrs
        return f"{self._kind.__module__}.{self._kind.__qualname__} {_columns.digest(state)}"


class _Labels(NamedTuple):
    columns: Any

    def __repr__(self) -> str:
        """That of a long index leaves some out."""
        return repr((list(self.columns), self.columns.names))


class PandasLayout(NamedTuple):
    labels: _Labels | None
    """None if the columns are those that Dask declares."""
    index_names: list[Any]
    codecs: list[Codec]
    dress: _Dress
    device: str = "cpu"
    hashed_as: str = "pandas values"

    def decode(self, table: Table, side: Side) -> Any:
        return self.dress.put_on(self._plain_frame(table, side))

    def _plain_frame(self, table: Table, side: Side) -> Any:
        arrays = pa.record_batch(table).columns
        labels = side.meta.columns if self.labels is None else self.labels.columns
        expected = _expected_dtypes(side.meta, self.labels is None, len(arrays))

        def values(position: int) -> Any:
            return _columns.decode(arrays[position], self.codecs[position], expected[position])

        count = len(labels)
        levels = [as_index(values(count + n), name) for n, name in enumerate(self.index_names)]
        index = _index(levels, table.num_rows)
        codec, *others = self.codecs[:count] or [Codec("none")]
        if codec.kind == "raw" and all(other == codec for other in others):
            block = np.stack([_columns.raw_view(array, codec.dtype) for array in arrays[:count]])
            return pd.DataFrame(block.T, index, labels, copy=False)
        frame = pd.DataFrame(
            {n: _as_column(values(n), index) for n in range(count)}, index, copy=False
        )
        frame.columns = labels
        return frame


def encode(frame: Any, side: Side, partitions: int) -> Columns:
    frame = cast_keys(frame, side)
    labels, values = frame.columns, [values_of(column) for _, column in frame.items()]
    positions = [key_position(frame, key) for key in side.keys]
    if side.numbers is not None and side.numbers in list(labels):
        position = list(labels).index(side.numbers)
        labels = labels.delete(position)
        del values[position]
    partition_ids = _partition_ids(frame, side, partitions)
    is_level_hashed = partition_ids is None and any(isinstance(key, Level) for key in side.keys)
    has_index = side.keeps_index or is_level_hashed
    names = list(frame.index.names) if has_index else []
    values += [values_of(frame.index.get_level_values(n)) for n in range(len(names))]
    # A table with no columns would have no rows.
    values = values or [np.zeros(len(frame), np.int8)]
    is_as_declared = labels.equals(side.meta.columns)
    expected = _expected_dtypes(side.meta, is_as_declared, len(values))
    arrays, codecs = zip(*map(_columns.encode, values, expected), strict=True)
    layout = PandasLayout(
        None if is_as_declared else _Labels(labels),
        names if side.keeps_index else [],
        list(codecs),
        _Dress(frame),
    )
    keys = tuple(map(str, positions)) if partition_ids is None else ()
    return Columns(_table(list(arrays)), keys, layout, partition_ids)


def _partition_ids(frame: Any, side: Side, partitions: int) -> Any:
    """None if the keys hash rightly as they are stored."""
    if side.numbers is not None:
        return np.asarray(frame[side.numbers])
    keys = [(values_of(key_column(frame, key)), key in side.rounded) for key in side.keys]
    if side.hash is Hash.DASK:
        return _keys.dasks_partitions(keys, partitions)
    if not side.rounded and all(_keys.is_hashed_as_stored(values.dtype) for values, _ in keys):
        return None
    arrays = [_keys.rounded(values) if is_rounded else values for values, is_rounded in keys]
    hashed = _table([form for values in arrays for form in _keys.hashed_form(values)])
    return np.from_dlpack(hash_rows(hashed, hashed.column_names)) % partitions


def concat(frames: list[Any], ignore_index: bool) -> Any:
    """As `pandas.concat`, but categoricals whose categories differ stay categoricals."""
    for position in range(min(frame.shape[1] for frame in frames)):
        if union := union_of([frame.dtypes.iloc[position] for frame in frames]):
            for frame in frames:
                frame.isetitem(position, frame.iloc[:, position].astype(union))
    if union := union_of([frame.index.dtype for frame in frames]):
        for frame in frames:
            frame.index = frame.index.astype(union)
    whole = pd.concat(frames, ignore_index=ignore_index)
    dress = _Dress(frames[0])
    dress.attrs = whole.attrs
    return dress.put_on(whole)


def union_of(dtypes: list[Any]) -> Any:
    """A dtype with the categories of all; None unless they are categorical, and differ."""
    first, *others = dtypes
    if not all(isinstance(dtype, pd.CategoricalDtype) for dtype in dtypes):
        return None
    if all(dtype == first for dtype in others):
        return None
    categories = first.categories.append([dtype.categories for dtype in others])
    return pd.CategoricalDtype(categories.unique())


def _table(arrays: list[Any]) -> Any:
    """Labels may be of any type, and repeat, so columns are named by position."""
    return pa.Table.from_arrays(arrays, [str(position) for position in range(len(arrays))])


def _expected_dtypes(meta: Any, is_as_declared: bool, count: int) -> list[Any]:
    index = meta.index
    dtypes = [*meta.dtypes, *(index.dtypes if index.nlevels > 1 else [index.dtype])]
    return ((dtypes if is_as_declared else []) + [None] * count)[:count]


def _index(levels: list[Any], rows: int) -> Any:
    if len(levels) > 1:
        return pd.MultiIndex.from_arrays(levels)
    return levels[0] if levels else pd.RangeIndex(rows)


def _as_column(values: Any, index: Any) -> Any:
    """From an array of objects, pandas would infer another dtype."""
    return pd.Series(values, index, object, copy=False) if is_object_dtype(values) else values
