"""A list of dicts, as a table with a row for each."""

import array
import contextlib
import datetime
import itertools
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from barge import _barge
from barge._interop import dlpack, trees
from barge.errors import Error, InvalidInput, WrongType

# The letter of the module `array`, DLPack's type code, and the width.
_PLAIN = {bool: ("B", 6, 1), int: ("q", 0, 8), float: ("d", 2, 8)}
_NEVER_ALTERED = frozenset((bool, int, float, str, bytes))
_HINT = "To send the list as nested data, put it in a dict"
_NUMBERS = ("int", "uint", "float", "double")


def are_records(items: Sequence[Any]) -> bool:
    return all(
        isinstance(item, dict) and all(isinstance(key, str) for key in item) for item in items
    ) and any(items)


def describe(
    rows: Sequence[Mapping[str, Any]], add_member: trees.AddMember, stream: int | None
) -> _barge.Data:
    """A key that a row lacks is a null."""
    data = _barge.data_new()
    for name in dict.fromkeys(itertools.chain.from_iterable(rows)):
        try:
            _add_column(data, name, [row.get(name) for row in rows], add_member, stream)
        except (Error, MemoryError):
            raise
        except Exception as error:
            raise InvalidInput(f'column "{name}": {error}') from error
    return data


def _add_column(
    data: _barge.Data, name: str, values: list[Any], add_member: trees.AddMember, stream: int | None
) -> None:
    if _barge.holds_strings(values):
        return data.add_strings(name, tuple(values))
    kinds = set(map(type, values))
    if len(kinds) == 1 and (plain := _PLAIN.get(type(values[0]))):
        with contextlib.suppress(OverflowError):  # pyarrow then tells which row
            return _barge.add_bytes(data, name, array.array(plain[0], values).tobytes(), *plain[1:])
    for library in filter(None, map(sys.modules.get, ("torch", "numpy"))):
        tensor = getattr(library, "Tensor", None) or library.ndarray
        if kinds == {tensor} and trees.is_tensor(values[0]):
            return _add_tensors(data, name, values, library, add_member, stream)
    return add_member(data, name, _to_arrow(name, values), stream)


def _add_tensors(
    data: _barge.Data,
    name: str,
    tensors: list[Any],
    library: Any,
    add_member: trees.AddMember,
    stream: int | None,
) -> None:
    """Tensors of one shape are stacked, and those of different lengths make a list column."""
    forms = [(tensor.dtype, tensor.ndim, tuple(tensor.shape[1:])) for tensor in tensors]
    for row, form in enumerate(forms):
        if form != forms[0]:
            raise InvalidInput(f'"{row}/{name}" differs from row 0 in type or later axes. {_HINT}')
    if stream not in (None, dlpack.NO_STREAM):
        raise InvalidInput(f'column "{name}": rows are joined on the current stream; omit `stream`')
    if len({tuple(tensor.shape) for tensor in tensors}) == 1:
        return add_member(data, name, library.stack(tensors), None)
    ends = [0, *itertools.accumulate(map(len, tensors))]
    values, pending = dlpack.capsule(library.concatenate(tensors))
    place = {"device": tensors[0].device} if library.__name__ == "torch" else {}
    offsets, _ = dlpack.capsule(library.asarray(ends, dtype=library.int64, **place))
    return _barge.add_jagged(data, name, values, offsets, pending)


def _is_numpy_time(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return bool(numpy and isinstance(value, numpy.datetime64 | numpy.timedelta64))


def _loss_in(value: Any) -> str | None:
    """What pyarrow would drop from one value, in silence."""
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        if hasattr(value, "mask"):
            return "its mask"
        if value.dtype.kind in "Mm":
            unit, multiple = numpy.datetime_data(value.dtype)
            return None if multiple == 1 and unit in ("s", "ms", "us", "ns") else "its unit"
        return "its NUL bytes" if value.dtype.kind in "SU" and _has_nul(value.tolist()) else None
    if isinstance(value, datetime.time) and value.tzinfo:
        return "its time zone"
    if isinstance(value, datetime.datetime | datetime.timedelta):
        has_more = getattr(value, "nanosecond", 0) > 0 or getattr(value, "nanoseconds", 0) > 0
        return "its nanoseconds" if has_more else None
    return None


def _has_nul(texts: Any) -> bool:
    if isinstance(texts, list):
        return any(map(_has_nul, texts))
    return ("\0" if isinstance(texts, str) else b"\0") in texts


def _type_of(name: str, row: int, value: Any) -> str:
    import pyarrow

    try:
        return str(pyarrow.array([value]).type)
    except (pyarrow.ArrowException, OverflowError, TypeError) as error:
        raise WrongType(f'"{row}/{name}" fits no column: {error}. {_HINT}') from error


def _check_values(name: str, values: Iterable[tuple[int, Any]]) -> None:
    """Takes each value with its row, and goes on into lists and dicts.

    Given a mix, pyarrow would make a number of True, bytes of text, or a date of a time.
    """
    numpy = sys.modules.get("numpy")
    samples: dict[object, tuple[int, Any]] = {}
    items: list[tuple[int, Any]] = []
    fields: dict[Any, list[tuple[int, Any]]] = {}
    types = set()
    for row, value in values:
        if type(value) in _NEVER_ALTERED:
            samples[type(value)] = row, value
        elif loss := _loss_in(value):
            raise WrongType(f'"{row}/{name}" would lose {loss}. Send the column as one array')
        elif isinstance(value, dict):
            types.add("struct")
            for key, field in value.items():
                fields.setdefault(key, []).append((row, field))
        elif isinstance(value, list | tuple | set):
            types.add("list")
            items.extend((row, item) for item in value)
        elif numpy and isinstance(value, numpy.ndarray):
            types.add("list")
            items.extend((row, item) for item in value.flat[: None if value.dtype == object else 1])
        elif value is not None:
            has_zone = getattr(value, "tzinfo", None) is not None
            samples[type(value), has_zone, getattr(value, "dtype", None)] = row, value
    types |= {_type_of(name, *sample) for sample in samples.values()} - {"null"}
    if len({"number" if each.startswith(_NUMBERS) else _family(each) for each in types}) > 1:
        raise WrongType(f'column "{name}": its rows mix {" and ".join(sorted(types))}')
    if items:
        _check_values(name, items)
    for key, field_values in fields.items():
        _check_values(f"{name}/{key}", field_values)


def _family(arrow_type: str) -> str:
    """Instants in different zones are the same instants in one."""
    return arrow_type.partition("=")[0]


def _to_arrow(name: str, values: list[Any]) -> Any:
    import pyarrow

    given = [value for value in values if value is not None]
    if all(map(_is_numpy_time, given)) and len({value.dtype for value in given}) == 1:
        times = ["NaT" if value is None else value for value in values]
        return sys.modules["numpy"].array(times, given[0].dtype)
    _check_values(name, enumerate(values))
    try:
        return pyarrow.array(values)
    except (pyarrow.ArrowException, OverflowError, TypeError):
        for row, value in enumerate(values):
            _type_of(name, row, value)
        raise
