"""What the writers share: a table in slices, and the refusal of what a format cannot hold."""

from collections.abc import Iterator
from typing import Any

from barge.errors import Unsupported
from barge.files.display import progress, quote


def slices(table: Any, most_rows: int, most_bytes: int) -> Iterator[Any]:
    """An Arrow table in pieces, at least one, under a progress bar."""
    rows = table.num_rows
    step = max(1, min(most_rows, rows * most_bytes // max(table.get_total_buffer_size(), 1)))
    starts = range(0, max(rows, 1), step)
    return (table.slice(start, step) for start in progress("writing", starts, len(starts)))


def cannot_hold(format: str, column: str, what: object) -> Unsupported:
    return Unsupported(
        f"column {quote(column)}: {format} cannot hold {what}; write .arrow or .barge instead"
    )


def require_columns(format: str, table: Any) -> None:
    if not table.num_columns:
        raise Unsupported(f"{format} cannot hold a table of no columns; write .arrow or .barge")


def require_unique(format: str, names: list[str], prefix: str = "") -> None:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise cannot_hold(format, prefix + name, "two columns of one name")
        seen.add(name)
