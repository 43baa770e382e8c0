"""Every use of CUDA here is in a process of its own.

That lets a test choose the driver and the allocator, and shows that a table outlives its producer.
"""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec

import pytest

from support import HAS_GPU, libraries_first


def in_new_process(function, *arguments):
    """Returns what `function` returned, or raises what it raised, once its process has exited."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def use_gpu_or_simulator(monkeypatch):
    if HAS_GPU:
        return
    if not os.environ.get("CUDA_SIM"):
        pytest.skip("no GPU, and no CUDA simulator")
    monkeypatch.setenv("BARGE_CUDA_DRIVER", os.environ["CUDA_SIM"])
    monkeypatch.setenv("LD_LIBRARY_PATH", libraries_first(os.path.dirname(os.environ["CUDA_SIM"])))


def needs_gpu(*packages):
    missing = [name for name in packages if HAS_GPU and not find_spec(name)]
    reason = f"no {', '.join(missing)}" if missing else "no GPU"
    return pytest.mark.skipif(not HAS_GPU or bool(missing), reason=reason)
