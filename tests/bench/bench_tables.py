"""Many small tables: saving and restoring them, sending them durably, and ten times as many."""

import sys
import time
from pathlib import Path

from report import report, seconds, wanted

import barge

sys.path.append(str(Path(__file__).parents[1] / "python"))
from support import eventually
from support.service import KIB, MIB, Site, freeze, number_of, numbered, status_bytes, thaw


def check(holds, title):
    if not holds:
        sys.exit(f"{title}: wrong result")


def send_all(client, table, names, **options):
    for name in names:
        ticket = client.send(table, name, **options)
    return ticket


def restart(title):
    count, table = 100_000, barge.pack(numbered(7, KIB))
    with Site() as site:
        a, b = site.linked(2, host_memory="512M")
        send_all(a.connect(), table, (f"t{n % 100}" for n in range(count)), to=b.name)
        eventually(lambda: b.stats()["tables"] == count)
        stop, status = seconds(b.terminate)
        on_disk = sum(path.stat().st_blocks * 512 for path in b.spill_dir.glob("*/*"))
        start, _ = seconds(b.start)
        check(status == 0 and b.stats()["tables"] == count, title)
        check(number_of(b.connect().recv("t99")) == 7, title)
    report(f"{title}: stop", stop, "limit", 5, "s", at_most=1)
    report(f"{title}: start", start, "limit", 5, "s", at_most=1)
    report(f"{title}: disk a table", on_disk / count, "limit", 3 * KIB, "B", at_most=1)


def durable(title):
    count, few, table = 20_000, 500, barge.pack(numbered(7, KIB))
    with Site() as site:
        a, b = site.linked(2)
        tx, options = a.connect(), {"to": b.name, "durable": True}
        singly, _ = seconds(lambda: [tx.send(table, "t", **options).wait() for _ in range(few)])
        before = b.stats()["index_syncs_total"]
        pipelined, _ = seconds(lambda: send_all(tx, table, ["t"] * count, **options).wait())
        syncs = b.stats()["index_syncs_total"] - before
        b.kill()
        b.start()
        check(b.stats()["tables"] == few + count and number_of(b.connect().get("t")) == 7, title)
        rx = b.connect()
        taking, _ = seconds(lambda: [rx.recv("t").release() for _ in range(few)])
    report(f"{title}: pipelined", count / pipelined, "one by one", few / singly, "/s")
    report(f"{title}: tables", count, "syncs", syncs, "", at_least=2)
    print(f"{title}: recv takes {taking / few * 1e6:.0f} us")


def cost_of(count, name_of, waits, title):
    """The time until `count` tables have arrived and been dropped, and the daemons' growth."""
    table = barge.pack(numbered(7, 8))
    with Site() as site:
        daemons = a, b = site.linked(2, host_memory="4G", spill_dir="none", peer_timeout="300s")
        tx, rx = a.connect(), b.connect()
        idle = sum(status_bytes(each.pid, "VmHWM") for each in daemons)
        began = time.perf_counter()
        if waits:
            freeze(b.pid)
        for n in range(count):
            ticket = tx.send(table, name_of(n), b.name, deadline=300)
            if not waits and n % 2000 == 0:
                ticket.wait()
        thaw(b.pid)
        eventually(lambda: rx.stats()["tables"] == count, 300)
        check(number_of(rx.get(name_of(count // 2), version=1)) == 7, title)
        check(rx.drop(prefix="t") == count, title)
        elapsed = time.perf_counter() - began
        return elapsed, (sum(status_bytes(each.pid, "VmHWM") for each in daemons) - idle) / MIB


def growth(name_of, waits=False):
    def case(title):
        before = [cost_of(100_000, name_of, waits, title) for _ in range(3)]
        few = [sorted(figures)[1] for figures in zip(*before, strict=True)]
        many = cost_of(1_000_000, name_of, waits, title)
        report(f"{title}: time", many[0], "100,000", few[0], "s", at_most=12)
        report(f"{title}: memory", many[1], "100,000", few[1], "MiB", at_most=12)

    return case


CASES = {
    "tables: 100,000 of 1 KiB": restart,
    "tables: durable 1 KiB": durable,
    "tables: a million names": growth(lambda n: f"t{n}"),
    "tables: a million versions": growth(lambda _: "t"),
    "tables: a million waiting": growth(lambda n: f"t{n}", waits=True),
}

for name, run in CASES.items():
    if wanted(name):
        run(name)
