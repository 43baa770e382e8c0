"""Sums fares by customer with a shuffle that Ray tasks write and read."""

import numpy as np
import pyarrow as pa
import ray

import barge

MAPS, PARTITIONS, ROWS = 4, 3, 100_000
SCHEMA = pa.schema([("customer", pa.int64()), ("fare", pa.int64())])


def trips(part: int) -> pa.Table:
    random = np.random.default_rng(part)
    return pa.table([random.integers(1000, size=ROWS), random.integers(90, size=ROWS)], SCHEMA)


def total_fares(table: pa.Table) -> pa.Table:
    return table.group_by("customer").aggregate([("fare", "sum")])


@ray.remote
def write(shuffle_id: str, part: int) -> None:
    # If this worker dies, Ray runs the task again, and only one attempt counts.
    with barge.ray.connect().join_shuffle(shuffle_id).writer(part) as writer:
        writer.put(trips(part))


@ray.remote
def reduce(shuffle_id: str, partition: int) -> barge.ray.TableRef:
    shuffle = barge.ray.connect().join_shuffle(shuffle_id)
    return barge.ray.put(total_fares(pa.table(shuffle.read(partition))))


def main() -> None:
    with barge.ray.daemons(host_memory="512M"):
        shuffle = barge.ray.connect().shuffle(
            "fares", SCHEMA, keys=["customer"], partitions=PARTITIONS, maps=MAPS, create=True
        )
        ray.get([write.remote(shuffle.id, part) for part in range(MAPS)])
        references = ray.get([reduce.remote(shuffle.id, p) for p in range(PARTITIONS)])
        shuffle.drop()
        totals = pa.concat_tables(pa.table(reference.get()) for reference in references)

    expected = total_fares(pa.concat_tables(map(trips, range(MAPS))))
    assert totals.sort_by("customer").equals(expected.sort_by("customer"))
    print(f"{MAPS * ROWS} trips of {totals.num_rows} customers")


if __name__ == "__main__":
    ray.init()
    main()
