"""List and Array columns taken apart into plain ones, and put together again."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl

from polars_norm._engines.blocks.table import Block, to_lists
from polars_norm._engines.columns import Element, numbered_names
from polars_norm._engines.dtypes import is_vector
from polars_norm._math.operands import Array

DENSE = 16
"""From this width on, it is quicker to work on all positions at once than on each in turn."""


class Vectors:
    """The numbers in a column of vectors, which may be nested.

    Attributes
    ----------
    flat
        The numbers end to end. A null vector has none.
    """

    def __init__(self, column: pl.Series) -> None:
        self.name, self.rows, flat = column.name, column.len(), column.alias("x")
        self._levels: list[pl.Series] = []
        while is_vector(flat.dtype):
            self._levels.append(flat)
            flat = flat.explode(empty_as_null=False, keep_nulls=False)
        self.flat = flat.cast(pl.Float64) if flat.dtype == pl.Null else flat

    @cached_property
    def sizes(self) -> Array:
        """How many numbers each row has."""
        ends = np.arange(self.rows + 1)
        for level in self._levels:
            ends = np.append(0, _lengths(level).cumsum())[ends]
        return np.diff(ends)

    def width(self, fitted: int | None = None) -> int:
        """Return the length of the last axis, which must be one. It is 0 if it cannot be known."""
        last = self._levels[-1]
        dtype = last.dtype
        found = (
            [dtype.size]
            if isinstance(dtype, pl.Array)
            else last.list.len().drop_nulls().unique().sort()
        )
        if fitted is not None and (odd := [size for size in found if size != fitted]):
            raise ValueError(wrong_length(self.name, fitted, odd[0]))
        if len(found) > 1:
            raise ValueError(
                f"column `{self.name}` has vectors of lengths {found[0]} and {found[-1]}, so their "
                'positions do not line up; pass `per="row"` or `per="all"`'
            )
        return fitted or (int(found[0]) if len(found) else 0)

    def owners(self, width: int) -> Array:
        """Return the row that each run of this many numbers comes from."""
        return np.arange(self.sizes.size).repeat(self.sizes // width)

    def columns(self, width: int) -> pl.DataFrame:
        """Return a column for each position."""
        names = [Element(self.name, i) for i in range(width)]
        if width == 1:
            return self.flat.to_frame(names[0])
        return self.flat.reshape((-1, width)).arr.to_struct(names).struct.unnest()

    def block(self, names: Sequence[str]) -> Block:
        return Block(names, range(len(names)), self.flat, interleaved=True)

    def like(self, columns: Sequence[pl.Series], name: str) -> pl.Series:
        """Return the results for each position, or all end to end, in the shape of the vectors."""
        y = columns[0].alias("x")
        if len(columns) > 1:
            y = numbered_names(columns).select(pl.concat_arr(pl.all())).to_series()
            y = y.explode(empty_as_null=False)
        for level in reversed(self._levels):
            if isinstance(dtype := level.dtype, pl.Array):
                y = y.reshape((level.count(), dtype.size, *getattr(y.dtype, "shape", ())))
            else:
                y = to_lists(y, _lengths(level.drop_nulls()))
            if level.has_nulls():
                present = pl.first().is_not_null()
                places = pl.when(present).then(present.cum_sum() - 1)
                y = y.gather(level.to_frame().select(places).to_series())
        return y.alias(name)


def _lengths(vectors: pl.Series) -> Array:
    """Return the length of each vector, which is 0 for null."""
    dtype = vectors.dtype
    if isinstance(dtype, pl.Array) and not vectors.has_nulls():
        return np.full(len(vectors), dtype.size)
    lengths = vectors.arr.len() if isinstance(dtype, pl.Array) else vectors.list.len()
    return lengths.fill_null(0).to_numpy().astype(np.intp)


def wrong_length(name: str, fitted: int, found: object = "another length") -> str:
    size = f"length {found}" if isinstance(found, int) else found
    return (
        f"column `{name}` has a vector of {size}, but was fitted on length {fitted}; fit it again"
    )
