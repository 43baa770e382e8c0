"""send and recv: the extension runs them, and calls back here to convert the file."""

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, BinaryIO

import pyarrow as pa

import barge
from barge import _barge
from barge.files import columnar, display, npy, output, pieces, text_write
from barge.files.arguments import Call

_PREVIEW_ROWS = 10

_WRITERS: dict[str, Callable[[Any, BinaryIO, Call], None]] = {
    "parquet": columnar.write_parquet,
    "arrow": columnar.write_ipc,
    "arrows": columnar.write_ipc,
    "csv": text_write.write_csv,
    "tsv": text_write.write_csv,
    "jsonl": text_write.write_json,
    "json": text_write.write_json,
    "npy": npy.write,
}


def _preview(table: barge.Table, is_all: bool) -> None:
    rows = f"{table.num_rows} rows" + ("" if is_all else " in the first batch")
    print(f"{rows}, {table.num_columns} columns")
    if table.kind == "table":
        first = pa.table(table).slice(0, _PREVIEW_ROWS)
        for line in first.to_string(preview_cols=first.num_columns).split("----\n")[-1].split("\n"):
            display.say(line, sys.stdout)


class _Reader:
    """Gives the pieces of one input after another, and shows the first."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._pieces: Iterator[tuple[barge.Table, float, bool]] | None = None
        self._has_shown = False

    def __call__(
        self, path: bytes, below_root: bytes, format: str, compression: str | None, limit: int
    ) -> tuple[_barge.Table, float, bool]:
        if self._pieces is None:
            file = pieces.STANDARD_INPUT if path == b"-" else os.fsdecode(path)
            call = replace(self._call, file=file, format=format, compression=compression)
            self._pieces = pieces.read(call, os.fsdecode(below_root), limit)
        table, share, is_last = next(self._pieces)
        if is_last:
            self._pieces = None
        if not self._has_shown and table.kind == "table":
            display.show_schema(pa.schema(table))
        self._has_shown = True
        if self._call.dry_run:
            _preview(table, is_last and limit > 0)
        return table._handle, share, is_last


def _write_table(call: Call, table: barge.Table, file: BinaryIO) -> None:
    if table.kind == "table":
        display.show_schema(pa.schema(table))
    elif table.kind == "sparse" or call.format != "npy":
        kind = "sparse array" if table.kind == "sparse" else "tensor set"
        raise barge.Unsupported(f"only a .barge file can hold a {kind}")
    _WRITERS[call.format](table, file, call)


def _write_stream(call: Call, capsule: object, file: BinaryIO) -> tuple[int, int]:
    source = SimpleNamespace(__arrow_c_stream__=lambda requested_schema=None: capsule)
    batches = output.Batches(pa.RecordBatchReader.from_stream(source))
    display.show_schema(batches.schema)
    # The header of a .npy file has its length, and the width of its longest string.
    whole = barge.pack(pa.concat_tables(batches)) if call.format == "npy" else batches
    _WRITERS[call.format](whole, file, call)
    return batches.num_rows, len(batches.schema)


def _write(call: Call, source: object, descriptor: int) -> tuple[int, int] | None:
    with open(descriptor, "wb", closefd=False) as file:
        if not isinstance(source, _barge.Table):
            return _write_stream(call, source, file)
        _write_table(call, barge.Table(source), file)
        return None


def _run(call: Call, convert: Callable[..., object]) -> None:
    def convert_or_say_why(*arguments: Any) -> object:
        try:
            return convert(*arguments)
        except (barge.Error, pa.ArrowException, OSError, ValueError) as error:
            return display.as_c_text(getattr(error, "strerror", None) or str(error).strip())

    _barge.run_command(call.words, convert_or_say_why)


def send(call: Call) -> None:
    _run(call, _Reader(call))


def recv(call: Call) -> None:
    _run(call, lambda source, descriptor: _write(call, source, descriptor))
