"""NumPy's datetime64 and timedelta64 as Arrow arrays, exactly or not at all.

pyarrow ignores the multiple in a unit such as "30s", and both it and NumPy let values wrap.
"""

from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from barge.errors import InvalidInput

_SECONDS = {"W": 604800, "D": 86400, "h": 3600, "m": 60}
_PER_NANOSECOND = {"ps": 10**3, "fs": 10**6, "as": 10**9}
_MONTHS = {"Y": 12, "M": 1}
_DAYS = {"W": 7, "D": 1}
_NAT = -(2**63)


def to_arrow(array: Any, name: str) -> Any:
    """Shares the array's memory where Arrow has its unit. NaT and masked values become nulls."""
    try:
        return _convert(array)
    except ValueError as error:
        raise InvalidInput(f'column "{name}": it is {array.dtype.name}, {error}') from None


def _convert(array: Any) -> Any:
    if array.ndim != 1:
        raise ValueError(f"which needs one dimension and has {array.ndim}")
    ticks = np.ma.getdata(array).view(f"{array.dtype.byteorder}i8").astype(np.int64, copy=False)
    is_null = (ticks == _NAT) | np.ma.getmask(array)
    mask = is_null if is_null.any() else None
    if mask is not None:
        ticks = np.where(mask, 0, ticks)
    unit, multiple = np.datetime_data(array.dtype)
    is_instant = array.dtype.kind == "M"
    if is_instant and (unit in _MONTHS or unit in _DAYS):
        return pa.array(_days(ticks, unit, multiple), pa.date32(), mask=mask)
    if unit == "generic" or unit in _MONTHS:
        if not is_null.all():
            raise ValueError("whose unit has no fixed length; convert it to days or seconds")
        unit = "s"
    scale = Fraction(multiple * _SECONDS.get(unit, 1), _PER_NANOSECOND.get(unit, 1))
    unit = "s" if unit in _SECONDS else "ns" if unit in _PER_NANOSECOND else unit
    kind = pa.timestamp(unit) if is_instant else pa.duration(unit)
    return pa.array(_scaled(ticks, scale, np.int64, kind), kind, mask=mask)


def _days(ticks: Any, unit: str, multiple: int) -> Any:
    if unit in _MONTHS:
        months = _scaled(ticks, Fraction(multiple * _MONTHS[unit]), np.int32, "date32")
        ticks, unit, multiple = months.view("M8[M]").astype("M8[D]").view(np.int64), "D", 1
    return _scaled(ticks, Fraction(multiple * _DAYS[unit]), np.int32, "date32").astype(np.int32)


def _scaled(ticks: Any, scale: Fraction, fits: Any, kind: object) -> Any:
    """The ticks times `scale`, as int64. Each must be whole, and in the range of `fits`."""
    if scale == 1 and fits is np.int64:
        return ticks
    if scale.denominator > 1:
        ticks, rest = np.divmod(ticks, scale.denominator)
        if rest.any():
            raise ValueError(f"and row {rest.nonzero()[0][0]} is finer than Arrow's nanoseconds")
    least, most = max(np.iinfo(fits).min, _NAT + 1), np.iinfo(fits).max
    is_outside = (ticks < -(-least // scale.numerator)) | (ticks > most // scale.numerator)
    if is_outside.any():
        raise ValueError(f"and row {is_outside.argmax()} is out of the range of Arrow's {kind}")
    return ticks * scale.numerator
