"""The aggregates of a sample over moving windows, as expressions with a value for each row."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import polars as pl

from polars_norm._numerics.conditioning import BOOST, boost_for
from polars_norm._numerics.ops import Record, Value, branch, let, pipeline, shared, where
from polars_norm._numerics.sample import Sample

EVERYTHING = 2**31
"""A count of rows that makes a window expand."""


@dataclass
class WindowSample(Sample):
    """Values in time order, null where they do not count.

    Each kind of window has its own mean, since `rolling_mean` keeps a trace of large values that
    have left the window.
    """

    values: pl.Expr
    include_current: bool

    @abstractmethod
    def roll(self, statistic: str, x: pl.Expr, **options: Any) -> pl.Expr:
        """Return one of Polars' rolling statistics."""

    def count(self) -> pl.Expr:
        return self.roll("sum", self.values.is_not_null().cast(pl.Int64)).cast(pl.Float64)

    def std(self) -> Value:
        def std(x: pl.Expr) -> pl.Expr:
            return self.roll("std", x, ddof=0)

        def rescued() -> Value:
            boost = boost_for(self.roll("max", x.abs()))
            large, small = std(x / BOOST) * BOOST, std(x * BOOST) / BOOST
            return where(boost == 1, std(x), where(boost > 1, small, large))

        x = self.values
        tiny = x.is_between(-1e-100, 1e-100).sum() > (x == 0).sum()
        extreme = tiny | (x.max() > 1e100) | (x.min() < -1e100)
        return branch(~extreme.fill_null(False), lambda: std(x), rescued)

    def min(self) -> pl.Expr:
        return self.roll("min", self.values)

    def max(self) -> pl.Expr:
        return self.roll("max", self.values)

    def quantiles(self, *levels: float) -> list[pl.Expr]:
        return [
            self.roll("quantile", self.values, quantile=q, interpolation="linear") for q in levels
        ]

    def mad(self) -> Value:
        row = _row_index(self.values)
        first = self.roll("min", row).fill_null(row)  # an empty window is dropped later
        size = self.roll("max", row).fill_null(row) + 1 - first
        return _window_mad(self.values, self.roll("median", self.values), first, size)


def _row_index(x: pl.Expr) -> pl.Expr:
    return x.is_null().cum_count().cast(pl.Int64) - 1  # unlike `int_range`, allowed in a struct


@shared
def _window_mad(x: pl.Expr, median: pl.Expr, first: pl.Expr, size: pl.Expr) -> Value:
    """Lay the windows end to end, and take the median of each run of distances."""
    owner = _row_index(x).repeat_by(size).explode(empty_as_null=False)
    members = x.gather(pl.int_ranges(first, first + size).explode(empty_as_null=False))
    distances = (members - median.gather(owner)).abs()
    return distances.rolling_median_by(owner, "1i").gather(size.cum_sum() - 1)


@dataclass
class RowsSample(WindowSample):
    """Windows of a number of rows."""

    size: int

    def roll(self, statistic: str, x: pl.Expr, **options: Any) -> pl.Expr:
        method = getattr(x, f"rolling_{statistic}")
        return self._lag(method(window_size=self.size, min_samples=1, **options))

    def count(self) -> pl.Expr:
        so_far = self.values.cum_count()
        if self.size < EVERYTHING:
            so_far -= so_far.shift(self.size, fill_value=0)
        return self._lag(so_far.cast(pl.Float64))

    def mean(self) -> Value:
        x = self.values.fill_null(0.0)
        total = x.cum_sum() if self.size == EVERYTHING else _moving_sum(x, self.size)
        return self._lag(total) / self.count()

    def _lag(self, statistic: pl.Expr) -> pl.Expr:
        return statistic if self.include_current else statistic.shift(1)


def _moving_sum(x: pl.Expr, size: int) -> Value:
    """Sum by doubling the window, so that nothing is ever subtracted."""
    if size == 1:
        return x
    total = let(
        lambda half: half + half.shift(size // 2, fill_value=0.0), _moving_sum(x, size // 2)
    )
    return total + x.shift(size - 1, fill_value=0.0) if size % 2 else total


@dataclass
class SpanSample(WindowSample):
    """Windows of a length of time."""

    span: str | timedelta
    time: pl.Expr

    def roll(self, statistic: str, x: pl.Expr, **options: Any) -> pl.Expr:
        return self._roll_by(statistic, x, self.time, **options)

    def mean(self) -> Value:
        # The variance keeps no trace, and the mean of x ≥ 0 is the variance of ±√x.
        times = pl.concat_list(self.time, self.time).explode(empty_as_null=False)

        def mean(part: pl.Expr) -> pl.Expr:
            root = part.clip(0.0).sqrt()
            roots = pl.concat_list(root, -root).explode(empty_as_null=False)
            return self._roll_by("var", roots, times, ddof=0).gather(_row_index(part) * 2)

        return mean(self.values) - mean(-self.values)

    def _roll_by(self, statistic: str, x: pl.Expr, time: pl.Expr, **options: Any) -> pl.Expr:
        closed = "right" if self.include_current else "left"
        method = getattr(x, f"rolling_{statistic}_by")
        result: pl.Expr = method(time, self.span, min_samples=1, closed=closed, **options)
        return result


def fading(x: pl.Expr, half_life: float | str | timedelta, time: Value) -> Value:
    """Return a struct of the `latest` value, and the exponentially weighted `mean` and `spread`.

    The mean is relative to the latest value. All is built from the changes between values, so an
    offset costs no digits and a long flat stretch fades to nothing.
    """

    def total(x: pl.Expr, s: Record) -> pl.Expr:
        if isinstance(half_life, float):
            return x.ewm_sum(half_life=half_life)
        return x.ewm_sum_by(s["time"], half_life=half_life)

    def weigh(s: Record) -> Record:
        weight = total(s["x"].is_not_null().cast(pl.Float64), s)
        return {"weight": weight, "latest": s["x"].forward_fill()}

    def lead(s: Record) -> Record:
        change = s["latest"].diff().fill_null(0.0)
        ahead = total((s["weight"] - 1).clip(0.0) * change, s) / s["weight"]
        size = change.abs().filter(change != 0).first()
        return {"lead": ahead.fill_nan(0.0), "boost": boost_for(size)}

    def finish(s: Record) -> pl.Expr:
        weight, boost = s["weight"], s["boost"]
        gain = (s["lead"] * boost) ** 2 * weight / (weight - 1)
        squares = total(where(s["x"].is_not_null() & (weight > 1), gain, 0.0), s)
        spread = (squares / weight).fill_nan(0.0).sqrt() / boost
        return pl.struct(latest=s["latest"], mean=-s["lead"], spread=spread)

    return pipeline({"x": x, "time": time}, weigh, lead, finish)
