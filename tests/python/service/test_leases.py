"""Nobody's table is overwritten while they can still read it, and none is lost with its reader."""

import multiprocessing
import os
import socket
import subprocess
import sys

import pytest

import barge
from support import eventually, run_python
from support.service import MIB, forked, number_of, numbered, take_all

CONTEXT = multiprocessing.get_context("fork")


def churn(daemon):
    """Writes over all the memory that the daemon believes to be free."""
    client = daemon.connect()
    for n in range(100, 124):
        client.send(numbered(n), "churn", keep=12)
    client.drop("churn")


def break_session(daemon):
    """Shuts this process's one connection to the daemon, as an error on it would."""
    for name in os.listdir("/proc/self/fd"):
        try:
            with socket.socket(fileno=os.dup(int(name))) as each:
                if each.getpeername() == daemon.socket:
                    each.shutdown(socket.SHUT_RDWR)
                    return
        except OSError:
            continue
    raise AssertionError("there is no connection")


@pytest.mark.parametrize("parent", ["lets go", "dies"])
def test_a_forked_child_keeps_its_table(site, parent):
    daemon = site.one(host_memory="8M")
    daemon.connect().send(numbered(1), "t")
    here, there = CONTEXT.Pipe()

    def hold_and_fork():
        table = daemon.connect().recv("t")
        if os.fork() == 0:
            there.poll(30)
            there.send(number_of(table))
            os._exit(0)
        if parent == "lets go":
            del table
        there.send("forked")
        os.wait()

    with forked(hold_and_fork) as holder:
        assert here.recv() == "forked"
        if parent == "dies":
            holder.kill()
        churn(daemon)
        here.send("read it")
        assert here.poll(20) and here.recv() == 1
    daemon.await_empty()


def test_a_broken_connection_keeps_its_tables_and_the_client_connects_anew(site):
    daemon = site.one(host_memory="8M")
    client = daemon.connect()
    for n in (1, 2):
        client.send(numbered(n), "t")
    taken, unacknowledged = client.recv("t"), client.recv("t", ack=True)
    break_session(daemon)
    with pytest.raises(barge.DaemonUnavailable):
        unacknowledged.ack()
    assert take_all(client, "t") == [2]
    churn(daemon)
    assert (number_of(taken), number_of(unacknowledged)) == (1, 2)
    del taken, unacknowledged
    daemon.await_empty()


def test_a_table_goes_to_the_next_reader_if_its_reader_dies_before_the_ack(site):
    daemon = site.one()
    client = daemon.connect()
    for n in (1, 2):
        client.send(numbered(n), "t")
    here, there = CONTEXT.Pipe()

    def receive():
        table = client.recv("t", ack=True)
        there.send((number_of(table), table.read_only))
        there.poll(30)

    with forked(receive):
        assert here.recv() == (1, True)
        assert number_of(client.recv("t")) == 2
        with pytest.raises(barge.Timeout):
            client.recv("t", 0)
    table = client.recv("t", 20, ack=True)
    assert (number_of(table), table.version) == (1, 1)
    table.ack()
    del table
    daemon.await_empty()


@pytest.mark.parametrize("device", ["cpu", "test:0"])
@pytest.mark.parametrize("end", ["kill", "terminate"])
def test_tables_outlive_their_daemon_and_waits_end_at_once(site, device, end):
    daemon = site.one(test_device="yes")
    client = daemon.connect()
    client.send(numbered(1, 20 * MIB), "t", device=device)
    table = client.get("t")

    def wait_without_end():
        with pytest.raises(barge.DaemonUnavailable):
            client.recv("never", None)

    with forked(wait_without_end) as waiter:
        eventually(lambda: client.stats()["clients"] == 2)
        getattr(daemon, end)()
        waiter.join(20)
        assert waiter.exitcode == 0
    daemon.start()
    churn(daemon)
    assert number_of(table) == 1


def test_a_client_in_its_own_pid_and_ipc_namespaces_maps_a_table(site):
    unshare = ["unshare", "--pid", "--ipc", "--fork", "--kill-child"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("namespaces cannot be made here")
    daemon = site.one(test_device="yes")
    client = daemon.connect()
    client.send(numbered(1), "t")
    client.send(numbered(2), "t", device="test:0")
    inner = """if True:
        import os, sys, barge
        from support import service
        client = barge.connect(sys.argv[1])
        client.send(service.numbered(3), "t")
        print(os.getpid(), service.take_all(client, "t"))
    """
    outer = "import os, sys; os.execvp(sys.argv[1], sys.argv[1:])"
    output = run_python(outer, *unshare, sys.executable, "-c", inner, daemon.socket)
    assert output == "1 [1, 2, 3]\n"
