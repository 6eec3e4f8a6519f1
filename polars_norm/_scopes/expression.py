"""A method as one self-contained expression, which also works under `over` and in `agg`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from polars_norm._methods import Estimator, Method
from polars_norm._numerics.conditioning import conclude, condition, conditioned, trusted
from polars_norm._numerics.number import Number, as_result, is_wide, number
from polars_norm._numerics.ops import Record, Value, in_memory, keep, let, pipeline, where
from polars_norm._numerics.sample import ExprSample
from polars_norm._scopes import passes

_SHORTCUTS = {"plain": False, "hits": False}
"""Flags that let a formula skip work. In an expression they cost more to find than they save."""


def transform(
    method: Method, x: pl.Expr, dtype: pl.DataType, name: str, weights: pl.Expr | None = None
) -> pl.Expr:
    """Return the column transformed with its own statistics."""

    def derive(stats: Record) -> Record:
        return method.constants(stats | method.parameters(stats)) | _SHORTCUTS

    def quickly(x: Number, stats: Record) -> Value:
        return method.forward(x, derive(stats) | {"plain": True})

    def carefully(x: Number, p: Record) -> Value:
        y = method.forward(Number(method.check(x.value, [name]), x.rest), p)
        # Without a usable value there are no parameters, but NaN and infinities stay.
        return y.fill_null(x.value if weights is None else keep(~x.value.is_finite(), x.value))

    column = _Column(method, dtype, name, weights is not None)
    y = column.evaluate(x, weights, quickly, derive, carefully)
    return as_result(in_memory(y) if column.screened else y, dtype)


def summarize(
    method: Estimator, x: pl.Expr, dtype: pl.DataType, name: str, weights: pl.Expr | None = None
) -> pl.Expr:
    """Return the column's summary, as an aggregate."""

    def quickly(x: Number, stats: Record) -> Value:
        value = pipeline(stats, lambda stats: method.parameters(stats)["value"])
        return let(lambda value, _: value, value, x.value)  # on every row, like the other branch

    column = _Column(method, dtype, name, weights is not None)
    y = column.evaluate(x, weights, quickly, method.parameters, lambda x, p: p["value"])
    return as_result(y.implode().list.first(), dtype)


@dataclass
class _Column:
    method: Estimator
    dtype: pl.DataType
    name: str
    weighted: bool

    @property
    def screened(self) -> bool:
        """Whether to try the quick pass. Under `over` both branches run, so it has to be cheap."""
        return self.method.streams and not self.weighted

    def evaluate(
        self,
        x: pl.Expr,
        weights: pl.Expr | None,
        quickly: Callable[[Number, Record], Value],
        derive: Callable[[Record], Record],
        carefully: Callable[[Number, Record], Value],
    ) -> Value:
        """Return `quickly(x, stats)` if that is exact, or else `carefully(x, derive(stats))`."""

        def choose(s: Record) -> Value:
            data = number(s["x"], self.dtype, s["value"])
            careful = self._careful(data, s["weights"], derive, carefully)
            if not self.screened:
                return careful
            stats = passes.quick(self.method, ExprSample(data.value))
            sound = pipeline(stats, lambda stats: trusted(stats, is_wide(self.dtype)))
            y = where(sound, quickly(data, stats | passes.TRUSTED), careful)
            return y.cast(pl.Float64, strict=False)  # with no groups, `when` loses the dtype

        def cast(s: Record) -> Record:
            return {"value": number(s["x"], self.dtype).value}

        start = {"x": x, "weights": weights}
        if x.meta.is_column() and self.dtype == pl.Float64 and not self.weighted:
            return choose(start | {"value": x})  # each level of nesting adds to the planning time
        return pipeline(start, cast, choose)

    def _careful(
        self,
        x: Number,
        weights: pl.Expr | None,
        derive: Callable[[Record], Record],
        finish: Callable[[Number, Record], Value],
    ) -> Value:
        method, frame, derived = self.method, _Scalars(), _Scalars()

        def first_pass(s: Record) -> Record:
            bounds = passes.bounds(method, ExprSample(s["finite"], s["weights"]))
            wide = is_wide(self.dtype)
            return {"frame": frame.pack(bounds, lambda b: condition(b, wide, method.averages))}

        def anchor(s: Record) -> Record:
            return {"finite": conditioned(Number(s["finite"], s["rest"]), frame.unpack(s["frame"]))}

        def second_pass(s: Record) -> Record:
            own = frame.unpack(s["frame"])
            sample = ExprSample(s["finite"], s["weights"], own["anchor"], (self.name, self.dtype))
            stats = passes.careful(method, sample) | {name: x.first() for name, x in own.items()}
            # A table is as long as the column, and passes by the scalars.
            tables = {"knots": stats.pop("knots")} if "knots" in stats else {}

            def from_stats(stats: Record) -> Record:
                return derive(stats | tables) | dict.fromkeys(tables)

            float64 = self.dtype == pl.Float64
            return tables | {"p": derived.pack(stats, lambda s: conclude(s, float64), from_stats)}

        def apply(s: Record) -> Value:
            p = derived.unpack(s["p"]) | {"knots": s.get("knots")}
            return finish(Number(s["value"], s["rest"]), p)

        usable = passes.usable(x.value, weights)
        start = x._asdict() | {"finite": keep(usable, x.value)}
        start["weights"] = None if weights is None else keep(usable, weights)
        return pipeline(start, first_pass, anchor, second_pass, apply)


class _Scalars:
    """Values worked out from aggregates once, before they are broadcast, and carried as a struct."""

    def pack(self, aggregates: Record, *stages: Callable[[Record], Record]) -> Value:
        def to_struct(known: Record) -> pl.Expr:
            self.values = stages[-1](known)
            return pl.struct(x.alias(k) for k, x in self.values.items() if isinstance(x, pl.Expr))

        # As columns of one row, because under `over` Polars panics on nested scalar structs.
        rows = {name: x.head(1) for name, x in aggregates.items()}
        return pipeline(rows, *stages[:-1], to_struct).first()

    def unpack(self, struct: pl.Expr) -> Record:
        fields = self.values.items()
        return {k: struct.struct.field(k) if isinstance(x, pl.Expr) else x for k, x in fields}
