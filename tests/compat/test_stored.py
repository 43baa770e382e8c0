"""What the released version stored opens whole."""

import numpy as np
import pytest
import stored

import barge


@pytest.mark.parametrize(("writer", "reader"), [("old", "new"), ("new", "old")])
def test_files_packed_tables_and_pickles(version, tmp_path, writer, reader):
    version(writer).call(stored.write, tmp_path)
    version(reader).call(stored.read, tmp_path)


def test_the_released_version_opens_nested_data_as_a_tensor_set(old, daemons, tmp_path):
    weights = np.arange(3.0)
    data = {"model": {"w": weights, "tied": weights}, "step": 40, "ids": [np.arange(3)]}
    a, b = daemons("old", "old")
    for _ in range(2):
        a.connect().send(data, "nested", to=b.name).wait()
    barge.save(data, tmp_path / "nested.barge")
    old.call(stored.open_nested, tmp_path / "nested.barge", b.socket)
    assert b.connect().recv("nested").to_tree()["step"] == 40


@pytest.mark.parametrize("receiver", ["old", "new"])
def test_the_released_version_reads_tied_columns(old, daemons, tmp_path, receiver):
    weights = np.arange(1 << 14)
    a, b = daemons("new", receiver, validate="full")
    for _ in range(2):
        a.connect().send({"a": weights, "bias": np.ones(3), "b": weights}, "tied", b.name).wait()
    client = b.connect()
    assert client.list("tied")[0]["bytes"] == weights.nbytes + 256
    barge.save(client.get("tied"), tmp_path / "tied.barge")
    old.call(stored.open_tied, tmp_path / "tied.barge", b.socket, receiver)
    stored.write_one_tied_column(client.recv("tied"))


def test_saved_tables_survive_an_upgrade(old, new, daemons):
    (daemon,) = daemons("old", host_memory="12M")
    old.call(stored.send, daemon.socket)
    before = daemon.connect().list()
    daemon.program = new.program("barged")
    daemon.restart()
    client = daemon.connect()
    for was, now in zip(before, client.list(), strict=True):
        assert {key: now[key] for key in was} == was | {"place": "disk"}
    for name, sample in stored.samples().items():
        for number in 1, 2:
            table = client.recv(name, device="cpu")
            assert table.version == number
            stored.assert_whole(table, sample)
    del table
    daemon.await_empty()
