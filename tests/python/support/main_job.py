"""The table of the main job: a GPU slice that one daemon packs and another hands out."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from support import data_file

SOURCES = ["parquet", "generated"]
START, LENGTH = 3, 7000


def main_job_table(source: str) -> pa.Table:
    """A public Parquet file, or a table with the same kinds of column for where that is absent."""
    if source == "parquet":
        return pq.read_table(data_file("parquet/alltypes_tiny_pages.parquet")).combine_chunks()
    rows = np.arange(7300)
    return pa.table(
        {
            "flag": pa.array(rows % 3 == 0, mask=rows % 11 == 0),
            **{f"int{bits}": rows.astype(f"int{bits}") for bits in (8, 16, 32, 64)},
            "float32": rows.astype("float32") / 4,
            "float64": pa.array(rows / 8, mask=rows % 7 == 0),
            "time": pa.array(rows * 10**9, pa.timestamp("ns")),
            "text": [None if row % 13 == 0 else str(row) * (row % 5) for row in rows],
        }
    )
