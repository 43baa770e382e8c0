"""Tables to and from cuDF, which Barge does not import."""

from typing import Any

from barge import _arguments, _barge, _dlpack
from barge._arguments import Names, Validation
from barge._data import as_table
from barge.column import VALUES, Buffer
from barge.packing import as_bytes
from barge.table import Table


def unpack(
    metadata: Any,
    data: Any,
    names: Names | None = None,
    *,
    validate: Validation = "bounds",
    device: object = None,
) -> Table:
    """Reads libcudf's `packed_columns`, of either generation, without a copy where it can.

    libcudf keeps no names, so they default to "0", "1" and so on. `data` and `device` are as for
    `barge.unpack`.
    """
    source = _dlpack.memory(data, device)
    return Table(_barge.cudf_unpack(as_bytes(metadata), source, _arguments.names(names), validate))


def pack(data: Any, *, legacy: bool = False) -> tuple[bytes, Buffer]:
    """The metadata and the buffer of a `packed_columns`; `legacy` is for libcudf up to 26.06."""
    metadata, handle = _barge.cudf_pack(as_table(data), legacy)
    return metadata, Buffer(handle, handle.find("data"), VALUES)


def convert(data: Any) -> Table:
    """The same names and values, in types that cuDF's `from_arrow` takes from a device array."""
    return Table(_barge.cudf_convert(as_table(data)))
