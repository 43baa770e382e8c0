"""Replicas and handover, beside the released daemon and client."""

import pytest
import scenarios

import barge


def create(node, **options):
    schema = scenarios.ROWS.schema
    return node.connect().shuffle("job", schema, "id", partitions=6, maps=2, **options)


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_released_client_needs_to_know_nothing_of_a_move(old, daemons, replicas):
    a, b, _ = daemons("new", "new", "new")
    assert scenarios.write_map(create(a, create=True, replicas=replicas), 1)
    if replicas == 1:
        assert b.terminate() == 0
    else:
        b.kill()
    old.call(scenarios.write_first_map_and_read, a.socket, "job")


def test_a_shuffle_with_a_released_owner_is_named_by_a_drain(daemons):
    a, _, _ = daemons("new", "new", "old")
    shuffle = create(a)
    assert scenarios.write_map(shuffle, 0) and scenarios.write_map(shuffle, 1)
    with pytest.raises(barge.PeerUnavailable, match=r'"job" .one of its owners is too old'):
        a.connect().drain()
    scenarios.check_partitions(shuffle)


def test_a_released_daemon_gets_no_share_and_no_wrong_rows(daemons):
    a, b, c = daemons("new", "new", "old")
    shuffle, outsider = (create(node, owners=[a.name]) for node in (a, c))
    assert scenarios.write_map(outsider, 0) and scenarios.write_map(shuffle, 1)
    scenarios.check_partitions(outsider)
    a.connect().drain()
    assert b.stats()["shuffle_pieces"] and not c.stats()["shuffle_pieces"]
    scenarios.check_partitions(shuffle)
    with pytest.raises(barge.DataLost):
        outsider.read(0)


def test_a_released_daemon_cannot_join_a_shuffle_with_replicas(daemons):
    a, b, c = daemons("new", "new", "old")
    create(a, owners=[a.name, b.name], create=True, replicas=2)
    with pytest.raises(barge.Unsupported, match=r'"c" is too old for shuffle "job"'):
        create(c, owners=[a.name, b.name])


def test_old_and_new_daemons_find_one_shuffle_with_few_partitions(daemons):
    nodes = daemons("new", "old", "new", "old")
    for number in range(12):
        first, *others = (
            node.connect().shuffle(f"job{number}", scenarios.ROWS.schema, partitions=1, maps=1)
            for node in nodes[number % 4 :] + nodes[: number % 4]
        )
        assert {other.id for other in others} == {first.id}
