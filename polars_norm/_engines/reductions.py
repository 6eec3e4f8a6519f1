"""A quick pass over columns without groups, with Polars' reductions of a Series.

These skip nulls, read every dtype and chunk in place, and plan no query.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias, cast

import numpy as np
import polars as pl

from polars_norm._engines.aggregates import WIDE, has_sound_moments, has_sound_range
from polars_norm._engines.blocks import sums
from polars_norm._engines.blocks.groups import Groups
from polars_norm._engines.blocks.table import IN_NUMPY
from polars_norm._engines.blocks.threads import CHUNK, in_threads
from polars_norm._engines.columns import Schema, get_columns
from polars_norm._math.exact import EXACT_INTEGERS, ONE_FLOAT, Exact
from polars_norm._math.operands import PIECE, Array
from polars_norm._methods import Estimator
from polars_norm._methods.statistics import (
    EXTREMES,
    LOCATIONS,
    MERGEABLE,
    MOMENTS,
    NATIVE,
    QUANTILES,
    Statistics,
    quantile_levels,
)

Numbers: TypeAlias = dict[str, float]
"""The statistics of one column, by name."""


def of_frame(
    frame: pl.DataFrame, chosen: Schema, method: Estimator, also: Sequence[str] = ()
) -> Statistics[Array] | None:
    """Return a row of statistics for each column, unless any is in doubt or blocks are quicker."""
    wanted = frozenset((*method._statistics, *also))
    sorts = not wanted <= MOMENTS | EXTREMES
    if len(chosen) > WIDE or not wanted <= NATIVE or (sorts and frame.height < PIECE // 8):
        return None
    columns, long = get_columns(frame, list(chosen)), frame.height > 8 * CHUNK
    whole = Groups.of([], frame.height) if long and wanted <= MERGEABLE else None

    def work(x: pl.Series) -> Numbers | None:
        return (whole and _summed(x, whole, wanted)) or _reduced(x, method, wanted)

    size = frame.height * len(columns)
    found = in_threads(work, columns, size // 8 if wanted == EXTREMES else size)  # less work each
    if len(rows := [row for row in found if row]) < len(found):
        return None
    cells = np.array([[row[name] for row in rows] for name in rows[0]])[:, :, None]
    return as_statistics(dict(zip(rows[0], cells, strict=True)))


def of_column(column: pl.Series, method: Estimator) -> Numbers | None:
    """Return the statistics that the method declares, unless any is in doubt."""
    wanted = frozenset(method._statistics)
    return _reduced(column, method, wanted) if wanted <= NATIVE else None


def as_statistics(found: Mapping[str, float | Array]) -> Statistics[Array]:
    """Return numbers, or arrays of them, that one Float64 holds well enough."""
    stats: Statistics[Array] = Statistics()
    zero = cast(Array, 0.0)
    vars(stats).update({k: Exact(zero, x) if k in LOCATIONS else x for k, x in found.items()})
    return stats


def _summed(x: pl.Series, whole: Groups, wanted: frozenset[str]) -> Numbers | None:
    """Polars reads a column again for each statistic. NumPy reads one that is an array once."""
    if x.dtype != pl.Float64 or x.n_chunks() > 1 or x.has_nulls():
        return None
    found = sums.quick(sums.Sample(x.to_numpy()[None], whole), wanted)
    return found if "min" not in found or has_sound_range(found["min"], found["max"]) else None


def _reduced(x: pl.Series, method: Estimator, wanted: frozenset[str]) -> Numbers | None:
    kind, options = type(x.dtype), vars(method)
    if kind not in IN_NUMPY or options.get("order", 0) > 4:
        return None
    limit = math.inf if kind is pl.Float64 or kind is pl.Float32 else EXACT_INTEGERS
    if wanted == EXTREMES:  # which skip NaN, and then `n` need only tell whether there are any
        found, sound = {"n": float(x.count())}, True
    else:
        x = x.cast(pl.Float64) if kind is pl.Float32 else x  # or the results would be rounded
        if not math.isfinite(mean := _number(x.mean())):
            x = x.filter((x > -math.inf) & (x < math.inf))  # to Polars, NaN is above infinity
            mean = _number(x.mean())
        if not abs(mean) < limit:
            return None
        found = {"n": float(x.count()), "mean": mean}
        sound = wanted.isdisjoint(MOMENTS) or _add_moments(x, options.get("order", 2), found)
        if not wanted.isdisjoint(QUANTILES):
            sound &= _add_quantiles(x, quantile_levels(options, wanted), "mad" in wanted, found)
    if sound and wanted.isdisjoint(EXTREMES):
        return found
    low, high = _number(x.min()), _number(x.max())
    if not abs(low) < limit:
        return None
    if not wanted.isdisjoint(EXTREMES):
        found |= {"min": low, "max": high}
    if low == high:
        return {name: low if name in LOCATIONS else 0.0 for name in found} | {"n": found["n"]}
    return found if sound and has_sound_range(low, high) else None


def _add_moments(x: pl.Series, order: int, found: Numbers) -> bool:
    """Add the spread and any higher moment, and return whether they are sound."""
    found["std"] = std = _number(x.std(0))
    if order > 2:
        found["moment"] = _number(x.skew() if order == 3 else x.kurtosis(fisher=False))
    return has_sound_moments(found["mean"], std) and (order <= 2 or 1e-60 < std < 1e60)


def _add_quantiles(x: pl.Series, levels: Numbers, mad: bool, found: Numbers) -> bool:
    """Add the quantiles and their spreads, and return whether they are sound."""
    found |= zip(levels, map(_number, x.quantile([*levels.values()], "linear")), strict=True)
    if "low" in found:
        found["iqr"] = found["high"] - found["low"]
    if mad:
        found["mad"] = _number((x - found["median"]).alias("x").abs().median())
    spread = found.get("mad", found.get("iqr", 0.0))
    return "median" not in found or abs(found["median"]) < min(ONE_FLOAT * spread, EXACT_INTEGERS)


def _number(x: object) -> float:
    """Return a reduction of numbers, with NaN for that of none."""
    return float(x) if isinstance(x, (float, int)) else math.nan
