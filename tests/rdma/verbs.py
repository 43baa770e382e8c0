"""Daemons on Soft-RoCE, and what the kernel has seen of them."""

import subprocess
from pathlib import Path
from typing import Any

from support.service import Daemon, Site, link

DEVICE = Path("/sys/class/infiniband/rxe0")
MTU = 4096
_TRACING = Path("/sys/kernel/tracing")


def counter(name: str) -> int:
    """The kernel refreshes these only so often, unless it is told not to keep them."""
    folder = DEVICE / "ports/1/hw_counters"
    (folder / "lifespan").write_text("0")
    return int((folder / name).read_text())


def registrations() -> int:
    """How often any process has registered memory with the device, since the first call."""
    if not (_TRACING / "kprobe_events").exists():
        subprocess.run(["mount", "-t", "tracefs", "none", _TRACING], check=True)
        (_TRACING / "kprobe_events").write_text("p:registered rxe_reg_user_mr\n")
        (_TRACING / "events/kprobes/registered/enable").write_text("1")
    return int((_TRACING / "kprobe_profile").read_text().split()[1])


def start(site: Site, prefix: tuple[str, ...] = (), **settings: Any) -> Daemon:
    """With IPC of its own it shares no memory, so UCX chooses as it would for another host."""
    usual = {"listen": "192.0.2.1:0", "host_memory": "256M", "test_device": "yes"}
    daemon: Daemon = site.one(prefix=("unshare", "--ipc", *prefix), **usual | settings)
    return daemon


def pair(site: Site, **settings: Any) -> tuple[Daemon, Daemon]:
    a, b = link(start(site, **settings), start(site, **settings))
    return a, b
