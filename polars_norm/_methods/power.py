"""Power transforms.

A standardized power transform does not depend on the point that it is measured from. Measuring
from the middle of the data, the `origin`, keeps years to the power of 70 within range.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import ClassVar, cast

import numpy as np

from polars_norm._extras import extra
from polars_norm._math.exact import Exact, cut
from polars_norm._math.operands import (
    Array,
    V,
    branch,
    exp,
    expm1,
    in_pieces,
    let,
    log,
    log1p,
    minus,
    plus,
    surely,
    times,
    where,
)
from polars_norm._math.power import LARGEST_LOG, best_power, box_cox, log_of_box_cox
from polars_norm._methods import options
from polars_norm._methods.base import Columns, Method, Parameters
from polars_norm._methods.statistics import Statistics


class Power(Method):
    _statistics = ("min", "max", "values")
    _stored = ("lambda", "origin", "origin_rest", "center", "scale")
    _shift: ClassVar[float]
    """What is added to a magnitude before it is raised to the power."""
    standardize: bool

    def __init__(self, *columns: Columns, standardize: bool = True) -> None:
        super().__init__(*columns, standardize=options.flag("standardize", standardize))

    def _parameters(self, stats: Statistics[V]) -> Parameters[V]:
        cells = stats.values
        noise = np.broadcast_to(
            np.asarray(np.nan if stats.noise is None else stats.noise), cells.shape
        )
        found = [
            self._solve(x, size, stats.float32) if x.anchor.size else {}
            for x, size in zip(cells.flat, noise.flat, strict=True)
        ]
        columns = {name: [p.get(name, math.nan) for p in found] for name in self._stored}
        return cast(Parameters[V], {k: np.reshape(x, cells.shape) for k, x in columns.items()})

    def _prepared(self, p: Parameters[V]) -> Parameters[V]:
        # A difference of logarithms is good to about 1e-13, which narrow data would notice.
        return p | {"broad": (p["scale"] > 1e-2) & (abs(p["lambda"]) < 100)}

    def _forward(self, x: Exact[V], p: Parameters[V]) -> V:
        return minus(self._curve(x, p), p["center"]) / p["scale"]

    @abstractmethod
    def _curve(self, x: Exact[V], p: Parameters[V]) -> V:
        """Return the transform before it is standardized."""

    def _log(self, magnitude: V) -> V:
        return log1p(magnitude) if self._shift else log(magnitude)

    def _logs(self, x: Exact[V], sign: V | float, p: Parameters[V]) -> V:
        """Return log((shift + |x|) / (shift + origin)), for x on the side of 0 that `sign` says."""

        def far() -> V:
            return minus(self._log(abs(x.value) if self._shift else x.value), p["log_origin"])

        def near() -> V:
            distance = plus(minus(times(x.value, sign), p["origin"]), times(x.distance, sign))
            excess = minus(distance, p["origin_rest"]) / (self._shift + p["origin"])
            return let(lambda e, far: where(abs(e) < 0.5, log1p(e), far), excess, far())

        return branch(p["broad"], far, near)

    def _solve(self, x: Exact[Array], noise: float, float32: bool) -> dict[str, float]:
        """Return the parameters of one column and group."""
        least, most = float(x.value.min()), float(x.value.max())
        constant = least == most and np.ptp(x.distance) == 0
        if constant or noise > 0:
            return self._fit(x, 1.0, least, 0.0, 1.0 if constant else max(1.0, noise * 2.0**-20))
        power, origin, spread = self._search(x, least, most, float32)
        best = self._fit(x, power, origin, spread)
        if self._blur(best, least, most, float32) <= 0:
            return best

        def blur(power: float) -> float:
            return self._blur(self._fit(x, power, origin, spread), least, most, float32)

        # The likelihood has one peak, so the best λ that comes back is the nearest one.
        safe = min((1.0, 0.0, 2.0), key=blur)
        if blur(safe) < 0:
            brentq = extra("scipy.optimize", "scipy").brentq
            safe = brentq(blur, *sorted((safe, power)), rtol=1e-12, maxiter=500)
        return self._fit(x, safe, origin, spread)

    def _blur(self, fit: dict[str, float], least: float, most: float, float32: bool) -> float:
        """Return the log of what rounding a result costs `inverse`, as a share of what it may.

        That is worst at an end of the data, where the curve can be nearly flat.
        """
        ends, origin = np.array([least, most]), fit["origin"]
        sides = np.where(origin < 0 or (origin == 0) & (ends < 0), -1.0, 1.0)
        powers = np.where(sides < 0, 2 - fit["lambda"], fit["lambda"])
        logs = self._log(abs(ends)) - self._log(np.abs(origin))
        size = abs(box_cox(logs, powers)) + abs(fit["center"])
        narrowness = np.maximum(
            (self._shift + abs(ends)) / max(most - least, np.spacing(abs(most))), 1
        )
        share = 2.0**-23 / 1e-3 if float32 else 2.0**-50 / 1e-6
        worst = np.max(np.log(size * narrowness * share) - powers * logs)
        return float(np.nan_to_num(worst, nan=LARGEST_LOG).clip(-LARGEST_LOG, LARGEST_LOG))

    def _fit(
        self, x: Exact[Array], power: float, origin: float, spread: float, divisor: float = 0.0
    ) -> dict[str, float]:
        """Return the parameters for one λ. Flat data has a `divisor`, in its own units."""
        fit = {"lambda": power, "origin_rest": 0.0, "center": 0.0, "scale": 1.0}
        if not self.standardize:
            return fit | {"origin": 1 - self._shift}
        fit["origin"] = origin
        if np.ndim(x.distance):  # large integers can all lie to one side of the nearest Float64
            ahead = (x.value - origin) + x.distance
            fit["origin_rest"] = np.clip(0.0, ahead.min(), ahead.max())
        prepared = self._prepared({k: np.array([v]) for k, v in (fit | {"scale": spread}).items()})
        p = {name: value.item() for name, value in prepared.items()}
        y = in_pieces(lambda rows: self._curve(cut(x, lambda a: a[rows]), p), x.value.shape)
        if divisor:
            return fit | {"center": y.min(), "scale": divisor / (self._shift + abs(origin))}
        center, unit = y.mean(), max(y.max(), -y.min())
        y -= center
        y /= unit  # or the squares could leave Float64
        return fit | {"center": center, "scale": unit * math.sqrt(np.einsum("i,i", y, y) / y.size)}

    def _search(
        self, x: Exact[Array], least: float, most: float, float32: bool
    ) -> tuple[float, float, float]:
        """Return λ, the origin, and roughly the spread of the logarithms."""
        # Only the unstandardized curve has to fit the dtype of the result.
        limit = 80.0 if float32 and not self.standardize else LARGEST_LOG
        if least < 0 < most:
            logs, positive = np.log1p(abs(x.value)), x.value >= 0
            low, high = 2 - limit / math.log1p(-least), limit / math.log1p(most)
            return best_power(logs[positive], logs[~positive], low, high), 0.0, 1.0
        sign = -1.0 if least < 0 else 1.0
        first = abs(least) / 2 + abs(most) / 2
        log_first, *ends = self._log(np.abs([first, least, most])).tolist()
        broad = most - least > (self._shift + first) / 2
        p = {"origin": first, "origin_rest": 0.0, "log_origin": log_first, "broad": broad}
        logs = in_pieces(lambda rows: self._logs(cut(x, lambda a: a[rows]), sign, p), x.value.shape)
        middle = logs.mean()
        logs -= middle
        ends = [] if self.standardize else ends
        power = best_power(
            logs,
            logs[:0],
            max((limit / end for end in ends if end < 0), default=-math.inf),
            min((limit / end for end in ends if end > 0), default=math.inf),
        )
        origin = sign * float((np.expm1 if self._shift else np.exp)(log_first + middle))
        spread = math.sqrt(np.einsum("i,i", logs, logs) / logs.size)
        return (power if sign > 0 else 2 - power), min(max(origin, least), most), spread


class BoxCox(Power):
    """Make positive data more nearly normal: `(x**λ - 1) / λ`, with λ by maximum likelihood.

    Fitting needs the `scipy` extra. A value of 0 or less is an error: use `YeoJohnson` there.

    Parameters
    ----------
    *columns
        Names, lists of names or selectors. None given means every numeric column.
    standardize
        Whether to give the result mean 0 and standard deviation 1.

    Examples
    --------
    >>> params = pl.DataFrame({"x": [1, 10, 100, 1000]}).norm.fit(pn.BoxCox())
    >>> abs(params["lambda"].item()) < 1e-9  # the logarithm
    True
    """

    name = "box_cox"
    _shift = 0.0
    _refusal = (
        "column `{}` has a value of 0 or less, and Box-Cox needs positive data; "
        "use Yeo-Johnson (`yeo_johnson`), which takes any sign"
    )

    def _refuses(self, x: V) -> V:
        return x <= 0

    def _prepared(self, p: Parameters[V]) -> Parameters[V]:
        return super()._prepared(p) | {"log_origin": log(p["origin"])}

    def _curve(self, x: Exact[V], p: Parameters[V]) -> V:
        return box_cox(self._logs(x, 1.0, p), p["lambda"])

    def _inverse(self, y: V, p: Parameters[V]) -> V:
        logs = log_of_box_cox(plus(y * p["scale"], p["center"]), p["lambda"])
        return exp(plus(logs, p["log_origin"]))


class YeoJohnson(Power):
    """Make data of any sign more nearly normal, with λ by maximum likelihood.

    The transform is `((1 + x)**λ - 1) / λ` from 0 up, and `-((1 - x)**(2 - λ) - 1) / (2 - λ)`
    below 0. Fitting needs the `scipy` extra.

    Parameters
    ----------
    *columns
        Names, lists of names or selectors. None given means every numeric column.
    standardize
        Whether to give the result mean 0 and standard deviation 1.

    Examples
    --------
    >>> params = pl.DataFrame({"x": [-2, -1, 0, 1, 2]}).norm.fit(pn.YeoJohnson())
    >>> round(params["lambda"].item(), 9)  # symmetric data keeps its shape
    1.0
    """

    name = "yeo_johnson"
    _shift = 1.0

    def _prepared(self, p: Parameters[V]) -> Parameters[V]:
        """Mirror a negative origin, so that the near side of 0 is always the positive one."""
        sign = where(p["origin"] < 0, -1.0, 1.0)
        power = where(p["origin"] < 0, 2 - p["lambda"], p["lambda"])
        log_origin = log1p(abs(p["origin"]))
        return super()._prepared(p) | {
            "sign": sign,
            "lambda": power,
            "origin": abs(p["origin"]),
            "origin_rest": p["origin_rest"] * sign,
            "log_origin": log_origin,
            "at_zero": box_cox(-log_origin, power),
            "slope": exp(-log_origin * power),
        }

    def _curve(self, x: Exact[V], p: Parameters[V]) -> V:
        def join(near: V, y: V, at_zero: V, slope: V) -> V:
            return where(near, y, minus(at_zero, times(y, slope)))

        near = times(x.value, p["sign"]) >= 0
        if surely(near):
            return times(box_cox(self._logs(x, p["sign"], p), p["lambda"]), p["sign"])
        logs = where(near, self._logs(x, p["sign"], p), log1p(abs(x.value)))
        y = box_cox(logs, where(near, p["lambda"], 2 - p["lambda"]))
        return times(let(join, near, y, p["at_zero"], p["slope"]), p["sign"])

    def _inverse(self, y: V, p: Parameters[V]) -> V:
        def restore(t: V, power: V, log_origin: V, at_zero: V, slope: V) -> V:
            return branch(
                t >= at_zero,
                lambda: expm1(plus(log_of_box_cox(t, power), log_origin)),
                lambda: -expm1(log_of_box_cox((at_zero - t) / slope, 2 - power)),
            )

        t = times(plus(y * p["scale"], p["center"]), p["sign"])
        x = let(restore, t, p["lambda"], p["log_origin"], p["at_zero"], p["slope"])
        return times(x, p["sign"])
