"""barge.dask when workers and daemons die, and the lives of its daemons and shuffles."""

import collections
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import dask
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import pytest

import barge
import support
from support import dask_cluster, dask_queries, tpch
from support.dask_cluster import Gate, finished, kill_worker

MAPS, ROWS = 12, 500


@pytest.fixture(scope="module")
def three_workers():
    with dask_cluster.start(3) as client:
        yield client


@pytest.fixture
def client(three_workers):
    three_workers.wait_for_workers(3)
    return three_workers


@pytest.fixture
def daemons(client):
    with barge.dask.daemons(client, node=dask_cluster.two_nodes, spill_dir=None) as daemons:
        yield daemons


@pytest.fixture
def setting():
    with dask.config.set({"dataframe.shuffle.method": "barge"}):
        yield


def source():
    def make(number):
        rows = np.arange(number * ROWS, (number + 1) * ROWS)
        return pd.DataFrame({"row": rows, "id": rows % 101})

    return dd.from_map(make, range(MAPS))


def assert_whole(frame):
    assert sorted(frame["row"]) == list(range(MAPS * ROWS))
    assert frame["id"].equals(frame["row"] % 101)


def await_puts(client, count):
    support.eventually(lambda: len(finished(client, "bargeput")) == count, 50)


def pids(daemons):
    return {name: row["pid"] for name, row in dask_cluster.stats(daemons).items()}


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


def kill_daemon(pid):
    os.kill(pid, signal.SIGKILL)
    support.eventually(lambda: has_ended(pid))


def folders_of(cluster):
    places = {tempfile.gettempdir(), "/var/tmp"}
    return [folder for place in places for folder in Path(place).glob(f"*{cluster}*")]


def reruns(gate):
    counts = collections.Counter(number for number, _ in gate.calls())
    return {number for number, count in counts.items() if count > 1}


def test_one_daemon_serves_a_host_until_its_last_user_leaves(client):
    with barge.dask.daemons(client, host_memory="128M") as first:
        (row,) = dask_cluster.stats(first).values()
        assert len(first.contacts()) == 3 and row["host_bytes_cap"] == 128 << 20
        with barge.dask.daemons(client) as second:
            assert second.contacts() == first.contacts()
        with pytest.raises(barge.InvalidInput, match=r"already run.*128M"):
            barge.dask.daemons(client, host_memory="1G")
        shuffled = barge.dask.shuffle(source(), "id")
        assert_whole(shuffled.compute())
        cluster = client.cluster.scheduler.plugins["barge"].setup.cluster
        assert len(folders_of(cluster)) == 2
    assert has_ended(row["pid"]) and not Path(row["socket"]).parent.exists()
    assert folders_of(cluster) == []
    with pytest.raises(barge.DaemonUnavailable, match=r"within `with barge.dask.daemons"):
        shuffled.compute()


def test_a_daemon_that_cannot_start_says_why(client, tmp_path):
    with pytest.raises(barge.InvalidInput, match=r"(?s)has no daemon.*host.memory"):
        barge.dask.daemons(client, host_memory="plenty")
    with pytest.raises(barge.DaemonUnavailable, match=r"absent\.sock"):
        barge.dask.daemons(client, socket=tmp_path / "absent.sock")
    assert "barge" not in client.cluster.scheduler.plugins


def test_daemons_that_run_are_used_and_left_running(site, client):
    def set_socket(sockets, dask_worker):
        os.environ["BARGE_SOCKET"] = sockets[dask_worker.name % len(sockets)]

    absent = set(client.run(lambda: os.environ["BARGE_SOCKET"]).values())
    a, b = site.linked(2, **support.SETTINGS)
    client.run(set_socket, [a.socket, b.socket])
    try:
        with barge.dask.daemons(client) as daemons:
            assert set(pids(daemons).values()) == {a.pid, b.pid}
            held = barge.dask.shuffle(source(), "id").persist()
            assert_whole(held.compute())
            assert a.connect().stats()["shuffles"] == 1
    finally:
        client.run(set_socket, list(absent))
    support.eventually(lambda: not any(n.connect().stats()["shuffles"] for n in (a, b)))


def test_everything_is_freed_on_release_cancel_and_error(client, daemons, tmp_path):
    def is_held():
        return all(row["shuffle_bytes"] for row in dask_cluster.stats(daemons).values())

    shuffled = barge.dask.shuffle(source(), "id")
    for _ in range(2):
        assert_whole(shuffled.compute())
    dask_cluster.await_freed(client, daemons)

    held = barge.dask.merge(source(), source(), on="row").persist()
    distributed.wait(held)
    assert is_held()
    del held
    dask_cluster.await_freed(client, daemons)

    # The last map goes on after the cancel, and must not bring the shuffle back.
    gate = Gate(tmp_path, held=[0])
    future = client.compute(barge.dask.shuffle(gate.after(source()), "id"))
    await_puts(client, MAPS - 1)
    assert is_held()
    future.cancel()
    dask_cluster.await_freed(client, daemons)
    gate.open()

    def fail_last(frame):
        return frame if frame["row"].iloc[0] < (MAPS - 1) * ROWS else frame[["row"]]

    broken = source().map_partitions(fail_last, meta=source(), enforce_metadata=False)
    future = client.compute(barge.dask.shuffle(broken, "id"))
    assert "a partition lacks the key 'id'" in str(future.exception())
    future.release()
    dask_cluster.await_freed(client, daemons)


def leave_one_copy(key, worker, dask_scheduler):
    for other in {holder.address for holder in dask_scheduler.tasks[key].who_has} - {worker}:
        dask_scheduler.request_remove_replicas(other, [key], stimulus_id="test")


def test_a_killed_worker_reruns_only_its_own_tasks(client, daemons, tmp_path):
    """First among the maps, and then among the reduces, with every copy of the barrier's result."""
    before = pids(daemons)
    inputs, outputs = Gate(tmp_path, held=[0]), Gate(tmp_path)
    held = outputs.after(barge.dask.shuffle(inputs.after(source()), "id")).persist()
    await_puts(client, MAPS - 1)
    puts = finished(client, "bargeput")
    victim = collections.Counter(puts.values()).most_common(1)[0][0]
    own = {key[1] for key, worker in puts.items() if worker == victim}
    own |= {number for number, worker in inputs.calls() if worker == victim}
    kill_worker(client, victim)
    inputs.open()
    distributed.wait(held)
    assert reruns(inputs) and reruns(inputs) <= own

    support.eventually(lambda: not finished(client, "bargeput"))
    results, calls = client.who_has(held), inputs.calls()
    (barrier,) = finished(client, "bargebarrier")
    victim = collections.Counter(who[0] for who in results.values()).most_common(1)[0][0]
    client.run_on_scheduler(leave_one_copy, barrier, victim)
    kill_worker(client, victim)
    assert_whole(held.compute())
    assert inputs.calls() == calls
    assert reruns(outputs) == {key[1] for key, who in results.items() if victim in who}
    client.wait_for_workers(3)
    assert pids(daemons) == before
    del held
    dask_cluster.await_freed(client, daemons)


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize("stage", ["maps", "reduces"])
def test_a_lost_daemon_reruns_the_shuffle(client, tmp_path, stage, nodes):
    node = dask_cluster.two_nodes if nodes == 2 else None
    with barge.dask.daemons(client, node=node, spill_dir=None) as daemons:
        gate = Gate(tmp_path, held=[0] if stage == "maps" else [])
        shuffled = barge.dask.shuffle(gate.after(source()), "id")
        if stage == "maps":
            future = client.compute(shuffled)
            await_puts(client, MAPS - 1)
        else:
            first = client.compute(shuffled.partitions[0])
            first.result()
        kill_daemon(min(pids(daemons).values()))
        gate.open()
        if stage == "reduces":
            future = client.compute(shuffled)
        assert_whole(future.result())
        assert reruns(gate) >= set(range(1, MAPS))
        client.cancel([future] if stage == "maps" else [future, first])
        dask_cluster.await_freed(client, daemons)


def test_a_daemon_that_stays_dead_fails_clearly(site, client, tmp_path):
    node = site.one(**support.SETTINGS)
    with barge.dask.daemons(client, socket=node.socket):
        gate = Gate(tmp_path, held=[0])
        future = client.compute(barge.dask.shuffle(gate.after(source()), "id"))
        await_puts(client, MAPS - 1)
        node.kill()
        gate.open()
        error = future.exception()
        future.release()
    assert isinstance(error, barge.DaemonUnavailable) and node.socket in str(error)


@pytest.mark.timeout(60 + 300 * tpch.TEST_SCALE)
@pytest.mark.parametrize("victim", ["worker", "daemon"])
def test_a_long_query_survives(client, daemons, setting, tmp_path, victim):
    """It dies amid the query's ten shuffles: some are freed, some complete, and some to come."""
    folder = tpch.tables()
    with dask_cluster.barrier_held(client, 7) as await_worker:
        future = client.compute(dask_queries.build(9, folder))
        worker = await_worker()
        if victim == "worker":
            kill_worker(client, worker)
        else:
            kill_daemon(min(pids(daemons).values()))
    tpch.assert_same(future.result(), tpch.answer(9, folder))
    future.release()
    dask_cluster.await_freed(client, daemons)


@pytest.mark.parametrize("way", ["setting", "call"])
def test_a_chain_holds_two_shuffles_at_most_and_then_none(client, daemons, setting, way):
    socket = next(iter(daemons.contacts().values())).socket

    def step(frame):
        with barge.connect(socket) as daemon:
            held = daemon.stats()["shuffles"]
        return frame.assign(id=frame["id"] + 1, most=np.maximum(frame["most"], held))

    frame = source().assign(most=0)
    for _ in range(5):
        frame = frame.map_partitions(step, meta=frame._meta)
        frame = frame.shuffle("id") if way == "setting" else barge.dask.shuffle(frame, "id")
    most = client.compute(frame.map_partitions(step, meta=frame._meta)["most"].max())
    assert 1 <= most.result() <= 2
    support.eventually(lambda: not any(r["shuffles"] for r in dask_cluster.stats(daemons).values()))


def test_with_replicas_a_lost_daemon_reruns_no_map(client, daemons, setting, tmp_path):
    gate = Gate(tmp_path)
    with (
        dask.config.set({"barge.replicas": 2}),
        dask_cluster.barrier_held(client, 1) as await_worker,
    ):
        future = client.compute(gate.after(source()).shuffle("id"))
        await_worker()
        kill_daemon(min(pids(daemons).values()))
    assert_whole(future.result())
    assert not reruns(gate)
    future.release()
    dask_cluster.await_freed(client, daemons)


def test_a_node_that_comes_late_reads_and_daemons_end_amid_a_restart(client):
    """A worker that restarts comes back as a new node, while its old daemon keeps its rows."""
    with barge.dask.daemons(client, node=lambda worker: worker.id) as daemons:
        started = pids(daemons)
        shuffled = barge.dask.shuffle(source(), "id")
        first = client.compute(shuffled.partitions[0])
        distributed.wait(first)
        old = set(daemons.contacts())
        kill_worker(client, min(old))
        client.wait_for_workers(3)
        (late,) = client.nthreads().keys() - old
        assert_whole(client.compute(shuffled, workers=[late]).result())
        started |= pids(daemons)
        kill_worker(client, late)
    assert len(started) == 4 and all(map(has_ended, started.values()))


def test_the_manuals_example(tmp_path):
    page = (Path(__file__).resolve().parents[3] / "docs/dask.md").read_text()
    (tmp_path / "example.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    environment = {**os.environ, "BARGE_SOCKET": str(tmp_path / "absent.sock")}
    subprocess.run([sys.executable, "example.py"], cwd=tmp_path, env=environment, check=True)


def test_a_missing_package_names_the_extra():
    code = """
        import sys, barge
        sys.modules["distributed"] = None
        try:
            barge.dask
        except ImportError as error:
            print(error)
    """
    assert "distributed; run: pip install 'barge-tables[dask]'" in support.run_python(code)
