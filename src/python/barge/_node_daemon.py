"""The daemon of one node in an engine's cluster."""

import os
import threading
import weakref
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from barge._process import DaemonProcess, Home, await_peer, check_settings
from barge.client import connect


class Contact(NamedTuple):
    """How a daemon is reached: by peers at `address`, and on its own node at `socket`."""

    name: str
    address: str
    socket: str


class NodeDaemon:
    """Runs barged on a free port of `host`, until `close` or the end of this process.

    All daemons of a cluster are given one `key`, from `new_key`.
    """

    def __init__(self, name: str, host: str, key: str, settings: Mapping[str, object]) -> None:
        check_settings(settings)
        home = Home(key)
        self.close = weakref.finalize(self, home.close)
        try:
            self.process = _start(home, name, host, settings)
        except BaseException:
            self.close()
            raise
        self.contact = Contact(name, self.process.address, self.process.socket)


def start_unowned(
    name: str, host: str, key: str, settings: Mapping[str, object], lifeline: int
) -> Contact:
    """Starts a daemon that outlives this process, and ends with the pipe that `lifeline` reads.

    The caller keeps `lifeline`, and removes the socket's folder once the daemon has ended.
    """
    check_settings(settings)
    home = Home(key)
    os.dup2(lifeline, home.lifeline[0], inheritable=False)
    try:
        process = _start(home, name, host, settings)
    except BaseException:
        home.close()
        raise
    for end in home.lifeline:
        os.close(end)
    threading.Thread(target=process._process.wait, name="barged reaper", daemon=True).start()
    return Contact(name, process.address, process.socket)


def _start(home: Home, name: str, host: str, settings: Mapping[str, object]) -> DaemonProcess:
    listen = f"[{host}]:0" if ":" in host else f"{host}:0"
    process = DaemonProcess(home, name, {"listen": listen, **settings})
    process._await_socket()
    return process


def add_peers(own: Contact, others: Iterable[Contact]) -> None:
    """Tells a daemon of the others. Call it on that daemon's node; `own` may be among them."""
    with connect(own.socket) as client:
        for other in others:
            if other.name != own.name:
                client.add_peer(other.name, other.address)


def await_peers(own: Contact, others: Iterable[Contact]) -> None:
    """Returns once a daemon's links are up, for which both ends must have had `add_peers`."""
    with connect(own.socket) as client:
        for other in others:
            if other.name != own.name:
                await_peer(client, other.name)
