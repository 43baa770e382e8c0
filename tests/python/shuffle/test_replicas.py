"""Shuffles that outlive their nodes: replicas, a change of decider, and handing over."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import barge
from support import eventually
from support.service import freeze, link, thaw
from support.shuffle_jobs import NUMBERS, column

MAPS, PARTITIONS, ROWS = 3, 8, 4000
BYTES = MAPS * 2 * ROWS * 16
_names = (f"job-{number}" for number in itertools.count())


def create(node, decider=None, **options):
    """`decider` says which nodes may decide it, and a shuffle's name chooses among them."""
    for name in _names:
        shuffle = node.connect().shuffle(
            name, NUMBERS, partitions=PARTITIONS, maps=MAPS, create=True, **options
        )
        if decider is None or decider(shuffle.decider):
            return shuffle
        shuffle.drop()


def put(writer, map_, half, attempt=0):
    key = np.arange(ROWS) + (2 * map_ + half) * ROWS
    writer.put({"key": key, "serial": key * 0 + attempt}, partition_ids=key % PARTITIONS)


def write(shuffle, map_, attempt=0):
    with shuffle.writer(map_, timeout=30) as writer:
        put(writer, map_, 0, attempt)
        put(writer, map_, 1, attempt)
    return writer.won


def keys_of(partition):
    return list(range(partition, MAPS * 2 * ROWS, PARTITIONS))


def check(shuffle):
    for partition in range(PARTITIONS):
        assert column(shuffle.read(partition, 30), "key").tolist() == keys_of(partition)
    assert [size.rows for size in shuffle.sizes(30)] == [len(keys_of(0))] * PARTITIONS


def held(nodes):
    return [node.stats()["shuffle_bytes"] for node in nodes]


def before_any_map(shuffle, pool):
    yield
    assert all(write(shuffle, map_) for map_ in range(MAPS))


def between_puts(shuffle, pool):
    assert write(shuffle, 0)
    with shuffle.writer(1, timeout=30) as writer:
        put(writer, 1, 0)
        yield
        put(writer, 1, 1)
    assert writer.won and write(shuffle, 2)


def while_readers_wait(shuffle, pool):
    assert write(shuffle, 0)
    reading = pool.submit(check, shuffle)
    yield
    assert not write(shuffle, 0, attempt=1)
    assert write(shuffle, 1) and write(shuffle, 2)
    reading.result()


def between_batches(shuffle, pool):
    assert all(write(shuffle, map_) for map_ in range(MAPS))
    readers = [shuffle.read_batches(p, max_bytes=8192, timeout=30) for p in range(PARTITIONS)]
    keys = [column(next(batches), "key").tolist() for batches in readers]
    yield
    for partition, batches in enumerate(readers):
        rest = [key for batch in batches for key in column(batch, "key").tolist()]
        assert rest and keys[partition] + rest == keys_of(partition)


def during_a_commit(shuffle, pool):
    assert write(shuffle, 0) and write(shuffle, 1)
    writer = shuffle.writer(2, timeout=30)
    put(writer, 2, 0)
    put(writer, 2, 1)
    yield lambda: pool.submit(writer.commit)
    assert writer.commit()


STAGES = [before_any_map, between_puts, while_readers_wait, between_batches, during_a_commit]


def run_stages(survivor, victim, fault, **options):
    """Runs a job up to each stage, with the victim as its decider and not, and then on from there
    after the fault. No map is run twice. `fault` is given what starts the commits."""
    roles = [victim.name.__eq__, victim.name.__ne__]
    cases = [(stage, create(survivor, role, **options)) for stage in STAGES for role in roles]
    with ThreadPoolExecutor(2 * len(cases)) as pool:
        jobs = [stage(shuffle, pool) for stage, shuffle in cases]
        starters = [starter for starter in map(next, jobs) if starter]
        fault(lambda: [start() for start in starters])
        list(pool.map(list, jobs))
    return [shuffle.id for _, shuffle in cases]


def check_all(node, ids):
    client = node.connect()
    for id_ in ids:
        check(client.join_shuffle(id_))


def test_each_node_is_killed_in_turn_at_each_stage(site):
    nodes, ids = site.linked(4), []
    for victim in nodes:
        others = [node for node in nodes if node is not victim]

        def kill(start_commits, victim=victim):
            freeze(victim.pid)
            start_commits()
            victim.kill()

        ids += run_stages(others[0], victim, kill, replicas=2)
        check_all(others[1], ids)
        count = len(ids)
        eventually(lambda others=others, count=count: sum(held(others)) == 2 * BYTES * count)
        eventually(lambda others=others: all_are_whole(others[0], 2))
        victim.start()
        link(*nodes)
    check_all(nodes[-1], ids)
    assert not any("shuffle_lost" in node.log() for node in nodes)


def all_are_whole(node, replicas):
    return all(row["replicas_held"] == replicas for row in node.connect().shuffles())


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_rolling_restart_at_each_stage(site, replicas):
    nodes, ids = site.linked(4), []
    for victim in nodes:

        def restart(start_commits, victim=victim):
            start_commits()
            victim.restart()
            link(*nodes)

        survivor = next(node for node in nodes if node is not victim)
        ids += run_stages(survivor, victim, restart, replicas=replicas)
        check_all(victim, ids)
    eventually(lambda: sum(held(nodes)) == replicas * BYTES * len(ids))
    assert not any("shuffle_lost" in node.log() for node in nodes)


def test_a_handle_outlives_its_own_daemon(site):
    nodes = site.linked(3)
    shuffle = create(nodes[0], nodes[0].name.__eq__, replicas=2)
    assert write(shuffle, 0)
    nodes[0].kill()
    nodes[0].start()
    assert write(shuffle, 1) and write(shuffle, 2)
    check(shuffle)


def test_replicas_on_devices(site, device):
    nodes = site.linked(3, test_device="yes")
    shuffle = create(nodes[0], replicas=2)
    for map_ in range(MAPS):
        with shuffle.writer(map_) as writer:
            key = np.arange(2 * ROWS) + 2 * map_ * ROWS
            writer.put({"key": key, "serial": key}, partition_ids=key % PARTITIONS, device=device)
    nodes[1].connect().drain()
    nodes[1].kill()
    nodes[2].kill()
    for partition in range(PARTITIONS):
        assert column(shuffle.read(partition, device="cpu"), "key").tolist() == keys_of(partition)


def test_a_decider_that_was_cut_off_cannot_name_a_second_winner(site):
    nodes = site.linked(3, peer_timeout="1s")
    old = create(nodes[0], nodes[0].name.__eq__, replicas=2)
    late = old.writer(0, timeout=30)
    put(late, 0, 0, attempt=1)
    eventually(lambda: sum(held(nodes)) == 2 * ROWS * 16)
    freeze(nodes[0].pid)
    with ThreadPoolExecutor() as pool:
        commit = pool.submit(late.commit)
        new = nodes[1].connect().join_shuffle(old.id)
        assert all(write(new, map_) for map_ in range(MAPS))
        thaw(nodes[0].pid)
        assert commit.result() is False
    check(old)
    assert nodes[0].connect().join_shuffle(old.id).decider != nodes[0].name


@pytest.mark.parametrize("victim", [0, 1])
def test_of_two_nodes_either_may_die(site, victim):
    nodes = site.linked(2)
    dead, alive = nodes[victim], nodes[1 - victim]
    whole, unfinished = (create(alive, nodes[0].name.__eq__, replicas=2) for _ in range(2))
    assert write(unfinished, 0)
    assert all(write(whole, map_) for map_ in range(MAPS))
    dead.kill()
    check(whole)
    # One of two cannot tell a death from a split, until the other is back.
    with pytest.raises(barge.DataLost, match="too few nodes are left"):
        unfinished.read(0, timeout=0.1)
    dead.start()
    link(*nodes)
    assert write(unfinished, 1) and write(unfinished, 2)
    check(unfinished)
    eventually(lambda: held(nodes) == [2 * BYTES] * 2)


def test_more_deaths_than_replicas_are_a_loss(site):
    nodes = site.linked(4)
    shuffle = create(nodes[0], replicas=2, owners=[nodes[1].name, nodes[2].name])
    assert all(write(shuffle, map_) for map_ in range(MAPS))
    for node in nodes[1:3]:
        freeze(node.pid)
    for node in nodes[1:3]:
        node.kill()
    for partition in 0, 1:
        with pytest.raises(barge.DataLost, match="rerun all 3 of its maps") as caught:
            shuffle.read(partition, timeout=0)
        assert caught.value.partitions == [partition]


@pytest.mark.parametrize("owners", ["abc", "aab"])
def test_owners_beyond_the_partitions_hold_replicas(site, owners):
    a, _, c = site.linked(3)
    shuffle = c.connect().shuffle(
        "job", NUMBERS, "key", partitions=1, maps=1, owners=list(owners), replicas=2, create=True
    )
    with shuffle.writer(0) as writer:
        writer.put({"key": np.arange(ROWS), "serial": np.arange(ROWS)})
    assert shuffle.owner(0) == a.name
    a.kill()
    assert column(shuffle.read(0), "key").tolist() == list(range(ROWS))


def test_a_loss_names_the_partitions_that_had_moved_to_the_node(site):
    a, b, c = site.linked(3)
    shuffle = create(b, owners=[a.name, b.name, c.name])
    assert all(write(shuffle, map_) for map_ in range(MAPS))
    b.connect().drain()
    now = a.connect().join_shuffle(shuffle.id)
    heir = a if now.owner(1) == a.name else c
    lost = [p for p in range(PARTITIONS) if now.owner(p) == heir.name]
    heir.kill()
    with pytest.raises(barge.DataLost) as caught:
        shuffle.read(1, timeout=0)
    assert (caught.value.node, caught.value.partitions) == (heir.name, lost)


def test_a_damaged_replica_is_read_elsewhere_and_made_again(site):
    nodes = site.linked(2, host_memory="16M")
    shuffle = create(nodes[0], replicas=2, owners=[node.name for node in nodes])
    for map_ in range(MAPS):
        with shuffle.writer(map_) as writer:
            key = np.arange(20 * ROWS)  # too large for the index to hold
            writer.put({"key": key, "serial": key}, partition_ids=key % PARTITIONS)
    client = nodes[0].connect()
    client.send({"x": np.zeros(16 << 20, np.uint8)}, "filler")
    client.drop("filler")
    damaged = nodes[0].spill_files()
    for path in damaged:
        os.truncate(path, path.stat().st_size // 2)

    def check_rows():
        for p in range(PARTITIONS):
            assert column(shuffle.read(p), "key").tolist() == key[p::PARTITIONS].tolist() * MAPS

    assert damaged
    check_rows()
    eventually(lambda: not any(map(os.path.exists, damaged)) and all_are_whole(nodes[0], 2))
    nodes[1].kill()
    check_rows()


def test_a_drained_node_holds_nothing_and_gets_nothing_until_it_resumes(site):
    a, b, c = nodes = site.linked(3)
    shuffle = create(a, b.name.__eq__)
    assert all(write(shuffle, map_) for map_ in range(MAPS))
    assert held([b]) != [0]
    b.connect().drain()
    assert held([b]) == [0] and sum(held(nodes)) == BYTES

    def members(shuffle):
        return {shuffle.decider, *map(shuffle.owner, range(PARTITIONS))}

    for node in nodes:
        assert members(node.connect().join_shuffle(shuffle.id)) == {a.name, c.name}
        assert members(create(node)) == {a.name, c.name}
    with pytest.raises(barge.PeerUnavailable, match='"b" is draining'):
        create(a, owners=[b.name])
    with pytest.raises(barge.InvalidInput, match="replicas=3 needs as many nodes"):
        create(a, replicas=3)
    b.connect().resume()
    eventually(lambda: b.name in members(create(a)))
    b.kill()
    check(shuffle)


def test_spilled_shares_are_handed_over_within_the_caps(site):
    a, b = site.linked(2, host_memory="16M")
    shuffle = create(a, owners=[b.name])
    key = np.arange(1 << 20)
    for map_ in range(MAPS):
        with shuffle.writer(map_) as writer:
            writer.put({"key": key, "serial": key * 0 + map_}, partition_ids=key % PARTITIONS)
    assert b.stats()["spilled_bytes"] and b.terminate() == 0
    assert a.stats()["host_bytes_reserved"] <= 16 << 20
    for p in range(PARTITIONS):
        assert np.array_equal(column(shuffle.read(p), "key"), np.tile(key[p::PARTITIONS], MAPS))


def test_what_cannot_be_handed_over_is_named_and_logged_as_lost(site):
    node = site.one()
    shuffle = create(node)
    assert write(shuffle, 0)
    with pytest.raises(barge.PeerUnavailable, match=f'"{shuffle.name}" .no other node can take it'):
        node.connect().drain()
    assert node.terminate() == 0
    (line,) = (line for line in node.log().splitlines() if "shuffle_lost" in line)
    assert shuffle.name in line and shuffle.id in line


def test_a_handover_that_finds_no_room_is_named_at_the_deadline(site):
    a, b = link(site.one(), site.one(host_memory="16M", spill_dir="none"))
    shuffle = create(a, owners=[a.name])
    key = np.arange(1 << 19)
    for map_ in range(MAPS):
        with shuffle.writer(map_) as writer:
            writer.put({"key": key, "serial": key}, partition_ids=key % PARTITIONS)
    with pytest.raises(barge.Timeout, match=f'"{shuffle.name}" .under way'):
        a.connect().drain(timeout=0.5)
    a.connect().resume()
    eventually(lambda: held([b]) == [0])
    assert shuffle.read(0).num_rows == MAPS * len(key) // PARTITIONS


def test_a_drain_goes_to_another_node_if_its_successor_dies(site):
    a, b, c = site.linked(3, peer_timeout="1s")
    shuffle = create(a, owners=[a.name])
    assert write(shuffle, 0)
    for frozen, other in (b, c), (c, b):
        idle = create(a, owners=[a.name])
        freeze(frozen.pid)
        a.connect().drain()
        assert other.connect().join_shuffle(idle.id).decider == other.name
        a.connect().resume()
        thaw(frozen.pid)
        eventually(lambda frozen=frozen: frozen.stats()["peers_up"] == 2)
        other.connect().drain()
        other.connect().resume()
    assert write(shuffle, 1) and write(shuffle, 2)
    check(shuffle)


def test_a_stop_waits_for_a_peer_that_is_restarting(site):
    a, b = site.linked(2)
    shuffle = create(a)
    assert all(write(shuffle, map_) for map_ in range(MAPS))
    assert a.terminate() == 0
    b.process.terminate()
    eventually(lambda: "draining" in b.log())
    a.start()
    assert b.process.wait(30) == 0
    check(shuffle)


def test_a_short_cut_between_two_nodes_costs_no_replica(site):
    nodes = site.linked(2, peer_timeout="500ms")
    shuffle = create(nodes[0], nodes[0].name.__eq__, replicas=2)
    assert write(shuffle, 0)
    freeze(nodes[1].pid)
    with pytest.raises(barge.DataLost, match="dead or unreachable"):
        shuffle.read(0, timeout=30)
    thaw(nodes[1].pid)
    eventually(lambda: nodes[0].stats()["peers_up"] == 1)
    assert write(shuffle, 1) and write(shuffle, 2)
    assert "shuffle_moved" not in nodes[0].log()


def test_a_peer_may_be_removed_while_maps_write_to_it(site):
    a, b, c = site.linked(3)
    shuffle = create(a, c.name.__eq__, replicas=2)
    c.kill()
    for node in a, b:
        node.connect().remove_peer(c.name)
    assert all(write(shuffle, map_) for map_ in range(MAPS))
    check(shuffle)
