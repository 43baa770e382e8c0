"""The installed package on a verbs device."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from verbs import DEVICE, MTU, as_released, counter, link_down, pair, registrations, start

import barge
from support import assert_same, data_file, eventually, on_device
from support.main_job import LENGTH, START, main_job_table
from support.programs import report
from support.service import (
    MIB,
    Daemon,
    Site,
    freeze,
    link,
    number_of,
    numbered,
    slab_bytes,
    status_bytes,
    take_all,
    thaw,
)

DRIVER = os.environ.get("BARGE_CUDA_DRIVER", "")
VERBS_SIM = os.path.join(os.path.dirname(DRIVER), "libverbs_sim.so")
simulated = pytest.mark.skipif(not DRIVER, reason="no CUDA simulator")


def cross(a: Daemon, b: Daemon, number: int, size: int = 4 * MIB, device: str = "cpu") -> str:
    """Sends a table, checks it and the device's packets, and gives its path."""
    before = counter("rcvd_pkts")
    ticket = a.connect().send(numbered(number, size), "t", b.name, 60, device=device).wait()
    assert number_of(b.connect().recv("t", 20, device="cpu")) == number
    assert (counter("rcvd_pkts") - before >= size // MTU) == ("_verbs" in ticket.path)
    return str(ticket.path)


def findings(node: Daemon, check: str, **variables: str) -> list[dict[str, str]]:
    return [row for row in report(node, "doctor", **variables) if row["check"] == check]


def test_tables_cross_directly_and_staged_and_register_once(site: Site) -> None:
    registrations()
    a, b = pair(site)
    receives = counter("rdma_recvs")
    assert cross(a, b, 1, 20 * MIB) == "rc_verbs"
    assert counter("rdma_recvs") - receives < 100, "the bytes were sent, and not read"
    assert cross(b, a, 2, 100_000) == "rc_verbs"
    assert cross(a, b, 3, 20 * MIB, "test:0") == "rc_verbs+staged"
    cold = registrations()
    assert cold > 0
    for number in range(2):
        assert cross(a, b, number, 20 * MIB) == "rc_verbs"
    assert registrations() == cold
    for number in range(2):
        assert cross(a, b, number, 20 * MIB, "test:0") == "rc_verbs+staged"
    # Of 40 chunks, only those that are the first in a staging buffer are registered.
    assert registrations() - cold <= sum(n.stats()["staging_bytes"] for n in (a, b)) // MIB - 2
    assert "unusable" not in a.log() + b.log()


def test_a_slab_with_holes_is_not_pinned_whole_and_its_tables_still_cross(site: Site) -> None:
    a, b = pair(site, host_memory="16M", spill_dir="none", idle_release="600s")
    tx, rx = a.connect(), b.connect()
    for number in range(28):
        tx.send(numbered(number, MIB // 2), "kept", b.name, 60).wait()
    for version in range(1, 29):
        if version % 4:
            rx.drop("kept", version)
    pinned = rx.stats()["pinned_bytes"]

    assert cross(a, b, 1, 12 * MIB) == "rc_verbs"
    assert rx.stats()["pinned_bytes"] < pinned, "the slabs with holes are still pinned"
    rx.send(numbered(2, 12 * MIB), "filler").wait()
    # Only a hole has room for this one. A NIC that still had the old pages would write to those.
    assert cross(a, b, 3, MIB // 2) == "rc_verbs"
    for version in range(4, 29, 4):
        assert number_of(tx.get("kept", 60, source=b.name, version=version)) == version - 1
    assert slab_bytes(b.pid) <= 16 * MIB


def test_no_completion_is_slept_through(site: Site) -> None:
    a, b = pair(site)
    tx, table = a.connect(), numbered(1, 20 * MIB)
    for _ in range(20):
        assert tx.send(table, "t", b.name, keep=1).wait().path == "rc_verbs"


@simulated
def test_work_that_completes_just_before_a_thread_arms_is_seen(site: Site) -> None:
    late = {"LD_PRELOAD": VERBS_SIM, "VERBS_SIM_ARMS_AFTER": "300000"}
    # UCX's keepalive would wake a thread that slept through a completion, and so hide the fault.
    a, b = pair(site, variables=late | {"UCX_KEEPALIVE_INTERVAL": "inf"})
    for number in range(3):
        assert cross(a, b, number, MIB) == "rc_verbs"
    assert "peer_down" not in a.log() + b.log()


def test_on_one_host_the_path_names_the_lane_that_was_taken(site: Site) -> None:
    a, b = site.linked(2, listen="192.0.2.1:0")
    assert cross(a, b, 1, MIB) in ("sysv", "rc_verbs")


def test_a_parquet_file_and_a_shuffle_cross_and_doctor_agrees(site: Site) -> None:
    a, b = pair(site)
    assert "rc_verbs" in findings(a, "ucx")[0]["detail"]
    (peer,) = findings(a, "peer")
    assert (peer["result"], peer["detail"].split()[-1]) == ("ok", "rc_verbs")

    rows, before = 200_000, counter("rcvd_pkts")
    schema = pa.schema({"x": pa.int64()})
    shuffles = [node.connect().shuffle("s", schema, partitions=2, maps=2) for node in (a, b)]
    for number, shuffle in enumerate(shuffles):
        with shuffle.writer(number) as writer:
            values = np.arange(number * rows, (number + 1) * rows)
            writer.put(pa.table({"x": values}), splits=[rows // 2])
    halves = np.arange(2 * rows).reshape(2, 2, -1)
    for number in range(2):
        got = pa.table(shuffles[0].read(number))["x"].to_numpy()
        assert np.array_equal(got, halves[:, number].ravel())
    assert counter("rcvd_pkts") - before >= rows * 8 // MTU

    table = pq.read_table(data_file("parquet/alltypes_tiny_pages.parquet")).slice(3, 7000)
    assert a.connect().send(table, "file", b.name).wait().path == "rc_verbs"
    assert_same(pa.table(b.connect().recv("file", 20)), table)


@contextlib.contextmanager
def in_mid_transfer(a: Daemon, b: Daemon, victim: Daemon) -> Iterator[barge.Ticket]:
    """Freezes `victim` when table 1 has begun to cross."""
    size, before = 32 * MIB, counter("rcvd_pkts")
    ticket = a.connect().send(numbered(1, size), "t", b.name, 120)
    eventually(lambda: counter("rcvd_pkts") - before > MIB // MTU)
    freeze(victim.pid)
    assert counter("rcvd_pkts") - before < size // MTU
    yield ticket


def test_a_stopped_or_killed_peer_damages_no_table(site: Site) -> None:
    a, b = pair(site, peer_timeout="3s")
    assert cross(a, b, 0) == "rc_verbs"

    for stopped, other in (a, b), (b, a):
        with in_mid_transfer(a, b, stopped) as ticket:
            eventually(lambda other=other: not other.stats()["peers_up"])
            if other is b:
                eventually(lambda: not b.stats()["host_bytes_used"])
            other.connect().send(numbered(7, 32 * MIB), "mine").wait()
            thaw(stopped.pid)
            assert ticket.wait().path == "rc_verbs"
        assert number_of(other.connect().recv("mine", 20)) == 7
        assert number_of(b.connect().recv("t", 20)) == 1

    with in_mid_transfer(a, b, b) as ticket:
        b.kill()
        b.start()
        assert ticket.wait().path == "rc_verbs"
    assert number_of(b.connect().recv("t", 20)) == 1

    with in_mid_transfer(a, b, a):
        a.kill()
    b.await_empty()
    a.start()
    assert cross(a, b, 2) == "rc_verbs"


def test_each_further_peer_pins_little_and_channels_are_bounded(site: Site) -> None:
    hub, *others = link(start(site, max_channels=3), *(start(site) for _ in range(4)))
    pinned = []
    for number, other in enumerate(others):
        assert cross(hub, other, number, MIB) == cross(other, hub, number, MIB) == "rc_verbs"
        pinned.append(status_bytes(hub.pid, "VmPin"))
    assert 0 < max(np.diff(pinned[:3])) <= 4 * MIB
    assert pinned[3] - pinned[2] < MIB
    stats = hub.stats()
    assert (stats["channels"], stats["pinned_bytes"]) == (3, pinned[3])


def test_ucx_devices_chooses_the_nic(site: Site) -> None:
    a, b = pair(site, ucx_devices="rxe0:1")
    assert cross(a, b, 1) == "rc_verbs"
    b.restart(ucx_devices="v0")
    assert cross(a, b, 2) == "tcp"
    assert "rdma_unusable" in a.log()
    assert findings(a, "peer")[0]["result"] == "warn"
    assert "leaves out" in b.log()
    assert "leaves out" in findings(b, "peer")[0]["detail"]
    b.terminate()
    b.spawn(ucx_devices="mlx5_0:1")
    assert b.process.wait(60) == 1
    assert "rxe0:1" in b.log().splitlines()[-1]


def test_ucx_net_devices_chooses_the_nic(site: Site) -> None:
    a, b = pair(site, variables={"UCX_NET_DEVICES": "v0"})
    assert cross(a, b, 1, MIB) == "tcp"


def test_datagrams_carry_tables_from_a_registered_slab(site: Site) -> None:
    """If ud were taken for shared memory, the slab would not stay registered."""
    a, b = pair(site, ucx_transports="ud_verbs")
    assert cross(a, b, 1, MIB) == "ud_verbs"
    before = status_bytes(a.pid, "VmPin")
    assert cross(a, b, 2, 16 * MIB) == "ud_verbs"
    assert status_bytes(a.pid, "VmPin") - before >= 16 * MIB


def mounted(*commands: str) -> tuple[str, ...]:
    """A prefix for a program that alone sees what the commands mount."""
    return ("unshare", "--mount", "sh", "-c", " && ".join([*commands, 'exec "$@"']), "sh")


def test_ports_that_ucx_cannot_open_are_said(site: Site) -> None:
    no_nodes = mounted("mount -t tmpfs none /dev/infiniband")
    a, b = pair(site, prefix=no_nodes)
    assert cross(a, b, 1) == "tcp"
    assert "rdma_unusable" in a.log()
    doctor = [*no_nodes, "barge", "doctor", "--socket", a.socket]
    lines = subprocess.run(doctor, capture_output=True, text=True, check=True).stdout.splitlines()
    assert sum(line.startswith("warn") and "open none of them" in line for line in lines) == 2


def with_sysfs(folder: Path) -> tuple[str, ...]:
    """A prefix for a program that finds its RDMA devices described in `folder`."""
    return mounted(f"mount --bind {folder} {DEVICE.parent}")


def test_virtual_functions_past_ucxs_limit_leave_the_nic_usable(site: Site) -> None:
    sysfs = site.folder / "sysfs"
    for number in range(70):
        function = sysfs / f"mlx5_{number}"
        for part in "device", "ports/1":
            (function / part).mkdir(parents=True)
        (function / "device/physfn").symlink_to("..")
        (function / "ports/1/state").write_text("4: ACTIVE\n")
    (sysfs / DEVICE.name).symlink_to(DEVICE.resolve())
    a, b = pair(site, prefix=with_sysfs(sysfs))
    assert cross(a, b, 1, MIB) == "rc_verbs"
    assert "the first 16 of 71 RDMA ports" in a.log()


def test_an_efa_device_is_left_out(site: Site) -> None:
    """Soft-RoCE poses as one. A real one would have given UCX the transport srd."""
    efa = site.folder / "sysfs" / DEVICE.name
    (efa / "device").mkdir(parents=True)
    (efa / "device/driver").symlink_to("../efa")
    for entry in DEVICE.resolve().iterdir():
        if entry.name != "device":
            (efa / entry.name).symlink_to(entry)
    a, b = pair(site, prefix=with_sysfs(efa.parent))
    assert cross(a, b, 1, MIB, "test:0") == "tcp+staged"


def test_the_rdma_daemonsets_command_locks_memory_without_root(site: Site) -> None:
    patch = yaml.safe_load((Path(__file__).parents[2] / "conf/daemonset-rdma.yaml").read_text())
    (container,) = patch["spec"]["template"]["spec"]["containers"]
    *command, program = container["command"]
    added = container["securityContext"]["capabilities"]["add"]
    bounds = ",".join(["-all", *(f"+{name.lower()}" for name in added)])
    limited = ("prlimit", "--memlock=65536", "setpriv", "--no-new-privs", "--bounding-set", bounds)
    for path in site.folder, site.key_file:
        os.chown(path, 7477, 7477)
    a, b = pair(site, prefix=(*limited, *command))
    assert (program, Path(f"/proc/{a.pid}").stat().st_uid) == ("barged", 7477)
    assert cross(a, b, 1) == "rc_verbs"
    assert a.stats()["pinned_bytes"] > 4 * MIB


def on_simulator(site: Site, dma_buf: str) -> dict[str, str]:
    variables = {"CUDA_VISIBLE_DEVICES": "0", "CUDA_SIM_TRACE": str(site.folder / "trace")}
    variables["LD_LIBRARY_PATH"] = os.path.dirname(DRIVER)
    if dma_buf:
        variables |= {"CUDA_SIM_DMA_BUF": dma_buf, "LD_PRELOAD": VERBS_SIM}
    return variables


def bytes_through_host(site: Site) -> int:
    events = map(str.split, (site.folder / "trace").read_text().splitlines())
    return sum(int(size) for _, event, size in events if event == "host_copy")


@simulated
def test_gpu_tables_cross_by_dma_buf_and_never_reach_the_host(site: Site) -> None:
    variables = on_simulator(site, "works")
    a, b = pair(site, variables=variables, gpu_sharing="vmm", require_gpu_direct="yes")
    assert "by dma-buf" in findings(a, "gpudirect", **variables)[0]["detail"]
    for number in range(2):
        table = barge.pack(numbered(number, 4 * MIB), device="cuda:0")
        (site.folder / "trace").write_text("")
        packets, cold = counter("rcvd_pkts"), registrations()
        assert a.connect().send(table, "t", b.name).wait().path == "rc_verbs"
        assert counter("rcvd_pkts") - packets >= 4 * MIB // MTU
        assert bytes_through_host(site) < 4096
        assert (registrations() == cold) == (number > 0)
        assert number_of(b.connect().recv("t", 20)) == number
        eventually(lambda: not any(node.stats()["gpu_bytes_used"] for node in (a, b)))
    assert "gpudirect_unusable" not in b.log()


@simulated
def test_the_daemon_packs_a_gpu_slice_and_the_nic_reads_it(site: Site) -> None:
    table = main_job_table("parquet")
    variables = on_simulator(site, "works")
    a, b = pair(site, variables=variables, gpu_sharing="vmm", require_gpu_direct="yes")
    packets, receives = counter("rcvd_pkts"), counter("rdma_recvs")
    sliced = on_device(table, "cuda:0", START, LENGTH)
    ticket = a.connect().send(sliced, "t", b.name, pack="daemon").wait()
    assert (ticket.packed_by, ticket.path) == ("daemon", "rc_verbs")
    arrived = b.connect().recv("t", 20)
    assert arrived.device == "cuda:0"
    assert counter("rcvd_pkts") - packets >= arrived.nbytes // MTU
    assert counter("rdma_recvs") - receives < 20, "the bytes were sent, and not read"
    assert_same(pa.table(arrived.copy(device="cpu")), table.slice(START, LENGTH))


@simulated
def test_a_channel_with_a_cuda_context_pins_no_host_slab_through_cuda(site: Site) -> None:
    transports = "rc_verbs,ud_verbs,cuda_ipc,cuda_copy"
    variables = on_simulator(site, "")
    a, b = pair(site, variables=variables, gpu_sharing="ipc", ucx_transports=transports)
    assert cross(a, b, 1, MIB, "cuda:0") == "cuda_ipc"
    assert cross(a, b, 2, 16 * MIB) == "rc_verbs"
    assert "host_register" not in (site.folder / "trace").read_text()


@simulated
def test_a_nic_that_fails_in_mid_transfer_damages_no_table(site: Site) -> None:
    variables = on_simulator(site, "works")
    settings = {"gpu_sharing": "vmm", "require_gpu_direct": "yes", "retry_window": "1s"}
    a, b = pair(site, variables=variables, **settings)
    tx, size = a.connect(), 16 * MIB
    held = [(node, device) for node in (a, b) for device in ("cpu", "cuda:0")]
    for number, (node, device) in enumerate(held):
        tx.send(numbered(number), f"held{number}", node.name, device=device).wait()

    freeze(b.pid)
    on_gpu = tx.send(numbered(10, size), "gpu", b.name, 120, device="cuda:0")
    on_host = tx.send(numbered(11, size), "host", b.name, 120)
    before = counter("rcvd_pkts")
    thaw(b.pid)
    eventually(lambda: counter("rcvd_pkts") - before > MIB // MTU)
    with link_down():
        with pytest.raises(barge.Unsupported, match=r"require_gpu_direct.*tls\+staged"):
            on_gpu.wait()
        assert on_host.wait().path == "tls"
        assert counter("rcvd_pkts") - before < size // MTU
        # These take the memory of the reads that were cut off, which must not resume.
        for number, device in (20, "cpu"), (21, "cuda:0"):
            b.connect().send(numbered(number, size), "later", device=device).wait()

    assert "ucx_unusable" in b.log()
    assert findings(b, "peer")[0]["result"] == "warn"
    assert not b.connect().list("gpu")
    assert take_all(b.connect(), "host") == [11]
    assert take_all(b.connect(), "later") == [20, 21]
    for number, (node, _) in enumerate(held):
        assert take_all(node.connect(), f"held{number}") == [number]
    for node in a, b:
        node.await_empty()


@simulated
@pytest.mark.parametrize("dma_buf", ["", "fails"], ids=["it is refused", "it skips the NIC"])
def test_gpu_memory_whose_registration_misses_is_staged_and_said(site: Site, dma_buf: str) -> None:
    module = "/sys/module/nvidia_peermem"
    claim = mounted("mount -t tmpfs none /sys/module", f"mkdir {module}", f">{module}/version")
    a, b = pair(site, prefix=claim, variables=on_simulator(site, dma_buf), gpu_sharing="vmm")
    table = barge.pack(numbered(1, 2 * MIB), device="cuda:0")
    assert a.connect().send(table, "t", b.name).wait().path == "rc_verbs+staged"
    assert bytes_through_host(site) >= 4 * MIB
    assert "gpudirect_unusable" in b.log()
    assert "peer_down" not in a.log() + b.log()
    assert number_of(b.connect().recv("t", 20)) == 1
    b.restart(require_gpu_direct="yes")
    with pytest.raises(barge.Unsupported, match=r"rc_verbs\+staged"):
        a.connect().send(table, "t", b.name).wait()


def test_a_released_daemon_is_a_peer(site: Site) -> None:
    old, new = link(start(site, **as_released()), start(site))
    for a, b in (old, new), (new, old):
        assert cross(a, b, 1, 20 * MIB) == "rc_verbs"
        assert cross(a, b, 2, 8 * MIB, "test:0") == "rc_verbs+staged"
    assert "peer_down" not in old.log() + new.log()
