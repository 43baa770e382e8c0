"""These tests run in the machine that `make test-rdma` emulates, and nowhere else."""

import pytest
from verbs import DEVICE


@pytest.fixture(autouse=True)
def soft_roce() -> None:
    if not DEVICE.exists():
        pytest.skip("no Soft-RoCE device; run `make test-rdma`")
