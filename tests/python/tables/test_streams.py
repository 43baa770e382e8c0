"""send_stream and recv_stream."""

import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import barge
import support
from support.service import MIB

SCHEMA = pa.schema([("x", pa.int64())], metadata={"origin": "test"})


def batches(count, rows=10, first=0):
    for start in range(first, first + count * rows, rows):
        yield pa.record_batch([np.arange(start, start + rows)], SCHEMA)


def reader(source):
    return pa.RecordBatchReader.from_batches(SCHEMA, source)


def values(tables):
    return [x for table in tables for x in np.from_dlpack(table["x"]).tolist()]


class Foreign:
    """An Arrow stream that is not pyarrow's."""

    def __init__(self, source):
        self.__arrow_c_stream__ = source.__arrow_c_stream__


SOURCES = {
    "reader": reader,
    "foreign": lambda made: Foreign(reader(made)),
    "table": lambda made: pa.Table.from_batches(made, SCHEMA),
    "dataset": lambda made: pa.dataset.dataset(list(made), SCHEMA),
}


@pytest.mark.parametrize("count", [0, 20])
@pytest.mark.parametrize("kind", SOURCES)
def test_arrow_goes_in_and_comes_out(tx, rx, name, kind, count):
    assert tx.send_stream(SOURCES[kind](batches(count)), name, to=rx.name).wait().done
    expected = pa.Table.from_batches(batches(count), SCHEMA)
    assert pa.table(rx.recv_stream(name)).equals(expected, check_metadata=True)
    assert rx.list(name) == []


def test_a_data_set_keeps_its_partitions_and_its_filter(tx, name, tmp_path):
    table = pa.table({"x": range(100), "part": pa.array([0] * 50 + [1] * 50, "int32")})
    pq.write_to_dataset(table, tmp_path, ["part"])
    dataset = pa.dataset.dataset(tmp_path, partitioning="hive")
    for source in dataset, dataset.filter(pa.dataset.field("x") > 60), dataset.scanner(["x"]):
        tx.send_stream(source, name)
        assert pa.table(tx.recv_stream(name)).sort_by("x") == source.to_table().sort_by("x")


def test_an_iterable_reaches_each_node_on_any_device(tx, rx, name, device):
    source = ({"x": np.arange(3) + 3 * step} for step in range(4))
    tx.send_stream(source, name, [tx.name, rx.name], device=device)
    stream = rx.recv_stream(name)
    tables = list(stream)
    assert [(t.device, t.metadata, t.read_only) for t in tables] == [(device, {}, False)] * 4
    assert values(table.copy(device="cpu") for table in tables) == list(range(12))
    assert list(stream) == []
    assert pa.table(tx.recv_stream(name))["x"].to_pylist() == list(range(12))


def test_nested_data_keeps_its_shape(tx, name):
    steps = [{"in": {"x": np.arange(9000) + n}, "y": np.arange(9000), "step": n} for n in range(2)]
    tx.send_stream(steps, name, max_bytes=1 << 10)
    trees = [table.to_tree(np.from_dlpack) for table in tx.recv_stream(name)]
    assert [(tree["step"], tree["in"]["x"][-1]) for tree in trees] == [(0, 8999), (1, 9000)]


def test_an_empty_iterable_ends(tx, name):
    tx.send_stream([], name)
    assert pa.table(tx.recv_stream(name)).shape == (0, 0)


@pytest.mark.parametrize(
    ("column", "most_tables", "most_bytes"),
    [
        (pa.array(range(100_000)), 14, 1 << 16),
        (pa.array(["a"] * 5000 + ["b" * 1000] * 500 + ["c"] * 5000), 40, 1 << 16),
        (pa.array(["a" * 100_000] * 5), 5, 101_000),
        (pa.array([f"{i % 20_000:20}" for i in range(400_000)]).dictionary_encode(), 5, MIB),
    ],
    ids=["plain", "skewed", "large rows", "large dictionary"],
)
def test_large_batches_are_cut(tx, name, column, most_tables, most_bytes):
    whole = pa.table({"c": column})
    tx.send_stream(whole, name, max_bytes=1 << 16, max_depth=1000)
    tables = list(tx.recv_stream(name))
    assert pa.concat_tables(map(pa.table, tables)) == whole
    assert len(tables) <= most_tables and max(table.nbytes for table in tables) <= most_bytes


@pytest.mark.parametrize("remote", [True, False])
def test_a_producer_waits_for_its_consumer(tx, rx, name, remote):
    made = itertools.count()
    endless = ({"x": np.array([number])} for number in made)
    with pytest.raises(barge.Timeout, match="max_depth"):
        (tx if remote else rx).send_stream(endless, name, rx.name, timeout=0.5, max_depth=3)
    assert next(made) == 3 + 2 + 1  # in the name, under way, and in hand
    stream = rx.recv_stream(name)
    assert values(itertools.islice(stream, 3)) == [0, 1, 2]
    with pytest.raises(barge.ProducerFailed, match="max_depth"):
        next(stream)


def test_several_producers(tx, rx, name):
    with ThreadPoolExecutor() as pool:
        sent = [
            pool.submit(client.send_stream, batches(30, first=first), name, rx.name, max_depth=2)
            for client, first in [(tx, 0), (tx, 300), (rx, 600)]
        ]
        taken = values(rx.recv_stream(name, producers=3))
        assert all(each.result().done for each in sent)
    assert sorted(taken, key=lambda x: x // 300) == list(range(900))


@pytest.mark.parametrize("wrap", [iter, reader, SOURCES["foreign"]])
def test_a_failure_is_not_an_end(tx, rx, name, wrap):
    def failing():
        yield from batches(2)
        raise ZeroDivisionError("bad record")

    with pytest.raises((ZeroDivisionError, barge.InvalidInput), match="bad record"):
        tx.send_stream(wrap(failing()), name, rx.name)
    stream = rx.recv_stream(name)
    assert values([next(stream), next(stream)]) == list(range(20))
    for _ in range(2):
        with pytest.raises(barge.ProducerFailed, match="bad record") as failure:
            next(stream)
    assert (failure.value.node, failure.value.name) == (tx.name, name)
    with pytest.raises(OSError, match="bad record"):
        pa.table(stream)


@pytest.mark.parametrize(
    ("later", "cause"),
    [
        ({"x": [1.5]}, 'column "x": it was int64, and is now'),
        ({"y": [1]}, '"y" has taken its place'),
        ({"x": [1], "y": [1]}, "had 1 columns, and now has 2"),
    ],
)
def test_a_change_of_schema_fails_both_ends(tx, rx, name, later, cause):
    with pytest.raises(barge.InvalidInput, match=cause):
        tx.send_stream(reader([*batches(1), pa.record_batch(later)]), name, rx.name)
    with pytest.raises(barge.ProducerFailed, match=cause):
        list(rx.recv_stream(name))
    for source in batches(1), [pa.table(later)]:
        tx.send_stream(source, name, rx.name)
    with pytest.raises(barge.InvalidInput, match=cause):
        list(rx.recv_stream(name, producers=2))


@pytest.mark.parametrize("kept", [0, 1, 2])
def test_a_missing_batch_is_an_error_where_it_is_missing(tx, name, kept):
    tx.send_stream(batches(3), name)
    tx.drop(name, tx.list(name)[1 + kept]["version"])
    stream = tx.recv_stream(name)
    assert values(itertools.islice(stream, kept)) == list(range(10 * kept))
    with pytest.raises(barge.DataLost, match=f"sent {kept + 1} tables .* {kept} were taken"):
        next(stream)


STALLS = """
    import sys, barge
    def source():
        yield from [{"word": ["one"]}] * int(sys.argv[4])
        print(flush=True)
        sys.stdin.read()
    barge.connect(sys.argv[1]).send_stream(source(), *sys.argv[2:4])
"""


@pytest.mark.parametrize(("remote", "count"), [(True, 0), (False, 1)])
def test_a_slow_producer_is_waited_for_and_a_killed_one_is_not(tx, rx, name, remote, count):
    socket = (tx if remote else rx).socket
    with support.start_python(STALLS, socket, name, rx.name, count) as process:
        process.stdout.readline()
        stream = rx.recv_stream(name, timeout=1.3)
        with pytest.raises(barge.Timeout, match="1 of its 1 producers have not ended"):
            list(stream)
        process.kill()
    with pytest.raises(barge.ProducerFailed, match="died before its end"):
        next(stream)


def test_a_producers_daemon_dies(site):
    a, b = site.linked(2)
    with support.start_python(STALLS, a.socket, "s", b.name, 1) as process:
        stream = b.connect().recv_stream("s", timeout=None, patience=0)
        next(stream)
        a.kill()
        with pytest.raises(barge.PeerUnavailable, match="its daemon is dead or out of reach"):
            next(stream)
        a.start()
        support.eventually(lambda: b.sees(a))
        with pytest.raises(barge.ProducerFailed, match="its daemon has restarted"):
            next(stream)
        process.kill()


GROWTH = """
    import os, sys, barge, numpy as np, pyarrow as pa
    from support.service import status_bytes
    client, rows = barge.connect(sys.argv[1]), int(sys.argv[3])
    def grown(work):
        before = status_bytes(os.getpid(), "VmRSS")
        work()
        print(status_bytes(os.getpid(), "VmHWM") - before)
    def produce():
        source = pa.RecordBatchReader.from_batches(batch.schema, [batch] * ((1 << 27) // rows))
        client.send_stream(source, "s", sys.argv[2])
    def consume():
        count = 0
        for table in client.recv_stream("s"):
            x = np.from_dlpack(table["x"])
            assert x[0] == count % rows and x.sum() == (2 * x[0] + len(x) - 1) * len(x) // 2
            count += len(x)
        assert count == 1 << 27
    if sys.argv[2]:
        batch = pa.record_batch({"x": np.arange(rows)})
    grown(produce if sys.argv[2] else consume)
"""


@pytest.mark.parametrize("rows", [1 << 16, 1 << 25], ids=["512 KiB", "256 MiB"])
def test_a_gibibyte_passes_two_small_daemons_in_bounded_memory(site, rows):
    a, b = site.linked(2, host_memory="64M")
    with ThreadPoolExecutor() as pool:
        ends = [(a.socket, b.name), (b.socket, "")]
        growths = pool.map(lambda end: int(support.run_python(GROWTH, *end, rows)), ends)
        assert max(growths) <= 128 * MIB
    assert [daemon.stats()["bytes_spilled_total"] for daemon in (a, b)] == [0, 0]
    assert b.stats()["bytes_received_total"] >= 1024 * MIB


def test_a_plain_send_stops_reading_what_cannot_fit(site):
    client = site.one(host_memory="32M").connect()
    source = batches(50, rows=1 << 20)
    with pytest.raises(barge.NoSpace, match=r"first 5 batches .* use send_stream"):
        client.send(reader(source), "t")
    assert next(source)["x"][0].as_py() == 5 << 20
    words = pa.record_batch({"w": pa.array(["w" * 8 * MIB]).dictionary_encode()})
    client.send(pa.RecordBatchReader.from_batches(words.schema, [words] * 10), "t").wait()
    assert client.recv("t").num_rows == 10


def test_a_reader_that_fits_is_one_table_for_a_coroutine_too(tx, name):
    asyncio.run(tx.aio.send(reader(batches(3)), name))
    assert values([tx.recv(name)]) == list(range(30))


def test_bad_arguments(tx, name):
    for source in 5, "file.parquet":
        with pytest.raises(barge.WrongType, match="an iterable, not"):
            tx.send_stream(source, name)
    with pytest.raises(barge.PeerUnavailable, match="nowhere"):
        tx.send_stream([], name, "nowhere")
    with pytest.raises(barge.InvalidInput, match="destinations"):
        tx.send_stream([], name, [])
    with pytest.raises(barge.InvalidInput, match="max_depth"):
        tx.send_stream([], name, max_depth=0)
    with pytest.raises(barge.InvalidInput, match="1 producer or more"):
        tx.recv_stream(name, producers=0)
    assert tx.list(name) == []
