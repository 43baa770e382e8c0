"""The pool behind tables that are made without a daemon."""

import subprocess
import sys

import pytest

import barge

PROGRAM = """
import mmap, numpy, barge

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE

barge.pack({"x": numpy.zeros(64 << 20, "u1")}).release()
before = resident()
barge.set_pool_limit(0)
print(before - resident())
"""


def test_a_lower_limit_gives_memory_back():
    assert int(subprocess.check_output([sys.executable, "-c", PROGRAM])) > 60 << 20


@pytest.mark.parametrize("size", [-1, 2**64, "1G", None])
def test_a_limit_is_a_number_of_bytes(size):
    with pytest.raises(barge.InvalidInput, match="number of bytes"):
        barge.set_pool_limit(size)
