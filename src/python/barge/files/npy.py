"""NumPy's .npy: a plain array is one column, and a structured array has a column for each field."""

import os
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from barge.column import Column
from barge.errors import InvalidInput
from barge.files import output
from barge.files.arguments import Call
from barge.files.display import Writing
from barge.table import Table

_PLAIN_COLUMN = "values"
_TEXT_FORMATS = ("u", "U", "vu")
_BYTES_FORMATS = ("z", "Z", "vz")


def read(call: Call) -> Any:
    try:
        # A mapped array cannot hold objects, so nothing is ever unpickled.
        array = np.lib.format.open_memmap(call.file, mode="r")
    except OSError:
        raise
    except Exception as error:  # a damaged header fails in Python's own tokenizer and parser
        raise InvalidInput(f"it is no whole .npy file of plain values ({error})") from error
    if array.offset + array.nbytes < os.path.getsize(call.file):
        raise InvalidInput("more data follows the array; save each array in a file of its own")
    array = np.asarray(array)
    if array.dtype.names:
        return {name: array[name] for name in array.dtype.names}
    return {_PLAIN_COLUMN: array}


def _strings(column: Column, name: str) -> Any:
    values = pa.array(column).to_pylist()
    array = np.array(values, dtype=str if column.format in _TEXT_FORMATS else bytes)
    if array.tolist() != values:
        raise output.cannot_hold(".npy", name, "a string that ends in NUL")
    return array


def _as_numpy(column: Column) -> Any:
    name = column.name
    if column.format.startswith(("tdD", "tdm", "ts", "tD")):
        times = pa.array(column)
        if getattr(times.type, "tz", None):
            raise output.cannot_hold(".npy", name, "a time zone")
        return times.to_numpy(zero_copy_only=False)  # a null becomes NaT
    if column.null_count:
        raise output.cannot_hold(".npy", name, "nulls")
    if column.format in _TEXT_FORMATS + _BYTES_FORMATS:
        return _strings(column, name)
    try:
        return np.from_dlpack(column)
    except (BufferError, RuntimeError) as error:
        kind = column.metadata.get(b"barge:dtype", b"").decode() or pa.field(column).type
        raise output.cannot_hold(".npy", name, kind) from error


def write(table: Table, file: BinaryIO, call: Call) -> None:
    output.require_columns(".npy", table.num_columns)
    arrays = [_as_numpy(column) for column in table.columns]
    whole = arrays[0]
    if len(arrays) > 1:
        if table.kind != "table":
            raise InvalidInput("only a .barge file can hold tensors of different lengths")
        output.require_unique(".npy", table.column_names)
        if "" in table.column_names:
            raise output.cannot_hold(".npy", "", "a column without a name")
        named = list(zip(table.column_names, arrays, strict=True))
        whole = np.empty(table.num_rows, [(name, a.dtype, a.shape[1:]) for name, a in named])
        for name, array in named:
            whole[name] = array
    sink: Any = Writing(file, whole.nbytes)
    np.save(sink, whole, allow_pickle=False)
