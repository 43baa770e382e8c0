"""`barge.dask.merge`: a hash join, with both sides brought to common key types."""

import warnings
from collections.abc import Hashable
from typing import Any, NamedTuple

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from dask.dataframe.utils import UNKNOWN_CATEGORIES, clear_known_categories, meta_nonempty
from pandas.api.types import is_object_dtype, is_string_dtype

from barge.dask._pandas import union_of
from barge.dask._shuffle import as_labels, collection, find_keys, meta_of
from barge.dask._side import Level, Side, cast_key, index_keys, key_dtype, stored_meta
from barge.errors import InvalidInput, WrongType

_KINDS = ("inner", "left", "right", "outer", "leftsemi")


def merge(
    left: Any,
    right: Any,
    how: str = "inner",
    on: Any = None,
    left_on: Any = None,
    right_on: Any = None,
    left_index: bool = False,
    right_index: bool = False,
    suffixes: tuple[str | None, str | None] = ("_x", "_y"),
    indicator: bool | str = False,
    npartitions: int | None = None,
) -> Any:
    """A lazy join with the arguments of `dask.dataframe.merge`. Either side may be a pandas frame.

    Keys of different types are cast to one that holds both, if there is one. Otherwise pandas joins
    them as they are, and `WrongType` is raised if it cannot.
    `npartitions` defaults to that of the side with more.
    """
    if how not in _KINDS:
        raise InvalidInput(f"`how` is one of {', '.join(_KINDS)}, not {how!r}")
    frames = [_as_dask(frame) for frame in (left, right)]
    metas = [meta_of(frame) for frame in frames]
    options = _key_options(metas, on, left_on, right_on, left_index, right_index)
    pairs = key_pairs(metas, options)
    sides = sides_by_values(metas, pairs, _casts(metas, pairs))
    join = Join(how, pairs, {**options, "suffixes": suffixes, "indicator": indicator})
    join.meta(*map(stored_meta, metas, sides))  # refuses wrong arguments now
    if npartitions is None:
        npartitions = max(frame.npartitions for frame in frames)
    inputs = [(frame.expr, side) for frame, side in zip(frames, sides, strict=True)]
    return collection(inputs, npartitions, _groups(how, metas, [side.keys for side in sides]), join)


def sides_by_values(
    metas: list[Any],
    pairs: list[tuple[Hashable, Hashable]],
    casts: list[dict[Hashable, tuple[Any, Any]]],
) -> list[Side]:
    """The sides of a join in which the keys that pandas takes as equal meet, in any dtypes."""
    # As in pandas, a join on columns alone drops the indexes.
    keeps_index = any(isinstance(key, Level) for pair in pairs for key in pair)
    rounded = [pair for pair in pairs if _is_compared_as_float(*map(key_dtype, metas, pair))]
    return [
        Side(tuple(p[n] for p in pairs), keeps_index, casts[n], tuple(p[n] for p in rounded))
        for n in range(2)
    ]


def _groups(how: str, metas: list[Any], keys: list[tuple[Hashable, ...]]) -> list[Any]:
    """The keys that place the result's rows: those that no row lacks, and that keep their names."""
    if keys[0] == keys[1]:
        return keys[:1]
    sides = {"inner": [0, 1], "left": [0], "leftsemi": [0], "right": [1], "outer": []}[how]
    return [keys[n] for n in sides if set(keys[n]).isdisjoint(metas[1 - n].columns)]


class Join(NamedTuple):
    """Joins one partition of each side."""

    how: str
    pairs: list[tuple[Hashable, Hashable]]
    options: dict[str, Any]

    def meta(self, *metas: Any) -> Any:
        try:
            with warnings.catch_warnings(action="ignore"):  # about made-up values
                sample = self._join(*map(meta_nonempty, metas))
        except (ValueError, TypeError) as error:
            raise InvalidInput(f"cannot merge: {error}") from error
        meta = sample.iloc[:0]
        # Categories that are unknown on one side leave their placeholder among the other's.
        unknown = [
            label
            for label, dtype in meta.dtypes.items()
            if isinstance(dtype, pd.CategoricalDtype) and not _is_known(dtype)
        ]
        return clear_known_categories(meta, unknown, index=False) if unknown else meta

    def needs(self, label: Hashable, wanted: set[Hashable]) -> bool:
        """A column gets its suffix only if both sides have it, and so does one named as a key."""
        suffixed = (f"{label}{suffix}" for suffix in self.options["suffixes"] if suffix)
        is_key = any(label in pair for pair in self.pairs)
        return is_key or label in wanted or not wanted.isdisjoint(suffixed)

    def run(self, frames: list[Any], has_rows: list[bool], meta: Any) -> Any:
        joined = self._join(*frames)
        # With no rows to go by, pandas may choose other dtypes and another order of columns.
        if len(joined) == 0:
            return meta.copy()
        on_index = [self.options.get("left_index"), self.options.get("right_index")]
        if self.how != "leftsemi" and bool(on_index[0]) != bool(on_index[1]):
            by_column = 1 if on_index[0] else 0
            if has_rows[by_column] and len(frames[by_column]) == 0:
                joined.index = _unmatched_index(frames[by_column].index, len(joined))
        return joined

    def _join(self, left: Any, right: Any) -> Any:
        for ours, theirs in self.pairs:
            if union := union_of([key_dtype(left, ours), key_dtype(right, theirs)]):
                left, right = cast_key(left, ours, union), cast_key(right, theirs, union)
        if self.how == "leftsemi" and isinstance(left, pd.DataFrame):
            return self._semi_join(left, right)
        return left.merge(right, how=self.how, **self.options)

    def _semi_join(self, left: Any, right: Any) -> Any:
        ours, theirs = zip(*self.pairs, strict=True)
        wanted = _key_frame(right, theirs).drop_duplicates()
        marked = _key_frame(left, ours).merge(wanted, how="left", indicator=True)
        return left[(marked["_merge"] == "both").to_numpy()]


def _unmatched_index(empty: Any, rows: int) -> Any:
    """An index joined to a column takes the index of the column's side, with gaps where that has
    no row. But if it has no rows at all, as one partition may not, pandas takes the other's."""
    if empty.nlevels > 1:
        return type(empty).from_arrays([[None] * rows] * empty.nlevels, names=empty.names)
    gaps = empty.to_series().reset_index(drop=True).reindex(range(rows))
    return pd.Index(gaps, dtype=gaps.dtype).rename(None)


def _key_frame(frame: Any, keys: tuple[Hashable, ...]) -> Any:
    plain = frame.reset_index(drop=True)
    return pd.DataFrame(
        {
            f"key{n}": frame.index.get_level_values(key.position)
            if isinstance(key, Level)
            else plain[key]
            for n, key in enumerate(keys)
        }
    )


def _as_dask(frame: Any) -> Any:
    if isinstance(frame, pd.DataFrame | pd.Series):
        frame = dd.from_pandas(frame, npartitions=1, sort=False)
    return frame.to_frame() if isinstance(frame, dd.Series) else frame


def _key_options(
    metas: list[Any], on: Any, left_on: Any, right_on: Any, left_index: bool, right_index: bool
) -> dict[str, Any]:
    has_own_keys = left_on is not None or right_on is not None or left_index or right_index
    if on is not None and has_own_keys:
        raise InvalidInput("give either `on`, or the keys of each side")
    if on is None and not has_own_keys:
        on = [label for label in metas[0].columns if label in metas[1].columns]
        if not on:
            return {"left_index": True, "right_index": True}
    if on is not None:
        return {"on": as_labels(metas[0], on)}
    return {
        "left_on": None if left_on is None else as_labels(metas[0], left_on),
        "right_on": None if right_on is None else as_labels(metas[1], right_on),
        "left_index": left_index,
        "right_index": right_index,
    }


def key_pairs(metas: list[Any], options: dict[str, Any]) -> list[tuple[Hashable, Hashable]]:
    """Each key of the left side, with the one that it is joined to."""
    left, right = _keys(metas[0], "left", options), _keys(metas[1], "right", options)
    if len(left) != len(right):
        raise InvalidInput(f"the left side has {len(left)} keys and the right {len(right)}")
    return list(zip(left, right, strict=True))


def _keys(meta: Any, side: str, options: dict[str, Any]) -> tuple[Hashable, ...]:
    labels = options.get("on", options.get(f"{side}_on"))
    if bool(options.get(f"{side}_index")) == (labels is not None):
        raise InvalidInput(f"the {side} side needs either `{side}_on` or {side}_index=True")
    return index_keys(meta) if labels is None else find_keys(meta, labels)


def _casts(
    metas: list[Any], pairs: list[tuple[Hashable, Hashable]]
) -> list[dict[Hashable, tuple[Any, Any]]]:
    casts: list[dict[Hashable, tuple[Any, Any]]] = [{}, {}]
    for pair in pairs:
        dtypes = [key_dtype(meta, key) for meta, key in zip(metas, pair, strict=True)]
        try:
            common = _common_dtype(*dtypes)
        except TypeError:
            if _is_joined_by_pandas(metas, pair):
                continue
            names = ["the index" if isinstance(key, Level) else repr(key) for key in pair]
            raise WrongType(
                f"cannot join {names[0]}, which is {dtypes[0]}, to {names[1]}, which is "
                f"{dtypes[1]}: no type holds the values of both; cast one of them"
            ) from None
        for own, key, dtype in zip(casts, pair, dtypes, strict=True):
            if common is not None and dtype != common:
                own[key] = dtype, common
    return casts


def _is_joined_by_pandas(metas: list[Any], pair: tuple[Hashable, Hashable]) -> bool:
    if not all(isinstance(meta, pd.DataFrame) for meta in metas):
        return _is_compared_as_float(*map(key_dtype, metas, pair))
    left, right = (_key_frame(meta_nonempty(m), (key,)) for m, key in zip(metas, pair, strict=True))
    try:
        with warnings.catch_warnings(action="ignore"):
            left.merge(right)
    except (ValueError, TypeError, NotImplementedError):
        return False
    return True


def _is_compared_as_float(left: Any, right: Any) -> bool:
    """Whether pandas may round both keys, so that 2**60 + 1 meets 2.0**60."""
    kinds = [values_dtype(dtype).kind for dtype in (left, right)]
    is_numeric = all(kind in "biufO" for kind in kinds)
    has_both_signs = set(kinds) == {"i", "u"}
    return is_numeric and (kinds.count("f") == 1 or has_both_signs)


def values_dtype(dtype: Any) -> Any:
    return dtype.categories.dtype if dtype.name == "category" else dtype


def _common_dtype(left: Any, right: Any) -> Any:
    """None to leave both as they are: objects and categories are matched by value.

    Raises TypeError if no type holds every value of both.
    """
    dtypes = left, right
    if any(dtype.name == "category" for dtype in dtypes):
        _check_categories(left, right)
        return None
    if left == right:
        return None
    if any(is_object_dtype(dtype) for dtype in dtypes):
        return object if any(isinstance(dtype, pd.ArrowDtype) for dtype in dtypes) else None
    if all(getattr(dtype, "tz", None) for dtype in dtypes):
        naive = _common_dtype(left.base, right.base) or left.base
        zone = left.tz if left.tz == right.tz else "UTC"
        return pd.Series([], dtype=naive).dt.tz_localize(zone).dtype
    common = _promote(left, right)
    is_rounded = common.kind == "f" and any(dtype.kind != "f" for dtype in dtypes)
    if is_object_dtype(common) or is_rounded:
        raise TypeError
    return common


def _promote(left: Any, right: Any) -> Any:
    dtypes = left, right
    for text, other in (dtypes, dtypes[::-1]):
        if isinstance(text, pd.StringDtype) and is_string_dtype(other):
            return text if getattr(other, "na_value", None) is not pd.NA else other
    if all(isinstance(dtype, pd.ArrowDtype) for dtype in dtypes):
        kinds = [dtype.pyarrow_dtype for dtype in dtypes]
        if not all(map(pa.types.is_integer, kinds)):
            schemas = [pa.schema({"key": kind}) for kind in kinds]
            return pd.ArrowDtype(pa.unify_schemas(schemas, promote_options="permissive")[0].type)
    return pd.concat([pd.Series([], dtype=dtype) for dtype in dtypes]).dtype


def _check_categories(*dtypes: Any) -> None:
    """Raises TypeError if the categories are known, and could never match the other side."""
    categoricals = [dtype for dtype in dtypes if dtype.name == "category"]
    if all(isinstance(dtype, pd.CategoricalDtype) and _is_known(dtype) for dtype in categoricals):
        _common_dtype(*map(values_dtype, dtypes))


def _is_known(dtype: Any) -> bool:
    return len(dtype.categories) > 0 and UNKNOWN_CATEGORIES not in dtype.categories
