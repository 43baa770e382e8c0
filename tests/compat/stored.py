"""Writes tables in each form that Barge stores. Either version of the package runs this."""

import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import scipy.sparse

import barge
from support import assert_same, generate


def samples():
    """Tables of every type, a large one, a tensor set and a sparse array, by name."""
    tables = {f"table{seed}": generate.random_table(seed) for seed in range(40)}
    return tables | {
        "large": pa.table({"id": range(1_000_000)}),
        "tensors": {"image": np.arange(24.0).reshape(2, 3, 4), "label": np.arange(5)},
        "sparse": scipy.sparse.csr_array(np.triu(np.arange(30.0).reshape(5, 6))),
    }


def assert_whole(table, sample):
    if isinstance(sample, pa.Table):
        assert_same(pa.table(table), sample)
    elif isinstance(sample, dict):
        assert list(table.column_names) == list(sample)
        assert all(np.array_equal(np.from_dlpack(table[name]), sample[name]) for name in sample)
    else:
        assert np.array_equal(table.to_scipy().toarray(), sample.toarray())


def write(folder):
    for name, sample in samples().items():
        stem, table = Path(folder, name), barge.pack(sample)
        barge.save(sample, stem.with_suffix(".barge"))
        stem.with_suffix(".manifest").write_bytes(table.manifest)
        stem.with_suffix(".data").write_bytes(bytes(table.data))
        for protocol in 4, 5:
            stem.with_suffix(f".pickle{protocol}").write_bytes(pickle.dumps(table, protocol))
    table = barge.pack({"city": ["Oslo", None], "fare": np.array([7.5, 12.0])})
    parts = [table["city"], table["fare"].data, barge.connect, barge.DataLost("gone")]
    Path(folder, "parts.pickle").write_bytes(pickle.dumps(parts))


def read(folder):
    for name, sample in samples().items():
        stem = Path(folder, name)
        assert_whole(barge.open(stem.with_suffix(".barge"), verify=True), sample)
        packed = (stem.with_suffix(suffix).read_bytes() for suffix in (".manifest", ".data"))
        assert_whole(barge.unpack(*packed), sample)
        for protocol in 4, 5:
            assert_whole(pickle.loads(stem.with_suffix(f".pickle{protocol}").read_bytes()), sample)
    column, tensor, connect, error = pickle.loads(Path(folder, "parts.pickle").read_bytes())
    assert (list(column), tensor.to_numpy().tolist()) == (["Oslo", None], [7.5, 12.0])
    assert (connect, type(error), str(error)) == (barge.connect, barge.DataLost, "gone")


def open_nested(path, socket):
    for table in barge.open(path, verify=True), barge.connect(socket).recv("nested"):
        assert table.kind == "tensor_set"
        assert_whole(table, {"model/w": np.arange(3.0), "ids/0": np.arange(3)})


def send(socket):
    client = barge.connect(socket)
    for name, sample in samples().items():
        client.send(sample, name).wait()
        client.send(sample, name, device="test:0").wait()


def write_one_tied_column(table):
    np.from_dlpack(table["a"])[:] = -1
    assert (np.from_dlpack(table["b"]) == np.arange(1 << 14)).all()


def open_tied(path, socket, daemon):
    client = barge.connect(socket)
    received = client.recv("tied", validate="full")
    for table in barge.open(path, validate="full"), client.get("tied"), received:
        assert table.column_names == ["a", "bias", "b"]
        assert all((np.from_dlpack(table[name]) == np.arange(1 << 14)).all() for name in "ab")
    if daemon == "new":
        write_one_tied_column(received)
