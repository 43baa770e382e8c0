"""Tables that cross UCX's cuda_ipc: on a GPU, or else on the simulator, whose trace says more."""

import contextlib
import ctypes
import json
import multiprocessing
import os
import re
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from gpu_support import HAS_GPU, use_gpu_or_simulator

import barge
from support import assert_same, eventually, libraries_first, on_device
from support.main_job import LENGTH, SOURCES, START, main_job_table
from support.service import MIB, number_of, numbered

simulated = pytest.mark.skipif(HAS_GPU, reason="needs the simulator's faults, trace or two GPUs")
PROBE_SLAB = 2 * MIB
COPIES = ("peer_read", "peer_write", "host_copy")


class Trace:
    """The simulator's record of driver calls."""

    def __init__(self, path):
        self.path = path
        self.clear()

    def clear(self):
        self.path.write_text("")

    def events(self):
        lines = map(str.split, self.path.read_text().splitlines())
        return [(int(pid), event, int(size)) for pid, event, size in lines]

    def sizes(self, node, event):
        return [size for pid, kind, size in self.events() if (pid, kind) == (node.pid, event)]

    def total(self, node, event):
        return sum(self.sizes(node, event))


@pytest.fixture(autouse=True)
def trace(monkeypatch, tmp_path):
    use_gpu_or_simulator(monkeypatch)
    monkeypatch.setenv("CUDA_SIM_TRACE", str(tmp_path / "trace"))
    return Trace(tmp_path / "trace")


@pytest.fixture
def no_runtime(monkeypatch, tmp_path):
    """A host with the driver alone: loading the CUDA runtime fails."""
    (tmp_path / "libcudart.so.13").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", libraries_first(tmp_path))


@pytest.fixture(params=["runtime", "no runtime"])
def _runtime(request):
    if request.param == "no runtime":
        request.getfixturevalue("no_runtime")


@pytest.fixture(params=["nvlink", pytest.param("no nvlink", marks=simulated)])
def _nvlink(request, monkeypatch):
    if request.param == "no nvlink":
        monkeypatch.setenv("CUDA_SIM_NO_NVLINK", "1")


@pytest.fixture
def stop_next_copier(monkeypatch, tmp_path):
    """After a call, the next daemon to copy a peer's table stops just before it does."""
    monkeypatch.setenv("CUDA_SIM_STOPS_IF_EXISTS", str(tmp_path / "stop"))
    return (tmp_path / "stop").touch


# What the client does.

_tickets = []


def start(socket, to, number, size, timeout=30):
    table = barge.pack(numbered(number, size), device="cuda:0")
    ticket = barge.connect(socket).send(table, f"t{number}", to=to, timeout=timeout)
    _tickets.append(ticket)


def finish():
    return _tickets.pop().wait().path


def is_delivered_within(seconds):
    with contextlib.suppress(barge.Timeout):
        _tickets[-1].wait(seconds)
    return _tickets[-1].done


def send(socket, to, number, size):
    start(socket, to, number, size)
    return finish()


def take(socket, number):
    return number_of(barge.connect(socket).recv(f"t{number}", 20))


def pull(socket, source, number, device="cuda:0"):
    return number_of(barge.connect(socket).get(f"t{number}", 20, source=source, device=device))


def _shuffle(socket):
    return barge.connect(socket).shuffle("s", pa.schema({"x": pa.int64()}), partitions=2, maps=2)


def write_map(socket, number, rows):
    values = pa.table({"x": np.arange(number * rows, (number + 1) * rows)})
    with _shuffle(socket).writer(number) as writer:
        writer.put(barge.pack(values, device="cuda:0"), splits=[rows // 2])


def read_partition(socket, number):
    return pa.table(_shuffle(socket).read(number).copy(device="cpu"))["x"].to_numpy()


def send_slice(socket, to, table):
    sliced = on_device(table, "cuda:0", START, LENGTH)
    ticket = barge.connect(socket).send(sliced, "file", to=to, pack="daemon").wait()
    return ticket.packed_by, ticket.path


def check_slice(socket, whole):
    table = barge.connect(socket).recv("file", 20)
    assert_same(pa.table(table.copy(device="cpu")), whole.slice(START, LENGTH))
    return table.device


# What the tests see from outside.


def stats(node):
    with node.connect() as connection:
        return connection.stats()


def peer_of(node):
    with node.connect() as connection:
        (peer,) = connection.peers()
    return peer


def await_no_slabs(*nodes):
    eventually(lambda: not any(stats(node)["gpu_bytes_reserved"] for node in nodes))


def is_stopped(node):
    return Path(f"/proc/{node.pid}/stat").read_text().rpartition(") ")[2].startswith("T")


def await_copier(*nodes):
    eventually(lambda: any(map(is_stopped, nodes)))
    return next(filter(is_stopped, nodes))


def simulated_bytes(node):
    """The simulator maps each allocation twice."""
    maps = Path(f"/proc/{node.pid}/maps").read_text()
    found = re.findall(r"^(\w+)-(\w+) \S+ \S+ \S+ (\d+) .*cuda-sim-malloc", maps, re.MULTILINE)
    return sum({inode: int(end, 16) - int(begin, 16) for begin, end, inode in found}.values())


def gpu_bytes(node):
    """What the process has of the GPU's memory, or None where a container hides that."""
    if not HAS_GPU:
        return simulated_bytes(node)
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    report = subprocess.run(query, capture_output=True, text=True, check=True).stdout
    found = re.search(rf"^{node.pid}, (\d+)$", report, re.MULTILINE)
    return int(found[1]) * MIB if found else None


def assert_only_read(trace, sender, receiver, at_least):
    """The receiver copied it all, from device to device. Only offsets to check reach the host."""
    assert trace.total(receiver, "peer_read") >= at_least
    for node in sender, receiver:
        assert trace.total(node, "peer_write") == 0
        assert trace.total(node, "host_copy") < 4096


@pytest.mark.usefixtures("_runtime", "_nvlink")
@pytest.mark.parametrize("gpus", [1, pytest.param(2, marks=simulated)])
def test_sends_and_pulls_are_read_by_the_receiver(client, trace, monkeypatch, gpus):
    with barge.local_cluster(1, require_gpu_direct=True, gpu_sharing="ipc") as cluster:
        with monkeypatch.context() as other:
            if gpus == 2:
                other.setenv("CUDA_VISIBLE_DEVICES", "1")
            a, b = cluster[0], cluster.add_node()

        for number, size in enumerate([64, 100_000, 20 * MIB]):
            trace.clear()
            assert client(send, a.socket, b.name, number, size) == "cuda_ipc"
            if not HAS_GPU:
                assert_only_read(trace, a, b, size)
            assert client(take, b.socket, number) == number

        client(send, a.socket, None, 7, 3 * MIB)
        trace.clear()
        assert client(pull, b.socket, a.name, 7, f"cuda:{gpus - 1}") == 7
        assert peer_of(b)["path"] == "cuda_ipc"
        if not HAS_GPU:
            assert_only_read(trace, a, b, 3 * MIB)


@pytest.mark.usefixtures("_runtime", "_nvlink")
def test_the_pieces_of_a_shuffle_are_read_by_their_owners(client, trace):
    rows = 40_000
    with barge.local_cluster(2, require_gpu_direct=True) as (a, b):
        for number, node in enumerate([a, b]):
            client(write_map, node.socket, number, rows)
        for node in a, b:
            assert peer_of(node)["path"] == "cuda_ipc"
            assert HAS_GPU or trace.total(node, "peer_read") >= rows // 2 * 8
            assert HAS_GPU or trace.total(node, "peer_write") == 0
        halves = np.arange(2 * rows).reshape(2, 2, -1)
        for number in range(2):
            got = client(read_partition, a.socket, number)
            assert np.array_equal(got, halves[:, number].ravel())


@pytest.mark.usefixtures("no_runtime")
@pytest.mark.parametrize("source", SOURCES)
def test_the_daemon_packs_a_slice_and_sends_it_without_the_cuda_runtime(client, source):
    table = main_job_table(source)
    with barge.local_cluster(2, require_gpu_direct=True) as (a, b):
        assert client(send_slice, a.socket, b.name, table) == ("daemon", "cuda_ipc")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as reader:
            assert reader.submit(check_slice, b.socket, table).result() == "cuda:0"


@pytest.mark.usefixtures("no_runtime")
def test_a_new_slab_at_an_old_address_brings_its_own_bytes(client):
    with barge.local_cluster(2, idle_release="100ms", require_gpu_direct=True) as (a, b):
        for number in 1, 2, 3:
            assert client(send, a.socket, b.name, number, 20 * MIB) == "cuda_ipc"
            assert client(take, b.socket, number) == number
            await_no_slabs(a)
        assert "libcudart" not in Path(f"/proc/{a.pid}/maps").read_text()


def test_freed_slabs_do_not_stay_mapped(client):
    def cross(number, size):
        assert client(send, a.socket, b.name, number, size) == "cuda_ipc"
        assert client(take, b.socket, number) == number
        await_no_slabs(a, b)

    with barge.local_cluster(2, idle_release="100ms", gpu_memory="100M") as (a, b):
        before = [0, 0]
        if HAS_GPU:  # whose figures include each context, and what a first transfer loads
            cross(0, 20 * MIB)
            before = [gpu_bytes(a), gpu_bytes(b)]
        for mib in 40, 60, 80:
            cross(mib, mib * MIB)
        if None in before:
            pytest.skip("each slab was given back, but nvidia-smi does not list the daemons")
        assert gpu_bytes(a) - before[0] <= 8 * MIB
        assert gpu_bytes(b) - before[1] <= 8 * MIB


@simulated
def test_a_slab_is_freed_only_after_each_peer_has_closed_it(client, trace):
    with barge.local_cluster(3, idle_release="1s", gpu_sharing="ipc") as (a, b, c):
        client(send, a.socket, None, 1, 20 * MIB)
        assert [client(pull, node.socket, a.name, 1) for node in (b, c)] == [1, 1]
        size = max(trace.sizes(b, "open"))
        c.pause()
        a.connect().drop("t1")
        eventually(lambda: size in trace.sizes(b, "close"))
        assert stats(a)["gpu_bytes_reserved"] == size
        c.resume()
        await_no_slabs(a)
        events = trace.events()
        assert events.index((c.pid, "close", size)) < events.index((a.pid, "free", size))


@simulated
@pytest.mark.parametrize("victim", ["sender", "receiver"])
def test_a_lost_peer_keeps_no_slab(client, victim):
    with barge.local_cluster(2, idle_release="100ms", gpu_sharing="ipc") as (a, b):
        client(send, a.socket, None, 1, 20 * MIB)
        assert client(pull, b.socket, a.name, 1) == 1
        lost, left = (a, b) if victim == "sender" else (b, a)
        lost.kill()
        left.connect().drop("t1")
        await_no_slabs(left)
        eventually(lambda: gpu_bytes(left) <= 8 * MIB)


@simulated
def test_a_warm_transfer_maps_nothing(client, trace):
    with barge.local_cluster(2) as (a, b):
        for number in range(4):
            assert client(send, a.socket, b.name, number, 20 * MIB) == "cuda_ipc"
            assert client(take, b.socket, number) == number
            eventually(lambda: not stats(a)["gpu_bytes_used"])
        assert trace.sizes(b, "open") == [20 * MIB, PROBE_SLAB]
        assert trace.sizes(b, "close") == []


@simulated
@pytest.mark.usefixtures("_nvlink")
def test_a_stalled_copy_damages_no_other_table(client, stop_next_copier):
    with barge.local_cluster(2, peer_timeout="1s", gpu_sharing="ipc") as (a, b):
        stop_next_copier()
        client(start, a.socket, b.name, 1, 20 * MIB)
        copier = await_copier(a, b)
        other = b if copier is a else a
        eventually(lambda: not peer_of(other)["up"])
        if other is b:
            eventually(lambda: not stats(b)["gpu_bytes_used"])
        client(send, other.socket, None, 7, 20 * MIB)
        copier.resume()
        assert client(finish) == "cuda_ipc"
        assert client(take, other.socket, 7) == 7
        assert client(take, b.socket, 1) == 1
        assert copier is b


@simulated
def test_a_late_read_of_reused_memory_is_not_published(client, stop_next_copier):
    with barge.local_cluster(2, peer_timeout="1s", gpu_sharing="ipc") as (a, b):
        assert client(send, a.socket, b.name, 0, MIB) == "cuda_ipc"
        stop_next_copier()
        client(start, a.socket, b.name, 1, 20 * MIB, 2)
        assert await_copier(a, b) is b
        with pytest.raises(barge.PeerUnavailable):
            client(finish)
        client(send, a.socket, None, 7, 20 * MIB)
        b.resume()
        assert client(send, a.socket, b.name, 2, 20 * MIB) == "cuda_ipc"
        assert client(take, b.socket, 2) == 2
        assert not b.connect().list("t1")


@simulated
def test_a_sender_that_dies_in_mid_copy_leaves_cuda_ipc_usable(client, stop_next_copier):
    with barge.local_cluster(2, require_gpu_direct=True) as (a, b):
        stop_next_copier()
        client(start, a.socket, b.name, 1, 20 * MIB)
        assert await_copier(a, b) is b
        a.kill()
        b.resume()
        a.restart()
        assert client(send, a.socket, b.name, 2, 20 * MIB) == "cuda_ipc"
        assert client(take, b.socket, 2) == 2
        assert not b.connect().list("t1")


@simulated
def test_a_copy_that_outlasts_its_channel_keeps_both_slabs(client, trace, monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_SIM_LAGS_IF_EXISTS", str(tmp_path / "lag"))
    with barge.local_cluster(2, gpu_sharing="ipc") as (a, b):
        (tmp_path / "lag").touch()
        client(start, a.socket, b.name, 1, 20 * MIB)
        eventually(lambda: trace.sizes(b, "peer_read"))
        size = max(trace.sizes(b, "open"))
        trace.clear()
        a.kill()
        eventually(lambda: not stats(b)["gpu_bytes_used"])
        assert trace.sizes(b, "late_work")
        eventually(lambda: size in trace.sizes(b, "close"))
        events = trace.events()
        assert events.index((b.pid, "late_work", 0)) < events.index((b.pid, "close", size))
        (tmp_path / "lag").unlink()
        client(send, b.socket, None, 7, 20 * MIB)
        assert client(take, b.socket, 7) == 7


@simulated
def test_a_refused_open_is_staged_and_said(client, trace, monkeypatch):
    monkeypatch.setenv("CUDA_SIM_REFUSES_IPC", "1")
    with barge.local_cluster(2) as (a, b):
        for number in 1, 2:
            assert client(send, a.socket, b.name, number, 4 * MIB).endswith("+staged")
            assert client(take, b.socket, number) == number
        for node in a, b:
            assert trace.total(node, "peer_read") == trace.total(node, "peer_write") == 0
            assert trace.total(node, "host_copy") >= 8 * MIB
            assert len(trace.sizes(node, "host_copy")) < 40
        assert b.log().count("cuda_ipc_unusable") == 1
        assert "cuIpcOpenMemHandle" in peer_of(b)["fallback"]
        doctor = ["barge", "doctor", "--json", "--socket", b.socket]
        findings = json.loads(subprocess.run(doctor, capture_output=True, check=True).stdout)
        (peer,) = (row for row in findings if row["check"] == "peer")
        assert peer["result"] == "warn"
        assert "cuIpcOpenMemHandle" in peer["detail"]


@simulated
def test_an_open_that_failed_on_a_full_gpu_is_tried_again(client, monkeypatch, tmp_path):
    def cross():
        path = client(send, a.socket, b.name, 1, 4 * MIB)
        assert client(take, b.socket, 1) == 1
        eventually(lambda: not any(stats(node)["gpu_bytes_used"] for node in (a, b)))
        return path

    monkeypatch.setenv("CUDA_SIM_FULL_IF_EXISTS", str(tmp_path / "full"))
    with barge.local_cluster(2, gpu_sharing="ipc", idle_release="600s") as (a, b):
        (tmp_path / "full").touch()
        assert cross().endswith("+staged")
        assert "OUT_OF_MEMORY" in peer_of(b)["fallback"]
        reserved = stats(a)["gpu_bytes_reserved"]
        (tmp_path / "full").unlink()
        eventually(lambda: cross() == "cuda_ipc")
        assert not peer_of(b)["fallback"]
        assert stats(a)["gpu_bytes_reserved"] == reserved


@simulated
def test_a_refused_open_fails_require_gpu_direct(client, trace, monkeypatch):
    monkeypatch.setenv("CUDA_SIM_REFUSES_IPC", "1")
    with barge.local_cluster(2, require_gpu_direct=True) as (a, b):
        with pytest.raises(barge.Unsupported, match=r"require_gpu_direct.*\+staged"):
            client(send, a.socket, b.name, 1, 4 * MIB)
        assert trace.total(b, "host_copy") == 0


@simulated
def test_a_slow_registration_is_a_stall_at_neither_end(client, trace, monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_SIM_STALLS_IF_EXISTS", str(tmp_path / "stall"))
    with barge.local_cluster(2, peer_timeout="1s", gpu_sharing="ipc") as (a, b):
        (tmp_path / "stall").touch()
        client(start, a.socket, b.name, 1, 4 * MIB)
        eventually(lambda: trace.sizes(a, "stall"))
        assert not client(is_delivered_within, 7)  # a channel may be still for 5 s
        (tmp_path / "stall").unlink()
        assert client(finish) == "cuda_ipc"
        assert client(take, b.socket, 1) == 1
        assert "moved nothing" not in a.log() + b.log()


@simulated
def test_the_daemon_serves_while_ucx_unmaps_a_slab(client, monkeypatch, tmp_path):
    hold = tmp_path / "hold"
    monkeypatch.setenv("VERBS_SIM_HOLDS_UNMAP", str(hold))
    monkeypatch.setenv("LD_PRELOAD", str(Path(os.environ["CUDA_SIM"]).with_name("libverbs_sim.so")))
    with barge.local_cluster(2, idle_release="100ms", gpu_sharing="ipc") as (a, b):
        client(send, a.socket, None, 1, 20 * MIB)
        assert client(pull, b.socket, a.name, 1) == 1
        hold.touch()
        try:
            a.connect().drop("t1")
            eventually(lambda: str(a.pid) in hold.read_text().split())
            b.connect().send(numbered(2, 64), "t2", a.name, 10).wait()
        finally:
            hold.unlink()
        await_no_slabs(a)
        assert client(take, a.socket, 2) == 2


def test_vmm_slabs_are_staged_and_said(client):
    with barge.local_cluster(2, gpu_sharing="vmm") as (a, b):
        assert client(send, a.socket, b.name, 1, 4 * MIB) != "cuda_ipc"
        assert client(take, b.socket, 1) == 1
        assert "cuda_ipc_unusable" in b.log()
        assert "cudaMalloc" in peer_of(b)["fallback"]


def test_one_slab_goes_to_several_peers_at_once(client):
    with barge.local_cluster(4, require_gpu_direct=True) as (a, *others):
        client(send, a.socket, [node.name for node in others], 1, 4 * MIB)
        assert [peer["path"] for peer in a.connect().peers()] == ["cuda_ipc"] * 3
        for node in others:
            assert client(take, node.socket, 1) == 1


@simulated
def test_channels_that_take_turns_keep_cuda_ipc_and_no_slab(client) -> None:
    settings = {"max_channels": 2, "require_gpu_direct": True, "idle_release": "1s"}
    with barge.local_cluster(4, **settings) as nodes:
        for number in range(9):
            receiver = nodes[1 + number % 3]
            assert client(send, nodes[0].socket, receiver.name, number, 20 * MIB) == "cuda_ipc"
            assert client(take, receiver.socket, number) == number
        await_no_slabs(*nodes)
        assert max(map(gpu_bytes, nodes)) <= 8 * MIB


def fill_and_send_draft(socket, to, size, names_stream):
    """The fill is still queued when the draft is sent, on a stream that no other waits for."""
    driver = ctypes.CDLL(os.environ.get("BARGE_CUDA_DRIVER", "libcuda.so.1"))
    context, stream, non_blocking = ctypes.c_void_p(), ctypes.c_void_p(), 1
    with barge.connect(socket).allocate({"x": (size, "uint8")}, device="cuda:0") as draft:
        address = ctypes.c_uint64(draft["x"].__cuda_array_interface__["data"][0])
        assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
        assert driver.cuCtxSetCurrent(context) == 0
        assert driver.cuStreamCreate(ctypes.byref(stream), non_blocking) == 0
        assert driver.cuMemsetD8Async(address, 7 + names_stream, ctypes.c_size_t(size), stream) == 0
        ticket = draft.send("t", to=to, stream=stream.value if names_stream else None).wait()
    return ticket.packed_by, ticket.path


def send_on(socket, to):
    connection = barge.connect(socket)
    table = connection.get("t")
    ticket = connection.send(table, "u", to=to).wait()
    return ticket.packed_by, ticket.path, connection.stats()["gpu_bytes_used"]


def take_bytes(socket, name):
    return bytes(barge.connect(socket).recv(name).data)


def test_a_draft_and_a_table_that_is_sent_on_are_copied_only_by_their_receivers(client, trace):
    size = MIB - 3
    with barge.local_cluster(2) as (a, b):
        for names_stream in False, True:
            trace.clear()
            sent = client(fill_and_send_draft, a.socket, b.name, size, names_stream)
            assert sent == ("none", "cuda_ipc")
            assert client(send_on, b.socket, a.name) == ("none", "cuda_ipc", MIB)
            if not HAS_GPU:
                copies = [each for each in trace.events() if each[2] >= size and each[1] in COPIES]
                assert copies == [(b.pid, "peer_read", MIB), (a.pid, "peer_read", MIB)]
            wanted = bytes([7 + names_stream]) * size + bytes(3)
            assert client(take_bytes, b.socket, "t") == client(take_bytes, a.socket, "u") == wanted
            eventually(lambda: not stats(b)["gpu_bytes_used"])
