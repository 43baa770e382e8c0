"""Each kernel's registers, stack and spills, as the compiler reported them in this build.

With more than 64 registers, a multiprocessor holds too few threads to keep its memory busy. The
driver reserves the largest stack that has run, and at least 1 KiB, for every thread that the GPU
can hold.
"""

import os
import re
from pathlib import Path

import pytest

REGISTERS = 64
# Bytes of stack, and of spilled registers. A kernel that is not here may have neither.
WALKS_ROWS = {
    "bg_partition_hash": (256, 0),
    "bg_partition_count": (320, 256),
    "bg_partition_scatter": (320, 128),
    "bg_partition_hash_deep": (1344, 0),
    "bg_partition_count_deep": (1408, 256),
    "bg_partition_scatter_deep": (1408, 128),
}
FOR_FLAT_TABLES = [
    f"bg_partition_{step}_{build}" for step in ("count", "scatter") for build in ("flat", "leaves")
]
USAGE = re.compile(
    r"entry function '(\w+)' for 'sm_(?:80|90)'\n.*\n"
    r" +(\d+) bytes stack frame, (\d+) bytes spill stores.*\n.*Used (\d+) registers"
)


def test_kernels_keep_to_their_budgets():
    logs = Path(os.environ.get("BUILD", "build"), "kernels").glob("*.fatbin.log")
    found = [usage for log in logs for usage in USAGE.findall(log.read_text())]
    if not found:
        pytest.skip("this build has no kernels for Ampere or Hopper")
    assert {"bg_pack", *FOR_FLAT_TABLES, *WALKS_ROWS} <= {name for name, *_ in found}
    for name, stack, spills, registers in found:
        most_stack, most_spills = WALKS_ROWS.get(name, (0, 0))
        assert int(registers) <= REGISTERS, name
        assert int(stack) <= most_stack, name
        assert int(spills) <= most_spills, name
