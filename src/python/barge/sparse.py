"""Sparse arrays as binsparse describes them, and SciPy's, CuPy's and PyTorch's in that form."""

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from barge.errors import InvalidInput, Unsupported

_ALIASES = {"COO": "COOR", "DMAT": "DMATR"}
_BINSPARSE_TYPES = {
    "bool": "bint8",
    "complex64": "complex[float32]",
    "complex128": "complex[float64]",
}


class Sparse:
    """A sparse array in any binsparse format, which can be sent or packed.

    `arrays` holds "values", the format's index arrays, and perhaps "fill_value". Indices must be
    sorted and unique. With `iso`, "values" holds one value for all entries.
    """

    def __init__(
        self,
        format: str,
        shape: Sequence[int],
        arrays: Mapping[str, Any],
        *,
        structure: str = "general",
        iso: bool = False,
        num_stored: int | None = None,
    ) -> None:
        self.format = _ALIASES.get(format, format)
        self.shape = tuple(shape)
        self.arrays = dict(arrays)
        self.structure = structure
        self.iso = iso
        if len(self.shape) != (1 if self.format.endswith("VEC") else 2):
            raise InvalidInput(f"a {format} array cannot have the shape {self.shape}")
        if num_stored is None:
            indices = self.arrays.get("indices_1", self.arrays.get("indices_0"))
            num_stored = math.prod(self.shape) if indices is None else len(indices)
        self.num_stored = num_stored

    def __binsparse_descriptor__(self) -> dict[str, Any]:
        """Experimental: the protocol is a draft."""
        names = {key: str(array.dtype).removeprefix("torch.") for key, array in self.arrays.items()}
        types = {key: _BINSPARSE_TYPES.get(name, name) for key, name in names.items()}
        if self.iso:
            types["values"] = f"iso[{types['values']}]"
        descriptor = {
            "version": "0.1.0",
            "format": self.format,
            "shape": list(self.shape),
            "number_of_stored_values": self.num_stored,
            "data_types": types,
        }
        if self.structure != "general":
            descriptor["structure"] = self.structure
        if "fill_value" in self.arrays:
            descriptor["fill"] = True
        return {"binsparse": descriptor}

    def __binsparse__(self, *, descriptor: dict[str, Any] | None = None) -> dict[str, Any]:
        """Experimental: the protocol is a draft. Barge converts to no other format."""
        wanted = (descriptor or {}).get("binsparse", {}).get("format", self.format)
        if _ALIASES.get(wanted, wanted) != self.format:
            raise Unsupported(f"the array is {self.format}, and cannot be offered as {wanted}")
        return dict(self.arrays)

    def __repr__(self) -> str:
        return f"<barge.Sparse {self.format}{list(self.shape)}, {self.num_stored} stored>"


def _is_scipy(source: object, module_name: str = "scipy.sparse") -> bool:
    module = sys.modules.get(module_name)
    return bool(module and module.issparse(source))


def _is_cupy(source: object) -> bool:
    return _is_scipy(source, "cupyx.scipy.sparse")


def _is_torch(source: Any) -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and isinstance(source, torch.Tensor) and "sparse" in str(source.layout))


def _is_known(source: object) -> bool:
    return _is_scipy(source) or _is_cupy(source) or _is_torch(source)


def is_sparse(source: object) -> bool:
    return hasattr(source, "__binsparse__") or _is_known(source)


def as_binsparse(source: Any) -> Sparse:
    """Shares the source's arrays where binsparse has its format. Checks no order."""
    if isinstance(source, Sparse):
        return source
    if not _is_known(source):
        return _from_protocol(source)
    if source.ndim not in (1, 2):
        raise Unsupported(f"a sparse array has 1 or 2 dimensions, not {source.ndim}")
    if _is_torch(source):
        return _from_torch(source.detach())
    return _from_cupy(source) if _is_cupy(source) else _from_scipy(source)


def _from_protocol(source: Any) -> Sparse:
    descriptor = source.__binsparse_descriptor__()["binsparse"]
    if str(descriptor["version"]).split(".")[:2] != ["0", "1"]:
        raise Unsupported(f"binsparse {descriptor['version']} is unknown: Barge reads 0.1")
    if "custom" in descriptor or descriptor["format"] == "custom":
        raise Unsupported("Barge reads binsparse's named formats, and no custom ones")
    return Sparse(
        descriptor["format"],
        descriptor["shape"],
        source.__binsparse__(),
        structure=descriptor.get("structure", "general"),
        iso=descriptor["data_types"]["values"].startswith("iso["),
        num_stored=descriptor["number_of_stored_values"],
    )


def _from_coordinates(shape: Sequence[int], coordinates: Any, values: Any) -> Sparse:
    arrays = {f"indices_{axis}": coordinates[axis] for axis in range(len(shape))}
    return Sparse("COOR" if len(shape) == 2 else "CVEC", shape, {**arrays, "values": values})


def _from_compressed(
    format: str, shape: Sequence[int], pointers: Any, indices: Any, values: Any
) -> Sparse:
    arrays = {"pointers_to_1": pointers, "indices_1": indices, "values": values}
    return Sparse(format, shape, arrays)


def _from_scipy(array: Any) -> Sparse:
    if array.format == "coo" or array.ndim == 1:
        array = array.tocoo(copy=False)
        coordinates = getattr(array, "coords", None) or (array.row, array.col)
        return _from_coordinates(array.shape, coordinates, array.data)
    if array.format not in ("csr", "csc"):
        array = array.tocsr()
    # SciPy's arrays may be longer than its number of stored values.
    stored = slice(array.nnz)
    return _from_compressed(
        array.format.upper(), array.shape, array.indptr, array.indices[stored], array.data[stored]
    )


def _from_cupy(array: Any) -> Sparse:
    if array.format == "csr" and array.ndim == 1:
        # CuPy's `tocoo` would wrap an index that is out of range.
        return _from_coordinates(array.shape, [array.indices], array.data)
    if array.format in ("coo", "csr", "csc"):
        return _from_scipy(array)
    # A conversion runs on CuPy's current stream, which need not be the one that the caller named.
    with array.data.device as gpu:
        gpu.synchronize()
        converted = _from_scipy(array)
        gpu.synchronize()
    return converted


def _from_torch(tensor: Any) -> Sparse:
    if tensor.dense_dim():
        raise Unsupported("binsparse has no format for a sparse tensor with dense dimensions")
    layout = str(tensor.layout)
    if layout == "torch.sparse_csr":
        parts = (tensor.crow_indices(), tensor.col_indices(), tensor.values())
        return _from_compressed("CSR", tensor.shape, *parts)
    if layout == "torch.sparse_csc":
        parts = (tensor.ccol_indices(), tensor.row_indices(), tensor.values())
        return _from_compressed("CSC", tensor.shape, *parts)
    tensor = tensor.to_sparse_coo()
    return _from_coordinates(tensor.shape, tensor._indices(), tensor._values())


def put_in_order(source: Any) -> Any:
    """A copy with sorted indices and summed duplicates, or None if it is not a library's array.

    The indices are checked first, because the libraries trust them while they sort.
    """
    if _is_scipy(source) and source.ndim <= 2:
        return _scipy_in_order(source)
    if _is_cupy(source) and source.ndim <= 2:
        with source.data.device:
            return _cupy_in_order(source)
    if _is_torch(source) and source.ndim <= 2 and not source.dense_dim():
        return _torch_in_order(source.detach())
    return None


def _scipy_in_order(array: Any) -> Any:
    if array.format == "coo" or array.ndim == 1:
        copy = array.tocoo(copy=True)
        copy._check()
    else:
        copy = array.copy() if array.format in ("csr", "csc") else array.tocsr()
        copy.check_format(full_check=True)
        copy.has_sorted_indices = False
    copy.has_canonical_format = False
    copy.sum_duplicates()
    return copy


def _cupy_in_order(array: Any) -> Any:
    """CuPy has no `check_format`, but it checks the coordinates of a new COO array."""
    import cupyx.scipy.sparse as sparse

    if array.ndim == 2 and array.format in ("csr", "csc"):
        _check_pointers(array)
    *axes, values = _from_cupy(array.tocoo() if array.ndim == 2 else array).arrays.values()
    make = sparse.coo_matrix if array.ndim == 2 else sparse.coo_array
    copy = make((values, tuple(axes)), shape=array.shape, copy=True)
    if array.format == "coo" or array.ndim == 1:
        copy.sum_duplicates()
        return copy
    return compressed(copy, by_column=array.format == "csc")


def compressed(entries: Any, *, by_column: bool) -> Any:
    """SciPy's or CuPy's COO matrix as CSR or CSC, sorted and summed."""
    # CuPy's `tocsc` moves the indices of booleans, but not their values.
    return entries.T.tocsr().T if by_column else entries.tocsr()


def _check_pointers(array: Any) -> None:
    pointers, stored = array.indptr, len(array.data)
    count = array.shape[1 if array.format == "csc" else 0] + 1
    if len(array.indices) != stored:
        raise InvalidInput(f"there are {len(array.indices)} indices for {stored} values")
    has_ends = len(pointers) == count and pointers[0] == 0 and pointers[-1] == stored
    if not has_ends or (pointers[1:] < pointers[:-1]).any():
        raise InvalidInput(f"indptr must be {count} numbers that rise from 0 to {stored}")


def _torch_in_order(tensor: Any) -> Any:
    import torch

    found = _from_torch(tensor)
    arrays = found.arrays
    if "pointers_to_1" in arrays:
        counts = arrays["pointers_to_1"].diff().long()
        axes = [torch.repeat_interleave(counts), arrays["indices_1"].long()]
        axes = axes[::-1] if found.format == "CSC" else axes
    else:
        axes = [arrays[f"indices_{axis}"] for axis in range(tensor.ndim)]
    ordered = torch.sparse_coo_tensor(
        torch.stack(axes), arrays["values"], found.shape, check_invariants=True
    ).coalesce()
    if found.format == "CSR":
        return ordered.to_sparse_csr()
    return ordered.to_sparse_csc() if found.format == "CSC" else ordered
