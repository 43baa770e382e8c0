"""Gives columns of text their types. A type must suit every value, not only a sample."""

import functools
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
from barge.files.blocks import Blocks
from barge.files.cells import Cells
from barge.files.display import note, progress, quote
from barge.files.text import all_match, is_text, matches

# These mean null only among numbers, dates or booleans: as text, NA is Namibia.
_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "<NA>", "NaT", "\\N"]
_PATTERNS = {"boolean": "(?i:true|false)", "date": dates.PATTERN, "time": dates.TIME_PATTERN}
_ANY_TYPE = "|".join([*numerals.PATTERNS.values(), *_PATTERNS.values()])
_PROBES = 1000
_FEW_ODD = 0.1
_MOST_THREADS = 16  # each holds a few blocks
_ALIASES = {"text": "string", "int": "int64", "float": "float64", "date": "date32"}


@dataclass
class _Finding:
    """What one column shows by itself."""

    cells: Cells
    kind: str = "text"
    marks: list[str] = field(default_factory=list)
    orders: list[str] = field(default_factory=list)
    fits: Blocks | None = None  # which values are of the kind, unless all are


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


def _without(values: Any, markers: list[str]) -> Any:
    is_marker = pc.is_in(values, pa.array(markers, values.type))
    return pc.if_else(is_marker, None, values) if is_marker.true_count else values


def trim(column: Blocks, markers: list[str]) -> Blocks:
    """Without the spaces around each value, and with nulls for the `markers`."""

    def trim_block(values: Any) -> Any:
        trimmed = pc.utf8_trim_whitespace(values)
        return _without(values if trimmed.equals(values) else trimmed, markers)

    return column.map(trim_block)


def _count(masks: Blocks) -> int:
    return sum(mask.true_count for mask in masks)


def _is_plainly_text(cells: Cells) -> bool:
    """Whether a sample from all over a long column shows text, which spares a full search."""
    if cells.count <= _PROBES:
        return not cells.count
    step, passed, probes = cells.count // _PROBES, 0, []
    for values in cells.values:
        present = values.drop_null()
        rows = pa.array(range(-passed % step, len(present), step), pa.int64())
        probes.append(matches(present.take(rows), _ANY_TYPE))
        passed += len(present)
    return bool(sum(each.true_count for each in probes) * 4 < sum(map(len, probes)))


def _kind_of_pattern(key: str) -> str:
    return "number" if key in numerals.PATTERNS else key


def _closest(cells: Cells, patterns: dict[str, str], fallback: str) -> _Finding:
    """The kind that most values have, in a column where none suits all."""
    none_fit = cells.values.map(lambda values: pc.less(pc.binary_length(values), 0))
    best, most = _Finding(cells, fallback, fits=none_fit), 0
    for key, pattern in patterns.items():
        fits = cells.values.map(functools.partial(matches, pattern=pattern))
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


def _has_other_odd_value(cells: Cells, fits: Blocks, odd: str) -> bool:
    def is_other(values: Any, fitting: Any) -> Any:
        return pc.and_not(pc.not_equal(values, odd), fitting)

    return cells.values.first(is_other, fits) >= 0


def _weigh_odd_values(found: _Finding, fits: Blocks, call: Call) -> None:
    """A few odd values are likely mistakes, and stop the send. Many make a column of text."""
    cells, count = found.cells, _count(fits)
    if count * 2 < cells.count:
        return
    row = fits.first(pc.invert)
    problem = f"is no {found.kind}, unlike {count} of the column's {cells.count} values"
    are_many = cells.count - count > cells.count * _FEW_ODD
    if are_many and (count < 2 or _has_other_odd_value(cells, fits, cells.values[row])):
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

    def _respell(self, found: _Finding) -> Blocks:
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

    def as_given(self, found: _Finding, kind: Any) -> Blocks:
        cells = found.cells
        if found.kind == "boolean":  # Arrow also reads 0 and 1
            return cells.cast(cells.values, kind)
        if found.fits is not None:
            raise cells.refusal(found.fits.first(pc.invert), f"is no valid {kind}")
        spelled = self._respell(found)
        if pa.types.is_floating(kind):
            return numerals.to_floats(cells, spelled, kind)
        if pa.types.is_integer(kind):
            spelled = spelled.map(lambda values: pc.replace_substring_regex(values, r"\.0*$", ""))
        return cells.cast(spelled, kind)

    def as_found(self, found: _Finding) -> Blocks | None:
        """None if the column stays text."""
        cells = found.cells
        if found.kind == "text":
            return None
        if found.fits is not None:
            # With codes among them, the column is text whatever the rest is.
            numbers = Cells(cells.name, cells.values.map(pc.filter, found.fits), cells.line_of)
            if found.kind != "number" or not numerals.are_codes(numbers):
                _weigh_odd_values(found, found.fits, self._call)
            return None
        if found.kind == "number":
            is_code = numerals.are_codes(cells)
            return None if is_code else numerals.convert(cells, self._respell(found))
        if found.kind == "date":
            return dates.convert(cells, self._respell(found))
        if found.kind == "time":
            return dates.convert_times(cells)
        return cells.values.cast(pa.int64() if found.kind == "integer" else pa.bool_())


def _note_padding(name: str, column: Blocks) -> None:
    if column.first(lambda each: pc.or_(pc.starts_with(each, " "), pc.ends_with(each, " "))) >= 0:
        note(f"column {quote(name)} keeps the spaces around its text; --trim removes them")


def convert(
    names: list[str],
    columns: list[Blocks],
    call: Call,
    delimiter: str,
    line_of: Callable[[int], int],
) -> list[Blocks]:
    """Each column in the type that --type gives it, or else that all its values have."""
    given = given_types(call, names)
    if call.null:
        columns = [column.map(lambda values: _without(values, call.null)) for column in columns]

    def examine(name: str, column: Blocks) -> _Finding:
        kind = given.get(name, pa.string() if call.text else None)
        if kind is not None and is_text(kind):
            return _Finding(Cells(name, column, line_of))
        cells = Cells(name, trim(column, _MISSING), line_of)
        return _examine(cells, call, None if kind is None else _kind_of(kind))

    def settle(found: _Finding, column: Blocks) -> Blocks:
        name = found.cells.name
        if name in given:
            kind = given[name]
            return column.cast(kind) if is_text(kind) else converter.as_given(found, kind)
        typed = converter.as_found(found)
        if typed is None and not call.text:
            _note_padding(name, column)
        return column if typed is None else typed

    pool = ThreadPoolExecutor(min(pa.cpu_count(), _MOST_THREADS))
    try:
        findings = list(progress("finding types", pool.map(examine, names, columns), len(names)))
        converter = _Converter(findings, call, delimiter)
        return list(progress("converting", pool.map(settle, findings, columns), len(names)))
    finally:
        # A long column must not delay a failure. Its thread ends once the spool is closed.
        pool.shutdown(wait=False, cancel_futures=True)
