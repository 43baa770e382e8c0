"""The daemon of one node in an engine's cluster."""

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
        listen = f"[{host}]:0" if ":" in host else f"{host}:0"
        try:
            self.process = DaemonProcess(home, name, {"listen": listen, **settings})
            self.process._await_socket()
        except BaseException:
            self.close()
            raise
        self.contact = Contact(name, self.process.address, self.process.socket)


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
