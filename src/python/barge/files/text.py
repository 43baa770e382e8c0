"""A text file as UTF-8, and searches in Arrow's strings."""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from barge.errors import InvalidInput
from barge.files.arguments import Call
from barge.files.display import stage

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
_FIRST_SLICE = 1024


def is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def matches(values: Any, pattern: str) -> Any:
    """Whether each value matches as a whole; null where it is null."""
    return pc.match_substring_regex(values, f"^(?:{pattern})$")


def _growing_slices(values: Any) -> Iterator[Any]:
    """Slices that start small, so that a search can stop early if the first rows settle it."""
    start, length = 0, _FIRST_SLICE
    while start < len(values):
        yield values.slice(start, length)
        start, length = start + length, length * 8


def any_match(values: Any, pattern: str) -> bool:
    found = (pc.match_substring_regex(part, pattern) for part in _growing_slices(values))
    return any(pc.any(mask).as_py() for mask in found)


def all_match(values: Any, pattern: str) -> bool:
    """Whether each value that is not null matches as a whole."""
    found = (matches(part, pattern) for part in _growing_slices(values))
    return all(pc.all(mask, min_count=0).as_py() for mask in found)


def may_hold(values: Any, characters: str) -> bool:
    """False only if no value has any of `characters`. It is far faster than a pattern."""
    chunks = values.chunks if isinstance(values, pa.ChunkedArray) else [values]
    leads = {character.encode()[0] for character in characters}
    texts = (bytes(chunk.buffers()[2] or b"") for chunk in chunks)
    return any(lead in text for text in texts for lead in leads)


def found_in(data: bytes, pattern: str) -> bool:
    """Searches a whole file with RE2, which is far faster at that than `re`."""
    offsets = pa.array([0, len(data)], pa.int64()).buffers()[1]
    whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(data)])
    return any_match(whole, pattern)


def line_at(data: bytes, offset: int) -> int:
    ends = data.count(b"\n", 0, offset) + data.count(b"\r", 0, offset)
    return 1 + ends - data.count(b"\r\n", 0, offset)


def _decode(data: bytes, encoding: str) -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding, "replace").encode()
        name = encoding.upper().removesuffix("-SIG")  # Python's name for UTF-8 with a mark
        raise InvalidInput(
            f"line {line_at(before, len(before))} is not {name} ({error.reason}), so "
            "name the file's encoding, as in --encoding cp1252 for Western European Windows or "
            "--encoding cp1251 for Cyrillic"
        ) from error


def load(call: Call) -> bytes:
    """The file's text in UTF-8, without a byte order mark."""
    stage("reading")
    with open(call.file, "rb") as file:
        compression = call.compression
        data: bytes = (pa.CompressedInputStream(file, compression) if compression else file).read()
    for magic, what in _OTHER_FILES.items():
        if data.startswith(magic):
            raise InvalidInput(f"it is {what}")
    data = _decode(data, call.encoding or json.detect_encoding(data)).lstrip("\ufeff").encode()
    if data.endswith((b"\n\x1a", b"\r\x1a")):  # DOS programs end a file with Ctrl-Z
        data = data[:-1]
    if not data or data.isspace():
        raise InvalidInput("the file is empty")
    return data
