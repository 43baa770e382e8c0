"""Shuffles on healthy daemons. Faults and scale are in test_shuffle_faults.py."""

import gc
import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import barge
from support import assert_same, eventually, generate, on_device

SCHEMA = pa.schema([("id", pa.int64()), ("text", pa.string())])
_names = itertools.count()


def rows(ids):
    return pa.table({"id": list(ids), "text": [f"row {i}" for i in ids]}, schema=SCHEMA)


def ids_of(table):
    return host(table)["id"].to_pylist()


def host(table):
    return pa.table(barge.pack(table, device="cpu"))


@pytest.fixture
def shuffle(tx, rx):
    """shuffle(...) joins one new shuffle on both daemons, and gives the two handles."""
    made = []

    def join(schema=SCHEMA, keys=("id",), partitions=4, maps=1, **options):
        name = f"shuffle-{next(_names)}"
        pair = [
            client.shuffle(name, schema, keys, partitions=partitions, maps=maps, **options)
            for client in (tx, rx)
        ]
        made.append(pair[0])
        return pair

    yield join
    for each in made:
        each.drop()
    for client in (tx, rx):
        stats = client.stats()
        assert stats["shuffles"] == stats["shuffle_bookkeeping_bytes"] == 0


def write(shuffle, map_, *tables, **options):
    with shuffle.writer(map_) as writer:
        for table in tables:
            writer.put(table, **options)
    return writer.won


def test_partitions_hold_their_rows_in_map_order(shuffle, device):
    both = shuffle(partitions=7, maps=3)
    puts = [[rows(range(m * 900 + k, m * 900 + k + 300)) for k in (0, 300, 600)] for m in range(3)]
    for map_ in (2, 0, 1):
        assert write(both[map_ % 2], map_, *(on_device(table, device) for table in puts[map_]))
    wanted = barge.partition(rows(range(2700)), ["id"], 7)
    for handle, partition, _ in itertools.product(both, range(7), range(2)):
        table = handle.read(partition)
        assert table.device == device
        assert_same(host(table), wanted[partition])
        assert_same(handle.read(partition, device="cpu"), wanted[partition])
    assert [size.rows for size in both[0].sizes()] == [table.num_rows for table in wanted]
    assert both[0].sizes() == both[1].sizes()


@pytest.mark.parametrize("seed", range(25))
def test_every_type_crosses(shuffle, device, seed):
    table = generate.random_table(seed)
    both = shuffle(table.schema, None, partitions=3, maps=2)
    ids = np.sort(np.random.default_rng(seed).integers(0, 3, table.num_rows))
    for map_ in range(2):
        write(both[map_], map_, barge.pack(table, device=device), partition_ids=ids)
    for partition in range(3):
        part = table.slice(int((ids < partition).sum()), int((ids == partition).sum()))
        assert_same(both[1].read(partition, device="cpu"), pa.concat_tables([part, part]))


def test_owners_are_even_or_as_given(shuffle, tx, rx):
    here, there = shuffle(partitions=6)
    owners = [here.owner(p) for p in range(6)]
    assert owners == [there.owner(p) for p in range(6)]
    assert sorted(owners) == sorted([tx.name, rx.name] * 3)
    assert here.decider == there.decider

    here, there = shuffle(partitions=3, owners=[rx.name, rx.name, tx.name])
    assert [here.owner(p) for p in range(3)] == [rx.name, rx.name, tx.name]

    here, there = shuffle(owners=rx.name)
    write(here, 0, rows(range(100)))
    assert (tx.stats()["shuffle_pieces"], rx.stats()["shuffle_pieces"]) == (0, 4)
    assert sum(here.read(p).num_rows for p in range(4)) == 100
    with pytest.raises(barge.PeerUnavailable, match="nowhere"):
        shuffle(owners=["nowhere"])


def test_pieces_count_as_traffic(shuffle, tx, rx):
    def totals():
        return tx.stats()["bytes_sent_total"], rx.stats()["bytes_received_total"]

    before, table = totals(), pa.table({"id": range(1000)})
    here, _ = shuffle(table.schema, "id", partitions=2, maps=1, owners=rx.name)
    with here.writer(0) as writer:
        writer.put(table)
    sent, received = (now - then for now, then in zip(totals(), before, strict=True))
    assert sent == received and 8000 <= sent < 9000


def test_splits_and_sizes(shuffle):
    schema = pa.schema([("id", pa.int64())])
    here, there = shuffle(schema, None, partitions=3, maps=2)
    write(here, 0, {"id": np.arange(10)}, splits=[4, 4])
    write(there, 1)
    assert [ids_of(there.read(p)) for p in range(3)] == [[0, 1, 2, 3], [], [4, 5, 6, 7, 8, 9]]
    assert pa.table(there.read(1)).schema == schema
    assert here.sizes() == [(4, 32), (0, 0), (6, 48)]


def test_rows_without_columns_are_counted(shuffle):
    table = pa.table({"x": range(7)}).select([])
    here, there = shuffle(table.schema, None, partitions=2)
    write(here, 0, table, splits=[3])
    assert [there.read(p).num_rows for p in range(2)] == [3, 4]


def test_the_cudf_hash_is_used_when_asked(shuffle):
    here, there = shuffle(hash="cudf")
    write(here, 0, rows(range(200)))
    for partition, wanted in enumerate(barge.partition(rows(range(200)), "id", 4, hash="cudf")):
        assert_same(there.read(partition), wanted)


def test_dictionaries_that_differ_meet_by_value(shuffle, device):
    first, second = (
        pa.table({"colour": pa.array(colours * 3).dictionary_encode()})
        for colours in (["red", "blue"], ["blue", "green"])
    )
    here, there = shuffle(first.schema, "colour", partitions=16, maps=2)
    write(here, 0, on_device(first, device))
    write(there, 1, on_device(second, device))
    parts = [host(there.read(p))["colour"].to_pylist() for p in range(16)]
    assert sorted(itertools.chain(*parts)) == ["blue"] * 6 + ["green"] * 3 + ["red"] * 3
    assert [part.count("blue") for part in parts if "blue" in part] == [6]


@pytest.mark.parametrize(
    "kind",
    [
        pa.float64(),
        pa.bool_(),
        pa.string(),
        pa.string_view(),
        pa.large_list(pa.string()),
        pa.list_(pa.int16(), 3),
        pa.struct([("a", pa.int8()), ("b", pa.list_(pa.int8()))]),
        pa.dictionary(pa.int32(), pa.string()),
    ],
    ids=str,
)
def test_all_null_columns_are_promoted(shuffle, device, kind):
    schema = pa.schema([("id", pa.int64()), ("x", kind)])
    here, there = shuffle(schema, partitions=1, maps=2)
    write(here, 0, on_device(pa.table({"id": range(40), "x": pa.nulls(40)}), device, 3))
    write(here, 1, pa.table({"id": [40], "x": pa.nulls(1, pa.uint8())}), device=device)
    assert_same(host(there.read(0)), pa.table([range(3, 41), pa.nulls(38, kind)], schema=schema))


def test_nulls_are_promoted_inside_lists_and_hash_as_nulls(shuffle):
    schema = pa.schema([("id", pa.int64()), ("x", pa.list_(pa.int32()))])
    here, there = shuffle(schema, partitions=8)
    data = {"id": [None, None], "x": [[], [None]]}
    write(here, 0, pa.table(data))
    for partition, wanted in enumerate(barge.partition(pa.table(data, schema), "id", 8)):
        assert_same(there.read(partition), wanted)


def test_a_refused_put_leaves_the_attempt_usable(shuffle):
    here, there = shuffle(partitions=1)
    good = rows([1, 2])
    refusals = [
        (good.cast(SCHEMA.set(0, pa.field("id", pa.int32()))), {}, '"id".*int32.*int64'),
        (good.select(["id"]), {}, '"text".*missing'),
        (good.append_column("more", good["id"]), {}, '"more".*no such column'),
        (good.select(["text", "id"]), {}, '"id".*position 0'),
        (good, {"partition_ids": np.array([0, 1])}, "id 1.*out of range"),
        (good, {"partition_ids": np.array([0])}, "1 partition ids for 2 rows"),
        (good, {"partition_ids": [0, -1]}, "id -1.*out of range"),
        (good, {"partition_ids": [0, 0.5]}, "partition ids.*float"),
        (good, {"splits": [1]}, "splits"),
        ({"id": np.arange(2), "text": ["a"]}, {}, "length"),
    ]
    with here.writer(0) as writer:
        writer.put(good)
        for data, options, words in refusals:
            with pytest.raises(barge.InvalidInput, match=words):
                writer.put(data, **options)
        writer.put(rows([3]), partition_ids=[0])
    assert ids_of(there.read(0)) == [1, 2, 3]
    with pytest.raises(barge.InvalidInput, match="has been committed"):
        writer.put(good)


@pytest.mark.parametrize("number", [-1, 4, 2**32])
def test_a_number_out_of_range_is_named(shuffle, number):
    here, _ = shuffle(maps=4)
    for call in here.owner, here.read, lambda partition: next(here.read_batches(partition)):
        with pytest.raises(barge.InvalidInput, match=f"partition {number} is out of range.* 4 "):
            call(number)
    with pytest.raises(barge.InvalidInput, match=f"map {number} is out of range.* 4 maps"):
        here.writer(number)


def test_joining_with_other_parameters_is_refused(shuffle, rx):
    here, _ = shuffle()
    same = {"schema": SCHEMA, "keys": ["id"], "partitions": 4, "maps": 1}
    narrow = SCHEMA.set(0, pa.field("id", pa.int32()))
    for change, words in [
        ({"partitions": 5}, "4 partitions, not 5"),
        ({"maps": 2}, "1 maps, not 2"),
        ({"keys": ["text"]}, 'keys are "id", not "text"'),
        ({"hash": "cudf"}, "spark, not cudf"),
        ({"schema": narrow}, '"id".*int32.*int64'),
        ({"owners": [rx.name]}, "owner of its partition"),
        ({"keys": ["nope"]}, "nope"),
        ({"partitions": 0}, "partitions must lie between"),
        ({"maps": 0}, "maps must lie between"),
        ({"ttl": 0}, "time to live"),
    ]:
        with pytest.raises(barge.InvalidInput, match=words):
            rx.shuffle(here.name, **{**same, **change})
    for call in (lambda: here.writer(1), lambda: here.read(4), lambda: here.owner(4)):
        with pytest.raises(barge.InvalidInput, match="out of range"):
            call()
    assert rx.shuffle(here.name, **{**same, "schema": rows([1])}).partitions == 4


def test_special_keys_go_to_one_partition_from_every_device(shuffle, device):
    nans = np.array([0x7FF8000000000001, 0xFFF0000000000002], np.uint64).view(np.float64)
    table = pa.table({"f": [0.0, -0.0, *nans, None], "s": ["é", "天地", "🚀", "", None]})
    here, there = shuffle(table.schema, ["f", "s"], partitions=32, maps=2)
    write(here, 0, table, device=device)
    write(there, 1, on_device(table, device))
    for partition, once in enumerate(barge.partition(table, ["f", "s"], 32)):
        assert_same(host(here.read(partition)), pa.concat_tables([pa.table(once)] * 2))


@pytest.mark.parametrize("partitions", [127, 128, 129, 257, 65537])
def test_rows_are_conserved(shuffle, partitions):
    here, there = shuffle(partitions=partitions)
    write(here, 0, rows(range(400)))
    sizes = there.sizes()
    filled = [p for p in range(partitions) if sizes[p].rows or p == partitions - 1]
    assert sorted(i for p in filled for i in ids_of(there.read(p))) == list(range(400))


def test_a_timeout_names_the_missing_maps(shuffle):
    here, there = shuffle(partitions=2, maps=3)
    write(here, 0, rows([1]))
    write(there, 2, rows([2]))
    for handle, partition in itertools.product((here, there), range(2)):
        with pytest.raises(barge.Timeout, match=r"waits for map 1$"):
            handle.read(partition, timeout=0.02)
    with pytest.raises(barge.Timeout, match=r"waits for map 1$"):
        here.sizes(timeout=0)
    with pytest.raises(barge.Timeout, match=r"waits for maps 0-99$"):
        shuffle(maps=100)[0].read(0, timeout=0)


def test_the_first_commit_wins_and_late_rows_are_dropped(shuffle, tx, rx, device):
    here, there = shuffle(partitions=2, keys=None)

    def put(writer, *ids):
        writer.put(on_device(rows(ids), device), partition_ids=np.array(ids) % 2)

    slow = here.writer(0, attempt=0)
    put(slow, 10)
    put(slow, 11)
    with there.writer(0, attempt=1) as fast:
        put(fast, 11, 10)
        put(fast, 12)
    put(slow, 13)
    assert (fast.won, slow.commit()) == (True, False)
    assert [ids_of(here.read(p)) for p in range(2)] == [[10, 12], [11]]
    assert tx.stats()["shuffle_pieces"] + rx.stats()["shuffle_pieces"] == 3


def test_an_attempt_that_ends_badly_leaves_nothing(shuffle, tx, rx):
    here, there = shuffle()
    with pytest.raises(KeyError), here.writer(0) as writer:
        writer.put(rows(range(50)))
        raise KeyError
    with pytest.raises(barge.InvalidInput, match="aborted"):
        writer.commit()
    here.writer(0).put(rows(range(50)))
    gc.collect()
    eventually(lambda: tx.stats()["shuffle_pieces"] + rx.stats()["shuffle_pieces"] == 0)
    write(here, 0, rows([7]))
    assert [i for p in range(4) for i in ids_of(there.read(p))] == [7]


def test_batches_keep_to_their_limit(shuffle, device):
    rng = random.Random(1)
    texts = ["x" * (3000 if i < 40 else rng.randrange(9)) for i in range(3000)]
    table = pa.table([range(3000), texts], schema=SCHEMA)
    here, there = shuffle(partitions=2, keys=None, maps=2)
    for map_ in range(2):
        write(here, map_, on_device(table, device), splits=[3000])
    for handle in (here, there):
        batches = list(handle.read_batches(0, max_bytes=16384))
        assert all(len(barge.pack(b, device="cpu").data) <= 16384 for b in batches)
        assert len(batches) < 60
        assert_same(pa.concat_tables(map(host, batches)), pa.concat_tables([table, table]))
        assert [batch.num_rows for batch in handle.read_batches(1)] == [0]
    assert next(here.read_batches(0, max_bytes=1)).num_rows == 1


def test_drop_frees_everything_and_the_name(shuffle, tx, rx):
    here, there = shuffle(maps=2)
    write(here, 0, rows(range(50_000)))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(there.read, 0)
        here.drop()
        with pytest.raises(barge.DataLost, match="dropped"):
            waiting.result()
    eventually(lambda: tx.stats()["shuffle_bytes"] + rx.stats()["shuffle_bytes"] == 0)
    again = rx.shuffle(here.name, SCHEMA, partitions=1, maps=1)
    write(again, 0, rows([1]))
    for stale in (lambda: here.read(0), lambda: there.writer(0)):
        with pytest.raises(barge.DataLost, match="dropped"):
            stale()
    there.drop()
    table = again.read(0)
    again.drop()
    assert ids_of(table) == [1]


def test_the_time_to_live_ends_it_on_every_node(shuffle, tx, rx):
    here, _ = shuffle(ttl=0.3)
    eventually(lambda: tx.stats()["shuffles"] + rx.stats()["shuffles"] == 0)
    with pytest.raises(barge.DataLost, match="time to live"):
        here.read(0)


def test_many_threads_join_at_once_and_outlive_their_clients(cluster):
    def join(index):
        with cluster[index % 2].connect() as client:
            return client.shuffle("threads", SCHEMA, "id", partitions=8, maps=16)

    with ThreadPoolExecutor(24) as pool:
        reads = pool.map(lambda p: ids_of(join(p).read(p)), range(8))
        assert all(pool.map(lambda m: write(join(m), m, rows(range(m, 800, 16))), range(16)))
        assert sorted(itertools.chain(*reads)) == list(range(800))
    join(0).drop()
