"""local_cluster, and what needs daemons of its own: full pools, crashes and retries."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import barge
from support import eventually, start_python
from support.service import forked

MIB = 1 << 20
WORD = {"w": ["hello"]}


def megabytes(count):
    return {"x": np.full(count * MIB, count, np.uint8)}


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_a_cluster_leaves_nothing_behind():
    with barge.local_cluster(1, host_memory="64M") as (node,):
        assert node.connect().stats()["host_bytes_cap"] == 64 * MIB
    assert node.returncode == 0
    assert not os.path.exists(os.path.dirname(node.socket))


def test_a_killed_node_leaves_no_spill_files():
    with barge.local_cluster(1, host_memory="8M") as (node,):
        for _ in range(4):
            node.connect().send(megabytes(3), "spilt").wait()
        spill = Path("/var/tmp", f"{Path(node.socket).parent.name}-spill")
        assert list(spill.rglob("*.spill"))
        node.kill()
    assert not spill.exists()


def test_daemons_end_with_a_killed_owner(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("c")))
    code = """
        import sys, barge
        print(barge.local_cluster(1)[0].pid, flush=True)
        sys.stdin.read()
    """
    with start_python(code) as owner:
        pid = int(owner.stdout.readline())
        assert not has_ended(pid)
        owner.kill()
    eventually(lambda: has_ended(pid))


def test_a_cluster_that_cannot_start_says_why(monkeypatch, tmp_path):
    with pytest.raises(barge.InvalidInput, match=r"host.memory"):
        barge.local_cluster(2, host_memory="lots")
    with pytest.raises(barge.InvalidInput, match="colour"):
        barge.local_cluster(1, colour="red")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(barge.DaemonUnavailable, match="PATH"):
        barge.local_cluster(1)


def test_one_send_to_several_peers():
    with barge.local_cluster(2) as cluster:
        a, b, c = *cluster, cluster.add_node()
        for data in (WORD, megabytes(3)):
            a.connect().send(data, "both", to=[b.name, c.name]).wait()
            for node in (b, c):
                assert bytes(node.connect().recv("both", 0).data) == bytes(barge.pack(data).data)
        client = a.connect()
        client.remove_peer(c.name)
        for peer in (c.name, "nobody"):
            with pytest.raises(barge.PeerUnavailable, match=peer):
                client.send(WORD, "lost", to=peer, timeout=0.2).wait()


def test_a_node_restarts_under_its_name_and_address():
    with barge.local_cluster(2) as (a, b):
        tx, rx = a.connect(), b.connect()
        tx.send(WORD, "t", to=b.name).wait()
        held, pid, address = rx.get("t"), b.pid, b.address
        b.kill()
        with pytest.raises(barge.DaemonUnavailable):
            rx.get("t")
        b.restart()
        assert (b.pid != pid, b.address, rx.list()) == (True, address, [])
        tx.send({"w": ["again"]}, "t", to=b.name).wait()
        assert (held["w"][0], rx.recv("t")["w"][0]) == ("hello", "again")


def test_a_stop_that_takes_long_never_turns_into_a_kill():
    with barge.local_cluster(2, drain_timeout="1h") as (a, b):
        client = a.connect()
        client.send(WORD, "kept").wait()
        b.stop()
        client.send(WORD, "stuck", to=b.name, timeout=None)
        with pytest.raises(barge.Timeout, match="still stopping"):
            a.stop(timeout=0.2)
        eventually(lambda: "draining" in a.log())
        assert a.running
        a.stop()
        assert a.returncode == 0
        a.restart()
        assert [row["name"] for row in a.connect().list()] == ["kept"]


def test_closing_a_cluster_neither_drains_nor_kills_though_a_child_holds_the_lifeline():
    with barge.local_cluster(2, drain_timeout="1h") as cluster:
        a, b = cluster
        b.stop()
        a.connect().send(WORD, "stuck", to=b.name, timeout=None)
        with forked(signal.pause):
            cluster.close()
    assert a.returncode == 0


def test_retry_and_cancel():
    with barge.local_cluster(2) as (a, b):
        tx = a.connect()
        b.kill()
        eventually(lambda: not tx.peers()[0]["up"])
        failed = tx.send(megabytes(2), "failed", to=b.name, timeout=0.3)
        cancelled = tx.send(megabytes(1), "cancelled", to=b.name)
        with pytest.raises(barge.Timeout):
            cancelled.wait(0.01)
        assert not cancelled.done
        cancelled.cancel()
        with pytest.raises(barge.Interrupted):
            cancelled.wait()
        with pytest.raises(barge.PeerUnavailable, match=b.name):
            failed.wait()
        b.restart()
        failed.retry().wait()
        assert [row["name"] for row in b.connect().list()] == ["failed"]


def test_a_full_pool_waits_and_then_names_its_setting():
    with barge.local_cluster(1, host_memory="64M", spill_dir="none") as (node,):
        client = node.connect()
        with pytest.raises(barge.NoSpace, match="host_memory"):
            client.send(megabytes(65), "never", timeout=None)
        client.send(megabytes(40), "first").wait()
        with pytest.raises(barge.NoSpace, match=r"64 MiB.*host_memory|host_memory.*64 MiB"):
            client.send(megabytes(41), "second", timeout=0.2)
        with ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(client.send, megabytes(41), "second")
            client.drop("first")
            waiting.result().wait()
        assert [row["name"] for row in client.list()] == ["second"]


def test_a_paused_node_holds_up_only_its_own_tables():
    with barge.local_cluster(3) as (a, b, c):
        tx = a.connect()
        b.pause()
        stuck = tx.send(megabytes(1), "t", to=b.name)
        tx.send(megabytes(1), "t", to=c.name).wait()
        c.restart()
        assert not stuck.done
        b.resume()
        assert stuck.wait().version == 1


def test_a_drained_daemon_refuses_tables_until_it_resumes():
    with barge.local_cluster(1) as (node,):
        client = node.connect()
        client.drain()
        with pytest.raises(barge.DaemonUnavailable, match="drain"):
            client.send(WORD, "t").wait()
        client.resume()
        assert client.send(WORD, "t").wait().version == 1


def test_a_daemon_holds_its_tables_and_little_else():
    def peak(node):
        status = Path(f"/proc/{node.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    with barge.local_cluster(2, host_memory="1G") as (a, b):
        tx, rx = a.connect(), b.connect()
        tx.send(megabytes(200), "t", to=b.name).wait()
        assert (np.from_dlpack(rx.recv("t")["x"]) == 200).all()
        assert max(peak(a), peak(b)) <= (200 + 96) * MIB
        eventually(lambda: tx.stats()["host_bytes_used"] == rx.stats()["host_bytes_used"] == 0)
