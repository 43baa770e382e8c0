"""A pytest plugin that runs Dask's own tests with the shuffle method "barge": make test-dask-suite.

Those tests compute with Dask's local schedulers. A graph that has a Barge shuffle goes to a cluster
instead, which has two daemons. `--one-in N` keeps a fixed sample of the cases.
"""

import logging
import tempfile
import zlib
from pathlib import Path

import dask
import dask.conftest
import distributed
import pytest
from dask.conftest import xfail  # noqa: F401

import barge.dask

_FAILURES = Path(__file__).resolve().parents[1] / "engines/dask-suite-failures.txt"


def pytest_addoption(parser):
    parser.addoption("--one-in", type=int, default=1)


def _name(item):
    """Such as dask_expr/tests/test_merge.py::test_merge[left], wherever Dask is installed."""
    return f"{item.path.as_posix().rpartition('dask/dataframe/')[2]}::{item.name}"


def _known_failures():
    """The reason for each. It is the comment above, and a name with no [] stands for every case."""
    reasons = {}
    for line in filter(None, _FAILURES.read_text().splitlines()):
        if line.startswith("#"):
            reason = line.lstrip("# ")
        else:
            reasons[line] = reason
    return reasons


def pytest_collection_modifyitems(config, items):
    dask.conftest.pytest_collection_modifyitems(config, items)
    one_in, reasons = config.getoption("one_in"), _known_failures()
    items[:] = [item for item in items if zlib.crc32(_name(item).encode()) % one_in == 0]
    for item in items:
        if reason := reasons.get(_name(item)) or reasons.get(_name(item).partition("[")[0]):
            item.add_marker(pytest.mark.xfail(reason=reason))
        if item.get_closest_marker("gpu") or item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.skip(reason="Dask does not run it by default either"))


@pytest.fixture(scope="session")
def barge_cluster():
    with (
        tempfile.TemporaryDirectory() as folder,
        distributed.Client(
            n_workers=2,
            threads_per_worker=1,
            processes=False,
            protocol="tcp://",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=folder,
            memory_limit=0,
            silence_logs=logging.CRITICAL,
            set_as_default=False,
        ) as client,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("BARGE_SOCKET", f"{folder}/absent.sock")
        with barge.dask.daemons(client, node=lambda worker: worker.name, spill_dir=None):
            yield client


@pytest.fixture(autouse=True)
def with_barge(barge_cluster, monkeypatch, record_property):
    def get(graph, keys, **options):
        tasks = graph.__dask_graph__() if hasattr(graph, "__dask_graph__") else graph
        if not any("bargebarrier" in str(key) for key in tasks):
            return dask.local.get_sync(tasks, keys)
        record_property("used", "barge")
        # Some tests forbid this, to keep plans out of tasks. But a cluster is sent the plan.
        with dask.config.set({"dask-expr-no-serialize": False}):
            return barge_cluster.get(graph, keys)

    for name in list(dask.base.named_schedulers):
        monkeypatch.setitem(dask.base.named_schedulers, name, get)
    with dask.config.set({"dataframe.shuffle.method": "barge", "scheduler": get}):
        yield


@pytest.fixture
def shuffle_method():
    """Dask's gives "disk" and "tasks"."""
    return "barge"


def pytest_terminal_summary(terminalreporter):
    passed = terminalreporter.stats.get("passed", [])
    used = sum(("used", "barge") in report.user_properties for report in passed)
    terminalreporter.write_line(f"{used} of the cases that passed moved rows through Barge")
