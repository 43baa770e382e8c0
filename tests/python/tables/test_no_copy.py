"""Drafts, and tables that are sent on from where the daemon holds them."""

import asyncio
import multiprocessing

import numpy as np
import pyarrow as pa
import pytest

import barge
from support import assert_same, eventually
from support.disk_faults import DiskFaults
from support.service import KIB, MIB, Site, forked, freeze, number_of, numbered, take_all, thaw

# A body in the index, and a file.
SIZES = pytest.mark.parametrize("size", [KIB, MIB], ids=["small", "large"])


def drafted(client, number, size=MIB):
    draft = client.allocate({"x": (size // 8, "uint64")})
    np.from_dlpack(draft["x"])[:] = numbered(number, size)["x"]
    return draft


def address(table):
    return np.from_dlpack(table["x"]).ctypes.data


def used(client):
    return client.stats()["host_bytes_used"]


def crash(daemon):
    daemon.kill()
    daemon.start()
    return daemon.connect()


@pytest.fixture(scope="module")
def quiet():
    """Two daemons whose memory no other test uses."""
    with Site() as site:
        yield site.linked(2, test_device="yes")


@pytest.fixture
def clients(quiet):
    with quiet[0].connect() as tx, quiet[1].connect() as rx:
        yield tx, rx
        for client in tx, rx:
            for row in client.list():
                client.drop(row["name"])
    for daemon in quiet:
        daemon.await_empty()


@pytest.mark.parametrize(
    "members",
    [
        {"x": ((5, 3), "float32"), "y": (5, np.int8), "ok": ((5,), np.dtype(bool))},
        {"w": ((2, 3, 4), "complex64"), "step": ((), "int64"), "none": ((0, 4), "float16")},
        {"none": (0, "int32")},
    ],
    ids=["table", "tensor set", "empty"],
)
def test_a_draft_arrives_as_the_dict_would_and_shows_no_earlier_table(clients, members):
    tx, rx = clients
    table_name = "-".join(members)
    with tx.allocate({"x": (4 * KIB, "uint8")}) as earlier:
        np.from_dlpack(earlier["x"])[:] = 0xFF
    eventually(lambda: not used(tx))
    with tx.allocate(members) as draft:
        arrays = {name: np.from_dlpack(draft[name]) for name in members}
        for array in arrays.values():
            assert set(array.tobytes()) <= {0xFF}, "the earlier table's block is not reused"
            array[...] = np.arange(array.size).reshape(array.shape)
        ticket = draft.send(table_name, to=rx.name, metadata={"k": "v"}, version=7, validate="full")
    assert (ticket.wait().packed_by, ticket.version) == ("none", 7)
    got, wanted = rx.recv(table_name), barge.pack(arrays, metadata={"k": "v"})
    assert bytes(got.manifest) == bytes(wanted.manifest)
    assert bytes(got.data) == bytes(wanted.data)


def test_a_local_receiver_takes_the_very_bytes_that_were_written(clients):
    tx, _ = clients
    with drafted(tx, 1) as draft:
        written_at = address(draft)
        draft.send("t")
        table = tx.recv("t")
        assert (address(table), number_of(table), used(tx)) == (written_at, 1, MIB)


@pytest.mark.parametrize("is_sent", [True, False], ids=["sent", "closed"])
def test_tensors_keep_their_memory(clients, is_sent):
    tx, _ = clients
    with drafted(tx, 1) as draft:
        kept = np.from_dlpack(draft["x"])
        if is_sent:
            assert draft.send("t").packed_by == "none"
            np.from_dlpack(tx.recv("t")["x"])[:] = 0
    for number in range(2, 5):
        tx.send(numbered(number), "t")
        assert number_of(tx.recv("t")) == number
    assert np.array_equal(kept, numbered(1)["x"])
    eventually(lambda: used(tx) == MIB)


def test_a_forked_child_keeps_its_tensors_and_cannot_send(clients):
    tx, _ = clients
    draft, freed = drafted(tx, 1), multiprocessing.get_context("fork").Event()

    def check():
        freed.wait(20)
        assert np.array_equal(np.from_dlpack(draft["x"]), numbered(1)["x"])
        with pytest.raises(barge.DaemonUnavailable, match="fork"):
            draft.send("t")

    with forked(check) as child:
        draft.close()
        tx.send(numbered(2), "t").wait()
        freed.set()
        child.join(20)
        assert child.exitcode == 0


def test_a_draft_is_sent_once_but_outlasts_a_refusal(clients):
    tx, rx = clients
    with drafted(tx, 1) as draft:
        with pytest.raises(barge.PeerUnavailable):
            draft.send("t", to="nobody")
        draft.send("t", to=[rx.name, tx.name]).wait()
        for use in (lambda: draft.send("t"), lambda: draft["x"]):
            with pytest.raises(barge.InvalidInput, match="has been sent"):
                use()
    assert (take_all(tx, "t"), take_all(rx, "t")) == ([1], [1])
    with drafted(tx, 1) as draft, pytest.raises(barge.NoSuchColumn):
        draft["y"]
    with pytest.raises(barge.InvalidInput, match="closed"):
        draft.send("t")


def test_a_draft_is_copied_to_another_device(clients):
    tx, _ = clients
    assert drafted(tx, 1).send("t", device="test:0").packed_by == "client"
    table = tx.recv("t")
    assert (table.device, number_of(table)) == ("test:0", 1)


def test_drafts_can_be_awaited(clients):
    tx, rx = clients

    async def produce():
        with await tx.aio.allocate({"x": (8, "uint64")}) as draft:
            np.from_dlpack(draft["x"])[:] = numbered(3, 64)["x"]
            return (await (await draft.aio.send("t", to=rx.name, keep=1))).packed_by

    assert (asyncio.run(produce()), take_all(rx, "t")) == ("none", [3])


@pytest.mark.parametrize(
    ("members", "error", "cause"),
    [
        ([("x", 4)], barge.WrongType, "dict"),
        ({"x": 4}, barge.WrongType, 'column "x"'),
        ({"x": ((1.5,), "int8")}, barge.WrongType, 'column "x"'),
        ({"x": (4, "float")}, barge.InvalidInput, 'column "x".*no type "float"'),
        ({"x": (4, np.dtype(">i4"))}, barge.InvalidInput, "no type"),
        ({"x": (4, "int4")}, barge.Unsupported, 'column "x"'),
        ({"x": ((4, -1), "int8")}, barge.InvalidInput, 'column "x".*negative'),
        ({"x": ((1,) * 65, "int8")}, barge.InvalidInput, "rank"),
        ({"x": ((1 << 40, 1 << 40), "int8")}, barge.InvalidInput, "too large"),
        ({"x": (1 << 40, "int8")}, barge.NoSpace, "never fit"),
    ],
)
def test_bad_members_are_refused(clients, members, error, cause):
    with pytest.raises(error, match=cause):
        clients[0].allocate(members)


def test_a_draft_dies_with_its_daemon_but_stays_readable(site):
    daemon = site.one()
    draft = drafted(daemon.connect(), 1)
    client = crash(daemon)
    with pytest.raises(barge.DaemonUnavailable):
        draft.send("t")
    assert (np.array_equal(draft["x"], numbered(1)["x"]), client.list()) == (True, [])


def test_they_keep_to_the_share_of_a_stalled_peer(site):
    a, b, c = site.linked(3, spill_dir="none")
    tx = a.connect()
    tx.send(numbered(0, 16 * MIB), "held").wait()
    held = tx.get("held")
    freeze(b.pid)
    freeze(c.pid)
    to_c, to_b = (tx.send(held, "t", to=peer.name) for peer in (c, b))
    assert used(tx) == 16 * MIB
    # The table counts against c, and then against b, for which it still waits.
    draft = drafted(tx, 1, 12 * MIB)
    with pytest.raises(barge.NoSpace, match="wait for peers"):
        draft.send("t", to=c.name, timeout=0)
    thaw(c.pid)
    to_c.wait()
    with pytest.raises(barge.NoSpace, match="wait for peers"):
        draft.send("t", to=b.name, timeout=0)
    thaw(b.pid)
    assert draft.send("t", to=b.name).wait().packed_by == to_b.wait().packed_by == "none"
    assert (take_all(b.connect(), "t"), take_all(c.connect(), "t")) == ([0, 1], [0])


@pytest.mark.parametrize("how", ["get", "ack", "source", "rows"])
def test_a_read_only_table_is_sent_on_in_place(clients, how):
    tx, rx = clients
    (rx if how == "source" else tx).send(numbered(1), "t").wait()
    options = {"source": {"source": rx.name}, "rows": {"rows": (0, 999)}}.get(how, {})
    table = tx.recv("t", ack=True) if how == "ack" else tx.get("t", **options)
    before = used(tx)
    tickets = [tx.send(table, name, to=[tx.name, rx.name]).wait() for name in "uv"]
    assert ([ticket.packed_by for ticket in tickets], used(tx)) == (["none"] * 2, before)
    assert address(tx.get("u")) == address(tx.get("v")) == address(table)
    np.from_dlpack(tx.recv("u")["x"])[:] = 0
    assert (number_of(table), take_all(tx, "v"), take_all(rx, "v")) == (1, [1], [1])


def test_a_table_that_may_be_written_is_copied(clients):
    tx, _ = clients
    tx.send(numbered(1), "t")
    for table in tx.get("t", copy=True), tx.recv("t"):
        assert tx.send(table, "u").packed_by == "client"
        np.from_dlpack(table["x"])[:] = 0
    assert take_all(tx, "u") == [1, 1]


def test_a_table_arrives_as_its_client_sees_it(clients, quiet):
    tx, _ = clients
    whole = pa.table({"x": range(9999), "s": map(str, range(9999))})
    tx.send(whole, "t")
    tx.send(tx.get("t", columns=["s"]), "u")
    assert_same(tx.recv("u"), whole.select(["s"]))
    tx.send(tx.get("t"), "u", metadata={"k": "v"})
    assert_same(tx.recv("u"), whole.replace_schema_metadata({"k": "v"}))
    tx.send(tx.get("t"), "u", device="test:0")
    assert tx.recv("u").device == "test:0"
    assert tx.send(tx.get("t", device="test:1"), "u").packed_by == "none"
    assert tx.recv("u").device == "test:1"
    with quiet[0].connect() as other:
        other.send(numbered(1), "decoy")
        decoy = other.get("decoy")
        other.send(tx.get("t"), "u")
    assert_same(tx.recv("u"), whole)
    assert_same(tx.get("t"), whole)
    assert number_of(decoy) == 1


def test_a_table_that_spilled_from_a_device_is_sent_from_the_host(site):
    client = site.one(test_device="yes", gpu_memory="16M").connect()
    for name in "tu":
        client.send(numbered(1, 12 * MIB), name, device="test:0").wait()
    client.send(client.get("t", device="cpu"), "v").wait()
    table = client.recv("v")
    assert (table.device, number_of(table)) == ("cpu", 1)


@SIZES
@pytest.mark.parametrize("durable", [True, False], ids=["durable", "restored"])
def test_a_shared_table_is_on_disk_once_and_until_its_last_name_lets_go(site, size, durable):
    daemon = site.one()
    client = daemon.connect()
    client.send(numbered(1, size), "a", durable=durable).wait()
    table = client.get("a")
    for name in "bcde":
        assert client.send(table, name, durable=durable).wait().packed_by == "none"
    del table
    if not durable:
        daemon.restart()
        client = daemon.connect()
    assert number_of(client.get("a")) == 1
    # Dropped while it is claimed, and then acknowledged, it leaves the index twice.
    claimed = client.recv("a", ack=True)
    client.drop("a")
    claimed.ack()
    client.drop("b")
    assert take_all(client, "c") == [1]
    client.drop("d")
    client.send(client.get("e"), "d", durable=True).wait()
    client = crash(daemon)
    assert size <= client.stats()["spilled_bytes"] < 2 * size
    assert len(daemon.spill_files()) == (size == MIB)
    assert take_all(client, "d") == [1]
    assert take_all(crash(daemon), "e") == [1]
    assert "table_lost" not in daemon.log()
    daemon.await_empty()


@SIZES
def test_durable_sends_of_one_table_at_once_write_one_file(site, size):
    daemon = site.add()
    faults = DiskFaults(daemon)
    daemon.start()
    client = daemon.connect()
    client.send(numbered(0, KIB), "first", durable=True).wait()
    client.send(numbered(1, size), "t").wait()
    table = client.get("t")
    faults.set("hold")
    tickets = [client.send(table, name, durable=True) for name in ("first", "u", "v")]
    eventually(lambda: faults.strikes)
    faults.set("")
    for ticket in tickets:
        ticket.wait()
    assert len(daemon.spill_files()) == (size == MIB)
    client.drop("first")
    client = crash(daemon)
    assert [take_all(client, name) for name in "tuv"] == [[], [1], [1]]
    daemon.await_empty()


@pytest.mark.parametrize(("packer", "seen"), [("auto", 2), ("client", 1)])
def test_a_write_after_send_shows_unless_the_draft_was_packed(tx, name, packer, seen):
    draft = tx.allocate({"x": (4, "int64")})
    values = np.from_dlpack(draft["x"])
    values[:] = 1
    draft.send(name, pack=packer).wait()
    values[:] = 2
    assert tx.get(name)["x"].to_numpy().tolist() == [seen] * 4
