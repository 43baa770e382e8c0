"""A packed table."""

import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, Self, SupportsIndex

from barge import _arguments, _barge
from barge._arguments import Names, Rows
from barge._interop import dlpack, sparse_export, trees
from barge._interop.arrow import ArrowExport
from barge.column import ROOT, WHOLE_BUFFER, Buffer, Column, Tensor, children_of, column_at
from barge.errors import InvalidInput
from barge.sparse import Sparse

if TYPE_CHECKING:
    from barge.aio import AsyncTable

Kind = Literal["table", "tensor_set", "sparse"]
_KINDS: tuple[Kind, ...] = ("table", "tensor_set", "sparse")


class Table(ArrowExport):
    """Columns, named tensors or a sparse array, in one buffer on one device.

    The buffer stays in place until the table, and all that came out of it, have gone.
    """

    __slots__ = ("__weakref__", "_held", "_names")

    _column = ROOT

    def __init__(self, handle: _barge.Table) -> None:
        self._held: _barge.Table | None = handle
        self._names: frozenset[str] | None = None

    @property
    def _handle(self) -> _barge.Table:  # type: ignore[override]
        held = self._held
        if held is None:
            raise InvalidInput("the table has been released")
        return held

    @property
    def kind(self) -> Kind:
        return _KINDS[self._handle.kind]

    @property
    def num_rows(self) -> int:
        """0 unless the kind is "table"."""
        return self._handle.num_rows

    @property
    def num_columns(self) -> int:
        return self._handle.num_columns

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def columns(self) -> list[Column]:
        return children_of(self._handle, ROOT)

    @property
    def version(self) -> int:
        """Its number under its name, from 1; 0 if it came from no daemon."""
        return self._handle.version

    @property
    def device(self) -> str:
        """As in "cpu" and "cuda:0"."""
        return self._handle.device

    @property
    def read_only(self) -> bool:
        return self._handle.read_only

    @property
    def metadata(self) -> dict[bytes, bytes]:
        return dict(self._handle.metadata(ROOT))

    @property
    def manifest(self) -> bytes:
        """With `data`, all that `barge.unpack` needs."""
        return self._handle.manifest

    @property
    def data(self) -> Buffer:
        """The packed buffer, as uint8."""
        return Buffer(self._handle, ROOT, WHOLE_BUFFER)

    @property
    def nbytes(self) -> int:
        """The size of `data`."""
        return self._handle.nbytes

    def __len__(self) -> int:
        return self.num_rows

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, key: str | SupportsIndex) -> Column:
        """A column by name, or by position, which also tells apart those that share a name."""
        return column_at(self._handle, key)

    def __contains__(self, name: object) -> bool:
        if self._names is None:
            self._names = frozenset(self.column_names)
        return isinstance(name, str) and name in self._names

    def tensors(self) -> dict[str, Tensor]:
        """Every buffer: a plain column under its name, and others as "city.offsets" and so on."""
        found: dict[str, Tensor] = {}
        for column in self.columns:
            column._collect(column.name, found)
        return found

    def to_tree(self, convert: Callable[[Any], Any] | None = None) -> Any:
        """The dicts, lists and scalars that were sent, with each tensor passed through `convert`.

        A table that was not nested gives a dict of its columns.
        """
        return trees.rebuild(self._handle, convert)

    def copy_into(self, into: Any) -> None:
        """Overwrites the tensors of `into` with those at the same places in the table's tree.

        `into` may leave out keys. Nothing is written unless every name, shape and type fits.
        """
        _barge.copy_into(self._handle, trees.as_targets(into))

    def copy(
        self, *, columns: Names | None = None, rows: Rows | None = None, device: object = None
    ) -> "Table":
        """The table, or a part, in a writable buffer that does not keep this one alive."""
        return Table(self._handle.copy(_arguments.names(columns), _arguments.rows(rows), device))

    def ack(self) -> None:
        """Removes from its name a table that was received with `ack=True`."""
        self._handle.ack()

    @property
    def aio(self) -> "AsyncTable":
        """`ack` as a coroutine."""
        from barge.aio import AsyncTable

        return AsyncTable(self)

    def release(self) -> None:
        """Lets go of the buffer now. Columns, tensors and arrays that came out stay valid."""
        self._held = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    @property
    def sparse(self) -> Sparse:
        """A sparse array's format, shape and tensors."""
        format, structure, rows, columns, num_stored, iso, _ = self._handle.sparse()
        shape = (rows,) if format.endswith("VEC") else (rows, columns)
        arrays = {column.name: column for column in self.columns}
        return Sparse(format, shape, arrays, structure=structure, iso=iso, num_stored=num_stored)

    def to_scipy(self) -> Any:
        """A SciPy sparse array. Plain CSR, CSC and COO on the host share the table's memory."""
        return sparse_export.to_scipy(self.sparse)

    def to_cupy(self) -> Any:
        """A CuPy sparse array. Plain CSR, CSC and COO on a GPU share the table's memory."""
        return sparse_export.to_cupy(self.sparse)

    def to_torch(self) -> Any:
        """A `torch.sparse` tensor on the table's device, or else a dict of every buffer."""
        import torch

        if self.kind == "sparse":
            return sparse_export.to_torch(self.sparse)
        return {name: torch.from_dlpack(tensor) for name, tensor in self.tensors().items()}

    def __binsparse_descriptor__(self) -> dict[str, Any]:
        """Experimental: the protocol is a draft."""
        return self.sparse.__binsparse_descriptor__()

    def __binsparse__(self, *, descriptor: dict[str, Any] | None = None) -> dict[str, Any]:
        """Experimental: the protocol is a draft."""
        return self.sparse.__binsparse__(descriptor=descriptor)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        host = self if self.device == "cpu" else self.copy(device="cpu")
        data = pickle.PickleBuffer(host.data) if int(protocol) >= 5 else bytes(host.data)
        return _restore, (host.manifest, data, self.device)

    def __repr__(self) -> str:
        if self._held is None:
            return "<barge.Table, released>"
        size = f"{self.num_rows} rows" if self.kind == "table" else self.kind
        return (
            f"<barge.Table: {size}, {self.num_columns} columns, "
            f"{self.nbytes} bytes on {self.device}>"
        )


def _restore(manifest: bytes, data: object, device: str) -> Table:
    table = Table(_barge.unpack(manifest, dlpack.memory(data), "bounds"))
    return table if device == "cpu" else table.copy(device=device)
