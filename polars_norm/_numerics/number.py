"""Any numeric dtype as Float64, without losing the digits that Float64 cannot hold."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from polars_norm._numerics.ops import Value, branch, is_zero, minus, plus

EXACT_INTEGERS = 2.0**52
"""Integers below this, and the differences between them, are exact in Float64."""


class Number(NamedTuple):
    """Data as `value + rest`: the nearest Float64, and what rounding to it lost."""

    value: Value
    rest: Value = 0.0

    def above(self, anchor: Value) -> Value:
        """Return the distance from the anchor. An anchor of 0 says that Float64 is enough."""
        if is_zero(self.rest):
            return minus(self.value, anchor)
        return branch(
            anchor == 0, lambda: self.value, lambda: plus(minus(self.value, anchor), self.rest)
        )


def number(x: pl.Expr, dtype: pl.DataType, value: pl.Expr | None = None) -> Number:
    """Split a numeric expression. `value` is its cast to Float64, if that is already at hand."""
    if value is None:
        value = x if dtype == pl.Float64 else x.cast(pl.Float64)
    if not is_wide(dtype):
        return Number(value)
    if isinstance(dtype, pl.Decimal):
        whole = x.cast(pl.Decimal(38, dtype.scale)).round()
        rounded, rest = number(whole.cast(pl.Int128), pl.Int128())
        return Number(value, ((rounded - value) + rest) + (x - whole).cast(pl.Float64))
    if dtype in (pl.Int128, pl.UInt128):
        nearest = value.cast(pl.Int128, strict=False)
        rest = (x.cast(pl.Int128, strict=False) - nearest).cast(pl.Float64)
        return Number(value, rest.fill_null(0.0))
    low = x & 2047  # without these 11 bits, the integer fits the 53 of a Float64
    return Number(value, ((x - low).cast(pl.Float64) - value) + low.cast(pl.Float64))


def is_wide(dtype: pl.DataType) -> bool:
    """Whether the dtype has more digits than Float64."""
    return type(dtype) in (pl.Int64, pl.UInt64, pl.Int128, pl.UInt128, pl.Decimal)


def result_dtype(dtype: pl.DataType) -> type[pl.DataType]:
    return pl.Float32 if type(dtype) in (pl.Float32, pl.Float16) else pl.Float64


def as_result(y: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Give a Float64 result the dtype that input of this dtype gets."""
    return y if result_dtype(dtype) is pl.Float64 else y.cast(pl.Float32)


def check_numeric(name: str, dtype: pl.DataType) -> None:
    if not dtype.is_numeric():
        raise TypeError(f"column `{name}` is {dtype}, not numeric; cast it first, or leave it out")


def with_dtype(x: pl.Expr, build: Callable[[pl.Expr, pl.DataType, str], pl.Expr]) -> pl.Expr:
    """Call `build(x, dtype, name)` for each column of `x` while the query is planned."""

    def named(x: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        name = x.meta.output_name(raise_if_undetermined=False)  # `pl.element()` has none
        return build(x, dtype, str(x)) if name is None else build(x, dtype, name).alias(name)

    return x.pipe_with_dtype(named)
