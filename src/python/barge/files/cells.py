"""A column of text that is on its way to a type."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from barge.errors import InvalidInput
from barge.files.blocks import Blocks
from barge.files.display import quote, type_flag


@dataclass
class Cells:
    name: str
    values: Blocks  # trimmed, and null where a value is missing
    line_of: Callable[[int], int]

    @property
    def count(self) -> int:
        return len(self.values) - self.values.null_count

    def place(self, row: int) -> str:
        value = quote(self.values[row])
        return f"line {self.line_of(row)}, column {quote(self.name)}: {value}"

    def refusal(self, row: int, problem: str, remedy: str = "") -> InvalidInput:
        as_text = f"{type_flag(self.name)} to keep the column as text"
        remedies = f"give {remedy}, or {as_text}" if remedy else f"mend it, or give {as_text}"
        return InvalidInput(f"{self.place(row)} {problem}; {remedies}")

    def cast(self, spelled: Blocks, kind: Any) -> Blocks:
        """`spelled` has these cells' rows. A failure names the first that is no `kind`."""
        try:
            return spelled.cast(kind)
        except pa.ArrowInvalid as error:
            raise self.refusal(_first_failure(spelled, kind), f"is no valid {kind}") from error


def can_cast(values: Any, kind: Any) -> bool:
    try:
        values.cast(kind)
    except pa.ArrowInvalid:
        return False
    return True


def _first_failure(column: Blocks, kind: Any) -> int:
    start, values = next(each for each in column.placed() if not can_cast(each[1], kind))
    low, high = 0, len(values)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if can_cast(values[low:middle], kind) else (low, middle)
    return int(start + low)
