"""Tables without a daemon: in memory, and in .barge files."""

from typing import Any

from barge import _arguments, _barge
from barge._arguments import Path, Validation
from barge._data import Metadata, as_data, as_table
from barge._interop import dlpack
from barge.errors import InvalidInput, WrongType
from barge.table import Table


def pack(
    data: Any,
    *,
    device: object = None,
    metadata: Metadata | None = None,
    validate: Validation = "bounds",
    stream: int | None = None,
) -> Table:
    """Copies `data` into one buffer, by default on the device where it is.

    `data`, `metadata` and `stream` are as for `Client.send`.
    """
    return Table(_barge.pack(as_data(data, metadata, stream), device, validate))


def set_pool_limit(size: int) -> None:
    """Bounds the freed bytes that this process keeps for reuse on each device; 0 keeps none."""
    if not isinstance(size, int) or not 0 <= size < 2**64:
        raise InvalidInput(f"the pool's limit is a number of bytes, not {size!r}")
    _barge.set_pool_limit(size)


def as_bytes(buffer: Any) -> bytes:
    try:
        return buffer if type(buffer) is bytes else bytes(memoryview(buffer))
    except TypeError:
        raise WrongType(f"expected bytes, not {type(buffer).__name__}") from None


def unpack(
    manifest: Any, data: Any, *, validate: Validation = "bounds", device: object = None
) -> Table:
    """The table of a `manifest` and its `data`, which is copied only if it is misaligned.

    `data` is a buffer, a DLPack tensor of bytes, or has `__cuda_array_interface__`. That last
    protocol names no GPU, so `device` must where there are several. Writable `data` is also copied
    if columns are tied in it.
    """
    return Table(_barge.unpack(as_bytes(manifest), dlpack.memory(data, device), validate))


def save(data: Any, path: Path, *, mode: int = 0o666) -> None:
    """Writes a .barge file, which appears whole or not at all. The umask applies to `mode`."""
    _barge.file_write(as_table(data), _arguments.path(path), mode)


def open(
    path: Path, *, device: object = None, verify: bool = False, validate: Validation = "bounds"
) -> Table:
    """Maps a .barge file, read-only and in constant time. `verify` checks the data's checksums."""
    return Table(_barge.file_open(_arguments.path(path), device, validate, verify))


def verify(path: Path) -> None:
    """Checks every checksum of a .barge file, in bounded memory, and raises `DataLost`."""
    _barge.file_verify(_arguments.path(path))
