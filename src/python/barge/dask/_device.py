"""Partitions that live on a device: cuDF frames and Barge's own tables. No row visits the host."""

from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from barge._interop import cudf_frames
from barge.cudf import convert
from barge.dask._side import Columns, Level, Side, cast_keys, key_position
from barge.errors import InvalidInput
from barge.table import Table


class TableLayout(NamedTuple):
    device: str
    hashed_as: str

    def decode(self, table: Table, side: Side) -> Table:
        return table.copy()


def encode_table(table: Table, side: Side) -> Columns:
    if any(isinstance(key, Level) for key in side.keys):
        raise InvalidInput("a partition that is a barge.Table has no index to shuffle on")
    keys = tuple(map(str, side.keys))
    return Columns(table, keys, TableLayout(table.device, _types([table[key] for key in keys])))


class CudfLayout(NamedTuple):
    labels: list[Any]
    index_names: list[Any]
    dtypes: list[Any]
    categories: list[Any]
    """Categoricals travel as their values. Each has a pandas dtype here, or "category"."""
    device: str
    hashed_as: str

    def decode(self, table: Table, side: Side) -> Any:
        names = table.column_names
        frame = cudf_frames.make(convert(table), self.dtypes, self.categories, copy=True)
        columns = names[: len(self.labels)]
        levels = names[len(columns) :][: len(self.index_names)]
        if self.index_names:
            frame = frame.set_index(levels)
            frame.index.names = self.index_names
        frame = frame[columns]
        frame.columns = self.labels
        return frame


def encode_cudf(frame: Any, side: Side) -> Columns:
    frame = cast_keys(frame, side)
    partition_ids = None
    if side.numbers is not None:
        partition_ids = frame[side.numbers].to_pylibcudf()[0]
        frame = frame.drop(columns=side.numbers)
    labels, positions = list(frame.columns), [key_position(frame, key) for key in side.keys]
    columns = [frame[label] for label in labels]
    has_index = side.keeps_index or any(isinstance(key, Level) for key in side.keys)
    names = list(frame.index.names) if has_index else []
    columns += [frame.index.get_level_values(n).to_series() for n in range(len(names))]
    for n, key in enumerate(side.keys):
        if key in side.rounded:
            columns.append(_plain(columns[positions[n]]).astype("float64"))
            positions[n] = len(columns) - 1
    values = list(map(_plain, columns))
    data = {str(n): column.to_pylibcudf()[0] for n, column in enumerate(values)}
    declared = [side.meta.dtypes.get(label) for label in labels] + [None] * len(columns)
    layout = CudfLayout(
        labels,
        names if side.keeps_index else [],
        [column.dtype for column in values],
        [_categories(column, known) for column, known in zip(columns, declared, strict=False)],
        "cuda:0",  # a Dask worker sees its own GPU first
        _types([data[str(position)] for position in positions]),
    )
    return Columns(data, tuple(map(str, positions)), layout, partition_ids)


def _is_categorical(dtype: Any) -> bool:
    return getattr(dtype, "name", None) == "category"


def _plain(column: Any) -> Any:
    if _is_categorical(column.dtype):
        return column.astype(column.dtype.categories.dtype)
    return column


def _categories(column: Any, declared: Any) -> Any:
    dtype = column.dtype
    if not _is_categorical(dtype):
        return None
    if dtype.ordered or (_is_categorical(declared) and dtype == declared):
        return pd.CategoricalDtype(dtype.categories.to_pandas(), dtype.ordered)
    return "category"


def arrow_type(column: Any) -> Any:
    if hasattr(column, "__arrow_c_schema__"):
        return pa.field(column).type
    return pa.field(_Schema(column.__arrow_c_device_array__()[0])).type


class _Schema(NamedTuple):
    capsule: object

    def __arrow_c_schema__(self) -> object:
        return self.capsule


def _types(keys: list[Any]) -> str:
    """cuDF widens the offsets of a long string column, which hashes as before."""
    return ", ".join(str(arrow_type(key)).replace("large_", "") for key in keys)
