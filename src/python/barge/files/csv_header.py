"""Where a CSV file's table starts, and what its columns are called."""

import re
from collections import Counter
from typing import NamedTuple

from barge.errors import InvalidInput
from barge.files.arguments import Call
from barge.files.csv_dialect import Dialect, Record, Rows
from barge.files.display import note, quote

_VALUE = re.compile(r"(?i)\s*(?:[-+−]?[.,]?\d[-\d.,/: ]*(?:[eT][-+]?\d[-+\d:.Z]*)?|true|false)\s*")
_MOST_DETAILS = 40


class Header(NamedTuple):
    names: list[str]  # "" where a column has none
    last_line: int
    is_padded: bool  # a space follows each delimiter


def _filled(row: Record) -> int:
    return sum(bool(cell.strip()) for cell in row.cells)


def _has_values(row: Record) -> bool:
    return any(_VALUE.fullmatch(cell) for cell in row.cells)


def _shown(row: Record) -> str:
    return f"line {row.line} ({quote(row.raw.strip())})"


def _end_of_details(rows: list[Record]) -> int:
    """The first row below lines such as "Exported by,Ann" and a blank row; 0 without such."""
    for index, row in enumerate(rows[:_MOST_DETAILS]):
        if _filled(row) > 2:
            follows_gap = index and row.line > rows[index - 1].line + 1
            return index if follows_gap and not _has_values(row) else 0
    return 0


def _find_start(rows: list[Record]) -> int:
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    if not widths:
        return 0
    width = widths.most_common(1)[0][0]

    def is_title(row: Record) -> bool:
        if row.raw.startswith("#") and len(row.cells) != width:
            return True
        return _filled(row) == 1 and (width > 2 or bool(row.cells[0].strip()))

    start = next((index for index, row in enumerate(rows) if not is_title(row)), 0)
    start = max(start, _end_of_details(rows))
    if not start:
        return 0
    header, above = rows[start], rows[start - 1]
    is_set_apart = header.line > above.line + 1 or above.raw.startswith("#")
    stands_out = width > 2 and any(map(_has_values, rows[start + 1 : start + 2]))
    if _has_values(header) or not (is_set_apart or stands_out):
        raise InvalidInput(
            f"{_shown(rows[0])} may be a title or the header; give --skip {header.line - 1} if "
            f"the table starts at {_shown(header)}, or else --skip 0"
        )
    note(f"the header is on line {header.line}; left out what is above it, from {_shown(rows[0])}")
    return start


def _check_is_header(rows: list[Record], is_placed: bool) -> None:
    first, below = rows[0], rows[1:2]
    if _has_values(first):
        raise InvalidInput(
            f"{_shown(first)} looks like data; give --header-rows 0 if the file has no header, "
            "or --header-rows 1 if these are the columns' names"
        )
    if below and not is_placed and not _has_values(below[0]):
        unnamed = zip(first.cells[1:], below[0].cells[1:], strict=False)
        if any(under.strip() and not name.strip() for name, under in unnamed):
            raise InvalidInput(
                f"{_shown(first)} names only some columns; give --skip {below[0].line - 1} if "
                f"the names are on line {below[0].line}, or else --header-rows 1"
            )


def find(blocks: list[Rows], dialect: Dialect, call: Call) -> Header:
    sample = dialect.sample((block.load() for block in blocks), blocks[0].first_line)
    rows = [row for row in sample if not dialect.is_blank(row)]
    if not rows:
        raise InvalidInput("the file has no header and no rows")
    if "\0" in rows[0].raw:
        raise InvalidInput(
            f"{_shown(rows[0])} has a NUL, so it is not text in this encoding; name the file's "
            "encoding, as in --encoding utf-16-le"
        )
    if call.header_rows == 0:
        return Header([""] * len(rows[0].cells), rows[0].line - 1, False)
    if call.skip is None:
        rows = rows[_find_start(rows) :]
    if call.header_rows is None:
        _check_is_header(rows, call.skip is not None)
    elif call.header_rows > len(rows):
        raise InvalidInput(f"--header-rows is {call.header_rows}, but there are {len(rows)} rows")
    last, cells = rows[(call.header_rows or 1) - 1], rows[0].cells
    last_line = last.line + len(last.raw.encode().splitlines()) - 1
    is_padded = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])
    return Header([cell.strip() for cell in cells], last_line, is_padded)
