"""The scenarios of ray_job.py for barge.ray.shuffle. `stats()` gives those of both daemons."""

import contextlib
import os
import signal
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import ray
import ray.data

import barge
from barge.ray import datasets
from support import eventually

ROWS = 6000
TABLE = pa.table(
    {
        "id": range(ROWS),
        "k": [None if row % 50 == 0 else row % 97 for row in range(ROWS)],
        "city": ["Oslo", None, "Lima"] * (ROWS // 3),
    }
)


def source():
    return ray.data.from_arrow([TABLE.slice(start, 1500) for start in range(0, ROWS, 1500)])


def blocks_of(dataset):
    return ray.get(dataset.to_arrow_refs())


def check(dataset, partitions, keys, stats):
    blocks = blocks_of(dataset)
    assert len(blocks) == partitions
    assert pa.concat_tables(blocks).sort_by("id").equals(TABLE)
    if keys:
        distinct = [len(table.group_by(keys).aggregate([])) for table in (TABLE, *blocks)]
        assert distinct[0] == sum(distinct[1:]) > max(distinct[1:])
    eventually(lambda: not any(each["shuffles"] or each["shuffle_bytes"] for each in stats()))
    return blocks


def without_daemons_nothing_is_computed():
    with pytest.raises(barge.DaemonUnavailable, match=r"with barge\.ray\.daemons"):
        barge.ray.shuffle(ray.data.range(1).map(lambda row: 1 / 0), 2)


def equal_keys_meet(stats):
    check(
        barge.ray.shuffle(
            source().map_batches(lambda batch: batch, batch_format="pyarrow"), 5, "k"
        ),
        5,
        ["k"],
        stats,
    )
    check(barge.ray.shuffle(source(), 3, keys=["city", "k"]), 3, ["city", "k"], stats)
    blocks = check(barge.ray.shuffle(source(), 8, keys=["city"]), 8, ["city"], stats)
    assert 0 in map(len, blocks)


def a_random_order_repeats_only_with_a_seed(stats):
    def order(**seed):
        blocks = check(barge.ray.shuffle(source(), 3, **seed), 3, None, stats)
        assert all(abs(len(block) - ROWS / 3) < ROWS / 20 for block in blocks)
        ids = pa.concat_tables(blocks)["id"].to_numpy()
        assert abs(np.corrcoef(ids, np.arange(ROWS))[0, 1]) < 0.1
        assert 0.45 < np.mean(np.diff(ids) > 0) < 0.55
        return ids.tolist()

    assert order(seed=1) == order(seed=1) != order() != order()


def blocks_may_differ(stats):
    blocks = [
        pa.table({"k": pa.array([1, 2], pa.int32()), "v": [None, None]}),
        pa.table({}),
        pd.DataFrame({"v": [0.5, 1.5], "k": [1, 2]}, [5, 6]),
        pa.Table.from_pandas(pd.DataFrame({"k": [1, 2], "v": [3, 4], "s": ["a", "b"]})),
    ]
    found = blocks_of(barge.ray.shuffle(ray.data.from_blocks(blocks), 4, "k"))
    assert sum(len(set(block["k"].to_pylist())) for block in found) == 2
    rows = pa.concat_tables(found).sort_by([("k", "ascending"), ("v", "ascending")])
    assert rows.to_pydict() == {
        "k": [1, 1, 1, 2, 2, 2],
        "v": [0.5, 3, None, 1.5, 4, None],
        "s": [None, "a", None, None, "b", None],
    }
    assert barge.ray.shuffle(ray.data.from_arrow(TABLE[:0]), 2, "k").count() == 0
    no_columns = ray.data.from_arrow(TABLE.select([]))
    assert barge.ray.shuffle(no_columns, 2).count() == no_columns.count()
    views = pa.table({"id": [0, 1, 2], "text": pa.array(["a", None, "b" * 20], pa.string_view())})
    (block,) = blocks_of(barge.ray.shuffle(ray.data.from_arrow(views), 1))
    assert block.schema == views.schema
    assert sorted(block.to_pylist(), key=lambda row: row["id"]) == views.to_pylist()


def tensors_and_objects_are_kept(stats):
    def block(id, side):
        row = {"id": id, "image": np.full((side, side), id), "object": range(id)}
        return blocks_of(ray.data.from_items([row]))[0]

    for sides in (2, 2, 2), (2, 3, 2):
        dataset = ray.data.from_blocks([block(id, side) for id, side in enumerate(sides)])
        shuffled = blocks_of(barge.ray.shuffle(dataset, 2))
        rows = [row for each in shuffled for row in each.to_pylist()]
        assert sorted(row["id"] for row in rows) == [0, 1, 2]
        for row in rows:
            assert np.array_equal(row["image"], np.full([sides[row["id"]]] * 2, row["id"]))
            assert row["object"] == range(row["id"])
    with pytest.raises(barge.InvalidInput, match="Python objects"):
        barge.ray.shuffle(dataset, 2, "object")


def a_partition_is_read_in_batches(stats):
    rows = 4_500_000  # above an eighth of the daemon's memory
    dataset = ray.data.from_arrow(pa.table({"id": np.arange(rows)}))
    (block,) = blocks_of(barge.ray.shuffle(dataset, 1, "id"))
    assert block["id"].num_chunks > 1
    assert np.array_equal(block["id"].to_numpy(), np.arange(rows))


def wrong_arguments_are_named(stats):
    dataset = source()
    clash = ray.data.from_blocks([pa.table({"k": [1]}), pa.table({"k": ["a"]})])
    for arguments, message in [
        ((TABLE, 2), "expected a ray.data.Dataset, not Table"),
        ((dataset, 0), "partitions must be from 1"),
        ((dataset, "k"), "partitions must be an integer"),
        ((dataset, 2, []), "names no column"),
        ((dataset, 2, "key"), 'no column "key"'),
        ((clash, 2), "no common schema"),
    ]:
        with pytest.raises(barge.InvalidInput, match=message):
            barge.ray.shuffle(*arguments)
    with pytest.raises(barge.InvalidInput, match="seed"):
        barge.ray.shuffle(dataset, 2, seed=-1)


def a_map_whose_worker_dies_counts_once(stats):
    died = Path(tempfile.mkdtemp(), "died")

    def write_and_die_once(shuffle_id, terms, map, block):
        datasets._write(shuffle_id, terms, map, block)
        if map == 1 and not died.exists():
            died.touch()
            os._exit(1)

    with mock.patch.object(datasets, "_write_task", datasets._task(write_and_die_once)):
        check(barge.ray.shuffle(source(), 3), 3, None, stats)
    assert died.exists()


def a_lost_daemon_reruns_the_shuffle(stats):
    """The first task of a stage to end kills a daemon. That of node 0 is the driver's."""
    for node, stage, keys in (1, "_write", ["k"]), (0, "_read", None):
        pid, killed = stats()[node]["pid"], Path(tempfile.mkdtemp(), "killed")

        def run_and_kill(*arguments, pid=pid, killed=killed, stage=stage):
            outcome = getattr(datasets, stage)(*arguments)
            with contextlib.suppress(FileExistsError):
                killed.touch(exist_ok=False)
                os.kill(pid, signal.SIGKILL)
            return outcome

        with (
            mock.patch.object(datasets, f"{stage}_task", datasets._task(run_and_kill)),
            mock.patch.object(datasets, "_run", wraps=datasets._run) as runs,
        ):
            check(barge.ray.shuffle(source(), 24, keys), 24, keys, stats)
        assert runs.call_count > 1


SCENARIOS = [
    equal_keys_meet,
    a_random_order_repeats_only_with_a_seed,
    blocks_may_differ,
    tensors_and_objects_are_kept,
    a_partition_is_read_in_batches,
    wrong_arguments_are_named,
    a_map_whose_worker_dies_counts_once,
    a_lost_daemon_reruns_the_shuffle,
]
