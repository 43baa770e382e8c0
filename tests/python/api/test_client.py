"""Names, versions, leases, projections and reports."""

import gc
import os
import pickle
import resource
import signal
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

import numpy as np
import pyarrow as pa
import pytest

import barge
from support import address, assert_same, eventually, on_device, run_python, start_python

TRIPS = pa.table(
    {"id": np.arange(50_000), "fare": np.arange(50_000) / 4, "city": ["Oslo", None] * 25_000}
)


def numbered(number, rows=4):
    return {"x": np.full(rows, number)}


def number_of(table):
    values = table["x"].to_numpy()
    assert (values == values[0]).all()
    return values[0]


def start_waiting(pool, call):
    """Returns its future once its thread is in a wait of Barge's, which wakes now and then."""
    threads = SimpleQueue()

    def run():
        threads.put(threading.get_native_id())
        return call()

    future = pool.submit(run)
    status = Path(f"/proc/self/task/{threads.get()}/status")

    def wakes():
        return int(status.read_text().partition("voluntary_ctxt_switches:")[2].split()[0])

    before = wakes()
    eventually(lambda: wakes() > before + 2 or future.done())
    return future


def versions(client, name):
    return [row["version"] for row in client.list(name)]


def test_a_name_is_a_numbered_sequence(tx, rx, name):
    tickets = [tx.send(numbered(n), name, to=rx.name) for n in (10, 20, 30)]
    assert [ticket.wait(10).version for ticket in tickets] == versions(rx, name) == [1, 2, 3]
    assert (number_of(rx.get(name)), rx.get(name).version) == (30, 3)
    assert number_of(rx.get(name, version=2)) == 20
    assert number_of(rx.recv(name)) == 10
    assert (rx.drop(name, version=3), versions(rx, name)) == (1, [2])
    assert (rx.drop(name), rx.drop(name), tx.list(name)) == (1, 0, [])


@pytest.mark.parametrize("packer", ["client", "daemon"])
def test_a_ticket_tells_how_the_table_went(tx, rx, name, device, packer):
    ticket = tx.send(on_device(TRIPS, device, 3), name, to=rx.name, pack=packer).wait(10)
    assert ticket.done
    assert ticket.packed_by == ("client" if device == "cpu" else packer)
    assert ticket.path not in ("", "local")
    assert tx.send(TRIPS, name).wait(10).path == "local"
    assert_same(rx.get(name), TRIPS.slice(3))


def test_data_may_be_reused_once_send_returns(tx, rx, name):
    for rows in (4, 500_000):
        values = np.zeros(rows, np.int64)
        for number in range(5):
            values[:] = number
            tx.send({"x": values}, name, to=rx.name)  # a dropped ticket still delivers
        values[:] = -1
        assert [number_of(rx.recv(name, timeout=10)) for _ in range(5)] == list(range(5))


def test_big_and_small_tables_keep_their_order(tx, rx, name):
    sizes = [1, 1_000_000, 1, 1, 300_000, 4000, 1] * 2
    for number, rows in enumerate(sizes):
        tx.send(numbered(number, rows), name, to=rx.name)
    arrived = [rx.recv(name, timeout=10) for _ in sizes]
    assert [(number_of(t), t.num_rows) for t in arrived] == list(enumerate(sizes))


def test_keep_drops_older_versions(tx, rx, name):
    for number in range(5):
        tx.send(numbered(number), name, to=rx.name, keep=2).wait()
    assert versions(rx, name) == [4, 5]


@pytest.mark.parametrize("rows", [4, 50_000])
def test_get_shares_and_recv_owns(tx, name, rows):
    tx.send(numbered(1, rows), name).wait()
    shared, private = tx.get(name), tx.get(name, copy=True)
    assert address(shared["x"]) == address(tx.get(name)["x"])
    owned = tx.recv(name)
    assert (shared.read_only, private.read_only, owned.read_only) == (True, False, False)
    np.from_dlpack(private["x"])[:] = 2
    np.from_dlpack(owned["x"])[:] = 3
    assert [number_of(table) for table in (shared, private, owned)] == [1, 2, 3]


def test_a_write_to_a_shared_table_faults(tx, name):
    tx.send(numbered(1), name).wait()
    code = """
        import ctypes, resource, sys, barge, numpy as np
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        values = np.from_dlpack(barge.connect(sys.argv[1]).get(sys.argv[2])["x"])
        ctypes.memset(values.ctypes.data, 0, 8)
    """
    with start_python(code, tx.socket, name) as process:
        assert process.wait(30) == -signal.SIGSEGV
    assert number_of(tx.get(name)) == 1


def test_memory_lasts_as_long_as_any_tensor(cluster, tx, name):
    tx.send(numbered(7, 100_000), name).wait()
    with cluster[0].connect() as client:
        values = np.from_dlpack(client.get(name)["x"])
    del client
    gc.collect()
    assert tx.list(name)[0]["leases"] == 1
    tx.drop(name)
    for _ in range(4):
        tx.send(numbered(8, 100_000), name).wait()
    assert (values == 7).all()


def test_a_column_that_is_copied_out_frees_the_table(tx, name, device):
    tx.send(TRIPS, name, device=device).wait()
    table = tx.get(name)
    fare = table["fare"].copy()
    assert tx.list(name)[0]["leases"] == 1
    table.release()
    eventually(lambda: tx.list(name)[0]["leases"] == 0)
    assert fare.to_numpy()[-1] == 49_999 / 4


def test_a_table_comes_back_unless_it_is_acknowledged(tx, name):
    for number in (1, 2):
        tx.send(numbered(number), name).wait()
    with tx.recv(name, ack=True) as table:
        assert (number_of(table), table.read_only) == (1, True)
    eventually(lambda: not any(row["leases"] for row in tx.list(name)))
    table = tx.recv(name, ack=True)
    table.ack()
    assert (number_of(table), versions(tx, name)) == (1, [2])
    with pytest.raises(barge.InvalidInput):
        barge.pack(TRIPS).ack()


def test_columns_and_rows(tx, name, device):
    tx.send(TRIPS, name, device=device).wait()
    assert_same(tx.get(name, columns=["city", "id"]), TRIPS.select(["city", "id"]))
    assert_same(tx.get(name, rows=slice(49_990, None)), TRIPS.slice(49_990))
    assert tx.get(name, columns=[]).num_rows == 50_000
    assert tx.get(name, rows=(60_000, 70_000)).num_rows == 0
    part = tx.recv(name, columns="city", rows=range(3, 10))
    assert (part.device, part.version, tx.list(name)) == (device, 1, [])
    assert_same(part, TRIPS.select(["city"]).slice(3, 7))


def test_a_pull_moves_only_what_was_asked_for(tx, rx, name, device):
    tx.send(TRIPS, name, device=device).wait()
    before = tx.stats()["bytes_sent_total"]
    part = rx.get(name, source=tx.name, columns=["fare"], rows=(100, 200))
    assert_same(part, TRIPS.select(["fare"]).slice(100, 100))
    assert tx.stats()["bytes_sent_total"] - before < 4096
    assert_same(rx.get(name, source=tx.name), TRIPS)
    assert (versions(tx, name), versions(rx, name)) == ([1], [])
    with pytest.raises(barge.InvalidInput, match="absent"):
        rx.get(name, source=tx.name, columns=["absent"])


def test_a_table_moves_to_the_device_asked_for(tx, rx, name, device):
    for origin, target in ((device, "cpu"), ("cpu", device), (device, "test:1")):
        tx.send(TRIPS, name, to=rx.name, device=origin).wait()
        for table in (rx.get(name, device=target), rx.recv(name, device=target)):
            assert table.device == target
            assert_same(table, TRIPS)


def test_a_received_table_is_sent_on(tx, rx, name, ship, device):
    rx.send(ship(TRIPS, device=device), name, to=tx.name).wait()
    assert_same(tx.recv(name), TRIPS)


def test_waits_end_at_their_deadline(tx, rx, name):
    for call in (tx.get, tx.recv, lambda name, timeout: tx.get(name, timeout, source=rx.name)):
        for timeout in (0, 0.05):
            with pytest.raises(barge.Timeout):
                call(name, timeout)
    with pytest.raises(TimeoutError, match=name):
        tx.recv(name, timeout=0)


def test_reports(cluster, tx, rx, name):
    tx.send(TRIPS, name, to=rx.name).wait()
    (row,) = rx.list(name)
    assert row in rx.list()
    assert (row["name"], row["rows"], row["columns"], row["sender"]) == (name, 50_000, 3, tx.name)
    assert {c["name"]: c["nulls"] for c in rx.describe(name)} == {
        "id": 0,
        "fare": 0,
        "city": 25_000,
    }
    stats = rx.stats()
    assert (stats["name"], stats["pid"]) == (cluster[1].name, cluster[1].pid)
    assert stats["version"] == barge.__version__
    assert stats["tables"] >= 1 and stats["host_bytes_used"] >= row["bytes"]
    assert stats["spilled_bytes"] == 0 and "gpu_bytes_used" in stats
    assert [(peer["name"], peer["up"]) for peer in rx.peers()] == [(tx.name, True)]


def test_connecting(tx, tmp_path, monkeypatch):
    assert stat.S_IMODE(os.stat(tx.socket).st_mode) == 0o600
    assert pickle.loads(pickle.dumps(tx)).name == tx.name
    monkeypatch.setenv("BARGE_SOCKET", tx.socket)
    with barge.connect() as client:
        assert client.name == tx.name
    with pytest.raises(barge.InvalidInput, match="closed"):
        client.stats()
    with pytest.raises(barge.DaemonUnavailable, match="absent"):
        barge.connect(tmp_path / "absent")


def test_threads_share_a_client(tx, rx, name):
    # The receivers wait first, so this ends only if a wait lets go of the GIL.
    with ThreadPoolExecutor(8) as pool:
        taken = [pool.submit(lambda: [rx.recv(name, 30) for _ in range(50)]) for _ in range(4)]
        sent = pool.map(
            lambda n: tx.send(numbered(n, 1 + 99 * n), name, rx.name).wait(), range(200)
        )
        assert sorted(ticket.version for ticket in sent) == list(range(1, 201))
        assert sorted(number_of(t) for some in taken for t in some.result()) == list(range(200))


def test_close_ends_every_wait_of_other_threads(site):
    daemon, absent = site.linked(2)
    absent.kill()
    client = daemon.connect()
    shuffle = client.shuffle("s", TRIPS, "id", partitions=1, maps=1, owners=[daemon.name])
    ticket = client.send(numbered(1), "t", to=absent.name, timeout=None)
    waits = [
        lambda: client.get("t", None),
        lambda: client.recv("t", None),
        lambda: client.recv("t", None, ack=True),
        lambda: client.get("t", None, source=absent.name),
        lambda: shuffle.read(0, None),
        lambda: shuffle.sizes(None),
        lambda: client.drain(None),
    ]
    with ThreadPoolExecutor(len(waits) + 1) as pool:
        delivery = pool.submit(ticket.wait, 30)
        waiting = [start_waiting(pool, wait) for wait in waits]
        client.close()
        for call in waiting:
            with pytest.raises(barge.Interrupted, match="closed"):
                call.result(20)
        assert not delivery.done()
        ticket.cancel()
        with pytest.raises(barge.Interrupted, match="cancelled"):
            delivery.result(20)
    shuffle.drop()


@pytest.mark.parametrize("rows", [4, 100_000])
@pytest.mark.parametrize("ack", [False, True])
def test_a_closed_client_takes_no_table(tx, name, rows, ack):
    closed = barge.connect(tx.socket)
    with ThreadPoolExecutor(1) as pool:
        waiting = start_waiting(pool, lambda: closed.recv(name, 30, ack=ack))
        closed.close()
        tx.send(numbered(7, rows), name).wait()
        assert number_of(tx.recv(name, 0)) == 7
        assert isinstance(waiting.exception(), barge.Interrupted)


def test_a_signal_handler_may_close_the_client(tx, name):
    code = """
        import signal, sys, barge
        client = barge.connect(sys.argv[1])
        signal.signal(signal.SIGALRM, lambda *_: client.close())
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        try:
            client.recv(sys.argv[2], timeout=20)
        except barge.Error as error:
            print(error)
    """
    assert "closed" in run_python(code, tx.socket, name)


def test_a_reply_wakes_only_the_thread_that_awaits_it(tx, name):
    def wait_and_count():
        tx.recv(name, 30)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw

    with ThreadPoolExecutor(20) as pool:
        waiting = [pool.submit(wait_and_count) for _ in range(19)]
        waiting.append(start_waiting(pool, wait_and_count))
        for _ in range(5000):
            tx.drop(name)
        for number in range(20):
            tx.send(numbered(number), name)
        # One of them reads for all, and each looks up now and then.
        assert sum(call.result() for call in waiting) < 5 * 5000


def test_ctrl_c_ends_a_wait_and_loses_nothing(tx, name):
    code = """
        import os, signal, sys, threading, barge
        signal.signal(signal.SIGINT, signal.default_int_handler)
        client = barge.connect(sys.argv[1])
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            client.recv(sys.argv[2], timeout=None)
        except KeyboardInterrupt:
            client.send({"w": ["after"]}, sys.argv[2]).wait()
            print(client.recv(sys.argv[2], timeout=10)["w"][0])
    """
    assert run_python(code, tx.socket, name).strip() == "after"


def test_a_signal_handler_may_use_the_client(tx, name):
    code = """
        import signal, sys, barge
        client = barge.connect(sys.argv[1])
        signal.signal(signal.SIGALRM, lambda *_: client.send({"w": ["rang"]}, sys.argv[2]).wait())
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        print(client.recv(sys.argv[2], timeout=20)["w"][0])
    """
    assert run_python(code, tx.socket, name).strip() == "rang"


def test_the_interpreter_exits_while_a_thread_waits(tx, name):
    code = """
        import sys, threading, barge, support
        client = barge.connect(sys.argv[1])
        packed = barge.pack({"w": ["a"]})
        client.send(packed, sys.argv[2]).wait()
        held = client.recv(sys.argv[2]), barge.unpack(packed.manifest, memoryview(packed.data))
        # From here on a thread keeps the GIL until it lets go itself, as recv does before it waits.
        sys.setswitchinterval(1000)
        waiter = threading.Thread(target=client.recv, args=(sys.argv[2], None), daemon=True)
        waiter.start()
        stat = f"/proc/self/task/{waiter.native_id}/stat"
        support.eventually(lambda: open(stat).read().rpartition(") ")[2].startswith("S"))
        print("leaving during", sys._current_frames()[waiter.ident].f_code.co_name)
    """
    assert run_python(code, tx.socket, name).strip() == "leaving during recv"


def test_a_forked_child_keeps_its_tables_and_its_client(tx, name):
    code = """
        import os, sys, barge
        client, name = barge.connect(sys.argv[1]), sys.argv[2]
        client.send({"w": ["old"] * 9999}, name).wait()
        table = client.recv(name)
        reader, writer = os.pipe()
        if os.fork():
            os._exit(0)
        os.close(writer)
        os.read(reader, 1)  # until the parent has gone
        for _ in range(4):
            client.send({"w": ["new"] * 9999}, name).wait()
        print(*set(table["w"]), *set(client.get(name)["w"]))
    """
    assert run_python(code, tx.socket, name).split() == ["old", "new"]
