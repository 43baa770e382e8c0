"""send and recv."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import pyarrow as pa

import barge
from barge.files import columnar, csv_read, display, json_read, npy, output, text_write
from barge.files.arguments import TEXT, Call
from barge.files.display import Progress, quote

# How much longer than its deadline a delivery is waited for, so that its own failure is reported.
_GRACE_SECONDS = 5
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


@contextmanager
def _explained(before: str, after: str = "") -> Iterator[None]:
    """Gives the libraries' errors, and our own, the context that the user needs."""
    try:
        yield
    except (barge.Error, pa.ArrowException, OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise barge.Error(f"{before}: {str(reason).strip()}{after}") from error


def _connect(call: Call) -> barge.Client:
    # A timeout of 0 means not waiting for a table. The daemon's answer still takes a moment.
    return barge.connect(call.socket, None if call.timeout is None else max(call.timeout, 1))


def _report(
    call: Call, name: str, version: int, table: barge.Table, detail: dict[str, str], tail: str
) -> None:
    rows, columns, size = table.num_rows, table.num_columns, table.nbytes
    if call.json:
        facts = {"name": name, "version": version, "rows": rows, "columns": columns, "bytes": size}
        print(json.dumps(facts | detail, separators=(",", ":")))
        return
    verb = "sent" if call.command == "send" else "wrote"
    shape = f"{rows} rows, {columns} columns, {display.size_text(size)}"
    print(f"{verb} {quote(name)} version {version} ({shape}){display.escape(tail)}")


def _load(call: Call) -> barge.Table:
    with _explained(call.file):
        if os.path.isdir(call.file):
            raise barge.InvalidInput("it is a folder; send its files one at a time")
        if call.format not in TEXT and not os.path.getsize(call.file):
            raise barge.InvalidInput("the file is empty")
        data = _FORMATS[call.format][0](call)
        with Progress("packing"):
            table = barge.pack(data, validate="full")
    if table.kind == "table":
        display.show_schema(pa.schema(table))
    return table


def _preview(table: barge.Table) -> None:
    print(f"{table.num_rows} rows, {table.num_columns} columns")
    if table.kind == "table":
        first = pa.table(table).slice(0, _PREVIEW_ROWS)
        for line in first.to_string(preview_cols=first.num_columns).split("----\n")[-1].split("\n"):
            print(display.escape(line))


def send(call: Call) -> None:
    if call.dry_run:
        _preview(_load(call))
        return
    name = call.stem if call.name is None else call.name
    with _connect(call) as client:
        table = _load(call)
        with Progress("sending"):
            options = {"keep": call.keep or None, "device": call.device}
            ticket = client.send(table, name, call.to, call.timeout, **options)
            ticket.wait(None if call.timeout is None else call.timeout + _GRACE_SECONDS)
    peers = f" to {', '.join(map(quote, call.to))}" if call.to else ""
    path = ticket.path
    _report(call, name, ticket.version, table, {"path": path}, f"{peers}, path {path}")


def recv(call: Call) -> None:
    failure = f"cannot write {call.file}", "; the table stays with the daemon"
    with _explained(*failure):
        output.check(call.file)
    with _connect(call) as client:
        with Progress("waiting"):
            table = client.recv(call.name, call.timeout, device="cpu", ack=True, validate="full")
        with table:
            with _explained(*failure), output.whole_file(call.file) as file:
                if table.kind == "table":
                    display.show_schema(pa.schema(table))
                elif table.kind == "sparse" or call.format != "npy":
                    kind = "sparse array" if table.kind == "sparse" else "tensor set"
                    raise barge.Unsupported(f"only a .barge file can hold a {kind}")
                _FORMATS[call.format][1](table, file, call)
            with _explained(f"{call.file} is written, but the daemon may still hold the table"):
                table.ack()
            _report(call, call.name, table.version, table, {"file": call.file}, f" to {call.file}")
