"""Ranks, which have nothing to fit."""

from __future__ import annotations

import polars as pl

from polars_norm._engines.columns import By, Frame, choose, col, key_names, output_names, schema_of
from polars_norm._engines.dtypes import as_result
from polars_norm._engines.native.expression import is_scalar, once
from polars_norm._math import normal
from polars_norm._math.operands import keep, where
from polars_norm._methods import options
from polars_norm._methods.base import Selection


def check_output(output: str) -> str:
    return options.choice("output_distribution", output, "uniform", "normal")


def rank(frame: Frame, columns: Selection, output: str, by: By, suffix: str) -> Frame:
    schema = schema_of(frame)
    keys: list[str] = key_names(by, schema)
    chosen = choose(columns, schema, keys)
    results = (_ranks(col(name), dtype, output) for name, dtype in chosen.items())
    results = (y.over([*map(col, keys)]) if keys else y for y in results)
    return frame.with_columns(map(pl.Expr.alias, results, output_names(chosen, suffix, schema)))


def on_expression(x: pl.Expr, dtype: pl.DataType, output: str) -> pl.Expr:
    """Normal scores use struct fields, which a grouped reduction takes only inside a list."""
    if output == "normal" and is_scalar(x):
        value = x.cast(pl.Float64)
        return as_result(where(value.is_finite(), 0.0, value), dtype)
    return once(
        lambda parts: _ranks(parts["x"], dtype, output), {"x": x}, always=output == "normal"
    )


def _ranks(x: pl.Expr, dtype: pl.DataType, output: str) -> pl.Expr:
    """Return the average ranks, stretched to [0, 1] or made normal. Infinities take the ends."""
    finite = keep(x.is_finite(), x) if dtype.is_float() else x
    count = finite.count().cast(pl.Float64)
    if output == "normal":
        y, ends = normal.quantile((finite.rank() - 3 / 8) / (count + 1 / 4)), x.cast(pl.Float64)
    else:
        # The divisor is a column, or Polars would multiply by a scalar's reciprocal, and miss 1.
        y = (finite.rank() - where(count > 1, 1.0, 0.5)) / ((count - 1).clip(1.0) + x.is_null())
        ends = x.cast(pl.Float64).clip(0.0, 1.0)
    return as_result(y.fill_null(ends) if dtype.is_float() else y, dtype)
