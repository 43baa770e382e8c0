"""One input of `barge send`, as one table if it is small enough and else as several."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

import barge
from barge.files import columnar, csv_read, display, json_read, npy
from barge.files.arguments import Call

STANDARD_INPUT = "/dev/stdin"
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"

Parts = Iterator[tuple[Any, float]]  # each with the share of the file that it completes


_READERS: dict[str, Callable[[Call], Parts]] = {
    "parquet": columnar.read_parquet,
    "arrow": columnar.read_ipc,
    "arrows": columnar.read_ipc,
    "csv": csv_read.read,
    "tsv": csv_read.read,
    "jsonl": json_read.read,
    "json": json_read.read,
    "npy": lambda call: iter([(npy.read(call), 1.0)]),
}


@contextlib.contextmanager
def _seekable(call: Call) -> Iterator[Call]:
    """A pipe goes to a temporary file first, if its format is not read from front to back."""
    if call.format not in ("parquet", "arrow", "npy") or os.path.isfile(call.file):
        yield call
        return
    with open(call.file, "rb") as pipe, tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(pipe, copy)
        copy.flush()
        yield replace(call, file=f"/dev/fd/{copy.fileno()}")


def _with_partitions(data: Any, below_root: str) -> Any:
    """A folder called KEY=VALUE holds a column that its files leave out."""
    for folder in below_root.split("/")[:-1]:
        key, is_pair, value = map(unquote, folder.partition("="))
        if not is_pair:
            continue
        data = data if isinstance(data, pa.Table) else pa.table(barge.pack(data))
        if key not in data.column_names:
            text = pa.scalar(None if value == _HIVE_NULL else value, pa.string())
            data = data.append_column(key, pa.repeat(text, data.num_rows))
    return data


def _pack(parts: list[Any]) -> barge.Table:
    display.stage("packing")
    table = barge.pack(parts[0] if len(parts) == 1 else pa.concat_tables(parts), validate="full")
    display.stage(None)
    return table


def read(
    call: Call, below_root: str, whole_limit: int
) -> Iterator[tuple[barge.Table, float, bool]]:
    """Each piece, the share of the file that it completes, and whether it is the last."""
    if os.path.isfile(call.file) and not os.path.getsize(call.file):
        raise barge.InvalidInput("the file is empty")
    with _seekable(call) as seekable:
        held: list[Any] = []
        size, share = 0, 0.0
        for data, reached in _READERS[call.format](seekable):
            if held and size > whole_limit:
                while held:
                    yield _pack([held.pop(0)]), 0.0 if held else share, False
                whole_limit = 0
            held.append(_with_partitions(data, below_root))
            size, share = size + getattr(held[-1], "nbytes", 0), reached
        yield _pack(held), 1.0, True
