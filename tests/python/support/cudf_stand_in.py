"""cuDF needs a real GPU, so pandas stands in, with the calls and the refusals of cuDF 26.08.

Lists, structs and decimals have pandas' Arrow dtypes in place of cuDF's own.
"""

import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa

import barge


def in_libcudf(kind):
    """What libcudf keeps of a type: no time zone, field name, precision or extension."""
    if isinstance(kind, pa.BaseExtensionType):
        return in_libcudf(kind.storage_type)
    if pa.types.is_timestamp(kind):
        return pa.timestamp(kind.unit)
    if pa.types.is_struct(kind):
        return pa.struct([(str(n), in_libcudf(field.type)) for n, field in enumerate(kind)])
    if pa.types.is_list(kind):
        return pa.list_(in_libcudf(kind.value_type))
    if pa.types.is_decimal128(kind):
        return pa.decimal128(38, kind.scale)
    return pa.string() if pa.types.is_large_string(kind) else kind


def stripped(array):
    if isinstance(array, pa.ExtensionArray):  # which older versions of pyarrow cannot view
        return stripped(array.storage)
    if pa.types.is_large_string(array.type):
        return array.cast(pa.string())
    return array if pa.types.is_null(array.type) else array.view(in_libcudf(array.type))


def dtype_of(kind):
    if "dictionary" in str(kind):
        raise KeyError("TypeId.DICTIONARY32")
    if pa.types.is_nested(kind) or pa.types.is_decimal(kind):
        return pd.ArrowDtype(kind)
    if pa.types.is_date(kind):
        return np.dtype("M8[s]")
    return pa.table({"values": pa.nulls(0, kind)}).to_pandas().dtypes.iloc[0]


def arrow_type_of(dtype):
    return pa.string() if dtype == np.dtype(object) else pa.array(pd.Series([], dtype=dtype)).type


class Column:
    """pylibcudf's."""

    def __init__(self, array, device):
        self.array, self.device, self.was_copied = stripped(array), device, False

    def copy(self):
        self.was_copied = True
        return Column(self.array, self.device)

    def __arrow_c_device_array__(self, requested_schema=None):
        table = barge.pack({"values": self.array}, device=self.device)
        return table["values"].__arrow_c_device_array__()


class Series(pd.Series):
    def astype(self, dtype):
        if dtype != self.dtype and isinstance(dtype, pd.DatetimeTZDtype):
            raise TypeError("astype cannot add a time zone")
        if dtype != self.dtype and isinstance(dtype, pd.IntervalDtype | pd.ArrowDtype):
            raise NotImplementedError(f"astype cannot make {dtype}")
        return super().astype(dtype)

    @classmethod
    def from_pylibcudf(cls, column):
        kind = pa.string() if pa.types.is_null(column.array.type) else column.array.type
        dtype = dtype_of(kind)
        return cls(create(Column(column.array.cast(arrow_type_of(dtype)), column.device), dtype))

    @classmethod
    def _from_column(cls, column):
        return cls(column)


def create(column, dtype):
    """`ColumnBase.create`, which casts nothing."""
    kind = arrow_type_of(dtype)
    if in_libcudf(kind) != column.array.type:
        raise ValueError(f"{dtype} is not the dtype of {column.array.type}")
    if isinstance(kind, pa.BaseExtensionType):
        array = pa.ExtensionArray.from_storage(kind, column.array.view(kind.storage_type))
    else:
        array = column.array.cast(kind) if kind == pa.large_string() else column.array.view(kind)
    if hasattr(dtype, "__from_arrow__"):
        return pd.Series(dtype.__from_arrow__(array))
    return array.to_pandas()


class DataFrame:
    def __new__(cls, columns):
        return pd.DataFrame(columns)

    @staticmethod
    def from_arrow(table):
        if not isinstance(table, pa.Table):
            raise TypeError("from_arrow takes only a pyarrow.Table")
        return SimpleNamespace(dtypes=[dtype_of(kind) for kind in table.schema.types])


def install(monkeypatch, gpu):
    """Returns a list, which gains each column that `pylibcudf.Table.from_arrow` takes."""
    imported = []

    def from_arrow(table):
        assert table.device in ("cpu", gpu)
        columns = [
            Column(array.combine_chunks(), table.device) for array in pa.table(table).columns
        ]
        imported.extend(columns)
        return SimpleNamespace(columns=lambda: columns)

    def to_pylibcudf(series):
        return Column(pa.array(series), gpu), {}

    for kind in pd.Series, pd.DataFrame:
        monkeypatch.setattr(kind, "to_pylibcudf", to_pylibcudf, raising=False)
    monkeypatch.setattr(pd.Index, "to_pandas", lambda index: index.copy(), raising=False)
    modules = {
        "cudf": SimpleNamespace(DataFrame=DataFrame, Series=Series),
        "cudf.core.column": SimpleNamespace(ColumnBase=SimpleNamespace(create=create)),
        "pylibcudf": SimpleNamespace(Table=SimpleNamespace(from_arrow=from_arrow)),
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    return imported
