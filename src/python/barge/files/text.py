"""A text file as UTF-8, whichever way it was saved, and searches in Arrow's strings."""

import codecs
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from barge.errors import InvalidInput
from barge.files.arguments import Call
from barge.files.display import Progress, note, quote

# UTF-32 comes first, as its mark starts with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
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
    b"version https://git-lfs": "a Git LFS pointer; run `git lfs pull`",
}
_FENCED = re.compile(rb"```\w*(\r?\n.*\n)```\s*", re.DOTALL)
_FIRST_SLICE = 1024
_CHUNK = 64 << 20


def is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def matches(values: Any, pattern: str) -> Any:
    """Whether each value matches as a whole; null where it is null."""
    return pc.match_substring_regex(values, f"^(?:{pattern})$")


def _growing_slices(values: Any) -> Iterator[Any]:
    """So that a search which the first rows settle reads little else."""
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


def _as_array(data: bytes, kind: Any) -> Any:
    offsets = pa.array([0, len(data)], pa.int64()).buffers()[1]
    return pa.Array.from_buffers(kind, 1, [None, offsets, pa.py_buffer(data)])


def found_in(data: bytes, pattern: str) -> bool:
    """Searches a whole file with RE2, which is far faster at that than `re`."""
    return any_match(_as_array(data, pa.large_binary()), pattern)


def line_at(data: bytes, offset: int) -> int:
    ends = data.count(b"\n", 0, offset) + data.count(b"\r", 0, offset)
    return 1 + ends - data.count(b"\r\n", 0, offset)


def _read_bytes(call: Call) -> bytes:
    with open(call.file, "rb") as file, Progress("reading"):
        if not call.compression:
            return file.read()
        stream = pa.CompressedInputStream(file, call.compression)
        return b"".join(iter(lambda: stream.read(_CHUNK), b""))


def _wide_encoding(data: bytes) -> str | None:
    """Without a mark, UTF-16 shows in the zero half of each ASCII character."""
    even, odd = data[0:512:2], data[1:512:2]
    for zeros, others, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if zeros.count(0) > max(len(zeros) // 3, 4 * others.count(0)):
            return encoding
    return None


def _undecodable(data: bytes, error: UnicodeDecodeError) -> InvalidInput:
    """One byte is a letter in every Windows code page, so only the user can tell which is meant."""
    if error.encoding != "utf-8":
        return InvalidInput(f"byte {error.start} is not {error.encoding}; check --encoding")
    around = data[max(error.start - 8, 0) : error.start + 8]
    readings = ", ".join(
        f"--encoding {name} reads {quote(around.decode(name, 'replace'))}"
        for name in ("cp1252", "cp1250", "cp1251", "shift_jis", "gb18030")
    )
    line = line_at(data, error.start)
    return InvalidInput(f"line {line} is not UTF-8, so name the file's encoding: {readings}")


def _as_utf8(data: bytes, encoding: str) -> bytes:
    if codecs.lookup(encoding).name == "utf-8":
        try:
            _as_array(data, pa.large_string()).validate(full=True)
            return data
        except pa.ArrowInvalid:
            pass  # Python's decoder says where
    try:
        return data.decode(encoding).encode()
    except UnicodeDecodeError as error:
        raise _undecodable(data, error) from error


def load(call: Call) -> bytes:
    """The file's text in UTF-8, without a byte order mark. Its lines keep their numbers."""
    data = _read_bytes(call)
    for magic, what in _OTHER_FILES.items():
        if data.startswith(magic):
            raise InvalidInput(f"it is {what}")
    marked = next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)
    data = _as_utf8(data, call.encoding or marked or _wide_encoding(data) or "utf-8")
    while data.startswith(codecs.BOM_UTF8):
        data = data.removeprefix(codecs.BOM_UTF8)
    if data.endswith((b"\n\x1a", b"\r\x1a")):  # DOS marks the end of a file so
        data = data[:-1]
    if fenced := _FENCED.fullmatch(data):
        note("left out the ``` lines around the table")
        data = fenced[1]
    if not data or data.isspace():
        raise InvalidInput("the file is empty")
    return data
