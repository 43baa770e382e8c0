"""A job on a real two-node Ray. test_ray.py runs it where only loopback exists.

It records how each scenario ended, so that one cluster serves them all.
"""

import json
import os
import pickle
import runpy
import signal
import sys
import time
import traceback
from pathlib import Path

import pyarrow as pa
import pytest
import ray
import ray_datasets
import ray_transport

import barge
import support
from support.ray_cluster import two_nodes
from support.service import Site

TABLE = pa.table({"id": range(1000), "city": ["Oslo", None, "Lima", "Pune"] * 250})
SETTINGS = {"host_memory": "256M", "spill_dir": "none", "test_device": "yes"}


@ray.remote(num_cpus=0)
class Worker:
    def run(self, function, *arguments):
        return function(*arguments)


def run(worker, function, *arguments):
    return ray.get(worker.run.remote(function, *arguments))


def stats():
    return barge.ray.connect().stats()


def references_resolve_on_any_node(near, far):
    reference = run(far, lambda: barge.ray.put(TABLE))
    assert len(pickle.dumps(reference)) < 200
    assert reference.node == run(far, stats)["name"] != stats()["name"]
    assert pa.table(reference.get()).equals(TABLE)
    for worker in near, far:
        assert run(worker, lambda given: pa.table(given.get()).equals(TABLE), reference)
    part = reference.get(columns=["city"], rows=(3, 9), device="test:0")
    assert part.device == "test:0"
    assert pa.table(part).equals(TABLE.select(["city"]).slice(3, 6))
    reference.drop()


def a_local_reference_is_mapped(near, far):
    reference = barge.ray.put(TABLE)
    first, second = reference.get(), reference.get()
    assert first.read_only
    assert support.address(first["id"]) == support.address(second["id"])
    reference.drop()


def a_drop_from_another_node_frees_the_table(near, far):
    reference = barge.ray.put(TABLE)
    held = reference.get()
    run(far, reference.drop)
    assert stats()["tables"] == 0
    assert pa.table(held).equals(TABLE)
    with pytest.raises(barge.DataLost, match="dropped"):
        reference.get()
    with pytest.raises(barge.DataLost, match="dropped"):
        run(far, reference.get)
    reference.drop()


def a_dead_daemon_is_loud_and_replaced(near, far):
    lost = run(far, lambda: barge.ray.put(TABLE))
    os.kill(run(far, stats)["pid"], signal.SIGKILL)
    with pytest.raises(barge.DataLost, match=lost.node):
        lost.get()
    assert pa.table(run(far, lambda: barge.ray.put(TABLE)).get()).equals(TABLE)
    with pytest.raises(barge.DataLost):
        run(far, lost.get)


def daemons_start_once(near, far):
    with pytest.raises(barge.InvalidInput, match="already"), barge.ray.daemons(**SETTINGS):
        pass


def a_registry_that_is_ending_starts_nothing(far):
    with barge.ray.daemons(**SETTINGS):
        ray.get(ray.get_actor(barge.ray.actors.REGISTRY).stop.remote())
        with pytest.raises(barge.DaemonUnavailable, match="no daemons"):
            run(far, stats)


def the_daemons_end_with_the_block(near, far, sockets):
    with pytest.raises(ValueError, match="look up actor"):
        ray.get_actor(barge.ray.actors.REGISTRY)
    assert not any(Path(socket).parent.exists() for socket in sockets)
    with pytest.raises(barge.DaemonUnavailable, match="no daemons"):
        run(far, stats)


def a_wrong_setting_is_named():
    with (
        pytest.raises(barge.InvalidInput, match=r"host.memory"),
        barge.ray.daemons(host_memry="1G"),
    ):
        pass


def a_running_daemon_is_adopted(near, node):
    node.connect().send(TABLE, "not the job's").wait()
    for _block in range(2):  # the worker outlives the first
        with barge.ray.daemons():
            reference = run(near, lambda: barge.ray.put(TABLE))
            assert reference.node == node.name
            assert pa.table(reference.get()).equals(TABLE)
        assert [row["name"] for row in node.connect().list()] == ["not the job's"]


def the_shuffle_example_runs():
    example = Path(__file__).resolve().parents[3] / "docs/examples/ray_shuffle.py"
    runpy.run_path(str(example))["main"]()


def attempt(outcomes, scenario, *arguments):
    start = time.monotonic()
    try:
        scenario(*arguments)
        outcomes[scenario.__name__] = "passed"
    except BaseException:
        outcomes[scenario.__name__] = traceback.format_exc()
    print(f"{time.monotonic() - start:5.1f} s  {scenario.__name__}", flush=True)


def run_scenarios(node):
    outcomes = {}
    near, far = (Worker.options(resources={side: 1}).remote() for side in ("near", "far"))
    actors = ray_transport.start_actors()
    attempt(outcomes, ray_transport.without_daemons_a_result_says_what_to_do, *actors)
    attempt(outcomes, ray_datasets.without_daemons_nothing_is_computed)
    with barge.ray.daemons(**SETTINGS):
        attempt(outcomes, ray_transport.a_borrower_keeps_a_table, far, *actors)
        for scenario in ray_transport.SCENARIOS:
            attempt(outcomes, scenario, *actors)
        for scenario in ray_datasets.SCENARIOS:
            attempt(outcomes, scenario, lambda: [run(worker, stats) for worker in (near, far)])
        for scenario in (
            references_resolve_on_any_node,
            a_local_reference_is_mapped,
            a_drop_from_another_node_frees_the_table,
            a_dead_daemon_is_loud_and_replaced,
            daemons_start_once,
        ):
            attempt(outcomes, scenario, near, far)
        sockets = [run(worker, stats)["socket"] for worker in (near, far)]
    attempt(outcomes, the_daemons_end_with_the_block, near, far, sockets)
    attempt(outcomes, a_registry_that_is_ending_starts_nothing, far)
    attempt(outcomes, a_wrong_setting_is_named)
    attempt(outcomes, a_running_daemon_is_adopted, near, node)
    attempt(outcomes, the_shuffle_example_runs)
    return outcomes


def main(report):
    # As in a user's script, the workers get the functions and import nothing of the scenarios.
    for module in ray_transport, ray_datasets:
        ray.cloudpickle.register_pickle_by_value(module)
    with Site() as site:
        node = site.one(**SETTINGS)
        # With the site's variables, the daemons that Ray's agents run start quickly too.
        os.environ.update(site.variables, BARGE_SOCKET=node.socket)
        with two_nodes(object_store_memory=160 << 20):
            Path(report).write_text(json.dumps(run_scenarios(node)))


if __name__ == "__main__":
    main(sys.argv[1])
