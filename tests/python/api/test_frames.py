"""Frames of polars, DuckDB and pandas go in and come out equal."""

import datetime
import decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pyarrow as pa

import barge
from support import assert_same


def polars_frame():
    return pl.DataFrame(
        {
            "int": [1, None, 3, 4],
            "text": ["short", None, "a string too long to be inline", ""],
            "bytes": [b"\0", b"x" * 40, None, b""],
            "category": pl.Series(["b", "a", None, "b"], dtype=pl.Categorical),
            "enum": pl.Series(["lo", "hi", "hi", None], dtype=pl.Enum(["lo", "hi"])),
            "list": [["a"], [], None, ["b" * 20, None]],
            "array": pl.Series([[1, 2], [3, 4], None, [7, 8]], dtype=pl.Array(pl.Int16, 2)),
            "struct": [{"x": 1, "y": "p"}, None, {"x": None, "y": "q" * 30}, {"x": 4, "y": None}],
            "when": [datetime.datetime(2024, 1, day, tzinfo=datetime.UTC) for day in range(1, 5)],
            "money": [decimal.Decimal("1.25"), None, decimal.Decimal("-3.50"), decimal.Decimal(0)],
            "wide": pl.Series([2**100, None, -1, 0], dtype=pl.Int128),
            "nothing": [None] * 4,
        }
    )


def test_polars(ship, device):
    frame = polars_frame()
    for sent in (frame, frame[1:3], pl.concat([frame, frame[2:]], rechunk=False), frame.clear()):
        polars.testing.assert_frame_equal(pl.DataFrame(ship(sent, device=device)), sent)


def test_polars_series_as_members():
    frame = polars_frame()
    table = barge.pack(frame.to_dict())
    polars.testing.assert_frame_equal(pl.DataFrame(table), frame)
    polars.testing.assert_series_equal(pl.Series(table["text"]), frame["text"])


QUERY = """
    select i, i::hugeint * 1000000000000000000000 as huge, (i / 7)::decimal(6, 2) as money,
           case when i % 3 = 0 then null else 'row ' || i end as text, [i, null] as list,
           array_value(i, i + 1) as pair, {'a': i, 'b': [i::varchar]} as struct,
           map {'k': i} as map, to_days(i::int) as span, ['lo', 'hi'][i % 2 + 1]::level as level,
           case when i % 2 = 0 then union_value(n := i)::union(n bigint, s varchar)
                else union_value(s := 'x')::union(n bigint, s varchar) end as either
    from range(5000) rows(i)
"""


def test_duckdb(ship, device):
    database = duckdb.connect()
    database.sql("create type level as enum ('lo', 'hi')")
    arrived = ship(database.sql(QUERY), device=device)
    expected = pa.table(database.sql(QUERY))
    assert_same(arrived, expected)
    assert database.from_arrow(arrived).fetchall() == database.from_arrow(expected).fetchall()


def test_pandas(ship, device):
    frame = pd.DataFrame(
        {
            "float": [1.5, np.nan, 3.0],
            "nullable": pd.array([1, None, 3], dtype="Int64"),
            "text": ["a", None, "ccc"],
            "category": pd.Categorical(["x", "y", "x"], ["y", "x", "unused"], ordered=True),
            "when": pd.date_range("2024-03-30", periods=3, tz="Europe/Paris"),
            "month": pd.period_range("2024-01", periods=3, freq="M"),
        },
        index=pd.Index([10, 20, 40], name="key"),
    )
    for sent in (frame, frame.iloc[1:]):
        pd.testing.assert_frame_equal(pa.table(ship(sent, device=device)).to_pandas(), sent)


def test_pandas_nullable_arrays_as_members():
    table = barge.pack({"n": pd.array([1, None]), "w": pd.array([None, "a"])})
    assert pa.table(table).to_pydict() == {"n": [1, None], "w": [None, "a"]}
