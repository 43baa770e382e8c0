"""What every Python test has: daemons of its own, an id that says what `cuda:0` was, and the
option `--gpu-only`, with which `make gpu-check` runs the tests that use a GPU.

`support` is imported late, because it needs the built package and tests/install runs without one.
"""

import os

import pytest


def pytest_addoption(parser):
    parser.addoption("--gpu-only", action="store_true", help="only the tests that use cuda:0")


def cuda_id():
    from support import HAS_GPU

    if HAS_GPU:
        return "cuda-gpu"
    return "cuda-simulator" if os.environ.get("CUDA_SIM") else "cuda-absent"


def is_cuda(parameter):
    return isinstance(parameter, str) and parameter == "cuda:0"


def uses_gpu(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return any(map(is_cuda, parameters))


def pytest_make_parametrize_id(val):
    return cuda_id() if is_cuda(val) else None


@pytest.fixture(autouse=True)
def _cuda():
    """Carries the parameter "cuda:0" for tests that use a GPU without having such a parameter."""


def pytest_generate_tests(metafunc):
    if metafunc.definition.path.parent.name == "gpu" or "gpu" in metafunc.fixturenames:
        metafunc.parametrize("_cuda", ["cuda:0"])


@pytest.fixture
def site(request):
    """Daemons of the test's own. They see the GPUs only if the test uses one."""
    from support.service import Site

    with Site(sees_gpus=uses_gpu(request.node)) as made:
        yield made
        made.print_logs()  # pytest shows them if the test has failed


def pytest_collection_modifyitems(config, items):
    if config.getoption("--gpu-only"):
        items[:] = filter(uses_gpu, items)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """A GPU machine need not have every package that the whole suite imports."""
    report = yield
    cause = report.longreprtext.splitlines()[-1] if report.failed else ""
    if collector.config.getoption("--gpu-only") and "ModuleNotFoundError" in cause:
        report.outcome, report.longrepr = "skipped", (str(collector.path), 0, cause[1:].strip())
    return report
