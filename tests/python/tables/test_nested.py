"""Dicts, lists and scalars around tensors, and loading them in place."""

import asyncio
import collections
import datetime as dt
import gc
import math

import numpy as np
import pyarrow as pa
import pytest

import barge
from support import eventually

SCALARS = [None, True, False, 0, -(2**63), 2**63, -(2**127), 1.5, math.inf, "", "é\0", b"\xff\0"]


def plain(tree):
    """Comparable by repr, which tells True from 1 and a tuple from a list."""
    if isinstance(tree, dict):
        return {key: plain(value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return type(tree)(map(plain, tree))
    if hasattr(tree, "tolist"):
        return "tensor", str(tree.dtype), tuple(tree.shape), tree.tolist()
    return tree


def assert_same_tree(found, expected):
    assert repr(plain(found)) == repr(plain(expected))


def model_in(torch, seed):
    torch.manual_seed(seed)
    nn = torch.nn
    layers = nn.Embedding(500, 16), nn.Conv2d(2, 3, 2), nn.BatchNorm1d(4), nn.Linear(16, 500)
    model = nn.Sequential(*layers).to(torch.bfloat16).to(memory_format=torch.channels_last)
    model[3].weight = model[0].weight
    return model


def test_a_tree_keeps_its_shape(ship, device):
    data = {
        "scalars": SCALARS,
        "keys": dict.fromkeys([None, 2, 0.5, "2", b"2", (1, ("a",)), 2**70], 1),
        "empty": [{}, [], (), np.zeros((0, 3))],
        "ids": [np.arange(3), np.arange(5, dtype="u1"), np.array(2.5)],
        "a/b": np.ones(1),
        "a": {"b": np.zeros(2), "\0": np.ones(2)},
        "names": ("x", None),
        "long": bytes(range(256)) * 40,
    }
    table = ship(data, device=device)
    assert (table.kind, table.device) == ("tensor_set", device)
    assert_same_tree(table.to_tree(np.asarray), data)
    assert isinstance(table.to_tree()["ids"][0], barge.Column)
    assert table["ids/1"].shape == (5,)
    assert_same_tree(barge.pack(table.to_tree()).to_tree(np.asarray), data)


@pytest.mark.parametrize("data", [{"step": 3}, {5: ["a"]}, [], (1, [2]), [np.ones(2), np.ones(2)]])
def test_any_container_may_be_the_root(ship, tmp_path, data):
    barge.save(ship(data), tmp_path / "t.barge")
    assert_same_tree(barge.open(tmp_path / "t.barge").to_tree(np.asarray), data)


def test_a_stream_gives_each_tree_its_own_scalars(tx, name):
    steps = [{"step": n, "w": [np.full(2, n)]} for n in range(3)]
    tx.send_stream(iter(steps), name).wait()
    assert_same_tree([table.to_tree(np.array) for table in tx.recv_stream(name)], steps)


def test_subclasses_and_arrow_arrays():
    pair = collections.namedtuple("pair", "a b")
    tree = barge.pack({np.int64(1): pair(bytearray(b"x"), pa.array([1, None]))}).to_tree(np.asarray)
    assert (list(tree), type(tree[1]), tree[1][0]) == ([1], tuple, b"x")
    assert pa.array(tree[1][1]).to_pylist() == [1, None]


def test_a_dict_of_columns_is_still_a_table():
    x = np.arange(2)
    data = {"x": x, "y": x, "city": ["Oslo", None]}
    table = barge.pack(data)
    assert (table.kind, table.column_names, table.metadata) == ("table", list(data), {})
    assert_same_tree(table.to_tree(np.asarray), data)


def test_only_the_same_view_is_tied():
    x = np.arange(10_000.0).reshape(100, 100)
    data = {"w": [x, x[:], x.T, x.view("i8"), x[:50], x[50:], x.T]}
    table = barge.pack(data)
    assert table.column_names == ["w/0", "w/2", "w/3", "w/4", "w/5"]
    tree = table.to_tree(np.from_dlpack)
    assert_same_tree(tree, data)
    assert tree["w"][0] is tree["w"][1]


WEIGHTS = np.arange(1 << 15, dtype="f4").reshape(256, 128)
STATE = {"embed": WEIGHTS, "bias": np.ones(3, "f4"), "head": WEIGHTS[:]}


def assert_is_state(table, names=tuple(STATE)):
    assert (table.kind, table.column_names, table.metadata) == ("tensor_set", list(names), {})
    for key in names:
        np.testing.assert_array_equal(table[key].to_numpy(), STATE[key])


def stored_size(client, name):
    return client.list(name)[0]["bytes"]


@pytest.mark.parametrize("packer", ["client", "daemon"])
def test_tied_weights_of_a_flat_dict_travel_once(tx, rx, name, device, packer):
    placed = barge.pack({"w": WEIGHTS, "b": STATE["bias"]}, device=device)
    state = {"embed": placed["w"], "bias": placed["b"], "head": placed["w"]}
    tx.send(state, name, to=rx.name, pack=packer, validate="full").wait()
    assert stored_size(rx, name) == WEIGHTS.nbytes + 256
    assert_is_state(rx.get(name))
    assert_is_state(rx.get(name, columns=["head"]), ["head"])
    assert_is_state(tx.get(name, source=rx.name, columns=["head", "embed"]), ["head", "embed"])
    mine = {key: np.zeros_like(value) for key, value in STATE.items()}
    assert_is_state(rx.recv(name, into=mine))
    assert_same_tree(mine, STATE)


@pytest.mark.parametrize("how", ["recv", "recv of columns", "get a copy", "copy", "unpack", "pack"])
def test_a_write_to_one_tied_column_changes_no_other(tx, name, how):
    tx.send(STATE, name).wait()
    table = {
        "recv": lambda: tx.recv(name),
        "recv of columns": lambda: tx.recv(name, columns=["head", "embed"]),
        "get a copy": lambda: tx.get(name, copy=True),
        "copy": lambda: tx.get(name).copy(),
        "unpack": lambda: barge.unpack(tx.get(name).manifest, bytearray(tx.get(name).data)),
        "pack": lambda: barge.pack(STATE),
    }[how]()
    np.from_dlpack(table["embed"])[:] = -1
    np.testing.assert_array_equal(table["head"].to_numpy(), WEIGHTS)


def test_ties_outlast_a_file(tx, name, tmp_path):
    tx.send(STATE, name).wait()
    barge.save(tx.recv(name, ack=True), tmp_path / "t.barge")
    assert_is_state(barge.open(tmp_path / "t.barge"))
    tx.send(barge.open(tmp_path / "t.barge"), f"{name}-again").wait()
    assert stored_size(tx, f"{name}-again") == WEIGHTS.nbytes + 256


def test_a_flat_dict_ties_only_the_same_values_in_the_same_order(tx, name):
    w = WEIGHTS
    data = {"w": w, "bits": w.view("i4"), "t": w.T, "t again": w.T, "back": w[::-1]}
    data |= {"top": w[:128], "bottom": w[128:], "copy": w.copy()}
    tx.send(data, name).wait()
    assert stored_size(tx, name) == 5 * w.nbytes
    table = tx.get(name)
    for key, value in data.items():
        np.testing.assert_array_equal(table[key].to_numpy(), value, strict=True)


def test_a_table_of_rows_has_no_ties(tx, name):
    tx.send({"a": WEIGHTS, "b": WEIGHTS}, name).wait()
    assert stored_size(tx, name) == 2 * WEIGHTS.nbytes


def test_a_selection_that_lacks_a_leaf_says_so():
    part = barge.pack({"m": [np.ones(1), np.ones(2)]}).copy(columns=["m/0"])
    with pytest.raises(barge.NoSuchColumn, match='"m/1"'):
        part.to_tree()
    with pytest.raises(barge.InvalidInput, match='"m/1" was not selected'):
        part.copy_into({"m": [np.ones(1), np.ones(2)]})


CYCLE = []
CYCLE.append(CYCLE)


@pytest.mark.parametrize(
    ("leaf", "words"),
    [
        (print, "builtin_function"),
        ({1}, "set"),
        ("\ud800", "surrogate"),
        ({frozenset(): 1}, "key"),
        (np.zeros(2, "i1,f8"), ""),
        (np.array([object()]), "item 0"),
        (CYCLE, "in itself"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_cannot_be_sent_is_refused_with_its_path(leaf, words):
    with pytest.raises(barge.InvalidInput, match=f'"optimizer/7/1.*{words}'):
        barge.pack({"optimizer": {7: [np.ones(1), leaf]}})


def test_a_list_of_dicts_becomes_columns():
    rows = [
        {"id": 1, "ok": True, "p": 0.5, "city": "Oslo", "mix": 1, "tags": ["a"], "raw": b"x"},
        {"id": 2, "ok": False, "p": 1.5, "city": None, "mix": 2.5, "tags": [], "late": 3},
    ]
    expected = [{"late": None} | rows[0], {"raw": None} | rows[1]]
    assert pa.table(barge.pack(rows)).to_pylist() == expected
    table = barge.pack([{"x": np.full(2, n), "ids": np.arange(n)} for n in (1, 3)])
    assert table["x"].to_numpy().tolist() == [[1, 1], [3, 3]]
    assert pa.array(table["ids"]).to_pylist() == [[0], [0, 1, 2]]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([1.5, True], "mix bool and double"),
        (["a", b"a"], "mix binary and string"),
        ([[True], [2.5]], "mix bool and double"),
        ([["a", b"a"]], "mix binary and string"),
        ([{"k": dt.date(2020, 1, 1)}, {"k": dt.datetime(2020, 1, 1, 5)}], '"x/k".* mix date32'),
        ([dt.datetime(2020, 1, 1), dt.datetime(2020, 1, 1, tzinfo=dt.UTC)], "mix timestamp"),
        ([np.float16(1.5), 3], "mix halffloat and int64"),
        ([dt.time(5, tzinfo=dt.UTC)], "lose its time zone"),
        ([None, np.ma.array([1, 2], mask=[0, 1])], '"1/x" would lose its mask'),
        ([np.array([3], "M8[30s]")], "lose its unit"),
        ([[np.timedelta64(3, "30s")]], "lose its unit"),
        ([np.array([b"a\0b"])], "lose its NUL"),
        ([1, 2**70, 3], '"1/x"'),
        ([0.5, 2**53 + 1], '"x"'),
        ([1, object()], '"1/x"'),
        ([np.ones(1), np.ones(1, "i8")], '"1/x"'),
    ],
)
def test_rows_that_make_no_column_are_refused(values, words):
    with pytest.raises(barge.InvalidInput, match=words):
        barge.pack([{"x": value} for value in values])


def test_times_in_rows_keep_their_values():
    import pandas as pd

    row = {"at": np.datetime64("2025-06-01T08:00:00", "30s"), "for": np.timedelta64(3, "30s")}
    assert pa.table(barge.pack([row, {}])).to_pydict() == {
        "at": [dt.datetime(2025, 6, 1, 8), None],
        "for": [dt.timedelta(seconds=90), None],
    }
    for value in (pd.Timestamp(1), pd.Timedelta(1)):
        with pytest.raises(barge.WrongType, match="lose its nanoseconds"):
            barge.pack([{"x": value}])


def test_jagged_tensors(ship, torch):
    rows = [torch.arange(n * 2.0).reshape(n, 2) for n in (3, 0, 1)]
    jagged = torch.nested.nested_tensor(rows, layout=torch.jagged)
    table = ship({"x": jagged})
    assert_same_tree(list(table.to_tree(torch.from_dlpack)["x"].unbind()), rows)
    assert_same_tree(table.to_tree(np.from_dlpack)["x"], [row.numpy() for row in rows])
    assert_same_tree(list(barge.pack([{"x": row} for row in rows])["x"].to_nested().unbind()), rows)
    starts, lengths = torch.tensor([0, 1]), torch.tensor([1, 2])
    holes = torch.nested.narrow(torch.arange(8).view(2, 4), 1, starts, lengths, torch.jagged)
    assert pa.array(barge.pack({"x": holes})["x"]).to_pylist() == [[0], [5, 6]]
    with pytest.raises(barge.InvalidInput, match="second axis"):
        barge.pack({"x": jagged.transpose(1, 2)})


def test_a_model_with_its_optimizer(ship, torch):
    model = model_in(torch, 0)
    weight = model[0].weight
    moments = {"step": torch.tensor(3.0), "exp_avg": weight * 2, "exp_avg_sq": weight * weight}
    group = {"lr": 0.001, "betas": (0.9, 0.999), "foreach": None, "amsgrad": False, "params": [0]}
    optimizer = {"state": {0: moments}, "param_groups": [group]}
    state = {"model": model.state_dict(), "optimizer": optimizer, "step": 40}
    table = ship(state)
    assert_same_tree(table.to_tree(torch.from_dlpack), state)
    assert "model/0.weight" in table and "model/3.weight" not in table


@pytest.mark.parametrize("call", ["get", "recv"])
def test_a_model_loads_in_place(tx, rx, name, torch, device, call):
    sent, mine = model_in(torch, 0), model_in(torch, 1)
    tx.send({"model": sent.state_dict(), "step": 40}, name, to=rx.name, device=device).wait()
    table = getattr(rx, call)(name, into={"model": mine.state_dict()})
    assert table.to_tree()["step"] == 40
    assert_same_tree(mine.state_dict(), sent.state_dict())
    assert len(rx.list(name)) == (call == "get")


@pytest.mark.parametrize("call", ["get", "recv"])
def test_an_awaited_call_fills_its_targets(tx, name, call):
    async def load(mine):
        waiting = asyncio.create_task(getattr(tx.aio, call)(name, into={"w": [mine]}))
        await tx.aio.send({"w": [np.ones(3)]}, name)
        return await waiting

    mine = np.zeros(3)
    assert asyncio.run(load(mine)).version == 1
    assert mine.all()


def test_targets_on_a_device_are_filled(device):
    data = {"w": [np.arange(n, dtype="u1") for n in (0, 1, 33, 70_001)], "on": np.array(True)}
    zeros = {"w": [np.zeros_like(each) for each in data["w"]], "on": np.array(False)}
    mine = barge.pack(zeros, device=device)
    barge.pack(data, device=device).copy_into(mine.to_tree())
    assert_same_tree(mine.to_tree(np.asarray), data)


def test_the_columns_of_a_table_fill_targets_and_the_later_of_two_wins():
    x, flags = np.zeros(2, "i8"), np.zeros(2, bool)
    table = barge.pack(pa.table({"a": [1, 2], "b": [3, 4], "ok": [False, True], "n": [1, None]}))
    table.copy_into({"a": x, "b": x, "ok": flags})
    assert (x.tolist(), flags.tolist()) == ([3, 4], [False, True])
    with pytest.raises(barge.InvalidInput, match="nulls"):
        table.copy_into({"n": x})


def test_a_mapping_that_gives_copies_is_no_target(tmp_path):
    np.savez(tmp_path / "w.npz", x=np.zeros(3))
    with np.load(tmp_path / "w.npz") as lazy, pytest.raises(barge.InvalidInput, match="copies"):
        barge.pack({"x": np.ones(3)}).copy_into(lazy)


def test_a_tree_that_is_dropped_ends_its_lease_at_once(tx, name):
    tx.send({"x": [np.ones(20_000)]}, name).wait()
    gc.disable()
    try:
        tx.get(name).to_tree(np.from_dlpack)
        eventually(lambda: tx.list(name)[0]["leases"] == 0)
    finally:
        gc.enable()


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("size", [4, 20_000])
def test_a_refused_into_writes_nothing_and_leaves_the_table(tx, rx, name, size):
    data = {"first": np.ones(size), "m": {"x": np.ones((2, 3)), "list": [np.ones(1)], "step": 1}}
    tx.send(data, name, to=rx.name).wait()
    first = np.zeros(size)
    for wrong, words in [
        ({"x": np.zeros((3, 2))}, r'"m/x": it is float64\[3, 2\], and .* float64\[2, 3\]'),
        ({"x": np.zeros((2, 3), "i8")}, '"m/x": it is int64'),
        ({"x": np.zeros((2, 3), ">f8")}, '"m/x"'),
        ({"y": np.zeros(1)}, '"m/y": the table has no such name'),
        ({"list": []}, '"m/list": it has 0 items'),
        ({"step": np.zeros(1)}, '"m/step": it is a tensor, and the table has a scalar'),
        ({"x": None}, '"m/x": it is a scalar'),
        ({"x": read_only(np.zeros((2, 3)))}, "read-only"),
        ({"x": np.zeros((2, 3))[::-1]}, "reversed"),
        ({"x": np.lib.stride_tricks.as_strided(np.zeros(4), (2, 3), (8, 8))}, "overlap"),
        ({"x": pa.array([1.0])}, "expected a tensor"),
    ]:
        for ack in False, True:
            with pytest.raises(barge.InvalidInput, match=words):
                rx.recv(name, into={"first": first, "m": wrong}, ack=ack)
    assert not first.any()
    assert rx.recv(name, timeout=10, into={"first": first}).version == 1
    assert first.all()
