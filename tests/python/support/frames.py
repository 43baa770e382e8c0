"""pandas frames for Dask's tests: every dtype, types from outside pandas, and exact partitions."""

import datetime
import decimal
import itertools
import uuid

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.extensions import ExtensionArray, ExtensionDtype, take
from pandas.testing import assert_frame_equal

ROWS = 60


def from_parts(parts, meta=None):
    """Exactly these partitions, whatever their dtypes."""
    meta = parts[0].iloc[:0] if meta is None else meta
    return dd.from_map(lambda part: part, parts, meta=meta)


def cut(frame, *points):
    bounds = [0, *points, len(frame)]
    return from_parts([frame.iloc[a:b] for a, b in itertools.pairwise(bounds)])


def parts_of(client, frame):
    return client.gather(client.compute(frame.to_delayed()))


def cycle(values, dtype=object):
    return pd.Series([values[row % len(values)] for row in range(ROWS)], dtype=dtype)


def every_dtype():
    day = pd.Timestamp("2024-02-29")
    columns = {
        "int8": cycle([-1, 2, 3], "int8"),
        "uint64": cycle([2**64 - 1, 0, 5], "uint64"),
        "float16": cycle([0.5, np.nan], "float16"),
        "float64": cycle([0.0, -0.0, np.nan, 1.5, np.inf, 2.0], "float64"),
        "complex": cycle([1j, 2], "complex128"),
        "bool": cycle([True, False, False], "bool"),
        "time": cycle([day, None, day + pd.Timedelta(days=1)], "datetime64[s]"),
        "zoned": cycle([day, None], "datetime64[us]").dt.tz_localize("Asia/Tokyo"),
        "duration": cycle([pd.Timedelta(5), None], "timedelta64[ns]"),
        "period": cycle(["2024-01", None, "2025-06"], "period[M]"),
        "interval": cycle([pd.Interval(0, 1), pd.Interval(1, 5)], "interval[int64, right]"),
        "Int16": cycle([1, None, -7], "Int16"),
        "Int64": cycle([2**62 + 1, None, -7], "Int64"),
        "Float32": cycle([1.5, None], "Float32"),
        "boolean": cycle([True, None, False], "boolean"),
        "str": cycle(["é", None, "", "Oslo"], "str"),
        "string": cycle(["é", None, ""], "string[pyarrow]"),
        "python string": cycle(["é", None, ""], "string[python]"),
        "arrow string": cycle(["x" * 40, None, ""], pd.ArrowDtype(pa.string())),
        "arrow decimal": cycle([decimal.Decimal("1.25"), None], pd.ArrowDtype(pa.decimal128(9, 2))),
        "arrow date": cycle([day.date(), None], pd.ArrowDtype(pa.date32())),
        "category": cycle(["b", None, "a"], pd.CategoricalDtype(["c", "b", "a"], ordered=True)),
        "number category": cycle([10, 30], pd.CategoricalDtype([30, 20, 10])),
        "bins": pd.cut(cycle([1, 5, 9], "int64"), [0, 4, 8]),
        "sparse": cycle([0, 0, 7], pd.SparseDtype("int64", 0)),
        "object text": cycle(["a", None, np.nan, "b"]),
        "object": cycle(
            [1, 1.0, "1", b"x", "\ud800", decimal.Decimal("1.50"), 1.5, day.date(), (1, "a"), 2**70]
        ),
        "other objects": cycle([uuid.UUID(int=1), datetime.time(1), day, pd.Timedelta(1), None]),
    }
    return pd.DataFrame({"row": range(ROWS), **columns})


def assert_same_rows(actual, expected, has_index=False):
    def ordered(frame):
        flat = frame.reset_index(drop=not has_index)
        return flat.sort_values(list(flat.columns), ignore_index=True)

    assert_frame_equal(ordered(actual), ordered(expected))


class LengthDtype(ExtensionDtype):
    name, type = "length", float

    @classmethod
    def construct_array_type(cls):
        return Lengths


class Lengths(ExtensionArray):
    """Its unit is in the array and not in the dtype, as a GeoSeries' coordinate system is."""

    dtype = LengthDtype()

    def __init__(self, numbers, unit=None):
        self.numbers, self.unit = np.asarray(numbers, float), unit

    @classmethod
    def _from_sequence(cls, scalars, *, dtype=None, copy=False):
        return cls(list(scalars))

    @classmethod
    def _concat_same_type(cls, arrays):
        return cls(np.concatenate([array.numbers for array in arrays]), arrays[0].unit)

    def __len__(self):
        return len(self.numbers)

    def __getitem__(self, item):
        found = self.numbers[item]
        return type(self)(found, self.unit) if np.ndim(found) else found

    @property
    def nbytes(self):
        return self.numbers.nbytes

    def isna(self):
        return np.isnan(self.numbers)

    def copy(self):
        return type(self)(self.numbers.copy(), self.unit)

    def take(self, indices, *, allow_fill=False, fill_value=None):
        return type(self)(take(self.numbers, indices, allow_fill=allow_fill), self.unit)


class WritableLengths(Lengths):
    def __setitem__(self, item, values):
        self.numbers[item] = np.asarray(values)


dd.extensions.make_array_nonempty.register(LengthDtype, lambda _: Lengths([1, 2]))


class Survey(pd.DataFrame):
    _metadata = ["surveyor"]  # noqa: RUF012

    @property
    def _constructor(self):
        return Survey
