"""How a CSV file separates and quotes its fields."""

import csv
import io
import re
import shlex
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from barge.errors import InvalidInput
from barge.files import text
from barge.files.arguments import Call
from barge.files.display import progress

_DELIMITERS = ",;\t|"
_SAMPLE_BYTES = 256 << 10
_HEAD_BYTES = 16 * _SAMPLE_BYTES
_SAMPLE_ROWS = 500
_QUOTES = {"double": '"', "backslash": '"', "single": "'", "none": ""}
_EXCEL_HINT = re.compile(rb'(?i)"?sep=([\t -~])"?[,;\t]*(?=[\r\n])')

csv.field_size_limit(sys.maxsize)


class Record(NamedTuple):
    line: int
    raw: str
    cells: list[str]


class Dialect(NamedTuple):
    delimiter: str
    quoting: str = "double"

    @property
    def quote(self) -> str:
        return _QUOTES[self.quoting]

    @property
    def escape(self) -> str | None:
        return "\\" if self.quoting == "backslash" else None

    @property
    def code(self) -> str:
        """The delimiter, for a regular expression."""
        return f"\\x{ord(self.delimiter):02x}"

    def is_blank(self, record: Record) -> bool:
        return not record.raw.strip(f"{self.delimiter} \t\r\n")

    def records(self, blocks: Iterable[bytes], first_line: int = 1) -> Iterator[Record]:
        """Python's reader is slow, but knows each row's line and takes rows of any length."""
        taken: list[str] = []

        def lines() -> Iterator[str]:
            for data in blocks:
                for line in io.TextIOWrapper(io.BytesIO(data), "utf-8", "replace", newline=""):
                    taken.append(line)
                    yield line

        reader = csv.reader(
            lines(),
            delimiter=self.delimiter,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape,
        )
        for cells in reader:
            yield Record(reader.line_num - len(taken) + first_line, "".join(taken), cells)
            taken.clear()

    def sample(self, blocks: Iterable[bytes], first_line: int = 1) -> list[Record]:
        """The first rows, each of them whole."""
        rows, size = [], 0
        for row in self.records(blocks, first_line):
            rows.append(row)
            size += len(row.raw)
            if len(rows) >= _SAMPLE_ROWS or (size > _SAMPLE_BYTES and len(rows) > 20):
                break
        return rows


def _sniff(data: bytes, delimiter: str) -> str:
    """The quoting that DuckDB's sniffer finds. It is slow to start, so plain files go without."""
    import duckdb

    sample = data[: data.rfind(b"\n", 0, _SAMPLE_BYTES) + 1] if data[_SAMPLE_BYTES:] else data
    settings = {"threads": 1, "autoinstall_known_extensions": False}
    query = "SELECT Quote, Escape FROM sniff_csv(?, delim = ?, all_varchar = true)"
    with tempfile.NamedTemporaryFile(suffix=".csv") as file, duckdb.connect(config=settings) as db:
        file.write(b"\n".join(sample.splitlines()) + b"\n")
        file.flush()
        try:
            quote, escape = db.execute(query, [file.name, delimiter]).fetchone()
        except duckdb.Error:
            return "double"
    return "single" if quote == "'" else "backslash" if escape == "\\" else "double"


def delimiter_flag(delimiter: str) -> str:
    return "--delimiter " + ("tab" if delimiter == "\t" else shlex.quote(delimiter))


def _fit(data: bytes, dialect: Dialect) -> tuple[int, int]:
    """How many of the first rows split alike, and how many split at all."""
    if dialect.delimiter.encode() not in data[:_SAMPLE_BYTES]:
        return 0, 0
    head = _without_padding(data, dialect, _SAMPLE_ROWS * 20)
    widths = [len(row.cells) for row in dialect.sample([head]) if row.raw.strip()]
    split = [width for width in widths if width > 1]
    if not split or (widths[0] == 1 and len(split) * 3 < len(widths)):
        return 0, 0
    return max(Counter(split).values()), len(split)


def _find_delimiter(data: bytes, call: Call) -> str:
    usual = "\t" if call.format == "tsv" else ","
    fits = {each: _fit(data, Dialect(each, call.quote or "double")) for each in _DELIMITERS}
    best = [each for each, fit in fits.items() if fit == max(fits.values())]
    if not any(fits[best[0]]) or (usual == "\t" and usual in best):
        return usual
    if len(best) > 1:
        choices = " or ".join(map(delimiter_flag, best))
        raise InvalidInput(f"more than one delimiter fits every row; give {choices}")
    return best[0]


def _quoted_field(dialect: Dialect) -> str:
    q = dialect.quote
    inside = rf"[^{q}\\]|\\[\s\S]" if dialect.escape else f"[^{q}]"
    return f"{q}(?:{inside}|{q}{q})*{q}"


def _without_padding(data: bytes, dialect: Dialect, most: int = 0) -> bytes:
    """Removes the spaces around quoted fields, or their quotes would be read as text."""
    space = f" {dialect.quote}".encode()
    if not dialect.quote or dialect.delimiter == " " or not (space in data or space[::-1] in data):
        return data
    edge = rf"[^{dialect.code}\r\n]"
    field = _quoted_field(dialect).replace(")*", ")*+")
    return re.sub(f"(?<!{edge}) *+({field}) *+(?!{edge})".encode(), rb"\1", data, count=most)


def _field(dialect: Dialect, may_be_padded: bool) -> str:
    """A pattern that both RE2 and `re` take."""
    ends = rf"{dialect.code}\r\n"
    if not dialect.quote:
        return f"[^{ends}]*"
    spaces = "" if dialect.delimiter == " " else " *"
    padding = spaces if may_be_padded else ""
    first, later = f"[^ {dialect.quote}{ends}]", f"[^{ends}]"
    if dialect.escape:
        first, later = (rf"(?:{each[:-1]}\\]|\\[\s\S])" for each in (first, later))
    return f"(?:{padding}{_quoted_field(dialect)}{padding}|{spaces}(?:{first}{later}*)?)"


class _BadQuote(Exception):
    def __init__(self, offset: int) -> None:
        self.offset = offset


def _size_of_one_row(source: text.Text, offset: int, dialect: Dialect) -> int:
    """It may have any length, and an open quote may run to the file's end, so neither is loaded."""
    field = _field(dialect, True).replace(")*", ")*+")
    with source.spool.mapped() as data:
        fields = re.compile(f"(?:{field}{dialect.code})*+".encode()).match(
            data, offset, source.size
        )
        last = fields.end() if fields else offset
        row = re.compile(rf"{field}(?:\r\n?|\n|\Z)".encode()).match(data, last, source.size)
        if not row:
            raise _BadQuote(last)
        return row.end() - offset


def _size_of_rows(source: text.Text, offset: int, dialect: Dialect) -> tuple[int, bool]:
    """About a block of whole rows, and whether they may have spaces around quotes.

    pyarrow lets an open quote swallow the rows after it, so this also checks the quotes.
    """
    data = source.block_at(offset)
    is_last = offset + len(data) == source.size
    marks = dialect.quote + (dialect.escape or "")
    if any(mark.encode() in data for mark in marks):
        data += b"\n" if is_last else b""
        for is_padded in False, True:
            field = _field(dialect, is_padded)
            size = text.matched_size(data, rf"(?:(?:{field}{dialect.code})*{field}(?:\r\n?|\n))*")
            if size == len(data) or (size > len(data) // 2 and not is_last):
                break
        size = min(size, source.size - offset)
    else:
        is_padded = False
        size = len(data) if is_last else max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
    return (size, is_padded) if size else (_size_of_one_row(source, offset, dialect), True)


class Rows(NamedTuple):
    """Some whole rows of the file, whose quotes are sound."""

    source: text.Text
    offset: int
    size: int
    first_line: int
    padded_as: Dialect | None  # if there may be spaces around its quotes

    def load(self) -> bytes:
        data = self.source.get(self.offset, self.size)
        return _without_padding(data, self.padded_as) if self.padded_as else data

    def below(self, line: int) -> "Rows":
        """Without the lines up to that one, which ends a row."""
        if line < self.first_line:
            return self
        count = line - self.first_line + 1
        size = text.size_of_lines(self.source.get(self.offset, self.size), count)
        return self._replace(offset=self.offset + size, size=self.size - size, first_line=line + 1)


def _cut(source: text.Text, offset: int, dialect: Dialect) -> Iterator[Rows]:
    line = source.line_at(offset)
    while offset < source.size:
        size, is_padded = _size_of_rows(source, offset, dialect)
        yield Rows(source, offset, size, line, dialect if is_padded else None)
        line += text.count_line_ends(source.get(offset, size))
        offset += size


def _settle_quotes(
    source: text.Text, start: int, dialect: Dialect, is_given: bool
) -> tuple[Dialect, list[Rows]]:
    try:
        cut = _cut(source, start, dialect)
        return dialect, list(
            progress("finding rows", cut, source.size, lambda at: at.offset + at.size)
        )
    except _BadQuote as bad:
        offset = bad.offset
    head = source.get(start, _HEAD_BYTES)
    if not is_given and b'\\"' in head and _sniff(head, dialect.delimiter) == "backslash":
        return _settle_quotes(source, start, dialect._replace(quoting="backslash"), True)
    raise InvalidInput(
        f"line {source.line_at(offset)}: a field opens with a quote and does not end with "
        "one; mend it, or give --quote none if quotes are plain text here, or --quote backslash "
        'if \\" stands for a quote'
    )


def find(source: text.Text, start: int, call: Call) -> tuple[Dialect, list[Rows]]:
    """The dialect, and the rows from offset `start` on, without Excel's sep= line."""
    delimiter, data = call.delimiter, source.get(start, _HEAD_BYTES)
    if hint := _EXCEL_HINT.match(data):
        delimiter, data = delimiter or hint[1].decode(), data[hint.end() :]
        start += hint.end()
    dialect = Dialect(delimiter or _find_delimiter(data, call), call.quote or "double")
    head, edge = data[:_SAMPLE_BYTES], rf"[{dialect.code}\r\n]"
    may_be_single = not call.quote and b'"' not in head
    if (
        may_be_single
        and text.found_in(head, rf"(^|{edge})'[^'\r\n]*'({edge}|$)")
        and _sniff(data, dialect.delimiter) == "single"
    ):
        raise InvalidInput(
            "some fields are in single quotes; give --quote single to remove them, or "
            "--quote double if they are a part of the text"
        )
    return _settle_quotes(source, start, dialect, bool(call.quote))
