"""Runs of values that are each scaled by their own statistics: groups in runs, and `per="row"`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from polars_norm._engines.apply import on_values
from polars_norm._engines.blocks.groups import Groups
from polars_norm._engines.blocks.measure import measure
from polars_norm._engines.blocks.table import Block, block_of, map_rows
from polars_norm._engines.blocks.threads import CHUNK, in_threads
from polars_norm._engines.blocks.vectors import Vectors
from polars_norm._engines.columns import get_columns
from polars_norm._engines.dtypes import is_narrow, is_vector
from polars_norm._engines.links import link_of
from polars_norm._math.operands import Array
from polars_norm._methods import Method


def scale(columns: Sequence[pl.Series], sizes: Array, method: Method) -> list[pl.Series]:
    """Scale runs of these sizes, none of them 0, in pieces of whole runs."""
    edges = np.append(0, sizes.cumsum())
    firsts = edges.searchsorted(np.arange(0, edges[-1], 2 * CHUNK))
    pieces = list(pairwise(np.unique(np.append(firsts, sizes.size)).tolist()))

    def piece(column: pl.Series, first: int, last: int) -> Array:
        """Runs of one size are the rows of a block, and others the groups of one column."""
        own, rows = sizes[first:last], slice(edges.item(first), edges.item(last))
        count, groups = (own.size, Groups(own[:1])) if np.ptp(own) == 0 else (1, Groups(own))
        block = Block([column.name] * count, range(count), column[rows])
        return _scaled(block, groups, method).ravel()

    def whole(column: pl.Series) -> pl.Series:
        y = np.empty(len(column), np.float32 if is_narrow(column.dtype) else float)

        def work(ends: tuple[int, int]) -> None:
            y[edges[ends[0]] : edges[ends[1]]] = piece(column, *ends)

        in_threads(work, pieces, y.size)
        return block_of(column).like(y)

    return in_threads(whole, columns, len(columns) * edges.item(-1))


def per_row(frame: pl.DataFrame, outputs: Mapping[str, str], method: Method) -> list[pl.Series]:
    """Scale the plain columns as one set, and each vector column as a set of its own."""
    plain = [x for x in get_columns(frame, list(outputs)) if not is_vector(x.dtype)]
    row = Groups.of([], len(plain))
    scaled = map_rows(lambda block: _scaled(block, row, method), plain) if plain else []
    results = {y.name: y for y in scaled}
    for name in outputs.keys() - results.keys():
        vectors = Vectors(frame[name])
        flat, sizes = vectors.flat.alias(name), vectors.sizes
        results[name] = vectors.like(scale([flat], sizes[sizes > 0], method), name)
    return [results[name].alias(output) for name, output in outputs.items()]


def _scaled(block: Block, groups: Groups, method: Method) -> Array:
    link = link_of(method, block.names, measure(block, groups, method), block.dtype)
    return on_values([link], block, groups.spread, False)
