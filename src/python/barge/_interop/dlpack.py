"""Other libraries' tensors as DLPack capsules, and their memory as the extension borrows it."""

import sys
from typing import Any

from barge import _barge
from barge.errors import InvalidInput

CPU = 1
CUDA = 2
_CUDA_DEVICES = (CUDA, 13)
_VERSION = (1, 3)
NO_STREAM = -1
_LEGACY_STREAM = 1

_BFLOAT = 4
_SIZED_TYPES = {0: "int", 1: "uint", 2: "float", _BFLOAT: "bfloat", 5: "complex"}
_FLOAT8_TYPES = {
    7: "float8_e3m4",
    8: "float8_e4m3",
    9: "float8_e4m3b11fnuz",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
}
_NAMED_TYPES = {
    6: "bool",
    **_FLOAT8_TYPES,
    15: "float6_e2m3fn",
    16: "float6_e3m2fn",
    17: "float4_e2m1fn",
}
# The types that ml_dtypes adds to NumPy, which cannot export them.
ML_DTYPE_CODES = {"bfloat16": _BFLOAT} | {name: code for code, name in _FLOAT8_TYPES.items()}


def type_name(code: int, bits: int) -> str:
    return _NAMED_TYPES.get(code) or f"{_SIZED_TYPES.get(code, 'opaque')}{bits}"


def _export(tensor: Any, **options: int) -> object:
    try:
        return tensor.__dlpack__(max_version=_VERSION, **options)
    except TypeError:
        return tensor.__dlpack__(**options)  # a producer from before DLPack 1.0


def capsule(tensor: Any, stream: int | None = None) -> tuple[object, int]:
    """A capsule, and the stream that Barge must wait for before it reads the tensor.

    Without `stream` the producer orders its work before the legacy default stream.
    """
    torch = sys.modules.get("torch")
    if torch and isinstance(tensor, torch.Tensor):
        # DLPack carries neither a gradient nor PyTorch's lazy conjugation and negation.
        tensor = tensor.detach().resolve_conj().resolve_neg()
        if tensor.is_cuda:
            with torch.cuda.device(tensor.device):  # PyTorch exports only from its current GPU
                return _capsule_after(tensor, stream)
    jax = sys.modules.get("jax")
    if jax and isinstance(tensor, jax.Array):
        # JAX works on streams of its own, and would take DLPack's -1 for a stream's address.
        stream = None
    return _capsule_after(tensor, stream)


def _capsule_after(tensor: Any, stream: int | None) -> tuple[object, int]:
    if tensor.__dlpack_device__()[0] not in _CUDA_DEVICES:
        return _export(tensor), NO_STREAM if stream is None else stream
    if stream is None:
        return _export(tensor, stream=_LEGACY_STREAM), _LEGACY_STREAM
    # CUDA calls the legacy default stream 0, where DLPack says 1.
    return _export(tensor, stream=NO_STREAM), stream or _LEGACY_STREAM


def memory(source: Any, device: object = None) -> object:
    """The bytes of a buffer, a DLPack tensor or a `__cuda_array_interface__`, without a copy."""
    if isinstance(source, _barge.Tensor):
        return source.__dlpack__(max_version=_VERSION)
    if hasattr(source, "__dlpack__"):
        try:
            return memoryview(source)
        except (TypeError, BufferError, ValueError):
            return capsule(source)[0]
    interface = getattr(source, "__cuda_array_interface__", None)
    if interface is None:
        # The extension reads a tuple as an address, so a caller's own must not reach it.
        return list(source) if isinstance(source, tuple) else source
    if len(interface["shape"]) != 1 or interface["typestr"][2:] != "1":
        raise InvalidInput("the data must be an array of bytes, with one dimension")
    if interface.get("strides") and tuple(interface["strides"]) != (1,):
        raise InvalidInput("the data must be contiguous")
    if device is None and _barge.gpu_count() > 1:
        raise InvalidInput("__cuda_array_interface__ does not name its GPU: pass device='cuda:N'")
    address, read_only = interface["data"]
    stream = interface.get("stream") or _LEGACY_STREAM
    return (address, interface["shape"][0], device or "cuda:0", read_only, stream, source)
