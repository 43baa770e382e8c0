"""send and recv: the extension runs them, and calls back here to convert the file."""

import os
import sys
from collections.abc import Callable
from typing import Any, BinaryIO

import pyarrow as pa

import barge
from barge import _barge
from barge.files import columnar, csv_read, display, json_read, npy, text_write
from barge.files.arguments import Call

_PREVIEW_ROWS = 10

Reader = Callable[[Call], Any]
Writer = Callable[[barge.Table, BinaryIO, Call], None]
_FORMATS: dict[str, tuple[Reader, Writer]] = {
    "parquet": (columnar.read_parquet, columnar.write_parquet),
    "arrow": (columnar.read_ipc, columnar.write_ipc),
    "arrows": (columnar.read_ipc, columnar.write_ipc),
    "csv": (csv_read.read, text_write.write_csv),
    "tsv": (csv_read.read, text_write.write_csv),
    "jsonl": (json_read.read, text_write.write_json),
    "json": (json_read.read, text_write.write_json),
    "npy": (npy.read, npy.write),
}


def _preview(table: barge.Table) -> None:
    print(f"{table.num_rows} rows, {table.num_columns} columns")
    if table.kind == "table":
        first = pa.table(table).slice(0, _PREVIEW_ROWS)
        for line in first.to_string(preview_cols=first.num_columns).split("----\n")[-1].split("\n"):
            display.say(line, sys.stdout)


def _read(call: Call) -> _barge.Table:
    if os.path.isdir(call.file):
        raise barge.InvalidInput("it is a folder; send its files one at a time")
    if os.path.isfile(call.file) and not os.path.getsize(call.file):
        raise barge.InvalidInput("the file is empty")
    data = _FORMATS[call.format][0](call)
    display.stage("packing")
    table = barge.pack(data, validate="full")
    display.stage(None)
    if table.kind == "table":
        display.show_schema(pa.schema(table))
    if call.dry_run:
        _preview(table)
    return table._handle


def _write(call: Call, handle: _barge.Table, descriptor: int) -> None:
    table = barge.Table(handle)
    if table.kind == "table":
        display.show_schema(pa.schema(table))
    elif table.kind == "sparse" or call.format != "npy":
        kind = "sparse array" if table.kind == "sparse" else "tensor set"
        raise barge.Unsupported(f"only a .barge file can hold a {kind}")
    with open(descriptor, "wb", closefd=False) as file:
        _FORMATS[call.format][1](table, file, call)


def _run(call: Call, convert: Callable[..., _barge.Table | None]) -> None:
    def convert_or_say_why(*arguments: Any) -> _barge.Table | bytes | None:
        try:
            return convert(call, *arguments)
        except (barge.Error, pa.ArrowException, OSError, ValueError) as error:
            return display.as_c_text(getattr(error, "strerror", None) or str(error).strip())

    _barge.run_command(call.words, convert_or_say_why)


def send(call: Call) -> None:
    _run(call, _read)


def recv(call: Call) -> None:
    _run(call, _write)
