"""Tables to and from cuDF, which only `to_frame` imports."""

from typing import Any

from barge import _arguments, _barge
from barge._arguments import Names, Validation
from barge._data import as_table
from barge._interop import cudf_frames, dlpack
from barge.column import VALUES, Buffer
from barge.errors import InvalidInput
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
    source = dlpack.memory(data, device)
    return Table(_barge.cudf_unpack(as_bytes(metadata), source, _arguments.names(names), validate))


def pack(data: Any, *, legacy: bool = False) -> tuple[bytes, Buffer]:
    """The metadata and the buffer of a `packed_columns`; `legacy` is for libcudf up to 26.06."""
    metadata, handle = _barge.cudf_pack(as_table(data), legacy)
    if handle.read_only and handle.device.startswith("cuda"):
        # cuDF takes the buffer through `__cuda_array_interface__`, which a read-only one lacks.
        handle = handle.copy(None, None, None)
    return metadata, Buffer(handle, handle.find("data"), VALUES)


def convert(data: Any) -> Table:
    """The same names and values, in types that cuDF's `from_arrow` takes from a device array."""
    return Table(_barge.cudf_convert(as_table(data)))


def to_frame(data: Any) -> Any:
    """A `cudf.DataFrame`, which may share the memory of a GPU table that can be written.

    A GPU table must be on the GPU that cuDF uses.
    """
    table = Table(as_table(data))
    if table.kind != "table":
        raise InvalidInput(f"a cuDF frame is made from a table, not from the kind {table.kind!r}")
    names = table.column_names
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InvalidInput(f'a cuDF frame cannot have two columns named "{repeated}"')
    converted = convert(table)
    dtypes = cudf_frames.dtypes_of(converted)
    categories = list(map(cudf_frames.categories_of, table.columns))
    if cudf_frames.has_dictionary(converted.columns):
        # cuDF's Python layer cannot hold libcudf's dictionaries, and `pack` decodes them.
        converted = convert(unpack(*pack(converted), names))
    return cudf_frames.make(converted, dtypes, categories, copy=table.read_only)
