"""Partitions that are pandas frames."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_object_dtype

from barge.dask import _columns, _keys
from barge.dask._columns import Codec, as_index, values_of
from barge.dask._side import Columns, Level, Side, cast_keys, key_position
from barge.table import Table


class PandasLayout(NamedTuple):
    labels: list[Any] | None
    """None if the columns are those that Dask declares."""
    index_names: list[Any]
    codecs: list[Codec]
    device: str = "cpu"
    hashed_as: str = "pandas values"

    def decode(self, table: Table, side: Side) -> Any:
        arrays = pa.record_batch(table).columns
        labels = side.meta.columns if self.labels is None else pd.Index(self.labels)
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


def encode(frame: Any, side: Side) -> Columns:
    frame = cast_keys(frame, side)
    values = [values_of(column) for _, column in frame.items()]
    has_index = side.keeps_index or any(isinstance(key, Level) for key in side.keys)
    names = list(frame.index.names) if has_index else []
    values += [values_of(frame.index.get_level_values(n)) for n in range(len(names))]
    is_as_declared = frame.columns.equals(side.meta.columns)
    expected = _expected_dtypes(side.meta, is_as_declared, len(values))
    arrays, codecs = zip(*map(_columns.encode, values, expected), strict=True)
    layout = PandasLayout(
        None if is_as_declared else list(frame.columns),
        names if side.keeps_index else [],
        list(codecs),
    )
    positions = [key_position(frame, key) for key in side.keys]
    hashed = None
    if not all(_keys.is_hashed_as_stored(values[position].dtype) for position in positions):
        hashed = _table([form for n in positions for form in _keys.hashed_form(values[n])])
    return Columns(_table(list(arrays)), tuple(map(str, positions)), layout, hashed)


def concat(frames: list[Any], ignore_index: bool) -> Any:
    """As `pandas.concat`, but categoricals whose categories differ stay categoricals."""
    for position in range(min(frame.shape[1] for frame in frames)):
        if union := union_of([frame.dtypes.iloc[position] for frame in frames]):
            for frame in frames:
                frame.isetitem(position, frame.iloc[:, position].astype(union))
    if union := union_of([frame.index.dtype for frame in frames]):
        for frame in frames:
            frame.index = frame.index.astype(union)
    return pd.concat(frames, ignore_index=ignore_index)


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
