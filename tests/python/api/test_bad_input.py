"""Bad input gets an error that names the cause, and everything carries on."""

import contextlib
import math
import random
import socket

import numpy as np
import pyarrow as pa
import pytest

import barge
from support import Edited, assert_same

GOOD = pa.table({"x": [1, 2, 3]})


def damaged(table, tensor_name, index, value, device):
    """A producer's table on `device`, in which one element of one buffer has been overwritten."""
    packed = barge.pack(table)
    np.from_dlpack(packed.tensors()[tensor_name])[index] = value
    data = barge.pack({"data": packed.data}, device=device)["data"]
    return barge.unpack(packed.manifest, data)


NESTED = pa.table({"trip": [{"stops": ["ab", "cd"]}, {"stops": ["ef"]}, {"stops": ["gh"]}]})
CODED = pa.table({"kind": pa.array(["a", "b", "a"]).dictionary_encode()})


@pytest.mark.parametrize("packer", ["client", "daemon"])
@pytest.mark.parametrize(
    ("tensor", "index", "value"),
    [
        ("trip.stops.offsets", 1, 4),
        ("trip.stops.offsets", 3, 99),
        ("trip.stops.offsets", 0, -1),
        ("trip.stops.item.offsets", 2, 1),
        ("trip.stops.item.offsets", 2, 2**31 - 1),
    ],
)
def test_bad_offsets_are_always_refused(ship, rx, name, device, packer, tensor, index, value):
    with pytest.raises(barge.InvalidInput, match=r"trip\.stops"):
        ship(Edited(damaged(NESTED, tensor, index, value, device)), pack=packer)
    assert rx.list(name) == []
    assert_same(ship(GOOD), GOOD)


@pytest.mark.parametrize(
    ("table", "tensor", "value", "column"),
    [
        (CODED, "kind.data", 2, "kind"),
        (CODED, "kind.data", -1, "kind"),
        (NESTED, "trip.stops.item.data", 0xFF, r"trip\.stops"),
    ],
)
def test_bad_content_is_refused_by_full_validation(tx, name, device, table, tensor, value, column):
    bad = damaged(table, tensor, 1, value, device)
    with pytest.raises(barge.InvalidInput, match=column):
        barge.unpack(bad.manifest, bad.data, validate="full")
    with pytest.raises(barge.InvalidInput, match=column):
        barge.pack(Edited(bad), validate="full")
    with pytest.raises(barge.InvalidInput, match=column):
        tx.send(Edited(bad), name, validate="full").wait()
    tx.send(bad, name).wait()
    with pytest.raises(barge.InvalidInput, match=column):
        tx.get(name, validate="full")


def test_a_damaged_string_is_not_read():
    words = pa.table({"w": ["ab", "cd"]})
    for tensor, value in (("w.offsets", 10**9), ("w.offsets", -5), ("w.data", 0xFF)):
        with pytest.raises(barge.InvalidInput, match='"w"'):
            list(damaged(words, tensor, 1, value, "cpu")["w"])


@pytest.mark.parametrize(
    ("field", "value"),
    [("length", -1), ("length", 2), ("offset", -1), ("offset", 2**63 - 1), ("n_buffers", 1)],
)
def test_malformed_arrow_structs(field, value):
    def edit(root):
        setattr(root.children[0].contents, field, value)

    with pytest.raises(barge.InvalidInput, match='"x"'):
        barge.pack(Edited(GOOD.to_batches()[0], edit))


def test_a_missing_buffer():
    def edit(root):
        root.children[0].contents.buffers[1] = None

    with pytest.raises(barge.InvalidInput, match='"x"'):
        barge.pack(Edited(GOOD.to_batches()[0], edit))


def test_a_stream_that_fails_sends_nothing(tx, name):
    def batches():
        yield GOOD.to_batches()[0]
        raise RuntimeError("the disk is on fire")

    with pytest.raises(barge.Error, match="on fire"):
        tx.send(pa.RecordBatchReader.from_batches(GOOD.schema, batches()), name)
    assert tx.list(name) == []


def test_damaged_manifests(device):
    packed = barge.pack(NESTED, device=device)
    manifest = packed.manifest
    for position in range(len(manifest)):
        flipped = bytearray(manifest)
        flipped[position] ^= 0x10
        for bad in (flipped, manifest[:position]):
            with pytest.raises(barge.InvalidInput):
                barge.unpack(bad, packed.data)
    with pytest.raises(barge.InvalidInput):
        barge.unpack(manifest, bytes(16))


def test_limits():
    def nested(depth):
        array = pa.array([1])
        for _ in range(depth):
            array = pa.ListArray.from_arrays([0, 1], array)
        return pa.table({"deep": array})

    assert_same(barge.pack(nested(60)), nested(60))
    with pytest.raises(barge.InvalidInput, match="64"):
        barge.pack(nested(70))
    with pytest.raises(barge.InvalidInput, match=r"100,?000"):
        barge.pack(dict.fromkeys(map(str, range(100_001)), np.zeros(1)))
    with pytest.raises(barge.InvalidInput, match="64 MiB"):
        barge.pack({"x": np.zeros(1)}, metadata={"huge": bytes(65 << 20)})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "NoneType"),
        (np.arange(3), "give it a name"),
        ({"x": 5j}, '"x".*complex'),
        ({"x": np.array(["a", 5], object)}, '"x": item 1'),
        ({"x": ["\ud800"]}, '"x": item 0.*surrogate'),
        ({"x": np.zeros(2, "i1,f8")}, '"x"'),
        ({"a\0b": ["a"]}, "NUL"),
    ],
)
def test_what_is_no_table(data, message):
    with pytest.raises(barge.InvalidInput, match=message):
        barge.pack(data)


@pytest.mark.parametrize(
    "options",
    [
        {"name": ""},
        {"name": "x" * 1025},
        {"name": "a\0b"},
        {"name": b"bytes"},
        {"to": []},
        {"to": 5},
        {"timeout": -1},
        {"timeout": math.nan},
        {"timeout": "soon"},
        {"keep": 0},
        {"keep": -1},
        {"device": "tpu"},
        {"pack": "nobody"},
        {"validate": "some"},
        {"metadata": {"step": 7}},
    ],
    ids=lambda options: repr(options)[:30],
)
def test_bad_send_arguments(tx, name, options):
    with pytest.raises(barge.InvalidInput):
        tx.send(GOOD, **{"name": name, **options})
    assert tx.list(name) == []


@pytest.mark.parametrize(
    "options",
    [
        {"columns": ["absent"]},
        {"columns": [5]},
        {"rows": (2, 1)},
        {"rows": (-1, 2)},
        {"rows": slice(0, 3, 2)},
        {"rows": 2},
        {"device": "cuda:x"},
    ],
    ids=repr,
)
def test_a_bad_recv_loses_nothing(tx, name, options):
    tx.send(GOOD, name).wait()
    with pytest.raises(barge.InvalidInput):
        tx.recv(name, **options)
    assert_same(tx.recv(name, timeout=10), GOOD)


def test_an_absent_gpu_is_an_error(tx, name):
    absent = f"cuda:{barge.gpu_count()}"
    tx.send(GOOD, name).wait()
    for call in (barge.pack, lambda data, device: tx.send(data, name, device=device)):
        with pytest.raises(barge.DeviceError):
            call(GOOD, device=absent)
    with pytest.raises(barge.DeviceError):
        tx.recv(name, device=absent)
    assert len(tx.list(name)) == 1


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ((["absent"], 4), {}),
        (([], 4), {}),
        ((["x"], 0), {}),
        ((["x"], 2**31), {}),
        ((["x"],), {}),
        ((["x"], 4), {"hash": "md5"}),
        ((None, 4), {"partition_ids": np.array([0, 4, 1])}),
        ((None, 4), {"partition_ids": np.array([0, 1])}),
        ((None, 4), {"splits": [1]}),
        ((), {"splits": [2, 1]}),
    ],
)
def test_bad_partitions(arguments, options):
    with pytest.raises(barge.InvalidInput):
        barge.partition(GOOD, *arguments, **options)


def test_junk_closes_only_its_own_connection(tx, name):
    tx.send(GOOD, name).wait()
    for junk in (b"GET / HTTP/1.1\r\n\r\n" * 9, b"\xff" * 999, random.Random(1).randbytes(999)):
        with socket.socket(socket.AF_UNIX) as stranger:
            stranger.settimeout(20)
            stranger.connect(tx.socket)
            stranger.sendall(junk)
            with contextlib.suppress(ConnectionResetError):
                while stranger.recv(4096):
                    pass
    assert_same(tx.get(name), GOOD)
