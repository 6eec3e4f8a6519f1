"""The quantile transform."""

from __future__ import annotations

from typing import Literal

import polars as pl

from polars_norm._methods import options
from polars_norm._methods.base import Columns, Method
from polars_norm._numerics import normal, np
from polars_norm._numerics.number import Number
from polars_norm._numerics.ops import (
    Record,
    Value,
    branch,
    clip,
    is_nan,
    keep,
    let,
    plus,
    shared,
    take,
    where,
)
from polars_norm._numerics.sample import WholeSample, interpolate

_TAIL = 1e-7 - 2.0**-52
"""The normal output stops at this tail probability, about ±5.2, as scikit-learn's does."""


class Quantile(Method):
    """Map each value to its place in the fitted distribution, or to a normal with that place.

    A value that ties with several knots gets the middle of their levels. A value at or beyond
    either end of the fitted range gets the level of that end.

    Parameters
    ----------
    *columns
        Names, lists of names or selectors. None given means every numeric column.
    n_quantiles
        The number of knots, which are exact quantiles of all the data. At most one per value.
    output_distribution
        `"uniform"` on [0, 1], or `"normal"`.

    Examples
    --------
    >>> params = pl.DataFrame({"x": [1, 10, 100]}).norm.fit(pn.Quantile())
    >>> pl.DataFrame({"x": [10, 55, 999]}).norm.transform(params)["x"].to_list()
    [0.5, 0.75, 1.0]
    """

    name = "quantile"
    needs = ("anchor", "knots")
    scalar = False
    n_quantiles: int
    output_distribution: Literal["uniform", "normal"]

    def __init__(
        self,
        *columns: Columns,
        n_quantiles: int = 1000,
        output_distribution: Literal["uniform", "normal"] = "uniform",
    ) -> None:
        super().__init__(
            columns,
            n_quantiles=options.whole("n_quantiles", n_quantiles, 2),
            output_distribution=options.choice(
                "output_distribution", output_distribution, "uniform", "normal"
            ),
        )

    def statistics(self, x: WholeSample) -> Record:
        n = x.count()
        return {"n": n, "size": clip(n, None, self.n_quantiles), "knots": x.knots(self.n_quantiles)}

    def constants(self, fit: Record) -> Record:
        """Lay all the knots in one table, in which each column and group has `start` to `last`."""
        knots, anchor = fit["knots"], fit["anchor"]
        if isinstance(knots, pl.Expr):
            last = (fit["size"].cast(pl.Int64) - 1).clip(0)
            return {"anchor": anchor, "knots": knots, "start": 0, "last": last}
        sizes = knots.list.len().fill_null(0).to_numpy().astype(np.int64).reshape(anchor.shape)
        stop = sizes.cumsum().reshape(anchor.shape)
        table = np.append(knots.explode(empty_as_null=False, keep_nulls=False).to_numpy(), 0.0)
        return {"anchor": anchor, "knots": table, "start": stop - sizes, "last": stop - (sizes > 0)}

    def forward(self, x: Number, p: Record) -> Value:
        level = let(self._level, x.above(p["anchor"]), p["knots"], p["start"], p["last"])
        if self.output_distribution == "uniform":
            return level
        return normal.quantile(clip(level, _TAIL, 1 - _TAIL))

    def inverse(self, y: Value, p: Record) -> Value:
        if self.output_distribution == "normal":
            # The clipped ends stand for the ends of the range.
            edge = _TAIL * (1 + 1e-5)
            y = let(
                lambda u: where((u <= edge) | (abs(u - 1) <= edge), u.round(), u), normal.cdf(y)
            )
        return plus(_value_at(clip(y, 0.0, 1.0), p["knots"], p["start"], p["last"]), p["anchor"])

    def baseline(self, fit: Record) -> Record:
        p = self.constants(fit)
        low, median, high = (
            _value_at(np.array(level), p["knots"], p["start"], p["last"])
            for level in (0.25, 0.5, 0.75)
        )
        middle = {"kind": "iqr", "levels": (0.25, 0.75), "center": median, "spread": high - low}
        return super().baseline(fit) | middle

    def _level(self, x: Value, knots: Value, start: Value, last: Value) -> Value:
        def place(x: Value, knots: Value, start: Value, last: Value, index: Value) -> Value:
            below, above = take(knots, index), take(knots, clip(index + 1, None, last))
            return branch(
                take(knots, clip(index - 1, start)) != x,
                lambda: (index - start) + (x - below) / (above - below),
                lambda: (self._search(x, knots, start, last, strict=True) + 1 + index) / 2 - start,
            )

        position = let(place, x, knots, start, last, self._search(x, knots, start, last))
        inside = where(x >= take(knots, last), 1.0, position / (last - start))
        return where(is_nan(x), x, where(x <= take(knots, start), 0.0, inside))

    def _search(
        self, x: Value, knots: Value, start: Value, last: Value, strict: bool = False
    ) -> Value:
        """Return the index of the last knot at or below x (or strictly below), at least `start`.

        A bisection in arithmetic works per group and streams, unlike `search_sorted`.
        """
        if isinstance(knots, pl.Expr):  # the column's own knots, so the column is held anyway
            after = knots.search_sorted(x, "left" if strict else "right").cast(pl.Int64)
            return keep(x.is_not_null() & knots.is_not_null(), (after - 1).clip(start, last))

        def advance(index: Value, step: int, x: Value, knots: Value, last: Value) -> Value:
            knot = take(knots, clip(index + step, None, last))
            return index + (knot < x if strict else knot <= x) * step

        index = start
        for bit in reversed(range((self.n_quantiles - 1).bit_length())):
            index = let(advance, index, 2**bit, x, knots, last)
        return clip(index, None, last)


@shared
def _value_at(level: Value, knots: Value, start: Value, last: Value) -> Value:
    position = where(is_nan(level), 0.0, level) * (last - start)
    return where(is_nan(level), level, let(interpolate, knots, start, last, position))
