"""A join and a group-by of TPC-H's lineitem and orders, through barge.dask and through DuckDB."""

import subprocess
import sys
from pathlib import Path

import dask.dataframe as dd
import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import barge

_LINEITEM = ["l_orderkey", "l_quantity", "l_extendedprice", "l_shipmode", "l_shipdate"]
_ORDERS = ["o_orderkey", "o_custkey", "o_orderpriority", "o_orderdate"]
_GROUPS = ["o_custkey", "o_orderpriority", "l_shipmode"]
_QUERY = """
    SELECT o_custkey, o_orderpriority, l_shipmode, count(*) AS items, sum(l_quantity) AS quantity,
        sum(l_extendedprice) AS price, max(l_shipdate) AS shipped, min(o_orderdate) AS ordered
    FROM '{0}/lineitem/*.parquet' JOIN '{0}/orders/*.parquet' ON l_orderkey = o_orderkey
    GROUP BY ALL
"""


def generate(folder, scale, parts):
    program = Path(sys.executable).with_name("tpchgen-cli")
    options = [f"--scale-factor={scale}", f"--parts={parts}", f"--output-dir={folder}"]
    subprocess.run([program, "parquet", "--tables=lineitem,orders", *options], check=True)


def read(folder):
    """lineitem and orders, a partition for each file, with exact decimals."""

    def table(name, columns):
        files = sorted(map(str, Path(folder, name).glob("*.parquet")))
        return dd.from_map(_read_file, files, wanted=columns)

    return table("lineitem", _LINEITEM), table("orders", _ORDERS)


def _read_file(path, wanted):
    """Dask cannot hold string views."""
    table = pq.read_table(path, columns=wanted)
    plain = [f.with_type(pa.string()) if f.type == pa.string_view() else f for f in table.schema]
    return table.cast(pa.schema(plain)).to_pandas(types_mapper=pd.ArrowDtype)


def join(lineitem, orders):
    return barge.dask.merge(lineitem, orders, left_on="l_orderkey", right_on="o_orderkey")


def group(joined):
    """Each partition is grouped alone, so a group that the shuffle had split would show twice."""
    return barge.dask.shuffle(joined, _GROUPS, ignore_index=True).map_partitions(_group_partition)


def _group_partition(frame):
    totals = [("l_orderkey", "count"), ("l_quantity", "sum"), ("l_extendedprice", "sum")]
    dates = [("l_shipdate", "max"), ("o_orderdate", "min")]
    table = pa.Table.from_pandas(frame, preserve_index=False)
    grouped = table.group_by(_GROUPS, use_threads=False).aggregate(totals + dates)
    return grouped.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)


def assert_equals_duckdb(grouped, folder):
    expected = pa.table(duckdb.sql(_QUERY.format(folder)))
    actual = pa.Table.from_pandas(grouped, preserve_index=False)
    actual = actual.rename_columns(expected.column_names).cast(expected.schema)
    order = [(name, "ascending") for name in _GROUPS]
    assert expected.num_rows > 1000
    assert actual.sort_by(order).equals(expected.sort_by(order))
