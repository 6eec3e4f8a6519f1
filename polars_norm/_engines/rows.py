"""`per="row"`: each row is scaled by its own statistics."""

from __future__ import annotations

from collections.abc import Mapping

import polars as pl

from polars_norm._engines import apply
from polars_norm._engines.blocks.groups import Groups
from polars_norm._engines.blocks.measure import measure
from polars_norm._engines.blocks.table import Block, block_of, cut_up, stacked
from polars_norm._engines.blocks.threads import CHUNK, in_threads, slices
from polars_norm._engines.blocks.vectors import Vectors
from polars_norm._engines.columns import frame_of
from polars_norm._engines.dtypes import is_vector, result_dtype
from polars_norm._methods import Method


def transform(frame: pl.DataFrame, outputs: Mapping[str, str], method: Method) -> list[pl.Series]:
    """Scale the plain columns as one set, and each vector column as a set of its own."""
    results = {}
    plain = [frame[name] for name in outputs if not is_vector(frame[name].dtype)]
    if plain:
        alike = cut_up(stacked(plain), [str(i) for i in range(len(plain))])
        vectors = Vectors(frame_of(alike).select(pl.concat_arr(pl.all())).to_series())
        y = _scaled(vectors, method)
        for i, column in enumerate(plain):
            results[column.name] = y.gather_every(len(plain), i).cast(result_dtype(column.dtype))
    for name in outputs.keys() - results.keys():
        vectors = Vectors(frame[name])
        results[name] = vectors.like([_scaled(vectors, method)], name)
    return [results[name].alias(output) for name, output in outputs.items()]


def _scaled(vectors: Vectors, method: Method) -> pl.Series:
    def scale(block: Block, groups: Groups) -> pl.Series:
        link = apply.link_of(method, block.names, measure(block, groups, method), block.dtype)
        return apply.on_block([link], block, groups.spread, False)

    flat, sizes = vectors.flat, vectors.sizes[vectors.sizes > 0]
    if not sizes.size or sizes.min() < sizes.max():
        return in_threads(lambda groups: scale(block_of(flat), groups), [Groups(sizes)], 0)[0]
    size = int(sizes[0])

    def work(rows: slice) -> pl.Series:  # a block with a row for each vector
        count = rows.stop - rows.start
        part = flat.slice(rows.start * size, count * size)
        return scale(Block([vectors.name] * count, range(count), part), Groups.of([], size))

    return pl.concat(in_threads(work, slices(sizes.size, 2 * CHUNK // size), flat.len()))
