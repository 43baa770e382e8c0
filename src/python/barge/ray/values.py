"""Takes the tables and tensors out of any Python value, and puts them back."""

import enum
import io
import pickle
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ray.cloudpickle import CloudPickler

from barge.table import Table


class Kind(enum.Enum):
    BARGE = enum.auto()
    ARROW = enum.auto()
    TORCH = enum.auto()
    NUMPY = enum.auto()


class Form(NamedTuple):
    """What a table was made from, and its kind of device, as in "cuda"."""

    kind: Kind
    device: str


class Rest(NamedTuple):
    """A value's pickle, which has a table's number and a position in place of each leaf."""

    pickled: bytes
    buffers: list[Any]


def _form_of(value: Any) -> Form | None:
    """Only exact types count, as a subclass would come back as its base."""
    cls = type(value)
    if cls is Table:
        return Form(Kind.BARGE, value.device.partition(":")[0])
    if cls is getattr(sys.modules.get("pyarrow"), "Table", None):
        return Form(Kind.ARROW, "cpu")
    if cls is getattr(sys.modules.get("numpy"), "ndarray", None):
        is_plain = value.dtype.char in "?bBhHiIlLqQefdFD" and value.dtype.isnative
        return Form(Kind.NUMPY, "cpu") if is_plain else None
    torch: Any = sys.modules.get("torch")
    if cls is getattr(torch, "Tensor", None):
        is_plain = value.layout == torch.strided and not (value.is_nested or value.is_quantized)
        if is_plain and value.device.type in ("cpu", "cuda"):
            return Form(Kind.TORCH, value.device.type)
    return None


class _Splitter(CloudPickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, buffers: list[Any]) -> None:
        super().__init__(file, protocol=5, buffer_callback=buffers.append)
        self.groups: list[tuple[Form, list[Any]]] = []
        self._numbers: dict[object, int] = {}
        self._places: dict[int, tuple[int, int]] = {}

    def persistent_id(self, value: Any) -> tuple[int, int] | None:
        form = _form_of(value)
        if form is None:
            return None
        if id(value) not in self._places:
            self._places[id(value)] = self._place(form, value)
        return self._places[id(value)]

    def _place(self, form: Form, leaf: Any) -> tuple[int, int]:
        """The tensors of one library on one device share a table."""
        key: object = id(leaf)
        if form.kind is Kind.TORCH:
            key = str(leaf.device)
        elif form.kind is Kind.NUMPY:
            key = form
        if key not in self._numbers:
            self._numbers[key] = len(self.groups)
            self.groups.append((form, []))
        leaves = self.groups[self._numbers[key]][1]
        leaves.append(leaf)
        return self._numbers[key], len(leaves) - 1


def _as_data(groups: list[tuple[Form, list[Any]]]) -> Iterator[tuple[Form, Any]]:
    for form, leaves in groups:
        if form.kind is Kind.TORCH:
            yield form, [tensor.detach().resolve_conj().resolve_neg() for tensor in leaves]
        else:
            yield form, leaves if form.kind is Kind.NUMPY else leaves[0]


def split(value: Any) -> tuple[Rest, Iterator[tuple[Form, Any]]]:
    """The rest of `value`, and the data for each of its tables."""
    file = io.BytesIO()
    buffers: list[Any] = []
    splitter = _Splitter(file, buffers)
    splitter.dump(value)
    return Rest(file.getvalue(), buffers), _as_data(splitter.groups)


def leaves_of(table: Table, kind: Kind) -> list[Any]:
    """What `split` took out. PyTorch has no read-only tensors, so its table must be writable."""
    if kind is Kind.BARGE:
        return [table]
    if kind is Kind.ARROW:
        import pyarrow

        return [pyarrow.table(table)]
    if kind is Kind.NUMPY:
        return list(table.to_tree(lambda tensor: tensor.to_numpy()))
    import torch

    return list(table.to_tree(torch.from_dlpack))


class _Joiner(pickle.Unpickler):
    def __init__(self, rest: Rest, leaves: Sequence[Sequence[Any]]) -> None:
        super().__init__(io.BytesIO(rest.pickled), buffers=rest.buffers)
        self._leaves = leaves

    def persistent_load(self, place: tuple[int, int]) -> Any:
        return self._leaves[place[0]][place[1]]


def join(rest: Rest, leaves: Sequence[Sequence[Any]]) -> Any:
    """The value again, from its rest and the leaves of each table."""
    return _Joiner(rest, leaves).load()
