"""What a supervisor sees and does: readiness, the watchdog, reloads and a GPU that fails."""

import os
import signal
import socket

import pytest

import barge
from support import eventually
from support.service import MIB, link, numbered, take_all


@pytest.mark.parametrize("kind", ["path", "abstract"])
def test_readiness_the_watchdog_and_the_stop_are_notified(site, kind):
    name = str(site.folder / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as supervisor:
        supervisor.bind(name if kind == "path" else "\0" + name)
        supervisor.settimeout(20)
        address = name if kind == "path" else "@" + name
        daemon = site.add(variables={"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "150000"})
        daemon.spawn()
        assert supervisor.recv(99) == b"READY=1"
        assert daemon.stats()["state"] == "serving"
        assert [supervisor.recv(99) for _ in range(3)] == [b"WATCHDOG=1"] * 3
        daemon.process.terminate()
        while (message := supervisor.recv(99)) == b"WATCHDOG=1":
            continue
        assert message == b"STOPPING=1"


def test_sighup_reloads_peers_and_logging(site):
    a, b = site.linked(2)
    c = site.one()
    a.reload(peer=f"c={c.address}", log_format="json")
    a.connect().send(numbered(1), "t", to=c.name).wait()
    assert a.log().splitlines()[-1].startswith('{"time"')
    b.kill()
    a.configure(log_level="error", peer="none")
    a.process.send_signal(signal.SIGHUP)
    c.kill()
    eventually(lambda: "c" not in [row["name"] for row in a.connect().peers()])
    quiet = a.log()
    assert a.terminate() == 0
    assert a.log() == quiet


def test_a_reload_of_bad_settings_changes_nothing(site):
    a, b = site.linked(2)
    a.reload(peer="none", colour="red")
    assert "the old settings stay" in a.log()
    a.connect().send(numbered(1), "t", to=b.name).wait()


@pytest.mark.parametrize("where", ["the same file", "another file"])
def test_sighup_reloads_the_key(site, where):
    own = site.folder / "own key"
    own.touch(0o600)
    own.write_text(os.urandom(32).hex())
    a, b = site.one(), site.one(key_file=own)
    a.reload(peer=f"b={b.address}")
    eventually(lambda: "key is different" in a.connect().peers()[0]["problem"])
    if where == "the same file":
        own.write_text(own.read_text() + "\n" + site.key_file.read_text())
    else:
        b.configure(key_file=site.key_file)
    link(a, b)
    assert b.stats()["key_file"] == str(b.settings["key_file"])


@pytest.mark.parametrize("during", ["a get", "a spill", "a send", "a receive"])
def test_a_fatal_cuda_error_ends_the_daemon_which_saves_what_it_can(site, gpu, during):
    if "BARGE_CUDA_DRIVER" not in os.environ:
        pytest.skip("only the simulator can be made to fail")
    trigger = site.folder / "fail"
    visible = {"CUDA_VISIBLE_DEVICES": "0"}
    a = site.one(gpu_memory="4M", variables=visible | {"CUDA_SIM_FAILS_IF_EXISTS": str(trigger)})
    b = link(a, site.one(variables=visible))[1]
    client = a.connect()
    client.send(numbered(1), "host")
    client.send(numbered(2, 3 * MIB), "gpu", device=gpu)
    trigger.touch()
    with pytest.raises(barge.Error):
        if during == "a get":
            client.get("gpu", device="cpu")
        elif during == "a spill":
            client.send(numbered(3, 3 * MIB), "more", device=gpu, timeout=None)
        elif during == "a send":
            b.connect().get("gpu", 0.5, source=a.name)
        else:
            b.connect().send(numbered(3, MIB // 2), "more", a.name, 0.5, device=gpu).wait()
    assert a.process.wait(20) == 1
    assert "event=gpu_failed" in a.log()
    trigger.unlink()
    a.start()
    assert take_all(a.connect(), "host") == [1]
    with pytest.raises(barge.DataLost):
        a.connect().recv("gpu")
