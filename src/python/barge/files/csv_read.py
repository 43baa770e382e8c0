"""Reads CSV and TSV: every field as text first, so that types are chosen on whole columns."""

import contextlib
import functools
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from barge.errors import InvalidInput
from barge.files import csv_dialect, csv_header, text, values
from barge.files.arguments import Call
from barge.files.csv_dialect import Dialect, Record, delimiter_flag
from barge.files.display import note, progress, quote, stage

_BLOCK = 4 << 20
_LARGEST_BLOCK = (1 << 31) - 2
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n|\Z)")
_TOTAL = re.compile(
    r"(?i)\W*((grand |sub)?totals?|total g\w+|totale|totaal|sum|summe|suma|summa|gesamt\w*|"
    r"итого|合计|合計)\W*"
)


def _offset_after(data: bytes, num_lines: int) -> int:
    lines = itertools.islice(_LINE.finditer(data), num_lines)
    return max((line.end() for line in lines), default=0)


@dataclass
class _Body:
    """The rows below the header."""

    _data: bytes
    _first_line: int
    _dialect: Dialect
    _call: Call

    def _rows(self) -> Iterator[Record]:
        for row in self._dialect.records(self._data):
            if self._call.keep_blank_rows or not self._dialect.is_blank(row):
                yield row

    def line_of(self, index: int) -> int:
        return self._first_line - 1 + next(itertools.islice(self._rows(), index, None)).line

    def _ragged(self, row: Record, width: int) -> InvalidInput:
        count, delimiter = len(row.cells), self._dialect.delimiter
        remedy = (
            "--pad to fill short rows with nulls, --footer N if the table ends above it"
            if count < width
            else "--pad to add columns, --skip N if the header is lower"
        )
        other = delimiter_flag(";" if delimiter == "," else ",")
        return InvalidInput(
            f"line {self._first_line - 1 + row.line} ({quote(row.raw.strip())}) has {count} fields "
            f"where the header has {width}; mend it, or give {remedy}, or another delimiter, "
            f"as in {other}"
        )

    def _evened(self, width: int) -> tuple[bytes, int]:
        """The rows without blanks and footer, all of one width, and that width."""
        call, delimiter = self._call, self._dialect.delimiter
        rows: Iterator[Record] = self._rows()
        if call.footer:
            rows = itertools.islice(rows, max(sum(1 for _ in self._rows()) - call.footer, 0))
        if call.pad:
            width = max(width, max((len(row.cells) for row in self._rows()), default=0))
        even = io.BytesIO()
        num_lines = text.line_at(self._data, len(self._data))
        for row in progress("checking rows", rows, num_lines, lambda row: row.line):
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
        stage("parsing")
        return pyarrow.csv.read_csv(pa.py_buffer(data), read, parse, convert)

    def _read_with_arrow(self, width: int) -> tuple[Any, int]:
        """The table and the number of blank rows. It fails if a row is ragged or fills a block."""
        table = whole = self._parse(self._data, width, _BLOCK)
        if all(column.null_count for column in whole.columns):
            table = whole.filter(functools.reduce(pc.or_, map(pc.is_valid, whole.columns)))
        return table[: max(len(table) - (self._call.footer or 0), 0)], len(whole) - len(table)

    def _read_row_by_row(self, width: int, has_blanks: bool) -> tuple[Any, int]:
        even, width = self._evened(width)
        records = self._dialect.records(self._data) if has_blanks else ()
        num_blank = sum(map(self._dialect.is_blank, records))
        return self._parse(even, width, min(len(even) + 1, _LARGEST_BLOCK)), num_blank

    def columns(self, width: int) -> list[Any]:
        data, code, keeps_blanks = self._data, self._dialect.code, self._call.keep_blank_rows
        blank = rf"(^|[\r\n])[ \t{code}]+([\r\n]|$)"
        # An empty line is left out without a note, unless it could be a lone column's null.
        blank += r"|(^\r?\n|\n\r?\n|\r\r)[^\r\n]" if width == 1 else ""
        has_blanks = not keeps_blanks and text.found_in(data, blank)
        # pyarrow would take the spaces of such a blank row for a value.
        spaces = " \t".replace(self._dialect.delimiter, "")
        spaced = rf"(^|[\r\n]){code}*[{spaces}][ \t{code}]*([\r\n]|$)"
        table = None
        if not (keeps_blanks or (has_blanks and text.found_in(data, spaced))):
            with contextlib.suppress(pa.ArrowInvalid):
                table, num_blank = self._read_with_arrow(width)
        if table is None:
            table, num_blank = self._read_row_by_row(width, has_blanks)
        if has_blanks and num_blank:
            note(f"left out {num_blank} blank rows; --keep-blank-rows reads them as nulls")
        return list(table.columns)


def _check_for_totals(columns: list[Any], body: _Body) -> None:
    last = len(columns[0]) - 1
    if last < 2 or len(columns) < 2:
        return
    for column in columns[:2]:
        label = column[last].as_py()
        if label and _TOTAL.fullmatch(label) and pc.index(column, label).as_py() == last:
            raise InvalidInput(
                f"line {body.line_of(last)} ({quote(label)}) looks like a row of totals; give "
                "--footer 1 to leave it out, or --footer 0 to keep it"
            )


def _is_empty(column: Any) -> bool:
    return not text.any_match(column, r"\S")


def _name_columns(names: list[str], columns: list[Any], has_header: bool) -> list[str]:
    """Removes from `columns` those that only a delimiter at the end of each row made."""
    names = names + [""] * (len(columns) - len(names))
    while has_header and len(columns) > 1 and not names[-1] and _is_empty(columns[-1]):
        del names[-1], columns[-1]
    return [name or f"column{index}" for index, name in enumerate(names, 1)]


def _note_quoted_blanks(table: Any, data: bytes, dialect: Dialect) -> None:
    """A writer that quotes even its numbers may mean a missing value by "", so say so."""
    if not text.found_in(data[:_BLOCK], rf'(^|[\r\n{dialect.code}])"-?[1-9][\d.]*"'):
        return
    for name, column in zip(table.column_names, table.columns, strict=True):
        if text.is_text(column.type) and not column.null_count and text.any_match(column, "^$"):
            note(f'column {quote(name)}: "" is read as empty text; --null= reads it as null')


def read(call: Call) -> Any:
    data = text.load(call)
    if call.skip:
        # Skipped lines may hold anything. Empty ones take their place, to keep the numbers.
        skipped = _offset_after(data, call.skip)
        if skipped == len(data):
            raise InvalidInput(f"--skip {call.skip} leaves no lines")
        data = b"\n" * call.skip + data[skipped:]
    dialect, data = csv_dialect.find(data, call)
    header = csv_header.find(data, dialect, call)
    data = data[_offset_after(data, header.last_line) :]
    body = _Body(data, header.last_line + 1, dialect, call)
    columns = body.columns(len(header.names))
    names = _name_columns(header.names, columns, call.header_rows != 0)
    if call.footer is None:
        _check_for_totals(columns, body)
    if header.is_padded or call.trim:
        trimmed = map(pc.utf8_trim_whitespace, columns)
        columns = [values.without(column, [""]) for column in trimmed]
    typed = values.convert(names, columns, call, dialect.delimiter, body.line_of)
    table = pa.Table.from_arrays(typed, names)
    _note_quoted_blanks(table, data, dialect)
    return table
