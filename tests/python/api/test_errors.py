"""What an error concerns, as attributes."""

import pickle

import numpy as np
import pytest

import barge
from support.service import MIB, numbered
from support.shuffle_jobs import NUMBERS


def failure(kind, call, *arguments, **options):
    """The attributes of the error that the call raises, after a round through pickle."""
    with pytest.raises(kind) as caught:
        call(*arguments, **options)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (type(error), str(error)) == (type(caught.value), str(caught.value))
    return error.node, error.name, error.partitions


@pytest.mark.parametrize(
    "kind", [barge.Error, barge.Timeout, barge.SystemFailure, barge.NoSuchColumn]
)
def test_every_class_takes_them(kind):
    assert (kind("why").node, kind("why").name, kind("why").partitions) == (None, None, None)
    error = pickle.loads(pickle.dumps(kind("why", node="a", name="t", partitions=[1])))
    assert (str(error), error.node, error.name, error.partitions) == ("why", "a", "t", [1])


@pytest.mark.parametrize("name", ["t", 'a "quoted" näme', "n" * 1024], ids=["short", "odd", "long"])
def test_tables(tx, rx, name):
    table, nobody = numbered(1, 8), "x" * 255
    assert failure(barge.Timeout, tx.recv, name, 0) == (None, name, None)
    assert failure(barge.Timeout, tx.get, name, 0, source=rx.name) == (rx.name, name, None)
    assert failure(barge.PeerUnavailable, tx.get, name, source=nobody) == (nobody, name, None)
    assert failure(barge.PeerUnavailable, tx.send, table, name, [rx.name, nobody]) == (
        nobody,
        name,
        None,
    )
    assert failure(barge.Error, tx.describe, name) == (None, name, None)


def test_errors_that_concern_no_table(tx, tmp_path):
    assert failure(barge.InvalidInput, tx.remove_peer, "nobody") == ("nobody", None, None)
    assert failure(barge.DaemonUnavailable, barge.connect, tmp_path / "absent") == (
        None,
        None,
        None,
    )


def test_the_node_is_the_one_that_failed(site):
    a, full, dead = site.linked(3, spill_dir="none")
    full.restart(host_memory="8M")
    dead.kill()
    tx, big = a.connect(), numbered(1, 12 * MIB)
    ticket = tx.send(numbered(1, 8), "t", [a.name, dead.name], timeout=0.2)
    assert failure(barge.PeerUnavailable, ticket.wait) == (dead.name, "t", None)
    assert failure(barge.NoSpace, tx.send(big, "t", full.name).wait) == (full.name, "t", None)
    assert failure(barge.NoSpace, full.connect().send, big, "t", a.name) == (full.name, "t", None)
    tx.send(big, "big").wait()
    assert failure(barge.NoSpace, full.connect().get, "big", source=a.name) == (
        full.name,
        "big",
        None,
    )


@pytest.mark.parametrize("pattern", ["ab", "aab" * 2000 + "b"], ids=["regular", "irregular"])
def test_a_shuffle_gives_every_partition_that_is_lost(site, pattern):
    a, b = site.linked(2)
    count = 10_000
    shuffle = a.connect().shuffle(
        "job", NUMBERS, "key", partitions=count, maps=1, owners=list(pattern)
    )
    assert failure(barge.Timeout, shuffle.read, 0, 0) == (None, "job", [0])
    b.kill()
    lost = [p for p in range(count) if shuffle.owner(p) == b.name]
    assert failure(barge.DataLost, shuffle.read, lost[-1], 0.2) == (b.name, "job", lost)
    writer = shuffle.writer(0, timeout=0.2)
    writer.put({"key": np.arange(1), "serial": np.arange(1)}, partition_ids=np.array(lost[:1]))
    assert failure(barge.DataLost, writer.commit) == (b.name, "job", lost)
