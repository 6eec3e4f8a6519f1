"""Whether new data differs from fitted data by more than chance would make it.

The new values `y` are in the fit's units: the fitted centre is 0 and the fitted spread 1. `n` is
the size of the fitted data and `m` that of the new. Little is known of the fitted distribution, so
the tests lean towards silence wherever heavy tails or ties could explain what is seen.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import polars as pl

from polars_norm._numerics import np
from polars_norm._numerics.ops import Record
from polars_norm._numerics.sample import ExprSample


class Verdict(NamedTuple):
    """The new centre and spread, and whether each differs significantly from the fitted one."""

    centre: Any
    spread: Any
    moved: Any
    stretched: Any
    handicap: Any = 1.0
    """How much larger the spread would be with as many values as were fitted."""


def aggregates(baseline: Record, y: ExprSample, n: pl.Expr, z: float) -> Record:
    """Return what `judge` needs to know of the new values."""
    x, m = y.values, y.count()
    if baseline["kind"] not in ("iqr", "mad"):
        cubes, fourths = (ExprSample(x.pow(k), y.weights).mean() for k in (3, 4))
        moments = {"mean": y.mean(), "std": y.std(), "cubes": cubes, "fourths": fourths}
        return moments | {"m": m, "min": y.min(), "max": y.max()} | _bulk(baseline, y)

    def at(x: pl.Expr, level: float, margin: float) -> pl.Expr:
        if not margin:
            return x.quantile(level, "linear")
        level_there = level + margin * z * (level * (1 - level) * (1 / m + 1 / n.first())).sqrt()
        place = level_there.clip(0, 1) * (m - 1)
        place = (place.ceil() if margin > 0 else place.floor()).cast(pl.Int64, strict=False)
        return x.drop_nulls().sort().get(place, null_on_oob=True)

    def spread(margin: float) -> pl.Expr:
        if baseline["kind"] == "mad":
            return at((x - x.median()).abs(), 0.5, 1.25 * margin)
        low, high = baseline["levels"]
        return at(x, high, margin) - at(x, low, -margin)

    sides = {"below": (x < 0).sum(), "above": (x > 0).sum(), "median": x.median()}
    return sides | {"m": m, "least": spread(-1), "spread": spread(0), "most": spread(1)}


def _bulk(baseline: Record, y: ExprSample) -> Record:
    """A range that was fitted between two quantiles is compared with the same two."""
    if "levels" not in baseline:
        return {}
    return dict(zip(("min", "max"), y.quantiles(*baseline["levels"]), strict=True))


def judge(baseline: Record, new: Record, n: Any, varied: Any, z: float) -> Verdict:
    """Test at `z` standard errors. `varied` says where the fitted spread is not zero."""
    m = new["m"]
    chance = 1 / m + 1 / n
    if baseline["kind"] in ("iqr", "mad"):
        moved = _exceeds(np.maximum(new["below"], new["above"]), m, 0.5, n, z)
        # Where the margins reach the ends of the sample, they bound nothing.
        stretched = ((new["least"] > varied) | (new["most"] < varied)) & (z * z * chance < 1 / 3)
        return Verdict(new["median"], new["spread"], moved, stretched)

    mean, variance = new["mean"], np.square(new["std"])
    third = new["cubes"] - 3 * mean * variance - mean**3
    fourth = new["fourths"] - 4 * mean * third - 6 * mean**2 * variance - mean**4
    flat = new["min"] == new["max"]
    skew2, kurtosis = np.where(flat, 0.0, (third**2 / variance**3, fourth / variance**2))
    if baseline["kind"] != "moments":
        centre, spread = new["min"], new["max"] - new["min"]
        if baseline["kind"] == "reach":
            centre, spread = 0 * centre, np.maximum(-new["min"], new["max"])
        escaped = _exceeds(new["outside"], m, baseline["beyond"] + 2 / (n + 1), n, z)
        # A range grows with the number of values, at a rate that the weight of the tails sets.
        growth = 0.07 * np.log(np.maximum(kurtosis, 1.8) - 0.8)
        most = (1.5 * growth + 2 * np.sqrt(chance)) * (np.log1p(n / m) + z * z / 2 + 2)
        shrunk = varied & ~flat & (np.log(spread) < -most)
        return Verdict(centre, spread, escaped, escaped | shrunk, np.maximum(n / m, 1) ** growth)

    larger = np.maximum(variance, varied)
    degrees = np.where(variance > varied, m + n - 2, n - 1)
    t2 = np.where(np.isfinite(n), degrees * np.expm1(z * z / np.maximum(degrees - 0.5, 0)), z * z)
    moved = mean**2 > t2 * larger * chance * (1 + 3 / m)  # a few values are not normal
    # A sample that happens to lack the rare large values has a small variance and looks light
    # in the tail, so a shrunken variance needs more proof, the more so if the data is skewed.
    doubt = np.maximum(kurtosis - 1, 2) * np.where(variance < 1, 2 + 4 * np.minimum(skew2, 4), 1)
    # A constant may be the usual value of data with k rare ones. Its shift tells k.
    rare = np.minimum(n, 1e12) * mean**2 / (1 + mean**2)
    plausible = (rare > 4) | (abs(rare - np.maximum(rare.round(), 1)) < 1e-6)
    doubt = np.where(flat & plausible, 1 / mean**2, doubt)
    stretched = np.square(1 - np.minimum(variance, varied) / larger) > z * z * doubt * chance
    return Verdict(mean, np.where(flat, 0.0, new["std"]), moved, stretched)


def _exceeds(count: Any, m: Any, share: Any, n: Any, z: float) -> Any:
    """Whether `count` of m is a larger share than `share` of n, by a likelihood-ratio test."""
    n, share = np.minimum(n, 1e12), np.minimum(share, 1.0)
    pooled = (count + share * n) / (m + n)

    def divergence(p: Any) -> Any:
        sides = (
            np.where(a > 0, a * np.log(a / b), 0.0) for a, b in ((p, pooled), (1 - p, 1 - pooled))
        )
        return sum(sides)

    return (count > share * m) & (2 * (m * divergence(count / m) + n * divergence(share)) > z * z)
