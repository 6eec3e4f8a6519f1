"""A quick pass with Polars' own streaming aggregates, which is checked like any other."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any, overload

import numpy as np
import polars as pl

from polars_norm._engines.blocks.groups import lie_in_runs
from polars_norm._engines.blocks.table import to_floats
from polars_norm._engines.blocks.threads import CHUNK
from polars_norm._engines.columns import Schema, col, frame_of, numbered_names
from polars_norm._engines.dtypes import is_wide
from polars_norm._math.exact import EXACT_INTEGERS, ONE_FLOAT, Exact
from polars_norm._math.operands import Array, constant
from polars_norm._methods import Estimator
from polars_norm._methods.statistics import EXTREMES, MERGEABLE, MOMENTS, Statistics

WIDE = 300
"""Beyond this many columns, planning expressions takes longer than NumPy's work."""
_AGGREGATES = {
    "n": pl.Expr.count,
    "mean": pl.Expr.mean,
    "std": lambda x: x.std(ddof=0),
    "min": pl.Expr.min,
    "max": pl.Expr.max,
}


def can_stream(method: Estimator, columns: int) -> bool:
    plain = method._weights is None and method._per == "column"
    return plain and MERGEABLE.issuperset(method._statistics) and columns <= WIDE


def are_scattered(frame: pl.DataFrame, by: Sequence[str]) -> bool:
    """Whether a long frame has a few interleaved groups, which Polars sums twice as fast."""
    keys = [frame[name] for name in by]
    if not by or frame.height <= CHUNK or lie_in_runs(keys):
        return False
    return numbered_names(key.slice(0, CHUNK // 8) for key in keys).n_unique() < 2000


def measure(
    data: pl.LazyFrame, by: Sequence[str], wanted: Sequence[tuple[Schema, Collection[str]]]
) -> tuple[pl.DataFrame, list[Statistics[Array]]] | None:
    """Return the groups and these statistics of these columns, unless any is in doubt."""
    asked, names = [pl.len()], []
    for chosen, statistics in wanted:
        names.append(["n"] + ["mean", "std"] * (not MOMENTS.isdisjoint(statistics)))
        names[-1] += ["min", "max"] * (not EXTREMES.isdisjoint(statistics))
        asked += [_AGGREGATES[s](col(name).cast(pl.Float64)) for s in names[-1] for name in chosen]
    keys = [col(name).alias(f"key {i}") for i, name in enumerate(by)]
    asked = [x.alias(str(i)) for i, x in enumerate(asked)]
    plan = data.group_by(keys).agg(asked) if by else data.select(asked)
    columns = plan.collect(engine="streaming").get_columns()
    rows, start, found = to_floats(columns[len(by) :]), 1, []
    for (chosen, _), statistics in zip(wanted, names, strict=True):
        stop = start + len(statistics) * len(chosen)
        fields = dict(zip(statistics, np.split(rows[start:stop], len(statistics)), strict=True))
        with np.errstate(all="ignore"):
            stats = _checked(fields, list(chosen.values()))
        if stats is None:
            return None
        stats.missing, start = rows[0] - stats.n, stop
        found.append(stats)
    return frame_of(map(pl.Series.alias, columns, by)), found


def _checked(fields: dict[str, Array], dtypes: Sequence[pl.DataType]) -> Statistics[Array] | None:
    n, stats = fields["n"], Statistics[Array]()
    low, high = (fields.get(end, fields.get("mean", n)) for end in ("min", "max"))
    flat = ((low == high) & ("min" in fields) | (n == 1)) & np.isfinite(fields.get("mean", low))
    flat &= np.array([[not dtype.is_decimal()] for dtype in dtypes])
    if "std" in fields:
        sound = has_sound_moments(fields["mean"], fields["std"])
    else:
        sound = has_sound_range(low, high)
    blurred = np.array([[is_wide(dtype)] for dtype in dtypes]) & (abs(low) >= EXACT_INTEGERS)
    if not ((sound | flat) & ~blurred | (n == 0)).all():
        return None
    zero = constant(0.0, n)
    stats.n, stats.min, stats.max = n, Exact(zero, low), Exact(zero, high)
    if "std" in fields:
        stats.mean = Exact(zero, np.where(flat, low, fields["mean"]))
        stats.std = np.where(flat, 0.0, fields["std"])
    return stats


@overload
def has_sound_moments(mean: float, std: float) -> bool: ...
@overload
def has_sound_moments(mean: Array, std: Array) -> Array: ...
def has_sound_moments(mean: Any, std: Any) -> Any:
    """Whether no offset or magnitude has cost digits. A t-statistic magnifies a mean's error."""
    return (std > abs(mean) / 4e3 + 1e-140) & (std < 1e140)


@overload
def has_sound_range(low: float, high: float) -> bool: ...
@overload
def has_sound_range(low: Array, high: Array) -> Array: ...
def has_sound_range(low: Any, high: Any) -> Any:
    return (high - low > abs(low) / ONE_FLOAT) & (high - low < math.inf)


def group_numbers(frame: pl.DataFrame, groups: pl.DataFrame) -> pl.Series:
    """Return the group of each row, given the keys that `measure` found."""
    rows, keys = numbered_names(frame[name] for name in groups.columns), numbered_names(groups)
    numbers = rows.lazy().join(
        keys.with_row_index().lazy(), keys.columns, "left", nulls_equal=True, maintain_order="left"
    )
    return numbers.select("index").collect().to_series()
