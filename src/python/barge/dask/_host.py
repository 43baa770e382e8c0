"""The daemons that the workers of one host share.

No process owns them, since any may be killed. Each worker and nanny holds a named pipe open, and
the daemons end when the last has let go of it.
"""

import contextlib
import errno
import fcntl
import hashlib
import json
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from barge._process import Contact, Home, polls, spill_folder_for, start_on, with_spill
from barge.client import connect
from barge.errors import DaemonUnavailable, SystemFailure

_STOP_TIMEOUT = 10.0


class Host:
    """One process's hold on its host's daemons, until `leave`."""

    def __init__(self, cluster: str) -> None:
        self._folder = Path(tempfile.gettempdir(), f"barge-dask-{cluster}")
        self._pipe = self._folder / "lifeline"
        self._spill = spill_folder_for(self._folder)
        with self._locked():
            with contextlib.suppress(FileExistsError):
                os.mkfifo(self._pipe, 0o600)
            self._hold: int | None = os.open(self._pipe, os.O_RDWR)

    def daemon(self, node: str, address: str, key: str, settings: Mapping[str, object]) -> Contact:
        """The daemon of `node`, which is started on `address` if it does not run."""
        record = self._folder / f"{hashlib.sha256(node.encode()).hexdigest()[:16]}.json"
        with self._locked():
            if record.exists():
                contact = Contact(*json.loads(record.read_text()))
                with contextlib.suppress(DaemonUnavailable), connect(contact.socket):
                    return contact
                _remove_home(contact)
                name = contact.name
            else:
                # Containers with one address but separate folders must not choose one name.
                name = f"{node}-{os.urandom(2).hex()}"
            contact = self._start(name, address, key, settings)
            draft = record.with_suffix(".draft")
            draft.write_text(json.dumps(contact))
            draft.replace(record)
            return contact

    def _start(self, name: str, address: str, key: str, settings: Mapping[str, object]) -> Contact:
        """The daemon's lifeline is the named pipe, so it outlives this process."""
        home = Home(key, self._pipe)
        process = start_on(address, home, name, with_spill(settings, self._spill))
        for end in home.lifeline:
            os.close(end)
        threading.Thread(target=process._process.wait, name="barged reaper", daemon=True).start()
        return Contact(name, process.address, process.socket)

    def leave(self) -> None:
        """The last to leave waits for the daemons to end, and removes their files."""
        hold, self._hold = self._hold, None
        if hold is None:
            return
        with self._locked():
            os.close(hold)
            if self._pipe.exists() and self._is_held():
                return
            # A daemon that takes longer is left to end in its own time, with its files.
            if all(self._has_daemons() for _ in polls(_STOP_TIMEOUT)):
                return
            for record in self._folder.glob("*.json"):
                _remove_home(Contact(*json.loads(record.read_text())))
            for folder in self._spill, self._folder:
                shutil.rmtree(folder, ignore_errors=True)

    def _is_held(self) -> bool:
        reader = os.open(self._pipe, os.O_RDONLY | os.O_NONBLOCK)
        try:
            os.read(reader, 1)
        except BlockingIOError:
            return True
        finally:
            os.close(reader)
        return False

    def _has_daemons(self) -> bool:
        try:
            os.close(os.open(self._pipe, os.O_WRONLY | os.O_NONBLOCK))
        except OSError as error:
            if error.errno in (errno.ENXIO, errno.ENOENT):
                return False
            raise
        return True

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """Makes and locks the folder, again if the last to leave removes it meanwhile."""
        while True:
            self._folder.mkdir(0o700, exist_ok=True)
            try:
                folder = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            except FileNotFoundError:
                continue
            try:
                if os.fstat(folder).st_uid != os.geteuid():
                    raise SystemFailure(f"{self._folder} belongs to another user")
                fcntl.flock(folder, fcntl.LOCK_EX)
                if self._folder.exists() and os.path.samestat(
                    os.fstat(folder), self._folder.stat()
                ):
                    yield
                    return
            finally:
                os.close(folder)


def _remove_home(contact: Contact) -> None:
    shutil.rmtree(Path(contact.socket).parent, ignore_errors=True)
