"""A pandas array as an Arrow array and back, exactly, in a type that the dtype decides."""

import hashlib
import pickle
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.extensions import ExtensionArray


class Codec(NamedTuple):
    """How a column is restored. Two are the same if their `repr` is."""

    kind: str
    dtype: Any = None
    """For categories that travel with the rows: their codec, and whether they are ordered."""


def encode(values: Any, expected: Any) -> tuple[Any, Codec]:
    """`values` is a NumPy or an extension array, and `expected` the dtype that Dask declares."""
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _encode_categorical(values, expected)
    if isinstance(dtype, np.dtype) and not dtype.hasobject:
        return _encode_raw(values), Codec("raw", dtype)
    if isinstance(dtype, pd.ArrowDtype | pd.StringDtype):
        return pa.array(values), Codec("shared", _Exact(dtype))
    if hasattr(dtype, "__from_arrow__") and not isinstance(dtype, pd.IntervalDtype):
        array = pa.array(values)
        return getattr(array, "storage", array), Codec("copied", _Exact(dtype, values))
    return _encode_objects(np.asarray(values, object)), Codec("objects", _Exact(dtype, values))


def decode(array: Any, codec: Codec, expected: Any) -> Any:
    """The result shares no memory with `array`."""
    kind, dtype = codec
    if kind == "raw":
        return raw_view(array, dtype).copy()
    if kind == "codes":
        return pd.Categorical.from_codes(array.to_numpy().copy(), dtype=expected)
    if kind == "dictionary":
        inner, ordered = dtype
        # Values that differ in their bytes, such as pickles, may be one category.
        values = as_index(decode(array.dictionary, inner, None))
        categories = values[~values.duplicated()]
        places = categories.get_indexer(values)
        codes = np.append(places, -1)[array.indices.fill_null(-1).to_numpy()]
        return pd.Categorical.from_codes(codes, categories, ordered)
    if kind == "shared":
        return dtype.dtype.__from_arrow__(_copy(array))
    if kind == "copied":
        return dtype.with_state(dtype.dtype.__from_arrow__(array).copy())
    objects = _decode_objects(array)
    if isinstance(dtype.dtype, np.dtype):
        return objects
    return dtype.with_state(pd.array(objects, dtype.dtype))


def digest(value: object) -> str:
    """Tells apart values whose `repr` may not."""
    return hashlib.blake2b(cloudpickle.dumps(value), digest_size=12).hexdigest()


def values_of(column: Any) -> Any:
    """The array of a Series or an Index."""
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def as_index(values: Any, name: Any = None) -> Any:
    return pd.Index(values, dtype=values.dtype, name=name, copy=False, tupleize_cols=False)


def raw_view(array: Any, dtype: Any) -> Any:
    return np.frombuffer(
        array.buffers()[1] or b"", dtype, len(array), array.offset * dtype.itemsize
    )


class _Exact:
    """A dtype whose `repr` tells it from all others, as that of pandas' string types may not.

    Another library's array may have state beyond its dtype, such as a map's coordinate system. A
    slice with no rows carries that.
    """

    def __init__(self, dtype: Any, values: Any = None) -> None:
        self.dtype = dtype
        is_foreign = isinstance(values, ExtensionArray) and not _is_of_pandas(type(values))
        self._empty = values[:0].copy() if is_foreign else None

    def with_state(self, values: Any) -> Any:
        if self._empty is None:
            return values
        try:
            result = self._empty.take(np.full(len(values), -1), allow_fill=True)
            result[:] = values
        except (NotImplementedError, TypeError, ValueError, IndexError):  # it is immutable
            return self._empty._concat_same_type([self._empty, values])
        return result

    def __repr__(self) -> str:
        details = (getattr(self.dtype, name, None) for name in ("storage", "na_value"))
        state = None if self._empty is None else digest(self._empty)
        return repr((type(self.dtype).__name__, self.dtype, *details, state))


def _is_of_pandas(kind: type) -> bool:
    return getattr(pd.arrays, kind.__name__, None) is kind


def _encode_raw(values: Any) -> Any:
    """As bits, so that NaN and NaT cost no bitmap, and complex numbers pass."""
    size = values.dtype.itemsize
    kind = pa.from_numpy_dtype(f"i{size}") if size in (1, 2, 4, 8) else pa.binary(size)
    data = pa.py_buffer(np.ascontiguousarray(values).view(np.uint8))
    return pa.Array.from_buffers(kind, len(values), [None, data])


def _encode_categorical(values: Any, expected: Any) -> tuple[Any, Codec]:
    if _has_categories_of(values, expected):
        return pa.array(values.codes), Codec("codes")
    categories, inner = encode(values_of(values.categories), None)
    if isinstance(categories, pa.ChunkedArray):
        categories = categories.combine_chunks()
    indices = pa.array(values.codes.astype(np.int32), mask=values.codes < 0)
    array = pa.DictionaryArray.from_arrays(indices, categories, safe=False)
    return array, Codec("dictionary", (inner, values.ordered))


def _has_categories_of(values: Any, dtype: Any) -> bool:
    """Equal dtypes are not enough, since they may list their categories in different orders."""
    return bool(
        isinstance(dtype, pd.CategoricalDtype)
        and dtype.ordered == values.ordered
        and dtype.categories.dtype == values.categories.dtype
        and dtype.categories.equals(values.categories)
    )


def _encode_objects(objects: Any) -> Any:
    """Each value is text or else a pickle. Arrow would infer another type for each partition."""
    is_text = np.fromiter((type(value) is str for value in objects), bool, len(objects))
    try:
        text = pa.array(np.where(is_text, objects, None), pa.large_string())
    except UnicodeEncodeError:
        is_text[:] = False
        text = pa.nulls(len(objects), pa.large_string())
    pickles = np.full(len(objects), None)
    try:
        pickles[~is_text] = _objects([pickle.dumps(value) for value in objects[~is_text]])
    except (pickle.PicklingError, AttributeError):
        pickles[~is_text] = _objects([cloudpickle.dumps(value) for value in objects[~is_text]])
    fields = [text, pa.array(pickles, pa.large_binary())]
    return pa.StructArray.from_arrays(fields, ["text", "pickle"])


def _decode_objects(array: Any) -> Any:
    text, pickles = array.flatten()
    objects = text.to_numpy(zero_copy_only=False, writable=True)
    is_pickled = pickles.is_valid().to_numpy(zero_copy_only=False)
    objects[is_pickled] = _objects(list(map(pickle.loads, pickles.drop_null().to_pylist())))
    return objects


def _objects(values: list[Any]) -> Any:
    """One element for each value, even if they are sequences."""
    return np.fromiter(values, object, len(values))


def _copy(array: Any) -> Any:
    """A deep copy. `pa.concat_arrays` would still share dictionaries and the bytes of views."""
    batch = pa.record_batch([array], ["values"])
    return batch.copy_to(pa.default_cpu_memory_manager()).column(0)
