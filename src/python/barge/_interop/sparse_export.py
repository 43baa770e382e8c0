"""A packed sparse array as SciPy's, CuPy's or PyTorch's."""

from collections.abc import Callable
from typing import Any

from barge._interop import dlpack
from barge.errors import Unsupported
from barge.sparse import Sparse, compressed

_COLUMN_MAJOR = ("CSC", "DCSC", "COOC", "DMATC")
_CUPY_TYPES = ("bool", "float32", "float64", "complex64", "complex128")


def _is_plain(array: Sparse) -> bool:
    """Whether the libraries take its arrays as they are."""
    if "fill_value" in array.arrays and array.arrays["fill_value"].to_numpy().any():
        raise Unsupported("SciPy, CuPy and PyTorch fill with zero, and this array does not")
    is_known = array.format in ("CSR", "CSC", "COOR", "CVEC")
    return is_known and not array.iso and array.structure == "general"


def _coordinates(array: Sparse) -> list[Any]:
    """The position of each stored value, as int64 on the host: an array for each dimension."""
    import numpy

    index = {
        name: tensor.to_numpy().astype(numpy.int64)
        for name, tensor in array.arrays.items()
        if name not in ("values", "fill_value")
    }
    step = -1 if array.format in _COLUMN_MAJOR else 1
    if not index:
        axes = list(numpy.indices(array.shape[::step]).reshape(len(array.shape), array.num_stored))
    elif "pointers_to_1" in index:
        counts = numpy.diff(index["pointers_to_1"])
        majors = index.get("indices_0", numpy.arange(len(counts)))
        axes = [numpy.repeat(majors, counts), index["indices_1"]]
    else:
        axes = [index[f"indices_{axis}"] for axis in range(len(array.shape))]
    return axes[::step]


def _entries(array: Sparse, values: Any, library: Any) -> tuple[list[Any], Any]:
    """Coordinates and values, with iso values repeated and a stored triangle mirrored."""
    import numpy

    axes = _coordinates(array)
    if array.iso:
        values = library.tile(values, (array.num_stored,))
    if array.structure == "general":
        return axes, values
    rows, columns = axes
    off_diagonal = numpy.flatnonzero(rows != columns)
    mirrored = values[off_diagonal]
    if array.structure.startswith("hermitian"):
        mirrored = mirrored.conj()
    elif array.structure.startswith("skew"):
        mirrored = -mirrored
    axes = [
        numpy.concatenate([rows, columns[off_diagonal]]),
        numpy.concatenate([columns, rows[off_diagonal]]),
    ]
    return axes, library.concatenate([values, mirrored])


def to_scipy(array: Sparse) -> Any:
    import numpy
    import scipy.sparse

    return _in_scipy_form(array, scipy.sparse, numpy, lambda tensor: tensor.to_numpy())


def to_cupy(array: Sparse) -> Any:
    import cupy
    import cupyx.scipy.sparse

    if not hasattr(cupyx.scipy.sparse, "coo_array"):
        raise Unsupported(f"sparse arrays need CuPy 14.2 or later, not {cupy.__version__}")
    values = array.arrays["values"]
    if values.dtype not in _CUPY_TYPES:
        raise Unsupported(f"CuPy's sparse arrays hold {', '.join(_CUPY_TYPES)}, not {values.dtype}")
    kind, number = values.__dlpack_device__()
    if kind != dlpack.CUDA:
        return _in_scipy_form(
            array, cupyx.scipy.sparse, cupy, lambda tensor: cupy.asarray(tensor.to_numpy())
        )
    with cupy.cuda.Device(number):
        return _in_scipy_form(array, cupyx.scipy.sparse, cupy, cupy.from_dlpack)


def _in_scipy_form(array: Sparse, sparse: Any, library: Any, load: Callable[[Any], Any]) -> Any:
    """`sparse` is SciPy's module or CuPy's, and `load` gives a tensor as an array of `library`."""
    values = load(array.arrays["values"])
    if not _is_plain(array):
        axes, values = _entries(array, values, library)
        result = sparse.coo_array((values, tuple(map(library.asarray, axes))), shape=array.shape)
        if "CS" in array.format:
            return compressed(result, by_column=array.format in _COLUMN_MAJOR)
        result.sum_duplicates()
        return result
    index = {name: load(tensor) for name, tensor in array.arrays.items() if name != "values"}
    if "pointers_to_1" in index:
        make = sparse.csr_array if array.format == "CSR" else sparse.csc_array
        result = make((values, index["indices_1"], index["pointers_to_1"]), shape=array.shape)
    else:
        axes = [index[f"indices_{axis}"] for axis in range(len(array.shape))]
        result = sparse.coo_array((values, tuple(axes)), shape=array.shape)
    # Otherwise the library would sort in place, and the memory may be read-only.
    result.has_canonical_format = True
    return result


def to_torch(array: Sparse) -> Any:
    import torch

    values = torch.from_dlpack(array.arrays["values"])
    if not _is_plain(array):
        axes, values = _entries(array, values, torch)
        indices = torch.stack([torch.from_numpy(axis) for axis in axes]).to(values.device)
        result = torch.sparse_coo_tensor(indices, values, array.shape, check_invariants=True)
        result = result.coalesce()
        if array.format.endswith("CSR"):
            return result.to_sparse_csr()
        return result.to_sparse_csc() if array.format.endswith("CSC") else result
    index = {name: torch.from_dlpack(tensor) for name, tensor in array.arrays.items()}
    if "pointers_to_1" not in index:
        indices = torch.stack([index[f"indices_{axis}"].long() for axis in range(len(array.shape))])
        return torch.sparse_coo_tensor(
            indices, values, array.shape, is_coalesced=True, check_invariants=False
        )
    pointers, indices = index["pointers_to_1"], index["indices_1"]
    if pointers.dtype != indices.dtype or indices.dtype not in (torch.int32, torch.int64):
        pointers, indices = pointers.long(), indices.long()
    make = torch.sparse_csr_tensor if array.format == "CSR" else torch.sparse_csc_tensor
    return make(pointers, indices, values, array.shape, check_invariants=False)
