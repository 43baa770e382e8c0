"""The releases of Dask and pandas that barge.dask is tested with. pyproject.toml has the same."""

import re

import dask
import distributed
import pandas

from barge.errors import Unsupported

TESTED = {
    dask: ("2025.4.1", "2026.12"),
    distributed: ("2025.4.1", "2026.12"),
    pandas: ("2.2.3", "3.2"),
}
"""The first that is, and the first that is not."""


def check() -> None:
    """barge.dask builds on private parts of Dask, and a change there could misplace rows."""
    for package, (first, end) in TESTED.items():
        if not _numbers(first) <= _numbers(package.__version__) < _numbers(end):
            name = package.__name__
            raise Unsupported(
                f"barge.dask is not tested with {name} {package.__version__}; "
                f"run: pip install '{name}>={first},<{end}'"
            )


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
