"""What an operator sees of shuffles, from any node, and how one is freed."""

import asyncio
import http.client
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest
from prometheus_client.parser import text_string_to_metric_families

import barge
from support import eventually, on_device
from support.programs import cli, report
from support.service import MIB, freeze, thaw

TABLE = pa.table({"k": np.arange(4000)})
HOSTILE = 'a "job"\x1b[31m\n\\'


def create(client, name, **options):
    return client.shuffle(name, TABLE, create=True, **{"partitions": 2, "maps": 1} | options)


def write(shuffle, map_, table=TABLE):
    """A quarter goes to the first of two partitions."""
    with shuffle.writer(map_) as writer:
        writer.put(table, splits=[1000])


def part(row, wanted):
    return {key: row[key] for key in wanted}


def samples_of(node):
    with closing(http.client.HTTPConnection(node.stats()["metrics"], timeout=30)) as link:
        link.request("GET", "/metrics")
        families = list(text_string_to_metric_families(link.getresponse().read().decode()))
    assert len({family.name for family in families}) == len(families)
    return {
        (sample.name.removeprefix("barge_shuffle_"), sample.labels["id"]): sample.value
        for family in families
        for sample in family.samples
        if "shuffle" in sample.labels
    }


def test_a_node_that_owns_nothing_sees_a_shuffle_from_start_to_end(site):
    a, b, c = site.linked(3, metrics="127.0.0.1:0")
    observer = c.connect()
    shuffle = create(a.connect(), "job", maps=6, owners=[a.name, b.name], ttl=7300)
    there = b.connect().join_shuffle(shuffle.id)
    for map_ in 1, 3:
        write(there, map_)
    writers = [shuffle.writer(0), there.writer(0), there.writer(2)]
    with ThreadPoolExecutor() as pool:
        read = pool.submit(there.read, 0, 30)
        eventually(lambda: observer.shuffles()[0]["waiting_readers"] == 1)
        (row,) = observer.shuffles()
        wanted = {"name": "job", "id": shuffle.id, "state": "writing", "decider": shuffle.decider}
        wanted |= {"maps": 6, "maps_committed": 2, "maps_missing": 4, "missing": "0, 2, 4-5"}
        wanted |= {"open_writers": 3, "replicas": 1, "replicas_held": 1, "unanswered": ""}
        wanted |= {"rows": 8000, "largest_partition": 1, "skew_percent": 150}
        assert part(row, wanted) == wanted
        assert 7200 < row["expires_unix_ms"] / 1000 - time.time() < 7301 - row["age_seconds"]
        nodes = [(node["node"], node["open_writers"], node["bytes"]) for node in row["nodes"]]
        sizes = [pytest.approx(size, rel=0.05) for size in (16000, 48000)]
        assert nodes == [("a", 1, sizes[0]), ("b", 2, sizes[1])]
        assert row["bytes"] == row["host_bytes"] == nodes[0][2] + nodes[1][2]

        line = rf"^job +{shuffle.id} +writing +2/6 +2 +1/1 +3 +1 +6[\d.]+ KiB +1\.5 +\d+s +2h$"
        for command in ["ls"], ["ls", "job"], ["status"], ["top", "-n1"], ["show", shuffle.id]:
            assert re.search(line, cli(c, *command).stdout, re.M), command
        shown = cli(c, "show", "job").stdout
        assert re.search(r"^missing maps +0, 2, 4-5$.*^b +0 B +4[\d.]+ KiB", shown, re.M | re.S)
        assert report(c, "ls") == []
        rows = [*report(c, "ls", "--shuffles"), *report(c, "status")["shuffle_list"]]
        for each in *rows, report(c, "show", "job"), *asyncio.run(observer.aio.shuffles()):
            assert part(each, [*wanted, "nodes"]) == wanted | {"nodes": row["nodes"]}

        samples = samples_of(c)
        for key in (
            "maps_committed",
            "maps_missing",
            "waiting_readers",
            "skew_percent",
            "host_bytes",
        ):
            assert samples[key, shuffle.id] == row[key]
        assert ("node_host_bytes", shuffle.id) not in samples
        assert samples_of(b)["node_host_bytes", shuffle.id] == nodes[1][2]

        for writer in writers:
            writer.abort()
        for map_ in 0, 2, 4, 5:
            write(shuffle, map_)
        assert read.result().num_rows == 6000
    wanted = {"state": "complete", "missing": "", "open_writers": 0, "waiting_readers": 0}
    assert part(observer.shuffles()[0], wanted) == wanted
    assert report(c, "rm", "job") == {"removed": 1}
    assert (observer.shuffles(), samples_of(c), cli(c, "ls").stdout) == ([], {}, "")


def test_bytes_are_counted_for_their_tier_and_each_replica(tx, rx, name, device):
    shuffle = create(tx, name, replicas=2)
    write(shuffle, 0, on_device(TABLE, device))
    (row,) = rx.shuffles(name)
    assert (row["replicas"], row["replicas_held"], row["rows"]) == (2, 2, 4000)
    tier = "host_bytes" if device == "cpu" else "gpu_bytes"
    assert [node[tier] for node in row["nodes"]] == [pytest.approx(32000, rel=0.05)] * 2
    shuffle.drop()


def test_an_abandoned_shuffle_is_named_counted_and_freed(site):
    node = site.one(host_memory="32M", spill_limit="32M")
    client, table = node.connect(), pa.table({"k": np.arange(MIB // 2)})

    def run(name, timeout):
        shuffle = client.shuffle(name, table, "k", partitions=4, maps=10, create=True)
        for map_ in range(10):
            with shuffle.writer(map_, timeout=timeout) as writer:
                writer.put(table)

    run("abandoned", 30)
    with pytest.raises(barge.NoSpace, match='the shuffle "abandoned"'):
        run("today", 1)
    assert client.stats()["no_space_total"] == 1
    assert re.search(r'no_space.*the shuffle \\"abandoned\\"', node.log())
    old, new = client.shuffles()
    assert (old["name"], old["state"], new["state"]) == ("abandoned", "complete", "writing")
    assert old["disk_bytes"] >= 8 * MIB and old["bytes"] == pytest.approx(40 * MIB, rel=0.01)
    assert cli(node, "rm", "abandoned").stdout == 'removed the shuffle "abandoned"\n'
    client.drop_shuffle("today")
    node.await_empty()
    run("today", 30)


def test_peers_that_hang_or_are_down_fail_no_listing(site):
    a, b, c = site.linked(3, metrics="127.0.0.1:0")
    client = a.connect()
    shuffle = create(client, "job", owners=[a.name, b.name])
    write(shuffle, 0)
    freeze(c.pid)
    assert samples_of(a)["maps_committed", shuffle.id] == 1
    (row,) = report(a, "ls", "--shuffles", "--timeout", "0.5")
    assert (row["state"], row["unanswered"]) == ("complete", "c")
    thaw(c.pid)
    b.kill()
    eventually(lambda: client.shuffles()[0]["state"] == "lost")
    wanted = {"lost_node": "b", "replicas_held": 0, "unanswered": "b"}
    assert part(c.connect().shuffles()[0], wanted) == wanted
    assert "did not say what they hold: b\n" in cli(c, "ls").stdout
    cli(c, "rm", "job")
    assert client.shuffles() == []


def test_a_shuffle_whose_owners_are_all_gone_can_be_removed(site):
    a, b = site.linked(2)
    client = a.connect()
    write(create(client, "job", owners=b.name), 0)
    b.kill()
    b.start()
    eventually(lambda: a.sees(b))
    assert [row["state"] for row in client.shuffles()] == ["lost"]
    assert report(a, "rm", "job") == {"removed": 1}
    assert client.shuffles() == []


def test_a_node_that_missed_a_drop_hears_of_it_from_a_listing(site):
    a, b = site.linked(2)
    shuffle = create(a.connect(), "job", owners=b.name)
    write(shuffle, 0)
    client = a.connect()
    client.remove_peer(b.name)
    shuffle.drop()
    client.add_peer(b.name, b.address)
    eventually(lambda: a.sees(b))
    assert client.shuffles() == []
    b.await_empty()
    write(create(client, "job", owners=b.name), 0)


def test_each_owner_logs_creation_drop_and_expiry(site):
    nodes = site.linked(2)
    client = nodes[0].connect()
    one, two = create(client, "one"), create(client, "two", ttl=0.3)
    one.drop()
    for node in nodes:
        eventually(lambda node=node: "shuffle_expired" in node.log())
        assert sorted(re.findall(r'event=shuffle_(\w+) .*?"(\w+)\\" \((\w+)\)', node.log())) == [
            ("created", "one", one.id),
            ("created", "two", two.id),
            ("dropped", "one", one.id),
            ("expired", "two", two.id),
        ]


def test_rows_and_skew_outlast_the_decider(site):
    nodes = site.linked(2)
    shuffle = create(nodes[0].connect(), "job", replicas=2)
    write(shuffle, 0)
    decider, other = nodes if shuffle.decider == nodes[0].name else nodes[::-1]
    other.connect().join_shuffle(shuffle.id).read(0)
    decider.kill()
    wanted = {"state": "complete", "rows": 4000, "largest_partition": 1, "skew_percent": 150}
    assert part(other.connect().shuffles()[0], wanted) == wanted


def test_a_daemon_stops_while_it_asks_its_peers(site):
    a, b = site.linked(2)
    client = a.connect()
    freeze(b.pid)

    async def give_up_and_stop():
        calls = [asyncio.create_task(client.aio.shuffles()) for _ in range(2)]
        await asyncio.sleep(0)
        assert client.peers()[0]["waiting"] == 2
        calls[0].cancel()
        assert a.terminate() == 0
        await asyncio.gather(*calls, return_exceptions=True)

    asyncio.run(give_up_and_stop())


def test_names_choose_among_tables_and_shuffles(site):
    node = site.one(metrics="127.0.0.1:0")
    client = node.connect()
    ids = {name: create(client, name).id for name in (HOSTILE, "job", "job/1", "job/2", "other")}

    def names(**match):
        return [row["name"] for row in client.shuffles(**match)]

    assert (names(), names(prefix="job/"), names(name="jo")) == ([*ids], ["job/1", "job/2"], [])
    assert len({id_ for _, id_ in samples_of(node)}) == 5
    for command in ["ls"], ["show", HOSTILE], ["status"], ["rm", HOSTILE]:
        assert "\x1b" not in cli(node, *command).stdout

    for name in "job", "job/1":
        client.send(TABLE, name).wait()
    assert report(node, "show", "job")["kind"] == "table"
    assert report(node, "show", "job", "--shuffles")["id"] == ids["job"]
    assert report(node, "rm", "job") == {"removed": 1}
    assert "no version 1" in cli(node, "rm", "job", "--version", "1", status=1).stderr
    assert report(node, "rm", "--shuffles", "--prefix", "job/") == {"removed": 2}
    assert report(node, "rm", "--prefix", "job") == {"removed": 1}
    assert report(node, "rm", ids["other"]) == {"removed": 1}
    assert names() == ["job"]
    assert "no such shuffle" in cli(node, "rm", "other", status=1).stderr
    assert "no shuffle named" in cli(node, "show", "other", "--shuffles", status=1).stderr
    cli(node, "rm", "job", "--shuffles", "--version", "1", status=2)
    cli(node, "rm", "--shuffles", "--prefix", "", status=2)


def test_a_long_list_of_missing_maps_is_cut(tx, name):
    shuffle = create(tx, name, maps=1000, owners=tx.name)
    for map_ in range(1, 140, 2):
        shuffle.writer(map_).commit()
    (row,) = tx.shuffles(name)
    assert (row["maps_missing"], row["skew_percent"]) == (930, 0)
    assert re.fullmatch(r"0, 2, 4, [\d, ]{190,210}\.\.\.", row["missing"])
    shuffle.drop()
