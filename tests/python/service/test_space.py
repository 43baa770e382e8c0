"""Held tables keep little more than their own bytes, and a daemon that is full says so."""

import os
import resource
import time
import urllib.request

import numpy as np
import pyarrow as pa
import pytest

import barge
from support import assert_same, eventually
from support.programs import cli, report
from support.service import KIB, MIB, freeze, number_of, numbered, slab_bytes, status_bytes, thaw


def assert_cap_holds(daemon):
    stats = daemon.stats()
    assert slab_bytes(daemon.pid) <= stats["host_bytes_reserved"] <= stats["host_bytes_cap"]
    assert status_bytes(daemon.pid, "RssShmem") <= stats["host_bytes_cap"] + 16 * MIB  # and UCX's
    assert stats["gpu_bytes_reserved"] <= stats["gpu_bytes_cap"]


@pytest.mark.parametrize("device", ["cpu", "test:0"])
def test_a_held_table_does_not_keep_the_slab_of_a_larger_one(site, device):
    daemon = site.one(host_memory="128M", gpu_memory="128M", test_device="yes")
    client = daemon.connect()
    client.send(numbered(1, 100 * MIB), "big", device=device)
    client.recv("big").release()
    client.send(numbered(2, 17 * MIB), "model", device=device)
    held = client.get("model")
    client.send(numbered(3, 100 * MIB), "big", device=device, timeout=5)
    assert_cap_holds(daemon)
    assert (number_of(held), number_of(client.recv("big"))) == (2, 3)


@pytest.mark.parametrize(("size", "step"), [(MIB, 16), (64 * KIB + 8, 2)])
def test_a_third_of_the_cap_arrives_among_tables_that_a_backlog_left(site, size, step):
    a, b = site.linked(2, host_memory="48M", spill_dir="none")
    tx, rx = a.connect(), b.connect()
    held = {}
    for round_ in range(3):
        numbers = range(1000 * round_, 1000 * round_ + (40 * MIB - len(held) * size) // size)
        for n in numbers:
            rx.send(numbered(n, size), "q", timeout=5)
        held |= {n: rx.recv("q") for n in numbers}
        held = dict(list(held.items())[::step])
        tx.send(numbered(7, 16 * MIB), "big", to=b.name, timeout=5).wait()
        assert_cap_holds(b)
        assert number_of(rx.recv("big")) == 7
        assert [number_of(table) for table in held.values()] == list(held)
    assert b.stats()["no_space_total"] == 0


@pytest.mark.parametrize("how", [{}, {"ack": True}, {"timeout": 0}], ids=str)
@pytest.mark.parametrize("device", ["cpu", "test:0"])
def test_a_recv_of_some_columns_frees_the_rest(site, device, how):
    daemon = site.one(host_memory="16M", gpu_memory="16M", test_device="yes", spill_dir="none")
    client, kept = daemon.connect(), []
    for n in range(12):
        data = {"obs": np.ones(4 * MIB, np.uint8), "x": numbered(n, 8)["x"]}
        client.send(data, "q", timeout=5, device=device)
        kept.append(client.recv("q", columns=["x"], **how))
        if "ack" in how:
            kept[-1].ack()
    assert [(str(table.device), number_of(table)) for table in kept] == [
        (device, n) for n in range(12)
    ]
    stats = client.stats()
    assert stats["host_bytes_used"] + stats["gpu_bytes_used"] <= 12 * 256


def test_a_recv_of_most_of_a_table_makes_no_copy(site):
    client = site.one().connect()
    client.send({"obs": np.ones(3 * MIB, np.uint8), "x": np.ones(2 * MIB, np.uint8)}, "q")
    before = client.stats()
    table = client.recv("q", columns=["obs"])
    after = client.stats()
    assert np.from_dlpack(table["obs"]).all()
    for key in "host_bytes_used", "host_bytes_reserved":
        assert after[key] == before[key]


@pytest.mark.parametrize("columns", [["b"], ["b", "b"]], ids=str)
@pytest.mark.parametrize("cap", ["2M", "8M"])
def test_a_recv_of_some_columns_works_with_and_without_room(site, cap, columns):
    daemon = site.one(host_memory=cap, spill_dir="none")
    client = daemon.connect()
    rows = 2 * MIB // 32
    table = pa.table({name: np.arange(rows) + ord(name) for name in "abcd"})
    client.send(table, "t")
    with pytest.raises(barge.InvalidInput, match="nothing"):
        client.recv("t", 5, columns=["nothing"])
    part = client.recv("t", 5, columns=columns)
    assert_same(pa.table(part), table.select(columns))
    eventually(lambda: client.stats()["host_bytes_used"] <= rows * 8 * len(columns))
    assert client.stats()["no_space_total"] == 0


def send_until_refused(client, name, hold=lambda name: None, **options):
    """Gives the message. `name` may have a place for the table's number."""
    for n in range(100):
        try:
            client.send(numbered(n), name.format(n), timeout=1, **options)
        except barge.NoSpace as error:
            return str(error)
        hold(name.format(n))
    pytest.fail("no table was refused")


def assert_blamed(daemon, limit):
    stats = daemon.stats()
    assert stats["no_space_limit"] == limit, stats["no_space_message"]
    assert stats[f"no_space_{limit}_total"] == stats["no_space_total"] > 0


def space_finding(daemon):
    (finding,) = (row for row in report(daemon, "doctor") if row["check"] == "space")
    return finding


def test_a_refusal_shows_everywhere(site):
    daemon = site.one(host_memory="8M", spill_limit="8M", metrics="127.0.0.1:0")
    client = daemon.connect()
    assert space_finding(daemon)["result"] == "ok"
    assert "warning" not in cli(daemon, "top", "--count", "1").stdout
    client.send(numbered(0, 2 * MIB), "weights")
    message = send_until_refused(client, "teamA/{}")
    holders = 'most is held by names that start with "teamA/" (13 MiB), the name "weights" (2 MiB)'
    assert "of the spill_limit of 8 MiB are used" in message
    assert message.endswith(f"{holders}; raise spill_limit or host_memory")
    for _ in range(20):
        with pytest.raises(barge.NoSpace, match="teamA/"):
            client.send(numbered(0, 8), "teamB/x", timeout=0)

    assert_blamed(daemon, "spill_limit")
    stats = client.stats()
    assert stats["no_space_total"] == 21
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{stats['metrics']}/metrics") as page:
        assert "\nbarge_no_space_spill_limit_total 21\n" in page.read().decode()
    lines = [line for line in daemon.log().splitlines() if "event=no_space" in line]
    assert 1 <= len(lines) <= 1 + stats["uptime_seconds"] // 10
    assert "teamA/" in lines[0]
    finding = space_finding(daemon)
    assert finding["result"] == "warn"
    top = cli(daemon, "top", "--count", "1").stdout
    assert "warning   21 refused" in top
    for text in finding["detail"], top:
        assert holders in text
        assert "spill_limit" in text


def test_doctor_warns_of_a_full_daemon_before_it_refuses(site):
    daemon = site.one(host_memory="2M", spill_dir="none")
    daemon.connect().send(numbered(0, 2 * MIB), "t")
    assert space_finding(daemon)["result"] == "warn"


@pytest.mark.parametrize(("device", "limit"), [("cpu", "host_memory"), ("test:0", "gpu_memory")])
def test_without_a_disk_the_cap_is_to_blame(site, device, limit):
    daemon = site.one(host_memory="4M", gpu_memory="4M", test_device="yes", spill_dir="none")
    message = send_until_refused(daemon.connect(), "batch-{}.é", device=device)
    assert message.endswith(f'names that start with "batch-" (4 MiB); raise {limit}')
    assert_blamed(daemon, limit)
    with pytest.raises(barge.NoSpace, match=f"never fit in 4 MiB; raise {limit}"):
        daemon.connect().send(numbered(0, 5 * MIB), "t", device=device)
    assert daemon.stats()[f"no_space_{limit}_total"] == 2


def test_leases_are_to_blame_when_nothing_can_spill(site):
    daemon = site.one(host_memory="4M")
    client, held = daemon.connect(), []
    client.send(numbered(0, 3 * MIB), "spilled")
    message = send_until_refused(client, "q", lambda name: held.append(client.recv(name)))
    assert f"most is held by the leases of process {os.getpid()} (4 MiB); release some" in message
    assert "spill_limit" not in message
    assert_blamed(daemon, "leases")


def test_a_disk_that_fails_is_to_blame(site):
    daemon = site.one(host_memory="4M")
    client = daemon.connect()
    for n in range(4):
        client.send(numbered(n), "t")
    daemon.limit(resource.RLIMIT_FSIZE, MIB // 2)
    assert "spilling fails" in send_until_refused(client, "t")
    daemon.limit(resource.RLIMIT_FSIZE, None)
    assert_blamed(daemon, "disk")


@pytest.mark.parametrize(
    ("settings", "count"), [({"spill_dir": "none"}, 3), ({"spill_limit": "5M"}, 7)], ids=str
)
def test_a_peer_that_tables_wait_for_is_named(site, settings, count):
    a, b = site.linked(2, host_memory="8M", **settings)
    client = a.connect()
    freeze(b.pid)
    tickets = [client.send(numbered(n), "t", to=b.name) for n in range(count)]
    message = send_until_refused(client, "t", to=b.name)
    assert f'most is held by tables that wait for "{b.name}" (3 MiB); see to those' in message
    assert_blamed(a, "peer_share")
    message = send_until_refused(client, "mine")
    assert f'tables that wait for "{b.name}" ({count} MiB)' in message
    thaw(b.pid)
    for ticket in tickets:
        ticket.wait()


def test_a_durable_table_that_passes_spill_limit_is_counted(site):
    daemon = site.one(spill_limit="3M")
    client = daemon.connect()
    client.send(numbered(0, 2 * MIB), "first", durable=True).wait()
    with pytest.raises(barge.NoSpace, match=r'"first" \(2 MiB\); take or drop tables'):
        client.send(numbered(1, 2 * MIB), "second", durable=True).wait()
    assert_blamed(daemon, "spill_limit")


def test_a_receiver_counts_what_it_refuses_its_peer(site):
    a, b = site.linked(2, host_memory="4M", spill_dir="none")
    b.connect().send(numbered(0, 4 * MIB), "forgotten")
    with pytest.raises(barge.NoSpace, match='the name "forgotten"'):
        a.connect().send(numbered(1), "t", to=b.name, timeout=0.5).wait()
    assert_blamed(b, "host_memory")
    assert (a.stats()["no_space_total"], b.stats()["no_space_total"]) == (0, 1)


def test_a_shuffle_is_named_and_its_refused_put_is_counted(site):
    daemon = site.one(host_memory="8M", spill_dir="none")
    table = pa.table({"x": np.arange(MIB // 16)})
    shuffle = daemon.connect().shuffle("job", table.schema, partitions=1, maps=1)
    writer = shuffle.writer(0, timeout=1)

    def put_many():
        for _ in range(20):
            writer.put(table, splits=[])

    with pytest.raises(barge.NoSpace, match='most is held by the shuffle "job"'):
        put_many()
    assert_blamed(daemon, "host_memory")


def test_records_are_to_blame_when_tables_are_many_and_empty(site):
    daemon = site.one(host_memory="2M")
    client = daemon.connect()
    empty = pa.schema({"x": pa.int8()}, metadata={"note": "x" * 4 * MIB}).empty_table()

    def send_many():
        for n in range(40):
            client.send(empty, f"notes/{n}")

    with pytest.raises(barge.NoSpace, match=r'records take.*"notes/" \(32 tables\); drop some'):
        send_many()
    assert_blamed(daemon, "records")


def test_what_has_another_way_is_no_refusal(site):
    daemon = site.one(test_device="yes", gpu_memory="4M", host_memory="4M")
    client = daemon.connect()
    for n in range(8):
        client.send(numbered(n, 2 * MIB + 8), "t", device="test:0")
    held = [client.recv("t") for _ in range(8)]
    assert [number_of(table) for table in held] == list(range(8))
    assert client.stats()["no_space_total"] == 0
    assert "no_space" not in daemon.log()


def test_refusals_do_not_each_visit_every_table(site):
    daemon = site.one(host_memory="4M", spill_dir="none", log_level="debug")
    client, small = daemon.connect(), barge.pack(numbered(0, 8))
    for n in range(4 * MIB // 256):
        client.send(small, f"t/{n}")
    start = time.monotonic()
    for _ in range(200):
        with pytest.raises(barge.NoSpace, match='"t/"'):
            client.send(small, "more", timeout=0)
    # An answer for so many tables is given again for a third of a second.
    assert 1 <= daemon.log().count("event=tables_weighed") <= 2 + (time.monotonic() - start) * 4
