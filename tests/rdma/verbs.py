"""Daemons on Soft-RoCE, and what the kernel has seen of them."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from support import eventually
from support.service import Daemon, Site, link

DEVICE = Path("/sys/class/infiniband/rxe0")
MTU = 4096
_LINK_FLAGS = Path("/sys/class/net/v0/flags")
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


@contextlib.contextmanager
def link_down() -> Iterator[None]:
    """Takes the device's link away. Control links go on, since they reach the host by loopback."""
    flags = int(_LINK_FLAGS.read_text(), 16)
    _LINK_FLAGS.write_text(hex(flags & ~1))  # IFF_UP; starting `ip` would outlast a transfer
    try:
        yield
    finally:
        _LINK_FLAGS.write_text(hex(flags))
        eventually(lambda: "ACTIVE" in (DEVICE / "ports/1/state").read_text())


def start(site: Site, prefix: tuple[str, ...] = (), **settings: Any) -> Daemon:
    """With IPC of its own it shares no memory, so UCX chooses as it would for another host."""
    usual = {"listen": "192.0.2.1:0", "host_memory": "256M", "test_device": "yes"}
    daemon: Daemon = site.one(prefix=("unshare", "--ipc", *prefix), **usual | settings)
    return daemon


def as_released() -> dict[str, Any]:
    """Settings that start the released daemon. The libraries that it was built with are absent
    here, so it borrows the installed ones, whose verbs provider it cannot find by itself."""
    program = Path(os.environ["RELEASED"], "build/bin/barged")
    if not os.environ["RELEASED"] or not program.exists():
        pytest.skip("this checkout has no history back to the released commit")
    libraries = Path(str(shutil.which("barged"))).parents[1] / "lib/barge"
    providers = " ".join(map(str, libraries.glob("libibverbs/librxe-*.so")))
    variables = {"LD_LIBRARY_PATH": str(libraries), "LD_PRELOAD": providers}
    return {"program": program, "variables": variables}


def pair(site: Site, **settings: Any) -> tuple[Daemon, Daemon]:
    a, b = link(start(site, **settings), start(site, **settings))
    return a, b
