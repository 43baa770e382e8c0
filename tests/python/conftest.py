"""Fixtures of every Python test. Plain helpers are in the package `support`."""

import itertools
import os

import pytest

import barge
import support
from support import service

_names = itertools.count()

# Without a GPU, "cuda:0" is the simulator's, here and in every process that the tests start. The
# search path, which only those read, gives it to UCX as well.
if os.environ.get("CUDA_SIM") and not support.HAS_GPU:
    os.environ["BARGE_CUDA_DRIVER"] = os.environ["CUDA_SIM"]
    os.environ["LD_LIBRARY_PATH"] = support.libraries_first(os.path.dirname(os.environ["CUDA_SIM"]))


@pytest.fixture(scope="session")
def cluster():
    """Two daemons that all tests of a process share. A test that harms one starts its own."""
    with service.Site(sees_gpus=True) as site:
        yield site.linked(2, **support.SETTINGS)


@pytest.fixture
def tx(cluster):
    with cluster[0].connect() as client:
        yield client


@pytest.fixture
def rx(cluster):
    with cluster[1].connect() as client:
        yield client


@pytest.fixture
def name(tx, rx):
    """A name of the test's own, dropped on both daemons afterwards."""
    unique = f"table-{next(_names)}"
    yield unique
    tx.drop(unique)
    rx.drop(unique)


@pytest.fixture
def gpu():
    if not barge.gpu_count():
        pytest.skip("no GPU")
    return "cuda:0"


@pytest.fixture(params=["cpu", "test:0", "cuda:0"])
def device(request):
    """Each device in turn. The host faults if it reads the test device's memory."""
    return request.getfixturevalue("gpu") if request.param == "cuda:0" else request.param


@pytest.fixture
def ship(tx, rx, name):
    """ship(data, **send_options) gives the table as the other daemon's client receives it."""

    def send_and_receive(data, **options):
        tx.send(data, name, to=rx.name, timeout=30, **options).wait()
        return rx.recv(name, timeout=30)

    return send_and_receive


@pytest.fixture
def torch():
    return pytest.importorskip("torch")
