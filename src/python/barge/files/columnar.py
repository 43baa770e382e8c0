"""Parquet and Arrow IPC."""

import io
import itertools
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from barge.errors import InvalidInput
from barge.files import output
from barge.files.arguments import Call
from barge.files.display import Writing, note, progress, quote
from barge.packing import pack
from barge.table import Table

_IPC_FILE_MAGIC = b"ARROW1"
_PART_ROWS = 1 << 17
_PART_BYTES = 16 << 20
_GROUP_ROWS = 1 << 20
_GROUP_BYTES = 256 << 20


def _read_group(file: Any, index: int) -> Iterator[Any]:
    group = file.metadata.row_group(index)
    rows = min(_PART_ROWS, group.num_rows * _PART_BYTES // max(group.total_byte_size, 1) + 1)
    if rows >= group.num_rows:
        yield file.read_row_group(index)
    else:
        yield from (pa.Table.from_batches([each]) for each in file.iter_batches(rows, [index]))


def read_parquet(call: Call) -> Iterator[tuple[Any, float]]:
    source = pa.OSFile(os.fsencode(call.file))
    file = pq.ParquetFile(
        source, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
    )
    count, rows = file.num_row_groups, 0
    if not count:
        yield file.read(), 1.0
    for index in progress("reading", range(count), count):
        for part in _read_group(file, index):
            rows += part.num_rows
            yield part, rows / max(file.metadata.num_rows, 1)


class _Counted(io.RawIOBase):
    """A file or a pipe whose first bytes have been looked at, and that knows how far it is read."""

    def __init__(self, file: BinaryIO, start: bytes) -> None:
        self._file, self._start = file, start
        self.count = 0

    def read(self, size: int = -1) -> bytes:
        start, self._start = self._start[:size], self._start[size:]
        data = start + self._file.read(size - len(start))
        self.count += len(data)
        return data

    def readable(self) -> bool:
        return True


def _checked(batches: list[Any], schema: Any) -> Any:
    table = pa.Table.from_batches(batches, schema)
    # Arrow's C interface gives no buffer's size, so Barge could not tell that one is short.
    table.validate()
    return table


def read_ipc(call: Call) -> Iterator[tuple[Any, float]]:
    """Either form, whatever the extension says."""
    with open(call.file, "rb") as file:
        start = file.read(len(_IPC_FILE_MAGIC))
        if start != _IPC_FILE_MAGIC:
            source, size = _Counted(file, start), os.fstat(file.fileno()).st_size
            yield from progress("reading", _read_stream(source, size), size, lambda _: source.count)
            return
        if not file.seekable():
            raise InvalidInput("it is an Arrow file, and no stream; give --format arrow")
    reader = pa.ipc.open_file(pa.OSFile(os.fsencode(call.file)))
    count = reader.num_record_batches
    for index in progress("reading", range(count), count):
        yield _checked([reader.get_batch(index)], reader.schema), (index + 1) / count
    if not count:
        yield _checked([], reader.schema), 1.0


def _read_stream(source: _Counted, size: int) -> Iterator[tuple[Any, float]]:
    reader = pa.ipc.open_stream(source)
    start = end = source.count
    for batch in reader:
        end = source.count
        yield _checked([batch], reader.schema), end / max(size, end)
    if source.read(1):
        raise InvalidInput(f"more data follows the stream's end, at byte {source.count - 1}")
    if source.count == end and not size:
        raise InvalidInput("the stream has no end marker, so its writer has not finished")
    if source.count == end:
        note("the stream has no end marker, so its writer may not have finished")
    if start == end:
        yield _checked([], reader.schema), 1.0


def write_ipc(table: Table | output.Batches, file: BinaryIO, call: Call) -> None:
    arrow = output.as_arrow(table)
    start = pa.ipc.new_file if call.format == "arrow" else pa.ipc.new_stream
    is_stream = isinstance(table, output.Batches)
    parts = arrow if is_stream else [arrow]
    if call.format == "arrow" and is_stream and any(map(_has_dictionary, arrow.schema.types)):
        parts = [pa.table(pack(pa.concat_tables(parts)))]  # a file has one dictionary a column
    # It is not closed after a failure, since its end marker would make it look whole.
    writer = start(file if is_stream else Writing(file, arrow.nbytes), arrow.schema)
    for part in parts:
        writer.write_table(part)
    writer.close()


def _has_dictionary(kind: Any) -> bool:
    kind = getattr(kind, "storage_type", kind)
    children = (kind.field(index).type for index in range(kind.num_fields))
    return pa.types.is_dictionary(kind) or any(map(_has_dictionary, children))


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


def write_parquet(table: Table | output.Batches, file: BinaryIO, call: Call) -> None:
    arrow = output.as_arrow(table)
    output.require_columns("Parquet", len(arrow.schema))
    groups = output.slices(arrow, _GROUP_ROWS, _GROUP_BYTES)
    first = next(groups)
    _check_parquet_types(first)
    with pq.ParquetWriter(file, arrow.schema, write_page_checksum=True) as writer:
        for group in itertools.chain([first], groups):
            doubtful = (i for i, column in enumerate(group.columns) if _may_not_read_back(column))
            _blame_column(group.select(list(doubtful)))
            try:
                writer.write_table(group)
            except pa.ArrowException:
                _blame_column(group)
                raise
