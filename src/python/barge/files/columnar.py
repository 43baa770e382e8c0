"""Parquet and Arrow IPC."""

import os
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from barge.errors import InvalidInput
from barge.files import output
from barge.files.arguments import Call
from barge.files.display import note, progress, quote, stage
from barge.table import Table

_IPC_FILE_MAGIC = b"ARROW1"
_GROUP_ROWS = 1 << 20
_GROUP_BYTES = 256 << 20


def read_parquet(call: Call) -> Any:
    file = pq.ParquetFile(pa.memory_map(os.fsencode(call.file)), page_checksum_verification=True)
    count = file.num_row_groups
    groups = [file.read_row_group(index) for index in progress("reading", range(count), count)]
    return pa.concat_tables(groups) if groups else file.read()


def read_ipc(call: Call) -> Any:
    """Either form, whatever the extension says."""
    source = pa.memory_map(os.fsencode(call.file))
    stage("reading")
    is_file = source.read_at(len(_IPC_FILE_MAGIC), 0) == _IPC_FILE_MAGIC
    table = pa.ipc.open_file(source).read_all() if is_file else _read_stream(source)
    # Arrow's C interface gives no buffer's size, so Barge could not tell that one is short.
    table.validate()
    return table


def _read_stream(source: Any) -> Any:
    source.seek(0)
    reader = pa.ipc.open_stream(source)
    batches, end = [], source.tell()
    for batch in reader:
        batches.append(batch)
        end = source.tell()
    if source.tell() < source.size():
        raise InvalidInput(f"more data follows the stream's end, at byte {source.tell()}")
    if source.size() == end:
        note("the stream has no end marker, so its writer may not have finished")
    return pa.Table.from_batches(batches, reader.schema)


def write_ipc(table: Table, file: BinaryIO, call: Call) -> None:
    arrow = pa.table(table)
    start = pa.ipc.new_file if call.format == "arrow" else pa.ipc.new_stream
    stage("writing")
    with start(file, arrow.schema) as writer:
        writer.write_table(arrow)


def _through_parquet(table: Any) -> Any:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    return pq.ParquetFile(pa.BufferReader(sink.getvalue())).read()


def _blame_column(table: Any) -> None:
    """Refuses the first column that does not come back from Parquet, if there is one."""
    for index, field in enumerate(table.schema):
        try:
            _through_parquet(table.select([index]))
        except (pa.ArrowException, OSError) as error:
            raise output.cannot_hold("Parquet", field.name, f"{field.type} ({error})") from error


def _has_fixed_list(kind: Any) -> bool:
    kind = getattr(kind, "storage_type", kind)
    children = (kind.field(index).type for index in range(kind.num_fields))
    return pa.types.is_fixed_size_list(kind) or any(map(_has_fixed_list, children))


def _may_not_read_back(column: Any) -> bool:
    """pyarrow writes some null or empty fixed-size lists in a form that it then refuses."""
    kind = getattr(column.type, "storage_type", column.type)
    if pa.types.is_fixed_size_list(kind) and kind.list_size and not column.null_count:
        kind = kind.value_type
    return _has_fixed_list(kind)


def _check_parquet_types(table: Any) -> None:
    """Which types Parquet holds depends on pyarrow's version, so a row is tried out."""
    first = table.slice(0, 1)
    try:
        stored = _through_parquet(first).schema
    except (pa.ArrowException, OSError):
        _blame_column(first)
        raise
    for field, kind in zip(table.schema, stored.types, strict=True):
        if kind != field.type:
            note(f"column {quote(field.name)}: Parquet stores {field.type} as {kind}")


def write_parquet(table: Table, file: BinaryIO, call: Call) -> None:
    arrow = pa.table(table)
    output.require_columns("Parquet", arrow)
    _check_parquet_types(arrow)
    with pq.ParquetWriter(file, arrow.schema, write_page_checksum=True) as writer:
        for group in output.slices(arrow, _GROUP_ROWS, _GROUP_BYTES):
            doubtful = (i for i, column in enumerate(group.columns) if _may_not_read_back(column))
            _blame_column(group.select(list(doubtful)))
            try:
                writer.write_table(group)
            except pa.ArrowException:
                _blame_column(group)
                raise
