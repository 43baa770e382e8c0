"""Spark on loopback: one JVM for the driver, its master and its workers, and one for each executor.

A JVM takes seconds to start, so a test runs several applications in one, and many checks in each.
"""

import collections
import contextlib
import itertools
import json
import os
import signal
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyspark
from pyspark import SparkConf, SparkContext
from pyspark.sql import SparkSession

from support import eventually, tpch

# These make a JVM start sooner and use less, at the cost of its best speed.
QUICK_JVM = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Xms300m "
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)
# Spark speculates only on another host, and reads its own host's files without the network.
_HOSTS = ["127.0.0.2", "127.0.0.3"]
_SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.master.rest.enabled": "false",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "ERROR",
    "spark.locality.wait": "0",
    "spark.sql.session.timeZone": "UTC",
    "spark.eventLog.enabled": "true",
    "spark.eventLog.compress": "false",
    "spark.eventLog.rolling.enabled": "false",
}


def _descendants(pid):
    for threads in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for child in map(int, threads.read_text().split()):
                yield child
                yield from _descendants(child)


class Jvm:
    """The driver's JVM, which starts with `first_settings`. A process has one at a time."""

    def __init__(self, first_settings=(), options=QUICK_JVM, memory=600):
        self._stack = contextlib.ExitStack()
        self.folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="spark-")))
        self._memory = memory
        options = f"{options} -Djava.io.tmpdir={self.folder}"
        self._settings = _SETTINGS | {
            "spark.driver.memory": f"{memory}m",
            "spark.executor.memory": f"{memory}m",
            "spark.driver.extraJavaOptions": options,
            "spark.executor.extraJavaOptions": options,
            # Each Python worker would compile the zipped pyspark that it finds in Spark's home.
            "spark.executorEnv.SPARK_HOME": str(self.folder),
            "spark.local.dir": str(self.folder),
            "spark.eventLog.dir": str(self.folder),
            "spark.sql.warehouse.dir": str(self.folder / "warehouse"),
        }
        variables = {
            "SPARK_HOME": os.path.dirname(pyspark.__file__),
            "SPARK_SCALA_VERSION": "2.13",
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
            "PYSPARK_PYTHON": sys.executable,
        }
        self._stack.enter_context(mock.patch.dict(os.environ, variables))
        first = SparkConf(loadDefaults=False).setAll(
            (self._settings | dict(first_settings)).items()
        )
        SparkContext._ensure_initialized(conf=first)
        self.process = SparkContext._gateway.proc
        self.java = SparkContext._jvm

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        SparkContext._gateway.shutdown()
        SparkContext._gateway = SparkContext._jvm = SparkContext._active_spark_context = None
        SparkSession._instantiatedSession = SparkSession._activeSession = None
        self._stack.close()

    def kill(self):
        if self.process.poll() is None:
            children = list(_descendants(self.process.pid))
            self.process.kill()
            self.process.wait()
            self.process.stdin.close()
            for pid in children:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def start_cluster(self):
        """Starts a master, and a worker with one core on each of two hosts. Gives the URL."""
        spark, scala = self.java.org.apache.spark, self.java.scala
        conf, none = spark.SparkConf(), scala.Option.empty()
        master = spark.deploy.master.Master.startRpcEnvAndEndpoint("127.0.0.1", 0, 0, conf)._1()
        urls = SparkContext._gateway.new_array(self.java.java.lang.String, 1)
        urls[0] = master.address().toSparkURL()
        for host in _HOSTS:
            folder = str(self.folder / host)
            spark.deploy.worker.Worker.startRpcEnvAndEndpoint(
                host, 0, 0, 1, self._memory, urls, folder, none, conf, none
            )
        return urls[0]

    def application(self, master, settings):
        builder = SparkSession.builder.master(master).config(map=self._settings | settings)
        return Application(self, builder.getOrCreate())

    def executors(self):
        def is_executor(pid):
            with contextlib.suppress(OSError):
                return b"CoarseGrainedExecutorBackend" in Path(f"/proc/{pid}/cmdline").read_bytes()

        return list(filter(is_executor, _descendants(self.process.pid)))

    def addresses(self):
        """Both ends of every TCP and UDP socket of Spark's, as /proc/net writes them."""
        sockets = set()
        for pid in self.process.pid, *_descendants(self.process.pid):
            for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
                with contextlib.suppress(OSError):
                    sockets.add(os.readlink(descriptor))
        tables = [path for path in Path("/proc/net").glob("[tu][cd]p*") if "lite" not in path.name]
        rows = [line.split() for path in tables for line in path.read_text().splitlines()[1:]]
        return [(row[1], row[2]) for row in rows if f"socket:[{row[9]}]" in sockets]


class Application:
    def __init__(self, jvm, spark):
        self.jvm, self.spark = jvm, spark
        self.context = spark.sparkContext._jsc.sc()
        self._log = (jvm.folder / f"{spark.sparkContext.applicationId}.inprogress").open()
        self._events, self._unfinished_line = [], ""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._log.close()
        if self.jvm.process.poll() is None:
            self.spark.stop()

    def await_executors(self, count):
        eventually(lambda: self.context.getExecutorIds().size() == count, timeout=120)

    def kill_executor(self):
        os.kill(min(self.jvm.executors()), signal.SIGKILL)

    def _read_events(self):
        *lines, self._unfinished_line = (self._unfinished_line + self._log.read()).split("\n")
        self._events += map(json.loads, lines)

    @contextlib.contextmanager
    def watch(self):
        """Gives a `Work` that has the block's events once it has ended."""
        self.context.listenerBus().waitUntilEmpty()
        self._read_events()
        work, self._events = Work(), []
        yield work
        self.context.listenerBus().waitUntilEmpty()
        self._read_events()
        work.events = self._events

    def load_tpch(self, folder):
        for name in tpch.TABLES:
            self.spark.read.parquet(f"{folder}/{name}").createOrReplaceTempView(name)

    def query(self, number):
        rows = self.spark.sql(tpch.SQL[number]).collect()
        return pa.Table.from_pylist([row.asDict() for row in rows])

    def query_with_fault(self, number, stages, fault):
        """Calls `fault` once that many stages of maps have ended. Gives the rows and the work.

        The query does not wait for the fault, so ask the work whether it `met_a_fault`.
        """

        def is_time():
            self._read_events()
            return Work(self._events).map_stages() >= stages or rows.done()

        with self.watch() as work, ThreadPoolExecutor(1) as pool:
            rows = pool.submit(self.query, number)
            eventually(is_time, timeout=600)
            if not rows.done():
                fault()
        return rows.result(), work


class Work:
    """What Spark's event log says of some jobs."""

    def __init__(self, events=()):
        self.events = events

    def of(self, kind):
        return [event for event in self.events if event["Event"] == f"SparkListener{kind}"]

    def tasks(self, outcome="Success"):
        return [end for end in self.of("TaskEnd") if end["Task End Reason"]["Reason"] == outcome]

    def maps(self):
        return [end for end in self.tasks() if end["Task Type"] == "ShuffleMapTask"]

    def map_stages(self):
        ended = {event["Stage Info"]["Stage ID"] for event in self.of("StageCompleted")}
        return len(ended & {end["Stage ID"] for end in self.maps()})

    def met_a_fault(self):
        """Whether a fetch failed, or a task ended after the loss of an executor."""
        kinds = (event["Event"].removeprefix("SparkListener") for event in self.events)
        after_loss = itertools.dropwhile(lambda kind: kind != "ExecutorRemoved", kinds)
        return bool(self.tasks("FetchFailed")) or "TaskEnd" in after_loss

    def maps_rerun(self):
        """A stage that runs again in a later job has a new id, but the same last RDD."""
        stages = [event["Stage Info"] for event in self.of("StageSubmitted")]
        rdds = {s["Stage ID"]: max(rdd["RDD ID"] for rdd in s["RDD Info"]) for s in stages}
        runs = collections.Counter(
            (rdds[end["Stage ID"]], end["Task Info"]["Partition ID"]) for end in self.maps()
        )
        return runs.total() - len(runs)

    def total(self, side, key):
        return sum(end["Task Metrics"][f"Shuffle {side} Metrics"][key] for end in self.tasks())
