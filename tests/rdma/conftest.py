"""These tests run in the machine that `make test-rdma` emulates, and nowhere else."""

from collections.abc import Iterator

import pytest
from verbs import DEVICE

from support import service


@pytest.fixture
def site() -> Iterator[service.Site]:
    if not DEVICE.exists():
        pytest.skip("no Soft-RoCE device; run `make test-rdma`")
    with service.Site() as made:
        yield made
