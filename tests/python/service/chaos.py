"""Three daemons carry numbered tables while seeded faults strike them, their clients and their
disks. Afterwards no table may be wrong, doubled or silently missing, and nothing may hang. A
crash is no excuse for the loss of a durable table.

    make chaos FAULTS=1000 SEED=1

The seed fixes the faults and their order. Where they land in the traffic varies from run to run.
"""

import argparse
import contextlib
import multiprocessing
import random
import re
import resource
import signal
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass
from operator import itemgetter

import barge
import chaos_workers
from chaos_audit import LIFE, audit
from support import eventually
from support.disk_faults import DiskFaults
from support.service import KIB, Daemon, Site, descriptors, freeze, link, thaw

SETTINGS = {
    "host_memory": "12M",
    "gpu_memory": "8M",
    "spill_limit": "24M",
    "test_device": "yes",
    "peer_timeout": "300ms",
    "drain_timeout": "200ms",
    "idle_release": "200ms",
    "retry_window": "3s",
}
ROUTES = ["ab", "ba", "ac", "cb", "bc", "cc"]
DURABLE_ROUTES = ["ab", "cb", "ca"]
# Only this daemon's files are damaged, so no durable table may be lost on the others.
DAMAGED = "a"
# This daemon is never killed and its disk never harmed, so it has no excuse for any loss.
SPARED = "c"


class Worker:
    """A producer or a consumer, which is started again when it is killed."""

    def __init__(self, journal_path, task):
        self.journal = chaos_workers.Journal(journal_path)
        self.task = task
        self.lives = 0
        self.start()

    def start(self):
        self.lives += 1
        arguments = (self.journal, self.lives)
        self.process = multiprocessing.get_context("fork").Process(target=self.task, args=arguments)
        self.process.start()

    @property
    def pid(self):
        return self.process.pid

    def kill(self):
        self.process.kill()
        self.process.join()
        return self.process.exitcode


@dataclass
class Stream:
    name: str
    receiver: Daemon
    ack: bool
    durable: bool
    producer: Worker
    consumer: Worker


def with_history(breach, lines):
    named = set(map(int, re.findall(r"\d+", breach)))
    history = sorted((line for line in lines if line.get("number") in named), key=itemgetter("at"))
    return "\n    ".join([breach, *map(str, history)])


class Chaos:
    def __init__(self, site, seed):
        self.site = site
        self.seed = seed
        self.rng = random.Random(seed)
        self.daemons = [site.add(**SETTINGS) for _ in range(3)]
        self.disks = {daemon: DiskFaults(daemon) for daemon in self.daemons}
        for daemon in self.daemons:
            daemon.start()
        link(*self.daemons)
        self.mortal = [daemon for daemon in self.daemons if daemon.name != SPARED]
        self.kills = {daemon: [] for daemon in self.daemons}
        self.harmed_disks = set()
        self.lasting = {}  # for each victim of a fault that lasts: when it ends, and how
        self.streams = []
        self.hits = Counter()  # what the faults of syncs have struck

    def start_stream(self, route, ack, durable):
        sender, receiver = (self.daemons["abc".index(name)] for name in route)
        folder, name = self.site.folder, f"durable {route}" if durable else route

        def produce(journal, life):
            seed, stop = f"{self.seed} {name} {life}", folder / "producers stop"
            options = {"name": name, "to": route[1], "durable": durable}
            chaos_workers.produce(journal, sender.socket, options, seed, life * LIFE, stop)

        def consume(journal, life):
            seed, stop = f"{self.seed} {name} {-life}", folder / "consumers stop"
            chaos_workers.consume(journal, receiver.socket, name, ack, seed, stop)

        workers = [Worker(folder / f"{name}.{task.__name__}", task) for task in (produce, consume)]
        self.streams.append(Stream(name, receiver, ack, durable, *workers))

    def workers(self):
        return [worker for each in self.streams for worker in (each.producer, each.consumer)]

    def pick(self, victims):
        """One of them, free of any earlier fault."""
        victim = self.rng.choice(victims)
        self.end_fault(victim)
        return victim

    def for_a_while(self, victim, undo):
        self.lasting[victim] = (time.monotonic() + self.rng.uniform(0.01, 0.8), undo)

    def end_fault(self, victim):
        if victim in self.lasting:
            self.lasting.pop(victim)[1]()

    def kill_daemon(self):
        daemon = self.pick(self.mortal)
        began = time.monotonic()
        daemon.kill()
        self.kills[daemon].append((began, time.monotonic()))
        self.for_a_while(daemon, daemon.start)

    def kill_inside_commit(self):
        daemon = self.pick(self.mortal)
        began = time.monotonic()
        self.disks[daemon].set("kill")
        with contextlib.suppress(subprocess.TimeoutExpired):
            daemon.process.wait(0.3)
        self.hits["kills inside a sync"] += daemon.process.poll() is not None
        daemon.kill()
        self.disks[daemon].set("")
        self.kills[daemon].append((began, time.monotonic()))
        self.for_a_while(daemon, daemon.start)

    def fail_syncs(self):
        daemon = self.pick(self.daemons)
        disk, before = self.disks[daemon], self.disks[daemon].strikes
        disk.set("fail")

        def mend():
            disk.set("")
            self.hits["failed syncs"] += disk.strikes - before

        self.for_a_while(daemon, mend)

    def terminate_daemon(self):
        daemon = self.pick(self.daemons)
        assert daemon.terminate() == 0, daemon.log()[-3000:]
        self.for_a_while(daemon, daemon.start)

    def freeze_daemon(self):
        daemon = self.pick(self.daemons)
        freeze(daemon.pid)
        self.for_a_while(daemon, lambda: thaw(daemon.pid))

    def kill_client(self):
        # A consumer without ack that dies just after its recv takes the table with it.
        acknowledging = [each.consumer for each in self.streams if each.ack]
        worker = self.pick([each.producer for each in self.streams] + acknowledging)
        assert worker.kill() == -signal.SIGKILL, "a client has failed"
        worker.start()

    def freeze_client(self):
        worker = self.pick(self.workers())
        freeze(worker.pid)
        self.for_a_while(worker, lambda: thaw(worker.pid))

    def cut_link(self):
        daemon = self.pick(self.daemons)
        peer = self.rng.choice([other for other in self.daemons if other is not daemon])
        daemon.connect().remove_peer(peer.name)
        daemon.connect().add_peer(peer.name, peer.address)

    def drain(self):
        daemon = self.pick(self.daemons)
        with contextlib.suppress(barge.Timeout):
            daemon.connect().drain(0.02)
        self.for_a_while(daemon, lambda: daemon.connect().resume())

    def reload(self):
        self.pick(self.daemons).process.send_signal(signal.SIGHUP)

    def restrict(self, daemon, kind, value):
        daemon.limit(kind, value)
        self.for_a_while(daemon, lambda: daemon.limit(kind, None))

    def fail_writes(self):
        self.restrict(self.pick(self.daemons), resource.RLIMIT_FSIZE, self.rng.randrange(900) * KIB)

    def run_out_of_descriptors(self):
        daemon = self.pick(self.daemons)
        # They dwindle: UCX aborts if they all vanish while it is making a worker.
        daemon.limit(resource.RLIMIT_NOFILE, descriptors(daemon.pid) + 30)
        time.sleep(0.15)
        limit = descriptors(daemon.pid) + self.rng.randrange(-4, 8)
        self.restrict(daemon, resource.RLIMIT_NOFILE, limit)

    def damage_spill_file(self):
        daemon, where = self.daemons["abc".index(DAMAGED)], self.rng.random()
        self.harmed_disks.add(daemon)
        for path in daemon.spill_files()[-1:]:
            with contextlib.suppress(FileNotFoundError), path.open("r+b") as file:
                file.seek(int(path.stat().st_size * where))
                file.write(b"\xde\xad")

    def strike(self):
        """One fault, and a pause. Gives the fault's name."""
        faults = [self.kill_daemon, self.terminate_daemon, self.freeze_daemon, self.kill_client]
        faults += [self.freeze_client, self.cut_link, self.drain, self.reload, self.fail_writes]
        faults += [self.run_out_of_descriptors, self.damage_spill_file]
        faults += [self.kill_inside_commit, self.fail_syncs]
        fault = self.rng.choice(faults)
        fault()
        time.sleep(self.rng.uniform(0, 0.25))
        for victim, (ends_at, _) in list(self.lasting.items()):
            if ends_at <= time.monotonic():
                self.end_fault(victim)
        for daemon in self.daemons:
            assert daemon in self.lasting or daemon.process.poll() is None, daemon.log()[-3000:]
        return fault.__name__

    def wind_down(self):
        for victim in list(self.lasting):
            self.end_fault(victim)
        self.await_end("producers", [each.producer for each in self.streams])
        eventually(lambda: not any(daemon.stats()["sends_pending"] for daemon in self.daemons))
        self.await_end("consumers", [each.consumer for each in self.streams])
        for daemon in self.daemons:
            daemon.await_empty()

    def await_end(self, who, workers):
        (self.site.folder / f"{who} stop").touch()
        for worker in workers:
            worker.process.join(chaos_workers.HANG_SECONDS)
            assert worker.process.exitcode == 0, f"one of the {who} hangs, or has failed"

    def audit(self):
        """Gives the breaches, and a count of each thing that happened to tables."""
        breaches, events = [], Counter()
        for stream in self.streams:
            produced, consumed = stream.producer.journal.read(), stream.consumer.journal.read()
            receiver = stream.receiver
            kills = [] if stream.durable else self.kills[receiver]
            found = audit(produced, consumed, kills, receiver in self.harmed_disks, stream.durable)
            breaches += [f"{stream.name}: {with_history(b, produced + consumed)}" for b in found]
            kind = "durable " if stream.durable else ""
            events.update(kind + line["event"] for line in produced + consumed)
        return breaches, events + self.hits


def run(num_faults, seed):
    """Gives the breaches, the count of each event, and the count of each fault."""
    with Site() as site:
        chaos = Chaos(site, seed)
        try:
            for index, route in enumerate(ROUTES):
                chaos.start_stream(route, ack=index % 2 == 0, durable=False)
            for index, route in enumerate(DURABLE_ROUTES):
                chaos.start_stream(route, ack=index == 1, durable=True)
            faults = Counter(chaos.strike() for _ in range(num_faults))
            chaos.wind_down()
        finally:
            for worker in chaos.workers():
                worker.kill()
                worker.journal.close()
        return *chaos.audit(), faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    breaches, events, faults = run(arguments.faults, arguments.seed)
    for title, counts in [("faults", faults), ("tables", events)]:
        print(f"{title}:", ", ".join(f"{count} {name}" for name, count in counts.most_common()))
    print("\n".join(breaches) or "no table was wrong, doubled or silently missing")
    sys.exit(bool(breaches))


if __name__ == "__main__":
    main()
