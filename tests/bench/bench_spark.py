"""TPC-H on Spark with Barge as its shuffle, against Spark's sort shuffle.

Each shuffle has a cluster of its own, with an executor on each of two loopback hosts, and they take
turns at each query. Spark plans as it does by default. BARGE_TPCH_SCALE changes the scale from 1.
"""

import contextlib
import functools
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from report import report, seconds, wanted

import barge

sys.path.append(str(Path(__file__).resolve().parents[1] / "python"))
from support import tpch
from support.spark_cluster import Jvm

SCALE = float(os.environ.get("BARGE_TPCH_SCALE", "1"))
WARM_UP_SCALE = max(SCALE / 10, 0.01)
LONG_QUERY = 21
QUERIES = f"spark tpch scale {SCALE:g}"
KILLED = f"spark tpch q{LONG_QUERY}, executor killed"
LOST = f"spark tpch q{LONG_QUERY}, daemon killed"
TARGET = 1.05


class Cluster:
    """The driver's side, in a process of its own because a process has one JVM."""

    def __init__(self, has_barge):
        self.stack = contextlib.ExitStack()
        settings = {}
        if has_barge:
            self.nodes = self.stack.enter_context(barge.local_cluster(2, ucx_transports="tcp"))
            settings = barge.spark.conf([node.socket for node in self.nodes])
        jvm = self.stack.enter_context(Jvm(settings, options="-XX:+UseParallelGC", memory=1500))
        self.app = self.stack.enter_context(jvm.application(jvm.start_cluster(), settings))
        self.app.await_executors(2)
        self.stages = {}

    def load(self, folder):
        self.app.load_tpch(folder)

    def query(self, number):
        with self.app.watch() as work:
            elapsed, rows = seconds(lambda: self.app.query(number))
        self.stages[number] = work.map_stages()
        return elapsed, rows, work.maps_rerun()

    def query_with(self, number, fault):
        """The fault comes once half of the query's stages of maps have ended."""
        run = self.app.query_with_fault
        elapsed, (rows, work) = seconds(lambda: run(number, self.stages[number] // 2, fault))
        assert work.met_a_fault(), "the query ended before the fault"
        self.app.await_executors(2)
        return elapsed, rows, work.maps_rerun()

    def lose_executor(self, number):
        return self.query_with(number, self.app.kill_executor)

    def lose_daemon(self, number):
        def fault():
            self.nodes[1].kill()
            self.nodes[1].restart()

        return self.query_with(number, fault)

    def close(self):
        self.stack.close()


def start(has_barge):
    global cluster
    cluster = Cluster(has_barge)


def call(method, *arguments):
    return getattr(cluster, method)(*arguments)


@functools.cache
def answer(number, scale):
    return tpch.answer(number, tpch.tables(scale))


@contextlib.contextmanager
def driver(has_barge):
    """Gives a function that runs a query there, checks it, and returns its time and reruns."""
    loaded = None

    def run(method, number, scale=SCALE):
        nonlocal loaded
        if loaded != scale:
            pool.submit(call, "load", tpch.tables(loaded := scale)).result()
        elapsed, rows, reruns = pool.submit(call, method, number).result()
        tpch.assert_same(rows, answer(number, scale))
        return elapsed, reruns

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(start, has_barge).result()
        try:
            yield run
        finally:
            pool.submit(call, "close").result()


def compare_queries(ours, theirs):
    """Whichever goes first finds the other's JVMs still compiling, so each does so once."""
    totals = {ours: 0, theirs: 0}
    for turn, number in enumerate(tpch.SQL):
        order = (ours, theirs) if turn % 2 else (theirs, ours)
        times = dict.fromkeys(order, 0)
        for run in *order, *reversed(order):
            times[run] += run("query", number)[0] / 2
        report(f"{QUERIES} q{number}", times[ours], "sort shuffle", times[theirs], "s")
        totals = {run: totals[run] + times[run] for run in order}
    report(f"{QUERIES}, all", totals[ours], "sort shuffle", totals[theirs], "s", at_most=TARGET)


def compare_lost_executors(ours, theirs):
    our_time, our_reruns = ours("lose_executor", LONG_QUERY)
    their_time, their_reruns = theirs("lose_executor", LONG_QUERY)
    report(KILLED, our_time, "sort shuffle", their_time, "s", at_most=TARGET)
    print(f"{KILLED}: {our_reruns} maps ran again; {their_reruns} with the sort shuffle")
    if our_reruns:
        sys.exit("a killed executor must rerun no map")


def lose_daemon(ours):
    elapsed, reruns = ours("lose_daemon", LONG_QUERY)
    print(f"{LOST}: the same answer in {elapsed:.2f} s; {reruns} maps ran again")


def main():
    if not any(map(wanted, [QUERIES, KILLED, LOST])):
        return
    try:
        barge.spark.conf()
    except barge.InvalidInput as error:
        print(f"{QUERIES}: skipped: {error}")
        return
    with driver(has_barge=True) as ours, driver(has_barge=False) as theirs:
        for run in ours, theirs:
            for number in tpch.SQL if wanted(QUERIES) else [LONG_QUERY]:
                run("query", number, WARM_UP_SCALE)
        if wanted(QUERIES):
            compare_queries(ours, theirs)
        else:
            for run in ours, theirs:
                run("query", LONG_QUERY)  # counts its stages
        if wanted(LOST):
            lose_daemon(ours)
            theirs("query", LONG_QUERY)  # keeps the two equally warm
        # This comes last, since it leaves an executor that is cold.
        if wanted(KILLED):
            compare_lost_executors(ours, theirs)


if __name__ == "__main__":
    main()
