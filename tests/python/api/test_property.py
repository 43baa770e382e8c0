"""Random tables of every type come out as pyarrow says they went in."""

import random

import numpy as np
import pytest

import barge
from support import assert_same, generate, on_device, through_c


def random_cut(seed, rows):
    rng = random.Random(seed)
    start = rng.randint(0, rows)
    return start, rng.randint(0, rows - start)


def check(table, seed, device):
    table.validate(full=True)
    packed = barge.pack(table, device=device, validate="full")
    assert_same(packed, table)
    assert bytes(packed.data) == bytes(barge.pack(table).data)

    start, length = random_cut(seed, table.num_rows)
    part = barge.pack(on_device(table, device, start, length))
    assert part.device == device
    assert_same(barge.unpack(part.manifest, part.data, validate="full"), table.slice(start, length))

    rows = (start, start + length)
    on_host = barge.pack(table).copy(rows=rows)
    assert_same(on_host, table.slice(start, length))
    copied = packed.copy(rows=rows)
    assert (copied.manifest, bytes(copied.data)) == (on_host.manifest, bytes(on_host.data))


def each_seed(seeds, function):
    for seed in seeds:
        try:
            function(seed)
        except BaseException as error:
            error.add_note(f"seed {seed}")
            raise


def test_every_flat_type(device):
    each_seed(range(4), lambda s: check(generate.random_table(s, generate.LEAVES), s, device))


@pytest.mark.parametrize("nesting", generate.NESTINGS, ids=lambda n: getattr(n, "__name__", n))
def test_every_nested_type(nesting, device):
    def run(seed):
        kind = generate.random_type(random.Random(seed), 2, nesting)
        check(generate.random_table(seed, [kind]), seed, device)

    each_seed(range(10), run)


def test_random_tables(device):
    each_seed(range(100, 160), lambda seed: check(generate.random_table(seed), seed, device))


@pytest.mark.parametrize("packer", ["client", "daemon"])
def test_random_tables_between_daemons(ship, device, packer):
    def run(seed):
        table = generate.random_table(seed)
        start, length = random_cut(seed, table.num_rows)
        arrived = ship(on_device(table, device, start, length), pack=packer, validate="full")
        assert arrived.device == device
        assert_same(arrived, table.slice(start, length))

    each_seed(range(200, 230), run)


def test_random_parts_are_pulled(tx, rx, name, device):
    def run(seed):
        table = generate.random_table(seed)
        start, length = random_cut(seed, table.num_rows)
        columns = table.column_names[::-2]
        tx.send(table, name, device=device, keep=1).wait()
        part = rx.get(name, source=tx.name, columns=columns, rows=(start, start + length))
        assert_same(part, table.select(columns).slice(start, length))

    each_seed(range(400, 415), run)


def check_partitions(seed, device):
    table = generate.random_table(seed)
    rng = np.random.default_rng(seed)
    ids = rng.integers(0, 3, table.num_rows)
    parts = barge.partition(on_device(table, device), partitions=3, partition_ids=ids)
    rows = table.to_pylist()
    for number, part in enumerate(parts):
        actual = through_c(barge.unpack(part.manifest, part.data, validate="full"))
        actual.validate(full=True)
        assert actual.schema.equals(through_c(table).schema, check_metadata=True)
        assert actual.to_pylist() == [rows[row] for row in np.flatnonzero(ids == number)]


def test_random_partitions(device):
    each_seed(range(300, 330), lambda seed: check_partitions(seed, device))
