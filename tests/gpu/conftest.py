"""Fixtures of the GPU tests. Plain helpers are in gpu_support.py."""

import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import pytest


@pytest.fixture
def client() -> Iterator[Callable[..., Any]]:
    """client(function, ...) runs it in the one process that is the daemons' client."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()
