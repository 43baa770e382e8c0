"""Versions that the sender sets, expiry, bounded names, superseding, and whole prefixes."""

import math
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import barge
from support import eventually
from support.programs import cli, report
from support.service import KIB, MIB, cpu_seconds, freeze, number_of, numbered, take_all, thaw

SIZES = pytest.mark.parametrize("size", [KIB, MIB], ids=["small", "large"])


@pytest.fixture(params=["local", "remote"])
def producer(request, tx, rx):
    """A client whose sends to `rx.name` stay on their node, or cross the link."""
    return rx if request.param == "local" else tx


def test_a_version_is_the_same_at_every_destination(tx, rx, name):
    rx.send(numbered(0, KIB), name).wait()
    assert tx.send(numbered(1), name, to=[tx.name, rx.name], version=40).wait().version == 40
    assert (tx.get(name).version, rx.get(name).version) == (40, 40)
    assert tx.send(numbered(2), name, to=rx.name).wait().version == 41


@pytest.mark.parametrize("version", [39, 40])
def test_a_version_that_does_not_rise_is_refused(producer, rx, name, version):
    producer.send(numbered(1, KIB), name, rx.name, version=40).wait()
    with pytest.raises(barge.InvalidInput, match=f"{name}.*version {version} does not rise.* 40"):
        producer.send(numbered(2, KIB), name, rx.name, version=version, keep=1).wait()
    assert take_all(rx, name) == [1]


def test_versions_end_where_reports_do(rx, name):
    rx.send(numbered(1, KIB), name, version=2**63 - 1).wait()
    with pytest.raises(barge.InvalidInput, match="version would be above"):
        rx.send(numbered(2, KIB), name).wait()
    assert rx.list(name)[0]["version"] == 2**63 - 1


@pytest.mark.parametrize(
    ("option", "value"),
    [("version", v) for v in (0, -1, 2**63, 1.5)]
    + [("max_depth", v) for v in (0, -1, "8")]
    + [(option, v) for option in ("ttl", "deadline") for v in (0, -1, math.nan, "1s")],
)
def test_bad_terms_are_refused(tx, name, option, value):
    with pytest.raises(barge.InvalidInput):
        tx.send(numbered(1, KIB), name, **{option: value})
    assert tx.list(name) == []


def test_after_waits_for_a_newer_version_and_gives_the_newest(producer, rx, name):
    reader, source = producer, rx.name
    rx.send(numbered(39, KIB), name, version=39).wait()
    assert reader.get(name, after=0, source=source).version == 39
    with pytest.raises(barge.Timeout, match="no version after 39"):
        reader.get(name, 0, after=39, source=source)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(reader.get, name, after=40, source=source)
        for version in (40, 45):
            rx.send(numbered(version, KIB), name, version=version).wait()
        assert number_of(waiting.result()) == 45
    assert reader.get(name, after=38, source=source).version == 45
    with pytest.raises(barge.InvalidInput, match="not both"):
        reader.get(name, version=45, after=1)


def test_a_worker_follows_its_trainer_through_a_crash(site):
    a, b = site.linked(2)
    tx, rx = a.connect(), b.connect()
    tx.send(numbered(5), "w", b.name, version=5, keep=1).wait()
    last = rx.get("w").version
    b.kill()
    b.start()
    tx.send(numbered(6), "w", b.name, version=6, keep=1).wait()
    assert number_of(rx.get("w", after=last)) == 6


def test_a_table_expires_but_its_holder_keeps_it(producer, rx, name):
    before = rx.stats()["tables_expired_total"]
    with ThreadPoolExecutor() as pool:
        held = pool.submit(rx.recv, name, ack=True)
        producer.send(numbered(1), name, rx.name, ttl=1).wait()
        held = held.result()
    for ttl in (600, math.inf, None):
        producer.send(numbered(2), name, rx.name, ttl=ttl).wait()
    eventually(lambda: rx.stats()["tables_expired_total"] == before + 1)
    rows = rx.list(name)
    assert [row["version"] for row in rows] == [2, 3, 4]
    assert rows[0]["expires_unix_ms"] - rows[0]["arrived_unix_ms"] == 600_000
    assert [row["expires_unix_ms"] for row in rows[1:]] == [0, 0]
    assert number_of(held) == 1
    held.release()
    assert len(rx.list(name)) == 3


@SIZES
def test_a_full_name_keeps_tickets_open_and_other_names_moving(producer, rx, name, size):
    tickets = [producer.send(numbered(n, size), name, rx.name, max_depth=2) for n in range(4)]
    tickets.append(producer.send(numbered(4, size), name, rx.name))
    tickets[1].wait()
    producer.send(numbered(9, size), f"{name} beside", rx.name).wait()
    assert take_all(rx, f"{name} beside") == [9]
    assert [ticket.done for ticket in tickets] == [True, True, False, False, False]
    unacknowledged = rx.recv(name, ack=True)
    assert len(rx.list(name)) == 2
    unacknowledged.ack()
    tickets[2].wait()
    assert not tickets[3].done
    assert [number_of(rx.recv(name)) for _ in range(4)] == [1, 2, 3, 4]


def test_a_wait_for_a_place_ends_by_deadline_cancel_drop_or_expiry(producer, rx, name):
    def send(number, **options):
        return producer.send(numbered(number), name, rx.name, max_depth=1, **options)

    send(0).wait()
    late, cancelled = send(1, deadline=0.3), send(2)
    with pytest.raises(barge.Timeout, match="holds 1 tables, and max_depth is 1"):
        late.wait()
    cancelled.cancel()
    with pytest.raises(barge.Interrupted):
        cancelled.wait()
    brief = send(3, ttl=0.05)
    late.retry()
    rx.drop(name)
    brief.wait()
    late.wait()
    assert take_all(rx, name) == [1]


def test_many_producers_and_consumers_never_pass_the_depth(tx, rx, name):
    depth, each, depths = 3, 60, []

    def produce(which):
        client = (tx, rx)[which % 2]
        numbers = range(which * each, (which + 1) * each)
        sent = [
            client.send(numbered(n, KIB << n % 9), name, rx.name, max_depth=depth) for n in numbers
        ]
        return [ticket.wait() for ticket in sent]

    def consume(_):
        got = []
        for _ in range(2 * each):
            depths.append(len(rx.list(name)))
            got.append(number_of(rx.recv(name)))
        return got

    with ThreadPoolExecutor(6) as pool:
        consumed = pool.map(consume, range(2))
        list(pool.map(produce, range(4)))
        consumed = list(consumed)
    assert sorted(consumed[0] + consumed[1]) == list(range(4 * each))
    assert max(depths) == depth
    for got in consumed:
        for which in range(4):
            own = [n for n in got if n // each == which]
            assert own == sorted(own)


def test_a_stop_fails_the_sends_that_wait_for_a_place(site):
    daemon = site.one(drain_timeout="50ms")
    client = daemon.connect()
    tickets = [client.send(numbered(n), "t", max_depth=1, ttl=600) for n in range(3)]
    daemon.restart()
    with pytest.raises(barge.DaemonUnavailable):
        tickets[2].wait()
    assert take_all(daemon.connect(), "t") == [0]


@pytest.mark.parametrize("keep", [1, 2])
@pytest.mark.parametrize("end", [freeze, "kill"], ids=["stalled", "dead"])
def test_only_the_newest_versions_wait_for_a_slow_peer(site, keep, end):
    a, b, c = site.linked(3, host_memory="64M", spill_dir="none", peer_timeout="60s")
    tx, steps = a.connect(), 12
    freeze(c.pid) if end is freeze else c.kill()
    tickets = []
    for step in range(1, steps + 1):
        table = numbered(step, 6 * MIB)
        tickets.append(tx.send(table, "w", [c.name, b.name], keep=keep, version=step))
        assert number_of(b.connect().get("w", after=step - 1)) == step
    assert [ticket.wait().path for ticket in tickets[:-keep]] == ["superseded"] * (steps - keep)
    assert tx.stats()["tables_superseded_total"] == steps - keep
    assert tx.stats()["host_bytes_used"] <= keep * 6 * MIB + MIB
    thaw(c.pid) if end is freeze else c.start()
    assert [ticket.wait().version for ticket in tickets[-keep:]] == [steps - 1, steps][-keep:]
    assert c.stats()["tables_received_total"] == keep


def test_a_durable_or_a_lower_version_supersedes_nothing(site):
    a, b = site.linked(2)
    tx = a.connect()
    b.kill()
    kept = [tx.send(numbered(n), "durable", b.name, keep=1, durable=True) for n in range(3)]
    kept.append(tx.send(numbered(5), "w", b.name, keep=1, version=5))
    lower = tx.send(numbered(4), "w", b.name, keep=1, version=4)
    witness = [tx.send(numbered(n), "witness", b.name, keep=1) for n in range(2)]
    assert witness[0].wait().path == "superseded"
    b.start()
    assert [ticket.wait().version for ticket in kept] == [1, 2, 3, 5]
    with pytest.raises(barge.InvalidInput, match="does not rise"):
        lower.wait()


def test_a_table_that_was_cancelled_supersedes_nothing(site):
    a, b = site.linked(2)
    tx = a.connect()
    b.kill()
    kept = [tx.send(numbered(n), "w", b.name, keep=10) for n in range(3)]
    tx.send(numbered(3), "w", b.name, keep=1).cancel()
    witness = [tx.send(numbered(n), "witness", b.name, keep=1) for n in range(2)]
    assert witness[0].wait().path == "superseded"
    b.start()
    assert [ticket.wait().version for ticket in kept] == [1, 2, 3]


def test_a_table_that_waits_for_a_dead_peer_frees_the_share_of_a_healthy_one(site):
    a, b, c = site.linked(3, host_memory="64M", spill_dir="none")
    tx, rx = a.connect(), b.connect()
    c.kill()
    for n in range(3):
        tx.send(numbered(n, 7 * MIB), "both", [b.name, c.name])
        assert number_of(rx.recv("both")) == n
    for n in range(6):
        tx.send(numbered(n, 7 * MIB), "alone", b.name, timeout=5).wait()
    assert take_all(rx, "alone") == list(range(6))
    a.kill()


@SIZES
def test_a_timeout_of_zero_delivers(tx, rx, name, size):
    tx.send(numbered(0, size), name, rx.name).wait()
    for n in range(1, 20):
        tx.send(numbered(n, size), name, rx.name, timeout=0)
    assert [number_of(rx.recv(name)) for _ in range(20)] == list(range(20))


def test_the_deadline_is_apart_from_the_timeout(site):
    a, b = site.linked(2)
    tx = a.connect()
    b.kill()
    patient = tx.send(numbered(1), "t", b.name, timeout=0.05, deadline=math.inf)
    hasty = tx.send(numbered(2), "t", b.name, timeout=None, deadline=0.2)
    with pytest.raises(barge.PeerUnavailable):
        hasty.wait()
    hasty.retry(timeout=0)
    b.start()
    assert [patient.wait().version, hasty.wait().version] == [1, 2]


def test_a_prefix_is_listed_and_dropped_on_one_node_or_all(site):
    daemons = a, b, c = site.linked(3)
    tx = a.connect()
    for name in ("job/1", "job/1", "job/2", "jobs", "job%"):
        tx.send(numbered(1, KIB), name, [each.name for each in daemons]).wait()
    assert [row["name"] for row in tx.list(prefix="job/")] == ["job/1", "job/1", "job/2"]
    assert len(tx.list(prefix="")) == 5
    assert sorted(row["node"] for row in tx.list("job/2", everywhere=True)) == ["a", "b", "c"]
    assert b.connect().drop(prefix="job/", version=2) == 1
    assert tx.drop(prefix="job/", everywhere=True) == 8
    assert [row["name"] for row in tx.list(everywhere=True)] == ["jobs", "job%"] * 3
    c.kill()
    with pytest.raises(barge.PeerUnavailable, match=r'2 tables were dropped.*on "c"'):
        barge.connect(a.socket, 0.3).drop("jobs", everywhere=True)
    assert b.connect().list("jobs") == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"prefix": ""}, "prefix is empty"),
        ({}, "name or a prefix"),
        ({"name": "a", "prefix": "a"}, "not both"),
    ],
)
def test_a_drop_must_say_what(tx, name, arguments, words):
    tx.send(numbered(1, KIB), name).wait()
    with pytest.raises(barge.InvalidInput, match=words):
        tx.drop(**arguments)
    assert len(tx.list(name)) == 1


def test_the_command_has_them_all(site, tmp_path):
    a, b = site.linked(2)
    file = tmp_path / "t.barge"
    barge.save(numbered(1, KIB), file)
    terms = ["--version", 7, "--ttl", "10m", "--durable", "--max-depth", 1, "--deadline", "0.5"]
    assert report(a, "send", file, "--name", "job/t", "--to", b.name, *terms)["version"] == 7
    assert (
        "max_depth" in cli(a, "send", file, "--name", "job/t", "--to", "b", *terms, status=1).stderr
    )
    assert report(b, "ls")[0]["durable"] is True
    heading, row = cli(a, "ls", "--prefix", "job/", "--everywhere").stdout.splitlines()
    assert heading.split()[-3:] == ["AGE", "EXPIRES", "NODE"]
    assert re.search(r" \d+s +9m +b$", row.rstrip())
    for wrong in (["rm", "--prefix", ""], ["rm", "t", "--prefix", "t"], ["send", file, "--ttl", 0]):
        cli(a, *wrong, status=2)
    assert report(a, "rm", "--prefix", "job/", "--everywhere") == {"removed": 1}


def test_no_lookup_walks_the_versions(site):
    """The daemon's work for the same calls, among 300 tables and then among 30,000."""
    daemon = site.one()
    client, table = daemon.connect(), barge.pack(numbered(1, 8))

    def cost(name, count):
        for _ in range(count):
            client.send(table, name)
        held = [client.recv(name, ack=True) for _ in range(count - 1)]
        before = cpu_seconds(daemon.pid)
        for _ in range(3000):
            client.get(name, version=count // 2).release()
            client.recv(name, ack=True).release()
        spent = cpu_seconds(daemon.pid) - before
        assert len(held) == count - 1
        return spent

    assert cost("many", 30_000) < 3 * cost("few", 300) + 0.05


@pytest.mark.parametrize("size", [8 * KIB, 40 * KIB], ids=["small", "large"])
def test_deleting_many_spilled_tables_takes_one_worker(site, size):
    daemon = site.one(host_memory="4M")
    client, table = daemon.connect(), barge.pack(numbered(1, size))
    for _ in range(3000):
        client.send(table, "q")
    assert client.drop("q") == 3000
    client.send(numbered(2, 3 * MIB), "large").wait()
    assert take_all(client, "large") == [2]
    daemon.await_empty()
