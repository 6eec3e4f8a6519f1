"""Applying chains to columns in memory, with NumPy or with Polars, whichever is quicker."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import polars as pl

from polars_norm._engines.blocks.table import Block, cut_up, map_blocks
from polars_norm._engines.blocks.threads import CHUNK, in_threads, slices
from polars_norm._engines.columns import col, schema_of
from polars_norm._engines.dtypes import is_narrow, is_wide
from polars_norm._engines.links import Link, in_float32, needs_rest, on_array, on_expression
from polars_norm._math.exact import rounded
from polars_norm._math.operands import (
    PIECE,
    Array,
    is_large,
)
from polars_norm._methods import Fixed, Method
from polars_norm._methods.statistics import NATIVE

Spread: TypeAlias = Callable[[Array, slice], Array]
"""Takes a value for each column and group, and returns it for some rows."""

_SHORT = 2**13
"""On columns, or chunks of them, that are shorter than this, NumPy is quicker than a query."""
_STREAMED = 2**19
"""Longer columns leave the cache between operations, unless they are streamed."""


class Job(NamedTuple):
    """Some columns, the chain that they go through, and the names of their results."""

    links: Sequence[Link]
    inputs: Sequence[str]
    outputs: Sequence[str]


def on_frame(
    frame: pl.DataFrame, jobs: Sequence[Job], numbers: pl.Series | None, inverse: bool
) -> list[pl.Series]:
    """Apply chains to plain columns. `numbers` has the group of each row."""
    methods = (link.method for job in jobs for link in job.links)
    if jobs and numbers is None and suits_polars(methods, frame.get_column(jobs[0].inputs[0])):
        return with_polars(frame, jobs, inverse)
    return [y for job in jobs for y in _with_numpy(frame, job, numbers, inverse)]


def suits_polars(methods: Iterable[Method], column: pl.Series) -> bool:
    """Whether to leave the arithmetic to Polars: it is quicker where that is light and long."""
    least = min(_SHORT * column.n_chunks(), _STREAMED)
    return column.len() > least and _is_light(methods)


def _is_light(methods: Iterable[Method]) -> bool:
    """Whether the formulas take only a few operations, and no function such as a logarithm."""
    return all(NATIVE.issuperset(m._statistics) and not isinstance(m, Fixed) for m in methods)


def with_polars(frame: pl.DataFrame, jobs: Iterable[Job], inverse: bool) -> list[pl.Series]:
    schema, results = schema_of(frame), []
    for links, inputs, outputs in jobs:
        for name, output, *own in zip(inputs, outputs, *map(Link.each, links), strict=True):
            y = on_expression(own, col(name), schema[name], None, inverse)
            results.append(y.alias(output))
    if frame.height > _STREAMED:
        return frame.lazy().select(results).collect(engine="streaming").get_columns()
    return frame.select(results).get_columns()


def _with_numpy(
    frame: pl.DataFrame, job: Job, numbers: pl.Series | None, inverse: bool
) -> list[pl.Series]:
    group = None if numbers is None else numbers.to_numpy().astype(np.intp)
    spread = None if group is None else lambda cells, rows: cells.take(group[rows], axis=1)

    def work(block: Block) -> list[pl.Series]:
        if len(block.places) == len(job.inputs):
            return cut_up(on_block(job.links, block, spread, inverse), job.outputs)
        links = [link.only(block.places) for link in job.links]
        outputs = [job.outputs[i] for i in block.places]
        return cut_up(on_block(links, block, spread, inverse), outputs)

    schema = schema_of(frame)
    parts = map_blocks(work, frame, {name: schema[name] for name in job.inputs})
    return [y for part in parts for y in part]


def on_block(
    links: Sequence[Link], block: Block, spread: Spread | None, inverse: bool
) -> pl.Series:
    """Apply a chain to the columns of a block, and return the results laid out as they are."""
    y = on_values(links, block, spread, inverse)
    return block.like(y, any(link.known is not True for link in links))


def on_values(links: Sequence[Link], block: Block, spread: Spread | None, inverse: bool) -> Array:
    """Return the results for a block, with NaN for null."""
    values = block.values
    rest = block.rest if is_wide(block.dtype) and needs_rest(links[0], inverse) else 0.0
    narrow = values.dtype == np.float32 and is_large(values) and in_float32(links, inverse)
    links = [narrow] if narrow else links

    def piece(rows: slice) -> Array:
        x = values[:, rows].astype(np.float32 if narrow else float, copy=False)
        lost = rest if isinstance(rest, float) else rest[:, rows]
        by_row = None if spread is None else lambda cells: spread(cells, rows)
        return on_array(links, rounded(x, lost), by_row, inverse)

    def work(rows: slice) -> None:
        y[:, rows] = piece(rows)

    # Threads wait for each other between NumPy's calls, so light formulas take larger pieces.
    size = 2 * CHUNK if _is_light(link.method for link in links) else PIECE
    length = max(size // len(values), 1 if block.layout == "F" else 4096)
    pieces = slices(block.shape[1], length)
    if len(pieces) == 1:
        with np.errstate(all="ignore"):
            return piece(pieces[0])
    y = np.empty(block.shape, np.float32 if is_narrow(block.dtype) else float, block.layout)
    in_threads(work, pieces, values.size)
    return y
