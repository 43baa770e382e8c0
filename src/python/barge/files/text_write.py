"""Writes CSV and JSON. Each column is spelled as a whole, with Arrow's kernels."""

import json
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from barge.files import output
from barge.files.arguments import Call
from barge.files.display import note
from barge.files.text import any_match, is_text
from barge.table import Table

_BATCH_ROWS = 1 << 16
_BATCH_BYTES = 16 << 20
_TEXT = pa.large_string()
_types = pa.types


def _literal(text: str) -> Any:
    return pa.scalar(text, _TEXT)


def _join(*parts: Any, separator: str = "") -> Any:
    """Row by row. A row is null if any of its parts is."""
    texts = (_literal(part) if isinstance(part, str) else part for part in (*parts, separator))
    return pc.binary_join_element_wise(*texts)


def _decoded(array: Any) -> Any:
    if _types.is_dictionary(array.type):
        values = array.dictionary
        return _decoded(values.cast(_TEXT) if is_text(values.type) else values).take(array.indices)
    if _types.is_run_end_encoded(array.type):
        return _decoded(pc.run_end_decode(array))
    return array


def _is_moment(kind: Any) -> bool:
    return bool(_types.is_timestamp(kind) or _types.is_date(kind) or _types.is_time(kind))


def _spell(array: Any, format: str, path: str) -> Any:
    """Flat values as text, without quotes."""
    kind = array.type
    if _types.is_floating(kind):
        text = (array.cast(pa.float32()) if _types.is_float16(kind) else array).cast(_TEXT)
        # Without its point, 1.0 would be read back as an integer.
        return pc.replace_substring_regex(text, r"^(-?\d+)$", r"\1.0")
    if _is_moment(kind):
        text = array.cast(_TEXT)
        if any_match(text, "^<"):  # pyarrow's "<value out of range>"
            raise output.cannot_hold(format, path, f"a {kind} that is out of range")
        return text
    plain = (_types.is_integer, _types.is_decimal, _types.is_boolean, _types.is_null, is_text)
    if any(is_kind(kind) for is_kind in plain):
        return array.cast(_TEXT)
    raise output.cannot_hold(format, path, kind)


def _batches(table: Any) -> Iterator[list[Any]]:
    for piece in output.slices(table, _BATCH_ROWS, _BATCH_BYTES):
        yield [_decoded(column.combine_chunks()) for column in piece.columns]


def _compressed(file: BinaryIO, call: Call) -> Any:
    compression = call.compression
    return pa.CompressedOutputStream(file, compression) if compression else nullcontext(file)


def _write_rows(file: BinaryIO, rows: Any) -> None:
    whole = pa.LargeListArray.from_arrays([0, len(rows)], rows)
    file.write(pc.binary_join(whole, _literal(""))[0].as_buffer())


def _csv_quoted(text: Any) -> Any:
    return _join('"', pc.replace_substring(text, '"', '""'), '"')


def _csv_cells(array: Any, name: str, delimiter: str) -> Any:
    text = _spell(array, "CSV", name)
    code = f"\\x{ord(delimiter):02x}"
    needs_quotes = pc.match_substring_regex(text, rf"""^$|^[\s']|\s$|[{code}",;|\t\r\n]""")
    return pc.if_else(needs_quotes, _csv_quoted(text), text) if needs_quotes.true_count else text


def write_csv(table: Table | output.Batches, file: BinaryIO, call: Call) -> None:
    arrow = output.as_arrow(table)
    output.require_columns("CSV", len(arrow.schema))
    delimiter = call.delimiter or ("\t" if call.format == "tsv" else ",")
    names = arrow.schema.names
    header = _csv_cells(pa.array(names, _TEXT), "", delimiter).to_pylist()
    with _compressed(file, call) as sink:
        sink.write(f"{delimiter.join(header)}\n".encode())
        blank, num_blank = delimiter * (len(names) - 1), 0
        for columns in _batches(arrow):
            cells = [_csv_cells(*each, delimiter) for each in zip(columns, names, strict=True)]
            rows = _join(*(each.fill_null("") for each in cells), separator=delimiter)
            is_blank = pc.equal(rows, blank)
            # Readers skip a blank row. Quotes keep it, and mean null where the column is no text.
            typed = next((i for i, each in enumerate(columns) if not is_text(each.type)), None)
            if typed is None:
                num_blank += is_blank.true_count
            else:
                rows = pc.if_else(is_blank, _literal(f'{blank[:typed]}""{blank[typed:]}'), rows)
            _write_rows(sink, _join(rows, "\n"))
    if num_blank:
        note(f"{num_blank} rows of nulls are blank in the file; send it with --keep-blank-rows")


def _json_text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _json_strings(text: Any) -> Any:
    if any_match(text, r'[\x00-\x1f"\\]'):
        return pa.array([v if v is None else _json_text(v) for v in text.to_pylist()], _TEXT)
    return _join('"', text, '"')


def _json_objects(names: list[str], columns: list[Any], prefix: str) -> Any:
    output.require_unique("JSON", names, prefix)
    members = (
        _join(f"{_json_text(name)}:", _json_values(column, prefix + name))
        for name, column in zip(names, columns, strict=True)
    )
    return _join("{", _join(*members, separator=","), "}")


def _json_lists(array: Any, path: str) -> Any:
    lengths = pc.list_value_length(array).fill_null(0).cast(pa.int64())
    offsets = pa.concat_arrays([pa.array([0]), pc.cumulative_sum(lengths)])
    items = pa.LargeListArray.from_arrays(offsets, _json_values(array.flatten(), path))
    return _join("[", pc.binary_join(items, _literal(",")), "]")


def _json_values(array: Any, path: str) -> Any:
    array = _decoded(array)
    kind = array.type
    if _types.is_map(kind):
        text = _json_lists(pa.ListArray.from_arrays(array.offsets, array.values), path)
    elif _types.is_struct(kind):
        names = [field.name for field in kind]
        text = _json_objects(names, array.flatten(), f"{path}.") if names else _literal("{}")
    elif _types.is_nested(kind) and not _types.is_union(kind):
        text = _json_lists(array, path)
    else:
        text = _spell(array, "JSON", path)
        if is_text(kind) or _is_moment(kind):
            text = _json_strings(text)
        elif _types.is_floating(kind) and any_match(text, "nan|inf"):
            raise output.cannot_hold("JSON", path, "NaN or infinity")
    return pc.if_else(array.is_valid(), text, _literal("null"))


def write_json(table: Table | output.Batches, file: BinaryIO, call: Call) -> None:
    """An object a line. A .json file has them in one array."""
    arrow = output.as_arrow(table)
    output.require_columns("JSON", len(arrow.schema))
    is_array, opening = call.format == "json", "["
    with _compressed(file, call) as sink:
        for columns in _batches(arrow):
            rows = _json_objects(arrow.schema.names, columns, "")
            if not is_array:
                _write_rows(sink, _join(rows, "\n"))
            elif len(rows):
                sink.write(f"{opening}\n{rows[0].as_py()}".encode())
                _write_rows(sink, _join(",\n", rows[1:]))
                opening = ","
        if is_array:
            sink.write(b"\n]\n" if arrow.num_rows else b"[]\n")
