"""What the converter shows. The extension escapes each line and draws the progress bar."""

import json
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, TextIO, TypeVar

from barge import _barge

_LONGEST_QUOTE = 60
_MOST_COLUMNS = 100
_WRITE_STEP = 16 << 20
_Part = TypeVar("_Part")


def as_c_text(text: str) -> bytes:
    return text.replace("\0", "\\u0000").encode(errors="backslashreplace")


def say(line: str, file: TextIO | None = None) -> None:
    """Writes one line, by default to standard error, in place of the progress bar."""
    (file or sys.stderr).write(_barge.terminal_line(as_c_text(line)))


def note(line: str) -> None:
    say(f"note: {line}")


def show_schema(schema: Any) -> None:
    shown = [(quote(field.name), field.type) for field in list(schema)[:_MOST_COLUMNS]]
    width = max((len(name) for name, _ in shown), default=0)
    for name, kind in shown:
        say(f"  {name:{width}}  {kind}")
    if len(schema) > len(shown):
        say(f"  and {len(schema) - len(shown)} more columns")


def stage(label: str | None) -> None:
    """Ends the stage before, and unless `label` is None begins one whose length is unknown."""
    _barge.begin_stage(label)


def progress(
    label: str, parts: Iterable[_Part], total: int, place: Callable[[_Part], int] | None = None
) -> Iterator[_Part]:
    """Yields the parts of a stage. `place` says how far a part takes it; by default each adds 1."""
    stage(label)
    for count, part in enumerate(parts, 1):
        yield part
        _barge.advance_stage(place(part) if place else count, total)


class Writing:
    """A file that moves the bar as it is written, towards about `total` bytes."""

    closed = False

    def __init__(self, file: BinaryIO, total: int) -> None:
        self._file, self._total, self._done = file, total, 0
        stage("writing")

    def write(self, data: Any) -> None:
        view = memoryview(data).cast("B")
        for start in range(0, len(view), _WRITE_STEP):
            self._done += self._file.write(view[start : start + _WRITE_STEP])
            _barge.advance_stage(self._done, self._total)


def quote(text: str) -> str:
    """A value from the file, short enough for a message."""
    ellipsis = "..." if len(text) > _LONGEST_QUOTE else ""
    return json.dumps(text[:_LONGEST_QUOTE] + ellipsis, ensure_ascii=False)


def type_flag(column: str) -> str:
    """The option that keeps a column as text, ready to paste into a shell."""
    return f"--type {shlex.quote(f'{column}=string')}"
