"""A tensor as `__cuda_array_interface__` describes it."""

from typing import Any

from barge import _barge
from barge._interop import dlpack
from barge.errors import NotExportable

_TYPESTRS = {
    "bool": "|b1",
    "int8": "|i1",
    "uint8": "|u1",
    **{f"int{bits}": f"<i{bits // 8}" for bits in (16, 32, 64)},
    **{f"uint{bits}": f"<u{bits // 8}" for bits in (16, 32, 64)},
    **{f"float{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"complex{bits}": f"<c{bits // 8}" for bits in (64, 128)},
}


def describe(tensor: _barge.Tensor) -> dict[str, Any]:
    """Raises `NotExportable` where the protocol cannot say what DLPack does."""
    if tensor.__dlpack_device__()[0] != dlpack.CUDA:
        raise NotExportable(f"the tensor is on {tensor._handle.device}")
    # PyTorch prefers this protocol to DLPack and refuses its read-only flag. CuPy ignores the flag.
    if tensor._handle.read_only:
        raise NotExportable("the table is read-only; use DLPack, or a copy of the table")
    shape, code, bits, lanes, place = tensor._layout()
    typestr = _TYPESTRS.get(dlpack.type_name(code, bits))
    if typestr is None or lanes != 1:
        raise NotExportable("NumPy has no name for the type; use DLPack")
    if place is None:
        raise NotExportable("the tensor is a copy, which nothing would keep alive; use DLPack")
    address, strides = place
    is_empty = 0 in shape
    is_compact = is_empty or _is_row_major(shape, strides)
    return {
        "version": 3,
        "shape": shape,
        "typestr": typestr,
        "data": (0 if is_empty else address, False),
        "strides": None if is_compact else tuple(stride * bits // 8 for stride in strides),
        "stream": None,  # the data is ready on every stream
    }


def _is_row_major(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    expected = 1
    for extent, stride in zip(shape[::-1], strides[::-1], strict=True):
        if extent != 1 and stride != expected:
            return False
        expected *= extent
    return True
