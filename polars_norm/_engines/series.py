"""One-step calls on a Series whose statistics are plain numbers, which spares building a frame."""

from __future__ import annotations

import numpy as np
import polars as pl

from polars_norm._engines import apply, reductions
from polars_norm._engines.blocks.table import block_of
from polars_norm._engines.dtypes import is_narrow
from polars_norm._engines.links import Link, run
from polars_norm._math.exact import Exact
from polars_norm._methods import Method
from polars_norm._methods.summaries import Summary


def transform(column: pl.Series, method: Method) -> pl.Series | None:
    """Return the scaled column, or None if its statistics need more care."""
    if (found := reductions.of_column(column, method)) is None:
        return None
    p = method._prepared(method._parameters(reductions.as_statistics(found)))
    link = Link(method, [column.name], p)
    if apply.suits_polars([method], column):
        job = apply.Job([link], ["x"], [column.name])
        return apply.with_polars(column.to_frame("x"), [job], False)[0]
    block = block_of(column)
    with np.errstate(all="ignore"):
        y = run(link, Exact(block.values.astype(float, copy=False)), None, False)
        return block.like(y).alias(column.name)


def summarize(column: pl.Series, method: Summary) -> float | None:
    """Return the summary, NaN if it is undefined, or None if the statistics need more care."""
    if (found := reductions.of_column(column, method)) is None:
        return None
    numbers = {name: np.float64(x) for name, x in found.items()}  # which may be divided by 0
    with np.errstate(all="ignore"):
        value = method._value(reductions.as_statistics(numbers))
        return float(np.float32(value) if is_narrow(column.dtype) else value)
