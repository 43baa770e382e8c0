"""A table's columns, and their buffers as tensors."""

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, SupportsIndex, overload

from barge import _barge
from barge._interop import cuda_array, dlpack
from barge._interop.arrow import ArrowExport
from barge.errors import NoSuchColumn, NotExportable, WrongType

ROOT = 0
VALUES = 0
WHOLE_BUFFER = -1
_PARTS = {"data": 1, "offsets": 2, "validity": 3, "sizes": 4, "type_ids": 5}


class _Info(NamedTuple):
    name: str
    format: str
    length: int
    null_count: int
    num_children: int
    parts: int
    is_dictionary: bool
    has_strings: bool
    is_text: bool


class Tensor(_barge.Tensor):
    """One buffer of a table, for any `from_dlpack`.

    It keeps the table's memory in place, as does every tensor that is made from it.
    """

    __slots__ = ()

    @property
    def device(self) -> str:
        return self._handle.device

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout()[0]

    @property
    def dtype(self) -> str:
        """As in "int64", "bfloat16" and "bool"."""
        _, code, bits, lanes, _ = self._layout()
        name = dlpack.type_name(code, bits)
        return name if lanes == 1 else f"{name}_x{lanes}"

    @property
    def nbytes(self) -> int:
        shape, _, bits, lanes, _ = self._layout()
        return math.prod(shape) * bits * lanes // 8

    def __len__(self) -> int:
        shape = self.shape
        if not shape:
            raise WrongType("a tensor of rank 0 has no length")
        return shape[0]

    def __bool__(self) -> bool:
        return True

    def to_numpy(self) -> Any:
        """A view of a host tensor, or a copy of any other."""
        import numpy

        is_on_host = self.__dlpack_device__()[0] == dlpack.CPU
        return numpy.from_dlpack(self if is_on_host else self._packed("cpu"))

    def __array__(self, dtype: object = None, copy: bool | None = None) -> Any:
        import numpy

        if copy is False and self.device != "cpu":
            raise NotExportable(f"the tensor is on {self.device}, so NumPy needs a copy")
        return numpy.array(self.to_numpy(), dtype=dtype, copy=copy)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Of a writable tensor on a GPU. Its address is valid while the tensor lives."""
        try:
            return cuda_array.describe(self)
        except NotExportable as error:
            raise AttributeError(f"no __cuda_array_interface__: {error}") from None

    def __jax_array__(self) -> Any:
        # Without this, JAX would take the address from `__cuda_array_interface__`
        # and not keep the tensor alive.
        return self.to_numpy()

    def __bytes__(self) -> bytes:
        host = self._packed("cpu")
        return memoryview(Buffer(host._handle, host._column, VALUES)).tobytes()

    def _packed(self, device: object) -> "Tensor":
        data = _barge.data_new()
        data.add_tensor("tensor", *dlpack.capsule(self))
        return pack_tensor(data, device)

    def __reduce__(self) -> tuple[Any, ...]:
        from barge.table import Table

        alone = self._packed(None)
        return _restore, (type(self), Table(alone._handle), alone._column)

    def __repr__(self) -> str:
        return f"<barge.Tensor {self.dtype}{list(self.shape)} on {self.device}>"


class Buffer(Tensor, _barge.Buffer):
    """Packed bytes: a tensor of uint8, and on the host a Python buffer too."""

    __slots__ = ()

    def __bytes__(self) -> bytes:
        return memoryview(self).tobytes() if self.device == "cpu" else super().__bytes__()


def pack_tensor(data: _barge.Data, device: object) -> Tensor:
    """The one member of `data`, in a buffer of its own."""
    handle = _barge.pack(data, device, "bounds")
    return Tensor(handle, handle.child(ROOT, 0), VALUES)


def _restore(kind: type[Tensor], table: ArrowExport, column: int) -> Tensor:
    return kind(table._handle, column, VALUES)


class Column(Tensor, ArrowExport):
    """A column at any depth: an Arrow array, and a tensor if it is plain and has no nulls.

    A column of strings in host memory is also a sequence of `str`, `bytes` and `None`.
    """

    __slots__ = ("_strings",)

    _strings: "Strings"

    @property
    def _info(self) -> _Info:
        return _Info(*self._handle.describe(self._column))

    @property
    def name(self) -> str:
        return self._info.name

    @property
    def format(self) -> str:
        """Arrow's format string; of the indices, if the column is a dictionary."""
        return self._info.format

    @property
    def null_count(self) -> int:
        return self._info.null_count

    @property
    def metadata(self) -> dict[bytes, bytes]:
        return dict(self._handle.metadata(self._column))

    @property
    def children(self) -> list["Column"]:
        """A struct's fields, a list's items, a dictionary's values, and so on."""
        return children_of(self._handle, self._column)

    def _part(self, name: str) -> Tensor | None:
        part = _PARTS[name]
        return Tensor(self._handle, self._column, part) if self._info.parts >> part & 1 else None

    @property
    def data(self) -> Tensor | None:
        """The values whatever is null, a string's bytes, or a dictionary's indices."""
        return self._part("data")

    @property
    def offsets(self) -> Tensor | None:
        return self._part("offsets")

    @property
    def validity(self) -> Tensor | None:
        """A byte a row, which is 1 where the row is valid."""
        return self._part("validity")

    @property
    def sizes(self) -> Tensor | None:
        """Of a list view."""
        return self._part("sizes")

    @property
    def type_ids(self) -> Tensor | None:
        """Of a union."""
        return self._part("type_ids")

    def tensors(self) -> dict[str, Tensor]:
        """Every buffer of the column and its children, named as by `Table.tensors`."""
        found: dict[str, Tensor] = {}
        self._collect(self.name, found)
        return found

    def _collect(self, path: str, found: dict[str, Tensor]) -> None:
        info = self._info
        if info.parts >> VALUES & 1 and not info.null_count:
            _put_unique(found, path, Tensor(self._handle, self._column, VALUES))
            return
        for name, part in _PARTS.items():
            if info.parts >> part & 1 and (name != "validity" or info.null_count):
                _put_unique(found, f"{path}.{name}", Tensor(self._handle, self._column, part))
        for index, child in enumerate(self.children):
            name = "dictionary" if info.is_dictionary else child.name or str(index)
            child._collect(f"{path}.{name}", found)

    def _is_tensor_member(self) -> bool:
        """Whether its shape does not start with its rows, so that only DLPack can carry it."""
        info = self._info
        is_plain_member = bool(self._handle.kind and info.parts >> VALUES & 1)
        return is_plain_member and self.shape[:1] != (info.length,)

    def copy(self, device: object = None) -> "Column":
        """The column in a buffer of its own, which does not keep the table's alive."""
        data = _barge.data_new()
        if self._is_tensor_member():
            data.add_tensor(self.name, *dlpack.capsule(self))
        else:
            data.add_array(self.name, *self.__arrow_c_device_array__())
        return children_of(_barge.pack(data, device, "bounds"), ROOT)[0]

    def padded(self, width: int | None = None) -> tuple[Tensor, Tensor]:
        """Strings as uint8[rows, width], padded with zeros, and their int64 lengths in bytes.

        The width defaults to the longest string's. A null has length 0.
        """
        handle = self._handle.padded(self._column, width or 0)
        data, lengths = (Tensor(handle, handle.find(name), VALUES) for name in ("data", "lengths"))
        return data, lengths

    def to_nested(self) -> Any:
        """Lists of tensors, or strings' bytes, as a jagged `torch.nested` tensor with no copy."""
        import torch

        info = self._info
        offsets = self.offsets
        if info.format not in ("+l", "+L", "u", "U", "z", "Z", "vu", "vz") or offsets is None:
            raise NotExportable(f'column "{info.name}" holds neither lists nor strings')
        if info.null_count:
            raise NotExportable(f'column "{info.name}" has nulls, which torch.nested cannot hold')
        values = self.children[0] if info.num_children else self.data
        return torch.nested.nested_tensor_from_jagged(
            torch.from_dlpack(values), torch.from_dlpack(offsets)
        )

    def _as_strings(self) -> "Strings":
        try:
            return self._strings
        except AttributeError:
            info = self._info
        if not info.has_strings:
            raise WrongType(
                f'column "{info.name}" holds no strings: read it through DLPack or Arrow'
            )
        self._strings = Strings(self._handle, self._column, range(info.length), info.is_text)
        return self._strings

    def to_numpy(self) -> Any:
        """As for a tensor. Strings give an array of objects."""
        if not self._info.has_strings:
            return super().to_numpy()
        import numpy

        host = self if self.device == "cpu" else self.copy("cpu")
        return numpy.fromiter(host, object, len(self))

    def __len__(self) -> int:
        return self._info.length

    @overload
    def __getitem__(self, row: SupportsIndex) -> Any: ...
    @overload
    def __getitem__(self, row: slice) -> "Strings": ...
    def __getitem__(self, row: SupportsIndex | slice) -> Any:
        return self._as_strings()[row]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._as_strings())

    def __reduce__(self) -> tuple[Any, ...]:
        from barge.table import Table

        alone = self.copy()
        return _restore, (Column, Table(alone._handle), alone._column)

    def __repr__(self) -> str:
        info = self._info
        return f"<barge.Column {info.name!r}: {info.format}, {info.length} rows on {self.device}>"


def _put_unique(found: dict[str, Tensor], path: str, tensor: Tensor) -> None:
    # Names may repeat and may hold dots. A column's id is unique, and needs no search.
    while path in found:
        path = f"{path}#{tensor._column}"
    found[path] = tensor


def children_of(handle: _barge.Table, parent: int) -> list[Column]:
    count = _Info(*handle.describe(parent)).num_children
    return [Column(handle, handle.child(parent, index), VALUES) for index in range(count)]


def column_at(handle: _barge.Table, key: str | SupportsIndex) -> Column:
    if isinstance(key, str):
        return Column(handle, handle.find(key), VALUES)
    if not isinstance(key, SupportsIndex):
        raise WrongType(f"expected a column's name or position, not {type(key).__name__}")
    index, count = operator.index(key), handle.num_columns
    if not -count <= index < count:
        raise NoSuchColumn(f"there is no column {index} among {count}")
    return Column(handle, handle.child(ROOT, index % count), VALUES)


class Strings(Sequence[Any]):
    """Some rows of a string column. Each string is made when it is read, and none is kept."""

    __slots__ = ("_column", "_handle", "_is_text", "_rows")

    def __init__(self, handle: _barge.Table, column: int, rows: range, is_text: bool) -> None:
        self._handle = handle
        self._column = column
        self._rows = rows
        self._is_text = is_text

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, row: SupportsIndex | slice) -> Any:
        if isinstance(row, slice):
            return Strings(self._handle, self._column, self._rows[row], self._is_text)
        try:
            position = self._rows[row]
        except IndexError:
            raise IndexError(f"there is no row {row} among {len(self)}") from None
        return self._handle.string(self._column, position, self._is_text)

    def __iter__(self) -> Iterator[Any]:
        string, column, is_text = self._handle.string, self._column, self._is_text
        return (string(column, row, is_text) for row in self._rows)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Strings | list | tuple):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

    def __reduce__(self) -> tuple[Any, ...]:
        rows = self._rows
        which = slice(rows.start, rows.stop if rows.stop >= 0 else None, rows.step)
        column = Column(self._handle, self._column, VALUES)
        return operator.getitem, (column, which if rows else slice(0))

    def __repr__(self) -> str:
        shown = [*map(repr, self[:5]), *(["..."] if len(self) > 5 else [])]
        return f"<barge.Strings of {len(self)}: {', '.join(shown)}>"
