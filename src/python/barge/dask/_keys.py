"""What is hashed for a pandas key. Values that pandas takes as equal hash alike in any dtype.

Dask does not hold partitions to the dtypes that it declares: after a left join, one may have
integers where the next has floats. So numbers and times hash as int64, and text as its bytes. A
missing value hashes as a null, which leaves a hash as it was.
"""

import datetime
import decimal
import numbers
import uuid
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype, is_object_dtype

from barge.dask._columns import values_of

_BLOCK = 1 << 14
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def is_hashed_as_stored(dtype: Any) -> bool:
    """Whether the column that `_columns.encode` gives hashes as `hashed_form` does."""
    if isinstance(dtype, pd.ArrowDtype):
        return dtype.pyarrow_dtype in (pa.int64(), pa.string(), pa.large_string())
    return isinstance(dtype, pd.StringDtype | pd.Int64Dtype) or dtype == np.dtype(np.int64)


def rounded(values: Any) -> Any:
    """Numbers as float64. Other values stay as they are, since pandas compares them exactly."""
    try:
        return pd.Series(values, dtype=values.dtype, copy=False).astype(np.float64).to_numpy()
    except (TypeError, ValueError, OverflowError):
        return values


def dasks_partitions(keys: list[tuple[Any, bool]], partitions: int) -> Any:
    """What Dask's `partitioning_index` gives, from each key's array and whether it is rounded.

    Dask makes some twenty passes over whole columns, most into fresh memory. This makes them in
    place, over blocks that stay in the cache.
    """
    # An integer's float is never -0.0 or NaN, on whose hashes the versions of pandas differ.
    columns = [
        (values, True)
        if is_rounded and _is_plain_integer(values)
        else (_hashes(values, is_rounded), False)
        for values, is_rounded in keys
    ]
    ids = np.empty(len(keys[0][0]), np.min_scalar_type(-partitions))
    buffers = np.empty((3, min(_BLOCK, len(ids))), np.uint64)
    for start in range(0, len(ids), _BLOCK):
        block = slice(start, start + _BLOCK)
        total, own, spare = buffers[:, : len(ids[block])]
        total[:], factor = 0x345678, 1000003
        for number, (column, is_integer) in enumerate(columns):
            total ^= _mixed(column[block], own, spare) if is_integer else column[block]
            total *= np.uint64(factor)
            factor += 82520 + 2 * (len(columns) - number)
        total += np.uint64(97531)
        # NumPy divides by a scalar several times as fast as it takes the remainder.
        np.floor_divide(total, np.uint64(partitions), out=spare)
        spare *= np.uint64(partitions)
        np.subtract(total, spare, out=ids[block], casting="unsafe")
    return ids


def _is_plain_integer(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind in "iu"


def _mixed(integers: Any, out: Any, spare: Any) -> Any:
    """pandas' hash of each integer as a float64: the last step of SplitMix64."""
    out.view(np.float64)[:] = integers
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        out ^= np.right_shift(out, np.uint64(shift), out=spare)
        out *= np.uint64(factor)
    out ^= np.right_shift(out, np.uint64(31), out=spare)
    return out


def _hashes(values: Any, is_rounded: bool) -> Any:
    """pandas' hash of each value. Only distinct strings become Python objects."""
    values = rounded(values) if is_rounded else values
    if isinstance(values, pd.arrays.ArrowStringArray):
        codes, uniques = values.factorize()
    elif isinstance(values.dtype, pd.StringDtype) or (
        is_object_dtype(values) and infer_dtype(values) == "string"
    ):
        codes, uniques = _factorize(np.asarray(values, object))
    else:
        return pd.util.hash_array(values)
    hashes = pd.util.hash_array(np.asarray(uniques, object), categorize=False)
    return np.append(hashes, np.uint64(2**64 - 1))[codes]


def hashed_form(values: Any) -> list[Any]:
    """The Arrow arrays to hash in place of a NumPy or an extension array."""
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes = pa.array(values.codes, mask=values.codes < 0)
        return [array.take(codes) for array in hashed_form(values_of(values.categories))]
    if isinstance(dtype, np.dtype):
        is_arrow = dtype.kind in "biufmM" and dtype.itemsize <= 8
    else:
        is_arrow = hasattr(dtype, "__from_arrow__") and not isinstance(dtype, pd.IntervalDtype)
    if not is_arrow:
        return _of_objects(np.asarray(values, object))
    return _of_arrow(pa.array(values, from_pandas=True))


def _of_arrow(array: Any) -> list[Any]:
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    kind = array.type
    if pa.types.is_dictionary(kind):
        return [form.take(array.indices) for form in _of_arrow(array.dictionary)]
    if isinstance(kind, pa.BaseExtensionType):
        return _of_arrow(array.storage)
    if pa.types.is_decimal(kind) or pa.types.is_time(kind):
        distinct = array.dictionary_encode()
        forms = _of_objects(np.array(distinct.dictionary.to_pylist(), object))
        return [form.take(distinct.indices) for form in forms]
    return [_of_flat(array)]


def _of_flat(array: Any) -> Any:
    kind = array.type
    if pa.types.is_floating(kind):
        return _of_floats(array.cast(pa.float64()).to_numpy(zero_copy_only=False))
    if pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        # Beyond the range of nanoseconds this wraps, alike for equal times.
        return pc.multiply(array.view(pa.int64()), _NANOSECONDS[kind.unit])
    if pa.types.is_date(kind):
        return array.cast(pa.date32()).view(pa.int32()).cast(pa.int64())
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return array.cast(pa.int64(), safe=False)
    return array


def _of_floats(floats: Any) -> Any:
    """A whole number as that integer, and any other as its bits."""
    with np.errstate(invalid="ignore"):
        whole = np.where(
            floats < 0, floats.astype(np.int64), floats.astype(np.uint64).view(np.int64)
        )
    is_whole = (np.floor(floats) == floats) & (floats >= -(2.0**63)) & (floats < 2.0**64)
    return pa.array(np.where(is_whole, whole, floats.view(np.int64)), mask=np.isnan(floats))


def _factorize(objects: Any) -> tuple[Any, Any]:
    """Given only strings, pandas 2 compares them up to their first NUL. A None rules that out."""
    codes, uniques = pd.factorize(np.append(objects, None))
    return codes[:-1], uniques


def _of_objects(objects: Any) -> list[Any]:
    """A column of integers and one of bytes, of which each row has one at most."""
    codes, uniques = _factorize(objects)
    forms = [_of_object(value) for value in uniques]
    integers = pa.array([form if type(form) is int else None for form in forms], pa.int64())
    texts = pa.array([form if type(form) is bytes else None for form in forms], pa.large_binary())
    rows = pa.array(codes, mask=codes < 0)
    return [integers.take(rows), texts.take(rows)]


def _of_object(value: Any) -> int | bytes | None:
    """None for an unknown type: its equality is unknown, so all its values must hash alike."""
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    if isinstance(value, bytes):
        return bytes(value)
    if isinstance(value, tuple):
        return repr(
            [None if pd.isna(item) is True else _of_object(item) for item in value]
        ).encode()
    if isinstance(value, datetime.datetime | np.datetime64):
        return _of_time(pd.Timestamp(value))
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return _of_time(pd.Timedelta(value))
    if isinstance(value, datetime.date):
        return (value - datetime.date(1970, 1, 1)).days
    if isinstance(value, datetime.time) and value.tzinfo is None:
        return value.isoformat().encode()
    if isinstance(value, numbers.Number | np.bool_ | decimal.Decimal):
        return _of_number(value)
    if isinstance(value, pd.Interval):
        return _of_object((value.left, value.right))
    if isinstance(value, pd.Period):
        return int(value.ordinal)
    return value.bytes if isinstance(value, uuid.UUID) else None


def _of_time(time: Any) -> int:
    return _wrapped(int(time.asm8.view(np.int64)) * _NANOSECONDS[time.unit])


def _of_number(number: Any) -> int | None:
    real = number.real
    if real != real:
        return None
    if abs(real) != float("inf") and real == int(real):
        whole = int(real)
        if -(2**63) <= whole < 2**64:
            return _wrapped(whole)
        if whole.bit_length() > 1023:
            return 0
    return int(np.float64(real).view(np.int64))


def _wrapped(integer: int) -> int:
    return (integer + 2**63) % 2**64 - 2**63
