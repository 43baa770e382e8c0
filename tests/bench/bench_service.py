"""A daemon that runs for long: what a million small tables leave behind, and what idling costs."""

import sys
import time
from pathlib import Path

from report import report, seconds, wanted

sys.path.append(str(Path(__file__).parents[1] / "python"))
from support.service import (
    KIB,
    MIB,
    Site,
    cpu_seconds,
    descriptors,
    number_of,
    numbered,
    status_bytes,
)

BATCH = 1000


def million(name):
    """Against the same daemons after the first 50,000, by when their buffers have grown."""
    tables = [numbered(n, KIB) for n in range(BATCH)]
    with Site() as site:
        daemons = a, b = site.linked(2)
        tx, rx = a.connect(), b.connect()

        def ship(count):
            for batch in range(count // BATCH):
                # Names come and go too, as they do in a long life.
                lane = f"batch {batch} of {count}"
                for table in tables:
                    ticket = tx.send(table, lane, to=b.name)
                ticket.wait()
                if [number_of(rx.recv(lane)) for _ in tables] != list(range(BATCH)):
                    sys.exit(f"{name}: wrong result")
            return [(status_bytes(each.pid, "VmRSS"), descriptors(each.pid)) for each in daemons]

        early = ship(50_000)
        elapsed, late = seconds(lambda: ship(1_000_000))
        for role, before, after in zip(("sender", "receiver"), early, late, strict=True):
            memory = after[0] / MIB, "after 50,000", before[0] / MIB
            report(f"{name}: {role}'s memory", *memory, "MiB", at_most=1.1)
            fds = after[1], "after 50,000", before[1]
            report(f"{name}: {role}'s descriptors", *fds, "", at_most=1.1)
        print(f"{name}: took {elapsed:.0f} s")


def idle(name):
    """With a peer, an open UCX channel, a client and a table."""
    span = 15
    with Site() as site:
        a, b = site.linked(2, metrics="127.0.0.1:0")
        client = a.connect()
        client.send(numbered(1), "t", to=[a.name, b.name]).wait()
        before = cpu_seconds(a.pid)
        time.sleep(span)
        used = (cpu_seconds(a.pid) - before) / span
        report(name, 100 * used, "a core", 100, "%", at_most=0.01)


for title, case in [("service: a million tables of 1 KiB", million), ("service: idle", idle)]:
    if wanted(title):
        case(title)
