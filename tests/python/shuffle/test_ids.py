"""A shuffle's id names it and no later one, however a task comes by it."""

import asyncio
import pickle

import numpy as np
import pyarrow as pa
import pytest

import barge
from support import eventually
from support.programs import cli
from support.service import freeze, thaw

SCHEMA = pa.schema([("k", pa.int64()), ("run", pa.int64())])


def create(client, name, **options):
    options = {"partitions": 1, "maps": 2, "create": True} | options
    return client.shuffle(name, SCHEMA, "k", **options)


def run_map(client, id_, map_, run):
    with client.join_shuffle(id_).writer(map_) as writer:
        writer.put(pa.table({"k": [map_], "run": [run]}))


def runs_in(shuffle):
    return pa.table(shuffle.read(0))["run"].to_pylist()


def test_a_late_map_neither_revives_its_shuffle_nor_reaches_the_next(tx, rx, name):
    first = create(tx, name)
    for map_ in range(2):
        run_map(rx, first.id, map_, 1)
    first.drop()
    with pytest.raises(barge.DataLost, match="dropped"):
        run_map(rx, first.id, 1, 1)
    assert tx.stats()["shuffles"] == rx.stats()["shuffles"] == 0

    second = create(tx, name)
    assert second.id != first.id
    with pytest.raises(barge.DataLost, match="dropped"):
        run_map(rx, first.id, 1, 1)
    for map_ in range(2):
        run_map(rx, second.id, map_, 2)
    assert runs_in(second) == [2, 2]
    rx.drop_shuffle(name)
    with pytest.raises(barge.DataLost, match="dropped"):
        second.read(0)


def test_a_node_that_owns_nothing_joins_and_drops(tx, rx, name):
    made = create(tx, name, partitions=3, owners=tx.name)
    joined = rx.join_shuffle(made.id)
    assert (joined.id, joined.name, joined.partitions, joined.maps) == (made.id, name, 3, 2)
    assert (joined.replicas, joined.decider, joined.owner(2)) == (1, tx.name, tx.name)
    made.drop()
    create(tx, name, owners=tx.name)
    rx.drop_shuffle(name)
    assert tx.stats()["shuffles"] == 0


def test_the_id_of_an_expired_shuffle_says_so(tx, rx, name):
    brief = create(tx, name, partitions=2, ttl=0.3)
    eventually(lambda: tx.stats()["shuffles"] == rx.stats()["shuffles"] == 0)
    for client in tx, rx:
        with pytest.raises(barge.DataLost, match="expired"):
            client.join_shuffle(brief.id)


def test_an_id_that_has_ended_is_named_by_calls_and_commands(site):
    node = site.one()
    client = node.connect()
    dropped, expired = create(client, "one"), create(client, "two", ttl=0.05)
    dropped.drop()
    eventually(lambda: node.stats()["shuffles"] == 0)
    for words in f"{dropped.id} was dropped", f"{expired.id} has expired":
        id_ = words.split()[0]
        with pytest.raises(barge.DataLost, match=words):
            client.join_shuffle(id_)
        for command in "show", "rm":
            assert words in cli(node, command, id_, status=1).stderr


def test_a_name_is_in_use_whichever_nodes_have_it(site):
    a, b, c = nodes = site.linked(3)
    first = create(a.connect(), "job", owners=a.name)
    for node in nodes:
        for owners in None, b.name, c.name:
            with pytest.raises(barge.InvalidInput, match=f'"job" is in use.* {first.id}'):
                create(node.connect(), "job", owners=owners)
    create(b.connect(), first.id, owners=b.name)
    first.drop()
    freeze(a.pid)
    create(b.connect(), "job", owners=c.name, timeout=1)
    thaw(a.pid)


def test_a_name_in_use_is_refused_and_may_still_be_joined(tx, rx, name):
    made = create(tx, name, partitions=2, replicas=2)
    for client in tx, rx:
        with pytest.raises(barge.InvalidInput, match=name):
            create(client, name, partitions=2, replicas=2)
    for replicas in None, 2:
        joined = create(rx, name, partitions=2, create=False, replicas=replicas)
        assert (joined.id, joined.replicas) == (made.id, 2)
    with pytest.raises(barge.InvalidInput, match="number of replicas is 2, not 1"):
        create(rx, name, partitions=2, create=False, replicas=1)
    made.drop()


def test_bad_ids_names_and_replicas_are_refused_by_name(tx, name):
    for id_ in "", "job", "0" * 16, "0x" + "1" * 14, "1" * 17, "0123456789abcdef":
        with pytest.raises(barge.InvalidInput, match=f'id "?{id_}'):
            tx.join_shuffle(id_)
    with pytest.raises(barge.WrongType):
        tx.join_shuffle(5)
    with pytest.raises(barge.InvalidInput, match=name):
        tx.drop_shuffle(name)
    for replicas in -1, 0, np.int64(0), 9:
        with pytest.raises(barge.InvalidInput, match=f"between 1 and 8, not {replicas}"):
            create(tx, name, replicas=replicas)
    with pytest.raises(barge.InvalidInput, match="replicas=3 needs as many nodes"):
        create(tx, name, partitions=4, replicas=3)
    assert tx.stats()["shuffles"] == 0


def test_a_pickle_joins_through_the_nearest_daemon(site, monkeypatch):
    a, b = site.linked(2)
    made = create(a.connect(), "job", owners=b.name)
    pickled = pickle.dumps(made)
    del made

    def joins_through(daemon):
        eventually(lambda: daemon.stats()["clients"] == 1)
        shuffle = pickle.loads(pickled)
        return shuffle.name == "job" and daemon.stats()["clients"] == 2

    monkeypatch.setenv("BARGE_SOCKET", b.socket)
    assert joins_through(b)
    monkeypatch.delenv("BARGE_SOCKET")
    assert joins_through(a)
    a.kill()
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(site.folder))
    (site.folder / "barge").mkdir()
    (site.folder / "barge/barged.sock").symlink_to(b.socket)
    assert joins_through(b)


def test_coroutines_create_join_and_drop(tx, rx, name):
    async def job():
        made = await tx.aio.shuffle(name, SCHEMA, "k", partitions=1, maps=2, create=True)
        joined = await rx.aio.join_shuffle(made.id)
        for map_ in range(2):
            run_map(rx, joined.id, map_, 7 + map_)
        part = {"maps": range(1, 2), "columns": "run"}
        tables = [batch async for batch in joined.aio.read_batches(0, **part)]
        tables.append(await joined.aio.read(0, **part))
        assert [pa.table(table).to_pydict() for table in tables] == [{"run": [8]}] * 2
        await rx.aio.drop_shuffle(name)
        with pytest.raises(barge.DataLost, match="dropped"):
            await tx.aio.join_shuffle(made.id)

    asyncio.run(job())


def test_both_sides_of_a_join_are_placed_alike(site):
    nodes = site.linked(3)
    shuffles = [
        create(node.connect(), name, partitions=6)
        for node, name in zip(nodes * 2, "uvwxyz", strict=True)
    ]
    placements = {tuple(map(shuffle.owner, range(6))) for shuffle in shuffles}
    assert [sorted(placement) for placement in placements] == [list("aabbcc")]
