"""Barge's transport and shuffle against Ray's own, taking turns on two nodes of one machine."""

import logging
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import ray
import ray.data
from report import compare, report, wanted

import barge

sys.path.append(str(Path(__file__).parents[1] / "python"))
from support import ray_cluster

MIB = 1 << 20
COLUMNS, BLOCKS, SET_SIZE = 8, 16, 128 * MIB
INSIDE = "--isolated"


def make(size, seed=0):
    rng = np.random.default_rng(seed)
    return pa.table(
        {f"c{n}": rng.integers(1 << 20, size=size // COLUMNS // 8) for n in range(COLUMNS)}
    )


def start_actors():
    barge.ray.register_transport()

    @ray.remote(num_cpus=0, enable_tensor_transport=True)
    class Actor:
        def prepare(self, size):
            self.table = make(size)

        def give(self):
            return self.table

        def count(self, table):
            return len(table)

    return [Actor.options(resources={side: 1}).remote() for side in ("near", "near", "far")]


def pass_on(name, producer, consumer, size):
    def through_barge():
        result = producer.give.options(tensor_transport="barge").remote()
        return ray.get(consumer.count.remote(result))

    def through_ray():
        return ray.get(consumer.count.remote(producer.give.remote()))

    ray.get(producer.prepare.remote(size))
    ours, theirs = compare([through_barge, through_ray], 9, lambda rows: rows * COLUMNS * 8 == size)
    report(name, ours * 1000, "object store", theirs * 1000, "ms")


def transport():
    places, sizes = ("one node", "two nodes"), {"4 KiB": 4096, "64 MiB": 64 * MIB}
    if any(wanted(f"ray transport, {size}, {place}") for size in sizes for place in places):
        producer, *consumers = start_actors()
        for label, size in sizes.items():
            for place, consumer in zip(places, consumers, strict=True):
                if wanted(name := f"ray transport, {label}, {place}"):
                    pass_on(name, producer, consumer, size)


def shuffle(name, keys, rival, in_ray):
    if not wanted(name):
        return
    dataset = ray.data.from_arrow([make(SET_SIZE // BLOCKS, seed) for seed in range(BLOCKS)])

    def through_barge():
        return barge.ray.shuffle(dataset, BLOCKS, keys)

    def through_ray():
        return in_ray(dataset).materialize()

    ours, theirs = compare(
        [through_barge, through_ray], 3, lambda got: got.count() == dataset.count()
    )
    report(name, ours, rival, theirs, "s")


def main():
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    with (
        ray_cluster.two_nodes(1024 * MIB),
        barge.ray.daemons(host_memory="1G", ucx_transports="tcp"),
    ):
        ray.data.DataContext.get_current().enable_progress_bars = False
        transport()
        shuffle(
            "ray shuffle, 128 MiB at random", None, "random_shuffle", lambda d: d.random_shuffle()
        )
        shuffle(
            "ray shuffle, 128 MiB by key",
            "c0",
            "repartition",
            lambda d: d.repartition(BLOCKS, keys=["c0"]),
        )


if __name__ == "__main__":
    if INSIDE in sys.argv:
        sys.argv.remove(INSIDE)
        main()
    elif ray_cluster.can_isolate():
        sys.exit(ray_cluster.run_isolated(__file__, INSIDE, *sys.argv[1:]).returncode)
    else:
        print("ray: skipped, as namespaces cannot be made here")
