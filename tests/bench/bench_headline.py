"""Barge against NIXL on the same wire, small tables in a row, and the first table after a pause.

Each figure is the median ratio of runs that take turns.
"""

import contextlib
import functools
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from report import quantile, report_runs, require, seconds, wanted
from rivals import Worker, arrow_flight, has_digest_of, random_batch

import barge

KIB, MIB = 1 << 10, 1 << 20
SMALL, LARGE, TENSOR, NUM_TENSORS = 4 * KIB, 256 * MIB, 64 * KIB, 1000
RUNS = 15
BOUNCES = 1000
QUIET = 30
COLD_SIZES = {"256 KiB": (256 * KIB, 3), "128 MiB": (128 * MIB, 2)}
COLD_RUNS = 9
PROGRAMS = Path(os.environ["BUILD"], "tests/bench/programs")

# NIXL runs in each of these ways, and each row takes the one that is quickest in it.
LARGE_SEGMENTS = {"UCX_TCP_TX_SEG_SIZE": "256K", "UCX_TCP_RX_SEG_SIZE": "256K"}
NIXL_OVER_TCP = [
    ({"UCX_TLS": "tcp", **segments}, errors)
    for segments in ({}, LARGE_SEGMENTS)
    for errors in ("peer", "none")
]
NIXL_OVER_SHARED_MEMORY = [({"UCX_TLS": tls}, "none") for tls in ("sm,self,tcp", "mm,self,tcp")]


class End:
    """One of two processes. The first sends a payload, and the second answers with 4 KiB.

    Every page of a payload holds the number of its run, so no earlier one can pass for it.
    """

    def __init__(self):
        self.out = np.random.default_rng(1).integers(0, 2**62, LARGE // 8)
        self.small = self.out[: SMALL // 8].copy()
        self.tensors = []

    def stamp(self, kind, run):
        self.out[:: SMALL // 8] = run
        if kind == "tensors":
            rows = self.out.reshape(-1, TENSOR // 8)[:NUM_TENSORS]
            self.tensors = [row.copy() for row in rows]

    def ask(self, kind):
        began = time.perf_counter()
        getattr(self, f"send_{kind}")()
        self.recv_small()
        return time.perf_counter() - began

    def answer(self, kind):
        self.got = self.recv_large(kind)
        self.send_small()

    def verify(self, kind):
        got = self.as_array(self.__dict__.pop("got"))
        size = NUM_TENSORS * TENSOR if kind == "tensors" else LARGE
        return np.array_equal(got, self.out[: size // 8])

    def bounce(self, begins):
        """The times of half a round trip, or None if a payload was wrong."""
        times, is_right = [], True
        for number in range(BOUNCES):
            self.small[0] = number
            began = time.perf_counter()
            if begins:
                self.send_small()
            got = self.recv_small()
            is_right &= got[0] == number
            if not begins:
                self.send_small()
            times.append((time.perf_counter() - began) / 2)
        return times if is_right and np.array_equal(got, self.small) else None


class BargeEnd(End):
    def __init__(self, socket, peer, inbox, outbox):
        super().__init__()
        self.client = barge.connect(socket)
        self.peer, self.inbox, self.outbox = peer, inbox, outbox

    def stamp(self, kind, run):
        super().stamp(kind, run)
        self.named = {f"t{i}": tensor for i, tensor in enumerate(self.tensors)}

    def ask(self, kind):
        if kind == "draft":
            self.draft = self.client.allocate({"x": (len(self.out), "int64")})
            np.from_dlpack(self.draft["x"])[:] = self.out
        return super().ask(kind)

    def send_small(self):
        self.client.send({"x": self.small}, self.outbox, self.peer)

    def send_array(self):
        self.client.send({"x": self.out}, self.outbox, self.peer)

    def send_draft(self):
        with self.draft:
            self.draft.send(self.outbox, self.peer)

    def send_tensors(self):
        self.client.send(self.named, self.outbox, self.peer)

    def recv_small(self):
        return np.from_dlpack(self.client.recv(self.inbox)["x"])

    def recv_large(self, kind):
        return self.client.recv(self.inbox)

    def as_array(self, table):
        if "x" in table.column_names:
            return np.from_dlpack(table["x"])
        return np.concatenate([np.from_dlpack(table[name]) for name in self.named])


class NixlEnd(End):
    """It writes into memory that the other end has registered, and polls instead of sleeping."""

    def __init__(self, name, variables, errors):
        super().__init__()
        os.environ.update(variables, UCX_NET_DEVICES="lo", NIXL_LOG_LEVEL="ERROR")
        from nixl_cu12._api import nixl_agent, nixl_agent_config

        # It has no listener: the agents' metadata goes through the benchmark's pipes.
        config = nixl_agent_config(enable_prog_thread=False, backends=[])
        self.agent = nixl_agent(name, config)
        self.agent.create_backend("UCX", {"ucx_error_handling_mode": errors})
        self.into = np.ones_like(self.out)
        self.agent.register_memory(self.spans([self.out, self.into, self.small]), "DRAM")

    def spans(self, arrays):
        return np.array([(a.ctypes.data, a.nbytes, 0) for a in arrays], np.uint64)

    def introduce(self):
        return self.agent.get_agent_metadata(), self.into.ctypes.data

    def meet(self, metadata, address):
        self.other = self.agent.add_remote_agent(metadata)
        self.small_write, self.large_write = (
            self.prepare(self.spans([array]), [(address, array.nbytes, 0)])
            for array in (self.small, self.out)
        )
        places = [(address + i * TENSOR, TENSOR, 0) for i in range(NUM_TENSORS)]
        self.places = np.array(places, np.uint64)

    def prepare(self, ours, theirs):
        spans = (self.agent.get_xfer_descs(side, "DRAM") for side in (ours, theirs))
        return self.agent.initialize_xfer("WRITE", *spans, self.other, b"!")

    def write(self, prepared):
        state = self.agent.transfer(prepared)
        while state == "PROC":
            os.sched_yield()
            state = self.agent.check_xfer_state(prepared)
        require(state == "DONE", "a write of NIXL")

    def ask(self, kind):
        elapsed = super().ask(kind)
        if kind == "tensors":
            self.agent.release_xfer_handle(self.tensor_write)
            self.agent.deregister_memory(self.registered)
        return elapsed

    def send_small(self):
        self.write(self.small_write)

    def send_array(self):
        self.write(self.large_write)

    send_draft = send_array

    def send_tensors(self):
        spans = self.spans(self.tensors)
        self.registered = self.agent.register_memory(spans, "DRAM")
        self.tensor_write = self.prepare(spans, self.places)
        self.write(self.tensor_write)

    def recv_large(self, kind):
        while not self.agent.get_new_notifs():
            os.sched_yield()
        return self.into[: NUM_TENSORS * TENSOR // 8] if kind == "tensors" else self.into

    def recv_small(self):
        while not self.agent.get_new_notifs():
            os.sched_yield()
        return self.into[: SMALL // 8]

    def as_array(self, array):
        return array


@contextlib.contextmanager
def barge_pair(first, second):
    there, back = (None, None) if first is second else (second.name, first.name)
    with (
        Worker(BargeEnd, first.socket, there, "back", "there") as a,
        Worker(BargeEnd, second.socket, back, "there", "back") as b,
    ):
        yield a, b


@contextlib.contextmanager
def nixl_pair(variables, errors):
    with Worker(NixlEnd, "a", variables, errors) as a, Worker(NixlEnd, "b", variables, errors) as b:
        a.call("meet", *b.call("introduce"))
        b.call("meet", *a.call("introduce"))
        yield a, b


def time_large(kind, pair, run):
    a, b = pair
    for end in pair:
        end.call("stamp", kind, run)
    b.start("answer", kind)
    elapsed = a.call("ask", kind)
    b.finish()
    require(b.call("verify", kind), kind)
    return elapsed


def time_small(pair, run):
    a, b = pair
    b.start("bounce", False)
    times = a.call("bounce", True)
    require(b.finish() and times, "a small table")
    return [t * 1e6 for t in times]


def take_turns(tasks, runs=RUNS):
    """Each task's results. They take turns, after two rounds that warm them up."""
    rounds = [[task(run) for task in tasks] for run in range(runs + 2)]
    return list(zip(*rounds[2:], strict=True))


def quickest(rivals, measure, figure=float):
    """`measure` for the way of running NIXL that a trial finds the quickest."""
    tasks = [functools.partial(measure, pair) for pair in rivals]
    medians = [statistics.median(map(figure, results)) for results in take_turns(tasks, 3)]
    return tasks[medians.index(min(medians))]


def large(name, kind, ours, rivals, target):
    measure = functools.partial(time_large, kind)
    size = NUM_TENSORS * TENSOR if kind == "tensors" else LARGE
    times = take_turns([functools.partial(measure, ours), quickest(rivals, measure)])
    speeds = [[size / 1e9 / t for t in side] for side in times]
    report_runs(name, speeds[0], "NIXL", speeds[1], "GB/s", at_least=target)


def small(name, nodes, ours, rivals):
    def in_c(program, *arguments):
        command = [PROGRAMS / program, *arguments, str(BOUNCES)]
        return lambda run: [float(line) * 1e6 for line in subprocess.check_output(command).split()]

    from_c = in_c("bounce", *(text for node in nodes for text in (node.socket, node.name)))
    rival = quickest(rivals, time_small, statistics.median)
    tasks = [functools.partial(time_small, ours), from_c, in_c("bare_bounce"), rival]
    *clients, bare, theirs = take_turns(tasks)
    for client, runs, goal in zip(("Python", "C"), clients, (1.5, None), strict=True):
        for label, fraction, target in (("median", 0.5, goal), ("p99", 0.99, None)):
            figures = [[quantile(times, fraction) for times in side] for side in (runs, theirs)]
            case = f"{name} from {client}, {label}"
            report_runs(case, figures[0], "NIXL", figures[1], "us", at_most=target)
    medians = [[statistics.median(times) for times in side] for side in (bare, theirs)]
    report_runs(f"{name} through bare sockets, median", medians[0], "NIXL", medians[1], "us")


def over_tcp():
    cases = {
        "256 MiB over TCP, pack included": ("array", 1),
        "256 MiB over TCP, from allocate": ("draft", 1.2),
        "1,000 tensors of 64 KiB over TCP": ("tensors", 2),
    }
    latency = "4 KiB over TCP"
    if not any(map(wanted, [*cases, latency])):
        return
    with contextlib.ExitStack() as stack:
        nodes = stack.enter_context(barge.local_cluster(2, host_memory="2G", ucx_transports="tcp"))
        ours = stack.enter_context(barge_pair(*nodes))
        rivals = [stack.enter_context(nixl_pair(*way)) for way in NIXL_OVER_TCP]
        for name, (kind, target) in cases.items():
            if wanted(name):
                large(name, kind, ours, rivals, target)
        if wanted(latency):
            small(latency, nodes, ours, rivals)


def on_one_host():
    name = "256 MiB through one daemon"
    if not wanted(name):
        return
    with contextlib.ExitStack() as stack:
        (node,) = stack.enter_context(barge.local_cluster(1, host_memory="2G"))
        ours = stack.enter_context(barge_pair(node, node))
        rivals = [stack.enter_context(nixl_pair(*way)) for way in NIXL_OVER_SHARED_MEMORY]
        large(name, "array", ours, rivals, 1.5)


def pipelined():
    name = "pipelined 4 KiB"
    if not wanted(name):
        return
    batch = random_batch(SMALL, 4)
    count, puts, check = 10_000, 300, has_digest_of(batch)
    with (
        barge.local_cluster(2, host_memory="2G", ucx_transports="tcp") as (a, b),
        arrow_flight() as put,
        tempfile.NamedTemporaryFile() as file,
    ):
        barge.save(batch, file.name)
        tx, rx, peer = a.connect(), b.connect(), b.name

        def from_c():
            arguments = a.socket, peer, file.name, str(count)
            return float(subprocess.check_output([PROGRAMS / "stream", *arguments]))

        def from_pyarrow():
            began = time.perf_counter()
            for _ in range(count):
                ticket = tx.send(batch, "t", peer)
            ticket.wait()
            return time.perf_counter() - began

        def rate(stream, run):
            elapsed = stream()
            require(all(check(rx.recv("t", 0)) for _ in range(count)) and not rx.list(), name)
            return count / elapsed / 1e3

        def flight_rate(run):
            elapsed, digests = seconds(lambda: [put(batch) for _ in range(puts)])
            require(check(digests[-1]), name)
            return puts / elapsed / 1e3

        tasks = [functools.partial(rate, stream) for stream in (from_c, from_pyarrow)]
        *ours, theirs = take_turns([*tasks, flight_rate], 9)
    for client, rates in zip(("C", "pyarrow"), ours, strict=True):
        report_runs(f"{name} from {client}", rates, "Arrow Flight", theirs, "k/s", at_least=50)


class IdlePair:
    """Two daemons and their client, which share no process with another pair."""

    def __init__(self, stay_warm):
        self.nodes = barge.local_cluster(
            2, host_memory="4G", ucx_transports="tcp", stay_warm=stay_warm
        )
        self.tx, self.rx = (node.connect() for node in self.nodes)
        random = np.random.default_rng(1)
        self.arrays = [random.integers(0, 2**62, size // 8) for size, _ in COLD_SIZES.values()]

    def close(self):
        self.nodes.close()

    def daemons_time(self):
        # This is how clock_getcpuclockid names the clock of another process.
        return sum(time.clock_gettime(~node.pid << 3 | 2) for node in self.nodes)

    def send_to_recv(self, array):
        """The processor time of all three processes in ms, with a read of every page."""
        array[-1] += 1
        before = self.daemons_time() + time.process_time()
        self.tx.send({"x": array}, "t", self.nodes[1].name)
        got = np.from_dlpack(self.rx.recv("t")["x"])
        got[:: SMALL // 8].sum()
        spent = self.daemons_time() + time.process_time() - before
        require(np.array_equal(got, array), "a table after a pause")
        return spent * 1e3

    def warm(self):
        medians = [
            statistics.median([self.send_to_recv(a) for _ in range(6)][1:]) for a in self.arrays
        ]
        self.paused = time.monotonic(), self.daemons_time()
        return medians

    def cold(self):
        """Also gives the percentage of a core that each daemon took meanwhile."""
        since, spent = self.paused
        time.sleep(max(0, since + QUIET - time.monotonic()))
        idle = (self.daemons_time() - spent) / (time.monotonic() - since) / 2 * 100
        return *map(self.send_to_recv, self.arrays), idle


def after_quiet():
    name = f"after {QUIET} s of quiet"
    if not wanted(name):
        return
    with contextlib.ExitStack() as stack:
        settings = ["auto", "0"] * COLD_RUNS
        pairs = [stack.enter_context(Worker(IdlePair, setting)) for setting in settings]
        warm = np.array([pair.call("warm") for pair in pairs])
        cold = np.array([pair.call("cold") for pair in pairs])
    kept, released = slice(0, None, 2), slice(1, None, 2)
    for i, (size, (_, target)) in enumerate(COLD_SIZES.items()):
        report_runs(f"{size} {name}", cold[kept, i], "warm", warm[kept, i], "ms", at_most=target)
        case = f"{size} {name}, with nothing kept"
        report_runs(case, cold[released, i], "warm", warm[released, i], "ms")
    case = f"a daemon during {QUIET} s of quiet"
    report_runs(case, cold[kept, -1], "a core", [100] * COLD_RUNS, "%", at_most=0.01)


if __name__ == "__main__":
    over_tcp()
    on_one_host()
    pipelined()
    after_quiet()
