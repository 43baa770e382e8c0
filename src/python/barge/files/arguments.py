"""What a call asks of the converter. The command line is parsed and checked in C."""

import os
import sys
from dataclasses import dataclass, field

from barge import _barge
from barge.files.display import quote, say


@dataclass
class Call:
    words: tuple[bytes, ...]
    command: str
    file: str
    format: str
    compression: str | None
    dry_run: bool
    encoding: str | None = None
    type: list[str] = field(default_factory=list)  # each is COLUMN=TYPE
    decimal: str | None = None
    dates: str | None = None
    delimiter: str | None = None
    quote: str | None = None
    skip: int | None = None
    header_rows: int | None = None
    footer: int | None = None
    null: list[str] = field(default_factory=list)
    text: bool = False
    trim: bool = False
    pad: bool = False
    keep_blank_rows: bool = False


def parse(words: list[str]) -> Call:
    """A wrong call, or one for help, ends the process."""
    encoded = tuple(map(os.fsencode, words))
    command, file, format, compression, dry_run, options = _barge.parse_command(*encoded)
    call = Call(encoded, command, os.fsdecode(file), format, compression, dry_run)
    for flag, value in options:
        name = flag.replace("-", "_")
        if name in ("type", "null"):
            getattr(call, name).append(os.fsdecode(value))
        elif name in ("skip", "header_rows", "footer"):
            setattr(call, name, int(value))
        else:
            setattr(call, name, isinstance(getattr(call, name), bool) or os.fsdecode(value))
    try:
        "a".encode("utf-8" if call.encoding is None else call.encoding)
    except (LookupError, ValueError):
        say(f"barge: --encoding: unknown encoding {quote(call.encoding or '')}")
        sys.exit(2)
    return call
