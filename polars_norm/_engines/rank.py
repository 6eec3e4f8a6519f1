"""Ranks, which have nothing to fit."""

from __future__ import annotations

import numpy as np
import polars as pl

from polars_norm._engines.blocks.groups import gather
from polars_norm._engines.blocks.table import Block, cut_up, map_blocks
from polars_norm._engines.columns import (
    By,
    Frame,
    choose,
    col,
    in_order,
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
        names = dict(zip(chosen, outputs, strict=True))

        def work(block: Block) -> list[pl.Series]:
            return cut_up(of_block(block, output), [names[name] for name in block.names])

        ranked = (y for part in map_blocks(work, frame, chosen) for y in part)
        return with_series(frame, in_order(ranked, outputs))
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
def of_block(block: Block, output: str) -> pl.Series:
    """NumPy sorts about twice as fast as Polars ranks."""
    x = block.values if is_zero(block.rest) else pack(block.exact())
    finite, (columns, rows) = np.isfinite(x), x.shape
    whole = finite.all()
    # NaN would sort last too, but on a slower path.
    keys = x if whole else np.where(finite, x, np.inf)
    order = keys.argsort()
    if columns > 1:
        order += rows * np.arange(columns)[:, None]
    ordered = gather(keys.ravel(), order)
    fresh = np.ones(x.shape, bool)
    np.not_equal(ordered[:, 1:], ordered[:, :-1], out=fresh[:, 1:])
    ranks = np.arange(1.0, rows + 1)[None]
    if not (fresh | ~np.isfinite(ordered)).all():
        starts = np.flatnonzero(fresh)
        ties = np.append(starts[1:], x.size) - starts
        ranks = (starts % rows + (ties + 1) / 2).repeat(ties).reshape(x.shape)
    count = np.array(float(rows)) if whole else finite.sum(axis=1, keepdims=True, dtype=float)
    y = np.empty(x.shape)
    y.ravel()[order] = _score(ranks, count, output)
    return block.like(y if whole else np.where(finite, y, _ends(x.real, output)))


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
