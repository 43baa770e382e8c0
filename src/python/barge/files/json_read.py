"""Reads JSON Lines, or one JSON array of objects. A string stays a string."""

import codecs
import contextlib
import io
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.json

from barge.errors import InvalidInput
from barge.files import blocks, text, values
from barge.files.arguments import Call
from barge.files.blocks import Block, Blocks, Spool
from barge.files.display import progress, quote, type_flag

_ARROW_BLOCK = 4 << 20
# Python's objects take many times the space of their text.
_BATCHES_IN_BLOCK = 8
# An error this close to the end of what has been read may come of a token that is cut in two.
_LOOK_AHEAD = 32
_DEEPEST = 64
_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
# pyarrow rounds an integer that shares a column with floats, or that is past 64 bits.
_LONG_INTEGER = r"[:,\[]\s*-?\d{16}"
_NO_OBJECT = r"(^|[\r\n])[ \t]*[^{\s]"
_KINDS = {
    bool: "a boolean",
    int: "a number",
    float: "a number",
    str: "a string",
    list: "an array",
    dict: "an object",
}


Columns = tuple[list[str], list[Blocks]]


def _without_timestamps(kind: Any) -> Any:
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _without_timestamps(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_without_timestamps(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _parse_plain(data: bytes, schema: Any = None) -> Any:
    options = pyarrow.json.ReadOptions(block_size=_ARROW_BLOCK)
    parse = pyarrow.json.ParseOptions(explicit_schema=schema)
    table = pyarrow.json.read_json(pa.BufferReader(data), options, parse)
    table.validate(full=True)
    return table


class _NotPlain(Exception):
    """pyarrow might not read the file exactly."""


def _plain_lines(source: text.Text) -> Iterator[tuple[int, bytes]]:
    """Each block of whole lines, after its offset."""
    too_deep = r"[\[{][^\]}\n]*" * _DEEPEST
    offset = 0
    while data := source.block_at(offset):
        if offset + len(data) < source.size:
            data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
        doubts = (text.found_in(data, each) for each in (_LONG_INTEGER, _NO_OBJECT, too_deep))
        if not data or any(doubts):
            raise _NotPlain
        if data.strip(b" \t\r\n"):
            yield offset, data
        offset += len(data)


def _read_plain(source: text.Text) -> Columns:
    """Reads with pyarrow, which is fast. A block is read again if others widen its types."""

    def store(table: Any) -> list[Block]:
        return [Block.store(source.spool, column) for column in table.columns]

    parsed, schema = [], pa.schema([])
    lines = progress("parsing", _plain_lines(source), source.size, lambda at: at[0] + len(at[1]))
    for offset, data in lines:
        table = _parse_plain(data)
        # pyarrow takes some strings for timestamps, and drops their offsets.
        own = pa.schema(list(_without_timestamps(pa.struct(list(table.schema)))))
        schema = pa.unify_schemas([schema, own], promote_options="permissive")
        parsed.append((offset, len(data), store(table) if table.schema == schema else None, schema))
    if not len(schema):
        raise _NotPlain
    stored = [
        row if row and found == schema else store(_parse_plain(source.get(offset, size), schema))
        for offset, size, row, found in progress("converting", parsed, len(parsed))
    ]
    return schema.names, [Blocks(column) for column in zip(*stored, strict=True)]


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"an object has the key {quote(key)} twice")
            seen.add(key)
    return members


def _float(spelled: str) -> float:
    number = float(spelled)
    if abs(number) == float("inf"):
        raise ValueError(f"{quote(spelled)} is beyond the range of float64")
    return number


class _Records:
    """Python's parser, which keeps every digit and knows each value's line, on a moving window."""

    def __init__(self, source: text.Text) -> None:
        self._blocks = source.blocks()
        self._decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8")(), True)
        self._parser = json.JSONDecoder(object_pairs_hook=_object, parse_float=_float)
        self._window, self._at, self._line = "", 0, 1
        self.num_passed = 0  # characters

    def _read_more(self) -> bool:
        """At least doubles what is ahead, so that a long row is not parsed too often."""
        parts = [self._window[self._at :]]
        for data in self._blocks:
            parts.append(self._decoder.decode(data))
            if sum(map(len, parts[1:])) > len(parts[0]):
                break
        else:
            parts.append(self._decoder.decode(b"", final=True))
        self._window, self._at = "".join(parts), 0
        return len(self._window) > len(parts[0])

    def _advance(self, end: int) -> None:
        self._line += self._window.count("\n", self._at, end)
        self.num_passed += end - self._at
        self._at = end

    def _peek(self) -> str:
        """The next character that is no space, or none at the end."""
        while True:
            space = _SPACE.match(self._window, self._at)
            if space and space.end() > self._at:
                self._advance(space.end())
            if self._at < len(self._window) or not self._read_more():
                return self._window[self._at : self._at + 1]

    def _take(self, mark: str) -> bool:
        is_there = self._peek() == mark
        self._at += is_there
        return is_there

    def _not_json(self, message: str, ahead: int) -> InvalidInput:
        self._advance(self._at + ahead)
        rest = self._window[self._at : self._at + 20]
        hint = ", and JSON has no comments" if rest[:1] in ("/", "#") else ""
        return InvalidInput(
            f"line {self._line}, at {quote(rest)}: this is not JSON ({message}){hint}"
        )

    def _parse(self) -> tuple[Any, int]:
        while True:
            try:
                return self._parser.raw_decode(self._window, self._at)
            except json.JSONDecodeError as error:
                ahead, is_open = error.pos - self._at, error.msg.startswith("Unterminated")
                may_be_cut = is_open or error.pos > len(self._window) - _LOOK_AHEAD
                if not (may_be_cut and self._read_more()):
                    raise self._not_json(error.msg, ahead) from error
            except (ValueError, RecursionError) as error:
                raise InvalidInput(f"line {self._line}: {error}") from error

    def __iter__(self) -> Iterator[tuple[dict[str, Any], int]]:
        """Each object, with the line on which it starts."""
        is_array = self._take("[")
        while self._peek() not in ("", "]" if is_array else ""):
            record, end = self._parse()
            if not isinstance(record, dict):
                kind = _KINDS.get(type(record), "null")
                raise InvalidInput(
                    f"line {self._line}: a row must be an object, and this is {kind}"
                )
            yield record, self._line
            self._advance(end)
            self._take(",")
        if is_array and (not self._take("]") or self._peek()):
            raise InvalidInput("the file must end with the ] of its one array")


def _batches(source: text.Text, label: str) -> Iterator[list[tuple[dict[str, Any], int]]]:
    records = _Records(source)

    def cut() -> Iterator[list[tuple[dict[str, Any], int]]]:
        batch, start = [], 0
        for row in records:
            batch.append(row)
            if records.num_passed - start > text.BLOCK // _BATCHES_IN_BLOCK:
                yield batch
                batch, start = [], records.num_passed
        yield batch

    return progress(label, cut(), source.size, lambda _: records.num_passed)


def _refusal(line: int, path: list[str], problem: str) -> InvalidInput:
    return InvalidInput(
        f"line {line}, column {quote('.'.join(path))}: {problem}; mend it, or give "
        f"{type_flag(path[0])} to keep the column as text"
    )


def _as_text(item: Any) -> str | None:
    return item if item is None or isinstance(item, str) else json.dumps(item, ensure_ascii=False)


class _Shape:
    """What the values at one place in the rows have shown so far."""

    def __init__(self) -> None:
        self._kind, self._first_line = "", 0
        self._misfit: tuple[int, str] | None = None
        self._members: dict[str, _Shape] = defaultdict(_Shape)  # an array's items are under ""
        self._low = self._high = 0
        self._has_float = False
        self._rounded: tuple[int, str] | None = None

    def add(self, item: Any, line: int, depth: int = 0) -> None:
        if item is None:
            return
        kind = _KINDS[type(item)]
        if not self._kind:
            self._kind, self._first_line = kind, line
        if depth >= _DEEPEST or self._misfit:
            return
        if kind != self._kind:
            found = f"{quote(_as_text(item) or '')} is {kind}"
            self._misfit = line, f"{found}, but line {self._first_line} has {self._kind}"
        elif type(item) is dict:
            for key, each in item.items():
                self._members[key].add(each, line, depth + 1)
        elif type(item) is list:
            for each in item:
                self._members[""].add(each, line, depth + 1)
        elif type(item) is float:
            self._has_float = True
        elif type(item) is int:
            self._add_integer(item, line)

    def _add_integer(self, item: int, line: int) -> None:
        self._low, self._high = min(self._low, item), max(self._high, item)
        if not self._rounded and (abs(item) >= 10**38 or float(item) != item):
            self._rounded = line, f"{item} would be rounded as a float"

    def _number_type(self, path: list[str]) -> Any:
        if not self._has_float:
            if self._low >= -(2**63) and self._high < 2**63:
                return pa.int64()
            if self._low >= 0 and self._high < 2**64:
                return pa.uint64()
            if max(-self._low, self._high) < 10**38:
                return pa.decimal128(38, 0)
        if self._rounded:
            raise _refusal(self._rounded[0], path, self._rounded[1])
        return pa.float64()

    def arrow_type(self, path: list[str], depth: int = 0) -> Any:
        if not self._kind:
            return pa.null()
        if depth >= _DEEPEST:
            problem = f"values are nested more than {_DEEPEST} deep"
            raise _refusal(self._first_line, path[:1], problem)
        if self._misfit:
            raise _refusal(self._misfit[0], path, self._misfit[1])
        if self._kind == "an object":
            members = self._members.items()
            return pa.struct(
                [(key, each.arrow_type([*path, key], depth + 1)) for key, each in members]
            )
        if self._kind == "an array":
            return pa.list_(self._members[""].arrow_type(path, depth + 1))
        if self._kind == "a number":
            return self._number_type(path)
        return pa.string() if self._kind == "a string" else pa.bool_()


def _array(items: list[Any], kind: Any) -> Any:
    if kind in (pa.float64(), pa.decimal128(38, 0)):
        convert = float if kind == pa.float64() else Decimal
        return pa.array([item if item is None else convert(item) for item in items], kind)
    if not kind.num_fields:
        return pa.array(items, kind)
    nulls = pa.array([item is None for item in items], pa.bool_())
    if pa.types.is_struct(kind):
        fields = [
            _array([each.get(f.name) if each else None for each in items], f.type) for f in kind
        ]
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=nulls)
    offsets = list(itertools.accumulate((len(item or ()) for item in items), initial=0))
    child = _array([each for item in items for each in item or ()], kind.value_type)
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), child, mask=nulls)


def _find_shapes(source: text.Text) -> dict[str, _Shape]:
    shapes: dict[str, _Shape] = defaultdict(_Shape)
    for batch in _batches(source, "finding types"):
        for record, line in batch:
            for key, item in record.items():
                shapes[key].add(item, line)
    if not shapes:
        raise InvalidInput("no row has a key, so there are no columns")
    return shapes


def _read_exactly(source: text.Text, call: Call) -> Columns:
    shapes = _find_shapes(source)
    given = list(values.given_types(call, list(shapes)))
    types = {name: shape.arrow_type([name]) for name, shape in shapes.items() if name not in given}
    stored: dict[str, list[Block]] = {name: [] for name in shapes}
    lines = []
    for batch in _batches(source, "converting"):
        lines.append(Block.store(source.spool, pa.array([line for _, line in batch], pa.int64())))
        for name, column in stored.items():
            items = [record.get(name) for record, _ in batch]
            if name in given:
                items = [*map(_as_text, items)]
            column.append(Block.store(source.spool, _array(items, types.get(name, pa.string()))))
    columns = {name: Blocks(column) for name, column in stored.items()}
    spelled = [columns[name] for name in given]
    typed = values.convert(given, spelled, call, "", Blocks(lines).__getitem__)
    columns.update(zip(given, typed, strict=True))
    return list(columns), list(columns.values())


def _read_columns(call: Call, spool: Spool) -> Columns:
    source = text.Text(call, spool)
    if not call.type:
        with contextlib.suppress(_NotPlain, pa.ArrowException):
            return _read_plain(source)
    return _read_exactly(source, call)


def read(call: Call) -> Iterator[tuple[Any, float]]:
    """The first table comes once every value has been checked, and all have the same schema."""
    with Spool() as spool:
        yield from blocks.tables(*_read_columns(call, spool))
