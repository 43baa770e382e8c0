"""Dask's own calls under the shuffle method "barge". pandas on whole frames is the oracle."""

import re
import tomllib
import uuid
import warnings

import dask
import dask.bag
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import barge.dask
import support
from barge.dask import _versions
from support import dask_cluster, dask_queries, frames, tpch
from support.frames import assert_same_rows, cut, from_parts, parts_of
from support.programs import ROOT

WAYS = ["setting", "call"]


@pytest.fixture(scope="module")
def client():
    with dask_cluster.start(2) as client:
        yield client


@pytest.fixture(scope="module", autouse=True)
def daemons(client):
    with barge.dask.daemons(client, node=dask_cluster.two_nodes, **support.SETTINGS) as daemons:
        yield daemons


@pytest.fixture(autouse=True)
def setting():
    with dask.config.set({"dataframe.shuffle.method": "barge", "dataframe.convert-string": False}):
        yield


def steps(frame, kind):
    plan = frame.optimize(fuse=False).expr
    return [each for each in plan.walk() if kind in type(each).__name__]


def shuffle(way, frame, on):
    return frame.shuffle(on) if way == "setting" else barge.dask.shuffle(frame, on)


def merge(way, left, right, **options):
    if way == "call":
        return barge.dask.merge(left, right, **options)
    return left.merge(right, broadcast=False, **options)


def numbers(rows=200):
    rng = np.random.default_rng(0)
    return pd.DataFrame({"k": rng.integers(0, 30, rows), "v": rng.permutation(rows), "w": 0.5})


@pytest.mark.timeout(60 + 300 * tpch.TEST_SCALE)
@pytest.mark.parametrize("query", tpch.SQL)
def test_tpch_equals_duckdb(query):
    folder = tpch.tables()
    lazy = dask_queries.build(query, folder).optimize(fuse=False)
    assert steps(lazy, "BargePut") and not steps(lazy, "Shuffle") + steps(lazy, "P2P")
    tpch.assert_same(lazy.compute(), tpch.answer(query, folder))


def test_each_kind_of_shuffle_runs_on_barge():
    frame = numbers()
    lazy = dd.from_pandas(frame, 4)
    for call in (
        lambda each: each.sort_values("v"),
        lambda each: each.set_index("v").pipe(lambda x: x.sort_index() if each is frame else x),
    ):
        assert len(steps(call(lazy), "BargePut")) == 1
        assert_frame_equal(call(lazy).compute(), call(frame))
    for ours, expected in [
        (lazy.shuffle("k", npartitions=3), frame),
        (lazy.shuffle(lazy.k % 2), frame),
        (lazy.drop_duplicates("k", keep="last"), frame.drop_duplicates("k", keep="last")),
        (lazy.groupby("k").sum(split_out=3), frame.groupby("k").sum()),
        (lazy.groupby("k").median(), frame.groupby("k").median()),
        (lazy.k.shuffle(on_index=True).to_frame(), frame[["k"]]),
    ]:
        assert len(steps(ours, "BargePut")) == 1
        assert_frame_equal(ours.compute().sort_index(), expected.sort_index())


def test_columns_and_filters_go_before_the_shuffle_and_a_joins_index_stays_behind():
    frame = numbers()
    left, right = dd.from_pandas(frame, 4), dd.from_pandas(frame.add_prefix("r"), 3)
    joined = left.merge(right, left_on="v", right_on="rv")
    lazy = joined[joined.k > 20][["w", "rk"]]
    puts = steps(lazy, "BargePut")
    assert sorted(put.columns for put in puts) == [["rk", "rv"], ["v", "w"]]
    assert [len(steps(dd.dask_expr.new_collection(p), "Filter")) for p in puts].count(1) == 1
    assert not any(put.side.keeps_index for put in puts)
    assert_same_rows(lazy.compute(), frame[frame.k > 20].rename(columns={"k": "rk"})[["w", "rk"]])


def test_known_partitions_are_used_even_by_another_method():
    frame = numbers()
    left, right = dd.from_pandas(frame, 4), dd.from_pandas(frame[["k"]].drop_duplicates(), 4)
    assert len(steps(left.merge(right).groupby("k").v.sum(split_out=4), "BargePut")) == 2
    mixed = left.shuffle("k").merge(right, shuffle_method="tasks")
    assert len(steps(mixed, "BargePut")) == len(steps(mixed, "TaskShuffle")) == 1
    assert_same_rows(mixed.compute(), frame)


@pytest.mark.parametrize("how", ["inner", "left"])
@pytest.mark.parametrize("method", [None, "barge"])
def test_a_small_side_is_broadcast(how, method):
    frame, small = numbers(), pd.DataFrame({"k": range(10), "name": list("abcdefghij")})
    joined = dd.from_pandas(frame, 20).merge(dd.from_pandas(small, 2), how, shuffle_method=method)
    assert len(steps(joined, "BroadcastJoin")) == 1
    assert_same_rows(joined.compute(), frame.merge(small, how))


def test_a_side_of_one_partition_is_computed_once():
    small = cut(pd.DataFrame({"k": range(30), "tag": ""}))
    tagged = small.map_partitions(lambda part: part.assign(tag=uuid.uuid4().hex), meta=small._meta)
    assert dd.from_pandas(numbers(), 4).shuffle("k").merge(tagged).compute()["tag"].nunique() == 1


@pytest.mark.filterwarnings("ignore:Merging dataframes with merge column data type mismatches")
@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [
        ("datetime64[ms]", "datetime64[ns]", {}),
        ("timedelta64[ns]", "timedelta64[s]", {"how": "outer"}),
        ("datetime64[us]", "datetime64[s]", {"how": "left", "broadcast": True}),
        ("category", "int64", {"how": "left", "broadcast": True}),
        ("int64", "int64", {"broadcast": True}),
    ],
    ids=str,
)
def test_joins_meet_and_go_on_where_dasks_hash_would_lose_rows(ours, theirs, options):
    def cast(frame, dtype):
        keys = frame["k"].astype(re.sub(r"\[.*", "[s]", dtype))  # times are whole seconds
        return frame.assign(k=keys.astype(dtype))

    left = cast(numbers(), ours)
    right = cast(pd.DataFrame({"k": range(5, 35), "x": np.arange(30.0)}), theirs)
    joined = cut(left, 50, 100).merge(cut(right, 9), on="k", **options)
    expected = left.merge(right, options.get("how", "inner"), on="k")
    assert_same_rows(joined.compute()[["v", "x"]], expected[["v", "x"]])
    last = expected[["k"]].drop_duplicates().assign(y=1)
    again = joined.merge(cut(last, 5, 10), on="k", broadcast=False)
    sums = joined.groupby("k", observed=True).x.sum(split_out=2)
    assert dask.compute(again.y.sum(), sums.size) == (len(expected), len(last))


def test_a_small_side_of_a_semi_join_gives_its_rows_once():
    left = pd.DataFrame({"k": range(5, 35), "x": 0.5})
    joined = cut(left, 9).merge(dd.from_pandas(numbers(), 3), "leftsemi", on="k", broadcast=True)
    assert_same_rows(joined.compute(), left[left.k.isin(numbers().k)])


def test_rows_that_lie_elsewhere_than_dask_takes_it_are_shuffled_for_a_join():
    frame = numbers()
    lazy, other = dd.from_pandas(frame, 4), dd.from_pandas(frame[["v"]], 4)
    by_index = dd.from_pandas(frame.set_index("v"), 4)
    for left in (
        lazy.shuffle("v").optimize(fuse=False).partitions[[1, 0, 3, 2]],
        by_index[["k"]].merge(by_index[["w"]], on="v").reset_index(),
    ):
        assert_same_rows(left.merge(other, on="v").compute()[list(frame)], frame)


def test_every_dtype_goes_where_dask_puts_it(client):
    from dask.dataframe.dask_expr._shuffle import AssignPartitioningIndex

    from barge.dask import _hook, _pandas

    frame = frames.every_dtype().drop(columns=["object"])
    long = pd.DataFrame({"a": np.arange(-20_000, 20_000) * 3**30, "b": np.uint8(7), "c": "x"})
    cases = [(frame, [label]) for label in frame] + [(frame, list(frame)), (long, ["a", "b", "c"])]
    for rows, keys in cases:
        side = _hook._side_of(cut(rows).shuffle(keys).expr)
        for count in 1, 7, 128, 129, 200, 40_000:
            with warnings.catch_warnings(action="ignore"):  # about complex numbers
                theirs = AssignPartitioningIndex.operation(rows, keys, "p", count, rows, False)
                ours = _pandas._partition_ids(rows, side, count)
            # The oldest Dask wraps partition 128 of 129 around to -128.
            ids = theirs["p"].to_numpy()
            assert ours.tolist() == ids.view(f"u{ids.itemsize}").tolist(), keys
    assert_frame_equal(cut(frame, 0, 17).shuffle("row").compute().sort_index(), frame)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("how", ["left", "right", "outer"])
@pytest.mark.parametrize("labels", [["p"], []], ids=["some", "none"])
def test_an_index_joined_to_a_column_gives_pandas_index(way, how, labels):
    indexed = pd.DataFrame({"a": [1, 2, 3]}, pd.Index(["p", "x", "y"], dtype=object))
    column = pd.DataFrame({"k": pd.Series(labels, dtype=object), "b": 0.5})
    column.index += 7
    calls = [
        (indexed, column, {"left_index": True, "right_on": "k"}),
        (column, indexed, {"left_on": "k", "right_index": True}),
    ]
    lazy = [merge(way, cut(a, 1), cut(b, 1), how=how, npartitions=5, **on) for a, b, on in calls]
    for actual, (left, right, on) in zip(dask.compute(*lazy), calls, strict=True):
        expected = left.merge(right, how=how, **on).sort_values("k")
        actual = actual.sort_values("k")
        assert actual.index.astype(object).equals(expected.index.astype(object))
        assert actual["k"].tolist() == expected["k"].tolist()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", [frames.Lengths, frames.WritableLengths])
def test_a_subclass_attrs_and_an_arrays_own_state_survive(client, way, kind):
    survey = frames.Survey({"k": range(12), "length": kind(range(12), "furlong")})
    survey.surveyor, survey.attrs = "Mason", {"year": [1763]}
    parts = parts_of(client, shuffle(way, cut(survey, 5), "k"))
    for part in parts:
        assert type(part) is frames.Survey and part.surveyor == "Mason"
        assert part.attrs == {"year": [1763]}
        assert type(part["length"].array) is kind and part["length"].array.unit == "furlong"
        assert list(part["length"]) == list(part["k"])
    assert sum(map(len, parts)) == 12


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("dtype", [object, "string[python]", "string[pyarrow]"])
def test_keys_that_differ_after_a_nul_find_their_matches(way, dtype):
    keys = pd.Series([f"a\0{letter}" for letter in "bcdefghi"], dtype=dtype)
    left, right = pd.DataFrame({"k": keys, "x": range(8)}), pd.DataFrame({"k": keys, "y": range(8)})
    joined = merge(way, cut(left, 4), cut(right, *range(1, 8)), on="k").compute()
    assert sorted(joined["x"]) == list(range(8)) and joined["x"].equals(joined["y"])


def test_rows_keep_their_order_although_partitions_differ_in_their_dtypes():
    parts = [
        pd.DataFrame({"k": [1, 2], "v": np.array([n, n], dtype)})
        for n, dtype in enumerate(["float64", "int64", "float64", "int64"])
    ]
    assert from_parts(parts).shuffle("k", npartitions=1).compute()["v"].is_monotonic_increasing


def test_bags_still_group():
    groups = dask.bag.from_sequence(range(6), npartitions=2).groupby(lambda n: n % 2)
    assert {key: sorted(some) for key, some in groups.compute()} == {0: [0, 2, 4], 1: [1, 3, 5]}


def test_the_setting_with_no_daemon_says_what_to_do():
    with pytest.raises(barge.DaemonUnavailable, match=r"within `with barge.dask.daemons\(client\)"):
        dd.from_pandas(numbers(), 2).shuffle("k").compute(scheduler="threads")


def test_a_wrong_number_of_replicas_is_named():
    with dask.config.set({"barge.replicas": "two"}), pytest.raises(barge.InvalidInput) as error:
        dd.from_pandas(numbers(), 2).shuffle("k").compute()
    assert "barge.replicas must be 1 or more, not 'two'" in str(error.value)


@pytest.mark.parametrize(
    ("package", "version"),
    [(dask, "2025.4.0"), (dask, "2026.12.0"), (pd, "3.2.0rc1")],
    ids=["old dask", "new dask", "new pandas"],
)
def test_an_untested_version_is_refused(client, monkeypatch, package, version):
    monkeypatch.setattr(package, "__version__", version)
    message = (
        f"not tested with {package.__name__} {version}; run: pip install '{package.__name__}>="
    )
    with pytest.raises(barge.Unsupported, match=re.escape(message)):
        barge.dask.daemons(client)


def test_the_extra_and_the_oldest_environment_have_the_tested_versions():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extra = [re.sub(r"\[.*\]", "", line) for line in project["optional-dependencies"]["dask"]]
    oldest = (ROOT / "tests/python/engines/oldest-dask.txt").read_text().split()
    for package, (first, end) in _versions.TESTED.items():
        name = package.__name__
        assert f"{name}=={first}" in oldest
        assert f"{name.replace('distributed', 'dask')}>={first},<{end}" in extra
