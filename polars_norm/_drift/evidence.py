"""What is asked of new values, and what the answers say about one baseline."""

from __future__ import annotations

from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_norm._drift import significance
from polars_norm._drift.baseline import Baseline
from polars_norm._math.operands import Array, keep

MAX_OUTSIDE = 0.05
"""The share outside the fitted range, beyond what the fit itself had there, that matters."""
_CLIP = 4.0
"""Where values are winsorized, in standard deviations, so that no outlier hides a wider bulk."""


class Limits(NamedTuple):
    """The changes that do not matter, and the level of each test."""

    max_shift: float = 0.25
    ratio_range: tuple[float, float] = (0.8, 1.25)
    max_missing: float = 0.1
    alpha: float = 0.001

    @property
    def z(self) -> float:
        return -NormalDist().inv_cdf(self.alpha / 2)


class Verdict(NamedTuple):
    shift: Array
    ratio: Array
    outside: Array
    drift: Array
    tested: Array


def blur(base: Baseline, precision: Array) -> Array:
    """Return how far rounding alone may move a value, in dtypes of this relative precision."""
    places = abs(base.anchor + np.array([base.mean, base.median, base.low, base.high]))
    level: Array = np.nan_to_num(np.fmin.reduce(places[:2], initial=np.nan))
    return np.where(level > 0, level, np.nan_to_num(np.fmax.reduce(places[2:]))) * precision


def questions(
    base: Baseline,
    x: pl.Expr,
    w: pl.Expr | None,
    fitted: Callable[[Array], pl.Expr],
    precision: Array,
    z: float,
) -> tuple[dict[str, pl.Expr], Callable[[Callable[[str], pl.Expr]], dict[str, pl.Expr]]]:
    """Return the columns to add, given the usable values' distances from the anchor.

    The function that comes with them looks these columns up by name, and returns the aggregates.
    """
    # A constant has a range, whether or not the method keeps one.
    low, high = (
        np.where(np.isnan(e) & (base.std == 0), base.mean, e) for e in (base.low, base.high)
    )
    slack = blur(base, precision)
    margins = (np.maximum(slack, abs(base.anchor + end) * precision) for end in (low, high))
    columns = {"x": x, "y": (x - fitted(np.nan_to_num(base.mean))) / fitted(base.unit)}
    if np.isfinite(low).any():
        least, most = np.nan_to_num(low - next(margins), nan=-np.inf), high + next(margins)
        columns["outside"] = (x < fitted(least)) | (x > fitted(most))
    if base.has_quantiles:
        columns["n"] = fitted(np.nan_to_num(base.n, nan=np.inf))
        away, reach = x - fitted(base.median), fitted(slack)
        columns |= {"below": away < -reach, "above": away > reach}
        if base.levels is None:
            columns["near"] = away.abs() < fitted(base.spread - 2 * slack)
            columns["far"] = away.abs() > fitted(base.spread + 2 * slack)
    if w is not None:
        columns["w"] = keep(x.is_not_null(), w)

    def aggregates(column: Callable[[str], pl.Expr]) -> dict[str, pl.Expr]:
        x, y = column("x"), column("y")

        def total(v: pl.Expr) -> pl.Expr:
            return v.sum() if w is None else (v * column("w")).sum()

        m = x.count() if w is None else column("w").sum()
        square = y * y
        fourth, clipped = square * square, square.clip(None, _CLIP**2)
        asked = {"m": m, "min": x.min(), "max": x.max(), "sum": total(y), "2": total(square)}
        asked |= {"3": total(square * y), "4": total(fourth), "8": total(fourth * fourth)}
        asked |= {"clipped": total(clipped), "clipped 2": total(clipped * clipped)}
        asked |= {name: total(column(name)) for name in columns if name not in ("x", "y", "n", "w")}
        if w is None:  # which keeps its digits far from the fitted mean
            asked["variance"] = y.var(ddof=0)
        return asked | (_quantiles(base, x, column("n").first(), z) if base.has_quantiles else {})

    return columns, aggregates


def _quantiles(base: Baseline, x: pl.Expr, n: pl.Expr, z: float) -> dict[str, pl.Expr]:
    """Return the median and the spread, with the distribution-free confidence limits of an IQR."""
    if base.levels is None:
        return {"median": x.median(), "spread": (x - x.median()).abs().median()}
    m, (first, last) = x.count().cast(pl.Float64), base.levels

    def limit(level: float, side: int) -> pl.Expr:
        place = (level + side * z * (level * (1 - level) * (1 / m + 1 / n)).sqrt()) * (m - 1)
        place = (place.ceil() if side > 0 else place.floor()).cast(pl.Int64, strict=False)
        # The extremes bound a quantile only if some values are all but sure to lie beyond it.
        sure = m.clip(None, n) * min(level, 1 - level) > z * z / 2
        place = keep(sure | place.is_between(0, m - 1), place.clip(0, x.count().cast(pl.Int64) - 1))
        return x.drop_nulls().sort().get(place, null_on_oob=True)

    low, high = x.quantile(first, "linear"), x.quantile(last, "linear")
    limits = {"least": limit(last, -1) - limit(first, 1), "most": limit(last, 1) - limit(first, -1)}
    return {"median": x.median(), "low": low, "spread": high - low} | limits


def judge(base: Baseline, new: Callable[[str], Array], slack: Array, limits: Limits) -> Verdict:
    """Compare the aggregates with the baseline. Drift needs both size and significance."""
    z, m, extent = limits.z, new("m"), new("max") - new("min")
    n = np.where(np.isnan(base.n), m, base.n)  # a converted scaler may not know
    mean, squares = new("sum") / m, new("2") / m
    variance = np.where(
        np.isnan(new("variance")), np.maximum(squares - mean**2, 0), new("variance")
    )
    std = np.where(extent > 0, np.sqrt(variance) * base.unit, 0.0)

    def moved(by: Array, spread: Array) -> Array:
        return np.asarray(abs(by) > limits.max_shift * spread + slack)

    def wider(spread: Array, than: Array) -> Array:
        return np.asarray(spread > limits.ratio_range[1] * than + 2 * slack)

    def narrower(spread: Array, than: Array) -> Array:
        return np.asarray(spread + 2 * slack < limits.ratio_range[0] * than)

    def most_of(count: str) -> Array:
        return significance.share_exceeds(new(count), m, 0.5, n, z)

    shifted = significance.mean_differs(mean, variance, m, n, z, limits.alpha)
    clipped, fourths = new("clipped") / m, new("4") / m
    grew = significance.exceeds(clipped - 1, new("clipped 2") / m - clipped**2, _CLIP**2, m, n, z)
    grew |= significance.two_values_moved(
        mean, variance, new("3") / m, fourths, extent / base.unit, m, n, z
    )
    # One outlier among the fitted values would pass for shrinkage, which quantiles see better.
    shrank = significance.variance_shrank(squares, fourths, new("8") / m, m, n, z) & ~(
        base.spread > 0
    )
    drift = (base.std > 0) & (
        (moved(mean * base.unit, base.std) & shifted)
        | (wider(std, base.std) & grew)
        | (narrower(std, base.std) & shrank)
    )

    spread = new("spread")
    drift |= moved(
        new("median") - base.median, np.where(np.isnan(base.spread), spread, base.spread)
    ) & (most_of("below") | most_of("above"))
    drift |= wider(spread, base.spread) & ((new("least") > base.spread) | most_of("far"))
    drift |= narrower(spread, base.spread) & ((new("most") < base.spread) | most_of("near"))

    outside, width = new("outside") / m, base.high - base.low
    escaped = significance.share_exceeds(new("outside"), m, base.beyond + 2 / (n + 1), n, z)
    large = (outside > base.beyond + MAX_OUTSIDE) | (base.std == 0)
    drift |= escaped & (large | (wider(extent, width) & (base.beyond == 0)))

    varied = np.fmax.reduce([base.std, base.spread, width * (base.kind != "reach")]) > 2 * slack
    drift |= varied & (extent == 0) & _is_stuck(base, new("min"), m, n, slack, limits)

    center, before, after = {
        "moments": (mean * base.unit, base.std, std),
        "quantiles": (new("median") - base.median, base.spread, spread),
        "range": (new("min") - base.low, width, extent)
        if base.levels is None
        else (new("low") - base.low, width, spread),
        "reach": (
            0 * m,
            width / 2,
            np.maximum(-base.anchor - new("min"), base.anchor + new("max")),
        ),
    }[base.kind]
    shift = center / np.where(before == 0, 1.0, before)
    ratio = np.where((before == 0) & (after == 0), 1.0, after / before)
    tested = np.isfinite(np.fmax.reduce([base.mean + base.std, base.median, base.spread, width]))
    return Verdict(shift, ratio, np.where(np.isnan(width), np.nan, outside), drift, tested)


def _is_stuck(
    base: Baseline, value: Array, m: Array, n: Array, slack: Array, limits: Limits
) -> Array:
    """Whether m equal values are too many for data that varied.

    They may be the usual value of sparse data. Cantelli's inequality then bounds the share of
    the others from below. Any other value is taken to be no more likely than not.
    """
    away = np.square((value - base.mean) / base.std)
    others = away / (1 + away)
    events = others * np.minimum(n, 1e12)
    usual = (abs(events - np.maximum(events.round(), 1)) < 1e-6) | (
        (base.anchor + value == 0) & (events > limits.z**2)
    )
    for place in (base.low, base.high, np.where(base.spread == 0, base.median, np.nan)):
        usual |= abs(value - place) <= slack
    unlike = significance.share_exceeds(m, m, 1 - others, n, limits.z)
    return np.where(usual, unlike, 0.5 ** (m - 1) < limits.alpha)
