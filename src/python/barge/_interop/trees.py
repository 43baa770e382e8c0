"""Python's dicts, lists and scalars as the nodes of include/barge/tree.h, and back."""

import itertools
import numbers
import sys
from collections.abc import Callable, Mapping
from typing import Any

from barge import _barge, sparse
from barge._interop import dlpack
from barge.column import VALUES, Column, Tensor
from barge.errors import Error, InvalidInput, WrongType

NONE, BOOL, INT, FLOAT, TEXT, BYTES, BIG_INT, TUPLE, LIST, DICT = range(10)
TENSOR, COLUMN, JAGGED, LONG_BYTES = range(10, 14)
_MAX_DEPTH = 64
# More bytes than this go in the table's buffer, which travels faster than its manifest.
_SHORT_BYTES = 4096
_UINT = 1
_SCALARS = (type(None), int, float, str, bytes, bytearray)
_ARROW = ("__arrow_c_device_array__", "__arrow_c_array__", "__arrow_c_stream__", "__arrow_array__")

_COLUMN_TYPES: set[type] = set()

# Adds an array to the data, under a name and after the work on a stream.
AddMember = Callable[[_barge.Data, str, Any, int | None], None]


def is_jagged(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and isinstance(value, torch.Tensor) and value.is_nested)


def _is_arrow(value: Any) -> bool:
    return any(hasattr(type(value), method) for method in _ARROW)


def _is_dict(value: Any) -> bool:
    return isinstance(value, Mapping) and not (
        _is_arrow(value) or hasattr(type(value), "__dlpack__") or sparse.is_sparse(value)
    )


def _is_always_a_column(value: Any) -> bool:
    """Whether its type says so. A small send feels the questions, so the answer is kept."""
    numpy, pyarrow = sys.modules.get("numpy"), sys.modules.get("pyarrow")
    if numpy and isinstance(value, (numpy.ndarray, numpy.number, numpy.bool_)):
        _COLUMN_TYPES.add(type(value))
    if pyarrow and isinstance(value, (pyarrow.Array, pyarrow.ChunkedArray)):
        _COLUMN_TYPES.add(type(value))
    return type(value) in _COLUMN_TYPES


def is_flat(members: Mapping[Any, Any]) -> bool:
    """Whether a dict holds only columns under names, and so needs no tree."""
    for name, member in members.items():
        if not isinstance(name, str):
            return False
        if type(member) in _COLUMN_TYPES or _is_always_a_column(member):
            continue
        if isinstance(member, list | tuple):
            if not _barge.holds_strings(member):
                return False
        elif isinstance(member, _SCALARS) or is_jagged(member) or _is_dict(member):
            return False
    return True


def add_jagged(data: _barge.Data, name: str, tensor: Any, stream: int | None) -> None:
    """A jagged `torch.nested` tensor, whose second axis is the ragged one."""
    torch = sys.modules["torch"]
    tensor = tensor.detach()
    if tensor.layout != torch.jagged or tensor.lengths() is not None:
        tensor = torch.nested.nested_tensor(list(tensor.unbind()), layout=torch.jagged)
    if isinstance(tensor.shape[1], int):
        raise InvalidInput(f'column "{name}": only the second axis may be ragged; transpose it')
    values, pending = dlpack.capsule(tensor.values(), stream)
    offsets, _ = dlpack.capsule(tensor.offsets().contiguous(), stream)
    _barge.add_jagged(data, name, values, offsets, pending)


def _scalar_node(value: Any, path: str) -> tuple[int, Any]:
    if value is None:
        return NONE, 0
    if isinstance(value, bool):
        return BOOL, value
    if isinstance(value, int):
        if -(2**63) <= value < 2**63:
            return INT, value
        return BIG_INT, value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True)
    if isinstance(value, float):
        return FLOAT, value
    if not isinstance(value, str):
        return BYTES, bytes(value)
    try:
        return TEXT, value.encode()
    except UnicodeEncodeError:
        raise InvalidInput(f'"{_spelt(path)}" holds a surrogate, so it is not UTF-8') from None


def _spelt(path: str) -> str:
    """A path as a column's name, which is UTF-8 without a NUL."""
    return path[1:].replace("\0", "\\0").encode(errors="backslashreplace").decode()


class _Flattener:
    def __init__(self, add_member: AddMember, stream: int | None) -> None:
        self.data = _barge.data_new()
        self.nodes: list[tuple[int, Any]] = []
        self._add_member, self._stream = add_member, stream
        self._names: set[str] = set()

    def describe(self, source: Any) -> _barge.Data:
        self.add(source, "", 0)
        _barge.set_tree(self.data, tuple(self.nodes))
        return self.data

    def look_up(self, mapping: Mapping[Any, Any], key: Any, path: str) -> Any:
        return mapping[key]

    def add(self, value: Any, path: str, depth: int) -> None:
        if depth > _MAX_DEPTH:
            raise InvalidInput(f'"{_spelt(path)}" is over {_MAX_DEPTH} levels deep, or in itself')
        if isinstance(value, bytes | bytearray) and len(value) > _SHORT_BYTES:
            _barge.add_bytes(self.data, self._member(LONG_BYTES, path), bytes(value), _UINT, 1)
        elif isinstance(value, _SCALARS):
            self.nodes.append(_scalar_node(value, path))
        elif isinstance(value, list | tuple):
            self.nodes.append((LIST if isinstance(value, list) else TUPLE, len(value)))
            for position, item in enumerate(value):
                self.add(item, f"{path}/{position}", depth + 1)
        elif _is_dict(value):
            # A TensorDict's length and iteration are those of its batch.
            keys = list(value.keys())
            self.nodes.append((DICT, len(keys)))
            for key in keys:
                below = f"{path}/{key}"
                self._add_key(key, below)
                self.add(self.look_up(value, key, below), below, depth + 1)
        else:
            self._add_array(value, path)

    def _add_key(self, key: Any, path: str) -> None:
        if isinstance(key, tuple):
            self.nodes.append((TUPLE, len(key)))
            for item in key:
                self._add_key(item, path)
        elif isinstance(key, _SCALARS):
            self.nodes.append(_scalar_node(key, path))
        elif isinstance(key, numbers.Integral):
            self.nodes.append(_scalar_node(int(key), path))
        else:
            kind = type(key).__name__
            raise WrongType(f'"{_spelt(path)}": a key is a scalar or a tuple, not {kind}')

    def _member(self, kind: int, path: str) -> str:
        name = _spelt(path)
        if name in self._names:
            name = f"{name}#{len(self.nodes)}"
        self._names.add(name)
        self.nodes.append((kind, name))
        return name

    def _add_array(self, value: Any, path: str) -> None:
        kind = JAGGED if is_jagged(value) else TENSOR if is_tensor(value) else COLUMN
        name = self._member(kind, path)
        if kind == TENSOR and isinstance(value, Column):  # as Arrow, it could not be tied
            value = Tensor(value._handle, value._column, VALUES)
        try:
            self._add_member(self.data, name, value, self._stream)
        except (Error, MemoryError):
            raise
        except Exception as error:
            raise InvalidInput(f'column "{name}": {error}') from error


def is_tensor(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        return value.dtype.kind not in "OUTSMm" and not hasattr(value, "mask")
    if isinstance(value, Column):
        return bool(value._info.parts >> VALUES & 1)
    return hasattr(value, "__dlpack__") and not _is_arrow(value)


def describe(source: Any, add_member: AddMember, stream: int | None) -> _barge.Data:
    """A tensor set whose members are named by their paths, as in "model/fc.weight"."""
    return _Flattener(add_member, stream).describe(source)


def _add_target(data: _barge.Data, name: str, target: Any, stream: int | None) -> None:
    """Unlike a member that is sent, a target must never be swapped for a copy."""
    numpy, torch, jax = map(sys.modules.get, ("numpy", "torch", "jax"))
    if is_jagged(target) or not is_tensor(target) or not hasattr(target, "__dlpack__"):
        raise WrongType(f'into "{name}": expected a tensor, not {type(target).__name__}')
    if jax and isinstance(target, jax.Array):
        raise WrongType(f'into "{name}": a JAX array cannot be written')
    if torch and isinstance(target, torch.Tensor) and (target.is_conj() or target.is_neg()):
        raise InvalidInput(f'into "{name}": a conjugated or negated view cannot be written')
    code = 0
    if numpy and isinstance(target, numpy.ndarray):
        code = dlpack.ML_DTYPE_CODES.get(target.dtype.type.__name__, 0)
        target = target.view(f"{target.dtype.byteorder}u{target.itemsize}") if code else target
    _barge.add_target(data, name, *dlpack.capsule(target, stream), code)


class _TargetFlattener(_Flattener):
    def look_up(self, mapping: Mapping[Any, Any], key: Any, path: str) -> Any:
        """A lazy stack of TensorDicts, or an .npz file, makes a new tensor for each look-up."""
        value, again = mapping[key], mapping[key]
        if value is not again and _address(value) != _address(again):
            raise InvalidInput(f'into "{_spelt(path)}": its mapping gives only copies of it')
        return value


def _address(value: Any) -> int | None:
    if hasattr(type(value), "__array_interface__"):
        return int(value.__array_interface__["data"][0])
    return int(value.data_ptr()) if is_tensor(value) and hasattr(value, "data_ptr") else None


def as_targets(into: Any) -> _barge.Data | None:
    """Describes the tensors that `into=` fills."""
    if into is None:
        return None
    if not (_is_dict(into) or isinstance(into, list | tuple)):
        raise WrongType(f"`into` is a dict or a list of tensors, not {type(into).__name__}")
    return _TargetFlattener(_add_target, None).describe(into)


def _to_jagged(column: Column, convert: Callable[[Any], Any]) -> Any:
    offsets: Any = column.offsets
    if offsets is None or not column.children:
        raise InvalidInput(f'column "{column.name}" is no jagged tensor, though the tree says so')
    values, torch = convert(column.children[0]), sys.modules.get("torch")
    if torch and isinstance(values, torch.Tensor):
        ends = torch.from_dlpack(offsets).to(values.device)
        return torch.nested.nested_tensor_from_jagged(values, ends)
    return [values[start:stop] for start, stop in itertools.pairwise(offsets.to_numpy().tolist())]


def _to_leaf(kind: int, column: Column, convert: Callable[[Any], Any] | None) -> Any:
    if kind == LONG_BYTES:
        return bytes(column)
    if kind == COLUMN:
        if column.format not in ("u", "U"):
            return column
        return list(column if column.device == "cpu" else column.copy("cpu"))
    if convert is None:
        return column
    return _to_jagged(column, convert) if kind == JAGGED else convert(column)


class _Builder:
    def __init__(self, table: _barge.Table, convert: Callable[[Any], Any] | None) -> None:
        self._table, self._convert = table, convert
        self._nodes = iter(_barge.tree_of(table))
        self._leaves: dict[tuple[int, int], Any] = {}  # so that tied tensors are one object again

    def take(self) -> Any:
        kind, value = node = next(self._nodes)
        if kind >= TENSOR:
            if node not in self._leaves:
                column = Column(self._table, value, VALUES)
                self._leaves[node] = _to_leaf(kind, column, self._convert)
            return self._leaves[node]
        if kind == DICT:
            return {self.take(): self.take() for _ in range(value)}
        if kind in (LIST, TUPLE):
            return (list if kind == LIST else tuple)([self.take() for _ in range(value)])
        return int.from_bytes(value, "little", signed=True) if kind == BIG_INT else value


def rebuild(table: _barge.Table, convert: Callable[[Any], Any] | None) -> Any:
    return _Builder(table, convert).take()
