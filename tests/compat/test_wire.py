"""Clients and daemons of the two versions work together, in every pairing."""

import pytest
import scenarios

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


@pytest.mark.parametrize(("first", "second"), [("old", "new"), ("new", "old")])
def test_old_and_new_clients_share_a_shuffle(old, daemons, first, second):
    a, b = daemons(first, second)
    shuffle = scenarios.join(a.connect(), "job")
    assert scenarios.write_map(shuffle, 1)
    old.call(scenarios.write_first_map_and_read, b.socket, "job")
    scenarios.check_partitions(shuffle)
