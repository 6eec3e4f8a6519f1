"""`per="row"`: each row is scaled by its own statistics."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import polars as pl

from polars_norm._engines import apply
from polars_norm._engines.blocks.groups import Groups
from polars_norm._engines.blocks.measure import measure
from polars_norm._engines.blocks.table import Block, block_of, cut_up, stacked
from polars_norm._engines.blocks.threads import CHUNK, in_threads, slices
from polars_norm._engines.blocks.vectors import Vectors
from polars_norm._engines.columns import frame_of
from polars_norm._engines.dtypes import is_narrow, is_vector, result_dtype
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
    flat, sizes = vectors.flat, vectors.sizes[vectors.sizes > 0]
    y = np.empty((1, flat.len()), np.float32 if is_narrow(flat.dtype) else float)
    size = int(sizes[0]) if sizes.size and sizes.min() == sizes.max() else 0

    def work(places: slice) -> None:
        """Vectors of one size are the rows of a block, and others the groups of one column."""
        part = flat[places]
        count = part.len() // size if size else 1
        block = Block([vectors.name] * count, range(count), part)
        groups = Groups.of([], size) if size else Groups(sizes)
        link = apply.link_of(method, block.names, measure(block, groups, method), block.dtype)
        y[0, places] = apply.results([link], block, groups.spread, False).ravel()

    length = max(2 * CHUNK // size, 1) * size if size else flat.len()
    in_threads(work, slices(flat.len(), length), flat.len())
    return block_of(flat).like(y)
