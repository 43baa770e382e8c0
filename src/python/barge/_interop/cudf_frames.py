"""A converted table as a cuDF frame. libcudf's columns lack part of a dtype, which is put back."""

from collections.abc import Sequence
from typing import Any

from barge.column import Column
from barge.table import Table


def make(table: Table, dtypes: Sequence[Any], categories: Sequence[Any], *, copy: bool) -> Any:
    """`dtypes` are of the values. `categories` has a categorical dtype or None for each column."""
    import cudf
    import pylibcudf

    columns = pylibcudf.Table.from_arrow(table).columns()
    found = {}
    for name, column, dtype, categorical in zip(
        table.column_names, columns, dtypes, categories, strict=True
    ):
        series = _series(column.copy() if copy else column, dtype)
        found[name] = series if categorical is None else series.astype(categorical)
    return cudf.DataFrame(found)


def _series(column: Any, dtype: Any) -> Any:
    """`astype` refuses to add a time zone, a struct's names or an interval's ends."""
    import cudf
    from cudf.core.column import ColumnBase

    # A series holds dates as seconds and nulls as strings, which `create` insists on.
    stored = cudf.Series.from_pylibcudf(column).to_pylibcudf()[0]
    return cudf.Series._from_column(ColumnBase.create(stored, dtype))


def dtypes_of(table: Table) -> list[Any]:
    """What cuDF itself makes of each column's Arrow type."""
    import cudf
    import pyarrow as pa

    schema = pa.schema([(field.name, _values_type(field.type)) for field in pa.schema(table)])
    return list(cudf.DataFrame.from_arrow(schema.empty_table()).dtypes)


def _values_type(kind: Any) -> Any:
    """The type without its dictionaries, and without extension types that cuDF does not know."""
    import pyarrow as pa

    if pa.types.is_dictionary(kind):
        return _values_type(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType) and kind.extension_name != "pandas.interval":
        return _values_type(kind.storage_type)
    if pa.types.is_list(kind):
        return pa.list_(_values_type(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _values_type(field.type)) for field in kind])
    return kind


def categories_of(column: Column) -> Any:
    """The dtype of a dictionary of numbers, times or text, whose values it reads on the host."""
    import pandas as pd
    import pyarrow as pa

    kind = pa.field(column).type
    if not pa.types.is_dictionary(kind):
        return None
    values = kind.value_type
    is_text = values in (pa.string(), pa.large_string())
    is_number = pa.types.is_integer(values) or values in (pa.float32(), pa.float64())
    if not (is_text or is_number or pa.types.is_timestamp(values) or pa.types.is_duration(values)):
        return None
    categories = pa.array(column.children[0].copy("cpu")).drop_null().to_pandas().dropna().unique()
    return pd.CategoricalDtype(categories, kind.ordered)


def has_dictionary(columns: Sequence[Column]) -> bool:
    return any(column._info.is_dictionary or has_dictionary(column.children) for column in columns)
