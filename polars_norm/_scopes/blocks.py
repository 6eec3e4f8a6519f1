"""Columns of a DataFrame as NumPy blocks, and their statistics."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import polars as pl

from polars_norm._methods import Estimator
from polars_norm._numerics import np
from polars_norm._numerics.block import CHUNK, BlockSample
from polars_norm._numerics.conditioning import conclude, condition, trusted
from polars_norm._numerics.number import EXACT_INTEGERS, Number, is_wide, number
from polars_norm._numerics.ops import Record, is_zero, uniform
from polars_norm._scopes import passes
from polars_norm._scopes.columns import Schema, frame_of

T = TypeVar("T")


def in_batches(work: Callable[[slice], T], columns: int, rows: int) -> list[T]:
    """Run the work on runs of columns that fit the cache, in threads if there is enough of it."""

    def run(batch: slice) -> T:
        with np.errstate(all="ignore"):  # NaN and infinities are data
            return work(batch)

    width = max(1, CHUNK // max(rows, 1))
    batches = [slice(start, start + width) for start in range(0, columns, width)]
    if len(batches) <= 2 and rows < CHUNK:
        return list(map(run, batches))
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        return list(pool.map(run, batches))


def to_block(columns: Sequence[pl.Series]) -> Any:
    """Return the columns as the rows of a Float64 array, with NaN for null."""
    floats = [s if type(s.dtype) is pl.Float64 else s.cast(pl.Float64) for s in columns]
    return floats[0].to_numpy()[None] if len(floats) == 1 else frame_of(floats).to_numpy().T


def rest_of(columns: Sequence[pl.Series], block: Any) -> Any:
    """Return what `to_block` rounded away."""
    wide = [dtype for dtype in {s.dtype for s in columns} if is_wide(dtype)]
    if not wide or (all(dtype.is_integer() for dtype in wide) and not exceeds_float(block)):
        return 0.0
    rests = {s.name: number(pl.nth(i), s.dtype).rest for i, s in enumerate(columns)}
    frame = frame_of(columns).with_columns(**rests)
    return to_block(frame.get_columns())


def exceeds_float(integers: Any) -> bool:
    return bool((abs(integers) >= EXACT_INTEGERS).any())


def from_block(block: Any, names: Sequence[str], nan_to_null: bool = False) -> list[pl.Series]:
    """Return the rows of an array as columns. Slicing one Series is cheaper than making many."""
    flat, rows = pl.Series(block.ravel(), nan_to_null=nan_to_null), block.shape[1]
    return [flat.slice(i * rows, rows).alias(name) for i, name in enumerate(names)]


def flags(dtypes: Sequence[pl.DataType], test: Callable[[pl.DataType], bool]) -> Any:
    """Return a test of each column's dtype, shaped to go with a block's statistics."""
    return np.array([test(dtype) for dtype in dtypes])[:, None]


def measure(frame: pl.DataFrame, chosen: Schema, method: Estimator) -> Record:
    """Return each statistic of a frame with rows as an array, with a row per column."""
    columns = [frame.get_column(name) for name in chosen]
    dtypes = list(chosen.values())
    weights = None
    if method.weights is not None:
        weights = passes.checked_weights(to_block([frame[method.weights]]), method.weights)

    def work(batch: slice) -> Record:
        part, wide = columns[batch], flags(dtypes[batch], is_wide)
        if len(part) == 1 and weights is None and 0 < part[0].null_count() < frame.height:
            part = [part[0].alias("x").drop_nulls().alias(part[0].name)]
        block = to_block(part)
        if not passes.has_quick(method):
            return _careful(method, part, block, weights, wide)
        stats = passes.quick(method, BlockSample(block))
        doubtful = np.flatnonzero(~trusted(stats, wide))
        stats |= passes.TRUSTED
        if not doubtful.size:
            return stats
        if doubtful.size == len(part):
            return _careful(method, part, block, None, wide)
        again = _careful(method, [part[i] for i in doubtful], block[doubtful], None, wide[doubtful])
        return patch(stats, again, doubtful)

    return stack(in_batches(work, len(columns), frame.height))


def _careful(
    method: Estimator, columns: Sequence[pl.Series], block: Any, weights: Any, wide: Any
) -> Record:
    usable = passes.usable(block, weights)
    kept: Any = slice(None)
    if usable.all():
        usable = None
    elif len(block) == 1 and usable.any():  # a lone column can simply drop what does not count
        kept, usable = usable[0], None
        block, weights = block[0][kept][None], None if weights is None else weights[0][kept][None]
    else:
        block = np.where(usable, block, np.nan)
    first = BlockSample(block, weights, usable=usable)
    frame = condition(passes.bounds(method, first), wide)
    anchor, boost = uniform(frame["anchor"]), uniform(frame["boost"])
    rest: Any = rest_of(columns, block) if (wide & (frame["anchor"] != 0)).any() else 0.0
    values = Number(block, rest if is_zero(rest) else rest[:, kept]).above(anchor)
    sources = [(s.name, s.dtype) for s in columns]
    second = BlockSample(values, weights, boost, anchor, sources, usable)
    stats = passes.careful(method, second) | {"anchor": frame["anchor"]}
    return conclude(stats, flags([dtype for _, dtype in sources], pl.Float64().__eq__))


def _blank(name: str, shape: tuple[int, ...], stats: Record) -> Any:
    return np.full(shape, stats.get(name, np.nan))


def patch(stats: Record, again: Record, cells: Any) -> Record:
    """Return the quick statistics, with the careful ones in the doubtful cells."""
    patched = {name: _blank(name, stats["n"].shape, stats) for name in again}
    for name, values in patched.items():
        values[cells] = again[name]
    return patched


def stack(parts: Sequence[Record]) -> Record:
    """Join the statistics of several runs of columns."""
    if len(parts) == 1:
        return parts[0]
    stacked = {}
    for name in {name: None for part in parts for name in part}:
        first = parts[0].get(name)
        if isinstance(first, pl.Series):
            stacked[name] = pl.concat([part[name] for part in parts])
        elif isinstance(first, dict):
            stacked[name] = stack([part[name] for part in parts])
        elif all(part.get(name) is first for part in parts):  # one of `TRUSTED`
            stacked[name] = first
        else:
            shapes = [next(iter(part.values())).shape for part in parts]
            stacked[name] = np.vstack(
                [_blank(name, *pair) for pair in zip(shapes, parts, strict=True)]
            )
    return stacked
