"""The aggregates that a method may ask of a column, and their form as Polars expressions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import polars as pl

from polars_norm._numerics.number import number
from polars_norm._numerics.ops import Record, Value, clip, let, minus, plus, take, times, whole_part

Solver: TypeAlias = Callable[[Any, float, str, pl.DataType], dict[str, float]]
"""Takes a column's usable values less the anchor, the anchor, the column's name and its dtype."""


class Sample(ABC):
    """The values of a column, group or window. Spreads are in population form.

    Attributes
    ----------
    values
        The data. Null, or NaN in an array, marks a value that is left out.
    weights
        Frequency weights, or None.
    """

    values: Value
    weights: Value = None

    @abstractmethod
    def count(self) -> Value: ...

    @abstractmethod
    def mean(self) -> Value: ...

    @abstractmethod
    def std(self) -> Value: ...

    @abstractmethod
    def min(self) -> Value: ...

    @abstractmethod
    def max(self) -> Value: ...

    @abstractmethod
    def quantiles(self, *levels: float) -> Sequence[Value]: ...

    @abstractmethod
    def mad(self) -> Value:
        """Return the median distance from the median."""


class WholeSample(Sample):
    """A sample that is seen all at once, unlike a moving window."""

    @abstractmethod
    def moment(self, order: int) -> Value:
        """Return the standardized moment."""

    @abstractmethod
    def middle(self) -> Value:
        """Return a median that is one of the values."""

    @abstractmethod
    def knots(self, most: int) -> Value:
        """Return evenly spaced quantiles: `most` of them, or one per value if that is fewer."""

    @abstractmethod
    def solve(self, solver: Solver, fields: Sequence[str]) -> Value:
        """Return the record that a Python function finds from the values."""

    def witness(self) -> Value:
        """Return a statistic that is not finite if any value is not."""
        return self.mean()


def interpolate(table: Value, start: Value, last: Value, position: Value) -> Value:
    """Read `table[start : last + 1]` at a fractional position."""
    whole = whole_part(position)
    below = take(table, start + whole)
    return below + (take(table, clip(start + whole + 1, None, last)) - below) * (position - whole)


def knot_positions(index: Value, size: Value, count: Value) -> Value:
    """Return where each of `size` evenly spaced knots lies among `count` sorted values."""
    gaps, steps = clip(size - 1, 1), clip(index, None, clip(size - 1, 0)) * clip(count - 1, 0)
    return steps // gaps + (steps % gaps) / gaps  # whole numbers stay exact, so ties stay ties


@dataclass
class ExprSample(WholeSample):
    """Aggregates as expressions. `anchor` is the same on every row."""

    values: pl.Expr
    weights: pl.Expr | None = None
    anchor: Value = 0.0
    source: tuple[str, pl.DataType] | None = None

    def count(self) -> pl.Expr:
        return self.values.count().cast(pl.Float64) if self.weights is None else self.weights.sum()

    def mean(self) -> pl.Expr:
        return _average(self.values, self.weights)

    def std(self) -> pl.Expr:
        x = self.values
        if self.weights is None:
            return x.std(ddof=0)
        # Weighted values are anchored at their mean, so one pass loses nothing.
        variance = _average(x * x, self.weights) - _average(x, self.weights) ** 2
        return variance.clip(0).sqrt()

    def min(self) -> pl.Expr:
        return self.values.min()

    def max(self) -> pl.Expr:
        return self.values.max()

    def quantiles(self, *levels: float) -> list[pl.Expr]:
        return [self.values.quantile(level, "linear") for level in levels]

    def mad(self) -> pl.Expr:
        return (self.values - self.values.median()).abs().median()

    def middle(self) -> pl.Expr:
        return self.values.quantile(0.5, "lower")

    def moment(self, order: int) -> Value:
        x = self.values
        d = x - _average(x, self.weights)
        std = x.std(ddof=0) if self.weights is None else _average(d * d, self.weights).sqrt()
        return _average((d / std) ** order, self.weights)

    def knots(self, most: int) -> Value:
        """Return the knots, with the last repeated to the length of the values."""

        def table(ordered: pl.Expr, count: pl.Expr) -> Value:
            index = (ordered.cum_count().cast(pl.Int64) - 1).clip(0)
            position = knot_positions(index, count.clip(None, most), count)
            return let(interpolate, ordered, 0, (count - 1).clip(0), position)

        return let(table, self.values.sort(nulls_last=True), self.values.count().cast(pl.Int64))

    def solve(self, solver: Solver, fields: Sequence[str]) -> pl.Expr:
        assert self.source is not None
        name, source = self.source
        dtype = pl.Struct(dict.fromkeys(fields, pl.Float64))

        def run(rows: pl.Series) -> pl.Series:
            usable = rows.struct.unnest().drop_nulls()
            found: Record = dict.fromkeys(fields)
            if usable.height:
                found = solver(usable["x"].to_numpy(), usable["anchor"][0], name, source)
            return pl.Series([found], dtype=dtype)

        rows = pl.struct(x=self.values, anchor=self.anchor)
        return rows.map_batches(run, dtype, returns_scalar=True)


class AnchoredSample(ExprSample):
    """The finite values' distances from their minimum, each aggregate an expression of its own.

    It repeats work that `let` would share, but Polars plans it ten times faster.
    """

    def __init__(self, x: pl.Expr, dtype: pl.DataType) -> None:
        self.finite = finite = x.filter(x.is_finite()) if dtype.is_float() else x
        self.dtype, self.low = dtype, number(finite.min(), dtype)
        # In units of the magnitude, the squares of Float64 are in range.
        self.size: Value = finite.abs().max().clip(1e-300) if dtype == pl.Float64 else 1.0
        values = self.distance(finite)
        super().__init__(
            values / self.size if dtype == pl.Float64 else values, anchor=self.low.value
        )

    def distance(self, x: pl.Expr) -> Value:
        """Return how far values lie above the minimum, which for a constant is exactly 0."""
        if self.dtype in (pl.Int64, pl.UInt64):  # a difference that wraps is right as unsigned
            return (x - self.finite.min()).reinterpret(signed=False).cast(pl.Float64)
        value, rest = number(x, self.dtype)
        return plus(value - self.low.value, minus(rest, self.low.rest))

    def count(self) -> pl.Expr:
        return self.finite.count().cast(pl.Float64)

    def mean(self) -> Value:
        return plus(times(super().mean(), self.size), self.low.rest)

    def std(self) -> Value:
        return times(super().std(), self.size)

    def min(self) -> Value:
        return self.low.rest

    def max(self) -> Value:
        return plus(self.distance(self.finite.max()), self.low.rest)


def _average(x: pl.Expr, weights: pl.Expr | None) -> pl.Expr:
    return x.mean() if weights is None else ((x * weights).sum() / weights.sum()).fill_nan(None)
