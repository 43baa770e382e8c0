"""Coroutines, their cancellation, and get_many."""

import asyncio
import functools
import gc
import os
import time

import numpy as np
import pyarrow as pa
import pytest

import barge
import barge.aio
import support
from support import eventually
from support.service import descriptors, forked, freeze, number_of, numbered, take_all, thaw


def in_loop(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(asyncio.wait_for(test(**fixtures), 100))

    return run


async def started(*coroutines):
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    await asyncio.sleep(0)
    return tasks


def threads():
    return set(os.listdir("/proc/self/task"))


@in_loop
async def test_2000_names_are_awaited_on_one_thread_and_cancelled_waits_leave_theirs(cluster, rx):
    names = [f"many/{n}" for n in range(2000)]
    before = threads()
    waits = await started(*(rx.aio.recv(name, None) for name in names))
    for wait in waits[1::4]:
        wait.cancel()
    await rx.aio.stats()
    assert threads() <= before
    sender = cluster[1].connect()
    for n, name in enumerate(names):
        sender.send(numbered(n, 64), name)
    # These tables are on their way to their waits already.
    for wait in waits[3::4]:
        wait.cancel()
    results = await asyncio.gather(*waits, return_exceptions=True)
    assert [number_of(table) for table in results[::2]] == [*range(0, 2000, 2)]
    assert all(wait.cancelled() for wait in waits[1::2])
    # From here on the loop does not run, as if the program had left it.
    assert [number_of(sender.recv(name, 20)) for name in names[1::2]] == [*range(1, 2000, 2)]
    assert rx.list(prefix="many/") == []


@pytest.mark.parametrize("size", [64, 1 << 17])
@pytest.mark.parametrize("ack", [False, True])
@pytest.mark.parametrize("how", ["cancel", "wait_for", "cancel wait_for", "timeout"])
@in_loop
async def test_a_cancellation_at_any_turn_of_the_loop_loses_nothing(rx, name, size, ack, how):
    loop, clock, outcomes = asyncio.get_running_loop(), time.monotonic, set()

    async def receive():
        if how == "timeout":
            async with asyncio.timeout(10):
                return await rx.aio.recv(name, None, ack=ack)
        wait = rx.aio.recv(name, None, ack=ack)
        return await (asyncio.wait_for(wait, 10) if "wait_for" in how else wait)

    # The table is sent at turn 6. Each round stops the wait a turn later, until that is too late.
    for stop_at in range(200):
        (task,) = await started(receive())
        for turn in range(max(stop_at, 6) + 1):
            await asyncio.sleep(0)
            if turn == 6:
                rx.send(numbered(stop_at, size), name)
                rx.stats()
            if turn == stop_at:
                was_in_time = not task.done()
                if "cancel" in how:
                    task.cancel()
                else:
                    loop.time = lambda: clock() + 11
        await asyncio.wait([task])
        loop.time = clock
        was_stopped = task.cancelled() or isinstance(task.exception(), TimeoutError)
        outcomes.add(was_stopped)
        table = rx.recv(name, 20) if was_stopped else task.result()
        if ack and not was_stopped:
            table.ack()
        assert number_of(table) == stop_at
        assert rx.list(name) == []
        if not was_in_time:
            break
    assert outcomes == {True, False}


@in_loop
async def test_each_call_gives_what_its_blocking_form_gives(cluster, tx, name, device):
    rx = await barge.aio.connect(cluster[1].socket)
    ticket = await tx.aio.send(numbered(1), name, [rx.name], device=device)
    assert await ticket is ticket
    assert ticket.version == 1
    assert await rx.aio.list(name) == rx.list(name)
    assert await rx.aio.describe(name) == rx.describe(name)
    assert (await rx.aio.stats())["name"] == rx.name
    assert [peer["name"] for peer in await rx.aio.peers()] == [tx.name]
    assert number_of(await tx.aio.get(name, source=rx.name, columns=["x"])) == 1
    table = await rx.aio.recv(name, ack=True)
    await table.aio.ack()
    assert (number_of(table), rx.list(name)) == (1, [])
    await asyncio.gather(*[await tx.aio.send(numbered(n, 64), name, rx.name) for n in range(40)])
    assert [number_of(await rx.aio.recv(name)) for _ in range(39)] == [*range(39)]
    assert await rx.aio.drop(name) == 1
    with pytest.raises(barge.Timeout, match=name):
        await rx.aio.recv(name, 0)
    with pytest.raises(barge.InvalidInput, match="versions start at 1"):
        await rx.aio.get(name, version=0)
    with pytest.raises(barge.WrongType):
        await rx.aio.recv(5)


@in_loop
async def test_tickets_and_operating_a_daemon(site):
    a, b = site.linked(2, **support.SETTINGS)
    tx, rx = a.connect(), b.connect()
    await (await tx.aio.send(numbered(0, 64), "q", b.name))
    ticket = await tx.aio.send(numbered(1, 64), "q", b.name, max_depth=1, deadline=0.3)
    with pytest.raises(barge.Timeout, match="still under way"):
        await ticket.aio.wait(0.01)
    with pytest.raises(barge.Error):
        await ticket
    await ticket.aio.retry()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(ticket, 0.01)
    assert number_of(await rx.aio.recv("q")) == 0
    await ticket
    ticket = await tx.aio.send(numbered(2, 64), "q", b.name, max_depth=1)
    await ticket.aio.cancel()
    with pytest.raises(barge.Interrupted):
        await ticket
    assert take_all(rx, "q") == [1]
    await tx.aio.drain()
    with pytest.raises(barge.DaemonUnavailable):
        await tx.aio.send(numbered(3, 64), "q")
    await tx.aio.resume()
    await tx.aio.remove_peer(b.name)
    assert tx.peers() == []
    await tx.aio.add_peer(b.name, b.address)
    await (await tx.aio.send(numbered(3, 64), "q", b.name))


@in_loop
async def test_a_shuffle(tx, rx, name):
    rows = pa.table({"k": np.arange(50000)})
    shuffle = await tx.aio.shuffle(name, rows.schema, ["k"], partitions=2, maps=1)
    reads = await started(shuffle.aio.read(0), shuffle.aio.read(1), shuffle.aio.sizes())
    abandoned = await shuffle.aio.writer(0)
    (put,) = await started(abandoned.put(rows))
    put.cancel()
    with pytest.raises(barge.InvalidInput, match="aborted"):
        await abandoned.commit()
    async with await shuffle.aio.writer(0, 1) as writer:
        await asyncio.gather(writer.put(rows, splits=[10]), writer.put(rows, splits=[20]))
    assert writer.won
    first, second, sizes = await asyncio.gather(*reads)
    assert [first.num_rows, second.num_rows] == [size.rows for size in sizes] == [30, 99970]
    batches = [pa.table(batch) async for batch in shuffle.aio.read_batches(1, 1 << 18)]
    assert len(batches) > 1
    assert pa.concat_tables(batches) == pa.table(second)
    await shuffle.aio.drop()


@pytest.mark.parametrize("call", ["get", "recv"])
@in_loop
async def test_into_is_written_only_by_a_wait_that_returns(rx, name, call):
    rx.send({"x": np.arange(9000)}, name)
    for turns in range(200):
        target = np.zeros(9000, np.int64)
        (task,) = await started(getattr(rx.aio, call)(name, into={"x": target}))
        for _ in range(turns):
            rx.stats()
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        if not task.cancelled():
            break
        assert (target.any(), len(rx.list(name))) == (False, 1)
    assert turns > 0
    assert np.array_equal(target, np.arange(9000))


class Foreign:
    """An Arrow stream that is not pyarrow's."""

    def __init__(self, batches):
        reader = pa.RecordBatchReader.from_batches(pa.schema({"n": pa.int64()}), batches)
        self.__arrow_c_stream__ = reader.__arrow_c_stream__


async def asynchronous(batches):
    for batch in batches:
        await asyncio.sleep(0)
        yield batch


def counting(count):
    return (pa.record_batch({"n": [n]}) for n in range(count))


def count_of(table):
    return pa.table(table)["n"][0].as_py()


@pytest.mark.parametrize("form", [iter, asynchronous, Foreign])
@in_loop
async def test_both_ends_of_a_stream_share_one_thread(tx, rx, name, form):
    sends = await started(
        *(tx.aio.send_stream(form(counting(30)), name, rx.name, max_depth=2) for _ in range(2))
    )
    counts = [count_of(table) async for table in rx.aio.recv_stream(name, producers=2)]
    assert sorted(counts) == sorted([*range(30)] * 2)
    assert all(ticket.done for ticket in await asyncio.gather(*sends))


@in_loop
async def test_a_cancelled_wait_for_a_stream_leaves_its_batch_in_the_name(rx, name):
    await rx.aio.send_stream(counting(20), name)
    stream, counts, stopped = await rx.aio.recv_stream(name), [], 0
    for turns in range(1000):
        (task,) = await started(anext(stream, None))
        for _ in range(turns % 7):
            rx.stats()
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        if task.cancelled():
            stopped += 1
        elif task.result() is None:
            break
        else:
            counts.append(count_of(task.result()))
        assert sum(row["rows"] for row in rx.list(name)) == 20 - len(counts)
    assert (counts, stopped > 0) == ([*range(20)], True)


@pytest.mark.parametrize("how", ["raises", "is cancelled"])
@in_loop
async def test_a_producer_that_stops_early_fails_its_stream(tx, rx, name, how):
    async def failing():
        yield pa.record_batch({"n": [0]})
        raise KeyError("the cause")

    source = failing() if how == "raises" else counting(1000)
    (send,) = await started(tx.aio.send_stream(source, name, rx.name, max_depth=2))
    with pytest.raises(barge.ProducerFailed, match="the cause" if how == "raises" else name):
        async for _ in rx.aio.recv_stream(name):
            if how != "raises":
                send.cancel()
    with pytest.raises(KeyError if how == "raises" else asyncio.CancelledError):
        await send


@in_loop
async def test_a_send_waits_for_memory_without_holding_the_loop(site):
    client = site.one(host_memory="16M", spill_dir="none").connect()
    await client.aio.send(numbered(0, 10 << 20), "q")
    sends = await started(*(client.aio.send(numbered(n, 10 << 20), "q") for n in (1, 2)))
    await client.aio.stats()
    assert not any(send.done() for send in sends)
    sends[0].cancel()
    assert number_of(await client.aio.recv("q")) == 0
    await sends[1]
    assert take_all(client, "q") == [2]


@in_loop
async def test_closing_the_client_ends_its_waits_and_they_take_nothing(cluster, rx, name):
    client = cluster[1].connect()
    waits = await started(client.aio.recv(name, None), client.aio.get(name + "/none", None))
    rx.send(numbered(1), name)
    client.close()
    for wait in waits:
        with pytest.raises(barge.Interrupted):
            await wait
    assert number_of(rx.recv(name, 20)) == 1


@in_loop
async def test_a_daemon_that_stops_dies_and_comes_back(site):
    daemon = site.one(**support.SETTINGS)
    client = daemon.connect()
    waits = await started(*(client.aio.recv("q", None) for _ in range(1000)))
    freeze(daemon.pid)
    with pytest.raises(barge.Timeout, match="did not answer"):
        await client.aio.recv("q", 0)
    began = time.monotonic()
    for wait in waits[100:]:
        wait.cancel()
    await asyncio.wait(waits[100:])
    assert time.monotonic() - began < 20
    thaw(daemon.pid)
    daemon.kill()
    for wait in waits[:100]:
        with pytest.raises(barge.DaemonUnavailable):
            await wait
    daemon.start()
    before = descriptors(os.getpid())
    waits = await started(*(client.aio.get("q") for _ in range(200)))
    assert descriptors(os.getpid()) < before + 10
    await client.aio.send(numbered(1, 64), "q")
    assert {number_of(table) for table in await asyncio.gather(*waits)} == {1}


@in_loop
async def test_a_forked_child_has_its_own_loop_and_leaves_the_parents_waits(rx, name):
    (wait,) = await started(rx.aio.recv(name))

    def child():
        wait.get_coro().close()
        asyncio.run(rx.aio.send(numbered(1), name))

    with forked(child):
        assert number_of(await wait) == 1


def test_a_closed_loop_leaves_no_descriptors(rx):
    asyncio.run(rx.aio.stats())
    gc.collect()
    before = descriptors(os.getpid())
    for _ in range(5):
        asyncio.run(rx.aio.stats())
    gc.collect()
    assert descriptors(os.getpid()) <= before


def test_get_many_makes_one_request_of_each_peer(site):
    nodes = site.linked(3, **support.SETTINGS)
    clients = [node.connect() for node in nodes]
    for n in range(60):
        clients[n % 3].send(numbered(n, 1 << 12), f"m{n}")
    items = [
        {"name": f"m{n}", "source": nodes[n % 3].name} if n % 3 else f"m{n}" for n in range(60)
    ]
    for count, get_many in enumerate(
        [clients[0].get_many, lambda items: asyncio.run(clients[0].aio.get_many(items))], 1
    ):
        *tables, part = get_many([*items, {"name": "m1", "source": nodes[1].name, "rows": (2, 9)}])
        assert [number_of(table) for table in tables] == [*range(60)]
        assert np.array_equal(np.from_dlpack(part["x"]), numbered(1)["x"][2:9])
        assert [node.stats()["peer_requests_total"] for node in nodes] == [0, count, count]
    assert clients[0].get_many([]) == []


def test_get_many_names_the_table_that_failed_and_holds_none(tx, rx, name):
    tx.send(numbered(1), name)
    leases = rx.stats()["leases"]
    there = {"name": name, "source": tx.name}
    with pytest.raises(barge.Timeout, match="absent") as caught:
        rx.get_many([there, {"name": "absent", "source": tx.name}, there], 0.2)
    assert caught.value.name == "absent"
    with pytest.raises(barge.Error, match="nobody"):
        rx.get_many([{"name": name, "source": "nobody"}, there])
    eventually(lambda: rx.stats()["leases"] <= leases)


@in_loop
async def test_get_many_outlasts_a_peer_that_is_down_or_restarts(site):
    a, b = site.linked(2, **support.SETTINGS)
    client, items = a.connect(), [{"name": name, "source": b.name} for name in "xy"]
    (wait,) = await started(client.aio.get_many(items))
    eventually(lambda: b.stats()["peer_requests_total"] == 1)
    b.kill()
    with pytest.raises(barge.PeerUnavailable):
        await client.aio.get_many(items, 0)
    cancelled, late = await started(client.aio.get_many(items, None), client.aio.get_many(items))
    cancelled.cancel()
    b.start()
    for n, name in enumerate("xy"):
        b.connect().send(numbered(n), name)
    assert [number_of(table) for table in await wait + await late] == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("items", "error", "words"),
    [
        ("name", barge.WrongType, "list of names"),
        (["a", 5], barge.WrongType, "item 1 must be"),
        (["a", ""], barge.InvalidInput, "item 1"),
        ([{"source": "a"}], barge.InvalidInput, "item 0 has no name"),
        ([{"name": "a", "timeout": 1}], barge.InvalidInput, "item 0 has 'timeout'"),
        ([{"name": "a", "columns": ["x"]}, {"name": 5}], barge.WrongType, "int"),
    ],
)
def test_get_many_refuses_bad_items(rx, items, error, words):
    with pytest.raises(error, match=words):
        rx.get_many(items)
