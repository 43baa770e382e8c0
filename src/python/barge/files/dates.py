"""Dates and times as people write them."""

import re
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from barge.files.blocks import Blocks
from barge.files.cells import Cells, can_cast
from barge.files.display import note
from barge.files.text import all_match, any_match, matches, may_hold

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for spelling in (name, name[:3], name[:4])
}
_MONTH = f"(?:{'|'.join(_MONTH_NUMBERS)})"
_YEAR = r"(?:\d{4}|\d\d)"
_DAY = (
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]{_YEAR}|\d\d?\.\d\d?\.\d{{4}}|"
    rf"\d\d\.\d\d\.\d\d|\d\d?[- ]{_MONTH}\.?[- ]{_YEAR}|{_MONTH}\.? \d\d?,? \d{{4}}"
)
_CLOCK = (
    r"(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d{1,9})?)?) ?(?P<half>[ap]m)? ?"
    r"(?P<zone>z|utc|[-+]\d\d(?::?\d\d)?)?"
)
PATTERN = rf"(?i:(?P<day>{_DAY})(?:(?:t|,? ){_CLOCK})?)"
TIME_PATTERN = r"(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,9})?"

_ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d(?::?\d\d)?)?)?"
_ZONE = r":\d\d(?:\.\d+)?(?:Z|[-+][\d:]+)$"
_SHORT_YEAR = r"^\d\d?[-/.]\d\d?[-/.]\d\d(?:$|\D)"
_FIRST_SHORT_YEAR = 1969  # as in POSIX's strptime


def _iso_day(text: str, order: str) -> str:
    parts = re.findall(r"\w+", text.lower())
    if len(parts[0]) == 4 and parts[0].isdigit():
        order = "ymd"
    elif parts[0].isalpha() or parts[1].isalpha():
        order = "mdy" if parts[0].isalpha() else "dmy"
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    if len(year) == 2:
        year = str(_FIRST_SHORT_YEAR + (int(year) - _FIRST_SHORT_YEAR) % 100)
    return f"{year}-{_MONTH_NUMBERS.get(month, month):0>2}-{day:0>2}"


def _iso_hour(text: str) -> str:
    """From "3PM" to " 15". A date without a time has no hour."""
    hour, half = text[:-2], text[-2:].lower()
    if half in ("am", "pm"):
        text = hour if int(hour) > 12 else str(int(hour) % 12 + (12 if half == "pm" else 0))
    return text and f" {text:0>2}"


def _map_distinct(function: Callable[[str], str], values: Any) -> Any:
    """Calls `function` once for each distinct value, which is fast as days and hours repeat."""
    distinct = pc.unique(values).drop_null()
    results = pa.array(map(function, distinct.to_pylist()), pa.string())
    return results.take(pc.index_in(values, distinct))


def _respell_block(values: Any, order: str) -> Any:
    if all_match(values, _ISO):
        return values
    distinct = pc.unique(values).drop_null()
    day, hour, rest, half, zone = pc.extract_regex(distinct, f"^{PATTERN}$").flatten()
    spelled = pc.binary_join_element_wise(
        _map_distinct(lambda text: _iso_day(text, order), day),
        _map_distinct(_iso_hour, pc.binary_join_element_wise(hour, half, "")),
        pc.replace_substring(rest, ",", "."),
        pc.replace_substring(pc.ascii_upper(zone), "UTC", "Z"),
        "",
    )
    return spelled.take(pc.index_in(values, distinct))


def respell(column: Blocks, order: str) -> Blocks:
    """Dates in ISO 8601. `order` applies to those that do not show their own."""
    return column.map(lambda values: _respell_block(values, order))


def possible_orders(cells: Cells) -> list[str]:
    """Those under which every day exists. With all of them, the column says nothing of order."""
    orders, has_short_year = ["dmy", "mdy", "ymd"], False
    for values in cells.values:
        open_ended = values.filter(pc.match_substring_regex(values, r"^\d\d?[-/.]"))
        days = pc.unique(pc.replace_substring_regex(pc.unique(open_ended), "[T, ].*", ""))
        days = days.filter(matches(days, r"\d\d?[-/.]\d\d?[-/.]\d+"))
        has_short_year = has_short_year or any_match(days, _SHORT_YEAR)
        orders = [each for each in orders if can_cast(_respell_block(days, each), pa.date32())]
    return [order for order in orders if order != "ymd" or has_short_year]


def choose_order(cells: Cells, orders: list[str], shown: set[str]) -> str:
    """`shown` has the orders that the file's columns prove."""
    if len(orders) < 2:
        return orders[0] if orders else "dmy"  # with none, the cast names a day that fails
    if len(shown) == 1 and shown <= set(orders):
        return next(iter(shown))
    one, other = (respell(cells.values, order) for order in (orders[0], orders[-1]))
    row = one.first(pc.not_equal, other)
    if row < 0:
        return orders[0]
    problem = f"is either {one[row][:10]} or {other[row][:10]}"
    raise cells.refusal(row, problem, " or ".join(f"--dates {order}" for order in orders))


def _unit(spelled: Blocks) -> str:
    return "ns" if may_hold(spelled, ".") and any_match(spelled, r"\.\d{7}") else "us"


def _first_without(column: Blocks, pattern: str) -> int:
    return column.first(lambda values: pc.invert(pc.match_substring_regex(values, pattern)))


def _note_short_year(cells: Cells, spelled: Blocks) -> None:
    row = _first_without(cells.values, r"^[^:]*\d{4}")
    if row >= 0:
        years = f"{_FIRST_SHORT_YEAR} to {_FIRST_SHORT_YEAR + 99}"
        day = spelled[row][:10]
        note(f"{cells.place(row)} is read as {day}, since years of two digits mean {years}")


def convert(cells: Cells, spelled: Blocks) -> Blocks:
    _note_short_year(cells, spelled)
    if not (may_hold(spelled, ":") and any_match(spelled, ":")):
        return cells.cast(spelled, pa.date32())
    zone = "UTC" if any_match(spelled, _ZONE) else None
    if zone and (row := _first_without(spelled, _ZONE)) >= 0:
        raise cells.refusal(row, "has no time zone, though other values have one")
    return cells.cast(spelled, pa.timestamp(_unit(spelled), zone))


def convert_times(cells: Cells) -> Blocks:
    unit = _unit(cells.values)
    moments = cells.values.map(lambda values: pc.utf8_replace_slice(values, 0, 0, "1970-01-01 "))
    return cells.cast(moments, pa.timestamp(unit)).cast(pa.time64(unit))
