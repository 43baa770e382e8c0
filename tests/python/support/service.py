"""The daemon harness of every Python test, and the faults that tests put daemons through.

Unlike `barge.local_cluster`, it fails a test whose daemon crashed, or did not stop cleanly.
"""

import contextlib
import multiprocessing
import os
import re
import resource
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import barge
from support import eventually

KIB = 1 << 10
MIB = 1 << 20
# `make test-sanitized` names a barged here, which then runs in place of the one on PATH.
_SANITIZED_BARGED = os.environ.get("SANITIZED_BARGED")
# A sanitizer's own memory hides the daemon's, so tests of its size must know.
IS_SANITIZED = bool(_SANITIZED_BARGED)
_SANITIZER_REPORT = re.compile(r"Sanitizer|: runtime error: ")

# UCX takes 0.4 s to hook mmap, which only RDMA needs, and a GPU's driver takes longer still.
_QUICK_START = {"UCX_MEM_MMAP_HOOK_MODE": "none", "UCX_MEM_EVENTS": "n", "CUDA_VISIBLE_DEVICES": ""}
# tests/support/leaks.supp names a function of UCX's CUDA module, which has no frame pointers.
_WITH_GPUS = {"ASAN_OPTIONS": "fast_unwind_on_malloc=0:malloc_context_size=12"}


def _values(number, size):
    return np.arange(size // 8, dtype=np.uint64) + np.uint64(number << 32)


def numbered(number, size=MIB):
    """A table of about `size` bytes, no word of which is in any other number's table."""
    return {"x": _values(number, size)}


def number_of(table):
    """The number of such a table, after checking every word of it."""
    if str(table.device) != "cpu":
        table = barge.pack(table, device="cpu")
        table = barge.unpack(table.manifest, table.data)
    values = np.from_dlpack(table["x"])
    number = int(values[0]) >> 32
    assert np.array_equal(values, _values(number, values.nbytes)), f"table {number} is wrong"
    return number


def take_all(client, name):
    """The numbers of all the tables that `name` holds now, in order."""
    return [number_of(client.recv(name, 20)) for _ in client.list(name)]


def status_bytes(pid, key):
    """A size from /proc/PID/status, such as VmHWM."""
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{key}:")[2].split()[0]) * KIB


def slab_bytes(pid):
    """What the kernel has given a daemon's host slabs, whoever has touched them."""
    blocks = {}
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if "barge-slab" in os.readlink(descriptor):
                file = descriptor.stat()
                blocks[file.st_ino] = file.st_blocks
    return 512 * sum(blocks.values())


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def _stat(folder):
    return Path(folder, "stat").read_text().rpartition(") ")[2].split()


def cpu_seconds(pid):
    user, system = _stat(f"/proc/{pid}")[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _thread_states(pid):
    states = set()
    for thread in Path(f"/proc/{pid}/task").glob("*"):
        with contextlib.suppress(OSError, IndexError):
            states.add(_stat(thread)[0])
    return states


def freeze(pid):
    os.kill(pid, signal.SIGSTOP)
    eventually(lambda: _thread_states(pid) <= set("TZX"))


def thaw(pid):
    os.kill(pid, signal.SIGCONT)


def take_turn(pid, patience=0.1):
    """Lets a frozen process do all that it can alone. In turns, two go through a protocol a
    message at a time."""
    thaw(pid)
    quiet, deadline = 0, time.monotonic() + patience
    while quiet < 3 and time.monotonic() < deadline:
        time.sleep(0.001)
        quiet = 0 if _thread_states(pid) & set("RDT") else quiet + 1
    freeze(pid)


@contextlib.contextmanager
def forked(task, *arguments):
    """Runs `task` in a child process, which is killed at the end if it is still there."""
    child = multiprocessing.get_context("fork").Process(target=task, args=arguments)
    child.start()
    try:
        yield child
    finally:
        child.kill()
        child.join()


class Daemon:
    """One barged with a settings file. Its name, socket and address last across restarts."""

    def __init__(self, site, name, settings, prefix, program, variables):
        self.name = name
        self.socket = str(site.folder / f"{name}.sock")
        self.spill_dir = site.folder / f"{name}.spill"
        self.file = site.folder / f"{name}.conf"
        self.program = program
        self.process = None
        self.settings = {
            "name": name,
            "socket": self.socket,
            "listen": "127.0.0.1:0",
            "key_file": site.key_file,
            "spill_dir": self.spill_dir,
            "host_memory": "64M",
            "exit_with_fd": site.lifeline[0],
        } | settings
        self._prefix = prefix
        self.variables = site.variables | variables
        self._log = site.folder / f"{name}.log"
        self.lifeline = site.lifeline[0]

    @property
    def pid(self):
        return self.process.pid

    @property
    def address(self):
        return self.settings["listen"]

    def configure(self, **settings):
        self.settings |= settings
        lines = [f"{name} = {value}\n" for name, value in self.settings.items()]
        draft = self.file.with_suffix(".new")
        draft.write_text("".join(lines))
        draft.replace(self.file)

    def spawn(self, **settings):
        self.configure(**settings)
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                [*self._prefix, self.program, "--config", self.file],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[self.lifeline],
                env=os.environ | self.variables,
            )

    def start(self, **settings):
        self.spawn(**settings)
        self.await_start()

    def await_start(self):
        def answers():
            if self.process.poll() is not None:
                # While the daemon was down, any outgoing connection may have been given its port.
                assert "in use" in self.log().splitlines()[-1], self.log()[-3000:]
                self.spawn()
            with contextlib.suppress(barge.DaemonUnavailable):
                self.configure(listen=self.stats()["listen"])
                return True

        eventually(answers)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def terminate(self):
        """Sends SIGTERM, and gives the exit status."""
        # A needless SIGCONT would hang LeakSanitizer, which stops every thread at the exit.
        is_frozen = "T" in _thread_states(self.pid)
        self.process.terminate()
        if is_frozen:
            thaw(self.pid)
        return self.process.wait(40)

    def restart(self, **settings):
        assert self.terminate() == 0, self.log()[-3000:]
        self.start(**settings)

    def reload(self, **settings):
        before = self.log().count("reload")
        self.configure(**settings)
        self.process.send_signal(signal.SIGHUP)
        eventually(lambda: self.log().count("reload") > before)

    def limit(self, kind, value):
        """Sets a soft resource limit; None lifts it."""
        _, hard = resource.prlimit(self.pid, kind)
        resource.prlimit(self.pid, kind, (hard if value is None else value, hard))

    def connect(self):
        return barge.connect(self.socket, 20)

    def stats(self):
        with self.connect() as client:
            return client.stats()

    def sees(self, other):
        return any(row["up"] for row in self.connect().peers() if row["name"] == other.name)

    def spill_files(self):
        return sorted(self.spill_dir.glob("*/*.spill"), key=lambda path: int(path.stem))

    def log(self):
        return self._log.read_text(errors="replace")

    def await_empty(self):
        """Nothing of any table, lease or send is left."""
        keys = ["tables", "leases", "sends_pending"]
        keys += ["host_bytes_used", "gpu_bytes_used", "spilled_bytes"]
        with contextlib.suppress(AssertionError):
            eventually(lambda: not any(map(self.stats().get, keys)))
        assert {key: value for key, value in self.stats().items() if key in keys and value} == {}
        assert self.spill_files() == []


class Site:
    """A folder of daemons that share a key. At its end each one that runs must stop cleanly.

    Its daemons see no GPU, which lets them start quickly, unless `sees_gpus` is set.
    """

    def __init__(self, sees_gpus=False):
        self.variables = _WITH_GPUS if sees_gpus else _QUICK_START
        self.folder = Path(tempfile.mkdtemp(prefix="barge-", dir="/tmp"))
        self.key_file = self.folder / "key"
        self.key_file.touch(0o600)
        self.key_file.write_text(os.urandom(32).hex() + "\n")
        self.lifeline = os.pipe()
        self.daemons = []

    def add(self, *, prefix=(), program=None, variables=None, **settings):
        """A daemon that has not started. `prefix` is a command that execs the rest, and `program`
        is a barged other than the one on PATH."""
        program = program or _SANITIZED_BARGED or shutil.which("barged")
        name = settings.pop("name", None) or "abcdefgh"[len(self.daemons)]
        self.daemons.append(Daemon(self, name, settings, prefix, program, variables or {}))
        return self.daemons[-1]

    def one(self, **settings):
        daemon = self.add(**settings)
        daemon.start()
        return daemon

    def linked(self, count, **settings):
        daemons = [self.add(**settings) for _ in range(count)]
        for daemon in daemons:
            daemon.spawn()
        for daemon in daemons:
            daemon.await_start()
        return link(*daemons)

    def print_logs(self):
        for daemon in self.daemons:
            if daemon.process:
                print(f"-- the log of {daemon.name} ends --\n{daemon.log()[-3000:]}")

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        if kind:
            self.print_logs()
        started = [daemon for daemon in self.daemons if daemon.process]
        running = [daemon for daemon in started if daemon.process.returncode is None]
        for end in self.lifeline:
            os.close(end)
        try:
            for daemon in running:
                assert daemon.terminate() == 0, daemon.log()[-3000:]
            for daemon in started:
                assert not _SANITIZER_REPORT.search(daemon.log()), daemon.log()
        finally:
            for daemon in started:
                daemon.kill()
            shutil.rmtree(self.folder)


def link(*daemons):
    peers = ", ".join(f"{daemon.name}={daemon.address}" for daemon in daemons)
    for daemon in daemons:
        daemon.reload(peer=peers)
    eventually(lambda: all(each.stats()["peers_up"] == len(daemons) - 1 for each in daemons))
    return daemons
