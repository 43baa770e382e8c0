"""Whatever a user sends, as the extension's Data."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

from barge import _barge, sparse
from barge._interop import dlpack, records, trees
from barge.column import Column, Strings
from barge.errors import Error, InvalidInput, WrongType
from barge.table import Table

Metadata = Mapping[str, str | bytes]

# How to describe each of pyarrow's tables and batches that has been met. Their classes cannot
# change, so what one value showed holds for all, and a small send is spared the questions.
ARROW_TABLES: dict[type, Callable[[Any], _barge.Data]] = {}


def as_data(
    source: Any, metadata: Metadata | None = None, stream: int | None = None
) -> _barge.Data:
    """Describes `source` without copying it. The result keeps its memory alive."""
    try:
        known = ARROW_TABLES.get(type(source))
        data = known(source) if known else _describe(source, stream)
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise InvalidInput(f"cannot read the {type(source).__name__}: {error}") from error
    if metadata:
        for key, value in metadata.items():
            if not isinstance(value, str | bytes):
                raise WrongType(f"metadata {key!r} is a {type(value).__name__}, not str or bytes")
            data.add_metadata(key, value)
    return data


def as_table(source: Any) -> _barge.Table:
    """A packed table as it is, and anything else packed where it lies."""
    if isinstance(source, Table):
        return source._handle
    return _barge.pack(as_data(source), None, "bounds")


def _from_device_array(source: Any) -> _barge.Data:
    return _barge.data_from_array(*source.__arrow_c_device_array__())


def _from_device_stream(source: Any) -> _barge.Data:
    return _barge.data_from_stream(source.__arrow_c_device_stream__())


def _from_array(source: Any) -> _barge.Data:
    return _barge.data_from_array(*source.__arrow_c_array__())


def _from_stream(source: Any) -> _barge.Data:
    return _barge.data_from_stream(source.__arrow_c_stream__())


_ARROW_FORMS = (
    ("__arrow_c_device_array__", _from_device_array),
    ("__arrow_c_device_stream__", _from_device_stream),
    ("__arrow_c_array__", _from_array),
    ("__arrow_c_stream__", _from_stream),
)


def _describe(source: Any, stream: int | None) -> _barge.Data:
    if type(source) is dict:
        return _from_dict(source, stream)
    if isinstance(source, _barge.Data):
        return source
    if isinstance(source, Table):
        return _barge.data_from_table(source._handle)
    _refuse_addresses(source)
    for method, from_form in _ARROW_FORMS:
        if hasattr(source, method):
            pyarrow = sys.modules.get("pyarrow")
            if pyarrow and type(source) in (pyarrow.Table, pyarrow.RecordBatch):
                ARROW_TABLES[type(source)] = from_form
            return from_form(source)
    if sparse.is_sparse(source):  # before Mapping, which SciPy's dok_array is
        return _from_sparse(source, stream)
    if isinstance(source, Mapping):
        return _from_dict(source, stream)
    if isinstance(source, list | tuple):
        describe = records.describe if records.are_records(source) else trees.describe
        return describe(source, _add_member, stream)
    hint = ": give it a name, as in {'x': data}" if hasattr(source, "__len__") else ""
    raise WrongType(
        "expected an Arrow table, a dict, a list or a sparse array, "
        f"not {type(source).__name__}{hint}"
    )


def _refuse_addresses(source: Any, name: str | None = None) -> None:
    """polars exports an Object as its address, in a type that is nothing but fixed-size binary."""
    polars = sys.modules.get("polars")
    if polars is None:
        return
    if isinstance(source, polars.Series):
        types = {source.name if name is None else name: source.dtype}
    elif isinstance(source, polars.DataFrame):
        types = source.schema
    else:
        return
    for column, dtype in types.items():
        if dtype == polars.Object:
            raise WrongType(
                f'column "{column}": a polars Object column holds addresses in this process; '
                "convert it to another type"
            )


def _from_sparse(source: Any, stream: int | None) -> _barge.Data:
    try:
        return _from_binsparse(sparse.as_binsparse(source), stream)
    except InvalidInput:
        # Barge's own check decides what is in order: the libraries' flags can be stale.
        ordered = sparse.put_in_order(source)
        if ordered is None:
            raise
    return _from_binsparse(sparse.as_binsparse(ordered), None)


def _from_binsparse(array: sparse.Sparse, stream: int | None) -> _barge.Data:
    data = _from_members(array.arrays, stream)
    rows, columns = (*array.shape, 0)[:2]
    has_fill = "fill_value" in array.arrays
    data.set_sparse(
        array.format, array.structure, rows, columns, array.num_stored, array.iso, has_fill
    )
    return data


def _from_dict(members: Mapping[Any, Any], stream: int | None) -> _barge.Data:
    if trees.is_flat(members):
        return _from_members(members, stream)
    return trees.describe(members, _add_member, stream)


def _from_members(members: Mapping[str, Any], stream: int | None) -> _barge.Data:
    data = _barge.data_new()
    for name, member in members.items():
        try:
            _add_member(data, name, member, stream)
        except (Error, MemoryError):
            raise
        except Exception as error:
            raise InvalidInput(f'column "{name}": {error}') from error
    return data


def _add_member(data: _barge.Data, name: str, member: Any, stream: int | None) -> None:
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(member, (numpy.ndarray, numpy.generic)):
        _add_numpy(data, name, member, numpy)
        return
    if "polars" in sys.modules:
        _refuse_addresses(member, name)
    if isinstance(member, (list, tuple, Strings)):
        data.add_strings(name, member if type(member) is list else tuple(member))
    elif isinstance(member, Column) and member._is_tensor_member():
        data.add_tensor(name, *dlpack.capsule(member, stream))
    # Arrow comes before DLPack, which knows neither nulls nor logical types.
    elif hasattr(member, "__arrow_c_device_array__"):
        data.add_array(name, *member.__arrow_c_device_array__())
    elif hasattr(member, "__arrow_c_array__"):
        data.add_array(name, *member.__arrow_c_array__())
    elif hasattr(member, "__arrow_c_stream__"):
        data.add_stream(name, member.__arrow_c_stream__())
    elif trees.is_jagged(member):
        trees.add_jagged(data, name, member, stream)
    elif hasattr(member, "__dlpack__"):
        data.add_tensor(name, *dlpack.capsule(member, stream))
    elif hasattr(member, "__arrow_array__"):  # pandas' nullable arrays
        _add_member(data, name, member.__arrow_array__(), stream)
    else:
        raise WrongType(
            f'column "{name}": expected a tensor, an Arrow array, a dict, a list or a scalar, '
            f"not {type(member).__name__}"
        )


def _add_numpy(data: _barge.Data, name: str, array: Any, numpy: Any) -> None:
    kind = array.dtype.kind
    # A masked array's DLPack export drops the mask.
    is_masked = type(array) is not numpy.ndarray and hasattr(array, "mask")
    if kind in "OUT" and array.ndim == 1:
        data.add_strings(name, array.tolist())
    elif kind in "Mm":
        from barge._interop import numpy_times

        data.add_array(name, *numpy_times.to_arrow(array, name).__arrow_c_array__())
    elif is_masked or kind == "S":
        import pyarrow

        # From an array of bytes, pyarrow would end each value at its first NUL.
        arrow = pyarrow.array(array.tolist(), "binary") if kind == "S" else pyarrow.array(array)
        data.add_array(name, *arrow.__arrow_c_array__())
    elif code := dlpack.ML_DTYPE_CODES.get(array.dtype.type.__name__):
        bits = array.view(f"{array.dtype.byteorder}u{array.itemsize}")
        data.add_tensor(name, _numpy_capsule(bits, numpy), dlpack.NO_STREAM, code)
    else:
        data.add_tensor(name, _numpy_capsule(array, numpy), dlpack.NO_STREAM)


def _numpy_capsule(array: Any, numpy: Any) -> object:
    try:
        return array.__dlpack__(max_version=(1, 0))
    except (BufferError, TypeError, AttributeError):
        # A scalar, a foreign byte order, an odd stride, or a NumPy from before 2.1.
        return numpy.require(array, array.dtype.newbyteorder("="), ["C", "W", "E"]).__dlpack__()
