"""How many requests a put makes, counted on the client's socket."""

import contextlib
import socket
import struct
import threading

import numpy as np
import pytest

import barge
from support.shuffle_jobs import NUMBERS

RESERVE, MAP_SLAB, PREPARE, PUT = 4, 10, 67, 68


def _forward(source, sink, seen):
    with contextlib.suppress(OSError):
        while (message := socket.recv_fds(source, 1 << 16, 8))[0]:
            data, descriptors = message[:2]
            seen += data
            socket.send_fds(sink, [data], descriptors)
            for descriptor in descriptors:
                socket.close(descriptor)
    sink.shutdown(socket.SHUT_WR)


@contextlib.contextmanager
def watched_client(daemon):
    """A client, and the bytes that it has written to the daemon so far."""
    path, written = daemon.socket + ".relay", bytearray()

    def relay():
        with listener.accept()[0] as near, socket.socket(socket.AF_UNIX) as far:
            far.connect(daemon.socket)
            replies = threading.Thread(target=_forward, args=(far, near, bytearray()))
            replies.start()
            _forward(near, far, written)
            replies.join()

    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        threading.Thread(target=relay, daemon=True).start()
        with barge.connect(path, 20) as client:
            yield client, written


def frame_types(data):
    at = 0
    while at < len(data):
        size, kind = struct.unpack_from("<IH", data, at)
        yield kind
        at += 16 + size


@pytest.mark.parametrize("count", [1, 5])
def test_a_put_takes_three_requests_for_any_number_of_nodes(site, count):
    nodes = site.linked(count)
    keys = np.arange(count)
    with watched_client(nodes[0]) as (client, written):
        shuffle = client.shuffle("job", NUMBERS, partitions=count, maps=1)
        with shuffle.writer(0) as writer:
            start = len(written)
            writer.put({"key": keys, "serial": keys}, partition_ids=keys)
            requests = list(frame_types(bytes(written[start:])))
        # A client maps each slab once, and here all blocks lie in one.
        assert requests == [PREPARE, RESERVE, MAP_SLAB, PUT]
        assert [node.stats()["shuffle_pieces"] for node in nodes] == [1] * count
        assert [np.from_dlpack(shuffle.read(key)["key"]).tolist() for key in range(count)] == [
            [key] for key in range(count)
        ]
