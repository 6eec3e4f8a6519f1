"""Any numeric dtype as Float64, without losing the digits that Float64 cannot hold."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import polars as pl

from polars_norm._math.exact import Exact, rounded

Build: TypeAlias = Callable[[pl.Expr, pl.DataType, str], pl.Expr]
"""Makes a result from a column, its dtype and its name."""


def split(x: pl.Expr, dtype: pl.DataType) -> Exact[pl.Expr]:
    """Return a numeric expression as its nearest Float64 and the rest."""
    value = x if dtype == pl.Float64 else x.cast(pl.Float64)
    if not is_wide(dtype):
        return Exact(value)
    if isinstance(dtype, pl.Decimal):
        whole = x.cast(pl.Decimal(38, dtype.scale)).round()
        near = split(whole.cast(pl.Int128), pl.Int128())
        rest = ((near.value - value) + near.distance) + (x - whole).cast(pl.Float64)
        # Less what the fraction lost in its own cast, the rest is too small to move the value.
        return rounded(value, rest - rest.clip(-(2.0**-55), 2.0**-55))
    if dtype in (pl.Int128, pl.UInt128):
        rest = x.cast(pl.Int128, strict=False) - value.cast(pl.Int128, strict=False)
        return rounded(value, rest.cast(pl.Float64).fill_null(0.0))
    low = x & 2047  # without these 11 bits, the integer fits the 53 of a Float64
    return rounded(value, ((x - low).cast(pl.Float64) - value) + low.cast(pl.Float64))


def is_wide(dtype: pl.DataType) -> bool:
    """Whether the dtype has more digits than Float64."""
    return type(dtype) in (pl.Int64, pl.UInt64, pl.Int128, pl.UInt128, pl.Decimal)


def is_narrow(dtype: pl.DataType) -> bool:
    """Whether results for this dtype are Float32."""
    return type(dtype) in (pl.Float32, pl.Float16)


def result_dtype(dtype: pl.DataType) -> pl.DataType:
    return pl.Float32() if is_narrow(dtype) else pl.Float64()


def as_result(y: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Give a Float64 result the dtype that input of this dtype gets."""
    return y.cast(pl.Float32) if is_narrow(dtype) else y


def not_numeric(name: str, dtype: pl.DataType) -> str:
    fix = "cast it first, or leave it out"
    if dtype == pl.String:
        fix += '; if markers such as "NA" made it text, read the file with `null_values`'
    return f"column `{name}` is {dtype}, not numeric; {fix}"


def check_numeric(name: str, dtype: pl.DataType) -> None:
    if not dtype.is_numeric():
        raise TypeError(not_numeric(name, dtype))


def with_dtype(x: pl.Expr, build: Build) -> pl.Expr:
    """Call `build` for each column of `x` while the query is planned."""

    def named(x: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        if x.meta.root_names() and (name := _name(x)) is not None:
            return build(x, dtype, name).alias(name)
        leaf = _namesake(x)  # Polars cannot tell the name of a field or an element
        return named_like(leaf, build(x, dtype, _name(leaf) or str(leaf)))

    return x.pipe_with_dtype(named)


def named_like(x: pl.Expr, y: pl.Expr) -> pl.Expr:
    """Return `y` under the name of `x`, which may stand for several. The optimiser drops `x`."""
    return pl.when(False).then(x.first().cast(pl.Null, strict=False)).otherwise(y)


def _namesake(x: pl.Expr) -> pl.Expr:
    """Return a small expression with the same name."""
    parts, name = x.meta.pop(), _name(x)
    if parts and name is not None and parts[-1].alias(name).meta.eq(x):
        return pl.lit(None).alias(name)
    return _namesake(parts[-1]) if parts else x


def _name(x: pl.Expr) -> str | None:
    return x.meta.output_name(raise_if_undetermined=False)
