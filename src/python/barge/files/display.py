"""What the user sees. Nothing from a file or a table reaches the terminal unescaped."""

import io
import os
import re
import shlex
import sys
import threading
import time
from collections.abc import Iterable
from typing import Any

_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_CLEAR_LINE = "\r\x1b[K"
_LONGEST_QUOTE = 60
_MOST_COLUMNS = 100
_BAR_WIDTH = 30
_SWEEP = "###"
_REDRAW_SECONDS = 0.1


def set_up() -> None:
    """Names are UTF-8 whatever the locale, as in `barge` itself."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def escape(text: str) -> str:
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def quote(text: str) -> str:
    shown = text[:_LONGEST_QUOTE].replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escape(shown)}{"..." if len(text) > _LONGEST_QUOTE else ""}"'


def type_flag(column: str, kind: str = "string") -> str:
    """The option that gives a column its type, ready to paste into a shell."""
    return f"--type{'=' if column.startswith('-') else ' '}{shlex.quote(f'{column}={kind}')}"


def size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.4g} {unit}"
        size /= 1024
    return f"{size:.4g} TiB"


def _on_terminal() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def say(line: str) -> None:
    """Writes one line to standard error, in place of the progress bar."""
    sys.stderr.write(f"{_CLEAR_LINE if _on_terminal() else ''}{escape(line)}\n")


def note(line: str) -> None:
    say(f"note: {line}")


def show_schema(schema: Any) -> None:
    fields = list(schema)[:_MOST_COLUMNS]
    names = [quote(field.name) for field in fields]
    width = max(map(len, names), default=0)
    for name, field in zip(names, fields, strict=True):
        say(f"  {name:{width}}  {field.type}")
    if len(schema) > len(fields):
        say(f"  and {len(schema) - len(fields)} more columns")


class Progress:
    """A bar on standard error, if that is a terminal. With no total, it sweeps and counts seconds.

    A thread draws it, so that it moves while the work waits.
    """

    def __init__(self, label: str, total: int = 0) -> None:
        self._label, self._total, self._done = label, total, 0
        self._has_ended = threading.Event()
        self._painter = threading.Thread(target=self._keep_drawing, daemon=True)

    def advance(self, amount: int = 1) -> None:
        self._done += amount

    def collect(self, results: Iterable[Any]) -> list[Any]:
        """Advances by one as each result arrives."""
        collected = []
        for result in results:
            collected.append(result)
            self.advance()
        return collected

    def _draw(self, seconds: float) -> None:
        if self._total:
            share = min(self._done / self._total, 1)
            bar, figure = "#" * int(share * _BAR_WIDTH), f"{share:4.0%}"
        else:
            place = int(seconds / _REDRAW_SECONDS) % (_BAR_WIDTH - len(_SWEEP) + 1)
            bar, figure = " " * place + _SWEEP, f"{int(seconds)} s"
        sys.stderr.write(f"{_CLEAR_LINE}{self._label} [{bar:{_BAR_WIDTH}}] {figure}")
        sys.stderr.flush()

    def _keep_drawing(self) -> None:
        began = time.monotonic()
        self._draw(0)
        while not self._has_ended.wait(_REDRAW_SECONDS):
            self._draw(time.monotonic() - began)
        self._draw(time.monotonic() - began)

    def __enter__(self) -> "Progress":
        if _on_terminal():
            self._painter.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._has_ended.set()
        if self._painter.ident is not None:
            self._painter.join()
            sys.stderr.write(_CLEAR_LINE)
            sys.stderr.flush()
