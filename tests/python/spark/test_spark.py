"""Real Spark with Barge as its shuffle. Each test has one JVM, and each `check_` is a subtest."""

import gc
import ipaddress
import os
import re
import shutil
import subprocess
import time

import pytest

import barge
from support import eventually, service, tpch

pytest.importorskip("pyspark")
try:
    barge.spark.conf()
except barge.InvalidInput:
    pytest.skip("the jar is built only where there is a JDK", allow_module_level=True)
if not (JAVA := shutil.which("java", path=os.path.expandvars("$JAVA_HOME/bin:$PATH"))):
    pytest.skip("Java is absent", allow_module_level=True)

import pyspark
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from support.spark_cluster import QUICK_JVM, Jvm

pytestmark = pytest.mark.timeout(900)

SQL_SETTINGS = {
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.shuffle.partitions": "4",
    "spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes": "64k",
    "spark.sql.adaptive.advisoryPartitionSizeInBytes": "64k",
}
# For a few rows, Spark takes longer to compile and describe a plan than to run it.
QUICK_PLANS = {
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.ui.explainMode": "simple",
}
LONG_QUERY = 21


def run_checks(subtests, checks, *arguments):
    for check in checks:
        with subtests.test(check.__name__):
            check(*arguments)


def numbers(app, count, maps, width=3):
    columns = [f"xxhash64(id, {seed}) AS c{seed}" for seed in range(width)]
    return app.spark.range(0, count, 1, maps).selectExpr("id", *columns)


def digest(frame):
    """Tells a lost, doubled or altered row. A sum of decimals keeps a repartition in the plan."""
    row_hash = f"xxhash64({', '.join(frame.columns)})"
    return tuple(frame.selectExpr("count(*)", f"sum(decimal({row_hash} >> 32))").first())


def shuffled(frame, partitions):
    """A JVM RDD whose maps run once, however often it is counted.

    A check that looks at a shuffle's tables must hold its RDD. Spark frees any other shuffle at the
    JVM's next garbage collection.
    """
    return frame.repartition(partitions, "id")._jdf.queryExecution().toRdd()


def names(*daemons):
    return [table["name"] for daemon in daemons for table in daemon.connect().list()]


def assert_shuffles_whole(app, rows, partitions):
    with app.watch() as work:
        actual = digest(rows.repartition(partitions, "id"))
    assert actual == digest(rows)
    written = work.total("Write", "Shuffle Bytes Written")
    assert written == work.total("Read", "Local Bytes Read") + work.total(
        "Read", "Remote Bytes Read"
    )
    assert work.total("Write", "Shuffle Records Written") == work.total(
        "Read", "Total Records Read"
    )
    return written


# One process


def check_each_of_sparks_sql_writers(app, daemon):
    """Up to 8 partitions take the bypass writer here. The other merges two spills or more."""
    for count, partitions in (0, 3), (2, 8), (2, 9), (5000, 1), (5000, 8), (5000, 9), (90_000, 9):
        assert_shuffles_whole(app, numbers(app, count, maps=3), partitions)


def check_only_a_map_of_several_pieces_has_an_index(app, daemon):
    for count, partitions, indexes in (2, 8, 0), (5000, 8, 3), (5000, 9, 3):
        before = set(names(daemon))
        rdd = shuffled(numbers(app, count, maps=3), partitions)
        assert rdd.count() == count
        assert sum(name.endswith("/index") for name in set(names(daemon)) - before) == indexes


def check_ranges_of_partitions(app, daemon, partitions=20):
    """Adaptive execution joins partitions, whose blocks are then read as one stream."""
    rows = numbers(app, 20_000, maps=3)
    app.spark.conf.set("spark.sql.shuffle.partitions", partitions)
    app.spark.conf.set("spark.sql.adaptive.coalescePartitions.minPartitionSize", "64k")
    spread = rows.repartition("id")
    assert 1 < spread._jdf.rdd().getNumPartitions() < 20
    assert digest(spread) == digest(rows)
    app.spark.conf.set("spark.sql.shuffle.partitions", "4")


def check_sizes_that_are_averages(app, daemon):
    """Spark keeps no more than that of a map with over 2,000 partitions."""
    check_ranges_of_partitions(app, daemon, partitions=2001)


def check_rdds(app, daemon):
    """Only the JVM's RDDs have the reader combine and sort."""
    keys = app.spark.range(0, 6000, 1, 3).selectExpr("id % 50")._jdf
    keys = getattr(keys, "as")(app.jvm.java.org.apache.spark.sql.Encoders.LONG()).toJavaRDD()
    pairs = keys.zipWithIndex()
    groups = pairs.groupByKey(4).collect().toString()
    assert sorted(map(int, re.findall(r"\d+", groups))) == sorted([*range(50), *range(6000)])
    assert dict(pairs.countByKey()) == dict.fromkeys(range(50), 120)
    ordered = pairs.sortByKey(False, 4).keys().collect().toString()
    assert ordered == str(sorted([*range(50)] * 120, reverse=True))


def check_maps_report_their_checksums(app, daemon):
    """By these Spark notices that a map which ran again gave other rows."""
    app.spark.conf.set("spark.sql.shuffle.orderIndependentChecksum.enabled", "true")
    rdd = shuffled(numbers(app, 100, maps=1), 2)
    assert rdd.count() == 100
    shuffle = app.context.newShuffleId() - 1
    tracker = app.context.taskScheduler().mapOutputTracker()
    (status,) = tracker.shuffleStatuses().apply(shuffle).mapStatuses()
    assert status.location().executorId() == f"barge:{daemon.name}" and status.checksumValue()


def check_a_failed_attempt_leaves_nothing(app, daemon):
    """Each attempt stores a piece or more, and then finds the daemon full."""
    before = names(daemon)
    with pytest.raises(Py4JJavaError, match="raise spill_limit or host_memory"):
        shuffled(numbers(app, 400_000, maps=1, width=16), 2).count()
    eventually(lambda: set(names(daemon)) <= set(before))


def check_a_shuffle_that_ends_is_freed(app, daemon):
    before = set(names(daemon))
    rdd = shuffled(numbers(app, 1000, maps=2), 2)
    assert rdd.count() == 1000
    own = set(names(daemon)) - before
    assert own

    def is_freed():
        gc.collect()
        app.jvm.java.System.gc()
        return not own & set(names(daemon))

    assert not is_freed()
    del rdd
    eventually(is_freed)


def check_dropped_tables_are_made_again(app, daemon):
    before = set(names(daemon))
    rdd = shuffled(numbers(app, 9000, maps=3), 2)
    rdd.count()
    for suffix in "/1", "/0":
        daemon.connect().drop(max(n for n in set(names(daemon)) - before if n.endswith(suffix)))
        with app.watch() as work:
            assert rdd.count() == 9000
        assert work.tasks("FetchFailed") and len(work.maps()) == 3


def check_a_daemon_that_comes_back_under_another_name(app, daemon):
    """As in a container that is replaced, since the default is the host's name."""
    rdd = shuffled(numbers(app, 100, maps=2), 2)
    assert rdd.count() == 100
    daemon.kill()
    daemon.start(name="successor")
    assert rdd.count() == 100


def check_a_map_may_exceed_the_cap(app, daemon):
    before = daemon.stats()["bytes_spilled_total"]
    written = assert_shuffles_whole(app, numbers(app, 150_000, maps=1, width=16), 5)
    assert written > 16 * service.MIB and daemon.stats()["bytes_spilled_total"] > before


BAD_SETTINGS = [
    ("spark.barge.socket", "{}/absent", "needs a barged on the driver's host.*start it.*absent"),
    ("spark.barge.sockets", "x", r"spark.barge.sockets is unknown; Barge has \[patience"),
    ("spark.barge.pieceSize", "2g", "spark.barge.pieceSize must be a size from 1k to 1g, not '2g'"),
    ("spark.barge.ttl", "soon", "spark.barge.ttl must be a time from 1s"),
    ("spark.shuffle.manager", "sort", "also needs spark.shuffle.manager=barge"),
    ("spark.shuffle.sort.io.plugin.class", "x", "also needs spark.shuffle.sort.io.plugin.class="),
    ("spark.shuffle.useOldFetchProtocol", "true", "useOldFetchProtocol=false"),
]


def test_in_one_process(site, subtests):
    daemon = site.one(host_memory="16M", spill_limit="24M")
    # The JVM starts without the jar, as it does under spark-submit.
    with Jvm() as jvm:
        settings = barge.spark.conf(daemon.socket) | SQL_SETTINGS
        for key, value, message in BAD_SETTINGS:
            with (
                subtests.test(key),
                pytest.raises((Py4JJavaError, PySparkException), match=message),
            ):
                jvm.application("local", settings | {key: value.format(site.folder)})

        small = {
            "spark.barge.pieceSize": "16k",
            "spark.shuffle.sort.bypassMergeThreshold": "8",
            "spark.shuffle.spill.numElementsForceSpillThreshold": "20000",
        }
        with jvm.application("local[2]", settings | small) as app:
            checks = [
                check_each_of_sparks_sql_writers,
                check_only_a_map_of_several_pieces_has_an_index,
                check_ranges_of_partitions,
                check_sizes_that_are_averages,
                check_rdds,
                check_maps_report_their_checksums,
                check_a_shuffle_that_ends_is_freed,
                check_dropped_tables_are_made_again,
            ]
            run_checks(subtests, checks, app, daemon)
        daemon.await_empty()

        encrypted = {"spark.io.encryption.enabled": "true", "spark.io.compression.codec": "zstd"}
        with jvm.application("local[2]", settings | small | encrypted) as app:
            checks = [check_ranges_of_partitions, check_a_daemon_that_comes_back_under_another_name]
            run_checks(subtests, checks, app, daemon)

        large = {"spark.barge.pieceSize": "1m", "spark.barge.timeout": "3s"}
        with jvm.application("local[2]", settings | large) as app:
            checks = [check_a_failed_attempt_leaves_nothing, check_a_map_may_exceed_the_cap]
            run_checks(subtests, checks, app, daemon)
        daemon.await_empty()

        with jvm.application("local", settings | {"spark.barge.ttl": "3s"}) as app:
            rdd = shuffled(numbers(app, 100, maps=1), 2)
            eventually(lambda: rdd.count() and names(daemon))
            jvm.kill()
        daemon.await_empty()


def test_the_jar_refuses_an_untested_spark(tmp_path):
    (tmp_path / "spark-version-info.properties").write_text("version=4.2.0\n")
    (tmp_path / "Start.java").write_text("""
        class Start {
            public static void main(String[] arguments) {
                new barge.spark.BargeShuffleDataIO(new org.apache.spark.SparkConf()).driver();
            }
        }
    """)
    jar = barge.spark.conf()["spark.driver.extraClassPath"]
    path = f"{tmp_path}:{jar}:{os.path.dirname(pyspark.__file__)}/jars/*"
    command = [JAVA, *QUICK_JVM.split(), "-cp", path, tmp_path / "Start.java"]
    error = subprocess.run(command, capture_output=True, text=True).stderr
    assert "tested with Spark 4.3, and this is 4.2.0; use Spark 4.3" in error


# Two hosts


def check_tpch(app, daemons):
    folder = tpch.tables(parts=2)
    app.load_tpch(folder)
    with app.watch() as work:
        for number in tpch.SQL:
            tpch.assert_same(app.query(number), tpch.answer(number, folder))
    assert work.total("Read", "Remote Bytes Read") and work.total("Read", "Local Bytes Read")
    assert not list(app.jvm.folder.rglob("shuffle_*.data"))


def check_a_skewed_join(app, daemons):
    """Adaptive execution splits the large partition by ranges of maps."""
    left = numbers(app, 30_000, maps=6).selectExpr("*", "if(id % 10 < 8, 0, id % 100) AS k")
    joined = left.join(app.spark.range(100).toDF("k"), "k").select(*left.columns)
    with app.watch() as work:
        assert digest(joined) == digest(left)
    assert "skew=true" in str(work.events)


def check_reads_are_batched(app, daemons):
    rdd = shuffled(numbers(app, 1000, maps=20), 1)

    def requests():
        return sum(daemon.stats()["peer_requests_total"] for daemon in daemons)

    def takes_one_request():
        """The drop of an earlier shuffle may come between, and is a request too."""
        before = requests()
        with app.watch() as work:
            assert rdd.count() == 1000
        return requests() - before == 1 < work.total("Read", "Remote Blocks Fetched")

    eventually(takes_one_request)


def check_only_loopback_is_used(app, daemons):
    def is_loopback(end):
        words = re.findall(".{8}", end.partition(":")[0])
        address = ipaddress.ip_address(b"".join(bytes.fromhex(word)[::-1] for word in words))
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback

    ends = app.jvm.addresses()
    assert ends and all(is_loopback(own) for own, _ in ends), ends
    assert all(is_loopback(other) or other.endswith(":0000") for _, other in ends), ends


def long_query_with(app, fault):
    """Gives the work of a run that met the fault, which so small a query can outrun."""
    for _ in range(5):
        app.await_executors(2)
        rows, work = app.query_with_fault(LONG_QUERY, 3, fault)
        tpch.assert_same(rows, tpch.answer(LONG_QUERY, tpch.tables(parts=2)))
        if work.met_a_fault():
            return work
    pytest.fail("the query always ended before the fault")


def check_a_daemon_that_is_killed_and_restarted(app, daemons):
    before = set(names(*daemons))

    def fault():
        fullest = max(daemons, key=lambda daemon: len(set(names(daemon)) - before))
        fullest.kill()
        fullest.start()

    work = long_query_with(app, fault)
    assert work.tasks("FetchFailed") and work.maps_rerun()


def check_a_clean_restart_keeps_the_maps(app, daemons):
    rdd = shuffled(numbers(app, 1000, maps=8), 2)
    rdd.count()
    for daemon in daemons:
        daemon.restart()
    service.link(*daemons)
    with app.watch() as work:
        assert rdd.count() == 1000
    assert work.maps() == []


def check_a_daemon_that_stays_dead(app, daemons):
    """Its executor goes on with the other socket."""
    before = set(names(daemons[1]))
    rdd = shuffled(numbers(app, 1000, maps=16), 2)
    rdd.count()
    held = set(names(daemons[1])) - before
    daemons[1].kill()
    with app.watch() as work:
        assert rdd.count() == 1000
    assert 0 < len(held) == len(work.maps()) < 16
    daemons[1].start()
    service.link(*daemons)


def check_a_killed_executor_reruns_no_map(app, daemons):
    work = long_query_with(app, app.kill_executor)
    assert work.of("ExecutorRemoved") and not work.tasks("FetchFailed")
    assert work.maps_rerun() == 0


def check_speculation_and_idle_executors(app, daemons):
    def straggle(partition, rows):
        attempt = pyspark.TaskContext.get().attemptNumber()
        yield from ((row, attempt) for row in rows)
        if partition == 0 and attempt == 0:
            time.sleep(600)  # until Spark kills it

    source = app.spark.sparkContext.parallelize(range(400), 4)
    pairs = source.mapPartitionsWithIndex(straggle).partitionBy(2)
    with app.watch() as work:
        rows = sorted(pairs.collect())
    assert any(end["Task Info"]["Speculative"] for end in work.maps())
    assert [row for row, _ in rows] == [*range(400)]
    assert len({attempt for _, attempt in rows[:100]} - {0}) == 1

    app.await_executors(0)
    with app.watch() as work:
        assert sorted(pairs.coalesce(1).collect()) == rows  # one task starts only one new JVM
    assert work.maps() == []


def test_on_two_hosts(site, subtests):
    daemons = site.linked(2)
    settings = barge.spark.conf([daemon.socket for daemon in daemons]) | SQL_SETTINGS
    settings |= QUICK_PLANS | {"spark.barge.patience": "3s"}
    with Jvm(settings) as jvm:
        master = jvm.start_cluster()
        with jvm.application(master, settings) as app:
            app.await_executors(2)
            checks = [
                check_tpch,
                check_a_skewed_join,
                check_reads_are_batched,
                check_only_loopback_is_used,
                check_a_daemon_that_is_killed_and_restarted,
                check_a_clean_restart_keeps_the_maps,
                check_a_daemon_that_stays_dead,
                check_a_killed_executor_reruns_no_map,
            ]
            run_checks(subtests, checks, app, daemons)
        for daemon in daemons:
            daemon.await_empty()

        elastic = {
            "spark.speculation": "true",
            "spark.dynamicAllocation.enabled": "true",
            "spark.dynamicAllocation.initialExecutors": "2",
            "spark.dynamicAllocation.executorIdleTimeout": "1s",
            # By default Spark waits seconds for each of these.
            "spark.python.task.killTimeout": "100ms",
            "spark.standalone.executorRemoveDelayOnDisconnection": "100ms",
        }
        with jvm.application(master, settings | elastic) as app:
            run_checks(subtests, [check_speculation_and_idle_executors], app, daemons)
