"""TPC-H for any engine: its tables as Parquet, the SQL of eight queries, and DuckDB's answers."""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

TEST_SCALE = float(os.environ.get("BARGE_TPCH_SCALE", "0.01"))
TABLES = ("customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier")
_CACHE = Path(__file__).resolve().parents[3] / ".deps/tpch"

SQL = {
    3: """
        SELECT l_orderkey, sum(l_extendedprice * (1 - l_discount)) AS revenue, o_orderdate,
            o_shippriority
        FROM customer, orders, lineitem
        WHERE c_mktsegment = 'BUILDING' AND c_custkey = o_custkey AND l_orderkey = o_orderkey
            AND o_orderdate < DATE '1995-03-15' AND l_shipdate > DATE '1995-03-15'
        GROUP BY l_orderkey, o_orderdate, o_shippriority
        ORDER BY revenue DESC, o_orderdate LIMIT 10
    """,
    5: """
        SELECT n_name, sum(l_extendedprice * (1 - l_discount)) AS revenue
        FROM customer, orders, lineitem, supplier, nation, region
        WHERE c_custkey = o_custkey AND l_orderkey = o_orderkey AND l_suppkey = s_suppkey
            AND c_nationkey = s_nationkey AND s_nationkey = n_nationkey
            AND n_regionkey = r_regionkey AND r_name = 'ASIA'
            AND o_orderdate >= DATE '1994-01-01' AND o_orderdate < DATE '1995-01-01'
        GROUP BY n_name ORDER BY revenue DESC
    """,
    7: """
        SELECT n1.n_name AS supp_nation, n2.n_name AS cust_nation, year(l_shipdate) AS l_year,
            sum(l_extendedprice * (1 - l_discount)) AS revenue
        FROM supplier, lineitem, orders, customer, nation n1, nation n2
        WHERE s_suppkey = l_suppkey AND o_orderkey = l_orderkey AND c_custkey = o_custkey
            AND s_nationkey = n1.n_nationkey AND c_nationkey = n2.n_nationkey
            AND (n1.n_name = 'FRANCE' AND n2.n_name = 'GERMANY'
                OR n1.n_name = 'GERMANY' AND n2.n_name = 'FRANCE')
            AND l_shipdate BETWEEN DATE '1995-01-01' AND DATE '1996-12-31'
        GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
    """,
    9: """
        SELECT n_name AS nation, year(o_orderdate) AS o_year,
            sum(l_extendedprice * (1 - l_discount) - ps_supplycost * l_quantity) AS sum_profit
        FROM part, lineitem, supplier, partsupp, orders, nation
        WHERE s_suppkey = l_suppkey AND ps_suppkey = l_suppkey AND ps_partkey = l_partkey
            AND p_partkey = l_partkey AND o_orderkey = l_orderkey AND s_nationkey = n_nationkey
            AND p_name LIKE '%green%'
        GROUP BY 1, 2 ORDER BY 1, 2 DESC
    """,
    10: """
        SELECT c_custkey, c_name, sum(l_extendedprice * (1 - l_discount)) AS revenue, c_acctbal,
            n_name, c_address, c_phone, c_comment
        FROM customer, orders, lineitem, nation
        WHERE c_custkey = o_custkey AND l_orderkey = o_orderkey AND c_nationkey = n_nationkey
            AND o_orderdate >= DATE '1993-10-01' AND o_orderdate < DATE '1994-01-01'
            AND l_returnflag = 'R'
        GROUP BY c_custkey, c_name, c_acctbal, c_phone, n_name, c_address, c_comment
        ORDER BY revenue DESC LIMIT 20
    """,
    13: """
        SELECT c_count, count(*) AS custdist
        FROM (
            SELECT c_custkey, count(o_orderkey) AS c_count
            FROM customer LEFT JOIN orders
                ON c_custkey = o_custkey AND o_comment NOT LIKE '%special%requests%'
            GROUP BY c_custkey
        ) AS c_orders
        GROUP BY c_count ORDER BY custdist DESC, c_count DESC
    """,
    18: """
        SELECT c_name, c_custkey, o_orderkey, o_orderdate, o_totalprice,
            sum(l_quantity) AS quantity
        FROM customer, orders, lineitem
        WHERE c_custkey = o_custkey AND o_orderkey = l_orderkey AND o_orderkey IN (
            SELECT l_orderkey FROM lineitem GROUP BY l_orderkey HAVING sum(l_quantity) > 300
        )
        GROUP BY c_name, c_custkey, o_orderkey, o_orderdate, o_totalprice
        ORDER BY o_totalprice DESC, o_orderdate LIMIT 100
    """,
    21: """
        SELECT s_name, count(*) AS numwait
        FROM supplier, lineitem l1, orders, nation
        WHERE s_suppkey = l1.l_suppkey AND o_orderkey = l1.l_orderkey AND o_orderstatus = 'F'
            AND l1.l_receiptdate > l1.l_commitdate
            AND s_nationkey = n_nationkey AND n_name = 'SAUDI ARABIA'
            AND EXISTS (
                SELECT * FROM lineitem l2
                WHERE l2.l_orderkey = l1.l_orderkey AND l2.l_suppkey <> l1.l_suppkey
            )
            AND NOT EXISTS (
                SELECT * FROM lineitem l3
                WHERE l3.l_orderkey = l1.l_orderkey AND l3.l_suppkey <> l1.l_suppkey
                    AND l3.l_receiptdate > l3.l_commitdate
            )
        GROUP BY s_name ORDER BY numwait DESC, s_name LIMIT 100
    """,
}


def tables(scale=TEST_SCALE, parts=8):
    """A cached folder with TABLE/*.parquet for each of TABLES, in at most `parts` files.

    Decimals are stored as doubles and dates as timestamps, the types that pandas computes with.
    """
    folder = _CACHE / f"scale-{scale:g}-parts-{parts}"
    _CACHE.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=_CACHE) as scratch:
                _generate(Path(scratch, "tables"), scale, parts)
                shutil.move(Path(scratch, "tables"), folder)
    return folder


def _generate(folder, scale, parts):
    program = Path(sys.executable).with_name("tpchgen-cli")
    options = [f"--scale-factor={scale}", f"--parts={parts}", f"--output-dir={folder}"]
    subprocess.run([program, "parquet", "--quiet", *options], check=True)
    for path in folder.glob("*/*.parquet"):
        table = pq.read_table(path)
        schema = pa.schema({field.name: _plain(field.type) for field in table.schema})
        pq.write_table(table.cast(schema), path)


def _plain(kind):
    if pa.types.is_decimal(kind):
        return pa.float64()
    return {pa.string_view(): pa.string(), pa.date32(): pa.timestamp("us")}.get(kind, kind)


def answer(query, folder):
    """DuckDB's answer, as an Arrow table."""
    with duckdb.connect() as database:
        for name in TABLES:
            database.read_parquet(f"{folder}/{name}/*.parquet").create_view(name)
        return pa.table(database.sql(SQL[query]))


def assert_same(actual, expected):
    """`actual` is an Arrow table or a pandas frame. Columns go by name, and rows in order.

    Sums of doubles depend on the order of adding, so they may differ in the tenth digit.
    """
    if not isinstance(actual, pa.Table):
        actual = pa.Table.from_pandas(actual, preserve_index=False)
    assert actual.num_rows == expected.num_rows > 0, (actual.num_rows, expected.num_rows)
    for name in expected.column_names:
        wanted = expected[name]
        found = actual[name].cast(wanted.type)
        if pa.types.is_floating(wanted.type):
            np.testing.assert_allclose(found.to_numpy(), wanted.to_numpy(), 1e-9, err_msg=name)
        else:
            assert found.to_pylist() == wanted.to_pylist(), name
