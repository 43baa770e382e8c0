"""Gives columns of text their types. A type must suit every value, not only a sample."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from barge.errors import InvalidInput
from barge.files import dates, numerals
from barge.files.arguments import Call
from barge.files.cells import Cells, first
from barge.files.display import note, progress, quote
from barge.files.text import all_match, is_text, matches

# These mean null only among numbers, dates or booleans: as text, NA is Namibia.
_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "<NA>", "NaT", "\\N"]
_PATTERNS = {"boolean": "(?i:true|false)", "date": dates.PATTERN, "time": dates.TIME_PATTERN}
_ANY_TYPE = "|".join([*numerals.PATTERNS.values(), *_PATTERNS.values()])
_PROBES = 1000
_FEW_ODD = 0.1
_ALIASES = {"text": "string", "int": "int64", "float": "float64", "date": "date32"}


@dataclass
class _Finding:
    """What one column shows by itself."""

    cells: Cells
    kind: str = "text"
    marks: list[str] = field(default_factory=list)
    orders: list[str] = field(default_factory=list)
    fits: Any = None  # which values are of the kind, unless all are


def parse_type(name: str) -> Any:
    if decimal := re.fullmatch(r"decimal(?:128)?\((\d\d?), ?(\d\d?)\)", name):
        return pa.decimal128(int(decimal[1]), int(decimal[2]))
    try:
        kind = pa.type_for_alias(_ALIASES.get(name, name))
    except ValueError:
        kind = pa.timestamp("us") if name == "timestamp" else None
    if kind is None or not (is_text(kind) or _kind_of(kind)):
        raise InvalidInput(
            f"--type: unknown type {quote(name)}; some are string, bool, int64, uint8, float32, "
            "float64, decimal(18,2), date and timestamp"
        )
    return kind


def _kind_of(kind: Any) -> str | None:
    types = pa.types
    if types.is_integer(kind) or types.is_decimal(kind) or kind in (pa.float32(), pa.float64()):
        return "number"
    if types.is_date32(kind) or types.is_timestamp(kind):
        return "date"
    return "boolean" if types.is_boolean(kind) else None


def given_types(call: Call, names: list[str]) -> dict[str, Any]:
    pairs = (each.rpartition("=") for each in call.type)
    given = {name: parse_type(kind) for name, _, kind in pairs}
    for name in given.keys() - set(names):
        known = ", ".join(map(quote, names[:20]))
        raise InvalidInput(f"--type: no column is called {quote(name)}; there are {known}")
    return given


def without(column: Any, markers: list[str]) -> Any:
    is_marker = pc.is_in(column, pa.array(markers, column.type))
    return pc.if_else(is_marker, None, column) if first(is_marker) >= 0 else column


def _cells(name: str, column: Any, line_of: Callable[[int], int]) -> Cells:
    return Cells(name, without(pc.utf8_trim_whitespace(column), _MISSING), line_of)


def _count(mask: Any) -> int:
    return int(pc.sum(mask).as_py() or 0)


def _is_plainly_text(cells: Cells) -> bool:
    """Whether a sample from all over a long column shows text, which spares a full search."""
    present = cells.values.drop_null()
    if len(present) <= _PROBES:
        return not len(present)
    rows = range(0, len(present), len(present) // _PROBES)
    probes = pa.array([present[row].as_py() for row in rows])  # `take` would join the chunks
    return _count(matches(probes, _ANY_TYPE)) * 4 < len(probes)


def _kind_of_pattern(key: str) -> str:
    return "number" if key in numerals.PATTERNS else key


def _closest(cells: Cells, patterns: dict[str, str], fallback: str) -> _Finding:
    """The kind that most values have, in a column where none suits all."""
    none_fit = pc.less(pc.binary_length(cells.values), 0)
    best, most = _Finding(cells, fallback, fits=none_fit), 0
    for key, pattern in patterns.items():
        fits = matches(cells.values, pattern)
        if (count := _count(fits)) > most:
            best, most = _Finding(cells, _kind_of_pattern(key), fits=fits), count
    return best


def _examine(cells: Cells, call: Call, only: str | None = None) -> _Finding:
    if not only and _is_plainly_text(cells):
        return _Finding(cells)
    if not only and all_match(cells.values, numerals.PLAIN_INTEGER):
        return _Finding(cells, "integer")
    marks = [call.decimal] if call.decimal else list(numerals.PATTERNS)
    patterns = {mark: numerals.PATTERNS[mark] for mark in marks} | _PATTERNS
    if only:
        patterns = {key: each for key, each in patterns.items() if _kind_of_pattern(key) == only}
    suitable = [key for key, pattern in patterns.items() if all_match(cells.values, pattern)]
    if not suitable:
        return _closest(cells, patterns, only or "text")
    found = _Finding(
        cells, _kind_of_pattern(suitable[0]), [key for key in suitable if key in marks]
    )
    if found.kind == "date":
        found.orders = [call.dates] if call.dates else dates.possible_orders(cells)
    return found


def _weigh_odd_values(found: _Finding, call: Call) -> None:
    """A few odd values are likely mistakes, and stop the send. Many make a column of text."""
    cells, count = found.cells, _count(found.fits)
    if count * 2 < cells.count:
        return
    row, odd = first(found.fits, False), cells.values.filter(pc.invert(found.fits))
    problem = f"is no {found.kind}, unlike {count} of the column's {cells.count} values"
    if len(odd) > cells.count * _FEW_ODD and (count < 2 or len(pc.unique(odd)) > 1):
        note(f"{cells.place(row)} {problem}, so the column is text")
        return
    remedy = "--null=TEXT if it means a missing value"
    if row == 0 and call.header_rows is None:
        remedy += (
            f", --skip {cells.line_of(0) - 1} if this row has the names, "
            "--header-rows 2 if it has units"
        )
    raise cells.refusal(row, problem, remedy)


class _Converter:
    """Settles what a column leaves open by what the file's other columns show."""

    def __init__(self, findings: list[_Finding], call: Call, delimiter: str) -> None:
        self._call, self._delimiter = call, delimiter
        shown = (numerals.mark_shown(each.cells, each.marks) for each in findings)
        self._marks = {mark for mark in shown if mark}
        self._orders = {each.orders[0] for each in findings if len(each.orders) == 1}

    def _respell(self, found: _Finding) -> Any:
        cells = found.cells
        if found.kind == "number":
            mark = self._call.decimal or numerals.choose_mark(
                cells, found.marks, self._marks, self._delimiter
            )
            return numerals.respell(cells.values, mark)
        if found.kind == "date":
            order = dates.choose_order(cells, found.orders, self._orders)
            return dates.respell(cells.values, order)
        return cells.values

    def as_given(self, found: _Finding, kind: Any) -> Any:
        cells = found.cells
        if found.kind == "boolean":  # Arrow also reads 0 and 1
            return cells.cast(cells.values, kind)
        if found.fits is not None:
            raise cells.refusal(first(found.fits, False), f"is no valid {kind}")
        spelled = self._respell(found)
        if pa.types.is_floating(kind):
            return numerals.to_floats(cells, spelled, kind)
        if pa.types.is_integer(kind):
            spelled = pc.replace_substring_regex(spelled, r"\.0*$", "")
        return cells.cast(spelled, kind)

    def as_found(self, found: _Finding) -> Any:
        """None if the column stays text."""
        cells = found.cells
        if found.kind == "text":
            return None
        if found.fits is not None:
            # With codes among them, the column is text whatever the rest is.
            numbers = Cells(cells.name, cells.values.filter(found.fits), cells.line_of)
            if found.kind != "number" or not numerals.are_codes(numbers):
                _weigh_odd_values(found, self._call)
            return None
        if found.kind == "number":
            is_code = numerals.are_codes(cells)
            return None if is_code else numerals.convert(cells, self._respell(found))
        if found.kind == "date":
            return dates.convert(cells, self._respell(found))
        if found.kind == "time":
            return dates.convert_times(cells)
        return cells.values.cast(pa.int64() if found.kind == "integer" else pa.bool_())


def _note_padding(name: str, column: Any) -> None:
    if pc.any(pc.or_(pc.starts_with(column, " "), pc.ends_with(column, " "))).as_py():
        note(f"column {quote(name)} keeps the spaces around its text; --trim removes them")


def convert(
    names: list[str],
    columns: list[Any],
    call: Call,
    delimiter: str,
    line_of: Callable[[int], int],
) -> list[Any]:
    """Each column in the type that --type gives it, or else that all its values have."""
    given = given_types(call, names)
    if call.null:
        columns = [without(column, call.null) for column in columns]

    def examine(name: str, column: Any) -> _Finding:
        kind = given.get(name, pa.string() if call.text else None)
        if kind is not None and is_text(kind):
            return _Finding(Cells(name, column, line_of))
        return _examine(
            _cells(name, column, line_of), call, None if kind is None else _kind_of(kind)
        )

    def settle(found: _Finding, column: Any) -> Any:
        name = found.cells.name
        if name in given:
            kind = given[name]
            return column.cast(kind) if is_text(kind) else converter.as_given(found, kind)
        typed = converter.as_found(found)
        if typed is None and not call.text:
            _note_padding(name, column)
        return column if typed is None else typed

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        findings = list(progress("finding types", pool.map(examine, names, columns), len(names)))
        converter = _Converter(findings, call, delimiter)
        return list(progress("converting", pool.map(settle, findings, columns), len(names)))
