"""barge.dask on worker processes and two daemons: what comes out, and what is refused."""

import datetime
import decimal
import warnings

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

import barge
import support
from barge.dask import _columns, _keys
from support import dask_cluster
from support.frames import assert_same_rows, cut, cycle, every_dtype, from_parts, parts_of


@pytest.fixture(scope="module")
def client():
    with dask_cluster.start(2) as client, dask.config.set({"dataframe.convert-string": False}):
        yield client


@pytest.fixture(scope="module", autouse=True)
def daemons(client):
    settings = {**support.SETTINGS, "host_memory": "64M"}
    with barge.dask.daemons(client, node=dask_cluster.two_nodes, **settings) as daemons:
        yield daemons


def assert_shuffled(parts, expected, keys):
    """Each row is there once, in order within its partition, and equal keys are together."""
    for part in parts:
        assert_frame_equal(part, expected.iloc[part["row"].to_numpy()], check_freq=False)
        assert part["row"].is_monotonic_increasing
    assert sorted(row for part in parts for row in part["row"]) == list(range(len(expected)))
    homes = {}
    for number, part in enumerate(parts):
        flat = part.reset_index(drop=all(key in part for key in keys))
        for values in zip(*(flat[key] for key in keys), strict=True):
            key = tuple(None if pd.isna(value) is True else value for value in values)
            assert homes.setdefault(key, number) == number, key


def test_rows_go_where_spark_puts_them_through_both_daemons(client, daemons):
    frame = pd.DataFrame({"row": range(5000), "id": np.arange(5000) % 700})
    before = dask_cluster.stats(daemons)
    shuffled = barge.dask.shuffle(dd.from_pandas(frame, 8), "id", npartitions=5)
    assert shuffled.npartitions == 5 and not shuffled.known_divisions
    parts = parts_of(client, shuffled)
    assert_shuffled(parts, frame, ["id"])
    for part, expected in zip(parts, barge.partition(pa.table(frame), "id", 5), strict=True):
        assert part["row"].tolist() == pa.table(expected)["row"].to_pylist()
    after = dask_cluster.stats(daemons)
    assert len(after) == 2
    assert any(after[n]["bytes_received_total"] > before[n]["bytes_received_total"] for n in after)


def test_every_dtype_survives_with_empty_partitions(client):
    frame = every_dtype()
    frame["lists"] = cycle([[1, None], None, []], pd.ArrowDtype(pa.list_(pa.int8())))
    frame["dicts"] = cycle([{"a": [1]}, [1, 2], [3, 4]])
    parts = parts_of(client, barge.dask.shuffle(cut(frame, 0, 17, 17, 40), "int8", 7))
    assert_shuffled(parts, frame, ["int8"])
    assert sum(part.empty for part in parts) >= 4


def test_every_dtype_is_a_key(client):
    frame = every_dtype()
    keys = [[label] for label in frame.columns[1:]] + [["str", "float64", "category", "Int64"]]
    inputs = [frame[["row", *key]] for key in keys]
    shuffles = [barge.dask.shuffle(cut(i, 31), k, 3) for i, k in zip(inputs, keys, strict=True)]
    results = dask.compute(*(shuffled.to_delayed() for shuffled in shuffles))
    for parts, expected, key in zip(results, inputs, keys, strict=True):
        assert_shuffled(parts, expected, key)


@pytest.mark.parametrize(
    "levels", [["str"], ["zoned"], ["category"], ["object"], ["Int16", "category", "time"]], ids=str
)
def test_indexes_survive_and_are_keys(client, levels):
    frame = every_dtype()[["row", "int8", *levels]].set_index(levels)
    source = cut(frame, 25)
    by_column, by_name, by_index, ignored = dask.compute(
        barge.dask.shuffle(source, "int8").to_delayed(),
        barge.dask.shuffle(source, levels[0]).to_delayed(),
        barge.dask.shuffle(source, on_index=True).to_delayed(),
        barge.dask.shuffle(source, levels[0], ignore_index=True).to_delayed(),
    )
    assert_shuffled(by_column, frame, ["int8"])
    assert_shuffled(by_name, frame, levels[:1])
    assert_shuffled(by_index, frame, levels)
    for part, indexed in zip(ignored, by_name, strict=True):
        assert_frame_equal(part, indexed.reset_index(drop=True))


def test_labels_need_not_be_unique_or_text(client):
    frame = pd.DataFrame(np.arange(40).reshape(10, 4), columns=[0, ("a", 1), "twice", "twice"])
    assert_frame_equal(barge.dask.shuffle(cut(frame, 4), ("a", 1)).compute().sort_index(), frame)


@pytest.mark.parametrize("dtype", ["str", "object"])
def test_unknown_categories_keep_their_values_and_meet(client, dtype):
    colours = [["red", "blue", None], ["blue", "green"]]
    parts = [
        pd.DataFrame({"colour": pd.Series(some, dtype=dtype).astype("category")})
        for some in colours
    ]
    source = from_parts(parts, dd.utils.clear_known_categories(parts[0].iloc[:0]))
    out = parts_of(client, barge.dask.shuffle(source, "colour", 8))
    assert all(part["colour"].dtype == "category" for part in out)
    found = [part["colour"].astype(object).fillna("none").tolist() for part in out]
    assert sorted(c for some in found for c in some) == ["blue", "blue", "green", "none", "red"]
    assert [some.count("blue") for some in found if "blue" in some] == [2]


def test_keys_meet_although_partitions_differ_in_their_dtypes(client):
    dtypes = ["int64", "float64", "Int8", "object", "category", "uint16[pyarrow]"]
    parts = [pd.DataFrame({"id": pd.Series(range(20)).astype(dtype)}) for dtype in dtypes]
    parts.append(pd.DataFrame({"id": [np.nan, 0.5]}))
    out = parts_of(client, barge.dask.shuffle(from_parts(parts), "id", 5))
    counts = [part["id"].astype("float64").value_counts(dropna=False) for part in out]
    assert sorted(pd.concat(counts)) == [1, 1] + [len(dtypes)] * 20


def test_equal_values_hash_alike_in_every_dtype():
    def hashes(values, dtype):
        forms = _keys.hashed_form(_columns.values_of(pd.Series(values, dtype=dtype)))
        table = {str(number): form for number, form in enumerate(forms)}
        return np.from_dlpack(barge.hash_rows(table, list(table))).tolist()

    exact = [decimal.Decimal(text) for text in ("-2", "0.5", "1e19")]
    day, noon = datetime.datetime(2024, 2, 29), datetime.time(12)
    arrow = pd.ArrowDtype
    for values, dtypes in [
        (exact, ["float64", "Float64", arrow(pa.decimal128(25, 1)), arrow(pa.decimal256(50, 9))]),
        ([-0.0, -(2.0**63), 3 * 2.0**62, 2.0**64, np.inf, None], ["float32", "float64"]),
        ([2**64 - 1, 3], ["uint64", "UInt64"]),
        ([True, False, None], ["boolean", "Int8"]),
        ([day, None], ["datetime64[s]", "datetime64[ns]", arrow(pa.timestamp("ms"))]),
        ([day.date(), None], [arrow(pa.date32()), arrow(pa.date64())]),
        ([noon, None], [arrow(pa.time32("s")), arrow(pa.time64("ns"))]),
        (["é", "", None], ["str", "string[python]", arrow(pa.large_string())]),
        ([None], ["float64", "str", arrow(pa.decimal128(5, 1))]),
    ]:
        expected = hashes(values, object)
        assert len(set(expected)) == len(values)
        for dtype in [*dtypes, "category"]:
            assert hashes(values, dtype) == expected, dtype


def test_a_frame_with_no_rows_keeps_its_dtypes(client):
    frame = every_dtype().iloc[:0]
    assert_frame_equal(barge.dask.shuffle(cut(frame, 0), "row", 3).compute(), frame)


def test_a_partition_larger_than_a_batch_is_whole_and_pins_nothing(client, daemons):
    def make(start, count=50_000):
        rows = np.arange(start, start + count)
        columns = {"id": 7, "text": "x" * 100, "kind": pd.Categorical([f"from {start}"] * count)}
        return pd.DataFrame(columns, rows)

    source = dd.from_map(make, [0, 50_000], meta=dd.utils.clear_known_categories(make(0, 0)))
    held = barge.dask.shuffle(source, "id", 2).persist()
    expected = pd.concat([make(0), make(50_000)]).astype({"kind": "category"})
    assert_frame_equal(held.compute(), expected)
    support.eventually(lambda: not any(s["leases"] for s in dask_cluster.stats(daemons).values()))


def test_results_work_with_the_rest_of_dask(client):
    frame = pd.DataFrame({"id": np.arange(90) % 9, "value": np.arange(90)})
    once = barge.dask.shuffle(dd.from_pandas(frame, 3).query("id > 0"), "id")
    twice = barge.dask.shuffle(once.assign(odd=once["value"] % 2), "odd", 1)
    expected = frame.query("id > 0")
    assert len(once) == 80
    assert sum(len(once.partitions[n].compute()) for n in range(3)) == 80
    assert twice.groupby("id")["value"].sum().sum().compute() == expected["value"].sum()
    assert twice["value"].to_dask_array().sum().compute() == expected["value"].sum()


def test_computations_that_overlap_and_are_fused_differently_are_freed(client, daemons):
    frame = pd.DataFrame({"id": np.arange(90) % 9, "value": np.arange(90)})
    once = barge.dask.shuffle(dd.from_pandas(frame, 3).query("id > 0"), "id")
    twice = barge.dask.shuffle(once.assign(odd=once["value"] % 2), "odd", 1)
    sums = [twice["value"].sum(), twice["value"].to_dask_array().sum()]
    for order in (sums, sums[::-1]):
        held = [client.compute(total) for total in order]
        assert client.gather(held) == [frame.query("id > 0")["value"].sum()] * 2
        for future in held:
            future.release()
        dask_cluster.await_freed(client, daemons)


def test_a_failed_computation_is_freed_though_another_fused_it_differently(client, daemons):
    def fail_last(part):
        if part["value"].max() == 89:
            raise ZeroDivisionError
        return part

    frame = pd.DataFrame({"id": np.arange(90) % 9, "value": np.arange(90)})
    failing = dd.from_pandas(frame, 3).map_partitions(fail_last, meta=frame.iloc[:0])
    once = barge.dask.shuffle(failing, "id")
    twice = barge.dask.shuffle(once.assign(odd=once["value"] % 2), "odd", 1)
    held = []
    for total in twice["value"].sum(), twice["value"].to_dask_array().sum():
        held.append(client.compute(total))
        assert isinstance(held[-1].exception(), ZeroDivisionError)
    for future in held:
        future.release()
    dask_cluster.await_freed(client, daemons)


def join_inputs():
    rng = np.random.default_rng(0)

    def side(rows, low, name):
        ids = pd.array(rng.integers(low, low + 12, rows), "Int64")
        ids[::9] = None
        tags = rng.choice(["a", "b"], rows)
        return pd.DataFrame({"id": ids, "tag": tags, name: rng.random(rows), "both": rows * 1.0})

    return side(50, 0, "x"), side(30, 6, "y")


@pytest.mark.parametrize("how", ["inner", "left", "right", "outer"])
def test_merge_equals_pandas(client, how):
    left, right = join_inputs()
    calls = [
        (left, right, {"on": "id", "indicator": True, "suffixes": ("_l", "_r")}),
        (left, right, {"on": ["id", "tag"]}),
        (left, right.rename(columns={"id": "key"}), {"left_on": "id", "right_on": "key"}),
        (left[["id", "x"]], right[["id", "y"]], {}),
        (left, right.iloc[:0], {"on": "id"}),
        (left, right.set_index("id"), {"left_on": "id", "right_index": True}),
        (left.set_index("id"), right.set_index("id"), {"left_index": True, "right_index": True}),
    ]
    lazy = [barge.dask.merge(cut(a, 0, 20), cut(b), how, **options) for a, b, options in calls]
    for actual, frame, (a, b, options) in zip(dask.compute(*lazy), lazy, calls, strict=True):
        assert list(frame.columns) == list(actual.columns)
        assert_same_rows(actual, a.merge(b, how, **options), "left_index" in options)


def test_a_semi_join_takes_a_pandas_frame(client):
    left, right = join_inputs()
    joined = barge.dask.merge(cut(left, 20), right, "leftsemi", on="id", npartitions=3)
    assert joined.npartitions == 3
    assert_same_rows(joined.compute(), left.merge(right[["id"]].drop_duplicates()))


def test_merge_brings_keys_to_a_common_type(client):
    numbers = pd.Series(range(-3, 61))
    texts, times = numbers.astype(str), pd.to_datetime(numbers, unit="s")
    decimals = numbers.map(decimal.Decimal)
    narrow, wide = (pd.ArrowDtype(pa.decimal128(*shape)) for shape in [(5, 1), (25, 3)])
    cases = [
        (numbers.astype("int32"), numbers, "int64"),
        (numbers.astype("Int8"), numbers, "Int64"),
        (numbers.astype("int16[pyarrow]"), numbers.astype("int32"), "int32[pyarrow]"),
        (numbers.astype("float32"), numbers.astype("float64"), "float64"),
        (numbers.astype("category"), numbers.astype("int8"), "int64"),
        (
            texts.astype("string[python]"),
            texts,
            "object" if texts.dtype == "O" else "string[python]",
        ),
        (texts.astype(object), texts, "object"),
        (texts.astype("category"), texts.astype(pd.CategoricalDtype([*texts, "x"])), "category"),
        (times.astype("datetime64[s]"), times.astype("datetime64[ns]"), "datetime64[ns]"),
        (
            times.astype("datetime64[ms]").dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
            times.astype("datetime64[us]").dt.tz_localize("UTC"),
            "datetime64[us, UTC]",
        ),
        (decimals.astype(narrow), decimals.astype(wide), wide),
        (decimals.astype(narrow), decimals, "object"),
    ]
    lazy = [
        barge.dask.merge(
            cut(pd.DataFrame({"id": ours, "x": numbers})),
            cut(pd.DataFrame({"id": theirs, "y": numbers})),
            on="id",
            npartitions=3,
        )
        for ours, theirs, _ in cases
    ]
    for joined, frame, (*_, common) in zip(dask.compute(*lazy), lazy, cases, strict=True):
        assert joined["id"].dtype == common and frame["id"].dtype == common
        assert sorted(joined["x"]) == list(numbers) and joined["x"].equals(joined["y"])


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("int64", "string"), ("datetime64[s]", "datetime64[s, UTC]")],
)
def test_keys_with_no_common_type_are_refused_up_front(ours, theirs):
    left, right = (cut(pd.DataFrame({"id": pd.Series([], dtype=d)})) for d in (ours, theirs))
    with pytest.raises(barge.WrongType) as error:
        barge.dask.merge(left, right, on="id")
    assert all(word in str(error.value) for word in ("'id'", ours, theirs))


def test_keys_with_no_exact_common_type_are_joined_as_pandas_joins_them(client):
    big = 2**60
    pairs = [
        ([big + 1, big + 2, 3], "int64", [3, 4], "float64"),
        ([big + 1, big + 2, 3], "int64", [3, big], "float64"),
        ([big + 1, 3, None], "Int64", [3, big, None], "Float64"),
        ([big + 1, 3, 5], "int64", [3, big + 1, 2**63], "uint64"),
        ([big + 1, 3, None], "int64[pyarrow]", [big + 1, big + 2, 3], "Int64"),
        ([1, 3, 5], "int32[pyarrow]", [1, 2, 3], "UInt8"),
        ([1, 3, 5], "Int64", [1, 2.5, 3], "float64[pyarrow]"),
        ([0.5, 3, 5], "Float64", [1, 0.5, 3], "float64[pyarrow]"),
        ([1, 0, 5], "int64", [True, True], "bool"),
        ([True, False], "boolean", [True, True], "bool[pyarrow]"),
    ]
    lazy, expected = [], []
    with warnings.catch_warnings(action="ignore"):
        for ours, our_dtype, theirs, their_dtype in pairs:
            left = pd.DataFrame({"id": pd.Series(ours, dtype=our_dtype), "x": range(len(ours))})
            right = pd.DataFrame({"id": pd.Series(theirs, dtype=their_dtype), "y": 0.5})
            expected.append(left.merge(right, "left", on="id"))
            lazy.append(barge.dask.merge(cut(left, 1), right, "left", on="id", npartitions=3))
    for actual, wanted in zip(dask.compute(*lazy), expected, strict=True):
        assert_frame_equal(actual.sort_values("x", ignore_index=True), wanted, check_exact=True)


def test_a_group_by_on_the_keys_needs_no_other_shuffle_but_dasks_join_does(client):
    def shuffles(frame):
        names = (type(each).__name__ for each in frame.optimize(fuse=False).expr.walk())
        return sum("P2P" in name for name in names)

    left = pd.DataFrame({"k": np.arange(80) % 40, "v": 1})
    right = pd.DataFrame({"k": range(40), "w": 1})
    lazy_left, lazy_right = dd.from_pandas(left, 4), dd.from_pandas(right, 4)
    shuffled = barge.dask.shuffle(lazy_left, "k")
    for grouped in (
        barge.dask.merge(lazy_left, lazy_right, on="k").groupby("k").v.sum(split_out=4),
        shuffled[shuffled.v > 0].assign(u=1).groupby("k").agg({"u": "sum"}, split_out=2).u,
        shuffled.groupby("k").v.apply(lambda group: group.sum(), meta=("v", "i8")),
    ):
        assert shuffles(grouped) == 0
        assert grouped.compute().sort_index().tolist() == [2] * 40
    # Dask would hash the other side its own way.
    joined = shuffled.merge(lazy_right, on="k", shuffle_method="tasks")
    assert_same_rows(joined.compute(), left.merge(right))
    # Rows that found no match have no `j`, wherever they lie.
    few = lazy_right[lazy_right.k < 3].rename(columns={"k": "j"})
    partly = barge.dask.merge(lazy_left, few, "left", left_on="k", right_on="j")
    sums = partly.groupby("j", dropna=False).v.sum(split_out=4, shuffle_method="tasks")
    assert sorted(sums.compute()) == [2, 2, 2, 74]


def test_steps_that_change_the_keys_of_a_call_are_followed_by_a_shuffle(client):
    def swapped(frame):
        frame = frame.copy()
        frame.columns = ["j", "k", "v"]
        return frame

    frame = pd.DataFrame({"k": np.arange(60) % 15, "j": np.arange(60) % 4, "v": 1})
    small = pd.DataFrame({"j": range(4), "k": [0, 1, 0, 1]})
    shuffled = barge.dask.shuffle(cut(frame, 20, 40), "k")
    steps = [
        lambda each: each.assign(k=each.k % 2).groupby("k"),
        lambda each: each.groupby(each.k % 2),
        lambda each: swapped(each).groupby("k"),
        lambda each: each.merge(small, on="j", suffixes=("_old", "")).groupby("k"),
    ]
    sums = [step(shuffled).v.sum(split_out=3, shuffle_method="tasks") for step in steps]
    for actual, step in zip(dask.compute(*sums), steps, strict=True):
        assert sorted(actual.items()) == sorted(step(frame).v.sum().items())
    twice = shuffled.partitions[[0, 1, 0]].groupby("k").v.sum(split_out=2, shuffle_method="tasks")
    assert twice.compute().index.is_unique
    more = shuffled.groupby("k").v.sum(split_out=5, shuffle_method="tasks")
    assert len(more.to_delayed()) == 5
    # The repartition does nothing, and goes only once the join has been planned.
    same = shuffled.repartition(npartitions=3).groupby("k").agg({"v": "sum"}, split_out=3)
    assert len(same.reset_index().merge(cut(frame, 20, 40), on="k").compute()) == len(frame)


def test_only_the_columns_that_are_used_travel(client):
    left, right = join_inputs()
    joined = barge.dask.merge(cut(left, 20), cut(right), on="id")[["both_y", "x"]]
    plan = joined.optimize(fuse=False).expr
    stored = [each.columns for each in plan.walk() if type(each).__name__ == "BargePut"]
    assert sorted(stored) == [["id", "both"], ["id", "x", "both"]]
    assert_same_rows(joined.compute(), left.merge(right, on="id")[["both_y", "x"]])


@pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning")
def test_a_short_label_finds_its_column_among_several_levels(client):
    frame = pd.DataFrame([[1, 2], [3, 4], [1, 6]], columns=[["row", "size"], ["", "mean"]])
    assert_frame_equal(barge.dask.shuffle(cut(frame, 1), "row").compute().sort_index(), frame)
    other = frame.rename(columns={"size": "cost"})
    joined = barge.dask.merge(cut(frame, 1), cut(other, 2), on="row")
    assert_same_rows(joined.compute(), frame.merge(other, on="row"))


def test_wrong_calls_are_named():
    frame = cut(pd.DataFrame({"id": [1], "x": [2]}))
    shuffle, merge = barge.dask.shuffle, barge.dask.merge
    for call, message in [
        (lambda: shuffle(frame, "di"), "'di' is neither a column"),
        (lambda: shuffle(frame), "either `on` or on_index"),
        (lambda: shuffle(frame, []), "one key at least"),
        (lambda: shuffle(frame, frame["id"]), "by label"),
        (lambda: shuffle(frame, "id", 0), "npartitions must lie between"),
        (lambda: shuffle(pd.DataFrame(), "id"), "expected a Dask DataFrame"),
        (lambda: merge(frame, frame, "cross"), "`how` is one of"),
        (lambda: merge(frame, frame, on="id", left_on="x"), "either `on`"),
        (lambda: merge(frame, frame, left_on="id"), "right side needs"),
        (lambda: merge(frame, frame, left_on=["id", "x"], right_on="x"), "2 keys and the right 1"),
        (lambda: merge(frame, frame, on="id", suffixes=(None, None)), "cannot merge"),
    ]:
        with pytest.raises(barge.InvalidInput, match=message):
            call()
    with pytest.raises(barge.DaemonUnavailable, match=r"within `with barge.dask.daemons"):
        shuffle(frame, "id").compute(scheduler="sync")


def describe_table(table):
    return table.device, pa.table(table)


@pytest.mark.parametrize("device", ["test:0", "cuda:0"])
def test_partitions_on_a_device_stay_there(client, daemons, device, request):
    if device == "cuda:0":
        request.getfixturevalue("gpu")
    table = pa.table({"id": np.arange(300) % 41, "text": [f"row {n}" for n in range(300)]})
    source = dd.from_map(
        lambda start, rows: barge.pack(table.slice(start, rows), device=device),
        [0, 0, 120],
        [0, 120, 180],
        meta=table.slice(0, 0).to_pandas(),
    )
    dask_cluster.await_freed(client, daemons)
    held = client.compute(barge.dask.shuffle(source, "id", 4).to_delayed())
    results = client.gather(client.map(describe_table, held))
    for (where, part), expected in zip(results, barge.partition(table, "id", 4), strict=True):
        assert where == device
        support.assert_same(part, expected)
    for row in dask_cluster.stats(daemons).values():
        assert row["shuffle_bytes"] > 0 and row["host_bytes_used"] == 0
