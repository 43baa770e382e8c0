"""How a CSV file separates and quotes its fields."""

import csv
import io
import re
import shlex
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from barge.errors import InvalidInput
from barge.files import text
from barge.files.arguments import Call

_DELIMITERS = ",;\t|"
_SAMPLE_BYTES = 256 << 10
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

    def records(self, data: bytes) -> Iterator[Record]:
        """Python's reader is slow, but knows each row's line and takes rows of any length."""
        taken: list[str] = []

        def lines() -> Iterator[str]:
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
            yield Record(reader.line_num - len(taken) + 1, "".join(taken), cells)
            taken.clear()

    def sample(self, data: bytes) -> list[Record]:
        """The first rows, each of them whole."""
        rows, size = [], 0
        for row in self.records(data):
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
    head = _without_padding(data[: 16 * _SAMPLE_BYTES], dialect, _SAMPLE_ROWS * 20)
    widths = [len(row.cells) for row in dialect.sample(head) if row.raw.strip()]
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


def _first_bad_quote(data: bytes, dialect: Dialect) -> int | None:
    """pyarrow lets an open quote swallow the rows after it, so the file is checked first."""
    if not dialect.quote or dialect.quote.encode() not in data:
        return None
    ends = rf"{dialect.code}\r\n"
    spaces = "" if dialect.delimiter == " " else " *"
    field = f"(?:{_quoted_field(dialect)}|{spaces}(?:[^ {dialect.quote}{ends}][^{ends}]*)?)"
    fields = f"(?:{field}[{ends}])*"
    if text.found_in(data, rf"\A{fields}{field}\z"):
        return None
    good = re.match(f"{fields}+".encode(), data)
    return good.end() if good else 0


def _settle_quotes(data: bytes, dialect: Dialect, is_given: bool) -> tuple[Dialect, bytes]:
    if _first_bad_quote(data, dialect) is None:
        return dialect, data
    tight = _without_padding(data, dialect)
    offset = _first_bad_quote(tight, dialect)
    if offset is None:
        return dialect, tight
    if not is_given and b'\\"' in data and _sniff(data, dialect.delimiter) == "backslash":
        return _settle_quotes(data, dialect._replace(quoting="backslash"), True)
    raise InvalidInput(
        f"line {text.line_at(tight, offset)}: a field opens with a quote and does not end with "
        "one; mend it, or give --quote none if quotes are plain text here, or --quote backslash "
        'if \\" stands for a quote'
    )


def find(data: bytes, call: Call) -> tuple[Dialect, bytes]:
    """The dialect, and the data with sound quotes and without Excel's sep= line."""
    delimiter = call.delimiter
    if hint := _EXCEL_HINT.match(data):
        delimiter, data = delimiter or hint[1].decode(), data[hint.end() :]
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
    return _settle_quotes(data, dialect, bool(call.quote))
