"""Numbers as people write them. No digit is lost, and no mark is guessed."""

import contextlib
import functools
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from barge.files.blocks import Blocks
from barge.files.cells import Cells
from barge.files.display import note
from barge.files.text import any_match, matches, may_hold

_GAPS = " \u00a0\u202f\u2009'’"
_SIGN = "[-+−]?"
_MOST_DIGITS = 38


def _pattern(mark: str, thousands: str) -> str:
    groups = rf"[1-9]\d{{0,2}}(?:[{thousands}{_GAPS}]\d{{3}})+"
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if thousands == "," else ""
    digits = rf"(?:\d+|{groups}{lakhs})(?:[{mark}]\d*)?|[{mark}]\d+"
    return rf"{_SIGN}(?:(?:{digits})(?:[eE][-+]?\d+)?|(?i:nan|inf|infinity))"


PATTERNS = {"point": _pattern(".", ","), "comma": _pattern(",", ".")}
PLAIN_INTEGER = r"0|-?[1-9]\d{0,17}"
# Zeros or a plus in front are a part of a postcode or a telephone number.
_CODE = rf"^{_SIGN}0\d|^\+\d{{7,}}$"
# More digits than a double keeps: a whole part past 2^53, or 18 significant ones.
_LONG = r"^-?\d{16,}(\.\d*)?$|^-?[0.]*[1-9](\.?\d){16,}\.?[1-9]0*$"


def are_codes(cells: Cells) -> bool:
    values = cells.values
    return any_match(values, _CODE) or (
        may_hold(values, " ") and any_match(values, " ") and not any_match(values, "^[^ ]*$|[.,]")
    )


def mark_shown(cells: Cells, marks: list[str]) -> str | None:
    """The decimal mark that a column proves, given the `marks` under which it is all numbers."""
    if len(marks) == 1 and any_match(cells.values, "[.]" if marks == ["point"] else ","):
        return marks[0]
    return None


def choose_mark(cells: Cells, marks: list[str], shown: set[str], delimiter: str) -> str:
    """`shown` has the marks that the file's columns prove."""
    if marks == ["point"]:
        return "point"
    row = cells.values.first_match("[.,]")
    if row < 0:
        return "point"
    # Between commas, "1,2" is as likely a list as a number.
    if shown == {"comma"} and delimiter != ",":
        return "comma"
    is_usual = not shown and delimiter != ";" and not any_match(cells.values, ",")
    if "point" in marks and (shown == {"point"} or is_usual):
        if is_usual and delimiter in ("\t", "|"):
            note(f"{cells.place(row)} is read as a fraction; --decimal comma reads thousands")
        return "point"
    if marks == ["comma"]:
        raise cells.refusal(row, "is a number only with a decimal comma", "--decimal comma")
    problem = "has either a fraction or thousands"
    raise cells.refusal(row, problem, "--decimal point or --decimal comma")


def _respell_block(values: Any, mark: str) -> Any:
    thousands = "," if mark == "point" else "."
    extras = f"{thousands}{_GAPS}−"
    if may_hold(values, f"{extras}+") and any_match(values, rf"[{extras}]|^\+"):
        values = pc.replace_substring_regex(values, rf"[{thousands}{_GAPS}]|^\+", "")
        values = pc.replace_substring(values, "−", "-")
    return pc.replace_substring(values, ",", ".") if mark == "comma" else values


def respell(values: Blocks, mark: str) -> Blocks:
    """Numbers in the one spelling that Arrow reads."""
    return values.map(functools.partial(_respell_block, mark=mark))


def _longest(column: Blocks, unwanted: str) -> int:
    rests = (pc.replace_substring_regex(values, unwanted, "") for values in column)
    return max(int(pc.max(pc.binary_length(rest)).as_py() or 0) for rest in rests)


def _to_decimals(spelled: Blocks) -> Blocks | None:
    """None if no decimal type has enough digits."""
    scale = _longest(spelled, r"^[^.]*\.?")
    fits = _longest(spelled, r"^-|\..*") + scale <= _MOST_DIGITS
    return spelled.cast(pa.decimal128(_MOST_DIGITS, scale)) if fits else None


def _is_out_of_range(floats: Any, spelled: Any) -> Any:
    suspect = pc.or_(pc.is_inf(floats), pc.equal(floats, 0))
    nonzero = r"^[^eE]*[1-9]"
    if not any_match(spelled.filter(suspect), nonzero):
        return pa.array([], pa.bool_())
    return pc.and_(suspect, pc.match_substring_regex(spelled, nonzero))


def to_floats(cells: Cells, spelled: Blocks, kind: Any) -> Blocks:
    floats = cells.cast(spelled, kind)
    if (row := floats.first(_is_out_of_range, spelled)) >= 0:
        raise cells.refusal(row, f"is beyond the range of {kind}")
    return floats


def _would_be_rounded(spelled: Any) -> Any:
    is_long = matches(spelled, r"-?\d{16,}")
    wholes = pc.if_else(is_long, spelled, None).to_pylist() if is_long.true_count else []
    return pa.array([whole and int(whole) != float(whole) for whole in wholes], pa.bool_())


def convert(cells: Cells, spelled: Blocks) -> Blocks | None:
    """The narrowest of int64, uint64, float64 and decimal that is exact, or None if none is."""
    if not any_match(spelled, r"[^-\d]"):
        for kind in pa.int64(), pa.uint64():
            with contextlib.suppress(pa.ArrowInvalid):
                return spelled.cast(kind)
        return _to_decimals(spelled)
    # An exponent or a NaN shows that the writer had floats, however many digits it printed.
    if any_match(spelled, _LONG) and not any_match(spelled, "[a-zA-Z]"):
        return _to_decimals(spelled)
    if (row := spelled.first(_would_be_rounded)) >= 0:
        raise cells.refusal(row, "would be rounded to match the column's floats")
    return to_floats(cells, spelled, pa.float64())
