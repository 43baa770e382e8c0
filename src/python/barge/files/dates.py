"""Dates and times as people write them."""

import re
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from barge.files.cells import Cells, can_cast, first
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


def respell(values: Any, order: str) -> Any:
    """Dates in ISO 8601. `order` applies to those that do not show their own."""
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


def possible_orders(cells: Cells) -> list[str]:
    """Those under which every day exists. With all of them, the column says nothing of order."""
    open_ended = cells.values.filter(pc.match_substring_regex(cells.values, r"^\d\d?[-/.]"))
    days = pc.unique(pc.replace_substring_regex(pc.unique(open_ended), "[T, ].*", ""))
    days = days.filter(matches(days, r"\d\d?[-/.]\d\d?[-/.]\d+"))
    orders = ["dmy", "mdy", *(["ymd"] if any_match(days, _SHORT_YEAR) else [])]
    return [order for order in orders if can_cast(respell(days, order), pa.date32())]


def choose_order(cells: Cells, orders: list[str], shown: set[str]) -> str:
    """`shown` has the orders that the file's columns prove."""
    if len(orders) < 2:
        return orders[0] if orders else "dmy"  # with none, the cast names a day that fails
    if len(shown) == 1 and shown <= set(orders):
        return next(iter(shown))
    one, other = (respell(cells.values, order) for order in (orders[0], orders[-1]))
    row = first(pc.equal(one, other), False)
    if row < 0:
        return orders[0]
    problem = f"is either {one[row].as_py()[:10]} or {other[row].as_py()[:10]}"
    raise cells.refusal(row, problem, " or ".join(f"--dates {order}" for order in orders))


def _unit(spelled: Any) -> str:
    return "ns" if may_hold(spelled, ".") and any_match(spelled, r"\.\d{7}") else "us"


def _note_short_year(cells: Cells, spelled: Any) -> None:
    row = first(pc.match_substring_regex(cells.values, r"^[^:]*\d{4}"), False)
    if row >= 0:
        years = f"{_FIRST_SHORT_YEAR} to {_FIRST_SHORT_YEAR + 99}"
        day = spelled[row].as_py()[:10]
        note(f"{cells.place(row)} is read as {day}, since years of two digits mean {years}")


def convert(cells: Cells, spelled: Any) -> Any:
    _note_short_year(cells, spelled)
    if not (may_hold(spelled, ":") and any_match(spelled, ":")):
        return cells.cast(spelled, pa.date32())
    has_zone = pc.match_substring_regex(spelled, _ZONE)
    zone = "UTC" if first(has_zone) >= 0 else None
    if zone and (row := first(has_zone, False)) >= 0:
        raise cells.refusal(row, "has no time zone, though other values have one")
    return cells.cast(spelled, pa.timestamp(_unit(spelled), zone))


def convert_times(cells: Cells) -> Any:
    unit = _unit(cells.values)
    moments = pc.utf8_replace_slice(cells.values, 0, 0, "1970-01-01 ")
    return cells.cast(moments, pa.timestamp(unit)).cast(pa.time64(unit))
