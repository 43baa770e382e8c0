"""Reads CSV and TSV: every field as text first, so that types are chosen on whole columns."""

import codecs
import contextlib
import functools
import io
import itertools
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from barge.errors import InvalidInput
from barge.files import blocks, csv_dialect, csv_header, text, values
from barge.files.arguments import Call
from barge.files.blocks import Block, Blocks, Spool
from barge.files.csv_dialect import Dialect, Record, Rows, delimiter_flag
from barge.files.display import note, progress, quote

_ARROW_BLOCK = 1 << 20  # for one of pyarrow's threads
_SAMPLE_BYTES = 4 << 20
_LARGEST_BLOCK = (1 << 31) - 2
_ENDS_IN_EMPTY_LINE = re.compile(rb"(\A|\n|\r(?!\n))(\r\n?|\n)\Z")
_TOTAL = re.compile(
    r"(?i)\W*((grand |sub)?totals?|total g\w+|totale|totaal|sum|summe|suma|summa|gesamt\w*|"
    r"итого|合计|合計)\W*"
)


class _Body:
    """A block of the rows below the header."""

    def __init__(self, rows: Rows, dialect: Dialect, call: Call) -> None:
        self.data, self._first_line = rows.load(), rows.first_line
        self._dialect, self._call = dialect, call

    def rows(self) -> Iterator[Record]:
        for row in self._dialect.records([self.data], self._first_line):
            if self._call.keep_blank_rows or not self._dialect.is_blank(row):
                yield row

    def _ragged(self, row: Record, width: int) -> InvalidInput:
        count, delimiter = len(row.cells), self._dialect.delimiter
        remedy = (
            "--pad to fill short rows with nulls, --footer N if the table ends above it"
            if count < width
            else "--pad to add columns, --skip N if the header is lower"
        )
        other = delimiter_flag(";" if delimiter == "," else ",")
        return InvalidInput(
            f"line {row.line} ({quote(row.raw.strip())}) has {count} fields "
            f"where the header has {width}; mend it, or give {remedy}, or another delimiter, "
            f"as in {other}"
        )

    def _evened(self, width: int, footer: int) -> tuple[bytes, int]:
        """The rows without blanks and footer, all of one width, and that width."""
        call, delimiter = self._call, self._dialect.delimiter
        rows = self.rows()
        if footer:
            rows = itertools.islice(rows, sum(1 for _ in self.rows()) - footer)
        if call.pad:
            width = max(width, max((len(row.cells) for row in self.rows()), default=0))
        even = io.BytesIO()
        for row in rows:
            raw, extra = row.raw.rstrip("\r\n"), len(row.cells) - width
            if self._dialect.is_blank(row):
                raw = delimiter * (width - 1)
            elif extra > 0 and raw.endswith(delimiter * extra):
                raw = raw[:-extra]
            elif extra < 0 and call.pad:
                raw += delimiter * -extra
            elif extra:
                raise self._ragged(row, width)
            even.write(f"{raw}\n".encode())
        return even.getvalue(), width

    def _parse(self, data: bytes, width: int, block_size: int) -> Any:
        """Every field as text. An empty line is a row of nulls."""
        names, dialect = [str(index) for index in range(width)], self._dialect
        if not data:
            return pa.table({name: pa.array([], pa.string()) for name in names})
        parse = pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char=dialect.quote or False,
            escape_char=dialect.escape or False,
            newlines_in_values=bool(dialect.quote) and dialect.quote.encode() in data,
            ignore_empty_lines=False,
        )
        convert = pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        read = pyarrow.csv.ReadOptions(column_names=names, block_size=block_size)
        if data.startswith(codecs.BOM_UTF8):  # pyarrow removes one, but this is a value's
            data = codecs.BOM_UTF8 + data
        return pyarrow.csv.read_csv(pa.py_buffer(data), read, parse, convert)

    def _read_with_arrow(self, width: int, footer: int) -> tuple[Any, int]:
        """The table and the number of blank rows. It fails if a row is ragged or very long."""
        table = whole = self._parse(self.data, width, _ARROW_BLOCK)
        if all(column.null_count for column in whole.columns):
            table = whole.filter(functools.reduce(pc.or_, map(pc.is_valid, whole.columns)))
        return table[: len(table) - footer], len(whole) - len(table)

    def _read_row_by_row(self, width: int, footer: int) -> tuple[Any, int]:
        even, width = self._evened(width, footer)
        records = () if self._call.keep_blank_rows else self._dialect.records([self.data])
        num_blank = sum(map(self._dialect.is_blank, records))
        return self._parse(even, width, min(len(even) + 1, _LARGEST_BLOCK)), num_blank

    def has_blanks(self, width: int, follows_empty_line: bool) -> bool:
        """An empty line does not count, unless it could be a lone column's null."""
        blank = rf"(^|[\r\n])[ \t{self._dialect.code}]+([\r\n]|$)"
        if width == 1:
            blank += r"|(^\r?\n|^\r|\n\r?\n|\r\r)[^\r\n]" + (r"|^[^\r\n]" * follows_empty_line)
        return not self._call.keep_blank_rows and text.found_in(self.data, blank)

    def read(self, width: int, footer: int, has_blanks: bool) -> tuple[Any, int]:
        """The table without its last `footer` rows, and the number of blank rows left out."""
        # pyarrow would take the spaces of such a blank row for a value.
        code, spaces = self._dialect.code, " \t".replace(self._dialect.delimiter, "")
        spaced = rf"(^|[\r\n]){code}*[{spaces}][ \t{code}]*([\r\n]|$)"
        if not (self._call.keep_blank_rows or (has_blanks and text.found_in(self.data, spaced))):
            with contextlib.suppress(pa.ArrowInvalid):
                return self._read_with_arrow(width, footer)
        return self._read_row_by_row(width, footer)


class _Reader:
    """The rows below the header, block after block."""

    def __init__(self, rows: list[Rows], dialect: Dialect, call: Call) -> None:
        self._rows, self._dialect, self._call = rows, dialect, call
        self._lengths: list[int] = []

    def _body(self, index: int) -> _Body:
        return _Body(self._rows[index], self._dialect, self._call)

    def _footers(self) -> list[int]:
        """How many rows of each block belong to the footer."""
        footers, left = [0] * len(self._rows), self._call.footer or 0
        for index in reversed(range(len(footers))):
            if left:
                footers[index] = sum(1 for _ in itertools.islice(self._body(index).rows(), left))
                left -= footers[index]
        return footers

    def _tables(self, width: int) -> Iterator[Any]:
        num_blank, is_noted, follows_empty_line = 0, False, False
        footers = self._footers()
        for index in progress("parsing", range(len(footers)), len(footers)):
            body = self._body(index)
            has_blanks = body.has_blanks(width, follows_empty_line)
            table, count = body.read(width, footers[index], has_blanks)
            num_blank, is_noted = num_blank + count, is_noted or has_blanks
            follows_empty_line = bool(_ENDS_IN_EMPTY_LINE.search(body.data[-4:]))
            yield table
        if is_noted and num_blank:
            note(f"left out {num_blank} blank rows; --keep-blank-rows reads them as nulls")

    def columns(self, width: int, spool: Spool) -> list[Blocks]:
        stored = [[Block.store(spool, each) for each in t.columns] for t in self._tables(width)]
        self._lengths = [row[0].length for row in stored]
        widest = max(map(len, stored))
        for row in stored:
            if len(row) < widest:  # --pad has added columns in another block
                row += [Block.store(spool, pa.nulls(row[0].length, pa.string()))] * (
                    widest - len(row)
                )
        return [Blocks(column) for column in zip(*stored, strict=True)]

    def line_of(self, row: int) -> int:
        index = 0
        while row >= self._lengths[index]:
            row -= self._lengths[index]
            index += 1
        return next(itertools.islice(self._body(index).rows(), row, None)).line

    def sample(self) -> bytes:
        sample = bytearray()
        for rows in self._rows:
            sample += rows.load()[: _SAMPLE_BYTES - len(sample)]
            if len(sample) == _SAMPLE_BYTES:
                break
        return bytes(sample)


def _check_for_totals(columns: list[Blocks], reader: _Reader) -> None:
    last = len(columns[0]) - 1
    if last < 2 or len(columns) < 2:
        return
    for column in columns[:2]:
        label = column[last]
        if not label or not _TOTAL.fullmatch(label):
            continue
        if column.first(functools.partial(pc.equal, label)) == last:
            raise InvalidInput(
                f"line {reader.line_of(last)} ({quote(label)}) looks like a row of totals; give "
                "--footer 1 to leave it out, or --footer 0 to keep it"
            )


def _is_empty(column: Blocks) -> bool:
    return not text.any_match(column, r"\S")


def _name_columns(names: list[str], columns: list[Blocks], has_header: bool) -> list[str]:
    """Removes from `columns` those that only a delimiter at the end of each row made."""
    names = names + [""] * (len(columns) - len(names))
    while has_header and len(columns) > 1 and not names[-1] and _is_empty(columns[-1]):
        del names[-1], columns[-1]
    return [name or f"column{index}" for index, name in enumerate(names, 1)]


def _note_quoted_blanks(
    names: list[str], columns: list[Blocks], sample: bytes, dialect: Dialect
) -> None:
    """A writer that quotes even its numbers may mean a missing value by "", so say so."""
    if not text.found_in(sample, rf'(^|[\r\n{dialect.code}])"-?[1-9][\d.]*"'):
        return
    for name, column in zip(names, columns, strict=True):
        if text.is_text(column.type) and not column.null_count and text.any_match(column, "^$"):
            note(f'column {quote(name)}: "" is read as empty text; --null= reads it as null')


def _read_columns(call: Call, spool: Spool) -> tuple[list[str], list[Blocks]]:
    source = text.Text(call, spool)
    skipped = source.size_of_lines(call.skip or 0)  # those lines may hold anything
    if skipped == source.size:
        raise InvalidInput(f"--skip {call.skip} leaves no lines")
    dialect, rows = csv_dialect.find(source, skipped, call)
    header = csv_header.find(rows, dialect, call)
    reader = _Reader([each.below(header.last_line) for each in rows], dialect, call)
    columns = reader.columns(len(header.names), spool)
    names = _name_columns(header.names, columns, call.header_rows != 0)
    if call.footer is None:
        _check_for_totals(columns, reader)
    if header.is_padded or call.trim:
        columns = [values.trim(column, [""]) for column in columns]
    typed = values.convert(names, columns, call, dialect.delimiter, reader.line_of)
    _note_quoted_blanks(names, typed, reader.sample(), dialect)
    return names, typed


def read(call: Call) -> Iterator[tuple[Any, float]]:
    """The first table comes once every value has been checked, and all have the same schema."""
    with Spool() as spool:
        yield from blocks.tables(*_read_columns(call, spool))
