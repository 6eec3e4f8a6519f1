"""A method as one self-contained expression, which also works under `over` and in `agg`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import polars as pl

from polars_norm._methods import Estimator, Method
from polars_norm._numerics.conditioning import conclude, condition, conditioned, trusted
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

_SHORTCUTS = ("plain", "hits")
"""Flags that let a formula skip work, which on the careful branch are not worth finding."""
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

        def derive(stats: Record) -> Record:
            p = method.constants(stats | method.parameters(stats) | tables)
            return {key: value for key, value in p.items() if key not in {*tables, *_SHORTCUTS}}

        def apply(p: Record, value: Value, rest: Value, *columns: Value) -> Value:
            p |= dict(zip(tables, columns, strict=True)) | dict.fromkeys(_SHORTCUTS, False)
            y = method.forward(Number(method.check(value, [name]), rest), p)
            return unfitted(y, value)

        scalars = {key: value for key, value in stats.items() if key not in tables}
        return _staged(scalars, dtype, derive, apply, *x, *tables.values())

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
) -> Value:
    wide, screened = is_wide(dtype), _is_screened(method, weights)
    frame: Record = {}

    def mask(s: Record) -> Record:
        usable = passes.usable(s["value"], s["weights"])
        masked = None if weights is None else keep(usable, s["weights"])
        return {"finite": keep(usable, s["value"]), "weights": masked}

    def first_pass(s: Record) -> Record:
        def choose_frame(bounds: Record) -> pl.Expr:
            frame.update(condition(bounds, wide, method.averages))
            return pl.struct(**frame)

        bounds = passes.bounds(method, ExprSample(s["finite"], s["weights"]))
        return {"frame": let_scalars(bounds, choose_frame)}

    def unpacked(s: Record) -> Record:
        return {name: field(s["frame"], name) for name in frame}

    def anchor(s: Record) -> Record:
        return {"finite": conditioned(Number(s["finite"], s["rest"]), unpacked(s))}

    def second_pass(s: Record) -> Value:
        own = unpacked(s)
        sample = ExprSample(s["finite"], s["weights"], own["anchor"], (name, dtype))
        stats = passes.careful(method, sample) | {k: x.first() for k, x in own.items()}
        return carefully(Number(s["value"], s["rest"]), stats)

    def choose(s: Record) -> Value:
        data = number(s["x"], dtype, s["value"])
        start = data._asdict() | {"weights": s["weights"]}
        careful = pipeline(start | mask(start), first_pass, anchor, second_pass)
        if not screened:
            return careful
        stats = passes.quick(method, ExprSample(data.value))
        sound = let_scalars(stats, lambda stats: trusted(stats, wide))
        # The cast is for when there are no groups, where a scalar condition loses the dtype.
        return where(sound, quickly(data, stats | passes.TRUSTED), careful).cast(
            pl.Float64, strict=False
        )

    # Planning takes longer with each level of `let`, so a plain column goes without.
    start = {"x": x, "value": number(x, dtype).value, "weights": weights}
    if not x.meta.is_column():
        y = pipeline(
            start | {"value": None}, lambda s: {"value": number(s["x"], dtype).value}, choose
        )
    else:
        y = choose(start) if dtype == pl.Float64 and weights is None else pipeline(start, choose)
    return y


def _staged(
    stats: Record,
    dtype: pl.DataType,
    derive: Callable[[Record], Record],
    use: Callable[..., Value],
    *columns: Value,
) -> Value:
    """Return `use(derive(stats), *columns)`, deriving before the scalars are broadcast."""
    derived: Record = {}

    def pack(scalars: Record) -> pl.Expr:
        derived.update(derive(scalars))
        return pl.struct(v.alias(k) for k, v in derived.items() if isinstance(v, pl.Expr))

    def unpack(packed: pl.Expr, *columns: Value) -> Value:
        record = {k: field(packed, k) if isinstance(v, pl.Expr) else v for k, v in derived.items()}
        return use(record, *columns)

    return let(
        unpack, let_scalars(stats, partial(conclude, float64=dtype == pl.Float64), pack), *columns
    )
