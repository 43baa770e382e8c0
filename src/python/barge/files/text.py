"""A text file as UTF-8, and searches in Arrow's strings."""

import codecs
import itertools
import json
import os
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from barge.errors import InvalidInput
from barge.files.arguments import Call
from barge.files.blocks import Blocks, Spool
from barge.files.display import progress

_OTHER_FILES = {
    b"PK\x03\x04": "a ZIP archive or an Excel workbook; save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    b"\x1f\x8b": "compressed; add .gz to its name",
    b"\x28\xb5\x2f\xfd": "compressed; add .zst to its name",
    b"PAR1\x15": "a Parquet file; give --format parquet",
    b"ARROW1\0": "an Arrow file; give --format arrow",
    b"\x93NUMPY": "a NumPy file; give --format npy",
    b"<!DOCTYPE": "a web page",
    b"<!doctype": "a web page",
    b"<html": "a web page",
    b"<?xml": "XML",
    b"```": "Markdown; remove the ``` lines around the table",
    b"version https://git-lfs": "a Git LFS pointer; run `git lfs pull`",
}
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n|\Z)")
_FIRST_SLICE = 1024
_LONGEST_MAGIC = max(map(len, _OTHER_FILES))

# About so many bytes of a file are in memory at a time.
BLOCK = 8 << 20


def is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def matches(values: Any, pattern: str) -> Any:
    """Whether each value matches as a whole; null where it is null."""
    return pc.match_substring_regex(values, f"^(?:{pattern})$")


def _arrays(values: Any) -> Any:
    if isinstance(values, pa.ChunkedArray):
        return values.chunks
    return values if isinstance(values, Blocks) else [values]


def _growing_slices(values: Any) -> Iterator[Any]:
    """Slices that start small, so that a search can stop early if the first rows settle it."""
    start, length = 0, _FIRST_SLICE
    for array in _arrays(values):
        while start < len(array):
            yield array.slice(start, length)
            start, length = start + length, min(length * 8, len(array))
        start, length = 0, max(length, _FIRST_SLICE)


def any_match(values: Any, pattern: str) -> bool:
    found = (pc.match_substring_regex(part, pattern) for part in _growing_slices(values))
    return any(pc.any(mask).as_py() for mask in found)


def all_match(values: Any, pattern: str) -> bool:
    """Whether each value that is not null matches as a whole."""
    found = (matches(part, pattern) for part in _growing_slices(values))
    return all(pc.all(mask, min_count=0).as_py() for mask in found)


def may_hold(values: Any, characters: str) -> bool:
    """False only if no value has any of `characters`. It is far faster than a pattern."""
    leads = {character.encode()[0] for character in characters}
    texts = (bytes(array.buffers()[2] or b"") for array in _arrays(values))
    return any(lead in text for text in texts for lead in leads)


def _as_one_value(data: bytes) -> Any:
    offsets = pa.array([0, len(data)], pa.int64()).buffers()[1]
    return pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(data)])


def found_in(data: bytes, pattern: str) -> bool:
    """Searches with RE2, which is far faster on a long text than `re`."""
    return any_match(_as_one_value(data), pattern)


def matched_size(data: bytes, pattern: str) -> int:
    """How many bytes at the start the pattern matches, likewise."""
    rest = pc.replace_substring_regex(_as_one_value(data), rf"\A(?:{pattern})", "")
    return len(data) - int(pc.binary_length(rest)[0].as_py())


def count_line_ends(data: bytes) -> int:
    returns = data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0
    return data.count(b"\n") + returns


def size_of_lines(data: bytes, count: int) -> int:
    return max((line.end() for line in itertools.islice(_LINE.finditer(data), count)), default=0)


def _read(call: Call) -> Iterator[bytes]:
    with open(call.file, "rb") as file:
        source = pa.CompressedInputStream(file, call.compression) if call.compression else file
        size = os.fstat(file.fileno()).st_size  # 0 for a pipe
        blocks = iter(lambda: source.read(max(BLOCK, _LONGEST_MAGIC)), b"")
        yield from progress("reading", blocks, size, lambda _: size and file.tell())


def _choose_encoding(call: Call, start: bytes) -> str:
    for magic, what in _OTHER_FILES.items():
        if start.startswith(magic):
            raise InvalidInput(f"it is {what}")
    encoding = call.encoding or json.detect_encoding(start)
    name = codecs.lookup(encoding).name
    # Python decodes these a block at a time only if they have a byte order mark.
    lacks_mark = name in ("utf-16", "utf-32") and json.detect_encoding(start) != name
    return f"{name}-le" if lacks_mark else encoding


class Text:
    """The file's text in UTF-8, without a byte order mark. It takes the start of an empty spool."""

    def __init__(self, call: Call, spool: Spool) -> None:
        self.spool, self.size = spool, 0
        self._copy(_read(call), call)
        last = self.get(max(self.size - 2, 0), 2)
        self.size -= last in (b"\n\x1a", b"\r\x1a")  # DOS programs end a file with Ctrl-Z
        if all(block.isspace() for block in self.blocks()):
            raise InvalidInput("the file is empty")

    def _append(self, decoded: str) -> None:
        self.size += self.spool.put(
            (decoded if self.size else decoded.lstrip("\ufeff")).encode()
        ).size

    def _copy(self, blocks: Iterator[bytes], call: Call) -> None:
        data = next(blocks, b"")
        encoding = _choose_encoding(call, data)
        decoder = codecs.getincrementaldecoder(encoding)()
        while data:
            following, (_, state) = next(blocks, b""), decoder.getstate()
            try:
                self._append(decoder.decode(data, final=not following))
            except UnicodeDecodeError as error:
                decoder.errors = "replace"
                decoder.setstate((b"", state))
                self._append(decoder.decode(error.object[: error.start]))
                name = encoding.upper().removesuffix("-SIG")  # Python's name for UTF-8 with a mark
                raise InvalidInput(
                    f"line {self.line_at(self.size)} is not {name} ({error.reason}), so name the "
                    "file's encoding, as in --encoding cp1252 for Western European Windows or "
                    "--encoding cp1251 for Cyrillic"
                ) from error
            data = following

    def get(self, offset: int, size: int) -> bytes:
        return self.spool.get(offset, min(size, self.size - offset))

    def block_at(self, offset: int) -> bytes:
        """It never ends between a carriage return and its line feed."""
        data = self.get(offset, BLOCK)
        is_cut = data.endswith(b"\r") and self.get(offset + len(data), 1) == b"\n"
        return data + b"\n" if is_cut else data

    def blocks(self, offset: int = 0) -> Iterator[bytes]:
        while data := self.block_at(offset):
            offset += len(data)
            yield data

    def line_at(self, offset: int) -> int:
        line = 1
        for data in self.blocks():
            line += count_line_ends(data[:offset])
            offset -= len(data)
            if offset <= 0:
                break
        return line

    def size_of_lines(self, count: int) -> int:
        size = 0
        for data in self.blocks():
            ends = count_line_ends(data)
            if count <= ends:
                return size + size_of_lines(data, count)
            size, count = size + len(data), count - ends
        return size
