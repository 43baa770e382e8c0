"""What users do with two daemons, written against the released Python package.

Either version of the package runs these, so they use nothing that was added later.
"""

import numpy as np
import pyarrow as pa
import pytest

import barge
from support import assert_same, eventually, generate
from support.service import KIB, MIB, number_of, numbered, take_all

# Both daemons have this `host_memory`, so that a scenario can make them spill.
MEMORY = 16 * MIB
ROWS = pa.table({"id": range(100_000), "city": ["Oslo", None, "Lima", ""] * 25_000})


def small_tables_stream_in_order(tx, rx):
    """A released client sends the first 64 on credit through the socket, and then uses its ring."""
    sizes = [8, KIB, 4 * KIB, 31 * KIB] * 150
    for number, size in enumerate(sizes):
        tx.send(numbered(number, size), "unticketed", to=rx.name)
    tickets = [tx.send(numbered(n, KIB), "ticketed", to=rx.name) for n in range(300)]
    assert [ticket.wait(60).version for ticket in tickets] == list(range(1, 301))
    assert [number_of(rx.recv("unticketed")) for _ in sizes] == list(range(len(sizes)))
    assert take_all(rx, "ticketed") == list(range(300))


def tables_of_every_size_arrive_in_order(tx, rx):
    sizes = [8, 33 * KIB, 65 * KIB, 9 * MIB, 8, MIB]
    for device, packer in ("cpu", "client"), ("test:0", "client"), ("test:0", "daemon"):
        for number, size in enumerate(sizes):
            data = barge.pack(numbered(number, size), device=device)
            ticket = tx.send(data, "t", to=rx.name, pack=packer)
        assert ticket.wait(60).packed_by == packer
        for number in range(len(sizes)):
            with rx.recv("t") as table:
                assert (str(table.device), number_of(table)) == (device, number)


def tables_of_every_type_arrive(tx, rx):
    for seed in range(40):
        table = generate.random_table(seed)
        tx.send(table, "t", to=[tx.name, rx.name]).wait(60)
        for client in tx, rx:
            assert_same(pa.table(client.recv("t", validate="full")), table)


def get_recv_and_ack(tx, rx):
    for number in range(4):
        tx.send(numbered(number), "t", to=rx.name, keep=3).wait(60)
    assert number_of(rx.get("t")) == 3
    assert number_of(rx.get("t", version=3, copy=True)) == 2
    rx.recv("t", ack=True).release()
    eventually(lambda: not any(row["leases"] for row in rx.list("t")))
    with rx.recv("t", ack=True) as table:
        assert number_of(table) == 1
        table.ack()
    assert take_all(rx, "t") == [2, 3]
    with pytest.raises(barge.Timeout):
        rx.recv("t", timeout=0.01)


def _check_parts(client, name, **options):
    assert_same(pa.table(client.get(name, **options)), ROWS)
    for start, stop in (3, 11), (7, 90_001):
        part = client.get(name, columns=["city"], rows=(start, stop), **options)
        assert_same(pa.table(part), ROWS.select(["city"]).slice(start, stop - start))
    with pytest.raises(barge.InvalidInput, match="typo"):
        client.get(name, columns=["typo"], **options)


def parts_and_remote_gets(tx, rx):
    for device in "cpu", "test:0":
        tx.send(ROWS, "t", device=device).wait(60)
        _check_parts(tx, "t")
        _check_parts(rx, "t", source=tx.name)
    with pytest.raises(barge.Timeout):
        rx.get("absent", source=tx.name, timeout=0.05)


def spilled_tables(tx, rx):
    def spill_all():
        for number in range(5):
            tx.send(numbered(number, MEMORY // 4), "filler", to=rx.name).wait(60)
        assert rx.list("t")[0]["place"] == "disk"

    tx.send(ROWS, "t", to=rx.name).wait(60)
    for client, options in (rx, {}), (tx, {"source": rx.name}):
        spill_all()
        part = client.get("t", rows=(50_001, 50_011), **options)
        assert_same(pa.table(part), ROWS.slice(50_001, 10))
        del part
        _check_parts(client, "t", **options)
    assert take_all(rx, "filler") == list(range(5)) * 2


def a_table_that_finds_no_memory_is_read_out(tx, rx):
    tx.send(ROWS, "t", to=rx.name).wait(60)
    held = []
    for number in range(15):
        rx.send(numbered(number, MEMORY // 16), "filler").wait(60)
        held.append(rx.recv("filler"))
    assert rx.list("t")[0]["place"] == "disk"
    assert_same(pa.table(rx.get("t", rows=(5, 99_000))), ROWS.slice(5, 98_995))
    assert_same(pa.table(rx.recv("t")), ROWS)
    assert [number_of(table) for table in held] == list(range(15))


def join(client, name):
    return client.shuffle(name, ROWS.schema, "id", partitions=6, maps=2)


def write_map(shuffle, number):
    """The two maps together write ROWS: a few rows, many, and some from a device."""
    half = ROWS.slice(50_000 * number, 50_000)
    with shuffle.writer(number) as writer:
        writer.put(half.slice(0, 5))
        writer.put(half.slice(5, 40_000))
        writer.put(barge.pack(half.slice(40_005), device="test:0"))
    return writer.won


def check_partitions(shuffle):
    owners = barge.hash_rows(ROWS, "id").to_numpy().astype(np.int64) % 6
    expected = [ROWS.filter(owners == partition) for partition in range(6)]
    assert [size.rows for size in shuffle.sizes()] == [len(rows) for rows in expected]
    for partition, rows in enumerate(expected):
        assert_same(pa.table(shuffle.read(partition, device="cpu")), rows)
        batches = shuffle.read_batches(partition, max_bytes=100 * KIB, device="cpu")
        batches = [pa.table(batch.copy()) for batch in batches]
        assert len(batches) > 1
        assert_same(pa.concat_tables(batches), rows)


def shuffles_with_either_decider(tx, rx):
    deciders = set()
    for number in range(20):  # a shuffle's name chooses its decider
        first, second = join(tx, f"job{number}"), join(rx, f"job{number}")
        assert first.decider == second.decider
        if first.decider not in deciders:
            deciders.add(first.decider)
            aborted = second.writer(0)
            aborted.put(ROWS.slice(0, 100))
            aborted.abort()
            wins = [write_map(first, 0), write_map(second, 1), write_map(second, 0)]
            assert wins == [True, True, False]
            check_partitions(first)
            check_partitions(second)
        first.drop()
        with pytest.raises(barge.DataLost):
            second.sizes()
    assert deciders == {tx.name, rx.name}


def administration(tx, rx):
    tx.send(ROWS, "t", to=rx.name).wait(60)
    assert [(row["name"], row["rows"], row["sender"]) for row in rx.list()] == [
        ("t", len(ROWS), tx.name)
    ]
    assert [column["name"] for column in rx.describe("t")] == ["id", "city"]
    assert (tx.stats()["tables_sent_total"], rx.stats()["tables_received_total"]) == (1, 1)
    assert rx.drop("t") == 1

    rx.drain()
    with pytest.raises(barge.DaemonUnavailable, match="drain"):
        rx.send(ROWS, "t")
    cancelled, late = tx.send(ROWS, "t", to=rx.name), tx.send(ROWS, "t", to=rx.name, timeout=0.2)
    cancelled.cancel()
    with pytest.raises(barge.Interrupted):
        cancelled.wait(60)
    with pytest.raises((barge.Timeout, barge.PeerUnavailable)):
        late.wait(60)
    rx.resume()
    late.retry().wait(60)
    assert len(rx.list("t")) == 1

    (peer,) = tx.peers()
    assert (peer["name"], peer["up"]) == (rx.name, True)
    rx.remove_peer(tx.name)
    tx.remove_peer(rx.name)
    tx.add_peer(rx.name, peer["address"])
    assert tx.send(ROWS, "again", to=rx.name).wait(60).version == 1


ALL = [
    small_tables_stream_in_order,
    tables_of_every_size_arrive_in_order,
    tables_of_every_type_arrive,
    get_recv_and_ack,
    parts_and_remote_gets,
    spilled_tables,
    a_table_that_finds_no_memory_is_read_out,
    shuffles_with_either_decider,
    administration,
]


def run(scenario, first_socket, second_socket):
    globals()[scenario](barge.connect(first_socket), barge.connect(second_socket))


def write_first_map_and_read(socket, name):
    shuffle = join(barge.connect(socket), name)
    assert write_map(shuffle, 0)
    check_partitions(shuffle)
