"""Power transforms.

A standardized power transform does not depend on the point that it is measured from. Measuring
from the middle of the data, the `origin`, keeps years to the power of 70 within range.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import Any, ClassVar

import polars as pl

from polars_norm._methods import options
from polars_norm._methods.base import Columns, Method
from polars_norm._numerics import np
from polars_norm._numerics.block import BlockSample, in_pieces
from polars_norm._numerics.conditioning import boost_for, is_flat
from polars_norm._numerics.number import Number, result_dtype
from polars_norm._numerics.ops import (
    Record,
    Value,
    branch,
    exp,
    expm1,
    field,
    indicator,
    let,
    log,
    log1p,
    minus,
    plus,
    shared,
    surely,
    times,
    where,
)
from polars_norm._numerics.power import LARGEST_LOG, best_power, box_cox, log_of_box_cox
from polars_norm._numerics.sample import WholeSample


class _Power(Method):
    needs = ("lambda", "origin", "origin_rest", "center", "scale")
    scalar = False
    standardize: bool
    shift: ClassVar[float]
    """What is added to a magnitude before it is raised to the power."""

    def __init__(self, *columns: Columns, standardize: bool = True) -> None:
        super().__init__(columns, standardize=options.flag("standardize", standardize))

    def statistics(self, x: WholeSample) -> Record:
        return {"n": x.count(), "solution": x.solve(self._solve, self.needs)}

    def parameters(self, stats: Record) -> Record:
        return {name: field(stats["solution"], name) for name in self.needs}

    def constants(self, fit: Record) -> Record:
        return super().constants(fit) | {
            "broad": (fit["scale"] > 1e-2) & (abs(fit["lambda"]) < 100)
        }

    def forward(self, x: Number, p: Record) -> Value:
        return minus(self._curve(x, p), p["center"]) / p["scale"]

    def baseline(self, fit: Record) -> Record:
        """Standardized, the fitted data has known moments after the transform: 0 and 1."""
        if not self.standardize:
            return super().baseline(fit)
        spread = where(fit["min"] == fit["max"], 0.0, 1.0)
        return {"kind": "moments", "after": True, "anchor": 0.0, "center": 0.0, "spread": spread}

    @abstractmethod
    def _curve(self, x: Number, p: Record) -> Value:
        """Return the transform before it is standardized."""

    def _log(self, magnitude: Value) -> Value:
        return log1p(magnitude) if self.shift else log(magnitude)

    def _logs(self, x: Number, sign: Value, p: Record) -> Value:
        """Return log((shift + |x|) / (shift + origin)), for x on the side of 0 that `sign` says."""

        def far() -> Value:
            return minus(self._log(abs(x.value) if self.shift else x.value), p["log_origin"])

        def exact() -> Value:
            distance = plus(minus(times(x.value, sign), p["origin"]), times(x.rest, sign))
            return _log_ratio(minus(distance, p["origin_rest"]) / (self.shift + p["origin"]), far())

        # A difference of logarithms is good to about 1e-13, which narrow data would notice.
        return branch(p["broad"], far, exact)

    def _solve(self, values: Any, anchor: float, name: str, dtype: pl.DataType) -> Record:
        with np.errstate(all="ignore"):
            x = Number(self.check(plus(values, anchor), [name]))
            if anchor:
                x = Number(x.value, values - (x.value - anchor))
            extent = {"anchor": anchor, "min": values.min(), "max": values.max()}
            flat = extent["min"] == extent["max"] or (dtype == pl.Float64 and is_flat(extent))
            power, origin, spread = (
                (1.0, float(x.value.min()), 0.0) if flat else self._search(x, dtype)
            )
            fit = {"lambda": power, "origin_rest": 0.0, "center": 0.0, "scale": 1.0}
            if not self.standardize:
                return fit | {"origin": 1 - self.shift}
            # Large integers can all lie well to one side of the nearest Float64.
            fit["origin"] = origin
            if anchor:
                fit["origin_rest"] = np.clip(origin - anchor, extent["min"], extent["max"]) - (
                    origin - anchor
                )
            p = self.constants({k: np.array([[v]]) for k, v in (fit | {"scale": spread}).items()})
            p = {name: value.item() for name, value in p.items()}
            y = in_pieces(lambda *x: self._curve(Number(*x), p), *x)[None]
            boost = boost_for(max(y.max(), -y.min())).item()
            curved = BlockSample(times(y, boost))
            if not flat:
                return fit | {
                    "center": curved.mean().item() / boost,
                    "scale": curved.std().item() / boost,
                }
            divisor = 1.0 if extent["min"] == extent["max"] else max(1.0, abs(origin))
            return fit | {"center": y.min().item(), "scale": divisor / (self.shift + abs(origin))}

    def _search(self, x: Number, dtype: pl.DataType) -> tuple[float, float, float]:
        """Return λ, the origin, and roughly the spread of the logarithms."""
        least, most = float(x.value.min()), float(x.value.max())
        # Only the unstandardized curve has to fit the dtype of the result.
        limit = LARGEST_LOG if self.standardize or result_dtype(dtype) is pl.Float64 else 80.0
        if least < 0 < most:
            logs, positive = np.log1p(abs(x.value)), x.value >= 0
            low, high = 2 - limit / math.log1p(-least), limit / math.log1p(most)
            return best_power(logs[positive], logs[~positive], low, high), 0.0, 1.0
        sign = -1.0 if least < 0 else 1.0
        first = abs(least) / 2 + abs(most) / 2
        p = {"origin": first, "origin_rest": 0.0, "log_origin": float(self._log(first))}
        p["broad"] = most - least > (self.shift + first) / 2
        logs = in_pieces(lambda *x: self._logs(Number(*x), sign, p), *x)
        middle = logs.mean()
        logs -= middle
        ends = [] if self.standardize else [float(self._log(abs(end))) for end in (least, most)]
        power = best_power(
            logs,
            logs[:0],
            max((limit / end for end in ends if end < 0), default=-math.inf),
            min((limit / end for end in ends if end > 0), default=math.inf),
        )
        origin = sign * float((np.expm1 if self.shift else np.exp)(p["log_origin"] + middle))
        spread = math.sqrt(np.einsum("i,i", logs, logs) / logs.size)
        return (power if sign > 0 else 2 - power), min(max(origin, least), most), spread


@shared
def _log_ratio(excess: Value, difference_of_logs: Value) -> Value:
    return where(abs(excess) < 0.5, log1p(excess), difference_of_logs)


def _join(near: Value, y: Value, at_zero: Value, slope: Value) -> Value:
    return where(near, y, minus(at_zero, times(y, slope)))


class BoxCox(_Power):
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
    shift = 0.0
    refusal = (
        "column `{}` has a value of 0 or less, and Box-Cox needs positive data; "
        "use Yeo-Johnson (`yeo_johnson`), which takes any sign"
    )

    def accepts(self, x: Value) -> Value:
        return ~(x <= 0)

    def constants(self, fit: Record) -> Record:
        return super().constants(fit) | {"log_origin": log(fit["origin"])}

    def _curve(self, x: Number, p: Record) -> Value:
        return box_cox(self._logs(x, 1.0, p), p["lambda"])

    def inverse(self, y: Value, p: Record) -> Value:
        logs = log_of_box_cox(plus(y * p["scale"], p["center"]), p["lambda"])
        return exp(plus(logs, p["log_origin"]))


class YeoJohnson(_Power):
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
    shift = 1.0

    def constants(self, fit: Record) -> Record:
        """Mirror a negative origin, so that the near side of 0 is always the positive one."""
        sign = 1.0 - indicator(fit["origin"] < 0) * 2.0
        power = where(fit["origin"] < 0, 2 - fit["lambda"], fit["lambda"])
        log_origin = log1p(abs(fit["origin"]))
        return super().constants(fit) | {
            "sign": sign,
            "lambda": power,
            "origin": abs(fit["origin"]),
            "origin_rest": fit["origin_rest"] * sign,
            "log_origin": log_origin,
            "at_zero": box_cox(-log_origin, power),
            "slope": exp(-log_origin * power),
        }

    def _curve(self, x: Number, p: Record) -> Value:
        near = times(x.value, p["sign"]) >= 0

        def both_sides() -> Value:
            logs = where(near, self._logs(x, p["sign"], p), log1p(abs(x.value)))
            y = box_cox(logs, where(near, p["lambda"], 2 - p["lambda"]))
            return let(_join, near, y, p["at_zero"], p["slope"])

        if not surely(near):
            return times(both_sides(), p["sign"])
        return times(box_cox(self._logs(x, p["sign"], p), p["lambda"]), p["sign"])

    def inverse(self, y: Value, p: Record) -> Value:
        def restore(
            t: Value, power: Value, log_origin: Value, at_zero: Value, slope: Value
        ) -> Value:
            return branch(
                t >= at_zero,
                lambda: expm1(plus(log_of_box_cox(t, power), log_origin)),
                lambda: -expm1(log_of_box_cox((at_zero - t) / slope, 2 - power)),
            )

        t = times(plus(y * p["scale"], p["center"]), p["sign"])
        x = let(restore, t, p["lambda"], p["log_origin"], p["at_zero"], p["slope"])
        return times(x, p["sign"])
