"""Runs barged as a child process, for local clusters and for engines."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from barge.client import Client, connect
from barge.errors import DaemonUnavailable, InvalidInput, PeerUnavailable, Timeout

_START_TIMEOUT = 60.0
_WRONG_CALL = 2  # barged's exit status
# A wheel has them here, for an environment whose commands are not on PATH.
_PACKAGED_PROGRAMS = Path(__file__).parents[1] / "barge_programs/bin"


class Contact(NamedTuple):
    """How a daemon is reached: by peers at `address`, and on its own node at `socket`."""

    name: str
    address: str
    socket: str


def address_of(host: str, port: int | str) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def polls(timeout: float) -> Iterator[None]:
    """Yields until the time is up, ever less often."""
    deadline = time.monotonic() + timeout
    pause = 0.001
    while True:
        yield
        if time.monotonic() >= deadline:
            return
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)


def _flags(settings: Mapping[str, object]) -> list[str]:
    flags = []
    for name, given in settings.items():
        for value in given if isinstance(given, list | tuple) else [given]:
            # True and None are spelt true and none.
            text = str(value).lower() if value is None or isinstance(value, bool) else str(value)
            flags += [f"--{name.replace('_', '-')}", text]
    return flags


def check_settings(settings: Mapping[str, object]) -> None:
    for name in sorted({"name", "socket", "exit_with_fd"} & settings.keys()):
        raise InvalidInput(f"each daemon's {name} is chosen for it, and cannot be set here")


def new_key() -> str:
    return os.urandom(32).hex()


def spill_folder_for(folder: Path) -> Path:
    return Path("/var/tmp", f"{folder.name}-spill")


def with_spill(settings: Mapping[str, object], spill: Path) -> Mapping[str, object]:
    """Sends spill files to `spill`, which the caller removes, unless the user chose a folder.

    The daemon's default is named for its socket. With a socket that is never used again, a killed
    daemon's files would stay there for good.
    """
    is_chosen = "spill_dir" in settings or "config" in settings
    if is_chosen or os.environ.get("BARGE_SPILL_DIR") or os.environ.get("BARGE_CONFIG"):
        return settings
    with contextlib.suppress(OSError):
        spill.mkdir(0o700, exist_ok=True)
        if spill.lstat().st_uid == os.geteuid():
            return {**settings, "spill_dir": spill}
    return settings


class Home:
    """A private folder for the key, sockets and logs of some daemons, which end at `close`.

    They also end when their lifeline has no writer left, so they never outlive a process that is
    killed. The lifeline is a pipe that this process writes, unless `named_pipe` is given.
    """

    def __init__(self, key: str, named_pipe: Path | None = None) -> None:
        program = shutil.which("barged") or shutil.which("barged", path=_PACKAGED_PROGRAMS)
        if program is None:
            raise DaemonUnavailable(
                "barged is not on PATH: add the bin folder of `make install PREFIX=DIR` to it"
            )
        self.program = program
        self.daemons: list[DaemonProcess] = []
        self._owner = os.getpid()
        # A socket's path holds 107 bytes at most.
        base = tempfile.gettempdir()
        self.folder = Path(
            tempfile.mkdtemp(prefix="barge-", dir=base if len(base) < 70 else "/tmp")
        )
        self.key_file = self.folder / "key"
        self.key_file.touch(0o600)
        self.key_file.write_text(key + "\n")
        self.lifeline = (
            (os.open(named_pipe, os.O_RDONLY | os.O_NONBLOCK),) if named_pipe else os.pipe()
        )

    def close(self) -> None:
        if os.getpid() != self._owner:
            return  # a forked child must not end its parent's daemons
        for end in self.lifeline:
            os.close(end)
        # The tables go with the daemons, so there is nothing to drain. A forked child may still
        # hold the lifeline, and then it takes two signals to say so.
        for daemon in self.daemons:
            daemon._process.send_signal(signal.SIGINT)
            daemon._ask_to_stop()
        for daemon in self.daemons:
            daemon._process.wait()
        for folder in spill_folder_for(self.folder), self.folder:
            shutil.rmtree(folder, ignore_errors=True)


class DaemonProcess:
    """Starts a daemon in `home`. It can be used once `_await_socket` has returned."""

    def __init__(self, home: Home, name: str, settings: Mapping[str, object]) -> None:
        self._home = home
        self._settings = dict(settings)
        # The daemon's name may be too long for a socket's path, or hold a slash.
        stem = home.folder / f"node{len(home.daemons)}"
        self._log = stem.with_suffix(".log")
        self._process: subprocess.Popen[bytes]
        self.name = name
        self.socket = str(stem.with_suffix(".sock"))
        self.address = str(self._settings.pop("listen", "127.0.0.1:0"))
        self._spawn()
        home.daemons.append(self)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    @property
    def returncode(self) -> int | None:
        """As `subprocess` gives it: None while the daemon runs, and -N after signal N."""
        return self._process.poll()

    def connect(self) -> Client:
        return connect(self.socket)

    def log(self) -> str:
        """All that the daemon has written, in every run."""
        return self._log.read_text(errors="replace")

    def kill(self) -> None:
        """Ends the daemon at once, as a crash would."""
        self._process.kill()
        self._process.wait()

    def stop(self, timeout: float | None = None) -> None:
        """Asks the daemon to end, and waits while it finishes deliveries and saves its tables.

        After `timeout` seconds it raises `Timeout`, and the daemon goes on stopping. A second call
        skips the rest of the wait for deliveries.
        """
        self._ask_to_stop()
        try:
            self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise Timeout(
                f"{self.name} is still stopping after {timeout} s", node=self.name
            ) from None

    def pause(self) -> None:
        """Freezes the daemon, as a hung machine would, until `resume`."""
        self._process.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._process.send_signal(signal.SIGCONT)

    def _ask_to_stop(self) -> None:
        self._process.terminate()
        self.resume()

    def _spawn(self) -> None:
        home = self._home
        settings = {
            "key_file": home.key_file,
            **with_spill(self._settings, spill_folder_for(home.folder)),
            "name": self.name,
            "socket": self.socket,
            "listen": self.address,
            "exit_with_fd": home.lifeline[0],
        }
        with self._log.open("ab") as log:
            # A session of its own keeps the terminal's Ctrl-C away from it.
            self._process = subprocess.Popen(
                [home.program, *_flags(settings)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[home.lifeline[0]],
                start_new_session=True,
            )

    def _await_socket(self) -> None:
        for _ in polls(_START_TIMEOUT):
            if not self.running:
                error = InvalidInput if self.returncode == _WRONG_CALL else DaemonUnavailable
                raise error(f"barged ended with status {self.returncode}: {self._last_words()}")
            try:
                with connect(self.socket, _START_TIMEOUT) as client:
                    self.address = client.stats()["listen"]
                return
            except DaemonUnavailable:
                continue
        raise Timeout(f"barged did not open {self.socket}: {self._last_words()}")

    def _last_words(self) -> str:
        return "\n".join(self.log().splitlines()[-10:])


def start_on(host: str, home: Home, name: str, settings: Mapping[str, object]) -> DaemonProcess:
    """Starts the one daemon of `home` on a free port of `host`. A failure closes `home`."""
    try:
        process = DaemonProcess(home, name, {"listen": address_of(host, 0), **settings})
        process._await_socket()
    except BaseException:
        home.close()
        raise
    return process


def await_peer(client: Client, peer: str, timeout: float = _START_TIMEOUT) -> None:
    """Returns once the link from the client's daemon to `peer` is up."""
    for _ in polls(timeout):
        if any(row["name"] == peer and row["up"] for row in client.peers()):
            return
    raise PeerUnavailable(f"{client.name} did not reach {peer} within {timeout} s", node=peer)
