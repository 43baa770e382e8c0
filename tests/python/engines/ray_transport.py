"""The scenarios of ray_job.py for Barge as a Ray Direct Transport."""

import os
import signal
import weakref
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import ray

import barge
from support import eventually

TABLE = pa.table({"id": range(1000), "city": ["Oslo", None, "Lima", "Pune"] * 250})


def start_actors():
    barge.ray.register_transport()
    barge.ray.register_transport()

    @ray.remote(num_cpus=0)
    class Actor:
        @ray.method(tensor_transport="barge")
        def make(self, function, *arguments):
            return function(*arguments)

        def run(self, function, *arguments):
            return function(*arguments)

    return [Actor.options(resources={side: 1}).remote() for side in ("near", "far")]


def run(actor, function, *arguments):
    return ray.get(actor.run.remote(function, *arguments))


def stored():
    return len(barge.ray.connect().list(everywhere=True))


def await_freed(*actors):
    def used():
        stats = barge.ray.connect().stats()
        return stats["tables"] + stats["leases"]

    eventually(lambda: not any(run(actor, used) for actor in actors))


def without_daemons_a_result_says_what_to_do(near, far):
    result = far.make.remote(lambda: TABLE)
    for failed in result, near.run.remote(len, result):
        with pytest.raises(barge.DaemonUnavailable, match=r"with barge\.ray\.daemons"):
            ray.get(failed)
    with pytest.raises(barge.DaemonUnavailable, match=r"with barge\.ray\.daemons"):
        ray.put(TABLE, _tensor_transport="barge")


def a_table_stays_as_long_as_a_reference(near, far):
    result = far.make.remote(lambda: TABLE)
    for actor in near, far, near:
        assert run(actor, lambda given: given.equals(TABLE), result)
    assert ray.get(result).equals(TABLE)
    assert ray.get(result, _use_object_store=True).equals(TABLE)
    (row,) = barge.ray.connect().list(everywhere=True)
    assert row["node"] == run(far, lambda: barge.ray.connect().name)
    held = ray.get(result)
    del result
    eventually(lambda: stored() == 0)
    assert held.equals(TABLE)
    del held
    await_freed(near, far)


def results_that_nobody_reads_are_freed(near, far):
    for _ in range(20):
        near.run.remote(len, far.make.remote(lambda: TABLE))
        far.make.remote(lambda: TABLE)
    assert run(near, len, far.make.remote(lambda: TABLE)) == len(TABLE)
    await_freed(near, far)


def a_borrower_keeps_a_table(borrower, near, far):
    """The borrower is an actor that Ray has told of no transport."""

    def keep(references):
        os.kept = references

    run(borrower, keep, [ray.put(TABLE, _tensor_transport="barge")])
    assert run(borrower, lambda: ray.get(os.kept[0]).equals(TABLE))
    assert stored() == 1
    run(borrower, keep, None)
    await_freed(near, far)


def each_kind_of_leaf_comes_back_as_itself(near, far):
    arrays = [
        np.arange(6).reshape(2, 3).T,
        np.array(2.5),
        np.zeros((0, 3)),
        np.array([True, False]),
    ]
    arrays += [np.array([1j]), np.arange(3, dtype=">i4"), np.array(["a", "bc"])]
    arrays += [np.arange(3).astype("M8[s]"), np.ma.array([1, 2], mask=[0, 1])]
    frame = pd.DataFrame({"x": [1.5, 2.5], "s": ["a", "b"]}, [7, 9])

    def make():
        packed = barge.pack(TABLE, device="test:1")
        return {"packed": packed, "twice": (TABLE, TABLE), "arrays": arrays, "frame": frame}

    result = far.make.remote(make)
    got = ray.get(result)
    assert stored() == 3
    assert got["packed"].device == "test:0" and pa.table(got["packed"]).equals(TABLE)
    assert got["twice"][0] is got["twice"][1] and got["twice"][0].equals(TABLE)
    for array, sent in zip(got["arrays"], arrays, strict=True):
        assert (type(array), array.shape) == (type(sent), sent.shape)
        assert array.dtype.char == sent.dtype.char and array.tolist() == sent.tolist()
    pd.testing.assert_frame_equal(got["frame"], frame)
    for plain in 7, b"bytes", None:
        assert run(near, lambda given: given, far.make.remote(lambda given=plain: given)) == plain


def torch_tensors_are_the_receivers_own(near, far):
    import torch

    def make():
        torch.manual_seed(0)
        others = torch.ones(2, dtype=torch.bfloat16), torch.tensor([1j]).conj(), torch.tensor(3)
        return torch.nn.Linear(3, 2), torch.ones(2, requires_grad=True) * 2, *others

    await_freed(near, far)
    for actor in near, far:
        result = actor.make.remote(make)
        ray.get(result)[1].zero_()
        (model, *tensors), (same_model, *sent) = ray.get(result), make()
        assert model.weight.requires_grad and torch.equal(model.weight, same_model.weight)
        assert all(a.dtype == b.dtype and a.equal(b) for a, b in zip(tensors, sent, strict=True))
        assert stored() == 1
        del result, model, tensors
        await_freed(near, far)


def the_producer_may_reuse_its_memory(near, far):
    def make():
        array = np.ones(10)
        os.made = weakref.ref(array)
        return array

    result = far.make.remote(make)
    ray.wait([result])
    assert run(far, lambda: os.made() is None)
    array = np.ones(10)
    result = ray.put(array, _tensor_transport="barge")
    array[:] = 0
    assert run(far, np.sum, result) == ray.get(result).sum() == 10


def a_reference_inside_a_result_is_counted(near, far):
    await_freed(near, far)
    outer = ray.put([TABLE, ray.put(TABLE, _tensor_transport="barge")], _tensor_transport="barge")
    assert ray.get(ray.get(outer)[1]).equals(TABLE)
    assert stored() == 2
    del outer
    await_freed(near, far)


def a_failed_result_leaves_nothing(near, far):
    with pytest.raises(ZeroDivisionError):
        run(near, len, far.make.remote(lambda: 1 / 0))
    with pytest.raises(barge.NoSpace, match="host_memory"):
        ray.get(far.make.remote(lambda: (TABLE, np.broadcast_to(1.0, 1 << 26))))
    await_freed(near, far)


def a_result_that_died_with_its_daemon_is_an_error(near, far):
    lost = far.make.remote(lambda: TABLE)
    ray.wait([lost])
    os.kill(run(far, lambda: barge.ray.connect().stats()["pid"]), signal.SIGKILL)
    with pytest.raises(barge.DataLost):
        run(near, len, lost)
    with pytest.raises(barge.DataLost):
        ray.get(lost)
    assert run(near, len, far.make.remote(lambda: TABLE)) == len(TABLE)
    del lost
    await_freed(near, far)


def a_dead_producers_tables_are_freed(near, far):
    result, other = far.make.remote(lambda: TABLE), near.make.remote(lambda: TABLE)
    ray.wait([result, other], num_returns=2)
    assert stored() == 2
    ray.kill(far)
    eventually(lambda: stored() == 1)
    with pytest.raises(barge.DataLost):
        ray.get(result)
    assert ray.get(other).equals(TABLE)
    ray.kill(near)
    eventually(lambda: stored() == 0)


SCENARIOS = [
    a_table_stays_as_long_as_a_reference,
    results_that_nobody_reads_are_freed,
    each_kind_of_leaf_comes_back_as_itself,
    *([torch_tensors_are_the_receivers_own] if find_spec("torch") else []),
    the_producer_may_reuse_its_memory,
    a_reference_inside_a_result_is_counted,
    a_failed_result_leaves_nothing,
    a_result_that_died_with_its_daemon_is_an_error,
    a_dead_producers_tables_are_freed,  # it ends the actors
]
