"""Tables through Dask's serializers."""

from types import SimpleNamespace

import pyarrow as pa
import pytest
from distributed.protocol import dumps, loads, to_serialize

import barge
import barge.dask
from support import assert_same

# What Dask's UCX connections ask for.
SERIALIZERS = ("cuda", "dask", "pickle", "error")
TRIPS = pa.table({"id": [1, None, 3], "city": ["Oslo", "", None]}, metadata={"day": "Monday"})


def is_on_gpu(frame):
    return hasattr(frame, "__cuda_array_interface__")


def received(frame):
    """A GPU frame arrives in a new buffer that, like RMM's, has no other protocol."""
    if not is_on_gpu(frame):
        return memoryview(bytes(frame))
    buffer = barge.pack({"bytes": frame})["bytes"]
    return SimpleNamespace(__cuda_array_interface__=buffer.__cuda_array_interface__, owner=buffer)


def carry(table):
    """The table at the other end, and the sizes of the frames that were in GPU memory."""
    frames = dumps({"table": to_serialize(table)}, SERIALIZERS, on_error="raise")
    message = loads(list(map(received, frames)), deserializers=SERIALIZERS)
    return message["table"], [frame.nbytes for frame in frames if is_on_gpu(frame)]


@pytest.mark.parametrize("source", [TRIPS, TRIPS[:0], pa.table({})], ids=["3", "0", "no columns"])
def test_only_a_gpu_table_travels_in_gpu_memory(device, source):
    table = barge.pack(source, device=device)
    arrived, sizes = carry(table)
    assert sizes == ([table.nbytes] if device == "cuda:0" else [])
    assert arrived.device == device
    assert_same(arrived, source)


def test_a_read_only_table_stays_on_the_gpu(tx, name, gpu):
    tx.send(TRIPS, name, device=gpu).wait()
    arrived, sizes = carry(tx.get(name))
    assert (arrived.device, sizes) == (gpu, [arrived.nbytes])
    assert_same(arrived, TRIPS)
