"""Reads JSON Lines, or one JSON array of objects. A string stays a string."""

import itertools
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.json

from barge.errors import InvalidInput
from barge.files import text, values
from barge.files.arguments import Call
from barge.files.display import progress, quote, stage, type_flag

_BLOCK = 4 << 20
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


def _without_timestamps(kind: Any) -> Any:
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _without_timestamps(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_without_timestamps(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _read_plain(data: bytes) -> Any:
    """Reads with pyarrow, which is fast. None if it fails, or might not be exact."""
    too_deep = r"[\[{][^\]}\n]*" * _DEEPEST
    if any(text.found_in(data, each) for each in (_LONG_INTEGER, _NO_OBJECT, too_deep)):
        return None
    options = pyarrow.json.ReadOptions(block_size=_BLOCK)
    try:
        table = pyarrow.json.read_json(pa.BufferReader(data), options)
        # pyarrow takes some strings for timestamps, and drops their offsets.
        schema = pa.schema(list(_without_timestamps(pa.struct(list(table.schema)))))
        if schema != table.schema:
            parse = pyarrow.json.ParseOptions(explicit_schema=schema)
            table = pyarrow.json.read_json(pa.BufferReader(data), options, parse)
        table.validate(full=True)
    except pa.ArrowException:
        return None
    return table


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


def _records(source: str) -> Iterator[tuple[dict[str, Any], int, int]]:
    """Each object, with the line on which it starts and the offset at which it ends."""
    decoder = json.JSONDecoder(object_pairs_hook=_object, parse_float=_float)

    def skip(offset: int, mark: str = "") -> int:
        space = _SPACE.match(source, offset)
        offset = space.end() if space else offset
        return skip(offset + 1) if mark and source.startswith(mark, offset) else offset

    is_array = source.startswith("[", skip(0))
    at, counted, line = skip(0, "["), 0, 1
    while at < len(source) and not (is_array and source[at] == "]"):
        line += source.count("\n", counted, at)
        counted = at
        try:
            record, end = decoder.raw_decode(source, at)
        except json.JSONDecodeError as error:
            where = f"line {error.lineno}, at {quote(source[error.pos :][:20])}"
            hint = ", and JSON has no comments" if source[error.pos :][:1] in ("/", "#") else ""
            raise InvalidInput(f"{where}: this is not JSON ({error.msg}){hint}") from error
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"line {line}: {error}") from error
        if not isinstance(record, dict):
            kind = _KINDS.get(type(record), "null")
            raise InvalidInput(f"line {line}: a row must be an object, and this is {kind}")
        yield record, line, end
        at = skip(end, ",")
    if is_array and (at == len(source) or skip(at + 1) < len(source)):
        raise InvalidInput("the file must end with the ] of its one array")


def _numbers(items: list[Any], lines: list[int], path: list[str]) -> Any:
    integers = [item for item in items if type(item) is int]
    if not any(type(item) is float for item in items):
        low, high = min(integers), max(integers)
        if low >= -(2**63) and high < 2**63:
            return pa.array(items, pa.int64())
        if low >= 0 and high < 2**64:
            return pa.array(items, pa.uint64())
        if max(-low, high) < 10**38:
            return pa.array([v if v is None else Decimal(v) for v in items], pa.decimal128(38, 0))
    for item in integers:
        if abs(item) >= 10**38 or float(item) != item:
            raise _refusal(lines[items.index(item)], path, f"{item} would be rounded as a float")
    return pa.array([item if item is None else float(item) for item in items], pa.float64())


def _refusal(line: int, path: list[str], problem: str) -> InvalidInput:
    return InvalidInput(
        f"line {line}, column {quote('.'.join(path))}: {problem}; mend it, or give "
        f"{type_flag(path[0])} to keep the column as text"
    )


def _members(objects: list[Any]) -> dict[str, list[Any]]:
    keys = dict.fromkeys(key for each in objects if each for key in each)
    return {key: [each.get(key) if each else None for each in objects] for key in keys}


def _column(items: list[Any], lines: list[int], path: list[str], depth: int = 0) -> Any:
    present = [(item, line) for item, line in zip(items, lines, strict=True) if item is not None]
    if not present:
        return pa.nulls(len(items))
    sample, first_line = present[0]
    if depth >= _DEEPEST:
        raise _refusal(first_line, path[:1], f"values are nested more than {_DEEPEST} deep")
    kind = _KINDS[type(sample)]
    for item, line in present:
        if _KINDS[type(item)] != kind:
            found = f"{quote(_as_text(item) or '')} is {_KINDS[type(item)]}"
            raise _refusal(line, path, f"{found}, but line {first_line} has {kind}")
    nulls = pa.array([item is None for item in items])
    if isinstance(sample, dict):
        members = _members(items)
        if not members:
            return pa.array(items, pa.struct([]))
        fields = [_column(each, lines, [*path, key], depth + 1) for key, each in members.items()]
        return pa.StructArray.from_arrays(fields, list(members), mask=nulls)
    if isinstance(sample, list):
        offsets = list(itertools.accumulate((len(item or ()) for item in items), initial=0))
        inner = [each for item, _ in present for each in item]
        inner_lines = [line for item, line in present for _ in item]
        child = _column(inner, inner_lines, path, depth + 1)
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), child, mask=nulls)
    return _numbers(items, lines, path) if kind == "a number" else pa.array(items)


def _as_text(item: Any) -> str | None:
    return item if item is None or isinstance(item, str) else json.dumps(item, ensure_ascii=False)


def _read_exactly(data: bytes, call: Call) -> Any:
    """With Python's parser, which keeps every digit and knows each value's line."""
    source = data.decode().replace("\r\n", "\n").replace("\r", "\n")
    rows = list(progress("parsing", _records(source), len(source), lambda row: row[2]))
    lines, members = [line for _, line, _ in rows], _members([record for record, _, _ in rows])
    if not members:
        raise InvalidInput("no row has a key, so there are no columns")
    names = list(values.given_types(call, list(members)))
    spelled = [pa.chunked_array([[*map(_as_text, members[name])]], pa.string()) for name in names]
    typed = dict(
        zip(names, values.convert(names, spelled, call, "", lines.__getitem__), strict=True)
    )
    for name in [name for name in members if name not in typed]:
        typed[name] = _column(members[name], lines, [name])
    return pa.table({name: typed[name] for name in members})


def read(call: Call) -> Any:
    data = text.load(call)
    stage("parsing")
    table = None if call.type else _read_plain(data)
    return table if table is not None and table.num_columns else _read_exactly(data, call)
