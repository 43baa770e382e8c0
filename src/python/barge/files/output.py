"""What the writers share: a table in slices, and the refusal of what a format cannot hold."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from barge.errors import Unsupported
from barge.files.display import progress, quote, stage


class Batches:
    """A stream as Arrow tables, at least one, that can be read once."""

    def __init__(self, reader: Any) -> None:
        self._reader = reader
        self.schema = reader.schema
        self.num_rows = 0

    def __iter__(self) -> Iterator[Any]:
        stage("writing")
        for batch in self._reader:
            self.num_rows += batch.num_rows
            if batch.num_rows:
                yield pa.Table.from_batches([batch])
        if not self.num_rows:
            yield pa.Table.from_batches([], self.schema)


def as_arrow(source: Any) -> Any:
    """A packed table as Arrow's, and `Batches` as they are. Both have `schema` and `num_rows`."""
    return source if isinstance(source, Batches) else pa.table(source)


def _cut(table: Any, most_rows: int, most_bytes: int) -> list[Any]:
    rows = table.num_rows
    step = max(1, min(most_rows, rows * most_bytes // max(table.get_total_buffer_size(), 1)))
    return [table.slice(start, step) for start in range(0, max(rows, 1), step)]


def slices(arrow: Any, most_rows: int, most_bytes: int) -> Iterator[Any]:
    """What `as_arrow` gave, in pieces, at least one, under a progress bar."""
    if isinstance(arrow, Batches):
        return (piece for table in arrow for piece in _cut(table, most_rows, most_bytes))
    parts = _cut(arrow, most_rows, most_bytes)
    return progress("writing", parts, len(parts))


def cannot_hold(format: str, column: str, what: object) -> Unsupported:
    return Unsupported(
        f"column {quote(column)}: {format} cannot hold {what}; write .arrow or .barge instead"
    )


def require_columns(format: str, count: int) -> None:
    if not count:
        raise Unsupported(f"{format} cannot hold a table of no columns; write .arrow or .barge")


def require_unique(format: str, names: list[str], prefix: str = "") -> None:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise cannot_hold(format, prefix + name, "two columns of one name")
        seen.add(name)
