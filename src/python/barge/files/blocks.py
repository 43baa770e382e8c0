"""Columns of any length: they lie in a temporary file, and are read a block of rows at a time."""

import contextlib
import functools
import mmap
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc

_IN_MEMORY = 32 << 20


class Extent(NamedTuple):
    offset: int
    size: int


class Spool:
    """Bytes that are read again later, on any thread. Past a bound they go to a temporary file."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._lock = threading.Lock()

    def put(self, data: Any) -> Extent:
        with self._lock:
            try:
                extent = Extent(self._file.seek(0, os.SEEK_END), self._file.write(data))
                self._file.flush()
            except OSError as error:
                raise OSError(
                    f"cannot write a temporary file in {tempfile.gettempdir()} ({error.strerror}); "
                    "set TMPDIR to a folder with more space"
                ) from error
        return extent

    def get(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)

    def mapped(self) -> mmap.mmap:
        return mmap.mmap(self._file.fileno(), 0, prot=mmap.PROT_READ)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock, contextlib.suppress(OSError):  # a write that failed is tried again
            self._file.close()


class Block(NamedTuple):
    """An Arrow array in a spool."""

    spool: Spool
    extent: Extent
    type: Any
    length: int
    null_count: int

    @classmethod
    def store(cls, spool: Spool, values: Any) -> Self:
        if isinstance(values, pa.ChunkedArray):
            values = values.combine_chunks()
        extent = spool.put(pa.record_batch([values], [""]).serialize())
        return cls(spool, extent, values.type, len(values), values.null_count)

    def load(self) -> Any:
        data = pa.py_buffer(self.spool.get(*self.extent))
        return pa.ipc.read_record_batch(data, pa.schema([("", self.type)])).column(0)


class Blocks:
    """A column of at least one block. Iterating gives each as an Arrow array."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        self._blocks = list(blocks)
        self.type = self._blocks[0].type
        self.null_count = sum(block.null_count for block in self._blocks)

    def __len__(self) -> int:
        return sum(block.length for block in self._blocks)

    def __iter__(self) -> Iterator[Any]:
        return (block.load() for block in self._blocks)

    def __getitem__(self, row: int) -> Any:
        """One value, as Python's."""
        for block in self._blocks:
            if row < block.length:
                return block.load()[row].as_py()
            row -= block.length
        raise IndexError(row)

    def placed(self, *others: "Blocks") -> Iterator[tuple[Any, ...]]:
        """Each block's first row, its values, and those of the same rows in `others`."""
        start = 0
        for values in zip(self, *others, strict=True):
            yield start, *values
            start += len(values[0])

    def map(self, change: Callable[..., Any], *others: "Blocks") -> "Blocks":
        """A block for which `change` returns its argument takes no more space."""
        blocks = []
        for block, (_, values, *rest) in zip(self._blocks, self.placed(*others), strict=True):
            changed = change(values, *rest)
            blocks.append(block if changed is values else Block.store(block.spool, changed))
        return Blocks(blocks)

    def cast(self, kind: Any) -> "Blocks":
        return self if kind == self.type else self.map(lambda values: values.cast(kind))

    def first(self, test: Callable[..., Any], *others: "Blocks") -> int:
        """The first row for which `test` gives true, or -1."""
        for start, *values in self.placed(*others):
            if (row := int(pc.index(test(*values), True).as_py())) >= 0:
                return int(start + row)
        return -1

    def first_match(self, pattern: str) -> int:
        return self.first(functools.partial(pc.match_substring_regex, pattern=pattern))


def tables(names: list[str], columns: list[Blocks]) -> Iterator[tuple[Any, float]]:
    """At least one table, each with the share of the rows that it completes."""
    total, rows = len(columns[0]), 0
    for arrays in zip(*columns, strict=True):
        rows += len(arrays[0])
        if len(arrays[0]) or not total:
            yield pa.Table.from_arrays(list(arrays), names), rows / total if total else 1.0
        if rows == total:
            return
