"""Columns of a DataFrame as NumPy blocks, and back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, TypeVar

import numpy as np
import polars as pl

from polars_norm._engines.blocks.threads import CHUNK, in_threads, slices
from polars_norm._engines.columns import Schema, by_dtype, get_columns
from polars_norm._engines.dtypes import is_narrow, is_wide, result_dtype, split
from polars_norm._math.exact import EXACT_INTEGERS, Exact, rounded
from polars_norm._math.operands import PIECE, Array

R = TypeVar("R")


class Block:
    """Some columns of one dtype, few enough to fit the cache, or else one.

    Attributes
    ----------
    places
        Where the columns are among those that were chosen.
    column
        The columns end to end, or else `interleaved`, as the positions of vectors are.
    """

    def __init__(
        self,
        names: Sequence[str],
        places: Sequence[int],
        column: pl.Series,
        interleaved: bool = False,
    ) -> None:
        self.names, self.places, self.column, self.dtype = names, places, column, column.dtype
        self.shape = len(names), column.len() // len(names)
        self.layout: Literal["C", "F"] = "F" if interleaved else "C"
        self._values: Array | None = None
        self._rest: Array | float | None = None

    @property
    def values(self) -> Array:
        """A row for each column, with NaN for null. It is not copied to change its dtype."""
        if self._values is None:
            x = self.column
            if type(self.dtype) not in IN_NUMPY or (x.has_nulls() and not self.dtype.is_float()):
                x = x.cast(pl.Float64)
            if x.len() > PIECE and x.has_nulls():  # then quicker than leaving it to `to_numpy`
                x = x.alias("x").fill_null(np.nan)
            self._values = x.rechunk().to_numpy().reshape(self.shape, order=self.layout)
        return self._values

    @property
    def rest(self) -> Array | float:
        """What the values lose in Float64."""
        if self._rest is None:
            self._rest = 0.0
            if is_wide(self.dtype) and not (self.dtype.is_integer() and fits_float(self.values)):
                rest = self.column.to_frame("x").select(split(pl.col("x"), self.dtype).distance)
                self._rest = rest.to_series().to_numpy().reshape(self.shape, order=self.layout)
        return self._rest

    def exact(self) -> Exact[Array]:
        return rounded(self.values.astype(float, copy=False), self.rest)

    def like(self, y: Array, gaps: bool = False) -> pl.Series:
        """Return results laid out as the `column` is.

        With `gaps`, or if there are nulls, NaN becomes null unless the value was NaN.
        """
        gaps = gaps or self.column.has_nulls()
        y = y.astype(np.float32, copy=False) if is_narrow(self.dtype) else y
        flat = pl.Series(y.ravel(self.layout), nan_to_null=gaps)
        if (
            gaps
            and self.dtype.is_float()
            and np.count_nonzero(np.isnan(self.values)) > self.column.null_count()
        ):
            nans = pl.lit(self.column).is_nan()
            return pl.select(pl.when(nans).then(np.nan).otherwise(flat)).to_series()
        return flat


IN_NUMPY = {pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.Int16, pl.Int8}
IN_NUMPY |= {pl.UInt64, pl.UInt32, pl.UInt16, pl.UInt8}


def map_blocks(work: Callable[[Block], R], frame: pl.DataFrame, chosen: Schema) -> list[R]:
    """Do some work on the chosen columns, a block at a time."""
    names = list(chosen)
    series = get_columns(frame, names)
    width = CHUNK // max(frame.height, 1)
    batches = [same[part] for same in by_dtype(chosen) for part in slices(len(same), width)]

    def read(places: list[int]) -> R:
        column = series[places[0]] if len(places) == 1 else pl.concat([series[i] for i in places])
        return work(Block([names[i] for i in places], places, column))

    return in_threads(read, batches, len(names) * frame.height)


def map_rows(work: Callable[[Block], Array], columns: Sequence[pl.Series]) -> list[pl.Series]:
    """Return the columns with each row replaced. The blocks have a row for each row of these."""
    names, rows = [column.name for column in columns], len(columns[0])

    def read(part: slice) -> list[pl.Series]:
        count = part.stop - part.start
        own = columns if count == rows else [x.slice(part.start, count) for x in columns]
        block = Block(names[:1] * count, range(count), stacked(own), interleaved=True)
        return cut_up(block.like(work(block)), names)

    length = max(2 * CHUNK // len(columns), PIECE // 4)
    parts = in_threads(read, slices(rows, length), rows * len(columns))
    chunks = zip(*parts or [list(columns)], strict=True)
    results = parts[0] if len(parts) == 1 else map(pl.concat, chunks)
    pairs = zip(results, (result_dtype(column.dtype) for column in columns), strict=True)
    return [y if y.dtype == dtype else y.cast(dtype) for y, dtype in pairs]


def block_of(column: pl.Series) -> Block:
    return Block([column.name], [0], column)


def stacked(columns: Sequence[pl.Series]) -> pl.Series:
    """Return the columns end to end, in a dtype that holds them all."""
    if len({column.dtype for column in columns}) > 1:
        whole = all(column.dtype.is_integer() for column in columns)
        columns = [column.cast(pl.Int128 if whole else pl.Float64) for column in columns]
    return pl.concat(columns)


def to_floats(columns: Sequence[pl.Series]) -> Array:
    """Return a row for each column, in Float64 and with NaN for null."""
    floats = [s if s.dtype == pl.Float64 else s.cast(pl.Float64) for s in columns]
    return pl.concat(floats).to_numpy().reshape(len(columns), columns[0].len())


def to_columns(cells: Array, names: Sequence[str]) -> list[pl.Series]:
    """Return each row of an array as a column, with null for NaN."""
    return cut_up(pl.Series(cells.ravel(), nan_to_null=True), names)


def to_lists(flat: pl.Series, sizes: Array) -> pl.Series:
    """Return consecutive runs of these sizes as a List column."""
    if not sizes.size:
        return pl.Series(dtype=pl.List(flat.dtype))
    starts, lengths = pl.Series(sizes.cumsum() - sizes), pl.Series(sizes)
    whole = pl.lit(flat.alias("x").implode())
    return pl.select(whole.list.slice(pl.lit(starts), pl.lit(lengths))).to_series()


def cut_up(flat: pl.Series, names: Sequence[str]) -> list[pl.Series]:
    if len(names) == 1:
        return [flat.alias(names[0])]
    rows = flat.len() // max(len(names), 1)  # slicing one Series is cheaper than making many
    return [flat.slice(i * rows, rows).alias(name) for i, name in enumerate(names)]


def fits_float(integers: Array) -> bool:
    """Whether Float64 holds all of these exactly. NaN does not count."""
    low, high = (end.reduce(integers, axis=None, initial=0) for end in (np.fmin, np.fmax))
    return bool(low > -EXACT_INTEGERS and high < EXACT_INTEGERS)
