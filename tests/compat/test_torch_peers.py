"""A `barge.torch` producer and its data set may be of different versions, as may their daemons."""

from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import pytest

import barge


def produce(socket, node):
    from barge.streams import Producer

    with Producer(barge.connect(socket), "batches", node, prefetch=2) as producer:
        for step in range(10):
            producer.put({"step": np.array([step])})


def consume(socket):
    print([batch["step"].item() for batch in barge.torch.TableDataset("batches", socket=socket)])


@pytest.mark.parametrize(("producer", "consumer"), [("old", "new"), ("new", "old")])
@pytest.mark.parametrize("second", ["new", "old"])
def test_batches_arrive(version, daemons, producer, consumer, second):
    if not find_spec("torch"):
        pytest.skip("torch is not installed")
    a, b = daemons("new" if second == "old" else "old", second)
    with ThreadPoolExecutor() as pool:
        produced = pool.submit(version(producer).call, produce, a.socket, b.name)
        assert version(consumer).call(consume, b.socket) == f"{list(range(10))}\n"
        produced.result()
