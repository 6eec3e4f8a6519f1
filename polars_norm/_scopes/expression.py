"""A method as one self-contained expression, which also works under `over` and in `agg`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import polars as pl

from polars_norm._methods import Estimator, Method
from polars_norm._numerics.conditioning import conclude, condition, trusted
from polars_norm._numerics.number import Number, as_result, is_wide, number
from polars_norm._numerics.ops import (
    Record,
    Value,
    field,
    in_memory,
    keep,
    let,
    let_scalars,
    pipeline,
    where,
)
from polars_norm._numerics.sample import ExprSample
from polars_norm._scopes import passes

_Finish: TypeAlias = Callable[[Number, Record], Value]


def transform(
    method: Method, x: pl.Expr, dtype: pl.DataType, name: str, weights: pl.Expr | None = None
) -> pl.Expr:
    """Return the column transformed with its own statistics."""

    def quickly(x: Number, stats: Record) -> Value:
        p = method.constants(stats | method.parameters(stats))
        return method.forward(x, p | {"plain": True, "hits": False})

    def carefully(x: Number, stats: Record) -> Value:
        # A table is as long as the column. All else is scalar, and is worked out only once.
        tables = {key: stats[key] for key in stats.keys() & {"knots"}}

        def derive(scalars: Record) -> Record:
            fit = conclude(scalars, dtype == pl.Float64)
            p = method.constants(fit | method.parameters(fit) | tables)
            return {key: value for key, value in p.items() if key not in tables}

        def apply(p: Record, value: Value, rest: Value, *columns: Value) -> Value:
            p |= dict(zip(tables, columns, strict=True))
            y = method.forward(Number(method.check(value, [name]), rest), p)
            return unfitted(y, value)

        scalars = {key: value for key, value in stats.items() if key not in tables}
        return _staged(scalars, derive, apply, *x, *tables.values())

    y = _measure(method, x, dtype, name, weights, quickly, carefully)
    return as_result(in_memory(y) if _is_screened(method, weights) else y, dtype)


def summarize(
    method: Estimator, x: pl.Expr, dtype: pl.DataType, name: str, weights: pl.Expr | None = None
) -> pl.Expr:
    """Return the column's summary, as an aggregate."""

    def on_every_row(x: Number, stats: Record, prepare: Callable[[Record], Record]) -> Value:
        value = let_scalars(stats, lambda stats: method.parameters(prepare(stats))["value"])
        return let(lambda value, _: value, value, x.value)

    quickly = partial(on_every_row, prepare=dict)
    carefully = partial(on_every_row, prepare=partial(conclude, float64=dtype == pl.Float64))
    y = _measure(method, x, dtype, name, weights, quickly, carefully)
    return as_result(y.implode().list.first(), dtype)


def unfitted(y: pl.Expr, x: pl.Expr) -> pl.Expr:
    """Keep NaN and infinities where there were no parameters, for want of a usable value."""
    return y.fill_null(keep(~x.is_finite(), x))


def _is_screened(method: Estimator, weights: pl.Expr | None) -> bool:
    """Whether to try the quick pass. Under `over` both branches run, so it has to be cheap."""
    return method.streams and weights is None


def _measure(
    method: Estimator,
    x: pl.Expr,
    dtype: pl.DataType,
    name: str,
    weights: pl.Expr | None,
    quickly: _Finish,
    carefully: _Finish,
) -> pl.Expr:
    wide, screened = is_wide(dtype), _is_screened(method, weights)

    def mask(s: Record) -> Record:
        usable = passes.usable(s["value"], s["weights"])
        masked = None if weights is None else keep(usable, s["weights"])
        return {"finite": keep(usable, s["value"]), "weights": masked}

    def first_pass(s: Record) -> Record:
        bounds = passes.bounds(method, ExprSample(s["finite"], s["weights"]))
        return {"frame": let_scalars(bounds, lambda bounds: pl.struct(**condition(bounds, wide)))}

    def anchor(s: Record) -> Record:
        return {"finite": Number(s["finite"], s["rest"]).above(field(s["frame"], "anchor"))}

    def second_pass(s: Record) -> Value:
        anchor, boost = field(s["frame"], "anchor"), field(s["frame"], "boost")
        sample = ExprSample(s["finite"], s["weights"], boost, anchor, (name, dtype))
        stats = passes.careful(method, sample) | {"anchor": anchor.first()}
        return carefully(Number(s["value"], s["rest"]), stats)

    def choose(s: Record) -> Value:
        data = number(s["x"], dtype, s["value"])
        start = data._asdict() | {"weights": s["weights"]}
        careful = pipeline(start, mask, first_pass, anchor, second_pass)
        if not screened:
            return careful
        stats = passes.quick(method, ExprSample(data.value))
        sound = let_scalars(stats, lambda stats: trusted(stats, wide))
        # The cast is for when there are no groups, where a scalar condition loses the dtype.
        return where(sound, quickly(data, stats | passes.TRUSTED), careful).cast(
            pl.Float64, strict=False
        )

    def cast(s: Record) -> Record:
        return {"value": number(s["x"], dtype).value}

    y: pl.Expr = pipeline({"x": x, "weights": weights}, cast, choose)
    return y


def _staged(
    scalars: Record, derive: Callable[[Record], Record], use: Callable[..., Value], *columns: Value
) -> Value:
    """Return `use(derive(scalars), *columns)`, deriving before the scalars are broadcast."""
    derived: Record = {}

    def pack(scalars: Record) -> pl.Expr:
        derived.update(derive(scalars))
        return pl.struct(v.alias(k) for k, v in derived.items() if isinstance(v, pl.Expr))

    def unpack(packed: pl.Expr, *columns: Value) -> Value:
        record = {k: field(packed, k) if isinstance(v, pl.Expr) else v for k, v in derived.items()}
        return use(record, *columns)

    return let(unpack, let_scalars(scalars, pack), *columns)
