"""A method as one self-contained expression, which also works under `over` and in `agg`.

Methods of sums and extremes try the quick pass, and have a careful branch beside it. The others
go straight to the careful passes, as the stages of a pipeline.
"""

from __future__ import annotations

from collections.abc import Callable

import polars as pl

from polars_norm._methods import Estimator, Method
from polars_norm._numerics.conditioning import conclude, condition, conditioned, is_noise, trusted
from polars_norm._numerics.number import Number, as_result, is_wide, number
from polars_norm._numerics.ops import (
    Record,
    Value,
    in_memory,
    is_zero,
    keep,
    let,
    minus,
    pipeline,
    where,
)
from polars_norm._numerics.sample import AnchoredSample, ExprSample
from polars_norm._scopes import passes

_SHORTCUTS = {"plain": False, "hits": False, "aggregates": True}
"""The flags that let a formula skip work would, here, cost more to find than they save."""


def transform(
    method: Method, x: pl.Expr, dtype: pl.DataType, name: str, weights: pl.Expr | None = None
) -> pl.Expr:
    """Return the column transformed with its own statistics."""

    def derive(stats: Record) -> Record:
        return method.constants(stats | method.parameters(stats)) | _SHORTCUTS

    def forward(x: Number, p: Record) -> Value:
        y = method.forward(Number(method.check(x.value, [name]), x.rest), p)
        # Without a usable value there are no parameters, but NaN and infinities stay.
        return y.fill_null(x.value if weights is None else keep(~x.value.is_finite(), x.value))

    def screened(x: pl.Expr) -> Value:
        data, sample = number(x, dtype), AnchoredSample(x, dtype)
        p = derive(_anchored(method, sample))
        p["lift"] = (1e-200 / sample.size).clip(1.0) if dtype == pl.Float64 else 1.0
        if is_zero(p["origin"]):  # nothing is subtracted
            y = forward(Number(data.value), p)
        else:
            p |= {"origin": 0.0, "center": minus(p["center"], sample.low.rest)}
            y = method.forward(Number(sample.distance(x)), p)
            y = y.fill_null(data.value) if dtype.is_float() else y
        for sound, stats in _quick_tries(method, x, dtype):
            y = where(sound, method.forward(data, derive(stats) | {"plain": True}), y)
        return y.cast(pl.Float64, strict=False)  # with no groups, `when` loses the dtype

    if method.streams and weights is None:
        return as_result(in_memory(once(screened, x)), dtype)
    return as_result(in_memory(_staged(method, x, dtype, name, weights, derive, forward)), dtype)


def summarize(
    method: Estimator, x: pl.Expr, dtype: pl.DataType, name: str, weights: pl.Expr | None = None
) -> pl.Expr:
    """Return the column's summary, as an aggregate."""

    def on_every_row(x: Number, p: Record) -> Value:
        return let(lambda value, _: value, p["value"], x.value)

    def screened(x: pl.Expr) -> Value:
        def column(stats: Record) -> Value:  # Polars skips a branch only if it is a column
            value = pipeline(stats, lambda s: method.parameters(s)["value"])
            return on_every_row(Number(x), {"value": value})

        careful, tries = _anchored(method, AnchoredSample(x, dtype)), _quick_tries(method, x, dtype)
        y = (
            column(careful)
            if tries or not x.meta.is_column()
            else method.parameters(careful)["value"]
        )
        for sound, stats in tries:
            y = where(sound, column(stats), y)
        return y.cast(pl.Float64, strict=False)

    if weights is None:
        y = once(screened, x)
    else:
        y = _staged(method, x, dtype, name, weights, method.parameters, on_every_row)
    return as_result(y.implode().list.first(), dtype)


def once(formula: Callable[[pl.Expr], Value], x: pl.Expr) -> Value:
    """Like `let`, which is slow to plan and which a plain column does not need."""
    return formula(x) if x.meta.is_column() else let(formula, x)


def _quick_tries(method: Estimator, x: pl.Expr, dtype: pl.DataType) -> list[tuple[Value, Record]]:
    """Return quick statistics, each with whether it is exact. The one to try first comes last.

    Integers and Decimals need no mask, and so their careful statistics are as quick.
    """
    value = number(x, dtype).value
    tries = [value.drop_nans()] * (dtype == pl.Float64) + [value] * dtype.is_float()
    quick = [passes.quick(method, ExprSample(values)) | passes.TRUSTED for values in tries]
    return [(trusted(stats, False), stats) for stats in quick]


def _anchored(method: Estimator, sample: AnchoredSample) -> Record:
    noise = is_noise(sample.max(), sample.size) if sample.dtype == pl.Float64 else False
    return method.statistics(sample) | {"anchor": sample.anchor, "noise": noise}


def _staged(
    method: Estimator,
    x: pl.Expr,
    dtype: pl.DataType,
    name: str,
    weights: pl.Expr | None,
    derive: Callable[[Record], Record],
    finish: Callable[[Number, Record], Value],
) -> Value:
    """Return `finish(x, derive(stats))`, with the statistics from the careful passes."""

    def run(x: pl.Expr, weights: Value) -> Value:
        data = number(x, dtype)
        usable = passes.usable(data.value, weights)
        finite = keep(usable, data.value)
        weights = None if weights is None else keep(usable, weights)
        bounds = passes.bounds(method, ExprSample(finite, weights))
        stats: Record = {}

        def anchor(s: Record) -> Record:
            stats.update(condition(_scalars(s, bounds), is_wide(dtype), method.averages))
            values = conditioned(Number(s["finite"], s["rest"]), stats)
            return dict.fromkeys(bounds) | stats | {"finite": values}

        def measure(s: Record) -> Record:
            sample = ExprSample(s["finite"], s["weights"], s["anchor"], (name, dtype))
            found = passes.careful(method, sample)
            stats.update(found)
            return found | {"finite": None, "weights": None}

        def parameters(s: Record) -> Record:
            return dict.fromkeys(stats) | derive(conclude(_scalars(s, stats), dtype == pl.Float64))

        start = data._asdict() | bounds | {"finite": finite, "weights": weights}
        return pipeline(
            start, anchor, measure, parameters, lambda s: finish(Number(s["value"], s["rest"]), s)
        )

    return once(lambda x: run(x, None), x) if weights is None else let(run, x, weights)


def _scalars(fields: Record, names: Record) -> Record:
    """Return broadcast aggregates as scalars again, to do arithmetic on them only once."""
    return {name: fields[name] if name == "knots" else fields[name].first() for name in names}
