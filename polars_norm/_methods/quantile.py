"""The quantile transform."""

from __future__ import annotations

from typing import Literal, cast

import numpy as np

from polars_norm._math import normal
from polars_norm._math.exact import Exact
from polars_norm._math.operands import (
    Array,
    V,
    branch,
    clip,
    is_nan,
    let,
    plus,
    take,
    where,
    whole_part,
)
from polars_norm._methods import options
from polars_norm._methods.base import Columns, Method, Parameters
from polars_norm._methods.statistics import Statistics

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
    _statistics = ("min", "max", "knots")
    n_quantiles: int
    output_distribution: Literal["uniform", "normal"]

    def __init__(
        self,
        *columns: Columns,
        n_quantiles: int = 1000,
        output_distribution: Literal["uniform", "normal"] = "uniform",
    ) -> None:
        super().__init__(
            *columns,
            n_quantiles=options.whole("n_quantiles", n_quantiles, 2),
            output_distribution=options.choice(
                "output_distribution", output_distribution, "uniform", "normal"
            ),
        )

    def _parameters(self, stats: Statistics[V]) -> Parameters[V]:
        """Lay all the knots in one table, in which each column and group has `start` to `last`."""
        knots: Array = stats.knots.distance
        sizes = np.array([len(own) for own in knots.flat], np.int64).reshape(knots.shape)
        stop = sizes.cumsum().reshape(knots.shape)
        places = {"start": stop - sizes, "last": stop - (sizes > 0), "origin": stats.knots.anchor}
        return cast(Parameters[V], places | {"knots": np.concatenate([*knots.flat, [0.0]])})

    def _forward(self, x: Exact[V], p: Parameters[V]) -> V:
        level = let(self._level, x - Exact(p["origin"]), p["knots"], p["start"], p["last"])
        if self.output_distribution == "uniform":
            return level
        return normal.quantile(clip(level, _TAIL, 1 - _TAIL))

    def _inverse(self, y: V, p: Parameters[V]) -> V:
        if self.output_distribution == "normal":
            # The clipped ends stand for the ends of the range.
            edge = _TAIL * (1 + 1e-5)
            y = let(
                lambda u: where((u <= edge) | (abs(u - 1) <= edge), u.round(), u), normal.cdf(y)
            )
        value = let(value_at, clip(y, 0.0, 1.0), p["knots"], p["start"], p["last"])
        return plus(value, p["origin"])

    def _level(self, x: V, knots: Array, start: V, last: V) -> V:
        def place(x: V, start: V, last: V, index: V) -> V:
            below, above = take(knots, index), take(knots, clip(index + 1, None, last))
            position: V = branch(
                take(knots, clip(index - 1, start)) != x,
                lambda: (index - start) + (x - below) / (above - below),
                lambda: (self._search(x, knots, start, last, strict=True) + 1 + index) / 2 - start,
            )
            return position

        position = let(place, x, start, last, self._search(x, knots, start, last))
        inside = where(x >= take(knots, last), 1.0, position / (last - start))
        return where(is_nan(x), x, where(x <= take(knots, start), 0.0, inside))

    def _search(self, x: V, knots: Array, start: V, last: V, strict: bool = False) -> V:
        """Return the index of the last knot at or below x (or strictly below), at least `start`.

        A bisection in arithmetic works per group and streams, unlike `search_sorted`.
        """

        def advance(index: V, step: int, x: V, last: V) -> V:
            knot = take(knots, clip(index + step, None, last))
            further: V = index + (knot < x if strict else knot <= x) * step
            return further

        index = start
        for bit in reversed(range((min(self.n_quantiles, knots.size) - 1).bit_length())):
            index = let(advance, index, 2**bit, x, last)
        return clip(index, None, last)


def value_at(level: V, knots: Array, start: V, last: V) -> V:
    """Return the quantile at a level, between the two nearest knots."""
    position = where(is_nan(level), 0.0, level) * (last - start)
    index = whole_part(position)
    below, above = take(knots, start + index), take(knots, clip(start + index + 1, None, last))
    return where(is_nan(level), level, below + (above - below) * (position - index))
