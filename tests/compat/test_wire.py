"""Clients and daemons of the two versions work together, in every pairing."""

from functools import partial

import numpy as np
import pyarrow as pa
import pytest
import scenarios

import barge
from support import shuffle_jobs
from support.programs import cli, report
from support.service import MIB, link, number_of, numbered, take_all

PAIRINGS = [
    pytest.param(client, first, second, id=f"{client} client, {first} to {second}")
    for client, first, second in [
        ("old", "new", "new"),
        ("new", "old", "old"),
        ("new", "old", "new"),
        ("new", "new", "old"),
    ]
]


@pytest.mark.parametrize(("client", "first", "second"), PAIRINGS)
@pytest.mark.parametrize("scenario", [each.__name__ for each in scenarios.ALL])
def test_scenario(old, daemons, scenario, client, first, second):
    a, b = daemons(first, second, host_memory=scenarios.MEMORY)
    if client == "old":
        old.call(scenarios.run, scenario, a.socket, b.socket)
    else:
        scenarios.run(scenario, a.socket, b.socket)


@pytest.mark.parametrize(("first", "second"), [("old", "new"), ("new", "old")])
def test_encrypted_links(daemons, first, second):
    a, b = daemons(first, second, encrypt="yes")
    scenarios.tables_of_every_size_arrive_in_order(a.connect(), b.connect())
    scenarios.parts_and_remote_gets(b.connect(), a.connect())


@pytest.mark.parametrize("encrypt", ["no", "yes"])
def test_nothing_is_compressed_for_a_released_daemon(daemons, encrypt):
    settings = {"encrypt": encrypt, "ucx_transports": "tcp"}
    (old,), (new,) = daemons("old", **settings), daemons("new", compression="lz4", **settings)
    link(old, new)
    zeros = np.zeros(20 * MIB, np.uint8)
    for sender, receiver in (old, new), (new, old):
        sender.connect().send({"x": zeros}, "t", receiver.name).wait()
        assert np.array_equal(np.from_dlpack(receiver.connect().recv("t")["x"]), zeros)
    assert not any(value for key, value in new.stats().items() if "compression" in key)


@pytest.mark.parametrize(("first", "second"), [("old", "new"), ("new", "old")])
def test_old_and_new_clients_share_a_shuffle(old, daemons, first, second):
    a, b = daemons(first, second)
    shuffle = scenarios.join(a.connect(), "job")
    assert scenarios.write_map(shuffle, 1)
    old.call(scenarios.write_first_map_and_read, b.socket, "job")
    scenarios.check_partitions(shuffle)


def test_a_stalled_owner_holds_up_no_other_shuffle_of_a_released_client(old, daemons):
    node, stalled, healthy = daemons("new", "new", "new", host_memory="16M", spill_dir="none")
    arguments = node.socket, stalled.name, stalled.pid, healthy.name
    old.call(shuffle_jobs.put_beside_a_stalled_owner, *arguments)


NEW_OPTIONS = {
    "version": lambda client, node: client.send(numbered(1), "t", node, version=5).wait(),
    "ttl": lambda client, node: client.send(numbered(1, 8), "t", node, ttl=5).wait(),
    "max_depth": lambda client, node: client.send(numbered(1), "t", node, max_depth=5).wait(),
    "durable": lambda client, node: client.send(numbered(1), "t", node, durable=True).wait(),
    "after": lambda client, node: client.get("t", source=node, after=1),
    "everywhere": lambda client, _: client.drop(prefix="t", everywhere=True),
}


def test_options_that_a_released_daemon_would_ignore_are_refused_with_its_name(daemons):
    new, old = daemons("new", "old")
    old.connect().send(numbered(0), "t").wait()
    for option, call in NEW_OPTIONS.items():
        for daemon in new, old:
            with pytest.raises(barge.Unsupported, match=f'"{old.name}" is too old for .*{option}'):
                call(daemon.connect(), old.name)
    assert take_all(old.connect(), "t") == [0]


def test_new_shuffle_options_are_refused_with_a_released_daemons_name(daemons):
    new, old = daemons("new", "old")
    table = pa.table({"k": [1], "v": [2]})

    def make(client, name, **options):
        return client.shuffle(
            name, table, "k", partitions=2, maps=1, owners=[new.name, old.name], **options
        )

    # Only the decider has to know `create`, and the name "once" picks the released one.
    for daemon in new, old:
        client = daemon.connect()
        shuffle = make(client, f"of {daemon.name}", replicas=1)
        with shuffle.writer(0) as writer:
            writer.put(table)
        calls = [
            partial(make, client, "once", create=True),
            partial(make, client, "other", replicas=2),
            partial(shuffle.read, 1, maps=range(1)),
            partial(shuffle.read, 1, columns="v"),
        ]
        if daemon is old:
            calls += [partial(client.join_shuffle, shuffle.id), partial(client.drop_shuffle, "job")]
        for call in calls:
            with pytest.raises(barge.Unsupported, match=f'"{old.name}" is too old'):
                call()
        assert sum(pa.table(shuffle.read_batches(p)).num_rows for p in range(2)) == 1


def test_a_released_daemon_fails_no_listing(daemons):
    new, old = daemons("new", "old")
    scenarios.join(new.connect(), "job")
    assert [(row["name"], row["unanswered"]) for row in new.connect().shuffles()] == [
        ("job", old.name)
    ]
    with pytest.raises(barge.Unsupported, match=f'"{old.name}" is too old'):
        old.connect().shuffles()
    assert (cli(old, "ls").stdout, report(old, "status")["shuffle_list"]) == ("", [])
    assert "too old" in cli(old, "ls", "--shuffles", status=1).stderr
    cli(new, "rm", "job")
    assert old.stats()["shuffles"] == 0


def test_a_released_daemon_gets_a_copy_of_what_the_client_still_reads(daemons):
    (daemon,) = daemons("old")
    client, packers = daemon.connect(), []
    for n in range(2):
        with client.allocate({"x": (len(numbered(n)["x"]), "uint64")}) as draft:
            kept = [np.from_dlpack(draft["x"])]
            kept[0][:] = numbered(n)["x"]
            del kept[n:]
            packers.append(draft.send("t").packed_by)
    packers.append(client.send(client.get("t"), "t").packed_by)
    assert (packers, take_all(client, "t")) == (["none", "client", "client"], [0, 1, 1])


def test_a_durable_table_that_a_released_client_took_stays_taken(old, daemons):
    (daemon,) = daemons("new")
    for n in range(2):
        daemon.connect().send(numbered(n), "t", durable=True).wait()
    old.python("-c", "import barge; barge.connect().recv('t')", BARGE_SOCKET=daemon.socket)
    daemon.kill()
    daemon.start()
    assert take_all(daemon.connect(), "t") == [1]


@pytest.mark.parametrize(("first", "second"), [("old", "new"), ("new", "old")])
def test_get_many_asks_a_released_daemon_one_by_one(daemons, first, second):
    a, b = daemons(first, second)
    for n in range(3):
        b.connect().send(numbered(n), f"t{n}").wait()
    tables = a.connect().get_many([{"name": f"t{n}", "source": b.name} for n in range(3)])
    assert [number_of(table) for table in tables] == [0, 1, 2]


def test_a_broadcast_reaches_a_released_peer_among_relays(daemons):
    sender, *peers = daemons("new", "new", "old", "new", "new")
    ticket = sender.connect().send(numbered(1, 4 << 20), "t", [peer.name for peer in peers]).wait()
    assert [result.version for result in ticket.results.values()] == [1] * 4
    assert [take_all(peer.connect(), "t") for peer in peers] == [[1]] * 4
