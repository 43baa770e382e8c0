"""barge.partition against polars' partition_by, on the host. polars may use every core."""

import statistics
import sys
import time

import numpy as np
import polars as pl
import pyarrow as pa

import barge

ROWS = (256 << 20) // 64
PARTITIONS = 256
ROUNDS = 7
TARGET = 3
NAME = "host hash partition 256 MiB into 256, from Python"


def seconds(call):
    start = time.perf_counter()
    result = call()
    elapsed = time.perf_counter() - start
    del result
    return elapsed


def verify(table, parts):
    ids = barge.hash_rows(table, "c0").to_numpy() % PARTITIONS
    assert [part.num_rows for part in parts] == np.bincount(ids, minlength=PARTITIONS).tolist()
    joined = pa.concat_tables(pa.table(part) for part in parts)
    assert joined.equals(table.take(np.argsort(ids, kind="stable")))


def main():
    rng = np.random.default_rng(0)
    table = pa.table({f"c{i}": rng.integers(-(2**63), 2**63, ROWS) for i in range(8)})
    frame = pl.from_arrow(table)

    def with_barge():
        return barge.partition(table, "c0", PARTITIONS)

    def with_polars():
        # Its own hash, in the narrowest type, which is what it groups fastest.
        keyed = frame.with_columns(part=(pl.col("c0").hash() % PARTITIONS).cast(pl.UInt8))
        return keyed.partition_by("part", include_key=False, maintain_order=False)

    verify(table, with_barge())
    assert sum(part.height for part in with_polars()) == ROWS
    rounds = [(seconds(with_barge), seconds(with_polars)) for _ in range(ROUNDS)]
    ours, theirs = (
        table.nbytes / statistics.median(each) / 1e9 for each in zip(*rounds, strict=True)
    )
    baseline = f"polars, {pl.thread_pool_size()} threads"
    print(
        f"{NAME:<56} {ours:9.2f} GB/s  {baseline:<20} {theirs:9.2f} GB/s  "
        f"ratio {ours / theirs:6.2f}  target >= {TARGET:.2f}  "
        + ("met" if ours >= TARGET * theirs else "MISSED")
    )


if len(sys.argv) == 1 or any(word in NAME for word in sys.argv[1:]):
    main()
