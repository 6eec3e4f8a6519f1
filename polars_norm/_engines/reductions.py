"""A quick pass over columns without groups, with Polars' reductions of a Series.

These skip nulls, read every dtype and chunk in place, and plan no query.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import polars as pl

from polars_norm._engines.aggregates import WIDE, has_sound_moments, has_sound_range
from polars_norm._engines.blocks.table import IN_NUMPY
from polars_norm._engines.blocks.threads import CHUNK, in_threads
from polars_norm._engines.columns import Schema, get_columns
from polars_norm._math.exact import EXACT_INTEGERS, ONE_FLOAT, Exact
from polars_norm._math.operands import PIECE, Array, constant
from polars_norm._methods import Estimator
from polars_norm._methods.statistics import (
    EXTREMES,
    LOCATIONS,
    MOMENTS,
    NATIVE,
    Statistics,
    quantile_levels,
)


def of_frame(
    frame: pl.DataFrame, chosen: Schema, method: Estimator, also: Sequence[str] = ()
) -> Statistics[Array] | None:
    """Return a row of statistics for each column, unless any is in doubt or blocks are quicker."""
    wanted = frozenset((*method._statistics, *also))
    sorts = not wanted <= MOMENTS | EXTREMES
    if len(chosen) > WIDE or not wanted <= NATIVE or (sorts and frame.height < PIECE // 8):
        return None
    columns = get_columns(frame, list(chosen))
    if frame.height > 8 * CHUNK and not sorts and all(map(_is_array, columns)):
        return None  # NumPy takes all statistics in one read
    size = frame.height * len(columns)
    rows = in_threads(lambda column: _reduced(column, method, wanted), columns, size)
    if None in rows:
        return None
    cells = np.array([[*row.values()] for row in rows if row]).T[:, :, None]
    return as_statistics(dict(zip(rows[0] or (), cells, strict=True)))


def of_column(column: pl.Series, method: Estimator) -> dict[str, float] | None:
    """Return the statistics that the method declares, unless any is in doubt."""
    return _reduced(column, method, frozenset(method._statistics))


def as_statistics(found: Mapping[str, Any]) -> Statistics[Array]:
    """Return numbers, or arrays of them, that one Float64 holds well enough."""
    stats: Statistics[Array] = Statistics()
    fields, zero = vars(stats), constant(0.0, found["n"])
    for name, x in found.items():
        fields[name] = Exact(zero, x) if name in LOCATIONS else x
    return stats


def _is_array(column: pl.Series) -> bool:
    return column.dtype == pl.Float64 and column.n_chunks() == 1 and not column.has_nulls()


def _reduced(x: Any, method: Estimator, wanted: frozenset[str]) -> dict[str, float] | None:
    kind, options = type(x.dtype), vars(method)
    if kind not in IN_NUMPY or not wanted <= NATIVE or options.get("order", 0) > 4:
        return None
    if wanted == EXTREMES:  # which skip NaN, and then `n` need only tell whether there are any
        found, sound = {"n": float(x.count())}, True
    else:
        x = x.cast(pl.Float64) if kind is pl.Float32 else x  # or the results would be rounded
        if (mean := x.mean()) is not None and not math.isfinite(mean):
            x = x.filter((x > -math.inf) & (x < math.inf))  # to Polars, NaN is above infinity
            mean = x.mean()
        if mean is None or not abs(mean) < (math.inf if kind is pl.Float64 else EXACT_INTEGERS):
            return None
        found = {"n": float(x.count()), "mean": mean}
        sound = _add_moments(x, options, wanted, found) & _add_quantiles(x, options, wanted, found)
    if sound and wanted.isdisjoint(EXTREMES):
        return found
    low, high = x.min(), x.max()
    if low is None or not abs(low) < (EXACT_INTEGERS if type(low) is int else math.inf):
        return None
    if not wanted.isdisjoint(EXTREMES):
        found["min"], found["max"] = float(low), float(high)
    if low == high:
        return {k: float(low) if k in LOCATIONS else 0.0 for k in found} | {"n": found["n"]}
    return found if sound and has_sound_range(low, high) else None


def _add_moments(
    x: Any, options: Mapping[str, Any], wanted: frozenset[str], found: dict[str, float]
) -> bool:
    """Add those that are wanted, and return whether they are sound."""
    if wanted.isdisjoint(MOMENTS):
        return True
    found["std"] = std = x.std(0)
    if "moment" in wanted:
        found["moment"] = x.skew() if options["order"] == 3 else x.kurtosis(fisher=False)
        if not 1e-60 < std < 1e60:
            return False
    return bool(has_sound_moments(cast(Array, found["mean"]), std))


def _add_quantiles(
    x: Any, options: Mapping[str, Any], wanted: frozenset[str], found: dict[str, float]
) -> bool:
    levels = quantile_levels(options, wanted)
    if levels:
        found |= zip(levels, x.quantile([*levels.values()], "linear"), strict=True)
    if "iqr" in wanted:
        found["iqr"] = found["high"] - found["low"]
    if "mad" in wanted:
        found["mad"] = (x - found["median"]).alias("x").abs().median()
    spread = found.get("mad", found.get("iqr", 0.0))
    return "median" not in found or abs(found["median"]) < min(ONE_FLOAT * spread, EXACT_INTEGERS)
