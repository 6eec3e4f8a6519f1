"""Ranks, which have nothing to fit."""

from __future__ import annotations

import math

import polars as pl

from polars_norm._engines.columns import By, Frame, choose, col, key_names, output_names, schema_of
from polars_norm._engines.dtypes import as_result
from polars_norm._math.operands import keep, where
from polars_norm._methods.base import Selection


def rank(frame: Frame, columns: Selection, by: By, suffix: str) -> Frame:
    schema = schema_of(frame)
    keys: list[str] = key_names(by, schema)
    chosen = choose(columns, schema, keys)
    results = (of_expression(col(name), dtype) for name, dtype in chosen.items())
    results = (y.over([*map(col, keys)]) if keys else y for y in results)
    return frame.with_columns(map(pl.Expr.alias, results, output_names(chosen, suffix, schema)))


def of_expression(x: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Return the average ranks, stretched to [0, 1]. Infinities take the ends, unranked."""
    finite = keep(x.is_finite(), x) if dtype.is_float() else x
    count = finite.count().cast(pl.Float64)
    # The divisor is a column because Polars would multiply by a scalar's reciprocal, and miss 1.
    gaps = (count - 1).clip(1.0) + x.is_null()
    y = (finite.rank() - where(count > 1, 1.0, 0.5)) / gaps
    if dtype.is_float():
        y = y.fill_null(where(x.is_nan(), math.nan, (x > 0).cast(pl.Float64)))
    return as_result(y, dtype)
