"""Methods of the form `offset + ((x - origin) - center) / scale`."""

from __future__ import annotations

from functools import partial
from typing import Literal

import polars as pl

from polars_norm._methods import options
from polars_norm._methods.base import Columns, Method
from polars_norm._numerics import normal, np
from polars_norm._numerics.block import pool
from polars_norm._numerics.number import EXACT_INTEGERS, Number
from polars_norm._numerics.ops import (
    Record,
    Value,
    between,
    branch,
    clip,
    in_every_group,
    indicator,
    let,
    minus,
    plus,
    sqrt,
    times,
    where,
    zero_to_one,
)
from polars_norm._numerics.sample import Sample, WholeSample

_TINY = 1e-290
_ROUNDING = 2.0**-49


class Affine(Method):
    """A shift and a division. A subclass supplies only the statistics and the parameters."""

    needs = ("origin", "center", "scale", "offset")
    clip = False
    ends: tuple[tuple[float, float], ...] = ()
    """Pairs of a quotient that the extremes of the data give, and the exact result for it."""

    def constants(self, fit: Record) -> Record:
        p = super().constants(fit)
        center, scale = p["center"], p["scale"]
        p["plain"] = (p["origin"] == 0) & (abs(center) < EXACT_INTEGERS) & (scale > _TINY)
        # Polars divides by a scalar through its reciprocal. That overflows for a tiny one, unless
        # both sides are lifted, and it can make 49 / 49 miss 1.
        p["lift"] = 1.0 + indicator(scale <= _TINY) * 2.0**200
        if self.ends:
            (quotient, end), reach = self.ends[0], self.reach(fit)
            p["divides"] = (
                p["plain"] & (reach / scale == quotient) & (p["offset"] + quotient == end)
            )
            p["hits"] = in_every_group(p["divides"] & (reach * (1 / scale) == quotient))
        return p

    def reach(self, stats: Record) -> Value:
        """Return the distance from the centre to the extreme that `ends` speaks of."""
        raise NotImplementedError

    def forward(self, x: Number, p: Record) -> Value:
        quotient = branch(
            p["plain"],
            lambda: minus(x.value, p["center"]) / p["scale"],
            lambda: _exact_quotient(x, p),
        )
        if not self.ends:
            return plus(quotient, p["offset"])
        # Aggregates must not be computed twice, but otherwise `let` costs more than it saves.
        pin = partial(let, self._pinned) if p.get("aggregates") else self._pinned
        exact = p["hits" if isinstance(quotient, pl.Expr) else "divides"]
        return branch(
            exact, lambda: plus(quotient, p["offset"]), lambda: pin(quotient, p["offset"])
        )

    def suits_float32(self, p: Record, inverse: bool) -> bool:
        """Whether Float32 arithmetic with these numbers stays within Float32's accuracy rule."""
        center, scale = p["center"], p["scale"]
        if not (p["plain"] is True and 1e-30 < scale < 1e30 and abs(p["offset"]) <= 1):
            return False
        narrow = np.float32(scale)
        hits = (
            inverse
            or not self.ends
            or (p["hits"] and self.ends[0] == (1, 1) and narrow * (1 / narrow) == 1)
        )
        return bool(hits and (abs(center) <= 4 * scale or center == float(np.float32(center))))

    def inverse(self, y: Value, p: Record) -> Value:
        return plus(plus(minus(y, p["offset"]) * p["scale"], p["center"]), p["origin"])

    def _pinned(self, quotient: Value, offset: Value) -> Value:
        y = plus(quotient, offset)
        for near, end in self.ends:
            slack = abs(near) * _ROUNDING
            y = where(between(quotient, near - slack, near + slack), end, y)
        return y


def _exact_quotient(x: Number, p: Record) -> Value:
    distance = plus(minus(minus(x.value, p["origin"]), p["center"]), x.rest)
    return times(distance, p["lift"]) / times(p["scale"], p["lift"])


def _parameters(stats: Record, center: Value, spread: Value, epsilon: float = 0.0) -> Record:
    """Apply the rules for zero spread and rounding noise. A centre of None is not subtracted."""
    origin, center = (0.0, 0.0) if center is None else (stats["anchor"], center)
    scale = branch(
        stats["noise"] ^ True,
        lambda: zero_to_one(plus(spread, epsilon)),
        lambda: clip(abs(plus(origin, center)), 1.0),
    )
    return {"origin": origin, "center": center, "scale": scale, "offset": 0.0}


def corrected(stats: Record, ddof: int) -> Value:
    """Return the standard deviation with `ddof`, or 0 where there are too few values."""
    if ddof == 0:
        return stats["spread"]
    n = stats["n"]
    return where(n > ddof, stats["spread"] * sqrt(n / (n - ddof)), 0.0)


class ZScore(Affine):
    """Subtract the mean and divide by the standard deviation: `(x - mean) / std`.

    Parameters
    ----------
    *columns
        Names, lists of names or selectors. None given means every numeric column.
    ddof
        The variance divides by `n - ddof`. 0 is scikit-learn's choice, 1 is R's and pandas'.
    with_mean, with_std
        Whether to subtract the mean, and whether to divide.
    epsilon
        Added to the divisor, to match pipelines that add one. Zero spread needs none.
    weights
        The name of a column of frequency weights.

    Examples
    --------
    >>> params = pl.DataFrame({"x": [1, 3]}).norm.fit(pn.ZScore("x"))
    >>> params.select("column", "center", "scale").row(0)
    ('x', 2.0, 1.0)
    """

    name = "zscore"
    streams = averages = True
    ddof: int
    with_mean: bool
    with_std: bool
    epsilon: float

    def __init__(
        self,
        *columns: Columns,
        ddof: int = 0,
        with_mean: bool = True,
        with_std: bool = True,
        epsilon: float = 0.0,
        weights: str | None = None,
    ) -> None:
        super().__init__(
            columns,
            ddof=options.whole("ddof", ddof, 0),
            with_mean=options.flag("with_mean", with_mean),
            with_std=options.flag("with_std", with_std),
            epsilon=options.real("epsilon", epsilon, 0),
            weights=options.column("weights", weights),
        )

    def statistics(self, x: Sample) -> Record:
        return {"n": x.count(), "mean": x.mean(), "spread": x.std()}

    def parameters(self, stats: Record) -> Record:
        center = stats["mean"] if self.with_mean else None
        found = _parameters(stats, center, corrected(stats, self.ddof), self.epsilon)
        return found if self.with_std else found | {"scale": 1.0}

    def baseline(self, fit: Record) -> Record:
        return {"kind": "moments", "center": fit["mean"], "spread": fit["spread"]}

    def combine(self, parts: Record) -> Record:
        n, mean, spread = (np.nan_to_num(parts[name]) for name in ("n", "mean", "spread"))
        size = np.maximum(abs(mean), spread).max(axis=0)
        unit = np.exp2(np.frexp(size)[1] - 1.0)  # keeps the squares in range
        mean, variance = pool(n, mean / unit, np.square(spread / unit), axis=0)
        # A part without extremes is not flat, and then neither is the whole.
        low = np.where(n > 0, parts["min"], np.inf).min(axis=0)
        high = np.where(n > 0, parts["max"], -np.inf).max(axis=0)
        return {"mean": mean[0] * unit, "spread": sqrt(variance[0]) * unit, "min": low, "max": high}


class _ByExtremes(Affine):
    streams = True

    def statistics(self, x: Sample) -> Record:
        return {"n": x.count(), "min": x.min(), "max": x.max()}

    def combine(self, parts: Record) -> Record:
        return {"min": np.fmin.reduce(parts["min"]), "max": np.fmax.reduce(parts["max"])}


class MinMax(_ByExtremes):
    """Map the minimum to `a` and the maximum to `b`: `a + (b - a) * (x - min) / (max - min)`.

    Parameters
    ----------
    *columns
        Names, lists of names or selectors. None given means every numeric column.
    feature_range
        The pair `(a, b)`, with `a < b`.
    clip
        Whether to hold new values beyond the fitted range at `a` and `b`.
    epsilon
        Added to `max - min`, to match pipelines that add one. Zero spread needs none.

    Examples
    --------
    >>> params = pl.DataFrame({"x": [10, 20]}).norm.fit(pn.MinMax(feature_range=(-1, 1)))
    >>> pl.DataFrame({"x": [15, 30]}).norm.transform(params)["x"].to_list()
    [0.0, 3.0]
    """

    name = "minmax"
    feature_range: tuple[float, float]
    epsilon: float

    def __init__(
        self,
        *columns: Columns,
        feature_range: tuple[float, float] = (0, 1),
        clip: bool = False,
        epsilon: float = 0.0,
    ) -> None:
        super().__init__(
            columns,
            feature_range=options.interval("feature_range", feature_range),
            clip=options.flag("clip", clip),
            epsilon=options.real("epsilon", epsilon, 0),
        )
        a, b = self.feature_range
        vars(self)["ends"] = ((b - a, b),)

    def reach(self, stats: Record) -> Value:
        return minus(stats["max"], stats["min"])

    def parameters(self, stats: Record) -> Record:
        a, b = self.feature_range
        found = _parameters(stats, stats["min"], self.reach(stats), self.epsilon)
        return found | {"scale": found["scale"] / (b - a), "offset": a}

    def forward(self, x: Number, p: Record) -> Value:
        y = super().forward(x, p)
        return clip(y, *self.feature_range) if self.clip else y


class MaxAbs(_ByExtremes):
    """Divide by the largest magnitude: `x / max(|x|)`. Zeros and signs stay as they are.

    Parameters
    ----------
    *columns
        Names, lists of names or selectors. None given means every numeric column.

    Examples
    --------
    >>> pl.DataFrame({"x": [-8, 2]}).norm.fit(pn.MaxAbs())["scale"].item()
    8.0
    """

    name = "maxabs"
    ends = ((1.0, 1.0), (-1.0, -1.0))

    def __init__(self, *columns: Columns) -> None:
        super().__init__(columns)

    def reach(self, stats: Record) -> Value:
        return clip(
            abs(plus(stats["min"], stats["anchor"])), abs(plus(stats["max"], stats["anchor"]))
        )

    def parameters(self, stats: Record) -> Record:
        # A magnitude is never rounding noise, however flat the column is.
        return _parameters(stats | {"noise": False}, None, self.reach(stats))

    def baseline(self, fit: Record) -> Record:
        reach = self.reach(fit)
        ends = {"low": -reach, "high": reach, "beyond": 0.0}
        return {"kind": "reach", "anchor": 0.0, "center": 0.0, "spread": reach} | ends


class Robust(Affine):
    """Subtract the median and divide by a spread that outliers do not move.

    Parameters
    ----------
    *columns
        Names, lists of names or selectors. None given means every numeric column.
    quantile_range
        The two quantiles whose distance is the spread, as fractions. For `spread="iqr"` only.
    spread
        `"iqr"`, or `"mad"`: the median distance from the median.
    unit_variance
        Whether to rescale the spread so that normal data gets a variance of 1.

    Examples
    --------
    >>> params = pl.DataFrame({"x": [0, 1, 3, 10]}).norm.fit(pn.Robust())
    >>> params.select("center", "scale").row(0)
    (2.0, 4.0)
    """

    name = "robust"
    quantile_range: tuple[float, float]
    spread: Literal["iqr", "mad"]
    unit_variance: bool

    def __init__(
        self,
        *columns: Columns,
        quantile_range: tuple[float, float] = (0.25, 0.75),
        spread: Literal["iqr", "mad"] = "iqr",
        unit_variance: bool = False,
    ) -> None:
        super().__init__(
            columns,
            quantile_range=options.levels("quantile_range", quantile_range),
            spread=options.choice("spread", spread, "iqr", "mad"),
            unit_variance=options.flag("unit_variance", unit_variance),
        )
        if spread == "mad" and self.quantile_range != (0.25, 0.75):
            raise ValueError('`quantile_range` has no effect with `spread="mad"`; leave it out')
        if unit_variance and not 0 < self.quantile_range[0] < self.quantile_range[1] < 1:
            raise ValueError(
                f"`unit_variance` needs a `quantile_range` strictly inside (0, 1), got "
                f"{quantile_range!r}: a normal distribution has no finite range"
            )

    def pilot(self, x: WholeSample) -> Value:
        return x.middle()  # an outlier can make the minimum a poor anchor for the bulk

    def statistics(self, x: Sample) -> Record:
        if self.spread == "mad":
            return {"n": x.count(), "median": x.quantiles(0.5)[0], "spread": x.mad()}
        median, low, high = x.quantiles(0.5, *self.quantile_range)
        return {"n": x.count(), "median": median, "spread": high - low}

    def parameters(self, stats: Record) -> Record:
        found = _parameters(stats, stats["median"], stats["spread"])
        if not self.unit_variance:
            return found
        low, high = normal.quantile(np.array(self.quantile_range)).tolist()
        return found | {"scale": found["scale"] / (high if self.spread == "mad" else high - low)}

    def baseline(self, fit: Record) -> Record:
        found = {"center": fit["median"], "spread": fit["spread"]}
        return found | {"kind": self.spread, "levels": self.quantile_range}


class Given(Affine):
    """Parameters that were typed by hand, and so have no statistics."""

    name = "given"

    def __init__(self, *columns: Columns) -> None:
        super().__init__(columns)

    def statistics(self, x: Sample) -> Record:
        raise TypeError("parameters that were typed by hand cannot be fitted")

    def baseline(self, fit: Record) -> Record:
        found = {"center": fit["center"], "spread": fit["scale"], "anchor": fit["origin"]}
        return found | {"kind": "moments"}
