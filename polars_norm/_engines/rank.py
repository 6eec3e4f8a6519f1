"""Ranks, which have nothing to fit."""

from __future__ import annotations

import numpy as np
import polars as pl

from polars_norm._engines.blocks.groups import gather
from polars_norm._engines.blocks.table import block_of
from polars_norm._engines.blocks.threads import in_threads
from polars_norm._engines.columns import (
    By,
    Frame,
    choose,
    col,
    key_names,
    output_names,
    schema_of,
    with_series,
)
from polars_norm._engines.dtypes import as_result
from polars_norm._engines.native.expression import is_scalar, once
from polars_norm._math import normal
from polars_norm._math.exact import pack
from polars_norm._math.operands import V, clip, is_zero, keep, true_divide, where
from polars_norm._methods import options
from polars_norm._methods.base import Selection


def check_output(output: str) -> str:
    return options.choice("output_distribution", output, "uniform", "normal")


def rank(frame: Frame, columns: Selection, output: str, by: By, suffix: str) -> Frame:
    schema = schema_of(frame)
    keys: list[str] = key_names(by, schema)
    chosen = choose(columns, schema, keys)
    outputs = output_names(chosen, suffix, schema)
    if isinstance(frame, pl.DataFrame) and not keys:
        size = frame.height * len(chosen)
        ranked = in_threads(lambda name: of_column(frame[name], output), list(chosen), size)
        return with_series(frame, map(pl.Series.alias, ranked, outputs))
    results = (_ranks(col(name), dtype, output) for name, dtype in chosen.items())
    results = (y.over([*map(col, keys)]) if keys else y for y in results)
    return frame.with_columns(map(pl.Expr.alias, results, outputs))


def _score(rank: V, count: V, output: str) -> V:
    if output == "normal":
        return normal.quantile((rank - 3 / 8) / (count + 1 / 4))
    return true_divide(rank - where(count > 1, 1.0, 0.5), clip(count - 1, 1.0))


def _ends(x: V, output: str) -> V:
    """Return the results for the values that are not ranked."""
    return x if output == "normal" else clip(x, 0.0, 1.0)


@np.errstate(all="ignore")
def of_column(column: pl.Series, output: str) -> pl.Series:
    """NumPy sorts about twice as fast as Polars ranks."""
    block = block_of(column)
    x = block.values[0] if is_zero(block.rest) else pack(block.exact())[0]
    y, finite = np.empty(x.size), np.isfinite(x)
    if finite.all():
        order = x.argsort()
    else:
        y[:] = _ends(x.real, output)
        rows = np.flatnonzero(finite)
        order = rows[x[rows].argsort()]
    ordered = gather(x, order)
    edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
    scores = _score((edges[:-1] + edges[1:] + 1) / 2, np.array(float(order.size)), output)
    if order.size:
        y[order] = scores if scores.size == order.size else scores.repeat(np.diff(edges))
    return block.like(y[None])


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
    y = _score(finite.rank(), count, output)
    return as_result(
        y.fill_null(_ends(x.cast(pl.Float64), output)) if dtype.is_float() else y, dtype
    )
