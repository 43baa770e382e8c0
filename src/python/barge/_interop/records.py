"""A list of dicts, as a table with a row for each."""

import array
import contextlib
import itertools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from barge import _barge
from barge._interop import dlpack, trees
from barge.errors import Error, InvalidInput, WrongType

# The letter of the module `array`, DLPack's type code, and the width.
_PLAIN = {bool: ("B", 6, 1), int: ("q", 0, 8), float: ("d", 2, 8)}
_HINT = "To send the list as nested data, put it in a dict"
_NUMBERS = ("int", "uint", "halffloat", "float", "double")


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
    kinds = set(map(type, values))
    if all(issubclass(kind, str | None) for kind in kinds):
        return data.add_strings(name, tuple(values))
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


def _to_arrow(name: str, values: list[Any]) -> Any:
    import pyarrow

    def type_at(row: int) -> Any:
        try:
            return pyarrow.array([values[row]]).type
        except (pyarrow.ArrowException, OverflowError, TypeError) as error:
            raise WrongType(f'"{row}/{name}" fits no column: {error}. {_HINT}') from error

    # Given a mix, pyarrow would make a number of True, bytes of text, or a date of a time.
    rows = {type(value): row for row, value in enumerate(values) if value is not None}
    types = [str(type_at(row)) for row in rows.values()]
    families = {"number" if each.startswith(_NUMBERS) else each.partition("<")[0] for each in types}
    if len(families) > 1:
        raise WrongType(f'column "{name}": its rows mix {" and ".join(sorted(set(types)))}')
    try:
        return pyarrow.array(values)
    except (pyarrow.ArrowException, OverflowError, TypeError):
        for row in range(len(values)):
            type_at(row)
        raise
