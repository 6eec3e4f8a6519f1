"""Transforms that have nothing to fit: ranks, and rows of unit length."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import polars as pl

from polars_norm._methods import options
from polars_norm._numerics.conditioning import BOOST
from polars_norm._numerics.number import as_result, check_numeric
from polars_norm._numerics.ops import (
    Value,
    between,
    branch,
    is_finite,
    keep,
    let,
    sqrt,
    where,
    zero_to_one,
)

Fold: TypeAlias = Callable[[str, Callable[[Value], Value]], Value]
"""Takes "sum" or "max", and a function of an element, and reduces each vector."""


def rank(x: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Return the average ranks, stretched to [0, 1]. Infinities take the ends, unranked."""
    finite = keep(x.is_finite(), x) if dtype.is_float() else x
    count = finite.count().cast(pl.Float64)
    # The divisor is a column because Polars would multiply by a scalar's reciprocal, and miss 1.
    gaps = (count - 1).clip(1.0) + x.is_null()
    y = (finite.rank() - where(count > 1, 1.0, 0.5)) / gaps
    if dtype.is_float():
        y = y.fill_null(where(x.is_nan(), math.nan, (x > 0).cast(pl.Float64)))
    return as_result(y, dtype)


def check_p(p: Any) -> float:
    return float(options.choice("p", p, 1, 2, math.inf))


def length(fold: Fold, fold_rarely: Fold, p: float) -> Value:
    """Return the p-norm of each vector's finite elements, or 1 for a zero vector."""

    def norm(fold: Fold, element: Callable[[Value], Value]) -> Value:
        if p == 2:
            return sqrt(fold("sum", lambda x: element(x) ** 2))
        return fold("sum" if p == 1 else "max", lambda x: abs(element(x)))

    def boosted(boost: float) -> Value:
        return norm(fold_rarely, lambda x: where(is_finite(x), x * boost, 0.0)) / boost

    def carefully() -> Value:
        return let(choose, boosted(1 / BOOST), boosted(1.0), boosted(BOOST))

    def choose(large: Value, usual: Value, small: Value) -> Value:
        return where(usual > 1e100, large, where(usual > 1e-100, usual, zero_to_one(small)))

    quick = norm(fold, lambda x: x)
    return branch(between(quick, 1e-100, 1e100), lambda: quick, carefully)


def fold_within(x: pl.Expr, namespace: str) -> Fold:
    def fold(how: str, f: Callable[[Value], Value]) -> Value:
        mapped = getattr(x, namespace).eval(f(pl.element()))
        return getattr(getattr(mapped, namespace), how)()

    return fold


def is_vector(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.List | pl.Array)


def unit_within(x: pl.Expr, dtype: pl.DataType, name: str, p: float) -> pl.Expr:
    """Return each list or array of the column at unit length."""
    if not isinstance(dtype, pl.List | pl.Array):
        raise TypeError(
            f"column `{name}` is {dtype}, not a List or an Array; to give each row of several "
            "columns unit length, call `unit` on the frame"
        )
    inner = dtype.inner() if isinstance(dtype.inner, type) else dtype.inner
    check_numeric(name, inner)

    namespace = "list" if isinstance(dtype, pl.List) else "arr"

    def cast(x: pl.Expr, to: Callable[[pl.Expr], pl.Expr]) -> pl.Expr:
        result: pl.Expr = x if inner == pl.Float64 else getattr(x, namespace).eval(to(pl.element()))
        return result

    def scaled(x: pl.Expr) -> Value:
        fold = fold_within(x, namespace)
        return x / length(fold, fold, p).fill_null(1.0)

    y = let(scaled, cast(x, lambda element: element.cast(pl.Float64)))
    return cast(y, lambda element: as_result(element, inner))
