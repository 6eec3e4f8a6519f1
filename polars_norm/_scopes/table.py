"""Columns of a DataFrame as NumPy blocks, and back. A block has a row for each column."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import polars as pl

from polars_norm._numerics import np
from polars_norm._numerics.block import CHUNK
from polars_norm._numerics.caching import cached
from polars_norm._numerics.number import EXACT_INTEGERS, is_wide, number, result_dtype
from polars_norm._numerics.ops import keep
from polars_norm._scopes.columns import Schema, numbered_names

T = TypeVar("T")
SHORT = 2**15
"""Up to this many rows, building and planning expressions takes longer than NumPy's arithmetic."""


class Table:
    """Some numeric columns of a DataFrame, read a batch of columns at a time."""

    def __init__(self, frame: pl.DataFrame, chosen: Schema) -> None:
        self.frame, self.rows = frame, frame.height
        self.names, self.dtypes = list(chosen), list(chosen.values())
        self.kinds = set(map(type, self.dtypes))

    @cached
    def series(self) -> list[pl.Series]:
        if self.names == self.frame.columns:
            return self.frame.get_columns()
        return [self.frame.get_column(name) for name in self.names]

    @cached
    def nulls(self) -> Sequence[int]:
        if self._is_wide_frame:
            return self.frame.null_count().row(0)
        return list(map(pl.Series.null_count, self.series))

    @cached
    def _is_wide_frame(self) -> bool:
        """Whether this is a whole frame, too wide to be worth taking apart into Series."""
        return (
            len(self.names) > 200
            and self.kinds == {pl.Float64}
            and self.names == self.frame.columns
        )

    @cached
    def _whole(self) -> Any:
        if self._is_wide_frame:
            return self.frame.to_numpy(writable=True).T
        return to_block(self.series, self.kinds)

    def block(self, batch: slice) -> Any:
        """Return some columns in Float64, with NaN for null. A short table is read only once."""
        return self._whole[batch] if self.rows <= SHORT else to_block(self.series[batch])

    def rest(self, batch: slice, block: Any) -> Any:
        """Return what `block` rounded away."""
        return 0.0 if self.flags(is_wide) is False else rest_of(self.series[batch], block)

    def flags(self, test: Callable[[pl.DataType], bool], batch: slice = slice(None)) -> Any:
        return test(self.dtypes[0]) if len(self.kinds) == 1 else flags(self.dtypes[batch], test)

    def map(self, work: Callable[[slice], T]) -> list[T]:
        if self.rows <= SHORT:
            self.block(slice(0))  # read it before the threads start
        return in_batches(work, len(self.names), self.rows)

    def like(self, y: Any, batch: slice, names: Sequence[str]) -> list[pl.Series]:
        """Return results as columns, with the nulls of these columns and their result dtypes.

        This spends the batch: its block may be overwritten.
        """
        if self._is_wide_frame and self.rows <= SHORT:
            self._whole[batch] = y  # that memory is mapped already, unlike a new array's
            y = self._whole[batch]
        nulls = sum(self.nulls[batch])
        only_nulls = bool(nulls) and nulls == np.count_nonzero(np.isnan(y))
        results = from_block(y, names, only_nulls, self.flags(is_narrow, batch))
        if nulls and not only_nulls:
            pairs = zip(self.series[batch], results, strict=True)
            return pl.select(keep(pl.lit(x).is_not_null(), y) for x, y in pairs).get_columns()
        return results


def in_batches(work: Callable[[slice], T], columns: int, rows: int) -> list[T]:
    """Run the work on runs of columns that fit the cache, in threads if there is enough of it."""

    def run(batch: slice) -> T:
        with np.errstate(all="ignore"):  # NaN and infinities are data
            return work(batch)

    width = max(1, CHUNK // max(rows, 1))
    batches = [slice(start, start + width) for start in range(0, columns, width)]
    if len(batches) == 1 or columns * rows < 4 * CHUNK:
        return list(map(run, batches))
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        return list(pool.map(run, batches))


def to_block(columns: Sequence[pl.Series], kinds: set[type] | None = None) -> Any:
    """Return the columns in Float64, with NaN for null. `kinds` are the classes of their dtypes."""
    kinds = kinds or {type(s.dtype) for s in columns}
    if len(kinds) > 1 or pl.Decimal in kinds:
        columns = [s.cast(pl.Float64) for s in columns]
    flat = columns[0] if len(columns) == 1 else pl.concat(columns)
    flat = flat if kinds == {pl.Float64} else flat.cast(pl.Float64)
    return flat.to_numpy().reshape(len(columns), -1 if flat.len() else 0)


def rest_of(columns: Sequence[pl.Series], block: Any) -> Any:
    """Return what `to_block` rounded away."""
    wide = [dtype for dtype in {s.dtype for s in columns} if is_wide(dtype)]
    if not wide or (all(dtype.is_integer() for dtype in wide) and fits_float(block)):
        return 0.0
    plain = numbered_names(columns)
    rests = {name: number(pl.col(name), dtype).rest for name, dtype in plain.schema.items()}
    return to_block(plain.with_columns(**rests).get_columns())


def fits_float(integers: Any) -> bool:
    """Whether Float64 holds all of these exactly. NaN does not count."""
    low, high = (end.reduce(integers, axis=None, initial=0) for end in (np.fmin, np.fmax))
    return bool(low > -EXACT_INTEGERS and high < EXACT_INTEGERS)


def from_block(
    block: Any, names: Sequence[str], nan_to_null: bool = False, narrow: Any = False
) -> list[pl.Series]:
    """Return the rows of an array as columns, in Float32 where they are `narrow`."""
    flat = block.astype(np.float32, order="C") if narrow is True else block
    # Slicing one Series is cheaper than making many.
    flat, rows = pl.Series(flat.ravel(), nan_to_null=nan_to_null), block.shape[1]
    columns = [flat.slice(i * rows, rows).alias(name) for i, name in enumerate(names)]
    for i in () if isinstance(narrow, bool) else np.flatnonzero(narrow):
        columns[i] = columns[i].cast(pl.Float32)
    return columns


def flags(dtypes: Sequence[pl.DataType], test: Callable[[pl.DataType], bool]) -> Any:
    """Return a test of each dtype: one bool if all agree, or else shaped to go with a block."""
    found = list(map(test, dtypes))
    return found[0] if len(set(found)) == 1 else np.array(found)[:, None]


def is_narrow(dtype: pl.DataType) -> bool:
    return result_dtype(dtype) is pl.Float32


def is_float64(dtype: pl.DataType) -> bool:
    return type(dtype) is pl.Float64


def is_decimal(dtype: pl.DataType) -> bool:
    return type(dtype) is pl.Decimal
