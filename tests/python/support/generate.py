"""Seeded random Arrow tables of every type, nested, with nulls, and sliced at every level."""

import decimal
import random

import numpy as np
import pyarrow as pa

_INTEGERS = [pa.int8(), pa.int16(), pa.int32(), pa.int64()]
_INTEGERS += [pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64()]
_FLOATS = [pa.float16(), pa.float32(), pa.float64()]
_TEXTS = [pa.string(), pa.large_string(), pa.string_view()]
_BINARIES = [pa.binary(), pa.large_binary(), pa.binary_view()]
_TIMES = [pa.date32(), pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.duration("ms")]
_TIMES += [pa.timestamp("s"), pa.timestamp("us", "UTC"), pa.duration("us")]
_DECIMALS = [pa.decimal32(7, 2), pa.decimal64(15, -2), pa.decimal128(30, 9), pa.decimal256(70, 5)]
_OTHERS = [
    pa.null(),
    pa.bool_(),
    pa.date64(),
    pa.month_day_nano_interval(),
    pa.binary(3),
    pa.uuid(),
]
LEAVES = _INTEGERS + _FLOATS + _TEXTS + _BINARIES + _TIMES + _DECIMALS + _OTHERS

_LISTS = [pa.list_, pa.large_list, pa.list_view, pa.large_list_view]
NESTINGS = [*_LISTS, "fixed_list", "struct", "map", "sparse", "dense", "dictionary", "run_end"]
_WORDS = ["", "a", "héllo", "天地", "twelve bytes", "thirteen byte", "🚀" * 9, "x" * 70]


def random_type(rng, depth=3, nesting=None):
    if nesting is None and (depth == 0 or rng.random() < 0.35):
        return rng.choice(LEAVES)
    nesting = nesting or rng.choice(NESTINGS)

    def child():
        return random_type(rng, depth - 1)

    def fields(least):
        return [pa.field(f"f{i}", child()) for i in range(rng.randint(least, 3))]

    if nesting == "fixed_list":
        return pa.list_(child(), rng.choice([0, 1, 3]))
    if nesting == "struct":
        return pa.struct(fields(0))
    if nesting == "map":
        return pa.map_(rng.choice([pa.string(), pa.int32()]), child())
    if nesting in ("sparse", "dense"):
        members = fields(1)
        return pa.union(members, nesting, rng.sample(range(128), len(members)))
    if nesting == "dictionary":
        values = child()
        values = pa.string() if pa.types.is_dictionary(values) else values
        return pa.dictionary(rng.choice(_INTEGERS), values)
    if nesting == "run_end":
        return pa.run_end_encoded(rng.choice(_INTEGERS[1:4]), rng.choice(LEAVES))
    return nesting(child())


def _leaf_value(rng, kind):
    if kind in _INTEGERS:
        limits = np.iinfo(kind.to_pandas_dtype())
        return rng.randint(limits.min, limits.max)
    if kind in _FLOATS:
        return kind.to_pandas_dtype()(rng.choice([0.0, -1.5, np.inf, rng.uniform(-99, 99)]))
    if kind in _TEXTS:
        return rng.choice(_WORDS) + rng.choice(["", str(rng.randrange(1000))])
    if kind in _BINARIES:
        return rng.randbytes(rng.choice([0, 1, 12, 13, 40]))
    if kind in _TIMES:
        return rng.randrange(86400)
    if kind in _DECIMALS:
        bound = 10**kind.precision
        return decimal.Decimal(f"{rng.randrange(1 - bound, bound)}e{-kind.scale}")
    if kind == pa.bool_():
        return rng.random() < 0.5
    if kind == pa.date64():
        return rng.randrange(9999) * 86_400_000
    if kind == pa.month_day_nano_interval():
        return (rng.randint(-9, 9), rng.randint(-99, 99), rng.getrandbits(50))
    return None if kind == pa.null() else rng.randbytes(getattr(kind, "byte_width", 16))


def _buffer(values, dtype):
    return pa.py_buffer(np.array(values, dtype))


def _union(rng, kind, length):
    picks = [rng.randrange(kind.num_fields) for _ in range(length)]
    buffers = [None, _buffer([kind.type_codes[pick] for pick in picks], np.int8)]
    sizes = [length] * kind.num_fields
    if kind.mode == "dense":
        sizes, offsets = [0] * kind.num_fields, []
        for pick in picks:
            offsets.append(sizes[pick] + rng.randrange(2))
            sizes[pick] = offsets[-1] + 1
        buffers.append(_buffer(offsets, np.int32))
    children = [random_array(rng, f.type, size) for f, size in zip(kind, sizes, strict=True)]
    return pa.Array.from_buffers(kind, length, buffers, children=children)


def _run_end(rng, kind, length):
    ends = sorted({*(rng.randint(1, length) for _ in range(length // 3)), length} - {0})
    values = random_array(rng, kind.value_type, len(ends))
    return pa.RunEndEncodedArray.from_arrays(pa.array(ends, kind.run_end_type), values, kind)


def _list_parts(rng, kind, length):
    is_large = pa.types.is_large_list(kind) or pa.types.is_large_list_view(kind)
    width = np.int64 if is_large else np.int32
    sizes = [rng.choice([0, 1, 2, 4]) for _ in range(length)]
    if pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind):
        total = length + 4
        offsets = [rng.randint(0, total - size) for size in sizes]
        buffers = [_buffer(offsets, width), _buffer(sizes, width)]
    else:
        offsets = np.cumsum([rng.randrange(3), *sizes])
        total = int(offsets[-1]) + rng.randrange(3)
        buffers = [_buffer(offsets, width)]
    if not pa.types.is_map(kind):
        return buffers, [random_array(rng, kind.value_type, total)]
    keys = pa.array([_leaf_value(rng, kind.key_type) for _ in range(total)], kind.key_type)
    pair = [keys, random_array(rng, kind.item_type, total)]
    return buffers, [pa.StructArray.from_arrays(pair, fields=[kind.key_field, kind.item_field])]


def _whole_array(rng, kind, length):
    if pa.types.is_union(kind):
        return _union(rng, kind, length)
    if pa.types.is_run_end_encoded(kind):
        return _run_end(rng, kind, length)
    null_share = rng.choice([0, 0, 0.1, 0.5, 1])
    valid = [rng.random() >= null_share for _ in range(length)]
    if kind in LEAVES:
        return pa.array([_leaf_value(rng, kind) if v else None for v in valid], kind)
    if pa.types.is_dictionary(kind):
        values = random_array(rng, kind.value_type, rng.randint(1, 9))
        indices = [rng.randrange(len(values)) if v else None for v in valid]
        return pa.DictionaryArray.from_arrays(pa.array(indices, kind.index_type), values)
    if pa.types.is_struct(kind):
        buffers, children = [], [random_array(rng, field.type, length) for field in kind]
    elif pa.types.is_fixed_size_list(kind):
        buffers, children = [], [random_array(rng, kind.value_type, length * kind.list_size)]
    else:
        buffers, children = _list_parts(rng, kind, length)
    bitmap = pa.py_buffer(np.packbits(np.array(valid, bool), bitorder="little"))
    buffers = [bitmap if null_share else None, *buffers]
    return pa.Array.from_buffers(kind, length, buffers, children=children)


def random_array(rng, kind, length):
    """Often a slice of a longer array."""
    before, after = rng.choice([0, 0, 1, 3, 8, 13]), rng.choice([0, 2])
    return _whole_array(rng, kind, before + length + after).slice(before, length)


def random_table(seed, kinds=None, max_chunks=3):
    rng = random.Random(seed)
    kinds = kinds or [random_type(rng) for _ in range(rng.randint(1, 4))]
    fields = [
        pa.field(f"c{i}", kind, metadata=rng.choice([None, {"unit": "m", "raw": b"\0\xff"}]))
        for i, kind in enumerate(kinds)
    ]
    schema = pa.schema(fields, metadata=rng.choice([None, {"seed": str(seed)}]))
    lengths = [rng.choice([0, 1, 7, 8, 33, 67]) for _ in range(rng.randint(1, max_chunks))]
    batches = [
        pa.RecordBatch.from_arrays([random_array(rng, kind, n) for kind in kinds], schema=schema)
        for n in lengths
    ]
    return pa.Table.from_batches(batches, schema)


def _nested_values(array):
    kind, rows = array.type, range(array.offset, array.offset + len(array))
    if pa.types.is_struct(kind):
        fields = [_array_values(array.field(i)) for i in range(kind.num_fields)]
        return [tuple(field[row] for field in fields) for row in range(len(array))]
    items = _array_values(array.values)
    if pa.types.is_fixed_size_list(kind):
        return [items[row * kind.list_size :][: kind.list_size] for row in rows]
    is_large = pa.types.is_large_list(kind) or pa.types.is_large_list_view(kind)
    width = np.int64 if is_large else np.int32
    starts, *sizes = (np.frombuffer(b, width) for b in array.buffers()[1 : kind.num_buffers])
    return [items[starts[i] : starts[i] + sizes[0][i] if sizes else starts[i + 1]] for i in rows]


def _array_values(array):
    kind, rows = array.type, range(array.offset, array.offset + len(array))
    if not len(array):
        return []
    if pa.types.is_dictionary(kind):
        values = _array_values(array.dictionary)
        return [None if index is None else values[index] for index in array.indices.to_pylist()]
    if pa.types.is_run_end_encoded(kind):
        values = _array_values(array.values)
        return [values[run] for run in np.searchsorted(array.run_ends, rows, "right")]
    if pa.types.is_union(kind):
        members = {code: _array_values(array.field(i)) for i, code in enumerate(kind.type_codes)}
        codes, places = np.frombuffer(array.buffers()[1], np.int8)[rows], range(len(array))
        if kind.mode == "dense":
            places = np.frombuffer(array.buffers()[2], np.int32)[rows]
        return [members[code][place] for code, place in zip(codes, places, strict=True)]
    if not pa.types.is_nested(kind):
        return array.to_pylist()
    valid = array.is_valid().to_pylist()
    return [v if ok else None for v, ok in zip(_nested_values(array), valid, strict=True)]


def values_of(table):
    """Each column as plain values. pyarrow's own `to_pylist` aborts on some nested dictionaries."""
    return [
        [v for chunk in column.chunks for v in _array_values(chunk)] for column in table.columns
    ]
